package telemetry

import (
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
)

// Tracer starts Semel's spans. They cost next to nothing until an exporter is set up.
var Tracer = otel.Tracer("github.com/semel/semel")

const traceParent = "traceparent"

// SaveTrace returns the traceparent of ctx's span, to be stored with work that outlives it. It is empty when
// nothing is traced.
func SaveTrace(ctx context.Context) string {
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
