package consumers_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/semel-dev/semel"
	"github.com/semel-dev/semel/consumers"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

// service is a database that is not Semel's. Its table has no constraint to hide a repeat.
type service struct {
	t    *testing.T
	url  string
	pool *pgxpool.Pool
}

func newService(t *testing.T) *service {
	s := &service{t: t, url: Database(t)}
	s.pool = Pool(t, s.url)
	Must(s.pool.Exec(t.Context(), `create table applied (id serial, key text, state text)`))(t)
	return s
}

func (s *service) inbox(config consumers.InboxConfig) *consumers.Inbox {
	config.Logger = Log(s.t)
	return Must(consumers.NewInbox(s.t.Context(), s.pool, config))(s.t)
}

func (s *service) applied() string {
	return Value[string](s.t, s.pool, `select coalesce(string_agg(key || ':' || state, ' ' order by key, id), '') from applied`)
}

func (s *service) rows() int { return Value[int](s.t, s.pool, `select count(*) from applied`) }

func insert(ctx context.Context, tx pgx.Tx, e event) error {
	_, err := tx.Exec(ctx, `insert into applied (key, state) values ($1, $2)`, e.Key, e.State)
	return err
}

// delivered is an event as a subscriber hands it over.
func delivered(key string, revision int32, state schemas.State) *message.Message {
	return deliveredOf(2027, key, revision, state)
}

// deliveredOf is an event of the intent that took the key in a given year.
func deliveredOf(year int, key string, revision int32, state schemas.State) *message.Message {
	in := schemas.Intent{ID: uuid.NewSHA1(uuid.Nil, []byte(key)).String(), CreatedAt: time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC), Key: key, Revision: revision, State: state}
	body, _ := json.Marshal(schemas.ResultEvent{ID: in.EventID(), Data: in})
	return message.NewMessage(in.EventID(), body)
}

func under(inbox *consumers.Inbox, handle message.NoPublishHandlerFunc) message.NoPublishHandlerFunc {
	wrapped := inbox.Middleware(func(msg *message.Message) ([]*message.Message, error) { return nil, handle(msg) })
	return func(msg *message.Message) error {
		_, err := wrapped(msg)
		return err
	}
}

func TestARedeliveryChangesNothingAndAnOlderRevisionNeverWins(t *testing.T) {
	for _, batch := range []int{0, 16} {
		t.Run(fmt.Sprint("batch ", batch), func(t *testing.T) {
			t.Parallel()
			s := newService(t)
			// Two processes get every revision of every intent, twice, all at once.
			var deliveries errgroup.Group
			for range 2 {
				handle := under(s.inbox(consumers.InboxConfig{Name: "billing", Batch: batch}), consumers.HandleTx(insert))
				for i := range 50 * 6 {
					deliveries.Go(func() error {
						return handle(delivered(fmt.Sprint(i%50), int32(i/50%3+1), schemas.State(fmt.Sprint(i/50%3+1))))
					})
				}
			}
			Equal(t, "error", deliveries.Wait(), nil)
			Equal(t, "intents at their last revision", Value[int](t, s.pool, `select count(*) from applied where state = '3'`), 50)
			Equal(t, "writes that repeat or go back", Value[int](t, s.pool,
				`select count(*) from applied a join applied b on a.key = b.key and a.id < b.id and a.state >= b.state`), 0)

			before := s.rows()
			Equal(t, "error", under(s.inbox(consumers.InboxConfig{Name: "audit"}), consumers.HandleTx(insert))(delivered("0", 1, "1")), nil)
			Equal(t, "another inbox has its own marks", s.rows(), before+1)
		})
	}
}

func TestOneFailureInABatchCostsTheOthersNothing(t *testing.T) {
	t.Parallel()
	s := newService(t)
	inbox := s.inbox(consumers.InboxConfig{Name: "billing", Batch: 100, Attempts: 1})
	handle := under(inbox, consumers.HandleQueued(func(ctx context.Context, writes *pgx.Batch, e event) error {
		writes.Queue(`insert into applied (key) values ($1)`, e.Key)
		if strings.HasSuffix(e.Key, "7") {
			writes.Queue(`select 1/0`)
		} else if e.Key == "50" {
			_, _ = consumers.Tx(ctx).Exec(ctx, `select 1/0`) // the error is swallowed, but the transaction is lost
		}
		return nil
	}))
	var deliveries errgroup.Group
	for i := range 100 {
		deliveries.Go(func() error { return handle(delivered(fmt.Sprint(i), 1, schemas.Committed)) })
	}
	Equal(t, "error", deliveries.Wait(), nil)
	Equal(t, "rows", s.rows(), 89)
	Equal(t, "parked", len(Must(inbox.Parked(t.Context()))(t)), 11)
}

