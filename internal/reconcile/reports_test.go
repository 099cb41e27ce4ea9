package reconcile_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/statement"
)

// newMerchant turns the shop to a merchant without payments or statements.
func (s *shop) newMerchant() { s.Merchant, s.node.APIKey = s.NewMerchant(false) }

// table imports rows of a day, an amount in USD and a text that is also their type.
func (s *shop) table(level, rows string) *reconcile.Statement {
	s.T.Helper()
	return s.importFile(reconcile.File{Content: strings.NewReader("Day,Sum,Text\n" + rows), Options: statement.Options{
		Level: level, Currency: "USD", Columns: []string{"date=Day", "net=Sum", "text=Text", "type=Text"},
	}})
}

const squareHeader = "Date,Time,Time Zone,Total Collected,Fees,Net Total,Transaction ID,Payment ID,Event Type,Deposit ID,Deposit Date\n"

func squareRow(line statement.Line, deposit string) string {
	at := line.Time.UTC()
	return fmt.Sprintf("%s,UTC,$%.2f,-$%.2f,$%.2f,T%s,%[5]s,Payment,%s,%s\n", at.Format("2006-01-02,15:04:05"),
		float64(line.Gross)/100, float64(line.Fee)/100, float64(line.Gross-line.Fee)/100, line.PaymentID, deposit, at.Format(time.DateOnly))
}

func TestSquaresPayoutCountsOnceWhicheverReportsListIt(t *testing.T) {
	s := newShop(t)
	for _, order := range []string{"pull csv bank", "csv pull bank", "csv bank pull", "undeposited pull csv bank", "half pull csv bank", "pull half bank csv"} {
		for _, ours := range []int{0, 2} {
			s.newMerchant()
			lines := s.linesOf(s.pay(ours))
			now := time.Now()
			lines = append(lines, statement.Line{ID: "poe_1", Kind: statement.Charge, Time: now, PaymentID: "till-1", Currency: "USD", Gross: 500, Fee: 10},
				statement.Line{ID: "poe_2", Kind: statement.Charge, Time: now, PaymentID: "till-2", Currency: "USD", Gross: 500, Fee: 10})
			files := map[string]string{"csv": squareHeader, "undeposited": squareHeader, "half": squareHeader + squareRow(lines[0], "3ZDEPOSIT")}
			for i := range lines {
				lines[i].Payout = "po_1"
				files["csv"] += squareRow(lines[i], "3ZDEPOSIT")
				files["undeposited"] += squareRow(lines[i], "")
			}
			paid := int64(ours*971 + 980)
			files["pull"] = sandboxFile(append(lines, payout("po_1", paid, now))...)
			for step := range strings.FieldsSeq(order + " csv pull") {
				if step == "bank" {
					s.table("bank", fmt.Sprintf("%s,%.2f,SQUARE INC\n", now.UTC().Format(time.DateOnly), float64(paid)/100))
				} else {
					s.importFile(reconcile.File{Content: strings.NewReader(files[step]), Options: statement.Options{Currency: "USD"}})
				}
			}
			want := map[string]int64{"assets:bank": paid, "equity:outside": -980}
			if ours > 0 {
				want["revenues:sales"], want["expenses:fees"] = -2000, 58
			}
			require.Equal(t, want, s.balances(), "%s, %d of ours", order, ours)
			require.Empty(t, s.open(), order)
		}
	}
}

