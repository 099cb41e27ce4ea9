package app

import (
	"context"
	"net/http"
	"net/http/pprof"
)

// TelemetryConfig holds the flags of serve that concern metrics and traces.
type TelemetryConfig struct {
	MetricsListen string `placeholder:"ADDR" help:"Serve /metrics and /debug/pprof on this address. Keep it private."`
}

// startTelemetry starts a node's exporters.
func (a *App) startTelemetry(ctx context.Context) error {
	if a.node.MetricsListen == "" {
		return nil
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	_, err := a.serveAside(ctx, a.node.MetricsListen, mux)
	return err
}
