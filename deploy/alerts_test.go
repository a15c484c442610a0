//go:build deploycheck

package deploy_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

const alertTools = `
tools:
  refund: {http: {url: "${PROVIDER}"}}
  payout: {http: {url: "${PROVIDER}"}, approvals: 1}
`

// watched is an installation with a process for each role, and a Prometheus with the rules as they ship.
type watched struct {
	Client
	t          *testing.T
	broker     *Broker
	provider   *Provider
	roles      map[string]*process
	start      func(role string)
	prometheus string
}

func watch(t *testing.T, i image, handle Handler) *watched {
	t.Parallel()
	w := &watched{t: t, broker: NATS(t), provider: NewProvider(t, handle), roles: map[string]*process{}}
	root, database := t.TempDir(), Database(t)
	write(t, filepath.Join(root, "semel.yaml"), alertTools)
	targets := filepath.Join(root, "targets.json")
	w.start = func(role string) {
		w.roles[role] = i.run(t, root, []string{"serve", "--roles", role, "--database-url", database, "--nats-url", w.broker.URL},
			[]string{"PROVIDER=" + w.provider.URL, "SEMEL_ADMIN_TOKEN=admin", "SEMEL_KEY=a key that every process shares"})
		var addresses []string
		for _, p := range w.roles {
			addresses = append(addresses, strings.TrimPrefix(p.URL, "http://"))
		}
		write(t, targets, fmt.Sprintf(`[{"targets": %s}]`, Must(json.Marshal(addresses))(t)))
	}
	for _, role := range app.Roles {
		w.start(role)
	}
	w.Client = Client{T: t, URL: w.roles["api"].URL, Token: "admin"}

	config := write(t, filepath.Join(root, "prometheus.yaml"), fmt.Sprintf(`
global: {scrape_interval: 5s, evaluation_interval: 2s}
rule_files: [%q]
scrape_configs: [{job_name: semel, file_sd_configs: [{files: [%q]}]}]`, Must(filepath.Abs(rulesFile))(t), targets))
	w.prometheus = "http://" + launch(t, exec.Command("prometheus", "--config.file", config, "--storage.tsdb.path", filepath.Join(root, "tsdb"),
		"--web.listen-address", "127.0.0.1:0"), `Listening on.*address=(127\.0\.0\.1:\d+)`).URL
	Eventually(t, "Prometheus to be ready", func() bool {
		status, _ := fetch(http.DefaultClient, w.prometheus+"/-/ready")
		return status == http.StatusOK
	})
	w.await(fmt.Sprintf("count(semel_role) == %d unless on () ALERTS", len(app.Roles)))
	return w
}

// query returns the labels of each series.
func (w *watched) query(expr string) (found []map[string]string) {
	w.t.Helper()
	status, body := fetch(http.DefaultClient, w.prometheus+"/api/v1/query?query="+url.QueryEscape(expr))
	Equal(w.t, expr+" gave "+body, status, http.StatusOK)
	var answer struct {
		Data struct {
			Result []struct{ Metric map[string]string }
		}
	}
	Equal(w.t, "parse", json.Unmarshal([]byte(body), &answer), nil)
	for _, series := range answer.Data.Result {
		found = append(found, series.Metric)
	}
	return found
}

// await outlasts Patience, as an alert's "for" does.
func (w *watched) await(expr string) {
	w.t.Helper()
	deadline := time.After(4 * time.Minute)
	for poll := time.Tick(500 * time.Millisecond); w.query(expr) == nil; {
		select {
		case <-poll:
		case <-deadline:
			w.t.Fatalf("gave up waiting for %s; the alerts are %v", expr, w.query("ALERTS"))
		}
	}
}

// only fails unless these alerts, and no others, are on their way or have ever fired.
func (w *watched) only(want ...string) {
	w.t.Helper()
	var got []string
	for _, labels := range w.query(`count by (alertname) (ALERTS or max_over_time(ALERTS{alertstate="firing"}[1h]))`) {
		got = append(got, labels["alertname"])
	}
	slices.Sort(got)
	Equal(w.t, "the alerts", strings.Join(got, " "), strings.Join(want, " "))
}

