package consumers

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
)

// transaction is what an Inbox lends to a handler.
type transaction struct {
	tx pgx.Tx
	// queued is sent just before the commit.
	queued pgx.Batch
}

type transactionKey struct{}

// Tx returns the transaction of a handler that runs under an Inbox, and nil to any other.
// The inbox ends the transaction; the handler must not.
func Tx(ctx context.Context) pgx.Tx {
	if t, ok := ctx.Value(transactionKey{}).(*transaction); ok {
		return t.tx
	}
	return nil
}

// HandleTx is Handle for a handler that runs under an Inbox.
func HandleTx[Args, Result any](handle func(context.Context, pgx.Tx, Event[Args, Result]) error) message.NoPublishHandlerFunc {
	return Handle(func(ctx context.Context, event Event[Args, Result]) error {
		tx := Tx(ctx)
		if tx == nil {
			return errors.New("this handler needs an inbox; use Inbox.Run or Inbox.Middleware")
		}
		return handle(ctx, tx, event)
	})
}

// HandleQueued is HandleTx for a handler that only queues statements. With InboxConfig.Batch,
// those of many events reach Postgres in one round trip.
func HandleQueued[Args, Result any](handle func(context.Context, *pgx.Batch, Event[Args, Result]) error) message.NoPublishHandlerFunc {
	return HandleTx(func(ctx context.Context, _ pgx.Tx, event Event[Args, Result]) error {
		return handle(ctx, &ctx.Value(transactionKey{}).(*transaction).queued, event)
	})
}
