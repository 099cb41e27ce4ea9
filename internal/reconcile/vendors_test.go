package reconcile_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/match"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/statement"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testnode"
)

// newVendorShop has an account at one of the sandbox's faces, and no node yet.
func newVendorShop(t *testing.T, kind, secret string, options map[string]string) *shop {
	t.Parallel()
	s := &shop{Shop: testnode.New(t)}
	options["rate_limit"] = "10000"
	account := store.Processor{ID: store.NewProcessorID(), Merchant: s.Merchant.Number, Kind: kind, BaseURL: s.SandboxURL, Options: options}
	account.Secrets.API, account.Secrets.Webhook = secret, "00ff"
	require.NoError(t, s.Store.PutProcessor(t.Context(), store.System, account))
	var err error
	s.Merchant, err = s.Store.MerchantByID(t.Context(), s.Merchant.ID)
	require.NoError(t, err)
	return s
}

func TestStripeIsCheckedAndPulled(t *testing.T) {
	checkAndPull(t, "stripe", "sk_test_1", "USD", 105, "")
}

func TestSquareIsCheckedAndPulled(t *testing.T) { checkAndPull(t, "square", "EAAA1", "USD", 105, "") }

// checkAndPull takes more payments than fit a page of the processor's lists. No webhook arrives.
func checkAndPull(t *testing.T, kind, secret, currency string, count int, more string) {
	s := newVendorShop(t, kind, secret, map[string]string{})
	s.node = s.Start("--check-every=0", "--no-pull-settlements")
	paid := s.payAtOnce(count, fmt.Sprintf(`"currency":%q,"processor":%q%s`, currency, kind, more))
	// Whichever way the list runs, one of these is on its last page.
	slices.SortFunc(paid, func(a, b payment.View) int { return a.CreatedAt.Compare(b.CreatedAt) })
	ends := []payment.View{paid[0], paid[count-1]}
	for _, p := range ends {
		_, err := s.Sandbox.Refund(theirs(p), 400)
		require.NoError(t, err)
	}
	// The period of a list ends on a whole second.
	require.NoError(t, s.Reconciler.Check(t.Context(), s.Merchant, -2*time.Second))
	for _, p := range ends {
		require.EqualValues(t, 400, s.node.Get("/v1/payments/"+p.ID).Payment().AmountRefunded)
	}

	named := func(account string) string { return account + map[string]string{"KRW": " KRW"}[currency] }
	want := map[string]int64{named("revenues:sales"): int64(-1000 * count), named("revenues:refunds"): 800, named("expenses:fees"): int64(29 * count)}
	// Stripe's face makes no payouts.
	want[named(map[bool]string{true: "assets:processor", false: "assets:payouts_in_transit"}[kind == "stripe"])] = int64(971*count - 800)
	require.NoError(t, s.Reconciler.PullAll(t.Context(), time.Now().AddDate(0, 0, 6)))
	require.Equal(t, want, s.balances())
	require.Empty(t, s.discrepancies(""))

	again, err := s.Reconciler.Pull(t.Context(), s.Merchant, finance, kind, time.Now().Add(-24*time.Hour), time.Now().Add(time.Hour))
	require.NoError(t, err)
	require.GreaterOrEqual(t, again[0].Lines.Known, int64(count+2))
	require.Equal(t, again[0].Lines.Read, again[0].Lines.Known)
}

func TestASuccessThatCannotBeConfirmedAfterARestoreIsADiscrepancyUntilItIsListed(t *testing.T) {
	s := newVendorShop(t, "adyen", "AQE1", map[string]string{"merchant_account": "Shop"})
	s.Exec("UPDATE semel.epochs SET lineage = 'lost'")
	s.seeNewEpoch()
	s.node = s.Start("--check-every=0", "--no-pull-settlements")
	p := s.node.Settle("/v1/payments", "k", testnode.PaymentBody("o1", "pm_ok", `"processor":"adyen"`)).Expect(http.StatusCreated).Payment()
	require.Contains(t, s.node.EventTypes(p.ID), "payment.unconfirmed")
	open := s.discrepancies(reconcile.Open)
	require.Len(t, open, 1)
	require.Equal(t, []any{match.Unconfirmed, p.ID, "o1"}, []any{open[0].Kind, open[0].PaymentID, open[0].OrderID})

	line := statement.Line{ID: "1", Kind: statement.Charge, Time: time.Now(), PaymentID: "stranger", Currency: "USD", Gross: 1000}
	s.importFile(reconcile.File{Content: strings.NewReader(sandboxFile(line)), Processor: "adyen"})
	require.Len(t, s.open(), 1)
	line.ID, line.PaymentID = "2", theirs(p)
	s.importFile(reconcile.File{Content: strings.NewReader(sandboxFile(line)), Processor: "adyen"})
	require.Equal(t, []string{"discrepancy.opened", "discrepancy.closed"}, s.node.EventTypes(open[0].ID))
}
