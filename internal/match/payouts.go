package match

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/statement"
)

// Without a reference, a bank entry is a payout's if it has its amount and lies this near to its due date.
const earliestArrival, LatestArrival = 2 * day, 30 * day

// Payout is money that a processor says it has sent to the bank.
type Payout struct {
	ID         id.ID
	Statement  id.ID
	Processor  int32
	Name       string
	References []string
	Money      money.Money
	Due        time.Time
	// Arrived is what the bank's entry for it says. Done is true once it has one, or has been written off.
	Arrived int64
	Done    bool

	contested bool
}

// adjusted reports whether an operator has closed the books on it without its entry, and the entry may be that one.
func (p *Payout) adjusted(entry *Entry) bool { return p.Done && p.Arrived == 0 && p.near(entry) }

func (p *Payout) near(entry *Entry) bool {
	late := entry.Time.Sub(p.Due)
	return late >= -earliestArrival && late <= LatestArrival
}

// Entry is a bank's line that is no payout's yet, or a network's total for a day.
type Entry struct {
	Key, Statement id.ID
	Number         int32
	Money          money.Money
	Time           time.Time
	References     []string
	Text           string
}

// Listing is an imported statement, as far as payouts are concerned.
type Listing struct {
	Level      statement.Level
	Processor  int32
	Kind       string
	Currencies []money.Currency
	Last       time.Time
	Coverage
}

// Arrival pairs a payout with its bank entry.
type Arrival struct {
	Payout *Payout
	Entry  *Entry
}

// PayoutProblem is a discrepancy between a payout and an entry. One of the two may be nil.
type PayoutProblem struct {
	Problem Problem
	Level   statement.Level
	Detail  string
	Payout  *Payout
	Entry   *Entry
	Mend    []Posting
	// Processor is set where there is no Payout.
	Processor int32
}

// Payouts compares payouts with bank entries and network totals.
type Payouts struct {
	Arrivals []Arrival
	Problems []PayoutProblem

	all      []*Payout
	listings []Listing
	byName   map[string][]*Payout
	byMoney  map[money.Money][]*Payout
	unnamed  []*Entry
}

// NewPayouts takes payouts in order of their due dates.
func NewPayouts(payouts []*Payout, listings []Listing) *Payouts {
	m := &Payouts{all: payouts, listings: listings, byName: map[string][]*Payout{}, byMoney: map[money.Money][]*Payout{}}
	for _, payout := range payouts {
		m.byMoney[payout.Money] = append(m.byMoney[payout.Money], payout)
		for _, name := range append([]string{payout.Name}, payout.References...) {
			// A short number could be anything on a bank's statement.
			if name = foldName(name); len(name) >= 10 || len(name) >= 3 && strings.ContainsFunc(name, unicode.IsLetter) {
				m.byName[name] = append(m.byName[name], payout)
			}
		}
	}
	return m
}

func isWord(c rune) bool { return unicode.IsLetter(c) || unicode.IsDigit(c) }

// foldName drops the case and punctuation that banks do not pass on.
func foldName(name string) string {
	return strings.Map(func(c rune) rune {
		if isWord(c) {
			return unicode.ToLower(c)
		}
		return -1
	}, name)
}

// Bank takes the next bank entry, oldest first. It keeps only those that may be a payout's.
func (m *Payouts) Bank(entry *Entry) {
	var named []*Payout
	words := strings.FieldsFunc(entry.Text, func(c rune) bool { return !isWord(c) && c != '_' && c != '-' })
	for _, word := range append(words, entry.References...) {
		named = append(named, m.byName[foldName(word)]...)
	}
	open := slices.IndexFunc(named, func(p *Payout) bool { return !p.Done })
	adjusted := slices.IndexFunc(named, func(p *Payout) bool { return p.adjusted(entry) })
	switch exact := slices.IndexFunc(named, func(p *Payout) bool { return !p.Done && p.Money == entry.Money }); {
	case exact >= 0:
		m.arrive(named[exact], entry)
	case adjusted >= 0 && open < 0:
		m.afterAdjustment(named[adjusted], entry)
	case slices.ContainsFunc(named, func(p *Payout) bool { return p.Money == entry.Money }):
		m.report(Duplicate, named[0], entry, arrivalOf(money.Money{}, entry), "the bank lists the payout of %s more than once", entry.Money)
	case open >= 0:
		m.mismatch(named[open], entry)
	case len(m.byMoney[entry.Money]) > 0 || m.sender(entry) != 0:
		m.unnamed = append(m.unnamed, entry)
	}
}

func (m *Payouts) arrive(payout *Payout, entry *Entry) {
	payout.Done, payout.Arrived = true, entry.Money.Amount
	m.Arrivals = append(m.Arrivals, Arrival{payout, entry})
}

func arrivalOf(expected money.Money, entry *Entry) []Posting {
	return post(Difference(ledger.PayoutAdjustment, expected, entry.Money), ledger.PayoutArrived, entry.Money.Amount, entry.Money.Currency)
}

func (m *Payouts) mismatch(payout *Payout, entry *Entry) {
	problem := AmountMismatch
	if payout.contested = true; payout.Money.Currency != entry.Money.Currency {
		problem = CurrencyMismatch
	}
	m.report(problem, payout, entry, arrivalOf(payout.Money, entry), "the processor paid out %s, and the bank booked %s", payout.Money, entry.Money)
}

func (m *Payouts) afterAdjustment(payout *Payout, entry *Entry) {
	m.report(MissingInLedger, payout, entry, arrivalOf(money.Money{}, entry),
		"the bank booked %s for the payout of %s, which an adjustment had closed without it", entry.Money, payout.Money)
}

