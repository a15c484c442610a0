package consumers_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel"
	"github.com/semel-dev/semel/consumers"
	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

type Refund struct {
	Invoice string `json:"invoice"`
	Cents   int64  `json:"cents"`
}
type Receipt struct {
	ID string `json:"id"`
}
type Refunded = consumers.Event[Refund, Receipt]

var refunds = consumers.Filter{Tools: []string{"refund"}, States: []schemas.State{schemas.Committed}}

func printRefunds(ctx context.Context, conn *nats.Conn) error {
	subscriber, err := consumers.NewSubscriber(conn, consumers.Config{Group: "printer"})
	if err != nil {
		return err
	}
	return subscriber.Run(ctx, refunds, consumers.Handle(func(ctx context.Context, e Refunded) error {
		if e.Args == nil || e.Result == nil {
			fmt.Println(e.Key, "was refunded")
			return nil
		}
		fmt.Println(e.Args.Invoice, "was refunded as", e.Result.ID)
		return nil
	}))
}

func ExampleSubscriber_Run() {
	withOneRefund(`select ''`, func(ctx context.Context, conn *nats.Conn, _ *pgxpool.Pool) error { return printRefunds(ctx, conn) })
	// Output: 4471 was refunded as re_1
}

// This parks the event, for a person to book.
var errNoAmount = consumers.Permanent(errors.New("retention has removed the amount"))

func bookRefunds(ctx context.Context, subscriber *consumers.Subscriber, pool *pgxpool.Pool) error {
	inbox, err := consumers.NewInbox(ctx, pool, consumers.InboxConfig{Name: "booking"})
	if err != nil {
		return err
	}
	intents := outbox.New(pool)
	return inbox.Run(ctx, subscriber, refunds, consumers.HandleTx(func(ctx context.Context, tx pgx.Tx, e Refunded) error {
		if e.Args == nil {
			return errNoAmount
		}
		_, err := tx.Exec(ctx, `insert into refunds (intent, cents) values ($1, $2) on conflict do nothing`, e.ID, e.Args.Cents)
		if err == nil {
			_, err = intents.EnqueueTx(ctx, tx, schemas.Request{Tool: "send_receipt", Key: "receipt-" + e.ID, Tenant: e.Tenant})
		}
		return err
	}))
}

func ExampleInbox_Run() {
	withOneRefund(`select sum(cents) || ' cents, and then ' || (select tool from semel.intents where key like 'receipt-%') from refunds`,
		subscribed(bookRefunds))
	// Output: 4000 cents, and then send_receipt
}

func bookQuickly(ctx context.Context, subscriber *consumers.Subscriber, pool *pgxpool.Pool) error {
	inbox, err := consumers.NewInbox(ctx, pool, consumers.InboxConfig{Name: "booking", Batch: 64})
	if err != nil {
		return err
	}
	return inbox.Run(ctx, subscriber, refunds, consumers.HandleQueued(func(_ context.Context, writes *pgx.Batch, e Refunded) error {
		if e.Args == nil {
			return errNoAmount
		}
		writes.Queue(`insert into refunds (intent, cents) values ($1, $2) on conflict do nothing`, e.ID, e.Args.Cents)
		return nil
	}))
}

func ExampleHandleQueued() {
	withOneRefund(`select sum(cents) || ' cents' from refunds`, subscribed(bookQuickly))
	// Output: 4000 cents
}

func route(ctx context.Context, subscriber *consumers.Subscriber, inbox *consumers.Inbox, handle message.NoPublishHandlerFunc) error {
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NewSlogLogger(nil))
	if err != nil {
		return err
	}
	router.AddConsumerHandler("booking", consumers.Topic(refunds), subscriber, handle).AddMiddleware(inbox.Middleware)
	go inbox.Tend(ctx, handle)
	return router.Run(ctx)
}

