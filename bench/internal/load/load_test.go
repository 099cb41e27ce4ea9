package load

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
)

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func created(w http.ResponseWriter, status string) {
	w.WriteHeader(http.StatusCreated)
	_, _ = io.WriteString(w, `{"status":"`+status+`"}`)
}

func TestDuplicatesRepeatARequestExactlyAndCountOnce(t *testing.T) {
	var mu sync.Mutex
	seen := map[string]map[string]bool{}
	addr := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		key := r.Header.Get("Idempotency-Key")
		mu.Lock()
		defer mu.Unlock()
		if seen[key] == nil {
			seen[key] = map[string]bool{}
		} else {
			w.Header().Set("Idempotent-Replayed", "true")
		}
		seen[key][r.Header.Get("Authorization")+string(body)] = true
		created(w, "captured")
	})
	payments := NewPayments("a", "b")
	payments.Duplicates = 0.5
	plan := Plan{Addr: addr, Connections: 4, Duration: time.Minute, Requests: 400}

	result, err := Run(t.Context(), plan, payments)
	require.NoError(t, err)
	require.Equal(t, map[int]int{201: 400}, result.Statuses)
	require.InDelta(t, 200, len(seen), 80)
	require.Len(t, result.Counted, len(seen))
	require.Len(t, payments.Acknowledged(), len(seen))

	result, err = Run(t.Context(), plan, payments.Replays())
	require.NoError(t, err)
	require.Zero(t, result.Missed())
	for key, requests := range seen {
		require.Len(t, requests, 1)
		require.EqualValues(t, 4, uuid.MustParse(key).Version())
		require.Equal(t, uuid.RFC4122, uuid.MustParse(key).Variant())
	}
}

func TestOnlyACapturedPaymentCounts(t *testing.T) {
	addr := serve(t, func(w http.ResponseWriter, _ *http.Request) { created(w, "authorized") })
	result, err := Run(t.Context(), Plan{Addr: addr, Connections: 1, Duration: time.Minute, Requests: 5}, NewPayments("a"))
	require.NoError(t, err)
	require.Equal(t, 5, result.Missed())
}

func TestAnOpenLoopChargesAStallToTheRequestsBehindIt(t *testing.T) {
	const stall = 200 * time.Millisecond
	once := sync.OnceFunc(func() { time.Sleep(stall) })
	addr := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		once()
		created(w, "captured")
	})
	plan := Plan{Addr: addr, Connections: 1, Duration: time.Minute, Rate: 1000, Requests: 20}
	result, err := Run(t.Context(), plan, NewPayments("a"))
	require.NoError(t, err)
	require.Len(t, result.Counted, 20)
	require.GreaterOrEqual(t, result.Counted[0], stall-20*time.Millisecond)
}

func TestPercentilesAreByNearestRank(t *testing.T) {
	var latencies Latencies
	for ms := range 200 {
		latencies = append(latencies, time.Duration(ms+1)*time.Millisecond)
	}
	require.Equal(t, []float64{1, 100, 198, 200},
		[]float64{latencies.Percentile(0), latencies.Percentile(50), latencies.Percentile(99), latencies.Percentile(100)})
}
