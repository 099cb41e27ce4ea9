package idempotency

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"
)

const (
	renewalsPerLease = 3
	// A write that failed is retried for this long, which outlasts a database restart or failover.
	lateWriteWindow = 2 * time.Minute
)

// Leased guards any handler. The claim is committed before the handler runs, and its lease is renewed meanwhile.
//
// The reply's status decides what a retry gets, unless the handler says otherwise through its [Claim]. A success or
// a lasting refusal is replayed. A request that was turned away (400, 401, 403, 404, 429 and the like, or 409 or 503
// with Retry-After) runs again. After any other 5xx, a panic or the death of the process, retries are refused as
// outcome unknown until an operator releases the key.
func (m *Middleware) Leased(next http.Handler) http.Handler {
	return m.guard(next, func(x *exchange, open *Record) bool { return x.leased(open, false) })
}

// Resumable is Leased for a handler that is safe to run again, because it passes [Claim.DownstreamKey] to whatever
// it calls or checks [Claim.Resumed]. Where Leased would refuse a retry as outcome unknown, it runs the handler.
func (m *Middleware) Resumable(next http.Handler) http.Handler {
	return m.guard(next, func(x *exchange, open *Record) bool { return x.leased(open, true) })
}

func (x *exchange) newLease(duration time.Duration) Lease {
	lease := Lease{ID: x.claim.ID, Fingerprint: x.claim.Fingerprint, Duration: duration, Retention: x.claim.Retention}
	_, _ = rand.Read(lease.Owner[:]) // It never fails.
	return lease
}

func (x *exchange) leased(open *Record, resumable bool) (replied bool) {
	resumed := open != nil
	if resumed && open.State != Resumable {
		return false
	}
	lease := x.newLease(x.config.Lease)
	lease.Resumable = resumable
	lease.Request = fmt.Sprintf("%s %.1000s %s", x.r.Method, x.target.EscapedPath(), x.claim.Key)

	won, err := x.acquire(lease, open)
	if err != nil {
		// The claim may have been written all the same, and would then pass for an unknown outcome.
		x.writeLate(x.undo(lease, resumed))
		return x.unavailable(err)
	}
	if !won {
		_, replied = x.consult()
		return replied
	}
	x.claimed(lease.Owner)
	run := x.newRun()
	run.streams, run.claim.Resumed = true, resumed
	return x.conclude(x.callUnder(lease, run), run)
}

func (x *exchange) acquire(lease Lease, open *Record) (won bool, err error) {
	ctx, cancel := x.detach(storeTimeout)
	defer cancel()
	if open != nil {
		return x.config.Store.Resume(ctx, lease, open.Owner)
	}
	return x.config.Store.Acquire(ctx, lease)
}

// callUnder runs the handler while renewing its lease, and returns the lease as the handler left it.
func (x *exchange) callUnder(lease Lease, run *run) Lease {
	ctx, cancel := x.detach(x.config.Timeout)
	defer cancel()
	held := &tenure{store: x.config.Store, lease: lease, lost: cancel}
	held.mutex.Lock()
	held.timer = time.AfterFunc(lease.Duration/renewalsPerLease, func() { held.renew(ctx) })
	held.mutex.Unlock()
	run.claim.tenure = held
	x.call(ctx, run)
	cancel()
	return held.end()
}

// conclude writes down what the run came to, then replies.
func (x *exchange) conclude(lease Lease, run *run) (replied bool) {
	outcome := OutcomeExecuted
	if run.claim.Resumed {
		outcome = OutcomeResumed
	}
	var err error
	switch run.verdict() {
	case final:
		err = x.complete(lease, run.answer())
	case noEffect:
		outcome = OutcomeNotStored
		err = x.write(x.undo(lease, run.claim.Resumed))
	default:
		outcome = OutcomeUnknown
		err = x.write(x.endLease(lease))
		if !lease.Resumable {
			x.config.Logger.WarnContext(x.r.Context(), "idempotency: outcome unknown; retries are refused until the key is released",
				"id", lease.ID.String(), "status", run.status)
		}
	}
	if err != nil {
		x.fault("the outcome could not be stored", err)
	}
	if errors.Is(err, ErrLeaseLost) && !run.sending && !x.aborted {
		// The key's new owner gives the one answer that counts.
		if open, replied := x.consult(); replied || open != nil {
			return replied || x.refuse(OutcomeInFlight, keyInFlight)
		}
	}
	// Even unstored, the reply is the truth, and the claim keeps the handler from running again.
	x.leave(nil)
	return x.deliver(outcome, run)
}

func (x *exchange) complete(lease Lease, response Response) error {
	store, since := x.config.Store, time.Now()
	err := x.write(func(ctx context.Context) error {
		err := store.Complete(ctx, lease, response)
		if errors.Is(err, ErrTooLarge) {
			response = notKept(response)
			return store.Complete(ctx, lease, response)
		}
		return err
	})
	if err == nil {
		x.answered(response, since)
	}
	return err
}

// storeWrite is safe to repeat.
type storeWrite func(context.Context) error

// undo puts the key back as this attempt found it. That one attempt did nothing says nothing of the one before.
func (m *Middleware) undo(lease Lease, resumed bool) storeWrite {
	if resumed {
		lease.Resumable = true
		return m.endLease(lease)
	}
	return func(ctx context.Context) error { return m.config.Store.Release(ctx, lease) }
}

func (m *Middleware) endLease(lease Lease) storeWrite {
	lease.Duration = 0
	return func(ctx context.Context) error { return m.config.Store.Renew(ctx, lease) }
}

// write makes one try while the client waits, and leaves any more to writeLate.
func (x *exchange) write(write storeWrite) error {
	ctx, cancel := x.detach(storeTimeout)
	defer cancel()
	err := write(ctx)
	if err != nil && !errors.Is(err, ErrLeaseLost) {
		x.writeLate(write)
	}
	return err
}

// writeLate retries in the background, so that a short outage of the store leaves no key for an operator.
// Giving up is safe: the key is then refused as outcome unknown.
func (m *Middleware) writeLate(write storeWrite) {
	select {
	case m.lateWrites <- struct{}{}:
	default:
		return
	}
	go func() {
		defer func() { <-m.lateWrites }()
		giveUp := time.Now().Add(lateWriteWindow)
		for pause := longestPause; time.Now().Before(giveUp); pause = min(2*pause, storeTimeout) {
			time.Sleep(pause)
			ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
			err := write(ctx)
			cancel()
			if err == nil || errors.Is(err, ErrLeaseLost) {
				return
			}
		}
	}()
}

// tenure keeps a lease alive while its handler runs.
type tenure struct {
	store Store
	lost  context.CancelFunc

	mutex sync.Mutex // Held through each write, so that none lands after the end.
	lease Lease
	timer *time.Timer
}

// renew stops with the handler's context, so that the lease of a handler that hangs runs out.
func (t *tenure) renew(handler context.Context) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if handler.Err() != nil {
		return
	}
	t.timer.Reset(t.lease.Duration / renewalsPerLease)
	_ = t.write(handler) // The next renewal tries again.
}

func (t *tenure) allowResume(ctx context.Context) error {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.lease.Resumable = true
	return t.write(ctx)
}

func (t *tenure) write(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	err := t.store.Renew(ctx, t.lease)
	if errors.Is(err, ErrLeaseLost) {
		t.lost()
	}
	return err
}

func (t *tenure) end() Lease {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.timer.Stop()
	return t.lease
}
