//go:build integration

package processor_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testnode"
)

// tappedShop has no node yet.
func tappedShop(t *testing.T, options sandbox.Options) (*shop, *tap) {
	s := &shop{Shop: testnode.NewOn(t, testdb.URL(t), options)}
	tapped := tapInto(t, s.Sandbox)
	s.SandboxURL = tapped.url
	s.openAccounts()
	return s, tapped
}

// The call outlasts its timeout, so its resends find the key in use while the buyer keeps coming back.
func TestAConfirmationWhoseKeyIsInUseIsWaitedFor(t *testing.T) {
	t.Parallel()
	s, tapped := tappedShop(t, sandbox.Options{SlowBy: 6 * time.Second})
	s.serve(delivered, "--processor-timeout=1s")
	s.runAll(t, map[string]func(*order){"confirm": func(o *order) {
		o.begin(payment.StatusRequiresAction, "", returnURL)
		brought := `{"payment_method":"pm_ok"}`
		if o.kind == "toss" {
			brought = o.finishTossWindow(1000)
		}
		o.inject(sandbox.Slow, sandbox.CallAuthorize)
		confirm := "/v1/payments/" + o.view.ID + "/confirm"
		o.Post(confirm, "confirm", brought).Expect(http.StatusAccepted)
		require.NotEqual(o.T, http.StatusPaymentRequired, o.Post(confirm, "another tab", brought).Status)
		require.Equal(o.T, payment.StatusCaptured, o.do("confirm", "", brought).Expect(http.StatusOK).Payment().Status)
		require.Zero(o.T, o.countEvents("payment.failed"))
		o.expectEffects(authorized, captured)
	}})
	require.True(t, slices.ContainsFunc(tapped.take(), func(e exchange) bool { return e.Status == http.StatusConflict }), "no key was in use")
}

func TestANodeWithOtherSettingsResendsTheSameBytes(t *testing.T) {
	t.Parallel()
	s, tapped := tappedShop(t, sandbox.Options{})
	s.node = s.StartProcess()
	orders := map[*order]*sandbox.Trap{}
	for _, v := range vendors {
		o := s.order(t, v)
		orders[o] = o.inject(sandbox.HoldRequest, sandbox.CallAuthorize)
		go o.Post("/v1/payments", o.name+sandbox.MethodOK, o.body(sandbox.MethodOK, returnURL))
		<-orders[o].Arrived()
	}
	s.node.Kill()

	for kind, account := range s.accounts {
		account.Options = vendorOf(kind).fast()
		account.Options["action_lifetime"] = "10m"
		require.NoError(t, s.Store.PutProcessor(t.Context(), store.System, account))
	}
	s.SetPolicy(store.Policy{KeyTTLMillis: time.Hour.Milliseconds(), MismatchStatus: http.StatusConflict})
	s.serve(lost, "--public-url=https://moved.example", "--processor-timeout=20s")
	s.EndLeases()
	for o := range orders {
		o.URL = s.node.URL
		o.pay(http.StatusCreated, sandbox.MethodOK, returnURL)
	}
	resent := tapped.take()

	for _, first := range orders {
		first.Release()
	}
	var late []exchange
	testnode.Eventually(t, "the first requests have landed", func() bool {
		late = append(late, tapped.take()...)
		return len(late) >= len(orders)
	})
	for _, first := range late {
		require.Contains(t, resent, first)
	}
	for o := range orders {
		o.expectEffects(authorized, captured)
	}
}

func permutations(items []int) (all [][]int) {
	if len(items) <= 1 {
		return [][]int{items}
	}
	for i, first := range items {
		for _, rest := range permutations(slices.Delete(slices.Clone(items), i, i+1)) {
			all = append(all, append([]int{first}, rest...))
		}
	}
	return all
}

// attempts lists the order's payments, newest first.
func (o *order) attempts() []payment.View {
	return testnode.Decode[struct{ Data []payment.View }](o.Get("/v1/payments?order_id=" + url.QueryEscape(o.name))).Data
}

// attemptThrice has an order declined, held until the hold lapses, and paid by a debit that Semel has yet to hear of.
// It returns the news of each of those.
func (o *order) attemptThrice() (news [][]sandbox.Webhook) {
	box := o.shop.Sandbox
	note := func() { news = append(news, box.TakeWebhooks()) }
	o.pay(http.StatusPaymentRequired, sandbox.MethodDecline)
	note()
	o.pay(http.StatusCreated, sandbox.MethodOK, manual)
	note()
	require.NoError(o.T, box.Lapse(o.theirs()))
	note()
	o.shop.deliver(news[2]...)
	o.awaitStatus(payment.StatusCanceled)
	// The request itself would wait 2 s for the debit.
	go o.Post("/v1/payments", o.name, o.body(sandbox.MethodBankDebit))
	o.shop.Await("semel.payments WHERE order_id = $1 AND attempt = 3", o.name)
	o.view = o.attempts()[0]
	o.awaitAnswer(payment.StatusProcessing)
	require.NoError(o.T, box.SettleDebit(o.theirs()))
	note()
	return news
}

func TestNewsOfOlderAttemptsInEveryOrderNeverUndoesThePayment(t *testing.T) {
	t.Parallel()
	for _, v := range vendors {
		t.Run(v.kind, func(t *testing.T) {
			if v.noHolds {
				t.Skip(v.kind, "has no holds, and its events are only hints")
			}
			t.Parallel()
			s := newShop(t, held, store.Policy{})
			for _, sequence := range permutations([]int{0, 1, 2, 3}) {
				o := s.order(t, v)
				o.name += fmt.Sprint(sequence)
				news := o.attemptThrice()
				for _, n := range sequence {
					s.deliver(news[n]...)
					s.AwaitNotices()
				}
				var statuses []payment.Status
				for _, attempt := range o.attempts() {
					statuses = append(statuses, attempt.Status)
				}
				require.Equal(t, []payment.Status{payment.StatusCaptured, payment.StatusCanceled, payment.StatusFailed}, statuses, sequence)
				o.expectEffects(authorized, "void 1000", authorized, captured)
			}
		})
	}
}

func (s *shop) deliver(webhooks ...sandbox.Webhook) {
	for _, webhook := range webhooks {
		expectStatus(s.T, webhook, http.StatusOK)
	}
}