func ExampleInbox_Middleware() {
	withOneRefund(`select sum(cents) || ' cents' from refunds`, subscribed(func(ctx context.Context, subscriber *consumers.Subscriber, pool *pgxpool.Pool) error {
		inbox, err := consumers.NewInbox(ctx, pool, consumers.InboxConfig{Name: "booking"})
		if err != nil {
			return err
		}
		return route(ctx, subscriber, inbox, consumers.HandleTx(func(ctx context.Context, tx pgx.Tx, e Refunded) error {
			if e.Args == nil {
				return errNoAmount
			}
			_, err := tx.Exec(ctx, `insert into refunds (intent, cents) values ($1, $2)`, e.ID, e.Args.Cents)
			return err
		}))
	}))
	// Output: 4000 cents
}

func TestTheExamplesTakeAnEventWithNoArgumentsOrResult(t *testing.T) {
	w, s := newWorld(t), newService(t)
	w.background(func(ctx context.Context) error { return printRefunds(ctx, w.broker.Connect()) })
	for key, book := range map[string]func(context.Context, *consumers.Subscriber, *pgxpool.Pool) error{"alone": bookRefunds, "batched": bookQuickly} {
		stop := w.background(func(ctx context.Context) error {
			return book(ctx, w.subscriber(consumers.Config{Group: "billing"}), s.pool)
		})
		msg := delivered(key, 3, schemas.Committed)
		testenv.Must(w.broker.JetStream().Publish(t.Context(), "semel.results.default.refund.committed", msg.Payload, jetstream.WithMsgID(msg.UUID)))(t)
		inbox := s.inbox(consumers.InboxConfig{Name: "booking"})
		testenv.Eventually(t, "a parked event", func() bool {
			return strings.Contains(fmt.Sprint(testenv.Must(inbox.Parked(t.Context()))(t)), msg.UUID+" 1 "+errNoAmount.Error())
		})
		w.idle()
		stop()
	}
}

func TestTheManualShowsTheseExamples(t *testing.T) {
	examples, manual := testenv.Must(os.ReadFile("example_test.go"))(t), testenv.Must(os.ReadFile("../docs/consumers.md"))(t)
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllSubmatch(manual, -1)
	testenv.Equal(t, "examples in the manual", len(blocks), 4)
	for _, block := range blocks {
		if !strings.Contains(string(examples), string(block[1])) {
			t.Errorf("this is not in example_test.go:\n%s", block[1])
		}
	}
}

type consumer func(context.Context, *nats.Conn, *pgxpool.Pool) error

func subscribed(run func(context.Context, *consumers.Subscriber, *pgxpool.Pool) error) consumer {
	return func(ctx context.Context, conn *nats.Conn, pool *pgxpool.Pool) error {
		return run(ctx, must(consumers.NewSubscriber(conn, consumers.Config{Group: "billing"})), pool)
	}
}

// withOneRefund runs a consumer beside Semel until it has acknowledged a refund, and prints what a query then finds.
func withOneRefund(query string, run consumer) {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	pool, conn, done := testenv.Servers()
	defer done()
	must(pool.Exec(ctx, `drop table if exists refunds; create table refunds (intent uuid primary key, cents bigint)`))
	succeed := tool.Func(func(context.Context, tool.Call, Refund) (Receipt, error) { return Receipt{ID: "re_1"}, nil })
	node := must(semel.Start(ctx, semel.Config{Pool: pool, NATS: conn, Tools: []semel.Tool{{Name: "refund", Run: succeed}, {Name: "send_receipt", Run: succeed}}}))
	defer node.Stop(ctx)
	must(pool.Exec(ctx, `truncate semel.outbox, semel.result_outbox`)) // of the example before

	acks := must(conn.SubscribeSync("$JS.ACK.>"))
	must(node.Enqueue(ctx, schemas.Request{Tool: "refund", Key: watermill.NewUUID(), Args: json.RawMessage(`{"invoice": "4471", "cents": 4000}`)}))
	running, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		for ack := must(acks.NextMsgWithContext(ctx)); !strings.Contains(ack.Subject, "SEMEL_RESULTS") || string(ack.Data) != "+ACK"; {
			ack = must(acks.NextMsgWithContext(ctx))
		}
	}()
	var found string
	if err := errors.Join(run(running, conn, pool), pool.QueryRow(ctx, query).Scan(&found)); err != nil {
		log.Panic(err)
	}
	fmt.Println(found)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}
