package app_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

func TestAnIntentTakesEffectOnceAndItsResultComesOut(t *testing.T) {
	w := serving(t, standardTools, func(w http.ResponseWriter, _ Received) { fmt.Fprint(w, `{"id": 9007199254740993, "fee": 1.10}`) })
	const request = `{"tool":"keyed","key":"k","args":{"amount":9007199254740993},"metadata":{"run":7},"source":"planner"}`
	first := w.Post("/v1/intents?wait=30s", request)
	Equal(t, "status", first.HTTP, http.StatusOK)
	Equal(t, "result", string(first.Result), `{"id":9007199254740993,"fee":1.10}`)
	Equal(t, "duplicate", first.Duplicate, false)
	Equal(t, "what a later read shows", w.Get("/v1/intents/"+first.ID).Raw, first.Raw)

	again := w.Post("/v1/intents", request)
	Equal(t, "the retry's answer", strings.Replace(again.Raw, `"duplicate":true`, `"duplicate":false`, 1), first.Raw)
	Equal(t, "duplicate", again.Duplicate, true)
	Equal(t, "story", w.Story(first.ID), "submitted attempt_started attempt_succeeded committed duplicate")

	w.wantCalls(1)
	sent := w.provider.Requests()[0]
	Equal(t, "body", sent.Body, `{"amount":9007199254740993}`)
	Equal(t, "key", sent.Header.Get("Idempotency-Key"), first.ProviderKey)
	Equal(t, "id", sent.Header.Get("Semel-Intent-Id"), first.ID)
	Equal(t, "class", sent.Header.Get("Semel-Effect"), "keyed")

	event := w.results(1)[0]
	Equal(t, "subject", event.subject, "semel.results.default.keyed.committed")
	Equal(t, "event id", event.ID, fmt.Sprintf("%s:%d", first.ID, first.Revision))
	Equal(t, "message id", event.messageID, event.ID)
	Equal(t, "data", string(Must(json.Marshal(event.Data))(t)), string(Must(json.Marshal(first.Intent))(t)))
}

func TestConcurrentSubmissionsOfOneKeyThroughEveryWayInMakeOneEffect(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	w.start(app.Roles...)
	ctx, client := t.Context(), outbox.New(w.pool)
	request := schemas.Request{Tool: "unsafe", Key: "k", Args: []byte(`{"amount":5}`)}
	ways := []func() (in schemas.Intent, err error){
		func() (schemas.Intent, error) {
			a, err := w.Try("POST", "/v1/intents", `{"tool":"unsafe","key":"k","args":{"amount":5}}`)
			return a.Intent, err
		},
		func() (schemas.Intent, error) { return client.Enqueue(ctx, request) },
		func() (in schemas.Intent, err error) {
			err = pgx.BeginFunc(ctx, w.pool, func(tx pgx.Tx) (err error) {
				in, err = client.EnqueueTx(ctx, tx, request)
				return err
			})
			return in, err
		},
		func() (in schemas.Intent, err error) {
			err = w.pool.QueryRow(ctx, `select * from semel.enqueue(tool => 'unsafe', key => 'k', args => '{"amount": 5}')`).
				Scan(&in.ID, &in.State, &in.Duplicate)
			return in, err
		},
	}
	var (
		group  errgroup.Group
		firsts atomic.Int32
		ids    [200]string
	)
	start := make(chan struct{})
	for i := range ids {
		group.Go(func() error {
			<-start
			in, err := ways[i%len(ways)]()
			if ids[i] = in.ID; !in.Duplicate {
				firsts.Add(1)
			}
			return err
		})
	}
	close(start)
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	for _, id := range ids {
		Equal(t, "id", id, ids[0])
	}
	Equal(t, "submissions that were not duplicates", firsts.Load(), 1)
	w.Await(ids[0], schemas.Committed)
	w.wantCalls(1)
	Equal(t, "duplicates on the timeline", strings.Count(w.Story(ids[0]), "duplicate"), 199)
}

func TestRolesInSeparateProcessesShareTheWork(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	for _, role := range []string{"api", "relay", "relay", "dispatcher", "dispatcher", "reconciler", "reconciler"} {
		w.start(role)
	}
	const n = 600
	w.submitMany("unsafe", n, "")
	last := w.Post("/v1/intents?wait=30s", `{"tool":"unsafe","key":"last"}`)
	Equal(t, "state", last.State, schemas.Committed)
	w.settled()
	w.wantCalls(n + 1)
	Equal(t, "results", len(w.results(n+1)), n+1)
}

