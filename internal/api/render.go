package api

import (
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/problem"
)

const jsonType = "application/json"

// Responses share these headers, so nothing may change them.
var (
	jsonHeader    = http.Header{"Content-Type": {jsonType}}
	problemHeader = http.Header{"Content-Type": {problem.ContentType}}
	busyHeader    = http.Header{"Content-Type": {problem.ContentType}, "Retry-After": {"1"}}
)

var jsonOptions = json.JoinOptions(json.Deterministic(true), jsontext.AllowInvalidUTF8(true))

// render encodes a JSON response. It panics on a type that JSON cannot hold, which is a bug.
func render[Body any](status int, body Body) idempotency.Response {
	encoded, err := json.Marshal(&body, jsonOptions)
	if err != nil {
		panic(fmt.Sprintf("api: cannot encode %T: %v", body, err))
	}
	return idempotency.Response{Status: status, Header: jsonHeader, Body: append(encoded, '\n')}
}

// renderAccepted is a 202 for the object at location.
func renderAccepted[Body any](location string, body Body) idempotency.Response {
	response := render(http.StatusAccepted, body)
	response.Header = http.Header{"Content-Type": {jsonType}, "Location": {location}, "Retry-After": {"1"}}
	return response
}

func renderProblem(p *apiProblem, busy bool) idempotency.Response {
	response := render(p.Status, p)
	response.Header = problemHeader
	if busy {
		response.Header = busyHeader
	}
	return response
}

// Renderer is the engine's way to the API's responses.
type Renderer struct{}

// Decided answers the request that made operation n.
func (Renderer) Decided(p *payment.Payment, n int) idempotency.Response {
	op := &p.Operations[n]
	succeeded := op.Status() == payment.StatusSucceeded
	if op.Kind == payment.Refund {
		refund := p.RefundView(n)
		if succeeded {
			return render(http.StatusCreated, refund)
		}
		declined := newProblem(http.StatusPaymentRequired, "refund_declined", reason(op.Failure, "The refund failed."))
		declined.Refund = &refund
		return renderProblem(declined, false)
	}
	view := p.View()
	var refused *apiProblem
	switch {
	case succeeded && n == 0:
		return render(http.StatusCreated, view)
	case succeeded:
		return render(http.StatusOK, view)
	case op.Kind == payment.Void:
		refused = newProblem(http.StatusConflict, "invalid_state", reason(op.Failure, "The payment went through before it could be canceled."))
	default:
		refused = newProblem(http.StatusPaymentRequired, "payment_declined", reason(op.Failure, reason(view.Failure, "The payment was canceled.")))
	}
	refused.Payment = &view
	return renderProblem(refused, false)
}

// Refused is a 409, with Retry-After if it is only for now.
func (Renderer) Refused(refusal *payment.Refusal) idempotency.Response {
	refused := newProblem(http.StatusConflict, refusal.Code, refusal.Detail)
	if refusal.Payment != nil {
		refused.Payment = new(refusal.Payment.View())
	}
	return renderProblem(refused, refusal.Busy)
}

// renderOpen is the 202 for an operation that is not decided.
func renderOpen(p *payment.Payment, n int) idempotency.Response {
	view := p.View()
	if p.Operations[n].Kind != payment.Refund {
		return renderAccepted("/v1/payments/"+view.ID, view)
	}
	refund := p.RefundView(n)
	return renderAccepted("/v1/payments/"+view.ID+"/refunds/"+refund.ID, refund)
}

func reason(failure *payment.Failure, otherwise string) string {
	if failure == nil || failure.Message == "" {
		return otherwise
	}
	return failure.Message
}
