package orchestrator

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/store"
)

// Reply says how a request's saga stands.
type Reply struct {
	Saga *saga.Saga
	// Response is the answer that is stored under the request's Claim, once there is one.
	Response *idempotency.Response
}

// caller is a request, which always has a Claim, and what it asks for.
type caller struct {
	engine.Request
	canceler bool
}

func (c *caller) action() string {
	if c.canceler {
		return "cancel"
	}
	return "create"
}

// join makes a move the request's own: it commits with the claim, and the saga's end answers it.
func (c *caller) join(m *move) error {
	waiter := saga.Waiter{Ticket: payment.Ticket(c.Claim.ID), Canceler: c.canceler}
	if slices.Contains(m.Waiters, waiter) {
		return store.ErrClaimLost
	}
	m.claim = &store.Claim{Key: c.Claim, OperationID: OperationID(m.ID, c.canceler)}
	m.audit(c.Actor, c.action(), "")
	return m.Await(waiter)
}

// Start commits a saga and runs it, and waits for its end until the request's deadline.
func (o *Orchestrator) Start(ctx context.Context, request engine.Request, definition *saga.Definition, timeout time.Duration) (Reply, error) {
	c := &caller{Request: request}
	m := o.begin(standing{merchant: c.Merchant, saga: saga.Open(id.New(time.Now()), c.Merchant.Number, c.Origin, definition, timeout)})
	if err := c.join(m); err != nil {
		return Reply{}, err
	}
	accepted, err := o.commit(ctx, m)
	if errors.Is(err, store.ErrStale) {
		// The saga exists, although its key has expired.
		if accepted.saga, err = o.byRoot(ctx, c.Origin); err != nil {
			return Reply{}, err
		}
		return o.joinLater(ctx, c, accepted.saga, func(*move) error { return nil })
	}
	if err != nil {
		return Reply{}, err
	}
	return o.await(ctx, c, accepted), nil
}

// RequestCancel undoes a merchant's saga, and waits for its end until the request's deadline.
func (o *Orchestrator) RequestCancel(ctx context.Context, request engine.Request, sagaID id.ID) (Reply, error) {
	s, err := o.Get(ctx, request.Merchant.Number, sagaID)
	if err != nil {
		return Reply{}, err
	}
	return o.joinLater(ctx, &caller{Request: request, canceler: true}, s, func(m *move) error { return m.Cancel() })
}

// errEnded ends a decision about a saga that can no longer change.
var errEnded = errors.New("ended")

// joinLater applies a request to a saga that exists. An end or a lasting refusal is stored as its answer.
func (o *Orchestrator) joinLater(ctx context.Context, c *caller, s *saga.Saga, rule func(*move) error) (Reply, error) {
	accepted, err := o.decide(ctx, standing{saga: s, merchant: c.Merchant}, func(m *move) error {
		if s = m.from.saga; s.Ended() {
			return errEnded
		}
		if err := rule(m); err != nil {
			return err
		}
		return c.join(m)
	})
	var (
		response idempotency.Response
		refusal  *saga.Refusal
	)
	audit := store.Audit{Actor: c.Actor, Action: "saga." + c.action(), Subject: s.ID, Detail: "the saga had ended"}
	switch {
	case err == nil:
		return o.await(ctx, c, accepted), nil
	case errors.Is(err, errEnded):
		response = o.config.Renderer.Ended(s, c.canceler)
	case errors.As(err, &refusal) && !refusal.Busy:
		response, audit.Detail = o.config.Renderer.Refused(refusal), "refused: "+refusal.Code
	default:
		return Reply{}, err
	}
	return Reply{s, &response}, o.store.Commit(&store.Change{
		Merchant: s.Merchant, Audits: []store.Audit{audit},
		Claim: &store.Claim{Key: c.Claim, OperationID: OperationID(s.ID, c.canceler), Response: &response},
	})
}

// Resting reports whether a saga has ended or waits for a person, so that a request need not wait for it.
func Resting(s *saga.Saga) bool {
	return s.Status() != saga.Running && s.Status() != saga.Compensating
}

// await makes the calls that an accepted request has made due, and waits for the saga until the deadline.
func (o *Orchestrator) await(ctx context.Context, c *caller, now standing) Reply {
	waiting, cancel := context.WithDeadline(ctx, c.Deadline)
	defer cancel()
	if now.holdsLease() {
		var latest atomic.Pointer[standing]
		latest.Store(new(now))
		select {
		case <-o.driveDetached(ctx, &latest):
		case <-waiting.Done():
		}
		now = *latest.Load()
	}
	// From here on the outbox has the saga, on this node or another.
	for pause := 10 * time.Millisecond; !Resting(now.saga) && backoff.Sleep(waiting, pause); pause = min(2*pause, 200*time.Millisecond) {
		if s, err := o.Any(waiting, now.saga.ID); err == nil {
			now.saga = s
		}
	}
	reply := Reply{Saga: now.saga}
	if i := slices.IndexFunc(now.answers, func(a store.Answer) bool { return a.Key == c.Claim.ID }); i >= 0 {
		reply.Response = &now.answers[i].Response
	} else if now.saga.Ended() {
		reply.Response = new(o.config.Renderer.Ended(now.saga, c.canceler))
	}
	return reply
}
