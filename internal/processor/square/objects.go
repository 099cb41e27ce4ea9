package square

import (
	"cmp"
	"net/http"
	"time"

	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor/wire"
)

// body is any reply, or the object of any event.
type body struct {
	Errors   []apiError      `json:"errors"`
	Payment  squarePayment   `json:"payment"`
	Refund   refund          `json:"refund"`
	Dispute  dispute         `json:"dispute"`
	Payments []squarePayment `json:"payments"`
	Payouts  []payout        `json:"payouts"`
	Entries  []payoutEntry   `json:"payout_entries"`
	Cursor   string          `json:"cursor"`
}

func read(reply wire.Reply) *body {
	if decoded, ok := wire.Decode[body](reply); ok {
		return &decoded
	}
	return &body{}
}

func (b *body) problem() apiError {
	if len(b.Errors) == 0 {
		return apiError{}
	}
	return b.Errors[0]
}

type squarePayment struct {
	ID           string      `json:"id"`
	Status       string      `json:"status"`
	ReferenceID  string      `json:"reference_id"`
	Amount       money.Money `json:"amount_money"`
	Approved     money.Money `json:"approved_money"`
	Refunded     money.Money `json:"refunded_money"`
	SourceType   string      `json:"source_type"`
	CreatedAt    time.Time   `json:"created_at"`
	DelayedUntil time.Time   `json:"delayed_until"`
	RefundIDs    []string    `json:"refund_ids"`
}

func (p *squarePayment) evidence() payment.Evidence {
	evidence := payment.Evidence{Reference: p.ReferenceID, ProcessorReference: p.ID}
	switch p.Status {
	case "APPROVED":
		// A partial capture lowers the amount, but not what was approved.
		evidence.Facts = []payment.Fact{{Kind: payment.FactAuthorized, Money: cmp.Or(p.Approved, p.Amount), ExpiresAt: p.DelayedUntil}}
	case "COMPLETED":
		evidence.Facts = []payment.Fact{{Kind: payment.FactCaptured, Money: p.Amount, ID: p.ID}}
	case "PENDING":
		evidence.Facts = []payment.Fact{{Kind: payment.FactPending}}
	case "CANCELED":
		evidence.Facts = []payment.Fact{{Kind: payment.FactVoided}}
	case "FAILED":
		failure := &payment.Failure{Code: "FAILED", Message: "The payment failed at Square."}
		evidence.Facts = []payment.Fact{{Kind: payment.FactDeclined, Failure: failure}}
		if p.SourceType == "BANK_ACCOUNT" { // It may have been completed first.
			evidence.Facts = append(evidence.Facts, payment.Fact{Kind: payment.FactCaptureFailed, Money: p.Amount, ID: p.ID, Failure: failure})
		}
	}
	return evidence
}

type refund struct {
	ID        string      `json:"id"`
	Status    string      `json:"status"`
	PaymentID string      `json:"payment_id"`
	Amount    money.Money `json:"amount_money"`
	Reason    string      `json:"reason"`
}

func (r *refund) evidence() payment.Evidence {
	fact := payment.Fact{ID: r.ID, Money: r.Amount, Operation: wire.Operation(r.Reason)}
	switch r.Status {
	case "PENDING":
		fact.Kind = payment.FactRefundPending
	case "COMPLETED":
		fact.Kind = payment.FactRefunded
	case "REJECTED", "FAILED":
		fact.Kind, fact.Failure = payment.FactRefundFailed, &payment.Failure{Code: r.Status, Message: "Square could not make the refund."}
	default:
		return payment.Evidence{}
	}
	return payment.Evidence{ProcessorReference: r.PaymentID, Facts: []payment.Fact{fact}}
}

type dispute struct {
	ID      string      `json:"id"`
	State   string      `json:"state"`
	Amount  money.Money `json:"amount_money"`
	Payment struct {
		ID string `json:"payment_id"`
	} `json:"disputed_payment"`
}

// disputeFacts leaves out inquiries, for which Square withdraws nothing.
var disputeFacts = map[string]payment.FactKind{
	"EVIDENCE_REQUIRED": payment.FactDisputeOpened, "PROCESSING": payment.FactDisputeOpened,
	"WON": payment.FactDisputeWon, "LOST": payment.FactDisputeLost, "ACCEPTED": payment.FactDisputeLost,
}

func (d *dispute) evidence() payment.Evidence {
	if disputeFacts[d.State] == "" {
		return payment.Evidence{}
	}
	return payment.Evidence{ProcessorReference: d.Payment.ID, Facts: []payment.Fact{{Kind: disputeFacts[d.State], ID: d.ID, Money: d.Amount}}}
}

type apiError struct {
	Category string `json:"category"`
	Code     string `json:"code"`
	Detail   string `json:"detail"`
}

func (e apiError) failure() *payment.Failure {
	return &payment.Failure{Code: e.Code, Message: e.Detail}
}

const tokenUsed = "CARD_TOKEN_USED"

func refusal(reply wire.Reply) payment.Outcome {
	problem := read(reply).problem()
	switch {
	case reply.Status < http.StatusBadRequest || reply.Status >= http.StatusInternalServerError || reply.Status == http.StatusConflict:
	case problem.Code == tokenUsed || problem.Code == "TEMPORARY_ERROR" || problem.Code == "IDEMPOTENCY_KEY_REUSED":
	case problem.Category == "AUTHENTICATION_ERROR" || problem.Category == "RATE_LIMIT_ERROR":
		return reply.NotExecuted(problem.Code)
	case problem.Category == "INVALID_REQUEST_ERROR" || problem.Category == "PAYMENT_METHOD_ERROR" || problem.Category == "REFUND_ERROR":
		return wire.Rejected(problem.Code, problem.Detail)
	}
	return reply.Undecided(problem.Code)
}
