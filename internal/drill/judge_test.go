package drill

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel/semel/internal/money"
	"github.com/semel/semel/internal/sandbox"
)

func movement(kind sandbox.MovementKind, theirs string, amount int64) sandbox.Movement {
	return sandbox.Movement{Kind: kind, ID: "re", PaymentID: theirs, Reference: "ref-" + theirs, Money: money.Money{Amount: amount}}
}

func charge(theirs string) []sandbox.Movement {
	return []sandbox.Movement{movement(sandbox.MoveAuthorize, theirs, 1000), movement(sandbox.MoveCapture, theirs, 1000)}
}

// sound is an order of 1000 that was paid, and refunded by 300.
func sound() *evidence {
	paid := object{ID: "pay_1", OrderID: "o", Status: "captured", Amount: 1000, AmountCaptured: 1000, ProcessorReference: "a"}
	refund := object{ID: "ref_1", PaymentID: "pay_1", Status: "succeeded", Amount: 300, ProcessorReference: "re"}
	return &evidence{
		Orders: []*order{{
			Name: "o", Amount: 1000, Payments: []object{paid}, Booked: 700,
			Answers:   []answer{{Key: "pay", Status: 201, Final: true, About: paid}, {Key: "refund", Status: 201, Final: true, About: refund}},
			Movements: append(charge("a"), movement(sandbox.MoveRefund, "a", 300)),
		}},
		StoredEvents: []string{"evt_1"}, Received: map[string]event{"evt_1": {"evt_1", "pay_1", "payment.captured"}},
		StaleWrites: []staleWrite{{Payment: "pay_1"}},
	}
}

func broken(e *evidence) (names []string) {
	for _, c := range judge(e) {
		if isBroken(c) {
			names = append(names, c.Name)
		}
	}
	return names
}

func TestALateChargeThatWasReturnedIsNoBreach(t *testing.T) {
	e := sound()
	o := e.Orders[0]
	o.Movements = append(append(o.Movements, charge("late")...), movement(sandbox.MoveRefund, "late", 1000))
	require.Empty(t, broken(e))
}

func TestTheJudgeNamesEachBreach(t *testing.T) {
	require.Empty(t, broken(sound()))
	told := func(a answer) func(*evidence, *order) {
		return func(_ *evidence, o *order) { o.Answers = append(o.Answers, a) }
	}
	moved := func(m ...sandbox.Movement) func(*evidence, *order) {
		return func(_ *evidence, o *order) { o.Movements = append(o.Movements, m...) }
	}
	for name, harms := range map[string][]func(*evidence, *order){
		"no double charge": {moved(charge("a")...), func(_ *evidence, o *order) {
			o.Movements, o.Payments = append(o.Movements, charge("b")...), append(o.Payments, object{Status: "captured", ProcessorReference: "b"})
		}},
		"no acknowledged payment lost": {
			func(_ *evidence, o *order) { o.Payments = nil },
			func(_ *evidence, o *order) { o.Payments[0].Status = "failed" },
			func(_ *evidence, o *order) { o.Movements = o.Movements[2:] },
			func(_ *evidence, o *order) { o.Movements = o.Movements[:2] },
		},
		"the processor keeps what the shop was told": {moved(charge("late")...)},
		"no over-refund": {moved(movement(sandbox.MoveRefund, "a", 300))},
		"no hold or unknown left": {
			moved(movement(sandbox.MoveAuthorize, "b", 1000)), told(answer{Key: "open", Status: 202}),
			func(_ *evidence, o *order) { o.Payments[0].Status = "unknown" },
		},
		"one final answer for each key": {
			told(answer{Key: "pay", Status: 201, Final: true, Body: [32]byte{1}}), told(answer{Key: "pay", Status: 201, Final: true, Reused: true}),
		},
		"every saga done or undone": {told(answer{About: object{ID: "saga_1", Status: "completed"}}), func(_ *evidence, o *order) {
			o.Answers, o.Work = []answer{{About: object{ID: "saga_1", Status: "compensated"}}}, 1
		}},
		"ledger equal to processor": {func(_ *evidence, o *order) { o.Booked++ }, func(_ *evidence, o *order) { o.Held++ }},
		"every event delivered": {
			func(e *evidence, _ *order) { e.StoredEvents = append(e.StoredEvents, "evt_2") },
			func(e *evidence, _ *order) { e.StoredEvents, e.Received = nil, nil },
		},
		"no stalled owner's write accepted": {func(e *evidence, _ *order) { e.StaleWrites[0].Accepted = true }},
		"no internal error":                 {told(answer{Key: "pay", Status: 500}), func(e *evidence, _ *order) { e.Deaths++ }},
	} {
		for n, harm := range harms {
			e := sound()
			harm(e, e.Orders[0])
			require.Contains(t, broken(e), name, "harm %d", n)
		}
	}
}
