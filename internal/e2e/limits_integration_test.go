//go:build integration

package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testnode"
)

func TestRetriesIntoABlackHoleAreAnsweredAndLeaveNoGoroutines(t *testing.T) {
	t.Parallel()
	const orders, rounds = 100, 3
	shop, metrics := testnode.New(t), testenv.FreeAddr(t)
	proxy, throughProxy := proxied(shop)
	node := shop.StartProcess(throughProxy, "--metrics-listen="+metrics)
	retryAll := func(statuses ...int) {
		var afterFirst float64
		for round := range rounds {
			for _, response := range together(orders, func(i int) testnode.Response { return node.Post(payments, fmt.Sprint(i), body(fmt.Sprint(i), "pm_ok")) }) {
				require.Contains(t, statuses, response.Status, response.Body)
				require.NotEmpty(t, response.Header.Get("Retry-After"))
			}
			if round == 0 {
				afterFirst = testnode.Metric(t, metrics, "go_goroutines")
			}
		}
		testnode.Eventually(t, "later rounds have left no goroutine behind", func() bool {
			return testnode.Metric(t, metrics, "go_goroutines") < afterFirst+orders/2
		})
	}

	hung := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldRequest, Times: -1})
	heal := proxy.BlackHole()
	defer heal()
	retryAll(503)
	require.Empty(t, shop.Sandbox.Calls())

	heal()
	testnode.Eventually(t, "every order is accepted", func() bool {
		together(orders, func(i int) testnode.Response { return node.Post(payments, fmt.Sprint(i), body(fmt.Sprint(i), "pm_ok")) })
		return shop.Count("semel.payments") == orders
	})
	retryAll(202, 409)

	hung.Release()
	shop.EndLeases()
	for i := range orders {
		node.Pay(fmt.Sprint(i), "pm_ok")
		require.Equal(t, charged, shop.Effects(fmt.Sprint(i)))
	}
}
