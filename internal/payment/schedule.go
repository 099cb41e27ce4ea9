package payment

import (
	"encoding/binary"
	"time"

	"github.com/semel/semel/internal/backoff"
)

const (
	// A dropped reply is usually settled before the client's 2 s are up; an outage is asked about calmly.
	firstRetry, slowestRetry = 200 * time.Millisecond, 2 * time.Minute
	// After its watch window an abandoned payment is still looked for, ever more rarely, for a day.
	aftercare, slowestAftercare = 24 * time.Hour, 2 * time.Hour
	// A buyer is waiting for the first; a bank takes days over the second.
	slowestBuyerPoll, slowestPendingPoll = time.Minute, time.Hour
	// No bank debit or refund takes longer, so its news must have been lost.
	longestPending = 30 * 24 * time.Hour
	// triesOnLookUpAlone is how long a failing look-up holds back a resend, and a useless one holds back parking.
	triesOnLookUpAlone = 6
)

// Attempt is one call to the processor.
type Attempt struct {
	Operation int
	LookUp    bool
	Call      *Call
	phase     Phase
	step      int
}

// Plan says what happens next. With none of its fields set the payment is at rest, or parked.
type Plan struct {
	// Attempt is to be made as soon as the transition is committed, under a lease.
	Attempt *Attempt
	// Leased is true when an earlier attempt is still out, and its lease must be left alone.
	Leased bool
	// WakeAt is when the outbox must call Wake.
	WakeAt time.Time
}

// Wake starts a transition for whoever has taken the payment's lease. A send that is still marked as on its way
// has lost its owner, so its outcome is unknown.
func (t *Transition) Wake() {
	t.poll = true
	if op := t.at(t.head()); op != nil && op.Phase == sending {
		t.doubt(op, 0)
		op.DueAt = time.Time{}
	}
}

// Settle takes the outcome of an attempt. The error, if any, says why its evidence did not count.
func (t *Transition) Settle(attempt *Attempt, outcome Outcome) (err error) {
	unmoved := func() bool {
		op := &t.Operations[attempt.Operation]
		return op.Phase == attempt.phase && op.Step == attempt.step
	}
	if outcome.Verdict == Answered {
		own := attempt
		if !unmoved() {
			own = nil
		}
		err = t.apply(outcome.Evidence, own)
		t.decideOpening()
	}
	switch op := &t.Operations[attempt.Operation]; {
	case !unmoved():
	case !attempt.LookUp:
		t.sentInVain(op, outcome)
	case op.Phase == queued:
		t.lookedInVain(attempt.Operation, outcome)
	case op.Phase == pending && t.when.Now.Sub(op.Since) > longestPending:
		t.Parked = "the processor has not decided the " + string(op.Kind) + " in 30 days"
	}
	return err
}

// sentInVain handles a send that did not decide its operation.
func (t *Transition) sentInVain(op *Operation, outcome Outcome) {
	verdict := outcome.Verdict
	if op.Kind == Void && t.Stage == "" && !t.Held && (verdict == NotFound || verdict == Unsupported) {
		// Not found is not voided: from here on the payment is watched like any other that was given up.
		t.abandon()
	}
	switch {
	case verdict == NotExecuted:
		t.retryLater(op, outcome.RetryAfter)
	case op.Kind == Void && t.watching() && verdict != Unknown:
		tries := op.Tries
		op.nextStep(t.when.Now)
		op.Tries = tries
		t.retryLater(op, 0)
		t.endWatch(op)
	case verdict == Rejected && !op.InDoubt && op == t.opening():
		t.decline(Fact{Failure: outcome.Failure, StillPayable: t.ProcessorReference != ""})
	case verdict == Rejected && !op.InDoubt:
		t.failOperation(op, outcome.Failure)
	default:
		t.doubt(op, outcome.RetryAfter)
	}
}

// watching reports whether voids and look-ups are hunting for a request that may still be on its way.
func (t *Transition) watching() bool { return t.abandoned() && !t.Late }

// endWatch stops the hunt once the aftercare is over.
func (t *Transition) endWatch(void *Operation) {
	switch {
	case t.when.Now.Before(t.WatchUntil.Add(aftercare)):
	case t.Held:
		t.Parked = "a late hold could not be voided"
	default:
		void.enter(succeeded)
	}
}

func (t *Transition) doubt(op *Operation, wait time.Duration) {
	op.InDoubt = true
	t.retryLater(op, wait)
	if op == t.opening() && t.CancelOnTimeout {
		t.abandon()
	}
}

func (t *Transition) retryLater(op *Operation, atLeast time.Duration) {
	slowest := slowestRetry
	if op.Kind == Void && t.watching() && t.ended() && !t.Held {
		slowest = slowestAftercare
	}
	wait := backoff.Delay(op.Tries, firstRetry, slowest, binary.BigEndian.Uint64(t.Root[:]))
	op.Phase, op.DueAt = queued, t.when.Now.Add(max(wait, atLeast))
	op.Tries++
}

