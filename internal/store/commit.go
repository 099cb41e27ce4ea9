package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"
	"golang.org/x/time/rate"

	"github.com/semel/semel/internal/batch"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/telemetry"
)

// More writers let one batch run its guards while another waits for the disk, but make the batches smaller, which
// a small machine cannot afford.
var commitLimits = batch.Limits{Workers: min(max(runtime.GOMAXPROCS(0)/2, 1), 4), Batch: 512, Queued: 32768, Wait: commitWait}

const (
	// newWorkQueued is the queue length past which new requests are refused, leaving the rest of the queue to
	// outcomes that must be recorded.
	newWorkQueued = 2048
	// commitWait is how long a caller waits for its commit.
	commitWait = 5 * time.Second
	// commitAbandon is when a writer leaves a silent connection. It does not cancel the commit: see writerPool.
	commitAbandon = 15 * time.Second
)

// outageLog keeps a database that is away from filling the log with a line for each batch.
var outageLog = rate.Sometimes{Interval: time.Second}

type pendingChange = batch.Call[*encoded, struct{}]

// Commit makes a change durable, in one transaction with whatever else is queued. It does not end early with its
// caller, who could then not know the result.
func (s *Store) Commit(change *Change) error {
	if change.Claim != nil && s.commits.Len() > newWorkQueued {
		return fmt.Errorf("%w: too many commits are queued", ErrUnavailable)
	}
	_, err := s.commits.Do(context.Background(), s.encode(change))
	return unavailable(err)
}

// QueuedCommits counts the changes that wait for a writer.
func (s *Store) QueuedCommits() int { return s.commits.Len() }

// Note records what changed nothing, such as a replay or a refusal, without waiting. Under overload it is dropped,
// and counted.
func (s *Store) Note(merchant int32, audit Audit) {
	if s.commits.Len() > commitLimits.Queued/2 || s.commits.Send(s.encode(&Change{Merchant: merchant, Audits: []Audit{audit}})) != nil {
		telemetry.AuditNotesDropped.Inc()
	}
}

func (s *Store) commitAndRelease(calls []*pendingChange) {
	s.commitBatch(calls)
	for _, call := range calls {
		call.In.release()
	}
}

// commitBatch commits what it can. A change that loses a guard fails alone: the batch is rolled back and sent
// again without it. Losers are rare, because the middleware absorbs duplicates first.
func (s *Store) commitBatch(calls []*pendingChange) {
	calls = withoutRivals(calls)
	for len(calls) > 0 {
		guard, losers, err := s.callCommit(calls)
		switch {
		case err != nil && blamesAChange(err) && len(calls) > 1:
			s.commitBatch(calls[:len(calls)/2])
			s.commitBatch(calls[len(calls)/2:])
			return
		case err != nil:
			log := func() { slog.Error("commit failed", "changes", len(calls), "error", err) }
			if blamesAChange(err) {
				log()
			} else {
				outageLog.Do(log)
			}
			batch.Fail(calls, unavailable(err))
			return
		case guard == "":
			telemetry.CommitSize.Observe(float64(len(calls)))
			return
		}
		lost, before := map[string]error{"claim": ErrClaimLost, "version": ErrStale, "fence": ErrFenced}[guard], len(calls)
		calls = slices.DeleteFunc(calls, func(call *pendingChange) bool {
			if call.In.lost(losers) {
				call.Err = lost
			}
			return call.Err != nil
		})
		if len(calls) == before {
			batch.Fail(calls, fmt.Errorf("the %s guard named a row that is not in its batch", guard))
			return
		}
	}
}

// withoutRivals fails each change that guards the same row as an earlier one. Its caller hears only after the
// batch has run, and so finds the winner's result.
func withoutRivals(calls []*pendingChange) []*pendingChange {
	kept := make([]*pendingChange, 0, len(calls))
	owners := make(map[id.ID]*pendingChange, 3*len(calls))
	for _, call := range calls {
		for guarded, conflict := range call.In.exclusive {
			if owner := owners[guarded]; owner != nil && owner != call && owner.Err == nil {
				call.Err = conflict
				break
			}
			owners[guarded] = call
		}
		if call.Err == nil {
			kept = append(kept, call)
		}
	}
	return kept
}

