// Package results makes result events from the ledger, and reads the log of those that
// were published. Nothing here depends on what a broker remembers.
package results

import (
	"context"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/internal/stream"
	"github.com/semel-dev/semel/schemas"
)

// ContentType is that of an encoded event.
const ContentType = "application/cloudevents+json"

// Event is the CloudEvent of a record.
func Event(source string, rec *record.Record) *schemas.ResultEvent {
	event := &schemas.ResultEvent{SpecVersion: "1.0", Source: source, DataContentType: "application/json", Data: rec.Intent()}
	in := &event.Data
	event.ID, event.Subject, event.Time = in.EventID(), in.ID, in.UpdatedAt
	event.Type, event.Alert, event.Traceparent = stream.TypePrefix+string(in.State), in.Alert(), in.Traceparent
	return event
}

// Encode writes an event on one line.
func Encode(event *schemas.ResultEvent) ([]byte, error) {
	body, err := json.Marshal(event, payload.Lenient)
	if err != nil {
		return nil, fmt.Errorf("encode the event %s: %w", event.ID, err)
	}
	return body, nil
}

const readSQL = `
select ` + record.Columns + `, n
from unnest($1::bigint[], $2::int[]) with ordinality r (of_intent, of_revision, n),
	lateral (select * from semel.intents where seq = of_intent offset 0) i,
	lateral (select *, at as updated_at, null::timestamptz as deadline, null::int as target
		from semel.transitions where intent = of_intent and revision = of_revision offset 0) t`

// Read returns each intent as it was at its revision, or nil where retention has removed that.
func Read(ctx context.Context, pool *pgxpool.Pool, intents []int64, revisions []int32) ([]*record.Record, error) {
	if len(intents) == 0 {
		return nil, nil
	}
	records := make([]*record.Record, len(intents))
	_, err := pg.Query(ctx, pool, func(row pgx.CollectableRow) (struct{}, error) {
		var n int
		rec, err := record.Scan(row, &n)
		if err == nil {
			records[n-1] = rec
		}
		return struct{}{}, err
	}, readSQL, intents, revisions)
	return records, err
}

// Find returns the record behind an event's id, or nil.
func Find(ctx context.Context, pool *pgxpool.Pool, eventID string) (*record.Record, error) {
	id, revision, ok := stream.SplitEventID(eventID)
	if !ok || record.CheckID(id) != nil {
		return nil, nil
	}
	intents, err := pg.Query(ctx, pool, pgx.RowTo[int64], `select seq from semel.intents where id = $1`, id)
	if err != nil || len(intents) == 0 {
		return nil, err
	}
	records, err := Read(ctx, pool, intents, []int32{revision})
	if err != nil {
		return nil, err
	}
	return records[0], nil
}

// Installation returns the id that stream.Source takes.
func Installation(ctx context.Context, pool *pgxpool.Pool) (id string, err error) {
	if err := pool.QueryRow(ctx, `select id from semel.installation`).Scan(&id); err != nil {
		return "", fmt.Errorf("read the installation's id: %w", err)
	}
	return id, nil
}
