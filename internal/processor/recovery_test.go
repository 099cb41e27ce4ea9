//go:build integration

package processor_test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testnode"
)

func TestContractHoldsWhenWebhooksAreLost(t *testing.T) {
	t.Parallel()
	newShop(t, lost, store.Policy{}).runAll(t, merged(lifeCases, faultCases(), map[string]func(*order){
		"a capture of a lapsed hold": func(o *order) {
			o.skipIf(o.noHolds || o.noLookUp, "holds that can be looked up")
			o.pay(http.StatusCreated, sandbox.MethodOK, manual)
			require.NoError(o.T, o.shop.Sandbox.Lapse(o.theirs()))
			require.Equal(o.T, payment.StatusCanceled, o.do("capture", "", ``).Expect(http.StatusPaymentRequired).Payment().Status)
		},
		"a throttled call is sent later": func(o *order) {
			o.inject(sandbox.Throttle, sandbox.CallAuthorize)
			o.pay(http.StatusCreated, sandbox.MethodOK)
			o.expectEffects(authorized, captured)
		},
	}))
}

func TestALateChargeIsFinishedOnce(t *testing.T) {
	t.Parallel()
	newShop(t, lost, store.Policy{}, "--processor-timeout=1s").runAll(t, map[string]func(*order){"pm_late": func(o *order) {
		o.pay(http.StatusCreated, sandbox.MethodLate)
		// The refund's round trips give the late request time to land.
		o.inject(sandbox.Late, sandbox.CallRefund)
		o.do("refunds", "", `{"amount":100}`).Expect(http.StatusCreated)
		o.expectEffects(authorized, captured, "refund 100")
	}})
}

func TestNetworkCancellationLeavesNoMoneyTaken(t *testing.T) {
	t.Parallel()
	abandon := func(o *order, fault sandbox.Fault, more ...string) {
		trap := o.inject(fault, sandbox.CallAuthorize)
		o.view = o.Post("/v1/payments", o.name, o.body(sandbox.MethodOK, more...)).Payment()
		o.await(func(view payment.View) bool { return view.Status != payment.StatusProcessing })
		if o.kind == "stripe" { // The only one with something to cancel while the request is on its way.
			o.awaitStatus(payment.StatusCanceled)
		}
		trap.Release()
		o.awaitStatus(payment.StatusCanceled)
		undone := []string{authorized, captured, "refund 1000"}
		if len(more) > 0 {
			undone = []string{authorized, "void 1000"}
		}
		if o.kind == "stripe" && fault == sandbox.HoldRequest {
			undone = []string{} // The intent was cancelled before its confirmation arrived.
		}
		o.await(func(payment.View) bool { return len(o.shop.Effects(o.name)) >= len(undone) })
		o.expectEffects(undone...)
	}
	newShop(t, lost, store.Policy{OnTimeout: "cancel"}, "--processor-timeout=1s").runAll(t, map[string]func(*order){
		"a charge that lands after the void": func(o *order) { abandon(o, sandbox.HoldRequest) },
		"a hold that lands after the void": func(o *order) {
			o.skipIf(o.noHolds, "holds")
			abandon(o, sandbox.HoldRequest, manual)
		},
		"a charge whose reply is lost": func(o *order) {
			o.skipIf(o.noLookUp, "way to keep its webhook from winning the race")
			abandon(o, sandbox.DropReply)
		},
	})
}

