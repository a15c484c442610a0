package app_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/stream"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

// promptly fails if do seems to have waited out one of the timeouts of 20 or 30 s. It leaves room for a busy machine.
func promptly(t *testing.T, do func()) {
	t.Helper()
	began := time.Now()
	if do(); time.Since(began) > 18*time.Second {
		t.Fatal("it took", time.Since(began))
	}
}

// holding runs a statement in a transaction, which keeps its locks until the test ends it.
func (w *world) holding(statement string) pgx.Tx {
	tx := Must(w.pool.Begin(w.t.Context()))(w.t)
	w.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	Must(tx.Exec(w.t.Context(), statement))(w.t)
	return tx
}

func TestWorkFlowsSoonAfterEveryConnectionToPostgresFallsSilent(t *testing.T) {
	gate := NewGate(t)
	w, proxy := behindProxy(t, gate.Then(Succeed))
	in := w.Submit("keyed", "k", `{}`)
	Receive(t, gate.Arrived)
	proxy.Silence()
	gate.Open()
	promptly(t, func() {
		w.enqueue("unsafe", "after", `{}`)
		w.settled()
		w.results(2)
	})
	Equal(t, "story", w.Story(in.ID), "submitted attempt_started attempt_succeeded committed")
	w.wantCalls(2)
}

func TestADispatcherThatFallsSilentSoonGetsNoMoreWork(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	proxy, options := NewProxy(t, w.broker.URL), w.options("dispatcher")
	options.NATSURL = proxy.URL
	server, js := Must(app.Start(t.Context(), options))(t), w.broker.JetStream()
	pulls := func() int {
		consumer, err := js.Consumer(t.Context(), w.workStream(), stream.Worker("keyed"))
		if err != nil {
			return -1
		}
		return consumer.CachedInfo().NumWaiting
	}
	Eventually(t, "its pull", func() bool { return pulls() > 0 })
	proxy.Silence()
	server.Stop(t.Context())
	promptly(t, func() { Eventually(t, "the broker to forget its pull", func() bool { return pulls() == 0 }) })
}

func TestARequestThatADeadConnectionSwallowedIsSentAgain(t *testing.T) {
	t.Parallel()
	proxy := NewProxy(t, NATS(t).URL)
	conn := Must(nats.Connect(proxy.URL, nats.ReconnectWait(10*time.Millisecond), nats.PingInterval(200*time.Millisecond)))(t)
	defer conn.Close()
	broker := Must(stream.Open(conn, "12345678"))(t)
	proxy.Silence()
	Must(broker.EnsureWorker(t.Context(), "tool"))(t)
}

func TestWorkGoesOnWhileResultsAreHeldUp(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	w.start("relay")
	w.start("api", "dispatcher")
	tx := w.holding(`lock semel.result_receipts in exclusive mode`)
	promptly(t, func() {
		w.many(30, "keyed", "k", `"lock":"each is a result of its own, and needs the relay"`)
		w.settled()
	})
	Equal(t, "release", tx.Rollback(t.Context()), nil)
	w.results(30)
}

func TestResultsThatAreNeverAcknowledgedAreSentAgainWithinSeconds(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	js := w.broker.JetStream()
	config := Must(js.Stream(t.Context(), stream.Results))(t).CachedInfo().Config
	config.NoAck = true
	Must(js.UpdateStream(t.Context(), config))(t)
	sends := make(chan *nats.Msg, 100)
	Must(js.Conn().ChanSubscribe("semel.results.>", sends))(t)
	Equal(t, "flush", js.Conn().Flush(), nil)
	in := w.Run("keyed", "k", `{}`, schemas.Committed)
	// The client's own timeout is 5 s. One quicker round is proof enough, on a busy machine.
	Receive(t, sends)
	Eventually(t, "a round of under 5 s", func() bool {
		began := time.Now()
		Equal(t, "the event", Receive(t, sends).Header.Get(jetstream.MsgIDHeader), in.EventID())
		return time.Since(began) > time.Second && time.Since(began) < 4*time.Second
	})
}

