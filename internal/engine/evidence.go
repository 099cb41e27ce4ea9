package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/store"
	"github.com/semel/semel/internal/telemetry"
)

// noticeJob is the outbox kind of a processor's event that is stored but not yet applied.
const noticeJob = "notice"

// A notice that is early, or whose look-up fails, is tried again for about a day.
const (
	firstNoticeRetry, slowestNoticeRetry = 250 * time.Millisecond, 4 * time.Hour
	noticeTries                          = 20
)

const recheckPause = 50 * time.Millisecond

var byProcessor = store.Actor{Name: "processor"}

// ErrLookUpFailed means that the processor could not be asked, or did not answer.
var ErrLookUpFailed = errors.New("the look-up failed")

type storedNotice struct {
	Account int32 `json:"account"`
	processor.Notice
}

// Receive verifies a delivery to an account's webhook and stores its events, so that it can be acknowledged.
// An account without a webhook secret has no endpoint.
func (e *Engine) Receive(ctx context.Context, processorID string, header http.Header, body []byte) error {
	stored, err := e.store.ProcessorByID(ctx, processorID)
	if err != nil {
		return err
	}
	account, err := e.Account(ctx, stored.Number)
	if err != nil {
		return err
	}
	notifier, sends := account.Adapter.(processor.Notifier)
	if !sends || stored.Secrets.Webhook == "" {
		return store.ErrNotFound
	}
	notices, err := notifier.ParseWebhook(header, body, time.Now())
	if err != nil {
		return errors.Join(processor.ErrUnverified, err)
	}
	var jobs []store.JobWrite
	for _, notice := range notices {
		if _, ours := payment.ParseReference(notice.Evidence.Reference); !ours && notice.Evidence.Reference != "" {
			continue
		}
		job, err := noticeAsJob(ctx, stored.Merchant, storedNotice{stored.Number, notice})
		if err != nil {
			return err
		}
		jobs = append(jobs, job.Add(0))
	}
	return e.queue(ctx, stored.Merchant, jobs...)
}

// noticeAsJob lets copies of one event share a row while it waits. Those that come later change nothing when applied.
func noticeAsJob(ctx context.Context, merchant int32, notice storedNotice) (store.Job, error) {
	payload, err := json.Marshal(notice)
	return store.Job{ID: id.Named(string(payload)), Kind: noticeJob, Merchant: merchant, Payload: payload, Trace: telemetry.SaveTrace(ctx)}, err
}

func (e *Engine) queue(ctx context.Context, merchant int32, jobs ...store.JobWrite) error {
	if len(jobs) == 0 {
		return nil
	}
	defer e.worker.Wake()
	return store.Retry(ctx, func() error { return e.store.Commit(&store.Change{Merchant: merchant, Jobs: jobs}) })
}

func (e *Engine) applyNotice(ctx context.Context, job store.Job) error {
	var notice storedNotice
	if err := json.Unmarshal(job.Payload, &notice); err != nil {
		return err
	}
	account, err := e.store.Processor(ctx, notice.Account)
	if err != nil {
		return err
	}
	p, err := e.store.PaymentFor(ctx, account, notice.Evidence)
	if err == nil && notice.Hint {
		_, err = e.Refresh(ctx, p, byProcessor)
	} else if err == nil {
		_, err = e.Apply(ctx, p, notice.Evidence, store.Audit{Actor: byProcessor, Action: "payment.webhook", Detail: notice.ID})
	}
	// An event that has only the processor's reference may have overtaken the reply that tells it to us.
	early := errors.Is(err, store.ErrNotFound) && notice.Evidence.Reference == "" || errors.Is(err, payment.ErrEarly)
	write := job.Finish()
	switch {
	case (early || errors.Is(err, ErrLookUpFailed) || errors.Is(err, store.ErrUnavailable)) && job.Tries < noticeTries:
		job.Tries++
		write = job.Later(backoff.Delay(int(job.Tries-1), firstNoticeRetry, slowestNoticeRetry, uint64(job.Fence)))
	case err != nil && p != nil:
		slog.Warn("a processor's event was not applied", "payment", id.Payment.Format(p.ID), "event", notice.ID, "error", err)
		e.store.Note(p.Merchant, store.Audit{Actor: byProcessor, Action: "payment.webhook", Subject: p.ID, Detail: notice.ID + " not applied: " + err.Error()})
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return err
	}
	// A copy of the event may be in the same batch.
	return store.Retry(ctx, func() error {
		return e.store.Commit(&store.Change{Merchant: job.Merchant, Jobs: []store.JobWrite{write}})
	})
}

