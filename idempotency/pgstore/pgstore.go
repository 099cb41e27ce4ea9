// Package pgstore keeps idempotency keys in PostgreSQL, with their answers encrypted. Concurrent requests share
// round trips and commits. It keeps no session state, so it works through PgBouncer in transaction mode.
package pgstore

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/batch"
	"github.com/semel/semel/keyring"
)

const (
	// unprepared sends a statement in one round trip without naming it, whatever the pool's default.
	unprepared = pgx.QueryExecModeCacheDescribe

	batchTimeout = 10 * time.Second
)

// Two workers, so that one batch is built while the other waits for the database.
var batchLimits = batch.Limits{Workers: 2, Batch: 256, Queued: 16384}

// ClaimRow is the SQL type idempotency.claim_row, for a deferred handler's call of idempotency.claim.
type ClaimRow struct {
	ID, Fingerprint, Operation [16]byte
	RetentionSeconds           int32
	// Response, from Seal, answers the claim at once. Nil leaves it open.
	Response []byte
}

// AnswerRow is the SQL type idempotency.answer_row, for a deferred handler's call of idempotency.answer.
type AnswerRow struct {
	ID, Operation [16]byte
	Response      []byte
}

// RetentionSeconds rounds up, so that a row never expires before its cached copy.
func RetentionSeconds(retention time.Duration) int32 {
	return int32(min(math.Ceil(retention.Seconds()), math.MaxInt32))
}

// Store is an idempotency.Store and an idempotency.Transactor.
type Store struct {
	pool   *pgxpool.Pool
	writer *writer
	ring   *keyring.Ring
	logger *slog.Logger
	prunes bool

	reads       *batch.Queue[idempotency.Digest, *storedRow]
	writes      *batch.Queue[write, bool]
	stopPruning context.CancelFunc
	pruning     sync.WaitGroup
}

// Option changes a default of New.
type Option func(*Store)

// WithLogger sets where failures to prune are logged. The default is slog.Default().
func WithLogger(logger *slog.Logger) Option { return func(s *Store) { s.logger = logger } }

// WithoutPruning leaves expired keys to other processes, or to calls of Prune.
func WithoutPruning() Option { return func(s *Store) { s.prunes = false } }

// New returns a store on a database that Migrate has prepared, and prunes expired keys until Close.
func New(pool *pgxpool.Pool, ring *keyring.Ring, options ...Option) *Store {
	s := &Store{pool: pool, writer: newWriter(pool), ring: ring, logger: slog.Default(), prunes: true}
	for _, option := range options {
		option(s)
	}
	s.reads = batch.New(batchLimits, s.readBatch)
	s.writes = batch.New(batchLimits, s.writeBatch)
	var ctx context.Context
	ctx, s.stopPruning = context.WithCancel(context.Background())
	if s.prunes {
		s.pruning.Go(func() { s.keepPruning(ctx) })
	}
	return s
}

// Close finishes the work that is queued. It leaves the pool open.
func (s *Store) Close() {
	s.stopPruning()
	s.writes.Close()
	s.reads.Close()
	s.pruning.Wait()
	s.writer.pool.Close()
}

// Seal encrypts a response for the key's row.
func (s *Store) Seal(id idempotency.Digest, response idempotency.Response) []byte {
	return response.Seal(s.ring, id)
}

// storedRow is a record whose answer is still sealed. Callers open it, so that the batch's worker can go on.
type storedRow struct {
	record idempotency.Record
	sealed []byte
}

// Get implements idempotency.Store.
func (s *Store) Get(ctx context.Context, id idempotency.Digest) (*idempotency.Record, error) {
	row, err := s.reads.Do(ctx, id)
	if row == nil {
		return nil, err
	}
	record := row.record
	if record.State == idempotency.Answered {
		if err := record.Response.Unseal(s.ring, id, row.sealed); err != nil {
			return nil, err
		}
	}
	return &record, nil
}

func (s *Store) readBatch(calls []*batch.Call[idempotency.Digest, *storedRow]) {
	ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
	defer cancel()
	ids := make(pgtype.FlatArray[pgtype.UUID], len(calls))
	for i, call := range calls {
		ids[i] = uuid(call.In)
	}
	var (
		found             = make(map[idempotency.Digest]*storedRow, len(calls))
		id, digest, owner pgtype.UUID
		lapsed, resumable bool
		secondsLeft       pgtype.Float8
		sealed            []byte
	)
	asked := time.Now()
	rows, _ := s.pool.Query(ctx, `SELECT * FROM idempotency.look_up($1)`, unprepared, ids)
	_, err := pgx.ForEachRow(rows, []any{&id, &digest, &owner, &lapsed, &resumable, &secondsLeft, &sealed}, func() error {
		record := idempotency.Record{State: idempotency.Running, Fingerprint: digest.Bytes, Owner: owner.Bytes}
		switch {
		case secondsLeft.Valid:
			record.State = idempotency.Answered
			record.Expires = asked.Add(time.Duration(secondsLeft.Float64 * float64(time.Second)))
		case lapsed && resumable:
			record.State = idempotency.Resumable
		case lapsed:
			record.State = idempotency.Unresolved
		}
		found[id.Bytes] = &storedRow{record, sealed}
		return nil
	})
	if err != nil {
		batch.Fail(calls, fmt.Errorf("looking up idempotency keys: %w", err))
		return
	}
	for _, call := range calls {
		call.Out = found[call.In]
	}
}

func uuid(bytes [16]byte) pgtype.UUID { return pgtype.UUID{Bytes: bytes, Valid: true} }
