package books_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/books"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testnode"
)

func TestMain(m *testing.M) { testdb.Main(m) }

type page[Item any] struct {
	Data    []Item
	HasMore bool `json:"has_more"`
}

func byAccount(balances []books.Balance) map[string]int64 {
	named := map[string]int64{}
	for _, balance := range balances {
		named[balance.Account+" "+string(balance.Currency)] = balance.Balance
	}
	return named
}

func TestBalancesAndEntriesOverHTTP(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	node := shop.Start()
	paid := node.Pay("order-1", "pm_ok")
	require.NoError(t, shop.Books.Seal(t.Context(), 0))
	node.Settle("/v1/payments/"+paid.ID+"/refunds", "r", `{"amount":300}`).Expect(http.StatusCreated)
	balances := func(query string) map[string]int64 {
		return byAccount(testnode.Decode[page[books.Balance]](node.Get("/v1/balances" + query).Expect(http.StatusOK)).Data)
	}
	require.Equal(t, map[string]int64{"assets:processor USD": 700, "revenues:sales USD": -1000, "revenues:refunds USD": 300}, balances(""))
	require.Equal(t, balances(""), balances("?processor=sandbox"))
	node.Get("/v1/balances?processor=stripe").Expect(http.StatusBadRequest)

	first := testnode.Decode[page[books.LedgerEntry]](node.Get("/v1/ledger/entries?limit=1").Expect(http.StatusOK))
	require.True(t, first.HasMore)
	capture := first.Data[0]
	require.Equal(t, []books.LedgerLine{{"assets:processor", 1100, 1000}, {"revenues:sales", 4100, -1000}}, capture.Lines)
	require.Equal(t, []string{paid.ID, "order-1"}, []string{capture.Subject, capture.OrderID})
	rest := testnode.Decode[page[books.LedgerEntry]](node.Get("/v1/ledger/entries?subject=" + paid.ID + "&after=" + capture.Position))
	require.Len(t, rest.Data, 1)
	require.EqualValues(t, "refund", rest.Data[0].Kind)

	require.Equal(t, map[string]int64{"assets:processor USD": 1000, "revenues:sales USD": -1000}, balances("?at="+capture.BookedAt.Format(time.RFC3339Nano)))
	require.Empty(t, balances("?at="+capture.BookedAt.Add(-time.Microsecond).Format(time.RFC3339Nano)))

	_, stranger := shop.NewMerchant(false)
	require.JSONEq(t, `{"data":[],"has_more":false}`, node.As(stranger).Get("/v1/ledger/entries?subject="+paid.ID).Body)
}
