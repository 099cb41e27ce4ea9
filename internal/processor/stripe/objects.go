package stripe

import (
	"cmp"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor/wire"
)

type intent struct {
	ID               string            `json:"id"`
	Status           string            `json:"status"`
	Amount           int64             `json:"amount"`
	AmountReceived   int64             `json:"amount_received"`
	Currency         string            `json:"currency"`
	Created          int64             `json:"created"`
	ClientSecret     string            `json:"client_secret"`
	Metadata         map[string]string `json:"metadata"`
	LastPaymentError *apiError         `json:"last_payment_error"`
	LatestCharge     linked            `json:"latest_charge"`
	NextAction       struct {
		RedirectToURL struct {
			URL string `json:"url"`
		} `json:"redirect_to_url"`
	} `json:"next_action"`
}

// linked is a charge, refund or dispute that another object points to: its id, or the object itself if expanded.
type linked struct {
	ID            string            `json:"id"`
	PaymentIntent string            `json:"payment_intent"`
	Amount        int64             `json:"amount"`
	Captured      int64             `json:"amount_captured"`
	Refunded      int64             `json:"amount_refunded"`
	Currency      string            `json:"currency"`
	Metadata      map[string]string `json:"metadata"`
	Disputed      bool              `json:"disputed"`
	Details       struct {
		Card struct {
			CaptureBefore int64 `json:"capture_before"`
		} `json:"card"`
	} `json:"payment_method_details"`
}

func (l *linked) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() == '"' {
		return json.UnmarshalDecode(decoder, &l.ID)
	}
	type expanded linked
	return json.UnmarshalDecode(decoder, (*expanded)(l))
}

func readIntent(reply wire.Reply) (intent, bool) {
	found, ok := wire.Decode[intent](reply)
	return found, ok && reply.OK() && found.ID != ""
}

// unconfirmed reports that no method has been tried.
func (i *intent) unconfirmed() bool {
	return i.Status == "requires_confirmation" || i.Status == "requires_payment_method" && i.LastPaymentError == nil
}

// evidence describes the intent to the call that fetched it, which is empty for a webhook or a list.
func (i *intent) evidence(call *payment.Call) payment.Evidence {
	evidence := payment.Evidence{Reference: i.Metadata[referenceKey], ProcessorReference: i.ID}
	if fact := i.fact(call); fact.Kind != "" {
		evidence.Facts = []payment.Fact{fact}
	}
	return evidence
}

func (i *intent) fact(call *payment.Call) payment.Fact {
	switch i.Status {
	case "succeeded":
		taken := cmp.Or(i.AmountReceived, i.LatestCharge.Captured, i.Amount)
		return payment.Fact{Kind: payment.FactCaptured, Money: decimals.Ours(taken, i.Currency), ID: i.LatestCharge.ID}
	case "requires_capture":
		fact := payment.Fact{Kind: payment.FactAuthorized, Money: decimals.Ours(i.Amount, i.Currency)}
		if before := i.LatestCharge.Details.Card.CaptureBefore; before > 0 {
			fact.ExpiresAt = time.Unix(before, 0).UTC()
		}
		return fact
	case "canceled":
		return payment.Fact{Kind: payment.FactVoided}
	case "processing":
		if call.Kind == payment.Capture {
			return payment.Fact{Kind: payment.FactCapturePending, Operation: call.Operation()}
		}
		return payment.Fact{Kind: payment.FactPending}
	case "requires_payment_method":
		if i.LastPaymentError != nil {
			return payment.Fact{Kind: payment.FactDeclined, Failure: i.LastPaymentError.failure(), StillPayable: true}
		}
	}
	if !wire.Opens(call) {
		return payment.Fact{} // Only the opening call needs the client secret.
	}
	action := &payment.Action{ClientSecret: i.ClientSecret, URL: i.NextAction.RedirectToURL.URL}
	switch {
	case i.unconfirmed() && call.Instrument.Method != "":
		return payment.Fact{Kind: payment.FactPrepared}
	case i.unconfirmed():
		action.Type = "stripe_confirm"
	case i.Status != "requires_action":
		return payment.Fact{}
	case action.URL != "":
		action.Type = "redirect"
	default:
		action.Type = "stripe_next_action"
	}
	return payment.Fact{Kind: payment.FactActionRequired, Action: action}
}