func TestAPoisonEventIsParkedVisibleAndReplayable(t *testing.T) {
	w, s := newWorld(t), newService(t)
	var (
		mended atomic.Bool
		tries  tally
	)
	inbox, from := s.inbox(consumers.InboxConfig{Name: "billing", Attempts: 3}), w.subscriber(consumers.Config{Group: "billing", Concurrency: 1})
	w.background(func(ctx context.Context) error {
		return inbox.Run(ctx, from, consumers.Filter{}, consumers.HandleTx(func(ctx context.Context, tx pgx.Tx, e event) error {
			tries.add(e.Key)
			switch err := insert(ctx, tx, e); {
			case err != nil || mended.Load():
				return err
			case e.Key == "0":
				return errors.New("no such invoice\x00\xff")
			case e.Key == "1":
				return consumers.Permanent(errors.New("closed period"))
			case e.Key == "2":
				panic("oops")
			}
			return nil
		}))
	})
	Must(w.broker.JetStream().Publish(t.Context(), "semel.results.a.b.c", []byte("stray")))(t)
	w.refund(4)
	w.published(4)
	w.idle()
	Equal(t, "applied", s.applied(), "3:committed")
	Equal(t, "tries", fmt.Sprint(tries.counts()), "map[0:3 1:1 2:3 3:1]")
	parked := Must(inbox.Parked(t.Context()))(t)
	Equal(t, "parked", len(parked), 4)
	Contains(t, fmt.Sprint(parked), "no such invoice", "closed period", "panic: oops", "not a result event")

	first := Must(w.GetByKey(t.Context(), "", "1"))(t)
	Equal(t, "asked for", Must(inbox.Replay(t.Context(), first.EventID()))(t), 1)
	Eventually(t, "another failure", func() bool {
		return Value[int](t, s.pool, `select attempts from semel_inbox_failures where event = $1`, first.EventID()) == 2
	})
	mended.Store(true)
	Equal(t, "asked for", Must(inbox.Replay(t.Context()))(t), 4)
	Eventually(t, "only the stray message to be left", func() bool { return len(Must(inbox.Parked(t.Context()))(t)) == 1 })
	Equal(t, "applied", s.applied(), "0:committed 1:committed 2:committed 3:committed")
}

func TestAnOutageOfTheServicesDatabaseParksNothing(t *testing.T) {
	t.Parallel()
	s := newService(t)
	proxy := NewProxy(t, s.url)
	var logged lines
	inbox := Must(consumers.NewInbox(t.Context(), Pool(t, proxy.URL), consumers.InboxConfig{Name: "billing", Attempts: 1, Logger: slog.New(slog.NewTextHandler(&logged, nil))}))(t)
	proxy.SetDown(true)
	ended := make(chan error, 1)
	go func() { ended <- under(inbox, consumers.HandleTx(insert))(delivered("k", 1, schemas.Committed)) }()
	Eventually(t, "a failure", func() bool { return logged.Load() > 0 })
	proxy.SetDown(false)
	Equal(t, "error", Receive(t, ended), nil)
	Equal(t, "applied", s.applied(), "k:committed")
}

// lines counts a log's lines.
type lines struct{ atomic.Int32 }

func (l *lines) Write(line []byte) (int, error) {
	l.Add(1)
	return len(line), nil
}

func TestTheNextIntentCommitsWithTheMark(t *testing.T) {
	w := newWorld(t)
	var tries, shipped tally
	inbox, from := Must(consumers.NewInbox(t.Context(), w.pool, consumers.InboxConfig{Name: "shipping"}))(t), w.subscriber(consumers.Config{Group: "shipping"})
	w.background(func(ctx context.Context) error {
		return inbox.Run(ctx, from, consumers.Filter{Tools: []string{"refund"}}, consumers.HandleTx(func(ctx context.Context, tx pgx.Tx, e event) error {
			try := tries.add(fmt.Sprint(e.State))
			if _, err := w.EnqueueTx(ctx, tx, schemas.Request{Tool: "ship", Key: fmt.Sprint(e.State, "-", try)}); err != nil || try > 1 {
				return err
			}
			return errors.New("a failure after the enqueue")
		}))
	})
	w.consume(consumers.Config{Group: "observer"}, consumers.Filter{Tools: []string{"ship"}}, shipped.handler())
	in := w.submit("", "refund", "k", order{Do: "refuse"})
	shipped.await(t, 1)
	Must(w.Retry(t.Context(), in.ID, semel.Order{Subject: "ann", Reason: "funds are in"}))(t)
	shipped.await(t, 2)
	Equal(t, "shipped", shipped.String(), "committed-2 failed-2")
	Equal(t, "intents", Value[int](t, w.pool, `select count(*) from semel.intents`), 3)
}

