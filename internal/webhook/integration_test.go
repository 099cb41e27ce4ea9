//go:build integration

package webhook_test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testnode"
	"github.com/semel/semel/internal/webhook"
)

func TestDeliveriesThatTimeOutShowTheirAgeAndAreAllMadeLater(t *testing.T) {
	t.Parallel()
	shop, metrics := testnode.New(t), testenv.FreeAddr(t)
	node := shop.StartProcess("--metrics-listen=" + metrics)
	silent, released := newReceiver(node.Client, ""), make(chan struct{})
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	silent.answerBy(func(string) int { <-released; return 0 })
	shop.Emit(shop.Merchant, 50, "payment.captured")

	testnode.Eventually(t, "a delivery has timed out", func() bool {
		return slices.ContainsFunc(silent.attempts(""), func(a webhook.Attempt) bool { return strings.Contains(a.Detail, "no reply in time") })
	})
	testnode.Eventually(t, "the backlog's age shows", func() bool {
		return testnode.Metric(t, metrics, `semel_webhook_oldest_pending_seconds{status="failing"}`) > 0
	})

	silent.answerWith(http.StatusOK)
	release()
	shop.Emit(shop.Merchant, 5, "payment.captured")
	require.ElementsMatch(t, shop.Payloads(shop.Merchant), silent.await(55))
}