type refund struct {
	ID            string            `json:"id"`
	Status        string            `json:"status"`
	Amount        int64             `json:"amount"`
	Currency      string            `json:"currency"`
	PaymentIntent string            `json:"payment_intent"`
	FailureReason string            `json:"failure_reason"`
	Metadata      map[string]string `json:"metadata"`
}

func (r refund) evidence() payment.Evidence {
	evidence := payment.Evidence{Reference: wire.Reference(r.Metadata[referenceKey]), ProcessorReference: r.PaymentIntent}
	fact := payment.Fact{ID: r.ID, Money: decimals.Ours(r.Amount, r.Currency), Operation: wire.Operation(r.Metadata[operationKey])}
	switch r.Status {
	case "succeeded":
		fact.Kind = payment.FactRefunded
	case "pending", "requires_action":
		fact.Kind = payment.FactRefundPending
	case "failed", "canceled":
		fact.Kind = payment.FactRefundFailed
		fact.Failure = &payment.Failure{Code: cmp.Or(r.FailureReason, "refund_"+r.Status), Message: "Stripe could not make the refund."}
	default:
		return evidence
	}
	evidence.Facts = []payment.Fact{fact}
	return evidence
}

type dispute struct {
	ID            string `json:"id"`
	Status        string `json:"status"`
	Amount        int64  `json:"amount"`
	Currency      string `json:"currency"`
	PaymentIntent string `json:"payment_intent"`
}

// disputeFacts leaves out inquiries and prevented disputes, for which Stripe withdraws nothing.
var disputeFacts = map[string]payment.FactKind{
	"needs_response": payment.FactDisputeOpened, "under_review": payment.FactDisputeOpened,
	"won": payment.FactDisputeWon, "lost": payment.FactDisputeLost,
}

func (d dispute) evidence() payment.Evidence {
	evidence := payment.Evidence{ProcessorReference: d.PaymentIntent}
	if kind := disputeFacts[d.Status]; kind != "" {
		evidence.Facts = []payment.Fact{{Kind: kind, ID: d.ID, Money: decimals.Ours(d.Amount, d.Currency)}}
	}
	return evidence
}

type apiError struct {
	Type        string `json:"type"`
	Code        string `json:"code"`
	DeclineCode string `json:"decline_code"`
	Message     string `json:"message"`
}

func (e apiError) failure() *payment.Failure {
	return &payment.Failure{Code: cmp.Or(e.DeclineCode, e.Code, e.Type, "declined"), Message: e.Message}
}

func readError(reply wire.Reply) apiError {
	body, _ := wire.Decode[struct {
		Error apiError `json:"error"`
	}](reply)
	return body.Error
}

// isStoredFailure reports a 500 that Stripe will replay for as long as it keeps the key.
func isStoredFailure(reply wire.Reply) bool {
	return reply.Status >= http.StatusInternalServerError && reply.Replayed
}

// refusal classifies a reply that holds no object.
func refusal(reply wire.Reply) payment.Outcome {
	problem := readError(reply)
	refused := problem.Type == "invalid_request_error" || problem.Type == "card_error"
	switch status := reply.Status; {
	case problem.Code == "rate_limit" || status == http.StatusForbidden && problem.Type != "":
		return reply.NotExecuted(problem.Code)
	case refused && problem.Code != "idempotency_key_in_use" &&
		(status == http.StatusBadRequest || status == http.StatusPaymentRequired || status == http.StatusNotFound):
		failure := problem.failure()
		return wire.Rejected(failure.Code, failure.Message)
	default:
		return reply.Undecided(cmp.Or(problem.Code, problem.Type))
	}
}
