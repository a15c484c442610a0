package consumers_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/consumers"
	. "github.com/semel-dev/semel/internal/testenv"
)

func (w *world) streamHolds(n uint64) {
	w.t.Helper()
	js := w.broker.JetStream()
	Eventually(w.t, "the stream to be repaired", func() bool {
		results, err := js.Stream(w.t.Context(), "SEMEL_RESULTS")
		return err == nil && results.CachedInfo().State.Msgs >= n
	})
}

// strand puts every consumer at seq, beyond the stream's end. That is where the loss of the tail
// leaves a replicated consumer; this broker mends one without replicas by itself, when it restarts.
func (w *world) strand(seq uint64) {
	w.t.Helper()
	results := Must(w.broker.JetStream().Stream(w.t.Context(), "SEMEL_RESULTS"))(w.t)
	for name := range results.ConsumerNames(w.t.Context()).Name() {
		Equal(w.t, "its place", Must(results.ResetConsumerToSequence(w.t.Context(), name, seq+1))(w.t).Delivered.Stream, seq)
	}
}

func TestAGroupMissesNothingWhenTheStreamLosesItsTail(t *testing.T) {
	for name, c := range map[string]struct{ stateLost, stranded, away, noReceipt bool }{
		"its state survives":                       {},
		"its state is lost too":                    {stateLost: true},
		"it is ahead of the stream":                {stranded: true},
		"it is ahead, and away while that regrows": {stranded: true, away: true},
		"it is ahead, and Semel kept no receipt":   {stranded: true, noReceipt: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			var seen tally
			config := consumers.Config{Group: "g", From: consumers.Now(), Lease: time.Second}
			Equal(t, "initialize", w.subscriber(config).SubscribeInitialize("results"), nil)
			w.refund(5)
			w.published(5)
			cut := w.broker.Sync()
			stop := w.consume(config, consumers.Filter{}, seen.handler())
			w.refund(20)
			seen.await(t, 25)
			w.idle()
			if c.away {
				stop()
				w.refund(5) // lost before the group has seen them
			}
			w.published(w.next)
			if c.stranded {
				w.Stop(t.Context())
			}
			if c.noReceipt {
				Must(w.pool.Exec(t.Context(), `with lost as (delete from semel.result_receipts where last_seq > 5 returning *)
					insert into semel.result_outbox (due, weight, intents, revisions) select now(), 1, intents, revisions from lost`))(t)
			}

			cut(!c.stateLost)
			if c.stranded {
				w.strand(50) // past more than the results that it has seen
				w.start()
			}
			w.refund(40) // these take the lost numbers, and more
			if c.away {
				w.streamHolds(uint64(w.next))
				w.consume(config, consumers.Filter{}, seen.handler())
			}
			seen.await(t, w.next)
		})
	}
}

func TestAnotherProgramsDurableConsumerIsMovedBackToo(t *testing.T) {
	w := newWorld(t)
	w.refund(1)
	w.published(1)
	cut := w.broker.Sync()
	js := w.broker.JetStream()
	own := Must(js.CreateConsumer(t.Context(), "SEMEL_RESULTS", jetstream.ConsumerConfig{Durable: "own"}))(t)
	var seen tally
	read := func() {
		t.Helper()
		Eventually(t, "every result", func() bool {
			if batch, err := own.Fetch(100, jetstream.FetchMaxWait(100*time.Millisecond)); err == nil {
				for msg := range batch.Messages() {
					seen.add(msg.Headers().Get(jetstream.MsgIDHeader)[:36])
					_ = msg.DoubleAck(t.Context())
				}
			}
			return len(seen.counts()) == w.next
		})
	}
	w.refund(10)
	read()
	w.Stop(t.Context())
	cut(true)
	w.strand(11)
	w.start()
	w.refund(10)
	read()
}

func TestALateAcknowledgementCannotTakeTheMessageThatReusedItsNumber(t *testing.T) {
	w := newWorld(t)
	config := consumers.Config{Group: "g", Concurrency: 1, Lease: time.Second}
	w.refund(2) // which is all that the first member has room for
	first := Must(w.subscriber(config).Subscribe(t.Context(), "results"))(t)
	old := Receive(t, first)
	w.published(2)
	Eventually(t, "both to be delivered", func() bool {
		return (<-Must(w.broker.JetStream().Stream(t.Context(), "SEMEL_RESULTS"))(t).ListConsumers(t.Context()).Info()).NumAckPending == 2
	})

	Must(w.pool.Exec(t.Context(), `delete from semel.result_receipts`))(t) // so that number 1 goes to the next result
	Equal(t, "delete", w.broker.JetStream().DeleteStream(t.Context(), "SEMEL_RESULTS"), nil)
	conn := w.broker.Connect()
	second := Must(Must(consumers.NewSubscriber(conn, config))(t).Subscribe(t.Context(), "results"))(t)
	w.refund(1)
	Contains(t, string(Receive(t, second).Payload), `"key":"2"`)
	conn.Close() // it dies with the message
	old.Ack()
	Receive(t, first).Ack()
	Contains(t, string(Receive(t, first).Payload), `"key":"2"`)
}
