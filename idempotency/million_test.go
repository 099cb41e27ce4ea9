//go:build integration

package idempotency_test

import (
	"net/http"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
)

func TestAMillionKeysLeaveNeitherHeapNorGoroutinesBehind(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		guarded := newMiddleware(t, idempotency.Config{Retention: time.Second}).Leased(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		r := request("k", "")
		send(guarded, r)
		bytes, goroutines := heap(), runtime.NumGoroutine()
		for i := range 1_000_000 {
			r.Header.Set(idempotency.HeaderKey, strconv.Itoa(i))
			if send(guarded, r); i%1000 == 0 {
				time.Sleep(time.Second)
			}
		}
		time.Sleep(time.Hour)
		require.Less(t, heap()-bytes, int64(7<<20), "a leak of 8 bytes a key shows")
		require.LessOrEqual(t, runtime.NumGoroutine(), goroutines+10)
		runtime.KeepAlive(guarded)
	})
}
