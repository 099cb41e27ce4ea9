package store

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// StoredEvent is an event's JSON and its place.
type StoredEvent struct {
	Position int64
	Payload  []byte
}

// Events reads a merchant's events after a cursor, oldest first.
func (s *Store) Events(ctx context.Context, merchant int32, after Cursor, limit int) ([]StoredEvent, error) {
	return Query(ctx, s.Pool, pgx.RowToStructByPos[StoredEvent], `
		SELECT position, payload FROM semel.events
		WHERE merchant = $1 AND position > (SELECT semel.resume_position('events', $1, $2, $3))
		ORDER BY position LIMIT $4`, merchant, after.Epoch, after.Position, limit)
}
