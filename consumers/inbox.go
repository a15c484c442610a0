package consumers

import (
	"cmp"
	"context"
	_ "embed" // for the inbox's tables
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/semel-dev/semel/internal/batch"
	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/schemas"
)

// InboxSchema creates the inbox's tables, for a service that runs its own migrations.
//
//go:embed inbox.sql
var InboxSchema string

// InboxConfig describes one handler's inbox.
type InboxConfig struct {
	// Name is required, and keeps this handler's marks apart from those of others in the
	// database. Under a new name, every event is new.
	Name string
	// Attempts is how often a handler may fail on an event before it is parked;
	// 15 by default, which takes about four minutes.
	Attempts int
	// Batch lets up to this many waiting events share a transaction, and be handled in
	// turn. It suits handlers that only run quick statements, and leave nothing, such as
	// SET LOCAL, in the transaction. If one fails, each is handled again alone.
	Batch int
	// Logger is slog.Default() by default.
	Logger *slog.Logger
}

// Inbox commits a handler's writes together with the mark that its event was handled.
// It skips an event if that revision of the intent, or a later one, has been applied.
type Inbox struct {
	pool    *pgxpool.Pool
	config  InboxConfig
	trouble *loop.Trouble
	lookups *batch.Batcher[*job]
	batches *batch.Batcher[*job]
	// open bounds the transactions on the pool.
	open *semaphore.Weighted
	// repeating is positive while lookups are worth their statement.
	repeating atomic.Int64
	// owner is the one handler that uses the inbox, and group the one that the database has for it.
	owner, group atomic.Pointer[string]
}

// NewInbox creates the inbox's tables if they are missing. The database need not be Semel's.
func NewInbox(ctx context.Context, pool *pgxpool.Pool, config InboxConfig) (*Inbox, error) {
	if pool == nil {
		return nil, errors.New("an inbox needs a pool")
	} else if err := payload.CheckName("the inbox's name", config.Name, schemas.MaxNameLength); err != nil {
		return nil, err
	} else if config.Attempts < 0 || config.Batch < 0 {
		return nil, errors.New("the inbox's attempts and batch cannot be negative")
	}
	if err := pg.CheckPooler(ctx, pool); err != nil {
		return nil, err
	} else if err := createTables(ctx, pool); err != nil {
		return nil, fmt.Errorf("create the inbox's tables: %w", err)
	}
	config.Attempts, config.Logger = cmp.Or(config.Attempts, 15), cmp.Or(config.Logger, slog.Default()).With("inbox", config.Name)
	in := &Inbox{pool: pool, config: config, trouble: loop.NewTrouble(config.Logger, "reach the inbox's database")}
	in.open = boundOf(pool)
	in.lookups = batch.New(schemas.MaxBatch, 1, in.lookUp)
	if config.Batch > 1 {
		in.batches = batch.New(config.Batch, 2, in.applyTogether)
	}
	return in, nil
}

func createTables(ctx context.Context, pool *pgxpool.Pool) error {
	// Even "if not exists" needs the right to create, and fails when two processes race.
	var exist bool
	if err := pool.QueryRow(ctx, `select to_regclass('semel_inbox_groups') is not null`).Scan(&exist); err != nil || exist {
		return err
	}
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `select pg_advisory_xact_lock(hashtext('semel_inbox'));`+InboxSchema)
		return err
	})
}

// Run is Subscriber.Run under the inbox, with Tend beside it.
func (in *Inbox) Run(ctx context.Context, from *Subscriber, filter Filter, handle message.NoPublishHandlerFunc) error {
	if err := in.claim(ctx, from.config.Group, from.config.Group+" "+Topic(filter)); err != nil {
		return err
	}
	var tending sync.WaitGroup
	defer tending.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	tending.Go(func() { in.Tend(ctx, handle) })
	return from.Run(ctx, filter, func(msg *message.Message) error { return in.handle(msg, handle) })
}

// Middleware puts one handler of a Watermill router under the inbox. Run Tend beside the router.
func (in *Inbox) Middleware(next message.HandlerFunc) message.HandlerFunc {
	handle := func(msg *message.Message) error {
		produced, err := next(msg)
		if err == nil && len(produced) > 0 {
			return Permanent(errors.New("a handler under an inbox cannot return messages, which a crash after the commit would lose"))
		}
		return err
	}
	return func(msg *message.Message) ([]*message.Message, error) {
		ctx := msg.Context()
		group, _ := ctx.Value(groupKey{}).(string)
		if err := in.claim(ctx, group, message.HandlerNameFromCtx(ctx)); err != nil {
			return nil, err
		}
		return nil, in.handle(msg, handle)
	}
}
