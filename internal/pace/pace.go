// Package pace decides when a tool's calls may start: under its limits, while it is
// not paused, and as far as its provider can take them. Postgres holds what waits.
package pace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/schemas"
)

// Pacer works for every tool.
type Pacer struct {
	Pool  *pgxpool.Pool
	Tools *catalog.Catalog
}

// Applies reports whether a tool's intents go through its queues. If not, pacing costs no statement.
func Applies(controls *catalog.Controls, name string, t *catalog.Tool) bool {
	return t.Pace.Limited() || len(controls.Holds(name)) > 0
}

// HoldSQL puts the sent intents among $1 in their tenants' queues.
const HoldSQL = `
update semel.outbox o set sent_at = null, held = now(), queue = (select tenant from semel.intents i where i.seq = o.seq)
where seq = any ($1::bigint[]) and state = 'pending' and num_nonnulls(sent_at) = 1`

// Released are intents that may be claimed now.
type Released struct {
	Intents  []int64
	Versions []int32
	// Wait is when to ask again; nil if nothing is held.
	Wait *time.Duration
}

// Release takes up to want intents from a tool's queues.
func (p Pacer) Release(ctx context.Context, name string, t *catalog.Tool, want int) (Released, error) {
	found, err := pg.Query(ctx, p.Pool, pgx.RowToStructByPos[Released],
		`select * from semel.release_held($1, $2, nullif($3::text, '')::jsonb, nullif($4::text, '')::jsonb)`, name, want, t.Pace.Whole, t.Pace.Tenant)
	if err != nil {
		return Released{}, fmt.Errorf("release held intents: %w", err)
	}
	return found[0], nil
}

// ErrHeld says that a probe or a preview may not be sent just now.
var ErrHeld = errors.New("the tool is paused, or its limits leave no room")

// Lookup calls look in its turn, for which it waits up to about patience. It is for calls that are not attempts.
func (p Pacer) Lookup(ctx context.Context, name, tenant string, t *catalog.Tool, patience time.Duration, look func()) error {
	if !Applies(p.Tools.Controls(), name, t) {
		look()
		return nil
	}
	id := rand.Int64()
	if t.Pace.Concurrency > 0 {
		// If this fails, the place lapses.
		defer pg.Exec(context.WithoutCancel(ctx), p.Pool, `delete from semel.lookups where id = $1`, id)
	}
	for deadline, pause := time.Now().Add(patience), 5*time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		wait, err := pg.Query(ctx, p.Pool, pgx.RowTo[*time.Duration],
			`select semel.book_lookup($1, $2, nullif($3::text, '')::jsonb, nullif($4::text, '')::jsonb, $5::interval, $6, $7::interval)`,
			name, tenant, t.Pace.Whole, t.Pace.Tenant, patience, id, patience+t.Spec.Timeout)
		switch {
		case err != nil:
			return fmt.Errorf("book a lookup: %w", err)
		case wait[0] == nil || *wait[0] < 0 && time.Now().After(deadline):
			return ErrHeld
		case *wait[0] < 0:
			loop.Sleep(ctx, pause)
		case loop.Sleep(ctx, *wait[0]):
			look()
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// Pause keeps a tool's intents waiting, or one tenant's. No claim begins after it returns.
func (p Pacer) Pause(ctx context.Context, name, tenant, subject, reason string) error {
	return p.order(ctx, `with paused as (
			insert into semel.pauses (tool, tenant, subject, reason) values ($1, $2, $3, $4) on conflict do nothing returning *)
		select semel.note('tool_paused', subject, tenant, json_build_object('tool', tool, 'reason', reason)) from paused`, name, tenant, subject, reason)
}

// Resume ends a pause. If the provider is thought to be down, it is tried at once.
func (p Pacer) Resume(ctx context.Context, name, tenant, subject, reason string) error {
	return p.order(ctx, `with resumed as (delete from semel.pauses where tool = $1 and tenant = $2 returning *),
			tried as (update semel.outages set trial_at = now() where tool = $1 and $2 in ('', tenant))
		select semel.note('tool_resumed', $3, tenant, json_build_object('tool', tool, 'reason', $4::text)) from resumed`, name, tenant, subject, reason)
}

func (p Pacer) order(ctx context.Context, statement, name, tenant, subject, reason string) error {
	if err := cmp.Or(payload.CheckText("reason", reason, schemas.MaxReasonLength), p.Tools.Refresh(ctx)); err != nil {
		return err
	} else if p.Tools.Controls().Newest(name) == nil {
		return schemas.Errorf(schemas.CodeUnknownTool, "there is no tool named %.200q", name)
	}
	return p.change(ctx, statement, name, tenant, subject, reason)
}

func (p Pacer) change(ctx context.Context, statement string, args ...any) error {
	if err := pg.Exec(ctx, p.Pool, statement, args...); err != nil {
		return fmt.Errorf("change a tool's pacing: %w", err)
	}
	return p.Tools.Refresh(ctx)
}
