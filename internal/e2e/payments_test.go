package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testnode"
)

func TestAHoldIsCapturedInPartAndRefundedInParts(t *testing.T) {
	shop, node := start(t)
	held := node.Pay("o", "pm_ok", manual)
	require.Equal(t, payment.StatusAuthorized, held.Status)
	node.Post(path(held, "refunds"), "early", "").ExpectProblem(409, "invalid_state")
	node.Post(path(held, "capture"), "much", `{"amount":1001}`).ExpectProblem(409, "amount_exceeds_remaining")
	require.EqualValues(t, 700, node.Settle(path(held, "capture"), "k", `{"amount":700}`).Expect(200).Payment().AmountCaptured)
	node.Post(path(held, "capture"), "again", "").ExpectProblem(409, "invalid_state")
	node.Post(path(held, "cancel"), "k", "").ExpectProblem(409, "invalid_state")

	first := testnode.Decode[payment.RefundView](node.Settle(path(held, "refunds"), "k", `{"amount":200}`).Expect(201))
	node.Post(path(held, "refunds"), "much", `{"amount":501}`).ExpectProblem(409, "amount_exceeds_remaining")
	require.EqualValues(t, 500, testnode.Decode[payment.RefundView](node.Settle(path(held, "refunds"), "rest", "").Expect(201)).Amount)
	require.Equal(t, first, testnode.Decode[payment.RefundView](node.Get(path(held, "refunds/"+first.ID)).Expect(200)))
	require.True(t, node.Post(path(held, "refunds"), "early", "").ExpectProblem(409, "invalid_state").Replayed(), "a lasting refusal is stored")

	require.Equal(t, []string{"authorize 1000", "capture 700", "refund 200", "refund 500"}, shop.Effects("o"))
	require.Equal(t, []string{"payment.authorized", "payment.captured", "refund.succeeded", "refund.succeeded"}, node.EventTypes(held.ID))

	voided := node.Pay("v", "pm_ok", manual)
	require.Equal(t, payment.StatusCanceled, node.Settle(path(voided, "cancel"), "k", "{}").Expect(200).Payment().Status)
	require.Equal(t, []string{"authorize 1000", "void 1000"}, shop.Effects("v"))
}

func TestAnOrderIsChargedOnceWhateverTheKey(t *testing.T) {
	shop, node := start(t)
	declined := node.Settle(payments, "first", body("o", "pm_decline")).ExpectProblem(402, "payment_declined")
	require.Equal(t, payment.StatusFailed, declined.Payment().Status)

	created := 0
	for _, response := range together(30, func(i int) testnode.Response { return node.Settle(payments, fmt.Sprint(i), body("o", "pm_ok")) }) {
		if response.Status == http.StatusCreated {
			created++
		} else {
			require.Equal(t, payment.StatusCaptured, response.ExpectProblem(409, "order_already_paid").Payment().Status)
		}
	}
	require.Equal(t, 1, created)
	require.Equal(t, charged, shop.Effects("o"))
	require.Equal(t, declined.Body, node.Post(payments, "first", body("o", "pm_decline")).Expect(402).Body)
	require.Len(t, testnode.Decode[struct{ Data []payment.View }](node.Get(payments+"?order_id=o")).Data, 2)
}

func TestSimultaneousRefundsQueueAndNeverExceedTheCapture(t *testing.T) {
	shop, node := start(t)
	other, paid := shop.Start(), node.Pay("o", "pm_ok")
	refunded := 0
	for _, response := range together(25, func(i int) testnode.Response {
		return []*testnode.Node{node, other}[i%2].Settle(path(paid, "refunds"), fmt.Sprint(i), `{"amount":100}`)
	}) {
		if response.Status == http.StatusCreated {
			refunded++
		} else {
			response.ExpectProblem(409, "amount_exceeds_remaining")
		}
	}
	require.Equal(t, 10, refunded)
	require.Len(t, shop.Effects("o"), 12)
}

func TestAPendingCaptureShowsOnEveryNodeAndBlocksASecond(t *testing.T) {
	shop, node := start(t)
	other, held := shop.Start(), node.Pay("o", "pm_ok", manual)
	trap := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldRequest, Kind: sandbox.CallCapture, Times: 1})
	first := inBackground(func() testnode.Response { return node.Post(path(held, "capture"), "first", "") })
	<-trap.Arrived()
	require.Equal(t, payment.StatusProcessing, other.Get(payments+"/"+held.ID).Payment().Status)
	busy := other.Post(path(held, "capture"), "second", "").ExpectProblem(409, "operation_in_progress")
	require.NotEmpty(t, busy.Header.Get("Retry-After"))
	require.Equal(t, payments+"/"+held.ID, (<-first).Expect(202).Header.Get("Location"))
	trap.Release()
	other.Settle(path(held, "capture"), "first", "").Expect(200)
	other.Post(path(held, "capture"), "second", "").ExpectProblem(409, "invalid_state")
	require.Equal(t, charged, shop.Effects("o"))
}

