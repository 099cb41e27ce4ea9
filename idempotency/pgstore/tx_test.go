package pgstore_test

import (
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/idempotency/pgstore"
)

// transactional is a node whose handler writes an order for its key, and then goes on as given.
func transactional(t *testing.T, pool *pgxpool.Pool, timeout time.Duration, then http.HandlerFunc) http.Handler {
	exec(t, pool, `CREATE TABLE IF NOT EXISTS placed (key text, parent int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	m, err := idempotency.New(idempotency.Config{
		Store: open(t, pool, testKey), Scope: idempotency.ScopeByHeader("Authorization"),
		Timeout: timeout, MaxResponse: 1000, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	return m.Transactional(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, err := pgstore.Tx(r.Context()).Exec(r.Context(), `INSERT INTO placed VALUES ($1)`, idempotency.ClaimFrom(r.Context()).Key)
		assert.NoError(t, err)
		then(w, r)
	}))
}

func respond(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

func TestTransactionalDuplicatesOverTwoNodesWriteOnce(t *testing.T) {
	pool := migrated(t)
	nodes := []http.Handler{transactional(t, pool, 0, respond(201)), transactional(t, pool, 0, respond(201))}
	var all sync.WaitGroup
	for i := range 200 {
		all.Go(func() { assert.Contains(t, []int{201, 409}, post(nodes[i%2], "k", "{}", "").Code) })
	}
	all.Wait()
	require.Equal(t, 1, count(t, pool, "placed"))
	require.Equal(t, http.StatusUnprocessableEntity, post(nodes[0], "k", "other", "").Code)
}

func TestWritesCommitWithTheAnswerOrNotAtAll(t *testing.T) {
	pool := migrated(t)
	after := func(sql string, status int) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			_, _ = pgstore.Tx(r.Context()).Exec(r.Context(), sql)
			w.WriteHeader(status)
			w.(http.Flusher).Flush()
		}
	}
	working := transactional(t, pool, 0, respond(http.StatusCreated))
	for key, c := range map[string]struct {
		then         http.HandlerFunc
		first, retry int // A retry gets 201 only by running afresh.
	}{
		"decline":          {respond(402), 402, 402},
		"bad request":      {respond(400), 400, 201},
		"error":            {respond(500), 500, 201},
		"panic":            {func(http.ResponseWriter, *http.Request) { panic("bug") }, 500, 201},
		"ignored failure":  {after(`SELECT 1/0`, 200), 500, 201},
		"reported failure": {after(`SELECT 1/0`, 409), 409, 201},
		"refused commit":   {after(`INSERT INTO placed VALUES ('', 1), ('', 1)`, 200), 503, 201},
		"lost connection":  {after(`SELECT pg_terminate_backend(pg_backend_pid())`, 200), 503, 201},
		"oversize":         {func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(strings.Repeat("x", 1001))) }, 200, 410},
		"own commit and rollback": {func(_ http.ResponseWriter, r *http.Request) {
			assert.ErrorIs(t, pgstore.Tx(r.Context()).Commit(r.Context()), pgstore.ErrManagedTx)
			assert.NoError(t, pgstore.Tx(r.Context()).Rollback(r.Context()))
		}, 500, 201},
	} {
		require.Equal(t, c.first, post(transactional(t, pool, 0, c.then), key, "", "").Code, key)
		require.Equal(t, c.retry, post(working, key, "", "").Code, key)
		require.Equal(t, 1, count(t, pool, "placed WHERE key = '"+key+"'"), key)
	}
}

func TestFrozenTransactionLosesItsKeyAndItsWrites(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	frozen, thaw, reply := make(chan struct{}), make(chan struct{}), make(chan int)
	stalled := transactional(t, pool, 2*time.Second, func(http.ResponseWriter, *http.Request) {
		close(frozen)
		<-thaw
	})
	working := transactional(t, pool, 0, respond(http.StatusCreated))
	go func() { reply <- post(stalled, "k", "", "").Code }()
	<-frozen
	require.Eventually(t, func() bool { return post(working, "k", "", "").Code == http.StatusCreated }, time.Minute, time.Millisecond)
	close(thaw)
	require.Equal(t, http.StatusServiceUnavailable, <-reply)
	require.Equal(t, 1, count(t, pool, "placed"))
}
