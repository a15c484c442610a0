package app_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/semel-dev/semel/internal/audit"
	"github.com/semel-dev/semel/internal/keyring"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

// verify returns the trail's problems, once all of it is sealed.
func (w *world) verify() string {
	w.t.Helper()
	Eventually(w.t, "seals", func() bool { return w.count("semel.unsealed") == 0 })
	var problems []string
	verifier := audit.Verifier{Trusted: Must(keyring.Parse(w.key))(w.t).Signers(), Now: time.Now(), Problem: func(text string) { problems = append(problems, text) }}
	Must(verifier.Verify(w.t.Context(), w.pool))(w.t)
	return strings.Join(problems, "\n")
}

func TestRetentionTakesPayloadsThenKeysAndNothingUnfinished(t *testing.T) {
	w := serving(t, `
tools:
  remembered: {http: &http {url: "${PROVIDER}"}, keep: {payloads: 1ms}, ignore: [note], effect: keyed, retry: {backoff: 1ms}}
  forgotten: {http: *http, keep: {key: 1ms}, unique: {fields: [n], within: 1ms}, sensitive: [card]}
  usual: {http: *http}`, func(w http.ResponseWriter, r Received) {
		switch {
		case r.N == 1:
			LoseReply(w, r)
		case strings.Contains(r.Body, "refuse"):
			Status(402)(w, r)
		case strings.Contains(r.Body, "doubt"):
			Status(409)(w, r)
		default:
			Succeed(w, r)
		}
	})
	const args = `{"customer":"personal data","total":1.10,"text":"1.10}"}`
	done := w.Run("remembered", "done", args, schemas.Committed, `"metadata":{"m":"personal data"}`)
	failed := w.Run("remembered", "failed", `{"refuse":"personal data"}`, schemas.Failed)
	unknown := w.Run("forgotten", "unknown", `{"n":1,"doubt":true}`, schemas.Unknown)
	w.Submit("forgotten", "an alias", `{"n":1,"doubt":true}`)
	w.Run("forgotten", "gone", `{"n":2,"card":"personal data"}`, schemas.Committed)
	usual := w.Run("usual", "usual", `{}`, schemas.Committed)
	Eventually(t, "retention", func() bool { return w.stored("personal data") == 0 && w.count("semel.intents where key = 'gone'") == 0 })
	calls := w.provider.Count()

	late := w.Submit("remembered", "done", `{"text":"1.10}","total":1.1,"customer":"personal data","note":"ignored"}`)
	Equal(t, late.Raw, late.Duplicate && late.ResultExpired && late.State == schemas.Committed && late.Result == nil && late.ID == done.ID, true)
	for _, other := range []string{strings.Replace(args, `"1.10}"`, `"1.1}"`, 1), strings.Replace(args, "1.10,", "-1.10,", 1)} {
		Equal(t, other, w.Submit("remembered", "done", other).Code, schemas.CodeKeyConflict)
	}
	Contains(t, w.Get("/v1/intents/"+failed.ID).Raw, `"state":"failed"`, `"effect":"none"`, `"result_expired":true`)
	Contains(t, w.Order(failed.ID, "retry", ``).Detail, "retention has removed")
	Contains(t, w.host(w.Token).Call("remembered", strings.Replace(args, "{", `{"idempotency_key":"done",`, 1)), "ok | ", "no longer kept")
	Equal(t, "kept", string(w.Get("/v1/intents/"+unknown.ID).Args)+string(w.Get("/v1/intents/"+usual.ID).Args), `{"n":1,"doubt":true}{}`)
	w.wantCalls(calls)
	Equal(t, "problems", w.verify(), "")

	w.Order(unknown.ID, "resolve", `{"outcome":"committed","reason":"seen"}`)
	Eventually(t, "it and its alias to go", func() bool { return w.count("semel.intents where tool = 'forgotten'") == 0 })
	Equal(t, "left behind", w.count("semel.guards")+w.count("semel.secrets")+
		w.count("(select intent from semel.transitions union all select intent from semel.resubmissions) r where intent not in (select seq from semel.intents)"), 0)
	Equal(t, "problems", w.verify(), "")
}

func TestUnderSteadyLoadOnlyRememberedKeysAreLeft(t *testing.T) {
	w := serving(t, "tools:\n  refund: {http: {url: '${PROVIDER}'}, keep: {payloads: 1ms}}", Succeed)
	for _, prefix := range []string{"a", "b"} {
		w.many(600, "refund", prefix, `"args":{"padding":"`+strings.Repeat("x", 1000)+`"}`)
	}
	w.settled()
	Eventually(t, "retention", func() bool { return w.count("semel.intents where args is not null") == 0 })
	Equal(t, "results published first", len(w.results(1200)), 1200)
	perKey := Value[int](t, w.pool, `select ((select sum(pg_column_size(i)) from semel.intents i) + (select sum(pg_column_size(t)) from semel.transitions t)
		+ (select sum(length(entries)) from semel.seals)) / 1200`)
	if perKey > 400 {
		t.Fatalf("a remembered key takes %d bytes", perKey)
	}
	Equal(t, "problems", w.verify(), "")
}

func TestRetentionWaitsForResultsToBePublished(t *testing.T) {
	gate := NewGate(t)
	w := serving(t, "tools:\n  refund: {http: {url: '${PROVIDER}'}, keep: {key: 1ms}}", gate.Then(Succeed))
	in := w.Submit("refund", "k", `{"n":1}`)
	Receive(t, gate.Arrived)
	w.broker.Stop()
	gate.Open()
	w.Await(in.ID, schemas.Committed)
	Eventually(t, "its seal to be overdue", func() bool { return w.count("semel.seals where due < now() - interval '600 ms'") > 0 })
	w.broker.Start()
	Equal(t, "published", string(w.results(1)[0].Data.Args), `{"n":1}`)
	Eventually(t, "retention", func() bool { return w.count("semel.intents") == 0 })
}

func TestOldSealsGoOnceAllThatTheyNameHasAndTheTrailStillVerifies(t *testing.T) {
	w := newWorld(t, "policy: [{then: allow}]\ntools:\n  refund: {http: {url: '${PROVIDER}'}, keep: {key: 1ms}}", Succeed)
	w.start("api")
	// For the first two seals, this database's now() is 401 days ago.
	w.exec(`create function public.now() returns timestamptz language sql stable return pg_catalog.now() - interval '401 days'`)
	past := Pool(t, w.databaseURL+"&search_path=public,pg_catalog")
	sealer := audit.Sealer{Pool: past, Keys: Must(keyring.Parse(w.key))(t), Keep: func(context.Context, int32) (schemas.Keep, error) {
		return schemas.Keep{Payloads: time.Millisecond, Key: time.Millisecond}, nil
	}}
	for _, key := range []string{"a", "b"} {
		w.Order(w.Submit("refund", key, `{}`).ID, "cancel", ``)
		Must(sealer.Pass(t.Context()))(t)
	}
	stop := w.start("relay", "reconciler")
	w.token("later", ``)
	Eventually(t, "retention", func() bool { return w.count("semel.intents")+w.count("semel.unsealed") == 0 })
	stop(t.Context())

	w.start("reconciler")
	w.start("reconciler")
	Eventually(t, "the old seals to go", func() bool { return w.count("semel.seals where n <= 2") == 0 })
	Equal(t, "problems", w.verify(), "")
	w.token("one more", ``)
	w.verify()
	w.exec(`delete from semel.seals where n = 3`)
	Contains(t, w.verify(), "removed: seals 1 to 3")
}
