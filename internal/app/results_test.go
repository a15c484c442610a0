package app_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	cloudevent "github.com/cloudevents/sdk-go/v2/event"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/semel-dev/semel/consumers"
	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

// keysOf reads n events, and returns their keys, sorted, and the last cursor.
func keysOf(t *testing.T, events <-chan Sent, n int) (keys, cursor string) {
	t.Helper()
	var all []string
	for range n {
		event := Receive(t, events)
		all, cursor = append(all, event.Data.Key), event.Cursor
	}
	slices.Sort(all)
	return strings.Join(all, " "), cursor
}

func (w *world) logged(n int) {
	w.t.Helper()
	Eventually(w.t, "results to be logged", func() bool { return w.count("semel.result_log, unnest(intents)") == n })
}

func TestEveryKindOfEventIsACloudEventThatFitsTheSchema(t *testing.T) {
	large := strings.Repeat("x", 2<<20)
	w := serving(t, standardTools, Script(
		func(w http.ResponseWriter, _ Received) { fmt.Fprint(w, "{\n  \"amount\": 9007199254740993\r\n}") },
		func(w http.ResponseWriter, _ Received) { fmt.Fprint(w, "plain\ntext") },
		func(w http.ResponseWriter, _ Received) { fmt.Fprintf(w, "%q", large) },
		Status(402), LoseReply))
	events := w.Follow("")
	w.Run("unsafe", "json", "{\n}", schemas.Committed, `"metadata":{"data":{"id":"x"}}`)
	w.Run("unsafe", "text\n\ndata: x", `{}`, schemas.Committed)
	w.Run("unsafe", "large", `{}`, schemas.Committed)
	w.Run("unsafe", "failed", `{}`, schemas.Failed)
	w.Run("unsafe", "doubt", `{}`, schemas.Unknown)
	w.Order(w.Submit("unsafe", "canceled", `{}`, `"run_at":"2100-01-01T00:00:00Z"`).ID, "cancel", `{}`)

	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	Equal(t, "schema", compiler.AddResource("event.json", Must(jsonschema.UnmarshalJSON(bytes.NewReader(schemas.ResultEventSchema)))(t)), nil)
	schema := Must(compiler.Compile("event.json"))(t)
	fits := func(body string) error {
		return schema.Validate(Must(jsonschema.UnmarshalJSON(strings.NewReader(body)))(t))
	}
	describe := func(body string) string {
		var event cloudevent.Event
		Equal(t, "the SDK's parser", json.Unmarshal([]byte(body), &event), nil)
		Equal(t, "the SDK's checks", event.Validate(), nil)
		Equal(t, "the schema", fits(body), nil)
		var in schemas.Intent
		Equal(t, "the SDK's data", event.DataAs(&in), nil)
		Equal(t, "id", event.ID(), in.EventID())
		Equal(t, "the schema takes an event without data", fits(strings.Replace(body, `"data":`, `"other":`, 1)) == nil, false)
		return fmt.Sprintf("%s %v %t %.30s", event.Type(), event.Extensions()["alert"], event.Extensions()["dataref"] != nil, in.Result)
	}

	w.results(6)
	stream := Must(w.broker.JetStream().Stream(t.Context(), "SEMEL_RESULTS"))(t)
	for i, want := range []string{
		`committed <nil> false {"amount":9007199254740993}`, `committed <nil> false "plain\ntext"`, `committed <nil> true `,
		`failed <nil> false `, `unknown escalated false `, `canceled <nil> false `,
	} {
		Equal(t, "on the stream", describe(string(Must(stream.GetMsg(t.Context(), uint64(i+1)))(t).Data)), "dev.semel.intent."+want)
		if sent := Receive(t, events); sent.Data.Key == "large" {
			Equal(t, "a large result comes whole", len(sent.Data.Result), len(large)+2)
		} else {
			Equal(t, "over HTTP", describe(sent.Raw), "dev.semel.intent."+want)
		}
	}
}

