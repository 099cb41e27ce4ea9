package pgstore_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/idempotency/pgstore"
)

// shop is a deferred handler. Its commit holds the claim and an order, and it answers at once unless told to wait.
type shop struct {
	t     *testing.T
	pool  *pgxpool.Pool
	store *pgstore.Store
}

func newShop(t *testing.T) shop {
	pool := migrated(t)
	exec(t, pool, `CREATE TABLE orders (id uuid)`)
	return shop{t, pool, open(t, pool, testKey, pgstore.WithoutPruning())}
}

func (s shop) node() http.Handler {
	m, err := idempotency.New(idempotency.Config{Store: s.store, Scope: idempotency.ScopeByHeader("Authorization")})
	require.NoError(s.t, err)
	return m.Deferred(s)
}

func (s shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	claim := idempotency.ClaimFrom(r.Context())
	if string(claim.Body) == "invalid" {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	operation := claim.Operation
	if !claim.Resumed {
		_, _ = rand.Read(operation[:])
		tag, err := s.pool.Exec(r.Context(), `INSERT INTO orders SELECT $3
			WHERE idempotency.claim(ARRAY[($1::uuid, $2::uuid, $3::uuid, 60, NULL)::idempotency.claim_row]) IS NULL`,
			[16]byte(claim.ID), [16]byte(claim.Fingerprint), operation)
		if !assert.NoError(s.t, err) || tag.RowsAffected() == 0 {
			claim.Yield()
			return
		}
		claim.Committed(operation)
	}
	switch {
	case r.Header.Get("Test-Stage") == "waiting":
		w.WriteHeader(http.StatusAccepted)
	case r.Header.Get("Test-Stage") == "running" || !s.answer(r.Context(), claim.ID, operation):
		claim.Yield()
	default:
		claim.Stored()
		w.WriteHeader(http.StatusCreated)
		_, _ = fmt.Fprintf(w, "order %x", operation)
	}
}

func (s shop) answer(ctx context.Context, id idempotency.Digest, operation [16]byte) (stored bool) {
	sealed := s.store.Seal(id, idempotency.Response{Status: http.StatusCreated, Body: fmt.Appendf(nil, "order %x", operation)})
	assert.NoError(s.t, s.pool.QueryRow(ctx,
		`SELECT idempotency.answer(ARRAY[($1::uuid, $2::uuid, $3::bytea)::idempotency.answer_row]) IS NOT NULL`,
		[16]byte(id), operation, sealed).Scan(&stored))
	return stored
}

func post(node http.Handler, key, body, stage string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader(body))
	r.Header = http.Header{"Authorization": {"a"}, "Idempotency-Key": {key}, "Test-Stage": {stage}}
	w := httptest.NewRecorder()
	node.ServeHTTP(w, r)
	return w
}

func TestDeferredDuplicatesOverTwoNodesCommitOnce(t *testing.T) {
	s := newShop(t)
	nodes := []http.Handler{s.node(), s.node()}
	replies := make([]*httptest.ResponseRecorder, 200)
	var all sync.WaitGroup
	for i := range replies {
		all.Go(func() { replies[i] = post(nodes[i%2], "k", "{}", "") })
	}
	all.Wait()

	replay := post(s.node(), "k", "", "")
	require.Equal(t, http.StatusCreated, replay.Code)
	require.Equal(t, "true", replay.Header().Get(idempotency.HeaderReplayed))
	require.Equal(t, 1, count(t, s.pool, "orders"))
	for _, reply := range replies {
		if reply.Code != http.StatusConflict {
			require.Equal(t, replay.Body.String(), reply.Body.String())
		}
	}
}

func TestDeferredRetryResumesAnOpenClaim(t *testing.T) {
	s := newShop(t)
	require.Equal(t, http.StatusAccepted, post(s.node(), "k", "{}", "waiting").Code)
	require.Equal(t, http.StatusAccepted, post(s.node(), "k", "{}", "waiting").Code)
	require.Equal(t, http.StatusUnprocessableEntity, post(s.node(), "k", `{"a":1}`, "").Code)

	busy := post(s.node(), "k", "{}", "running")
	require.Contains(t, busy.Body.String(), idempotency.CodeKeyInFlight)
	require.Equal(t, "1", busy.Header().Get("Retry-After"))

	settled := post(s.node(), "k", "{}", "")
	require.Equal(t, http.StatusCreated, settled.Code)
	require.Equal(t, settled.Body.String(), post(s.node(), "k", "{}", "waiting").Body.String())
	require.Equal(t, 1, count(t, s.pool, "orders"))
}

func TestDeferredRefusalNeitherUsesUpNorHidesAKey(t *testing.T) {
	s := newShop(t)
	require.Equal(t, http.StatusBadRequest, post(s.node(), "k", "invalid", "").Code)
	require.Equal(t, http.StatusCreated, post(s.node(), "k", "{}", "").Code)
	require.Equal(t, http.StatusUnprocessableEntity, post(s.node(), "k", "invalid", "").Code)
}

func TestDeferredClaimTakesOverAnExpiredKey(t *testing.T) {
	s := newShop(t)
	node := s.node()
	require.Equal(t, http.StatusCreated, post(node, "k", "{}", "").Code)
	exec(t, s.pool, `UPDATE idempotency.keys SET expires_at = now()`)
	require.Equal(t, http.StatusCreated, post(node, "k", `{"a":1}`, "").Code)
	require.Equal(t, 2, count(t, s.pool, "orders"))
}
