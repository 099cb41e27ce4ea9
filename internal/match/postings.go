package match

import (
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/statement"
)

// Posting is a signed amount for ledger.Post.
type Posting struct {
	Kind ledger.Kind `json:"kind"`
	money.Money
}

func post(to []Posting, kind ledger.Kind, amount int64, currency money.Currency) []Posting {
	if amount == 0 {
		return to
	}
	return append(to, Posting{kind, money.Money{Amount: amount, Currency: currency}})
}

// AppendPostings adds what a processor's line posts in a state. With the entry that it matches, that moves the
// processor's balance by the line's net amount.
func AppendPostings(to []Posting, line *statement.Line, state State) []Posting {
	switch {
	case line.Unsettled:
		return to
	case state == Outside:
		return post(to, ledger.Outside, line.Gross-line.Fee, line.Currency)
	case state == Booked && line.Kind == statement.Payout:
		return post(post(to, ledger.Payout, -line.Gross, line.Currency), ledger.Fee, line.Fee, line.Currency)
	case state == Booked:
		return post(to, ledger.Fee, line.Fee-line.Gross, line.Currency)
	case state != Matched:
		return to
	case line.Original.Currency != "":
		to = post(post(to, ledger.Conversion, -line.Original.Amount, line.Original.Currency), ledger.Conversion, line.Gross, line.Currency)
	}
	return post(to, ledger.Fee, line.Fee, line.Currency)
}

// Difference returns the postings that replace ours by theirs.
func Difference(kind ledger.Kind, ours, theirs money.Money) []Posting {
	if ours.Currency == theirs.Currency {
		return post(nil, kind, theirs.Amount-ours.Amount, ours.Currency)
	}
	return post(post(nil, kind, -ours.Amount, ours.Currency), kind, theirs.Amount, theirs.Currency)
}

// ImpliesPayouts reports whether a format names the payout of each line, but lists no payout as a line of its own.
func ImpliesPayouts(format statement.Format) bool {
	return format == statement.TossSettlements || format == statement.SquareTransactions
}
