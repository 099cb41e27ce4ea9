package reconcile_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/testnode"
)

func TestTheWholeChainClosesFromOrderToBank(t *testing.T) {
	s := newShop(t)
	paid := s.pay(4)
	s.refund(paid[0], "r1", 300)
	s.refund(paid[0], "r2", 300)
	// No webhook tells Semel of these, so reconciliation has to ask.
	_, err := s.Sandbox.Refund(theirs(paid[1]), 100)
	require.NoError(t, err)
	dispute, err := s.Sandbox.OpenDispute(theirs(paid[2]), 1000)
	require.NoError(t, err)
	require.NoError(t, s.Sandbox.CloseDispute(dispute, true))
	testnode.Eventually(t, "everything is paid out", func() bool {
		var balance int64
		for line := range s.Sandbox.StatementLines("", time.Time{}, time.Now().Add(time.Hour)) {
			balance += line.Net
		}
		return balance == 0
	})

	want := map[string]int64{"assets:bank": 3184, "expenses:fees": 116, "revenues:refunds": 700, "revenues:sales": -4000}
	for range 2 {
		s.reconcile(s.download("/bank.xml"))
		s.reconcile(s.download("/statement.csv"))
		require.Empty(t, s.discrepancies(""))
		require.Equal(t, want, s.balances())
	}
	chain := testnode.Decode[struct{ Data []reconcile.Settlement }](s.node.Get("/v1/payments/" + paid[0].ID + "/settlements").Expect(http.StatusOK)).Data
	require.Len(t, chain, 3)
	require.EqualValues(t, 29, chain[0].Line.Fee)
	for _, settlement := range chain {
		require.Equal(t, settlement.Money.Amount, settlement.Line.Gross)
		require.NotEqual(t, settlement.Line.Statement, settlement.Bank.Statement)
	}
}

func TestExactlyThePlantedFaultsAreReported(t *testing.T) {
	s := newShop(t)
	s.pay(8)
	declined := s.node.Settle("/v1/payments", "no", testnode.PaymentBody("declined", "pm_decline")).Payment()
	good := s.lines()
	lines := slices.Clone(good)
	lines[2].Gross++
	lines[3].Currency = "EUR"
	twice, other, unpaid, lost, stranger := lines[4], lines[5], lines[0], lines[0], lines[0]
	other.ID, other.PaymentID = "second", "sbx_second"
	unpaid.ID, unpaid.Reference, unpaid.PaymentID = "unpaid", "", theirs(declined)
	lost.ID, lost.OrderID, lost.PaymentID, lost.Reference = "lost", "lost", "sbx_lost", payment.NewReference(payment.DigestOrder(s.Merchant.ID, "lost"), payment.Root{})
	stranger.ID, stranger.Reference, stranger.PaymentID, stranger.OrderID = "stranger", "", "sbx_stranger", "till-7"
	file := sandboxFile(append(slices.Delete(lines, 1, 2), twice, other, unpaid, lost, stranger)...)

	require.Equal(t, reconcile.LineCounts{Read: 12, Matched: 5, SetAside: 1, Differing: 6}, s.reconcile(file))
	want := []string{
		"amount_mismatch o3", "currency_mismatch o4", "duplicate o5", "duplicate o6", "missing_in_ledger lost",
		"missing_in_statement o2", "status_mismatch declined",
	}
	require.Equal(t, want, s.open())
	balances := map[string]int64{"assets:processor": 8000 - 5*29 + 971, "equity:outside": -971, "expenses:fees": 5 * 29, "revenues:sales": -8000}
	require.Equal(t, balances, s.balances())

	require.Equal(t, reconcile.LineCounts{Read: 12, Known: 12}, s.reconcile(file))
	require.Len(t, s.discrepancies(""), len(want))
	require.Equal(t, balances, s.balances())
	require.Len(t, s.Sandbox.Effects(), 16, "reconciliation moves no money")

	// The late line arrives, and two are corrected.
	s.reconcile(sandboxFile(good...))
	require.Equal(t, []string{"duplicate o5", "duplicate o6", "missing_in_ledger lost", "status_mismatch declined"}, s.open())
	require.EqualValues(t, 8*29, s.balances()["expenses:fees"])
	closed := s.discrepancies(reconcile.Closed)
	require.Len(t, closed, 3)
	require.Equal(t, []string{"discrepancy.opened", "discrepancy.closed"}, s.node.EventTypes(closed[0].ID))
}

