package statement_test

import (
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/money"
	. "github.com/semel/semel/internal/statement"
)

const (
	reference       = "sm041061050r3gg28a1c60t3gf208h44rm2mb1e"
	refundOperation = "so50mjmasc5mq2yc1h68sk8d9p6w"
	chargeOperation = "so7gykwft085146h258s3mgjaa9c"
)

func fixture(t testing.TB, format Format) string {
	paths, _ := filepath.Glob("testdata/" + string(format) + ".*")
	require.Len(t, paths, 1)
	content, err := os.ReadFile(paths[0])
	require.NoError(t, err)
	return string(content)
}

func tryRead(content string, options Options) ([]Line, Summary, error) {
	var lines []Line
	summary, err := Read(context.Background(), strings.NewReader(content), options, func(line Line) error {
		lines = append(lines, line)
		return nil
	})
	return lines, summary, err
}

func read(t testing.TB, content string, options Options) ([]Line, Summary) {
	t.Helper()
	lines, summary, err := tryRead(content, options)
	require.NoError(t, err)
	return lines, summary
}

func requireFault(t *testing.T, content string, options Options, line int, cause string) {
	t.Helper()
	_, _, err := tryRead(content, options)
	var fault *Error
	require.ErrorAs(t, err, &fault)
	require.Contains(t, fault.Cause, cause)
	require.Equal(t, line, fault.Line, fault.Cause)
}

// edit fails if there is nothing to replace, so that no test passes on an unchanged fixture.
func edit(t *testing.T, content, old, replacement string) string {
	t.Helper()
	require.Contains(t, content, old)
	return strings.Replace(content, old, replacement, 1)
}

func each[Value any](lines []Line, get func(Line) Value) []Value {
	values := make([]Value, len(lines))
	for i, line := range lines {
		values[i] = get(line)
	}
	return values
}

func keys(lines []Line) []Key   { return each(lines, func(l Line) Key { return l.Key }) }
func nets(lines []Line) []int64 { return each(lines, func(l Line) int64 { return l.Net }) }
func utc(line Line) string      { return line.Time.UTC().Format(time.DateTime) }

func total(currency money.Currency, entries int, credit, debit int64) Total {
	return Total{Currency: currency, Entries: entries, Credit: credit, Debit: debit}
}

var fixtures = map[Format]struct {
	totals []Total
	kinds  []Kind
}{
	StripeItemized:       {[]Total{total("JPY", 1, 4627, 0), total("USD", 4, 121345, 121345)}, []Kind{Charge, Refund, Dispute, Payout, Charge}},
	StripeBalanceHistory: {[]Total{total("USD", 4, 121345, 74471)}, []Kind{Payout, Dispute, Refund, Charge}},
	AdyenSettlement:      {[]Total{total("EUR", 5, 22840, 22840)}, []Kind{Charge, Charge, Refund, Fee, Payout}},
	SquareTransactions:   {[]Total{total("USD", 4, 108976, 8000)}, []Kind{Charge, NoMoney, Charge, Refund}},
	Sandbox:              {[]Total{total("KWD", 3, 12125, 12125)}, []Kind{Charge, Refund, Payout}},
	TossSettlements:      {[]Total{total("KRW", 2, 48350, 9670)}, []Kind{Charge, Refund}},
	TossTransactions:     {[]Total{total("KRW", 3, 60000, 0)}, []Kind{NoMoney, Charge, Refund}},
	Camt053:              {[]Total{total("EUR", 3, 20300, 6250)}, []Kind{Other, Other, Fee}},
	MT940:                {[]Total{total("EUR", 4, 21000, 4200)}, []Kind{Other, Other, Other, Fee}},
	BAI2:                 {[]Total{total("JPY", 1, 4627, 0), total("USD", 2, 106845, 2500)}, []Kind{Other, Fee, Other}},
	VisaVSS110:           {[]Total{total("USD", 3, 5231825, 203500)}, []Kind{Other, Fee, Fee}},
}

