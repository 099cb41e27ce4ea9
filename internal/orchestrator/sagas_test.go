package orchestrator_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/inbox"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testnode"
)

func TestACheckoutRunsOnceHoweverOftenItIsAskedFor(t *testing.T) {
	w := start(t)
	body := w.checkout("o", "pm_ok", "")
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() { w.node.Post(sagas, "k", body) })
	}
	all.Wait()
	first := w.node.Settle(sagas, "k", body).Expect(201)
	shown := view(first)
	require.Equal(t, saga.Completed, shown.Status)
	require.Empty(t, shown.RemainsToUndo)
	require.JSONEq(t, first.Body, w.node.Get(sagas+"/"+shown.ID).Expect(200).Body)
	require.Equal(t, []string{"saga.completed"}, w.node.EventTypes(shown.ID))
	w.node.Post(sagas, "k", w.checkout("o", "pm_3ds", "")).ExpectProblem(422, "idempotency_key_reused")

	w.Exec("DELETE FROM idempotency.keys")
	require.Equal(t, first.Body, w.Start().Post(sagas, "k", body).Expect(201).Body, "an expired key still finds its saga")
	require.Equal(t, []string{"order", "stock", "mail"}, w.done("o"))
	require.Equal(t, charged, w.Effects("o"))

	var call inbox.Call[input]
	require.NoError(t, json.Unmarshal([]byte(w.callsTo("o", "/mail")[0].body), &call))
	require.JSONEq(t, `{"made":"order"}`, string(call.Results["order"]))
	require.Contains(t, string(call.Results["capture"]), `"status":"captured"`)

	_, otherKey := w.NewMerchant(false)
	w.node.As(otherKey).Get(sagas + "/" + shown.ID).Expect(404)
	w.node.As(otherKey).Post(sagas+"/"+shown.ID+"/cancel", "c", "").Expect(404)
	require.NotContains(t, w.node.As(otherKey).Get(sagas).Expect(200).Body, shown.ID)
	require.Contains(t, w.node.Get(sagas).Expect(200).Body, shown.ID)
}

func TestAFailureUpToThePivotIsUndoneInReverse(t *testing.T) {
	w := start(t)
	shown := w.run("stock", w.checkout("stock", "pm_ok", "stock"))
	require.Equal(t, saga.Compensated, shown.Status)
	require.Equal(t, &saga.Failure{Step: "stock", Code: "out_of_stock", Message: "None is left."}, shown.Failure)
	require.Equal(t, []string{"saga.compensating", "saga.compensated"}, w.node.EventTypes(shown.ID))
	require.Equal(t, []string{"order", "undo order"}, w.done("stock"))
	require.Empty(t, w.callsTo("stock", "/stock/undo"), "a step that was refused at once needs no undoing")
	require.Equal(t, voided, w.Effects("stock"))

	require.Equal(t, "pay", w.run("declined", w.checkout("declined", "pm_decline", "")).Failure.Step)
	require.Equal(t, []string{"order", "undo order"}, w.done("declined"))
	require.Equal(t, saga.Completed, w.run("another card", w.checkout("declined", "pm_ok", "")).Status)
	require.Equal(t, charged, w.Effects("declined"))

	w.Sandbox.Inject(sandbox.Rule{Fault: sandbox.Refuse, Kind: sandbox.CallCapture, OrderID: "capture"})
	require.Equal(t, "capture", w.run("capture", w.checkout("capture", "pm_ok", "")).Failure.Step)
	require.Equal(t, []string{"order", "stock", "undo stock", "undo order"}, w.done("capture"))
	require.Equal(t, voided, w.Effects("capture"))

	w.run("refund", define("refund", "ship", pay("charge", "refund", "pm_ok"), w.step("ship", saga.Pivot)))
	require.Equal(t, append(charged, "refund 1000"), w.Effects("refund"))

	unusable := strings.Replace(w.checkout("nobody", "pm_ok", ""), `"amount"`, `"processor":"stripe","amount"`, 1)
	require.Equal(t, "invalid_request", w.run("nobody", unusable).Failure.Code)
}

func TestASagaNeverUndoesAParallelAttemptOnItsOrder(t *testing.T) {
	w := start(t, impatient...)
	winner := w.until(saga.RequiresAction, "first", w.checkout("o", "pm_3ds", ""))
	require.Equal(t, "order_in_progress", w.run("second", w.checkout("o", "pm_ok", "")).Failure.Code)
	w.authenticate(winner, true)
	require.Equal(t, saga.Completed, w.run("first", w.checkout("o", "pm_3ds", "")).Status)
	require.Equal(t, "order_already_paid", w.run("third", w.checkout("o", "pm_ok", "")).Failure.Code)
	require.Equal(t, charged, w.Effects("o"))
	require.NotEqual(t, w.callsTo("o", "/order")[0].header.Get("Idempotency-Key"), w.callsTo("o", "/order")[1].header.Get("Idempotency-Key"))
}

func TestAChallengeSuspendsTheSaga(t *testing.T) {
	w := start(t)
	shown := w.until(saga.RequiresAction, "passed", w.checkout("passed", "pm_3ds", ""))
	require.NotEmpty(t, shown.NextAction.URL)
	require.Equal(t, []string{"pay", "order"}, shown.RemainsToUndo)
	w.authenticate(shown, true)
	require.Equal(t, saga.Completed, w.run("passed", w.checkout("passed", "pm_3ds", "")).Status)
	require.Equal(t, []string{"saga.requires_action", "saga.running", "saga.completed"}, w.node.EventTypes(shown.ID))
	require.Equal(t, charged, w.Effects("passed"))
	w.node.Post(sagas+"/"+shown.ID+"/cancel", "late", "").ExpectProblem(409, "invalid_state")

	w.authenticate(w.until(saga.RequiresAction, "failed", w.checkout("failed", "pm_3ds", "")), false)
	require.Equal(t, saga.Compensated, w.run("failed", w.checkout("failed", "pm_3ds", "")).Status)
	require.Equal(t, []string{"order", "undo order"}, w.done("failed"))
}