func TestALargeStatementIsJudgedLikeASmallOne(t *testing.T) {
	s := newShop(t)
	const orders = 300
	s.payAtOnce(orders, `"currency":"USD"`)
	lines := s.lines()
	want := []string{"amount_mismatch " + lines[50].OrderID, "duplicate " + lines[70].OrderID, "missing_in_statement " + lines[150].OrderID}
	twice := lines[70]
	twice.ID = "again"
	lines[50].Gross++
	for i := range lines {
		if lines[i].OrderID = ""; i%2 == 1 {
			lines[i].PaymentID = ""
		}
	}
	lines = append(slices.Delete(lines, 150, 151), twice)
	require.Equal(t, reconcile.LineCounts{Read: orders, Matched: orders - 2, Differing: 2}, s.reconcile(sandboxFile(lines...)))
	require.Equal(t, want, s.open())

	s.reconcile(sandboxFile(lines...), "id=id", "date=created", "reference=reference", "payment_id=payment_id", "gross=gross", "fee=fee", "currency=currency")
	require.Equal(t, want, s.open(), "another kind of report has the same faults")
	require.EqualValues(t, (orders-2)*29, s.balances()["expenses:fees"])
}

func TestEachFormatFindsItsPayments(t *testing.T) {
	formats := map[string]struct {
		header, row string
		columns     []string
	}{
		"Stripe itemized": {header: "balance_transaction_id,created_utc,currency,gross,fee,net,reporting_category,payment_intent_id",
			row: "txn_{order},{now},usd,10.00,0.59,9.41,charge,{id}"},
		"Stripe balance history": {header: "id,Type,Source,Amount,Fee,Net,Currency,Created (UTC)", row: "txn_{order},charge,{id},10.00,0.59,9.41,usd,{now}"},
		"Adyen": {header: "Merchant Account,Psp Reference,Merchant Reference,Creation Date,TimeZone,Type,Gross Currency,Gross Debit (GC),Gross Credit (GC),Net Currency,Net Debit (NC),Net Credit (NC),Commission (NC)",
			row: "Shop,{id},{order},{now},UTC,Settled,USD,,10.00,USD,,9.41,0.59"},
		"a reference column": {header: "When,Ref,Sum,Cost,Cur", row: "{now},{id},10.00,0.59,USD",
			columns: []string{"date=When", "reference=Ref", "gross=Sum", "fee=Cost", "currency=Cur"}},
		"only the order and the day": {header: "Day,Order,Sum,Cost,Cur", row: "{day},{order},10.00,0.59,USD",
			columns: []string{"date=Day", "order_id=Order", "gross=Sum", "fee=Cost", "currency=Cur"}},
	}
	s := newShop(t)
	for name, format := range formats {
		s.newMerchant()
		file := format.header + "\n"
		for n, p := range s.pay(3) {
			if n != 1 {
				file += strings.NewReplacer("{order}", p.OrderID, "{id}", theirs(p), "{now}", stamp(time.Minute), "{day}", stamp(time.Minute)[:10]).Replace(format.row) + "\n"
			}
		}
		s.node.Pay("after the statement", "pm_ok")
		require.Equal(t, reconcile.LineCounts{Read: 2, Matched: 2}, s.reconcile(file, format.columns...), name)
		require.Equal(t, []string{"missing_in_statement o2"}, s.open(), name)
		require.EqualValues(t, 2*59, s.balances()["expenses:fees"], name)
	}
}

func TestALineThatNamesOnlyItsRefundIsFound(t *testing.T) {
	s := newShop(t)
	s.refund(s.pay(1)[0], "r", 250)
	lines := s.lines()
	lines[1].Reference, lines[1].Operation, lines[1].PaymentID, lines[1].OrderID = "", "", "", ""
	require.Equal(t, reconcile.LineCounts{Read: 2, Matched: 2}, s.reconcile(sandboxFile(lines...)))
}

