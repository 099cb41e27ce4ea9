package reconcile_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/testnode"
)

// only returns the one open discrepancy.
func (s *shop) only() reconcile.Discrepancy {
	s.T.Helper()
	open := s.discrepancies(reconcile.Open)
	require.Len(s.T, open, 1)
	return open[0]
}

func (s *shop) act(d reconcile.Discrepancy, action reconcile.Action) reconcile.Discrepancy {
	s.T.Helper()
	resolved, err := s.resolve(d, reconcile.Resolution{Action: action})
	require.NoError(s.T, err)
	return resolved
}

var sandboxColumns = []string{"id=id", "date=created", "type=type", "payment_id=payment_id", "gross=gross", "fee=fee", "currency=currency"}

// play takes steps on the one open discrepancy, or imports the line with the amounts "gross/fee". A star before them
// stands for another kind of report.
func (s *shop) play(line statement.Line, steps string) {
	s.T.Helper()
	for step := range strings.FieldsSeq(steps) {
		amounts, other := strings.CutPrefix(step, "*")
		gross, fee, isLine := strings.Cut(amounts, "/")
		if !isLine {
			s.act(s.only(), reconcile.Action(step))
			continue
		}
		line.Gross, _ = strconv.ParseInt(gross, 10, 64)
		line.Fee, _ = strconv.ParseInt(fee, 10, 64)
		s.reconcile(sandboxFile(line), map[bool][]string{true: sandboxColumns}[other]...)
		require.NoError(s.T, s.Reconciler.Compare(s.T.Context(), s.Merchant), "a rematch changes nothing")
	}
	require.Empty(s.T, s.open(), steps)
}

func TestACorrectedLineIsMendedByTheDifference(t *testing.T) {
	s := newShop(t)
	for steps, want := range map[string]struct{ gross, fee int64 }{
		"1000/29 1100/29 adjust 1100/29":                  {1100, 29},
		"1000/29 1100/32 1200/35 adjust":                  {1200, 35},
		"1000/29 1100/32 adjust 1200/35 adjust":           {1200, 35},
		"1000/29 1100/32 1000/29":                         {1000, 29},
		"1000/29 1100/32 adjust 1000/29 adjust":           {1000, 29},
		"1000/29 1100/32 adjust 1200/35 1100/32":          {1100, 32},
		"1000/29 1100/29 dismiss 1100/29 1200/29 adjust":  {1200, 29},
		"1000/29 1000/40 adjust":                          {1000, 40},
		"900/29 800/29 1000/29":                           {1000, 29},
		"900/29 adjust 1000/29 adjust 900/29 adjust":      {900, 29},
		"900/29 adjust *900/29":                           {900, 29},
		"900/29 adjust *1000/29 adjust":                   {1000, 29},
		"1000/29 *1000/29 1100/29 adjust *1100/29":        {1100, 29},
		"1000/29 *1100/29 adjust 1100/29 *1000/29 adjust": {1000, 29},
		"1000/29 -1000/29 adjust 1000/29 adjust *1000/29": {1000, 29},
	} {
		s.newMerchant()
		s.play(s.linesOf(s.pay(1))[0], steps)
		balances := s.balances()
		require.Equal(t, []int64{want.gross - want.fee, want.fee}, []int64{balances["assets:processor"], balances["expenses:fees"]}, steps)
	}
}

func TestOnlyWhatACorrectionAddsIsRefunded(t *testing.T) {
	s := newShop(t)
	p := s.pay(1)[0]
	line := s.lines()[0]
	s.play(line, "1000/29 1100/29 refund 1150/29 refund")
	testnode.Eventually(t, "a node has sent the refunds", func() bool { return s.node.Get("/v1/payments/"+p.ID).Payment().AmountRefunded == 150 })
	require.Equal(t, []string{"authorize 1000", "capture 1000", "refund 100", "refund 50"}, s.Effects("o1"))
	require.EqualValues(t, 1150-29-150, s.balances()["assets:processor"])

	s.play(line, "900/29 adjust")
	s.reconcile(sandboxFile(line))
	_, err := s.resolve(s.only(), reconcile.Resolution{Action: reconcile.Refund})
	require.ErrorContains(t, err, "not overcharged", "the line is only back at the ledger's amount")
}

