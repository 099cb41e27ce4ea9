package client

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// ErrDeclined matches an APIError for a payment or refund that the processor refused.
var ErrDeclined = errors.New("semel: declined")

// APIError is a final refusal. Its Code is stable, and is empty if something other than Semel answered.
type APIError struct {
	Problem
	IdempotencyKey string
}

func newAPIError(got reply, key string) *APIError {
	refusal := &APIError{IdempotencyKey: key}
	if json.Unmarshal(got.body, &refusal.Problem) != nil || refusal.Code == "" {
		refusal.Problem = Problem{Detail: http.StatusText(got.status)}
	}
	refusal.Status = int64(got.status)
	return refusal
}

func (e *APIError) Error() string { return fmt.Sprintf("semel: %d %s: %s", e.Status, e.Code, e.Detail) }

// Is matches ErrDeclined.
func (e *APIError) Is(target error) bool {
	return target == ErrDeclined && e.Status == http.StatusPaymentRequired
}

// mayPass reports whether the same request could get another answer soon.
func (e *APIError) mayPass(header http.Header) bool {
	if e.Status == http.StatusConflict {
		return header.Get("Retry-After") != "" && (e.Payment == nil || e.Payment.Status != PaymentStatusRequiresAction)
	}
	return e.Status == http.StatusRequestTimeout || e.Status == http.StatusTooManyRequests || e.Status >= 500
}

// ignoresKey reports whether the refusal came before the key was looked at, and so says nothing of earlier attempts.
func (e *APIError) ignoresKey() bool {
	return e.Status == http.StatusUnauthorized || e.Status == http.StatusForbidden || e.Code == ""
}

// UnsettledError means that a call ended without a final answer. It may have taken effect, or may yet: repeat it
// with WithKey(IdempotencyKey) to find out, and never with a new key.
type UnsettledError struct {
	// IdempotencyKey is empty for a read.
	IdempotencyKey string
	// Pending is the payment, refund or saga of the last 202, if there was one.
	Pending jsontext.Value
	// Cause is what the last attempt met.
	Cause error
}

func (e *UnsettledError) Error() string {
	if e.IdempotencyKey == "" {
		return fmt.Sprintf("semel: no answer: %v", e.Cause)
	}
	return fmt.Sprintf("semel: no final answer; repeat the call with the key %s: %v", e.IdempotencyKey, e.Cause)
}

// Is matches what the cause matches, such as context.Canceled. There is no Unwrap, because errors.As would then
// find an APIError that is not final.
func (e *UnsettledError) Is(target error) bool { return errors.Is(e.Cause, target) }
