// Package telemetry holds the process's metrics and tracer. No label carries a merchant, an id or users' text, so
// the number of series is fixed.
package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// LatencyBuckets run from 1 ms to 30 s.
var LatencyBuckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 30}

// The metrics of the payment path.
var (
	RequestSeconds = promauto.NewHistogramVec(prometheus.HistogramOpts{
		Name: "semel_http_request_duration_seconds", Help: "API requests.", Buckets: LatencyBuckets,
	}, []string{"route", "status"})
	IdempotencyOutcomes = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "semel_idempotency_requests_total", Help: "Mutations, by what their idempotency key led to.",
	}, []string{"outcome"})
	Events = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "semel_payment_events_total", Help: "Committed events of payments, refunds and disputes.",
	}, []string{"type"})
	ProcessorSeconds = promauto.NewHistogramVec(prometheus.HistogramOpts{
		Name: "semel_processor_call_duration_seconds", Help: "Calls to processors.", Buckets: LatencyBuckets,
	}, []string{"processor", "call", "verdict"})
	CommitSeconds = promauto.NewHistogram(prometheus.HistogramOpts{
		Name: "semel_commit_duration_seconds", Help: "Group commits.", Buckets: LatencyBuckets,
	})
	CommitSize = promauto.NewHistogram(prometheus.HistogramOpts{
		Name: "semel_commit_changes", Help: "Changes in one group commit.", Buckets: prometheus.ExponentialBuckets(1, 4, 6),
	})
	AuditNotesDropped = promauto.NewCounter(prometheus.CounterOpts{
		Name: "semel_audit_notes_dropped_total", Help: "Audit records of replays and refusals that overload left no room for.",
	})
	JobsRun = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "semel_outbox_jobs_total", Help: "Outbox jobs that this node took.",
	}, []string{"kind", "result"})
)
