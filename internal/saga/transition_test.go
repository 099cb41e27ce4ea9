package saga

import (
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/payment"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "1000")
	m.Run()
}

// run is a saga with a clock, and participants that keep their contract.
type run struct {
	t    require.TestingT
	saga *Saga
	now  time.Time
	plan Plan
	// standing marks the steps whose effect is in place.
	standing []bool
	answers  int
}

func begin(t require.TestingT, words string, timeout time.Duration) *run {
	definition, err := Define(nil, steps(words))
	require.NoError(t, err)
	r := &run{t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), standing: make([]bool, len(definition.Steps))}
	r.saga = Open(id.Earliest(r.now), 1, payment.Root{1}, definition, timeout)
	r.move(func(t *Transition) { _ = t.Await(Waiter{}) })
	return r
}

// move commits a transition, through the saga's stored form.
func (r *run) move(change func(*Transition)) {
	before, _ := json.Marshal(r.saga.State)
	t := Begin(r.saga, Conditions{Now: r.now, GiveUpAfter: time.Second, ParkAfter: 3 * time.Second})
	change(t)
	result := t.Conclude()
	untouched, _ := json.Marshal(r.saga.State)
	after, err := json.Marshal(t.State)
	require.NoError(r.t, err)
	require.Equal(r.t, before, untouched, "a transition works on a copy")
	require.Equal(r.t, string(before) != string(after), result.Changed)
	r.saga, r.plan, r.answers = t.Saga, result.Plan, r.answers+len(result.Answered)
	r.saga.State = State{Version: t.Version}
	require.NoError(r.t, json.Unmarshal(after, &r.saga.State))
	r.saga.View()
}

func (r *run) settle(outcome Outcome) { r.move(func(t *Transition) { t.Settle(outcome) }) }

func (r *run) wake() {
	r.now = r.plan.WakeAt
	r.move((*Transition).Wake)
}

// call answers the planned call as a participant or a payment could.
func (r *run) call(verdict Verdict, takesEffect, crash bool) {
	call := *r.plan.Call
	step := r.saga.Steps[call.Step]
	if call.Undo {
		require.NotContains(r.t, r.standing[call.Step+1:], true, "later steps are undone first")
	}
	knowsItsPast := !call.Undo && (step.Kind == Pivot || step.Type != HTTP)
	switch {
	case verdict == Waiting && step.Type == HTTP:
		verdict = Unknown
	case knowsItsPast && r.standing[call.Step] && (verdict == Refused || verdict == NotSent && step.Type != HTTP):
		verdict = Done
	}
	if verdict == Done || takesEffect && (verdict == Unknown || verdict == Waiting) {
		r.standing[call.Step] = !call.Undo && step.Kind != ReadOnly
	}
	if crash {
		r.move((*Transition).Wake)
		return
	}
	r.settle(Outcome{Verdict: verdict})
}

func TestEverySagaEndsWhollyDoneOrWhollyUndone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		words := slices.Concat(
			rapid.SliceOfN(rapid.SampledFrom([]string{"undoable", "authorize", "url:read_only"}), 1, 3).Draw(t, "before"),
			rapid.SliceOfN(rapid.SampledFrom([]string{"url:pivot", "charge"}), 0, 1).Draw(t, "pivot"),
			rapid.SliceOfN(rapid.SampledFrom([]string{"url:retriable", "url:read_only"}), 0, 2).Draw(t, "after"))
		r := begin(t, strings.Join(words, " "), rapid.SampledFrom([]time.Duration{time.Hour, time.Second}).Draw(t, "timeout"))
		for trouble := rapid.IntRange(0, 40).Draw(t, "trouble"); !r.saga.Ended(); trouble-- {
			require.Greater(t, trouble, -30, "a saga ends once its participants are well")
			if trouble > 0 && rapid.IntRange(0, 30).Draw(t, "cancel") == 30 {
				planned := r.plan
				if r.move(func(t *Transition) { _ = t.Cancel() }); r.plan.Leased {
					r.plan = planned
				}
			}
			switch {
			case r.saga.Ended():
			case r.saga.Parked != "":
				r.move(func(transition *Transition) { require.NoError(t, transition.Retry()) })
			case r.plan.Call == nil:
				r.wake()
			case trouble <= 0:
				r.call(Done, true, false)
			default:
				r.now = r.now.Add(rapid.SampledFrom([]time.Duration{0, 2 * time.Second}).Draw(t, "lag"))
				r.call(rapid.SampledFrom([]Verdict{Done, Unknown, Done, Unknown, NotSent, Waiting, Refused}).Draw(t, "verdict"),
					rapid.Bool().Draw(t, "effect"), rapid.IntRange(0, 7).Draw(t, "crash") == 7)
			}
		}
		for n, step := range r.saga.Steps {
			require.Equal(t, r.saga.Status() == Completed && step.Kind != ReadOnly, r.standing[n], step.Name)
			require.Nil(t, r.saga.Progress[n].Instrument, "an ended saga keeps no payment method")
		}
		require.Equal(t, 1, r.answers)
	})
}

func TestAPivotThatWasNeverReachedIsGivenUp(t *testing.T) {
	r := begin(t, "url:pivot", time.Hour)
	for r.settle(Outcome{Verdict: NotSent}); !r.saga.Ended(); r.settle(Outcome{Verdict: NotSent}) {
		r.wake()
	}
	require.Equal(t, "step_unavailable", r.saga.Failure.Code)
}

func TestARetryThatIsNotAuthenticatedDoesNotResolveAPivot(t *testing.T) {
	r := begin(t, "url:pivot", time.Hour)
	r.settle(Outcome{Verdict: Unknown})
	r.wake()
	r.settle(Outcome{Verdict: Refused, HTTPStatus: 401})
	require.Equal(t, Running, r.saga.Status())
	r.wake()
	r.settle(Outcome{Verdict: Refused, HTTPStatus: 422})
	require.Equal(t, Compensated, r.saga.Status())
}

func TestRetryAfterIsHonouredWithinTheStepsTime(t *testing.T) {
	r := begin(t, "undoable", time.Hour)
	r.settle(Outcome{Verdict: Unknown, RetryAfter: 24 * time.Hour})
	require.Equal(t, r.now.Add(time.Second), r.plan.WakeAt)
}