func TestNewResultsOvertakeThoseThatTheBrokerLost(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	w.start("relay")
	w.start("api", "dispatcher")
	logged := func(n int) {
		Eventually(t, "the result to be out", func() bool { return w.count("semel.result_log") == n })
	}
	w.Run("keyed", "old", `{}`, schemas.Committed)
	logged(1)
	w.exec(`update semel.result_receipts set last_seq = 1e15, intents = array_fill(intents[1], '{100000}'), revisions = array_fill(revisions[1], '{100000}')`)
	Eventually(t, "the loss to be noticed", func() bool { return w.count("semel.result_outbox where repeat") > 0 })
	w.Run("keyed", "new", `{}`, schemas.Committed)
	logged(2)
	Equal(t, "most of the lost are still to come", w.count("semel.result_outbox where repeat") > 1000, true)
}

func TestCallsThatHangAmongOthersThatSucceedAreNoOutage(t *testing.T) {
	gate := NewGate(t)
	w := serving(t, standardTools, func(reply http.ResponseWriter, r Received) {
		if r.N <= 8 {
			gate.Then(LoseRequest)(reply, r)
		}
		Succeed(reply, r)
	})
	w.many(8, "keyed", "hangs")
	for range 8 {
		Receive(t, gate.Arrived)
	}
	w.Run("keyed", "later", `{}`, schemas.Committed)
	gate.Open()
	w.settled()
	Equal(t, "outages", w.stored("outage_began"), 0)
}

func TestASuccessWhileAnOutageIsBeingWrittenEndsIt(t *testing.T) {
	gate := NewGate(t)
	w := newWorld(t, standardTools, func(reply http.ResponseWriter, r Received) {
		if r.N <= 5 {
			LoseRequest(reply, r)
		}
		gate.Then(Succeed)(reply, r)
	})
	w.start(app.Roles...)
	tx := w.holding(`lock semel.outages in exclusive mode`)
	w.many(8, "unsafe", "k")
	Eventually(t, "the outage to be on its way", func() bool {
		return w.count(`pg_locks where not granted and relation = 'semel.outages'::regclass and `+thisDatabase) > 0
	})
	gate.Open()
	Eventually(t, "the others to succeed", func() bool { return w.inState(schemas.Committed) == 3 })
	Equal(t, "release", tx.Rollback(t.Context()), nil)
	Eventually(t, "the failures to be recorded", func() bool { return w.inState(schemas.Unknown) == 5 })
	Equal(t, "outages", w.count("semel.outages"), 0)
}

const thisDatabase = `database = (select oid from pg_database where datname = current_database())`

func TestLateAnswersDoNotTakeEveryConnection(t *testing.T) {
	const intents = 100
	gate := NewGate(t)
	w := serving(t, "tools: {t: {limits: {concurrency: 100}, http: {url: '${PROVIDER}'}}}", gate.Then(Succeed))
	w.many(intents, "t", "k")
	for range intents {
		Receive(t, gate.Arrived)
	}
	Eventually(t, "every lease to lapse", func() bool {
		w.exec(`update semel.leases set expires_at = now() - interval '1 second'`)
		return w.inState(schemas.Unknown) == intents
	})
	// Recording leaves this table alone, and reading an intent again does not.
	tx := w.holding(`lock semel.intents`)
	readers := func() int {
		return w.count(`pg_locks where not granted and relation = 'semel.intents'::regclass and ` + thisDatabase)
	}
	gate.Open()
	Eventually(t, "readers to wait for a second", func() bool {
		return w.count(`pg_locks where waitstart < now() - interval '1 second' and `+thisDatabase) > 0
	})
	Equal(t, "fewer than half of the connections wait", readers() < 8, true)
	Equal(t, "release", tx.Rollback(t.Context()), nil)
	Eventually(t, "all to commit", func() bool { return w.inState(schemas.Committed) == intents })
}

func TestASlowClaimIsNotTakenForAnOutageOfTheProvider(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	w.start("api", "relay")
	w.many(10, "probed", "k")
	Eventually(t, "the work to be sent", func() bool { return w.count("semel.outbox where sent_at is not null") == 10 })
	tx := w.holding(`select from semel.outbox for update`)
	w.start("dispatcher", "reconciler")
	Eventually(t, "the claim to outlast the tool's timeout", func() bool {
		return w.count(`pg_stat_activity where datname = current_database() and wait_event_type = 'Lock' and xact_start < now() - interval '1 second'`) > 0
	})
	Equal(t, "release", tx.Rollback(t.Context()), nil)
	w.settled()
	Equal(t, "attempts that ran out of time unsent", w.count(`semel.transitions where cause = 'attempt_deferred'`) >= 10, true)
	Equal(t, "outages", w.stored("outage_began"), 0)
	w.wantCalls(10)
}