func (w *watched) fires(alert string) {
	w.t.Helper()
	began := time.Now()
	w.await(`ALERTS{alertstate="firing",alertname="` + alert + `"}`)
	w.t.Log(alert, "fired after", time.Since(began).Round(time.Second))
	w.only(alert)
}

func (w *watched) clears() {
	w.t.Helper()
	w.await("absent(ALERTS)")
}

func testAlerts(t *testing.T, i image) {
	for _, c := range []struct{ role, stage, alert string }{
		{"relay", "outbox", "SemelRelayStalled"},
		{"dispatcher", "broker", "SemelDispatcherStalled"},
		{"reconciler", "audit", "SemelReconcilerStalled"},
	} {
		t.Run("the "+c.role+" stops", func(t *testing.T) {
			w := watch(t, i, Succeed)
			w.roles[c.role].stop()
			refund := w.Submit("refund", "k", `{}`)
			w.fires(c.alert)
			w.await(`semel_oldest_age_seconds{stage="` + c.stage + `"} > 50`)

			w.start(c.role)
			w.Await(refund.ID, schemas.Committed)
			w.clears()
			Equal(t, "refunds", w.provider.Count(), 1)
		})
	}

	t.Run("NATS stops", func(t *testing.T) {
		w := watch(t, i, Succeed)
		w.broker.Stop()
		refund := w.Submit("refund", "k", `{}`)
		w.await(`semel_oldest_age_seconds{stage="outbox"} > 65`)
		w.fires("SemelBrokerUnreachable")
		w.broker.Start()
		w.Await(refund.ID, schemas.Committed)
		w.clears()
	})

	t.Run("a reply is lost", func(t *testing.T) {
		w := watch(t, i, LoseReply)
		refund := w.Run("refund", "k", `{}`, schemas.Unknown)
		w.fires("SemelUnknownsNeedPerson")
		Equal(t, "resolved", w.Order(refund.ID, "resolve", `{"outcome":"committed","reason":"it is in the dashboard"}`).State, schemas.Committed)
		w.clears()
	})

	t.Run("a provider fails", func(t *testing.T) {
		w := watch(t, i, Status(http.StatusTooManyRequests))
		for n := range 10 {
			w.Submit("refund", fmt.Sprint(n), `{}`)
		}
		w.await(`ALERTS{alertname="SemelProviderDown",tool="refund"}`)
		w.only("SemelProviderDown")
	})

	t.Run("a second source submits", func(t *testing.T) {
		w := watch(t, i, Succeed)
		w.Run("refund", "k", `{}`, schemas.Committed, `"source":"agent"`)
		w.Submit("refund", "k", `{}`, `"source":"batch"`)
		w.fires("SemelCrossSourceDuplicates")
	})

	t.Run("a pause and an approval raise nothing, and the dashboard has data", func(t *testing.T) {
		w := watch(t, i, Succeed)
		w.Run("refund", "first", `{}`, schemas.Committed)
		Equal(t, "pause", w.Post("/v1/tools/refund/pause", `{"reason":"maintenance"}`).HTTP, http.StatusOK)
		w.Submit("refund", "held", `{}`)
		w.Run("payout", "large", `{}`, schemas.AwaitingApproval)
		w.await(`min(semel_oldest_age_seconds{stage=~"paced|approval"}) > 65`)
		w.only()

		variables := strings.NewReplacer("$job", "semel", "$tool", ".*", "$__rate_interval", "1m", "$__range", "3h")
		panels, _ := dashboardQueries(t)
		for _, query := range panels {
			Equal(t, "there is data for "+query, w.query(variables.Replace(query)) != nil, true)
		}
		_, rules := fetch(http.DefaultClient, w.prometheus+"/api/v1/rules")
		Equal(t, "healthy rules", strings.Count(rules, `"health":"ok"`), len(parseRules(t, read(t, rulesFile))))
	})
}