// lookedInVain handles a look-up that did not decide a queued operation.
func (t *Transition) lookedInVain(n int, outcome Outcome) {
	op := &t.Operations[n]
	lookFailed := outcome.Verdict == Unknown || outcome.Verdict == NotExecuted
	patient := op.Tries < triesOnLookUpAlone
	switch {
	case t.maySend(op) && (!lookFailed || !patient || op.Kind == Void):
		t.resend = n
	case patient && outcome.Verdict != Unsupported:
		t.retryLater(op, outcome.RetryAfter)
	default:
		t.Parked = "the " + string(op.Kind) + " can no longer be resent safely, and looking it up decides nothing"
	}
}

// maySend reports whether the processor is sure to recognise the step's key, should it have seen it before.
func (t *Transition) maySend(op *Operation) bool {
	rotated := op.InDoubt && t.when.KeysFollowSecret && op.Credential != t.when.Credential
	return !rotated && t.when.Now.Sub(op.Since) < t.when.KeyRetention/2
}

// head returns the operation whose turn it is, or -1. Operations go out one at a time.
func (p *Payment) head() int {
	if n := p.find(func(op *Operation) bool { return op.Phase == sending }); n >= 0 {
		return n
	}
	return p.find(func(op *Operation) bool { return op.Phase == queued })
}

func (t *Transition) plan() Plan {
	if t.openOperation(Charge, Authorize, Capture, Void, Refund) == nil {
		t.Parked = ""
	}
	n := t.head()
	op := t.at(n)
	switch {
	case op != nil && op.Phase == sending:
		return Plan{Leased: true}
	case t.Parked != "":
		return Plan{}
	case op == nil:
		return t.planWait()
	case t.when.Now.Before(op.DueAt):
		return Plan{WakeAt: t.noLaterThanWatchEnd(op.DueAt)}
	case t.when.NoCalls:
		return Plan{WakeAt: t.when.Now}
	case t.resend != n && (op.InDoubt || op.Kind == Void && t.watching() && op.Tries > 0):
		// Looking first keeps even a processor that forgets keys early from acting twice.
		return Plan{Attempt: t.attempt(n, true)}
	case !t.maySend(op):
		return t.giveUpUnsent(op)
	}
	op.Phase = sending
	if !op.InDoubt {
		op.Credential = t.when.Credential
	}
	return Plan{Attempt: t.attempt(n, false)}
}

// giveUpUnsent ends the retries of an operation that the processor never once accepted.
func (t *Transition) giveUpUnsent(op *Operation) Plan {
	if op != t.opening() {
		t.Parked = "the processor could not be reached for the " + string(op.Kind)
		return Plan{}
	}
	t.decline(Fact{Failure: &Failure{"processor_unavailable", "The processor could not be reached."}, StillPayable: t.ProcessorReference != ""})
	t.decideOpening()
	return t.plan()
}

// planWait schedules the polls and deadlines of a payment with nothing to send.
func (t *Transition) planWait() Plan {
	// Of several pending refunds each gets its turn.
	var waiting []int
	for n := range t.Operations {
		if t.Operations[n].Acknowledged() {
			waiting = append(waiting, n)
		}
	}
	if len(waiting) > 0 && t.poll && !t.when.NoCalls {
		return Plan{Attempt: t.attempt(waiting[t.when.Now.UnixMilli()%int64(len(waiting))], true)}
	}
	var wake time.Time
	if len(waiting) > 0 {
		op, slowest := &t.Operations[waiting[len(waiting)-1]], slowestPendingPoll
		if op.Phase == awaitingBuyer {
			slowest = slowestBuyerPoll
		}
		wake = t.when.Now.Add(min(max(t.when.Now.Sub(op.Since)/5, time.Second), slowest))
	}
	if t.expires() && (wake.IsZero() || t.ExpiresAt.Before(wake)) {
		wake = t.ExpiresAt
	}
	return Plan{WakeAt: t.noLaterThanWatchEnd(wake)}
}

func (t *Transition) noLaterThanWatchEnd(wake time.Time) time.Time {
	if t.Stage == "" && t.WatchUntil.After(t.when.Now) && t.WatchUntil.Before(wake) {
		return t.WatchUntil
	}
	return wake
}

func (t *Transition) attempt(n int, lookUp bool) *Attempt {
	op := &t.Operations[n]
	attempt := &Attempt{Operation: n, LookUp: lookUp, Call: t.Call(n), phase: op.Phase, step: op.Step}
	if lookUp && op.Kind == Void && t.watching() {
		attempt.Call = attempt.Call.Opening
	}
	return attempt
}
