package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/semel/semel/idempotency"
	"github.com/semel/semel/idempotency/rediscache"
	"github.com/semel/semel/internal/telemetry"
)

const (
	readyTimeout = 2 * time.Second
	// drainMargin lets a request that used its whole time still store its outcome.
	drainMargin = 10 * time.Second
)

var requestSeconds = promauto.NewHistogramVec(prometheus.HistogramOpts{
	Name: "semel_proxy_request_seconds", Help: "Requests that the proxy guarded, by outcome.", Buckets: telemetry.LatencyBuckets,
}, []string{"outcome"})

func observe(r *http.Request, seen idempotency.Observation) {
	requestSeconds.WithLabelValues(seen.Outcome.String()).Observe(seen.Duration.Seconds())
	if slog.Default().Enabled(r.Context(), slog.LevelDebug) {
		slog.DebugContext(r.Context(), "request", "method", r.Method, "id", seen.ID.String(),
			"outcome", seen.Outcome.String(), "status", seen.Status, "duration", seen.Duration)
	}
}

// Serve runs the proxy until ctx ends, and then until its requests have, since one that is cut off leaves an unknown
// outcome.
func Serve(ctx context.Context, config Config, where StoreConfig, out io.Writer) error {
	if _, err := config.check(); err != nil {
		return err
	}
	storage, err := Open(ctx, where)
	if err != nil {
		return err
	}
	defer storage.Close()
	var cache idempotency.Cache
	if config.RedisURL != "" {
		redis, err := rediscache.New(config.RedisURL, storage.ring, rediscache.WithPrefix(func() string { return "proxy" }))
		if err != nil {
			return err
		}
		defer redis.Close()
		cache = redis
	}
	handler, err := New(config, storage.Store, cache)
	if err != nil {
		return err
	}

	failed := make(chan error, 2)
	if config.MetricsListen != "" {
		monitor, err := listen(ctx, config.MetricsListen, monitoring(ctx, storage.Store), failed)
		if err != nil {
			return err
		}
		defer func() { _ = monitor.Close() }()
	}
	server, err := listen(ctx, config.Listen, handler, failed)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(out, "Proxy listening on http://%s, in front of %s\n", server.Addr, config.Upstream)
	select {
	case <-ctx.Done():
	case err = <-failed:
	case <-storage.stopped:
		err = errors.New("the built-in PostgreSQL has stopped; see postgres.log in the data directory")
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), config.UpstreamTimeout+drainMargin)
	defer cancel()
	if server.Shutdown(drain) != nil {
		_ = server.Close()
	}
	return err
}

// listen sets no limit on the time for a body or a reply, since other traffic may be an upload or a stream.
func listen(ctx context.Context, address string, handler http.Handler, failed chan<- error) (*http.Server, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	server := &http.Server{
		Addr: listener.Addr().String(), Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 11 * time.Minute,
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	}
	go func() { failed <- server.Serve(listener) }()
	return server, nil
}

// monitoring has a listener of its own, since every path on the main one is the upstream's.
func monitoring(serving context.Context, store idempotency.Store) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.Handler())
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), readyTimeout)
		defer cancel()
		if _, err := store.Get(ctx, idempotency.Digest{}); err != nil || serving.Err() != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	return mux
}