func TestTwoKindsOfReportPostAFeeOnce(t *testing.T) {
	s := newShop(t)
	p := s.pay(1)[0]
	s.reconcile(sandboxFile(s.lines()...))
	s.reconcile("id,Type,Source,Amount,Fee,Net,Currency,Created (UTC)\ntxn_1,charge," + theirs(p) + ",10.00,0.29,9.71,usd," + stamp(0))
	require.Empty(t, s.open())
	require.EqualValues(t, 29, s.balances()["expenses:fees"])
}

func TestAConvertedChargePostsBothCurrencies(t *testing.T) {
	s := newShop(t)
	s.reconcile("balance_transaction_id,created_utc,currency,gross,fee,net,reporting_category,payment_intent_id,customer_facing_amount,customer_facing_currency\n" +
		"txn_1," + stamp(0) + ",eur,9.20,0.40,8.80,charge," + theirs(s.pay(1)[0]) + ",10.00,usd\n" +
		"txn_2," + stamp(0) + ",eur,-2.00,0.00,-2.00,fee,,,\n")
	require.Empty(t, s.open())
	require.Equal(t, map[string]int64{
		"revenues:sales": -1000, "equity:conversion": 1000, "equity:conversion EUR": -920, "expenses:fees EUR": 240, "assets:processor EUR": 680,
	}, s.balances())
}

func TestAFailedImportLeavesNothing(t *testing.T) {
	s := newShop(t)
	s.pay(1)
	lines := s.lines()
	// More than one chunk is stored before the fault is read.
	for n := range 4500 {
		lines = append(lines, statement.Line{ID: fmt.Sprint(n), Kind: statement.Fee, Time: time.Now(), Currency: "USD", Gross: -1})
	}
	_, err := s.Reconciler.Import(t.Context(), s.Merchant, finance, reconcile.File{
		Content: strings.NewReader(sandboxFile(lines...) + "last,charge," + stamp(0) + ",,,,,,ten,0,0,USD,\n"),
	})
	require.ErrorContains(t, err, "line 4503")
	require.NoError(t, s.Reconciler.Compare(t.Context(), s.Merchant))
	require.Equal(t, []int{0, 0, 1}, []int{s.count("statements"), s.count("statement_lines"), s.count("ledger_entries")})
}

func TestOverlappingImportsAtOnceCountEachLineOnce(t *testing.T) {
	s := newShop(t)
	s.pay(6)
	lines := s.lines()
	var imports sync.WaitGroup
	for n, part := range [][]statement.Line{lines[:4], lines[2:], lines, lines} {
		imports.Go(func() {
			if response := s.node.Post("/v1/statements", fmt.Sprint(n), sandboxFile(part...)); response.Status != http.StatusCreated {
				t.Error(response.Status, response.Body)
			}
		})
		imports.Go(func() {
			if err := s.Reconciler.Compare(t.Context(), s.Merchant); err != nil {
				t.Error(err)
			}
		})
	}
	imports.Wait()
	require.Empty(t, s.open())
	require.EqualValues(t, 6*29, s.balances()["expenses:fees"])
}

