//go:build surroundings

package surroundings_test

import (
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func versions(t *testing.T) (oldest, newest string) {
	oldest, newest = os.Getenv("POSTGRES_15"), os.Getenv("POSTGRES_18")
	Equal(t, "surroundings/check has named both versions", oldest != "" && newest != "", true)
	return oldest, newest
}

func TestAFailoverToASynchronousStandbyLosesAndDoublesNothing(t *testing.T) {
	oldest, newest := versions(t)
	for name, bin := range map[string]string{"15": oldest, "18": newest} {
		t.Run(name, func(t *testing.T) {
			s, primary := newSite(t), NewCluster(t, bin)
			standby := primary.Standby()
			primary.Exec(`alter system set synchronous_standby_names = '*'`, `select pg_reload_conf()`)
			watching := Pool(t, primary.URL)
			Eventually(t, "the standby to be synchronous", func() bool {
				return Value[int](t, watching, `select count(*) from pg_stat_replication where sync_state = 'sync'`) == 1
			})
			s.start(primary.Or(standby), app.Roles...)
			s.start(primary.Or(standby), app.Roles...)
			s.Run("refund", "witness", `{}`, schemas.Committed)

			// A caller repeats a key only until it is accepted, so an accepted intent that is lost stays missing.
			var (
				callers  sync.WaitGroup
				keys     atomic.Int32
				finished atomic.Bool
			)
			for range 8 {
				callers.Go(func() {
					for !finished.Load() && t.Context().Err() == nil {
						body := fmt.Sprintf(`{"tool":"refund","key":"k%d"}`, keys.Add(1))
						for retry := time.Tick(20 * time.Millisecond); t.Context().Err() == nil; <-retry {
							if answer, _ := s.Try(http.MethodPost, "/v1/intents", body); answer.ID != "" {
								break
							}
						}
					}
				})
			}
			Eventually(t, "load", func() bool { return s.provider.Count() > 300 })
			primary.Kill()
			standby.Exec(`select pg_promote()`)
			accepted := keys.Load()
			Eventually(t, "load on the standby", func() bool { return keys.Load() > accepted+300 })
			finished.Store(true)
			callers.Wait()

			pool, n := Pool(t, standby.URL), int(keys.Load())+1
			s.ranOnce(pool, n)
			Equal(t, "committed", Value[int](t, pool, `select count(*) from semel.ledger where state = 'committed'`), n)
			Eventually(t, "every result at the webhook", func() bool {
				return Value[int](t, pool, `select (select count(*) from semel.result_outbox) + count(*) from semel.webhook_deliveries`) == 0 && s.hook.Count() > n
			})
			s.verifies(pool)
		})
	}
}

func TestAnUpToDateDumpRunsInANewCluster(t *testing.T) {
	_, newest := versions(t)
	s, old := newSite(t), Database(t)
	stop := s.start(old, app.Roles...)
	s.ok(http.MethodPut, "/v1/tenants/default/credentials/KEY", `{"value":"a secret"}`)
	agent := s.ok(http.MethodPost, "/v1/tokens", `{"subject":"bot"}`).Secret
	done := s.Run("guarded", "done", `{"invoice":"1","card":"4242"}`, schemas.Committed)
	waiting := s.Run("approved", "waiting", `{}`, schemas.AwaitingApproval)
	// The new cluster's transaction ids will be far behind.
	Must(Pool(t, old).Exec(t.Context(), `do $$ begin for i in 1 .. 20000 loop perform pg_current_xact_id(); commit; end loop; end $$`))(t)
	stop()
	stop = s.start(old, "api")
	pending := s.Submit("guarded", "pending", `{"invoice":"2","card":"4343"}`)
	stop()

	moved := NewCluster(t, newest).URL
	Load(t, moved, Dump(t, old))
	s.start(moved, app.Roles...)
	s.Await(pending.ID, schemas.Committed)
	Contains(t, fmt.Sprint(s.provider.Requests()), "4343", "a secret")
	Client{T: t, URL: s.URL, Token: s.ok(http.MethodPost, "/v1/tokens", `{"subject":"ann","role":"approver"}`).Secret}.Order(waiting.ID, "approve", ``)
	bot := Client{T: t, URL: s.URL, Token: agent}
	for _, key := range []string{"done", "another key"} {
		Equal(t, "a repeat as "+key, bot.Submit("guarded", key, `{"invoice":"1","card":"4242"}`).ID, done.ID)
	}
	bot.Run("refund", "new", `{}`, schemas.Committed)
	pool := Pool(t, moved)
	Equal(t, "SQL", Value[string](t, pool, `select state from semel.enqueue('refund', 'sql')`), "pending")
	s.ranOnce(pool, 5)
	s.verifies(pool)
}

func TestAClaimThatACrashLeftUnconfirmedCausesNoDoubt(t *testing.T) {
	s, postgres := newSite(t), NewCluster(t, "")
	ctx, pool, proxy := t.Context(), Pool(t, postgres.URL), NewProxy(t, postgres.URL)
	s.start(postgres.URL, "api", "relay")
	s.start(proxy.URL, "dispatcher")
	s.Run("refund", "first", `{}`, schemas.Committed)

	// The claim commits only once its dispatcher has been cut off. No reconciler would take it over.
	postgres.Exec(`create function stall() returns trigger language plpgsql as 'begin perform pg_advisory_xact_lock(7); return null; end'`,
		`create constraint trigger stall after insert on semel.leases initially deferred for each row execute function stall()`)
	blocker := Must(pool.Begin(ctx))(t)
	Must(blocker.Exec(ctx, `select pg_advisory_xact_lock(7)`))(t)
	id := s.Submit("refund", "k", `{}`).ID
	Eventually(t, "the claim to wait", func() bool {
		return Value[bool](t, pool, `select exists (select from pg_locks where locktype = 'advisory' and objid = 7 and not granted)`)
	})
	proxy.SetDown(true)
	Equal(t, "let it go", blocker.Rollback(ctx), nil)
	s.Await(id, schemas.Running)
	postgres.Crash()
	proxy.SetDown(false)
	Equal(t, "attempts", s.Await(id, schemas.Committed).Attempts, 1)
	pool.Reset()
	s.ranOnce(pool, 2)
}
