package client

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// ErrWebhookVerification means that a delivery's signature is missing, wrong or more than five minutes old.
var ErrWebhookVerification = errors.New("semel: the webhook could not be verified")

// VerifyWebhook checks a delivery against its endpoint's secret and returns the event. The body must be the bytes
// as they arrived. An event can be delivered more than once, always with the same ID.
func VerifyWebhook(secret string, header http.Header, body []byte) (*Event, error) {
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return nil, fmt.Errorf("semel: webhook secret: %w", err)
	}
	if err := verifier.Verify(body, header); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrWebhookVerification, err)
	}
	return decode[Event](body)
}

// Payment is the payment after a payment.* event, and nil for any other event.
func (e Event) Payment() (*Payment, error) { return eventData[Payment](e, "payment.") }

// Refund is the refund after a refund.* event, and nil for any other event.
func (e Event) Refund() (*Refund, error) { return eventData[Refund](e, "refund.") }

func eventData[T any](e Event, prefix string) (*T, error) {
	if !strings.HasPrefix(e.Type, prefix) {
		return nil, nil
	}
	return decode[T](e.Data)
}
