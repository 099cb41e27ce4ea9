package payment

import (
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/semel/semel/internal/ledger"
)

// Conditions are what the rules are told of the world.
type Conditions struct {
	Now time.Time
	// KeyRetention, KeysFollowSecret, HoldLifetime and ActionLifetime are the processor's traits.
	KeyRetention     time.Duration
	KeysFollowSecret bool
	HoldLifetime     time.Duration
	ActionLifetime   time.Duration
	// Credential is the version of the account's secret.
	Credential int32
	// WatchWindow is how long an abandoned payment stays unknown when the processor finds nothing.
	WatchWindow time.Duration
	// NoCalls leaves whatever is due to the outbox, because this process is full, stopping or only a command.
	NoCalls bool
}

// Transition is the one door through which a payment changes. Begin one, call its methods, then Conclude.
// It works on a copy, so a payment that has been loaded or committed never changes.
type Transition struct {
	*Payment
	when   Conditions
	before *Payment

	entries []ledger.Entry
	events  []Event
	// resend is the operation that a look-up has just failed to decide.
	resend int
	// poll asks for a look-up of whatever waits for the buyer or the processor.
	poll bool
}

// Event announces a change. Its data is the refund or dispute numbered Part for those types, else the payment.
type Event struct {
	Type string
	Part int
}

// Answer tells a ticket's holder that their operation is decided.
type Answer struct {
	Ticket    Ticket
	Operation int
}

// Result is what a transition asks of the store and the outbox.
type Result struct {
	// Changed is false when there is nothing to store.
	Changed bool
	Entries []ledger.Entry
	Events  []Event
	Answers []Answer
	Plan
}

// Begin starts a transition of p.
func Begin(p *Payment, when Conditions) *Transition {
	return &Transition{Payment: p.clone(), when: when, before: p, resend: -1}
}

// Announce adds an event about the payment that the rules themselves cannot know of.
func (t *Transition) Announce(eventType string) { t.events = append(t.events, Event{Type: eventType}) }

// Conclude draws the consequences of what the transition was told.
func (t *Transition) Conclude() Result {
	t.expire()
	t.reverseLateSuccess()
	t.decideOpening()
	plan := t.plan()

	result := Result{Plan: plan, Entries: t.entries, Events: t.announcements()}
	for n := range t.Operations {
		if op := &t.Operations[n]; !op.Open() && op.Ticket != (Ticket{}) {
			result.Answers = append(result.Answers, Answer{op.Ticket, n})
			op.Ticket = Ticket{}
		}
	}
	t.Sequence += int32(len(result.Events))
	result.Changed = t.Version == 0 || t.Stage != t.before.Stage || !reflect.DeepEqual(&t.State, &t.before.State)
	if result.Changed {
		t.Version++
	}
	return result
}

func (t *Transition) post(kind ledger.Kind, amount int64, part int) {
	t.entries = append(t.entries, t.entry(kind, amount, part))
}

// add appends an operation and returns its number.
func (t *Transition) add(op Operation) int {
	op.Phase, op.Since = queued, t.when.Now
	if op.Kind == Refund {
		op.AcceptedAt = t.when.Now
	}
	t.Operations = append(t.Operations, op)
	return len(t.Operations) - 1
}

// addOwn appends an operation that no client asked for.
func (t *Transition) addOwn(kind Kind, amount int64, cause Cause) int {
	root := t.Root.Derive(string(cause) + "/" + strconv.Itoa(len(t.Operations)))
	return t.add(Operation{Kind: kind, Root: root, Amount: amount, Cause: cause})
}

// ensureVoid queues a void unless one is open.
func (t *Transition) ensureVoid(cause Cause) {
	if t.openOperation(Void) == nil {
		t.addOwn(Void, t.Money.Amount, cause)
	}
}

// abandon gives the authorization up for good: it is never sent again, and whatever it did is undone.
func (t *Transition) abandon() {
	if !t.abandoned() {
		t.WatchUntil = t.when.Now.Add(t.when.WatchWindow)
	}
	t.opening().Phase, t.Parked = following, ""
	t.ensureVoid(causeAbandoned)
}

