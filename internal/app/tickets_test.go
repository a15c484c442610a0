package app_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/stream"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

// tickets overhears the work messages that are published from now on, stored or not.
func (w *world) tickets() <-chan *nats.Msg {
	heard, conn := make(chan *nats.Msg, 100), w.broker.Connect()
	Must(conn.ChanSubscribe("semel.work.>", heard))(w.t)
	Equal(w.t, "flush", conn.Flush(), nil)
	return heard
}

// work waits for the stream of work messages.
func (w *world) work() (work jetstream.Stream) {
	js := w.broker.JetStream()
	Eventually(w.t, "the work stream", func() bool {
		var err error
		work, err = js.Stream(w.t.Context(), w.workStream())
		return err == nil
	})
	return work
}

func TestALockKeepsItsOrderWhenTheFirstPublishFails(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	w.start("api", "dispatcher")
	w.start("relay")
	js, usual := w.broker.JetStream(), w.work().CachedInfo().Config
	refusing := usual
	refusing.MaxMsgSize = 1
	Must(js.UpdateStream(t.Context(), refusing))(t)
	tickets := w.tickets()
	w.Submit("unsafe", "1", `{"n":1}`, `"lock":"a"`)
	first := Receive(t, tickets)
	// The stream answers in order, so it has then refused the ticket too.
	_, err := js.Publish(t.Context(), first.Subject, first.Data)
	Contains(t, fmt.Sprint(err), "exceeds maximum")
	Must(js.UpdateStream(t.Context(), usual))(t)

	w.Submit("unsafe", "2", `{"n":2}`, `"lock":"a"`)
	w.Submit("unsafe", "3", `{"n":3}`, `"lock":"a"`)
	w.settled()
	Equal(t, "what the provider got", fmt.Sprint(w.bodies()), `[{"n":1} {"n":2} {"n":3}]`)
}

func TestARetryInsideTheDuplicateWindowHasANewMessageID(t *testing.T) {
	w := serving(t, standardTools, Script(Status(409), Succeed))
	work, tickets := w.work(), w.tickets()
	in := w.Run("keyed", "k", `{}`, schemas.Committed)
	Equal(t, "inside the window", in.UpdatedAt.Sub(in.CreatedAt) < work.CachedInfo().Config.Duplicates, true)
	first, second := Receive(t, tickets).Header.Get(jetstream.MsgIDHeader), Receive(t, tickets).Header.Get(jetstream.MsgIDHeader)
	Equal(t, "message ids", first+" "+second, "1.1 1.2")
	w.wantCalls(2)
}

func TestAQueueLongerThanTheBrokersPendingLimitHoldsUpNoOtherLock(t *testing.T) {
	const waiting = 1500 // JetStream's default is 1,000 unacknowledged messages
	gate := NewGate(t)
	w := serving(t, `tools: {unsafe: {timeout: 10m, http: {url: "${PROVIDER}"}}}`, Script(gate.Then(Succeed), Succeed))
	w.Submit("unsafe", "holder", `{}`, `"lock":"a"`)
	Receive(t, gate.Arrived)
	w.many(waiting/2, "unsafe", "x", `"lock":"a"`)
	w.many(waiting/2, "unsafe", "y", `"lock":"a"`)
	w.Run("unsafe", "other lock", `{}`, schemas.Committed, `"lock":"b"`)
	w.Run("unsafe", "no lock", `{}`, schemas.Committed)
	w.parked(waiting)
	work := w.work()
	Eventually(t, "an empty stream", func() bool { return Must(work.Info(t.Context()))(t).State.Msgs == 0 })
	w.wantCalls(3)
	w.do("POST", "/v1/tools/unsafe/pause", `{"reason":"the queue need not run"}`)
}

func TestTicketsThatOutliveTheirAckWaitInTwoWorkersRunOnce(t *testing.T) {
	gate := NewGate(t)
	w := serving(t, "workers: 1"+standardTools, gate.Then(Succeed))
	w.start(app.Roles...)
	var want []string
	for i := range 10 {
		want = append(want, fmt.Sprintf(`{"n":%d}`, i))
		w.Submit("keyed", fmt.Sprint(i), want[i])
	}
	Receive(t, gate.Arrived)
	consumer := Must(w.work().Consumer(t.Context(), stream.Worker("keyed")))(t)
	Eventually(t, "redeliveries", func() bool { return Must(consumer.Info(t.Context()))(t).NumRedelivered >= 5 })
	gate.Open()
	Eventually(t, "every ticket to be acknowledged", func() bool { return Must(consumer.Info(t.Context()))(t).NumAckPending == 0 })
	w.settled()
	Equal(t, "what the provider got", fmt.Sprint(slices.Sorted(slices.Values(w.bodies()))), fmt.Sprint(want))
}
