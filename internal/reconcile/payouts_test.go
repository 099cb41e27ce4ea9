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

var march = time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)

func payout(name string, amount int64, at time.Time) statement.Line {
	return statement.Line{ID: name, Payout: name, Kind: statement.Payout, Currency: "USD", Gross: -amount, Time: at}
}

func TestAPayoutIsTheSumOfItsLines(t *testing.T) {
	s := newShop(t)
	var lines []statement.Line
	start := func() {
		s.newMerchant()
		lines = s.linesOf(s.pay(3))
		for i := range lines {
			lines[i].Payout = "po_1"
		}
		lines = append(lines, payout("po_1", 3*971-200, time.Now().Add(time.Minute)))
	}
	fee := statement.Line{ID: "fee", Kind: statement.Fee, Payout: "po_1", Currency: "USD", Gross: -200, Time: time.Now()}

	start()
	s.reconcile(sandboxFile(lines...))
	require.Equal(t, []string{"amount_mismatch po_1"}, s.open())
	require.Equal(t, "the payout is 27.13 USD, and its lines come to 29.13 USD", s.discrepancies(reconcile.Open)[0].Detail)
	s.reconcile(sandboxFile(fee))
	require.Empty(t, s.open(), "the late line explains it")
	require.Zero(t, s.balances()["assets:processor"])

	start()
	s.reconcile(sandboxFile(lines...))
	_, err := s.resolve(s.discrepancies(reconcile.Open)[0], reconcile.Resolution{Action: reconcile.Adjust})
	require.NoError(t, err)
	require.Zero(t, s.balances()["assets:processor"])
	s.reconcile(sandboxFile(fee))
	s.act(s.only(), reconcile.Adjust)
	require.Zero(t, s.balances()["assets:processor"], "the late line takes the adjustment's place")

	start()
	s.importFile(reconcile.File{Content: strings.NewReader(sandboxFile(lines[1:]...)), Terms: match.Terms{From: time.Now()}})
	require.Empty(t, s.open(), "its first line is in a file that was not imported")
	s.reconcile(sandboxFile(lines[0]))
	require.Equal(t, []string{"amount_mismatch po_1"}, s.open())

	start()
	early := slices.Clone(lines[:2])
	early[0].Payout, early[1].Payout = "", ""
	s.reconcile(sandboxFile(early...))
	s.reconcile(sandboxFile(lines[2], lines[3], fee))
	require.Empty(t, s.open(), "two lines were exported before they had a payout")
	s.reconcile(sandboxFile(lines...))
	require.Empty(t, s.open())

	start()
	lines[1].Gross++
	s.reconcile(sandboxFile(append(lines, fee)...))
	require.Equal(t, []string{"amount_mismatch o2"}, s.open(), "one fault is reported once")
}

func TestOnlyTheFirstPayoutOfStrangersLinesIsTakenOnTrust(t *testing.T) {
	s := newShop(t)
	var lines []statement.Line
	for day, name := range []string{"po_1", "po_2"} {
		at := march.AddDate(0, 0, day)
		lines = append(lines, payout(name, 900, at.Add(time.Hour)),
			statement.Line{ID: "t" + name, Kind: statement.Charge, PaymentID: "till" + name, Payout: name, Currency: "USD", Gross: 500, Time: at})
	}
	s.reconcile(sandboxFile(lines...))
	require.Equal(t, []string{"amount_mismatch po_2"}, s.open())
}

func vss110(entity, parent, day int, interchange, fees float64) string {
	return fmt.Sprintf(`REPORT ID:  VSS-110        VISANET SETTLEMENT SERVICE
 REPORTING FOR:      %d SHOP     PROC DATE:   %02dMAR26
 ROLLUP TO:          %d GROUP
 FUNDS XFER ENTITY:  9000 GROUP
 SETTLEMENT CURRENCY:  USD
    TOTAL INTERCHANGE VALUE    12   %.2[4]f  0.00  %.2[4]fCR
    TOTAL REIMBURSEMENT FEES        0.00  %.2[5]f  %.2[5]fDB
    NET SETTLEMENT AMOUNT           %.2[4]f  %.2[5]f  %.2[6]fCR
`, entity, day, parent, interchange, fees, interchange-fees)
}

