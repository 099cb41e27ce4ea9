package engine

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/store"
)

// Request is who asks for an operation.
type Request struct {
	Merchant *store.Merchant
	Actor    store.Actor
	// Origin hashes everything that makes the request the one it is, except for its order. Asking again with the
	// same Origin finds the first operation, with or without a Claim.
	Origin payment.Root
	// Claim is committed with the operation. Without one no answer is stored, and every refusal is an error.
	Claim *idempotency.Claim
	// Known spares the first read of a payment that the caller has just committed. If it is out of date, the
	// version check finds out.
	Known *payment.Payment
	// Jobs commit with the accepted operation, which a lost lease among them prevents.
	Jobs []store.JobWrite
	// Deadline is when the caller wants to hear how things stand, decided or not.
	Deadline time.Time
}

// Reply says how a request's operation stands.
type Reply struct {
	// Payment is nil only with the Response of a stored refusal.
	Payment   *payment.Payment
	Operation int
	// Response is the answer that is stored under the request's Claim, once there is one.
	Response *idempotency.Response
}

// NewPayment is what Create takes.
type NewPayment struct {
	OrderID string
	Money   money.Money
	Manual  bool
	// Processor is an account's id or kind, or empty.
	Processor   string
	Description string
	Metadata    map[string]string
	Instrument  payment.Instrument
	// Saga's job is nudged by each of the payment's events.
	Saga id.ID
}

// errAnswered ends a decision that has found the request's reply without an operation to accept.
var errAnswered = errors.New("answered")

// Create starts an attempt to pay for an order. Like the other requests it fails with a *payment.Refusal,
// a *processor.UnsupportedError or one of the store's errors.
func (e *Engine) Create(ctx context.Context, request Request, asked NewPayment) (Reply, error) {
	terms := payment.Terms{
		Merchant: request.Merchant.Number, OrderID: asked.OrderID, Order: payment.DigestOrder(request.Merchant.ID, asked.OrderID),
		Attempt: 1, Money: asked.Money, Manual: asked.Manual, CancelOnTimeout: request.Merchant.OnTimeout == "cancel",
		Root: request.Origin.Derive(asked.OrderID), Description: asked.Description, Metadata: asked.Metadata, Saga: asked.Saga,
	}
	var (
		reply    Reply
		accepted standing
		// Nearly every order is new, so its payments are read only once the first try has failed.
		tried bool
	)
	err := store.Retry(ctx, func() (err error) {
		if tried {
			if terms.Attempt, reply, err = e.nextAttempt(ctx, request, &terms); terms.Attempt == 0 {
				return err
			}
		}
		accepted, err = e.open(ctx, request, terms, asked)
		if !tried && isUnsupported(err) {
			// The merchant's accounts may have changed since an identical request was served.
			err = store.ErrStale
		}
		tried = true
		return err
	})
	if err != nil || accepted.payment == nil {
		return reply, err
	}
	return e.await(ctx, request, accepted, 0), nil
}

func (e *Engine) open(ctx context.Context, request Request, terms payment.Terms, asked NewPayment) (standing, error) {
	account, err := e.chooseAccount(ctx, request.Merchant, asked.Processor)
	if err != nil {
		return standing{}, err
	}
	terms.ID, terms.Processor = id.New(time.Now()), account.Number
	p := payment.Open(terms, asked.Instrument, request.ticket())
	if err := account.Adapter.Check(p.Call(0)); err != nil {
		return standing{}, err
	}
	s, err := e.begin(ctx, standing{payment: p})
	if err != nil {
		return standing{}, err
	}
	request.sign(s, "payment.create", 0)
	return e.commit(ctx, s)
}

// nextAttempt reads the order's payments. It returns attempt 0 when the reply or error is the request's answer.
func (e *Engine) nextAttempt(ctx context.Context, request Request, terms *payment.Terms) (int16, Reply, error) {
	earlier, err := e.store.OrderPayments(ctx, terms.Merchant, terms.Order)
	if err != nil {
		return 0, Reply{}, err
	}
	if i := slices.IndexFunc(earlier, func(p *payment.Payment) bool { return p.Root == terms.Root }); i >= 0 {
		reply, err := e.repeat(ctx, request, "payment.create", earlier[i], 0)
		return 0, reply, err
	}
	attempt, err := payment.NextAttempt(earlier)
	if err != nil {
		reply, err := e.refuse(request, "payment.create", err)
		return 0, reply, err
	}
	return attempt, Reply{}, nil
}

