package orchestrator

import (
	"context"
	"time"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/telemetry"
)

// standing is a saga as it was last committed, and what this process is to do about it.
type standing struct {
	saga     *saga.Saga
	merchant *store.Merchant
	// job has a Fence while this process holds the lease, which ends at leaseEnd.
	job      store.Job
	leaseEnd time.Time
	call     *saga.Call
	answers  []store.Answer
	// hold is the payment that this owner has just authorized, which spares its capture a read.
	hold *payment.Payment
}

func (s *standing) holdsLease() bool { return s.job.Fence != 0 }

// move is one transition on its way to a commit.
type move struct {
	*saga.Transition
	from   standing
	now    time.Time
	audits []store.Audit
	claim  *store.Claim
	// leaseUnchecked lets the version check stand in for the fence, which spares the outbox a write for each step.
	// That holds only for the version that the holder committed itself: whoever takes over commits another.
	leaseUnchecked bool
}

func (m *move) audit(by store.Actor, action, detail string) {
	m.audits = append(m.audits, store.Audit{Actor: by, Action: "saga." + action, Subject: m.ID, Detail: detail})
}

func (o *Orchestrator) begin(from standing) *move {
	now := time.Now()
	mayCall := from.holdsLease() || from.saga.Version == 0 && !o.full(from.saga.Merchant)
	return &move{from: from, now: now, Transition: saga.Begin(from.saga, saga.Conditions{
		Now: now.UTC().Truncate(time.Millisecond), GiveUpAfter: o.config.GiveUpAfter, ParkAfter: o.config.ParkAfter,
		NoCalls: !mayCall || o.config.Passive || o.stopping.Load(),
	})}
}

// commit concludes a move and makes it durable: state, event, audit records, stored answers and the outbox row,
// all at once.
func (o *Orchestrator) commit(ctx context.Context, m *move) (standing, error) {
	result := m.Conclude()
	next := standing{saga: m.Saga, merchant: m.from.merchant, call: result.Call}
	change := &store.Change{Merchant: m.Merchant, Claim: m.claim}
	if err := o.describe(change, m, result); err != nil {
		return standing{}, err
	}
	next.answers = change.Answers

	job := m.from.job
	if !m.from.holdsLease() {
		job = store.Job{ID: m.ID, Kind: Job, Merchant: m.Merchant, Trace: telemetry.SaveTrace(ctx)}
	}
	leaseLasts := m.from.leaseEnd.Sub(m.now) > o.lease()-leaseMargin/2
	switch {
	case result.Call != nil && leaseLasts && (m.leaseUnchecked || !result.Changed):
		if next.job, next.leaseEnd = job, m.from.leaseEnd; !result.Changed {
			return next, nil
		}
	case result.Call != nil:
		write, held := job.Lease(o.lease())
		change.Jobs, next.job, next.leaseEnd = []store.JobWrite{write}, held, m.now.Add(o.lease())
	case result.Leased:
		// A call that is still out keeps its lease. Its owner's next commit will be stale, and so will see this one.
	case m.Ended():
		change.Jobs = []store.JobWrite{job.Finish()}
	case m.Parked != "":
		// The reason may quote a participant, and the outbox keeps it in clear.
		change.Jobs = []store.JobWrite{job.Park("see semel saga show")}
	default:
		change.Jobs = []store.JobWrite{job.Later(result.WakeAt.Sub(m.now))}
	}
	if err := o.store.Commit(change); err != nil {
		return standing{}, err
	}
	if result.Announce {
		eventsCommitted.WithLabelValues("saga." + string(m.Status())).Inc()
	}
	if !result.WakeAt.IsZero() && !result.WakeAt.After(m.now) {
		o.worker.Wake()
	}
	return next, nil
}

func (o *Orchestrator) describe(change *store.Change, m *move, result saga.Result) error {
	if !result.Changed {
		if m.from.holdsLease() {
			return nil
		}
		// Taking the job from outside its lease is safe only under the version check.
		m.Version++
	}
	write, err := o.write(m.Saga)
	if err != nil {
		return err
	}
	change.Writes = []store.Write{write}
	if result.Announce {
		change.Events = []store.Event{store.NewEvent(store.EventHead{
			Merchant: m.from.merchant.ID, Aggregate: "saga", Prefix: id.Saga, Subject: m.ID,
			Sequence: m.Sequence, Type: "saga." + string(m.Status()), At: m.now,
		}, m.Summary())}
		switch m.Status() {
		case saga.Parked:
			m.audit(store.System, "park", m.Parked)
		case saga.Completed:
			m.audit(store.System, "complete", "")
		case saga.Compensated:
			m.audit(store.System, "compensate", m.Failure.Code)
		}
	}
	change.Audits = m.audits
	for _, waiter := range result.Answered {
		change.Answers = append(change.Answers, store.Answer{
			Key: idempotency.Digest(waiter.Ticket), OperationID: OperationID(m.ID, waiter.Canceler),
			Response: o.config.Renderer.Ended(m.Saga, waiter.Canceler),
		})
	}
	return nil
}

// OperationID is what the claim of a saga's request, or of a request to cancel it, names.
func OperationID(sagaID id.ID, canceler bool) id.ID {
	if canceler {
		return sagaID.Child(1, 0)
	}
	return sagaID
}

// decide commits one move, beginning again from a fresh load for as long as the commit is stale.
func (o *Orchestrator) decide(ctx context.Context, from standing, decide func(*move) error) (next standing, err error) {
	stale := false
	err = store.Retry(ctx, func() (err error) {
		if stale {
			if from.saga, err = o.Any(ctx, from.saga.ID); err != nil {
				return err
			}
			// The lease may have passed on, so this commit must renew it.
			from.leaseEnd = time.Time{}
		}
		stale = true
		m := o.begin(from)
		if err := decide(m); err != nil {
			return err
		}
		next, err = o.commit(ctx, m)
		return err
	})
	return next, err
}
