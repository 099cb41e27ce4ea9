// Package store is Semel's PostgreSQL: the schema, the group commit and the reads. It keeps no session state, so it
// works through PgBouncer in transaction mode.
package store

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/singleflight"

	"github.com/semel/semel/idempotency/pgstore"
	"github.com/semel/semel/internal/batch"
	"github.com/semel/semel/internal/migrate"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/keyring"
)

//go:embed migrations/*.sql
var migrations embed.FS

// readWait bounds a read that a request waits for.
const readWait = 5 * time.Second

// Store is one process's connection to the database.
type Store struct {
	// Pool is for reads, and for writes that touch no journal. Everything else goes through Commit.
	Pool *pgxpool.Pool
	Keys *pgstore.Store
	Ring *keyring.Ring

	link          *link
	writers       *pgxpool.Pool
	commits       *batch.Queue[*encoded, struct{}]
	byID, byOrder *batch.Queue[paymentKey, []*payment.Payment]

	directory     atomic.Pointer[Directory]
	refreshes     singleflight.Group
	refreshFailed atomic.Bool
	stop          context.CancelFunc
	background    sync.WaitGroup
}

// Open connects, migrates, and refuses a key ring that cannot read what is stored.
func Open(ctx context.Context, url string, ring *keyring.Ring) (_ *Store, err error) {
	config, err := PoolConfig(url)
	if err != nil {
		return nil, err
	}
	s := &Store{Ring: ring, link: newLink(config.ConnConfig)}
	if s.Pool, err = pgxpool.NewWithConfig(ctx, config); err != nil {
		return nil, err
	}
	if err = s.prepare(ctx); err == nil {
		s.writers, err = writerPool(ctx, config.Copy())
	}
	if err != nil {
		s.link.close()
		s.Pool.Close()
		return nil, err
	}
	s.Keys = pgstore.New(s.Pool, ring)
	s.commits = batch.New(commitLimits, s.commitAndRelease)
	s.byID = s.newPaymentReader("p.merchant = k.merchant AND p.id = k.id",
		func(p *payment.Payment) paymentKey { return paymentKey{p.Merchant, p.ID} })
	s.byOrder = s.newPaymentReader("p.order_digest = k.id",
		func(p *payment.Payment) paymentKey { return paymentKey{p.Merchant, [16]byte(p.Order)} })
	watchCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.stop = stop
	s.background.Go(func() { s.watchDirectory(watchCtx) })
	return s, nil
}

func (s *Store) prepare(ctx context.Context) error {
	var version int
	if err := s.Pool.QueryRow(ctx, "SELECT current_setting('server_version_num')::integer").Scan(&version); err != nil {
		return fmt.Errorf("connecting to the database: %w", err)
	}
	if version < 140000 {
		return fmt.Errorf("the database runs PostgreSQL %d; 14 or later is needed", version/10000)
	}
	if err := pgstore.Migrate(ctx, s.Pool); err != nil {
		return err
	}
	files, _ := fs.Sub(migrations, "migrations")
	if err := migrate.Up(ctx, s.Pool, "semel", files); err != nil {
		return err
	}
	if err := s.adoptKeyRing(ctx); err != nil {
		return err
	}
	return s.refreshDirectory(ctx)
}

// Close waits for queued commits, then disconnects.
func (s *Store) Close() {
	s.stop()
	s.background.Wait()
	s.commits.Close()
	s.byID.Close()
	s.byOrder.Close()
	s.Keys.Close()
	s.writers.Close()
	s.Pool.Close()
	s.link.close()
}

// PoolConfig reads a database URL, and adds the settings that every connection of Semel's needs.
func PoolConfig(url string) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// pgx's own message quotes the URL, and hides its password only where it can find it.
		return nil, errors.New("the database URL cannot be read; it should look like postgres://user:password@host:5432/database")
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = 12
	}
	conn := config.ConnConfig
	// Unnamed statements work through PgBouncer, and are planned for the tables as they are now.
	conn.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = 3 * time.Second
	}
	if conn.ValidateConnect == nil {
		// Of several hosts, take the primary.
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "semel"
	}
	return config, nil
}

// writerPool gives the group commit connections of its own, which no slow read can occupy.
func writerPool(ctx context.Context, config *pgxpool.Config) (*pgxpool.Pool, error) {
	config.MaxConns, config.MinConns = int32(commitLimits.Workers), 0
	config.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
		// When pgx leaves a connection it dials again to cancel the statement. A cancelled commit would become
		// visible before it is replicated, so that second dial is refused.
		var connected atomic.Bool
		dial := conn.DialFunc
		conn.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
			if connected.Load() {
				return nil, errors.New("a commit is never cancelled")
			}
			return dial(ctx, network, address)
		}
		conn.AfterConnect = func(context.Context, *pgconn.PgConn) error {
			connected.Store(true)
			return nil
		}
		return nil
	}
	return pgxpool.NewWithConfig(ctx, config)
}

// leaveIfReadOnly drops the connections to a server that has stopped taking writes, so that the next ones find
// the new primary.
func (s *Store) leaveIfReadOnly(err error) {
	var pgErr *pgconn.PgError
	if errors.As(err, &pgErr) && pgErr.Code == "25006" {
		s.writers.Reset()
		s.Pool.Reset()
	}
}

func (s *Store) logUnreadable(job Job, err error) {
	slog.Error("cannot decrypt an outbox job", "kind", job.Kind, "job", fmt.Sprintf("%x", job.ID), "error", err)
}

// Querier is Pool, or a transaction.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// Query reads all rows of a statement. A failure to reach the database is ErrUnavailable.
func Query[Row any](ctx context.Context, q Querier, scan pgx.RowToFunc[Row], sql string, args ...any) ([]Row, error) {
	rows, _ := q.Query(ctx, sql, args...) // CollectRows returns its error.
	collected, err := pgx.CollectRows(rows, scan)
	return collected, unavailable(err)
}

// QueryOne is Query for one row, or ErrNotFound.
func QueryOne[Row any](ctx context.Context, q Querier, scan pgx.RowToFunc[Row], sql string, args ...any) (Row, error) {
	return only(Query(ctx, q, scan, sql, args...))
}
