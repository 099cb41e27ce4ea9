package store

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/semel/semel/internal/id"
)

// ErrCursorAhead means that a cursor is past the merchant's newest event, so it was not given out to this merchant.
var ErrCursorAhead = errors.New("not a position of this merchant's")

// ExpiredError means that retention has removed events which come after a cursor.
type ExpiredError struct {
	Missed int64
	// Oldest is just before the oldest event that is kept.
	Oldest Cursor
}

func (e *ExpiredError) Error() string {
	return fmt.Sprintf("%d events after this position have expired", e.Missed)
}

// StoredEvent is an event's JSON, and what it is routed by.
type StoredEvent struct {
	ID                       id.ID
	Position                 int64
	Aggregate, Subject, Type string
	Payload                  []byte
}

const eventColumns = "id, position, aggregatetype, aggregateid, type, payload"

func scanEvent(row pgx.CollectableRow) (e StoredEvent, err error) {
	err = row.Scan((*[16]byte)(&e.ID), &e.Position, &e.Aggregate, &e.Subject, &e.Type, &e.Payload)
	return e, err
}

// EventFilter selects events. Zero fields select everything, but Limit is needed.
type EventFilter struct {
	After Cursor
	// Last is the highest position to read.
	Last int64
	// Types are exact, or end in "*".
	Types    []string
	Subject  id.ID
	From, To time.Time
	Limit    int
}

// EventPage is a stretch of a merchant's events.
type EventPage struct {
	Events []StoredEvent
	// Next is past the events, and past whatever the filter left out.
	Next Cursor
	// More says that the stretch ended early. It may do so with no events, when the filter matches few.
	More bool
	// Closed says that no event to come can match, because To or Last has been passed.
	Closed bool
}

var likePattern = strings.NewReplacer("_", `\_`, "*", "%")

// eventsScanned bounds the rows that one read looks at.
const eventsScanned = 50_000

// Events reads a merchant's events after a cursor, oldest first. It never skips: a cursor from before the oldest
// event that is kept fails with an *ExpiredError.
func (s *Store) Events(ctx context.Context, merchant int32, filter EventFilter) (EventPage, error) {
	type bounds struct{ Epoch, Resumed, Expired, Head, BeforeFrom, BeforeTo int64 }
	b, err := QueryOne(ctx, s.Pool, pgx.RowToStructByPos[bounds], `
		SELECT semel.current_epoch(), semel.resume_position('events', $1, $2, $3),
		       coalesce(min(position) - 1, 0), coalesce(max(position), 0),
		       semel.position_before('events', 'created_at', $1, coalesce($4::timestamptz, '-infinity')),
		       semel.position_before('events', 'created_at', $1, coalesce($5::timestamptz, 'infinity'))
		FROM semel.events WHERE merchant = $1`,
		merchant, filter.After.Epoch, filter.After.Position, zeronull.Timestamptz(filter.From), zeronull.Timestamptz(filter.To))
	switch {
	case err != nil:
		return EventPage{}, err
	case b.Resumed > b.Head:
		return EventPage{}, ErrCursorAhead
	case b.Resumed < b.Expired && filter.After != Cursor{}:
		return EventPage{}, &ExpiredError{Missed: b.Expired - b.Resumed, Oldest: Cursor{b.Epoch, b.Expired}}
	}
	if filter.Last == 0 {
		filter.Last = math.MaxInt64
	}
	after := max(b.Resumed, b.Expired, b.BeforeFrom)
	last := max(after, min(b.Head, b.BeforeTo, filter.Last))
	page := EventPage{Next: Cursor{b.Epoch, last}, Closed: b.BeforeTo < b.Head || filter.Last <= b.Head}
	if after == last {
		return page, nil
	}
	if filter.Subject.IsZero() {
		page.Next.Position = min(last, after+eventsScanned)
	}
	if page.Events, err = s.readEvents(ctx, merchant, Cursor{b.Epoch, after}, page.Next.Position, filter); err != nil {
		return EventPage{}, err
	}
	if page.More = page.Next.Position < last; len(page.Events) > filter.Limit {
		page.Events, page.More = page.Events[:filter.Limit], true
		page.Next.Position = page.Events[filter.Limit-1].Position
	}
	return page, nil
}

