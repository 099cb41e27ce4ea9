package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testnode"
)

func TestUnknownOutcomesAreFinishedWithOneCharge(t *testing.T) {
	shop, node := start(t, shortTimeout)
	methods := []string{"pm_lost_reply", "pm_late", "pm_error", "pm_slow"}
	for _, method := range methods {
		node.Post(payments, method, body(method, method))
	}
	for _, method := range methods {
		paid := node.Pay(method, method)
		require.Equal(t, charged, shop.Effects(method), method)
		require.Equal(t, []string{"payment.unknown", "payment.captured"}, node.EventTypes(paid.ID), method)
	}
}

func TestNetworkCancellationReversesALateSuccess(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	shop.SetPolicy(store.Policy{OnTimeout: "cancel"})
	node := shop.Start(shortTimeout)

	canceled := node.Settle(payments, "charge", body("charge", "pm_late")).ExpectProblem(402, "payment_declined").Payment()
	require.Equal(t, payment.StatusCanceled, canceled.Status)
	node.Settle(payments, "hold", body("hold", "pm_late", manual)).Expect(402)
	testnode.Eventually(t, "both are undone", func() bool { return len(shop.Effects("charge")) == 3 && len(shop.Effects("hold")) == 2 })
	require.Equal(t, append(charged, "refund 1000"), shop.Effects("charge"))
	require.Equal(t, []string{"authorize 1000", "void 1000"}, shop.Effects("hold"))
	require.Contains(t, node.EventTypes(canceled.ID), "payment.late_success")
	require.NotContains(t, node.EventTypes(canceled.ID), "payment.captured")
}

func TestAnAuthorizationThatArrivesAfterItsWatchWindowIsStillUndone(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	shop.SetPolicy(store.Policy{OnTimeout: "cancel"})
	node := shop.Start(shortTimeout)
	trap := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldRequest, Kind: sandbox.CallAuthorize, Times: 1})
	canceled := node.Settle(payments, "k", body("o", "pm_ok")).Expect(402).Payment()
	require.Empty(t, shop.Effects("o"))
	require.Zero(t, shop.Count("semel.ledger_entries"))

	trap.Release()
	testnode.Eventually(t, "the charge is refunded", func() bool { return node.Get(payments+"/"+canceled.ID).Payment().AmountRefunded == 1000 })
	require.Equal(t, append(charged, "refund 1000"), shop.Effects("o"))
	require.Equal(t, payment.StatusCanceled, node.Get(payments+"/"+canceled.ID).Payment().Status)
}

func TestCancelingAPaymentThatNeverArrivedEndsWithNothing(t *testing.T) {
	shop, node := start(t, shortTimeout)
	dropping := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.DropRequest, Kind: sandbox.CallAuthorize, Times: -1})
	unknown := node.AwaitStatus(node.Post(payments, "k", body("o", "pm_ok", manual)).Expect(202).Payment().ID, payment.StatusUnknown)
	require.Equal(t, payment.StatusCanceled, node.Settle(path(unknown, "cancel"), "k", "").Expect(200).Payment().Status)
	calls := shop.Sandbox.Calls()
	require.Less(t, calls[sandbox.CallVoid]+calls[sandbox.CallLookUp], 30, "retries back off")

	dropping.Release()
	require.Zero(t, shop.Semel("payment", "recheck", unknown.ID, "--wait=0s").Status)
	shop.AwaitNotices()
	node.Stop()
	require.Empty(t, shop.Effects("o"))
	require.Zero(t, shop.Count("semel.ledger_entries"))
}

func TestARefundThatTimedOutStaysReservedUntilItIsFound(t *testing.T) {
	shop, node := start(t)
	paid := node.Pay("o", "pm_ok")
	shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.DropReply, Kind: sandbox.CallRefund, Times: 1})
	lookUps := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldRequest, Kind: sandbox.CallLookUp, Times: 1000})
	node.Post(path(paid, "refunds"), "k", "").Expect(202)
	require.EqualValues(t, 1000, node.Get(payments+"/"+paid.ID).Payment().AmountRefundPending)
	node.Post(path(paid, "refunds"), "again", "").ExpectProblem(409, "amount_exceeds_remaining")
	lookUps.Release()
	node.Settle(path(paid, "refunds"), "k", "").Expect(201)
	require.Equal(t, append(charged, "refund 1000"), shop.Effects("o"))
	require.Equal(t, []string{"payment.captured", "refund.unknown", "refund.succeeded"}, node.EventTypes(paid.ID))
}

func TestPastTheProcessorsKeyRetentionAnOperatorDecides(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	account := *shop.Merchant.Processors[0]
	account.Options = map[string]string{"key_retention": "2s"}
	require.NoError(t, shop.Store.PutProcessor(t.Context(), store.System, account))
	node := shop.Start()
	shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.DropRequest, Kind: sandbox.CallAuthorize, Times: 1000})
	unknown := node.Post(payments, "k", body("o", "pm_ok")).Expect(202).Payment()
	testnode.Eventually(t, "the payment is parked", func() bool {
		shop.Exec(`UPDATE semel.payment_states SET progress = (progress::jsonb #- '{operations,0,due_at}')::json;
			UPDATE semel.outbox SET due_at = now() WHERE kind = 'payment' AND NOT leased AND parked IS NULL`)
		return shop.Count("semel.outbox WHERE parked IS NOT NULL") == 1
	})
	require.Equal(t, []string{"payment.unknown", "payment.parked"}, node.EventTypes(unknown.ID))
	require.Contains(t, shop.Semel("payment", "doubtful").Stdout, unknown.ID)
	require.Contains(t, shop.Semel("payment", "recheck", unknown.ID, "--wait=0s").Stdout, "payment.recheck")

	resolved := shop.Semel("payment", "resolve", unknown.ID, "--outcome=failed", "--note=support has no record of 4242 4242 4242 4242", "--json")
	require.Zero(t, resolved.Status, resolved.Stderr)
	require.True(t, strings.Contains(resolved.Stdout, "support has no record of [card number]") && strings.Contains(resolved.Stdout, `"operator:`), resolved.Stdout)
	require.Equal(t, payment.StatusFailed, node.Post(payments, "k", body("o", "pm_ok")).Expect(402).Payment().Status)
	require.Equal(t, 1, shop.Semel("payment", "resolve", unknown.ID, "--outcome=succeeded", "--note=twice").Status)
}

func TestAStaleLookUpCannotUndoACapture(t *testing.T) {
	shop, node := start(t)
	held := node.Pay("o", "pm_ok", manual)
	trap := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldReply, Kind: sandbox.CallLookUp, Times: 1})
	require.Zero(t, shop.Semel("payment", "recheck", held.ID, "--wait=0s").Status)
	<-trap.Arrived()
	node.Settle(path(held, "capture"), "k", "").Expect(200)
	trap.Release()
	shop.AwaitNotices()
	node.Settle(path(held, "refunds"), "k", "").Expect(201)
	require.Equal(t, append(charged, "refund 1000"), shop.Effects("o"))
}