// submitMany submits {"n": i} under the key k<i>, in one batch.
func (w *world) submitMany(tool string, n int, lock string) []Answer {
	w.t.Helper()
	requests := make([]string, n)
	for i := range requests {
		requests[i] = fmt.Sprintf(`{"tool":%q,"key":"%s%d","args":{"n":%[3]d},"lock":%q}`, tool, tool+lock, i, lock)
	}
	answer := w.Post("/v1/intents/batch", `{"intents":[`+strings.Join(requests, ",")+`]}`)
	Equal(w.t, "intents", len(answer.Intents), n)
	return answer.Intents
}

func TestAnIntentThatCommitsLateIsNotSkipped(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	tx := Must(w.pool.Begin(t.Context()))(t)
	early := Must(outbox.New(w.pool).EnqueueTx(t.Context(), tx, schemas.Request{Tool: "unsafe", Key: "early"}))(t)
	w.Run("unsafe", "later", `{}`, schemas.Committed)
	w.wantCalls(1)
	if err := tx.Commit(t.Context()); err != nil {
		t.Fatal(err)
	}
	// Another process's client, with nothing but Postgres.
	Equal(t, "state", Must(outbox.New(w.pool).Wait(Bounded(t), early.ID))(t).State, schemas.Committed)
	w.wantCalls(2)
}

func TestRunAtHoldsAnIntentBackAndCancelStopsIt(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	runAt := func(d time.Duration) string { return `"run_at":"` + time.Now().Add(d).Format(time.RFC3339Nano) + `"` }
	never := w.Submit("unsafe", "never", `{}`, runAt(time.Hour))
	soon := w.Run("unsafe", "soon", `{}`, schemas.Committed, runAt(300*time.Millisecond))
	if started := w.Get("/v1/intents/" + soon.ID + "/timeline").Events[1].At; started.Before(soon.RunAt) {
		t.Fatalf("it started at %s, before its run_at of %s", started, soon.RunAt)
	}

	Equal(t, "state", w.Order(never.ID, "cancel", ``).State, schemas.Canceled)
	Equal(t, "a second cancel", w.Order(never.ID, "cancel", ``).HTTP, http.StatusOK)
	Equal(t, "canceling a committed intent", w.Order(soon.ID, "cancel", ``).Code, schemas.CodeWrongState)
	Equal(t, "a retry of the key", w.Submit("unsafe", "never", `{}`).State, schemas.Canceled)
	w.settled()
	w.wantCalls(1)
	Equal(t, "subject", w.results(2)[1].subject, "semel.results.default.unsafe.canceled")
}

func TestASlowToolHoldsUpNoOther(t *testing.T) {
	gate := NewGate(t)
	w := serving(t, "workers: 3"+standardTools, func(w http.ResponseWriter, r Received) {
		if r.Header.Get("Semel-Effect") == "unsafe" {
			gate.Then(Succeed)(w, r)
		}
	})
	slow := w.submitMany("unsafe", 20, "")
	for range 3 {
		Receive(t, gate.Arrived)
	}
	w.Run("keyed", "quick", `{}`, schemas.Committed)
	w.wantCalls(3 + 1)
	Equal(t, "canceling a running intent", w.Order(slow[0].ID, "cancel", ``).Code, schemas.CodeWrongState)
	Equal(t, "canceling a queued one", w.Order(slow[19].ID, "cancel", ``).State, schemas.Canceled)
	gate.Open()
	w.settled()
	w.wantCalls(19 + 1)
}

func TestADrainFinishesTheCallsUnderWayAndLeavesTheRest(t *testing.T) {
	gate := NewGate(t)
	w := newWorld(t, "workers: 1"+standardTools, gate.Then(Succeed))
	stop := w.start(app.Roles...)
	answered := make(chan Answer)
	go func() {
		a, _ := w.Try("POST", "/v1/intents?wait=1m", `{"tool":"unsafe","key":"running"}`)
		answered <- a
	}()
	Receive(t, gate.Arrived)
	queued := w.Submit("unsafe", "queued", `{}`)

	go stop(context.Background())
	Eventually(t, "the listener to close", func() bool {
		_, err := w.Try("GET", "/readyz", "")
		return err != nil
	})
	gate.Open()
	Equal(t, "the waiting caller's answer", Receive(t, answered).State, schemas.Committed)
	stop(context.Background())
	w.wantCalls(1)
	Equal(t, "results published before the stop", len(w.results(1)), 1)

	w.start(app.Roles...)
	w.Await(queued.ID, schemas.Committed)
	w.wantCalls(2)
}

func TestADrainThatRunsOutLeavesDoubt(t *testing.T) {
	gate := NewGate(t)
	w := newWorld(t, standardTools, gate.Then(Succeed))
	stop := w.start(app.Roles...)
	in := w.Submit("unsafe", "k", `{}`)
	Receive(t, gate.Arrived)
	expired, cancel := context.WithCancel(t.Context())
	cancel()
	stop(expired)
	w.start(app.Roles...)
	Contains(t, w.Await(in.ID, schemas.Unknown).Error.Message, "shutting down")
	w.wantCalls(1)
}