func (m *Payouts) report(problem Problem, payout *Payout, entry *Entry, mend []Posting, format string, args ...any) {
	m.Problems = append(m.Problems, PayoutProblem{problem, statement.Bank, fmt.Sprintf(format, args...), payout, entry, mend, 0})
}

// senders lists how each kind of processor appears on a bank's statement.
var senders = map[string][]string{
	"stripe": {"stripe"}, "adyen": {"adyen"}, "square": {"square inc", "squareup"},
	"toss": {"tosspayments", "toss payments", "토스페이먼츠"}, "sandbox": {"semel sandbox"},
}

// sender returns the processor account that a credit names, if its statements reach over that time.
func (m *Payouts) sender(entry *Entry) int32 {
	text := strings.ToLower(entry.Text)
	for _, l := range m.listings {
		if entry.Money.Amount > 0 && l.Level == statement.Processor && !entry.Time.After(l.Last.Add(day)) &&
			slices.ContainsFunc(senders[l.Kind], func(name string) bool { return strings.Contains(text, name) }) &&
			slices.ContainsFunc(m.listings, func(o Listing) bool {
				return o.Processor == l.Processor && o.spans(entry.Time.Add(-bankDelay))
			}) {
			return l.Processor
		}
	}
	return 0
}

func (l *Listing) spans(at time.Time) bool { return !at.Before(l.From) && at.Sub(l.Last) <= Bridge }

// Conclude pairs the entries that name no payout by their amounts, and reports what is left on either side.
func (m *Payouts) Conclude() {
	for _, entry := range m.unnamed {
		var nearest, adjusted *Payout
		for _, payout := range m.byMoney[entry.Money] {
			if payout.adjusted(entry) {
				adjusted = payout
			} else if !payout.Done && !payout.contested && payout.near(entry) && (nearest == nil || entry.Time.Sub(nearest.Due) > bankDelay) {
				nearest = payout
			}
		}
		if nearest != nil {
			m.arrive(nearest, entry)
		} else if adjusted != nil {
			m.afterAdjustment(adjusted, entry)
		} else if sender := m.sender(entry); sender != 0 {
			m.report(MissingInLedger, nil, entry, arrivalOf(money.Money{}, entry), "the bank booked %s from the processor, which lists no such payout", entry.Money)
			m.Problems[len(m.Problems)-1].Processor = sender
		}
	}
	type stream struct {
		processor int32
		currency  money.Currency
	}
	newestArrived := map[stream]time.Time{}
	for _, payout := range slices.Backward(m.all) {
		key := stream{payout.Processor, payout.Money.Currency}
		arrived := money.Money{Amount: payout.Arrived, Currency: payout.Money.Currency}
		switch mend := Difference(ledger.PayoutAdjustment, payout.Money, arrived); {
		case payout.Arrived != 0 && arrived != payout.Money:
			m.report(AmountMismatch, payout, nil, mend, "later lines make the payout %s, and the bank booked %s", payout.Money, arrived)
		case payout.Arrived != 0:
			newestArrived[key] = later(newestArrived[key], payout.Due)
		case !payout.Done && !payout.contested && payout.Money.Amount != 0 && m.overdue(payout, newestArrived[key]):
			m.report(MissingInStatement, payout, nil, mend, "the bank has no entry for the payout of %s due on %s", payout.Money, payout.Due.Format(time.DateOnly))
		}
	}
}

// overdue reports whether the bank's statements go back to a payout, and on past its delay or to a later payout.
func (m *Payouts) overdue(payout *Payout, newestArrived time.Time) bool {
	spanned, passed := false, newestArrived.After(payout.Due)
	for _, l := range m.listings {
		if l.Level == statement.Bank && slices.Contains(l.Currencies, payout.Money.Currency) {
			spanned, passed = spanned || l.spans(payout.Due), passed || l.To.After(payout.Due)
		}
	}
	return spanned && passed
}

// Network checks a network's net total for a day. It must be one payout, or all of one day's, from the day before
// to the end of the bank's delay; or else be in the bank itself, as inBank says.
func (m *Payouts) Network(total *Entry, inBank bool) {
	sums, own := map[int64]int64{}, total.Time.Unix()/int64(day.Seconds())
	var sameDay *Payout
	for _, payout := range m.all {
		due := payout.Due.Unix() / int64(day.Seconds())
		if payout.Money.Currency == total.Money.Currency && due >= own-1 && due <= own+int64(bankDelay/day) {
			sums[due] += payout.Money.Amount
			if inBank = inBank || payout.Money == total.Money; due == own {
				sameDay = &Payout{Processor: payout.Processor, Name: payout.Name, Money: money.Money{Amount: sums[due], Currency: total.Money.Currency}}
			}
		}
	}
	for _, sum := range sums {
		inBank = inBank || sum == total.Money.Amount
	}
	problem := PayoutProblem{Problem: AmountMismatch, Level: statement.Network, Payout: sameDay, Entry: total}
	switch date := total.Time.Format(time.DateOnly); {
	case inBank || total.Money.Amount == 0:
		return
	case sameDay != nil:
		problem.Detail = fmt.Sprintf("the network settled %s on %s, and that day's payouts come to %s", total.Money, date, sameDay.Money)
	case slices.ContainsFunc(m.listings, func(l Listing) bool {
		return l.Level != statement.Network && l.spans(total.Time) && l.To.After(total.Time)
	}):
		problem.Problem, problem.Detail = MissingInLedger, fmt.Sprintf("the network settled %s on %s, and no payout or bank entry has that amount", total.Money, date)
	default:
		return
	}
	m.Problems = append(m.Problems, problem)
}
