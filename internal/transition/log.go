package transition

import (
	"context"
	"log/slog"

	"github.com/semel-dev/semel/schemas"
)

// report logs a committed change. It leaves out what the provider said, which may hold anything.
func (w *Writer) report(ctx context.Context, c *change) {
	level, message, p := slog.LevelDebug, "intent changed", &c.next
	switch {
	case p.Memory.DoubleEffect && !c.before.Progress.Memory.DoubleEffect:
		level, message = slog.LevelError, "double effect: the intent took effect more than once"
	case p.Publish && p.Memory.Escalated:
		level, message = slog.LevelWarn, "an unknown intent needs a person"
	case p.Publish && p.State != schemas.Committed:
		level = slog.LevelInfo
	}
	if !w.log.Enabled(ctx, level) {
		return
	}
	in := &c.before.Request
	facts := []slog.Attr{
		slog.String("intent", in.ID), slog.String("tool", in.Tool), slog.String("tenant", in.Tenant),
		slog.String("state", string(p.State)), slog.String("cause", string(p.Cause)),
	}
	if p.Error != nil {
		facts = append(facts, slog.String("code", string(p.Error.Code)))
	}
	if in.Traceparent != "" {
		facts = append(facts, slog.String("traceparent", in.Traceparent))
	}
	w.log.LogAttrs(ctx, level, message, facts...)
}
