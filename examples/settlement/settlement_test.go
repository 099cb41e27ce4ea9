package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/inbox"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testnode"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// trade makes the nth order of a mixed day: declined, or held and captured in part, and perhaps refunded twice.
func trade(api testnode.Client, n int) {
	order := fmt.Sprint("order-", n)
	if n%5 == 4 {
		api.Settle("/v1/payments", order, testnode.PaymentBody(order, "pm_decline")).Expect(http.StatusPaymentRequired)
		return
	}
	path := "/v1/payments/" + api.Pay(order, "pm_ok", `"capture":"manual"`).ID
	api.Settle(path+"/capture", order, fmt.Sprintf(`{"amount":%d}`, 500+n%500)).Expect(http.StatusOK)
	for refund := range n % 3 {
		api.Settle(path+"/refunds", fmt.Sprint(refund), fmt.Sprintf(`{"amount":%d}`, 1+n%200)).Expect(http.StatusCreated)
	}
}

func newDatabase(t *testing.T) (string, *pgxpool.Pool) {
	url := testdb.URL(t)
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(t.Context(), schema)
	require.NoError(t, err)
	return url, pool
}

func texts(t *testing.T, db *pgxpool.Pool, sql string, args ...any) []string {
	rows, err := store.Query(t.Context(), db, pgx.RowTo[string], sql, args...)
	require.NoError(t, err)
	return rows
}

// requireSettled waits until the consumer has each committed event once, and compares its total with the ledger's.
func requireSettled(t *testing.T, shop *testnode.Shop, consumer *pgxpool.Pool) {
	t.Helper()
	var committed, received []string
	testnode.Eventually(t, "every event is received", func() bool {
		committed = texts(t, shop.Store.Pool, `SELECT payload::json ->> 'id' FROM semel.events ORDER BY 1`)
		received = texts(t, consumer, `SELECT event FROM settlement.lines ORDER BY 1`)
		return len(received) >= len(committed)
	})
	require.Equal(t, committed, received)
	due := texts(t, consumer, `SELECT currency || ' ' || due FROM settlement.totals`)
	require.Equal(t, texts(t, shop.Store.Pool, `
		SELECT currency || ' ' || sum(CASE WHEN debit = $1 THEN amount ELSE -amount END) FROM semel.ledger_entries
		WHERE $1 IN (debit, credit) GROUP BY currency`, ledger.ProcessorBalance), due)
	t.Logf("%d events, %s due", len(received), due)
}

func requireInOrder(t *testing.T, consumer *pgxpool.Pool) {
	t.Helper()
	require.Empty(t, texts(t, consumer, `SELECT event FROM (
		SELECT event, sequence, row_number() OVER (PARTITION BY payment ORDER BY number) AS arrival FROM settlement.lines) l WHERE sequence <> arrival`))
}

// webhookArgs registers an endpoint for the example, and returns its command line.
func webhookArgs(t *testing.T, api testnode.Client) []string {
	address := testenv.FreeAddr(t)
	created := api.Post("/v1/webhook_endpoints", address, `{"url":"http://`+address+`"}`).Expect(http.StatusCreated)
	return []string{"webhook", "--listen=" + address, "--secret=" + testnode.Decode[struct{ Secret string }](created).Secret}
}

func TestTotalsEqualTheLedgerFromAnySourceAndInAnyOrder(t *testing.T) {
	shop := testnode.New(t)
	node := shop.Start()
	url, both := newDatabase(t)
	ctx, stop := context.WithCancel(t.Context())
	var consumers sync.WaitGroup
	defer consumers.Wait()
	defer stop()
	feedArgs := []string{"feed", "--url=" + node.URL, "--api-key=" + node.APIKey}
	for _, args := range [][]string{feedArgs, webhookArgs(t, node.Client)} {
		consumers.Go(func() { _ = run(ctx, append(args, "--database-url="+url)) })
	}
	for n := range 10 {
		trade(node.Client, n)
	}
	disputed := node.Pay("disputed", "pm_ok")
	_, err := shop.Sandbox.OpenDispute(*disputed.ProcessorReference, 300)
	require.NoError(t, err)
	require.Zero(t, shop.Semel("payment", "recheck", disputed.ID).Status)
	require.Contains(t, node.EventTypes(disputed.ID), "dispute.opened")
	requireSettled(t, shop, both)

	_, backwards := newDatabase(t)
	require.NoError(t, inbox.Migrate(t.Context(), backwards))
	for _, payload := range slices.Backward(shop.Payloads(shop.Merchant)) {
		require.NoError(t, inbox.New(backwards, "settlement", settle).Insist(t.Context(), []byte(payload)))
	}
	requireSettled(t, shop, backwards)

	var refusal *inbox.FeedError
	require.ErrorAs(t, run(ctx, append(feedArgs, "--api-key=wrong", "--database-url="+url)), &refusal)
	require.Equal(t, "unauthorized", refusal.Code)
}
