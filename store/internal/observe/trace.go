package observe

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/idem/idem/store/record"
)

// Spans makes the spans of one process. Each method also returns the function that ends
// its span.
type Spans struct{ Tracer trace.Tracer }

// Call gives a call a span of its own, unless its caller has one to hold the steps.
func (s Spans) Call(ctx context.Context, name string) (context.Context, func()) {
	if trace.SpanFromContext(ctx).IsRecording() {
		return ctx, nothing
	}
	return s.start(ctx, name)
}

// Span is for one step of a call. It costs nothing unless the call is recorded.
func (s Spans) Span(ctx context.Context, name string, id record.ID) (context.Context, func()) {
	if !trace.SpanFromContext(ctx).IsRecording() {
		return ctx, nothing
	}
	return s.About(ctx, name, id)
}

// About begins a span about a record, whether or not the caller has one.
func (s Spans) About(ctx context.Context, name string, id record.ID) (context.Context, func()) {
	return s.start(ctx, name, trace.WithAttributes(attribute.Stringer("idem.id", id)))
}

func (s Spans) start(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, func()) {
	ctx, span := s.Tracer.Start(ctx, name, options...)
	return ctx, func() { span.End() }
}

func nothing() {}