func TestASavedCursorCarriesOnWithNoGapAndNoRepeat(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	w.start("relay", "dispatcher")
	w.start("api") // which has no connection to NATS
	cut := w.broker.Sync()
	w.submitMany("read", 30, "")
	var before []Sent
	for events := w.Follow(""); len(before) < 30; {
		before = append(before, Receive(t, events))
	}
	for _, at := range []int{0, 13, 28} {
		Equal(t, "the event after a cursor", Receive(t, w.Follow("?cursor="+before[at].Cursor)).ID, before[at+1].ID)
	}
	// EventSource comes back to its first URL, with the header.
	live := w.Follow("?since=now&cursor="+before[0].Cursor, "Last-Event-ID", before[29].Cursor)

	w.submitMany("keyed", 2, "")
	w.logged(32)
	cut(true)
	w.submitMany("idempotent", 2, "")
	w.logged(34)
	w.broker.Wipe()
	w.results(34)
	w.Run("unsafe", "last", `{}`, schemas.Committed)
	for _, events := range []<-chan Sent{live, w.Follow("", "Last-Event-ID", before[29].Cursor)} {
		keys, _ := keysOf(t, events, 5)
		Equal(t, "after the cursor", keys, "idempotent0 idempotent1 keyed0 keyed1 last")
	}
}

func TestTheStreamOfResultsIsFilteredAndRefusesWhatItCannotServe(t *testing.T) {
	w := serving(t, standardTools, Script(Succeed, Status(402), LoseReply, Succeed))
	w.Run("keyed", "a", `{}`, schemas.Committed, `"tenant":"acme,eu"`)
	w.Run("keyed", "b", `{}`, schemas.Failed)
	w.logged(2)
	middle := url.QueryEscape(Value[time.Time](t, w.pool, `select now()`).Format(time.RFC3339Nano))
	w.Run("unsafe", "c", `{}`, schemas.Unknown)
	w.logged(3)
	now := w.Follow("?since=now")
	w.Run("unsafe", "d", `{}`, schemas.Committed, `"tenant":"acme,eu"`)
	Equal(t, "from now", Receive(t, now).Data.Key, "d")
	for query, want := range map[string]string{
		"?tenant=acme,eu": "a d", "?tool=unsafe": "c d", "?state=failed&state=escalated": "b c", "?since=" + middle: "c d", "?tool=unsafe&state=committed": "d",
	} {
		keys, _ := keysOf(t, w.Follow(query), len(strings.Fields(want)))
		Equal(t, query, keys, want)
	}

	_, first := keysOf(t, w.Follow(""), 1)
	log, _, _ := strings.Cut(first, "-")
	w.exec(`delete from semel.result_log where position < 3`)
	for query, want := range map[string]string{
		"?state=done": "no result has the state", "?since=yesterday": "RFC 3339", "?tenant=%00": "not the name", "?tools=x": "tools",
		"?cursor=17": "not a cursor", "?cursor=00000000-3-0-0": "not a cursor", "?cursor=" + log + "-99-0-0": "restore", "?cursor=" + first: "90 days",
	} {
		refused := w.Get("/v1/results" + query)
		Equal(t, query, refused.Code, schemas.CodeInvalidRequest)
		Contains(t, refused.Detail, want)
	}
}

func TestABacklogOfLargeResultsComesInPagesWithNoneSkipped(t *testing.T) {
	w := serving(t, standardTools, func(w http.ResponseWriter, _ Received) { fmt.Fprintf(w, "%q", strings.Repeat("x", 3<<20)) })
	w.submitMany("read", 7, "")
	w.logged(7)
	keys, _ := keysOf(t, w.Follow(""), 7)
	Equal(t, "keys", keys, "read0 read1 read2 read3 read4 read5 read6")
}

