package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/internal/egress"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/nesting"
	"github.com/semel/semel/internal/pan"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/telemetry"
)

const (
	// MaxResults bounds a saga's results together, since every commit and every later call carries them.
	MaxResults = 256 << 10
	// longestCode and longestMessage bound what is kept of a refusal, in characters.
	longestCode, longestMessage = 64, 300
)

// callBody is what a participant is sent. It is the same on every try.
type callBody struct {
	SagaID string `json:"saga_id"`
	Step   string `json:"step"`
	Action string `json:"action"`
	// StepKey is the step's idempotency key, in its compensation too.
	StepKey string                    `json:"step_key"`
	Input   jsontext.Value            `json:"input"`
	Results map[string]jsontext.Value `json:"results"`
	Failure *saga.Failure             `json:"failure,omitzero"`
}

func callKey(s *saga.Saga, call saga.Call) string {
	return id.Prefix("step").Format(id.ID(s.Origin(call)))
}

func (o *Orchestrator) callParticipant(ctx context.Context, now *standing) saga.Outcome {
	s, step, key := now.saga, &now.saga.Steps[now.call.Step], callKey(now.saga, *now.call)
	request := egress.Request{
		URL: step.URL, Live: now.merchant.Live, ID: key, Header: http.Header{idempotency.HeaderKey: {key}},
		Timeout: o.config.StepTimeout, ReplyBytes: MaxResults,
	}
	body := callBody{SagaID: id.Saga.Format(s.ID), Step: step.Name, Action: actionName(now.call), StepKey: key, Input: s.Input, Results: s.Results()}
	if now.call.Undo {
		request.URL, body.Failure, body.StepKey = step.CompensateURL, s.Failure, callKey(s, saga.Call{Step: now.call.Step})
	}
	if trace := telemetry.SaveTrace(ctx); trace != "" {
		request.Header.Set("Traceparent", trace)
	}
	var err error
	if request.Body, err = encode(&body); err == nil {
		request.Secrets, err = o.signingSecrets(ctx, now.merchant)
	}
	if err != nil || ctx.Err() != nil {
		return saga.Outcome{Verdict: saga.NotSent, Detail: "Semel could not prepare the call"}
	}
	reply, err := o.egress.Post(ctx, request)
	if err == nil {
		size := len(reply.Body)
		for _, result := range body.Results {
			size += len(result)
		}
		reply.Truncated = reply.Truncated || size > MaxResults
		return readReply(reply)
	}
	if op := (*net.OpError)(nil); errors.As(err, &op) && op.Op == "dial" {
		return saga.Outcome{Verdict: saga.NotSent, Detail: err.Error()}
	}
	return saga.Outcome{Verdict: saga.Unknown, Detail: err.Error()}
}

func readReply(reply egress.Reply) saga.Outcome {
	outcome := saga.Outcome{Verdict: saga.Judge(reply.Status), HTTPStatus: reply.Status, RetryAfter: reply.RetryAfter()}
	if outcome.Verdict == saga.Done {
		outcome.Result, outcome.Detail = readResult(reply)
		return outcome
	}
	// These are the members of an RFC 9457 problem, and of most other JSON errors.
	var told struct {
		Code    string `json:"code"`
		Detail  string `json:"detail"`
		Message string `json:"message"`
		Error   string `json:"error"`
	}
	_ = json.Unmarshal(reply.Body, &told) // The status says enough without them.
	outcome.Detail = cmp.Or(excerpt(cmp.Or(told.Detail, told.Message, told.Error), longestMessage), fmt.Sprintf("the participant answered %d", reply.Status))
	if outcome.Verdict == saga.Refused {
		outcome.Code = excerpt(told.Code, longestCode)
	}
	return outcome
}

// readResult returns what is kept of a successful reply, or says why nothing is.
func readResult(reply egress.Reply) (result jsontext.Value, note string) {
	result = reply.Body
	switch {
	case len(result) == 0:
		return nil, ""
	case reply.Truncated:
		return nil, fmt.Sprintf("the reply would take the results over %d KiB, so it is not kept", MaxResults>>10)
	case result.Compact(jsontext.AllowDuplicateNames(false), jsontext.AllowInvalidUTF8(false)) != nil:
		return nil, "the reply is not JSON, so it is not kept"
	case nesting.Exceeds(result, deepestResult):
		return nil, "the reply is nested too deeply, so it is not kept"
	case pan.In(string(result)):
		return nil, "the reply holds a card number, so it is not kept"
	}
	return result, ""
}

// deepestResult leaves room for the documents that a result is stored and sent in, under every parser's limit.
const deepestResult = 64

func excerpt(text string, longest int) string { return fmt.Sprintf("%.*s", longest, pan.Redact(text)) }
