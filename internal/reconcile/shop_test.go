package reconcile_test

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/internal/books"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testnode"
)

func TestMain(m *testing.M) { testdb.Main(m) }

var finance = store.Operator("finance")

// shop is an installation with a node that checks nothing by itself.
type shop struct {
	*testnode.Shop
	node *testnode.Node
}

func newShop(t *testing.T, flags ...string) *shop {
	t.Parallel()
	s := &shop{Shop: testnode.New(t)}
	s.node = s.Start(append([]string{"--check-every=0", "--no-pull-settlements"}, flags...)...)
	return s
}

// pay charges 10.00 USD for each of the orders o1 to oN.
func (s *shop) pay(orders int) (payments []payment.View) {
	for n := 1; n <= orders; n++ {
		payments = append(payments, s.node.Pay(fmt.Sprint("o", n), "pm_ok"))
	}
	return payments
}

// payAtOnce is pay for many orders, with these fields in each request.
func (s *shop) payAtOnce(orders int, fields string) []payment.View {
	payments := make([]payment.View, orders)
	var group errgroup.Group
	group.SetLimit(32)
	for i := range payments {
		group.Go(func() error {
			order := fmt.Sprint("o", i+1)
			body := fmt.Sprintf(`{"order_id":%q,"amount":1000,"payment_method":"pm_ok",%s}`, order, fields)
			payments[i] = s.node.Settle("/v1/payments", order, body).Expect(http.StatusCreated).Payment()
			return nil
		})
	}
	require.NoError(s.T, group.Wait())
	return payments
}

func (s *shop) refund(p payment.View, key string, amount int) {
	s.node.Settle("/v1/payments/"+p.ID+"/refunds", key, fmt.Sprintf(`{"amount":%d}`, amount)).Expect(http.StatusCreated)
}

// lines are the sandbox's, without its payouts.
func (s *shop) lines() []statement.Line {
	return slices.DeleteFunc(slices.Collect(s.Sandbox.StatementLines("", time.Time{}, time.Now().Add(time.Hour))),
		func(line statement.Line) bool { return line.Kind == statement.Payout })
}

func (s *shop) linesOf(payments []payment.View) []statement.Line {
	return slices.DeleteFunc(s.lines(), func(line statement.Line) bool {
		return !slices.ContainsFunc(payments, func(p payment.View) bool { return theirs(p) == line.PaymentID })
	})
}

func sandboxFile(lines ...statement.Line) string {
	var file strings.Builder
	rows := [][]string{statement.SandboxHeader()}
	for _, line := range lines {
		line.Net = line.Gross - line.Fee
		rows = append(rows, statement.SandboxRow(line))
	}
	_ = csv.NewWriter(&file).WriteAll(rows)
	return file.String()
}

func (s *shop) download(path string) string {
	response, err := http.Get(s.SandboxURL + path)
	require.NoError(s.T, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(s.T, err)
	return string(body)
}

// reconcile imports a file, with these column mappings if any, and compares.
func (s *shop) reconcile(content string, columns ...string) reconcile.LineCounts {
	s.T.Helper()
	return s.reconcileFile(reconcile.File{Content: strings.NewReader(content), Options: statement.Options{Columns: columns}})
}

func (s *shop) reconcileFile(file reconcile.File) reconcile.LineCounts {
	s.T.Helper()
	return s.importFile(file).Lines
}

func (s *shop) importFile(file reconcile.File) *reconcile.Statement {
	s.T.Helper()
	imported, err := s.Reconciler.Import(s.T.Context(), s.Merchant, finance, file)
	require.NoError(s.T, err)
	require.NoError(s.T, s.Reconciler.Compare(s.T.Context(), s.Merchant))
	return imported
}

func (s *shop) discrepancies(status reconcile.Status) []reconcile.Discrepancy {
	all, err := s.Reconciler.Discrepancies(s.T.Context(), s.Merchant.Number, reconcile.Filter{Status: status, Window: store.Window{Limit: 1000}})
	require.NoError(s.T, err)
	return all
}

// open lists the open discrepancies as their kind and their order or payout.
func (s *shop) open() (summaries []string) {
	for _, d := range s.discrepancies(reconcile.Open) {
		summaries = append(summaries, strings.TrimSpace(string(d.Kind)+" "+cmp.Or(d.OrderID, d.Evidence.Payout)))
	}
	slices.Sort(summaries)
	return summaries
}

func (s *shop) resolve(d reconcile.Discrepancy, decision reconcile.Resolution) (reconcile.Discrepancy, error) {
	discrepancyID, err := ledger.DiscrepancyPrefix.Parse(d.ID)
	require.NoError(s.T, err)
	decision.Note = cmp.Or(decision.Note, "as the processor's support confirmed")
	return s.Reconciler.Resolve(s.T.Context(), s.Merchant, finance, discrepancyID, decision)
}

// balances leaves out what is zero, and names the currency unless it is USD.
func (s *shop) balances() map[string]int64 {
	all, err := s.Books.Balances(s.T.Context(), s.Merchant.Number, books.BalanceFilter{})
	require.NoError(s.T, err)
	named := map[string]int64{}
	for _, b := range all {
		if b.Balance != 0 {
			named[strings.TrimSuffix(b.Account+" "+string(b.Currency), " USD")] = b.Balance
		}
	}
	return named
}

func (s *shop) count(table string) (rows int) {
	require.NoError(s.T, s.Store.Pool.QueryRow(s.T.Context(), "SELECT count(*) FROM semel."+table).Scan(&rows))
	return rows
}

// seeNewEpoch has the store drop its connections now, and not under a later query. The first Refresh may only join
// one that began before the change.
func (s *shop) seeNewEpoch() {
	for range 2 {
		require.NoError(s.T, s.Store.Refresh(s.T.Context()))
	}
}

func paymentID(t testing.TB, p payment.View) id.ID {
	parsed, err := id.Payment.Parse(p.ID)
	require.NoError(t, err)
	return parsed
}

func theirs(p payment.View) string { return *p.ProcessorReference }

func stamp(offset time.Duration) string { return time.Now().Add(offset).UTC().Format(time.DateTime) }
