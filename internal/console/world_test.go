package console_test

import (
	"encoding/csv"
	"flag"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/console"
	"github.com/semel/semel/internal/operators"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testnode"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for retries, so more of them fit than there are cores.
	_ = flag.Set("test.parallel", "8")
	testdb.Main(m)
}

const password = "correct horse battery"

// world is an installation with a node, and a merchant's server whose paths under /broken fail.
type world struct {
	*testnode.Shop
	node   *testnode.Node
	staff  *operators.Registry
	server string
	// mine is the path of the merchant's pages.
	mine      string
	mended    atomic.Bool
	delivered atomic.Int64
}

func newWorld(t *testing.T, flags ...string) *world {
	t.Parallel()
	w := &world{Shop: testnode.New(t)}
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/broken") && !w.mended.Load() {
			out.WriteHeader(http.StatusBadGateway)
		} else if r.URL.Path == "/events" {
			w.delivered.Add(1)
		}
	}))
	t.Cleanup(server.Close)
	w.server, w.staff, w.mine = server.URL, operators.New(w.Store), "/merchants/"+w.Merchant.ID
	w.node = w.Start(append(flags, "--saga-park-after=1ms")...)
	return w
}

func (w *world) invite(name string, role operators.Role) string {
	link, err := w.staff.Add(store.System, name, role, time.Hour)
	require.NoError(w.T, err)
	return console.LinkURL(w.node.URL, link)
}

// inDoubt makes a payment whose processor answers 500 until the trap is released.
func (w *world) inDoubt(order string) (payment.View, *sandbox.Trap) {
	trap := w.Sandbox.Inject(sandbox.Rule{Fault: sandbox.Fail, OrderID: order, Times: -1})
	p := w.node.Post("/v1/payments", order, testnode.PaymentBody(order, sandbox.MethodOK)).Expect(http.StatusAccepted).Payment()
	return w.node.AwaitStatus(p.ID, payment.StatusUnknown), trap
}

// parkedSaga makes a checkout whose last step fails until the server is mended.
func (w *world) parkedSaga(order string) string {
	body := fmt.Sprintf(`{"input":{"address":"a private input"},"steps":[
		{"name":"reserve-stock","kind":"compensable","url":"%[1]s/stock","compensate_url":"%[1]s/stock/undo"},
		{"name":"authorize","authorize":%[2]s}, {"name":"capture","capture":"authorize"},
		{"name":"book-courier","kind":"retriable","url":"%[1]s/broken"}, {"name":"send-receipt","kind":"retriable","url":"%[1]s/mail"}
	]}`, w.server, testnode.PaymentBody(order, sandbox.MethodOK))
	sagaID := testnode.Decode[saga.View](w.node.Post("/v1/sagas", order+"-saga", body).Expect(http.StatusAccepted)).ID
	w.awaitSaga(sagaID, saga.Parked)
	return sagaID
}

func (w *world) awaitSaga(sagaID string, status saga.Status) {
	testnode.Eventually(w.T, "the saga is "+string(status), func() bool {
		return testnode.Decode[saga.View](w.node.Get("/v1/sagas/"+sagaID)).Status == status
	})
}

// endpoint adds a webhook endpoint, and returns the path of its page.
func (w *world) endpoint(path string) string {
	made := w.node.Post("/v1/webhook_endpoints", path, fmt.Sprintf(`{"url":%q}`, w.server+path)).Expect(http.StatusCreated)
	return w.mine + "/webhooks/" + testnode.Decode[struct{ ID string }](made).ID
}

// overchargedStatement is the sandbox's, but its first line has 2.50 too much.
func (w *world) overchargedStatement() string {
	rows := [][]string{statement.SandboxHeader()}
	for line := range w.Sandbox.StatementLines("", time.Time{}, time.Now().Add(time.Hour)) {
		if len(rows) == 1 {
			line.Gross, line.Net = line.Gross+250, line.Net+250
		}
		if line.Kind != statement.Payout {
			rows = append(rows, statement.SandboxRow(line))
		}
	}
	var file strings.Builder
	require.NoError(w.T, csv.NewWriter(&file).WriteAll(rows))
	return file.String()
}

// audited lists the actors of an action.
func (w *world) audited(action string) []string {
	actors, err := store.Query(w.T.Context(), w.Store.Pool, pgx.RowTo[string], "SELECT actor FROM semel.audit_records WHERE action = $1 ORDER BY at", action)
	require.NoError(w.T, err)
	return actors
}

// visitor is a browser without the browser: it keeps cookies and follows redirects.
type visitor struct {
	t      testing.TB
	client *http.Client
	base   string
}

type shown struct {
	*http.Response
	HTML string
}

func (w *world) stranger() visitor {
	jar, _ := cookiejar.New(nil)
	return visitor{w.T, &http.Client{Jar: jar, Transport: &http.Transport{DisableKeepAlives: true}}, w.node.URL + "/console"}
}

func (w *world) signIn(name string, role operators.Role) visitor {
	v := w.stranger()
	link := strings.TrimPrefix(w.invite(name, role), v.base)
	require.Equal(w.T, "/console/", v.post(link, v.get(link).form("password", password)).Request.URL.Path)
	return v
}

func (v visitor) send(method, path, body string, headers ...string) shown {
	request, err := http.NewRequest(method, v.base+path, strings.NewReader(body))
	require.NoError(v.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for n := 0; n < len(headers); n += 2 {
		request.Header.Set(headers[n], headers[n+1])
	}
	response, err := v.client.Do(request)
	require.NoError(v.t, err)
	defer response.Body.Close()
	read, err := io.ReadAll(response.Body)
	require.NoError(v.t, err)
	return shown{response, string(read)}
}

func (v visitor) get(path string) shown { return v.send(http.MethodGet, path, "") }

func (v visitor) post(path, form string, headers ...string) shown {
	return v.send(http.MethodPost, path, form, headers...)
}

// submit loads a page, and sends one of its forms.
func (v visitor) submit(page, verb string, fields ...string) shown {
	return v.post(page+"/"+verb, v.get(page).form(fields...))
}

func (s shown) find(pattern string) string {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(s.HTML); match != nil {
		return html.UnescapeString(match[1])
	}
	return ""
}

func (s shown) notice() string { return s.find(`role="alert">(.*?)</p>`) }

// form encodes pairs of names and values, with the page's hidden fields.
func (s shown) form(fields ...string) string {
	form := url.Values{"csrf": {s.find(`name="csrf" value="(.*?)"`)}, "once": {s.find(`name="once" value="(.*?)"`)}}
	for n := 0; n < len(fields); n += 2 {
		form.Set(fields[n], fields[n+1])
	}
	return form.Encode()
}
