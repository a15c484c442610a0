package results

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/schemas"
)

// Replay asks for results to be sent again.
type Replay struct {
	Since time.Time `json:"since" doc:"Results that were first published at or after this time, up to 90 days back."`
	schemas.ResultFilter
	Webhook string `json:"webhook,omitempty" doc:"Send them to this webhook, instead of the stream."`
}

const (
	chosenSQL = `
with chosen as (
	select * from semel.result_log
	where position >= $1 and position < $2 and semel.selects($3, $4, $5, tenant, tool, state, alert)
)`
	// Rows fall due at 10,000 results a second, so that new results get in between.
	toStreamSQL = chosenSQL + `, queued as (
	insert into semel.result_outbox (repeat, due, weight, intents, revisions)
	select true, now() + ($6::bigint + sum(cardinality(intents)) over (order by position)) * interval '100 microseconds', weight, intents, revisions
	from chosen returning intents
)
select coalesce(sum(cardinality(intents)), 0) from queued`

	toWebhookSQL = chosenSQL + `, queued as (
	insert into semel.webhook_deliveries (webhook, intent, revision)
	select w.name, unnest(intents), unnest(revisions) from chosen, semel.webhooks w
	where w.name = $6 and semel.selects(w.tenants, w.tools, w.states, tenant, tool, state, alert)
	on conflict (webhook, intent, revision) do update set due = coalesce(webhook_deliveries.due, now()), attempts = 0, created_at = now()
	returning true
)
select count(*) from queued`

	// Bounds one transaction to 200,000 results.
	replaySpan = 200
)

// Replay queues results again, and returns how many. After an error some may be queued.
func (l *Log) Replay(ctx context.Context, subject string, r Replay) (queued int64, err error) {
	if r.Since.IsZero() {
		return 0, schemas.Errorf(schemas.CodeInvalidRequest, "since is missing; give an RFC 3339 time")
	} else if err := r.Check(); err != nil {
		return 0, err
	}
	detail, err := json.Marshal(r)
	if err != nil {
		return 0, err
	}
	if err := pg.Exec(ctx, l.pool, `select semel.note('results_replayed', $1, '', $2::text::json)`, subject, string(detail)); err != nil {
		return 0, fmt.Errorf("journal the replay: %w", err)
	}
	from, err := l.Since(ctx, r.Since)
	if err != nil {
		return 0, err
	}
	end, err := l.End(ctx)
	for at := from.position; err == nil && at < end.position; at += replaySpan {
		var counts []int64
		upTo := min(at+replaySpan, end.position)
		if r.Webhook == "" {
			counts, err = pg.Query(ctx, l.pool, pgx.RowTo[int64], toStreamSQL, at, upTo, r.Tenants, r.Tools, pg.Texts(r.States), queued)
		} else {
			counts, err = pg.Query(ctx, l.pool, pgx.RowTo[int64], toWebhookSQL, at, upTo, r.Tenants, r.Tools, pg.Texts(r.States), r.Webhook)
		}
		if err != nil {
			return queued, fmt.Errorf("replay results: %w", err)
		}
		queued += counts[0]
	}
	return queued, err
}
