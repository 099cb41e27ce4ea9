package drill

import (
	"strings"

	"github.com/semel/semel/internal/sandbox"
)

// evidence is all that the judge sees.
type evidence struct {
	Orders []*order
	// StoredEvents are the ids that Semel has, and Received is what reached the shops.
	StoredEvents []string
	Received     map[string]event
	StaleWrites  []staleWrite
	// Deaths counts nodes that ended unasked.
	Deaths int64
}

// order is what each party knows of one order.
type order struct {
	Name   string
	Amount int64
	// Answers is what the shop was told, without repeats.
	Answers []answer
	// Movements is what the processor did.
	Movements []sandbox.Movement
	// Work counts the saga steps that stand at the shop's services.
	Work int
	// Payments is what the API lists in the end.
	Payments []object
	// Booked and Held are the ledger's balances at the processor and of holds.
	Booked, Held int64
}

// answer is one reply to a client.
type answer struct {
	Path, Key string
	// Reused says that the request came under a key that was answered for another body.
	Reused     bool `json:",omitzero"`
	Status     int
	Code       string `json:",omitzero"`
	Unreadable bool   `json:",omitzero"`
	Final      bool
	// Body is the hash of a final answer.
	Body  [32]byte `json:",omitzero"`
	About object   `json:",omitzero"`
}

// object is a payment, refund or saga, as far as a shop acts on it.
type object struct {
	ID                  string `json:"id"`
	OrderID             string `json:"order_id,omitzero"`
	Status              string `json:"status"`
	Amount              int64  `json:"amount,omitzero"`
	AmountCaptured      int64  `json:"amount_captured,omitzero"`
	AmountRefundPending int64  `json:"amount_refund_pending,omitzero"`
	PaymentID           string `json:"payment_id,omitzero"`
	ProcessorReference  string `json:"processor_reference,omitzero"`
	NextAction          struct {
		URL string `json:"url"`
	} `json:"next_action,omitzero"`
}

func (o object) isPayment() bool { return o.OrderID != "" }

func (o object) isRefund() bool { return o.PaymentID != "" }

func (o object) isSaga() bool { return strings.HasPrefix(o.ID, "saga_") }

func (o object) hasEnded() bool {
	return o.Status == "captured" || o.Status == "canceled" || o.Status == "failed"
}

// staleWrite is a commit under a lease that had passed to somebody else.
type staleWrite struct {
	Payment  string
	Accepted bool
}