var unsaid = map[Format]Options{SquareTransactions: {Currency: "USD"}}

func TestEveryFormatIsRecognisedAndAddedUp(t *testing.T) {
	for format, want := range fixtures {
		t.Run(string(format), func(t *testing.T) {
			lines, summary := read(t, fixture(t, format), unsaid[format])
			require.Equal(t, Summary{Format: format, Totals: want.totals, Warnings: []string{}}, summary)
			require.Equal(t, want.kinds, each(lines, func(l Line) Kind { return l.Kind }))

			named, _ := read(t, fixture(t, format), Options{Format: string(format)})
			require.Equal(t, keys(lines), keys(named))
		})
	}
}

func TestStripeLinesCarryEveryReference(t *testing.T) {
	lines, _ := read(t, fixture(t, StripeItemized), Options{})
	require.Equal(t, Line{
		Number: 2, Format: StripeItemized, Level: Processor, Kind: Charge, Type: "charge", Key: lines[0].Key, Series: lines[0].Series, ID: "txn_1",
		Currency: "USD", Gross: 125000, Fee: 3655, Net: 121345, Original: money.Money{Amount: 115000, Currency: "EUR"},
		Time: time.Date(2026, 3, 2, 9, 15, 0, 0, time.UTC), Reference: reference, Operation: chargeOperation,
		PaymentID: "pi_1", ChargeID: "ch_1", Payout: "po_1", PayoutDate: time.Date(2026, 3, 20, 0, 0, 0, 0, time.UTC),
		Text: "Desk, oak",
	}, lines[0])
	require.Equal(t, refundOperation, lines[1].Operation, "not the one in the payment's metadata")
	require.Equal(t, "re_1", lines[1].OperationID)
	require.Equal(t, money.Money{Amount: -4600, Currency: "EUR"}, lines[1].Paid())
	require.Equal(t, "po_1", lines[3].Payout)
	require.Equal(t, money.Money{Amount: 4800, Currency: "JPY"}, lines[4].Paid())
}

func TestAdyenLines(t *testing.T) {
	lines, _ := read(t, fixture(t, AdyenSettlement), Options{})
	require.Equal(t, []string{reference, "", "PSP1", "ShopEU/41"}, []string{lines[0].Reference, lines[0].OrderID, lines[0].PaymentID, lines[0].Payout})
	require.EqualValues(t, 110, lines[0].Fee)
	require.Equal(t, "2026-06-15 08:00:00", utc(lines[0]), "CET in June is summer time")
	require.Equal(t, "1007.0", lines[1].OrderID)
	require.Equal(t, money.Money{Amount: 5000, Currency: "JPY"}, lines[1].Paid())
	require.EqualValues(t, 3000, lines[1].Gross)
	require.Equal(t, []string{refundOperation, "MOD3"}, []string{lines[2].Operation, lines[2].OperationID})
	require.Zero(t, lines[3].Original, "a fee's gross currency means nothing")
	require.Equal(t, []string{"TX5550001XT"}, lines[4].References)
}

func TestTheHourThatComesTwiceIsToldApartByItsAbbreviation(t *testing.T) {
	content := edit(t, fixture(t, AdyenSettlement), "2026-06-15 10:00:00,CET", "2026-10-25 02:30:00,CET")
	lines, _ := read(t, edit(t, content, "2026-06-15 11:00:00,CEST", "2026-10-25 02:30:00,CEST"), Options{})
	require.Equal(t, []string{"2026-10-25 01:30:00", "2026-10-25 00:30:00"}, each(lines[:2], utc))
}

func TestATimeWithoutAZoneSaysSoUntilOneIsGiven(t *testing.T) {
	content := edit(t, fixture(t, StripeItemized), "created_utc", "created")
	lines, _ := read(t, content, Options{})
	require.True(t, lines[0].ZoneUnknown)

	lines, _ = read(t, content, Options{TimeZone: "America/New_York"})
	require.False(t, lines[0].ZoneUnknown)
	require.Equal(t, []string{"2026-03-04 22:40:00", "2026-03-17 10:00:00"}, each(lines[1:3], utc), "clocks change in between")

	lines, _ = read(t, fixture(t, StripeItemized), Options{TimeZone: "America/New_York"})
	require.Equal(t, "2026-03-02 09:15:00", utc(lines[0]), "the header says UTC")
}

