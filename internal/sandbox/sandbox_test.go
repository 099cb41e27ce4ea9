package sandbox

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/require"
)

type running struct {
	*Sandbox
	t   *testing.T
	url string
}

func start(t *testing.T, options Options) running {
	s, err := Open(options)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = s.Serve(listener) }()
	t.Cleanup(func() { _ = listener.Close(); _ = s.Close() })
	return running{s, t, "http://" + listener.Addr().String()}
}

var client = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// do returns the status 0 if no reply came.
func (s running) do(ctx context.Context, method, path, key, body string) (int, string) {
	request, _ := http.NewRequestWithContext(ctx, method, s.url+path, strings.NewReader(body))
	request.Header.Set("Idempotency-Key", key)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := client.Do(request)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	read, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(read) + response.Header.Get("Location")
}

func (s running) post(path, key, body string) (int, string) {
	return s.do(s.t.Context(), http.MethodPost, path, key, body)
}

func chargeBody(order, method string) string {
	return fmt.Sprintf(`{"reference":%[1]q,"order_id":%[1]q,"amount":1000,"currency":"USD","method":%q,"return_url":"https://shop.example/back"}`, order, method)
}

func (s running) charge(order, method string) (int, string) {
	return s.post("/payments", order, chargeBody(order, method))
}

func statusOf(status int, _ string) int { return status }

func TestAKeyIsHonouredComparedAndForgotten(t *testing.T) {
	s := start(t, Options{})
	_, first := s.charge("a", MethodOK)
	_, again := s.charge("a", MethodOK)
	require.Equal(t, first, again)
	_, other := s.post("/payments", "a", chargeBody("b", MethodOK))
	require.Contains(t, other, "key_reused")
	_, effects := s.do(t.Context(), http.MethodGet, "/effects?order_id=a", "", "")
	require.JSONEq(t, `[{"kind":"authorize","order_id":"a","amount":1000,"currency":"USD"},{"kind":"capture","order_id":"a","amount":1000,"currency":"USD"}]`, effects)

	brief := start(t, Options{KeyRetention: time.Millisecond})
	require.Eventually(t, func() bool { brief.charge("a", MethodOK); return len(brief.Effects()) > 2 }, time.Minute, time.Millisecond)
	require.Len(t, brief.keys.stored, 1, "expired keys are dropped")
}

func TestADuplicateOfASlowCallFindsItsKeyInUse(t *testing.T) {
	s := start(t, Options{SlowBy: time.Hour})
	replies := make(chan string, 2)
	for range 2 {
		go func() { _, body := s.charge("a", MethodSlow); replies <- body }()
	}
	require.Contains(t, <-replies, "key_in_use")
	require.Empty(t, s.Effects())
}

func TestFaultyMethodsFailOnceAndChargeOnce(t *testing.T) {
	s := start(t, Options{})
	for method, first := range map[string][2]int{MethodLostReply: {0, 2}, MethodError: {500, 0}} {
		require.Equal(t, first, [2]int{statusOf(s.charge(method, method)), len(s.EffectsOf(method))})
		require.Equal(t, [2]int{200, 2}, [2]int{statusOf(s.charge(method, method)), len(s.EffectsOf(method))})
	}
}

func TestALateCallLandsAfterItsCallerAndAVoidHaveGone(t *testing.T) {
	s := start(t, Options{LateBy: time.Millisecond})
	ctx, hangUp := context.WithCancel(t.Context())
	go s.do(ctx, http.MethodPost, "/payments", "a", chargeBody("a", MethodLate))
	require.Eventually(t, func() bool { return s.Calls()[CallAuthorize] == 1 }, time.Minute, time.Millisecond)
	require.Equal(t, http.StatusNotFound, statusOf(s.post("/payments/a/void", "", "")))
	require.Empty(t, s.Effects())
	hangUp()
	require.Eventually(t, func() bool { return len(s.Effects()) == 2 }, time.Minute, time.Millisecond)
}

