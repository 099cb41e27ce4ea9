// Package stripe is the adapter for Stripe's PaymentIntents.
//
// An intent is made unconfirmed, and confirmed only once its id is committed. So no money can move on an intent that
// we cannot name, and Stripe's search, which lags, is never needed.
package stripe

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/processor/wire"
)

const (
	apiVersion = "2026-09-30.endive"
	// keysPerChange bounds the keys that a capture or cancel tries when each has a 500 stored under it.
	keysPerChange = 3
)

type adapter struct {
	*wire.Client
	live          bool
	webhookSecret string
}

// New takes the option account: the id of a connected account to act for.
func New(cfg processor.Config) (processor.Adapter, error) {
	if err := wire.CheckSecret(cfg, []string{"sk_live_", "rk_live_"}, []string{"pk_", "whsec_"}); err != nil {
		return nil, err
	}
	header := http.Header{
		"Authorization": {"Bearer " + cfg.Secret}, "Stripe-Version": {apiVersion}, "Content-Type": {"application/x-www-form-urlencoded"},
	}
	if account := cfg.Options["account"]; account != "" {
		header.Set("Stripe-Account", account)
	}
	// Stripe allows 25 a second on each endpoint, and a payment uses two. A test account has 25 in all.
	rate := 20.0
	if cfg.Live {
		rate = 40
	}
	client, err := wire.New(cfg, wire.Profile{
		BaseURL: "https://api.stripe.com", Header: header, Rate: rate, Concurrency: 100, Options: []string{"account"},
		Traits: processor.Traits{KeyRetention: 24 * time.Hour, HoldLifetime: 7 * 24 * time.Hour, ActionLifetime: time.Hour},
	})
	return &adapter{Client: client, live: cfg.Live, webhookSecret: cfg.WebhookSecret}, err
}

func (a *adapter) post(ctx context.Context, path, key string, form url.Values) wire.Reply {
	return a.Do(ctx, http.MethodPost, path, key, []byte(form.Encode()))
}

func intentPath(call *payment.Call) string {
	return "/v1/payment_intents/" + url.PathEscape(call.ProcessorReference)
}

func (a *adapter) Send(ctx context.Context, call *payment.Call) payment.Outcome {
	ctx, cancel := a.Bound(ctx)
	defer cancel()
	switch {
	case call.Kind == payment.Refund:
		return a.refund(ctx, call)
	case call.Kind == payment.Capture:
		return a.change(ctx, call, "/capture", url.Values{"amount_to_capture": {amountText(call.Money)}}, payment.FactCaptureFailed)
	case call.Kind == payment.Void && call.ProcessorReference == "":
		// If an intent exists, we never confirmed it and nobody has its client secret.
		return wire.Fact(payment.Fact{Kind: payment.FactVoided})
	case call.Kind == payment.Void:
		return a.change(ctx, call, "/cancel", nil, payment.FactVoidFailed)
	case call.Step == 0:
		return a.create(ctx, call)
	default:
		return a.confirm(ctx, call)
	}
}

var stuck = &payment.Failure{Code: "processor_error", Message: "Stripe failed to process the payment."}

func (a *adapter) create(ctx context.Context, call *payment.Call) payment.Outcome {
	reply := a.post(ctx, "/v1/payment_intents", call.Key(""), createForm(call))
	if found, ok := readIntent(reply); ok {
		return wire.Answered(found.evidence(call))
	}
	if isStoredFailure(reply) {
		return wire.Fact(payment.Fact{Kind: payment.FactDeclined, Failure: stuck})
	}
	return refusedOpening(call, reply)
}

// refusedOpening ends a payment whose resend is rejected, although that says nothing of the send before: an intent
// that we cannot name is never confirmed, and the cancel of any other finds out what became of it.
func refusedOpening(call *payment.Call, reply wire.Reply) payment.Outcome {
	refused := refusal(reply)
	if refused.Verdict == payment.Rejected && call.InDoubt {
		return wire.Fact(payment.Fact{Kind: payment.FactDeclined, Failure: refused.Failure, StillPayable: call.ProcessorReference != ""})
	}
	return refused
}

func (a *adapter) confirm(ctx context.Context, call *payment.Call) payment.Outcome {
	reply := a.post(ctx, intentPath(call)+"/confirm", call.Key(""), confirmForm(call))
	if found, ok := readIntent(reply); ok {
		if found.Status == "requires_confirmation" {
			return reply.Undecided("") // Another FactPrepared would have us confirm for ever.
		}
		return wire.Answered(found.evidence(call))
	}
	problem := readError(reply)
	declined := payment.Fact{Kind: payment.FactDeclined, Failure: problem.failure(), StillPayable: true}
	switch {
	case reply.Status == http.StatusPaymentRequired && problem.Type != "":
		return wire.Fact(declined)
	case isStoredFailure(reply):
		declined.Failure = stuck
	case problem.Code != "payment_intent_unexpected_state":
		return refusedOpening(call, reply)
	}
	found, outcome := a.fetch(ctx, call)
	if found.unconfirmed() {
		// Should Stripe roll the confirmation forward after all, the cancel that follows will find out.
		return wire.Fact(declined)
	}
	return wire.Unsure(outcome)
}

