package orchestrator

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/store"
)

// paymentWait is how long a saga's owner waits for a payment. After that the payment's events wake the saga.
const paymentWait = 2 * time.Second

// paymentCall is a payment step, or its compensation. Each may be repeated: the engine finds the first
// operation by its origin.
type paymentCall struct {
	*Orchestrator
	*standing
	request engine.Request
}

func (o *Orchestrator) callPayment(ctx context.Context, now *standing) saga.Outcome {
	c := paymentCall{o, now, engine.Request{
		Merchant: now.merchant, Actor: store.Actor{Name: id.Saga.Format(now.saga.ID)},
		Origin: now.saga.Origin(*now.call), Deadline: time.Now().Add(min(paymentWait, o.config.StepTimeout)),
	}}
	work := c.open
	if now.call.Undo {
		work = c.release
	} else if now.saga.Steps[now.call.Step].Type == saga.Capture {
		work = c.capture
	}
	outcome, err := work(ctx)
	var (
		refusal     *payment.Refusal
		unsupported *processor.UnsupportedError
	)
	switch {
	case err == nil:
		return outcome
	case errors.As(err, &refusal) && refusal.Code == "order_in_progress":
		return saga.Outcome{Verdict: saga.NotSent, Code: refusal.Code, Detail: refusal.Detail}
	case refusal != nil && refusal.Busy:
		return saga.Outcome{Verdict: saga.Waiting, Detail: refusal.Detail}
	case refusal != nil:
		return saga.Outcome{Verdict: saga.Refused, Code: refusal.Code, Detail: refusal.Detail}
	case errors.As(err, &unsupported):
		return saga.Outcome{Verdict: saga.Refused, Code: "invalid_request", Detail: unsupported.Field + ": " + unsupported.Reason}
	case !errors.Is(err, store.ErrFenced):
		slog.Warn("a saga's payment step failed and will run again", "saga", id.Saga.Format(now.saga.ID), "error", err)
	}
	return saga.Outcome{Verdict: saga.Unknown, Detail: "Semel could not read or store the payment"}
}

// own finds the payment that this saga has made for the step, never another attempt's. It is nil if there is none.
func (c *paymentCall) own(ctx context.Context) (*payment.Payment, error) {
	s, n := c.saga, c.saga.PaymentStep(c.call.Step)
	if known := s.Progress[n].Payment; !known.IsZero() {
		return c.store.Payment(ctx, s.Merchant, known)
	}
	orderID := s.Steps[n].Order.ID
	attempts, err := c.store.OrderPayments(ctx, s.Merchant, payment.DigestOrder(c.merchant.ID, orderID))
	root := s.Origin(saga.Call{Step: n}).Derive(orderID)
	if i := slices.IndexFunc(attempts, func(p *payment.Payment) bool { return p.Root == root }); i >= 0 {
		return attempts[i], nil
	}
	return nil, err
}

// open authorizes or charges.
func (c *paymentCall) open(ctx context.Context) (_ saga.Outcome, err error) {
	var reply engine.Reply
	if c.saga.Turn.InDoubt {
		if reply.Payment, err = c.own(ctx); err != nil {
			return saga.Outcome{}, err
		}
	}
	switch {
	case reply.Payment == nil && c.call.Stop:
		return saga.Outcome{Verdict: saga.NotSent}, nil
	case reply.Payment == nil:
		step := &c.saga.Steps[c.call.Step]
		// The payment commits under the saga's fence, so once a new owner has found none, none can appear.
		c.request.Jobs = []store.JobWrite{c.job.Keep(c.lease())}
		reply, err = c.engine.Create(ctx, c.request, engine.NewPayment{
			OrderID: step.Order.ID, Money: step.Order.Money, Manual: step.Type == saga.Authorize, Processor: step.Order.Processor,
			Description: step.Order.Description, Metadata: step.Order.Metadata, Saga: c.saga.ID,
			Instrument: *c.saga.Progress[c.call.Step].Instrument,
		})
	case c.call.Stop && reply.Payment.Status() == payment.StatusRequiresAction:
		reply, err = c.engine.Cancel(ctx, c.request, reply.Payment.ID)
		if refusal := (*payment.Refusal)(nil); errors.As(err, &refusal) {
			// The buyer was quicker.
			reply.Payment, err = refusal.Payment, nil
		}
	}
	if err != nil {
		return saga.Outcome{}, err
	}
	if reply.Payment.Status() == payment.StatusAuthorized {
		c.hold = reply.Payment
	}
	return judge(reply.Payment, 0)
}