func (s *Store) callCommit(calls []*pendingChange) (guard string, losers map[id.ID]bool, err error) {
	memory, _ := requests.Get().(*request)
	defer requests.Put(memory)
	frames, err := memory.encode(calls)
	if err != nil {
		return "", nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), commitAbandon)
	defer cancel()
	pooled, err := s.writers.Acquire(ctx)
	if err != nil {
		return "", nil, err
	}
	defer pooled.Release()
	started := time.Now()
	result, err := exchange(ctx, pooled.Conn().PgConn(), frames)
	telemetry.CommitSeconds.Observe(time.Since(started).Seconds())
	if err != nil {
		s.leaveIfReadOnly(err)
		return "", nil, err
	}
	var lost [][16]byte
	if err := pooled.Conn().TypeMap().Scan(pgtype.UUIDArrayOID, pgtype.BinaryFormatCode, result[1], &lost); err != nil {
		return "", nil, err
	}
	losers = make(map[id.ID]bool, len(lost))
	for _, loser := range lost {
		losers[loser] = true
	}
	return string(result[0]), losers, nil
}

// exchange sends a call and returns its one row. pgx's own methods would copy the call several times over.
func exchange(ctx context.Context, conn *pgconn.PgConn, frames []byte) (result [][]byte, failure error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Conn().Close() })()
	_, err := conn.Conn().Write(frames)
	for err == nil {
		var message pgproto3.BackendMessage
		message, err = conn.ReceiveMessage(context.Background())
		switch message := message.(type) {
		case *pgproto3.DataRow:
			result = [][]byte{bytes.Clone(message.Values[0]), bytes.Clone(message.Values[1])}
		case *pgproto3.ErrorResponse:
			failure = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.NoticeResponse:
			// PostgreSQL reports a cancelled wait for a synchronous standby as success, with only a warning.
			if strings.Contains(message.Routine, "SyncRep") {
				failure = fmt.Errorf("the commit may not be replicated: %s", message.Message)
			}
		case *pgproto3.ReadyForQuery:
			return result, failure
		}
	}
	_ = conn.Close(ctx)
	return nil, err
}

// blamesAChange reports whether the batch was certainly rolled back, because of something in it.
func blamesAChange(err error) bool {
	var pgErr *pgconn.PgError
	// Bad data, a constraint, a deadlock, bad SQL, a limit, or an exception of our own.
	return errors.As(err, &pgErr) && slices.Contains([]string{"21", "22", "23", "40", "42", "54", "P0"}, pgErr.Code[:2])
}

// unavailable marks every error that is not about the change or query itself.
func unavailable(err error) error {
	pgErr, _ := errors.AsType[*pgconn.PgError](err)
	deadlock := pgErr != nil && pgErr.Code[:2] == "40"
	if err == nil || blamesAChange(err) && !deadlock ||
		slices.ContainsFunc([]error{ErrClaimLost, ErrStale, ErrFenced, ErrUnavailable, ErrNotFound}, func(own error) bool { return errors.Is(err, own) }) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// Persist repeats a commit while the database is away, until the lease ends or the node stops: what a lease's holder
// has learnt from a call is worth more than a later look-up.
func Persist[Result any](leaseEnd time.Time, stopping *atomic.Bool, commit func() (Result, error)) (Result, error) {
	for {
		result, err := commit()
		if !errors.Is(err, ErrUnavailable) || time.Now().After(leaseEnd) || stopping.Load() {
			return result, err
		}
		time.Sleep(250 * time.Millisecond)
	}
}

// Retry runs decide, which loads and commits, until its change is not stale or ctx ends.
func Retry(ctx context.Context, decide func() error) error {
	deadline := time.Now().Add(commitWait)
	for {
		err := decide()
		if !errors.Is(err, ErrStale) {
			return err
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("%w: too many requests change the same row", ErrUnavailable)
		}
	}
}