func TestCancelAndDeadlineCloseAChallenge(t *testing.T) {
	w := start(t)
	for _, how := range []string{"authorize", "charge"} {
		body := define(how, "", w.compensable("order"), pay(how, how, "pm_3ds"))
		shown := w.until(saga.RequiresAction, how, body)
		canceled := view(w.node.Settle(sagas+"/"+shown.ID+"/cancel", "c", "").Expect(200))
		require.Equal(t, "canceled", canceled.Failure.Code)
		require.Equal(t, saga.Compensated, w.run(how, body).Status)
		require.Equal(t, []string{"order", "undo order"}, w.done(how))
		require.EqualValues(t, "canceled", w.node.Get("/v1/payments/"+shown.Steps[1].PaymentID).Payment().Status)
		require.Contains(t, w.audited(shown), "saga.cancel")
	}
	body := strings.Replace(w.checkout("late", "pm_3ds", ""), "{", `{"timeout_seconds":1,`, 1)
	require.Equal(t, "deadline_exceeded", w.run("late", body).Failure.Code)
	require.Empty(t, w.Effects("late"))
}

func TestACancelDuringACallWaitsForItAndUndoesIt(t *testing.T) {
	w := start(t)
	release := make(chan struct{})
	w.inject("o", "/stock", func(_ int, out http.ResponseWriter, _ *http.Request, deliver func(http.ResponseWriter)) {
		<-release
		deliver(out)
	})
	response := w.node.Post(sagas, "k", w.checkout("o", "pm_ok", "")).Expect(202)
	require.Equal(t, sagas+"/"+view(response).ID, response.Header.Get("Location"))
	testnode.Eventually(t, "the stock is asked for", func() bool { return len(w.callsTo("o", "/stock")) > 0 })
	_, err := w.Sagas.Cancel(t.Context(), w.sagaID(view(response)), operator)
	close(release)
	require.NoError(t, err)
	require.Equal(t, saga.Compensated, w.run("k", w.checkout("o", "pm_ok", "")).Status)
	require.Equal(t, []string{"order", "stock", "undo stock", "undo order"}, w.done("o"))
	require.Equal(t, voided, w.Effects("o"))
}

func TestAHoldThatIsVoidedBehindTheSagasBackIsNotCaptured(t *testing.T) {
	w := start(t)
	w.inject("o", "/stock", once(func(_ int, out http.ResponseWriter, _ *http.Request, deliver func(http.ResponseWriter)) {
		hold := testnode.Decode[struct{ Data []struct{ ID string } }](w.node.Get("/v1/payments?order_id=o")).Data[0]
		w.node.Settle("/v1/payments/"+hold.ID+"/cancel", "c", "")
		deliver(out)
	}))
	shown := w.run("k", w.checkout("o", "pm_ok", ""))
	require.Equal(t, "invalid_state", shown.Failure.Code)
	w.requireWhole("o", shown.Status)
}

func TestRetriesAreTheSameCall(t *testing.T) {
	w := start(t)
	statuses := []int{408, 409, 429, 503}
	w.inject("o", "/order", func(n int, out http.ResponseWriter, _ *http.Request, deliver func(http.ResponseWriter)) {
		if n < len(statuses) {
			out.WriteHeader(statuses[n])
			return
		}
		deliver(out)
	})
	shown, calls := w.run("k", define("o", "", w.compensable("order"))), w.callsTo("o", "/order")
	require.Equal(t, saga.Completed, shown.Status)
	require.Len(t, calls, 5)
	for n, call := range calls {
		require.Equal(t, calls[0].body, call.body)
		require.Equal(t, calls[0].header.Get("Idempotency-Key"), call.header.Get("Idempotency-Key"))
		require.Equal(t, append(statuses, 200)[n], shown.Steps[0].Attempts[n].HTTPStatus)
	}
}

func TestBadDefinitionsAreRefusedWithTheReason(t *testing.T) {
	w := start(t)
	for reason, body := range map[string]string{
		"second pivot":                 define("o", "", w.step("a", saga.Pivot), w.step("b", saga.Pivot)),
		"comes before it":              define("o", "", w.step("a", saga.Retriable), w.step("b", saga.Pivot)),
		"exactly one of":               define("o", "", `{"name":"a"}`),
		"steps[0].url: must be":        define("o", "", `{"name":"a","url":"/relative"}`),
		"steps[0].charge.currency":     define("o", "", strings.Replace(pay("charge", "o", "pm_ok"), "usd", "zzz", 1)),
		"payment_method: is a card":    define("o", "", pay("charge", "o", "4242424242424242")),
		"input: holds a card number":   define("4242424242424242", "", w.compensable("a")),
		"steps[0].charge.capture":      define("o", "", strings.Replace(pay("charge", "o", "pm_ok"), `"amount"`, `"capture":"manual","amount"`, 1)),
		"steps: expected array length": define("o", ""),
	} {
		require.Contains(t, w.node.Post(sagas, "k", body).ExpectProblem(400, "invalid_request").Body, reason)
	}
	_, liveKey := w.NewMerchant(true)
	require.Contains(t, w.node.As(liveKey).Post(sagas, "k", define("o", "", w.compensable("a"))).Expect(400).Body, "--egress-allow")
	require.Empty(t, w.done("o"))
}