func TestSquareLeavesCashOutOfTheLineButNotOutOfTheTotals(t *testing.T) {
	lines, _ := read(t, fixture(t, SquareTransactions), Options{})
	require.Equal(t, []int64{108000, 3162, 104838}, []int64{lines[0].Gross, lines[0].Fee, lines[0].Net})
	require.Equal(t, []string{reference, "2026-07-04 04:30:00"}, []string{lines[0].Reference, utc(lines[0])})
	require.Equal(t, []int64{2000, 1938}, []int64{lines[2].Gross, lines[2].Net})
	require.NotEqual(t, lines[0].Key, lines[3].Key, "a refund repeats the sale's ids")

	lines, _ = read(t, fixture(t, SquareTransactions), Options{Currency: "cad"})
	require.EqualValues(t, "CAD", lines[0].Currency)
	lines, _ = read(t, strings.ReplaceAll(fixture(t, SquareTransactions), "$", "£"), Options{})
	require.EqualValues(t, "GBP", lines[0].Currency)
	lines, _ = read(t, strings.ReplaceAll(fixture(t, SquareTransactions), "Central Time (US & Canada)", "Sydney"), Options{})
	require.EqualValues(t, "AUD", lines[0].Currency)
	requireFault(t, strings.ReplaceAll(fixture(t, SquareTransactions), "$", ""), Options{}, 2, "--currency")
}

func TestAnImportNeverGuessesWhichDollarSquareMeans(t *testing.T) {
	file := fixture(t, SquareTransactions)
	_, summary := read(t, file, Options{})
	require.Contains(t, summary.Warnings[0], "could be CAD")
	for want, kept := range map[money.Currency][]money.Currency{"CAD": {"CAD", "EUR"}, "AUD": {"AUD"}, "": {"USD", "CAD"}} {
		summary, err := ReadFor(t.Context(), func(Format) ([]money.Currency, error) { return kept, nil }, strings.NewReader(file), Options{}, nil)
		if want == "" {
			require.ErrorContains(t, err, "line 2: $ could be USD, CAD or AUD")
			continue
		}
		require.NoError(t, err)
		require.Equal(t, Summary{Format: SquareTransactions, Totals: []Total{total(want, 4, 108976, 8000)}, Warnings: []string{}}, summary)
	}
}

func TestAnEntityThatRollsUpIntoAnotherCountsOnce(t *testing.T) {
	report := func(entity, parent, day string) string {
		return strings.NewReplacer("1000000001", entity, "09MAR", day+"MAR", " SETTLEMENT CURRENCY", " ROLLUP TO: "+parent+" X\n SETTLEMENT CURRENCY").
			Replace(fixture(t, VisaVSS110))
	}
	lines, summary := read(t, report("1", "2", "09")+report("3", "3", "09")+report("2", "3", "09")+report("1", "2", "10"), Options{})
	require.Equal(t, []string{"3", "3", "3", "1", "1", "1"}, each(lines, func(l Line) string { return l.Account }))
	require.Equal(t, []Total{total("USD", 6, 2*5231825, 2*203500)}, summary.Totals)
}

func TestXMLIsReadAsTheStandardSays(t *testing.T) {
	lines, _ := read(t, edit(t, fixture(t, Camt053), "Café", "A &amp; B<!-- </x> --> <![CDATA[<&>]]> &#233;"), Options{})
	require.Equal(t, "A & B <&> é payout", lines[0].Text)
	requireFault(t, edit(t, fixture(t, Camt053), "Café", "<b>"), Options{}, 12, "closes no open element")
	requireFault(t, edit(t, fixture(t, Camt053), "Café", "&nbsp;"), Options{}, 12, "not valid XML")
}

