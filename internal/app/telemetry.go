package app

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/semel/semel/internal/telemetry"
)

// TelemetryConfig holds the flags of serve that concern metrics. Traces follow the standard OTEL_ variables.
type TelemetryConfig struct {
	MetricsListen string `placeholder:"ADDR" help:"Serve /metrics and /debug/pprof on this address. Keep it private."`
}

func (a *App) startTelemetry(ctx context.Context) error {
	if err := a.exportTraces(ctx); err != nil {
		return fmt.Errorf("exporting traces: %w", err)
	}
	if a.node.MetricsListen == "" {
		return nil
	}
	node := prometheus.NewRegistry()
	node.MustRegister(gauges{a})
	address, err := a.serveAside(ctx, a.node.MetricsListen, telemetry.Handler(node))
	if err != nil {
		return fmt.Errorf("--metrics-listen: %w", err)
	}
	slog.Info("serving metrics", "address", address.String())
	return nil
}

// otlpSetting reads an exporter's variable, in which the one for traces overrules the general one.
func otlpSetting(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}

// exportTraces does nothing unless the environment asks for it, so that no trace leaves by default.
func (a *App) exportTraces(ctx context.Context) (err error) {
	chosen := os.Getenv("OTEL_TRACES_EXPORTER")
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") || chosen != "otlp" && (chosen != "" || otlpSetting("ENDPOINT") == "") {
		return nil
	}
	var exporter trace.SpanExporter
	if otlpSetting("PROTOCOL") == "grpc" {
		exporter, err = otlptracegrpc.New(ctx)
	} else {
		exporter, err = otlptracehttp.New(ctx)
	}
	if err != nil {
		return err
	}
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "semel")), resource.WithFromEnv())
	if err != nil {
		return err
	}
	provider := trace.NewTracerProvider(trace.WithBatcher(exporter), trace.WithResource(service))
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { slog.Warn("cannot export traces", "error", err) }))
	telemetry.Tracer.Use(provider)
	a.closers = append(a.closers, func() {
		flush, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
		_ = provider.Shutdown(flush) // The error handler has logged it.
	})
	return nil
}
