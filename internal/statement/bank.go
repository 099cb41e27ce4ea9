package statement

import (
	"strconv"

	"github.com/semel/semel/internal/money"
)

// bankAccount follows one account through one statement, from its opening balance to its closing one.
type bankAccount struct {
	name     string
	currency money.Currency
	opened   bool
	// balance is the opening balance plus the entries so far.
	balance int64
	// dayStart is the balance before the first entry of day.
	day      int64
	dayStart int64
}

func (a *bankAccount) open(balance money.Money) {
	a.currency, a.balance, a.opened, a.day = balance.Currency, balance.Amount, true, 0
}

// book adds an entry that has its amounts and time. bankReference is the bank's name for it, if it gives one.
func (r *reader) book(a *bankAccount, e *entry, bankReference string) error {
	e.Level, e.Account = Bank, a.name
	if day := int64(e.Time.Year()*1000 + e.Time.YearDay()); day != a.day {
		a.day, a.dayStart = day, a.balance
	}
	if e.Currency == a.currency {
		a.balance += e.credit - e.debit
	}
	// No bank's reference is sure to be unique, so it only adds to the content. Without one, the day's first balance
	// tells a second statement of that day from a longer export of the same days, which has another number.
	var own entry
	if own.refer(bankReference); len(own.References) == 0 {
		if bankReference, e.placed = "", a.opened; a.opened {
			bankReference = strconv.FormatInt(a.dayStart, 10)
		}
	}
	e.content = append(append(e.content, bankReference, e.Text), e.References...)
	e.refer(own.References...)
	e.findNames(e.Text)
	for _, reference := range e.References {
		e.findNames(reference)
	}
	return r.add(e)
}

// checkClosing warns if the entries do not lead from the opening balance to the closing one.
func (r *reader) checkClosing(a *bankAccount, line int, closing money.Money) {
	if a.opened && closing.Currency == a.currency && closing.Amount != a.balance {
		r.warn(line, "the closing balance is %s, but the opening balance and the entries come to %s (off by %s)", closing,
			money.Money{Amount: a.balance, Currency: a.currency}, money.Money{Amount: a.balance - closing.Amount, Currency: a.currency})
	}
	a.opened = false
}

// A batch's text grows with its transfers. No more is added to an entry's text once it is this long.
const maxTextBytes = 4 << 10