func TestWebhooksCountOnceInAnyOrder(t *testing.T) {
	t.Parallel()
	s := newShop(t, held, store.Policy{})
	for _, v := range vendors {
		t.Run(v.kind, func(t *testing.T) {
			o := s.order(t, v)
			o.begin(payment.StatusProcessing, sandbox.MethodBankDebit)
			require.NoError(t, s.Sandbox.SettleDebit(o.theirs()))
			bounced, err := s.Sandbox.Refund(o.theirs(), 100)
			require.NoError(t, err)
			require.NoError(t, s.Sandbox.FailRefund(bounced))
			_, err = s.Sandbox.Refund(o.theirs(), 250)
			require.NoError(t, err)
			dispute, err := s.Sandbox.OpenDispute(o.theirs(), 400)
			require.NoError(t, err)
			require.NoError(t, s.Sandbox.CloseDispute(dispute, false))

			webhooks := s.Sandbox.TakeWebhooks()
			for _, webhook := range slices.Backward(webhooks) {
				expectStatus(t, webhook, http.StatusOK)
				s.AwaitNotices()
			}
			var copies sync.WaitGroup
			for _, webhook := range slices.Repeat(webhooks, 8) {
				copies.Go(func() { expectStatus(t, webhook, http.StatusOK) })
			}
			copies.Wait()
			s.AwaitNotices()

			view, disputes := o.awaitStatus(payment.StatusCaptured), 1
			if v.noDisputes {
				disputes = 0
			}
			require.EqualValues(t, []int64{1000, 250, int64(400 * disputes)}, []int64{view.AmountCaptured, view.AmountRefunded, view.AmountDisputed})
			for eventType, count := range map[string]int{
				"payment.captured": 1, "refund.succeeded": 1, "refund.failed": 1, "dispute.opened": disputes, "dispute.lost": disputes,
			} {
				require.Equal(t, count, o.countEvents(eventType), eventType)
			}
		})
	}
}

func expectStatus(t testing.TB, webhook sandbox.Webhook, want int) {
	if status, err := webhook.Send(t.Context()); status != want {
		t.Errorf("a webhook got %d (%v), not %d: %s", status, err, want, webhook.Body)
	}
}

func TestAnUnsignedTossEventProvesNothing(t *testing.T) {
	t.Parallel()
	s := newShop(t, held, store.Policy{})
	o := s.order(t, vendorOf("toss"))
	o.begin(payment.StatusProcessing, sandbox.MethodBankDebit)
	forged := s.Sandbox.TakeWebhooks()[0]
	forged.Body = []byte(strings.Replace(string(forged.Body), "WAITING_FOR_DEPOSIT", "DONE", 1))
	expectStatus(t, forged, http.StatusOK)
	s.AwaitNotices()
	require.Zero(t, o.awaitStatus(payment.StatusProcessing).AmountCaptured)
}

func TestRotatingASecretMakesNoSecondRefund(t *testing.T) {
	t.Parallel()
	s := newShop(t, lost, store.Policy{})
	s.runAll(t, map[string]func(*order){"refund": func(o *order) {
		o.skipIf(o.secret == "", "secret")
		o.pay(http.StatusCreated, sandbox.MethodOK)
		// With look-ups failing, only a resend could decide the refund.
		blind := s.Sandbox.Inject(sandbox.Rule{Fault: sandbox.Fail, Kind: sandbox.CallLookUp, OrderID: o.name, Times: -1})
		o.inject(sandbox.DropReply, sandbox.CallRefund)
		o.Post("/v1/payments/"+o.view.ID+"/refunds", "refunds", `{"amount":300}`)

		account := s.accounts[o.kind]
		account.Secrets.API += "_rotated"
		require.NoError(o.T, s.Store.PutProcessor(o.Context(), store.System, account))
		if o.kind == "toss" || o.kind == "square" {
			testnode.Eventually(o.T, "the refund is parked", func() bool { return o.countEvents("payment.parked") > 0 })
			blind.Release()
			require.Zero(o.T, s.Semel("payment", "recheck", o.view.ID).Status)
		}
		blind.Release()
		o.do("refunds", "", `{"amount":300}`).Expect(http.StatusCreated)
		o.expectEffects(authorized, captured, "refund 300")
	}})
}

func TestARejectedResendEndsAPaymentOnlyWhereNothingCanHaveBeenTaken(t *testing.T) {
	t.Parallel()
	s := newShop(t, lost, store.Policy{})
	t.Run("stripe creates", func(t *testing.T) {
		o := s.order(t, vendorOf("stripe"))
		o.inject(sandbox.DropRequest, sandbox.CallPrepare)
		o.pay(http.StatusPaymentRequired, "pm_unheard_of")
	})
	t.Run("stripe confirms", func(t *testing.T) {
		o := s.order(t, vendorOf("stripe"))
		o.begin(payment.StatusRequiresAction, "", returnURL)
		o.inject(sandbox.DropRequest, sandbox.CallAuthorize)
		o.do("confirm", "", `{"payment_method":"pm_unheard_of"}`).Expect(http.StatusPaymentRequired)
		intent, _ := s.Sandbox.Payment(o.theirs())
		require.Equal(t, sandbox.Voided, intent.Status)
	})
	t.Run("one request charges", func(t *testing.T) {
		o := s.order(t, vendorOf("sandbox"))
		o.inject(sandbox.DropRequest, sandbox.CallAuthorize)
		o.view = o.Post("/v1/payments", o.name, o.body("pm_unheard_of")).Expect(http.StatusAccepted).Payment()
		s.Await("semel.audit_records WHERE detail LIKE 'charge: rejected%'")
		o.awaitStatus(payment.StatusUnknown)
	})
}

