package webhook_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/feed"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testnode"
	"github.com/semel/semel/internal/webhook"
)

func parse(t *testing.T, body string) (event store.Envelope[struct{}]) {
	require.NoError(t, json.Unmarshal([]byte(body), &event))
	return event
}

func verifies(t *testing.T, secret string, r request) bool {
	verifier, err := standardwebhooks.NewWebhook(secret)
	require.NoError(t, err)
	return verifier.Verify([]byte(r.body), r.header) == nil
}

func TestEachEndpointGetsItsEventsOnceSignedAndInOrder(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	node, _ := shop.Start(), shop.Start()
	shop.Emit(shop.Merchant, 1, "payment.failed")
	_, otherKey := shop.NewMerchant(false)
	all, refunds, stranger := newReceiver(node.Client, ""), newReceiver(node.Client, `,"events":["refund.*"]`), newReceiver(node.As(otherKey), "")
	node.Pay("order", "pm_ok")
	shop.Emit(shop.Merchant, 100, "payment.authorized", "payment.captured", "refund.succeeded")

	require.ElementsMatch(t, shop.Payloads(shop.Merchant)[1:], all.await(301))
	require.Len(t, refunds.await(100), 100)
	require.Empty(t, stranger.received())
	sequences := map[string]int32{}
	for _, request := range all.received() {
		event := parse(t, request.body)
		sequences[event.Subject]++
		require.Equal(t, sequences[event.Subject], event.Sequence)
		require.Equal(t, event.ID, request.header.Get("webhook-id"))
		require.True(t, verifies(t, all.Secret, request))
		require.False(t, verifies(t, refunds.Secret, request))
	}
	require.Len(t, all.attempts("limit=1000"), 301)
	require.Empty(t, all.state().Secret)
	node.As(otherKey).Get(all.path()).Expect(http.StatusNotFound)
	node.As(otherKey).Get(all.path() + "/attempts").Expect(http.StatusNotFound)
	node.As(otherKey).Do(http.MethodDelete, all.path(), "", "").Expect(http.StatusNotFound)
}

func TestRotatedSecretSignsUntilTheOverlapEnds(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	r := newReceiver(shop.Start().Client, "")
	secrets := []string{r.Secret}
	for n, step := range []struct {
		body string
		sign []bool
	}{{"", []bool{true, true}}, {`{"overlap_seconds":0}`, []bool{false, false, true}}} {
		rotated := r.api.Post(r.path()+"/rotate_secret", fmt.Sprint(n), step.body).Expect(http.StatusOK)
		require.Equal(t, rotated.Body, r.api.Post(r.path()+"/rotate_secret", fmt.Sprint(n), step.body).Body, "a retry rotates nothing")
		secrets = append(secrets, testnode.Decode[webhook.Endpoint](rotated).Secret)
		shop.Emit(shop.Merchant, 1, "payment.captured")
		r.await(n + 1)
		for i, secret := range secrets {
			require.Equal(t, step.sign[i], verifies(t, secret, r.received()[n]))
		}
	}
}

func TestRefusedEventIsRetriedAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	r := newReceiver(shop.Start().Client, "")
	r.answerBy(func(body string) int {
		if strings.Contains(body, "refund.failed") {
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})
	shop.Emit(shop.Merchant, 40, "refund.failed")
	shop.Emit(shop.Merchant, 5, "payment.captured")
	testnode.Eventually(t, "the good events have passed", func() bool { return len(r.accepted()) == 5 })
	r.answerWith(http.StatusOK)
	payloads := shop.Payloads(shop.Merchant)
	require.ElementsMatch(t, payloads, r.await(45))

	log := r.attempts("event=" + parse(t, payloads[0]).ID)
	last, first := log[0], log[len(log)-1]
	require.True(t, last.Succeeded)
	require.EqualValues(t, len(log), last.Number)
	require.EqualValues(t, http.StatusInternalServerError, first.ResponseStatus)
	require.True(t, first.NextAttemptAt.After(first.CreatedAt))
	require.Contains(t, first.Detail, "no")
	require.NotContains(t, first.Detail, "4242424242424242")
}

func TestDeadEndpointCostsLittleDelaysNobodyAndCatchesUp(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	node := shop.Start()
	dead, hanging, healthy := newReceiver(node.Client, ""), newReceiver(node.Client, ""), newReceiver(node.Client, "")
	dead.answerWith(0)
	released := make(chan struct{})
	hanging.answerBy(func(string) int { <-released; return http.StatusOK })
	shop.Emit(shop.Merchant, 400, "payment.captured")
	payloads := shop.Payloads(shop.Merchant)
	require.ElementsMatch(t, payloads, healthy.await(400))
	close(released)

	testnode.Eventually(t, "the dead endpoint is probed again", func() bool { return dead.state().Retrying > 8 })
	state := dead.state()
	require.Equal(t, "failing", state.Status)
	require.Greater(t, state.Backlog, int64(300), "its backlog waits untried")
	dead.answerWith(http.StatusOK)
	require.ElementsMatch(t, payloads, dead.await(400))
	require.Equal(t, "enabled", dead.state().Status)
	require.Subset(t, hanging.await(400), payloads)
}

