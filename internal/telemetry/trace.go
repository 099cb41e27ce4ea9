package telemetry

import (
	"context"
	"sync/atomic"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

// Tracer starts Semel's spans, once it has a provider.
var Tracer tracer

// tracer is cheaper while it is off than OpenTelemetry's own, which allocates for each span.
type tracer struct{ on atomic.Pointer[trace.Tracer] }

// Use sends spans to provider from now on.
func (t *tracer) Use(provider trace.TracerProvider) {
	t.on.Store(new(provider.Tracer("github.com/semel/semel")))
}

var noSpan trace.Span = noop.Span{}

// Start is trace.Tracer's.
func (t *tracer) Start(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	if on := t.on.Load(); on != nil {
		return (*on).Start(ctx, name, options...)
	}
	return ctx, noSpan
}

// SpanFrom is trace.SpanFromContext.
func (t *tracer) SpanFrom(ctx context.Context) trace.Span {
	if t.on.Load() == nil {
		return noSpan
	}
	return trace.SpanFromContext(ctx)
}

const traceParent = "traceparent"

// SaveTrace returns the traceparent of ctx's span, to be stored with work that outlives it. It is empty when
// nothing is traced.
func SaveTrace(ctx context.Context) string {
	if Tracer.on.Load() == nil {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceParent]
}

// ResumeTrace continues the trace that SaveTrace stored, or that a request's header names.
func ResumeTrace(ctx context.Context, saved string) context.Context {
	if saved == "" {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{traceParent: saved})
}
