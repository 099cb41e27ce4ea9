//go:build integration

package orchestrator_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/dbproxy"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testnode"
)

// pause arranges for a checkout to stop at one boundary.
type pause func(order string) (reached <-chan struct{}, resume func())

func TestSIGKILLAtEveryBoundaryOfACheckoutThatCompletes(t *testing.T) {
	killAtEachBoundary(t, saga.Completed, 1, 6,
		[]string{"payment.create", "authorize: ", "payment.capture", "capture: "},
		[]string{"/order", "/stock", "/mail"}, []sandbox.CallKind{sandbox.CallAuthorize, sandbox.CallCapture})
}

// Its capture is refused, so its first four commits are those of the other test.
func TestSIGKILLAtEveryBoundaryOfACheckoutThatIsUndone(t *testing.T) {
	killAtEachBoundary(t, saga.Compensated, 5, 8,
		[]string{"capture: ", "payment.cancel", "void: "},
		[]string{"/stock/undo", "/order/undo"}, []sandbox.CallKind{sandbox.CallVoid})
}

// killAtEachBoundary kills a node on both sides of each of a saga's commits, of the payment commits that hold the
// given texts, and of each call's effect.
func killAtEachBoundary(t *testing.T, want saga.Status, firstVersion, lastVersion int, commits, paths []string, calls []sandbox.CallKind) {
	t.Parallel()
	w := newWorld(t)
	proxy, err := dbproxy.Start(w.Config.DatabaseURL)
	require.NoError(t, err)
	t.Cleanup(proxy.Close)

	for version := firstVersion; version <= lastVersion; version++ {
		commits = append(commits, fmt.Sprintf(`"version":%d,`, version))
	}
	pauses := map[string]pause{}
	for side, after := range map[string]bool{"before": false, "after": true} {
		moment, hold := dbproxy.BeforeCommit, sandbox.HoldRequest
		if after {
			moment, hold = dbproxy.AfterCommit, sandbox.HoldReply
		}
		for n, text := range commits {
			pauses[fmt.Sprint(side, " commit ", n)] = func(string) (<-chan struct{}, func()) {
				trap := proxy.TrapCommit(moment, text)
				return trap.Caught, trap.Cut
			}
		}
		for _, kind := range calls {
			pauses[fmt.Sprint(side, " ", kind)] = func(order string) (<-chan struct{}, func()) {
				trap := w.Sandbox.Inject(sandbox.Rule{Fault: hold, Kind: kind, OrderID: order})
				return trap.Arrived(), trap.Release
			}
		}
		for _, path := range paths {
			pauses[side+" "+path] = func(order string) (<-chan struct{}, func()) {
				reached := make(chan struct{})
				w.inject(order, path, once(func(_ int, _ http.ResponseWriter, r *http.Request, deliver func(http.ResponseWriter)) {
					if after {
						deliver(httptest.NewRecorder())
					}
					close(reached)
					<-r.Context().Done()
				}))
				return reached, func() {}
			}
		}
	}

	w.node = w.StartProcess("--database-url=" + proxy.URL)
	for order, pause := range pauses {
		if want == saga.Compensated {
			w.Sandbox.Inject(sandbox.Rule{Fault: sandbox.Refuse, Kind: sandbox.CallCapture, OrderID: order, Times: -1})
		}
		body := w.checkout(order, "pm_ok", "")
		reached, resume := pause(order)
		go w.node.Post(sagas, order, body)
		select {
		case <-reached:
		case <-time.After(testnode.Patience):
			t.Fatalf("the checkout never came to the boundary %s", order)
		}
		w.node.Kill()
		resume()
		w.EndLeases()
		w.node = w.StartProcess("--database-url=" + proxy.URL)
		said := w.run(order, body).Status
		w.requireWhole(order, said)
		require.Equal(t, want, said, order)
	}
	t.Logf("killed at %d boundaries", len(pauses))
}

func TestAStalledOwnerCannotAuthorizeForASagaThatWasUndone(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	stalled := w.StartProcess()
	reply := make(chan struct{})
	letReply := sync.OnceFunc(func() { close(reply) })
	defer letReply()
	w.inject("o", "/order", func(_ int, out http.ResponseWriter, _ *http.Request, deliver func(http.ResponseWriter)) {
		<-reply
		deliver(out)
	})
	body := w.checkout("o", "pm_ok", "")
	shown := view(stalled.Post(sagas, "k", body).Expect(202))

	// The owner is frozen while it commits its intent to authorize, and that commit goes through.
	lock, err := w.Store.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer lock.Rollback(t.Context())
	_, err = lock.Exec(t.Context(), "SELECT FROM semel.sagas FOR UPDATE")
	require.NoError(t, err)
	letReply()
	w.Await("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")
	thaw := stalled.Freeze()
	require.NoError(t, lock.Rollback(t.Context()))
	w.Await("semel.sagas WHERE version = 2")

	_, err = w.Sagas.Cancel(t.Context(), w.sagaID(shown), operator)
	require.NoError(t, err)
	w.EndLeases()
	w.node = w.Start()
	require.Equal(t, saga.Compensated, w.run("k", body).Status)
	thaw()
	stalled.Get("/healthz").Expect(200)
	stalled.Stop()
	require.Zero(t, w.Count("semel.payments"))
	w.requireWhole("o", saga.Compensated)
}
