// Package outbox submits intents to Semel's ledger and reads them back. It needs
// only Postgres: some other process, or semel.Start in this one, does the work.
package outbox

import (
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/batch"
	"github.com/semel-dev/semel/internal/handoff"
	"github.com/semel-dev/semel/schemas"
)

// Client is safe for concurrent use, and holds nothing that needs closing.
// A refusal is a *schemas.Error.
type Client struct {
	pool    *pgxpool.Pool
	link    *handoff.Link
	shared  *batch.Batcher[*submission]
	lookups *batch.Batcher[*lookup]
	// alone bounds the connections spent on submissions that had to leave their batch.
	alone chan struct{}
	// deriving names the tools that plainSQL has turned down.
	deriving sync.Map
}

// New returns a client for a database that Semel has migrated.
func New(pool *pgxpool.Pool) *Client { return Linked(pool, &handoff.Link{}) }

// Linked is for semel.Start, which joins its client to the stages beside it.
func Linked(pool *pgxpool.Pool, link *handoff.Link) *Client {
	share := max(1, int(pool.Config().MaxConns)/4)
	c := &Client{pool: pool, link: link, alone: make(chan struct{}, share)}
	c.shared = batch.New(schemas.MaxBatch, share, func(submissions []*submission) error {
		return c.commit(submissions, true) // a deadlock ends at the lock timeout, and each then goes alone
	})
	c.lookups = batch.New(schemas.MaxBatch, 1, c.lookUp)
	return c
}
