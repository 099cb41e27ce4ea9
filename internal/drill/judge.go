package drill

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/semel/semel/internal/sandbox"
)

const mostExamples = 5

// Check is one promise, how many things were held to it, and how often it was broken.
type Check struct {
	Name     string   `json:"name"`
	Checked  int64    `json:"checked"`
	Of       string   `json:"of"`
	Broken   int64    `json:"broken"`
	Examples []string `json:"examples,omitzero"`

	// lasting says that waiting cannot mend a breach.
	lasting bool
	// orders are those that the examples are about.
	orders []*order
}

// expect holds one thing to the promise. o may be nil.
func (c *Check) expect(kept bool, o *order, format string, args ...any) {
	c.Checked++
	if !kept {
		c.fail(o, format, args...)
	}
}

func (c *Check) fail(o *order, format string, args ...any) {
	if c.Broken++; len(c.Examples) == mostExamples {
		return
	}
	example := fmt.Sprintf(format, args...)
	if o != nil {
		example, c.orders = "order "+o.Name+": "+example, append(c.orders, o)
	}
	c.Examples = append(c.Examples, example)
}

// judge holds the evidence to every promise.
func judge(e *evidence) []*Check {
	var checks []*Check
	for _, rule := range []struct {
		Check
		apply func(*Check, *order)
	}{
		{Check{Name: "no double charge", Of: "orders", lasting: true}, chargedOnce},
		{Check{Name: "no acknowledged payment lost", Of: "answers"}, nothingLost},
		{Check{Name: "the processor keeps what the shop was told", Of: "orders"}, keptAsTold},
		{Check{Name: "no over-refund", Of: "refunds"}, refundedAsAsked},
		{Check{Name: "no hold or unknown left", Of: "payments"}, nothingOpen},
		{Check{Name: "one final answer for each key", Of: "keys", lasting: true}, answeredOnce},
		{Check{Name: "every saga done or undone", Of: "sagas"}, sagaWhole},
		{Check{Name: "ledger equal to processor", Of: "orders"}, bookedAsMoved},
	} {
		for _, o := range e.Orders {
			rule.apply(&rule.Check, o)
		}
		checks = append(checks, &rule.Check)
	}
	fenced := &Check{Name: "no stalled owner's write accepted", Of: "writes", lasting: true}
	for _, write := range e.StaleWrites {
		fenced.expect(!write.Accepted, nil, "the job of %s was ended under an old fence", write.Payment)
	}
	return append(checks, eventsDelivered(e), fenced, nothingUnexpected(e))
}

// moved sums one kind of movement on one of the processor's payments.
func (o *order) moved(kind sandbox.MovementKind, processorReference string) (total int64) {
	for _, m := range o.Movements {
		if m.Kind == kind && m.PaymentID == processorReference {
			total += m.Money.Amount
		}
	}
	return total
}

// kept is what the order has added to the balance at the processor.
func (o *order) kept() (total int64) {
	for _, m := range o.Movements {
		total += m.Gross()
	}
	return total
}

// told returns, by id, the objects that the shop was shown in a status.
func (o *order) told(status string) map[string]object {
	shown := map[string]object{}
	for _, a := range o.Answers {
		if a.About.Status == status {
			shown[a.About.ID] = a.About
		}
	}
	return shown
}

// chargedOnce allows a charge that landed after its attempt was given up; keptAsTold sees that it is returned.
func chargedOnce(c *Check, o *order) {
	authorizations, most, charges := map[string]int{}, 0, 0
	for _, m := range o.Movements {
		if m.Kind == sandbox.MoveAuthorize {
			authorizations[m.Reference]++
			most = max(most, authorizations[m.Reference])
		}
	}
	for _, p := range o.Payments {
		if p.Status == "captured" && o.moved(sandbox.MoveCapture, p.ProcessorReference) > 0 {
			charges++
		}
	}
	// A saga may have refunded its charge, but then no other attempt is accepted either.
	c.expect(most <= 1 && charges <= 1, o, "the processor charged it %d times", max(most, charges))
}

func nothingLost(c *Check, o *order) {
	for _, a := range o.Answers {
		switch told := a.About; {
		case told.isPayment():
			i := slices.IndexFunc(o.Payments, func(p object) bool { return p.ID == told.ID })
			switch c.Checked++; {
			case i < 0:
				c.fail(o, "%s was %s, and is gone", told.ID, told.Status)
			case told.hasEnded() && o.Payments[i].Status != told.Status:
				c.fail(o, "%s was %s, and is now %s", told.ID, told.Status, o.Payments[i].Status)
			case told.Status == "authorized" && o.moved(sandbox.MoveAuthorize, told.ProcessorReference) != told.Amount,
				told.Status == "captured" && o.moved(sandbox.MoveCapture, told.ProcessorReference) != told.AmountCaptured:
				c.fail(o, "%s was %s, but not at the processor", told.ID, told.Status)
			}
		case told.isRefund() && told.Status == "succeeded":
			c.expect(slices.ContainsFunc(o.Movements, func(m sandbox.Movement) bool {
				return m.Kind == sandbox.MoveRefund && m.ID == told.ProcessorReference && m.Money.Amount == told.Amount
			}), o, "%s succeeded, but not at the processor", told.ID)
		}
	}
}

