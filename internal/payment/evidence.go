package payment

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/money"
)

// Evidence is what a processor says about one payment attempt. Replies, look-ups, webhooks and statements all
// speak it. It may be repeated, stale or out of order: the rules only move forward.
type Evidence struct {
	// Reference is our name for the attempt, where the processor repeats it.
	Reference string `json:"reference,omitzero"`
	// ProcessorReference is the processor's name for the attempt, once it has one.
	ProcessorReference string `json:"processor_reference,omitzero"`
	// Facts are applied in order.
	Facts []Fact `json:"facts,omitzero"`
}

// FactKind is one thing that can be true of a payment at a processor.
type FactKind string

// Facts about the authorization, or about the charge where capture is automatic.
const (
	// FactPrepared: the processor holds an object that no money can move on until our next step confirms it.
	FactPrepared FactKind = "prepared"
	// FactActionRequired: the buyer must act. Carries Action.
	FactActionRequired FactKind = "action_required"
	// FactPending: accepted, and decided later, perhaps in days (a bank debit). It never expires on our side.
	FactPending FactKind = "pending"
	// FactAuthorized: funds are held, or for a charge are about to be captured. Carries Money and perhaps ExpiresAt.
	FactAuthorized FactKind = "authorized"
	// FactDeclined: refused. Carries Failure and StillPayable.
	FactDeclined FactKind = "declined"
)

// Facts about captures and voids.
const (
	FactCapturePending FactKind = "capture_pending"
	// FactCaptured: Money is the whole amount taken. It implies FactAuthorized.
	FactCaptured FactKind = "captured"
	// FactCaptureFailed: carries Failure. With Money it also undoes a FactCaptured: the money was taken back, as
	// when a bank returns a debit.
	FactCaptureFailed FactKind = "capture_failed"
	FactVoidPending   FactKind = "void_pending"
	// FactVoided: nothing is held or taken, and nothing ever can be, whoever ended it. "Not found" is not this.
	FactVoided     FactKind = "voided"
	FactVoidFailed FactKind = "void_failed"
)

// Facts about refunds and disputes. Each carries Money and ID. A refund without Operation whose ID is new was
// made outside Semel, so an adapter sets Operation on every refund that is ours.
const (
	FactRefundPending FactKind = "refund_pending"
	FactRefunded      FactKind = "refunded"
	// FactRefundFailed may follow FactRefunded.
	FactRefundFailed FactKind = "refund_failed"
	// FactDisputeOpened: the processor has withdrawn the funds. Inquiries that move no money are not reported.
	FactDisputeOpened FactKind = "dispute_opened"
	FactDisputeWon    FactKind = "dispute_won"
	FactDisputeLost   FactKind = "dispute_lost"
)

// Fact is one statement by a processor. Fields that its kind does not mention stay zero.
type Fact struct {
	Kind FactKind `json:"kind"`
	// Money is in ISO 4217 minor units, whatever the processor's own decimals.
	Money money.Money `json:"money,omitzero"`
	// Operation is our name for the capture, void or refund concerned (Call.Operation), where it is known.
	Operation string `json:"operation,omitzero"`
	// ID is the processor's name for the capture, refund or dispute.
	ID      string   `json:"id,omitzero"`
	Action  *Action  `json:"action,omitzero"`
	Failure *Failure `json:"failure,omitzero"`
	// StillPayable marks a decline that leaves an object on which the buyer could yet pay. It is voided first.
	StillPayable bool `json:"still_payable,omitzero"`
	// Captures marks a FactAuthorized that for a charge is also the capture, where one event serves for both.
	Captures bool `json:"captures,omitzero"`
	// ExpiresAt is when the hold lapses.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// Action tells the buyer's browser what to do next.
type Action struct {
	Type         string         `json:"type" doc:"What the browser must do; each processor's page lists its types."`
	URL          string         `json:"url,omitzero" doc:"Where to send the buyer."`
	ClientSecret string         `json:"client_secret,omitzero" doc:"For the processor's browser library. Left out of events."`
	Data         jsontext.Value `json:"data,omitzero" doc:"For the processor's browser library. Left out of events."`
}

// Failure says why a processor refused.
type Failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// Verdict says how far a call to a processor got. The zero value is the cautious one.
type Verdict int

const (
	// Unknown: a timeout, a 5xx, or a reply that cannot be read. Money may have moved.
	Unknown Verdict = iota
	// Answered: the outcome's Evidence is the processor's word, declines included.
	Answered
	// NotExecuted: this call certainly did nothing, and may work later (a rate limit, an open breaker, bad
	// credentials). It says nothing about earlier calls.
	NotExecuted
	// Rejected: this call certainly did nothing, and never will (invalid parameters). Carries Failure. It says
	// nothing about earlier calls.
	Rejected
	// NotFound: a look-up or void found nothing, which does not rule out a request that is still on its way.
	NotFound
	// Unsupported: the processor has no way to make this look-up or void.
	Unsupported
)

// Outcome is the result of one call to a processor.
type Outcome struct {
	Verdict  Verdict
	Evidence Evidence
	Failure  *Failure
	// RetryAfter is the least wait that the processor, or our own limiter, asks for.
	RetryAfter time.Duration
	// Note explains the verdict to an operator. It holds no secret, token or card number.
	Note string
}