func TestStripeStoredFailures(t *testing.T) {
	t.Parallel()
	s := newShop(t, lost, store.Policy{})
	for name, run := range map[string]func(*order){
		"on create": func(o *order) {
			o.inject(sandbox.FailAfter, sandbox.CallPrepare)
			require.Equal(o.T, "processor_error", o.pay(http.StatusPaymentRequired, sandbox.MethodOK).Failure.Code)
			o.expectEffects()
		},
		"on confirm": func(o *order) {
			o.inject(sandbox.Fail, sandbox.CallAuthorize)
			o.pay(http.StatusPaymentRequired, sandbox.MethodOK)
			intent, _ := s.Sandbox.Payment(o.theirs())
			require.Equal(o.T, sandbox.Voided, intent.Status)
		},
		"on capture": func(o *order) {
			o.pay(http.StatusCreated, sandbox.MethodOK, manual)
			o.inject(sandbox.Fail, sandbox.CallCapture)
			o.do("capture", "", ``).Expect(http.StatusOK)
			o.expectEffects(authorized, captured)
		},
		"on a refund that was made": func(o *order) {
			o.pay(http.StatusCreated, sandbox.MethodOK)
			o.inject(sandbox.FailAfter, sandbox.CallRefund)
			o.do("refunds", "", `{"amount":300}`).Expect(http.StatusCreated)
			o.expectEffects(authorized, captured, "refund 300")
		},
	} {
		t.Run(name, func(t *testing.T) { run(s.order(t, vendorOf("stripe"))) })
	}
}

func TestTossRefusesAWindowOpenedForLess(t *testing.T) {
	t.Parallel()
	o := newShop(t, lost, store.Policy{}).order(t, vendorOf("toss"))
	o.begin(payment.StatusRequiresAction, "", returnURL)
	cheap := o.finishTossWindow(100)
	o.do("confirm", "honest", cheap).ExpectProblem(http.StatusBadRequest, "invalid_request")
	o.do("confirm", "lying", strings.Replace(cheap, `"100"`, `"1000"`, 1)).Expect(http.StatusPaymentRequired)
	o.expectEffects()
}

func TestASecondMethodMakesNoSecondAdyenPayment(t *testing.T) {
	t.Parallel()
	o := newShop(t, delivered, store.Policy{}).order(t, vendorOf("adyen"))
	first := o.begin(payment.StatusRequiresAction, sandbox.Method3DS, returnURL).NextAction.URL
	o.Post("/v1/payments/"+o.view.ID+"/confirm", "other", `{"payment_method":"pm_ok"}`).Expect(http.StatusAccepted)
	require.Equal(t, first, o.awaitStatus(payment.StatusRequiresAction).NextAction.URL)
	o.expectEffects()
}

func TestAHungProcessorSlowsNoOtherAccountAndItsBacklogDrains(t *testing.T) {
	t.Parallel()
	s := newShop(t, lost, store.Policy{})
	hung := s.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldRequest, Kind: sandbox.CallPrepare, Times: -1})
	backlog := make([]*order, 300)
	var sending sync.WaitGroup
	for i := range backlog {
		o := s.order(t, vendorOf("stripe"))
		o.name, backlog[i] = o.name+string(rune('a'+i%26))+string(rune('a'+i/26)), o
		sending.Go(func() {
			require.Equal(t, http.StatusAccepted, o.Post("/v1/payments", o.name+sandbox.MethodOK, o.body(sandbox.MethodOK)).Status)
		})
	}
	sending.Wait()
	require.LessOrEqual(t, s.Sandbox.Calls()[sandbox.CallPrepare], 100, "Stripe's default limit on calls at once")

	s.order(t, vendorOf("square")).pay(http.StatusCreated, sandbox.MethodOK)

	hung.Release()
	for _, o := range backlog {
		o.pay(http.StatusCreated, sandbox.MethodOK)
		o.expectEffects(authorized, captured)
	}
}
