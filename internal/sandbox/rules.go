package sandbox

import (
	"errors"
	"slices"
	"time"

	"github.com/semel/semel/internal/money"
)

// The payment methods. Each face takes them wherever its vendor takes a token.
const (
	MethodOK        = "pm_ok"
	MethodDecline   = "pm_decline"
	Method3DS       = "pm_3ds"
	MethodSlow      = "pm_slow"
	MethodLostReply = "pm_lost_reply"
	MethodLate      = "pm_late"
	MethodError     = "pm_error"
	MethodBankDebit = "pm_bank_debit"
)

var methods = []string{MethodOK, MethodDecline, Method3DS, MethodSlow, MethodLostReply, MethodLate, MethodError, MethodBankDebit}

// Why the sandbox turns something down.
var (
	ErrNotFound = errors.New("no such payment, refund or dispute")
	ErrState    = errors.New("the payment's status does not allow this")
	ErrAmount   = errors.New("the amount is not positive, or is more than is left")
	errMethod   = errors.New("no such payment method; try pm_ok")
	errRefused  = errors.New("the issuer refused")
)

func checkMethod(method string) error {
	if !slices.Contains(methods, method) {
		return errMethod
	}
	return nil
}

// note marks p as changed, and records what happened to it.
func (t *tx) note(p *Payment, kind eventKind, amount int64, part int) {
	t.record.Payment = p
	t.record.Events = append(t.record.Events, event{
		Kind: kind, Payment: p.Index, Part: int32(part), Amount: amount, AtMs: t.now.UnixMilli(),
	})
}

// create stores a payment on which nothing has been tried yet.
func (t *tx) create(p *Payment) error {
	if p.Amount <= 0 || p.Amount > money.MaxAmount {
		return ErrAmount
	}
	p.Index, p.CreatedMs, p.Status = uint32(len(t.payments)), t.now.UnixMilli(), Created
	if p.Index > 0 { // Listing relies on this order, even if the clock steps back.
		p.CreatedMs = max(p.CreatedMs, t.payments[p.Index-1].CreatedMs)
	}
	t.add(p)
	t.record.Payment = p
	return nil
}

// charge creates a payment and tries its method.
func (t *tx) charge(p *Payment) error {
	if err := checkMethod(p.Method); err != nil {
		return err
	}
	if err := t.create(p); err != nil {
		return err
	}
	return t.attempt(p, p.Method)
}

// attempt tries a method. Only Stripe lets a declined payment be tried again.
func (t *tx) attempt(p *Payment, method string) error {
	if p.Status != Created && p.Status != Challenged && (p.Status != Declined || p.Face != Stripe) {
		return ErrState
	}
	if err := checkMethod(method); err != nil {
		return err
	}
	p.Method = method
	switch {
	case method == MethodDecline || t.refusing:
		t.decline(p)
	case method == Method3DS:
		p.Status = Challenged
		t.note(p, eventChallenge, 0, 0)
	case method == MethodBankDebit:
		p.Status = Pending
		t.note(p, eventPending, 0, 0)
		t.settleLater(p)
	default:
		t.approve(p)
	}
	return nil
}

func (t *tx) decline(p *Payment) {
	p.Status = Declined
	t.note(p, eventDecline, 0, 0)
}

func (t *tx) approve(p *Payment) {
	p.Status = Authorized
	t.note(p, eventAuthorize, p.Amount, 0)
	if !p.Manual {
		p.Status, p.Captured = Captured, p.Amount
		t.note(p, eventCapture, p.Amount, 0)
	}
}

// decide ends a challenge or a pending debit.
func (t *tx) decide(p *Payment, from Status, approved bool) error {
	switch {
	case p.Status != from:
		return ErrState
	case approved:
		t.approve(p)
	default:
		t.decline(p)
	}
	return nil
}

func (s *Sandbox) settleLater(p *Payment) {
	name := p.ID()
	// It fails only if somebody decided the debit first, or the sandbox has closed.
	time.AfterFunc(time.Until(p.createdAt().Add(s.options.DebitDelay)), func() { _ = s.SettleDebit(name) })
}

// capture takes part or all of a hold, and releases the rest.
func (t *tx) capture(p *Payment, amount int64, operation string) error {
	switch {
	case p.Status != Authorized:
		return ErrState
	case amount <= 0 || amount > p.Amount:
		return ErrAmount
	case t.refusing:
		return errRefused
	}
	p.Status, p.Captured, p.Operation = Captured, amount, operation
	t.note(p, eventCapture, amount, 0)
	return nil
}

func (t *tx) void(p *Payment, operation string) error {
	switch {
	case p.Status == Voided || p.Status == Pending || p.Captured > 0:
		return ErrState
	case t.refusing:
		return errRefused
	}
	kind := eventClose
	if p.Status == Authorized {
		kind = eventVoid
	}
	p.Status, p.Operation = Voided, operation
	t.note(p, kind, p.Amount, 0)
	return nil
}

func (t *tx) refund(p *Payment, amount int64, operation string) (Part, error) {
	return t.addPart(p, eventRefund, Part{ID: p.nextPartID(idPrefixes[p.Face].refund), Status: Refunded, Amount: amount, Operation: operation})
}

func (t *tx) dispute(p *Payment, amount int64) (Part, error) {
	return t.addPart(p, eventDisputeOpened, Part{ID: p.nextPartID(idPrefixes[p.Face].dispute), Status: DisputeOpen, Amount: amount})
}

func (t *tx) addPart(p *Payment, kind eventKind, part Part) (Part, error) {
	switch {
	case p.Status != Captured:
		return Part{}, ErrState
	case part.Amount <= 0 || part.Amount > p.refundable():
		return Part{}, ErrAmount
	case t.refusing:
		return Part{}, errRefused
	}
	p.Parts = append(p.Parts, part)
	t.note(p, kind, part.Amount, len(p.Parts))
	return part, nil
}

func (t *tx) movePart(p *Payment, partID string, from, to PartStatus, kind eventKind) error {
	i := p.partIndex(partID)
	if i < 0 {
		return ErrNotFound
	}
	if p.Parts[i].Status != from {
		return ErrState
	}
	p.Parts[i].Status = to
	t.note(p, kind, p.Parts[i].Amount, i+1)
	return nil
}
