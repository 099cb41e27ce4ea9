package idempotency_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/problem"
)

// newMiddleware fills in what a test does not care about.
func newMiddleware(t testing.TB, config idempotency.Config) *idempotency.Middleware {
	t.Helper()
	if config.Store == nil {
		config.Store = new(idempotency.MemoryStore)
	}
	if config.Policy == nil {
		config.Scope = idempotency.ScopeByHeader("Authorization")
	}
	config.Logger = slog.New(slog.DiscardHandler)
	m, err := idempotency.New(config)
	require.NoError(t, err)
	return m
}

// script is a handler whose first run is given, and whose later runs answer 201 with their number.
type script struct {
	first http.HandlerFunc
	runs  atomic.Int32
}

func (s *script) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	run := s.runs.Add(1)
	if run == 1 && s.first != nil {
		s.first(w, r)
		return
	}
	w.WriteHeader(http.StatusCreated)
	_, _ = fmt.Fprint(w, "run ", run)
}

func request(key, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader(body))
	r.Header.Set("Authorization", "Bearer a")
	if key != "" {
		r.Header.Set(idempotency.HeaderKey, key)
	}
	return r
}

func send(handler http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	return w
}

// retry sends the same request each time.
func retry(handler http.Handler) *httptest.ResponseRecorder { return send(handler, request("k", "{}")) }

func requireProblem(t *testing.T, reply *httptest.ResponseRecorder, status int, code string) {
	t.Helper()
	var p problem.Problem
	require.NoError(t, json.Unmarshal(reply.Body.Bytes(), &p), reply.Body.String())
	require.Equal(t, code, p.Code)
	require.Equal(t, status, reply.Code)
	require.Equal(t, problem.ContentType, reply.Header().Get("Content-Type"))
}

func claimOf(r *http.Request) *idempotency.Claim { return idempotency.ClaimFrom(r.Context()) }
