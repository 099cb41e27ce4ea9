//go:build integration

package main

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/client"
	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testbrowser"
	"github.com/semel/semel/internal/testnode"
)

type openShop struct {
	*shop
	semelURL string
	browser  *testbrowser.Browser
}

func openForTest(t *testing.T, patience time.Duration) *openShop {
	o := &openShop{browser: testbrowser.Start(t)}
	ctx, cancel := context.WithCancel(context.Background())
	ready, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		ended <- run(ctx, "127.0.0.1:0", patience, func(s *shop, semel client.Config) {
			o.shop, o.semelURL = s, semel.URL
			close(ready)
		})
	}()
	t.Cleanup(cancel)
	select {
	case <-ready:
	case err := <-ended:
		t.Fatal(err)
	}
	t.Cleanup(func() {
		cancel()
		require.NoError(t, <-ended)
	})
	return o
}

// buyer is one order in one tab.
type buyer struct {
	*testbrowser.Tab
	t                   *testing.T
	shop                *openShop
	sku, order, address string
	stockBefore         int
}

func (o *openShop) buy(t *testing.T, sku string) *buyer {
	b := &buyer{Tab: o.browser.Open(t, o.url), t: t, shop: o, sku: sku}
	b.Click("#buy-" + sku)
	b.order, b.address, b.stockBefore = b.Await("#order", ""), b.URL(), b.stock()
	return b
}

func (b *buyer) pay(card string) {
	b.Click("input[value=" + card + "]")
	b.Click("#pay")
}

func (b *buyer) count(sql, arg string) (n int) {
	require.NoError(b.t, b.shop.db.QueryRow(b.t.Context(), sql, arg).Scan(&n))
	return n
}

func (b *buyer) stock() int {
	return b.count("SELECT on_hand FROM stock.products WHERE sku = $1", b.sku)
}

func (b *buyer) receipts() int {
	return b.count("SELECT count(*) FROM orders.receipts WHERE order_id = $1", b.order)
}

func (b *buyer) attempts() []string {
	rows, _ := b.shop.db.Query(b.t.Context(), "SELECT status FROM orders.attempts WHERE order_id = $1 ORDER BY created_at", b.order)
	statuses, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(b.t, err)
	return statuses
}

func (b *buyer) effects() (kinds []string) {
	response, err := http.Get(b.shop.semelURL + "/sandbox/effects")
	require.NoError(b.t, err)
	defer response.Body.Close()
	var effects []sandbox.Effect
	require.NoError(b.t, json.UnmarshalRead(response.Body, &effects))
	for _, effect := range effects {
		if effect.OrderID == b.order {
			kinds = append(kinds, effect.Kind)
		}
	}
	return kinds
}

func (b *buyer) requirePaidOnce(attempts ...string) {
	b.t.Helper()
	b.Await("[role=status]", "Paid")
	require.Equal(b.t, []string{"authorize", "capture"}, b.effects())
	require.Equal(b.t, attempts, b.attempts())
	require.Equal(b.t, b.stockBefore-1, b.stock())
	require.Equal(b.t, 1, b.receipts())
}

func (b *buyer) requireUndone(told string, effects ...string) {
	b.t.Helper()
	b.Await("[role=alert]", told)
	require.Equal(b.t, effects, b.effects())
	require.Equal(b.t, []string{"canceled"}, b.attempts())
	require.Equal(b.t, b.stockBefore, b.stock())
	require.Zero(b.t, b.receipts())
}

func TestTheShopInABrowser(t *testing.T) {
	t.Parallel()
	o := openForTest(t, time.Hour)

	t.Run("double click", func(t *testing.T) {
		b := o.buy(t, "mug")
		b.Click("input[value=pm_slow]")
		// The slow card keeps the page up, and the pause lets the first request out before the second replaces it.
		b.Run(chromedp.Evaluate[chromedp.Void](`pay.click(); setTimeout(() => pay.click(), 300); undefined`))
		b.requirePaidOnce("paid")
		sagas := 0
		for _, err := range o.semel.ListSagas(t.Context(), client.ListSagasQuery{}) {
			require.NoError(t, err)
			sagas++
		}
		require.Equal(t, 1, sagas)
	})

	t.Run("reload", func(t *testing.T) {
		b := o.buy(t, "mug")
		stale := o.browser.Open(t, b.address)
		b.pay("pm_3ds")
		b.Await("#approve", "")
		b.Reload()
		b.Click("#approve")
		b.requirePaidOnce("paid")
		b.Reload()
		stale.Click("#pay")
		stale.Await("[role=status]", "Paid")
		b.requirePaidOnce("paid")
	})

	t.Run("decline, then another card", func(t *testing.T) {
		b := o.buy(t, "mug")
		b.pay("pm_decline")
		b.requireUndone("declined")
		b.pay("pm_lost_reply")
		b.requirePaidOnce("canceled", "paid")
	})

	t.Run("out of stock", func(t *testing.T) {
		slower, quicker := o.buy(t, "kettle"), o.buy(t, "kettle")
		slower.pay("pm_3ds")
		slower.Await("#approve", "")
		quicker.pay("pm_ok")
		quicker.requirePaidOnce("paid")
		slower.stockBefore = 0
		slower.Click("#approve")
		slower.requireUndone("out of stock", "authorize", "void")
	})

	t.Run("tab closed, and the challenge is passed elsewhere", func(t *testing.T) {
		b := o.buy(t, "mug")
		b.pay("pm_3ds")
		b.Await("#approve", "")
		challenge := b.URL()
		b.Close()
		// The bank hears of it, as from the buyer's phone, and no browser returns to the shop.
		phone := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
		response, err := phone.PostForm(challenge, url.Values{"result": {"approve"}})
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		testnode.Eventually(t, "the webhook has come", func() bool { return b.receipts() > 0 })
		b.Tab = o.browser.Open(t, b.address)
		b.requirePaidOnce("paid")
	})

	t.Run("tab closed, and the buyer comes back to pay another way", func(t *testing.T) {
		b := o.buy(t, "mug")
		b.pay("pm_3ds")
		b.Await("#approve", "")
		b.Close()
		b.Tab = o.browser.Open(t, b.address)
		b.Click("#cancel")
		b.requireUndone("canceled")
		b.pay("pm_ok")
		b.requirePaidOnce("canceled", "paid")
	})
}

func TestAChallengeThatIsLeftIsUndoneAtTheDeadline(t *testing.T) {
	t.Parallel()
	o := openForTest(t, 15*time.Second)
	b := o.buy(t, "mug")
	b.pay("pm_3ds")
	b.Await("#approve", "")
	challenge := b.URL()
	b.Close()
	testnode.Eventually(t, "the order is canceled", func() bool { return slices.Equal(b.attempts(), []string{"canceled"}) })
	o.browser.Open(t, challenge).Await("[role=status]", "You can close this page")
	b.Tab = o.browser.Open(t, b.address)
	b.requireUndone("deadline")
}
