//go:build surroundings

// Package surroundings_test runs Semel among what production puts around it. surroundings/check runs it.
package surroundings_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/config"
	. "github.com/semel-dev/semel/internal/testenv"
)

func TestMain(m *testing.M) { Main(m) }

const tools = `
lease: 2s
tools:
  refund:
    http: &pay {url: "${PROVIDER}/pay"}
    retry: {attempts: 20, backoff: 10ms}
    timeout: 2s
    probe: {after: 200ms, http: {url: "${PROVIDER}/lookup/{provider_key}"}}
  guarded:
    http: {url: "${PROVIDER}/pay", headers: {Authorization: "{tenant.KEY}"}}
    lock: invoice:{args.invoice}
    unique: {fields: [invoice]}
    sensitive: [card]
    undo: {tool: refund}
  paced: {http: *pay, limits: {concurrency: 2, rate: 500/s}}
  approved: {http: *pay, approvals: 1}
webhooks:
  hook: {url: "${HOOK}", secret: "${SECRET}", states: [committed]}
`

// site is an installation, less its database.
type site struct {
	Client
	t              *testing.T
	broker         *Broker
	provider, hook *Provider
	dataDir        string
}

func newSite(t *testing.T) *site {
	t.Parallel()
	return &site{t: t, broker: NATS(t), dataDir: t.TempDir(), hook: NewProvider(t, Script(Status(500), Succeed)),
		provider: NewProvider(t, func(w http.ResponseWriter, r Received) {
			switch {
			case strings.Contains(r.Body, "lose"):
				LoseReply(w, r)
			case strings.Contains(r.Body, "decline"):
				Status(http.StatusPaymentRequired)(w, r)
			default:
				Succeed(w, r)
			}
		})}
}

func (s *site) options(databaseURL string, roles ...string) app.Options {
	variables := map[string]string{"PROVIDER": s.provider.URL, "HOOK": s.hook.URL, "SECRET": "whsec_dGhpcyBzZWNyZXQgaXMgb25seSBmb3IgdGVzdHM="}
	env := func(name string) (string, bool) { return variables[name], variables[name] != "" }
	return app.Options{
		Config: Must(config.Parse("semel.yaml", []byte(tools), env))(s.t), Env: env, Roles: roles, Listen: "127.0.0.1:0", Log: Log(s.t),
		DatabaseURL: databaseURL, NATSURL: s.broker.URL, DataDir: s.dataDir, AdminToken: "admin", Key: "a key that every process shares",
	}
}

func (s *site) start(databaseURL string, roles ...string) (stop func()) {
	s.t.Helper()
	server := Must(app.Start(s.t.Context(), s.options(databaseURL, roles...)))(s.t)
	if server.AdminToken != "" {
		s.Client = Client{T: s.t, URL: server.URL, Token: server.AdminToken}
	}
	stop = sync.OnceFunc(func() { server.Stop(context.WithoutCancel(s.t.Context())) })
	s.t.Cleanup(stop)
	return stop
}

func (s *site) ok(method, path, body string) Answer {
	s.t.Helper()
	answer := Must(s.Try(method, path, body))(s.t)
	Equal(s.t, fmt.Sprintf("%s %s gave %.300s", method, path, answer.Raw), answer.HTTP, http.StatusOK)
	return answer
}

// ranOnce waits for the ledger to settle, and checks that the provider saw each of n intents, and none twice.
func (s *site) ranOnce(pool *pgxpool.Pool, n int) {
	s.t.Helper()
	Eventually(s.t, "an empty outbox", func() bool { return Value[int](s.t, pool, `select count(*) from semel.outbox`) == 0 })
	keys := map[string]bool{}
	for _, r := range s.provider.Requests() {
		keys[r.Key()] = true
	}
	Equal(s.t, "intents at the provider", len(keys), n)
	Equal(s.t, "requests at the provider", s.provider.Count(), n)
	Equal(s.t, "rewinds", Value[int](s.t, pool, `select count(*) from semel.journal where type = 'rewind_detected'`), 0)
}

func (s *site) verifies(pool *pgxpool.Pool) {
	s.t.Helper()
	Eventually(s.t, "a sealed trail", func() bool { return Value[int](s.t, pool, `select count(*) from semel.unsealed`) == 0 })
	options := s.options("")
	verifier := Must(options.Verifier())(s.t)
	verifier.Now, verifier.Problem = time.Now(), func(text string) { s.t.Error(text) }
	Equal(s.t, "records were verified", Must(verifier.Verify(s.t.Context(), pool))(s.t).Records > 0, true)
}