func TestAChallengeKeepsItsActionUntilTheBuyerHasActed(t *testing.T) {
	shop, node := start(t)
	challenged := node.Post(payments, "k", body("o", "pm_3ds")).Expect(202).Payment()
	challenged = node.AwaitStatus(challenged.ID, payment.StatusRequiresAction)
	require.NotEmpty(t, challenged.NextAction.URL)
	require.Equal(t, challenged, node.Post(payments, "k", body("o", "pm_3ds")).Expect(202).Payment())
	require.Equal(t, challenged.ID, node.Post(payments, "other", body("o", "pm_ok")).ExpectProblem(409, "order_in_progress").Payment().ID)

	require.NoError(t, shop.Sandbox.Authenticate(*challenged.ProcessorReference, true))
	node.Settle(path(challenged, "confirm"), "k", "").Expect(200)
	require.Equal(t, payment.StatusCaptured, node.Post(payments, "k", body("o", "pm_3ds")).Expect(201).Payment().Status)
	require.Equal(t, []string{"payment.requires_action", "payment.captured"}, node.EventTypes(challenged.ID))

	chosen := node.AwaitStatus(node.Post(payments, "b", body("browser", "")).Expect(202).Payment().ID, payment.StatusRequiresAction)
	node.Settle(path(chosen, "confirm"), "k", `{"payment_method":"pm_ok"}`).Expect(200)
	require.Equal(t, charged, shop.Effects("o"))
	require.Equal(t, charged, shop.Effects("browser"))
}

// passTime moves a payment's deadline into the past, and wakes its job.
const passTime = `
	UPDATE semel.payment_states SET progress = jsonb_set(progress::jsonb, '{expires_at}', '"2001-01-01T00:00:00Z"')::json;
	UPDATE semel.outbox SET due_at = now() WHERE kind = 'payment' AND NOT leased`

func TestAbandonedChallengesAndLapsedHoldsAreVoidedOnce(t *testing.T) {
	shop, node := start(t)
	shop.Start()
	held := node.Pay("held", "pm_ok", manual)
	challenged := node.AwaitStatus(node.Post(payments, "k", body("left", "pm_3ds")).Payment().ID, payment.StatusRequiresAction)
	// A poll that is under way may write the old deadline back.
	testnode.Eventually(t, "both have expired", func() bool {
		shop.Exec(passTime)
		return shop.Count("semel.payment_overview WHERE status = 'canceled'") == 2
	})
	require.Equal(t, "expired", node.AwaitStatus(held.ID, payment.StatusCanceled).Failure.Code)
	require.Equal(t, []string{"authorize 1000", "void 1000"}, shop.Effects("held"))

	require.Equal(t, payment.StatusCanceled, node.Settle(payments, "k", body("left", "pm_3ds")).Expect(402).Payment().Status)
	require.Error(t, shop.Sandbox.Authenticate(*challenged.ProcessorReference, true), "the old attempt cannot be paid any more")
	node.Pay("left", "pm_ok")
	require.Equal(t, charged, shop.Effects("left"))
}

func TestAHoldThatLapsesDuringItsCaptureIsCapturedOrVoidedButNotBoth(t *testing.T) {
	shop, node := start(t)
	shop.Start()
	holds := make([]payment.View, 12)
	for i := range holds {
		holds[i] = node.Pay(fmt.Sprint(i), "pm_ok", manual)
	}
	// The first capture is surely under way when its hold lapses; the others race the two nodes' sweeps.
	capturing := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldRequest, Kind: sandbox.CallCapture})
	inBackground(func() testnode.Response { return node.Post(path(holds[0], "capture"), "k", "") })
	<-capturing.Arrived()
	shop.Exec(passTime)
	voids := 0
	for i, response := range together(len(holds), func(i int) testnode.Response {
		if i == 0 {
			node.Post(path(holds[0], "capture"), "k", "")
			capturing.Release()
		}
		time.Sleep(time.Duration(i) * 10 * time.Millisecond)
		return node.Settle(path(holds[i], "capture"), "k", "")
	}) {
		if i == 0 || response.Status == http.StatusOK {
			require.Equal(t, charged, shop.Effects(fmt.Sprint(i)))
			continue
		}
		voids++
		node.AwaitStatus(holds[i].ID, payment.StatusCanceled)
		require.Equal(t, []string{"authorize 1000", "void 1000"}, shop.Effects(fmt.Sprint(i)))
	}
	require.Equal(t, voids, shop.Sandbox.Calls()[sandbox.CallVoid])
}

