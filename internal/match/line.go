// Package match holds the rules of reconciliation: what a statement's line stands for, what it posts, how far a
// statement reaches, and which bank entry is which payout. They do no I/O and read no clock.
package match

import (
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/statement"
)

// Problem is a kind of discrepancy.
type Problem string

// The last three do not come from statements.
const (
	MissingInStatement Problem = "missing_in_statement"
	MissingInLedger    Problem = "missing_in_ledger"
	Duplicate          Problem = "duplicate"
	AmountMismatch     Problem = "amount_mismatch"
	CurrencyMismatch   Problem = "currency_mismatch"
	StatusMismatch     Problem = "status_mismatch"
	Forgotten          Problem = "forgotten_payment"
	LedgerMismatch     Problem = "ledger_mismatch"
	Unconfirmed        Problem = "unconfirmed_payment"
)

// State is what has become of a line. The words are stored.
type State string

// Only Matched, Booked and Outside lines post anything.
const (
	// Matched is the line of one ledger entry, or a bank's entry for a payout.
	Matched State = "matched"
	// Relisted is also in another kind of report, which does the posting.
	Relisted State = "relisted"
	// Booked is a fee or a payout.
	Booked State = "booked"
	// Outside is not Semel's doing.
	Outside State = "outside"
	// Ignored moves no money.
	Ignored State = "ignored"
	// Differs has a Problem.
	Differs State = "differs"
	// Resolved differed, until an operator dealt with it.
	Resolved State = "resolved"
)

// Movement is a ledger entry that changed a processor's balance, and so must have a line.
type Movement struct {
	Position int64
	Kind     ledger.Kind
	Part     int16
	// Amount is signed as a statement signs it.
	Amount   int64
	BookedAt time.Time
	// ListedBy holds the kinds of report whose lines have matched it, and Posted says that one of them posted its fee.
	ListedBy []statement.Series
	Posted   bool
	// Adjusted is what operators have posted to change its amount, or to write it off.
	Adjusted []Posting
}

// MovementKinds lists the kinds of entry that are a Movement.
func MovementKinds() []ledger.Kind {
	return []ledger.Kind{ledger.Capture, ledger.CaptureReturned, ledger.Refund, ledger.RefundReturned, ledger.DisputeOpened, ledger.DisputeWon}
}

// Signed turns an entry's amount into its effect on the processor's balance.
func Signed(kind ledger.Kind, amount int64) int64 {
	if kind == ledger.Capture || kind == ledger.RefundReturned || kind == ledger.DisputeWon {
		return amount
	}
	return -amount
}

// Record is what Semel knows of the payment that a line names.
type Record struct {
	ID id.ID
	// Processor and Currency are those of its movements, and zero if it has none.
	Processor          int32
	Currency           money.Currency
	Status             payment.Status
	ProcessorReference string
	// Progress is the JSON of its payment.State, which few lines need.
	Progress  []byte
	Movements []Movement
}

// State decodes Progress.
func (r *Record) State() (state payment.State) {
	_ = json.Unmarshal(r.Progress, &state) // A payment has none until its second commit.
	return state
}

