package idempotency

import (
	"net/http"

	"github.com/semel/semel/internal/problem"
)

// The codes of the RFC 9457 problems that the middleware itself sends.
const (
	CodeKeyMissing      = "idempotency_key_missing"
	CodeKeyReused       = "idempotency_key_reused"
	CodeKeyInFlight     = "idempotency_key_in_flight"
	CodeOutcomeUnknown  = "idempotency_outcome_unknown"
	CodeResponseNotKept = "idempotency_response_not_kept"
	CodeInvalidRequest  = "invalid_request"
	CodeRequestTooLarge = "request_too_large"
	CodeUnauthorized    = "unauthorized"
	CodeUnavailable     = "unavailable"
	CodeInternal        = "internal_error"
)

var (
	keyMissing = problem.New(http.StatusBadRequest, CodeKeyMissing,
		"Send an Idempotency-Key header: a new UUID for each intent, and the same one on each retry.")
	keyInFlight = problem.New(http.StatusConflict, CodeKeyInFlight,
		"The first request with this Idempotency-Key is still running. Retry with the same key.")
	storeUnavailable = problem.New(http.StatusServiceUnavailable, CodeUnavailable,
		"The service cannot reach its store just now. Retry with the same Idempotency-Key.")
	handlerFailed = problem.New(http.StatusInternalServerError, CodeInternal, "The server failed to handle the request.")
)

func invalid(detail string) *problem.Problem {
	return problem.New(http.StatusBadRequest, CodeInvalidRequest, detail)
}

func unidentified(detail string) *problem.Problem {
	return problem.New(http.StatusUnauthorized, CodeUnauthorized, detail)
}

func keyReused(status int) *problem.Problem {
	return problem.New(status, CodeKeyReused,
		"This Idempotency-Key was first used with a different body or query. Use a new key for a new request.")
}

func outcomeUnknown(id Digest) *problem.Problem {
	return problem.New(http.StatusConflict, CodeOutcomeUnknown,
		"An earlier request with this Idempotency-Key may have taken effect, but left no answer, so it will not be run again. "+
			"Find out what happened before you use a new key. An operator can release this one by its id, "+id.String()+".")
}

// refuse replies with a problem. Its result is for a mode to return.
func (x *exchange) refuse(outcome Outcome, p *problem.Problem) (replied bool) {
	x.seen.Outcome, x.seen.Status = outcome, p.Status
	if p == keyInFlight {
		x.w.Header().Set("Retry-After", "1")
	}
	problem.Write(x.w, p)
	return true
}

func (x *exchange) unavailable(err error) (replied bool) {
	if x.r.Context().Err() == nil {
		x.fault("the store failed", err)
	}
	return x.refuse(OutcomeUnavailable, storeUnavailable)
}
