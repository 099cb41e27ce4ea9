// Package reconcile ties the ledger to processors' lines, payouts and bank entries, and reports what differs.
//
// An import is one transaction that stores the lines with their verdicts and what they are to post. Compare then
// derives the rest from those tables, so it can be repeated, and whatever a crash interrupts is finished later.
// The rules themselves are in package match.
package reconcile

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/store"
)

const (
	// linesPerChunk is how many lines share a look-up and a COPY.
	linesPerChunk = 2000
	// rowsPerCommit keeps a Change small, since payments wait for the batch that it is in.
	rowsPerCommit = 50
	// mostAtOnce bounds the merchants that one process works on, each of which takes a connection.
	mostAtOnce = 2
	// merchantLock is the class of the advisory lock on a merchant's books.
	merchantLock = 1936026989
)

// Reconciler is safe for concurrent use, also with those of other processes.
type Reconciler struct {
	store  *store.Store
	engine *engine.Engine
	slots  chan struct{}
	// swept is the last epoch for which every account has been swept.
	swept atomic.Int64
}

// New returns a Reconciler, which from now on hears of the engine's unconfirmed payments.
func New(s *store.Store, e *engine.Engine) *Reconciler {
	e.Unconfirmed = reportUnconfirmed
	return &Reconciler{store: s, engine: e, slots: make(chan struct{}, mostAtOnce)}
}

// Error is a fault in what the caller asked for.
type Error struct{ Field, Reason string }

func (e *Error) Error() string { return e.Field + ": " + e.Reason }

// begin runs work in a transaction whose queries stay on indexes, although the statistics of a table that an import
// is filling say that it is empty. The server ends it if this process freezes.
func (r *Reconciler) begin(ctx context.Context, work func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, r.store.Pool, pgx.TxOptions{BeginQuery: `BEGIN ISOLATION LEVEL READ COMMITTED;
		SET LOCAL jit = off; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
		SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL idle_in_transaction_session_timeout = '5min'`}, work)
}

// locked is begin with the merchant's books to itself.
func (r *Reconciler) locked(ctx context.Context, merchant *store.Merchant, work func(pgx.Tx) error) error {
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	return r.begin(ctx, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock($1, $2)", merchantLock, merchant.Number); err != nil {
			return err
		}
		return work(tx)
	})
}

// The functions below write null for a zero value.

func optionalInt(n int64) pgtype.Int8 { return pgtype.Int8{Int64: n, Valid: n != 0} }

func optionalID(value id.ID) pgtype.UUID { return pgtype.UUID{Bytes: value, Valid: !value.IsZero()} }

// noID stands for null where a query returns an id.
const noID = "'00000000-0000-0000-0000-000000000000'::uuid"

func raw(value *id.ID) *[16]byte { return (*[16]byte)(value) }

func now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }
