package money

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCurrenciesHaveTheirISODecimals(t *testing.T) {
	for code, want := range map[string]int{"usd": 2, "KRW": 0, "isk": 0, "IDR": 2, "MGA": 2, "HUF": 2, "Kwd": 3, "IQD": 3} {
		parsed, err := ParseCurrency(code)
		require.NoError(t, err)
		require.Equal(t, want, parsed.Decimals(), code)
	}
	for _, code := range []string{"", "US", "ABC", "USDX"} {
		_, err := ParseCurrency(code)
		require.Error(t, err, code)
	}
}

func TestAmountsPrintInMajorUnits(t *testing.T) {
	require.Equal(t, "-0.05 USD", Money{-5, "USD"}.String())
	require.Equal(t, "12.30 EUR", Money{1230, "EUR"}.String())
	require.Equal(t, "5900 KRW", Money{5900, "KRW"}.String())
	require.Equal(t, "0.000 KWD", Money{0, "KWD"}.String())
}
