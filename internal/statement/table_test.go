package statement_test

import (
	"encoding/csv"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/semel/semel/internal/money"
	. "github.com/semel/semel/internal/statement"
)

var tables = []Format{StripeItemized, StripeBalanceHistory, AdyenSettlement, SquareTransactions}

func parse(t testing.TB, content string) [][]string {
	records, err := csv.NewReader(strings.NewReader(content)).ReadAll()
	require.NoError(t, err)
	return records
}

// resave writes a table again with another separator, after a change to each cell below the header.
func resave(t *testing.T, content string, separator rune, change func(string) string) string {
	records := parse(t, content)
	for _, record := range records[1:] {
		for i := range record {
			record[i] = change(record[i])
		}
	}
	var out strings.Builder
	writer := csv.NewWriter(&out)
	writer.Comma = separator
	require.NoError(t, writer.WriteAll(records))
	return out.String()
}

// requireSame compares what two files say, apart from where they say it.
func requireSame(t *testing.T, clean, saved string) {
	t.Helper()
	want, wantSummary := read(t, clean, Options{})
	got, gotSummary := read(t, saved, Options{})
	require.Equal(t, wantSummary, gotSummary)
	for i := range want {
		got[i].Number = want[i].Number
	}
	require.Equal(t, want, got)
}

func TestATableAsPeopleSaveItReadsTheSame(t *testing.T) {
	amount, day := regexp.MustCompile(`^[-($]*[\d,]+\.\d\d\)?$`), regexp.MustCompile(`^(\d{4})-(\d\d)-(\d\d)`)
	unchanged := func(cell string) string { return cell }
	for _, format := range tables {
		clean := fixture(t, format)
		header, body, _ := strings.Cut(clean, "\n")
		first, rest, _ := strings.Cut(body, "\n")
		for name, saved := range map[string]string{
			"tabs":        resave(t, clean, '\t', unchanged),
			"padded":      resave(t, clean, '|', func(cell string) string { return " " + cell + "\u00a0" }),
			"sep line":    "sep=;\n" + resave(t, clean, ';', unchanged),
			"capitals":    strings.ToUpper(header) + "\n" + body,
			"title":       "The \"March\" report\n\nExported,today\n" + clean,
			"empty row":   header + "\n" + first + "\n\n,,,\n" + rest + ",,,\n",
			"totals":      clean + "Total:,,,,,9.99\n",
			"joined":      header + "\n" + first + "\n" + header + "\n" + rest,
			"day first":   resave(t, clean, ',', func(cell string) string { return day.ReplaceAllString(cell, "$3.$2.$1") }),
			"month first": resave(t, clean, ',', func(cell string) string { return day.ReplaceAllString(cell, "$2/$3/$1") }),
			"decimal commas": resave(t, clean, ';', func(cell string) string {
				return amount.ReplaceAllStringFunc(cell, strings.NewReplacer(".", ",", ",", ".").Replace)
			}),
		} {
			t.Run(string(format)+"/"+name, func(t *testing.T) { requireSame(t, clean, saved) })
		}
	}
}

func TestLineEndsAndByteOrderMarksChangeNothing(t *testing.T) {
	for format := range fixtures {
		clean := fixture(t, format)
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.Replace(clean, "UTF-8", "UTF-16", 1))
		require.NoError(t, err)
		want, _ := read(t, clean, Options{})
		for _, saved := range []string{"\uFEFF" + clean, utf16, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r")} {
			got, _ := read(t, saved, Options{})
			require.Equal(t, want, got, format)
		}
	}
}

func TestAnotherEncodingIsDeclaredOrGiven(t *testing.T) {
	encode := func(text string) string {
		encoded, err := charmap.Windows1252.NewEncoder().String(text)
		require.NoError(t, err)
		return encoded
	}
	requireSame(t, fixture(t, Camt053), encode(edit(t, fixture(t, Camt053), "UTF-8", "ISO-8859-1")))

	pounds := encode(strings.ReplaceAll(fixture(t, SquareTransactions), "$", "£"))
	requireFault(t, pounds, Options{}, 2, "--encoding")
	lines, _ := read(t, pounds, Options{Encoding: "windows-1252"})
	require.EqualValues(t, "GBP", lines[0].Currency)
}

