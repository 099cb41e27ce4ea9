// Package saga holds the rules of a saga's life. They do no I/O and read no clock: a Transition takes a call's
// outcome or an operator's word, and says what to commit and which step to call next.
package saga

import (
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/payment"
)

// Status is where a saga or one of its steps stands, as users see it.
type Status string

// The statuses of a saga, which its steps share.
const (
	Running        Status = "running"
	RequiresAction Status = "requires_action"
	Compensating   Status = "compensating"
	Completed      Status = "completed"
	Compensated    Status = "compensated"
	Parked         Status = "parked"
)

// The further statuses of a step.
const (
	Pending Status = "pending"
	// Failed steps have certainly left nothing behind.
	Failed Status = "failed"
	// InDoubt steps were given up, and may have taken effect.
	InDoubt Status = "unknown"
)

// Saga is one run of a definition.
type Saga struct {
	ID       id.ID
	Merchant int32
	// Root is the hash of the request. Every key that a participant or a processor sees is derived from it.
	Root payment.Root
	*Definition
	State
}

// State is what has happened. Its JSON form is stored, so names may be added but not changed.
type State struct {
	// Version counts commits, and Sequence events.
	Version  int32      `json:"-"`
	Sequence int32      `json:"sequence,omitzero"`
	Deadline time.Time  `json:"deadline"`
	Progress []Progress `json:"progress"`
	Turn     Turn       `json:"turn"`
	// Decided is true from the pivot's success, or the first call of a retriable step: nothing will be undone.
	Decided bool `json:"decided,omitzero"`
	// Failure is why the saga must stop. Undoing follows at once, unless a pivot has to be resolved first.
	Failure *Failure  `json:"failure,omitzero"`
	Undoing bool      `json:"undoing,omitzero"`
	Parked  string    `json:"parked,omitzero"`
	EndedAt time.Time `json:"ended_at,omitzero"`
	Waiters []Waiter  `json:"waiters,omitempty"`
}

// Turn is the work in hand: one step, or its compensation.
type Turn struct {
	Step int `json:"step"`
	// Calling is true from the commit before a call to the commit of its outcome.
	Calling bool `json:"calling,omitzero"`
	// Waiting is true while a payment has the work and has not decided it.
	Waiting bool            `json:"waiting,omitzero"`
	Action  *payment.Action `json:"action,omitzero"`
	// InDoubt is true when some call may have taken effect.
	InDoubt bool      `json:"in_doubt,omitzero"`
	Tries   int       `json:"tries,omitzero"`
	Since   time.Time `json:"since,omitzero"`
	DueAt   time.Time `json:"due_at,omitzero"`
	// Round counts an operator's retries, each of which asks anew for a capture, void or refund that was refused.
	Round int `json:"round,omitzero"`
}

// Progress is what has become of one step.
type Progress struct {
	// Status is empty for a step that has not ended.
	Status   Status         `json:"status,omitzero"`
	Payment  id.ID          `json:"payment,omitzero"`
	Result   jsontext.Value `json:"result,omitzero"`
	Attempts []Attempt      `json:"attempts,omitempty"`
	// Instrument is kept only while the step may still have to make its payment.
	Instrument *payment.Instrument `json:"instrument,omitzero"`
}

// Attempt is one call.
type Attempt struct {
	Compensation bool      `json:"compensation,omitzero" doc:"True for a call that undoes the step."`
	At           time.Time `json:"at"`
	Outcome      Verdict   `json:"outcome" enum:"waiting,done,refused,not_sent,unknown"`
	HTTPStatus   int       `json:"http_status,omitzero"`
	Detail       string    `json:"detail,omitzero"`
}

// Failure says why a saga did not complete.
type Failure struct {
	Step    string `json:"step,omitzero" doc:"The step that failed, or whose turn it was."`
	Code    string `json:"code" example:"out_of_stock" doc:"The participant's or the processor's code, or step_refused, step_unavailable, deadline_exceeded, canceled, resolved_by_operator, order_already_paid or order_in_progress."`
	Message string `json:"message"`
}

// Waiter is a request that is answered when the saga ends.
type Waiter struct {
	Ticket payment.Ticket `json:"ticket"`
	// Canceler is false for the request that made the saga.
	Canceler bool `json:"canceler,omitzero"`
}

// Open returns a new saga, whose first transition calls its first step.
func Open(sagaID id.ID, merchant int32, root payment.Root, definition *Definition, timeout time.Duration) *Saga {
	state := State{Deadline: sagaID.Time().Add(timeout), Progress: make([]Progress, len(definition.Steps))}
	for n, step := range definition.Steps {
		if step.Order != nil {
			state.Progress[n].Instrument = &step.Order.Instrument
		}
	}
	return &Saga{ID: sagaID, Merchant: merchant, Root: root, Definition: definition, State: state}
}

// Ended reports whether the saga is wholly done or wholly undone. It never changes again.
func (s *Saga) Ended() bool { return !s.EndedAt.IsZero() }

// Status derives the public status.
func (s *Saga) Status() Status {
	switch {
	case s.Ended() && s.Undoing:
		return Compensated
	case s.Ended():
		return Completed
	case s.Parked != "":
		return Parked
	case s.Undoing:
		return Compensating
	case s.Turn.Action != nil && s.Failure == nil:
		return RequiresAction
	default:
		return Running
	}
}

// Origin is the root of a call's keys, the same on every try.
func (s *Saga) Origin(call Call) payment.Root {
	label := "run/"
	if call.Undo {
		label = "undo/"
	}
	label += strconv.Itoa(call.Step)
	// A participant's key never changes, and neither does a new payment's.
	if step := &s.Steps[call.Step]; s.Turn.Round > 0 && (step.Type == Capture || step.Type != HTTP && call.Undo) {
		label += "/" + strconv.Itoa(s.Turn.Round)
	}
	return s.Root.Derive(label)
}

// PaymentStep returns the step that makes the payment which step n is about.
func (s *Saga) PaymentStep(n int) int {
	if s.Steps[n].Type == Capture {
		return s.Index(s.Steps[n].Captures)
	}
	return n
}

// Results are the finished steps' results by name. They stay the same while a call is retried.
func (s *Saga) Results() map[string]jsontext.Value {
	results := map[string]jsontext.Value{}
	for n := range s.Progress {
		if result := s.Progress[n].Result; result != nil {
			results[s.Steps[n].Name] = result
		}
	}
	return results
}

// needsUndo reports whether step n has left, or may have left, something that its compensation removes.
func (s *Saga) needsUndo(n int) bool {
	status := s.Progress[n].Status
	begun := status == "" && n == s.Turn.Step && (s.Turn.Calling || s.Turn.InDoubt)
	return s.Steps[n].Kind == Compensable && (status == Completed || status == InDoubt || begun)
}

func (s *Saga) clone() *Saga {
	clone := *s
	clone.Progress, clone.Waiters = slices.Clone(s.Progress), slices.Clone(s.Waiters)
	return &clone
}
