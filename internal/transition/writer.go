// Package transition writes decisions to the ledger. One transaction fences the
// change, appends it, passes on the lock and queues the result.
package transition

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/batch"
	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/handoff"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/internal/rules"
)

// Writer applies observations to intents. Concurrent calls share a commit.
type Writer struct {
	pool    *pgxpool.Pool
	tools   *catalog.Catalog
	link    *handoff.Link
	log     *slog.Logger
	batcher *batch.Batcher[*change]
	reloads *batch.Batcher[*reload]
}

// change is a transition on its way to the ledger.
type change struct {
	before *record.Record
	next   rules.Transition
	after  *record.Record // nil if the fence stopped it
	err    error
}

func (c *change) weight() int {
	return batch.Weight(len(c.before.Request.Args) + len(c.next.Result.Value))
}

// NewWriter returns a Writer that hands what it commits to link.
func NewWriter(pool *pgxpool.Pool, tools *catalog.Catalog, link *handoff.Link, log *slog.Logger) *Writer {
	w := &Writer{pool: pool, tools: tools, link: link, log: log}
	w.batcher = batch.New(2000, 1, func(changes []*change) error {
		w.flush(changes)
		return nil
	})
	w.reloads = batch.New(1000, 1, w.reload)
	return w
}

// Apply records an observation and returns the intent as it then stands. If the
// intent has changed since r was read, it decides again. After an error it is
// safe to repeat. now is the database's time.
func (w *Writer) Apply(ctx context.Context, r *record.Record, seen rules.Observation, now time.Time) (*record.Record, error) {
	t, err := w.tools.Tool(ctx, r.Version)
	if err != nil {
		return nil, err
	}
	for {
		c := &change{before: r}
		if c.next, err = rules.Decide(&t.Spec, r.Progress, seen, now); errors.Is(err, rules.ErrNoChange) {
			return r, nil
		} else if err != nil {
			return nil, err
		}
		if r.Progress.State.Final() {
			// Reopening may wait for a guard in a caller's transaction; no batch waits with it.
			c.err = w.write(ctx, []*change{c})
		} else if err := w.batcher.Do(ctx, c, c.weight()); err != nil {
			return nil, err
		}
		if c.after != nil || c.err != nil {
			return c.after, c.err
		}
		again := &reload{id: r.Request.ID}
		if err := w.reloads.Do(ctx, again, c.weight()); err != nil {
			return nil, err
		} else if again.found == nil {
			return nil, record.NotFound()
		}
		r, now = again.found, again.now
	}
}

// reload is an intent that the fence stopped. A lapsed lease stops a whole claim's, and reading
// them one by one would take the connections that the process's other leases are renewed on.
type reload struct {
	id    string
	found *record.Record
	now   time.Time
}

func (w *Writer) reload(wanted []*reload) error {
	ids, byID := make([]string, len(wanted)), map[string]*record.Record{}
	for i, r := range wanted {
		ids[i] = r.id
	}
	records, now, err := w.Read(context.Background(), `where id = any ($1::uuid[])`, ids)
	for _, r := range records {
		byID[r.Request.ID] = r
	}
	for _, r := range wanted {
		r.found, r.now = byID[r.id], now
	}
	return err
}

// Load reads an intent, and the database's time.
func (w *Writer) Load(ctx context.Context, id string) (*record.Record, time.Time, error) {
	if err := record.CheckID(id); err != nil {
		return nil, time.Time{}, err
	}
	records, now, err := w.Read(ctx, `where id = $1`, id)
	if err != nil {
		return nil, now, err
	} else if len(records) == 0 {
		return nil, now, record.NotFound()
	}
	return records[0], now, nil
}

// Read returns the intents that a WHERE clause picks from the ledger, and the database's time.
func (w *Writer) Read(ctx context.Context, where string, args ...any) (records []*record.Record, now time.Time, err error) {
	b := pg.Begin()
	pg.Collect(b, &records, record.Row, record.Select+where, args...)
	b.Queue(`select clock_timestamp()`).QueryRow(func(row pgx.Row) error { return row.Scan(&now) })
	if err := pg.Commit(ctx, w.pool, b); err != nil {
		return nil, now, fmt.Errorf("read intents: %w", err)
	}
	return records, now, nil
}

// flush halves a batch that Postgres rejects, so that one bad row fails alone.
func (w *Writer) flush(changes []*change) {
	err := w.write(context.Background(), changes)
	if len(changes) > 1 && pg.BadData(err) {
		w.flush(changes[:len(changes)/2])
		w.flush(changes[len(changes)/2:])
		return
	}
	for _, c := range changes {
		c.err = err
	}
}