// ledger is a table with one date and one amount in each row.
func ledger(rows ...string) string { return "Day;Amount\n" + strings.Join(rows, "\n") + "\n" }

func ledgerOptions(currency string) Options {
	return Options{Currency: currency, Columns: []string{"date=Day", "net=Amount"}}
}

func TestADateThatCanBeReadTwoWaysIsNeverGuessed(t *testing.T) {
	options := ledgerOptions("EUR")
	unclear := ledger("05/05/2026;1", "03/04/2026;1")
	requireFault(t, unclear, options, 3, `"03/04/2026" in column "Day" could be read more than one way; set --date-order`)
	requireFault(t, ledger("03/04/2026;1", "13/04/2026;1", "04/13/2026;1"), options, 2, "--date-order")
	requireFault(t, ledger("13/04/26;1"), options, 2, "--date-order")

	lines, _ := read(t, unclear+"04/13/2026;1\n", options)
	require.Equal(t, "2026-03-04 00:00:00", utc(lines[1]), "a later row settles it")

	summary, err := Read(t.Context(), strings.NewReader(unclear), options, nil)
	require.NoError(t, err, "totals need no dates")
	require.Equal(t, []Total{total("EUR", 2, 200, 0)}, summary.Totals)
	require.Len(t, summary.Warnings, 1)

	options.DateOrder = "dmy"
	lines, _ = read(t, unclear, options)
	require.Equal(t, "2026-04-03 00:00:00", utc(lines[1]))
	requireFault(t, ledger("04/13/2026;1"), options, 2, "in the order given")
}

func TestARowWithoutADateIsNeverCounted(t *testing.T) {
	_, err := Read(t.Context(), strings.NewReader(ledger("2026-01-31;1", ";1")), ledgerOptions("EUR"), nil)
	require.ErrorContains(t, err, "line 3")

	lines, summary := read(t, ledger("2026-01-31;1", "Total for January;1", "End of report"), ledgerOptions("EUR"))
	require.Len(t, lines, 1)
	require.Len(t, summary.Warnings, 2)
}

func TestDatesAsPeopleWriteThem(t *testing.T) {
	for _, text := range []string{
		"2026-01-31T18:00:00Z", "2026-02-01T03:00:00.000+09:00", "2026-01-31 13:00 -0500", "2026/1/31 18:00", "1/31/26 6:00 PM",
		"31 Jan 2026 18:00:00", "January 31, 2026, 6:00 pm", "31-JAN-26 18:00", "20260131 18:00", "46053.75", "1769882400",
		"2026. 1. 31. 18:00",
	} {
		lines, _ := read(t, ledger(text+";1"), ledgerOptions("EUR"))
		require.Equal(t, "2026-01-31 18:00:00", utc(lines[0]), text)
	}
	for _, text := range []string{"", "soon", "12345", "2026-13-01", "2026-01-31 25:00", "2026-01-31 13:00 PM"} {
		requireFault(t, ledger(text+";1"), ledgerOptions("EUR"), 2, "is not a date")
	}
}

func TestAmountsAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]int64{
		"25": 2500, ".11": 11, "26.2": 2620, "01.00": 100, "107,": 10700, "0.850": 85, "1234.500": 123450, "+3": 300,
		"1,234.50": 123450, "1.234,5": 123450, "1 234,50 €": 123450, "1'234.50": 123450, "12,34,567.00": 123456700,
		"1.234.567": 123456700, "(€33.62)": -3362, "−7,00": -700, "7.00-": -700, "EUR -7": -700, "7.00 DR": -700, "€ -": 0, "-": 0,
		"１２．５": 1250, "1.2050E+02": 12050, "-5.0000E-01": -50,
	} {
		lines, _ := read(t, ledger("2026-01-31;"+text), ledgerOptions("EUR"))
		require.Equal(t, want, lines[0].Net, text)
	}
	for _, text := range []string{"1,2,3", "12 34", "1.2.3,4", "--1", "(-1)", "(1", "1e3", "NaN", ".", "5%", "1-2", "about 5", "1,23.45"} {
		requireFault(t, ledger("2026-01-31;"+text), ledgerOptions("EUR"), 2, "is not an amount")
	}
}

