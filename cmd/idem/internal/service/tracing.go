package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/idem/idem/cmd/idem/internal/config"
)

// flushTimeout keeps a collector that is down from holding up the exit.
const flushTimeout = 3 * time.Second

// startTracing exports spans if OpenTelemetry's variables ask for it. They come from
// the real environment, where the SDK reads the rest of them.
func startTracing(ctx context.Context, version, region string, log *slog.Logger) (_ trace.TracerProvider, flush func(), _ error) {
	exporter, err := newExporter(ctx)
	if exporter == nil || err != nil {
		return noop.NewTracerProvider(), func() {}, err
	}
	attributes := []attribute.KeyValue{attribute.String("service.name", "idem"), attribute.String("service.version", version)}
	if region != "" {
		attributes = append(attributes, attribute.String("cloud.region", region))
	}
	source, err := resource.New(ctx, resource.WithAttributes(attributes...), resource.WithHost(), resource.WithFromEnv())
	if err != nil {
		return nil, nil, &config.Error{Where: "OTEL_RESOURCE_ATTRIBUTES", Err: err}
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(source))
	report := func(err error) { log.Warn("cannot export traces", "error", err) }
	otel.SetErrorHandler(otel.ErrorHandlerFunc(report))
	otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}))
	return provider, func() {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			report(err)
		}
	}, nil
}

// newExporter returns nil if no export is asked for.
func newExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	get := func(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }
	otlp := func(option string) string {
		return cmp.Or(get("OTEL_EXPORTER_OTLP_TRACES_"+option), get("OTEL_EXPORTER_OTLP_"+option))
	}
	switch kind := get("OTEL_TRACES_EXPORTER"); {
	case get("OTEL_SDK_DISABLED") == "true", kind == "none", kind == "" && otlp("ENDPOINT") == "":
		return nil, nil
	case kind != "" && kind != "otlp":
		return nil, &config.Error{Where: "OTEL_TRACES_EXPORTER", Err: errors.New("use otlp or none")}
	}
	switch protocol := otlp("PROTOCOL"); protocol {
	case "", "grpc":
		return otlptracegrpc.New(ctx)
	case "http/protobuf":
		return otlptracehttp.New(ctx)
	default:
		return nil, &config.Error{Where: "OTEL_EXPORTER_OTLP_PROTOCOL", Err: fmt.Errorf("use grpc or http/protobuf, not %q", protocol)}
	}
}