func TestCorrectedFeesPayoutsAndStrangersAreMendedToo(t *testing.T) {
	s := newShop(t)
	s.play(statement.Line{ID: "fee", Kind: statement.Fee, Time: march, Currency: "USD"}, "-200/0 -300/0 -200/0 -240/0 adjust *-240/0 *-250/0 adjust -250/0")
	s.play(statement.Line{ID: "till", Kind: statement.Charge, Time: march, PaymentID: "till", Currency: "USD"}, "700/0 900/20 adjust 880/0")
	s.play(payout("po_1", 0, march), "-600/0 -630/0 adjust")
	bank := func(amount string) {
		s.importFile(reconcile.File{Content: strings.NewReader("No,Day,Sum,Text\n1,2026-03-03," + amount + ",PO_1"), Options: statement.Options{
			Level: "bank", Currency: "USD", Columns: []string{"id=No", "date=Day", "net=Sum", "text=Text"},
		}})
	}
	bank("6.30")
	require.Equal(t, map[string]int64{"assets:bank": 630, "expenses:fees": 250, "equity:outside": -880}, s.balances())
	bank("6.00")
	s.act(s.only(), reconcile.Adjust)
	require.Equal(t, map[string]int64{"assets:bank": 600, "expenses:adjustments": 30, "expenses:fees": 250, "equity:outside": -880}, s.balances())
}

func TestALineThatAFileRepeatsIsNoOvercharge(t *testing.T) {
	s := newShop(t)
	line := s.linesOf(s.pay(1))[0]
	s.reconcile(sandboxFile(line, line))
	_, err := s.resolve(s.only(), reconcile.Resolution{Action: reconcile.Refund})
	require.ErrorContains(t, err, "not overcharged")
}

func TestALineIsCorrectedOnlyWithinItsAccount(t *testing.T) {
	s := newVendorShop(t, "adyen", "AQE1", map[string]string{"merchant_account": "Shop"})
	file := func(processor, row string) reconcile.File {
		return reconcile.File{Content: strings.NewReader("No,Day,Type,Sum\n1,2026-03-02," + row), Processor: processor, Options: statement.Options{
			Currency: "USD", Columns: []string{"id=No", "date=Day", "type=Type", "net=Sum"},
		}}
	}
	s.importFile(file("sandbox", "no money,-2.00"))
	s.importFile(file("sandbox", "fee,-2.00"))
	_, err := s.Reconciler.Import(t.Context(), s.Merchant, finance, file("adyen", "fee,-3.00"))
	require.ErrorContains(t, err, "another processor account")
	require.EqualValues(t, 200, s.balances()["expenses:fees"])
}

func TestALineWithoutAnIDIsNotTakenForASecondCharge(t *testing.T) {
	s := newShop(t)
	line := s.linesOf(s.pay(1))[0]
	for _, line.Gross = range []int64{1000, 900} {
		s.importFile(reconcile.File{Content: strings.NewReader(squareHeader + squareRow(line, ""))})
	}
	for _, action := range []reconcile.Action{reconcile.Adjust, reconcile.Refund} {
		_, err := s.resolve(s.only(), reconcile.Resolution{Action: action})
		require.ErrorContains(t, err, "amount")
	}
}

func TestWhatArrivesAfterAnAdjustmentUndoesIt(t *testing.T) {
	s := newShop(t)
	lines := s.linesOf(s.pay(3))
	s.reconcile(sandboxFile(lines[0], lines[2]))
	s.act(s.only(), reconcile.Adjust)
	s.reconcile(sandboxFile(lines...))
	s.act(s.only(), reconcile.Adjust)
	require.Equal(t, map[string]int64{"assets:processor": 3 * 971, "expenses:fees": 3 * 29, "revenues:sales": -3000}, s.balances())

	s.newMerchant()
	s.reconcile(sandboxFile(payout("po_1", 100, march), payout("po_2", 200, march.AddDate(0, 0, 1))))
	s.table("bank", "2026-03-02,-9.00,rent\n2026-03-04,2.00,PO_2\n")
	s.act(s.only(), reconcile.Adjust)
	s.table("bank", "2026-03-09,1.00,late\n")
	s.act(s.only(), reconcile.Adjust)
	require.Equal(t, map[string]int64{"assets:bank": 300, "assets:processor": -300}, s.balances())
}

