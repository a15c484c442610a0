package app_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

// bodies returns what the provider was sent, in order of arrival.
func (w *world) bodies() (bodies []string) {
	for _, r := range w.provider.Requests() {
		bodies = append(bodies, r.Body)
	}
	return bodies
}

func TestAFinishedKeyGetsItsStoredResultAfterEverythingRestarts(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	stop := w.start(app.Roles...)
	first := w.Run("unsafe", "k", `{"amount":5}`, schemas.Committed)
	stop(t.Context())
	w.broker.Wipe()
	w.start(app.Roles...)
	restarted, _ := w.token("the agent, restarted", "")
	again := restarted.Submit("unsafe", "k", `{"amount":5}`)
	Equal(t, "the answer", fmt.Sprintln(again.HTTP, again.ID, again.Duplicate, string(again.Result)), fmt.Sprintln(200, first.ID, true, `{"refund":1}`))
	w.settled()
	w.wantCalls(1)
}

func TestAModelsRepeatedOrEmptyCallIDNeverMergesTwoActions(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	host := w.host(w.Token)
	w.Run("unsafe", "call_0", `{"invoice":1}`, schemas.Committed)
	Equal(t, "other arguments", w.Submit("unsafe", "call_0", `{"invoice":2}`).Code, schemas.CodeKeyConflict)
	Equal(t, "another tool", w.Submit("keyed", "call_0", `{"invoice":1}`).Code, schemas.CodeKeyConflict)
	Contains(t, host.Call("unsafe", `{"invoice":2,"idempotency_key":"call_0"}`), "error | Not run", "differs in: invoice")
	for _, blank := range []string{"", " "} {
		Equal(t, "a blank key", w.Submit("unsafe", blank, `{"invoice":3}`).Code, schemas.CodeMissingKey)
		Equal(t, "a blank header", w.Post("/v1/intents", `{"tool":"unsafe"}`, "Idempotency-Key", `"`+blank+`"`).Code, schemas.CodeMissingKey)
		Contains(t, host.Call("unsafe", `{"invoice":3,"idempotency_key":"`+blank+`"}`), "error | Not run")
		_, err := w.pool.Exec(t.Context(), `select semel.enqueue('unsafe', $1)`, blank)
		Contains(t, fmt.Sprint(err), "missing_key")
	}
	w.settled()
	w.wantCalls(1)
}

func TestOneRequestUnderTwoKeysIsTwoEffects(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	first, second := w.Run("keyed", "a", `{"amount":5}`, schemas.Committed), w.Run("keyed", "b", `{"amount":5}`, schemas.Committed)
	Equal(t, "results", string(first.Result)+string(second.Result), `{"refund":1}{"refund":2}`)
	w.wantCalls(2)
	sent := w.provider.Requests()
	Equal(t, "one provider key for both", sent[0].Key() == sent[1].Key(), false)
}

func TestTheToolGetsTheFirstArgumentsOnceAsAnObject(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	for i, c := range []struct {
		first, second, sent string
		refusal             schemas.Code
	}{
		{`""`, `{}`, `{}`, ""},
		{`"{\"a\":1}"`, `{"a":1}`, `{"a":1}`, ""},
		{`{"a":{"b":1,"c":2}}`, `{"a":{"c":2,"b":1}}`, `{"a":{"b":1,"c":2}}`, ""},
		{`{"a":[1,2]}`, `{"a":[2,1]}`, `{"a":[1,2]}`, schemas.CodeKeyConflict},
		{`{"a":9007199254740993}`, `{"a":9007199254740992}`, `{"a":9007199254740993}`, schemas.CodeKeyConflict},
	} {
		key := fmt.Sprint(i)
		w.Submit("unsafe", key, c.first)
		second := w.Submit("unsafe", key, c.second)
		Equal(t, c.first+" then "+c.second, fmt.Sprint(second.Code, second.Duplicate), fmt.Sprint(c.refusal, c.refusal == ""))
		w.settled()
		w.wantCalls(i + 1)
		Equal(t, "what the tool got", w.bodies()[i], c.sent)
	}
}

func TestOneKeyWithTwoAmountsConflictsInTurnAtOnceAndInABatch(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	request := func(key string, amount int) string {
		return fmt.Sprintf(`{"tool":"unsafe","key":%q,"args":{"for":%[1]q,"amount":%d}}`, key, amount)
	}
	var accepted []string
	oneWins := func(a, b Answer) {
		t.Helper()
		if a.Code != "" {
			a, b = b, a
		}
		Equal(t, "the pair", fmt.Sprintln(a.Code, a.Duplicate, b.Code, b.Fields), " false key_conflict [amount]\n")
		accepted = append(accepted, string(a.Args))
	}
	oneWins(w.Post("/v1/intents", request("in turn", 10)), w.Post("/v1/intents", request("in turn", 20)))
	batch := w.Post("/v1/intents/batch", `{"intents":[`+request("batch", 10)+","+request("batch", 20)+`]}`).Intents
	oneWins(batch[0], batch[1])

	servers := []Client{w.Client}
	w.start("api")
	servers = append(servers, w.Client)
	for round := range 20 {
		answers := make(chan Answer)
		for i, amount := range []int{10, 20} {
			go func() { // in odd rounds they meet in Postgres, and in even ones in one server's batcher
				answer, _ := servers[i*round%2].Try("POST", "/v1/intents", request(fmt.Sprint("at once ", round), amount))
				answers <- answer
			}()
		}
		oneWins(Receive(t, answers), Receive(t, answers))
	}
	w.settled()
	slices.Sort(accepted)
	Equal(t, "what the provider got", strings.Join(slices.Sorted(slices.Values(w.bodies())), "\n"), strings.Join(accepted, "\n"))
}

// blocked waits until n statements in this database wait for a lock.
func (w *world) blocked(n int) {
	w.t.Helper()
	Eventually(w.t, "statements to block", func() bool {
		return w.count("pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'") >= n
	})
}

func (w *world) begin() pgx.Tx {
	tx := Must(w.pool.Begin(w.t.Context()))(w.t)
	w.t.Cleanup(func() { _ = tx.Rollback(w.t.Context()) })
	return tx
}

func TestWhenTheFirstOfTwoTransactionsRollsBackTheSecondsIntentRuns(t *testing.T) {
	w := serving(t, standardTools, Succeed)
	client, first, second := outbox.New(w.pool), w.begin(), w.begin()
	Must(client.EnqueueTx(t.Context(), first, schemas.Request{Tool: "unsafe", Key: "k", Args: []byte(`{"from":"first"}`)}))(t)
	stored := make(chan outbox.Outcome)
	go func() {
		in, err := client.EnqueueTx(t.Context(), second, schemas.Request{Tool: "unsafe", Key: "k", Args: []byte(`{"from":"second"}`)})
		stored <- outbox.Outcome{Intent: in, Err: err}
	}()
	w.blocked(1)
	Equal(t, "rollback", first.Rollback(t.Context()), nil)
	got := Receive(t, stored)
	Equal(t, "the second's answer", fmt.Sprint(got.Err, got.Intent.Duplicate), "<nil> false")
	Equal(t, "commit", second.Commit(t.Context()), nil)
	w.Await(got.Intent.ID, schemas.Committed)
	Equal(t, "what the provider got", fmt.Sprint(w.bodies()), `[{"from":"second"}]`)
}
