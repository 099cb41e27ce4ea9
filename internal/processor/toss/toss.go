// Package toss is the adapter for Toss Payments. Toss's orderId is our reference, since Toss allows one
// payment for each.
package toss

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/wire"
)

const (
	won          = "KRW"
	orderNameMax = 100
)

type adapter struct {
	*wire.Client
	takesWebhooks bool
}

// New makes the adapter. Toss signs no payment event, so the webhook secret only turns the endpoint on.
func New(cfg processor.Config) (processor.Adapter, error) {
	if err := wire.CheckSecret(cfg, []string{"live_sk_", "live_gsk_"}, []string{"test_ck_", "test_gck_", "live_ck_", "live_gck_"}); err != nil {
		return nil, err
	}
	client, err := wire.New(cfg, wire.Profile{
		BaseURL: "https://api.tosspayments.com", Rate: 100, Concurrency: 200,
		Header: http.Header{"Authorization": {"Basic " + base64.StdEncoding.EncodeToString([]byte(cfg.Secret+":"))}},
		// The window lasts 30 minutes, and its result 10 more.
		Traits: processor.Traits{KeyRetention: 15 * 24 * time.Hour, KeysFollowSecret: true, ActionLifetime: 40 * time.Minute},
	})
	return &adapter{Client: client, takesWebhooks: cfg.WebhookSecret != ""}, err
}

func unsupported(field, reason string) error {
	return &processor.UnsupportedError{Field: field, Reason: reason}
}

func (a *adapter) Check(call *payment.Call) error {
	options := wire.ObjectOf(call.Instrument.Options)
	switch {
	case call.Kind == payment.Authorize || call.Kind == payment.Capture:
		return unsupported("capture", "Toss cannot hold funds, so capture must be automatic")
	case call.Money.Currency != won:
		return unsupported("currency", "Toss payments must be in KRW")
	case call.Instrument.Details != nil:
		return checkWindowResult(call)
	case call.Instrument.Method != "" && options.Text("customerKey") == "":
		return unsupported("processor_options.customerKey", "Toss needs it with a billing key")
	}
	return options.Refuse("processor_options", "amount", "currency", "orderId", "paymentKey", "billingKey")
}

// checkWindowResult guards against a browser that opened the window for another amount or order.
func checkWindowResult(call *payment.Call) error {
	details := wire.ObjectOf(call.Instrument.Details)
	switch {
	case details.Text("paymentKey") == "":
		return unsupported("details.paymentKey", "is missing; Toss's window adds it to the success URL")
	case details["amount"] != nil && details.Text("amount") != strconv.FormatInt(call.Money.Amount, 10):
		return unsupported("details.amount", "is not this payment's amount")
	case details["orderId"] != nil && details.Text("orderId") != call.Reference:
		return unsupported("details.orderId", "is not the one in this payment's next_action")
	}
	return nil
}

func (a *adapter) Send(ctx context.Context, call *payment.Call) payment.Outcome {
	if err := a.Check(call); err != nil {
		return wire.Rejected("invalid_request", err.Error())
	}
	switch call.Kind {
	case payment.Refund:
		// The reason is the only text of ours that Toss keeps on a cancel.
		return a.post(ctx, call, cancelPath(call.ProcessorReference), wire.Object{
			"cancelReason": wire.JSON(call.Operation()), "cancelAmount": wire.JSON(call.Money.Amount),
		})
	case payment.Void:
		return a.void(ctx, call)
	}
	order := wire.Object{"orderId": wire.JSON(call.Reference), "amount": wire.JSON(call.Money.Amount)}
	if call.Instrument.Details != nil {
		order.Set("paymentKey", wire.ObjectOf(call.Instrument.Details).Text("paymentKey"))
		return a.post(ctx, call, "/v1/payments/confirm", order)
	}
	request := wire.ObjectOf(call.Instrument.Options)
	request["orderId"], request["amount"] = order["orderId"], order["amount"]
	request.Default("orderName", wire.Clip(cmp.Or(call.Description, call.OrderID), orderNameMax))
	if call.Instrument.Method != "" {
		return a.post(ctx, call, "/v1/billing/"+url.PathEscape(call.Instrument.Method), request)
	}
	request.Default("successUrl", call.Instrument.ReturnURL)
	request.Default("failUrl", call.Instrument.ReturnURL)
	return wire.Fact(payment.Fact{Kind: payment.FactActionRequired, Action: &payment.Action{Type: "toss_window", Data: wire.JSON(request)}})
}

func paymentPath(paymentKey string) string { return "/v1/payments/" + url.PathEscape(paymentKey) }

func cancelPath(paymentKey string) string { return paymentPath(paymentKey) + "/cancel" }

func (a *adapter) post(ctx context.Context, call *payment.Call, path string, body wire.Object) payment.Outcome {
	reply := wire.PostJSON(ctx, a.Client, path, call.Key(""), body)
	if found, ok := readPayment(reply); ok {
		return wire.Answered(found.evidence())
	}
	return refusal(call, reply)
}

// void can end only a virtual account. A payment that is done is reported, and then refunded.
func (a *adapter) void(ctx context.Context, call *payment.Call) payment.Outcome {
	if wire.Untried(call) {
		// Whatever the buyer does in the window, no money moves unless we confirm it.
		return wire.Fact(payment.Fact{Kind: payment.FactVoided})
	}
	ctx, cancel := a.Bound(ctx)
	defer cancel()
	found, outcome := a.fetch(ctx, call)
	switch found.Status {
	case "WAITING_FOR_DEPOSIT":
		return a.post(ctx, call, cancelPath(found.PaymentKey), wire.Object{"cancelReason": wire.JSON(call.Operation())})
	case "ABORTED", "EXPIRED":
		outcome.Evidence.Facts = []payment.Fact{{Kind: payment.FactVoided}}
	}
	return outcome
}

func (a *adapter) LookUp(ctx context.Context, call *payment.Call) payment.Outcome {
	_, outcome := a.fetch(ctx, call)
	return outcome
}

func (a *adapter) fetch(ctx context.Context, call *payment.Call) (tossPayment, payment.Outcome) {
	// A look-up by order is promised only for approved payments.
	path := "/v1/payments/orders/" + call.Reference
	details := wire.ObjectOf(cmp.Or(call.Opening, call).Instrument.Details)
	if key := cmp.Or(call.ProcessorReference, details.Text("paymentKey")); key != "" {
		path = paymentPath(key)
	}
	reply := a.Get(ctx, path, nil)
	found, ok := readPayment(reply)
	code := readError(reply).Code
	switch {
	case reply.Status == http.StatusNotFound && code != "":
		return tossPayment{}, wire.NotFound(code)
	case !ok:
		return tossPayment{}, reply.Undecided(code)
	case found.OrderID != call.Reference:
		return tossPayment{}, wire.NotFound("the paymentKey belongs to another order")
	case found.Status == "READY" || found.Status == "IN_PROGRESS":
		return tossPayment{}, wire.NotFound("Toss has approved nothing yet")
	}
	return found, wire.Answered(found.evidence())
}