func TestASecondHandlerCannotShareAnInbox(t *testing.T) {
	w, s := newWorld(t), newService(t)
	inbox, from := s.inbox(consumers.InboxConfig{Name: "billing"}), w.subscriber(consumers.Config{Group: "billing"})
	w.background(func(ctx context.Context) error {
		return inbox.Run(ctx, from, consumers.Filter{}, consumers.HandleTx(insert))
	})
	w.refund(1)
	Eventually(t, "the first to run", func() bool { return s.rows() == 1 })
	Contains(t, fmt.Sprint(under(inbox, consumers.HandleTx(insert))(delivered("k", 1, schemas.Failed))), "an inbox of its own name")
	Contains(t, fmt.Sprint(consumers.HandleTx(insert)(delivered("k", 1, schemas.Failed))), "needs an inbox")

	// Nor can another service, with or without a router.
	other := w.subscriber(consumers.Config{Group: "audit"})
	msg := Receive(t, Must(other.Subscribe(t.Context(), "results"))(t))
	defer msg.Ack()
	Contains(t, fmt.Sprint(under(s.inbox(consumers.InboxConfig{Name: "billing"}), consumers.HandleTx(insert))(msg)), "belongs to the group billing")
	Contains(t, fmt.Sprint(s.inbox(consumers.InboxConfig{Name: "billing"}).Run(Bounded(t), other, consumers.Filter{}, consumers.HandleTx(insert))), "belongs to the group billing")
}

func TestMarksAndOvercomeFailuresExpire(t *testing.T) {
	t.Parallel()
	s := newService(t)
	inbox := s.inbox(consumers.InboxConfig{Name: "billing", Attempts: 1})
	fail := under(inbox, func(*message.Message) error { return errors.New("no") })
	handle := under(inbox, consumers.HandleTx(insert))
	Equal(t, "errors", errors.Join(handle(delivered("old", 1, "a")), fail(delivered("parked", 1, "a")), fail(delivered("corrected", 1, "a"))), nil)
	Must(s.pool.Exec(t.Context(), `update semel_inbox set handled_at = now() - interval '401 days'; update semel_inbox_failures set failed_at = '2000-01-01'`))(t)
	Equal(t, "error", handle(delivered("corrected", 2, "b")), nil)
	(&world{t: t}).background(func(ctx context.Context) error {
		inbox.Tend(ctx, nil)
		return nil
	})
	Eventually(t, "the old mark to go", func() bool { return Value[int](t, s.pool, `select count(*) from semel_inbox`) == 1 })
	Equal(t, "what stays parked", Value[string](t, s.pool, `select string_agg(event, ' ') from semel_inbox_failures`), delivered("parked", 1, "a").UUID)
}

func TestADeadlineUsesAnAttemptButAShutdownDoesNot(t *testing.T) {
	t.Parallel()
	inbox := newService(t).inbox(consumers.InboxConfig{Name: "billing", Attempts: 1})
	for key, shutDown := range map[string]bool{"slow": false, "interrupted": true} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		msg := delivered(key, 1, schemas.Committed)
		msg.SetContext(ctx)
		err := under(inbox, func(*message.Message) error {
			if shutDown {
				cancel()
			}
			<-ctx.Done()
			return ctx.Err()
		})(msg)
		Equal(t, key+" comes again", err != nil, shutDown)
	}
	Equal(t, "parked", Must(inbox.Parked(t.Context()))(t)[0].ID, delivered("slow", 1, "").UUID)
}

func TestAKeyThatIsUsedAgainStartsAfresh(t *testing.T) {
	t.Parallel()
	s := newService(t)
	inbox := s.inbox(consumers.InboxConfig{Name: "billing", Attempts: 1})
	handle, fail := under(inbox, consumers.HandleTx(insert)), under(inbox, func(*message.Message) error { return errors.New("no") })
	Equal(t, "errors", errors.Join(
		handle(deliveredOf(2027, "k", 5, "first")), handle(deliveredOf(2027, "k", 5, "repeat")),
		handle(deliveredOf(2029, "k", 3, "second")), handle(deliveredOf(2027, "k", 6, "stale")), handle(deliveredOf(2029, "k", 3, "repeat")),
		fail(deliveredOf(2027, "p", 3, "first")), fail(deliveredOf(2029, "p", 3, "second")),
	), nil)
	Equal(t, "applied", s.applied(), "k:first k:second")
	Equal(t, "parked under one id", Must(inbox.Replay(t.Context()))(t), 2)
	(&world{t: t}).background(func(ctx context.Context) error {
		inbox.Tend(ctx, consumers.HandleTx(insert))
		return nil
	})
	Eventually(t, "both to be replayed", func() bool { return s.applied() == "k:first k:second p:first p:second" })
}

func TestInboxesOnOnePoolLeaveAConnectionForTheirHandlers(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.pool = Must(pgxpool.New(t.Context(), s.url+"&pool_max_conns=2"))(t)
	defer s.pool.Close()
	bounded := Bounded(t)
	var deliveries errgroup.Group
	for _, inbox := range []*consumers.Inbox{s.inbox(consumers.InboxConfig{Name: "billing"}), s.inbox(consumers.InboxConfig{Name: "audit"})} {
		handle := under(inbox, consumers.HandleTx(func(ctx context.Context, tx pgx.Tx, e event) error {
			return errors.Join(s.pool.Ping(bounded), insert(ctx, tx, e))
		}))
		for i := range 10 {
			deliveries.Go(func() error { return handle(delivered(fmt.Sprint(i), 1, schemas.Committed)) })
		}
	}
	Equal(t, "error", deliveries.Wait(), nil)
	Equal(t, "rows", s.rows(), 20)
}
