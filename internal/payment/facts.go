package payment

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/semel/semel/internal/ledger"
)

var (
	// ErrMismatch means that evidence is about another attempt, amount or currency. It settles nothing.
	ErrMismatch = errors.New("the evidence does not fit this payment")
	// ErrEarly means that evidence presumes a capture that we have not heard of yet.
	ErrEarly = errors.New("the evidence concerns a capture that is not known yet")
)

// Apply takes evidence that arrived by itself: from a webhook, a statement or an operator. Facts before one that
// does not fit stay applied.
func (t *Transition) Apply(evidence Evidence) error { return t.apply(evidence, nil) }

// apply takes evidence. own is the call that fetched it, if its operation has not moved since.
func (t *Transition) apply(evidence Evidence, own *Attempt) error {
	if evidence.Reference != "" && evidence.Reference != t.Reference() {
		return fmt.Errorf("%w: it names another attempt", ErrMismatch)
	}
	theirs := evidence.ProcessorReference
	renamed := theirs != "" && t.ProcessorReference != "" && theirs != t.ProcessorReference
	if renamed && (own == nil || own.LookUp || own.Operation != 0) {
		return fmt.Errorf("%w: it names %s at the processor, not %s", ErrMismatch, theirs, t.ProcessorReference)
	}
	for _, fact := range evidence.Facts {
		if err := t.applyFact(fact, own); err != nil {
			return err
		}
		t.ProcessorReference = cmp.Or(theirs, t.ProcessorReference)
	}
	return nil
}

func (t *Transition) applyFact(fact Fact, own *Attempt) error {
	switch fact.Kind {
	case FactPrepared, FactActionRequired, FactPending:
		t.progress(fact, own)
	case FactAuthorized:
		if fact.Captures && !t.Manual {
			return t.captured(fact, own)
		}
		return t.authorized(fact)
	case FactDeclined:
		t.decline(fact)
	case FactCapturePending:
		t.acknowledge(t.named(Capture, fact), fact)
	case FactCaptured:
		return t.captured(fact, own)
	case FactCaptureFailed:
		t.captureFailed(fact)
	case FactVoidPending:
		if !t.watching() {
			t.acknowledge(t.named(Void, fact), fact)
		}
	case FactVoided:
		t.voided()
	case FactVoidFailed:
		if void := t.at(t.named(Void, fact)); void != nil && void.Open() && !t.watching() {
			t.failOperation(void, fact.Failure)
		}
	case FactRefundPending, FactRefunded, FactRefundFailed:
		return t.refundFact(fact)
	case FactDisputeOpened, FactDisputeWon, FactDisputeLost:
		return t.disputeFact(fact)
	default:
		return fmt.Errorf("%w: unrecognised fact %q", ErrMismatch, fact.Kind)
	}
	return nil
}

// named finds the capture, void or refund that a fact is about, or returns -1.
func (t *Transition) named(kind Kind, fact Fact) int {
	n := t.find(func(op *Operation) bool {
		return op.Kind == kind && (fact.ID != "" && op.ID == fact.ID || fact.Operation != "" && op.OurName() == fact.Operation)
	})
	if n >= 0 || fact.Operation != "" || kind == Refund {
		return n
	}
	// Only one capture or void is open at a time.
	return t.find(func(op *Operation) bool { return op.Kind == kind && op.Open() })
}

func (t *Transition) acknowledge(n int, fact Fact) {
	if op := t.at(n); op != nil && op.Open() && op.Phase != pending {
		op.enter(pending)
		op.ID, t.Parked = cmp.Or(fact.ID, op.ID), ""
	}
}

