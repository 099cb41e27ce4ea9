package webhook

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/semel/semel/internal/id"
	"github.com/semel/semel/internal/store"
)

// Selection names one event by its id, or else those from From until before To. A zero To is now.
type Selection struct {
	Event    string
	From, To time.Time
}

// Redelivery is a request to send events again.
type Redelivery struct {
	ID       string `json:"id"`
	Endpoint string `json:"endpoint"`
	Events   int64  `json:"events" doc:"How many events the range holds, counted before the endpoint's filter."`
}

// redelivery is a row of webhook_redeliveries.
type redelivery struct {
	Endpoint uuid.UUID `json:"endpoint"`
	ID       uuid.UUID `json:"id"`
	Position int64     `json:"position"`
	Last     int64     `json:"last_position"`
}

// It ends a pause, so that whoever has mended a receiver sees the result at once.
var insertRedelivery = &store.Statement{Rank: 1, SQL: `
	WITH queued AS (
		INSERT INTO semel.webhook_redeliveries SELECT * FROM json_populate_recordset(NULL::semel.webhook_redeliveries, $1) RETURNING endpoint
	) UPDATE semel.webhook_endpoints e SET paused_until = NULL FROM queued WHERE e.id = queued.endpoint`}

// Redeliver sends events to an endpoint again, whether or not they were delivered, or came before the endpoint.
func (s *Service) Redeliver(ctx context.Context, merchant int32, endpointID string, selection Selection) (edit Edit[Redelivery], err error) {
	e, err := s.find(ctx, merchant, endpointID)
	if err != nil {
		return edit, err
	}
	if e.disabled != "" {
		return edit, &InvalidError{"endpoint", "is disabled; enable it first"}
	}
	if err := s.checkRoom(ctx, `semel.webhook_redeliveries WHERE endpoint = $1`, [16]byte(e.id), maxRedeliveries, "endpoint", "redeliveries waiting"); err != nil {
		return edit, err
	}
	r, detail := redelivery{Endpoint: uuid.UUID(e.id), ID: uuid.UUID(id.New(time.Now()))}, selection.Event
	switch {
	case selection.Event != "" && selection.From.IsZero() && selection.To.IsZero():
		r.Last, err = s.positionOf(ctx, e, selection.Event)
		r.Position = r.Last - 1
	case selection.Event != "" || selection.From.IsZero():
		err = &InvalidError{"event", "name either one event, or a range with from and perhaps to"}
	default:
		r.Position, r.Last, err = s.positionsOf(ctx, merchant, selection)
		detail = fmt.Sprintf("%d events from %s", r.Last-r.Position, selection.From.UTC().Format(time.RFC3339))
	}
	edit = Edit[Redelivery]{
		Result:   Redelivery{ID: redeliveryPrefix.Format(id.ID(r.ID)), Endpoint: endpointID, Events: r.Last - r.Position},
		Endpoint: e.id, store: s.store, merchant: merchant, action: "webhook.redeliver", detail: detail,
	}
	if r.Last > r.Position {
		edit.writes = []store.Write{store.NewWrite(insertRedelivery, e.id, r)}
	}
	return edit, err
}

func (s *Service) positionOf(ctx context.Context, e *endpoint, eventID string) (int64, error) {
	parsed, _ := id.Event.Parse(eventID)
	event, err := s.store.Event(ctx, e.merchant, parsed)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return 0, &InvalidError{"event", "the merchant has no such event, or it has expired"}
	case err == nil && !e.wants(event):
		return 0, &InvalidError{"event", "the endpoint's filter leaves out " + event.Type}
	}
	return event.Position, err
}

func (e *endpoint) wants(event store.StoredEvent) bool {
	return len(e.events) == 0 || slices.ContainsFunc(e.events, func(pattern string) bool {
		matched, _ := path.Match(pattern, event.Type)
		return matched
	})
}

func (s *Service) positionsOf(ctx context.Context, merchant int32, selection Selection) (after, last int64, err error) {
	if !selection.To.IsZero() && !selection.From.Before(selection.To) {
		return 0, 0, &InvalidError{"to", "must be after from"}
	}
	span, err := store.QueryOne(ctx, s.store.Pool, pgx.RowToStructByPos[struct{ After, Last int64 }], `
		SELECT semel.position_before('events', 'created_at', $1, $2),
		       semel.position_before('events', 'created_at', $1, coalesce($3::timestamptz, now() + '1 day'))`,
		merchant, selection.From, zeronull.Timestamptz(selection.To))
	return span.After, span.Last, err
}
