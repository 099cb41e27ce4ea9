package pgstore

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/semel/semel/idempotency"
)

// ErrManagedTx is what a handler gets from Commit: its writes commit with its response, after it has returned.
var ErrManagedTx = errors.New("the idempotency middleware commits this transaction when the handler returns")

type txKey struct{}

// Tx returns the transaction of a handler under Middleware.Transactional, or nil if the request passed through
// unguarded. The handler must not commit it. Rolling it back, or a failed statement outside a savepoint, discards
// the claim with the writes.
func Tx(ctx context.Context) pgx.Tx {
	tx, _ := ctx.Value(txKey{}).(pgx.Tx)
	return tx
}

type handlerTx struct{ pgx.Tx }

func (handlerTx) Commit(context.Context) error { return ErrManagedTx }

type transaction struct {
	store *Store
	tx    pgx.Tx
	lease idempotency.Lease
}

// Begin implements idempotency.Transactor.
func (s *Store) Begin(ctx context.Context, lease idempotency.Lease) (idempotency.Transaction, error) {
	tx, err := s.pool.Begin(ctx)
	if err != nil {
		return nil, fmt.Errorf("beginning a transaction: %w", err)
	}
	// The advisory lock turns a duplicate away at once; the insert would make it wait, holding a connection.
	// The timeout frees the key of a process that has frozen.
	var won bool
	err = tx.QueryRow(ctx, `
		SELECT CASE WHEN pg_try_advisory_xact_lock($1)
			THEN idempotency.claim(ARRAY[($2, $3, $4, $5, NULL)::idempotency.claim_row]) IS NULL ELSE false END,
			set_config('idle_in_transaction_session_timeout', $6, true), `+durably,
		unprepared, int64(binary.BigEndian.Uint64(lease.ID[:])), uuid(lease.ID), uuid(lease.Fingerprint), uuid(lease.Owner),
		RetentionSeconds(lease.Retention), strconv.FormatInt(min(lease.Duration.Milliseconds(), math.MaxInt32), 10)).Scan(&won, nil, nil)
	if won && err == nil {
		return &transaction{store: s, tx: tx, lease: lease}, nil
	}
	_ = tx.Rollback(ctx)
	if err != nil && !hasCode(err, serializationFailure) { // Above read committed, that is how a claim loses.
		return nil, fmt.Errorf("claiming an idempotency key: %w", err)
	}
	return nil, nil
}

func (t *transaction) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, txKey{}, handlerTx{t.tx})
}

func (t *transaction) Commit(ctx context.Context, response idempotency.Response) error {
	var stored bool
	err := t.tx.QueryRow(ctx, `SELECT idempotency.answer(ARRAY[($1, $2, $3)::idempotency.answer_row]) IS NOT NULL`,
		unprepared, uuid(t.lease.ID), uuid(t.lease.Owner), t.store.Seal(t.lease.ID, response)).Scan(&stored)
	switch {
	case errors.Is(err, pgx.ErrTxClosed), err == nil && !stored:
		return fmt.Errorf("%w: the handler ended it", idempotency.ErrRolledBack)
	case hasCode(err, inFailedTransaction):
		return fmt.Errorf("%w: one of the handler's statements failed", idempotency.ErrRolledBack)
	case err == nil:
		err = t.tx.Commit(ctx)
	}
	return err
}

func (t *transaction) Rollback(ctx context.Context) {
	_ = t.tx.Rollback(ctx) // On failure pgx closes the connection, which rolls back too.
}

// SQLSTATE codes.
const (
	serializationFailure = "40001"
	inFailedTransaction  = "25P02"
)

func hasCode(err error, code string) bool {
	failure, is := errors.AsType[*pgconn.PgError](err)
	return is && failure.Code == code
}