func TestStateSurvivesAKillInMidWrite(t *testing.T) {
	dir := t.TempDir()
	s := start(t, Options{Dir: dir, DebitDelay: time.Hour})
	var charging sync.WaitGroup
	for i := range 50 {
		charging.Go(func() { s.charge(fmt.Sprint("many-", i), MethodOK) })
	}
	charging.Wait()
	_, first := s.charge("a", MethodOK)
	s.charge("debit", MethodBankDebit)
	_, err := s.Refund("a", 300)
	require.NoError(t, err)
	_, err = Open(Options{Dir: dir})
	require.ErrorContains(t, err, "another sandbox")

	// What is on disk without a Close is all that a kill leaves.
	logged, err := os.ReadFile(filepath.Join(dir, logName))
	require.NoError(t, err)
	copied := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(copied, logName), append(logged, `{"payment":{"ind`...), 0o600))
	restarted := start(t, Options{Dir: copied, DebitDelay: time.Millisecond})
	_, again := restarted.charge("a", MethodOK)
	require.Equal(t, first, again)
	require.Eventually(t, func() bool { return len(restarted.EffectsOf("debit")) == 2 }, time.Minute, time.Millisecond)
	require.Equal(t, s.Movements(), restarted.Movements()[:103])

	require.NoError(t, restarted.Close())
	require.Len(t, start(t, Options{Dir: copied}).Movements(), 105)
}

func TestTheBuyersPages(t *testing.T) {
	s := start(t, Options{})
	_, body := s.charge("<b>", "")
	var view View
	require.NoError(t, json.Unmarshal([]byte(body), &view))
	_, page := s.do(t.Context(), http.MethodGet, "/pay/"+view.ID, "", "")
	require.Contains(t, page, "Order &lt;b&gt;")
	_, page = s.post("/pay/"+view.ID, "", "method=pm_3ds")
	require.Contains(t, page, "Approve")
	for range 2 {
		_, location := s.post("/pay/"+view.ID, "", "result=approve")
		require.Equal(t, "https://shop.example/back", location)
	}
	require.Len(t, s.Effects(), 2)
}

func TestRandomFaultsFollowTheirSeed(t *testing.T) {
	run := func(seed int) (statuses []int) {
		s := start(t, Options{Control: true})
		require.Equal(t, http.StatusOK, statusOf(s.post("/control/faults", "", fmt.Sprintf(`{"seed":%d,"rates":{"fail":0.3,"drop_reply":0.3}}`, seed))))
		for i := range 30 {
			statuses = append(statuses, statusOf(s.charge(fmt.Sprint(i), MethodOK)))
		}
		return statuses
	}
	require.Equal(t, run(1), run(1))
	require.NotEqual(t, run(1), run(2))
}

func TestControl(t *testing.T) {
	require.Equal(t, http.StatusNotFound, statusOf(start(t, Options{}).post("/control/forget_keys", "", "")), "it is off by default")

	s := start(t, Options{Control: true})
	s.post("/control/rules", "", `{"fault":"hold_request","order_id":"a"}`)
	done := make(chan int)
	go func() { done <- statusOf(s.charge("a", MethodOK)) }()
	require.Eventually(t, func() bool {
		_, state := s.do(t.Context(), http.MethodGet, "/control/rules/1", "", "")
		return state == `{"arrived":true}`
	}, time.Minute, time.Millisecond)
	require.Empty(t, s.Effects())
	s.post("/control/rules/1/release", "", "")
	require.Equal(t, http.StatusOK, <-done)

	require.Equal(t, http.StatusOK, statusOf(s.post("/control/payments/a/dispute", "", `{"amount":600}`)))
	require.Equal(t, http.StatusBadRequest, statusOf(s.post("/control/payments/a/refund", "", `{"amount":401}`)))
	require.Equal(t, http.StatusOK, statusOf(s.post("/control/payments/a/refund", "", ``)))
	var balance int64
	for _, movement := range s.Movements() {
		balance += movement.Gross()
	}
	require.Zero(t, balance)
}