func TestWhatTwoKindsOfReportListUnderOtherIDsCountsOnce(t *testing.T) {
	s := newShop(t)
	for _, order := range [][]int{{0, 1, 2}, {2, 1, 0}, {1, 0, 2}, {1, 2, 0}} {
		s.newMerchant()
		p := s.pay(1)[0]
		at := time.Now().UTC()
		fill := strings.NewReplacer("{id}", theirs(p), "{at}", at.Format(time.DateTime), "{local}", at.Add(-5*time.Hour).Format(time.DateTime)).Replace
		reports := []func(){
			func() {
				s.reconcile(fill("balance_transaction_id,created_utc,currency,gross,fee,net,reporting_category,payment_intent_id,source_id\n" +
					"t1,{at},usd,10.00,0.29,9.71,charge,{id},\nt2,{at},usd,-2.00,0,-2.00,fee,,\nt3,{at},usd,-2.00,0,-2.00,fee,,\n" +
					"t4,{at},usd,7.00,0,7.00,charge,pi_till,\nt5,{at},usd,-12.71,0,-12.71,payout,,po_1\n"))
			},
			func() { // No ids at all, and a clock in some other zone.
				s.reconcile(fill("created,currency,gross,fee,net,reporting_category\n" +
					"{local},usd,10.00,0.29,9.71,charge\n{local},usd,-2.00,0,-2.00,fee\n{local},usd,-2.00,0,-2.00,fee\n" +
					"{local},usd,7.00,0,7.00,charge\n{local},usd,-12.71,0,-12.71,payout\n"))
			},
			func() { // Other ids, and a third fee.
				s.reconcile(fill("No,When,Kind,Payment,Sum,Cost,Cur\n"+
					"1,{at}Z,sale,{id},10.00,0.29,USD\n2,{at}Z,fee,,-2.00,0,USD\n3,{at}Z,fee,,-2.00,0,USD\n4,{at}Z,fee,,-2.00,0,USD\n"+
					"5,{at}Z,sale,pi_till,7.00,0,USD\n6,{at}Z,payout,,-12.71,0,USD\n"),
					"id=No", "date=When", "type=Kind", "payment_id=Payment", "gross=Sum", "fee=Cost", "currency=Cur")
			},
		}
		for _, n := range slices.Repeat(order, 2) {
			reports[n]()
		}
		require.Equal(t, map[string]int64{
			"revenues:sales": -1000, "expenses:fees": 629, "equity:outside": -700, "assets:payouts_in_transit": 1271, "assets:processor": -200,
		}, s.balances(), order)
		require.Empty(t, s.open(), order)
	}
}

func TestALineWithoutNamesIsMatchedOnceAnotherReportNamesItsPayment(t *testing.T) {
	s := newShop(t)
	p := s.pay(1)[0]
	const header, row = "balance_transaction_id,created_utc,currency,gross,fee,net,reporting_category", "\nt1,%s,usd,10.00,0.29,9.71,charge"
	require.EqualValues(t, 1, s.reconcile(header+fmt.Sprintf(row, stamp(0))).SetAside)
	s.reconcile(header + ",payment_intent_id" + fmt.Sprintf(row, stamp(0)) + "," + theirs(p))
	require.Equal(t, map[string]int64{"revenues:sales": -1000, "expenses:fees": 29, "assets:processor": 971}, s.balances())
}

func TestABankEntryCountsOnceInTwoFormats(t *testing.T) {
	s := newShop(t)
	s.reconcile(sandboxFile(payout("po_1", 5000, march)))
	s.table("bank", "2026-03-02,50.00,PO_1\n")
	require.EqualValues(t, 1, s.reconcile(":20:1\n:25:1\n:60F:C260301USD0,\n:61:260302C50,NTRFpo_1\n:62F:C260302USD50,\n").Known)
	require.Empty(t, s.open())
	require.EqualValues(t, 5000, s.balances()["assets:bank"])
}

func TestIdenticalRowsInTwoFilesAreToldFromAnOverlap(t *testing.T) {
	const before, fee, other, another, after = "2026-03-01,-1000,fee\n", "2026-03-02,-1,fee\n", "2026-03-02,-10,fee\n", "2026-03-02,-100,fee\n", "2026-03-03,-10000,fee\n"
	s := newShop(t)
	for name, c := range map[string]struct {
		first, second, whole string
		dollars              int64
		warning              string
	}{
		"a day cut in two":      {before + other + fee, fee + fee + after, before + other + fee + fee + fee + after, 11013, "continues"},
		"the later half first":  {fee + after, before + other + fee, before + other + fee + fee + after, 11012, "continues"},
		"two halves of one day": {other + fee, fee + another, other + fee + fee + another, 112, "continues"},
		"a whole day in both":   {before + other + fee, other + fee + fee + after, before + other + fee + fee + after, 11012, ""},
		"two days in both":      {before + fee, before + fee + after, before + fee + after, 11001, ""},
		"a day out of a week":   {before + fee + after, fee, before + fee + after, 11001, ""},
		"nothing tells":         {before + fee, fee + after, before + fee + after, 11001, "nothing tells"},
	} {
		s.newMerchant()
		require.Empty(t, s.table("processor", c.first).Warnings, name)
		warnings := strings.Join(s.table("processor", c.second).Warnings, "")
		require.Contains(t, warnings, c.warning, name)
		require.Equal(t, c.warning == "", warnings == "", name)
		for _, again := range []string{c.second, c.first, c.whole} {
			require.Equal(t, c.dollars*100, s.balances()["expenses:fees"], name)
			require.Zero(t, s.table("processor", again).Lines.Booked, name)
		}
	}
	s.newMerchant()
	for _, file := range []string{before + fee, fee + after, fee + fee} {
		s.table("processor", file)
	}
	require.EqualValues(t, 11002*100, s.balances()["expenses:fees"], "the warning's advice works")
}