func TestAReplayGetsPastTheBrokersMemoryOfIDs(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	w.Run("keyed", "early", `{}`, schemas.Committed)
	w.logged(1)
	since := Value[time.Time](t, w.pool, `select now()`).Format(time.RFC3339Nano)
	w.submitMany("keyed", 3, "")
	w.submitMany("read", 1, "")
	w.logged(5)
	Equal(t, "purge", Must(w.broker.JetStream().Stream(t.Context(), "SEMEL_RESULTS"))(t).Purge(t.Context()), nil)

	for round := 1; round <= 2; round++ {
		Contains(t, w.Post("/v1/results/replay", `{"since":"`+since+`","tools":["keyed"]}`).Raw, `"queued":3`)
		for _, event := range w.results(3 * round) {
			Equal(t, "the event's id", event.ID, event.Data.EventID())
			Equal(t, "replayed", strings.HasPrefix(event.Data.Key, "keyed"), true)
		}
	}
	Eventually(t, "an empty outbox", func() bool { return w.count("semel.result_outbox") == 0 })
	w.logged(5)
	w.wantCalls(5)
	Equal(t, "journaled", w.count("semel.journal where type = 'results_replayed' and detail->'tools'->>0 = 'keyed'"), 2)
	Contains(t, w.Post("/v1/results/replay", `{}`).Detail, "since")
	Equal(t, "to no webhook", w.Post("/v1/results/replay", `{"since":"`+since+`","webhook":"x"}`).Code, schemas.CodeNotFound)
}

func TestResultsThatRetentionRemovedAreLeftOutAndOldRowsExpire(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	stop := w.start(app.Roles...)
	for _, key := range []string{"expired", "gone", "kept"} {
		w.Run("keyed", key, `{}`, schemas.Committed)
	}
	w.logged(3)
	stop(t.Context())
	w.exec(`
		insert into semel.result_outbox (repeat, due, weight, intents, revisions)
		select true, now(), 1, array_agg(i), array_agg(r) from semel.result_log, unnest(intents, revisions) e (i, r) where position > 1
		union all values (false, now(), 1, '{998,999}'::bigint[], '{3,3}'::int[]);
		delete from semel.transitions where intent = (select seq from semel.intents where key = 'gone');
		update semel.result_log set at = at - interval '91 days' where position = 1;
		insert into semel.result_groups values ('unused', null, now() - interval '91 days'), ('recent', null, now());
		insert into semel.webhooks (name, seen_at, missing_since) values
			('removed', now() - interval '9 days', now() - interval '8 days'), ('stopped', now() - interval '9 days', null);
		insert into semel.webhook_deliveries (webhook, intent, revision, created_at) values
			('removed', 1, 1, now()), ('stopped', 2, 1, now() - interval '31 days'), ('stopped', 3, 1, now())`)
	w.start(app.Roles...)
	Equal(t, "published again", w.results(4)[3].Data.Key, "kept")
	Eventually(t, "what is old to go", func() bool {
		return Value[string](t, w.pool, `select concat_ws(' ', (select count(*) from semel.result_outbox), (select min(position) from semel.result_log),
			(select array_agg(name) from semel.result_groups), (select array_agg(name) from semel.webhooks),
			(select array_agg(intent) from semel.webhook_deliveries))`) == "0 2 {recent} {stopped} {3}"
	})
	Equal(t, "the first over HTTP", Receive(t, w.Follow("")).Data.Key, "kept")
}

