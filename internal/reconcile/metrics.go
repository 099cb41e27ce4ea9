package reconcile

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

var (
	linesImported = promauto.NewCounter(prometheus.CounterOpts{
		Name: "semel_statement_lines_total", Help: "New statement lines that this node has imported.",
	})
	discrepanciesMoved = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "semel_discrepancy_changes_total", Help: "Discrepancies that this node has opened, closed or resolved.",
	}, []string{"status"})
	discrepanciesOpen = promauto.NewGauge(prometheus.GaugeOpts{
		Name: "semel_discrepancies_open", Help: "Open discrepancies of all merchants; every node reports the same.",
	})
	paymentsConverged = promauto.NewCounter(prometheus.CounterOpts{
		Name: "semel_reconcile_converged_total", Help: "Payments that changed because of what their processor listed.",
	})
	runsFailed = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "semel_reconcile_failures_total", Help: "Runs of the continuous check, the pull or the sweep that failed for some merchant.",
	}, []string{"task"})
)

// Measure keeps the count of open discrepancies fresh until ctx ends.
func (r *Reconciler) Measure(ctx context.Context) {
	for ticker := time.NewTicker(15 * time.Second); ; {
		if open, err := r.CountOpen(ctx, 0); err == nil {
			discrepanciesOpen.Set(float64(open))
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}