func TestAnAmountThatCanBeReadTwoWaysIsNeverGuessed(t *testing.T) {
	unclear := ledger("2026-01-31;8.850")
	requireFault(t, unclear, ledgerOptions("EUR"), 2, "--decimal")
	requireFault(t, unclear+"2026-01-31;1,50\n2026-01-31;1.50\n", ledgerOptions("EUR"), 2, "--decimal")
	for later, want := range map[string]int64{"1.50": 885, "1,50": 885000} {
		lines, _ := read(t, unclear+"2026-01-31;"+later, ledgerOptions("EUR"))
		require.Equal(t, want, lines[0].Net)
	}
	lines, _ := read(t, ledger("2026-01-31;12,000"), ledgerOptions("KRW"))
	require.EqualValues(t, 12000, lines[0].Net)

	options := ledgerOptions("EUR")
	options.Decimal = "comma"
	lines, _ = read(t, unclear, options)
	require.EqualValues(t, 885000, lines[0].Net)
	requireFault(t, ledger("2026-01-31;8.85"), options, 2, "is not an amount")
}

func TestAnAmountIsReadExactlyOrRefused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := money.Money{
			Amount:   rapid.Int64Range(-money.MaxAmount, money.MaxAmount).Draw(t, "amount"),
			Currency: rapid.SampledFrom([]money.Currency{"EUR", "JPY", "KWD"}).Draw(t, "currency"),
		}
		marks := rapid.SampledFrom([]string{".,", ",.", ", ", ".'"}).Draw(t, "marks")
		whole, fraction, _ := strings.Cut(want.Decimal(), ".")
		if rapid.Bool().Draw(t, "grouped") {
			for at := len(whole) - 3; at > 0 && whole[at-1] != '-'; at -= 3 {
				whole = whole[:at] + marks[1:] + whole[at:]
			}
		}
		lines, _, err := tryRead(ledger("2026-01-31;"+strings.TrimSuffix(whole+marks[:1]+fraction, marks[:1])), ledgerOptions(string(want.Currency)))
		if err != nil {
			require.ErrorContains(t, err, "--decimal")
			require.EqualValues(t, "KWD", want.Currency, "only three decimals look like a group")
			return
		}
		require.Equal(t, want.Amount, lines[0].Net)
	})
}

func TestAnyTableIsReadByItsMapping(t *testing.T) {
	lines, summary := read(t, "When,Kind,Ref,Gross,Charge,Net,Ccy\n"+
		"2026-01-31,Sale,"+reference+",10.00,-0.50,9.50,usd\n2026-01-31,Refund,A-1,-4.00,0,-4.00,usd\n",
		Options{Columns: []string{"date=when", "type=Kind", "reference=Ref", "gross=Gross", "fee=Charge", "net=Net", "currency=Ccy"}})
	require.Equal(t, Summary{Format: Mapped, Totals: []Total{total("USD", 2, 950, 400)}, Warnings: []string{}}, summary)
	require.Equal(t, []Kind{Charge, Refund}, each(lines, func(l Line) Kind { return l.Kind }))
	require.Equal(t, []string{reference, "A-1"}, []string{lines[0].Reference, lines[1].OrderID})
	require.EqualValues(t, 50, lines[0].Fee)

	bank := Options{Currency: "EUR", Level: "bank", Columns: []string{"date=Day", "credit=In", "debit=Out"}}
	lines, _ = read(t, "Day,In,Out\n2026-01-31,5,\n2026-01-31,,2\n2026-01-31,,-3\n", bank)
	require.Equal(t, []int64{500, -200, -300}, nets(lines))
	requireFault(t, "Day,In,Aus\n", bank, 1, `no column "Out"`)

	bank.Columns = []string{"date=Day", "net=Sum", "direction=Side"}
	lines, _ = read(t, "Day,Sum,Side\n2026-01-31,5,CR\n2026-01-31,2,Debit\n2026-01-31,-3,D\n", bank)
	require.Equal(t, []int64{500, -200, -300}, nets(lines))
	requireFault(t, "Day,Sum,Side\n2026-01-31,5,?\n", bank, 2, "neither credit nor debit")
}

func TestAMappingCanAddToAKnownFormat(t *testing.T) {
	lines, summary := read(t, fixture(t, StripeItemized), Options{Columns: []string{"order_id=description"}})
	require.Equal(t, StripeItemized, summary.Format)
	require.Equal(t, "Tea", lines[4].OrderID)
}
