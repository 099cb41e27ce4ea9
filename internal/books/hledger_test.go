//go:build integration

package books_test

import (
	"encoding/csv"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/books"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testnode"
)

func TestHledgerAgreesWithTheBalances(t *testing.T) {
	testenv.Need(t, "hledger")
	shop, random := testnode.New(t), rand.New(rand.NewPCG(3, 4))
	post(shop, random, 50)
	middle := time.Now().Format(time.RFC3339Nano)
	post(shop, random, 50)
	shop.Start().Settle("/v1/payments", "k", testnode.PaymentBody("주문; date:1, x\n    assets:bank  1 USD", "pm_ok", `"capture":"manual"`)).Expect(http.StatusCreated)
	require.NoError(t, shop.Books.Seal(t.Context(), 0))
	balances, err := shop.Books.Balances(t.Context(), shop.Merchant.Number, books.BalanceFilter{})
	require.NoError(t, err)
	var want [][]string
	for _, b := range balances {
		want = append(want, []string{b.Account, string(b.Currency), money.Money{Amount: b.Balance, Currency: b.Currency}.Decimal()})
	}
	hledger := func(journal string, args ...string) testnode.Result {
		command := exec.Command("hledger", append([]string{"-f", "-", "--strict"}, args...)...)
		command.Stdin = strings.NewReader(journal)
		return testnode.Run(t, command)
	}

	for _, flags := range [][]string{nil, {"--from", middle, "--time-zone", "Asia/Seoul"}} {
		export := shop.Semel(append([]string{"ledger", "export", "--format", "hledger", "--merchant", shop.Merchant.ID}, flags...)...)
		require.Zero(t, export.Status, export.Stderr)
		result := hledger(export.Stdout, "balance", "--no-total", "--layout=bare", "-O", "csv")
		require.Zero(t, result.Status, result.Stderr)
		rows, err := csv.NewReader(strings.NewReader(result.Stdout)).ReadAll()
		require.NoError(t, err)
		require.ElementsMatch(t, want, rows[1:])

		require.Contains(t, hledger(strings.ReplaceAll(strings.ReplaceAll(export.Stdout, "  10.00 USD", "  11.00 USD"), "  -10.00 USD", "  -11.00 USD"), "check").Stderr, "assert")
	}
}
