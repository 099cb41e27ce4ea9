// Package ledger holds the chart of accounts and the posting rules. An entry moves one amount from one account to
// another, so it cannot be unbalanced; a posting with more legs is several entries in one commit.
package ledger

import (
	"time"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/money"
)

// Kind is the reason for an entry, and decides its accounts.
type Kind string

// The kinds that a payment's life posts.
const (
	Hold            Kind = "hold"
	HoldReleased    Kind = "hold_released"
	Capture         Kind = "capture"
	CaptureReturned Kind = "capture_returned"
	Refund          Kind = "refund"
	RefundReturned  Kind = "refund_returned"
	DisputeOpened   Kind = "dispute_opened"
	DisputeWon      Kind = "dispute_won"
	DisputeLost     Kind = "dispute_lost"
)

// The kinds that statements post. Their amounts may be negative, which swaps the sides.
const (
	Fee Kind = "fee"
	// Conversion comes in pairs: what the buyer paid leaves the balance, and what the processor settled enters it.
	Conversion    Kind = "conversion"
	Payout        Kind = "payout"
	PayoutArrived Kind = "payout_arrived"
	Outside       Kind = "outside"
)

// The kinds that an operator posts to resolve a discrepancy. Their amounts may be negative too.
const (
	Adjustment       Kind = "adjustment"
	PayoutAdjustment Kind = "payout_adjustment"
)

// The prefixes of the subjects that are not payments.
const (
	StatementPrefix   id.Prefix = "stmt"
	DiscrepancyPrefix id.Prefix = "disc"
)

// SubjectPrefix says what an entry of this kind is about.
func (k Kind) SubjectPrefix() id.Prefix {
	switch k {
	case Fee, Conversion, Payout, PayoutArrived, Outside:
		return StatementPrefix
	case Adjustment, PayoutAdjustment:
		return DiscrepancyPrefix
	default:
		return id.Payment
	}
}

// sides gives each kind's debit and credit.
var sides = map[Kind][2]Account{
	Hold:            {Holds, HoldsOffset},
	HoldReleased:    {HoldsOffset, Holds},
	Capture:         {ProcessorBalance, Sales},
	CaptureReturned: {Sales, ProcessorBalance},
	Refund:          {Refunds, ProcessorBalance},
	RefundReturned:  {ProcessorBalance, Refunds},
	DisputeOpened:   {DisputedFunds, ProcessorBalance},
	DisputeWon:      {ProcessorBalance, DisputedFunds},
	DisputeLost:     {Chargebacks, DisputedFunds},

	Fee:              {Fees, ProcessorBalance},
	Conversion:       {ProcessorBalance, Conversions},
	Payout:           {PayoutsInTransit, ProcessorBalance},
	PayoutArrived:    {Bank, PayoutsInTransit},
	Outside:          {ProcessorBalance, OutsideActivity},
	Adjustment:       {ProcessorBalance, Adjustments},
	PayoutAdjustment: {PayoutsInTransit, Adjustments},
}

// Entry is one movement of money. The store adds its position and booking time.
type Entry struct {
	Kind          Kind
	Debit, Credit Account
	Money         money.Money
	// Subject is the payment, or whatever else the entry is about.
	Subject id.ID
	// Part numbers the payment's operation, or for a dispute's kinds its dispute.
	Part int16
	// Processor numbers the processor account whose balance is concerned.
	Processor int32
	// EffectiveAt is when the movement happened, if that is not when it is booked.
	EffectiveAt time.Time
}

// Post applies the posting rule of kind. A negative amount swaps the sides.
func Post(kind Kind, amount money.Money) Entry {
	debit, credit := sides[kind][0], sides[kind][1]
	if amount.Amount < 0 {
		debit, credit, amount.Amount = credit, debit, -amount.Amount
	}
	return Entry{Kind: kind, Debit: debit, Credit: credit, Money: amount}
}

// Owed books the entry as the buyer's money instead of revenue: it was taken after the shop was told that it was not.
func (e Entry) Owed() Entry {
	for _, side := range []*Account{&e.Debit, &e.Credit} {
		if *side == Sales || *side == Refunds {
			*side = OwedToBuyers
		}
	}
	return e
}

// Balances holds debits minus credits, in one currency. An account at zero is left out.
type Balances map[Account]int64

// Add books an entry.
func (b Balances) Add(e Entry) {
	for account, amount := range map[Account]int64{e.Debit: e.Money.Amount, e.Credit: -e.Money.Amount} {
		if b[account] += amount; b[account] == 0 {
			delete(b, account)
		}
	}
}

// PaymentKinds lists the kinds that a payment's own state accounts for.
func PaymentKinds() []Kind {
	return []Kind{Hold, HoldReleased, Capture, CaptureReturned, Refund, RefundReturned, DisputeOpened, DisputeWon, DisputeLost}
}
