package statement

import (
	"encoding/binary"
	"time"

	"github.com/semel/semel/internal/money"
)

// Format names a kind of file.
type Format string

// The formats that Read knows.
const (
	StripeItemized       Format = "stripe-itemized"
	StripeBalanceHistory Format = "stripe-balance-history"
	AdyenSettlement      Format = "adyen-settlement"
	SquareTransactions   Format = "square-transactions"
	TossSettlements      Format = "toss-settlements"
	TossTransactions     Format = "toss-transactions"
	Camt053              Format = "camt053"
	MT940                Format = "mt940"
	BAI2                 Format = "bai2"
	VisaVSS110           Format = "visa-vss110"
	Sandbox              Format = "semel-sandbox"
	// Mapped is any CSV or xlsx, read by Options.Columns.
	Mapped Format = "mapped"
)

// Level says who reports a line.
type Level string

// Processors report payments; banks report payouts; networks report a day's totals.
const (
	Processor Level = "processor"
	Bank      Level = "bank"
	Network   Level = "network"
)

// Kind is what a line stands for, whatever its format calls that.
type Kind string

// Bank and network lines are Other, or Fee where the file says so.
const (
	Charge          Kind = "charge"
	Refund          Kind = "refund"
	Dispute         Kind = "dispute"
	DisputeReversal Kind = "dispute_reversal"
	Fee             Kind = "fee"
	// Payout leaves the processor's balance, so it is negative unless the processor drew money from the bank.
	Payout     Kind = "payout"
	Adjustment Kind = "adjustment"
	Other      Kind = "other"
	// NoMoney is listed but never reaches the balance: a cash sale, an unpaid virtual account, a pending entry.
	NoMoney Kind = "no_money"
)

// Series stands for a kind of report. Stripe's two reports are one, since they give a row the same id. Two kinds give
// the same line different keys.
type Series int32

// Key identifies a line in every file of its series. A later file may add to the line, such as its payout.
type Key [16]byte

// Skip returns the key of the row that comes so many places later among identical rows without an id.
func (k Key) Skip(rows int) Key {
	binary.BigEndian.PutUint32(k[8:], binary.BigEndian.Uint32(k[8:])+uint32(rows))
	return k
}

// Line is one entry of a statement. Its text is valid UTF-8 without NUL.
type Line struct {
	// Number is the line of the file on which the entry starts, or its row in a workbook.
	Number int    `json:"line"`
	Format Format `json:"format"`
	Level  Level  `json:"level"`
	Kind   Kind   `json:"kind"`
	// Type is the file's own word for Kind.
	Type string `json:"type,omitzero"`

	// Key comes from ID where there is one. Otherwise it comes from the account, the content and how often that
	// content came earlier in the file, so that two identical rows both count.
	Key    Key    `json:"key"`
	Series Series `json:"-"`
	// Alike counts the earlier rows of this file that have no ID and the same content.
	Alike int `json:"-"`
	// Anonymous says that nothing but its amount, time and text tells the row from another: no id, reference or balance.
	Anonymous bool `json:"-"`
	// ID is the row's own id, in formats that promise a unique one.
	ID string `json:"id,omitzero"`
	// Repeat counts the earlier lines of this file with the same ID, and so the same Key. Above 0 is a duplicate.
	Repeat int `json:"repeat,omitzero"`

	// Gross, Fee and Net are minor units of Currency. Money into the reported balance is positive, a fee that is a
	// cost is positive, and Net is Gross - Fee unless the file disagrees with itself. A line of kind Fee has its
	// amount in Gross.
	Currency money.Currency `json:"currency"`
	Gross    int64          `json:"gross"`
	Fee      int64          `json:"fee"`
	Net      int64          `json:"net"`
	// Original is Gross as the buyer paid it, with the same sign. It is set only when that was another currency.
	Original money.Money `json:"original,omitzero"`
	// Unsettled marks a listing without fees or payouts. The same operation comes again, under another Key, in the
	// processor's settlement file.
	Unsettled bool `json:"unsettled,omitzero"`

	// Time is when the entry was booked, in the statement's zone. It is zero if the file gives no date.
	Time time.Time `json:"time,omitzero"`
	// DateOnly says that Time is the start of a day, and the entry may lie anywhere in it.
	DateOnly bool `json:"date_only,omitzero"`
	// ZoneUnknown says that neither the file nor the options name a zone. Time is then the file's clock read as UTC,
	// which may be 14 hours out.
	ZoneUnknown bool `json:"zone_unknown,omitzero"`

	// Reference and Operation are Semel's names for the attempt and for a capture or refund. They are set only when
	// the line carries text of exactly that form.
	Reference string `json:"reference,omitzero"`
	Operation string `json:"operation,omitzero"`
	// OrderID is the merchant's name for the order, or a merchant reference that is not Semel's.
	OrderID string `json:"order_id,omitzero"`
	// PaymentID is the processor's name for the payment: a PaymentIntent, Psp Reference, Payment ID or paymentKey.
	PaymentID string `json:"payment_id,omitzero"`
	// ChargeID is Stripe's charge, which some reports give in place of the PaymentIntent.
	ChargeID string `json:"charge_id,omitzero"`
	// OperationID is the processor's name for this capture, refund, dispute or payout.
	OperationID string `json:"operation_id,omitzero"`
	// References are what may tie a payout to a bank entry: a bank line's end-to-end, customer and bank references,
	// and a payout's trace id or token. A network's line has the entities into which it rolls up.
	References []string `json:"references,omitzero"`

	// Payout names the payout or batch that the line belongs to. A line of kind Payout has its own name here.
	Payout string `json:"payout,omitzero"`
	// PayoutDate is the day on which the payout is due at the bank, if the file says.
	PayoutDate time.Time `json:"payout_date,omitzero"`
	Account    string    `json:"account,omitzero"`
	Text       string    `json:"text,omitzero"`
}

// Paid is the line's amount in the currency that the buyer paid in: what to compare with an operation.
func (l *Line) Paid() money.Money {
	if l.Original.Currency != "" {
		return l.Original
	}
	return money.Money{Amount: l.Gross, Currency: l.Currency}
}

// Summary is what a whole file comes to.
type Summary struct {
	Format Format `json:"format"`
	// Totals has one element for each currency, in alphabetical order.
	Totals []Total `json:"totals"`
	// Warnings say where the file disagrees with itself.
	Warnings []string `json:"warnings"`
}

// Total adds up the net amounts in one currency. Credit and Debit are minor units and never negative.
type Total struct {
	Currency money.Currency `json:"currency"`
	Entries  int            `json:"entries"`
	Credit   int64          `json:"credit"`
	Debit    int64          `json:"debit"`
}
