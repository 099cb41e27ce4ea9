package processor_test

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor/wire"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testnode"
)

// The contract: what holds through every adapter, by the real server, with effects counted at the processor.

var lifeCases = map[string]func(*order){
	"charge and refund in parts": func(o *order) {
		require.EqualValues(o.T, 1000, o.pay(http.StatusCreated, sandbox.MethodOK).AmountCaptured)
		o.do("refunds", "first", `{"amount":300}`).Expect(http.StatusCreated)
		o.do("refunds", "second", `{"amount":300}`).Expect(http.StatusCreated)
		o.do("refunds", "rest", ``).Expect(http.StatusCreated)
		o.await(func(view payment.View) bool { return view.AmountRefunded == 1000 })
		o.expectEffects(authorized, captured, "refund 300", "refund 300", "refund 400")
	},
	"capture a part": func(o *order) {
		if o.noHolds {
			o.Post("/v1/payments", o.name, o.body(sandbox.MethodOK, manual)).ExpectProblem(http.StatusBadRequest, "invalid_request")
			o.expectEffects()
			return
		}
		require.Equal(o.T, payment.StatusAuthorized, o.pay(http.StatusCreated, sandbox.MethodOK, manual).Status)
		require.EqualValues(o.T, 600, o.do("capture", "", `{"amount":600}`).Expect(http.StatusOK).Payment().AmountCaptured)
		o.expectEffects(authorized, "capture 600")
	},
	"a decline frees the order": func(o *order) {
		declined := o.pay(http.StatusPaymentRequired, sandbox.MethodDecline)
		require.NotEmpty(o.T, declined.Failure.Code)
		if o.kind == "stripe" {
			require.ErrorIs(o.T, o.shop.Sandbox.Choose(o.theirs(), sandbox.MethodOK), sandbox.ErrState, "the intent is still payable")
		}
		o.pay(http.StatusCreated, sandbox.MethodOK)
		o.expectEffects(authorized, captured)
	},
	"an unknown token fails": func(o *order) {
		o.pay(http.StatusPaymentRequired, "pm_nonsense")
		o.expectEffects()
	},
	"a refused refund frees its amount": func(o *order) {
		o.pay(http.StatusCreated, sandbox.MethodOK)
		o.inject(sandbox.Refuse, sandbox.CallRefund)
		o.do("refunds", "refused", ``).ExpectProblem(http.StatusPaymentRequired, "refund_declined")
		o.do("refunds", "again", ``).Expect(http.StatusCreated)
		o.expectEffects(authorized, captured, "refund 1000")
	},
	"a refused capture keeps the hold": func(o *order) {
		o.skipIf(o.noHolds, "holds")
		o.pay(http.StatusCreated, sandbox.MethodOK, manual)
		o.inject(sandbox.Refuse, sandbox.CallCapture)
		require.Equal(o.T, payment.StatusAuthorized, o.do("capture", "refused", ``).Expect(http.StatusPaymentRequired).Payment().Status)
		o.do("capture", "again", ``).Expect(http.StatusOK)
		o.expectEffects(authorized, captured)
	},
	"browser checkout": func(o *order) {
		action := o.begin(payment.StatusRequiresAction, "", returnURL).NextAction
		o.expectEffects()
		brought := `{"payment_method":"pm_ok"}`
		switch o.kind {
		case "sandbox", "stripe":
			require.NotEmpty(o.T, action.URL+action.ClientSecret)
			require.NoError(o.T, o.shop.Sandbox.Choose(o.theirs(), sandbox.MethodOK))
			brought = ``
		case "toss":
			brought = o.finishTossWindow(1000)
		case "adyen":
			brought = `{"details":{"paymentMethod":{"type":"scheme","encryptedCardNumber":"pm_ok"},"amount":{"currency":"EUR","value":1}}}`
		case "square":
			brought = `{"details":{"token":"pm_3ds","verification_token":"verf:1"}}`
		}
		require.Equal(o.T, payment.StatusCaptured, o.do("confirm", "", brought).Expect(http.StatusOK).Payment().Status)
		o.expectEffects(authorized, captured)
	},
	"a token that comes later": func(o *order) {
		o.skipIf(o.kind == "toss", "browser tokens")
		o.begin(payment.StatusRequiresAction, "", returnURL)
		o.inject(sandbox.DropReply, sandbox.CallAuthorize)
		o.do("confirm", "", `{"payment_method":"pm_ok"}`).Expect(http.StatusOK)
		o.expectEffects(authorized, captured)
	},
	"cancel before the buyer acts": func(o *order) {
		o.begin(payment.StatusRequiresAction, "", returnURL)
		require.Equal(o.T, payment.StatusCanceled, o.do("cancel", "", ``).Expect(http.StatusOK).Payment().Status)
		o.expectEffects()
	},
	"a challenge that is passed": func(o *order) {
		o.challenge("approve").Expect(http.StatusOK)
		o.expectEffects(authorized, captured)
	},
	"a challenge that is failed": func(o *order) {
		o.challenge("fail").Expect(http.StatusPaymentRequired)
		o.expectEffects()
	},
	"a bank debit settles later": func(o *order) {
		o.begin(payment.StatusProcessing, sandbox.MethodBankDebit)
		o.expectEffects()
		require.NoError(o.T, o.shop.Sandbox.SettleDebit(o.theirs()))
		o.awaitStatus(payment.StatusCaptured)
		o.expectEffects(authorized, captured)
	},
	"a bank debit fails later": func(o *order) {
		o.begin(payment.StatusProcessing, sandbox.MethodBankDebit)
		require.NoError(o.T, o.shop.Sandbox.ReturnDebit(o.theirs()))
		o.awaitStatus(payment.StatusFailed)
		o.expectEffects()
	},
}

