package pgstore_test

import (
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency/pgstore"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/keyring"
)

func TestMain(m *testing.M) { testdb.Main(m) }

var testKey = keyring.Generate()

func connect(t *testing.T, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func migrated(t *testing.T) *pgxpool.Pool {
	t.Helper()
	pool := connect(t, testdb.URL(t))
	require.NoError(t, pgstore.Migrate(t.Context(), pool))
	return pool
}

func open(t *testing.T, pool *pgxpool.Pool, keys string, options ...pgstore.Option) *pgstore.Store {
	t.Helper()
	ring, err := keyring.Parse(keys)
	require.NoError(t, err)
	store := pgstore.New(pool, ring, options...)
	t.Cleanup(store.Close)
	return store
}

func exec(t *testing.T, pool *pgxpool.Pool, sql string, args ...any) {
	t.Helper()
	_, err := pool.Exec(t.Context(), sql, args...)
	require.NoError(t, err)
}

func count(t *testing.T, pool *pgxpool.Pool, from string) (n int) {
	t.Helper()
	require.NoError(t, pool.QueryRow(t.Context(), "SELECT count(*) FROM "+from).Scan(&n))
	return n
}
