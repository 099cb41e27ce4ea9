package app

import (
	"context"
	"net/http"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/semel/semel/internal/relay"
)

// Relay publishes events to Kafka until ctx ends. metricsListen may be empty.
func (a *App) Relay(ctx context.Context, config relay.Config, metricsListen string) error {
	if metricsListen != "" {
		relay.Metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		mux := http.NewServeMux()
		mux.Handle("GET /metrics", promhttp.HandlerFor(relay.Metrics, promhttp.HandlerOpts{}))
		if _, err := a.serveAside(ctx, metricsListen, mux); err != nil {
			return err
		}
	}
	return relay.Run(ctx, a.Store, config)
}
