package relay

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/store"
)

// Metrics is apart from the process's own registry, so that a node does not report on a relay that it is not.
var Metrics = prometheus.NewRegistry()

func gauge(name, help string) prometheus.Gauge {
	return promauto.With(Metrics).NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
}

var (
	active     = gauge("semel_relay_active", "1 while this process is the active relay.")
	lagEvents  = gauge("semel_relay_lag_events", "Committed events that Kafka has not acknowledged.")
	lagSeconds = gauge("semel_relay_lag_seconds", "Age of the oldest of them.")
	slotBytes  = gauge("semel_relay_slot_bytes", "Write-ahead log that the relay's slot holds on to.")

	published = promauto.With(Metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "semel_relay_published_total", Help: "Events handed to the Kafka client, from the log or the table.",
	}, []string{"source"})
	publishedFromLog, publishedFromTable = published.WithLabelValues("log"), published.WithLabelValues("table")

	missed = promauto.With(Metrics).NewCounter(prometheus.CounterOpts{
		Name: "semel_relay_missed_total", Help: "Events that expired before the relay got to them.",
	})
	sessionFailures = promauto.With(Metrics).NewCounter(prometheus.CounterOpts{
		Name: "semel_relay_failures_total", Help: "Times that the relay had to start again.",
	})
)

// Status is how a relay stands, as the database has it.
type Status struct {
	Name       string  `json:"name"`
	Active     bool    `json:"active"`
	LagEvents  int64   `json:"lag_events"`
	LagSeconds float64 `json:"lag_seconds"`
	// Slot is empty for a relay that follows the table.
	Slot      string `json:"slot,omitzero"`
	SlotBytes int64  `json:"slot_bytes"`
	SlotLost  bool   `json:"slot_lost"`
}

// Statuses reports on every relay that has run and has not been dropped.
func Statuses(ctx context.Context, s *store.Store) ([]Status, error) {
	return store.Query(ctx, s.Pool, pgx.RowToStructByPos[Status], `
		SELECT r.name, r.lease_until > now(), coalesce(lag.events, 0), coalesce(extract(epoch FROM now() - lag.oldest), 0),
		       coalesce(s.slot_name, ''), coalesce(pg_current_wal_lsn() - s.restart_lsn, 0), coalesce(s.wal_status = 'lost', false)
		FROM semel.relays r LEFT JOIN pg_replication_slots s ON s.slot_name = `+slotOf("r.name")+`, LATERAL (
			SELECT sum((SELECT max(position) FROM semel.events WHERE merchant = m.number) - next.position + 1) AS events, min(next.created_at) AS oldest
			FROM semel.merchants m LEFT JOIN semel.relay_cursors c ON c.relay = r.name AND c.merchant = m.number, LATERAL (
				SELECT position, created_at FROM semel.events
				WHERE merchant = m.number AND position > (SELECT semel.resume_position('events', m.number, c.epoch, coalesce(c.position, 0)))
				ORDER BY position LIMIT 1
			) next
		) lag ORDER BY r.name`)
}

func (r *relay) measure(ctx context.Context) {
	for pause := time.Duration(0); backoff.Sleep(ctx, pause); pause = 2 * time.Second {
		statuses, _ := Statuses(ctx, r.store) // The store logs an outage.
		for _, status := range statuses {
			if status.Name == r.RelayName {
				lagEvents.Set(float64(status.LagEvents))
				lagSeconds.Set(status.LagSeconds)
				slotBytes.Set(float64(status.SlotBytes))
			}
		}
	}
}
