package pgstore

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	writerConnections = 4

	// durably, as a column of a statement, makes its commit wait for the disk even where that is not the default.
	durably = `CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`
)

var errUnconfirmed = errors.New("the commit came with a warning, so it may not have reached the standby")

// writer commits leases on a few connections of its own, opened on first use, so that handlers which hold the whole
// pool cannot make a lease run out.
type writer struct {
	pool     *pgxpool.Pool
	warnings atomic.Int64
}

func privateConfig(pool *pgxpool.Pool) *pgxpool.Config {
	config := pool.Config()
	config.MaxConns, config.MinConns, config.MinIdleConns = writerConnections, 0, 0
	config.ConnConfig.DefaultQueryExecMode = unprepared
	return config
}

func newWriter(pool *pgxpool.Pool) *writer {
	w, config := new(writer), privateConfig(pool)
	config.ConnConfig.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.SeverityUnlocalized == "WARNING" && notice.Routine == "SyncRepWaitForLSN" {
			w.warnings.Add(1)
		}
	}
	w.pool, _ = pgxpool.NewWithConfig(context.Background(), config) // It fails only on a size below one.
	return w
}

// commit runs one statement and scans its row into results. A cancelled wait for a synchronous standby looks like
// success but for a warning, and a handler must not run on a claim that a failover could lose.
func (w *writer) commit(ctx context.Context, sql string, args []any, results ...any) error {
	before := w.warnings.Load()
	err := w.pool.QueryRow(ctx, sql, args...).Scan(results...)
	if (err == nil || errors.Is(err, pgx.ErrNoRows)) && w.warnings.Load() != before {
		return errUnconfirmed
	}
	return err
}
