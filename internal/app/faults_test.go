package app_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func TestACallThatOutlastsSeveralLeasesIsMadeOnce(t *testing.T) {
	gate := NewGate(t)
	w := serving(t, "lease: 1500ms"+standardTools, gate.Then(Succeed))
	w.start(app.Roles...)
	in := w.Submit("keyed", "k", `{}`)
	Receive(t, gate.Arrived)
	Eventually(t, "three lease periods", func() bool {
		return w.count("semel.outbox where started_at < now() - interval '4500 ms'") == 1
	})
	gate.Open()
	w.Await(in.ID, schemas.Committed)
	Equal(t, "story", w.Story(in.ID), "submitted attempt_started attempt_succeeded committed")
	w.wantCalls(1)
}

// lapse has the reconciler take over every running intent, as if its worker had frozen.
func (w *world) lapse(id string) {
	w.t.Helper()
	Eventually(w.t, "the lease to lapse", func() bool {
		w.exec(`update semel.leases set expires_at = now() - interval '1 second'`)
		return strings.Contains(w.Story(id), "lease_lapsed")
	})
}

func TestALateSuccessCommitsAndCorrectsTheRecord(t *testing.T) {
	gate := NewGate(t)
	w := serving(t, standardTools, gate.Then(Succeed))
	in := w.Submit("unsafe", "k", `{}`)
	Receive(t, gate.Arrived)
	w.lapse(in.ID)
	w.Order(in.ID, "resolve", `{"outcome":"failed","reason":"a mistake"}`)
	gate.Open()

	var states []schemas.State
	for _, event := range w.results(3) {
		states = append(states, event.Data.State)
	}
	Equal(t, "published states", fmt.Sprint(states), "[unknown failed committed]")
	Equal(t, "result", string(w.Await(in.ID, schemas.Committed).Result), `{"refund":1}`)
	w.settled()
	w.wantCalls(1)
}

func TestTwoAttemptsThatBothActRaiseTheAlarm(t *testing.T) {
	gate := NewGate(t)
	w := serving(t, standardTools, Script(gate.Then(Succeed), Succeed))
	in := w.Submit("unsafe", "k", `{}`)
	Receive(t, gate.Arrived)
	w.lapse(in.ID)
	w.Order(in.ID, "resolve", `{"outcome":"retry","reason":"a mistake"}`)
	w.Await(in.ID, schemas.Committed)
	gate.Open()
	alarm := w.results(3)[2].Data
	Equal(t, "double effect", alarm.DoubleEffect, true)
	Equal(t, "the result stays the first that was given", string(alarm.Result), `{"refund":2}`)
	Contains(t, w.Story(in.ID), "double_effect")
}

// behindProxy is a serving world whose server reaches Postgres through a proxy.
func behindProxy(t *testing.T, handle Handler) (*world, *Proxy) {
	w := newWorld(t, standardTools, handle)
	proxy := NewProxy(t, w.databaseURL)
	w.databaseURL = proxy.URL
	w.start(app.Roles...)
	return w, proxy
}

func TestWhilePostgresIsAwayTheRecordIsRetriedAndNotTheCall(t *testing.T) {
	gate := NewGate(t)
	w, proxy := behindProxy(t, gate.Then(Succeed))
	in := w.Submit("unsafe", "k", `{}`)
	Receive(t, gate.Arrived)
	proxy.SetDown(true)
	gate.Open()
	Equal(t, "readiness", w.Get("/readyz").HTTP, http.StatusServiceUnavailable)
	Equal(t, "liveness", w.Get("/healthz").HTTP, http.StatusOK)
	refused := w.Submit("unsafe", "during", `{}`)
	Equal(t, "a submission meanwhile", refused.Code, schemas.CodeUnavailable)
	Contains(t, refused.Detail, "same key")
	Contains(t, w.Get("/metrics").Raw, "semel_database_up 0")

	proxy.SetDown(false)
	w.Await(in.ID, schemas.Committed)
	Equal(t, "story", w.Story(in.ID), "submitted attempt_started attempt_succeeded committed")
	w.wantCalls(1)
}

func TestALostCommitAcknowledgementChangesNothing(t *testing.T) {
	// Each marker is first seen in the reply to that step.
	for step, marker := range map[string]string{"enqueue": "the-key", "claim": "running"} {
		t.Run(step, func(t *testing.T) {
			w, proxy := behindProxy(t, Succeed)
			proxy.SwallowReply(marker)
			if first := w.Submit("unsafe", "the-key", `{}`); step == "enqueue" {
				Equal(t, "the caller's error", first.Code, schemas.CodeUnavailable)
			}
			w.settled()
			Equal(t, "replies lost", proxy.Swallowed.Load(), 1)
			got := w.Submit("unsafe", "the-key", `{}`)
			Equal(t, "outcome", fmt.Sprintln(got.State, got.Duplicate, got.Attempts), "committed true 1\n")
			w.wantCalls(1)
		})
	}
	t.Run("record", func(t *testing.T) {
		gate := NewGate(t)
		w, proxy := behindProxy(t, gate.Then(Succeed))
		w.exec(`alter table semel.result_outbox alter id restart with 8243104023283262820`) // "recorded" in ASCII
		in := w.Submit("unsafe", "k", `{}`)
		Receive(t, gate.Arrived)
		proxy.SwallowReply("recorded")
		gate.Open()
		Equal(t, "the published state", w.results(1)[0].Data.State, schemas.Committed)
		Equal(t, "replies lost", proxy.Swallowed.Load(), 1)
		Equal(t, "story", w.Story(in.ID), "submitted attempt_started attempt_succeeded committed")
		w.wantCalls(1)
	})
}