func TestAFeedShowsOnlyWhatItsTokenMaySeeAndEndsWithIt(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	holder := func(grant string) (Client, string) {
		token, _ := w.Try(http.MethodPost, "/v1/tokens", `{"subject":"s",`+grant+`}`) // its tools do not fit an Answer's
		Contains(t, token.Secret, "semel_")
		return Client{T: t, URL: w.URL, Token: token.Secret}, token.ID
	}
	consumer, id := holder(`"role":"consumer","tenant":"acme","tools":["keyed"]`)
	w.Run("keyed", "of another tenant", `{}`, schemas.Committed)
	w.Run("read", "of another tool", `{}`, schemas.Committed, `"tenant":"acme"`)
	w.Run("keyed", "mine", `{}`, schemas.Committed, `"tenant":"acme"`)
	events := consumer.Follow("")
	Equal(t, "the first event", Receive(t, events).Data.Key, "mine")
	Equal(t, "after another's cursor", Receive(t, consumer.Follow("?cursor="+Receive(t, w.Follow("")).Cursor)).Data.Key, "mine")

	agent, _ := holder(`"role":"agent","tenant":"acme"`)
	admin, _ := holder(`"role":"admin","tenant":"acme"`)
	for i, refused := range []Answer{
		consumer.Get("/v1/results?tenant=default"), consumer.Get("/v1/results?tool=read"), agent.Get("/v1/results"), admin.Get("/v1/results?tenant=default"),
		admin.Post("/v1/results/replay", `{"since":"2000-01-01T00:00:00Z"}`), admin.Get("/v1/webhooks"), admin.Post("/v1/webhooks/x/retry", ""),
	} {
		Equal(t, fmt.Sprint("request ", i), refused.Code, schemas.CodeForbidden)
	}

	brief, _ := holder(`"role":"consumer","tenant":"other","expires_at":"` + time.Now().Add(time.Second).Format(time.RFC3339Nano) + `"`)
	expiring := brief.Follow("")
	revoked, _ := w.Try(http.MethodDelete, "/v1/tokens/"+id, "")
	Contains(t, revoked.Raw, "revoked_at")
	for _, ending := range []<-chan Sent{events, expiring} {
		last := Receive(t, ending)
		Contains(t, last.Kind+last.Raw, "problem", `"code":"unauthorized"`)
		Equal(t, "after the problem", Receive(t, ending).Raw, "")
	}
}

func TestRequestsForApprovalAndEscalationsCanBeRoutedApart(t *testing.T) {
	w := newWorld(t, standardTools+"  wire: {http: *refund, approvals: 1}", Script(Succeed, LoseReply, LoseReply))
	pager := w.hook("pager", `states: [escalated, double_effect]`, Succeed)
	chat := w.hook("chat", `states: [awaiting_approval]`, Succeed)
	w.start(app.Roles...)
	w.Run("unsafe", "fine", `{}`, schemas.Committed)
	w.Run("probed", "unknown, then found", `{}`, schemas.Committed)
	w.Run("unsafe", "lost", `{}`, schemas.Unknown)
	w.Run("wire", "waiting", `{}`, schemas.AwaitingApproval)
	w.logged(5)
	Contains(t, received(t, pager, 1)[0].Body, `"alert":"escalated"`, `"key":"lost"`)
	Contains(t, received(t, chat, 1)[0].Body, `"type":"dev.semel.intent.awaiting_approval"`, `"alert":"awaiting_approval"`, `"key":"waiting"`)
	w.webhook("pager", drained)
	w.webhook("chat", drained)
	Equal(t, "requests", pager.Count()+chat.Count(), 2)

	keys, _ := keysOf(t, w.Follow("?state=awaiting_approval&state=escalated"), 2)
	Equal(t, "over HTTP", keys, "lost waiting")
	subscriber := Must(consumers.NewSubscriber(w.broker.Connect(), consumers.Config{Group: "people", Concurrency: 1}))(t)
	defer subscriber.Close()
	messages := Must(subscriber.Subscribe(t.Context(), "results?state=awaiting_approval&state=escalated"))(t)
	for _, key := range []string{"lost", "waiting"} {
		msg := Receive(t, messages)
		Contains(t, string(msg.Payload), `"key":"`+key+`"`)
		msg.Ack()
	}
	Equal(t, "subject", w.results(5)[4].subject, "semel.results.default.wire.awaiting_approval")
}