func (o *order) finishTossWindow(amount int64) (confirmBody string) {
	orderID := wire.ObjectOf(o.view.NextAction.Data).Text("orderId")
	key, err := o.shop.Sandbox.TossWindow(orderID, o.name, amount, sandbox.MethodOK)
	require.NoError(o.T, err)
	return fmt.Sprintf(`{"details":{"paymentKey":%q,"orderId":%q,"amount":"%d"}}`, key, orderID, amount)
}

var browser = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// challenge submits the challenge page, and confirms with what the shop's return URL is given.
func (o *order) challenge(result string) testnode.Response {
	o.skipIf(o.noTokenActions, "challenge after a token")
	action := o.begin(payment.StatusRequiresAction, sandbox.Method3DS, returnURL).NextAction
	response, err := browser.PostForm(action.URL, url.Values{"result": {result}})
	require.NoError(o.T, err)
	defer response.Body.Close()
	back, err := response.Location()
	require.NoError(o.T, err)
	require.Equal(o.T, "shop.example", back.Host)
	if brought := back.Query().Get("redirectResult"); brought != "" {
		return o.do("confirm", "", fmt.Sprintf(`{"details":{"redirectResult":%q}}`, brought))
	}
	return o.do("confirm", "", ``)
}

func faultCases() map[string]func(*order) {
	cases := map[string]func(*order){"a refund that is declined while in doubt": func(o *order) {
		o.pay(http.StatusCreated, sandbox.MethodOK)
		o.inject(sandbox.DropRequest, sandbox.CallRefund)
		o.inject(sandbox.Refuse, sandbox.CallRefund)
		o.do("refunds", "", ``).ExpectProblem(http.StatusPaymentRequired, "refund_declined")
		o.expectEffects(authorized, captured)
	}}
	for _, method := range []string{sandbox.MethodLostReply, sandbox.MethodError, sandbox.MethodSlow} {
		cases[method] = func(o *order) {
			o.pay(http.StatusCreated, method)
			o.expectEffects(authorized, captured)
		}
	}
	for _, fault := range []sandbox.Fault{sandbox.DropRequest, sandbox.DropReply} {
		cases[string(fault)+" at each step"] = func(o *order) {
			for _, kind := range []sandbox.CallKind{sandbox.CallPrepare, sandbox.CallAuthorize, sandbox.CallCapture, sandbox.CallRefund} {
				o.inject(fault, kind)
			}
			taken := captured
			if o.noHolds {
				o.pay(http.StatusCreated, sandbox.MethodOK)
			} else {
				o.pay(http.StatusCreated, sandbox.MethodOK, manual)
				o.do("capture", "", `{"amount":700}`).Expect(http.StatusOK)
				taken = "capture 700"
			}
			o.do("refunds", "", `{"amount":200}`).Expect(http.StatusCreated)
			require.EqualValues(o.T, 200, o.awaitStatus(payment.StatusCaptured).AmountRefunded)
			o.expectEffects(authorized, taken, "refund 200")
		}
		cases[string(fault)+" of a void"] = func(o *order) {
			o.skipIf(o.noHolds, "holds")
			o.pay(http.StatusCreated, sandbox.MethodOK, manual)
			o.inject(fault, sandbox.CallVoid)
			require.Equal(o.T, payment.StatusCanceled, o.do("cancel", "", ``).Expect(http.StatusOK).Payment().Status)
			o.expectEffects(authorized, "void 1000")
		}
	}
	return cases
}

