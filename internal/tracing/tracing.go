// Package tracing carries a caller's W3C trace context through the ledger. Without an
// OpenTelemetry provider it records nothing, and passes the context on as it came.
package tracing

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// Header is the context's name in HTTP, in MCP's _meta and in a CloudEvent.
const Header = "traceparent"

// With returns ctx as a child of a traceparent. One that is malformed is ignored, as the standard asks.
func With(ctx context.Context, traceparent string) context.Context {
	if traceparent == "" {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{Header: traceparent})
}

// Of returns ctx's traceparent, or "".
func Of(ctx context.Context) string {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[Header]
}