// progress applies a fact that leaves the authorization undecided. Such facts carry no order, so the ones that
// could undo a later step count only from our own call.
func (t *Transition) progress(fact Fact, own *Attempt) {
	opening := t.opening()
	if t.Stage != "" || opening.Phase == following {
		return
	}
	asked := own != nil && own.Operation == 0
	switch fact.Kind {
	case FactPrepared:
		if asked && (!own.LookUp || opening.Step == 0 && opening.InDoubt) {
			opening.nextStep(t.when.Now)
		}
	case FactActionRequired:
		// While a step is in doubt, the action from before it says nothing new.
		stale := opening.InDoubt && reflect.DeepEqual(fact.Action, t.Action)
		if asked && fact.Action != nil && opening.Phase != awaitingBuyer && (!own.LookUp || !stale) {
			opening.enter(awaitingBuyer)
			t.Action, t.ExpiresAt, t.Parked = fact.Action, t.when.Now.Add(t.when.ActionLifetime), ""
		}
	default:
		t.acknowledge(0, Fact{})
		t.withdrawOwnVoid()
	}
}

// withdrawOwnVoid drops a void that we queued for a decline or an expiry and have not sent: the buyer has paid.
func (t *Transition) withdrawOwnVoid() {
	void := t.openOperation(Void)
	if void != nil && void.Phase == queued && !void.InDoubt && void.Cause != "" && !t.abandoned() && t.Stage == "" {
		void.fail(nil)
		t.Parked = ""
	}
}

func (t *Transition) authorized(fact Fact) error {
	switch {
	case fact.Money != t.Money:
		return fmt.Errorf("%w: %s was authorized, not %s", ErrMismatch, fact.Money, t.Money)
	case t.Held || t.Voided || t.Returned || t.Captured > 0:
		return nil
	case !t.Manual && !t.abandoned() && !t.ended():
		t.progress(Fact{Kind: FactPending}, nil)
		return nil
	}
	t.Held, t.Parked, t.ExpiresAt = true, "", fact.ExpiresAt
	if fact.ExpiresAt.IsZero() {
		t.ExpiresAt = t.when.Now.Add(t.when.HoldLifetime)
	}
	t.post(ledger.Hold, t.Money.Amount, 0)
	t.withdrawOwnVoid()
	if t.abandoned() || t.ended() {
		t.Announce("payment.late_success")
		if void := t.openOperation(Void); void != nil {
			void.DueAt = time.Time{}
		}
	}
	return nil
}

func (t *Transition) decline(fact Fact) {
	if t.Stage != "" || t.Held || t.Late {
		return
	}
	failure := cmp.Or(fact.Failure, &Failure{"declined", "The processor declined the payment."})
	switch {
	case t.abandoned() && !fact.StillPayable:
		t.closeVoid(succeeded)
		t.endAbandoned()
	case t.abandoned():
	case fact.StillPayable:
		// A decline from an earlier try in the browser must not void a debit that is under way.
		if t.opening().Phase != following && t.find(func(op *Operation) bool { return op.Cause == causeDeclined }) < 0 {
			t.opening().enter(following)
			t.Failure, t.Parked = failure, ""
			t.ensureVoid(causeDeclined)
		}
	default:
		t.closeVoid(succeeded)
		t.end(StatusFailed, failure)
		t.Parked = ""
	}
}

func (t *Transition) closeVoid(phase Phase) {
	if void := t.openOperation(Void); void != nil {
		void.enter(phase)
		t.Parked = ""
	}
}

func (t *Transition) releaseHold() {
	if t.Held {
		t.Held, t.ExpiresAt = false, time.Time{}
		t.post(ledger.HoldReleased, t.Money.Amount, 0)
	}
}

func (t *Transition) voided() {
	if t.Captured > 0 {
		return
	}
	void := t.openOperation(Void)
	switch {
	case void != nil && void.Cause == causeDeclined:
		t.end(StatusFailed, nil)
	case void != nil && void.Cause == causeAbandoned:
		t.endAbandoned()
	case void != nil && void.Cause == causeExpired:
		t.end(StatusCanceled, &Failure{"expired", "The payment was not completed in time."})
	case void != nil:
		t.end(StatusCanceled, nil)
	default:
		t.end(StatusCanceled, &Failure{"canceled_at_processor", "The payment lapsed or was canceled at the processor."})
	}
	t.closeVoid(succeeded)
	if capture := t.openOperation(Capture); capture != nil {
		capture.fail(t.Failure)
	}
	t.releaseHold()
	t.Voided, t.Parked = true, ""
}

