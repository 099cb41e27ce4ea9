package engine

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/telemetry"
)

// driveDetached carries on with a lease that a request has just taken. The call outlives the client's connection.
// report hears of each commit, and at the end of a standing without a lease.
func (e *Engine) driveDetached(ctx context.Context, from standing, report func(standing)) {
	e.driven.Add(1)
	e.drivers.run(func() {
		defer e.driven.Add(-1)
		defer func() {
			if cause := recover(); cause != nil {
				slog.Error("driving a payment panicked", "payment", id.Payment.Format(from.payment.ID), "panic", cause, "stack", string(debug.Stack()))
			}
		}()
		if err := e.drive(context.WithoutCancel(ctx), from, report); err != nil {
			report(standing{})
			if !errors.Is(err, store.ErrFenced) {
				slog.Warn("an outcome could not be recorded; the outbox will find it", "payment", id.Payment.Format(from.payment.ID), "error", err)
			}
		}
	})
}

// takeOver handles a payment's job: its wait is over, or its last owner has died.
func (e *Engine) takeOver(ctx context.Context, job store.Job) error {
	leaseEnd := time.Now().Add(e.lease())
	// A call that has begun is seen through, even when the node is stopping.
	ctx = context.WithoutCancel(ctx)
	p, err := e.store.Payment(ctx, job.Merchant, job.ID)
	if err != nil {
		return err
	}
	return e.drive(ctx, standing{payment: p, job: job, leaseEnd: leaseEnd}, func(standing) {})
}

// drive makes calls and records their outcomes for as long as the payment has one due.
func (e *Engine) drive(ctx context.Context, now standing, report func(standing)) (err error) {
	for now.holdsLease() {
		decide := wake
		if attempt := now.plan.Attempt; attempt != nil {
			decide = e.attempt(ctx, now, attempt)
		} else {
			time.Sleep(time.Until(now.plan.WakeAt))
		}
		if now, err = e.record(ctx, now, decide); err != nil {
			return err
		}
		report(now)
	}
	return nil
}

func wake(s *step) error {
	s.audit = store.Audit{Actor: store.System, Action: "payment.wake"}
	s.Wake()
	return nil
}

// record commits what the lease's holder has learnt.
func (e *Engine) record(ctx context.Context, from standing, decide func(*step) error) (standing, error) {
	return store.Persist(from.leaseEnd, &e.stopping, func() (standing, error) { return e.decide(ctx, from, decide) })
}

var verdictNames = map[payment.Verdict]string{
	payment.Unknown: "unknown", payment.Answered: "answered", payment.NotExecuted: "not_executed",
	payment.Rejected: "rejected", payment.NotFound: "not_found", payment.Unsupported: "unsupported",
}

// attempt calls the processor, and returns the decision that records the outcome.
func (e *Engine) attempt(ctx context.Context, now standing, attempt *payment.Attempt) func(*step) error {
	// No call may outlast the lease: a stalled owner must not start one after another node has taken over.
	deadline := time.Now().Add(e.config.ProcessorTimeout)
	if now.leaseEnd.Before(deadline) {
		deadline = now.leaseEnd
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	outcome, unconfirmed := payment.Outcome{Verdict: payment.NotExecuted, Note: "not sent"}, false
	if account, err := e.Account(ctx, now.payment.Processor); err == nil && ctx.Err() == nil {
		outcome = e.call(ctx, account, attempt.Call, attempt.LookUp)
		if !attempt.LookUp {
			outcome, unconfirmed = e.confirmAfterEpochChange(ctx, account, attempt.Call, outcome)
		}
	}
	action := "payment.call"
	if attempt.LookUp {
		action = "payment.look_up"
	}
	return func(s *step) error {
		s.audit = store.Audit{Actor: store.System, Action: action, Detail: string(attempt.Call.Kind) + ": " + summary(outcome)}
		s.linger = outcome.Verdict != payment.NotExecuted
		if err := s.Settle(attempt, outcome); err != nil {
			s.audit.Detail += "; " + err.Error()
		}
		if unconfirmed {
			s.Announce("payment.unconfirmed")
		}
		return nil
	}
}

var clientSpan = []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindClient)}

// call makes one call to a processor. ctx bounds it.
func (e *Engine) call(ctx context.Context, account *Account, call *payment.Call, lookUp bool) payment.Outcome {
	name, method := string(call.Kind), account.Adapter.Send
	if lookUp {
		name, method = "look_up", account.Adapter.LookUp
	}
	ctx, span := telemetry.Tracer.Start(ctx, "processor "+name, clientSpan...)
	defer span.End()
	started := time.Now()
	e.calling.Add(1)
	outcome := method(ctx, call)
	e.calling.Add(-1)
	// Under load this lets the other replies be read first, and then all be handled with warm caches.
	runtime.Gosched()
	verdict := verdictNames[outcome.Verdict]
	telemetry.ProcessorSeconds.WithLabelValues(account.Kind, name, verdict).Observe(time.Since(started).Seconds())
	if span.IsRecording() {
		span.SetAttributes(attribute.String("semel.processor", account.Kind), attribute.String("semel.verdict", verdict))
	}
	return outcome
}

// confirmAfterEpochChange looks up a success for as long after a restore or promotion as the processor keeps keys:
// the reply may be the replay of a call that we have forgotten, about a payment that has moved on since.
func (e *Engine) confirmAfterEpochChange(ctx context.Context, account *Account, call *payment.Call, outcome payment.Outcome) (_ payment.Outcome, unconfirmed bool) {
	changedAt := e.store.Directory().Epoch.ChangedAt
	if changedAt.IsZero() || time.Since(changedAt) > account.Adapter.Traits().KeyRetention || !slices.ContainsFunc(outcome.Evidence.Facts, movesMoney) {
		return outcome, false
	}
	named := *call
	if call.Opening == nil {
		named.ProcessorReference = outcome.Evidence.ProcessorReference
	}
	switch found := e.call(ctx, account, &named, true); found.Verdict {
	case payment.Answered:
		outcome.Evidence.Facts = append(outcome.Evidence.Facts, found.Evidence.Facts...)
		return outcome, false
	case payment.Unsupported:
		return outcome, true
	default:
		return payment.Outcome{Note: "a success after a restore could not be confirmed"}, false
	}
}

func movesMoney(fact payment.Fact) bool {
	return fact.Kind == payment.FactAuthorized || fact.Kind == payment.FactCaptured || fact.Kind == payment.FactRefunded
}

// summary describes an outcome for the audit log.
func summary(outcome payment.Outcome) string {
	text := verdictNames[outcome.Verdict]
	if outcome.Verdict == payment.Answered {
		text = factsSummary(outcome.Evidence)
	}
	if outcome.Note != "" {
		text += " (" + outcome.Note + ")"
	}
	return text
}

func factsSummary(evidence payment.Evidence) (text string) {
	for i, fact := range slices.CompactFunc(slices.Clone(evidence.Facts), func(a, b payment.Fact) bool { return a.Kind == b.Kind }) {
		if i > 0 {
			text += ", "
		}
		text += string(fact.Kind)
	}
	return text
}
