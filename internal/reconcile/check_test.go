package reconcile_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/testnode"
)

// tamper runs SQL with the triggers off, as only a superuser can.
func (s *shop) tamper(sql string) {
	_, err := s.Store.Pool.Exec(s.T.Context(), "SET LOCAL session_replication_role = replica;"+sql)
	require.NoError(s.T, err)
}

func TestANodeLearnsOfWhatNoWebhookTold(t *testing.T) {
	s := newShop(t, "--check-every=100ms")
	refunded, held := s.pay(1)[0], s.node.Pay("held", "pm_ok", `"capture":"manual"`)
	_, err := s.Sandbox.Refund(theirs(refunded), 400)
	require.NoError(t, err)
	require.NoError(t, s.Sandbox.Lapse(theirs(held)))

	s.node.AwaitStatus(held.ID, payment.StatusCanceled)
	testnode.Eventually(t, "the refund is known", func() bool { return s.node.Get("/v1/payments/"+refunded.ID).Payment().AmountRefunded == 400 })
	require.Equal(t, map[string]int64{"assets:processor": 600, "revenues:refunds": 400, "revenues:sales": -1000}, s.balances())
	require.Empty(t, s.discrepancies(""))
}

func TestTheCheckFinishesAnImportThatACrashLeftUncompared(t *testing.T) {
	s := newShop(t)
	s.pay(3)
	lines := s.lines()
	lines[2].Time = lines[2].Time.Add(time.Minute)
	_, err := s.Reconciler.Import(t.Context(), s.Merchant, finance, reconcile.File{Content: strings.NewReader(sandboxFile(lines[0], lines[2]))})
	require.NoError(t, err)
	require.Empty(t, s.open())
	for range 2 {
		require.NoError(t, s.Reconciler.Check(t.Context(), s.Merchant, 0))
		require.Equal(t, []string{"missing_in_statement o2"}, s.open())
		require.EqualValues(t, 2*29, s.balances()["expenses:fees"])
	}
}

func TestTheCheckReportsEntriesThatDisagreeWithTheirPayment(t *testing.T) {
	s := newShop(t)
	s.Tampered = true
	s.pay(2)
	s.tamper("UPDATE semel.ledger_entries SET amount = 900 WHERE position = 2")
	require.NoError(t, s.Reconciler.Check(t.Context(), s.Merchant, 0))
	require.Equal(t, []string{"ledger_mismatch o2"}, s.open())
}

func TestALineThatWasSetAsideIsReclaimedOnceItsPaymentIsKnown(t *testing.T) {
	s := newShop(t)
	p := s.pay(1)[0]
	line := s.lines()[0]
	line.Reference, line.OrderID = "", ""
	s.tamper("UPDATE semel.payment_states SET processor_reference = NULL")
	require.EqualValues(t, 1, s.reconcile(sandboxFile(line)).SetAside)
	s.tamper(fmt.Sprintf("UPDATE semel.payment_states SET processor_reference = '%s'", theirs(p)))

	s.reconcileFile(reconcile.File{Content: strings.NewReader(sandboxFile(line)), Terms: match.Terms{To: time.Now().AddDate(0, 0, 4)}})
	require.Empty(t, s.discrepancies(""))
	require.Equal(t, map[string]int64{"assets:processor": 971, "expenses:fees": 29, "revenues:sales": -1000}, s.balances())
}

func TestEachDayIsPulledOnce(t *testing.T) {
	s := newShop(t)
	s.pay(3)
	idle, _ := s.NewMerchant(false)
	require.NoError(t, s.Store.Refresh(t.Context()))
	require.NoError(t, s.Reconciler.PullAll(t.Context(), time.Now().Add(-time.Hour)))
	require.Zero(t, s.count("statements"), "the day has not ended")

	later := time.Now().Add(50 * time.Hour)
	require.NoError(t, s.Reconciler.PullAll(t.Context(), later))
	pulled := s.count("statements")
	require.NoError(t, s.Reconciler.PullAll(t.Context(), later))
	require.Equal(t, pulled, s.count("statements"))
	require.Zero(t, s.count(fmt.Sprint("statements WHERE merchant = ", idle.Number)))

	require.EqualValues(t, 3, s.reconcile(sandboxFile(s.lines()...)).Known, "a downloaded file has the lines that were pulled")
	require.EqualValues(t, 3*29, s.balances()["expenses:fees"])
	require.Empty(t, s.discrepancies(""))
}

