package relay

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/results"
	"github.com/semel-dev/semel/internal/stream"
)

const requestTimeout = 5 * time.Second

// answerConsumers gives subscribers, which reach only NATS, what they need from the ledger.
func (r *Relay) answerConsumers(ctx context.Context) (more bool, err error) {
	group, ctx := errgroup.WithContext(ctx)
	// Every relay hears of a group, so that each installation on this NATS account remembers it.
	group.Go(func() error { return r.answer(ctx, stream.GroupSubject, "", r.createGroup) })
	group.Go(func() error { return r.answer(ctx, stream.EventSubject(r.broker.Source()), "relays", r.wholeEvent) })
	return false, group.Wait()
}

func (r *Relay) answer(ctx context.Context, subject, queue string, handle func(context.Context, []byte) ([]byte, error)) error {
	requests, err := r.broker.Conn().QueueSubscribeSync(subject, queue)
	if err != nil {
		return err
	}
	defer requests.Unsubscribe()
	for {
		var request *nats.Msg
		if request, err = requests.NextMsgWithContext(ctx); err != nil {
			return err
		}
		handling, cancel := context.WithTimeout(ctx, requestTimeout)
		answer, failure := handle(handling, request.Data)
		cancel()
		_ = stream.Answer(r.broker.Conn(), request, answer, failure) // whoever gets no answer asks again
	}
}

func (r *Relay) wholeEvent(ctx context.Context, id []byte) ([]byte, error) {
	rec, err := results.Find(ctx, r.pool, string(id))
	if rec == nil {
		return nil, err
	}
	return results.Encode(results.Event(r.broker.Source(), rec))
}

// A group keeps the start that it was first given.
const rememberGroupSQL = `
insert into semel.result_groups (name, since) values ($1, case when $2 then now() else $3 end)
on conflict (name) do update set seen_at = now()
returning since`

func (r *Relay) createGroup(ctx context.Context, request []byte) ([]byte, error) {
	var group stream.Group
	if err := json.Unmarshal(request, &group); err != nil {
		return nil, err
	} else if err := group.Check(); err != nil {
		return nil, err
	}
	// Committed first: a subscriber starts as soon as it finds the consumer.
	since, err := pg.Query(ctx, r.pool, pgx.RowTo[pgtype.Timestamptz], rememberGroupSQL,
		group.Name, group.Now, pgtype.Timestamptz{Time: group.Since, Valid: !group.Since.IsZero()})
	if err != nil {
		return nil, err
	}
	return nil, r.withGroupsLocked(ctx, func() error {
		results, err := r.broker.EnsureResults(ctx)
		if err != nil {
			return err
		}
		if _, err = group.Find(ctx, r.broker); errors.Is(err, jetstream.ErrConsumerNotFound) {
			_, err = results.CreateConsumer(ctx, group.Config(since[0].Time))
		}
		return err
	})
}

// withGroupsLocked keeps two relays from giving a group a consumer each.
func (r *Relay) withGroupsLocked(ctx context.Context, change func() error) error {
	tx, err := r.pool.Begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx) // if this fails, the pool drops the connection, and the lock with it
	// A frozen relay must not keep the lock.
	if _, err := tx.Exec(ctx, `set local idle_in_transaction_session_timeout = '15s';`+lockGroupsSQL); err != nil {
		return err
	}
	return change()
}
