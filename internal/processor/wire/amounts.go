package wire

import (
	"fmt"
	"math"
	"strings"

	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/processor"
)

// Decimals lists the currencies that a processor counts otherwise than ISO 4217 does.
type Decimals map[money.Currency]int

// rescale moves an amount from one number of decimals to another, and reports whether nothing was lost.
func rescale(amount int64, from, to int) (int64, bool) {
	if from > to {
		factor := int64(math.Pow10(from - to))
		return amount / factor, amount%factor == 0
	}
	factor := int64(math.Pow10(to - from))
	return amount * factor, amount*factor/factor == amount
}

// Check refuses an amount that the processor cannot express.
func (d Decimals) Check(m money.Money) error {
	if theirs, differs := d[m.Currency]; differs {
		if _, exact := rescale(m.Amount, m.Currency.Decimals(), theirs); !exact {
			return &processor.UnsupportedError{Field: "amount", Reason: fmt.Sprintf("this processor takes %s with %d decimals, so not %s", m.Currency, theirs, m.Decimal())}
		}
	}
	return nil
}

// Theirs converts an amount that has passed Check.
func (d Decimals) Theirs(m money.Money) int64 {
	if theirs, differs := d[m.Currency]; differs {
		m.Amount, _ = rescale(m.Amount, m.Currency.Decimals(), theirs)
	}
	return m.Amount
}

// Ours converts a processor's amount. A fraction of our minor unit, which only a fee can have, is dropped.
func (d Decimals) Ours(amount int64, currency string) money.Money {
	m := money.Money{Amount: amount, Currency: money.Currency(strings.ToUpper(currency))}
	if theirs, differs := d[m.Currency]; differs {
		m.Amount, _ = rescale(amount, theirs, m.Currency.Decimals())
	}
	return m
}
