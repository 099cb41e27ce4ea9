package idempotency

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func everyone(*http.Request) (string, error) { return "everyone", nil }

func TestMemoryDoesNotGrowWithTheKeysEverSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(MemoryStore)
		m, err := New(Config{Store: store, Scope: everyone, Retention: time.Minute})
		require.NoError(t, err)
		guarded := m.Leased(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		r := httptest.NewRequest(http.MethodPost, "/", nil)
		for i := range 5000 {
			r.Header.Set(HeaderKey, strconv.Itoa(i))
			guarded.ServeHTTP(httptest.NewRecorder(), r)
			time.Sleep(time.Second)
		}
		require.Empty(t, m.flights.running)
		require.LessOrEqual(t, len(store.entries), 2*60)
	})
}

// BenchmarkDeferredNewKey is what the middleware adds to one of Semel's payments.
func BenchmarkDeferredNewKey(b *testing.B) {
	const body = `{"order_id":"order-123456789","amount":1999,"currency":"USD","payment_method":"pm_ok"}`
	folded, reply := []string{"/currency"}, make([]byte, 450)
	m, err := New(Config{Store: new(MemoryStore), Scope: everyone, FoldCase: func(*http.Request) []string { return folded }})
	require.NoError(b, err)
	guarded := m.Deferred(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ClaimFrom(r.Context()).Stored()
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(reply)
	}))
	source := strings.NewReader(body)
	r := httptest.NewRequest(http.MethodPost, "/v1/payments", source)
	r.Header.Set("Content-Type", "application/json")
	w := &httptest.ResponseRecorder{}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		source.Reset(body)
		clear(w.Header())
		r.Header.Set(HeaderKey, strconv.Itoa(i))
		guarded.ServeHTTP(w, r)
	}
}
