package sandbox

import (
	"encoding/hex"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// stripeObject is a refund or a dispute, and what a charge and an intent have in common with them.
type stripeObject struct {
	ID            string            `json:"id"`
	Object        string            `json:"object"`
	Amount        int64             `json:"amount"`
	Currency      string            `json:"currency"`
	Created       int64             `json:"created"`
	Status        string            `json:"status"`
	Metadata      map[string]string `json:"metadata"`
	PaymentIntent string            `json:"payment_intent,omitzero"`
	FailureReason string            `json:"failure_reason,omitzero"`
}

type stripeIntent struct {
	stripeObject
	AmountReceived   int64          `json:"amount_received"`
	ClientSecret     string         `json:"client_secret"`
	LastPaymentError *stripeError   `json:"last_payment_error"`
	LatestCharge     jsontext.Value `json:"latest_charge"`
	NextAction       *stripeAction  `json:"next_action"`
}

type stripeAction struct {
	Type          string            `json:"type"`
	RedirectToURL map[string]string `json:"redirect_to_url,omitempty"`
}

type stripeCharge struct {
	stripeObject
	Refunded int64 `json:"amount_refunded"`
	Disputed bool  `json:"disputed"`
	Details  struct {
		Card struct {
			CaptureBefore int64 `json:"capture_before"`
		} `json:"card"`
	} `json:"payment_method_details"`
}

var stripeStatuses = map[Status]string{
	Created: "requires_confirmation", Challenged: "requires_action", Pending: "processing", Authorized: "requires_capture",
	Captured: "succeeded", Declined: "requires_payment_method", Voided: "canceled",
}

func stripeObjectOf(p *Payment, kind, id, status string, amount int64) stripeObject {
	return stripeObject{
		ID: id, Object: kind, Status: status, Amount: stripeUnits.fromISO(amount, p.Currency), Currency: strings.ToLower(string(p.Currency)),
		Created: p.createdAt().Unix(), PaymentIntent: p.ID(), Metadata: map[string]string{"semel_reference": p.Reference, "order_id": p.OrderID},
	}
}

// stripeIntentOf needs the request only to spell a challenge's URL.
func stripeIntentOf(p *Payment, r *http.Request, expand bool) stripeIntent {
	intent := stripeIntent{
		stripeObject:   stripeObjectOf(p, "payment_intent", p.ID(), stripeStatuses[p.Status], p.Amount),
		AmountReceived: stripeUnits.fromISO(p.Captured, p.Currency), ClientSecret: p.ID() + "_secret_sandbox",
	}
	intent.PaymentIntent = ""
	switch {
	case p.Status == Created && p.Method == "":
		intent.Status = "requires_payment_method"
	case p.Status == Declined:
		intent.LastPaymentError = &stripeDecline
	case p.Status == Challenged && p.ReturnURL != "" && r != nil:
		intent.NextAction = &stripeAction{"redirect_to_url", map[string]string{"url": pageURL(r, p), "return_url": p.ReturnURL}}
	case p.Status == Challenged:
		intent.NextAction = &stripeAction{Type: "use_stripe_sdk"}
	case p.Status != Authorized && p.Status != Captured:
	case expand:
		charge := stripeCharge{stripeObject: stripeChargeOf(p), Disputed: p.sum(DisputeOpen, DisputeWon, DisputeLost) > 0}
		charge.Refunded = stripeUnits.fromISO(p.sum(Refunded), p.Currency)
		charge.Details.Card.CaptureBefore = p.createdAt().Add(HoldLifetime).Unix()
		intent.LatestCharge = encode(charge)
	default:
		intent.LatestCharge = encode(p.CaptureID())
	}
	return intent
}

func stripeChargeOf(p *Payment) stripeObject {
	return stripeObjectOf(p, "charge", p.CaptureID(), "succeeded", p.Amount)
}

func stripePartOf(p *Payment, part Part) stripeObject {
	status := map[PartStatus]string{
		Refunded: "succeeded", RefundFailed: "failed", DisputeOpen: "needs_response", DisputeWon: "won", DisputeLost: "lost",
	}[part.Status]
	object := stripeObjectOf(p, "dispute", part.ID, status, part.Amount)
	if object.Metadata = nil; part.IsRefund() {
		object.Object = "refund"
	}
	if part.Operation != "" {
		object.Metadata = map[string]string{"semel_reference": p.Reference, "semel_operation": part.Operation}
	}
	if part.Status == RefundFailed {
		object.FailureReason = "expired_or_canceled_card"
	}
	return object
}

type stripeBalanceTransaction struct {
	ID       string       `json:"id"`
	Object   string       `json:"object"`
	Category string       `json:"reporting_category"`
	Created  int64        `json:"created"`
	Currency string       `json:"currency"`
	Amount   int64        `json:"amount"`
	Fee      int64        `json:"fee"`
	Net      int64        `json:"net"`
	Source   stripeObject `json:"source"`
}

func stripeBalanceTransactionOf(p *Payment, m Movement) stripeBalanceTransaction {
	category := map[MovementKind]string{
		MoveCapture: "charge", MoveRefund: "refund", MoveRefundFailed: "refund_failure",
		MoveDisputeOpened: "dispute", MoveDisputeWon: "dispute_reversal",
	}[m.Kind]
	source := stripeChargeOf(p)
	if i := p.partIndex(m.ID); i >= 0 {
		source = stripePartOf(p, p.Parts[i])
	}
	gross, fee := stripeUnits.fromISO(m.Gross(), p.Currency), stripeUnits.fromISO(m.Fee, p.Currency)
	return stripeBalanceTransaction{"txn_" + m.ID + category, "balance_transaction", category, m.At.Unix(), source.Currency, gross, fee, gross - fee, source}
}

var stripeEventTypes = map[eventKind]string{
	eventAuthorize: "payment_intent.amount_capturable_updated", eventCapture: "payment_intent.succeeded",
	eventVoid: "payment_intent.canceled", eventLapse: "payment_intent.canceled", eventClose: "payment_intent.canceled",
	eventChallenge: "payment_intent.requires_action", eventPending: "payment_intent.processing", eventDecline: "payment_intent.payment_failed",
	eventRefund: "refund.created", eventRefundFailed: "refund.failed",
	eventDisputeOpened: "charge.dispute.created", eventDisputeWon: "charge.dispute.closed", eventDisputeLost: "charge.dispute.closed",
}

func stripeWebhook(to Endpoint, n notice) (Webhook, error) {
	if n.Kind == eventAuthorize && !n.payment.Manual {
		return Webhook{}, nil
	}
	object := encode(stripeIntentOf(n.payment, nil, false))
	if n.Part > 0 {
		object = encode(stripePartOf(n.payment, n.part()))
	}
	body := encode(struct {
		ID      string                    `json:"id"`
		Object  string                    `json:"object"`
		Type    string                    `json:"type"`
		Created int64                     `json:"created"`
		Live    bool                      `json:"livemode"`
		Data    map[string]jsontext.Value `json:"data"`
	}{n.id, "event", stripeEventTypes[n.Kind], n.at.Unix(), false, map[string]jsontext.Value{"object": object}})
	signature := hex.EncodeToString(sign([]byte(to.Secret), unixText(n.at)+"."+string(body)))
	return Webhook{Body: body, Header: http.Header{"Stripe-Signature": {"t=" + unixText(n.at) + ",v1=" + signature}}}, nil
}
