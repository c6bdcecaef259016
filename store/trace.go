package store

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

// trace gives a call a span of its own, unless its caller has one to hold the steps.
func (r *Runner) trace(ctx context.Context, name string) (context.Context, trace.Span) {
	if trace.SpanFromContext(ctx).IsRecording() {
		return ctx, noSpan
	}
	return r.tracer.Start(ctx, name)
}

// span is for one step of a call. It costs nothing unless the call is recorded.
func (r *Runner) span(ctx context.Context, name string, id ID) (context.Context, trace.Span) {
	if !trace.SpanFromContext(ctx).IsRecording() {
		return ctx, noSpan
	}
	return r.tracer.Start(ctx, name, withID(id))
}

func withID(id ID) trace.SpanStartOption {
	return trace.WithAttributes(attribute.Stringer("idem.id", id))
}

var noSpan trace.Span = noop.Span{}
