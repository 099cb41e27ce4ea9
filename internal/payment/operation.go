package payment

import (
	"slices"
	"time"
)

// Confirm is a request that carries the opening operation a step further. It is never sent by itself, and is
// decided when that operation is.
const Confirm Kind = "confirm"

// Phase is how far an operation has come.
type Phase string

const (
	// queued: to be sent, for the first time or again.
	queued Phase = "queued"
	// sending: committed as on its way, under a lease.
	sending Phase = "sending"
	// awaitingBuyer: the processor waits for the browser.
	awaitingBuyer Phase = "awaiting_buyer"
	// pending: the processor has it, and will decide later.
	pending Phase = "pending"
	// following: never sent (again); decided with the payment.
	following Phase = "following"
	succeeded Phase = "succeeded"
	failed    Phase = "failed"
)

// Cause says why an operation exists when no client asked for it.
type Cause string

const (
	causeDeclined  Cause = "declined"
	causeExpired   Cause = "expired"
	causeAbandoned Cause = "abandoned"
	causeLate      Cause = "late_success"
	causeOutside   Cause = "outside"
)

// Ticket stands for a caller who awaits an operation's result. The rules keep it and hand it back, unread.
type Ticket [16]byte

// Request is a client's part in an operation.
type Request struct {
	Root   Root
	Ticket Ticket
}

// Operation is one external effect. Its JSON form is stored, so names may be added but not changed.
type Operation struct {
	Kind  Kind  `json:"kind"`
	Phase Phase `json:"phase"`
	// Root and Amount are zero for the opening operation, whose Terms hold them.
	Root   Root   `json:"root,omitzero"`
	Amount int64  `json:"amount,omitzero"`
	Cause  Cause  `json:"cause,omitzero"`
	Ticket Ticket `json:"ticket,omitzero"`
	// ID is the processor's name for a capture or refund.
	ID string `json:"id,omitzero"`
	// Name is set on a refund that we sent, forgot in a restore and then heard of from the processor.
	Name    string   `json:"name,omitzero"`
	Failure *Failure `json:"failure,omitzero"`
	// Refused is true when the failure is the processor's word, which no reordered success can overturn.
	Refused    bool      `json:"refused,omitzero"`
	AcceptedAt time.Time `json:"accepted_at,omitzero"`

	Step int `json:"step,omitzero"`
	// Since is when this step was first committed, and Credential the version of the secret that first sent it.
	Since      time.Time `json:"since,omitzero"`
	Credential int32     `json:"credential,omitzero"`
	// InDoubt is true when a send of this step may have taken effect.
	InDoubt bool      `json:"in_doubt,omitzero"`
	Tries   int       `json:"tries,omitzero"`
	DueAt   time.Time `json:"due_at,omitzero"`
}

// Open reports whether the operation is undecided.
func (op *Operation) Open() bool { return op.Phase != succeeded && op.Phase != failed }

// Status is processing, unknown, succeeded or failed.
func (op *Operation) Status() Status {
	switch {
	case op.Phase == succeeded:
		return StatusSucceeded
	case op.Phase == failed:
		return StatusFailed
	case op.InDoubt:
		return StatusUnknown
	default:
		return StatusProcessing
	}
}

// Acknowledged reports whether the operation waits for the buyer or the processor, not for us.
func (op *Operation) Acknowledged() bool { return op.Phase == awaitingBuyer || op.Phase == pending }

// OurName is what the processor knows a capture, void or refund by.
func (op *Operation) OurName() string {
	if op.Cause == causeOutside {
		return op.Name
	}
	return op.Root.operationName()
}

// enter moves to a phase in which no send is outstanding or in doubt.
func (op *Operation) enter(phase Phase) {
	op.Phase, op.InDoubt, op.Tries, op.DueAt = phase, false, 0, time.Time{}
	if !op.Open() {
		op.Since, op.Credential = time.Time{}, 0
	}
}

func (op *Operation) fail(failure *Failure) {
	op.enter(failed)
	op.Failure = failure
}

// nextStep queues the operation under a new processor key.
func (op *Operation) nextStep(now time.Time) {
	op.enter(queued)
	op.Step++
	op.Since = now
}

// find returns the number of the first operation that matches, or -1.
func (p *Payment) find(match func(*Operation) bool) int {
	for i := range p.Operations {
		if match(&p.Operations[i]) {
			return i
		}
	}
	return -1
}

// at returns operation n, or nil for -1.
func (p *Payment) at(n int) *Operation {
	if n < 0 {
		return nil
	}
	return &p.Operations[n]
}

func (p *Payment) openOperation(kinds ...Kind) *Operation {
	return p.at(p.find(func(op *Operation) bool { return op.Open() && slices.Contains(kinds, op.Kind) }))
}

// OutOfOurHands reports whether operation n waits for the buyer or the processor, so that its caller need not wait.
func (p *Payment) OutOfOurHands(n int) bool {
	if p.Operations[n].Kind == Confirm {
		n = 0
	}
	return p.Operations[n].Acknowledged()
}

// OperationByRoot finds the operation that an identical request has already made.
func (p *Payment) OperationByRoot(root Root) (n int, found bool) {
	if root == p.Root {
		return 0, true
	}
	name := root.operationName()
	n = p.find(func(op *Operation) bool { return op.Root == root || op.Name == name })
	return n, n >= 0
}

// Call describes operation n's present step to a processor.
func (p *Payment) Call(n int) *Call {
	op := &p.Operations[n]
	call := &Call{
		Kind: op.Kind, Root: op.Root, Step: op.Step, Money: p.amount(op.Amount), ID: op.ID,
		Reference: p.Reference(), ProcessorReference: p.ProcessorReference,
		OrderID: p.OrderID, Description: p.Description,
		InDoubt: op.InDoubt, Since: op.Since,
	}
	if n == 0 {
		call.Root, call.Money, call.Instrument = p.Root, p.Money, p.Instrument
		// A watch window that has ended proves nothing about the request.
		call.InDoubt = call.InDoubt || p.abandoned() && !p.Voided && p.Stage != ""
	} else {
		call.Opening = p.Call(0)
	}
	if call.Since.IsZero() {
		call.Since = p.ID.Time()
	}
	return call
}

// CallFor returns the call that accepting operation n has queued, or nil if there is none.
func (p *Payment) CallFor(n int) *Call {
	if p.Operations[n].Kind == Confirm {
		n = 0
	}
	if p.Operations[n].Phase != queued {
		return nil
	}
	return p.Call(n)
}