func TestAProposalThatWasOvertakenIsNotPosted(t *testing.T) {
	s := newShop(t)
	// Each of two parts is held against the whole, until one of them is adjusted.
	adjustParts := func() {
		parts := s.discrepancies(reconcile.Open)
		require.Len(t, parts, 2)
		s.act(parts[0], reconcile.Adjust)
		_, err := s.resolve(parts[1], reconcile.Resolution{Action: reconcile.Adjust})
		require.ErrorIs(t, err, reconcile.ErrNotOpen)
		s.act(s.only(), reconcile.Adjust)
	}
	first := s.linesOf(s.pay(1))[0]
	second := first
	first.Gross, second.Gross, second.ID = 600, 400, "second"
	s.reconcile(sandboxFile(first, second))
	adjustParts()
	require.Equal(t, map[string]int64{"assets:processor": 942, "expenses:fees": 58, "revenues:sales": -1000}, s.balances())

	s.newMerchant()
	s.reconcile(sandboxFile(payout("po_1", 1000, march)))
	s.table("bank", "2026-03-03,6.00,PO_1\n2026-03-03,4.00,PO_1\n")
	adjustParts()
	require.Equal(t, map[string]int64{"assets:bank": 1000, "assets:processor": -1000}, s.balances())

	s.newMerchant()
	lines := s.linesOf(s.pay(3))
	s.reconcile(sandboxFile(lines[0], lines[2]))
	_, err := s.Reconciler.Import(t.Context(), s.Merchant, finance, reconcile.File{Content: strings.NewReader(sandboxFile(lines[1]))})
	require.NoError(t, err)
	_, err = s.resolve(s.only(), reconcile.Resolution{Action: reconcile.Adjust})
	require.ErrorIs(t, err, reconcile.ErrNotOpen, "its line is imported, though not yet compared")
}

func TestAnOperatorsOwnAmountLeavesTheFeeDue(t *testing.T) {
	s := newShop(t)
	line := s.linesOf(s.pay(1))[0]
	line.Gross = 900
	s.reconcile(sandboxFile(line))
	_, err := s.resolve(s.only(), reconcile.Resolution{Action: reconcile.Adjust, Amount: -40})
	require.NoError(t, err)
	require.Equal(t, map[string]int64{"assets:processor": 931, "expenses:adjustments": 40, "expenses:fees": 29, "revenues:sales": -1000}, s.balances())
}

func TestAFeeThatAnotherReportAddsUpIsNotPostedAgain(t *testing.T) {
	s := newShop(t)
	fee := func(cents int64, at time.Time) statement.Line {
		return statement.Line{ID: fmt.Sprint(cents), Kind: statement.Fee, Time: at, Currency: "USD", Gross: -cents}
	}
	for name, c := range map[string]struct {
		first, second []statement.Line
		open          int
		fees          int64
	}{
		"the sum comes second":    {[]statement.Line{fee(200, march), fee(300, march)}, []statement.Line{fee(510, march)}, 1, 500},
		"the sum comes first":     {[]statement.Line{fee(500, march)}, []statement.Line{fee(200, march), fee(300, march)}, 2, 500},
		"it is billed later":      {[]statement.Line{fee(200, march), fee(300, march)}, []statement.Line{fee(500, march.AddDate(0, 0, 2))}, 1, 500},
		"another day's fee":       {[]statement.Line{fee(200, march)}, []statement.Line{fee(300, march.AddDate(0, 0, 2))}, 0, 500},
		"one report has one more": {[]statement.Line{fee(200, march)}, []statement.Line{fee(200, march), fee(300, march)}, 0, 500},
	} {
		s.newMerchant()
		for range 2 {
			s.reconcile(sandboxFile(c.first...))
			s.reconcile(sandboxFile(c.second...), sandboxColumns...)
		}
		require.Len(t, s.open(), c.open, name)
		require.Equal(t, c.fees, s.balances()["expenses:fees"], name)
	}

	s.newMerchant()
	lines := s.linesOf(s.pay(2))
	s.reconcile(sandboxFile(lines...))
	lines[0].Fee, lines[1].Fee = 0, 0
	s.reconcile(sandboxFile(append(lines, fee(60, time.Now()))...), sandboxColumns...)
	require.EqualValues(t, 58, s.balances()["expenses:fees"], "one report has the fees with the payments, and the other apart")
	s.act(s.only(), reconcile.Adjust)
	require.EqualValues(t, 118, s.balances()["expenses:fees"], "an operator found that it is another fee")
}