func (s *Store) readEvents(ctx context.Context, merchant int32, after Cursor, last int64, filter EventFilter) ([]StoredEvent, error) {
	var patterns []string
	for _, pattern := range filter.Types {
		patterns = append(patterns, likePattern.Replace(pattern))
	}
	if patterns == nil && filter.Subject.IsZero() {
		// Positions have no gaps. A narrow range is cheap under any plan.
		last = min(last, after.Position+int64(filter.Limit)+1)
	}
	source, args := "semel.events", []any{merchant, after.Position, last, patterns, filter.Limit + 1}
	if !filter.Subject.IsZero() {
		// OFFSET keeps the planner on the index of ids.
		source = "(SELECT * FROM semel.events WHERE id BETWEEN $6 AND $7 OFFSET 0)"
		args = append(args, [16]byte(filter.Subject), [16]byte(filter.Subject.LastChild()))
	}
	var (
		batch  pgx.Batch
		events []StoredEvent
	)
	batch.Queue(`SELECT `+eventColumns+` FROM `+source+` e
		WHERE merchant = $1 AND position > $2 AND position <= $3 AND ($4::text[] IS NULL OR type LIKE ANY ($4))
		ORDER BY position LIMIT $5`, args...).Query(func(rows pgx.Rows) (err error) {
		events, err = pgx.CollectRows(rows, scanEvent)
		return err
	})
	// Retention or a failover may have come since the bounds were read.
	batch.Queue(`SELECT semel.current_epoch() = $2 AND coalesce(min(position) <= $3::bigint + 1, false) FROM semel.events WHERE merchant = $1`,
		merchant, after.Epoch, after.Position).QueryRow(func(row pgx.Row) error {
		var unchanged bool
		if err := row.Scan(&unchanged); err != nil || unchanged {
			return err
		}
		return errors.New("the events changed while they were read")
	})
	err := s.Pool.SendBatch(ctx, &batch).Close()
	return events, unavailable(err)
}

// Event reads one of a merchant's events.
func (s *Store) Event(ctx context.Context, merchant int32, eventID id.ID) (StoredEvent, error) {
	return QueryOne(ctx, s.Pool, scanEvent, `SELECT `+eventColumns+` FROM semel.events WHERE id = $1 AND merchant + 0 = $2`, [16]byte(eventID), merchant)
}

// EventsAt reads those of the positions that are still kept.
func (s *Store) EventsAt(ctx context.Context, merchant int32, positions []int64) ([]StoredEvent, error) {
	return Query(ctx, s.Pool, scanEvent, `SELECT `+eventColumns+` FROM semel.events WHERE merchant = $1 AND position = ANY ($2)`, merchant, positions)
}

// EventHeads is the position of each merchant's newest event.
type EventHeads struct {
	Epoch     int64
	Positions map[int32]int64
	snapshot  string
}

// EventHeads reads the heads again. If nothing at all has committed since last, which may be zero, that costs one
// comparison.
func (s *Store) EventHeads(ctx context.Context, last EventHeads) (EventHeads, error) {
	var (
		heads     = EventHeads{Positions: last.Positions}
		merchants []int32
		positions []int64
	)
	err := s.Pool.QueryRow(ctx, `
		SELECT epoch, snapshot, merchants, positions
		FROM (SELECT semel.current_epoch() AS epoch, pg_current_snapshot()::text AS snapshot) now, LATERAL (
			SELECT array_agg(number) AS merchants,
			       array_agg((SELECT coalesce(max(position), 0) FROM semel.events WHERE merchant = number)) AS positions
			FROM semel.merchants WHERE epoch <> $1 OR snapshot <> $2
		) heads`, last.Epoch, last.snapshot).Scan(&heads.Epoch, &heads.snapshot, &merchants, &positions)
	if err != nil {
		return last, unavailable(err)
	}
	if merchants != nil {
		heads.Positions = make(map[int32]int64, len(merchants))
		for i, merchant := range merchants {
			heads.Positions[merchant] = positions[i]
		}
	}
	return heads, nil
}
