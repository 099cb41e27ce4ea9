// Package square is the adapter for Square's Payments API.
package square

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/wire"
)

const (
	apiVersion = "2026-11-18"
	noteMax    = 500
)

var reservedOptions = []string{
	"source_id", "idempotency_key", "amount_money", "tip_money", "autocomplete", "delay_action", "reference_id",
	"accept_partial_authorization", "cash_details", "external_details",
}

type adapter struct {
	*wire.Client
	location      string
	webhookSecret string
	webhookURL    string
}

// New takes the options location_id, and webhook_url where Square knows the endpoint by another address than Semel's.
func New(cfg processor.Config) (processor.Adapter, error) {
	if err := errors.Join(wire.CheckSecret(cfg, nil, []string{"sq0idp-", "sandbox-sq0idb-"}), wire.CheckHost(cfg, "squareup.com", "squareupsandbox.com")); err != nil {
		return nil, err
	}
	base := "https://connect.squareupsandbox.com"
	if cfg.Live {
		base = "https://connect.squareup.com"
	}
	client, err := wire.New(cfg, wire.Profile{
		BaseURL: base, Header: http.Header{"Authorization": {"Bearer " + cfg.Secret}, "Square-Version": {apiVersion}},
		Rate: 50, Concurrency: 100, Options: []string{"location_id", "webhook_url"},
		// Square publishes neither how long it keeps a key nor what scopes one, so these assume little.
		Traits: processor.Traits{KeyRetention: 24 * time.Hour, KeysFollowSecret: true, HoldLifetime: 7 * 24 * time.Hour, ActionLifetime: time.Hour},
	})
	return &adapter{
		Client: client, location: cfg.Options["location_id"],
		webhookSecret: cfg.WebhookSecret, webhookURL: cmp.Or(cfg.Options["webhook_url"], cfg.WebhookURL),
	}, err
}

// source is the token that pays, from the request or from the result of Square's tokenize().
func source(call *payment.Call) string {
	details := wire.ObjectOf(call.Instrument.Details)
	return cmp.Or(details.Text("token"), details.Text("source_id"), call.Instrument.Method)
}

func (a *adapter) Check(call *payment.Call) error {
	switch token := source(call); {
	case strings.EqualFold(token, "CASH") || strings.EqualFold(token, "EXTERNAL"):
		return &processor.UnsupportedError{Field: "payment_method", Reason: "that would record a payment at Square without taking any money"}
	case token == "" && call.Instrument.Details != nil:
		return &processor.UnsupportedError{Field: "details.token", Reason: "is missing; Square's tokenize() returns it"}
	}
	return wire.ObjectOf(call.Instrument.Options).Refuse("processor_options", reservedOptions...)
}

func paymentPath(id string) string { return "/v2/payments/" + url.PathEscape(id) }

func (a *adapter) Send(ctx context.Context, call *payment.Call) payment.Outcome {
	ctx, cancel := a.Bound(ctx)
	defer cancel()
	switch {
	case call.Kind == payment.Refund:
		return a.refund(ctx, call)
	case call.Kind == payment.Capture:
		return a.capture(ctx, call)
	case call.Kind != payment.Void:
		return a.create(ctx, call)
	case call.ProcessorReference != "":
		reply := wire.PostJSON(ctx, a.Client, paymentPath(call.ProcessorReference)+"/cancel", "", wire.Object{})
		return a.changed(ctx, call, reply, payment.FactVoidFailed)
	case wire.Untried(call):
		return wire.Fact(payment.Fact{Kind: payment.FactVoided})
	}
	// Square answers alike whether or not the key had made a payment.
	reply := wire.PostJSON(ctx, a.Client, "/v2/payments/cancel", "", wire.Object{"idempotency_key": wire.JSON(wire.AttemptKey(call))})
	if outcome := refusal(reply); !reply.OK() && outcome.Verdict != payment.Rejected {
		return outcome
	}
	return wire.NotFound("Square was asked to cancel; its list or webhook will say if there was a payment")
}