func (t *Transition) captured(fact Fact, own *Attempt) error {
	n, amount := t.named(Capture, fact), fact.Money.Amount
	capture := t.at(n)
	replied := own != nil && !own.LookUp && own.Operation == n
	switch {
	case fact.Money.Currency != t.Money.Currency || amount <= 0 || amount > t.Money.Amount,
		!t.Manual && amount != t.Money.Amount,
		t.Captured > 0 && amount != t.Captured,
		replied && amount != capture.Amount:
		return fmt.Errorf("%w: %s was captured", ErrMismatch, fact.Money)
	case t.Captured > 0 || t.Returned || capture != nil && capture.Refused,
		// The void of an abandoned charge may have cancelled the very capture that this late news is about.
		t.Voided && t.abandoned():
		return nil
	}
	t.releaseHold()
	t.Captured, t.Late, t.Parked, t.ExpiresAt = amount, t.abandoned() || t.ended(), "", time.Time{}
	t.post(ledger.Capture, amount, max(n, 0))
	if capture != nil && capture.Amount == amount {
		capture.enter(succeeded)
		capture.ID, capture.Failure = cmp.Or(fact.ID, capture.ID), nil
	} else if !t.Manual && fact.ID != t.ProcessorReference {
		t.opening().ID = fact.ID
	}
	if other := t.openOperation(Capture); other != nil {
		other.fail(&Failure{"captured_elsewhere", "Another capture was made at the processor."})
	}
	if !t.Late {
		t.Stage, t.Failure = StatusCaptured, nil
		t.closeVoid(failed)
		return nil
	}
	t.Announce("payment.late_success")
	if void := t.openOperation(Void); void != nil && void.Cause == "" {
		// A client's cancel is done when the refund is.
		void.enter(following)
	} else {
		t.closeVoid(failed)
	}
	return nil
}

func (t *Transition) captureFailed(fact Fact) {
	n := t.named(Capture, fact)
	capture := t.at(n)
	failure := cmp.Or(fact.Failure, &Failure{"capture_failed", "The processor could not collect the payment."})
	if capture != nil && capture.Phase != succeeded {
		capture.fail(failure)
		capture.Refused, t.Parked = true, ""
		return
	}
	if fact.Money.Amount == 0 || t.Returned || t.Manual && t.Captured == 0 {
		return
	}
	if t.Captured > 0 {
		t.post(ledger.CaptureReturned, t.Captured, max(n, 0))
	}
	t.releaseHold()
	t.closeVoid(succeeded)
	t.Returned, t.Parked = true, ""
	t.end(StatusFailed, failure)
	for i := range t.Operations {
		if op := &t.Operations[i]; op.Kind == Refund && op.Phase == queued && !op.InDoubt {
			op.fail(failure)
		}
	}
}

// failOperation records that a capture, void or refund certainly had no effect.
func (t *Transition) failOperation(op *Operation, failure *Failure) {
	failure = cmp.Or(failure, &Failure{"refused", "The processor refused the " + string(op.Kind) + "."})
	underWay := t.Stage == "" && (t.Held || t.opening().Phase == pending)
	if op.Cause == "" && t.opening().Phase != following || op.Cause == causeOutside || op.Kind == Void && underWay {
		op.fail(failure)
		t.Parked = ""
		return
	}
	// This void or refund is the only way out for the payment, so it cannot just end.
	op.nextStep(t.when.Now)
	op.ID = ""
	t.Parked = fmt.Sprintf("the processor refused our %s: %s", op.Kind, failure.Code)
}
