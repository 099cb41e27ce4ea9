// Package money holds amounts as int64 minor units of an ISO 4217 currency.
package money

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/bojanz/currency"
)

// MaxAmount bounds one payment. It is exact in a JavaScript number, and leaves int64 room for sums.
const MaxAmount = 999_999_999_999_999

// Currency is an upper-case ISO 4217 code.
type Currency string

// ParseCurrency accepts an ISO 4217 code in any letter case.
func ParseCurrency(code string) (Currency, error) {
	upper := strings.ToUpper(code)
	if _, known := currency.GetDigits(upper); !known {
		return "", fmt.Errorf("%q is not an ISO 4217 currency code", code)
	}
	return Currency(upper), nil
}

// Decimals is the number of digits after the point: 2 for USD, 0 for KRW, 3 for KWD. A withdrawn currency,
// which only old statements have, gets 2.
func (c Currency) Decimals() int {
	digits, known := currency.GetDigits(string(c))
	if !known {
		return 2
	}
	return int(digits)
}

// Money is an amount in minor units.
type Money struct {
	Amount   int64    `json:"amount"`
	Currency Currency `json:"currency"`
}

// Decimal writes the amount in major units, such as "-12.30".
func (m Money) Decimal() string {
	digits, negative := strings.CutPrefix(strconv.FormatInt(m.Amount, 10), "-")
	if decimals := m.Currency.Decimals(); decimals > 0 {
		digits = strings.Repeat("0", max(0, decimals+1-len(digits))) + digits
		digits = digits[:len(digits)-decimals] + "." + digits[len(digits)-decimals:]
	}
	if negative {
		return "-" + digits
	}
	return digits
}

func (m Money) String() string { return m.Decimal() + " " + string(m.Currency) }
