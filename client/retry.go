package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/problem"
)

const (
	firstDelay   = 250 * time.Millisecond
	longestDelay = 4 * time.Second
)

var errPending = errors.New("accepted, but not settled yet")

// settle repeats a request until it has a final answer or no time left.
func settle[T any](ctx context.Context, c *Client, req request) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, c.config.Timeout+req.longPoll())
	defer cancel()
	deadline, _ := ctx.Deadline()
	_, wantsFile := any(new(T)).(*[]byte)
	unsettled := &UnsettledError{IdempotencyKey: req.key}

	for tries := 0; ; tries++ {
		got, err := c.attempt(ctx, req, wantsFile || req.contentType == fileType)
		switch {
		case err != nil:
		case got.status == http.StatusAccepted && !awaitsBuyer(got.body):
			unsettled.Pending, err = got.body, errPending
		case got.status/100 == 2:
			var answer *T
			if answer, err = decode[T](got.body); err == nil {
				return answer, nil
			}
		default:
			refusal := newAPIError(got, req.key)
			if err = refusal; refusal.mayPass(got.header) {
				break
			}
			if tries > 0 && refusal.ignoresKey() {
				unsettled.Cause = refusal
				return nil, unsettled
			}
			return nil, refusal
		}

		unsettled.Cause = err
		delay := problem.RetryAfter(got.header.Get("Retry-After")) + backoff.Delay(tries, firstDelay, longestDelay, rand.Uint64())
		if time.Until(deadline) < delay {
			return nil, unsettled
		}
		if !backoff.Sleep(ctx, delay) {
			unsettled.Cause = errors.Join(err, ctx.Err())
			return nil, unsettled
		}
	}
}

func decode[T any](body []byte) (*T, error) {
	answer := new(T)
	if raw, ok := any(answer).(*[]byte); ok {
		*raw = body
		return answer, nil
	}
	return answer, json.Unmarshal(body, answer)
}

// awaitsBuyer reports whether a 202 needs something that waiting cannot bring.
func awaitsBuyer(body []byte) bool {
	var subject struct {
		Status PaymentStatus `json:"status"`
	}
	return json.Unmarshal(body, &subject) == nil && subject.Status == PaymentStatusRequiresAction
}