func (w *world) workStream() string {
	return "SEMEL_WORK_" + Value[string](w.t, w.pool, `select left(id::text, 8) from semel.installation`)
}

func TestWorkThatTheBrokerLostIsPublishedAgain(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	w.start("api", "relay")
	w.submitMany("unsafe", 3, "a")
	js, name := w.broker.JetStream(), w.workStream()
	Eventually(t, "the work to be in the broker", func() bool { return Must(js.Stream(t.Context(), name))(t).CachedInfo().State.Msgs > 0 })
	if err := js.DeleteStream(t.Context(), name); err != nil {
		t.Fatal(err)
	}
	w.start("dispatcher")
	w.settled()
	for i, r := range w.provider.Requests() {
		Equal(t, "the next in line", r.Body, fmt.Sprintf(`{"n":%d}`, i))
	}

	// Again, now under a dispatcher that is already subscribed.
	if err := js.DeleteStream(t.Context(), name); err != nil {
		t.Fatal(err)
	}
	w.Run("unsafe", "after", `{}`, schemas.Committed)
	w.wantCalls(4)
}

func TestABacklogIsNotPublishedTwiceAndRepeatedMessagesRunNothingTwice(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	w.start("api", "relay")
	w.submitMany("unsafe", 10, "")
	Eventually(t, "the relay to have looked at the backlog", func() bool {
		return w.count("semel.outbox where sent_at < now() - interval '4 seconds'") == 10
	})
	js := w.broker.JetStream()
	stream := Must(js.Stream(t.Context(), w.workStream()))(t)
	Equal(t, "messages", stream.CachedInfo().State.Msgs, 1)

	ticket := Must(stream.GetMsg(t.Context(), 1))(t)
	for _, body := range [][]byte{ticket.Data, []byte("not a ticket"), ticket.Data, []byte(`{"version":999,"intents":[1]}`)} {
		Must(js.Publish(t.Context(), ticket.Subject, body))(t)
	}
	w.start("dispatcher")
	w.start("dispatcher")
	Eventually(t, "an empty stream", func() bool { return Must(stream.Info(t.Context()))(t).State.Msgs == 0 })
	w.settled()
	w.wantCalls(10)
}

func TestIntentsAreAcceptedWhileTheBrokerIsAwayAndResultsOutliveIt(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	store, backup := filepath.Join(w.broker.Dir, "nats"), filepath.Join(t.TempDir(), "backup")
	published := func(n int) {
		w.results(n)
		Eventually(t, "receipts to be checked", func() bool {
			return w.count("semel.result_outbox")+w.count("semel.result_receipts where not checked") == 0
		})
	}
	restart := func(meanwhile func() error) {
		w.broker.Stop()
		if err := meanwhile(); err != nil {
			t.Fatal(err)
		}
		w.broker.Start()
	}
	distinct := func(n int) {
		t.Helper()
		ids := map[string]bool{}
		for _, event := range w.results(n) {
			ids[event.ID] = true
		}
		Equal(t, "distinct results", len(ids), n)
	}

	w.submitMany("unsafe", 5, "")
	published(5)
	restart(func() error { return os.CopyFS(backup, os.DirFS(store)) })
	w.submitMany("keyed", 5, "")
	published(10)

	// A power cut takes the stream's tail; new results then reuse its sequence numbers.
	restart(func() error {
		w.submitMany("idempotent", 20, "")
		return errors.Join(os.RemoveAll(store), os.CopyFS(store, os.DirFS(backup)))
	})
	distinct(30)
	restart(func() error { return os.RemoveAll(store) })
	distinct(30)
	w.wantCalls(30)
}

func TestOutboxLagGrowsWhileNoRelayRuns(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	w.start("api", "dispatcher")
	in := w.Submit("unsafe", "k", `{}`, `"tenant":"secret-tenant"`)
	w.exec(`update semel.outbox set due = due - interval '100 seconds'`)
	metrics := w.Get("/metrics").Raw
	Contains(t, metrics, `semel_oldest_age_seconds{stage="outbox"} 10`, `semel_depth{stage="outbox"} 1`)
	Equal(t, "a tenant in the metrics", strings.Contains(metrics, "secret-tenant"), false)
	w.start("relay")
	w.Await(in.ID, schemas.Committed)
	Contains(t, w.Get("/metrics").Raw, "semel_oldest_age_seconds{stage=\"outbox\"} 0\n")
}
