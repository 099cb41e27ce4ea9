package webhook

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/store"
)

// Attempt is one request to an endpoint.
type Attempt struct {
	ID             string    `json:"id"`
	Endpoint       string    `json:"endpoint"`
	Event          string    `json:"event"`
	EventType      string    `json:"event_type"`
	Number         int32     `json:"number" doc:"1 for a first try. A redelivery counts from 1 again."`
	CreatedAt      time.Time `json:"created_at"`
	Succeeded      bool      `json:"succeeded"`
	ResponseStatus int32     `json:"response_status,omitzero" doc:"Absent if no reply came."`
	DurationMs     int32     `json:"duration_ms"`
	Detail         string    `json:"detail,omitzero" doc:"Of a failure: why no reply came, or how the reply began."`
	NextAttemptAt  time.Time `json:"next_attempt_at,omitzero" doc:"The earliest time of the next try. A failure without it was the last."`
}

// AttemptFilter selects attempts by public ids. At least one of Endpoint, Event and Subject is needed.
type AttemptFilter struct {
	store.Window
	Endpoint, Event string
	// Subject selects the attempts for all events of a payment or saga.
	Subject id.ID
}

// Attempts reads the log, newest first.
func (s *Service) Attempts(ctx context.Context, merchant int32, filter AttemptFilter) ([]Attempt, error) {
	var endpointID id.ID
	if filter.Endpoint != "" {
		e, err := s.find(ctx, merchant, filter.Endpoint)
		if err != nil {
			return nil, err
		}
		endpointID = e.id
	}
	first, last := filter.Subject, filter.Subject.LastChild()
	if filter.Event != "" {
		var err error
		if first, err = id.Event.Parse(filter.Event); err != nil {
			return nil, &InvalidError{"event", err.Error()}
		}
		last = first
	}
	from, before := filter.Bounds()
	source, args := `(SELECT * FROM semel.webhook_attempts WHERE endpoint = $2)`, []any{merchant, zeronull.UUID(endpointID), [16]byte(from), [16]byte(before), filter.Limit}
	if !first.IsZero() {
		// OFFSET keeps the planner on the index of events.
		source = `(SELECT * FROM semel.webhook_attempts WHERE event BETWEEN $6 AND $7 AND ($2::uuid IS NULL OR endpoint::text = $2::text) OFFSET 0)`
		args = append(args, [16]byte(first), [16]byte(last))
	}
	return store.Query(ctx, s.store.Pool, scanAttempt, `
		SELECT id, endpoint, event, event_type, number, status, duration_ms, detail, next_attempt_at FROM `+source+` a
		WHERE id >= $3 AND id < $4 AND endpoint IN (SELECT id FROM semel.webhook_endpoints WHERE merchant = $1 AND NOT deleted)
		ORDER BY id DESC LIMIT $5`, args...)
}

func scanAttempt(row pgx.CollectableRow) (a Attempt, err error) {
	var (
		attemptID, endpointID, eventID [16]byte
		next                           zeronull.Timestamptz
	)
	err = row.Scan(&attemptID, &endpointID, &eventID, &a.EventType, &a.Number, &a.ResponseStatus, &a.DurationMs, &a.Detail, &next)
	a.ID, a.Endpoint, a.Event = AttemptPrefix.Format(attemptID), Prefix.Format(endpointID), id.Event.Format(eventID)
	a.CreatedAt, a.Succeeded, a.NextAttemptAt = id.ID(attemptID).Time(), a.ResponseStatus/100 == 2, time.Time(next).UTC()
	return a, err
}

// Expire removes the attempts from before a moment, and whatever is left of deleted endpoints.
func (s *Service) Expire(ctx context.Context, before time.Time) error {
	// A delivery that was under way when its endpoint was deleted may still write.
	const unused = `e.deleted AND NOT EXISTS (SELECT FROM semel.outbox WHERE id = e.id)`
	for _, sql := range []string{
		`DELETE FROM semel.webhook_attempts WHERE ctid = ANY (ARRAY(SELECT a.ctid FROM semel.webhook_endpoints e, LATERAL (
			SELECT ctid FROM semel.webhook_attempts WHERE endpoint = e.id AND id < CASE WHEN e.deleted THEN @never::uuid ELSE @before::uuid END LIMIT 5000) a LIMIT 5000))`,
		`DELETE FROM semel.webhook_retries WHERE ctid = ANY (ARRAY(
			SELECT r.ctid FROM semel.webhook_endpoints e JOIN semel.webhook_retries r ON r.endpoint = e.id WHERE e.deleted LIMIT 5000))`,
		`DELETE FROM semel.webhook_redeliveries r USING semel.webhook_endpoints e WHERE r.endpoint = e.id AND e.deleted`,
		`DELETE FROM semel.webhook_endpoints e WHERE ` + unused + `
			AND NOT EXISTS (SELECT FROM semel.webhook_attempts WHERE endpoint = e.id)
			AND NOT EXISTS (SELECT FROM semel.webhook_retries WHERE endpoint = e.id)`,
	} {
		for removed := true; removed; {
			tag, err := s.store.Pool.Exec(ctx, sql, pgx.NamedArgs{"before": [16]byte(id.Earliest(before)), "never": uuid.Max})
			if err != nil {
				return err
			}
			removed = tag.RowsAffected() > 0
		}
	}
	return nil
}
