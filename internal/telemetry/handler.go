package telemetry

import (
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Handler serves /metrics, from the process's registry and any others, and /debug/pprof.
func Handler(others ...prometheus.Gatherer) http.Handler {
	mux := http.NewServeMux()
	// When the database is away its gauges are missing, and the rest matter all the more.
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers(append(others, prometheus.DefaultGatherer)),
		promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	return mux
}
