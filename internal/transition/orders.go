package transition

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/schemas"
)

// Order applies a person's order to the intent with the given id.
func (w *Writer) Order(ctx context.Context, id string, order rules.Observation) (schemas.Intent, error) {
	r, now, err := w.Load(ctx, id)
	if err == nil {
		r, err = w.Apply(ctx, r, order, now)
	}
	if err != nil {
		return schemas.Intent{}, err
	}
	return r.Intent(), nil
}

// Ordered is one intent's part in an order for many. A nil Order brings its next probe forward.
type Ordered struct {
	ID    string
	Order rules.Observation
	// Err is what came of it: nil, rules.ErrNoChange or a refusal.
	Err error
}

// OrderAll applies orders in shared commits, or with dryRun only decides them. After an error some may have been applied.
func (w *Writer) OrderAll(ctx context.Context, orders []*Ordered, dryRun bool) error {
	for chunk := range slices.Chunk(orders, 250) {
		byID, ids := map[string]*Ordered{}, []string{}
		for _, o := range chunk {
			byID[o.ID], ids, o.Err = o, append(ids, o.ID), record.NotFound()
		}
		records, now, err := w.Read(ctx, `where id = any ($1::uuid[])`, ids)
		if err != nil {
			return err
		}
		var (
			writes errgroup.Group
			probes []int64
		)
		if len(records) > 0 && records[0].Progress.State.Final() {
			writes.SetLimit(4) // each takes a connection of its own
		}
		for _, r := range records {
			t, err := w.tools.Tool(ctx, r.Version)
			if err != nil {
				return errors.Join(err, writes.Wait())
			}
			o := byID[r.Request.ID]
			if o.Order == nil {
				if o.Err = rules.MayProbe(&t.Spec, &r.Progress); o.Err == nil && !dryRun {
					probes = append(probes, r.Seq)
				}
			} else if _, o.Err = rules.Decide(&t.Spec, r.Progress, o.Order, now); o.Err == nil && !dryRun {
				writes.Go(func() error {
					if _, o.Err = w.Apply(ctx, r, o.Order, now); schemas.CodeOf(o.Err) == "" {
						return o.Err
					}
					return nil
				})
			}
		}
		if err = writes.Wait(); err == nil && probes != nil {
			err = pg.Exec(ctx, w.pool, `update semel.outbox set probe_at = now() where seq = any (array(
				select seq from semel.outbox where seq = any ($1::bigint[]) and state = 'unknown' for update skip locked))`, probes)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
