package orchestrator

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/telemetry"
)

// driveDetached carries on with the lease that a request has just taken. The calls outlive the client's connection.
// latest follows its commits, and the channel is closed after the last.
func (o *Orchestrator) driveDetached(ctx context.Context, latest *atomic.Pointer[standing]) <-chan struct{} {
	from := *latest.Load()
	rested, release := make(chan struct{}), o.occupy(from.saga.Merchant)
	go func() {
		defer close(rested)
		defer release()
		defer func() {
			if cause := recover(); cause != nil {
				slog.Error("driving a saga panicked", "saga", id.Saga.Format(from.saga.ID), "panic", cause, "stack", string(debug.Stack()))
			}
		}()
		err := o.drive(context.WithoutCancel(ctx), from, latest.Store)
		if err != nil && !errors.Is(err, store.ErrFenced) {
			slog.Warn("a step's outcome could not be recorded; the outbox will find it", "saga", id.Saga.Format(from.saga.ID), "error", err)
		}
	}()
	return rested
}

// takeOver handles a saga's job: its wait is over, its payment has moved, or its last owner has died.
func (o *Orchestrator) takeOver(ctx context.Context, job store.Job) (err error) {
	from := standing{job: job, leaseEnd: time.Now().Add(o.lease())}
	if o.full(job.Merchant) {
		return o.store.Commit(&store.Change{Merchant: job.Merchant, Jobs: []store.JobWrite{job.Later(time.Second)}})
	}
	defer o.occupy(job.Merchant)()
	// A call that has begun is seen through, even when the node is stopping.
	ctx = context.WithoutCancel(ctx)
	if from.merchant, err = o.store.Merchant(ctx, job.Merchant); err != nil {
		return err
	}
	if from.saga, err = o.Any(ctx, job.ID); err != nil {
		return err
	}
	woken, err := o.record(ctx, from, func(m *move) error {
		m.Wake()
		return nil
	})
	if err != nil {
		return err
	}
	return o.drive(ctx, woken, func(*standing) {})
}

// drive makes calls and records their outcomes for as long as the saga has one due.
func (o *Orchestrator) drive(ctx context.Context, now standing, report func(*standing)) error {
	for now.holdsLease() {
		outcome, called := o.carryOut(ctx, &now), now.saga
		next, err := o.record(ctx, now, func(m *move) error {
			if !stillOn(m.Saga, called) {
				return store.ErrFenced
			}
			// After any other outcome a new fence shuts out a payment whose commit is still on its way.
			m.leaseUnchecked = outcome.Verdict == saga.Done && called.Turn.Calling
			m.Settle(outcome)
			return nil
		})
		if err != nil {
			return err
		}
		next.hold = now.hold
		now = next
		report(&next)
	}
	return nil
}

// stillOn reports whether a saga is still on the attempt that was made from an earlier version of it.
func stillOn(s, called *saga.Saga) bool {
	step := called.Turn.Step
	return s.Turn.Step == step && s.Undoing == called.Undoing && slices.Equal(s.Progress[step].Attempts, called.Progress[step].Attempts)
}

// record commits what the lease's holder has learnt.
func (o *Orchestrator) record(ctx context.Context, from standing, decide func(*move) error) (standing, error) {
	return store.Persist(from.leaseEnd, &o.stopping, func() (standing, error) { return o.decide(ctx, from, decide) })
}

// carryOut makes the call of a step or a compensation.
func (o *Orchestrator) carryOut(ctx context.Context, now *standing) (outcome saga.Outcome) {
	// No call may outlast the lease: a stalled owner must not start one after another node has taken over.
	ctx, cancel := context.WithDeadline(ctx, now.leaseEnd)
	defer cancel()
	step, started := &now.saga.Steps[now.call.Step], time.Now()
	ctx, span := telemetry.Tracer.Start(ctx, "saga "+actionName(now.call))
	defer span.End()
	if step.Type == saga.HTTP {
		outcome = o.callParticipant(ctx, now)
	} else {
		outcome = o.callPayment(ctx, now)
	}
	callSeconds.WithLabelValues(string(step.Type), actionName(now.call), string(outcome.Verdict)).Observe(time.Since(started).Seconds())
	if span.IsRecording() {
		span.SetAttributes(attribute.String("semel.saga", id.Saga.Format(now.saga.ID)), attribute.String("semel.step", step.Name),
			attribute.String("semel.verdict", string(outcome.Verdict)))
	}
	return outcome
}

func actionName(call *saga.Call) string {
	if call.Undo {
		return "compensate"
	}
	return "run"
}
