package pgstore

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel/semel/idempotency"
)

const (
	pruneBatch = 1000
	pruneIdle  = time.Second
	// pruneBreather follows a full batch. It leaves the database to requests, and still allows some 40,000 keys a second.
	pruneBreather = 20 * time.Millisecond
	pruneRetry    = 10 * time.Second

	resealBatch = 500
)

// Prune deletes one small batch of expired keys, and returns how many.
func (s *Store) Prune(ctx context.Context) (deleted int, err error) {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	err = s.pool.QueryRow(ctx, `SELECT idempotency.prune($1)`, unprepared, pruneBatch).Scan(&deleted)
	return deleted, err
}

func (s *Store) keepPruning(ctx context.Context) {
	for pause := pruneIdle; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		switch deleted, err := s.Prune(ctx); {
		case err != nil && ctx.Err() == nil:
			s.logger.WarnContext(ctx, "idempotency: expired keys could not be pruned", "error", err)
			pause = pruneRetry
		case deleted == pruneBatch:
			pause = pruneBreather
		default:
			pause = pruneIdle
		}
	}
}

// Stuck implements idempotency.Store, oldest first. It reads the whole table, which spares every claim an index.
func (s *Store) Stuck(ctx context.Context) iter.Seq2[idempotency.Stuck, error] {
	return func(yield func(idempotency.Stuck, error) bool) {
		rows, _ := s.pool.Query(ctx, `
			SELECT id, lease_until, resumable, sealed FROM idempotency.keys WHERE lease_until <= now() ORDER BY lease_until`, unprepared)
		defer rows.Close()
		for rows.Next() {
			var stuck idempotency.Stuck
			var request []byte
			err := rows.Scan((*[16]byte)(&stuck.ID), &stuck.Since, &stuck.Resumable, &request)
			stuck.Describe(s.ring, request)
			if !yield(stuck, err) || err != nil {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield(idempotency.Stuck{}, fmt.Errorf("listing idempotency keys: %w", err))
		}
	}
}

// ReleaseStuck implements idempotency.Store.
func (s *Store) ReleaseStuck(ctx context.Context, id idempotency.Digest) (bool, error) {
	return s.change(ctx, `DELETE FROM idempotency.keys WHERE id = $1 AND lease_until <= now()`, uuid(id))
}

// underOldKey matches the live rows that are sealed under a key other than $1.
const underOldKey = `substring(sealed FOR 4) <> $1 AND coalesce(expires_at, 'infinity') > now()`

// CountUnderOldKeys counts the live rows that need a key other than the ring's first. At zero, the others can go.
func (s *Store) CountUnderOldKeys(ctx context.Context) (count int64, err error) {
	err = s.pool.QueryRow(ctx, `SELECT count(*) FROM idempotency.keys WHERE `+underOldKey, unprepared, s.ring.IDs()[0][:]).Scan(&count)
	return count, err
}

// Reseal encrypts every live row under the ring's first key, in small batches beside normal traffic, and returns how
// many it changed. It may be stopped and run again.
func (s *Store) Reseal(ctx context.Context) (changed int64, err error) {
	for from := uuid([16]byte{}); ; {
		var (
			ids        []pgtype.UUID
			olds, news [][]byte
			old        []byte
		)
		rows, _ := s.pool.Query(ctx, `SELECT id, sealed FROM idempotency.keys WHERE id >= $2 AND `+underOldKey+` ORDER BY id LIMIT $3`,
			unprepared, s.ring.IDs()[0][:], from, resealBatch)
		_, err := pgx.ForEachRow(rows, []any{&from, &old}, func() error {
			plain, err := s.ring.Open(old, from.Bytes[:])
			if err != nil {
				return fmt.Errorf("key %s: %w", idempotency.Digest(from.Bytes), err)
			}
			// The key id and the random nonce identify the value that was read.
			ids, olds, news = append(ids, from), append(olds, old[:28]), append(news, s.ring.Seal(plain, from.Bytes[:]))
			return nil
		})
		if err != nil || len(ids) == 0 {
			return changed, err
		}
		// A row that a request holds is skipped, since waiting for it could deadlock with that request's batch.
		tag, err := s.pool.Exec(ctx, `
			UPDATE idempotency.keys k SET sealed = r.new FROM unnest($1::uuid[], $2::bytea[], $3::bytea[]) r (id, old, new)
			WHERE k.id = r.id AND substring(k.sealed FOR 28) = r.old
			  AND k.id = ANY (ARRAY(SELECT id FROM idempotency.keys WHERE id = ANY ($1) FOR UPDATE SKIP LOCKED))`,
			unprepared, ids, olds, news)
		if changed += tag.RowsAffected(); err != nil || len(ids) < resealBatch {
			return changed, err
		}
	}
}
