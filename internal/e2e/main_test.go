package e2e

import (
	"flag"
	"sync"
	"testing"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testnode"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for leases and timeouts, so more of them fit than there are cores.
	_ = flag.Set("test.parallel", "10")
	testdb.Main(m)
}

const (
	payments = "/v1/payments"
	manual   = `"capture":"manual"`
	// shortTimeout makes leases and watch windows short too.
	shortTimeout = "--processor-timeout=500ms"
)

var (
	body    = testnode.PaymentBody
	charged = []string{"authorize 1000", "capture 1000"}
)

// start runs a shop with one node, in parallel with other tests.
func start(t *testing.T, flags ...string) (*testnode.Shop, *testnode.Node) {
	t.Parallel()
	shop := testnode.New(t)
	return shop, shop.Start(flags...)
}

func path(view payment.View, verb string) string { return payments + "/" + view.ID + "/" + verb }

// together runs n requests at once.
func together(n int, request func(i int) testnode.Response) []testnode.Response {
	responses := make([]testnode.Response, n)
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { responses[i] = request(i) })
	}
	all.Wait()
	return responses
}

// inBackground starts a request, whose response can be received later.
func inBackground(request func() testnode.Response) <-chan testnode.Response {
	response := make(chan testnode.Response, 1)
	go func() { response <- request() }()
	return response
}
