package console

import (
	"strconv"
	"time"

	"github.com/semel/semel/internal/engine"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/insight"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/reconcile"
	"github.com/semel/semel/internal/store"
)

// A recheck waits this long for its result, so that the next page can usually show it.
const recheckWait = 2 * time.Second

func (c *Console) paymentRoutes() {
	page(c, "/merchants/{merchant}/payments", "payments", c.payments)
	page(c, "/payments/{id}", "payment", c.payment)
	c.action("/payments/{id}/recheck", c.recheckPayment)
	c.action("/payments/{id}/resolve", c.resolvePayment)
}

func (c *Console) payments(v *visit) (_ listing[payment.Case], err error) {
	v.Title = "Payments"
	window := v.window(id.Payment)
	if window.To, err = parseTime(v.Query.Get("before")); err != nil {
		return listing[payment.Case]{}, err
	}
	payments, err := c.Store.Payments(v.ctx, c.Store.Pool, v.Merchant.Number, payment.OrderDigest{}, window)
	return paged(casesOf(payments), func(c payment.Case) string { return c.ID }), err
}

func casesOf(payments []*payment.Payment) (cases []payment.Case) {
	for _, p := range payments {
		cases = append(cases, p.Case())
	}
	return cases
}

type paymentPage struct {
	payment.Case
	Processor *store.Processor
	Saga      string
	// Undecided numbers the operation that an operator's word would be about, or is -1.
	Undecided     int
	Disputes      []payment.DisputeView
	Attempts      []payment.Case
	Settlements   []reconcile.Settlement
	Discrepancies []reconcile.Discrepancy
	Timeline      insight.Timeline
}

func (c *Console) payment(v *visit) (shown paymentPage, _ error) {
	p, err := c.Store.AnyPayment(v.ctx, v.pathID(id.Payment))
	if err != nil {
		return shown, err
	}
	v.Title, shown.Case, shown.Undecided = "Order "+p.OrderID, p.Case(), p.Undecided()
	if !p.Saga.IsZero() {
		shown.Saga = id.Saga.Format(p.Saga)
	}
	for n := range p.Disputes {
		shown.Disputes = append(shown.Disputes, p.DisputeView(n))
	}
	if v.Merchant, err = c.Store.Merchant(v.ctx, p.Merchant); err != nil {
		return shown, err
	}
	if shown.Processor, err = c.Store.Processor(v.ctx, p.Processor); err != nil {
		return shown, err
	}
	attempts, err := c.Store.OrderPayments(v.ctx, p.Merchant, p.Order)
	if err != nil {
		return shown, err
	}
	shown.Attempts = casesOf(attempts)
	if shown.Settlements, err = c.Reconciler.Settlements(v.ctx, p.Merchant, p.ID); err != nil {
		return shown, err
	}
	shown.Discrepancies, err = c.Reconciler.Discrepancies(v.ctx, p.Merchant, reconcile.Filter{Payment: p.ID, Window: store.Window{Limit: pageSize}})
	if err != nil {
		return shown, err
	}
	shown.Timeline, err = c.insight.Timeline(v.ctx, v.Merchant, p.ID)
	return shown, err
}

func (c *Console) recheckPayment(v *visit) (string, error) {
	p, err := c.Store.AnyPayment(v.ctx, v.pathID(id.Payment))
	if err != nil {
		return "", err
	}
	p, settled, err := c.Engine.Recheck(v.ctx, p, v.actor(), recheckWait)
	if err != nil {
		return "", err
	}
	if settled {
		return "Rechecked: the payment is " + string(p.Status()) + ".", nil
	}
	return "The processor is being asked. Any news will appear in the timeline.", nil
}

func (c *Console) resolvePayment(v *visit) (string, error) {
	p, err := c.Store.AnyPayment(v.ctx, v.pathID(id.Payment))
	if err != nil {
		return "", err
	}
	found := engine.Resolution{Reference: v.field("reference")}
	if found.Operation, err = strconv.Atoi(v.field("operation")); err != nil {
		return "", mistake("The form names no operation.")
	}
	if found.Succeeded, err = v.succeeded(); err != nil {
		return "", err
	}
	if found.Note, err = v.note(); err != nil {
		return "", err
	}
	if p, err = c.Engine.Resolve(v.ctx, p, v.actor(), found); err != nil {
		return "", err
	}
	return "Your finding is recorded: the payment is " + string(p.Status()) + ".", nil
}
