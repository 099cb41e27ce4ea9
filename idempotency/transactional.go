package idempotency

import (
	"errors"
	"fmt"
	"net/http"
	"time"
)

// Transactional guards a handler whose effects are all in the store's database. The handler writes in the
// transaction that holds the claim (see pgstore.Tx), and its writes commit with the stored response or not at all.
// A reply that Leased would not store rolls everything back, as does a panic, and a retry then runs afresh.
//
// It panics if the Store is not a [Transactor].
func (m *Middleware) Transactional(next http.Handler) http.Handler {
	transactor, can := m.config.Store.(Transactor)
	if !can {
		panic(fmt.Sprintf("idempotency: %T has no transactions; use pgstore, or the Leased mode", m.config.Store))
	}
	return m.guard(next, func(x *exchange, open *Record) bool { return open == nil && x.transactional(transactor) })
}

func (x *exchange) transactional(transactor Transactor) (replied bool) {
	lease := x.newLease(x.config.Timeout)
	ctx, cancel := x.detach(storeTimeout)
	tx, err := transactor.Begin(ctx, lease)
	cancel()
	if err != nil {
		return x.unavailable(err)
	}
	if tx == nil {
		_, replied = x.consult()
		return replied
	}
	run := x.newRun()
	stored, err := x.callWithin(tx, lease, run)
	switch {
	case stored:
		return x.deliver(OutcomeExecuted, run)
	case errors.Is(err, ErrRolledBack):
		// A refusal may stand, since it promises no writes. A success may not.
		if run.status < http.StatusBadRequest {
			run.failure = err
		}
	case err != nil:
		return x.unavailable(err)
	}
	return x.deliver(OutcomeNotStored, run)
}

// callWithin runs the handler and ends its transaction.
func (x *exchange) callWithin(tx Transaction, lease Lease, run *run) (stored bool, err error) {
	defer func() {
		ctx, cancel := x.detach(storeTimeout)
		defer cancel()
		tx.Rollback(ctx)
	}()
	ctx, cancel := x.detach(x.config.Timeout)
	defer cancel()
	x.call(tx.Attach(ctx), run)
	if run.verdict() != final {
		return false, nil
	}
	ctx, cancel = x.detach(storeTimeout)
	defer cancel()
	response, since := run.answer(), time.Now()
	if err := tx.Commit(ctx, response); err != nil {
		return false, err
	}
	x.claimed(lease.Owner)
	x.answered(response, since)
	return true, nil
}
