package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testnode"
)

// withWebhooks is a shop whose tests deliver the processor's webhooks themselves.
func withWebhooks(t *testing.T) *testnode.Shop {
	t.Parallel()
	shop := testnode.New(t)
	shop.HoldWebhooks()
	return shop
}

// holdLookUps leaves webhooks as the only news.
func holdLookUps(shop *testnode.Shop) (release func()) {
	return shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldRequest, Kind: sandbox.CallLookUp, Times: -1}).Release
}

func newest(shop *testnode.Shop) sandbox.Webhook {
	webhooks := shop.Sandbox.TakeWebhooks()
	require.NotEmpty(shop.T, webhooks)
	return webhooks[len(webhooks)-1]
}

func signedAnew(t *testing.T, webhook sandbox.Webhook, id string, at time.Time) sandbox.Webhook {
	signer, err := standardwebhooks.NewWebhookRaw([]byte(testnode.WebhookSecret))
	require.NoError(t, err)
	signature, err := signer.Sign(id, at, webhook.Body)
	require.NoError(t, err)
	webhook.Header = http.Header{"Webhook-Id": {id}, "Webhook-Timestamp": {fmt.Sprint(at.Unix())}, "Webhook-Signature": {signature}}
	return webhook
}

func captures(shop *testnode.Shop) int {
	return shop.Count("semel.ledger_entries WHERE debit = $1", ledger.ProcessorBalance)
}

func TestACapturesReplyWebhookAndPollCountOnceTogether(t *testing.T) {
	shop := withWebhooks(t)
	node, other := shop.Start(), shop.Start()
	const rounds = 5
	for round := range rounds {
		order := fmt.Sprint("o", round)
		held := node.Pay(order, "pm_ok", manual)
		reply := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldReply, Kind: sandbox.CallCapture})
		inBackground(func() testnode.Response { return node.Post(path(held, "capture"), order, "") })
		<-reply.Arrived()
		poll := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldReply, Kind: sandbox.CallLookUp})
		require.Zero(t, shop.Semel("payment", "recheck", held.ID, "--wait=0s").Status)
		<-poll.Arrived()

		webhook := newest(shop)
		var all sync.WaitGroup
		for _, news := range []func(){reply.Release, poll.Release, func() { other.Accept(webhook) }} {
			all.Go(news)
		}
		all.Wait()
		node.Settle(path(held, "capture"), order, "").Expect(200)
		shop.AwaitNotices()
		require.Equal(t, []string{"payment.authorized", "payment.captured"}, node.EventTypes(held.ID))
		require.Equal(t, charged, shop.Effects(order))
	}
	require.Equal(t, rounds, captures(shop))
}

func TestOnlyASoundWebhookCountsAndItsCopiesChangeNothing(t *testing.T) {
	shop := withWebhooks(t)
	nodes := []*testnode.Node{shop.Start(), shop.Start()}
	node, paid := nodes[0], nodes[0].Pay("o", "pm_ok")
	_, err := shop.Sandbox.Refund(*paid.ProcessorReference, 250)
	require.NoError(t, err)
	webhook := newest(shop)

	unsigned, altered := webhook, webhook
	unsigned.Header = http.Header{"Webhook-Id": webhook.Header["Webhook-Id"]}
	altered.Body = bytes.ReplaceAll(webhook.Body, []byte(":250"), []byte(":999"))
	for _, unsound := range []sandbox.Webhook{unsigned, altered, signedAnew(t, webhook, webhook.Header.Get("Webhook-Id"), time.Now().Add(-time.Hour))} {
		require.Equal(t, http.StatusBadRequest, node.Deliver(unsound))
	}
	shop.AwaitNotices()
	require.Zero(t, node.Get(payments+"/"+paid.ID).Payment().AmountRefunded)

	var copies sync.WaitGroup
	for n := range 50 {
		copies.Go(func() { nodes[n%2].Accept(webhook) })
	}
	copies.Wait()
	shop.AwaitNotices()
	node.Accept(signedAnew(t, webhook, "evt_another", time.Now()))
	shop.AwaitNotices()
	require.EqualValues(t, 250, node.Get(payments+"/"+paid.ID).Payment().AmountRefunded)
	require.Equal(t, []string{"payment.captured", "refund.succeeded"}, node.EventTypes(paid.ID))
	require.Equal(t, 1, shop.Count("semel.ledger_entries WHERE credit = $1", ledger.ProcessorBalance))
}

func TestAnAcknowledgedWebhookOutlivesItsNodeAndStandsInForTheReply(t *testing.T) {
	shop := withWebhooks(t)
	defer holdLookUps(shop)()
	shop.Exec(neverDue("notice"))
	doomed := shop.StartProcess()
	reply := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldReply, Kind: sandbox.CallAuthorize})
	inBackground(func() testnode.Response { return doomed.Post(payments, "o", body("o", "pm_ok")) })
	<-reply.Arrived()
	doomed.Accept(newest(shop))
	doomed.Kill()
	require.Zero(t, captures(shop))

	shop.Exec("DROP TRIGGER never_due ON semel.outbox; UPDATE semel.outbox SET due_at = now() WHERE kind = 'notice'")
	node := shop.Start()
	require.Equal(t, []string{"payment.captured"}, node.EventTypes(node.Pay("o", "pm_ok").ID))
	require.Equal(t, 1, shop.Sandbox.Calls()[sandbox.CallAuthorize])
	require.Equal(t, 1, captures(shop))
}

func TestARefundThatTimedOutSucceedsByItsLateWebhook(t *testing.T) {
	shop := withWebhooks(t)
	node := shop.Start()
	defer holdLookUps(shop)()
	paid := node.Pay("o", "pm_ok")
	shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.DropReply, Kind: sandbox.CallRefund})
	refund := testnode.Decode[payment.RefundView](node.Post(path(paid, "refunds"), "k", "").Expect(202))
	shop.Await("semel.events WHERE type = 'refund.unknown'")
	node.Post(path(paid, "refunds"), "again", "").ExpectProblem(409, "amount_exceeds_remaining")

	node.Accept(newest(shop))
	require.Equal(t, refund.ID, testnode.Decode[payment.RefundView](node.Settle(path(paid, "refunds"), "k", "").Expect(201)).ID)
	require.Equal(t, []string{"payment.captured", "refund.unknown", "refund.succeeded"}, node.EventTypes(paid.ID))
	require.Equal(t, append(charged, "refund 1000"), shop.Effects("o"))
}
