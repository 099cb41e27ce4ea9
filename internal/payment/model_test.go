package payment

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/ledger"
	"github.com/semel/semel/internal/money"
)

// modelProcessor is the truth about one payment. It remembers keys, and nothing else protects it from a repeat.
type modelProcessor struct {
	method   string
	state    FactKind // Empty until it has heard of the payment.
	charges  int
	captured int64
	refunds  []Fact
	dispute  []Fact
	replies  map[string]Outcome
	history  []Evidence
}

func usd(amount int64) money.Money { return money.Money{Amount: amount, Currency: "USD"} }

func (m *modelProcessor) refunded() (sum int64) {
	for _, refund := range m.refunds {
		if refund.Kind == FactRefunded {
			sum += refund.Money.Amount
		}
	}
	return sum
}

func (m *modelProcessor) snapshot() Outcome {
	if m.state == "" {
		return Outcome{Verdict: NotFound}
	}
	fact := Fact{Kind: m.state, Money: usd(1000), Action: &Action{Type: "redirect"}, StillPayable: m.method == "payable_decline"}
	if m.state == FactCaptured {
		fact.Money = usd(m.captured)
	}
	evidence := Evidence{ProcessorReference: "theirs", Facts: slices.Concat([]Fact{fact}, m.refunds, m.dispute)}
	m.history = append(m.history, evidence)
	return Outcome{Verdict: Answered, Evidence: evidence}
}

func (m *modelProcessor) approve(manual bool) {
	m.charges++
	if m.state = FactAuthorized; !manual {
		m.state, m.captured = FactCaptured, 1000
	}
}

func (m *modelProcessor) send(call *Call) Outcome {
	reply, seen := m.replies[call.Key("")]
	if !seen {
		reply = m.execute(call)
		m.replies[call.Key("")] = reply
	}
	return reply
}

func (m *modelProcessor) execute(call *Call) Outcome {
	refused := Outcome{Verdict: Rejected, Failure: &Failure{Code: "refused"}}
	switch call.Kind {
	case Charge, Authorize:
		switch {
		case call.Step > 0 && m.state != FactActionRequired:
		case call.Step > 0 || m.method == "ok":
			m.approve(call.Kind == Authorize)
		default:
			m.state = map[string]FactKind{"decline": FactDeclined, "payable_decline": FactDeclined, "challenge": FactActionRequired, "debit": FactPending}[m.method]
		}
	case Capture:
		if m.state == FactAuthorized {
			m.state, m.captured = FactCaptured, call.Money.Amount
		}
	case Void:
		if m.state != "" && m.state != FactCaptured {
			m.state = FactVoided
		}
	case Refund:
		refund := Fact{Kind: FactRefunded, Money: call.Money, Operation: call.Operation(), ID: fmt.Sprint("re", len(m.refunds))}
		if m.state != FactCaptured {
			return refused
		}
		if m.refunded()+call.Money.Amount > m.captured {
			refund.Kind = FactRefundFailed
		}
		m.refunds = append(m.refunds, refund)
	}
	return m.snapshot()
}

// world runs the rules as the engine does, against a processor that it can reach only unreliably.
type world struct {
	t         *rapid.T
	now       time.Time
	p         *Payment
	processor modelProcessor
	attempt   *Attempt
	wakeAt    time.Time
	delayed   []*Call
	booked    ledger.Balances
	waiting   map[Ticket]bool
	requests  byte
	events    int32
}

