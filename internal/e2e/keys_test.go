package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/sandbox"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testnode"
	"github.com/semel/semel/internal/testredis"
)

func TestTwoHundredDuplicatesOverTwoNodesChargeOnce(t *testing.T) {
	t.Parallel()
	shop, redis := testnode.New(t), "--redis-url="+testredis.Start(t).URL()
	for order, nodes := range map[string][]*testnode.Node{"plain": {shop.Start(), shop.Start()}, "redis": {shop.Start(redis), shop.Start(redis)}} {
		responses := together(200, func(i int) testnode.Response { return nodes[i%2].Post(payments, order, body(order, "pm_ok")) })
		final := nodes[0].Settle(payments, order, body(order, "pm_ok")).Expect(201)
		first := 0
		for _, response := range responses {
			switch response.Status {
			case http.StatusConflict:
				response.ExpectProblem(409, "idempotency_key_in_flight")
			case http.StatusAccepted:
				require.Equal(t, final.Payment().ID, response.Payment().ID)
			default:
				require.Equal(t, final.Body, response.Expect(201).Body)
			}
			if response.Status != http.StatusConflict && !response.Replayed() {
				first++
			}
		}
		require.Equal(t, 1, first)
		require.Equal(t, charged, shop.Effects(order))
	}
	testnode.Eventually(t, "every request is audited", func() bool {
		return shop.Count("semel.audit_records WHERE action = 'payment.create'") >= 402
	})
}

func TestEveryAnswerStaysRightWhateverHappensToRedis(t *testing.T) {
	t.Parallel()
	shop, redis := testnode.New(t), testredis.Start(t)
	node := shop.Start("--redis-url=" + redis.URL())
	answers := map[string]string{}
	round := func(name string) {
		for i, response := range together(20, func(i int) testnode.Response {
			order := fmt.Sprint(name, i/2)
			return node.Settle(payments, order, body(order, "pm_ok"))
		}) {
			answers[fmt.Sprint(name, i/2)] = response.Expect(201).Body
		}
		for order, answer := range answers {
			node.Post(payments, order, body(order, "pm_decline")).ExpectProblem(422, "idempotency_key_reused")
			require.Equal(t, answer, node.Post(payments, order, body(order, "pm_ok")).Body)
			require.Equal(t, charged, shop.Effects(order))
		}
	}
	round("warm")
	redis.Flush()
	round("flushed")
	thaw := redis.Freeze()
	round("hung")
	thaw()
	redis.Stop()
	round("stopped")
	redis.Restart()
	later := 0
	testnode.Eventually(t, "Redis is used again", func() bool {
		later++
		node.Pay(fmt.Sprint("back", later), "pm_ok")
		return len(redis.Keys("*")) > 0
	})
}

func TestAKeyMeansOneRequestInEverySpelling(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	shop.SetPolicy(store.Policy{MismatchStatus: http.StatusConflict})
	node := shop.Start()
	trap := shop.Sandbox.Inject(sandbox.Rule{Fault: sandbox.HoldReply, Times: 1})
	inBackground(func() testnode.Response { return node.Post(payments, "k", body("o", "pm_ok")) })
	<-trap.Arrived()
	reused := node.Post(payments, "k", body("other", "pm_ok")).ExpectProblem(409, "idempotency_key_reused")
	require.Empty(t, reused.Header.Get("Retry-After"))
	trap.Release()

	first := node.Settle(payments, "k", body("o", "pm_ok")).Expect(201)
	respelled := node.Post(payments, `"k"`, "{ \"currency\": \"USD\",\n\"amount\": 1000, \"order_id\": \"\\u006f\", \"payment_method\": \"pm_ok\" }")
	require.True(t, respelled.Replayed())
	require.Equal(t, first.Body, respelled.Body)
	node.Post(payments, "k", body("O", "pm_ok")).ExpectProblem(409, "idempotency_key_reused")
	require.Len(t, shop.Sandbox.Effects(), 2)
}

func TestAnIdenticalRetryFindsItsResultAfterTheKeyHasExpired(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	shop.SetPolicy(store.Policy{KeyTTLMillis: 1000})
	node := shop.Start()
	paid := node.Pay("o", "pm_ok")
	refund := node.Settle(path(paid, "refunds"), "k", `{"amount":100}`).Expect(201)
	waiting := node.Post(payments, "open", body("open", "pm_3ds")).Expect(202).Payment()
	testnode.Eventually(t, "answered keys are pruned", func() bool { return shop.Count("idempotency.keys") == 1 })
	require.NoError(t, shop.Sandbox.ForgetKeys())

	require.Equal(t, paid.ID, node.Pay("o", "pm_ok").ID)
	require.Equal(t, waiting.ID, node.Post(payments, "open", body("open", "pm_3ds")).Expect(202).Payment().ID, "an open claim never expires")
	require.Equal(t, refund.Body, node.Post(path(paid, "refunds"), "k", `{"amount":100}`).Expect(201).Body)
	testnode.Eventually(t, "the key is free for another request", func() bool {
		return node.Settle(path(paid, "refunds"), "k", `{"amount":200}`).Status == http.StatusCreated
	})
	require.Equal(t, append(charged, "refund 100", "refund 200"), shop.Effects("o"))
}

func TestAPIKeysRollKeepTheirScopeAndCanBeRevoked(t *testing.T) {
	t.Parallel()
	shop, ctx := testnode.New(t), t.Context()
	shop.SetPolicy(store.Policy{KeyScope: "api-key"})
	node := shop.Start()
	paid := node.Pay("o", "pm_ok")
	require.ErrorContains(t, shop.Store.SetPolicy(ctx, store.System, shop.Store.Directory().Merchants[0], store.Policy{KeyScope: "merchant"}), "fixed")

	rolled, err := shop.Store.RollKey(ctx, store.System, shop.Store.Directory().Keys[0].ID, 0)
	require.NoError(t, err)
	require.True(t, node.As(rolled.Secret).Post(payments, "o", body("o", "pm_ok")).Expect(201).Replayed())
	node.Post(payments, "o", body("o", "pm_ok")).Expect(401)

	second, err := shop.Store.CreateKey(ctx, store.System, shop.Merchant, false)
	require.NoError(t, err)
	require.NotEqual(t, paid.ID, node.As(second.Secret).Settle(payments, "o", body("another", "pm_ok")).Expect(201).Payment().ID)
	require.Zero(t, shop.Semel("key", "revoke", second.ID).Status)
	testnode.Eventually(t, "the key is refused", func() bool { return node.As(second.Secret).Get(payments).Status == http.StatusUnauthorized })

	reader, err := shop.Store.CreateKey(ctx, store.System, shop.Merchant, true)
	require.NoError(t, err)
	node.As(reader.Secret).Get(payments + "/" + paid.ID).Expect(200)
	node.As(reader.Secret).Post(path(paid, "refunds"), "k", "").Expect(403)
}

func TestAMerchantOverItsRateLimitSlowsNoOther(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	shop.SetPolicy(store.Policy{RateLimit: new(1)})
	_, otherKey := shop.NewMerchant(false)
	node := shop.Start()
	testnode.Eventually(t, "the limit is reached", func() bool {
		response := node.Get(payments)
		return response.Status == http.StatusTooManyRequests && response.Header.Get("Retry-After") != ""
	})
	for range 5 {
		node.As(otherKey).Get(payments).Expect(200)
	}
}