func TestSquaresDollarIsTheAccounts(t *testing.T) {
	s := newShop(t)
	file := squareHeader + squareRow(statement.Line{Time: time.Now(), PaymentID: "till", Gross: 500}, "")
	_, err := s.Reconciler.Import(t.Context(), s.Merchant, finance, reconcile.File{Content: strings.NewReader(file)})
	require.ErrorContains(t, err, "--currency")

	s.node.Settle("/v1/payments", "k", `{"order_id":"o1","amount":1000,"currency":"CAD","payment_method":"pm_ok"}`)
	require.Equal(t, reconcile.LineCounts{Read: 2, Matched: 1, SetAside: 1}, s.reconcile(file+squareRow(s.lines()[0], "")))
	require.EqualValues(t, -500, s.balances()["equity:outside CAD"])
}

func TestALineThatComesAgainWithAnotherAmountAndNoCommonIDPostsOnlyTheDifference(t *testing.T) {
	s := newShop(t)
	const numbered, unnumbered = "No,When,Kind,Payment,Sum\n", "When,Kind,Payment,Sum\n"
	read := func(file string) reconcile.LineCounts {
		columns := []string{"date=When", "type=Kind", "payment_id=Payment", "gross=Sum"}
		if strings.HasPrefix(file, numbered) {
			columns = append(columns, "id=No")
		}
		return s.reconcileFile(reconcile.File{Content: strings.NewReader(file), Options: statement.Options{Level: "processor", Currency: "USD", Columns: columns}})
	}
	second := unnumbered + "2026-03-02T10:00:00Z,sale,pi_till,7.50\n2026-03-02T11:00:00Z,payout,po_1,-5.25\n2026-03-02T12:00:00Z,sale,pi_new,1.00\n"
	for name, first := range map[string]string{
		"another kind of report": numbered + "a,2026-03-01T10:00:00Z,sale,pi_till,7.00\nb,2026-03-01T11:00:00Z,payout,po_1,-5.00\n",
		"a corrected file":       unnumbered + "2026-03-02T10:00:00Z,sale,pi_till,7.00\n2026-03-02T11:00:00Z,payout,po_1,-5.00\n",
	} {
		s.newMerchant()
		read(first)
		require.Equal(t, reconcile.LineCounts{Read: 3, Differing: 2, SetAside: 1}, read(second), name)
		read(first)
		read(second)
		require.Equal(t, map[string]int64{"equity:outside": -800, "assets:payouts_in_transit": 500, "assets:processor": 300}, s.balances(), name)

		found := s.discrepancies(reconcile.Open)
		require.Len(t, found, 2, name)
		for _, d := range found {
			require.Equal(t, match.AmountMismatch, d.Kind, name)
			_, err := s.resolve(d, reconcile.Resolution{Action: reconcile.Adjust})
			require.NoError(t, err, name)
		}
		s.table("bank", "2026-03-03,5.25,PO_1\n2026-03-20,1.00,RENT\n")
		require.Equal(t, map[string]int64{"equity:outside": -850, "assets:bank": 525, "assets:processor": 325}, s.balances(), name)
		require.Empty(t, s.open(), name)
	}

	s.newMerchant()
	read(unnumbered + "2026-03-02T10:00:00Z,sale,pi_till,7.00\n2026-03-02T11:00:00Z,payout,DAILY,-5.00\n")
	read(unnumbered + "2026-03-03T10:00:00Z,sale,pi_till,2.00\n2026-03-03T11:00:00Z,payout,DAILY,-4.00\n")
	require.Empty(t, s.open(), "an instalment and a payout of the next day are new lines")
	require.Equal(t, map[string]int64{"equity:outside": -900, "assets:payouts_in_transit": 900}, s.balances())
}