func (c *paymentCall) capture(ctx context.Context) (saga.Outcome, error) {
	paymentID := c.saga.Progress[c.saga.PaymentStep(c.call.Step)].Payment
	if c.hold != nil && c.hold.ID == paymentID {
		c.request.Known, c.hold = c.hold, nil
	}
	reply, err := c.engine.Capture(ctx, c.request, paymentID, 0)
	if refusal := (*payment.Refusal)(nil); errors.As(err, &refusal) && refusal.Payment.Status() == payment.StatusCaptured {
		// The shop has captured it by hand, and the money is just as taken.
		return judge(refusal.Payment, 0)
	}
	if err != nil {
		return saga.Outcome{}, err
	}
	return judge(reply.Payment, reply.Operation)
}

// release gives the buyer back whatever the step's payment holds or has taken.
func (c *paymentCall) release(ctx context.Context) (saga.Outcome, error) {
	p, err := c.own(ctx)
	if err != nil || p == nil {
		return saga.Outcome{Verdict: saga.Done, Detail: "no payment was made"}, err
	}
	outcome := saga.Outcome{Verdict: saga.Waiting, Payment: p.ID}
	if !released(p) {
		var reply engine.Reply
		switch {
		case p.Status() != payment.StatusCaptured:
			reply, err = c.engine.Cancel(ctx, c.request, p.ID)
		case p.RefundPending() > 0:
			return outcome, nil
		default:
			c.request.Origin = c.request.Origin.Derive("refund")
			reply, err = c.engine.Refund(ctx, c.request, p.ID, 0)
		}
		if err != nil {
			return outcome, err
		}
		if p = reply.Payment; !released(p) && !p.Operations[reply.Operation].Open() {
			// That includes a void that came too late: the next try finds the payment captured, and refunds it.
			outcome.Verdict, outcome.Detail = saga.Refused, "the processor refused the "+string(p.Operations[reply.Operation].Kind)
		}
	}
	if released(p) {
		outcome.Verdict = saga.Done
	}
	return outcome, nil
}

func released(p *payment.Payment) bool {
	status := p.Status()
	return status == payment.StatusCanceled || status == payment.StatusFailed ||
		status == payment.StatusCaptured && p.Refundable() == 0 && p.RefundPending() == 0
}

// paymentResult is what later steps see of a payment step.
type paymentResult struct {
	ID       string         `json:"id"`
	Status   payment.Status `json:"status"`
	Amount   int64          `json:"amount"`
	Currency money.Currency `json:"currency"`
}

// judge reads a step's outcome from operation n of its payment.
func judge(p *payment.Payment, n int) (_ saga.Outcome, err error) {
	view, op := p.View(), &p.Operations[n]
	outcome := saga.Outcome{Verdict: saga.Refused, Payment: p.ID, Code: "payment_declined", Detail: "The payment is " + string(view.Status) + "."}
	switch {
	case op.Open():
		outcome.Verdict, outcome.Action = saga.Waiting, view.NextAction
	case op.Status() == payment.StatusSucceeded && view.Status != payment.StatusCanceled && view.Status != payment.StatusFailed:
		outcome.Verdict, outcome.Detail = saga.Done, ""
		outcome.Result, err = encode(&paymentResult{view.ID, view.Status, view.Amount, view.Currency})
	case op.Failure != nil:
		outcome.Code, outcome.Detail = op.Failure.Code, op.Failure.Message
	case view.Failure != nil:
		outcome.Code, outcome.Detail = view.Failure.Code, view.Failure.Message
	}
	return outcome, err
}