func TestAnIntentKeepsTheDefinitionThatAcceptedIt(t *testing.T) {
	w := newWorld(t, `tools: {refund: {ignore: [reason], http: {url: "${PROVIDER}/old"}}, removed: {http: {url: "${PROVIDER}/removed"}}}`, Succeed)
	stop := w.start("api")
	old, orphan := w.Submit("refund", "old", `{"reason":"a"}`), w.Submit("removed", "orphan", `{}`)
	stop(t.Context())

	w.tools = `tools: {refund: {schema: {additionalProperties: false}, http: {url: "${PROVIDER}/new"}}}`
	w.start(app.Roles...)
	w.Await(old.ID, schemas.Committed)
	w.Await(orphan.ID, schemas.Committed)
	w.Run("refund", "new", `{}`, schemas.Committed)
	paths := map[string]string{}
	for _, r := range w.provider.Requests() {
		paths[r.Key()] = r.URI
	}
	Equal(t, "the old intent's path", paths[old.ProviderKey], "/old")
	Equal(t, "the newest path", w.provider.Requests()[2].URI, "/new")
	Equal(t, "a retry, under the first submission's rules", w.Submit("refund", "old", `{"reason":"b"}`).Duplicate, true)
	Equal(t, "a retry of a removed tool's key", w.Submit("removed", "orphan", `{}`).Duplicate, true)
	Equal(t, "a new key for it", w.Submit("removed", "fresh", `{}`).Code, schemas.CodeUnknownTool)
	w.wantCalls(3)
}

func TestAnIntentWhoseVariableIsGoneSaysSoAndEndsWithItsWindow(t *testing.T) {
	w := newWorld(t, `tools: {t: {window: 2s, http: {url: "${OLD}"}}}`, Succeed)
	w.variables["OLD"] = w.provider.URL
	stop := w.start("api")
	in := w.Submit("t", "k", `{}`)
	stop(t.Context())
	w.exec(`update semel.intents set created_at = now() + interval '1 hour'`)

	delete(w.variables, "OLD")
	w.tools = `tools: {t: {http: {url: "${PROVIDER}"}}}`
	w.start(app.Roles...)
	Contains(t, w.Until(in.ID, "deferred", func(a Answer) bool { return a.Error != nil }).Error.Message, "the variable OLD is not set")
	w.exec(`update semel.intents set created_at = now() - interval '1 hour'`)
	Equal(t, "cause", w.Await(in.ID, schemas.Failed).Error.Code, schemas.FailureExpired)
	w.wantCalls(0)
}

func TestAnyAnswerIsStoredAndDelivered(t *testing.T) {
	large := `"` + strings.Repeat("x", 2<<20) + `"`
	cases := []struct {
		body, result string
		encoding     schemas.Encoding
		truncated    bool
	}{
		{body: "", result: ""},
		{body: "[]", result: "[]"},
		{body: "null", result: "null"},
		{body: "OK <b>", result: `"OK <b>"`, encoding: "text"},
		{body: "a\x00\xff", result: `"YQD/"`, encoding: "base64"},
		{body: `{"a":"\u0000","a":1e999999}`, result: `{"a":"\u0000","a":1e999999}`},
		{body: `"\ud800"`, result: `"\"\\ud800\""`, encoding: "text"},
		{body: strings.Repeat("[", 9999) + strings.Repeat("]", 9999), result: `"` + strings.Repeat("[", 9999) + strings.Repeat("]", 9999) + `"`, encoding: "text"},
		{body: large, result: large},
		{body: strings.Repeat("y", 5<<20), result: `"` + strings.Repeat("y", 4<<20) + `"`, encoding: "text", truncated: true},
	}
	w := serving(t, standardTools, func(w http.ResponseWriter, r Received) { fmt.Fprint(w, cases[r.N-1].body) })
	for i, c := range cases {
		got := w.Run("unsafe", fmt.Sprint(i), `{}`, schemas.Committed, `"lock":"shared"`)
		if string(got.Result) != c.result || got.ResultEncoding != c.encoding || got.ResultTruncated != c.truncated {
			t.Errorf("%.30q came out as %.30s, %q, truncated %t", c.body, got.Result, got.ResultEncoding, got.ResultTruncated)
		}
	}
	for i, event := range w.results(len(cases)) {
		if byReference := len(cases[i].result) > 1<<20; byReference {
			Equal(t, "the result behind the reference", len(w.Get(event.DataRef).Result), len(cases[i].result))
		} else {
			Equal(t, "the result in the event", string(event.Data.Result), cases[i].result)
		}
	}
}
