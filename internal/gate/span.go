package gate

import (
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/tracing"
)

var (
	tracer = otel.Tracer("github.com/semel-dev/semel")
	// unset is the provider until a program sets its own. Even its spans cost allocations.
	unset = otel.GetTracerProvider()
)

// traced makes one call, as a span in the submitter's trace. The span holds no argument and no word of the reply.
func (c *opened) traced(ctx context.Context, purpose string, caller tool.Caller, call tool.Call) tool.Reply {
	if c.problem != "" {
		return tool.Reply{Outcome: tool.Deferred, Message: "nothing was sent: " + c.problem}
	}
	if ctx = tracing.With(ctx, c.traceparent); otel.GetTracerProvider() == unset {
		return caller.Call(ctx, call)
	}
	ctx, span := tracer.Start(ctx, purpose, trace.WithSpanKind(trace.SpanKindClient))
	defer span.End()
	reply := caller.Call(ctx, call)
	if !span.IsRecording() {
		return reply
	}
	span.SetName(purpose + " " + call.Tool)
	span.SetAttributes(attribute.String("semel.intent.id", call.ID), attribute.String("semel.tool", call.Tool), attribute.String("semel.tenant", call.Tenant),
		attribute.Int("semel.attempt", int(call.Attempt)), attribute.Stringer("semel.outcome", reply.Outcome))
	if reply.Status != 0 {
		span.SetAttributes(attribute.Int("http.response.status_code", reply.Status))
	}
	if reply.Outcome != tool.Done && reply.Outcome != tool.Started {
		span.SetStatus(codes.Error, reply.Outcome.String())
	}
	return reply
}
