package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/semel/semel/internal/egress"
	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/pan"
	"github.com/semel/semel/internal/saga"
	"github.com/semel/semel/internal/store"
)

// Retry lets a parked saga try again. Like Cancel and Resolve it fails with a *saga.Refusal, and leaves the calls
// that it makes due to the outbox.
func (o *Orchestrator) Retry(ctx context.Context, sagaID id.ID, by store.Actor) (*saga.Saga, error) {
	return o.operate(ctx, sagaID, by, "retry", "", (*saga.Transition).Retry)
}

// Cancel undoes a saga that has not passed its pivot.
func (o *Orchestrator) Cancel(ctx context.Context, sagaID id.ID, by store.Actor) (*saga.Saga, error) {
	return o.operate(ctx, sagaID, by, "cancel", "", (*saga.Transition).Cancel)
}

// Resolve takes an operator's word for the work that a saga is parked on.
func (o *Orchestrator) Resolve(ctx context.Context, sagaID id.ID, by store.Actor, word saga.Resolution) (*saga.Saga, error) {
	if strings.TrimSpace(word.Note) == "" {
		return nil, errors.New("a note is needed: say how you know")
	}
	var flaw string
	if word.Result, flaw = readResult(egress.Reply{Body: word.Result, Truncated: len(word.Result) > MaxResults}); flaw != "" {
		return nil, errors.New(flaw)
	}
	outcome := "failed"
	if word.Succeeded {
		outcome = "succeeded"
	}
	detail := fmt.Sprintf("%s %s: %s", word.Step, outcome, pan.Redact(word.Note))
	return o.operate(ctx, sagaID, by, "resolve", detail, func(t *saga.Transition) error { return t.Resolve(word) })
}

func (o *Orchestrator) operate(ctx context.Context, sagaID id.ID, by store.Actor, action, detail string, rule func(*saga.Transition) error) (_ *saga.Saga, err error) {
	var from standing
	if from.saga, err = o.Any(ctx, sagaID); err != nil {
		return nil, err
	}
	if from.merchant, err = o.store.Merchant(ctx, from.saga.Merchant); err != nil {
		return nil, err
	}
	next, err := o.decide(ctx, from, func(m *move) error {
		m.audit(by, action, detail)
		return rule(m.Transition)
	})
	return next.saga, err
}

// RetryParked retries every saga that is parked now, and returns how many that is.
func (o *Orchestrator) RetryParked(ctx context.Context, by store.Actor) (retried int, _ error) {
	parked, err := store.Query(ctx, o.store.Pool, pgx.RowTo[[16]byte], "SELECT id FROM semel.outbox WHERE kind = $1 AND due_at IS NULL ORDER BY id", Job)
	if err != nil {
		return 0, err
	}
	for _, sagaID := range parked {
		// A saga that somebody else has ended meanwhile is refused.
		if _, err := o.Retry(ctx, sagaID, by); err == nil {
			retried++
		} else if !errors.As(err, new(*saga.Refusal)) {
			return retried, err
		}
	}
	return retried, nil
}