// newsCases are about what happens at the processor unasked.
var newsCases = map[string]func(*order){
	"a dashboard refund": func(o *order) {
		o.pay(http.StatusCreated, sandbox.MethodOK)
		_, err := o.shop.Sandbox.Refund(o.theirs(), 250)
		require.NoError(o.T, err)
		o.await(func(view payment.View) bool { return view.AmountRefunded == 250 })
		o.do("refunds", "", ``).Expect(http.StatusCreated)
		o.expectEffects(authorized, captured, "refund 250", "refund 750")
	},
	"a refund that fails after succeeding": func(o *order) {
		o.pay(http.StatusCreated, sandbox.MethodOK)
		refund := testnode.Decode[payment.RefundView](o.do("refunds", "", ``).Expect(http.StatusCreated))
		require.NoError(o.T, o.shop.Sandbox.FailRefund(*refund.ProcessorReference))
		o.await(func(view payment.View) bool { return view.AmountRefunded == 0 })
	},
	"a dispute that is won": func(o *order) {
		o.skipIf(o.noDisputes, "dispute events")
		o.pay(http.StatusCreated, sandbox.MethodOK)
		dispute, err := o.shop.Sandbox.OpenDispute(o.theirs(), 400)
		require.NoError(o.T, err)
		o.await(func(view payment.View) bool { return view.AmountDisputed == 400 })
		require.NoError(o.T, o.shop.Sandbox.CloseDispute(dispute, true))
		o.await(func(view payment.View) bool { return view.AmountDisputed == 0 })
	},
	"a settled debit that is returned": func(o *order) {
		o.skipIf(o.kind == "toss", "returns")
		o.begin(payment.StatusProcessing, sandbox.MethodBankDebit)
		require.NoError(o.T, o.shop.Sandbox.SettleDebit(o.theirs()))
		o.awaitStatus(payment.StatusCaptured)
		require.NoError(o.T, o.shop.Sandbox.ReturnDebit(o.theirs()))
		o.await(func(view payment.View) bool { return view.AmountCaptured-view.AmountDisputed == 0 })
	},
	"a hold that lapses": func(o *order) {
		o.skipIf(o.noHolds, "holds")
		o.pay(http.StatusCreated, sandbox.MethodOK, manual)
		require.NoError(o.T, o.shop.Sandbox.Lapse(o.theirs()))
		o.awaitStatus(payment.StatusCanceled)
	},
	"a webhook that overtakes the reply": func(o *order) {
		trap := o.inject(sandbox.HoldReply, sandbox.CallAuthorize)
		o.view = o.Post("/v1/payments", o.name, o.body(sandbox.MethodOK)).Payment()
		o.awaitStatus(payment.StatusCaptured)
		trap.Release()
		o.do("refunds", "", ``).Expect(http.StatusCreated)
		require.Equal(o.T, 1, o.countEvents("payment.captured"))
		o.expectEffects(authorized, captured, "refund 1000")
	},
}

func merged(sets ...map[string]func(*order)) map[string]func(*order) {
	all := map[string]func(*order){}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	return all
}

func TestContract(t *testing.T) {
	t.Parallel()
	newShop(t, delivered, store.Policy{}).runAll(t, merged(lifeCases, faultCases(), newsCases))
}
