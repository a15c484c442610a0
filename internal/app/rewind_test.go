package app_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/results"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

const rewindTools = standardTools + `
  forgetful: {effect: keyed, http: *refund, key_ttl: 1500ms, timeout: 1400ms}
  approved: {http: *refund, approvals: 1}
`

// restore goes back to a dump, under whatever is running.
func (w *world) restore(dump []byte) {
	w.t.Helper()
	Restore(w.t, w.databaseURL, dump)
	w.pool.Reset()
}

func (w *world) rewound() bool {
	var status schemas.Status
	_ = json.Unmarshal([]byte(w.Get("/v1/status").Raw), &status) // it fails while connections are being replaced
	return status.Rewind != nil
}

// held waits for the hold, and for the connections to the lost database to be gone.
func (w *world) held() {
	w.t.Helper()
	Eventually(w.t, "dispatch to be held", w.rewound)
}

func (w *world) recover(body string) (answer Answer) {
	w.t.Helper()
	Eventually(w.t, "an answer", func() bool {
		answer = Must(w.Try(http.MethodPost, "/v1/recover", body))(w.t)
		return answer.HTTP < 500
	})
	return answer
}

// sent counts an intent's requests at the provider.
func (w *world) sent(id string) int {
	return len(slices.DeleteFunc(w.provider.Requests(), func(r Received) bool { return !strings.HasPrefix(r.Key(), id) }))
}

func TestARestoredDatabaseRunsNothingTwice(t *testing.T) {
	for _, restart := range []bool{true, false} {
		t.Run(fmt.Sprint("restart=", restart), func(t *testing.T) {
			w := newWorld(t, rewindTools, Succeed)
			stop := w.start("api")
			ids := map[string]string{}
			for _, tool := range []string{"unsafe", "keyed", "forgetful", "idempotent", "read", "probed"} {
				ids[tool] = w.Submit(tool, tool, `{}`).ID
			}
			ids["approved"] = w.Run("approved", "approved", `{}`, schemas.AwaitingApproval).ID
			canceled := w.Submit("unsafe", "canceled", `{}`).ID
			later := w.Submit("unsafe", "later", `{}`, `"run_at":"2999-01-01T00:00:00Z"`).ID
			unsent := w.Submit("probed", "unsent", `{}`).ID
			dump := Dump(t, w.databaseURL)
			w.Order(unsent, "cancel", ``)
			stop(t.Context())

			stop = w.start(app.Roles...)
			approver, _ := w.token("ann", `"role":"approver"`)
			approver.Order(ids["approved"], "approve", ``)
			for _, id := range ids {
				w.Await(id, schemas.Committed)
			}
			w.Await(canceled, schemas.Committed)
			lost := w.Run("unsafe", "lost", `{}`, schemas.Committed).ID
			w.results(11)
			if restart {
				stop(t.Context())
			}
			w.restore(dump)
			if restart {
				w.start(app.Roles...)
			}
			w.held()

			Eventually(t, "the lost key to be taken again", func() bool { return w.Submit("unsafe", "lost", `{}`).ID == lost })
			Eventually(t, "the cancel", func() bool { return w.Order(canceled, "cancel", ``).State == schemas.Canceled })
			Contains(t, w.Get("/metrics").Raw, "semel_database_rewound 1")
			Contains(t, w.Get("/v1/doctor").Raw, `"check":"rewind","level":"danger"`)
			console := signIn(t, w.Client)
			Eventually(t, "the console's warning", func() bool { return strings.Contains(console.get("").Text, "all calls are held") })
			for _, grant := range []string{`"role":"approver","all_tenants":true`, `"role":"admin","tenant":"acme"`} {
				other, _ := w.token("other", grant)
				Equal(t, grant, other.Post("/v1/recover", `{}`).HTTP, 403)
			}
			counts := []string{
				`"approved","unknown":1,"continuing":0`, `"forgetful","unknown":1,"continuing":0`, `"idempotent","unknown":0,"continuing":1`,
				`"keyed","unknown":0,"continuing":1`, `"probed","unknown":2,"continuing":0`, `"unsafe","unknown":3,"continuing":0`,
			}
			Contains(t, w.recover(`{"dry_run":true}`).Raw, counts...)
			Equal(t, "held after a dry run", w.rewound(), true)
			Equal(t, "unknowns after a dry run", w.inState(schemas.Unknown), 0)
			w.wantCalls(9)

			Contains(t, w.recover(`{"reason":"last night's backup"}`).Raw, counts...)
			lacks(t, console.get("").Text, "all calls are held")
			Equal(t, "a second recovery", w.recover(``).Code, schemas.CodeWrongState)
			for _, id := range []string{ids["unsafe"], ids["forgetful"], ids["approved"], canceled, lost} {
				Equal(t, "the cause", w.Await(id, schemas.Unknown).Error.Code, schemas.FailureRewound)
			}
			for _, id := range []string{ids["probed"], ids["keyed"], ids["idempotent"], ids["read"], unsent} {
				w.Await(id, schemas.Committed)
			}
			w.Run("unsafe", "new", `{}`, schemas.Committed)
			for _, id := range []string{ids["unsafe"], ids["forgetful"], ids["approved"], ids["probed"], canceled, lost, unsent} {
				Equal(t, "requests for "+w.Get("/v1/intents/"+id).Key, w.sent(id), 1)
			}
			w.wantCalls(9 + 3 + 2)
			Equal(t, "the scheduled one's story", w.Story(later), "submitted")
			Equal(t, "the journal", w.count(`semel.journal where type = 'rewind_detected' or type = 'rewind_recovered' and detail ->> 'reason' like 'last night%'`), 2)

			// The lost commits published results under the revisions that would come next.
			w.Order(ids["unsafe"], "resolve", `{"outcome":"failed","reason":"it was refunded by hand"}`)
			Eventually(t, "results that the broker does not take for repeats", func() bool {
				var states []schemas.State
				for _, r := range w.results(1) {
					if r.Subject == ids["unsafe"] {
						states = append(states, r.Data.State)
					}
				}
				return slices.Equal(states, []schemas.State{schemas.Committed, schemas.Unknown, schemas.Failed})
			})

			seals := w.count("semel.seals")
			Eventually(t, "the trail to go on", func() bool { return w.count("semel.unsealed") == 0 && w.count("semel.seals") >= max(seals, 1) })
			w.start(app.Roles...)
			w.Run("unsafe", "after a restart", `{}`, schemas.Committed)
			Equal(t, "held again", w.rewound(), false)
		})
	}
}

