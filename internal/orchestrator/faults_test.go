package orchestrator_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testnode"
)

// requireWhole judges a checkout by what the services and the sandbox did, and then compares Semel's word.
func (w *world) requireWhole(order string, said saga.Status) {
	w.T.Helper()
	done, effects := w.done(order), w.Effects(order)
	if slices.Contains(effects, "capture 1000") {
		require.Equal(w.T, charged, effects, order)
		require.Equal(w.T, []string{"order", "stock", "mail"}, done, order)
		require.Equal(w.T, saga.Completed, said, order)
		return
	}
	require.Contains(w.T, [][]string{{}, voided}, effects, order)
	require.Contains(w.T, [][]string{{}, {"order", "undo order"}, {"order", "stock", "undo stock", "undo order"}}, done, order)
	require.Equal(w.T, saga.Compensated, said, order)
}

func TestEveryStepAndCompensationMayFailTimeOutRepeatOrLag(t *testing.T) {
	w := start(t, append(impatient, "--saga-step-timeout=700ms", "--processor-timeout=1s")...)
	var (
		stragglers      sync.WaitGroup
		allEnded, ended = context.WithCancel(t.Context())
	)
	defer ended()
	// A late call times out, and takes effect only when every saga has ended.
	late := func(_ int, _ http.ResponseWriter, r *http.Request, deliver func(http.ResponseWriter)) {
		stragglers.Go(func() {
			<-allEnded.Done()
			deliver(httptest.NewRecorder())
		})
		<-r.Context().Done()
	}
	faults := map[string]fault{
		"fails once": once(answering(500)), "always fails": answering(503),
		"loses a reply": once(losingReplies), "always loses replies": losingReplies,
		"is late once": once(late), "always is late": late,
		"lags": func(_ int, out http.ResponseWriter, _ *http.Request, deliver func(http.ResponseWriter)) {
			time.Sleep(300 * time.Millisecond)
			deliver(out)
		},
		"comes three times at once": func(_ int, out http.ResponseWriter, _ *http.Request, deliver func(http.ResponseWriter)) {
			var copies sync.WaitGroup
			defer copies.Wait()
			copies.Go(func() { deliver(httptest.NewRecorder()) })
			copies.Go(func() { deliver(httptest.NewRecorder()) })
			deliver(out)
		},
	}
	var orders []string
	// A refused capture makes a checkout reach its compensations.
	refuseCapture := func(order string) {
		w.Sandbox.Inject(sandbox.Rule{Fault: sandbox.Refuse, Kind: sandbox.CallCapture, OrderID: order, Times: -1})
	}
	for _, path := range []string{"/order", "/stock", "/mail", "/order/undo", "/stock/undo"} {
		for name, f := range faults {
			order := path + " " + name
			orders = append(orders, order)
			w.inject(order, path, f)
			if strings.HasSuffix(path, "/undo") {
				refuseCapture(order)
			}
		}
	}
	for _, kind := range []sandbox.CallKind{sandbox.CallAuthorize, sandbox.CallCapture, sandbox.CallVoid} {
		for _, f := range []sandbox.Fault{sandbox.Fail, sandbox.Throttle, sandbox.DropRequest, sandbox.DropReply, sandbox.HoldReply, sandbox.HoldRequest} {
			order := fmt.Sprint(kind, " ", f)
			orders = append(orders, order)
			trap := w.Sandbox.Inject(sandbox.Rule{Fault: f, Kind: kind, OrderID: order})
			stragglers.Go(func() {
				<-allEnded.Done()
				trap.Release()
			})
			if kind == sandbox.CallVoid {
				refuseCapture(order)
			}
		}
	}

	var requests sync.WaitGroup
	for _, order := range orders {
		requests.Go(func() { w.node.Post(sagas, order, w.checkout(order, "pm_ok", "")) })
	}
	requests.Wait()
	testnode.Eventually(t, "every saga has ended or is parked", func() bool {
		running, err := w.Sagas.Running(t.Context(), 1)
		return err == nil && len(running) == 0
	})
	for _, order := range orders {
		w.inject(order, strings.Fields(order)[0], nil)
	}
	retried, err := w.Sagas.RetryParked(t.Context(), operator)
	require.NoError(t, err)
	require.NotZero(t, retried)
	// On a busy machine sound calls time out too, and park a saga again.
	testnode.Eventually(t, "every saga has ended", func() bool {
		_, err := w.Sagas.RetryParked(t.Context(), operator)
		return err == nil && w.Count("semel.outbox WHERE kind = 'saga'") == 0
	})
	said := map[string]saga.Status{}
	for _, order := range orders {
		said[order] = w.run(order, w.checkout(order, "pm_ok", "")).Status
	}
	ended()
	stragglers.Wait()
	for _, order := range orders {
		w.requireWhole(order, said[order])
	}
	require.Equal(t, saga.Compensated, said["/stock always is late"])
	require.Contains(t, slices.Collect(maps.Values(said)), saga.Completed)
}

func TestAnAuthorizationThatArrivesAfterItsSagaWasUndoneLeavesNoHold(t *testing.T) {
	w := start(t, "--processor-timeout=500ms", "--saga-step-timeout=10s")
	held := w.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldRequest, Kind: sandbox.CallAuthorize, Times: -1})
	body := w.checkout("o", "pm_ok", "")
	shown := w.until(saga.Running, "k", body)
	<-held.Arrived()
	w.node.Settle(sagas+"/"+shown.ID+"/cancel", "c", "").Expect(200)
	held.Release()
	testnode.Eventually(t, "the late hold is voided", func() bool { return slices.Equal(voided, w.Effects("o")) })
	w.requireWhole("o", w.run("k", body).Status)
}