func (a *adapter) create(ctx context.Context, call *payment.Call) payment.Outcome {
	token := source(call)
	if token == "" {
		data := wire.Object{"amount": wire.JSON(call.Money.Decimal()), "currencyCode": wire.JSON(call.Money.Currency)}
		data.Set("locationId", a.location)
		return wire.Fact(payment.Fact{Kind: payment.FactActionRequired, Action: &payment.Action{Type: "square_tokenize", Data: wire.JSON(data)}})
	}
	request := wire.ObjectOf(call.Instrument.Options)
	request["amount_money"], request["autocomplete"] = wire.JSON(call.Money), wire.JSON(call.Kind == payment.Charge)
	request.Set("source_id", token)
	request.Set("idempotency_key", wire.AttemptKey(call))
	request.Set("reference_id", call.Reference)
	request.Set("verification_token", wire.ObjectOf(call.Instrument.Details).Text("verification_token"))
	request.Default("location_id", a.location)
	request.Default("note", wire.Clip(cmp.Or(call.Description, call.OrderID), noteMax))
	reply := wire.PostJSON(ctx, a.Client, "/v2/payments", "", request)

	body := read(reply)
	declined := payment.Fact{Kind: payment.FactDeclined, Failure: body.problem().failure()}
	switch problem := body.problem(); {
	case reply.OK() && body.Payment.ID != "":
		return wire.Answered(body.Payment.evidence())
	case problem.Code == tokenUsed && time.Since(call.Since) > listLag:
		// The token is spent. If it was not spent on this payment, nothing that we sent can succeed any more.
		if outcome, searched := a.search(ctx, call, nil); outcome.Verdict != payment.NotFound || !searched {
			return wire.Unsure(outcome)
		}
		return wire.Fact(declined)
	case problem.Category == "PAYMENT_METHOD_ERROR" && refusal(reply).Verdict == payment.Rejected:
		return wire.Answered(payment.Evidence{ProcessorReference: body.Payment.ID, Facts: []payment.Fact{declined}})
	}
	return refusal(reply)
}

// capture first lowers the amount if it is partial, since completing takes none.
func (a *adapter) capture(ctx context.Context, call *payment.Call) payment.Outcome {
	path := paymentPath(call.ProcessorReference)
	if call.Money != call.Opening.Money {
		reply := wire.SendJSON(ctx, a.Client, http.MethodPut, path, "", wire.Object{
			"idempotency_key": wire.JSON(call.Key("")), "payment": wire.JSON(wire.Object{"amount_money": wire.JSON(call.Money)}),
		})
		if !reply.OK() {
			return a.changed(ctx, call, reply, payment.FactCaptureFailed)
		}
		if read(reply).Payment.Amount != call.Money {
			return reply.Undecided("") // Completing now could take the whole hold.
		}
	}
	return a.changed(ctx, call, wire.PostJSON(ctx, a.Client, path+"/complete", "", wire.Object{}), payment.FactCaptureFailed)
}

// changed reads the reply to a complete or cancel. Those take no key, so a refusal may only mean that an earlier
// send has worked.
func (a *adapter) changed(ctx context.Context, call *payment.Call, reply wire.Reply, failed payment.FactKind) payment.Outcome {
	if found := read(reply).Payment; reply.OK() && found.ID != "" {
		return wire.Answered(found.evidence())
	}
	refused := refusal(reply)
	if refused.Verdict != payment.Rejected {
		return refused
	}
	found, outcome := a.fetch(ctx, call.ProcessorReference)
	if found.Status == "APPROVED" || found.Status == "PENDING" {
		outcome.Evidence.Facts = []payment.Fact{{Kind: failed, Operation: call.Operation(), Failure: refused.Failure}}
	}
	return wire.Unsure(outcome)
}

func (a *adapter) refund(ctx context.Context, call *payment.Call) payment.Outcome {
	// The reason is the only text of ours that Square keeps on a refund.
	reply := wire.PostJSON(ctx, a.Client, "/v2/refunds", "", wire.Object{
		"idempotency_key": wire.JSON(call.Key("")), "payment_id": wire.JSON(call.ProcessorReference),
		"amount_money": wire.JSON(call.Money), "reason": wire.JSON(call.Operation()),
	})
	body := read(reply)
	switch {
	case reply.OK() && body.Refund.ID != "":
		body.Refund.Reason = call.Operation()
		return wire.Answered(body.Refund.evidence())
	case body.problem().Code == "REFUND_DECLINED":
		return wire.RefundDeclined(call, body.Refund.ID, body.problem().failure())
	}
	return refusal(reply)
}
