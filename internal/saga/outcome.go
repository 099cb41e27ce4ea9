package saga

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/payment"
)

const (
	// A dropped reply is usually settled before the client's 2 s are up. Before the pivot a buyer is waiting.
	firstRetry, slowestRetryForBuyer, slowestRetry = 100 * time.Millisecond, 5 * time.Second, time.Minute
	fastestPoll, slowestPoll                       = 250 * time.Millisecond, 30 * time.Second
	// fewestTries keeps one slow call, or a crash of ours, from using up all of a step's time.
	fewestTries = 3
	// mostAttemptsKept is above what a step makes before it is parked under the default settings.
	mostAttemptsKept = 200
)

// Verdict says how far a call got.
type Verdict string

// The verdicts on a call.
const (
	Done    Verdict = "done"
	Refused Verdict = "refused"
	// NotSent calls certainly had no effect, and may be tried again.
	NotSent Verdict = "not_sent"
	// Unknown calls may have had their effect, or may yet.
	Unknown Verdict = "unknown"
	// Waiting calls are under way: a payment waits for the buyer or the processor.
	Waiting Verdict = "waiting"
)

// The HTTP statuses that are not plain refusals.
const unauthorized, requestTimeout, conflict, tooManyRequests = 401, 408, 409, 429

// Judge reads a participant's reply.
func Judge(httpStatus int) Verdict {
	switch {
	case httpStatus/100 == 2:
		return Done
	case httpStatus/100 == 4 && !slices.Contains([]int{requestTimeout, conflict, tooManyRequests}, httpStatus):
		return Refused
	default:
		return Unknown
	}
}

// Outcome is what came of a call.
type Outcome struct {
	Verdict    Verdict
	HTTPStatus int
	// Code and Detail say why the call did not succeed.
	Code, Detail string
	RetryAfter   time.Duration
	Result       jsontext.Value
	// Payment and Action are set by payment steps.
	Payment id.ID
	Action  *payment.Action
}

// Wake starts a transition for whoever has taken the saga's lease. A call that is still marked as out has lost its
// owner, so its outcome is unknown.
func (t *Transition) Wake() {
	t.poll = true
	if t.Turn.Calling {
		t.record(Outcome{Verdict: Unknown, Detail: "Semel was interrupted during the call"})
		t.Turn.Calling, t.Turn.InDoubt = false, true
	}
}

// Settle takes the outcome of the planned call.
func (t *Transition) Settle(outcome Outcome) {
	turn := &t.Turn
	if turn.Waiting && outcome.Verdict == Unknown {
		return // Only a look at the payment has failed.
	}
	if outcome.HTTPStatus == unauthorized && t.step().Kind == Pivot && turn.InDoubt {
		// Whoever turned this call away has not looked for the earlier one.
		outcome.Verdict = Unknown
	}
	t.record(outcome)
	if !outcome.Payment.IsZero() {
		t.progress().Payment = outcome.Payment
	}
	if !reflect.DeepEqual(turn.Action, outcome.Action) {
		turn.Action = outcome.Action
	}
	turn.Calling, turn.Waiting = false, outcome.Verdict == Waiting
	switch {
	case outcome.Verdict == Unknown || outcome.Verdict == Waiting:
		turn.InDoubt = true
	case t.step().Type != HTTP, outcome.Verdict == Refused && t.step().Kind == Pivot:
		// Our own payments, and a pivot by its contract, answer for every earlier try too.
		turn.InDoubt = false
	}
	switch {
	case outcome.Verdict == Done:
		t.finishTurn(outcome.Result)
	case outcome.Verdict == Waiting:
	case outcome.Verdict == Refused && !t.Undoing && !t.Decided:
		t.fail(cmp.Or(outcome.Code, "step_refused"), outcome.Detail)
	default:
		t.tryAgain(outcome)
	}
}

// record completes the attempt in hand.
func (t *Transition) record(outcome Outcome) {
	attempts := slices.Clone(t.progress().Attempts)
	last := &attempts[len(attempts)-1]
	last.Outcome, last.HTTPStatus, last.Detail = outcome.Verdict, outcome.HTTPStatus, outcome.Detail
	t.progress().Attempts = attempts
}

// finishTurn moves on from a step or compensation that has succeeded.
func (t *Transition) finishTurn(result jsontext.Value) {
	if t.Undoing {
		t.progress().Status = Compensated
		t.Turn = Turn{Step: t.Turn.Step - 1}
		return
	}
	if t.step().Kind == Pivot {
		t.Decided, t.Failure = true, nil
	}
	t.progress().Status, t.progress().Result, t.progress().Instrument = Completed, result, nil
	t.Turn = Turn{Step: t.Turn.Step + 1}
}

// tryAgain schedules a retry, or stops trying: by turning back where that is safe, and otherwise by parking.
func (t *Transition) tryAgain(outcome Outcome) {
	turn, mustSucceed := &t.Turn, t.Undoing || t.Decided || t.pivotInDoubt()
	patience, slowest := t.when.GiveUpAfter, slowestRetryForBuyer
	switch {
	case mustSucceed && outcome.Verdict != Refused:
		patience, slowest = t.when.ParkAfter, slowestRetry
	case mustSucceed:
		// A refusal seldom passes by itself.
		patience = min(patience, t.when.ParkAfter)
	}
	wait := backoff.Delay(turn.Tries, firstRetry, slowest, binary.BigEndian.Uint64(t.Root[:]))
	turn.Tries++
	left := patience - t.when.Now.Sub(turn.Since)
	switch {
	case left > 0 || turn.Tries < fewestTries:
		turn.DueAt = t.when.Now.Add(max(wait, min(outcome.RetryAfter, left)))
	case !mustSucceed:
		t.fail(cmp.Or(outcome.Code, "step_unavailable"), fmt.Sprintf("Given up after %d tries: %s", turn.Tries, outcome.Detail))
	case t.Undoing:
		t.Parked = fmt.Sprintf("the compensation of %q has failed %d times: %s", t.step().Name, turn.Tries, outcome.Detail)
	case t.Decided:
		t.Parked = fmt.Sprintf("%q, after the pivot, has failed %d times: %s", t.step().Name, turn.Tries, outcome.Detail)
	default:
		t.Parked = fmt.Sprintf("the outcome of the pivot %q is unknown after %d tries: %s", t.step().Name, turn.Tries, outcome.Detail)
	}
}