func TestAKeyThatIsUsedAgainHasAResultOfItsOwn(t *testing.T) {
	w := newWorld(t, "tools:\n  refund: {http: {url: '${PROVIDER}'}, keep: {key: 1ms}}", func(w http.ResponseWriter, _ Received) {
		fmt.Fprintf(w, "%q", strings.Repeat("x", 1<<20)) // so that a subscriber asks the ledger for it, by id
	})
	w.start("api", "relay", "dispatcher")
	js := w.broker.JetStream()
	config := Must(js.Stream(t.Context(), "SEMEL_RESULTS"))(t).CachedInfo().Config
	config.Duplicates = 100 * time.Millisecond
	Must(js.UpdateStream(t.Context(), config))(t)
	stopRetention := w.start("reconciler")
	w.Submit("refund", "k", `{}`)
	Eventually(t, "the key to be forgotten", func() bool { return w.count("semel.intents") == 0 })
	stopRetention(t.Context())
	Eventually(t, "the broker to forget its id", func() bool {
		_, err := js.Publish(t.Context(), "semel.results.a.b.c", nil, jetstream.WithMsgID(w.results(1)[0].ID), jetstream.WithExpectLastSequence(0))
		return err != nil // a duplicate would be acknowledged, whatever it expects
	})
	w.Submit("refund", "k", `{}`)
	published := w.results(2)
	Equal(t, "the second id", published[1].ID, published[0].ID)

	subscriber := Must(consumers.NewSubscriber(w.broker.Connect(), consumers.Config{Group: "g", Concurrency: 1}))(t)
	defer subscriber.Close()
	messages := Must(subscriber.Subscribe(t.Context(), "results"))(t)
	for i, want := range published {
		msg := Receive(t, messages)
		var got schemas.ResultEvent
		Equal(t, "decode", json.Unmarshal(msg.Payload, &got), nil)
		Equal(t, "created", got.Data.CreatedAt, want.Data.CreatedAt)
		Equal(t, "whole", got.Data.Result != nil, i == 1)
		msg.Ack()
	}
}

func TestACursorFromBeforeARestoreStaysRefused(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	publish := func(key string, total int) {
		w.Run("keyed", key, `{}`, schemas.Committed)
		w.logged(total)
	}
	publish("kept", 1)
	publish("lost", 2)
	live := w.Follow("")
	kept, lost := Receive(t, live), Receive(t, live)
	w.exec(`delete from semel.result_log where position = 2`) // as a restore leaves it
	publish("new", 2)
	publish("newer", 3)
	Equal(t, "a stream that stayed open", Receive(t, live).Kind, "problem")
	Contains(t, w.Get("/v1/results?cursor="+lost.Cursor).Detail, "restore")
	Equal(t, "after a cursor that the backup holds", Receive(t, w.Follow("?cursor="+kept.Cursor)).Data.Key, "new")
}

func TestADatabaseErrorClosesAFeedWithNoProblem(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	w.start("api")
	events := w.Follow("")
	w.exec(`alter table semel.result_log rename to away`)
	Equal(t, "the last event", Receive(t, events).Raw, "")
}

func TestAGroupsFormerFilterIsNoLag(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	w.submitMany("keyed", 3, "")
	w.submitMany("read", 1, "")
	w.logged(4)
	subscriber := Must(consumers.NewSubscriber(w.broker.Connect(), consumers.Config{Group: "billing"}))(t)
	defer subscriber.Close()
	lag := func(want float64) {
		t.Helper()
		Eventually(t, fmt.Sprint("a lag of ", want), func() bool { return w.metric(`depth{stage="consumers"}`) == want })
	}
	Equal(t, "the first filter", subscriber.SubscribeInitialize("results?tool=keyed"), nil)
	Equal(t, "the second", subscriber.SubscribeInitialize("results?tool=read"), nil)
	lag(1)
	msg := Receive(t, Must(subscriber.Subscribe(t.Context(), "results?tool=keyed"))(t))
	defer msg.Nack()
	lag(3)
}
