package saga

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// mostWaiters bounds the requests that a saga answers when it ends.
const mostWaiters = 16

// Refusal is a request that the rules turn down.
type Refusal struct {
	Code   string
	Detail string
	// Busy marks a refusal that may not hold a moment later, and so must not be remembered.
	Busy bool
	Saga *Saga
}

func (r *Refusal) Error() string { return r.Detail }

func (t *Transition) invalidState(detail string) error {
	return &Refusal{Code: "invalid_state", Detail: detail, Saga: t.before}
}

// Await has a request answered when the saga ends.
func (t *Transition) Await(waiter Waiter) error {
	if len(t.Waiters) >= mostWaiters {
		return &Refusal{Code: "operation_in_progress", Detail: "Too many requests are waiting for this saga.", Busy: true, Saga: t.before}
	}
	t.Waiters = append(t.Waiters, waiter)
	return nil
}

// Cancel undoes a saga that has not passed its pivot. A pivot that is under way is resolved first, and if it has
// succeeded the saga completes after all.
func (t *Transition) Cancel() error {
	if t.Decided || t.Status() == Completed {
		return t.invalidState("The saga has passed its pivot, so it cannot be canceled.")
	}
	t.fail("canceled", "The saga was canceled.")
	t.poll = true
	return nil
}

// Retry lets a parked saga try again, or ends the wait of one that is between tries.
func (t *Transition) Retry() error {
	if t.Ended() {
		return t.invalidState("The saga is " + string(t.Status()) + ", so there is nothing to retry.")
	}
	if t.Parked != "" {
		t.Parked, t.Turn.Tries, t.Turn.Since = "", 0, t.when.Now
		t.Turn.Round++
	}
	t.Turn.DueAt, t.poll = time.Time{}, true
	return nil
}

// Resolution is an operator's word for the work that a saga is parked on.
type Resolution struct {
	// Step is the name of the step that the operator looked at.
	Step string
	// Succeeded says that the step or compensation has taken effect, perhaps by hand. Only a pivot can have failed.
	Succeeded bool
	// Result stands in for the step's reply.
	Result jsontext.Value
	Note   string
}

// Resolve takes an operator's word, and lets the saga go on.
func (t *Transition) Resolve(word Resolution) error {
	switch {
	case t.Parked == "":
		return t.invalidState("The saga is " + string(t.Status()) + "; only a parked one can be resolved.")
	case word.Step != t.step().Name:
		return t.invalidState("The saga is parked on the step " + t.step().Name + ", not on the one named.")
	case !word.Succeeded && !t.pivotInDoubt():
		return t.invalidState("This work must succeed: mend its cause and retry, or do it by hand and resolve it as succeeded.")
	case t.pivotInDoubt() && t.step().Type != HTTP:
		return t.invalidState("Only its payment can say how this pivot went: retry the saga.")
	}
	t.Parked, t.Turn.InDoubt = "", false
	attempt := Attempt{Compensation: t.Undoing, At: t.when.Now, Outcome: Done, Detail: "resolved by an operator"}
	if word.Succeeded {
		t.note(attempt)
		t.finishTurn(word.Result)
		return nil
	}
	attempt.Outcome = Refused
	t.note(attempt)
	t.fail("resolved_by_operator", "An operator found that the pivot had no effect.")
	return nil
}
