// Package processor is the contract between Semel and a payment processor's adapter.
package processor

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"time"

	"github.com/semel/semel/internal/payment"
)

// Config is one merchant's account at one processor.
type Config struct {
	// BaseURL is empty for the processor's own address.
	BaseURL string
	Live    bool
	Secret  string
	// WebhookSecret is empty until the operator sets one.
	WebhookSecret string
	// WebhookURL is the public address of this account's endpoint, which some signatures cover.
	WebhookURL string
	Options    map[string]string
	// Timeout bounds one Send or LookUp.
	Timeout time.Duration
}

// Traits are the parts of a processor's contract that decide how an unknown outcome may be resolved.
type Traits struct {
	// KeyRetention is how long the processor is sure to remember an idempotency key.
	KeyRetention time.Duration
	// KeysFollowSecret is true where a new API secret starts a new key space, so a resend would be a new request.
	KeysFollowSecret bool
	// HoldLifetime is how long an authorization lasts when the processor does not say.
	HoldLifetime time.Duration
	// ActionLifetime is how long a buyer has to act before the attempt is voided.
	ActionLifetime time.Duration
}

// Adapter speaks one processor's protocol for one account. It is safe for concurrent use and keeps no state
// about payments.
type Adapter interface {
	Traits() Traits
	// Check refuses what this processor cannot do, before anything is committed or sent. It does no I/O.
	// Its error is an *UnsupportedError.
	Check(call *payment.Call) error
	// Send performs one step. It never retries by itself, and may be called again with the same step.
	Send(ctx context.Context, call *payment.Call) payment.Outcome
	// LookUp reports what the processor now knows about the call's payment, and about the call's own operation
	// if that is a refund. It moves no money.
	LookUp(ctx context.Context, call *payment.Call) payment.Outcome
}

// UnsupportedError names the field of a request that a processor cannot honour.
type UnsupportedError struct {
	Field  string
	Reason string
}

func (e *UnsupportedError) Error() string { return e.Field + ": " + e.Reason }

// Notice is one event from a processor's webhook.
type Notice struct {
	// ID is the same on each delivery of the event.
	ID string `json:"id"`
	// Evidence finds its payment by Reference, or else by ProcessorReference.
	Evidence payment.Evidence `json:"evidence"`
	// Hint marks an event that proves nothing by itself: its payment is looked up instead.
	Hint bool `json:"hint,omitzero"`
}

// ErrUnverified means that a webhook's signature is missing, wrong or stale.
var ErrUnverified = errors.New("webhook signature is missing, wrong or stale")

// Notifier is an Adapter whose processor sends webhooks.
type Notifier interface {
	// ParseWebhook verifies a delivery and returns its events, leaving out the kinds that do not matter.
	ParseWebhook(header http.Header, body []byte, now time.Time) ([]Notice, error)
}

// Lister is an Adapter whose processor can list payments, which finds those that a restore has lost.
type Lister interface {
	// Payments yields the present state of each payment with one of our references made in [from, to).
	Payments(ctx context.Context, from, to time.Time) iter.Seq2[Listed, error]
}

// Listed is a payment as a processor lists it.
type Listed struct {
	// OrderID is empty where the processor does not keep it.
	OrderID   string
	CreatedAt time.Time
	Evidence  payment.Evidence
	// Refunded and Disputed are set where the list has no more than that, and the facts need a look-up.
	Refunded int64
	Disputed bool
}