func TestListsPageWithoutGapsAndMerchantsSeeOnlyTheirOwn(t *testing.T) {
	shop, node := start(t)
	made := map[string]bool{}
	for _, response := range together(7, func(i int) testnode.Response {
		return node.Settle(payments, fmt.Sprint(i), body(fmt.Sprint(i), "pm_ok"))
	}) {
		made[response.Expect(201).Payment().ID] = true
	}
	listed, after := map[string]bool{}, ""
	for more := true; more; {
		page := testnode.Decode[struct {
			Data    []payment.View
			HasMore bool `json:"has_more"`
		}](node.Get(payments + "?limit=3&after=" + after).Expect(200))
		for _, view := range page.Data {
			require.False(t, listed[view.ID])
			listed[view.ID], after = true, view.ID
		}
		more = page.HasMore
	}
	require.Equal(t, made, listed)

	const nothing = `{"data":[],"has_more":false}`
	require.JSONEq(t, nothing, node.Get(payments+"?to=2020-01-01T00:00:00Z").Body)
	require.JSONEq(t, nothing, node.Get("/v1/audit?from=2999-01-01T00:00:00Z").Body)
	_, key := shop.NewMerchant(false)
	stranger := node.As(key)
	require.JSONEq(t, nothing, stranger.Get(payments+"?order_id=0").Body)
	require.Empty(t, stranger.EventTypes(after))
	stranger.Get(payments + "/" + after).Expect(404)
	stranger.Post(payments+"/"+after+"/refunds", "k", "").Expect(404)
	require.False(t, stranger.Settle(payments, "0", body("0", "pm_decline")).Expect(402).Payment().ID == after)
}

func TestBadInputIsRefusedByNameAndLeavesTheKeyFree(t *testing.T) {
	shop, node := start(t)
	const card = "4242424242424242"
	for bad, named := range map[string]string{
		``:                                     "body",
		`{"order_id":"o"`:                      "JSON",
		`{"amount":1000,"currency":"USD"}`:     "order_id",
		body("o", "pm_ok", `"amount":5`):       "/amount",
		body("o", "pm_ok", `"Capture":"x"`):    "Capture",
		body("o", "pm_ok", `"capture":"soon"`): "capture",
		body("o", "pm_ok", `"colour":"red"`):   "colour",
		body("o", card):                        "payment_method",
		body("o", "pm_ok", `"description":"card 4242 4242 4242 4242"`):                                      "description",
		body("o", "pm_ok", `"description":"\u0000"`):                                                        "description",
		body("o", "pm_ok", `"metadata":{"pan":"`+card+`"}`):                                                 "metadata.pan",
		body("o", "pm_ok", `"metadata":{"long":"`+strings.Repeat("x", 501)+`"}`):                            "metadata",
		body("o", "pm_ok", `"`+card+`":1`):                                                                  "[card number]",
		body("o", "pm_ok", `"processor_options":{"card":{"number":`+card+`}}`):                              "processor_options",
		body("o", "pm_ok", `"processor_options":{"a":`+strings.Repeat("[", 40)+strings.Repeat("]", 40)+`}`): "nested",
		body("o", "pm_ok", `"processor":"stripe"`):                                                          "processor",
		body("o", "pm_ok", `"return_url":"javascript:alert(1)"`):                                            "return_url",
		`{"order_id":"o","amount":10.5,"currency":"USD"}`:                                                   "amount",
		`{"order_id":"o","amount":1e3,"currency":"USD"}`:                                                    "amount",
		`{"order_id":"o","amount":0,"currency":"USD"}`:                                                      "amount",
		`{"order_id":"o","amount":9223372036854775808,"currency":"USD"}`:                                    "amount",
		`{"order_id":"o","amount":"10","currency":"USD"}`:                                                   "amount",
		`{"order_id":"o","amount":10,"currency":"ABC"}`:                                                     "currency",
	} {
		refused := node.Post(payments, "k", bad).ExpectProblem(400, "invalid_request")
		require.Contains(t, testnode.Decode[struct{ Detail string }](refused).Detail, named, bad)
		require.NotContains(t, refused.Body, card)
	}
	node.Post(payments, "k", body("o", "pm_ok", `"description":"`+strings.Repeat("x", 300<<10)+`"`)).Expect(413)
	node.Post(payments, "", body("o", "pm_ok")).ExpectProblem(400, "idempotency_key_missing")
	require.Contains(t, node.Post(payments+"?dry_run=1", "k", body("o", "pm_ok")).ExpectProblem(400, "invalid_request").Body, "dry_run")
	node.As("wrong").Post(payments, "k", body("o", "pm_ok")).Expect(401)
	node.Get(payments+"?limit=1001").ExpectProblem(400, "invalid_request")
	node.Do(http.MethodDelete, payments, "", "").Expect(405)
	require.Empty(t, shop.Effects("o"))

	paid := node.Settle(payments, "k", body("o", "pm_ok", `"metadata":{"when":"1798908557441"}`)).Expect(201).Payment()
	node.Post(path(paid, "refunds"), "k", `{"amount":null}`).ExpectProblem(400, "invalid_request")
	node.Post(payments, "k", `{"order_id":"o"}`).ExpectProblem(422, "idempotency_key_reused")
	require.Equal(t, charged, shop.Effects("o"))
}
