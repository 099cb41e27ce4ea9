//go:build integration

package pgstore_test

import (
	"fmt"
	"net/http"
	"os"
	osexec "os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/idempotency/pgstore"
	"github.com/semel/semel/idempotency/storetest"
	"github.com/semel/semel/internal/localdb"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testenv"
	"github.com/semel/semel/internal/testredis"
)

func privateCluster(t *testing.T) *localdb.Server {
	options := testdb.Options()
	options.TCP = true
	server, err := localdb.Start(t.Context(), t.TempDir(), options)
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Stop() })
	return server
}

func TestSuiteThroughPgBouncerInTransactionMode(t *testing.T) {
	t.Parallel()
	program, port := testenv.Need(t, "pgbouncer"), testredis.FreePort(t)
	target, err := pgx.ParseConfig(privateCluster(t).TCPURL())
	require.NoError(t, err)
	settings := filepath.Join(t.TempDir(), "pgbouncer.ini")
	require.NoError(t, os.WriteFile(settings, fmt.Appendf(nil, `[databases]
keys = host=127.0.0.1 port=%d dbname=%s user=%s password=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
`, target.Port, target.Database, target.User, target.Password, port), 0o600))
	bouncer := osexec.CommandContext(t.Context(), program, settings)
	if os.Getuid() == 0 {
		bouncer.Args = append(bouncer.Args, "--user", "nobody")
	}
	require.NoError(t, bouncer.Start())
	t.Cleanup(func() { _ = bouncer.Wait() })
	url := "postgres://any@127.0.0.1:" + port + "/keys?sslmode=disable"
	pool := connect(t, url)
	require.Eventually(t, func() bool { return pool.Ping(t.Context()) == nil }, time.Minute, 20*time.Millisecond)

	migrateAtOnce(t, url)
	storetest.Run(t, func(t *testing.T) storetest.Node { return storetest.Node{Store: open(t, pool, testKey)} })
}

func TestClaimWhoseWaitForTheStandbyIsCancelledDoesNotCount(t *testing.T) {
	t.Parallel()
	pool := connect(t, privateCluster(t).URL())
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
	server := privateCluster(t)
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
