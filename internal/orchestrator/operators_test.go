package orchestrator_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/orchestrator"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testnode"
)

var operator = store.Operator("test")

func TestWorkThatMustSucceedIsParkedAndRetried(t *testing.T) {
	w := start(t, impatient...)
	w.inject("mail", "/mail", answering(500))
	w.inject("undo", "/order/undo", answering(404))
	mail := w.until(saga.Parked, "mail", w.checkout("mail", "pm_ok", ""))
	undo := w.until(saga.Parked, "undo", w.checkout("undo", "pm_ok", "stock"))
	require.Empty(t, mail.RemainsToUndo)
	require.Equal(t, []string{"order"}, undo.RemainsToUndo)
	w.node.Post(sagas+"/"+mail.ID+"/cancel", "c", "").ExpectProblem(409, "invalid_state")
	listed := w.Semel("saga", "list").Stdout
	require.Contains(t, listed, mail.ID)
	require.Contains(t, listed, undo.ID)

	w.inject("mail", "/mail", nil)
	w.inject("undo", "/order/undo", nil)
	require.JSONEq(t, `{"retried":2}`, w.Semel("saga", "retry", "--all", "--json").Stdout)
	require.Equal(t, saga.Completed, w.run("mail", w.checkout("mail", "pm_ok", "")).Status)
	require.Equal(t, saga.Compensated, w.run("undo", w.checkout("undo", "pm_ok", "stock")).Status)
	require.Equal(t, []string{"saga.parked", "saga.running", "saga.completed"}, w.node.EventTypes(mail.ID))
	require.Equal(t, []string{"saga.park", "saga.retry", "saga.compensate"}, w.audited(undo))
	require.Equal(t, []string{"order", "undo order"}, w.done("undo"))
}

func TestAnUnknownPivotIsResolvedBeforeAnythingIsUndone(t *testing.T) {
	w := start(t, impatient...)
	body := func(order string) string {
		return define(order, "", w.compensable("order"), w.step("ship", saga.Pivot), w.step("mail", saga.Retriable))
	}
	w.inject("shipped", "/ship", losingReplies)
	shipped := w.until(saga.Parked, "shipped", body("shipped"))
	_, err := w.Sagas.Cancel(t.Context(), w.sagaID(shipped), operator)
	require.NoError(t, err)
	require.NotZero(t, w.Semel("saga", "resolve", shipped.ID, "--step=order", "--outcome=succeeded", "--note=n").Status)
	resolved := w.Semel("saga", "resolve", shipped.ID, "--step=ship", "--outcome=succeeded", `--result={"parcel":7}`, "--note=seen at the depot")
	require.Contains(t, resolved.Stdout, "seen at the depot", resolved.Stderr)
	require.Equal(t, saga.Completed, w.run("shipped", body("shipped")).Status)
	require.Equal(t, []string{"order", "ship", "mail"}, w.done("shipped"))
	require.Contains(t, w.callsTo("shipped", "/mail")[0].body, `"ship":{"parcel":7}`)

	w.inject("lost", "/ship", answering(502))
	lost := w.until(saga.Parked, "lost", body("lost"))
	_, err = w.Sagas.Resolve(t.Context(), w.sagaID(lost), operator, saga.Resolution{Step: "ship", Note: "no parcel"})
	require.NoError(t, err)
	require.Equal(t, saga.Compensated, w.run("lost", body("lost")).Status)
	require.Equal(t, []string{"order", "undo order"}, w.done("lost"))
	require.Equal(t, []string{"saga.park", "saga.resolve", "saga.compensate"}, w.audited(lost))
}

func TestInputsAndResultsStayOutOfEventsAndClearColumns(t *testing.T) {
	w := start(t)
	reply := func(body string) fault {
		return func(_ int, out http.ResponseWriter, _ *http.Request, _ func(http.ResponseWriter)) {
			_, _ = out.Write([]byte(body))
		}
	}
	unkept := map[string]string{
		"card": `{"n":"4242 4242 4242 4242"}`, "text": "OK", "huge": `"` + strings.Repeat("x", orchestrator.MaxResults-10) + `"`,
		"deep": strings.Repeat("[", 9999) + strings.Repeat("]", 9999), "twice": `{"a":1,"a":2}`,
	}
	steps := []string{w.step("token", saga.ReadOnly)}
	w.inject("o", "/token", reply(`{"token": "hush-result"}`))
	for name, body := range unkept {
		steps = append(steps, w.step(name, saga.ReadOnly))
		w.inject("o", "/"+name, reply(body))
	}
	shown := w.run("k", define("o", "hush-input", steps...))
	require.JSONEq(t, `{"token":"hush-result"}`, string(shown.Steps[0].Result))
	for _, step := range shown.Steps[1:] {
		require.Empty(t, step.Result, step.Name)
		require.Contains(t, step.Attempts[0].Detail, "not kept")
	}
	require.NotContains(t, w.node.Get("/v1/events").Body+w.node.Get("/v1/audit").Body+w.node.Get(sagas).Body, "hush")
	var inClear bool
	require.NoError(t, w.Store.Pool.QueryRow(t.Context(), "SELECT position('hush' IN definition || state) > 0 FROM semel.sagas JOIN semel.saga_definitions USING (id)").Scan(&inClear))
	require.False(t, inClear)
}

func TestARolledSecretSignsUntilItsOverlapEnds(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	secret := func() string {
		return testnode.Decode[struct{ Secret string }](w.node.Get("/v1/saga_secret").Expect(200)).Secret
	}
	require.NoError(t, w.Sagas.RollSecret(w.Merchant, operator, time.Hour))
	w.node = w.Start()
	require.Equal(t, saga.Completed, w.run("during", define("during", "", w.compensable("order"))).Status)

	before := secret()
	rolled := w.Semel("saga", "secret", "--merchant", w.Merchant.ID, "--roll", "--overlap=0s")
	require.Equal(t, secret()+"\n", rolled.Stdout, rolled.Stderr)
	require.NotEqual(t, before, secret())
	require.Equal(t, 401, w.run("after", define("after", "", w.compensable("order"))).Steps[0].Attempts[0].HTTPStatus)

	_, freshKey := w.NewMerchant(false)
	w.node.As(freshKey).Settle(sagas, "fresh", define("fresh", "", w.step("look", saga.ReadOnly))).Expect(201)
	require.NotEmpty(t, w.callsTo("fresh", "/look")[0].header.Get("Webhook-Signature"), "a saga needs no set-up")
}
