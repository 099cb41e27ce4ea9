//go:build integration

package pgstore_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/idempotency/pgstore"
	"github.com/semel/semel/idempotency/storetest"
	"github.com/semel/semel/internal/testdb"
)

func TestSuiteThroughPgBouncerInTransactionMode(t *testing.T) {
	t.Parallel()
	url := testdb.Pooled(t, testdb.Private(t))
	pool := connect(t, url)
	migrateAtOnce(t, url)
	storetest.Run(t, func(t *testing.T) storetest.Node { return storetest.Node{Store: open(t, pool, testKey)} })
}

func TestClaimWhoseWaitForTheStandbyIsCancelledDoesNotCount(t *testing.T) {
	t.Parallel()
	pool := connect(t, testdb.Private(t).URL())
	require.NoError(t, pgstore.Migrate(t.Context(), pool))
	store := open(t, pool, testKey, pgstore.WithoutPruning())
	exec(t, pool, `ALTER SYSTEM SET synchronous_standby_names = 'absent'`)
	exec(t, pool, `SELECT pg_reload_conf()`)

	// Commits start to wait a moment after the reload, so claims are made until one does.
	failed := make(chan error, 1)
	go func() {
		for i := 0; ; i++ {
			if _, err := store.Acquire(t.Context(), idempotency.Lease{ID: idempotency.KeyID("", "", "", fmt.Sprint(i))}); err != nil {
				failed <- err
				return
			}
		}
	}()
	require.Eventually(t, func() bool {
		return count(t, pool, `(SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep') cancelled`) > 0
	}, time.Minute, 20*time.Millisecond)
	require.ErrorContains(t, <-failed, "standby")
}

func TestAnswersSurviveACrashOfPostgreSQLEvenIfItsCommitsAreAsynchronous(t *testing.T) {
	t.Parallel()
	server := testdb.Private(t)
	pool := connect(t, server.URL())
	require.NoError(t, pgstore.Migrate(t.Context(), pool))
	exec(t, pool, `ALTER SYSTEM SET synchronous_commit = off`)
	exec(t, pool, `ALTER SYSTEM SET wal_writer_delay = '10s'`)
	restart := func() *pgstore.Store {
		require.NoError(t, server.Crash(t.Context()))
		require.NoError(t, server.Restart(t.Context()))
		return open(t, connect(t, server.URL()), testKey)
	}
	leases := claimKeys(t, restart(), 2)
	record, err := restart().Get(t.Context(), leases[1].ID)
	require.NoError(t, err)
	require.NotNil(t, record)
	require.Equal(t, http.StatusCreated, record.Response.Status)
}
