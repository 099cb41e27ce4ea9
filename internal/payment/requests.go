package payment

import (
	"errors"
	"fmt"
	"time"
)

// Limits that keep a payment's row, and the work of changing it, bounded.
const (
	MaxOperations = 1000
	MaxAttempts   = 1000
)

// Refusal is a request that the rules turn down.
type Refusal struct {
	Code   string
	Detail string
	// Busy marks a refusal that may not hold a moment later, and so must not be remembered.
	Busy bool
	// Payment is the one that stands in the way.
	Payment *Payment
}

func (r *Refusal) Error() string { return r.Detail }

// ErrNothingToResolve means that the operation which an operator looked at is decided already.
var ErrNothingToResolve = errors.New("nothing to resolve: the operation is decided")

// NextAttempt decides whether an order whose payments are earlier may have another, and returns its number.
func NextAttempt(earlier []*Payment) (int16, error) {
	for _, p := range earlier {
		switch status := p.Status(); status {
		case StatusAuthorized, StatusCaptured:
			return 0, &Refusal{Code: "order_already_paid", Detail: "This order already has a payment that is " + string(status) + ".", Payment: p}
		case StatusFailed, StatusCanceled:
		default:
			return 0, &Refusal{Code: "order_in_progress", Detail: "Another payment for this order is not decided yet.", Busy: true, Payment: p}
		}
	}
	if len(earlier) >= MaxAttempts {
		return 0, &Refusal{Code: "invalid_state", Detail: fmt.Sprintf("An order may have at most %d attempts.", MaxAttempts)}
	}
	return int16(len(earlier) + 1), nil
}

// Open returns a new payment, whose first transition sends its opening operation.
func Open(terms Terms, instrument Instrument, ticket Ticket) *Payment {
	opening := Operation{Kind: Charge, Phase: queued, Ticket: ticket, Since: terms.ID.Time()}
	if terms.Manual {
		opening.Kind = Authorize
	}
	return &Payment{Terms: terms, State: State{Operations: []Operation{opening}}, Secrets: Secrets{Instrument: instrument}}
}

// Confirm passes on what the buyer chose or the browser brought back. With neither, it asks the processor
// whether the buyer has finished. Like Capture, Cancel and Refund it returns the operation's number.
func (t *Transition) Confirm(request Request, brought Instrument) (int, error) {
	status := t.Status()
	if status == StatusRequiresAction {
		if brought.Method == "" && brought.Details == nil {
			t.poll = true
		} else {
			t.Instrument.Details = brought.Details
			if brought.Method != "" {
				t.Instrument.Method, t.Instrument.Chosen = brought.Method, true
			}
			t.opening().nextStep(t.when.Now)
		}
	} else if brought.Method != "" && t.Stage != "" {
		return 0, t.invalidState("confirmed")
	} else if brought.Method != "" {
		return 0, t.busy()
	}
	// Otherwise a webhook or a poll was quicker than the browser, and the answer is the payment's own.
	n, err := t.accept(request, Confirm, 0)
	if err == nil {
		t.Operations[n].enter(following)
		if !t.opening().Open() {
			t.Operations[n].enter(t.opening().Phase)
		}
	}
	return n, err
}

// Capture takes amount of a hold, or all of it for 0, and releases the rest.
func (t *Transition) Capture(request Request, amount int64) (int, error) {
	switch status := t.Status(); {
	case t.Manual && (status == StatusProcessing || status == StatusUnknown):
		return 0, t.busy()
	case status != StatusAuthorized:
		return 0, t.invalidState("captured")
	case amount > t.Money.Amount:
		return 0, t.exceeds(t.Money.Amount, "capture")
	case amount == 0:
		amount = t.Money.Amount
	}
	return t.accept(request, Capture, amount)
}

// Cancel releases a hold, or gives up a payment that is not decided.
func (t *Transition) Cancel(request Request) (int, error) {
	opening := *t.opening()
	switch {
	case t.Stage != "" && t.Stage != StatusAuthorized:
		return 0, t.invalidState("canceled")
	case t.abandoned() || t.openOperation(Capture, Void) != nil || opening.Phase == sending && !opening.InDoubt:
		return 0, t.busy()
	}
	n, err := t.accept(request, Void, t.Money.Amount)
	switch {
	case err != nil:
	case opening.InDoubt:
		t.abandon()
	case opening.Phase == queued && opening.Step == 0:
		// The processor has never heard of it.
		t.Operations[n].enter(succeeded)
		t.end(StatusCanceled, nil)
	case opening.Phase == queued:
		t.opening().enter(following)
	}
	return n, err
}