func TestTossLines(t *testing.T) {
	settled, _ := read(t, fixture(t, TossSettlements), Options{})
	require.Equal(t, []int{2, 7}, each(settled, func(l Line) int { return l.Number }))
	require.Equal(t, []int64{1650, -330}, each(settled, func(l Line) int64 { return l.Fee }))
	require.Equal(t, []string{"2026-04-30 15:10:00", "2026-05-02 06:00:00"}, each(settled, utc))
	require.Equal(t, []string{reference, refundOperation, "shop/2026-05-08"}, []string{settled[1].Reference, settled[1].Operation, settled[1].Payout})

	listed, _ := read(t, fixture(t, TossTransactions), Options{})
	require.Equal(t, []int64{0, 50000, -10000}, nets(listed))
	require.True(t, listed[1].Unsettled)
	require.NotEqual(t, settled[0].Key, listed[1].Key, "the settlement brings the fee")

	pages, _ := read(t, fixture(t, TossSettlements)+"[]", Options{})
	require.Equal(t, settled, pages)
}

func TestBankLines(t *testing.T) {
	references := func(l Line) string { return strings.Join(l.References, " ") }

	camt, _ := read(t, fixture(t, Camt053), Options{})
	require.Equal(t, []int64{20300, -6000, -250}, nets(camt), "a batch is one entry, and a reversal keeps its sign")
	require.Equal(t, []string{"TX5550001XT B-1", "DD-2", ""}, each(camt, references))
	require.Equal(t, []string{"2026-06-17 22:00:00", "2026-06-18 12:00:00", "2026-06-18 00:00:00"}, each(camt, utc))
	require.Equal(t, []string{"NL00BANK0000000001", "Café payout"}, []string{camt[0].Account, camt[0].Text})

	mt, _ := read(t, fixture(t, MT940), Options{})
	require.Equal(t, []int64{20300, -4050, 700, -150}, nets(mt))
	require.Equal(t, []string{"TX5550001XT B-1", "", "INV-9", ""}, each(mt, references))
	require.Equal(t, "2026-01-02 00:00:00", utc(mt[0]), "the entry date is in the year after the value date")
	require.Equal(t, "2026-02-28 00:00:00", utc(mt[3]))
	require.Contains(t, mt[0].Text, "Auszahlung")
	require.Contains(t, mt[1].Text, ":20:33 by the sender")
	require.Empty(t, mt[3].Text)

	bai, _ := read(t, fixture(t, BAI2), Options{})
	require.Equal(t, []string{"po_1 BR1", "BR2", ""}, each(bai, references))
	require.Equal(t, "STRIPE/TRANSFER, weekly ST-A1 03/16", bai[0].Text)
	require.Equal(t, Bank, bai[0].Level)
	require.True(t, bai[0].DateOnly)
}

func TestAFileThatFailsItsOwnTotalsIsReadWithAWarning(t *testing.T) {
	for _, c := range []struct {
		format            Format
		old, new, warning string
	}{
		{StripeItemized, "36.55", "36.56", "line 2: gross 1250.00 USD less fee 36.56 USD"},
		{SquareTransactions, "-$31.62", "-$31.00", "line 2: gross"},
		{TossSettlements, "-330", "-331", "line 7: gross"},
		{AdyenSettlement, "203.00", "202.00", `"ShopEU/41" nets to 1.00 EUR`},
		{AdyenSettlement, "0.60", "0.70", "line 2: gross"},
		{Camt053, "40.50", "40.00", "off by 0.50 EUR"},
		{Camt053, "<Ntry>", "<TxsSummry><TtlNtries><NbOfNtries>4</NbOfNtries></TtlNtries></TxsSummry><Ntry>", "counts 4 entries"},
		{Camt053, "BOOK", "PDNG", "is in no total"},
		{MT940, "EUR1168,", "EUR1169,", "line 20: the closing balance is 1169.00 EUR"},
		{MT940, ":62F:C260228EUR1168,\n", "", "cut short"},
		{BAI2, "49,4627,3", "49,4628,3", "line 10: the account's control total"},
		{BAI2, "1,13/", "1,14/", "counts 14 records, but it has 13"},
		{BAI2, "010,-5000,,,015,99345", "010,-5001,,,015,99346", "off by -0.02 USD"},
		{BAI2, "99,315162,1,13/", "", "cut short"},
		{BAI2, "BANK,1,260320", "BANK,4,260320", "a test"},
		{VisaVSS110, "766.25DB", "766.25CR", "line 9: the total is 766.25 USD"},
		{VisaVSS110, "18.25         784.50", "19.25 785.50", "line 13: the net settlement"},
	} {
		t.Run(string(c.format)+"/"+c.warning, func(t *testing.T) {
			lines, summary := read(t, edit(t, fixture(t, c.format), c.old, c.new), unsaid[c.format])
			require.Len(t, lines, len(fixtures[c.format].kinds))
			require.NotEmpty(t, summary.Warnings)
			require.Contains(t, summary.Warnings[0], c.warning)
		})
	}
}