func TestDisabledEndpointCarriesOnAndCountsWhatExpired(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	r := newReceiver(shop.Start().Client, "")
	r.answerWith(http.StatusGone)
	shop.Emit(shop.Merchant, 1, "payment.captured")
	testnode.Eventually(t, "410 disables the endpoint", func() bool { return r.state().Status == "disabled" })
	shop.Emit(shop.Merchant, 2, "payment.captured")
	r.answerWith(http.StatusOK)
	r.post("/redeliveries", `{"from":"2020-01-01T00:00:00Z"}`).Expect(http.StatusBadRequest)
	r.post("", `{"enabled":true}`).Expect(http.StatusOK)
	require.ElementsMatch(t, shop.Payloads(shop.Merchant), r.await(3))

	r.post("", `{"enabled":false}`).Expect(http.StatusOK)
	shop.Emit(shop.Merchant, 5, "payment.captured")
	require.NoError(t, feed.Expire(t.Context(), shop.Store, time.Now().Add(time.Hour)))
	r.post("", `{"enabled":true}`).Expect(http.StatusOK)
	require.Equal(t, shop.Payloads(shop.Merchant), r.await(4)[3:])
	require.EqualValues(t, 4, r.state().Missed)
	audit := r.api.Get("/v1/audit?subject=" + r.ID).Expect(http.StatusOK).Body
	for _, action := range []string{"webhook.create", "webhook.disable", "webhook.update", "webhook.miss"} {
		require.Contains(t, audit, action)
	}
}

func TestRedeliveryOfOneEventAndOfARange(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	shop.Emit(shop.Merchant, 1, "payment.captured")
	from := time.Now().Format(time.RFC3339Nano)
	shop.Emit(shop.Merchant, 50, "payment.captured", "refund.succeeded")
	to := time.Now().Format(time.RFC3339Nano)
	shop.Emit(shop.Merchant, 1, "payment.captured")
	payloads := shop.Payloads(shop.Merchant)
	r := newReceiver(shop.Start().Client, `,"events":["payment.captured"]`)

	r.post("/redeliveries", fmt.Sprintf(`{"event":%q}`, parse(t, payloads[0]).ID)).Expect(http.StatusCreated)
	require.Equal(t, payloads[:1], r.await(1))
	r.post("/redeliveries", fmt.Sprintf(`{"from":%q,"to":%q}`, from, to)).Expect(http.StatusCreated)
	testnode.Eventually(t, "the range is done", func() bool { return shop.Count("semel.webhook_redeliveries") == 0 })
	for _, body := range []string{"", `{"event":"evt_x"}`, fmt.Sprintf(`{"event":%q}`, parse(t, payloads[2]).ID), fmt.Sprintf(`{"from":%q,"to":%q}`, to, from)} {
		r.post("/redeliveries", body).ExpectProblem(http.StatusBadRequest, "invalid_request")
	}
	require.ElementsMatch(t, slices.DeleteFunc(payloads[:101], func(p string) bool { return strings.Contains(p, "refund") }), r.accepted())

	require.NoError(t, shop.Webhooks.Expire(t.Context(), time.Now().Add(-time.Hour)))
	require.Equal(t, 51, shop.Count("semel.webhook_attempts"))
	r.api.Do(http.MethodDelete, r.path(), "", "").Expect(http.StatusOK)
	r.api.Get(r.path()).Expect(http.StatusNotFound)
	testnode.Eventually(t, "nothing is left of the endpoint", func() bool {
		require.NoError(t, shop.Webhooks.Expire(t.Context(), time.Now().Add(-time.Hour)))
		return shop.Count("semel.webhook_endpoints")+shop.Count("semel.webhook_attempts") == 0
	})
}

func TestLiveMerchantReachesLoopbackOnlyWhereAllowed(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	merchant, key := shop.NewMerchant(true)
	allowing := shop.Start("--egress-allow=127.0.0.0/8")
	r := newReceiver(allowing.As(key), "")
	shop.Emit(merchant, 1, "payment.captured")
	r.await(1)
	allowing.Stop()

	r.api = shop.Start().As(key)
	for _, body := range []string{fmt.Sprintf(`{"url":%q}`, r.URL), `{"url":"https://localhost/"}`, `{"url":"nonsense"}`} {
		r.api.Post("/v1/webhook_endpoints", "k", body).ExpectProblem(http.StatusBadRequest, "invalid_request")
	}
	r.post("", `{"events":["captured"]}`).ExpectProblem(http.StatusBadRequest, "invalid_request")
	shop.Emit(merchant, 1, "payment.captured")
	testnode.Eventually(t, "the attempt is logged", func() bool { return len(r.attempts("")) > 1 })
	require.Contains(t, r.attempts("")[0].Detail, "--egress-allow")
	require.Len(t, r.received(), 1)
}

func TestStalledWorkersFailureCannotUndoAnothersSuccess(t *testing.T) {
	t.Parallel()
	shop := testnode.New(t)
	node := shop.Start()
	r := newReceiver(node.Client, "")
	stalled, released := make(chan struct{}), make(chan struct{})
	r.answerBy(func(string) int {
		r.answerWith(http.StatusOK)
		close(stalled)
		<-released
		return http.StatusInternalServerError
	})
	shop.Emit(shop.Merchant, 1, "payment.captured")
	<-stalled
	shop.Exec(`UPDATE semel.outbox SET due_at = now() WHERE kind = 'webhook'`)
	r.await(1)
	close(released)
	node.Stop()
	require.Zero(t, shop.Count("semel.webhook_retries"))
	require.Equal(t, 1, shop.Count("semel.webhook_attempts"))
}