// Refund returns amount to the buyer, or all that is left for 0. Refunds queue behind each other.
func (t *Transition) Refund(request Request, amount int64) (int, error) {
	left := t.Refundable()
	switch status := t.Status(); {
	case status == StatusProcessing || status == StatusUnknown:
		return 0, t.busy()
	case status != StatusCaptured:
		return 0, t.invalidState("refunded")
	case amount > left || left == 0:
		return 0, t.exceeds(left, "refund")
	case amount == 0:
		amount = left
	}
	return t.accept(request, Refund, amount)
}

func (t *Transition) accept(request Request, kind Kind, amount int64) (int, error) {
	if len(t.Operations) >= MaxOperations {
		return 0, t.refuse("invalid_state", fmt.Sprintf("A payment may have at most %d operations.", MaxOperations))
	}
	return t.add(Operation{Kind: kind, Root: request.Root, Ticket: request.Ticket, Amount: amount}), nil
}

func (t *Transition) refuse(code, detail string) *Refusal {
	return &Refusal{Code: code, Detail: detail, Payment: t.before}
}

func (t *Transition) invalidState(verb string) error {
	return t.refuse("invalid_state", fmt.Sprintf("A payment that is %s cannot be %s.", t.Status(), verb))
}

func (t *Transition) exceeds(left int64, verb string) error {
	return t.refuse("amount_exceeds_remaining", fmt.Sprintf("%s is left to %s.", t.amount(left), verb))
}

func (t *Transition) busy() error {
	refusal := t.refuse("operation_in_progress", "Another operation on this payment is not decided yet.")
	refusal.Busy = true
	return refusal
}

// Await hands an undecided operation that has no caller to one whose request turns out to be the same.
func (t *Transition) Await(n int, ticket Ticket) { t.Operations[n].Ticket = ticket }

// Recheck ends the wait for a retry, and lets a parked payment try again.
func (t *Transition) Recheck() {
	t.Parked = ""
	if op := t.at(t.head()); op != nil && op.Phase == queued {
		op.DueAt = time.Time{}
		if !op.InDoubt {
			// Nothing was ever executed under this key, so its retention has not begun.
			op.Since, op.Tries = t.when.Now, 0
		}
	}
}

// Resolve takes an operator's word, from the processor's dashboard or support, for the outcome of the undecided
// operation. It enters as evidence like any other. reference is the processor's name for what succeeded.
func (t *Transition) Resolve(n int, success bool, reference string) error {
	if n < 0 || n != t.Undecided() {
		return ErrNothingToResolve
	}
	op, call := &t.Operations[n], t.Call(n)
	failure := &Failure{"resolved_by_operator", "An operator found that this had no effect."}
	t.Parked = ""
	switch {
	case success:
		kind := map[Kind]FactKind{Charge: FactCaptured, Authorize: FactAuthorized, Capture: FactCaptured, Void: FactVoided, Refund: FactRefunded}[op.Kind]
		evidence := Evidence{ProcessorReference: reference, Facts: []Fact{{Kind: kind, Money: call.Money}}}
		if n > 0 {
			evidence.ProcessorReference, evidence.Facts[0].ID, evidence.Facts[0].Operation = "", reference, op.OurName()
		} else if reference == "" && t.ProcessorReference == "" {
			return errors.New("give the processor's reference for the payment: refunds need it")
		}
		return t.Apply(evidence)
	case n == 0:
		// Nothing may be payable before the order is free for a new attempt.
		t.decline(Fact{Failure: failure, StillPayable: t.ProcessorReference != ""})
	case op.Cause != "" && op.Cause != causeOutside:
		// The money is still there, so our own void or refund must go out again.
		op.nextStep(t.when.Now)
	default:
		t.failOperation(op, failure)
	}
	return nil
}

// Undecided returns the operation that an operator's word would be about, or -1.
func (p *Payment) Undecided() int {
	if n := p.head(); n >= 0 {
		return n
	}
	return p.find((*Operation).Acknowledged)
}
