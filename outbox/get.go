package outbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/schemas"
)

// lookup is one caller's read of one intent.
type lookup struct {
	id string
	// tenant and key name it instead, if id is empty.
	tenant, key string
	onlyFinal   bool
	found       *record.Record
}

const lookupSQL = record.Select + `where id = any ($1::uuid[])
	and (state in ('committed', 'failed', 'canceled') or id in (select unnest($2::uuid[])) is true)`

func (c *Client) lookUp(lookups []*lookup) error {
	if err := c.identify(lookups); err != nil {
		return err
	}
	var ids, anyState []string
	for _, l := range lookups {
		if ids = append(ids, l.id); !l.onlyFinal {
			anyState = append(anyState, l.id)
		}
	}
	records, err := pg.Query(context.Background(), c.pool, record.Row, lookupSQL, ids, anyState)
	byID := make(map[string]*record.Record, len(records))
	for _, r := range records {
		byID[r.Request.ID] = r
	}
	for _, l := range lookups {
		l.found = byID[l.id]
	}
	return err
}

// identify fills in the ids that keys name. The nil UUID names no intent.
func (c *Client) identify(lookups []*lookup) error {
	byKey := slices.DeleteFunc(slices.Clone(lookups), func(l *lookup) bool { return l.id != "" })
	if len(byKey) == 0 {
		return nil
	}
	var tenants, keys []string
	for _, l := range byKey {
		tenants, keys = append(tenants, l.tenant), append(keys, l.key)
	}
	ids, err := pg.Query(context.Background(), c.pool, pgx.RowTo[string], `
		select coalesce((select id::text from semel.intents where seq = semel.find_key(k.tenant, k.key)), $3)
		from unnest($1::text[], $2::text[]) with ordinality k (tenant, key, n) order by n`, tenants, keys, uuid.Nil.String())
	for i, id := range ids {
		byKey[i].id = id
	}
	return err
}

func (c *Client) find(ctx context.Context, l *lookup) (*record.Record, error) {
	if err := c.lookups.Do(ctx, l, 1); err != nil {
		return nil, fmt.Errorf("read an intent: %w", err)
	}
	return l.found, nil
}

// Get returns the intent with the given id.
func (c *Client) Get(ctx context.Context, id string) (schemas.Intent, error) {
	if err := record.CheckID(id); err != nil {
		return schemas.Intent{}, err
	}
	return c.get(ctx, &lookup{id: strings.ToLower(id)})
}

func (c *Client) get(ctx context.Context, l *lookup) (schemas.Intent, error) {
	r, err := c.find(ctx, l)
	if err != nil {
		return schemas.Intent{}, err
	} else if r == nil {
		return schemas.Intent{}, record.NotFound()
	}
	return r.Intent(), nil
}

// GetByKey returns the intent that a key names. An empty tenant is the default one.
func (c *Client) GetByKey(ctx context.Context, tenant, key string) (schemas.Intent, error) {
	if err := cmp.Or(payload.CheckName("key", key, schemas.MaxNameLength), payload.CheckText("tenant", tenant, schemas.MaxTenantLength)); err != nil {
		return schemas.Intent{}, err
	}
	return c.get(ctx, &lookup{tenant: cmp.Or(tenant, schemas.DefaultTenant), key: key})
}

// Wait returns the intent once it is final, whichever process runs it. Unknown is
// not final and may need a person, so give ctx a deadline. Wait outlasts a
// database outage; when ctx ends, it returns ctx's error.
func (c *Client) Wait(ctx context.Context, id string) (schemas.Intent, error) {
	id = strings.ToLower(id)
	final, stop := c.link.Watch(id)
	defer stop()
	began, exists := time.Now(), false
	poll := time.NewTimer(0)
	defer poll.Stop()
	if err := record.CheckID(id); err != nil {
		return schemas.Intent{}, err
	}
	for {
		select {
		case r := <-final:
			return r.Intent(), nil
		case <-ctx.Done():
			return schemas.Intent{}, ctx.Err()
		case <-poll.C:
		}
		r, err := c.find(ctx, &lookup{id: id, onlyFinal: exists})
		switch {
		case r != nil && r.Progress.State.Final():
			return r.Intent(), nil
		case err == nil && r == nil && !exists:
			return schemas.Intent{}, record.NotFound()
		case pg.Rejected(err):
			return schemas.Intent{}, err
		}
		exists = exists || r != nil
		// Polling adds at most a quarter to the wait, and old waiters cost little.
		poll.Reset(min(max(time.Since(began)/4, 2*time.Millisecond), 500*time.Millisecond))
	}
}
