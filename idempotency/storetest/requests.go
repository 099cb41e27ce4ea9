package storetest

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
)

// serve puts the leased mode on each node, in front of one handler.
func serve(t *testing.T, a, b *Node, handler http.HandlerFunc) map[*Node]http.Handler {
	servers := map[*Node]http.Handler{}
	for _, n := range []*Node{a, b} {
		m, err := idempotency.New(idempotency.Config{Store: n.Store, Cache: n.Cache, Scope: idempotency.ScopeByHeader("Authorization")})
		require.NoError(t, err)
		servers[n] = m.Leased(handler)
	}
	return servers
}

func post(server http.Handler, key, body string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader(body))
	r.Header.Set("Authorization", "Bearer caller")
	r.Header.Set(idempotency.HeaderKey, key)
	w := httptest.NewRecorder()
	server.ServeHTTP(w, r)
	return w
}

func duplicatesRunOnce(t *testing.T, a, b *Node) {
	var runs atomic.Int32
	servers := serve(t, a, b, func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "run ", runs.Add(1)) })
	key := rand.Text()
	firsts := race(a, b, 200, func(n *Node) bool {
		reply := post(servers[n], key, "order")
		if reply.Code == http.StatusConflict {
			assert.Contains(t, reply.Body.String(), idempotency.CodeKeyInFlight)
			return false
		}
		assert.Equal(t, "run 1", reply.Body.String())
		return reply.Header().Get(idempotency.HeaderReplayed) == ""
	})
	require.Equal(t, 1, firsts)
	require.EqualValues(t, 1, runs.Load())
}

func mismatchIsRefused(t *testing.T, a, b *Node) {
	var servers map[*Node]http.Handler
	key := rand.Text()
	refusedEverywhere := func() {
		for _, server := range servers {
			assert.Equal(t, http.StatusUnprocessableEntity, post(server, key, "999").Code)
		}
	}
	servers = serve(t, a, b, func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) == "100" {
			refusedEverywhere()
			_, _ = w.Write(body)
		}
	})
	require.Equal(t, "100", post(servers[a], key, "100").Body.String())
	refusedEverywhere()
	require.Equal(t, "100", post(servers[b], key, "100").Body.String())
}

func largeResponseRunsOnce(t *testing.T, a, b *Node) {
	var runs atomic.Int32
	large := strings.Repeat("x", 1<<20)
	servers := serve(t, a, b, func(w http.ResponseWriter, _ *http.Request) {
		runs.Add(1)
		_, _ = io.WriteString(w, large)
	})
	key := rand.Text()
	require.Equal(t, len(large), post(servers[a], key, "").Body.Len())
	if retry := post(servers[b], key, ""); retry.Body.String() != large {
		require.Contains(t, retry.Body.String(), idempotency.CodeResponseNotKept)
	}
	require.EqualValues(t, 1, runs.Load())
}
