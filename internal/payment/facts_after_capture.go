package payment

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/semel/semel/internal/ledger"
)

// presumeCapture infers the capture that a refund or dispute must have followed.
func (t *Transition) presumeCapture(fact Fact) error {
	if fact.Money.Currency != t.Money.Currency || fact.Money.Amount <= 0 {
		return fmt.Errorf("%w: %s of %s", ErrMismatch, fact.Kind, fact.Money)
	}
	if t.Captured > 0 {
		return nil
	}
	whole := Fact{Money: t.Money}
	if capture := t.openOperation(Capture); capture != nil {
		whole.Money.Amount = capture.Amount
	} else if t.Manual {
		return ErrEarly
	}
	if err := t.captured(whole, nil); err != nil || t.Captured > 0 {
		return err
	}
	return fmt.Errorf("%w: nothing was captured", ErrMismatch)
}

func (t *Transition) refundFact(fact Fact) error {
	n := t.named(Refund, fact)
	if n >= 0 && fact.Kind != FactRefunded && fact.Money.Amount == 0 {
		fact.Money = t.amount(t.Operations[n].Amount)
	}
	if err := t.presumeCapture(fact); err != nil {
		return err
	}
	switch {
	case n >= 0 && t.Operations[n].Amount != fact.Money.Amount, n < 0 && fact.ID == "":
		return fmt.Errorf("%w: a refund of %s", ErrMismatch, fact.Money)
	case n >= 0 && t.Operations[n].Refused, n >= 0 && t.Operations[n].Phase == succeeded && fact.Kind != FactRefundFailed:
		return nil
	case fact.Kind == FactRefunded && t.Refunded()+fact.Money.Amount > t.Captured:
		// An earlier refund must have failed, and that news is still on its way.
		return fmt.Errorf("%w: refunds would exceed the capture", ErrEarly)
	case n < 0:
		n = t.addOwn(Refund, fact.Money.Amount, causeOutside)
		t.Operations[n].Name = fact.Operation
	}
	refund := &t.Operations[n]
	refund.ID = cmp.Or(fact.ID, refund.ID)
	switch {
	case fact.Kind == FactRefundPending:
		t.acknowledge(n, fact)
	case fact.Kind == FactRefunded:
		refund.enter(succeeded)
		refund.Failure, t.Parked = nil, ""
		t.post(ledger.Refund, refund.Amount, n)
	default:
		if refund.Phase == succeeded {
			t.post(ledger.RefundReturned, refund.Amount, n)
		}
		refund.fail(cmp.Or(fact.Failure, &Failure{"refund_failed", "The processor could not make the refund."}))
		refund.Refused, t.Parked = true, ""
		if refund.Cause == causeLate {
			// A new reversal is queued, but must not loop by itself.
			t.Parked = "the refund of a late charge failed: " + refund.Failure.Code
		}
	}
	return nil
}

func (t *Transition) disputeFact(fact Fact) error {
	if err := t.presumeCapture(fact); err != nil {
		return err
	}
	n := slices.IndexFunc(t.Disputes, func(d Dispute) bool { return d.ID == fact.ID })
	if n < 0 {
		n = len(t.Disputes)
		t.Disputes = append(t.Disputes, Dispute{ID: fact.ID, Amount: fact.Money.Amount})
		t.moveDispute(n, disputeOpened, ledger.DisputeOpened)
	}
	switch status := t.Disputes[n].Status; {
	case fact.Kind == FactDisputeWon && status == disputeOpened:
		t.moveDispute(n, disputeWon, ledger.DisputeWon)
	case fact.Kind == FactDisputeLost && status == disputeWon:
		// A second chargeback withdraws the funds again, and is final.
		t.post(ledger.DisputeOpened, t.Disputes[n].Amount, n)
		fallthrough
	case fact.Kind == FactDisputeLost && status == disputeOpened:
		t.moveDispute(n, disputeLost, ledger.DisputeLost)
	}
	return nil
}

func (t *Transition) moveDispute(n int, status string, kind ledger.Kind) {
	t.Disputes[n].Status = status
	t.post(kind, t.Disputes[n].Amount, n)
	t.events = append(t.events, Event{"dispute." + status, n})
}