// end closes a payment for which no money is kept.
func (t *Transition) end(stage Status, failure *Failure) {
	if t.ended() {
		return
	}
	t.Stage, t.ExpiresAt = stage, time.Time{}
	if t.Failure == nil {
		t.Failure = failure
	}
}

// expire applies the deadlines that have passed.
func (t *Transition) expire() {
	now := t.when.Now
	switch {
	case t.abandoned():
		if t.Stage == "" && !t.Held && !t.Late && !now.Before(t.WatchUntil) {
			t.endAbandoned()
		}
	case t.expires() && !now.Before(t.ExpiresAt):
		t.ensureVoid(causeExpired)
	}
}

// expires reports whether ExpiresAt applies: the payment waits for the buyer or the shop, and for nothing else.
func (t *Transition) expires() bool {
	status := t.Status()
	return status == StatusRequiresAction || status == StatusAuthorized
}

// endAbandoned cancels an abandoned payment. A client's cancel has then done its work, though the watch goes on.
func (t *Transition) endAbandoned() {
	t.end(StatusCanceled, &Failure{"abandoned", "The outcome stayed unknown, so the payment was canceled."})
	if void := t.openOperation(Void); void != nil && void.Cause != causeAbandoned {
		void.enter(succeeded)
		if !t.Late {
			t.ensureVoid(causeAbandoned)
		}
	}
}

// reverseLateSuccess undoes whatever the processor did for a payment that was given up.
func (t *Transition) reverseLateSuccess() {
	if t.Held && t.ended() {
		t.ensureVoid(causeLate)
	}
	if !t.Late {
		return
	}
	if left := t.Refundable(); left > 0 && !t.Returned {
		t.addOwn(Refund, left, causeLate)
	}
	if t.Returned || t.Refunded()+t.Disputed() >= t.Captured {
		// The buyer has the money back, perhaps by somebody else's doing.
		if reversal := t.openOperation(Refund); reversal != nil && reversal.Phase == queued && !reversal.InDoubt {
			reversal.fail(&Failure{"already_refunded", "The money had already gone back."})
			t.Parked = ""
		}
		t.endAbandoned()
	}
}

// decideOpening settles the opening operation, and its confirmations, once the stage says how it went.
func (t *Transition) decideOpening() {
	if t.Stage == "" && t.Held && !t.abandoned() && t.openOperation(Void) == nil {
		t.Stage, t.Failure = StatusAuthorized, nil
	}
	if t.Stage == "" || !t.opening().Open() {
		return
	}
	t.Secrets = Secrets{}
	for n := range t.Operations {
		if op := &t.Operations[n]; n == 0 || op.Kind == Confirm {
			op.enter(succeeded)
			if t.ended() {
				op.enter(failed)
			}
		}
	}
}

// announcements lists the transition's events. The moment between accepting an operation and hearing from the
// processor has none: "processing" is announced only when the processor says that it will take a while.
func (t *Transition) announcements() []Event {
	var events []Event
	status, deferred := t.Status(), false
	for n := range t.Operations {
		op, was := &t.Operations[n], Operation{Phase: queued}
		if n < len(t.before.Operations) {
			was = t.before.Operations[n]
		}
		acknowledged := op.Acknowledged() && op.Phase != was.Phase
		switch {
		case op.Kind == Refund:
			if acknowledged || op.Status() != was.Status() && op.Status() != StatusProcessing {
				events = append(events, Event{"refund." + string(op.Status()), n})
			}
		case acknowledged:
			deferred = status == StatusProcessing || status == StatusRequiresAction
		case n > 0 && op.Phase == failed && was.Open() && status == StatusAuthorized && t.before.Stage != "":
			events = append(events, Event{Type: "payment." + string(op.Kind) + "_failed"})
		}
	}
	// A payment that falls back to authorized was not authorized anew.
	repeated := status == StatusAuthorized && t.before.Stage == StatusAuthorized
	if deferred || status != t.before.Status() && status != StatusProcessing && !repeated {
		events = slices.Insert(events, 0, Event{Type: "payment." + string(status)})
	}
	events = append(events, t.events...)
	if t.Parked != "" && t.before.Parked == "" {
		events = append(events, Event{Type: "payment.parked"})
	}
	return events
}