func (w *world) transition(decide func(*Transition) error) {
	t := Begin(w.p, Conditions{
		Now: w.now, KeyRetention: 10_000 * time.Hour, HoldLifetime: time.Hour, ActionLifetime: 30 * time.Minute, WatchWindow: time.Minute,
	})
	if decide(t) != nil {
		return
	}
	result, before := t.Conclude(), w.p
	w.p = t.Payment
	if !result.Leased {
		w.attempt, w.wakeAt = result.Attempt, result.WakeAt
	}
	for _, entry := range result.Entries {
		require.Positive(w.t, entry.Money.Amount)
		w.booked.Add(entry)
	}
	for _, answer := range result.Answers {
		require.True(w.t, w.waiting[answer.Ticket], "a caller is answered once")
		delete(w.waiting, answer.Ticket)
	}
	w.events += int32(len(result.Events))

	require.Equal(w.t, w.p.Balances(), w.booked, "entries add up to the state")
	require.Equal(w.t, w.events, w.p.Sequence)
	require.LessOrEqual(w.t, w.p.Refunded(), w.p.Captured)
	require.LessOrEqual(w.t, w.p.Captured, w.processor.captured, "nothing is booked that the processor did not take")
	require.Equal(w.t, w.p.NeedsJob(), w.attempt != nil || !w.wakeAt.IsZero() || w.p.Parked != "", "unfinished work, and only that, has a next step")
	if before.Stage != "" && before.Stage != StatusAuthorized {
		require.Equal(w.t, before.Stage, w.p.Stage, "a final status stays")
	}
	if w.p.Status() != before.Status() && w.p.Status() != StatusProcessing {
		require.NotEmpty(w.t, result.Events, "a new status is announced")
	}
}

func (w *world) request(rule func(*Transition, Request) (int, error)) {
	w.requests++
	request := Request{Root: Root{1, w.requests}, Ticket: Ticket{1, w.requests}}
	w.transition(func(t *Transition) error {
		_, err := rule(t, request)
		if err == nil {
			w.waiting[request.Ticket] = true
		}
		return err
	})
}

func (w *world) call(fault string) {
	attempt, outcome := w.attempt, Outcome{}
	switch {
	case attempt == nil:
		return
	case fault == "throttle":
		outcome.Verdict = NotExecuted
	case fault == "drop request":
	case attempt.LookUp:
		outcome = w.processor.snapshot()
	case fault == "delay":
		w.delayed = append(w.delayed, attempt.Call)
	default:
		outcome = w.processor.send(attempt.Call)
	}
	if fault == "drop reply" {
		outcome = Outcome{}
	}
	w.transition(func(t *Transition) error {
		if fault == "crash" {
			t.Wake()
		} else {
			_ = t.Settle(attempt, outcome)
		}
		return nil
	})
}

func (w *world) wake() {
	if w.attempt == nil && !w.wakeAt.IsZero() {
		w.now = w.wakeAt
		w.transition(func(t *Transition) error { t.Wake(); return nil })
	}
}

func (w *world) notify(evidence Evidence) {
	w.transition(func(t *Transition) error { _ = t.Apply(evidence); return nil })
}

func (w *world) arrive() {
	for _, call := range w.delayed {
		w.processor.send(call)
	}
	w.delayed = nil
}

