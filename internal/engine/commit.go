package engine

import (
	"context"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/telemetry"
)

// lingerBelow is the wait below which an owner keeps its lease and sleeps, so that a dropped reply is settled
// while the client is still there.
const lingerBelow = time.Second

// standing is a payment as it was last committed, and what this process is to do about it.
type standing struct {
	payment *payment.Payment
	// job has a Fence while this process holds the lease, which ends at leaseEnd.
	job      store.Job
	leaseEnd time.Time
	plan     payment.Plan
	answers  []store.Answer
}

func (s *standing) holdsLease() bool { return s.job.Fence != 0 }

// step is one transition on its way to a commit.
type step struct {
	*payment.Transition
	account *Account
	now     time.Time
	// from holds the lease that the step is made under, if any.
	from   standing
	audit  store.Audit
	claim  *store.Claim
	jobs   []store.JobWrite
	linger bool
}

func (e *Engine) begin(ctx context.Context, from standing) (*step, error) {
	account, err := e.Account(ctx, from.payment.Processor)
	if err != nil {
		return nil, err
	}
	now, traits := time.Now(), account.Adapter.Traits()
	return &step{account: account, now: now, from: from, Transition: payment.Begin(from.payment, payment.Conditions{
		Now:          now.UTC().Truncate(time.Millisecond),
		KeyRetention: traits.KeyRetention, KeysFollowSecret: traits.KeysFollowSecret,
		HoldLifetime: traits.HoldLifetime, ActionLifetime: traits.ActionLifetime,
		Credential: account.Credential, WatchWindow: watchTimeouts * e.config.ProcessorTimeout,
		NoCalls: e.config.Passive || e.stopping.Load() || !from.holdsLease() && e.driven.Load() >= mostDriven,
	})}, nil
}

// commit concludes a step and makes it durable: state, ledger entries, events, audit record, stored answers and
// the outbox row, all at once.
func (e *Engine) commit(ctx context.Context, s *step) (standing, error) {
	result, p := s.Conclude(), s.Payment
	next := standing{payment: p, plan: result.Plan}
	change := &store.Change{Merchant: p.Merchant, Claim: s.claim, Jobs: slices.Clone(s.jobs)}
	switch {
	case result.Changed:
		e.describe(change, s, result)
		next.answers = change.Answers
	case !s.from.holdsLease():
		return standing{payment: p}, nil
	case result.Attempt != nil && time.Until(s.from.leaseEnd) > e.config.ProcessorTimeout:
		// A look-up moves no money, so it needs no commit.
		next.job, next.leaseEnd = s.from.job, s.from.leaseEnd
		return next, nil
	}

	job := s.from.job
	if !s.from.holdsLease() {
		job = store.Job{ID: p.ID, Kind: store.PaymentJob, Merchant: p.Merchant, Trace: telemetry.SaveTrace(ctx)}
	}
	job.Payload = store.PaymentPayload(p)
	wait := result.WakeAt.Sub(s.now)
	var write store.JobWrite
	switch {
	case result.Attempt != nil || s.linger && !result.WakeAt.IsZero() && wait > 0 && wait < lingerBelow:
		write, next.job = job.Lease(e.lease())
		next.leaseEnd = s.now.Add(e.lease())
	case result.Leased:
		write = job.Later(0)
	case p.Parked != "":
		write = job.Park(p.Parked)
	case !result.WakeAt.IsZero():
		write = job.Later(wait)
	default:
		write = job.Finish()
	}
	// A call that is still out keeps its lease. Its owner's next commit will be stale, and so will see this one.
	if !result.Leased || s.from.holdsLease() {
		change.Jobs = append(change.Jobs, write)
	}
	_, span := telemetry.Tracer.Start(ctx, "commit")
	defer span.End()
	if span.IsRecording() {
		span.SetAttributes(attribute.String("semel.payment", id.Payment.Format(p.ID)), attribute.String("semel.action", s.audit.Action),
			attribute.String("semel.status", string(p.Status())))
	}
	if err := e.store.Commit(change); err != nil {
		span.RecordError(err)
		return standing{}, err
	}
	for _, event := range result.Events {
		telemetry.Events.WithLabelValues(event.Type).Inc()
	}
	return next, nil
}

func (e *Engine) describe(change *store.Change, s *step, result payment.Result) {
	p := s.Payment
	change.Payment, change.Entries = p, result.Entries
	s.audit.Subject, s.audit.Version = p.ID, p.Version
	change.Audits = []store.Audit{s.audit}
	for i, event := range result.Events {
		head := store.EventHead{
			Merchant: s.account.Merchant.ID, Aggregate: "payment", Prefix: id.Payment, Subject: p.ID,
			Sequence: p.Sequence - int32(len(result.Events)-1-i), Type: event.Type, At: s.now,
		}
		switch about, _, _ := strings.Cut(event.Type, "."); about {
		case "refund":
			change.Events = append(change.Events, store.NewEvent(head, p.RefundView(event.Part)))
		case "dispute":
			change.Events = append(change.Events, store.NewEvent(head, p.DisputeView(event.Part)))
		default:
			change.Events = append(change.Events, store.NewEvent(head, p.View().WithoutSecrets()))
		}
		if event.Type == "payment.unconfirmed" && e.Unconfirmed != nil {
			e.Unconfirmed(change, s.account.Merchant, p)
		}
	}
	for _, answer := range result.Answers {
		change.Answers = append(change.Answers, store.Answer{
			Key: idempotency.Digest(answer.Ticket), OperationID: p.OperationID(answer.Operation),
			Response: e.config.Renderer.Decided(p, answer.Operation),
		})
	}
	if !p.Saga.IsZero() && len(result.Events) > 0 {
		change.Jobs = append(change.Jobs, store.Nudge(p.Saga))
	}
}

// change applies decide to a payment from outside its lease, loading it again for as long as the commit is stale.
// It starts whatever call the change makes due.
func (e *Engine) change(ctx context.Context, p *payment.Payment, audit store.Audit, decide func(*step) error) (*payment.Payment, error) {
	next, err := e.decide(ctx, standing{payment: p}, func(s *step) error {
		s.audit = audit
		return decide(s)
	})
	if err != nil {
		return nil, err
	}
	if next.holdsLease() {
		e.driveDetached(ctx, next, func(standing) {})
	}
	return next.payment, nil
}

// decide commits one step, beginning again from a fresh load for as long as the commit is stale.
func (e *Engine) decide(ctx context.Context, from standing, decide func(*step) error) (next standing, err error) {
	stale := false
	err = store.Retry(ctx, func() (err error) {
		if stale {
			if from.payment, err = e.store.Payment(ctx, from.payment.Merchant, from.payment.ID); err != nil {
				return err
			}
		}
		stale = true
		s, err := e.begin(ctx, from)
		if err != nil {
			return err
		}
		if err := decide(s); err != nil {
			return err
		}
		next, err = e.commit(ctx, s)
		return err
	})
	return next, err
}