// Confirm passes on the buyer's choice, or what the browser brought back.
func (e *Engine) Confirm(ctx context.Context, request Request, paymentID id.ID, brought payment.Instrument) (Reply, error) {
	return e.operate(ctx, request, "payment.confirm", paymentID, func(t *payment.Transition, r payment.Request) (int, error) {
		return t.Confirm(r, brought)
	})
}

// Capture takes amount of a hold, or all of it for 0.
func (e *Engine) Capture(ctx context.Context, request Request, paymentID id.ID, amount int64) (Reply, error) {
	return e.operate(ctx, request, "payment.capture", paymentID, func(t *payment.Transition, r payment.Request) (int, error) {
		return t.Capture(r, amount)
	})
}

// Cancel releases a hold, or gives up an undecided payment.
func (e *Engine) Cancel(ctx context.Context, request Request, paymentID id.ID) (Reply, error) {
	return e.operate(ctx, request, "payment.cancel", paymentID, (*payment.Transition).Cancel)
}

// Refund returns amount to the buyer, or all that is left for 0.
func (e *Engine) Refund(ctx context.Context, request Request, paymentID id.ID, amount int64) (Reply, error) {
	return e.operate(ctx, request, "payment.refund", paymentID, func(t *payment.Transition, r payment.Request) (int, error) {
		return t.Refund(r, amount)
	})
}

func (e *Engine) operate(ctx context.Context, request Request, action string, paymentID id.ID, rule func(*payment.Transition, payment.Request) (int, error)) (_ Reply, err error) {
	p := request.Known
	if p == nil {
		if p, err = e.store.Payment(ctx, request.Merchant.Number, paymentID); err != nil {
			return Reply{}, err
		}
	}
	// The reference, unlike the payment's id, is the same after a restore has lost the payment and a retry has remade it.
	root := request.Origin.Derive(p.Reference())
	var n int
	accepted, err := e.decide(ctx, standing{payment: p}, func(s *step) (err error) {
		var repeated bool
		if n, repeated = s.OperationByRoot(root); repeated {
			p = s.from.payment
			return errAnswered
		}
		if n, err = rule(s.Transition, payment.Request{Root: root, Ticket: request.ticket()}); err != nil {
			return err
		}
		request.sign(s, action, n)
		if call := s.CallFor(n); call != nil {
			return s.account.Adapter.Check(call)
		}
		return nil
	})
	switch {
	case errors.Is(err, errAnswered):
		return e.repeat(ctx, request, action, p, n)
	case err != nil:
		return e.refuse(request, action, err)
	}
	return e.await(ctx, request, accepted, n), nil
}

func (r *Request) ticket() payment.Ticket {
	if r.Claim == nil {
		return payment.Ticket{}
	}
	return payment.Ticket(r.Claim.ID)
}

// sign makes a step the request's own: it commits with the claim, and is audited under the caller's name.
func (r *Request) sign(s *step, action string, n int) {
	s.audit, s.jobs = store.Audit{Actor: r.Actor, Action: action}, r.Jobs
	if r.Claim != nil {
		s.claim = &store.Claim{Key: r.Claim, OperationID: s.OperationID(n)}
	}
}

// repeat answers a request whose operation already exists, although its key has expired or was lost.
func (e *Engine) repeat(ctx context.Context, request Request, action string, p *payment.Payment, n int) (Reply, error) {
	reply, op := Reply{Payment: p, Operation: n}, &p.Operations[n]
	switch {
	case request.Claim == nil:
		return reply, nil
	case op.Open() && op.Ticket == request.ticket():
		return Reply{}, store.ErrClaimLost
	case op.Open():
		next, err := e.decide(ctx, standing{payment: p}, func(s *step) error {
			s.Await(n, request.ticket())
			request.sign(s, action, n)
			return nil
		})
		if err != nil {
			return Reply{}, err
		}
		return e.await(ctx, request, next, n), nil
	}
	response := e.config.Renderer.Decided(p, n)
	reply.Response = &response
	return reply, e.storeAnswer(request, p.OperationID(n), &response, store.Audit{Action: action, Subject: p.ID, Detail: "repeated after its key had expired"})
}