func TestVisasTotalsAreComparedWithPayouts(t *testing.T) {
	s := newShop(t)
	s.reconcile(sandboxFile(payout("po_1", 60_00, march), payout("po_2", 40_00, march), payout("po_3", 300_00, march.AddDate(0, 0, 1)),
		payout("po_4", 1_00, march.AddDate(0, 0, 20))))
	before := s.balances()

	s.reconcile(vss110(1001, 9000, 2, 71, 1) + vss110(9000, 9000, 2, 102, 2) + vss110(1002, 9000, 2, 31, 1))
	require.Empty(t, s.open(), "the group's report has both shops' amounts")
	s.reconcile(vss110(1001, 9000, 2, 71, 1))
	require.Empty(t, s.open(), "also if a shop's report comes as a file of its own")

	s.reconcile(vss110(1001, 9000, 3, 203, 3))
	require.Equal(t, []string{"amount_mismatch po_3"}, s.open())
	s.reconcile(vss110(1002, 9000, 3, 101, 1))
	require.Empty(t, s.open(), "the shops add up to the day's transfer")

	s.reconcile(vss110(9000, 9000, 10, 56, 1))
	missing := s.discrepancies(reconcile.Open)
	require.Len(t, missing, 1)
	require.Equal(t, []any{match.MissingInLedger, statement.Network, int64(55_00)}, []any{missing[0].Kind, missing[0].Level, missing[0].Theirs.Amount})
	require.Equal(t, before, s.balances(), "totals post nothing")
}

func TestPayoutsAreComparedWithTheBankAndTheNetwork(t *testing.T) {
	s := newShop(t)
	var payouts []statement.Line
	for day, amount := range []int64{100_00, 200_00, 300_00, 400_00, 500_00} {
		payouts = append(payouts, payout(fmt.Sprint("po_", day+1), amount, march.AddDate(0, 0, day)))
	}
	s.reconcile(sandboxFile(payouts...))
	s.table("bank", `2026-03-02,-900.00,rent
2026-03-03,100.00,CARD SETTLEMENT
2026-03-04,195.00,PAYOUT PO_2
2026-03-06,400.00,PAYOUT PO_4
2026-03-07,400.00,PAYOUT PO_4
2026-03-07,77.00,SEMEL SANDBOX
`)
	// The fifth is still on its way.
	require.Equal(t, []string{"amount_mismatch po_2", "duplicate po_4", "missing_in_ledger", "missing_in_statement po_3"}, s.open())
	require.Equal(t, map[string]int64{"assets:bank": 500_00, "assets:payouts_in_transit": 1000_00, "assets:processor": -1500_00}, s.balances())

	for _, d := range s.discrepancies(reconcile.Open) {
		action := map[match.Problem]reconcile.Action{match.AmountMismatch: reconcile.Adjust, match.Duplicate: reconcile.Dismiss, match.MissingInLedger: reconcile.Dismiss}[d.Kind]
		if action != "" {
			_, err := s.resolve(d, reconcile.Resolution{Action: action})
			require.NoError(t, err)
		}
	}
	s.table("bank", "2026-03-12,300.00,late\n2026-03-12,500.00,PO_5\n")
	require.Empty(t, s.open())
	require.Equal(t, map[string]int64{"assets:bank": 1495_00, "expenses:adjustments": 5_00, "assets:processor": -1500_00}, s.balances())

	s.table("network", "2026-03-02,100.00,net\n2026-03-04,301.00,net\n")
	require.Equal(t, []string{"amount_mismatch po_3"}, s.open())
	require.Equal(t, statement.Network, s.discrepancies(reconcile.Open)[0].Level)
}

func TestTossSettlementsAddUpToTheirPayoutAndItsTransactionsPostNothing(t *testing.T) {
	s := newShop(t)
	var settlements, transactions []string
	for _, p := range s.pay(2) {
		common := fmt.Sprintf(`"mId":"shop","currency":"USD","amount":10,"paymentKey":%q,"transactionKey":"t%s"`, theirs(p), p.OrderID)
		at := time.Now().Format(time.RFC3339)
		settlements = append(settlements, fmt.Sprintf(`{%s,"fee":0.3,"payOutAmount":9.7,"approvedAt":%q,"paidOutDate":"2030-01-07"}`, common, at))
		transactions = append(transactions, fmt.Sprintf(`{%s,"status":"DONE","transactionAt":%q}`, common, at))
	}
	s.reconcile("[" + strings.Join(transactions, ",") + "]")
	require.Equal(t, map[string]int64{"assets:processor": 2000, "revenues:sales": -2000}, s.balances())
	s.reconcile("[" + settlements[0] + "]")
	s.reconcile("[" + strings.Join(settlements, ",") + "]")
	s.reconcileFile(reconcile.File{Content: strings.NewReader("Day,Sum\n2030-01-07,19.40\n"), Options: statement.Options{
		Level: "bank", Currency: "USD", Columns: []string{"date=Day", "net=Sum"},
	}})
	require.Empty(t, s.open())
	require.Equal(t, map[string]int64{"assets:bank": 1940, "expenses:fees": 60, "revenues:sales": -2000}, s.balances())
}
