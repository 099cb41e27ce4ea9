package payment

import (
	"crypto/sha256"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/money"
)

// Kind is the external effect that an operation asks for.
type Kind string

// A payment starts with a charge or an authorization.
const (
	Charge    Kind = "charge"
	Authorize Kind = "authorize"
	Capture   Kind = "capture"
	Void      Kind = "void"
	Refund    Kind = "refund"
)

// Root is the hash of a request. Everything that a processor sees is derived from it, so a retry is the same
// request to the processor even when our own rows are lost.
type Root [16]byte

// Derive returns the root of work that follows from r.
func (r Root) Derive(label string) Root {
	sum := sha256.Sum256(append(append(make([]byte, 0, 128), r[:]...), label...))
	return Root(sum[:len(r)])
}

// Instrument is how the buyer pays. It is stored encrypted, and only while it may have to be sent.
type Instrument struct {
	// Method is the processor's token or saved method. Empty means that the buyer chooses in the browser.
	Method string `json:"method,omitzero"`
	// Chosen is true when Method came with a confirmation, after the first step.
	Chosen bool `json:"chosen,omitzero"`
	// Details is what the browser brought back from an Action.
	Details   jsontext.Value `json:"details,omitzero"`
	ReturnURL string         `json:"return_url,omitzero"`
	// Options is a JSON object of fields passed through to the processor.
	Options jsontext.Value `json:"options,omitzero"`
}

// Call is all that a processor is told about one step of one operation. Each time that step is resent, every
// field that can reach the request is the same.
type Call struct {
	Kind Kind
	Root Root
	// Step counts from 0. It rises after FactPrepared, with each confirmation by the buyer, and each time that a
	// void finds nothing, so each of those gets a new key.
	Step int
	// Money is what this operation moves. For a void it is the payment's amount.
	Money money.Money

	// Reference is our name for the attempt: 39 lower-case letters and digits.
	Reference string
	// ProcessorReference is the processor's name for the attempt, or empty while we know none.
	ProcessorReference string
	// ID is the processor's name for this capture or refund, once it has acknowledged it.
	ID          string
	OrderID     string
	Description string
	// Opening is the payment's first call as it was last sent, for a capture, void or refund. Its Money is the
	// payment's amount. Its Instrument is set only while the authorization is undecided.
	Opening *Call
	// Instrument is set for a charge or an authorization.
	Instrument Instrument

	// InDoubt says that an earlier send of this step may have taken effect, or may yet. It must not change the
	// request. On Opening it tells a void whether a request may still be on its way.
	InDoubt bool
	// Since is when this step was first committed. It must not change the request.
	Since time.Time
}

// Key is the idempotency key of one HTTP request of this step: 28 characters. An adapter that needs several
// requests for a step gives each a different part.
func (c *Call) Key(part string) string {
	key := c.Root.Derive(string(c.Kind) + "/" + strconv.Itoa(c.Step) + "/" + part)
	return id.Spell("sk", key[:])
}

// Operation is our name for this capture, void or refund, to be stored at the processor and repeated in
// Fact.Operation: 28 lower-case letters and digits.
func (c *Call) Operation() string { return c.Root.operationName() }

const operationPrefix = "so"

func (r Root) operationName() string {
	name := r.Derive("name")
	return id.Spell(operationPrefix, name[:])
}

// IsOperationName reports whether text has the form of Call.Operation, as opposed to a name that somebody typed
// into a processor's dashboard.
func IsOperationName(text string) bool {
	encoded, found := strings.CutPrefix(text, operationPrefix)
	raw, err := id.Encoding.DecodeString(encoded)
	return found && err == nil && len(raw) == len(Root{})
}

// OrderDigest stands for a merchant's order in indexes and references.
type OrderDigest [16]byte

// DigestOrder hashes a merchant's public id and its order_id.
func DigestOrder(merchant, orderID string) OrderDigest {
	sum := sha256.Sum256([]byte(merchant + "\x00" + orderID))
	return OrderDigest(sum[:len(OrderDigest{})])
}

const (
	referencePrefix = "sm"
	// With the order's digest this fills 39 characters; Square allows 40.
	referenceRootBytes = 7
)

// NewReference names an attempt. It starts with the order's digest, so the order index finds it too.
func NewReference(order OrderDigest, root Root) string {
	return id.Spell(referencePrefix, append(order[:], root[:referenceRootBytes]...))
}

// ParseReference reports whether text is one of our references, and for which order.
func ParseReference(text string) (OrderDigest, bool) {
	encoded, found := strings.CutPrefix(text, referencePrefix)
	raw, err := id.Encoding.DecodeString(encoded)
	if !found || err != nil || len(raw) != len(OrderDigest{})+referenceRootBytes {
		return OrderDigest{}, false
	}
	return OrderDigest(raw[:len(OrderDigest{})]), true
}
