package webhook_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/uuid"

	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testnode"
	"github.com/semel/semel/internal/webhook"
)

func TestMain(m *testing.M) { testdb.Main(m) }

type request struct {
	header http.Header
	body   string
	status int
}

// receiver is a merchant's server, registered as an endpoint.
type receiver struct {
	webhook.Endpoint
	api testnode.Client
	// answer is 200 unless set.
	answer atomic.Pointer[func(body string) int]

	mu       sync.Mutex
	requests []request
}

func newReceiver(api testnode.Client, more string) *receiver {
	r := &receiver{api: api}
	r.answerWith(http.StatusOK)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		body, _ := io.ReadAll(in.Body)
		status := (*r.answer.Load())(string(body))
		r.mu.Lock()
		r.requests = append(r.requests, request{in.Header, string(body), status})
		r.mu.Unlock()
		if status == 0 {
			panic(http.ErrAbortHandler)
		}
		http.Error(w, "no\x00\xff 4242424242424242", status)
	}))
	api.T.Cleanup(server.Close)
	r.Endpoint = testnode.Decode[webhook.Endpoint](api.Post("/v1/webhook_endpoints", uuid.NewString(), fmt.Sprintf(`{"url":%q%s}`, server.URL, more)).Expect(http.StatusCreated))
	return r
}

func (r *receiver) answerBy(answer func(body string) int) { r.answer.Store(&answer) }

func (r *receiver) answerWith(status int) { r.answerBy(func(string) int { return status }) }

func (r *receiver) path() string { return "/v1/webhook_endpoints/" + r.ID }

func (r *receiver) post(action, body string) testnode.Response {
	return r.api.Post(r.path()+action, uuid.NewString(), body)
}

func (r *receiver) state() webhook.Endpoint {
	return testnode.Decode[webhook.Endpoint](r.api.Get(r.path()).Expect(http.StatusOK))
}

func (r *receiver) attempts(query string) []webhook.Attempt {
	return testnode.Decode[struct{ Data []webhook.Attempt }](r.api.Get(r.path() + "/attempts?" + query).Expect(http.StatusOK)).Data
}

func (r *receiver) received() []request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requests)
}

func (r *receiver) accepted() (bodies []string) {
	for _, request := range r.received() {
		if request.status == http.StatusOK {
			bodies = append(bodies, request.body)
		}
	}
	return bodies
}

// await returns what was accepted, once that is at least so many events and nothing more is on its way.
func (r *receiver) await(events int) []string {
	r.api.T.Helper()
	testnode.Eventually(r.api.T, fmt.Sprint(events, " events are delivered"), func() bool {
		if len(r.accepted()) < events {
			return false
		}
		state := r.state()
		return state.Backlog == 0 && state.Retrying == 0
	})
	return r.accepted()
}