func TestBadInputNamesItsLineAndCause(t *testing.T) {
	for _, c := range []struct {
		format   Format
		old, new string
		line     int
		cause    string
	}{
		{StripeItemized, "-95.00", "n/a", 4, `"n/a" in column "net" is not an amount`},
		{StripeItemized, "-95.00", "-9.5E+01", 4, "may have been rounded"},
		{StripeItemized, "-95.00", "", 4, "is missing"},
		{StripeItemized, "-95.00", "-95.0001", 4, "more decimals than USD"},
		{StripeItemized, "-95.00", "-€95.00", 4, "is not in USD"},
		{StripeItemized, "-95.00", "99999999999999999999", 4, "too large"},
		{StripeItemized, "-1068.45,0.00", "-1,068.45,0.00", 5, "has 18 cells"},
		{StripeItemized, ",173,4627,charge,ch_3,pi_3,Tea,4800,jpy,,,,,", ",17", 6, "has 5 cells"},
		{StripeItemized, "Scratch", `"Scratch`, 3, "not valid CSV"},
		{StripeItemized, "USD", "USX", 4, "ISO 4217"},
		{StripeItemized, "2026-03-17", "2026-02-30", 4, "is not a date"},
		{StripeItemized, ",currency,", ",money,", 1, `no column "currency"`},
		{StripeItemized, "description", "net", 1, "two columns"},
		{AdyenSettlement, "PSP2", "8.81523E+15", 3, "rounded by a spreadsheet"},
		{TossSettlements, "48350", "483.5", 2, "more decimals than KRW"},
		{TossSettlements, `"TK2",`, `"TK2"`, 8, "not valid JSON"},
		{TossSettlements, "  }\n]", "  }", 13, "not valid JSON"},
		{TossSettlements, `"pk1"`, "1", 2, "/paymentKey"},
		{Camt053, "<CdtDbtInd>DBIT</CdtDbtInd><Rvsl", "<Rvsl", 14, "neither CRDT nor DBIT"},
		{Camt053, "203.000", "203.001", 8, "more decimals"},
		{Camt053, "</Stmt></BkToCstmrStmt></Document>", "", 27, "not valid XML"},
		{Camt053, "<BkToCstmrStmt>", "<BkToCstmrAcctRpt>", 2, "camt.052"},
		{MT940, "RC40,5", "X40,5", 9, "is not an entry"},
		{MT940, "RC40,5", "RC40,5,0", 9, "is not an entry"},
		{MT940, ":60F:C251230EUR1000,\n", "", 5, "--currency"},
		{MT940, ":60F:C251230EUR1000,", ":34F:EUR0,", 5, "MT942"},
		{BAI2, "165,106845", "165,1068.45", 5, "minor units"},
		{BAI2, "03,000222,JPY/\n", "", 8, "outside any account"},
		{VisaVSS110, "18.25         784.50", "784.50", 9, "a credit, a debit and a total"},
	} {
		t.Run(string(c.format)+"/"+c.cause, func(t *testing.T) {
			requireFault(t, edit(t, fixture(t, c.format), c.old, c.new), Options{}, c.line, c.cause)
		})
	}
	for content, cause := range map[string]string{
		" \n": "empty", "%PDF-1.7": "PDF", "a,b\n1,2\n": "--column", "<html/>": "not a camt.053", "PK\x03\x04": "damaged",
	} {
		requireFault(t, content, Options{}, 0, cause)
	}
}