// keptAsTold compares the shop's own sums with the processor's, and asks Semel nothing.
func keptAsTold(c *Check, o *order) {
	expected := o.Amount * int64(len(o.told("completed")))
	for _, p := range o.told("captured") {
		expected += p.AmountCaptured
	}
	for _, refund := range o.told("succeeded") {
		expected -= refund.Amount
	}
	c.expect(o.kept() == expected, o, "the shop counts on %d, and the processor keeps %d", expected, o.kept())
}

// refundedAsAsked cannot just compare refunds with the capture: the processor itself refuses to go past that.
func refundedAsAsked(c *Check, o *order) {
	for _, p := range o.told("captured") {
		var asked int64
		for _, refund := range o.told("succeeded") {
			if refund.PaymentID == p.ID {
				c.Checked++
				asked += refund.Amount
			}
		}
		if made := o.moved(sandbox.MoveRefund, p.ProcessorReference); made > asked || asked > p.AmountCaptured {
			c.fail(o, "of %d captured, the shop was granted refunds of %d, and the processor made %d", p.AmountCaptured, asked, made)
		}
	}
}

func nothingOpen(c *Check, o *order) {
	for _, p := range o.Payments {
		c.expect(p.hasEnded() && p.AmountRefundPending == 0, o, "%s is %s, with refunds of %d pending", p.ID, p.Status, p.AmountRefundPending)
	}
	for _, m := range o.Movements {
		if m.Kind == sandbox.MoveAuthorize && o.moved(sandbox.MoveCapture, m.PaymentID)+o.moved(sandbox.MoveVoid, m.PaymentID) == 0 {
			c.fail(o, "the processor still holds %d as %s", m.Money.Amount, m.PaymentID)
		}
	}
	for _, a := range o.Answers {
		if !slices.ContainsFunc(o.Answers, func(b answer) bool { return b.Key == a.Key && b.Final }) {
			c.fail(o, "%s under the key %s has no final answer", a.Path, a.Key)
			return
		}
	}
}

func answeredOnce(c *Check, o *order) {
	first := map[string]answer{}
	for _, a := range o.Answers {
		switch earlier, seen := first[a.Key]; {
		case !a.Final:
		case a.Reused:
			if a.Code != "idempotency_key_reused" {
				c.fail(o, "the key %s got %d for another body", a.Key, a.Status)
			}
		case !seen:
			first[a.Key] = a
			c.Checked++
		case earlier.Status != a.Status || earlier.Body != a.Body:
			c.fail(o, "the key %s got two answers: %d %s and %d %s", a.Key, earlier.Status, earlier.About.Status, a.Status, a.About.Status)
		}
	}
}

func sagaWhole(c *Check, o *order) {
	if slices.ContainsFunc(o.Answers, func(a answer) bool { return a.About.isSaga() }) {
		completed, compensated := len(o.told("completed")), len(o.told("compensated"))
		c.expect(completed+compensated == 1 && o.Work == completed*sagaSteps, o,
			"%d sagas completed and %d were undone, and the work of %d steps stands", completed, compensated, o.Work)
	}
}

func bookedAsMoved(c *Check, o *order) {
	c.expect(o.Booked == o.kept() && o.Held == 0, o, "the ledger has %d and holds of %d, and the processor keeps %d", o.Booked, o.Held, o.kept())
}

// eventsDelivered also looks for each payment's end, in case its event was never stored.
func eventsDelivered(e *evidence) *Check {
	c := &Check{Name: "every event delivered", Of: "events"}
	for _, stored := range e.StoredEvents {
		_, received := e.Received[stored]
		c.expect(received, nil, "%s never arrived", stored)
	}
	heard := make(map[event]bool, len(e.Received))
	for _, received := range e.Received {
		heard[event{Subject: received.Subject, Type: received.Type}] = true
	}
	for _, o := range e.Orders {
		for _, p := range o.Payments {
			if p.hasEnded() && !heard[event{Subject: p.ID, Type: "payment." + p.Status}] {
				c.fail(o, "no event said that %s is %s", p.ID, p.Status)
			}
		}
	}
	return c
}

var expectedStatuses = []int{http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusPaymentRequired, http.StatusConflict}

func nothingUnexpected(e *evidence) *Check {
	c := &Check{Name: "no internal error", Of: "answers", lasting: true}
	for _, o := range e.Orders {
		for _, a := range o.Answers {
			expected := slices.Contains(expectedStatuses, a.Status) || a.Reused && a.Status == http.StatusUnprocessableEntity
			c.expect(expected && !a.Unreadable, o, "%s got %d %s", a.Path, a.Status, a.Code)
		}
	}
	if e.Deaths > 0 {
		c.fail(nil, "%d nodes ended by themselves", e.Deaths)
	}
	return c
}