func TestAnUploadIsIdempotentAndNamesItsFault(t *testing.T) {
	s := newShop(t)
	s.pay(2)
	lines := s.lines()
	lines[0].Gross = 999
	file := sandboxFile(lines...)
	first := s.node.Post("/v1/statements?name=day.csv", "k", file).Expect(http.StatusCreated)
	require.Contains(t, first.Body, `"open_discrepancies":1`)
	again := s.node.Post("/v1/statements?name=day.csv", "k", file)
	require.True(t, again.Replayed())
	require.Equal(t, first.Body, again.Body)
	s.node.Post("/v1/statements?name=day.csv", "k", sandboxFile(s.lines()...)).ExpectProblem(http.StatusUnprocessableEntity, "idempotency_key_reused")
	s.node.Post("/v1/statements", "", file).ExpectProblem(http.StatusBadRequest, "idempotency_key_missing")
	for query, cause := range map[string]string{
		"?time_zone=Mars": "time zone", "?processor=stripe": "processor", "?settlement_delay=soon": "settlement_delay", "?column=gross%3DSum&column=date%3Dcreated": "Sum",
	} {
		require.Contains(t, s.node.Post("/v1/statements"+query, "bad", file).ExpectProblem(http.StatusBadRequest, "invalid_request").Body, cause)
	}
	require.Contains(t, s.node.Post("/v1/statements", "bad", "").Expect(http.StatusBadRequest).Body, "empty")
	require.Len(t, testnode.Decode[struct{ Data []reconcile.Statement }](s.node.Get("/v1/statements").Expect(http.StatusOK)).Data, 1)

	found := testnode.Decode[struct{ Data []reconcile.Discrepancy }](s.node.Get("/v1/discrepancies?status=open").Expect(http.StatusOK)).Data
	require.Len(t, found, 1)
	require.Equal(t, []int64{1000, 999, 2}, []int64{found[0].Ours.Amount, found[0].Theirs.Amount, int64(found[0].Evidence.Line)})
	s.node.Get("/v1/discrepancies/" + found[0].ID).Expect(http.StatusOK)
	_, stranger := s.NewMerchant(false)
	s.node.As(stranger).Get("/v1/discrepancies/" + found[0].ID).Expect(http.StatusNotFound)
	require.NotContains(t, s.node.As(stranger).Get("/v1/discrepancies").Body, found[0].ID)
}

func TestAnOperatorAdjustsRefundsOrDismissesOnce(t *testing.T) {
	s := newShop(t)
	paid := s.pay(4)
	lines := s.lines()
	lines[0].Gross, lines[1].Gross = 900, 1250
	file := sandboxFile(slices.Delete(lines, 2, 3)...)
	s.reconcile(file)
	byOrder := map[string]reconcile.Discrepancy{}
	for _, d := range s.discrepancies(reconcile.Open) {
		byOrder[d.OrderID] = d
	}
	_, err := s.resolve(byOrder["o1"], reconcile.Resolution{Action: reconcile.Refund})
	require.ErrorContains(t, err, "not overcharged")
	_, err = s.resolve(byOrder["o1"], reconcile.Resolution{Action: reconcile.Adjust, Note: " "})
	require.ErrorContains(t, err, "note")

	for order, action := range map[string]reconcile.Action{"o1": reconcile.Adjust, "o2": reconcile.Refund, "o3": reconcile.Dismiss} {
		for range 2 {
			resolved, err := s.resolve(byOrder[order], reconcile.Resolution{Action: action})
			require.NoError(t, err)
			require.Equal(t, "operator:finance", resolved.Resolution.By)
		}
		require.Equal(t, []string{"discrepancy.opened", "discrepancy.resolved"}, s.node.EventTypes(byOrder[order].ID))
	}
	_, err = s.resolve(byOrder["o3"], reconcile.Resolution{Action: reconcile.Adjust})
	require.ErrorIs(t, err, reconcile.ErrNotOpen)
	testnode.Eventually(t, "a node has sent the refund", func() bool { return s.node.Get("/v1/payments/"+paid[1].ID).Payment().AmountRefunded == 250 })
	require.Equal(t, []string{"authorize 1000", "capture 1000", "refund 250"}, s.Effects("o2"))
	require.Contains(t, s.node.Get("/v1/audit?subject="+byOrder["o1"].ID).Body, "adjust: as the processor's support confirmed")

	s.reconcileFile(reconcile.File{Content: strings.NewReader(file), Terms: match.Terms{To: paid[3].CreatedAt, Delay: new(time.Duration(0))}})
	require.Empty(t, s.open())
	require.Equal(t, map[string]int64{
		"revenues:sales": -4000, "revenues:refunds": 250, "expenses:adjustments": -150, "expenses:fees": 3 * 29, "assets:processor": 3900 - 3*29,
	}, s.balances())
}
