package server

import (
	"net/http"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// startSpan continues the trace of outer middleware, or else the caller's.
func (x *exchange) startSpan() trace.Span {
	ctx, kind := x.r.Context(), trace.SpanKindInternal
	if !trace.SpanContextFromContext(ctx).IsValid() {
		ctx, kind = propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(x.r.Header)), trace.SpanKindServer
	}
	ctx, span := x.runner.Tracer().Start(ctx, "idem.request", trace.WithSpanKind(kind))
	if span.IsRecording() {
		span.SetAttributes(attribute.String("http.request.method", strings.ToUpper(x.r.Method)), attribute.String("http.route", x.route.Pattern))
	}
	x.r = x.r.WithContext(ctx)
	return span
}

// note tells the span how the request was answered. code is empty unless the error is idem's.
func (x *exchange) note(status int, code protocol.Code) {
	span := trace.SpanFromContext(x.r.Context())
	if !span.IsRecording() {
		return
	}
	span.SetAttributes(attribute.Int("http.response.status_code", status))
	if code != "" {
		span.SetAttributes(attribute.String("idem.code", string(code)))
	}
	if status >= http.StatusInternalServerError {
		span.SetStatus(codes.Error, string(code))
	}
}

func (x *exchange) noteResult(result store.Result) {
	if span := trace.SpanFromContext(x.r.Context()); span.IsRecording() {
		span.SetAttributes(attribute.String("idem.id", result.ID.String()), attribute.Bool("idem.replayed", result.Replayed))
	}
}