func TestWhatHadFailedOrWasInDoubtInTheBackupMayHaveActedSince(t *testing.T) {
	slow := NewGate(t)
	w := serving(t, rewindTools, Script(Succeed, Status(402), LoseRequest, slow.Then(LoseRequest), Succeed))
	w.Run("probed", "witness", `{}`, schemas.Committed)
	failed := w.Run("unsafe", "failed", `{}`, schemas.Failed).ID
	unknown := w.Run("unsafe", "unknown", `{}`, schemas.Unknown).ID
	running := w.Submit("unsafe", "running", `{}`).ID
	Receive(t, slow.Arrived)
	dump := Dump(t, w.databaseURL)
	slow.Open()
	w.Await(running, schemas.Unknown)
	w.Order(failed, "retry", ``)
	for _, id := range []string{unknown, running} {
		w.Order(id, "resolve", `{"outcome":"retry","reason":"not in the dashboard"}`)
	}
	w.settled()
	Eventually(t, "the results to be logged", func() bool { return w.count("semel.result_outbox") == 0 })
	log := Must(results.Open(t.Context(), w.pool))(t)
	end := Must(log.End(t.Context()))(t)
	w.restore(dump)
	w.held()
	// Behind a pooler, a reader of results outlasts the restore, and must not wait in silence.
	_, _, err := log.Next(t.Context(), end, schemas.ResultFilter{})
	Contains(t, fmt.Sprint(err), "start again with since")
	Contains(t, w.recover(``).Raw, `"unsafe","unknown":2`)

	Eventually(t, "the retry", func() bool { return w.Order(failed, "retry", ``).HTTP == 200 })
	for _, id := range []string{failed, unknown, running} {
		w.Await(id, schemas.Unknown)
	}
	w.wantCalls(7)
	Equal(t, "an order from before the loss", w.Order(unknown, "resolve", `{"outcome":"retry","reason":"again","revision":3}`).Code, schemas.CodeWrongState)
	w.Order(failed, "resolve", `{"outcome":"retry","reason":"it is wanted again"}`)
	w.Await(failed, schemas.Committed)
	w.wantCalls(8)
}

