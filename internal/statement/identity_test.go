package statement_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/semel/semel/internal/statement"
)

func TestARowHasOneKeyInBothOfStripesReports(t *testing.T) {
	itemized, _ := read(t, fixture(t, StripeItemized), Options{})
	history, _ := read(t, fixture(t, StripeBalanceHistory), Options{})
	require.Equal(t, itemized[0].Key, history[3].Key)
	require.NotEqual(t, itemized[0].Key, history[2].Key)
}

func TestARepeatedIDIsReportedAsADuplicate(t *testing.T) {
	lines, summary := read(t, edit(t, fixture(t, StripeItemized), "txn_3", "txn_1"), Options{})
	require.Equal(t, []int{0, 0, 1, 0, 0}, each(lines, func(l Line) int { return l.Repeat }))
	require.Equal(t, lines[0].Key, lines[2].Key)
	require.Equal(t, []string{`line 4: the id "txn_1" is also on an earlier line`}, summary.Warnings)
}

func TestIdenticalRowsWithoutAnIDBothCountAndKeepTheirKeys(t *testing.T) {
	options := Options{Currency: "EUR", Level: "bank", Columns: []string{"date=Day", "net=Amount", "text=Note"}}
	const coffee = "2026-03-02,-3.20,Coffee\n"
	first, _ := read(t, "Day,Amount,Note\n2026-03-01,9.00,Sale\n"+coffee+coffee, options)
	second, _ := read(t, "Day,Amount,Note\n"+coffee+coffee+coffee, options)
	require.NotEqual(t, first[1].Key, first[2].Key)
	require.Zero(t, first[2].Repeat)
	require.Equal(t, keys(first[1:]), keys(second[:2]))
	require.NotContains(t, keys(first), second[2].Key)

	options.Account = "savings"
	elsewhere, _ := read(t, "Day,Amount,Note\n"+coffee, options)
	require.NotContains(t, keys(first), elsewhere[0].Key)
}

func TestAKeySurvivesALaterPayoutAndAnotherZone(t *testing.T) {
	before, _ := read(t, strings.ReplaceAll(fixture(t, SquareTransactions), "D1,2026-07-06", ","), Options{})
	after, _ := read(t, fixture(t, SquareTransactions), Options{})
	require.Equal(t, keys(before), keys(after))

	for _, format := range []Format{AdyenSettlement, MT940, Camt053, BAI2, VisaVSS110} {
		plain, _ := read(t, fixture(t, format), Options{})
		zoned, _ := read(t, fixture(t, format), Options{TimeZone: "Asia/Seoul"})
		require.Equal(t, keys(plain), keys(zoned), format)
	}
}

func TestBankEntriesWithoutAReferenceCountOnceAcrossOverlappingStatements(t *testing.T) {
	statement := func(number, opening, entries string) []Line {
		lines, _ := read(t, ":20:X\n:25:1\n:28C:"+number+"\n:60F:C260301EUR"+opening+"\n"+entries, Options{})
		return lines
	}
	const monday, tuesday = ":61:260302C10,NTRFNONREF\n:86:Rent\n", ":61:260303C10,NTRFNONREF\n:86:Rent\n"
	week, day := statement("9", "100,", monday+tuesday), statement("44", "110,", tuesday)
	require.Equal(t, week[1].Key, day[0].Key)

	laterThatDay := statement("45", "120,", tuesday)
	require.NotEqual(t, day[0].Key, laterThatDay[0].Key)

	week, _ = read(t, ":20:X\n:25:1\n"+monday+tuesday, Options{Currency: "EUR"})
	day, _ = read(t, ":20:X\n:25:1\n"+tuesday, Options{Currency: "EUR"})
	require.Equal(t, week[1].Key, day[0].Key, "without balances")
}
