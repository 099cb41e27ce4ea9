package statement_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	. "github.com/semel/semel/internal/statement"
)

// checkAnyInput holds a reader to what an importer relies on, whatever the file.
func checkAnyInput(t *testing.T, content string, options Options) {
	lines, summary, err := tryRead(content, options)
	if err != nil {
		require.IsType(t, &Error{}, err)
		return
	}
	entries := 0
	for _, total := range summary.Totals {
		entries += total.Entries
		require.GreaterOrEqual(t, min(total.Credit, total.Debit), int64(0))
	}
	require.Len(t, lines, entries)
	seen := map[Key]int{}
	for _, l := range lines {
		require.Equal(t, seen[l.Key], l.Repeat)
		seen[l.Key]++
		require.Positive(t, l.Number)
		require.Len(t, l.Currency, 3)
		require.NotEmpty(t, l.Kind)
		require.True(t, l.Net == l.Gross-l.Fee || len(summary.Warnings) > 0)
		text := strings.Join(append([]string{l.Type, l.ID, l.OrderID, l.PaymentID, l.ChargeID, l.OperationID, l.Payout, l.Account, l.Text}, l.References...), " ")
		require.True(t, utf8.ValidString(text) && !strings.Contains(text, "\x00"), "%q", text)
	}
	alone, err := Read(t.Context(), strings.NewReader(content), options, nil)
	require.NoError(t, err)
	require.Equal(t, summary, alone)
}

func fuzz(f *testing.F, options Options, seeds ...Format) {
	for _, format := range seeds {
		f.Add(fixture(f, format))
	}
	f.Fuzz(func(t *testing.T, content string) { checkAnyInput(t, content, options) })
}

func FuzzCSV(f *testing.F)   { fuzz(f, Options{}, append(tables, Sandbox)...) }
func FuzzToss(f *testing.F)  { fuzz(f, Options{}, TossSettlements, TossTransactions) }
func FuzzCamt(f *testing.F)  { fuzz(f, Options{Format: string(Camt053)}, Camt053) }
func FuzzMT940(f *testing.F) { fuzz(f, Options{Format: string(MT940)}, MT940) }
func FuzzBAI2(f *testing.F)  { fuzz(f, Options{Format: string(BAI2)}, BAI2) }
func FuzzVSS(f *testing.F)   { fuzz(f, Options{Format: string(VisaVSS110)}, VisaVSS110) }

func FuzzWorkbook(f *testing.F) {
	f.Add(workbook(f, fixture(f, StripeItemized), "March"))
	fuzz(f, Options{})
}

func FuzzSheet(f *testing.F) {
	f.Add(someStrings, someRows)
	f.Fuzz(func(t *testing.T, shared, rows string) { checkAnyInput(t, packed(t, "", shared, rows), noted) })
}

func FuzzDateAndAmount(f *testing.F) {
	f.Add("2026-01-31T18:00:00.5+09:00", "($1,234.50)")
	f.Add("31 Jan 26 6:00 PM CET", "1.234,5 €")
	f.Add("46053.75", ".5DB")
	f.Fuzz(func(t *testing.T, date, amount string) {
		checkAnyInput(t, ledger(date+";"+amount), ledgerOptions("EUR"))
	})
}
