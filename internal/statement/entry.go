package statement

import (
	"slices"
	"strings"
	"unicode"

	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
)

// entry is a line with what its format knows beyond it.
type entry struct {
	Line
	// credit and debit are what the entry adds to the file's totals.
	credit, debit int64
	// series names the kind of report, if the format does not.
	series string
	// placed says that content holds a balance, which fixes the entry's place in its account.
	placed bool
	// content is what tells the entry from others, besides its account, amount and time, when it has no ID. It must
	// be the same in every file that lists the entry.
	content []string
}

// count makes amount the entry's share of the totals.
func (e *entry) count(amount int64) { e.credit, e.debit = max(amount, 0), max(-amount, 0) }

// move sets the amounts of an entry without a fee.
func (e *entry) move(amount int64) {
	e.Gross, e.Net = amount, amount
	e.count(amount)
}

func (e *entry) money(amount int64) money.Money {
	return money.Money{Amount: amount, Currency: e.Currency}
}

// setOriginal gives the amount the sign of Gross.
func (e *entry) setOriginal(amount int64, currency money.Currency) {
	if e.Gross != 0 && amount < 0 != (e.Gross < 0) {
		amount = -amount
	}
	e.Original = money.Money{Amount: amount, Currency: currency}
}

// negate turns the line round, and leaves its share of the totals as the file printed it.
func (e *entry) negate() {
	e.Gross, e.Fee, e.Net, e.Original.Amount = -e.Gross, -e.Fee, -e.Net, -e.Original.Amount
}

// refer adds a reference, unless it is a format's way of saying that there is none.
func (e *entry) refer(references ...string) {
	// A bank's batch may name thousands of transfers; a payout is never one of them.
	const maxReferences = 64
	for _, reference := range references {
		reference = tidy(reference)
		switch strings.ToUpper(reference) {
		case "", "NONREF", "NOTPROVIDED", "EREF", "KREF+":
		default:
			if len(e.References) < maxReferences && !slices.Contains(e.References, reference) {
				e.References = append(e.References, reference)
			}
		}
	}
}

// findNames takes Semel's reference and operation name from any text that holds them as whole words.
func (e *entry) findNames(text string) {
	const shortestName = 28
	for len(text) >= shortestName {
		end := 0
		for end < len(text) && (text[end]-'0' < 10 || text[end]|0x20-'a' < 26) {
			end++
		}
		word := text[:end]
		text = text[min(end+1, len(text)):]
		if len(word) < shortestName || word[0]|0x20 != 's' {
			continue
		}
		// Banks write everything in capitals.
		if word[0] == 'S' {
			word = strings.ToLower(word)
		}
		if word[1] == 'o' && e.Operation == "" && payment.IsOperationName(word) {
			e.Operation = word
		} else if word[1] == 'm' && e.Reference == "" {
			if _, ours := payment.ParseReference(word); ours {
				e.Reference = word
			}
		}
	}
}

// tidy makes text valid UTF-8, turns every run of spaces and control characters into one space, and drops those at
// the ends.
func tidy(text string) string {
	for i := range len(text) {
		if c := text[i]; c-'!' > '~'-'!' && (c != ' ' || i == 0 || i == len(text)-1 || text[i-1] == ' ') {
			// Map also replaces what is not UTF-8.
			return strings.Join(strings.Fields(strings.Map(blankControl, text)), " ")
		}
	}
	return text
}

func blankControl(c rune) rune {
	if unicode.IsControl(c) {
		return ' '
	}
	return c
}
