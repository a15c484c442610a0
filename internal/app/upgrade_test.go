package app_test

import (
	"compress/gzip"
	"io"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

// The dump is pg_dump --inserts of a server at schema version 3, frozen with one intent under
// each of these keys. The role pg_monitor could enqueue.
func TestAnOlderDatabaseOpensWholeAndItsWorkIsFinished(t *testing.T) {
	w := newWorld(t, standardTools, Succeed)
	w.exec(`drop schema semel cascade`)
	dump := Must(os.Open("testdata/schema-3.sql.gz"))(t)
	defer dump.Close()
	restorer := Must(pgx.Connect(t.Context(), w.databaseURL))(t)
	defer restorer.Close(t.Context())
	Must(restorer.Exec(t.Context(), string(Must(io.ReadAll(Must(gzip.NewReader(dump))(t)))(t))))(t)
	// However long ago the dump was made, its lease has lapsed.
	w.exec(`update semel.leases set expires_at = now()`)
	w.start(app.Roles...)

	id := func(key string) string { return w.Get("/v1/intents?key=" + key).Intents[0].ID }
	for key, want := range map[string]schemas.State{
		"committed": schemas.Committed, "alias": schemas.Committed, "failed": schemas.Failed, "canceled": schemas.Canceled,
		"unknown": schemas.Unknown, "running": schemas.Unknown, "pending": schemas.Committed, "behind": schemas.Pending,
	} {
		w.Await(id(key), want)
	}
	Contains(t, w.Submit("refund", "committed", `{"invoice":1.0}`).Raw, `"duplicate":true`, `"result":{"id":9007199254740993}`, `"metadata":{"m":1}`)
	Equal(t, "story", w.Story(id("committed")), "submitted attempt_started attempt_succeeded committed duplicate duplicate duplicate")
	w.Order(id("unknown"), "resolve", `{"outcome":"committed","reason":"seen"}`)
	w.Await(id("behind"), schemas.Committed)
	w.wantCalls(2)

	Contains(t, w.Get("/v1/tokens").Raw, `"subject":"acme-admin","role":"admin","tenant":"acme","all_tenants":true`)
	Contains(t, Value[string](t, w.pool, `select proacl::text from pg_proc where proname = 'enqueue'`), "pg_monitor=X")
	Equal(t, "problems", w.verify(), "")
}