func (w *world) actions() map[string]func(*rapid.T) {
	m, amounts := &w.processor, rapid.SampledFrom([]int64{0, 300, 700, 1000, 1001})
	call := func(t *rapid.T) {
		w.call(rapid.SampledFrom([]string{"", "", "", "drop request", "drop reply", "delay", "throttle", "crash"}).Draw(t, "fault"))
	}
	return map[string]func(*rapid.T){
		"call": call, "call again": call, "call once more": call,
		"wake":   func(*rapid.T) { w.wake() },
		"arrive": func(*rapid.T) { w.arrive() },
		"confirm": func(t *rapid.T) {
			method := rapid.SampledFrom([]string{"", "ok"}).Draw(t, "method")
			w.request(func(t *Transition, r Request) (int, error) { return t.Confirm(r, Instrument{Method: method}) })
		},
		"capture": func(t *rapid.T) {
			amount := amounts.Draw(t, "amount")
			w.request(func(t *Transition, r Request) (int, error) { return t.Capture(r, amount) })
		},
		"refund": func(t *rapid.T) {
			amount := amounts.Draw(t, "amount")
			w.request(func(t *Transition, r Request) (int, error) { return t.Refund(r, amount) })
		},
		"cancel": func(*rapid.T) { w.request((*Transition).Cancel) },
		"webhook": func(t *rapid.T) {
			if m.snapshot(); len(m.history) > 0 {
				w.notify(m.history[rapid.IntRange(0, len(m.history)-1).Draw(t, "event")])
			}
		},
		"processor moves": func(t *rapid.T) {
			switch what := rapid.SampledFrom([]string{"refund", "fail refund", "dispute"}).Draw(t, "what"); {
			case m.state == FactActionRequired || m.state == FactPending || m.state == FactDeclined && m.method == "payable_decline":
				m.approve(w.p.Manual)
			case m.state != FactCaptured || w.p.abandoned() || w.p.ended():
			case what == "refund" && m.refunded()+100 <= m.captured:
				m.refunds = append(slices.Clip(m.refunds), Fact{Kind: FactRefunded, Money: usd(100), ID: fmt.Sprint("re", len(m.refunds))})
			case what == "fail refund" && len(m.refunds) > 0:
				m.refunds = slices.Clone(m.refunds)
				m.refunds[0].Kind = FactRefundFailed
			case what == "dispute" && len(m.dispute) < 2:
				kind := []FactKind{FactDisputeOpened, FactDisputeWon}[len(m.dispute)]
				m.dispute = append(slices.Clip(m.dispute), Fact{Kind: kind, Money: usd(200), ID: "dispute"})
			}
		},
	}
}

func TestWhateverHappensTheBooksEndUpEqualToTheProcessor(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
		require.NoError(t, flag.Set("rapid.checks", "3000"))
	}
	rapid.Check(t, func(t *rapid.T) {
		w := &world{t: t, now: time.Unix(1_800_000_000, 0), booked: ledger.Balances{}, waiting: map[Ticket]bool{{1}: true}}
		w.processor = modelProcessor{
			method:  rapid.SampledFrom([]string{"ok", "ok", "ok", "decline", "payable_decline", "challenge", "debit"}).Draw(t, "method"),
			replies: map[string]Outcome{},
		}
		w.p = Open(Terms{
			ID: id.Earliest(w.now), Money: usd(1000), Root: Root{1},
			Manual: rapid.Bool().Draw(t, "manual"), CancelOnTimeout: rapid.Bool().Draw(t, "cancel on timeout"),
		}, Instrument{}, Ticket{1})
		w.transition(func(*Transition) error { return nil })
		t.Repeat(w.actions())

		// Everything heals. No webhook is needed for what we asked for; one is for what we did not.
		w.arrive()
		for round := range 2 {
			for i := 0; w.p.NeedsJob(); i++ {
				require.Less(t, i, 500, "the payment comes to rest: %+v", w.p.Case().Operations)
				if w.processor.state == FactPending {
					w.processor.approve(w.p.Manual)
				}
				if strings.HasPrefix(w.p.Parked, "the refund of a late charge failed") {
					// It met a refund from the dashboard, and an operator lets it go on.
					w.transition(func(t *Transition) error { t.Recheck(); return nil })
				}
				w.call("")
				w.wake()
			}
			if round == 0 {
				require.NotEqual(t, FactAuthorized, w.processor.state, "no hold is left")
				require.Equal(t, w.processor.captured, w.p.Captured)
				w.notify(w.processor.snapshot().Evidence)
			}
		}
		require.LessOrEqual(t, w.processor.charges, 1)
		require.Empty(t, w.waiting, "every caller is answered")
		require.Equal(t, w.processor.refunded(), w.p.Refunded())
		if w.p.Status() != StatusCaptured {
			require.Contains(t, []Status{StatusCanceled, StatusFailed}, w.p.Status())
			require.GreaterOrEqual(t, w.processor.refunded()+w.p.Disputed(), w.processor.captured, "a buyer who was told no keeps the money")
		}
	})
}
