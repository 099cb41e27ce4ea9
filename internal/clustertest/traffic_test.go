//go:build integration

package clustertest

import (
	"fmt"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testnode"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const (
	buyers    = 8
	ordersMax = 20_000
	// shortLease lets a takeover come soon, and is still long enough for a call on a busy machine.
	shortLease = "--processor-timeout=2s"
)

var oneCharge = []string{"authorize 1000", "capture 1000"}

// traffic pays for one order after another, retrying each as a client should.
type traffic struct {
	t        *testing.T
	started  atomic.Int64
	stopping atomic.Bool
	running  sync.WaitGroup

	mu sync.Mutex
	// answers holds each order's final answer.
	answers map[string]testnode.Response
	// failures are the answers that were neither success nor "not yet".
	failures []string
}

func startTraffic(t *testing.T, clients ...testnode.Client) *traffic {
	load := &traffic{t: t, answers: map[string]testnode.Response{}}
	for buyer := range buyers {
		load.running.Go(func() {
			for !load.stopping.Load() && load.started.Load() < ordersMax {
				load.pay(clients[buyer%len(clients)], fmt.Sprint("order-", load.started.Add(1)))
			}
		})
	}
	t.Cleanup(func() { load.stop() })
	return load
}

func (l *traffic) pay(client testnode.Client, order string) {
	deadline := time.Now().Add(2 * testnode.Patience)
	for final := false; !final; time.Sleep(20 * time.Millisecond) {
		response := client.Post("/v1/payments", order, testnode.PaymentBody(order, "pm_ok"))
		final = response.Status != 0 && response.Header.Get("Retry-After") == "" || time.Now().After(deadline) || l.t.Failed()
		l.mu.Lock()
		if final {
			l.answers[order] = response
		}
		if response.Status == 0 || response.Status >= http.StatusInternalServerError {
			l.failures = append(l.failures, fmt.Sprint(order, ": ", response.Status, " ", response.Body))
		}
		l.mu.Unlock()
	}
}

// await returns once count more orders have been answered.
func (l *traffic) await(count int) {
	l.t.Helper()
	answered := func() int {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.answers)
	}
	goal := answered() + count
	testnode.Eventually(l.t, "more orders are answered", func() bool { return answered() >= goal })
}

// stop lets the orders in progress finish, and returns every order's answer.
func (l *traffic) stop() map[string]testnode.Response {
	l.stopping.Store(true)
	l.running.Wait()
	return maps.Clone(l.answers)
}

// requirePaidOnce ends the traffic. Each order was answered 201, that payment exists, and the processor charged once.
func (l *traffic) requirePaidOnce(shop *testnode.Shop, client testnode.Client) {
	l.t.Helper()
	for order, answer := range l.stop() {
		client.Get("/v1/payments/" + answer.Expect(http.StatusCreated).Payment().ID).Expect(http.StatusOK)
		require.Equal(l.t, oneCharge, shop.Effects(order), order)
	}
}

// reader follows the event feed as a consumer does.
type reader struct {
	after string
	seen  []string
}

func (r *reader) catchUp(client testnode.Client) *reader {
	client.T.Helper()
	for more := true; more; {
		path := "/v1/events?limit=100"
		if r.after != "" {
			path += "&after=" + r.after
		}
		page := testnode.Decode[struct {
			Data    []struct{ ID, Position string }
			HasMore bool `json:"has_more"`
		}](client.Get(path).Expect(http.StatusOK))
		for _, event := range page.Data {
			r.after, r.seen = event.Position, append(r.seen, event.ID)
		}
		more = page.HasMore
	}
	return r
}

// requireMissesNothing resumes the feed. The reader must then have seen every event that a new one sees.
func (r *reader) requireMissesNothing(client testnode.Client) {
	client.T.Helper()
	all := new(reader).catchUp(client).seen
	require.NotEmpty(client.T, all)
	require.Subset(client.T, r.catchUp(client).seen, all)
}