// refuse stores a lasting refusal as the request's answer, and passes any other error on.
func (e *Engine) refuse(request Request, action string, err error) (Reply, error) {
	var refusal *payment.Refusal
	if !errors.As(err, &refusal) || refusal.Busy || request.Claim == nil {
		return Reply{}, err
	}
	response, audit := e.config.Renderer.Refused(refusal), store.Audit{Action: action, Detail: "refused: " + refusal.Code}
	if refusal.Payment != nil {
		audit.Subject = refusal.Payment.ID
	}
	return Reply{Response: &response}, e.storeAnswer(request, audit.Subject, &response, audit)
}

func (e *Engine) storeAnswer(request Request, operationID id.ID, response *idempotency.Response, audit store.Audit) error {
	audit.Actor = request.Actor
	return e.store.Commit(&store.Change{
		Merchant: request.Merchant.Number, Audits: []store.Audit{audit},
		Claim: &store.Claim{Key: request.Claim, OperationID: operationID, Response: response},
	})
}

// replyFor reads how operation n stands from a commit.
func replyFor(s standing, n int) Reply {
	reply := Reply{Payment: s.payment, Operation: n}
	for i, answer := range s.answers {
		if answer.OperationID == s.payment.OperationID(n) {
			reply.Response = &s.answers[i].Response
		}
	}
	return reply
}

func (r *Reply) decided() bool { return !r.Payment.Operations[r.Operation].Open() }

// await makes the calls that an accepted request has made due, and waits for its operation until the deadline.
func (e *Engine) await(ctx context.Context, request Request, accepted standing, n int) Reply {
	reply := replyFor(accepted, n)
	if !accepted.holdsLease() {
		e.worker.Wake()
		return e.watch(ctx, request, reply)
	}
	var latest atomic.Pointer[Reply]
	latest.Store(&reply)
	// The value says whether the lease was kept to the end; if not, somebody else decides the operation.
	finished := make(chan bool, 1)
	told := reply.decided()
	if told {
		finished <- true
	}
	e.driveDetached(ctx, accepted, func(now standing) {
		if told {
			return
		}
		if now.payment != nil {
			reply := replyFor(now, n)
			latest.Store(&reply)
		}
		if told = !now.holdsLease() || latest.Load().decided(); told {
			finished <- now.payment != nil
		}
	})
	timer := time.NewTimer(time.Until(request.Deadline))
	defer timer.Stop()
	select {
	case kept := <-finished:
		if reply := latest.Load(); !kept || reply.decided() {
			return e.watch(ctx, request, *reply)
		}
	case <-timer.C:
	case <-ctx.Done():
	}
	return *latest.Load()
}

// watch waits until the deadline for an operation that somebody else drives, such as a refund in a queue.
func (e *Engine) watch(ctx context.Context, request Request, reply Reply) Reply {
	if reply.Response != nil {
		return reply
	}
	ctx, cancel := context.WithDeadline(ctx, request.Deadline)
	defer cancel()
	for pause := 5 * time.Millisecond; !reply.decided(); pause = min(2*pause, 200*time.Millisecond) {
		if reply.Payment.OutOfOurHands(reply.Operation) || !backoff.Sleep(ctx, pause) {
			return reply
		}
		if p, err := e.store.Payment(ctx, reply.Payment.Merchant, reply.Payment.ID); err == nil {
			reply.Payment = p
		}
	}
	if request.Claim != nil {
		// The payment may have moved on since, so only the stored answer is the one that a retry will get.
		reply.Response = e.store.StoredAnswer(ctx, request.Claim.ID)
	}
	return reply
}