// Apply passes evidence through the payment's transition. What fits is committed even when the error is
// payment.ErrMismatch or payment.ErrEarly, and the payment is returned with those too.
func (e *Engine) Apply(ctx context.Context, p *payment.Payment, evidence payment.Evidence, audit store.Audit) (*payment.Payment, error) {
	if audit.Detail != "" {
		audit.Detail += ": "
	}
	audit.Detail += factsSummary(evidence)
	var unfit error
	p, err := e.change(ctx, p, audit, func(s *step) error {
		unfit = s.Apply(evidence)
		return nil
	})
	return p, errors.Join(err, unfit)
}

// LookUp asks the processor how a payment stands, and changes nothing.
func (e *Engine) LookUp(ctx context.Context, p *payment.Payment) (payment.Outcome, error) {
	account, err := e.Account(ctx, p.Processor)
	if err != nil {
		return payment.Outcome{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, e.config.ProcessorTimeout)
	defer cancel()
	outcome := e.call(ctx, account, p.Call(0), true)
	if outcome.Verdict == payment.Unknown || outcome.Verdict == payment.NotExecuted {
		return outcome, fmt.Errorf("%w: %s", ErrLookUpFailed, summary(outcome))
	}
	return outcome, nil
}

// Refresh looks a payment up and applies what the processor says.
func (e *Engine) Refresh(ctx context.Context, p *payment.Payment, by store.Actor) (*payment.Payment, error) {
	outcome, err := e.LookUp(ctx, p)
	if err != nil || outcome.Verdict != payment.Answered {
		return p, err
	}
	return e.Apply(ctx, p, outcome.Evidence, store.Audit{Actor: by, Action: "payment.look_up"})
}

// Recheck has a node ask the processor about a payment now, and lets it try again if it is parked or waiting. It
// reports whether, within wait, the processor was asked and the payment stood decided.
func (e *Engine) Recheck(ctx context.Context, p *payment.Payment, by store.Actor, wait time.Duration) (_ *payment.Payment, settled bool, _ error) {
	audit := store.Audit{Actor: by, Action: "payment.recheck", Subject: p.ID}
	rechecked, err := e.change(ctx, p, audit, func(s *step) error {
		s.Recheck()
		return nil
	})
	if err != nil {
		return nil, false, err
	}
	if rechecked.Version == p.Version {
		e.store.Note(p.Merchant, audit)
	}
	lookUp, err := noticeAsJob(ctx, p.Merchant, storedNotice{p.Processor, processor.Notice{ID: "recheck", Hint: true, Evidence: payment.Evidence{Reference: p.Reference()}}})
	if err != nil {
		return nil, false, err
	}
	// It takes the place of an earlier one, which may have asked too soon or be waiting to try again.
	if err := e.queue(ctx, p.Merchant, lookUp.Later(0)); err != nil {
		return nil, false, err
	}
	return e.awaitLookUp(ctx, rechecked, lookUp.ID, wait)
}

// awaitLookUp waits until a look-up's job has left the outbox, and then until its payment is decided.
func (e *Engine) awaitLookUp(ctx context.Context, p *payment.Payment, job id.ID, wait time.Duration) (_ *payment.Payment, settled bool, _ error) {
	for deadline := time.Now().Add(wait); time.Now().Before(deadline) && backoff.Sleep(ctx, recheckPause); {
		waiting, err := e.store.HasJob(ctx, job)
		if err != nil {
			return nil, false, err
		}
		if waiting {
			continue
		}
		if p, err = e.store.Payment(ctx, p.Merchant, p.ID); err != nil {
			return nil, false, err
		}
		if p.Undecided() < 0 {
			return p, true, nil
		}
	}
	return p, false, nil
}

// Resolution is an operator's finding about a payment's undecided operation.
type Resolution struct {
	// Operation is the one that the operator looked at, from Payment.Undecided.
	Operation int
	Succeeded bool
	// Reference is the processor's name for what succeeded.
	Reference string
	Note      string
}

// Resolve records an operator's finding.
func (e *Engine) Resolve(ctx context.Context, p *payment.Payment, by store.Actor, found Resolution) (*payment.Payment, error) {
	audit := store.Audit{Actor: by, Action: "payment.resolve", Detail: "failed: " + found.Note}
	if found.Succeeded {
		audit.Detail = "succeeded: " + found.Note
	}
	return e.change(ctx, p, audit, func(s *step) error { return s.Resolve(found.Operation, found.Succeeded, found.Reference) })
}
