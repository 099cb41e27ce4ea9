package pgstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/batch"
)

// write is a claim or an answer that waits for the next commit.
type write struct {
	lease    idempotency.Lease
	isAnswer bool
	sealed   []byte
}

// Acquire implements idempotency.Store.
func (s *Store) Acquire(ctx context.Context, lease idempotency.Lease) (bool, error) {
	return s.writes.Do(ctx, write{lease: lease, sealed: s.ring.Seal([]byte(lease.Request), lease.ID[:])})
}

// Complete implements idempotency.Store.
func (s *Store) Complete(ctx context.Context, lease idempotency.Lease, response idempotency.Response) error {
	stored, err := s.writes.Do(ctx, write{lease: lease, isAnswer: true, sealed: s.Seal(lease.ID, response)})
	if stored || err != nil {
		return err
	}
	record, err := s.Get(ctx, lease.ID)
	if err == nil && (record == nil || record.Owner != lease.Owner) {
		return idempotency.ErrLeaseLost
	}
	return err
}

// Resume implements idempotency.Store.
func (s *Store) Resume(ctx context.Context, lease idempotency.Lease, previous [16]byte) (bool, error) {
	return s.change(ctx, `
		UPDATE idempotency.keys SET operation = $3, lease_until = now() + $4, resumable = $5, retention_seconds = $6
		WHERE id = $1 AND operation = $2 AND resumable AND lease_until <= now()`,
		uuid(lease.ID), uuid(previous), uuid(lease.Owner), lease.Duration, lease.Resumable, RetentionSeconds(lease.Retention))
}

// Renew implements idempotency.Store.
func (s *Store) Renew(ctx context.Context, lease idempotency.Lease) error {
	held, err := s.change(ctx, `
		UPDATE idempotency.keys SET lease_until = now() + $3, resumable = $4
		WHERE id = $1 AND operation = $2 AND expires_at IS NULL`,
		uuid(lease.ID), uuid(lease.Owner), lease.Duration, lease.Resumable)
	if err == nil && !held {
		return idempotency.ErrLeaseLost
	}
	return err
}

// Release implements idempotency.Store.
func (s *Store) Release(ctx context.Context, lease idempotency.Lease) error {
	_, err := s.change(ctx, `DELETE FROM idempotency.keys WHERE id = $1 AND operation = $2 AND expires_at IS NULL`,
		uuid(lease.ID), uuid(lease.Owner))
	return err
}

// change runs a statement that is too rare to batch, and reports whether it found its row.
func (s *Store) change(ctx context.Context, sql string, args ...any) (bool, error) {
	err := s.writer.commit(ctx, sql+" RETURNING "+durably, args, nil)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return false, fmt.Errorf("changing an idempotency key: %w", err)
	}
	return err == nil, nil
}

// The rows are built in SQL, so that the pool's connections need not know the composite types.
const writeSQL = `SELECT
	CASE WHEN cardinality($1::uuid[]) > 0 THEN idempotency.claim(
		ARRAY(SELECT c::idempotency.claim_row FROM unnest($1, $2::uuid[], $3::uuid[], $4::integer[], $5::bytea[]) c), $6, $7) END,
	CASE WHEN cardinality($8::uuid[]) > 0 THEN idempotency.answer(
		ARRAY(SELECT a::idempotency.answer_row FROM unnest($8, $9::uuid[], $10::bytea[]) a)) END, ` + durably

// columns are the arguments for one kind of write.
type columns struct {
	ids, fingerprints, owners pgtype.FlatArray[pgtype.UUID]
	retentions                []int32
	sealed                    [][]byte
	durations                 []time.Duration
	resumables                []bool
}

func (c *columns) add(w write) {
	c.ids = append(c.ids, uuid(w.lease.ID))
	c.owners = append(c.owners, uuid(w.lease.Owner))
	c.sealed = append(c.sealed, w.sealed)
	if !w.isAnswer {
		c.fingerprints = append(c.fingerprints, uuid(w.lease.Fingerprint))
		c.retentions = append(c.retentions, RetentionSeconds(w.lease.Retention))
		c.durations = append(c.durations, w.lease.Duration)
		c.resumables = append(c.resumables, w.lease.Resumable)
	}
}

// maxStatementBytes splits a batch of large answers, since PostgreSQL holds a statement's arguments several times over.
const maxStatementBytes = 8 << 20

func (s *Store) writeBatch(calls []*batch.Call[write, bool]) {
	start, size := 0, 0
	for i, call := range calls {
		if size += len(call.In.sealed); size >= maxStatementBytes || i == len(calls)-1 {
			if err := s.commit(calls[start : i+1]); err != nil {
				batch.Fail(calls[start:], fmt.Errorf("writing idempotency keys: %w", err))
				return
			}
			start, size = i+1, 0
		}
	}
}

func (s *Store) commit(calls []*batch.Call[write, bool]) error {
	var claims, answers columns
	claimants := make(map[idempotency.Digest]*batch.Call[write, bool], len(calls))
	for _, call := range calls {
		if call.In.isAnswer {
			answers.add(call.In)
		} else if claimants[call.In.lease.ID] == nil { // A second claim of one key has lost already.
			claimants[call.In.lease.ID] = call
			claims.add(call.In)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
	defer cancel()
	var lost, stored pgtype.FlatArray[pgtype.UUID]
	err := s.writer.commit(ctx, writeSQL, []any{
		claims.ids, claims.fingerprints, claims.owners, claims.retentions, claims.sealed, claims.durations, claims.resumables,
		answers.ids, answers.owners, answers.sealed,
	}, &lost, &stored, nil)
	if err != nil {
		return err
	}
	for _, id := range lost {
		delete(claimants, id.Bytes)
	}
	answered := make(map[[16]byte]bool, len(stored))
	for _, owner := range stored {
		answered[owner.Bytes] = true
	}
	for _, call := range calls {
		call.Out = claimants[call.In.lease.ID] == call || (call.In.isAnswer && answered[call.In.lease.Owner])
	}
	return nil
}
