// Package payment holds the rules of a payment's life. They do no I/O, read no clock and never see an idempotency
// key: a Transition takes a request or a processor's evidence, and says what to commit and whom to call next.
package payment

import (
	"slices"
	"time"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/money"
)

// Status is where a payment stands, as users see it.
type Status string

// The statuses of a payment. A refund uses StatusProcessing, StatusUnknown, StatusSucceeded and StatusFailed.
const (
	StatusProcessing     Status = "processing"
	StatusRequiresAction Status = "requires_action"
	StatusUnknown        Status = "unknown"
	StatusAuthorized     Status = "authorized"
	StatusCaptured       Status = "captured"
	StatusCanceled       Status = "canceled"
	StatusFailed         Status = "failed"
	StatusSucceeded      Status = "succeeded"
)

// Terms are what was asked for. They never change.
type Terms struct {
	ID        id.ID
	Merchant  int32
	Processor int32
	OrderID   string
	Order     OrderDigest
	Attempt   int16
	Money     money.Money
	Manual    bool
	// CancelOnTimeout is the merchant's policy when the payment was accepted.
	CancelOnTimeout bool
	Root            Root
	Description     string
	Metadata        map[string]string
	// Saga is set when a saga's step made the payment.
	Saga id.ID
}

// Reference is our name for this attempt at the processor.
func (t *Terms) Reference() string { return NewReference(t.Order, t.Root) }

// State is what has happened since. Its JSON form is stored, so names may be added but not changed.
type State struct {
	// Version counts commits, and Sequence events.
	Version  int32 `json:"-"`
	Sequence int32 `json:"-"`
	// Stage is empty until the authorization is decided; then authorized, captured, canceled or failed.
	Stage              Status `json:"-"`
	ProcessorReference string `json:"-"`
	// Captured is what the processor took, even if it went back later.
	Captured int64 `json:"-"`

	// Operations start with the charge or authorization.
	Operations []Operation `json:"operations"`
	Disputes   []Dispute   `json:"disputes,omitzero"`
	Failure    *Failure    `json:"failure,omitzero"`
	// Held is true while the processor holds funds that are not captured.
	Held bool `json:"held,omitzero"`
	// ExpiresAt ends the buyer's time to act, or the hold.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// WatchUntil is set once the payment is abandoned: it is canceled then, if the processor has not said so before.
	WatchUntil time.Time `json:"watch_until,omitzero"`
	// Voided is true once the processor has said that nothing is or can be taken.
	Voided bool `json:"voided,omitzero"`
	// Late is true when the money was taken although the payment was given up, so it is owed to the buyer.
	Late bool `json:"late,omitzero"`
	// Returned is true when the capture failed for good, perhaps after it had succeeded.
	Returned bool `json:"returned,omitzero"`
	// Parked says why only an operator or new evidence can move the payment on.
	Parked string `json:"parked,omitzero"`
}

// Secrets are stored encrypted, and dropped once the authorization is decided.
type Secrets struct {
	Instrument Instrument `json:"instrument,omitzero"`
	Action     *Action    `json:"action,omitzero"`
}

// Payment is one attempt to pay for an order.
type Payment struct {
	Terms
	State
	Secrets
}

// Dispute is a buyer's challenge through their bank, or a returned debit that the processor reports as one.
type Dispute struct {
	ID     string `json:"id"`
	Amount int64  `json:"amount"`
	// Status is "opened", "won" or "lost".
	Status string `json:"status"`
}

const (
	disputeOpened = "opened"
	disputeWon    = "won"
	disputeLost   = "lost"
)

func (p *Payment) clone() *Payment {
	clone := *p
	clone.Operations = slices.Clone(p.Operations)
	clone.Disputes = slices.Clone(p.Disputes)
	return &clone
}

// Status derives the public status from the stage and the open operations.
func (p *Payment) Status() Status {
	if p.Stage != "" && p.Stage != StatusAuthorized {
		return p.Stage
	}
	change := p.openOperation(Capture, Void)
	switch {
	case p.abandoned() || p.opening().InDoubt || change != nil && change.InDoubt:
		return StatusUnknown
	case change != nil:
		return StatusProcessing
	case p.Stage == StatusAuthorized:
		return StatusAuthorized
	case p.opening().Phase == awaitingBuyer:
		return StatusRequiresAction
	default:
		return StatusProcessing
	}
}

// Refunded is the sum of the refunds that succeeded.
func (p *Payment) Refunded() int64 {
	return p.sumRefunds(func(op *Operation) bool { return op.Phase == succeeded })
}

// RefundPending is the sum reserved by refunds that are not decided.
func (p *Payment) RefundPending() int64 { return p.sumRefunds((*Operation).Open) }

// Disputed is the sum of the disputes that are open or lost.
func (p *Payment) Disputed() int64 { return p.sumDisputes(disputeOpened) + p.sumDisputes(disputeLost) }

// Refundable is what a new refund may take.
func (p *Payment) Refundable() int64 {
	return max(0, p.Captured-p.Refunded()-p.RefundPending()-p.Disputed())
}

// InDoubtSince is when an outcome that is still unknown was first asked for, or zero if there is none.
func (p *Payment) InDoubtSince() time.Time {
	for i := range p.Operations {
		if op := &p.Operations[i]; op.Open() && (op.InDoubt && op.Cause != causeAbandoned || p.Parked != "") {
			return op.Since
		}
	}
	return time.Time{}
}

// Balances is what the payment's ledger entries must add up to.
func (p *Payment) Balances() ledger.Balances {
	balances := ledger.Balances{}
	add := func(kind ledger.Kind, amount int64) { balances.Add(p.entry(kind, amount, 0)) }
	if p.Held {
		add(ledger.Hold, p.Money.Amount)
	}
	if !p.Returned {
		add(ledger.Capture, p.Captured)
	}
	add(ledger.Refund, p.Refunded())
	add(ledger.DisputeOpened, p.Disputed())
	add(ledger.DisputeLost, p.sumDisputes(disputeLost))
	return balances
}

func (p *Payment) entry(kind ledger.Kind, amount int64, part int) ledger.Entry {
	entry := ledger.Post(kind, p.amount(amount))
	entry.Subject, entry.Part, entry.Processor = p.ID, int16(part), p.Processor
	if p.Late {
		return entry.Owed()
	}
	return entry
}

func (p *Payment) amount(minor int64) money.Money {
	return money.Money{Amount: minor, Currency: p.Money.Currency}
}

func (p *Payment) opening() *Operation { return &p.Operations[0] }

func (p *Payment) abandoned() bool { return !p.WatchUntil.IsZero() }

func (p *Payment) ended() bool { return p.Stage == StatusCanceled || p.Stage == StatusFailed }

func (p *Payment) sumRefunds(counts func(*Operation) bool) (sum int64) {
	for i := range p.Operations {
		if op := &p.Operations[i]; op.Kind == Refund && counts(op) {
			sum += op.Amount
		}
	}
	return sum
}

func (p *Payment) sumDisputes(status string) (sum int64) {
	for _, dispute := range p.Disputes {
		if dispute.Status == status {
			sum += dispute.Amount
		}
	}
	return sum
}
