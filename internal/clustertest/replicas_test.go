//go:build integration

package clustertest

import (
	"context"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/localdb"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/testdb"
	"github.com/semel/semel/internal/testnode"
)

// postgres is a server of the test's own.
type postgres struct {
	*localdb.Server
	t *testing.T
}

func startPostgres(t *testing.T, standbyOf string) postgres {
	return postgres{testdb.Private(t, func(options *localdb.Options) { options.StandbyOf = standbyOf }), t}
}

func (p postgres) address() *url.URL {
	parsed, err := url.Parse(p.TCPURL())
	require.NoError(p.t, err)
	return parsed
}

// ask returns the first value of the last statement's first row, if there is one.
func (p postgres) ask(statements ...string) (answer string) {
	p.t.Helper()
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, p.URL())
	require.NoError(p.t, err)
	defer conn.Close(ctx)
	for _, sql := range statements {
		result := conn.PgConn().ExecParams(ctx, sql, nil, nil, nil, nil).Read()
		require.NoError(p.t, result.Err, sql)
		if answer = ""; len(result.Rows) > 0 {
			answer = string(result.Rows[0][0])
		}
	}
	return answer
}

func (p postgres) await(condition string) {
	p.t.Helper()
	testnode.Eventually(p.t, condition, func() bool { return p.ask("SELECT "+condition) == "t" })
}

func (p postgres) set(name, value string) {
	p.ask("ALTER SYSTEM SET "+name+" = '"+value+"'", "SELECT pg_reload_conf()")
}

// replicas are a primary and its streaming standby.
type replicas struct{ primary, standby postgres }

func startReplicas(t *testing.T) replicas {
	primary := startPostgres(t, "")
	r := replicas{primary, startPostgres(t, primary.TCPURL())}
	primary.await("EXISTS (SELECT FROM pg_stat_replication WHERE state = 'streaming')")
	return r
}

// url lists both servers, the primary first.
func (r replicas) url() string { return r.urlThrough(r.primary.TCPURL()) }

func (r replicas) urlThrough(primaryURL string) string {
	both, err := url.Parse(primaryURL)
	require.NoError(r.primary.t, err)
	both.Host += "," + r.standby.address().Host
	return both.String()
}

func (r replicas) makeSynchronous() {
	r.primary.set("synchronous_standby_names", "*")
	r.primary.await("EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')")
}

// cutOff lets the standby catch up, and then receive nothing more.
func (r replicas) cutOff() {
	r.standby.await("pg_last_wal_replay_lsn() >= '" + r.primary.ask("SELECT pg_current_wal_flush_lsn()") + "'")
	r.standby.set("primary_conninfo", "")
	r.standby.await("NOT EXISTS (SELECT FROM pg_stat_wal_receiver)")
}

func (r replicas) failOver(shop *testnode.Shop) {
	epoch := shop.Store.Directory().Epoch
	require.NoError(shop.T, r.primary.Crash(shop.T.Context()))
	require.NoError(shop.T, r.standby.Promote(shop.T.Context()))
	awaitEpochAfter(shop, epoch)
}

// awaitEpochAfter waits until the shop's own connection has followed a promotion.
func awaitEpochAfter(shop *testnode.Shop, old store.Epoch) {
	testnode.Eventually(shop.T, "a new epoch begins", func() bool {
		// Refresh returns only when the read that saw the change has ended.
		return shop.Store.Directory().Epoch.Number != old.Number && shop.Store.Refresh(shop.T.Context()) == nil
	})
}
