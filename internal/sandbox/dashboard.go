package sandbox

import "cmp"

// What a buyer, a bank or a person at the processor's dashboard can do. Each takes a payment's id or reference,
// or the id of a refund or dispute.

func (s *Sandbox) change(name string, change func(*tx, *Payment) error) error {
	return s.update(func(t *tx) error {
		p := t.find(name)
		if p == nil {
			return ErrNotFound
		}
		return change(t, p)
	})
}

// Choose is the buyer picking a method in the browser.
func (s *Sandbox) Choose(payment, method string) error {
	return s.change(payment, func(t *tx, p *Payment) error { return t.attempt(p, method) })
}

// Authenticate is the buyer passing or failing a challenge.
func (s *Sandbox) Authenticate(payment string, passed bool) error {
	return s.change(payment, func(t *tx, p *Payment) error { return t.decide(p, Challenged, passed) })
}

// SettleDebit makes a pending bank debit succeed now.
func (s *Sandbox) SettleDebit(payment string) error {
	return s.change(payment, func(t *tx, p *Payment) error { return t.decide(p, Pending, true) })
}

// ReturnDebit makes a pending debit fail, or takes a captured payment's money back. Stripe calls the second a lost
// dispute, and Toss has no such thing.
func (s *Sandbox) ReturnDebit(payment string) error {
	return s.change(payment, func(t *tx, p *Payment) error {
		switch {
		case p.Status != Captured || p.Face == Toss:
			return t.decide(p, Pending, false)
		case p.Face == Stripe:
			dispute, err := t.dispute(p, p.refundable())
			return cmp.Or(err, t.movePart(p, dispute.ID, DisputeOpen, DisputeLost, eventDisputeLost))
		}
		p.Status = Returned
		t.note(p, eventReturn, p.Captured, 0)
		return nil
	})
}

// Lapse ends a hold as if its time had run out.
func (s *Sandbox) Lapse(payment string) error {
	return s.change(payment, func(t *tx, p *Payment) error {
		if p.Status != Authorized {
			return ErrState
		}
		p.Status = Voided
		t.note(p, eventLapse, p.Amount, 0)
		return nil
	})
}

// Refund makes a refund in the dashboard and returns its id. An amount of 0 is all that is left.
func (s *Sandbox) Refund(payment string, amount int64) (string, error) {
	var part Part
	err := s.change(payment, func(t *tx, p *Payment) (err error) {
		part, err = t.refund(p, cmp.Or(amount, p.refundable()), "")
		return err
	})
	return part.ID, err
}

// FailRefund makes a refund that had succeeded bounce.
func (s *Sandbox) FailRefund(refund string) error {
	return s.change(refund, func(t *tx, p *Payment) error {
		return t.movePart(p, refund, Refunded, RefundFailed, eventRefundFailed)
	})
}

// OpenDispute withdraws funds and returns the dispute's id. An amount of 0 is all that is left.
func (s *Sandbox) OpenDispute(payment string, amount int64) (string, error) {
	var part Part
	err := s.change(payment, func(t *tx, p *Payment) (err error) {
		part, err = t.dispute(p, cmp.Or(amount, p.refundable()))
		return err
	})
	return part.ID, err
}

// CloseDispute decides a dispute for or against the merchant.
func (s *Sandbox) CloseDispute(dispute string, won bool) error {
	return s.change(dispute, func(t *tx, p *Payment) error {
		if won {
			return t.movePart(p, dispute, DisputeOpen, DisputeWon, eventDisputeWon)
		}
		return t.movePart(p, dispute, DisputeOpen, DisputeLost, eventDisputeLost)
	})
}

// ForgetKeys drops every idempotency key, as if its retention had passed.
func (s *Sandbox) ForgetKeys() error {
	return s.update(func(t *tx) error {
		t.keys.forgetAll()
		t.record.ForgetKeys = true
		return nil
	})
}
