package wire

import (
	"fmt"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/semel/semel/internal/payment"
	"github.com/semel/semel/internal/problem"
)

// retryAfterMax keeps one wild header from stopping an account for long.
const retryAfterMax = 10 * time.Minute

// Reply is a processor's answer. Its Status is 0 if none came.
type Reply struct {
	Status int
	Body   []byte
	// Replayed and Transient are the headers Idempotent-Replayed and Transient-Error.
	Replayed, Transient bool

	retryAfter time.Duration
	lost       *payment.Outcome
}

func notSent(why string, wait time.Duration) Reply {
	return Reply{lost: &payment.Outcome{Verdict: payment.NotExecuted, Note: why, RetryAfter: wait}}
}

func unanswered(why string) Reply {
	return Reply{lost: &payment.Outcome{Verdict: payment.Unknown, Note: why}}
}

// OK reports a 2xx status.
func (r Reply) OK() bool { return r.Status/100 == 2 }

// Decode reads the body as JSON, and reports whether it could.
func Decode[Body any](r Reply) (Body, bool) {
	var body Body
	err := json.Unmarshal(r.Body, &body)
	return body, err == nil
}

// Undecided is the outcome of a reply in which the adapter found neither a result nor a refusal. Code is the
// processor's error code, if any; its message is left out, since that may repeat a token or a secret.
func (r Reply) Undecided(code string) payment.Outcome {
	if r.lost != nil {
		return *r.lost
	}
	outcome := payment.Outcome{RetryAfter: r.retryAfter, Note: fmt.Sprintf("HTTP %d %.60s", r.Status, code)}
	switch {
	case r.OK():
		outcome.Note = fmt.Sprintf("HTTP %d with a reply that cannot be understood", r.Status)
	case r.Status == http.StatusUnauthorized:
		outcome.Verdict, outcome.Note = payment.NotExecuted, outcome.Note+": the processor refuses this account's secret"
	case r.Status == http.StatusTooManyRequests:
		outcome.Verdict = payment.NotExecuted
	}
	return outcome
}

// NotExecuted is the outcome of a reply that the adapter knows to mean "nothing was done; try later".
func (r Reply) NotExecuted(code string) payment.Outcome {
	outcome := r.Undecided(code)
	outcome.Verdict = payment.NotExecuted
	return outcome
}

// Err describes a failed read.
func (r Reply) Err(code string) error { return fmt.Errorf("the processor: %s", r.Undecided(code).Note) }

func retryAfter(status int, header []byte) time.Duration {
	if status != http.StatusTooManyRequests && status != http.StatusServiceUnavailable {
		return 0
	}
	return min(problem.RetryAfter(string(header)), retryAfterMax)
}

// Answered is the outcome that carries a processor's word.
func Answered(evidence payment.Evidence) payment.Outcome {
	return payment.Outcome{Verdict: payment.Answered, Evidence: evidence}
}

// Rejected is the outcome of a request that did nothing and never will.
func Rejected(code, message string) payment.Outcome {
	return payment.Outcome{Verdict: payment.Rejected, Failure: &payment.Failure{Code: code, Message: message}, Note: code}
}
