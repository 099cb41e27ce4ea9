package api

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/pan"
	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/problem"
	"github.com/semel/semel/internal/processor"
	"github.com/semel/semel/internal/store"
)

// apiProblem is a problem with the object that it is about.
type apiProblem struct {
	problem.Problem
	Payment *payment.View       `json:"payment,omitzero"`
	Refund  *payment.RefundView `json:"refund,omitzero"`
}

func (p *apiProblem) GetStatus() int { return p.Status }

func (p *apiProblem) ContentType(string) string { return problem.ContentType }

func newProblem(status int, code, detail string) *apiProblem {
	return &apiProblem{Problem: *problem.New(status, code, detail)}
}

// invalid is a 400 that names a field.
func invalid(field, reason string) *problem.Problem {
	return problem.New(http.StatusBadRequest, idempotency.CodeInvalidRequest, pan.Redact(field+": "+reason))
}

func validationError(_ int, message string, findings ...error) huma.StatusError {
	return &apiProblem{Problem: *describeFindings(message, findings)}
}

// describeFindings turns huma's findings into one 400. It names fields, and never repeats their values.
func describeFindings(message string, findings []error) *problem.Problem {
	const mostShown, longest = 5, 200
	var details []string
	for _, finding := range findings[:min(len(findings), mostShown)] {
		text := finding.Error()
		if detail := (*huma.ErrorDetail)(nil); errors.As(finding, &detail) {
			text = strings.TrimPrefix(detail.Location, "body.") + ": " + detail.Message
		}
		text = pan.Redact(text)
		details = append(details, text[:min(len(text), longest)])
	}
	if len(details) > 0 {
		message = strings.Join(details, "; ")
	}
	return problem.New(http.StatusBadRequest, idempotency.CodeInvalidRequest, message)
}

// failure is the one place where an error becomes a response.
func (c *call) failure(err error) idempotency.Response {
	var (
		p           *apiProblem
		plain       *problem.Problem
		refusal     *payment.Refusal
		unsupported *processor.UnsupportedError
	)
	switch {
	case errors.As(err, &refusal):
		if c.refusal = refusal.Code; refusal.Payment != nil {
			c.subject = refusal.Payment.ID
		}
		return Renderer{}.Refused(refusal)
	case errors.As(err, &plain):
		p = &apiProblem{Problem: *plain}
	case errors.As(err, &unsupported):
		p = &apiProblem{Problem: *invalid(unsupported.Field, unsupported.Reason)}
	case errors.Is(err, store.ErrNotFound):
		p = newProblem(http.StatusNotFound, "not_found", "The merchant has no such object.")
	case errors.Is(err, store.ErrUnavailable), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		p = newProblem(http.StatusServiceUnavailable, idempotency.CodeUnavailable,
			"The database is busy or unreachable, so the request may or may not have been accepted. Retry with the same key.")
	default:
		slog.Error("request failed", "request_id", store.FormatRequestID(c.requestID), "error", err)
		p = newProblem(http.StatusInternalServerError, idempotency.CodeInternal, "Something went wrong. Retry with the same key.")
	}
	c.refusal = p.Code
	return renderProblem(p, p.Status == http.StatusServiceUnavailable)
}

// log writes a line for a request that failed on our side, and at debug level for every request.
func (c *call) log(ctx context.Context, route string) {
	level := slog.LevelDebug
	if c.status == http.StatusInternalServerError {
		level = slog.LevelError
	}
	if !slog.Default().Enabled(ctx, level) {
		return
	}
	var merchant string
	if c.merchant != nil {
		merchant = c.merchant.ID
	}
	slog.Log(ctx, level, "request", "request_id", store.FormatRequestID(c.requestID), "route", route,
		"merchant", merchant, "status", c.status, "duration", time.Since(c.arrived))
}
