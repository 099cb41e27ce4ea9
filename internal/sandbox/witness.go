package sandbox

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/semel/semel/internal/money"
)

type eventKind uint8

const (
	eventAuthorize eventKind = iota
	eventCapture
	eventVoid
	eventRefund
	eventLapse
	eventReturn
	eventRefundFailed
	eventDisputeOpened
	eventDisputeWon
	// The rest move no money.
	eventDisputeLost
	eventChallenge
	eventPending
	eventDecline
	// eventClose ends a payment that held nothing.
	eventClose
)

// event is one thing that happened. It holds no pointer, so millions cost the collector nothing.
type event struct {
	AtMs    int64  `json:"at_ms"`
	Amount  int64  `json:"amount,omitzero"`
	Payment uint32 `json:"payment"`
	// Part counts from 1.
	Part int32     `json:"part,omitzero"`
	Kind eventKind `json:"kind"`
}

// MovementKind is one way in which money is held, released, taken or given back.
type MovementKind string

// The first four are the kinds of an Effect.
const (
	MoveAuthorize     MovementKind = "authorize"
	MoveCapture       MovementKind = "capture"
	MoveVoid          MovementKind = "void"
	MoveRefund        MovementKind = "refund"
	MoveReturn        MovementKind = "return"
	MoveRefundFailed  MovementKind = "refund_failed"
	MoveDisputeOpened MovementKind = "dispute_opened"
	MoveDisputeWon    MovementKind = "dispute_won"
)

var movementKinds = [...]MovementKind{
	eventAuthorize: MoveAuthorize, eventCapture: MoveCapture, eventVoid: MoveVoid, eventRefund: MoveRefund,
	eventLapse: MoveVoid, eventReturn: MoveReturn, eventRefundFailed: MoveRefundFailed,
	eventDisputeOpened: MoveDisputeOpened, eventDisputeWon: MoveDisputeWon,
}

// Effect is an authorization, capture, void or refund. An automatic capture is two, and a lapsed hold is a void.
type Effect struct {
	Kind     string `json:"kind"`
	OrderID  string `json:"order_id"`
	Amount   int64  `json:"amount"`
	Currency string `json:"currency"`
}

// Movement is an effect, return, failed refund or dispute, with all that a statement says about it.
type Movement struct {
	Kind    MovementKind `json:"kind"`
	At      time.Time    `json:"at"`
	Face    Face         `json:"face"`
	Account string       `json:"account,omitzero"`
	// ID names the capture, refund or dispute, and PaymentID its payment.
	ID        string `json:"id"`
	PaymentID string `json:"payment_id"`
	Reference string `json:"reference"`
	OrderID   string `json:"order_id"`
	Operation string `json:"operation,omitzero"`
	// Money is always positive.
	Money money.Money `json:"money"`
	Fee   int64       `json:"fee"`
}

// Gross is what the movement adds to the merchant's balance before its fee. Holds add nothing.
func (m Movement) Gross() int64 {
	switch m.Kind {
	case MoveCapture, MoveRefundFailed, MoveDisputeWon:
		return m.Money.Amount
	case MoveRefund, MoveReturn, MoveDisputeOpened:
		return -m.Money.Amount
	default:
		return 0
	}
}

const captureFeePerMille = 29

func (s *Sandbox) movement(e event) Movement {
	p := s.payments[e.Payment]
	m := Movement{
		Kind: movementKinds[e.Kind], At: time.UnixMilli(e.AtMs).UTC(), Face: p.Face, Account: p.Account,
		ID: p.CaptureID(), PaymentID: p.ID(), Reference: p.Reference, OrderID: p.OrderID,
		Money: p.money(e.Amount),
	}
	if e.Part > 0 {
		m.ID, m.Operation = p.Parts[e.Part-1].ID, p.Parts[e.Part-1].Operation
	}
	if e.Kind == eventCapture {
		m.Operation, m.Fee = p.Operation, e.Amount*captureFeePerMille/1000
	}
	return m
}

// Movements lists every movement, oldest first.
func (s *Sandbox) Movements() []Movement {
	s.witness()
	defer s.mu.Unlock()
	return s.movements("")
}

// movements lists one face's, or every face's if none is named.
func (s *Sandbox) movements(face Face) []Movement {
	var all []Movement
	for _, e := range s.history {
		if int(e.Kind) < len(movementKinds) && (face == "" || s.payments[e.Payment].Face == face) {
			all = append(all, s.movement(e))
		}
	}
	return all
}

// Effects lists what the sandbox did, oldest first.
func (s *Sandbox) Effects() []Effect { return s.EffectsOf("") }

// EffectsOf is Effects for one order, or for all if orderID is empty. Vendors that are not told the order list
// our reference in its place.
func (s *Sandbox) EffectsOf(orderID string) []Effect {
	s.witness()
	defer s.mu.Unlock()
	effects := []Effect{}
	for _, e := range s.history {
		p := s.payments[e.Payment]
		if order := cmp.Or(p.OrderID, p.Reference); e.Kind <= eventLapse && (orderID == "" || order == orderID) {
			effects = append(effects, Effect{string(movementKinds[e.Kind]), order, e.Amount, string(p.Currency)})
		}
	}
	return effects
}

func (s *Sandbox) serveEffects(w http.ResponseWriter, r *http.Request) {
	w.Header()["Content-Type"] = jsonContentType
	_ = json.MarshalWrite(w, s.EffectsOf(r.URL.Query().Get("order_id")), lenientText) // Only the connection can fail.
}

// Payment returns a copy of the payment with this id or reference.
func (s *Sandbox) Payment(name string) (Payment, bool) {
	s.witness()
	defer s.mu.Unlock()
	p := s.find(name)
	if p == nil {
		return Payment{}, false
	}
	snapshot := *p
	snapshot.Parts = slices.Clone(p.Parts)
	return snapshot, true
}