func TestAProbeWaitsForACallThatTheDatabaseForgot(t *testing.T) {
	slow := NewGate(t)
	w := serving(t, strings.Replace(rewindTools, "timeout: 1s", "timeout: 30s", 1), Script(Succeed, slow.Then(Succeed)))
	w.Run("probed", "witness", `{}`, schemas.Committed)
	w.do("POST", "/v1/tools/probed/pause", ``)
	id := w.Submit("probed", "k", `{}`).ID
	dump := Dump(t, w.databaseURL)
	w.do("POST", "/v1/tools/probed/resume", ``)
	Receive(t, slow.Arrived)
	w.restore(dump)
	w.held()
	Equal(t, "recover", w.recover(``).HTTP, 200)
	Eventually(t, "the pause to end", func() bool { return w.Post("/v1/tools/probed/resume", ``).HTTP == 200 })
	Eventually(t, "a probe", func() bool { return strings.Contains(w.Story(id), "probe") })
	Contains(t, w.event(id, schemas.EventProbe).Message, "could still land")
	slow.Open()
	Equal(t, "double effect", w.Await(id, schemas.Committed).DoubleEffect, false)
	w.wantCalls(2)
}

func TestAnOperatorCanReportARestoreThatLeftNoMark(t *testing.T) {
	w := newWorld(t, rewindTools, Succeed)
	stop := w.start("api")
	id := w.Submit("unsafe", "k", `{}`).ID
	taken, dump := time.Now(), Dump(t, w.databaseURL)
	stop(t.Context())
	stop = w.start(app.Roles...)
	w.Await(id, schemas.Committed)
	stop(t.Context())
	w.restore(dump)
	w.broker.Wipe()

	w.start("api")
	Contains(t, w.recover(``).Detail, "the backup's time")
	Contains(t, w.recover(fmt.Sprintf(`{"backup_time":%q}`, taken.Format(time.RFC3339Nano))).Raw, `"unsafe","unknown":1`)
	w.start(app.Roles...)
	w.Run("unsafe", "new", `{}`, schemas.Committed)
	w.Await(id, schemas.Unknown)
	w.wantCalls(2)
	options := w.options()
	verifier := Must(options.Verifier())(t)
	verifier.Now, verifier.Problem = time.Now(), func(text string) { t.Error(text) }
	Eventually(t, "a sealed trail", func() bool { return w.count("semel.unsealed") == 0 })
	Must(verifier.Verify(t.Context(), w.pool))(t)
}

func TestWhatRetentionTookIsNoLoss(t *testing.T) {
	w := newWorld(t, standardTools+`
  purged: {effect: idempotent, http: *refund, retry: *quick, keep: {payloads: 1ms}}
  forgotten: {http: *refund, keep: {payloads: 1ms, key: 1ms}}
`, Script(LoseRequest, Succeed))
	stop := w.start(app.Roles...)
	w.Run("purged", "a", `{}`, schemas.Committed)
	w.Submit("forgotten", "b", `{}`)
	Eventually(t, "the first attempts to be gone", func() bool { return w.count("semel.transitions") == 1 && w.count("semel.intents") == 1 })
	stop(t.Context())
	w.start(app.Roles...)
	w.Run("unsafe", "c", `{}`, schemas.Committed)
	w.wantCalls(4)
}

func TestOnlyALossOfCommitsHoldsDispatch(t *testing.T) {
	w := newWorld(t, rewindTools, Succeed)
	primary := NewCluster(t, "")
	standby := primary.Standby()
	w.databaseURL = primary.Or(standby)
	w.pool = Pool(t, w.databaseURL)
	w.start(app.Roles...)
	run := func(key string) {
		t.Helper()
		Eventually(t, key+" to commit", func() bool { return w.Submit("unsafe", key, `{}`).State == schemas.Committed })
	}
	run("first")
	w.broker.Wipe()
	run("after a wipe")
	primary.Crash()
	w.pool.Reset()
	run("after a crash")

	// The standby gets the intents, and none of their attempts.
	Eventually(t, "the pause", func() bool { return w.Post("/v1/tools/unsafe/pause", ``).HTTP == 200 })
	w.many(50, "unsafe", "k")
	behind := Pool(t, standby.URL)
	Eventually(t, "the standby to catch up", func() bool { return Value[int](t, behind, `select count(*) from semel.outbox`) == 50 })
	standby.Exec(`alter system set primary_conninfo = ''`, `select pg_reload_conf()`)
	Eventually(t, "replication to stop", func() bool { return Value[int](t, behind, `select count(*) from pg_stat_wal_receiver`) == 0 })
	w.do("POST", "/v1/tools/unsafe/resume", ``)
	w.settled()
	// This one has claimed nothing, so it knows of the loss only through the broker.
	w.start(app.Roles...)
	primary.Stop()
	standby.Exec(`select pg_promote()`)
	w.pool.Reset()

	Eventually(t, "the pause to end", func() bool { return w.Post("/v1/tools/unsafe/resume", ``).HTTP == 200 })
	w.held()
	Contains(t, w.recover(``).Raw, `"unsafe","unknown":50`)
	run("after the failover")
	w.wantCalls(54)
}
