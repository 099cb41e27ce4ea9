//go:build integration

package clustertest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testnode"
)

func TestFiveNodesStartAtOnceThroughPgBouncer(t *testing.T) {
	t.Parallel()
	db := startPostgres(t, "")
	shop := testnode.NewOn(t, testdb.Pooled(t, db.Server), sandbox.Options{})
	db.ask("DROP SCHEMA semel, idempotency CASCADE")

	nodes := make([]*testnode.Node, 5)
	var starts sync.WaitGroup
	for i := range nodes {
		starts.Go(func() { nodes[i] = shop.StartProcess() })
	}
	starts.Wait()
	require.NotContains(t, nodes, (*testnode.Node)(nil))
	require.Equal(t, "t", db.ask("SELECT count(*) = count(DISTINCT version_id) FROM semel.migrations"))

	apiKey := createMerchant(t, shop.Semel)
	var clients []testnode.Client
	for _, node := range nodes {
		clients = append(clients, node.As(apiKey))
	}
	load := startTraffic(t, clients...)
	load.await(100)
	held := clients[0].Pay("held", "pm_ok", `"capture":"manual"`)
	clients[1].Settle("/v1/payments/"+held.ID+"/capture", "capture", "").Expect(http.StatusOK)
	clients[2].Settle("/v1/payments/"+held.ID+"/refunds", "refund", "").Expect(http.StatusCreated)
	clients[3].Pay("lost-reply", "pm_lost_reply")
	load.requirePaidOnce(shop, clients[4])
	require.Empty(t, load.failures)
	new(reader).requireMissesNothing(clients[0])
	verified := shop.Semel("verify")
	require.Zero(t, verified.Status, verified)
	shop.Tampered = true // Its own connection predates the schema.
}

// balancer sends requests in turn to the nodes whose /readyz passed last, over kept connections, and never retries.
type balancer struct {
	mu    sync.Mutex
	nodes map[string]bool
	turn  atomic.Int64
}

func startBalancer(t *testing.T) (*balancer, string) {
	b := &balancer{nodes: map[string]bool{}}
	server := httptest.NewServer(&httputil.ReverseProxy{
		Transport: &http.Transport{MaxIdleConnsPerHost: buyers},
		Rewrite: func(r *httputil.ProxyRequest) {
			ready := b.ready()
			target, _ := url.Parse(ready[int(b.turn.Add(1))%len(ready)])
			r.SetURL(target)
		},
	})
	over, end := context.WithCancel(context.Background())
	var checks sync.WaitGroup
	checks.Go(func() {
		for ; over.Err() == nil; time.Sleep(50 * time.Millisecond) {
			b.check()
		}
	})
	t.Cleanup(func() {
		end()
		checks.Wait()
		server.Close()
	})
	return b, server.URL
}

func (b *balancer) check() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for node := range b.nodes {
		b.nodes[node] = testnode.Client{URL: node}.Get("/readyz").Status == http.StatusOK
	}
}

func (b *balancer) add(node *testnode.Node) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.nodes[node.URL] = true
}

func (b *balancer) ready() (nodes []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for node, ready := range b.nodes {
		if ready {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func TestRollingRestartFailsNoRequest(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	require.NoError(t, shop.Sandbox.SetFaults(sandbox.Faults{LatencyMs: 20}))
	front, address := startBalancer(t)
	start := func() *testnode.Node {
		node := shop.StartProcess("--drain-delay=2s")
		front.add(node)
		return node
	}
	nodes := []*testnode.Node{start(), start()}
	client := testnode.Client{T: t, URL: address, APIKey: shop.APIKey}
	load := startTraffic(t, client)
	for i := range nodes {
		load.await(30)
		nodes[i].Stop()
		nodes[i] = start()
	}
	load.await(30)
	load.requirePaidOnce(shop, client)
	require.Empty(t, load.failures)
}

func TestFrozenNodeStallsNoOther(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	frozen, other := shop.StartProcess(shortLease), shop.StartProcess(shortLease)
	load := startTraffic(t, frozen.Client)
	// Each round catches it at another point of its work.
	for round := range 25 {
		load.await(5)
		thaw := frozen.Freeze()
		order := fmt.Sprint("beside-", round)
		paid := other.Pay(order, "pm_ok")
		other.Settle("/v1/payments/"+paid.ID+"/refunds", order, "").Expect(http.StatusCreated)
		thaw()
	}

	// The other node also finishes what the frozen one had begun.
	trap := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldReply, OrderID: "begun"})
	go frozen.Post("/v1/payments", "begun", testnode.PaymentBody("begun", "pm_ok"))
	<-trap.Arrived()
	thaw := frozen.Freeze()
	trap.Release()
	other.Pay("begun", "pm_ok")
	thaw()
	load.requirePaidOnce(shop, other.Client)
	require.Equal(t, oneCharge, shop.Effects("begun"))
}