func TestPaymentsThatARestoreLostAreFoundAtTheProcessor(t *testing.T) {
	s := newShop(t)
	kept := s.pay(1)[0]
	s.node.Pay("retried", "pm_ok")
	abandoned := s.node.Pay("abandoned", "pm_ok")
	shipped := s.node.Pay("shipped", "pm_ok")
	s.node.Settle("/v1/payments", "no", testnode.PaymentBody("declined", "pm_decline")).Expect(http.StatusPaymentRequired)
	s.node.Stop()
	// The database goes back to the first payment, on another timeline.
	s.tamper(fmt.Sprintf(`
		DELETE FROM semel.payments WHERE id <> '%[1]x'; DELETE FROM semel.payment_states WHERE id <> '%[1]x';
		DELETE FROM semel.ledger_entries WHERE position > 1; DELETE FROM semel.events WHERE aggregateid <> '%[2]s';
		DELETE FROM semel.audit_records WHERE merchant > 0 AND position > (SELECT max(position) FROM semel.audit_records WHERE subject = '%[1]x');
		DELETE FROM semel.checkpoints; DELETE FROM idempotency.keys; UPDATE semel.epochs SET lineage = 'lost';
		DELETE FROM semel.outbox; SELECT semel.current_epoch()`, paymentID(t, kept), kept.ID))
	s.seeNewEpoch()

	s.node = s.Start("--check-every=0")
	testnode.Eventually(t, "a node has swept", func() bool { return s.count("processor_cursors WHERE swept_epoch > 0") == 1 })
	require.Equal(t, []string{"forgotten_payment abandoned", "forgotten_payment retried", "forgotten_payment shipped"}, s.open())
	for _, d := range s.discrepancies(reconcile.Open) {
		if d.OrderID == "shipped" {
			_, err := s.resolve(d, reconcile.Resolution{Action: reconcile.Adjust, Amount: 1000})
			require.NoError(t, err)
		}
	}

	s.node.Pay("retried", "pm_ok")
	require.NoError(t, s.Reconciler.Sweep(t.Context(), s.Merchant))
	require.Equal(t, []string{"forgotten_payment abandoned"}, s.open())
	require.Equal(t, []string{"authorize 1000", "capture 1000"}, s.Effects("retried"))

	_, err := s.Sandbox.Refund(theirs(abandoned), 1000)
	require.NoError(t, err)
	require.NoError(t, s.Reconciler.Check(t.Context(), s.Merchant, 0))
	require.Empty(t, s.open(), "the buyer has the money back")

	s.reconcile(sandboxFile(s.linesOf([]payment.View{shipped})...))
	require.Equal(t, []match.Posting{{Kind: ledger.Fee, Money: money.Money{Amount: 29, Currency: "USD"}}}, s.only().Adjustment, "the charge is adjusted already")
}

func TestASecondChargeThatTheCheckFindsIsRefundedOnce(t *testing.T) {
	s := newShop(t)
	p := s.pay(1)[0]
	first, _ := s.Sandbox.Payment(theirs(p))
	again := fmt.Sprintf(`{"account":%q,"reference":%q,"order_id":"o1","amount":1000,"currency":"USD","method":"pm_ok"}`, first.Account, first.Reference)
	s.Sandbox.Handler().ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/payments", strings.NewReader(again)))
	require.NoError(t, s.Reconciler.Check(t.Context(), s.Merchant, 0))
	require.Equal(t, []string{"duplicate o1"}, s.open())

	found := s.only()
	for range 2 {
		_, err := s.resolve(found, reconcile.Resolution{Action: reconcile.Refund, Amount: 1000})
		require.NoError(t, err)
	}
	testnode.Eventually(t, "the refund is made", func() bool { return s.node.Get("/v1/payments/"+p.ID).Payment().AmountRefunded == 1000 })
	require.NoError(t, s.Reconciler.Check(t.Context(), s.Merchant, 0))
	require.Empty(t, s.open())
	require.Equal(t, []string{"authorize 1000", "capture 1000", "authorize 1000", "capture 1000", "refund 1000"}, s.Effects("o1"))
	require.EqualValues(t, 1000, s.balances()["assets:processor"])
}
