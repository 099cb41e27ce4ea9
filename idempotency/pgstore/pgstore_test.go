package pgstore_test

import (
	"crypto/rand"
	"net/http"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/idempotency/pgstore"
	"github.com/semel/semel/idempotency/rediscache"
	"github.com/semel/semel/idempotency/storetest"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testredis"
	"github.com/semel/semel/keyring"
)

func TestSuite(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	storetest.Run(t, func(t *testing.T) storetest.Node { return storetest.Node{Store: open(t, pool, testKey)} })
}

func TestSuiteBehindRedis(t *testing.T) {
	t.Parallel()
	pool, redis := migrated(t), testredis.Start(t)
	ring, err := keyring.Parse(testKey)
	require.NoError(t, err)
	storetest.Run(t, func(t *testing.T) storetest.Node {
		cache, err := rediscache.New(redis.URL(), ring)
		require.NoError(t, err)
		t.Cleanup(cache.Close)
		return storetest.Node{Store: open(t, pool, testKey), Cache: cache}
	})
}

func migrateAtOnce(t *testing.T, url string) {
	var starts errgroup.Group
	for range 5 {
		pool := connect(t, url)
		starts.Go(func() error { return pgstore.Migrate(t.Context(), pool) })
	}
	require.NoError(t, starts.Wait())
}

func TestConcurrentStartsMigrateOnceAndANewerSchemaIsRefused(t *testing.T) {
	url := testdb.URL(t)
	migrateAtOnce(t, url)
	pool := connect(t, url)
	exec(t, pool, `INSERT INTO idempotency.migrations (version_id, is_applied) VALUES (999, true)`)
	require.ErrorIs(t, pgstore.Migrate(t.Context(), pool), pgstore.ErrNewerSchema)
}

var secret = idempotency.Response{Status: http.StatusCreated, Header: http.Header{}, Body: []byte("secret")}

// claimKeys claims so many keys at once, and answers all but the first.
func claimKeys(t *testing.T, store *pgstore.Store, n int) []idempotency.Lease {
	leases := make([]idempotency.Lease, n)
	var all errgroup.Group
	for i := range leases {
		leases[i] = idempotency.Lease{Retention: time.Hour, Request: "secret"}
		_, _ = rand.Read(leases[i].ID[:])
		_, _ = rand.Read(leases[i].Owner[:])
		all.Go(func() error {
			if _, err := store.Acquire(t.Context(), leases[i]); err != nil || i == 0 {
				return err
			}
			return store.Complete(t.Context(), leases[i], secret)
		})
	}
	require.NoError(t, all.Wait())
	return leases
}

func TestAnswersAreEncryptedAndBoundToTheirRow(t *testing.T) {
	pool := migrated(t)
	store := open(t, pool, testKey)
	leases := claimKeys(t, store, 3)
	require.Zero(t, count(t, pool, `idempotency.keys WHERE position('secret' IN sealed) > 0`))

	exec(t, pool, `UPDATE idempotency.keys SET sealed = $2 WHERE id = $1`, [16]byte(leases[1].ID), store.Seal(leases[2].ID, secret))
	_, err := store.Get(t.Context(), leases[1].ID)
	require.ErrorIs(t, err, keyring.ErrCorrupt)
}

func TestResealLetsAnOldKeyGo(t *testing.T) {
	pool, newKey := migrated(t), keyring.Generate()
	leases := claimKeys(t, open(t, pool, testKey), 1200)
	_, err := open(t, pool, newKey).Reseal(t.Context())
	require.ErrorIs(t, err, keyring.ErrUnknownKey)

	both := open(t, pool, newKey+","+testKey)
	underOld := func() int64 {
		n, err := both.CountUnderOldKeys(t.Context())
		require.NoError(t, err)
		return n
	}
	require.EqualValues(t, 1200, underOld())
	changed, err := both.Reseal(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 1200, changed)
	require.Zero(t, underOld())

	alone := open(t, pool, newKey)
	record, err := alone.Get(t.Context(), leases[1].ID)
	require.NoError(t, err)
	require.Equal(t, secret, record.Response)
	for stuck, err := range alone.Stuck(t.Context()) {
		require.NoError(t, err)
		require.Equal(t, "secret", stuck.Request)
	}
}

func TestPruningRemovesExpiredAnswersAndNothingElse(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	claimKeys(t, open(t, pool, testKey), 3)
	exec(t, pool, `INSERT INTO idempotency.keys (id, fingerprint, operation, retention_seconds, expires_at)
		SELECT gen_random_uuid(), gen_random_uuid(), gen_random_uuid(), 1, now() FROM generate_series(1, 2500)`)
	require.Eventually(t, func() bool { return count(t, pool, "idempotency.keys") == 3 }, time.Minute, 50*time.Millisecond)
}

func TestPlansMadeOnAnEmptyTableDoNotScanItOnceFull(t *testing.T) {
	pool := migrated(t)
	exec(t, pool, `VACUUM ANALYZE idempotency.keys`)
	require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		// rowsRead runs every function, with a claim that wins and one that loses.
		rowsRead := func() (total int) {
			_, err := tx.Exec(t.Context(), `DO $$ DECLARE k uuid; BEGIN FOR i IN 1..10 LOOP
				k := gen_random_uuid();
				PERFORM idempotency.claim(ARRAY[(k, k, k, 60, NULL)::idempotency.claim_row]) FROM generate_series(1, 2);
				PERFORM idempotency.answer(ARRAY[(k, k, 'x')::idempotency.answer_row]);
				PERFORM idempotency.look_up(ARRAY[k]), idempotency.prune(10);
			END LOOP; END $$`)
			require.NoError(t, err)
			require.NoError(t, tx.QueryRow(t.Context(), `SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
				WHERE relname IN ('keys', 'keys_pkey', 'keys_expiry')`).Scan(&total))
			return total
		}
		before := rowsRead()
		_, err := tx.Exec(t.Context(), `INSERT INTO idempotency.keys (id, fingerprint, operation, retention_seconds, expires_at)
			SELECT gen_random_uuid(), gen_random_uuid(), gen_random_uuid(), 1, CASE WHEN i % 2 = 0 THEN now() + '1 day' END
			FROM generate_series(1, 5000) i`)
		after := rowsRead()
		require.Greater(t, after, before)
		require.Less(t, after-before, 500)
		return err
	}))
}
