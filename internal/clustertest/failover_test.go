//go:build integration

package clustertest

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/dbproxy"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testnode"
	"github.com/semel/semel/internal/testredis"
)

func TestNodesFollowASynchronousStandbyWhenThePrimaryFallsSilent(t *testing.T) {
	t.Parallel()
	db := startReplicas(t)
	db.makeSynchronous()
	link, err := dbproxy.Start(db.primary.TCPURL())
	require.NoError(t, err)
	t.Cleanup(link.Close)
	shop := testnode.NewOn(t, db.url(), sandbox.Options{})
	flags := []string{shortLease, "--database-url=" + db.urlThrough(link.URL)}
	one, two := shop.StartProcess(flags...), shop.StartProcess(flags...)
	load := startTraffic(t, one.Client, two.Client)
	load.await(40)
	feed := new(reader).catchUp(one.Client)

	// The old primary lives on, cut off, and closes no connection.
	epoch := shop.Store.Directory().Epoch
	heal := link.BlackHole()
	require.NoError(t, db.standby.Promote(t.Context()))
	began := time.Now()
	for _, node := range []*testnode.Node{one, two} {
		node.Pay("after-"+node.URL, "pm_ok")
	}
	t.Log("both nodes took payments again after", time.Since(began))
	load.await(40)
	require.NoError(t, db.primary.Crash(t.Context()))
	heal()
	awaitEpochAfter(shop, epoch)

	load.requirePaidOnce(shop, two.Client)
	feed.requireMissesNothing(two.Client)
}

func TestLossyPromotionUnderLoad(t *testing.T) {
	t.Parallel()
	db, redis := startReplicas(t), testredis.StartReal(t)
	shop := testnode.NewOn(t, db.url(), sandbox.Options{})
	flags := []string{shortLease, "--redis-url=" + redis.URL()}
	one, two := shop.StartProcess(flags...), shop.StartProcess(flags...)
	kept, refundedLater := one.Pay("kept", "pm_ok"), one.Pay("refunded-later", "pm_ok")
	load := startTraffic(t, one.Client, two.Client)
	load.await(20)

	db.cutOff()
	refund := func(paymentID string) {
		two.Settle("/v1/payments/"+paymentID+"/refunds", "refund", `{"amount":300}`).Expect(http.StatusCreated)
	}
	lost, lostAndRefunded := one.Pay("lost", "pm_ok"), one.Pay("lost-and-refunded", "pm_ok")
	refund(lostAndRefunded.ID)
	refund(refundedLater.ID)
	load.await(30)
	require.Equal(t, lost, two.Pay("lost", "pm_ok"))
	require.NotEmpty(t, redis.Keys("*"), "nothing was cached")
	feed := new(reader).catchUp(one.Client)

	db.failOver(shop)
	time.Sleep(store.DirectoryLag) // The stated bound on a node's knowledge of the epoch.
	// More than were lost, so that the old cursor's number is in use again.
	load.await(len(feed.seen))
	answers := load.stop()
	two.Get("/v1/payments/" + lost.ID).Expect(http.StatusNotFound)

	awaitForgotten(two.Client, "lost")

	require.Equal(t, kept.ID, two.Pay("kept", "pm_ok").ID)
	answers["lost"] = testnode.Response{}
	for order := range answers {
		again := two.Pay(order, "pm_ok")
		one.Get("/v1/payments/" + again.ID).Expect(http.StatusOK)
		require.Equal(t, oneCharge, shop.Effects(order), order)
	}

	// The processor replays its first answer, which says nothing of the refund. Only a look-up shows that.
	found := one.Pay("lost-and-refunded", "pm_ok")
	require.EqualValues(t, 300, one.Get("/v1/payments/"+found.ID).Payment().AmountRefunded)
	for order, paymentID := range map[string]string{"lost-and-refunded": found.ID, "refunded-later": refundedLater.ID} {
		refund(paymentID)
		require.Equal(t, []string{"authorize 1000", "capture 1000", "refund 300"}, shop.Effects(order), order)
		require.EqualValues(t, 300, one.Get("/v1/payments/"+paymentID).Payment().AmountRefunded, order)
	}
	feed.requireMissesNothing(two.Client)
}

// awaitForgotten waits until Semel has found at the processor an order's payment that it does not have.
func awaitForgotten(client testnode.Client, order string) {
	client.T.Helper()
	testnode.Eventually(client.T, order+" is reported as forgotten", func() bool {
		type discrepancy struct {
			Kind    string
			OrderID string `json:"order_id"`
		}
		found := testnode.Decode[struct{ Data []discrepancy }](client.Get("/v1/discrepancies?limit=1000").Expect(http.StatusOK))
		return slices.Contains(found.Data, discrepancy{"forgotten_payment", order})
	})
}

// A cancelled wait for the standby leaves a commit visible on the primary, though a promotion will lose it.
func TestCancelledWaitForTheStandby(t *testing.T) {
	t.Parallel()
	for name, chargedFirst := range map[string]bool{"of the intent": false, "of the outcome": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := startReplicas(t)
			db.makeSynchronous()
			shop := testnode.NewOn(t, db.url(), sandbox.Options{})
			one, two := shop.StartProcess(shortLease), shop.StartProcess(shortLease)
			pay := func(node *testnode.Node) testnode.Response {
				return node.Post("/v1/payments", "order", testnode.PaymentBody("order", "pm_ok"))
			}

			first, committed := make(chan testnode.Response, 1), "semel.payments"
			if chargedFirst {
				trap := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldReply})
				go func() { first <- pay(one) }()
				<-trap.Arrived()
				db.cutOff()
				trap.Release()
				committed = "semel.payment_states"
			} else {
				db.cutOff()
				go func() { first <- pay(one) }()
			}
			testnode.Eventually(t, "the commit is visible", func() bool {
				db.primary.ask("SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
				return db.primary.ask("SELECT EXISTS (TABLE "+committed+")") == "t"
			})
			answers := []testnode.Response{<-first, pay(one), pay(two)}
			if !chargedFirst {
				answers[0].Expect(http.StatusServiceUnavailable)
				require.Empty(t, shop.Effects("order"))
			}

			db.failOver(shop)
			final := two.Pay("order", "pm_ok")
			require.Equal(t, oneCharge, shop.Effects("order"))
			for i, answer := range answers {
				t.Log("answer", i, "was", answer.Status)
				if answer.Status < http.StatusMultipleChoices {
					require.Equal(t, final.ID, answer.Payment().ID, "answer %d, a %d, named a payment that was lost", i, answer.Status)
				}
			}
		})
	}
}
