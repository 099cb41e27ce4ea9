package feed

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/semel/semel/internal/store"
)

const (
	// Grace is how much longer than the retention an event is kept for an enabled endpoint or a relay that has yet
	// to get it. It ends, because a forgotten relay must not fill the disk.
	Grace        = 30 * 24 * time.Hour
	expiredAtOne = 5000
)

var expiredUnsent = promauto.NewCounter(prometheus.CounterOpts{
	Name: "semel_events_expired_unsent_total", Help: "Events that expired before an enabled webhook endpoint or a relay got them.",
})

// expiry is a merchant's journal, in positions.
type expiry struct {
	Merchant int32
	// Everything up to Gone is removed, up to Old is past the retention, and up to Overdue past the grace too.
	Gone, Old, Overdue int64
	// Every follower has got everything up to Sent.
	Sent int64
}

// Expire removes the events from before a moment, oldest first. Each merchant's newest event stays, since the next
// position comes from it.
func Expire(ctx context.Context, s *store.Store, before time.Time) error {
	journals, err := store.Query(ctx, s.Pool, pgx.RowToStructByPos[expiry], `
		SELECT m.number, first.position - 1, semel.position_before('events', 'created_at', m.number, $1),
		       least(head - 1, semel.position_before('events', 'created_at', m.number, $2)), least(head - 1,
		           (SELECT min(least(semel.resume_position('events', m.number, e.epoch, e.position),
		                       (SELECT min(position) - 1 FROM semel.webhook_retries WHERE endpoint = e.id),
		                       (SELECT min(position) FROM semel.webhook_redeliveries WHERE endpoint = e.id)))
		            FROM semel.webhook_endpoints e WHERE e.merchant = m.number AND e.disabled IS NULL),
		           (SELECT min(coalesce(semel.resume_position('events', m.number, c.epoch, c.position), 0))
		            FROM semel.relays r LEFT JOIN semel.relay_cursors c ON c.relay = r.name AND c.merchant = m.number))
		FROM semel.merchants m,
		     LATERAL (SELECT position, created_at FROM semel.events WHERE merchant = m.number ORDER BY position LIMIT 1) first,
		     LATERAL (SELECT max(position) AS head FROM semel.events WHERE merchant = m.number) newest
		WHERE first.created_at < $1 AND first.position < head ORDER BY random()`, before, before.Add(-Grace))
	if err != nil {
		return err
	}
	for _, j := range journals {
		last := max(min(j.Old, j.Sent), j.Overdue)
		if unsent := last - max(j.Sent, j.Gone); unsent > 0 {
			slog.Error("expiring events that a webhook endpoint or relay never got", "merchant_number", j.Merchant, "events", unsent)
			expiredUnsent.Add(float64(unsent))
		}
		for gone := j.Gone; gone < last; gone += expiredAtOne {
			var batch pgx.Batch // One transaction, with no turn of ours in the middle.
			batch.Queue(`SELECT set_config('semel.retention', 'on', true)`)
			batch.Queue(`DELETE FROM semel.events WHERE merchant = $1 AND position > $2 AND position <= $3`, j.Merchant, gone, min(last, gone+expiredAtOne))
			if err := s.Pool.SendBatch(ctx, &batch).Close(); err != nil {
				return err
			}
		}
	}
	return nil
}