func TestAnOldStatementMayBeInAWithdrawnCurrency(t *testing.T) {
	_, summary := read(t, strings.ReplaceAll(fixture(t, MT940), "EUR", "DEM"), Options{})
	require.Equal(t, []Total{total("DEM", 4, 21000, 4200)}, summary.Totals)
}

func TestBadOptionsAreRefused(t *testing.T) {
	for cause, options := range map[string]Options{
		"not one of": {Format: "swift"}, "IANA": {TimeZone: "Local"}, "ISO 4217": {Currency: "$"}, "dmy": {DateOrder: "us"},
		"point or comma": {Decimal: "dot"}, "windows-1252": {Encoding: "ansi"}, "bank": {Level: "shop"},
		"FIELD=HEADER": {Columns: []string{"amount=Amount"}}, "not in the format": {Format: "adyen-settlement"},
	} {
		requireFault(t, "a,b\n", options, 0, cause)
	}
}

func TestNoCardNumberReachesAMessage(t *testing.T) {
	_, _, err := tryRead(edit(t, fixture(t, StripeItemized), "USD", "4242 4242 4242 4242"), Options{})
	require.ErrorContains(t, err, `"…4242"`)
}

func TestOversizedInputIsRefused(t *testing.T) {
	long := strings.Repeat("x", 2<<20)
	requireFault(t, edit(t, fixture(t, StripeItemized), "Scratch", long), Options{}, 3, "longer than")
	requireFault(t, edit(t, fixture(t, TossSettlements), "TK2", long), Options{}, 8, "longer than")
	requireFault(t, edit(t, fixture(t, Camt053), "Café", long), Options{}, 12, "longer than")
	requireFault(t, edit(t, fixture(t, MT940), "Thank", long), Options{}, 21, "longer than")
	requireFault(t, edit(t, fixture(t, MT940), "Thank", strings.Repeat(long[:999]+"\n", 2000)), Options{}, 21, "longer than")
	requireFault(t, edit(t, fixture(t, Camt053), "Café", strings.Repeat("<a>", 100)), Options{}, 12, "nested")
}

func TestWarningsAreBounded(t *testing.T) {
	header, rest, _ := strings.Cut(fixture(t, Sandbox), "\n")
	_, summary := read(t, header+"\n"+strings.Repeat(rest, 100), Options{})
	require.Len(t, summary.Warnings, 101)
	require.Equal(t, "and 197 more warnings", summary.Warnings[100])
}

func TestAStreamGivesTheSameAsAFile(t *testing.T) {
	_, want := read(t, fixture(t, MT940), Options{})
	got, err := Read(t.Context(), io.MultiReader(strings.NewReader(fixture(t, MT940))), Options{}, nil)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestTheCallerCanStopARead(t *testing.T) {
	enough := errors.New("enough")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for format := range fixtures {
		_, err := Read(t.Context(), strings.NewReader(fixture(t, format)), Options{}, func(Line) error { return enough })
		require.Equal(t, enough, err, format)
		_, err = Read(cancelled, strings.NewReader(fixture(t, format)), Options{}, nil)
		require.ErrorIs(t, err, context.Canceled, format)
	}
}

func TestSandboxRowsAreWrittenAsTheyAreRead(t *testing.T) {
	lines, _ := read(t, fixture(t, Sandbox), Options{})
	var written bytes.Buffer
	require.NoError(t, csv.NewWriter(&written).WriteAll(append([][]string{SandboxHeader()}, each(lines, SandboxRow)...)))
	require.Equal(t, fixture(t, Sandbox), written.String())
}
