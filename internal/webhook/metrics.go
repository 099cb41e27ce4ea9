package webhook

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/semel/semel/internal/backoff"
	"github.com/semel/semel/internal/telemetry"
)

var (
	attemptSeconds = promauto.NewHistogramVec(prometheus.HistogramOpts{
		Name: "semel_webhook_attempt_duration_seconds", Help: "Requests to webhook endpoints: delivered, failed or given_up.", Buckets: telemetry.LatencyBuckets,
	}, []string{"result"})
	endpointsByStatus = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "semel_webhook_endpoints", Help: "Webhook endpoints: enabled, failing or disabled.",
	}, []string{"status"})
	oldestPending = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "semel_webhook_oldest_pending_seconds", Help: "Age of the oldest event that waits for its first try, by its endpoint's status.",
	}, []string{"status"})
)

// Measure keeps the gauges up to date until ctx ends.
func (s *Service) Measure(ctx context.Context) {
	for pause := time.Duration(0); backoff.Sleep(ctx, pause); pause = 10 * time.Second {
		var (
			status     string
			count, age float64
		)
		rows, _ := s.store.Pool.Query(ctx, `
			SELECT status, count(e.id), coalesce(extract(epoch FROM now() - min(
			    (SELECT created_at FROM semel.events WHERE merchant = e.merchant AND position > e.position ORDER BY position LIMIT 1))), 0)
			FROM unnest(ARRAY['enabled', 'failing', 'disabled']) status LEFT JOIN semel.webhook_endpoints e ON NOT e.deleted
			    AND status = CASE WHEN e.disabled IS NOT NULL THEN 'disabled' WHEN e.failing_since IS NOT NULL THEN 'failing' ELSE 'enabled' END
			GROUP BY status`)
		// The store logs an outage.
		_, _ = pgx.ForEachRow(rows, []any{&status, &count, &age}, func() error {
			endpointsByStatus.WithLabelValues(status).Set(count)
			oldestPending.WithLabelValues(status).Set(age)
			return nil
		})
	}
}
