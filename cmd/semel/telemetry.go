package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/semel-dev/semel/internal/loop"
)

// telemetry is a server's logs and traces.
type telemetry struct{ format, level string }

func (t *telemetry) flags(flags *pflag.FlagSet) {
	flags.StringVar(&t.format, "log-format", "text", "text or json")
	flags.StringVar(&t.level, "log-level", "info", "debug, which has a line for every change to an intent; info, warn or error")
}

// outliveReader keeps a host, or a log's reader, that has gone from taking the calls under way with it.
func outliveReader() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

// start exports traces if OpenTelemetry's own variables name a collector. stop sends the last of them.
func (t *telemetry) start(ctx context.Context, to io.Writer) (log *slog.Logger, stop func(), err error) {
	outliveReader()
	var level slog.Level
	if level.UnmarshalText([]byte(t.level)) != nil {
		return nil, nil, errors.New("--log-level must be debug, info, warn or error")
	}
	switch options := (&slog.HandlerOptions{Level: level}); t.format {
	case "text":
		log = slog.New(slog.NewTextHandler(to, options))
	case "json":
		log = slog.New(slog.NewJSONHandler(to, options))
	default:
		return nil, nil, errors.New("--log-format must be text or json")
	}
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")+os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == "" {
		return log, func() {}, nil
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("export traces: %w", err)
	}
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "semel")), resource.WithFromEnv())
	if err != nil {
		return nil, nil, fmt.Errorf("export traces: %w", err)
	}
	provider := trace.NewTracerProvider(trace.WithBatcher(exporter), trace.WithResource(service))
	otel.SetTracerProvider(provider)
	otel.SetErrorHandler(otel.ErrorHandlerFunc(loop.NewTrouble(log, "export traces").Report))
	return log, func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_ = provider.Shutdown(ctx) // a collector that is away must not hold up the exit
	}, nil
}
