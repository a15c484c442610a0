package semel_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/semel-dev/semel"
	"github.com/semel-dev/semel/dispatcher/tool"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func TestAProgramThatRunsThroughARestoreCallsNothingTwice(t *testing.T) {
	var effects atomic.Int32
	ctx, url := t.Context(), Migrated(t)
	p := &program{t: t, pool: Pool(t, url)}
	config := semel.Config{Pool: p.pool, NATS: NATS(t).Connect(), Logger: slog.New(slog.DiscardHandler), Roles: []semel.Role{}, Tools: []semel.Tool{{
		Name: "t", Run: tool.Func(func(context.Context, tool.Call, struct{}) (int32, error) { return effects.Add(1), nil }),
	}}}
	p.Node = Must(semel.Start(ctx, config))(t)
	// More than recovery takes at once.
	const n = 1200
	Value[int](t, p.pool, `select count(semel.enqueue('t', i::text)) from generate_series(1, $1::int) i`, n)
	p.Stop(ctx)
	dump := Dump(t, url)

	config.Roles = nil
	p.Node = Must(semel.Start(ctx, config))(t)
	defer p.Stop(ctx)
	// A duplicate uses up a number, or the broker would take the lost key's second ticket for its first.
	Must(p.Enqueue(ctx, schemas.Request{Tool: "t", Key: "1"}))(t)
	lost := schemas.Request{Tool: "t", Key: "lost"}
	Must(p.Enqueue(ctx, lost))(t)
	Eventually(t, "every intent to be over", func() bool { return Value[int](t, p.pool, `select count(*) from semel.outbox`) == 0 })
	// No control has changed since the dump, so only the site tells the two databases apart.
	Restore(t, url, dump)
	p.pool.Reset()
	Must(p.Enqueue(ctx, lost))(t)

	Eventually(t, "the hold", func() bool { return Must(p.Rewind(ctx))(t) != nil })
	report := Must(p.Recover(ctx, "ann", schemas.Recovery{Reason: "a drill"}))(t)
	Equal(t, "the report", fmt.Sprint(report.Tools), fmt.Sprint([]schemas.RecoveredTool{{Tool: "t", Unknown: n + 1}}))
	Equal(t, "held", Must(p.Rewind(ctx))(t), nil)
	p.await(Must(p.Enqueue(ctx, schemas.Request{Tool: "t", Key: "new"}))(t).ID, schemas.Committed)
	Equal(t, "effects", effects.Load(), n+2)
}
