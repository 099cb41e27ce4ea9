package match

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/statement"
)

// againstBooks holds a line against all that the books have for it: its movement, operators' adjustments of that, and
// what its own past has posted. Only what is left between the two is proposed.
func (f identified) againstBooks(line *statement.Line, past Past) Verdict {
	verdict, untouched := f.Verdict, len(past.Posted)+len(past.Adjusted)+len(f.adjusted) == 0
	switch {
	case line.Unsettled || verdict.State != Differs && untouched:
		return verdict
	case f.unclear:
		verdict.Detail += "; the line has no id, so it may correct an earlier line or add to it"
		return verdict
	}
	verdict.Mend = Sum(f.wanted(line), Reverse(f.adjusted), Reverse(past.Adjusted), Reverse(past.Posted))
	switch agrees := len(verdict.Mend) == 0; {
	case untouched:
	case verdict.State != Differs && !agrees:
		verdict.State, verdict.Problem = Differs, AmountMismatch
		verdict.Detail = fmt.Sprintf("the statement has a %s of %s with a fee of %s, and the books follow an earlier version or adjustment of it",
			line.Kind, line.Paid(), money.Money{Amount: line.Fee, Currency: line.Currency})
	case verdict.State == Differs && agrees && past.Posted != nil:
		return Verdict{State: Resolved, Entry: verdict.Entry}
	case verdict.State == Differs && agrees:
		return Verdict{State: Relisted, Entry: verdict.Entry}
	}
	return verdict
}

// wanted is all that the books should have for a line besides its movement.
func (f identified) wanted(line *statement.Line) []Posting {
	switch {
	case f.State == Differs && (line.Kind == statement.Payout || line.Kind == statement.Fee):
		return AppendPostings(nil, line, Booked)
	case f.State != Differs:
		return AppendPostings(nil, line, f.State)
	case f.Entry == 0:
		return AppendPostings(Difference(ledger.Adjustment, money.Money{}, line.Paid()), line, Matched)
	case f.posted:
		return Difference(ledger.Adjustment, f.Ours, line.Paid())
	}
	return AppendPostings(Difference(ledger.Adjustment, f.Ours, line.Paid()), line, Matched)
}

// Mended returns a line's Posted once an operator has posted a mend about the movement at entry, if any. It is not nil.
func (p Past) Mended(entry int64, mend []Posting) []Posting {
	if entry != 0 {
		mend = slices.DeleteFunc(slices.Clone(mend), IsAdjustment)
	}
	return append([]Posting{}, Sum(p.Posted, mend)...)
}

// IsAdjustment tells what changes a movement's amount from the fees and conversions that come with it.
func IsAdjustment(p Posting) bool { return p.Kind == ledger.Adjustment }

// Replace puts an operator's own adjustment in place of a mend's. The fee or arrival that came with that is still due.
func Replace(mend []Posting, own Posting) []Posting {
	rest := slices.DeleteFunc(slices.Clone(mend), func(p Posting) bool { return p.Kind == own.Kind })
	if len(rest) == len(mend) {
		rest = nil
	}
	return append(rest, own)
}

// Overcharge is what a mend would newly accept as taken from the buyer. Undoing an earlier adjustment is none, so it
// never passes what the statement has above the ledger.
func Overcharge(mend []Posting, ours, theirs money.Money, currency money.Currency) int64 {
	in := func(postings []Posting) (amount int64) {
		for _, p := range postings {
			if IsAdjustment(p) && p.Currency == currency {
				amount += p.Amount
			}
		}
		return amount
	}
	return min(in(mend), in(Difference(ledger.Adjustment, ours, theirs)))
}

// Sum adds postings up by kind and currency, and leaves out what comes to nothing.
func Sum(lists ...[]Posting) (sum []Posting) {
	for _, p := range slices.Concat(lists...) {
		if i := slices.IndexFunc(sum, func(s Posting) bool { return s.Kind == p.Kind && s.Currency == p.Currency }); i >= 0 {
			sum[i].Amount += p.Amount
		} else {
			sum = append(sum, p)
		}
	}
	slices.SortFunc(sum, func(a, b Posting) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Currency, b.Currency))
	})
	return slices.DeleteFunc(sum, func(p Posting) bool { return p.Amount == 0 })
}

// Reverse returns the postings that undo the given ones.
func Reverse(postings []Posting) (reversed []Posting) {
	for _, p := range postings {
		reversed = post(reversed, p.Kind, -p.Amount, p.Currency)
	}
	return reversed
}
