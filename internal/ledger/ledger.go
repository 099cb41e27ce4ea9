// Package ledger holds the chart of accounts and the posting rules. An entry moves one amount from one account to
// another, so it cannot be unbalanced; a posting with more legs is several entries in one commit.
package ledger

import (
	"time"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/money"
)

// Account is a line of the chart. The numbers are stored, so they never change.
type Account int16

// The chart of accounts.
const (
	ProcessorBalance Account = 1100
	DisputedFunds    Account = 1200
	OwedToBuyers     Account = 2100
	Sales            Account = 4100
	Refunds          Account = 4200
	Chargebacks      Account = 5200
	Holds            Account = 9100
	HoldsOffset      Account = 9200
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

// Post applies the posting rule of kind.
func Post(kind Kind, amount money.Money) Entry {
	return Entry{Kind: kind, Debit: sides[kind][0], Credit: sides[kind][1], Money: amount}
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
