package app_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

// openDump replaces the database with a dump of an earlier version.
//
// To make one, give a world's tools a window and retention of ten years, drive intents into
// each state, hold one call at the provider, and meanwhile run:
//
//	pg_dump --inserts --no-owner --schema semel URL | grep -v '^\\\|^--\|^$\|transaction_timeout' | gzip -9n
func (w *world) openDump(name string) {
	t := w.t
	w.exec(`drop schema semel cascade`)
	dump := Must(os.Open("testdata/" + name))(t)
	defer dump.Close()
	restorer := Must(pgx.Connect(t.Context(), w.databaseURL))(t)
	defer restorer.Close(t.Context())
	Must(restorer.Exec(t.Context(), string(Must(io.ReadAll(Must(gzip.NewReader(dump))(t)))(t))))(t)
	// However long ago the dump was made, its lease has lapsed.
	w.exec(`update semel.leases set expires_at = now()`)
}

func (w *world) idOf(key string) string { return w.Get("/v1/intents?key=" + key).Intents[0].ID }

func (w *world) awaitKeys(states map[string]schemas.State) {
	w.t.Helper()
	for key, want := range states {
		w.Await(w.idOf(key), want)
	}
}

func (w *world) dumpedStates() string {
	return Value[string](w.t, w.pool, `select string_agg(distinct state::text, ' ') from semel.ledger`)
}

// Version 3 had no approvals. The role pg_monitor could enqueue.
func TestAnOlderDatabaseOpensWholeAndItsWorkIsFinished(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	w.openDump("schema-3.sql.gz")
	Equal(t, "states", w.dumpedStates(), "canceled committed failed pending running unknown")
	w.start(app.Roles...)

	w.awaitKeys(map[string]schemas.State{
		"committed": schemas.Committed, "alias": schemas.Committed, "failed": schemas.Failed, "canceled": schemas.Canceled,
		"unknown": schemas.Unknown, "running": schemas.Unknown, "pending": schemas.Committed, "behind": schemas.Pending,
	})
	Contains(t, w.Submit("refund", "committed", `{"invoice":1.0}`).Raw, `"duplicate":true`, `"result":{"id":9007199254740993}`, `"metadata":{"m":1}`)
	Equal(t, "story", w.Story(w.idOf("committed")), "submitted attempt_started attempt_succeeded committed duplicate duplicate duplicate")
	w.wantCalls(1)
	for _, key := range []string{"unknown", "running"} {
		w.Order(w.idOf(key), "resolve", `{"outcome":"committed","reason":"seen"}`)
	}
	w.Order(w.idOf("failed"), "retry", ``)
	w.settled()
	w.awaitKeys(map[string]schemas.State{"behind": schemas.Committed, "failed": schemas.Committed})
	w.wantCalls(3)

	Contains(t, w.Get("/v1/tokens").Raw, `"subject":"acme-admin","role":"admin","tenant":"acme","all_tenants":true`)
	Contains(t, Value[string](t, w.pool, `select proacl::text from pg_proc where proname = 'enqueue'`), "pg_monitor=X")
	Equal(t, "problems", w.verify(), "")
}

// In the dump, "awaiting" has one of its two approvals, "behind" and "sensitive" wait for the lock of
// "unknown", the tool paced is paused with a queue of three, and the webhook has refused "failed".
func TestADatabaseWithControlsSealsAndWebhooksOpensWholeAndItsWorkIsFinished(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	w.openDump("schema-40.sql.gz")
	Equal(t, "states", w.dumpedStates(), "awaiting_approval canceled committed failed pending running unknown")
	Equal(t, "seals", w.count("semel.seals"), 2)
	w.exec(`update semel.webhook_deliveries set created_at = now(), due = now()`) // they are dropped after 30 days
	w.tools += "  paced: {http: *refund, limits: {concurrency: 1}}"
	w.variables["LOOKUP"] = NewProvider(t, Succeed).URL
	webhook := w.hook("billing", `states: [failed]`, Succeed)
	w.start(app.Roles...)

	w.awaitKeys(map[string]schemas.State{
		"committed": schemas.Committed, "erased": schemas.Committed, "failed": schemas.Failed, "canceled": schemas.Canceled,
		"unknown": schemas.Unknown, "running": schemas.Unknown, "probed": schemas.Committed, "pending": schemas.Committed,
		"awaiting": schemas.AwaitingApproval, "behind": schemas.Pending, "sensitive": schemas.Pending, "paced0": schemas.Pending,
	})
	w.wantCalls(1)
	Contains(t, received(t, webhook, 1)[0].Body, `"key":"failed"`)
	Contains(t, w.Submit("refund", "committed", `{"invoice":1.0}`).Raw, `"duplicate":true`, `"result":{"id":9007199254740993}`, `"metadata":{"m":1}`)
	Equal(t, "story", w.Story(w.idOf("committed")), "submitted attempt_started attempt_succeeded committed duplicate conflict duplicate")
	Contains(t, w.Submit("charge", "erased", `{"card":"4000056655665556"}`).Raw, `"duplicate":true`, `"card":"***"`)
	Equal(t, "another card", w.Submit("charge", "erased", `{"card":"1"}`).Code, schemas.CodeKeyConflict)

	for _, key := range []string{"unknown", "running"} {
		w.Order(w.idOf(key), "resolve", `{"outcome":"committed","reason":"seen"}`)
	}
	// An approval is for one address, and this provider has another. So the second one only brings a new request.
	bob, _ := w.token("bob", `"role":"approver"`)
	eve, _ := w.token("eve", `"role":"approver"`)
	Equal(t, "with both approvals", bob.Order(w.idOf("awaiting"), "approve", ``).State, schemas.Pending)
	w.Await(w.idOf("awaiting"), schemas.AwaitingApproval)
	for _, approver := range []Client{bob, eve} {
		approver.Order(w.idOf("awaiting"), "approve", ``)
	}
	w.do("POST", "/v1/tools/paced/resume", `{}`)
	w.settled()
	Equal(t, "what the provider got", fmt.Sprint(slices.Sorted(slices.Values(w.bodies()))),
		`[{"card":"4242424242424242"} {"n": "pending"} {"n":"awaiting"} {"n":"behind"} {"n":"paced0"} {"n":"paced1"} {"n":"paced2"}]`)
	Equal(t, "committed", w.inState(schemas.Committed), 12)
	Eventually(t, "the card to be erased", func() bool { return w.stored("4242424242424242") == 0 })
	Equal(t, "problems", w.verify(), "")
}
