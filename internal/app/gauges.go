package app

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// gauges reads the state of a node, and of the work that all nodes share, when it is scraped.
type gauges struct{ app *App }

// Describe says nothing, which lets Collect leave out what it cannot read.
func (gauges) Describe(chan<- *prometheus.Desc) {}

func (g gauges) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(name, help string, value float64, labels prometheus.Labels) {
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), prometheus.GaugeValue, value)
	}
	up := map[bool]float64{true: 1}
	s := g.app.Store
	gauge("semel_database_up", "Whether this node can reach the primary.", up[s.Reachable()], nil)
	if cache, used := g.app.Cache.(epochCache); used {
		gauge("semel_redis_up", "Whether this node is using Redis.", up[cache.Up()], nil)
	}
	gauge("semel_epoch_changed_timestamp_seconds", "When the database was last restored or promoted; 0 for never.",
		float64(max(s.Directory().Epoch.ChangedAt.Unix(), 0)), nil)

	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if doubt, err := s.Doubt(ctx); err == nil {
		gauge("semel_payments_in_doubt", "Payments that are parked or have an unknown outcome.", float64(doubt.Payments), nil)
		gauge("semel_oldest_doubt_seconds", "How long the oldest of them has been so.", doubt.Oldest.Seconds(), nil)
	}
	backlogs, _ := s.Backlogs(ctx, g.app.Worker.Kinds())
	for _, backlog := range backlogs {
		kind := prometheus.Labels{"kind": backlog.Kind}
		gauge("semel_outbox_due", "Jobs that wait for a worker, up to 100,000.", float64(backlog.Due), kind)
		gauge("semel_outbox_oldest_due_seconds", "How long the first of them has waited.", backlog.OldestDue.Seconds(), kind)
		gauge("semel_outbox_parked", "Jobs that wait for an operator.", float64(backlog.Parked), kind)
	}
}
