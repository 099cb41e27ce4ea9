package saga

import (
	"reflect"
	"slices"
	"time"
)

// Conditions are what the rules are told of the world.
type Conditions struct {
	Now time.Time
	// GiveUpAfter is how long a step is tried while the saga can still be undone.
	GiveUpAfter time.Duration
	// ParkAfter is how long work that must succeed is tried before an operator is called.
	ParkAfter time.Duration
	// NoCalls leaves whatever is due to the outbox.
	NoCalls bool
}

// Transition is the one door through which a saga changes. Begin one, call its methods, then Conclude.
// It works on a copy, so a saga that has been loaded or committed never changes.
type Transition struct {
	*Saga
	when   Conditions
	before *Saga
	// poll asks for a look at the payment that the saga waits for.
	poll bool
}

// Call is a step or a compensation to carry out.
type Call struct {
	Step int
	Undo bool
	// Stop is set when a pivot must only be resolved: its payment is not to be started, nor left to the buyer.
	Stop bool
}

// Plan says what happens next. With none of its fields set the saga has ended, or is parked.
type Plan struct {
	// Call is to be made as soon as the transition is committed, under a lease.
	Call *Call
	// Leased is true when an earlier call is still out, and its lease must be left alone.
	Leased bool
	// WakeAt is when the outbox must call Wake.
	WakeAt time.Time
}

// Result is what a transition asks of the store and the outbox.
type Result struct {
	// Changed is false when there is nothing to store.
	Changed bool
	// Announce is true when the status has changed.
	Announce bool
	// Answered are the requests that the saga's end answers.
	Answered []Waiter
	Plan
}

// Begin starts a transition of s.
func Begin(s *Saga, when Conditions) *Transition {
	return &Transition{Saga: s.clone(), when: when, before: s}
}

// Conclude draws the consequences of what the transition was told.
func (t *Transition) Conclude() Result {
	result := Result{Plan: t.plan()}
	if t.Ended() {
		result.Answered, t.Waiters = t.Waiters, nil
	}
	if result.Announce = t.Status() != t.before.Status(); result.Announce {
		t.Sequence++
	}
	if result.Changed = t.Version == 0 || t.Turn != t.before.Turn || !reflect.DeepEqual(t.State, t.before.State); result.Changed {
		t.Version++
	}
	return result
}

func (t *Transition) step() *Step { return &t.Steps[t.Turn.Step] }

func (t *Transition) progress() *Progress { return &t.Progress[t.Turn.Step] }

// stoppable reports whether the deadline still applies.
func (t *Transition) stoppable() bool { return !t.Decided && t.Failure == nil }

// pivotInDoubt reports whether the saga's direction hangs on a call whose outcome is not known.
func (t *Transition) pivotInDoubt() bool {
	return !t.Undoing && t.Turn.Step < len(t.Steps) && t.step().Kind == Pivot && (t.Turn.InDoubt || t.Turn.Calling)
}

func (t *Transition) plan() Plan {
	switch {
	case t.Ended() || t.Parked != "":
		return Plan{}
	case t.Turn.Calling:
		return Plan{Leased: true}
	}
	if t.stoppable() && t.Turn.Step < len(t.Steps) && !t.when.Now.Before(t.Deadline) {
		t.fail("deadline_exceeded", "The saga did not reach its pivot by its deadline.")
	}
	if t.Failure != nil && !t.Undoing && !t.pivotInDoubt() {
		t.turnBack()
	}
	for t.Undoing && t.Turn.Step >= 0 && !t.needsUndo(t.Turn.Step) {
		t.Turn = Turn{Step: t.Turn.Step - 1}
	}
	if t.Turn.Step < 0 || t.Turn.Step == len(t.Steps) {
		t.EndedAt = t.when.Now
		return Plan{}
	}
	return t.planTurn()
}

func (t *Transition) planTurn() Plan {
	now, due := t.when.Now, t.Turn.DueAt
	if t.Turn.Waiting && !t.poll {
		// The payment's events wake the saga, so this is only in case one is missed.
		due = now.Add(min(max(now.Sub(t.Turn.Since)/5, fastestPoll), slowestPoll))
	}
	switch {
	case now.Before(due) && t.stoppable() && t.Deadline.Before(due):
		return Plan{WakeAt: t.Deadline}
	case now.Before(due):
		return Plan{WakeAt: due}
	case t.when.NoCalls:
		return Plan{WakeAt: now}
	}
	if !t.Turn.Waiting {
		if t.Turn.Since.IsZero() {
			t.Turn.Since = now
		}
		t.Turn.Calling, t.Turn.DueAt = true, time.Time{}
		t.Decided = t.Decided || t.step().Kind == Retriable
		t.note(Attempt{Compensation: t.Undoing, At: now, Outcome: Waiting})
	}
	return Plan{Call: &Call{Step: t.Turn.Step, Undo: t.Undoing, Stop: !t.Undoing && t.Failure != nil}}
}

// fail records the first reason to stop.
func (t *Transition) fail(code, message string) {
	if t.Failure == nil {
		t.Failure = &Failure{Code: code, Message: message}
		if t.Turn.Step < len(t.Steps) {
			t.Failure.Step = t.step().Name
		}
	}
}

// turnBack gives up the step in hand, and starts to undo from there.
func (t *Transition) turnBack() {
	switch {
	case t.Turn.InDoubt:
		t.progress().Status = InDoubt
	case !t.Turn.Since.IsZero():
		t.progress().Status = Failed
	}
	for n := range t.Progress {
		t.Progress[n].Instrument = nil
	}
	t.Undoing, t.Turn = true, Turn{Step: min(t.Turn.Step, len(t.Steps)-1)}
}

// note adds an attempt. Past the limit the oldest but the first makes room.
func (t *Transition) note(attempt Attempt) {
	attempts := slices.Clone(t.progress().Attempts)
	if len(attempts) >= mostAttemptsKept {
		attempts = slices.Delete(attempts, 1, 2)
	}
	t.progress().Attempts = append(attempts, attempt)
}