// change captures or cancels. An intent allows either only once, so a new key is safe where a 500 blocks the old.
func (a *adapter) change(ctx context.Context, call *payment.Call, action string, form url.Values, failed payment.FactKind) payment.Outcome {
	var reply wire.Reply
	for try := range keysPerChange {
		if reply = a.post(ctx, intentPath(call)+action, call.Key(strconv.Itoa(try)), form); !isStoredFailure(reply) {
			break
		}
	}
	if found, ok := readIntent(reply); ok {
		return wire.Answered(found.evidence(call))
	}
	refused := refusal(reply)
	if refused.Verdict != payment.Rejected {
		return refused
	}
	// The intent may have been captured or cancelled already, by us or by somebody else.
	found, outcome := a.fetch(ctx, call)
	if outcome.Verdict == payment.Answered && found.Status != "succeeded" && found.Status != "canceled" {
		outcome.Evidence.Facts = append(outcome.Evidence.Facts, payment.Fact{Kind: failed, Operation: call.Operation(), Failure: refused.Failure})
	}
	return wire.Unsure(outcome)
}

// refund leaves a stored 500 unknown, since Stripe may yet roll it forward. LookUp finds the refund if so.
func (a *adapter) refund(ctx context.Context, call *payment.Call) payment.Outcome {
	reply := a.post(ctx, "/v1/refunds", call.Key(""), url.Values{
		"payment_intent": {call.ProcessorReference}, "amount": {amountText(call.Money)},
		"metadata[" + referenceKey + "]": {call.Reference}, "metadata[" + operationKey + "]": {call.Operation()},
	})
	if made, ok := wire.Decode[refund](reply); ok && reply.OK() && made.ID != "" {
		made.Metadata = map[string]string{operationKey: call.Operation()}
		return wire.Answered(made.evidence())
	}
	refused := refusal(reply)
	if refused.Verdict == payment.Rejected && (reply.Status == http.StatusPaymentRequired || reply.Replayed) {
		return wire.RefundDeclined(call, "", refused.Failure)
	}
	return refused
}

func (a *adapter) fetch(ctx context.Context, call *payment.Call) (intent, payment.Outcome) {
	reply := a.Get(ctx, intentPath(call), url.Values{"expand[]": {"latest_charge"}})
	if found, ok := readIntent(reply); ok {
		return found, wire.Answered(found.evidence(call))
	}
	code := readError(reply).Code
	if reply.Status == http.StatusNotFound && code == "resource_missing" {
		return intent{}, wire.NotFound("Stripe has no such PaymentIntent")
	}
	return intent{}, reply.Undecided(code)
}

func (a *adapter) LookUp(ctx context.Context, call *payment.Call) payment.Outcome {
	if call.ProcessorReference == "" {
		return wire.NotFound("no PaymentIntent is known, so none was confirmed")
	}
	ctx, cancel := a.Bound(ctx)
	defer cancel()
	found, outcome := a.fetch(ctx, call)
	if found.Status != "succeeded" {
		return outcome
	}
	refunds, err := partsOf[refund](ctx, a, "/v1/refunds", found.ID)
	if err != nil && call.Kind == payment.Refund {
		return payment.Outcome{Note: err.Error()}
	}
	outcome.Evidence.Facts = append(outcome.Evidence.Facts, refunds...)
	if found.LatestCharge.Disputed {
		// What is missed here comes by webhook or by statement.
		disputes, _ := partsOf[dispute](ctx, a, "/v1/disputes", found.ID)
		outcome.Evidence.Facts = append(outcome.Evidence.Facts, disputes...)
	}
	return outcome
}

// part is a refund or a dispute.
type part interface {
	listable
	evidence() payment.Evidence
}

// partsOf returns the facts about an intent's refunds or disputes, oldest first.
func partsOf[Part part](ctx context.Context, a *adapter, path, intentID string) ([]payment.Fact, error) {
	var facts []payment.Fact
	for found, err := range list[Part](ctx, a, path, url.Values{"payment_intent": {intentID}}) {
		if err != nil {
			return nil, err
		}
		if evidence := found.evidence(); evidence.ProcessorReference == "" || evidence.ProcessorReference == intentID {
			facts = append(facts, evidence.Facts...)
		}
	}
	slices.Reverse(facts)
	return facts, nil
}