// Names lists the processor's names for the payment's capture, refunds and disputes.
func (r *Record) Names() (names []string) {
	state := r.State()
	for _, op := range state.Operations {
		names = append(names, op.ID)
	}
	for _, dispute := range state.Disputes {
		names = append(names, dispute.ID)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// Verdict is what a line stands for.
type Verdict struct {
	State   State
	Problem Problem
	Detail  string
	// Entry is the position of the movement that the line is about, and Ours its amount. BookedAt is set for a match.
	Entry    int64
	Ours     money.Money
	BookedAt time.Time
	// Mend is what would make the books agree with a line that differs. It is empty if that would be a guess.
	Mend []Posting
}

// Past is what is known of a line besides its content.
type Past struct {
	// Posted is what the books have for it although it is judged again: it was corrected, or an operator adjusted it.
	// It leaves out a Movement's Adjusted. Unless it is nil, the line keeps the movement at Entry.
	Posted []Posting
	Entry  int64
	// Adjusted is what operators posted for its charge when the processor's API showed it, before any statement did.
	Adjusted []Posting
	// Doubted marks a fee that another kind of report may have in other portions.
	Doubted bool
}

func differs(problem Problem, format string, args ...any) Verdict {
	return Verdict{State: Differs, Problem: problem, Detail: fmt.Sprintf(format, args...)}
}

// Matcher judges lines in turn, and remembers which movements they have taken. Its zero value is ready.
type Matcher struct {
	listed map[statement.Series]positions
	posted positions
}

// positions is a sparse bit set, so that a million lines take a few hundred kilobytes.
type positions map[int64]uint64

func (p positions) has(n int64) bool { return p[n>>6]&(1<<(n&63)) != 0 }

func (p positions) add(n int64) { p[n>>6] |= 1 << (n & 63) }

// Judge decides what a processor's line stands for. record is nil if the line names no payment of the merchant's.
// A line whose past has posted something posts no more by itself: it agrees with the books, or it differs.
func (m *Matcher) Judge(line *statement.Line, record *Record, past Past) Verdict {
	found := m.identify(line, record, past)
	verdict := found.againstBooks(line, past)
	if verdict.State == Matched || verdict.State == Relisted {
		m.take(line, verdict)
	}
	return verdict
}

// identified is a line's verdict before what has been adjusted or posted for it is taken into account.
type identified struct {
	Verdict
	// adjusted is its movement's, and posted says that another line has posted that movement's fee.
	adjusted []Posting
	posted   bool
	// unclear says that the line may add to another one, or replace it.
	unclear bool
}

func (m *Matcher) identify(line *statement.Line, record *Record, past Past) identified {
	if verdict, decided := withoutMovement(line, record, past); decided {
		return identified{Verdict: verdict}
	}
	candidates, named := candidates(line, record)
	if own := slices.IndexFunc(candidates, func(c *Movement) bool { return c.Position == past.Entry }); own >= 0 && past.Posted != nil {
		return about(line, record, candidates[own], len(past.Posted) == 0 && candidates[own].Posted)
	}
	return m.choose(line, record, candidates, named)
}

// withoutMovement judges the lines that can stand for no movement.
func withoutMovement(line *statement.Line, record *Record, past Past) (verdict Verdict, decided bool) {
	paid := line.Paid()
	switch {
	case line.Repeat > 0 && record == nil && line.Reference == "" && line.Kind != statement.Payout:
		return Verdict{State: Ignored}, true
	case line.Repeat > 0:
		if verdict = differs(Duplicate, "the file lists this %s of %s more than once", line.Kind, paid); record != nil {
			verdict.Ours = paid // One id is one charge, so the buyer has not paid twice.
		}
		return verdict, true
	case past.Doubted:
		return differs(Duplicate, "this fee of %s may be posted already: another kind of report has the fees of that time in other portions", paid), true
	case line.Kind == statement.NoMoney:
		return Verdict{State: Ignored}, true
	case line.Kind == statement.Fee || line.Kind == statement.Payout || record != nil && paid.Amount == 0:
		return Verdict{State: Booked}, true
	case record == nil && line.Reference == "":
		return Verdict{State: Outside}, true
	case record == nil:
		return differs(MissingInLedger, "the %s of %s carries a reference of Semel's, but there is no such payment", line.Kind, paid), true
	case line.PaymentID == "" || record.ProcessorReference == "" || line.PaymentID == record.ProcessorReference:
		return Verdict{}, false
	}
	problem := MissingInLedger
	if line.Kind == statement.Charge && record.Status == payment.StatusCaptured {
		problem = Duplicate
	}
	return differs(problem, "the %s of %s is for this order, but belongs to another payment at the processor, %s; the order's own is %s",
		line.Kind, paid, line.PaymentID, record.Status), true
}

// candidates returns the movements that a line could stand for, and the refund that it names, if it does.
func candidates(line *statement.Line, record *Record) (found []*Movement, named *payment.Operation) {
	var state payment.State
	if line.Kind != statement.Charge {
		state = record.State()
	}
	var rest []*Movement
	for i := range record.Movements {
		movement := &record.Movements[i]
		if !fits(line, movement) {
			continue
		}
		switch theirs, ours := names(&state, movement); {
		case theirs != "" && theirs == line.OperationID || ours != "" && ours == line.Operation:
			found = append(found, movement)
		case theirs == "" || len(theirs) != len(line.OperationID):
			// Some reports name a refund otherwise than the API did. A name of the same form is another refund's.
			rest = append(rest, movement)
		}
	}
	for i := range state.Operations {
		op := &state.Operations[i]
		if op.Kind == payment.Refund && (op.ID != "" && op.ID == line.OperationID || line.Operation != "" && op.OurName() == line.Operation) {
			return found, op
		}
	}
	if found == nil {
		found = rest
	}
	return found, nil
}

func fits(line *statement.Line, movement *Movement) bool {
	switch in := line.Paid().Amount > 0; {
	case in != (movement.Amount > 0):
		return false
	case line.Kind == statement.Charge && in:
		return movement.Kind == ledger.Capture
	case line.Kind == statement.Refund:
		return movement.Kind == ledger.Refund || movement.Kind == ledger.RefundReturned
	case line.Kind == statement.Dispute || line.Kind == statement.DisputeReversal:
		return movement.Kind != ledger.Capture && movement.Kind != ledger.Refund && movement.Kind != ledger.RefundReturned
	default:
		return true
	}
}

// names returns the processor's name and ours for the refund or dispute behind a movement.
func names(state *payment.State, movement *Movement) (theirs, ours string) {
	switch part := int(movement.Part); {
	case (movement.Kind == ledger.Refund || movement.Kind == ledger.RefundReturned) && part < len(state.Operations):
		return state.Operations[part].ID, state.Operations[part].OurName()
	case (movement.Kind == ledger.DisputeOpened || movement.Kind == ledger.DisputeWon) && part < len(state.Disputes):
		return state.Disputes[part].ID, ""
	default:
		return "", ""
	}
}

func (m *Matcher) choose(line *statement.Line, record *Record, candidates []*Movement, named *payment.Operation) identified {
	paid := line.Paid()
	var twin, other *Movement
	for _, movement := range candidates {
		taken := m.taken(line, movement)
		switch equal := movement.Amount == paid.Amount && record.Currency == paid.Currency; {
		case equal && !taken:
			return about(line, record, movement, movement.Posted || m.posted.has(movement.Position))
		case equal:
			twin = movement
		case other == nil && (!taken || named != nil || movement.Kind == ledger.Capture):
			other = movement
		}
	}
	var found identified
	switch {
	case twin != nil:
		found.Verdict, found.unclear = differs(Duplicate, "another line already lists this %s of %s", twin.Kind, paid), line.ID == "" && len(twin.Adjusted) > 0
	case other != nil && !m.taken(line, other):
		return about(line, record, other, other.Posted || m.posted.has(other.Position))
	case other != nil:
		// What the ledger has is accounted for by another line. Only an id shows that this one is not its correction.
		found.Verdict, found.unclear = mismatch(line, record, other), line.ID == ""
	case named != nil:
		found.Verdict = differs(StatusMismatch, "the statement has a %s of %s, but the refund is %s", line.Kind, paid, named.Status())
	case line.Kind == statement.Charge && record.Status != payment.StatusCaptured:
		found.Verdict = differs(StatusMismatch, "the statement has a charge of %s, but the payment is %s", paid, record.Status)
	default:
		found.Verdict = differs(MissingInLedger, "the ledger has no %s of %s for this payment", line.Kind, paid)
	}
	return found
}

// about compares a line with the movement that it stands for.
func about(line *statement.Line, record *Record, movement *Movement, posted bool) identified {
	verdict := Verdict{State: Matched, Ours: money.Money{Amount: movement.Amount, Currency: record.Currency}, BookedAt: movement.BookedAt}
	if verdict.Ours != line.Paid() {
		verdict = mismatch(line, record, movement)
	} else if posted || line.Unsettled {
		verdict.State = Relisted
	}
	verdict.Entry = movement.Position
	return identified{Verdict: verdict, adjusted: movement.Adjusted, posted: posted}
}

func mismatch(line *statement.Line, record *Record, movement *Movement) Verdict {
	ours, problem := money.Money{Amount: movement.Amount, Currency: record.Currency}, AmountMismatch
	if ours.Currency != line.Paid().Currency {
		problem = CurrencyMismatch
	}
	verdict := differs(problem, "the ledger has a %s of %s, and the statement %s", movement.Kind, ours, line.Paid())
	verdict.Ours = ours
	return verdict
}

func (m *Matcher) taken(line *statement.Line, movement *Movement) bool {
	return slices.Contains(movement.ListedBy, line.Series) || m.listed[line.Series].has(movement.Position)
}

func (m *Matcher) take(line *statement.Line, verdict Verdict) {
	if m.listed == nil {
		m.listed, m.posted = map[statement.Series]positions{}, positions{}
	}
	if m.listed[line.Series] == nil {
		m.listed[line.Series] = positions{}
	}
	if m.listed[line.Series].add(verdict.Entry); verdict.State == Matched {
		m.posted.add(verdict.Entry)
	}
}
