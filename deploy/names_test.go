// Package deploy_test checks the files in deploy. The tests that need other programs
// have the tag deploycheck, and deploy/check runs them.
package deploy_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/config"
	. "github.com/semel-dev/semel/internal/testenv"
)

const rulesFile = "helm/files/alerts.yaml"

func TestMain(m *testing.M) { Main(m) }

func read(t *testing.T, path string) string {
	t.Helper()
	return string(Must(os.ReadFile(path))(t))
}

type rule struct {
	Alert, Record, Expr string
	Labels, Annotations map[string]string
}

func parseRules(t *testing.T, text string) (all []rule) {
	var file struct{ Groups []struct{ Rules []rule } }
	Equal(t, "parse the rules", yaml.Unmarshal([]byte(text), &file), nil)
	for _, group := range file.Groups {
		all = append(all, group.Rules...)
	}
	Equal(t, "there are rules", len(all) > 0, true)
	return all
}

// dashboardQueries returns those of the panels, and those of the variables.
func dashboardQueries(t *testing.T) (panels, variables []string) {
	var dashboard struct {
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	Equal(t, "parse the dashboard", json.Unmarshal([]byte(read(t, "helm/files/dashboard.json")), &dashboard), nil)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			panels = append(panels, target.Expr)
		}
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			variables = append(variables, variable.Query)
		}
	}
	Equal(t, "there are queries", len(panels) > 0, true)
	return panels, variables
}

func fetch(client *http.Client, url string) (status int, body string) {
	response, err := client.Get(url)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // a short body fails the caller's check
	return response.StatusCode, string(text)
}

var (
	// A name with an underscore is a metric, unless it is called or is Grafana's.
	selector = regexp.MustCompile(`(\$?\w+_[\w:]+)(\(|\{[^}]*\})?`)
	matcher  = regexp.MustCompile(`(\w+)=~?"([^"]*)"`)
)

func TestEveryMetricAndLabelThatIsNamedIsExported(t *testing.T) {
	file := Must(config.Parse("semel.yaml", []byte("tools: {refund: {http: {url: 'https://pay.example'}}}"), os.LookupEnv))(t)
	server := Must(app.Start(t.Context(), app.Options{
		Config: file, Env: os.LookupEnv, Roles: app.Roles, Listen: "127.0.0.1:0",
		DatabaseURL: Database(t), NATSURL: NATS(t).URL, DataDir: t.TempDir(), Log: Log(t),
	}))(t)
	defer server.Stop(t.Context())
	_, scrape := fetch(http.DefaultClient, server.URL+"/metrics")

	queries, variables := dashboardQueries(t)
	queries = append(queries, variables...)
	sources := map[string]string{}
	for _, r := range parseRules(t, read(t, rulesFile)) {
		if queries = append(queries, r.Expr); r.Record != "" {
			sources[r.Record] = selector.FindStringSubmatch(r.Expr)[1]
		}
	}
	for _, query := range queries {
		named := 0
		for _, found := range selector.FindAllStringSubmatch(query, -1) {
			name, labels := found[1], found[2]
			if labels == "(" || name[0] == '$' {
				continue
			} else if named++; sources[name] != "" {
				name = sources[name]
			}
			series := strings.Join(regexp.MustCompile(`(?m)^`+name+`[{ ].*`).FindAllString(scrape, -1), "\n")
			if series == "" {
				t.Errorf("%s is not exported, but is named in: %s", name, query)
			}
			for _, m := range matcher.FindAllStringSubmatch(labels, -1) {
				for value := range strings.SplitSeq(m[2], "|") {
					if value == "$tool" {
						value = "refund"
					}
					if m[1] != "job" && !strings.Contains(series, m[1]+`="`+value+`"`) {
						t.Errorf("%s has no %s=%q, which is named in: %s", name, m[1], value, query)
					}
				}
			}
		}
		Equal(t, "a metric is named in "+query, named > 0, true)
	}
}

func TestEveryAlertHasARunbookEntryAndAUnitTest(t *testing.T) {
	runbook, cases := read(t, "../docs/runbook.md"), read(t, "testdata/alerts_test.yaml")
	var alerts []string
	for _, r := range parseRules(t, read(t, rulesFile)) {
		if r.Alert == "" {
			continue
		}
		alerts = append(alerts, r.Alert)
		Equal(t, r.Alert+"'s link", r.Annotations["runbook_url"], "docs/runbook.md#"+strings.ToLower(r.Alert))
		Equal(t, r.Alert+" explains itself", r.Annotations["summary"] != "" && r.Annotations["description"] != "", true)
		opening := map[string]string{"critical": "**Critical.**", "warning": "**Warning.**"}[r.Labels["severity"]]
		if opening == "" || !strings.Contains(runbook, "\n### "+r.Alert+"\n\n"+opening) {
			t.Errorf("the runbook has no entry for %s that opens with its severity, %q", r.Alert, r.Labels["severity"])
		}
		if !strings.Contains(cases, `alertname="`+r.Alert+`"`) {
			t.Errorf("no unit test makes %s fire", r.Alert)
		}
	}
	for _, name := range regexp.MustCompile(`\bSemel[A-Z]\w+`).FindAllString(runbook+read(t, "../docs/deploy.md"), -1) {
		if !slices.Contains(alerts, name) {
			t.Errorf("the manual names %s, which is no alert", name)
		}
	}
}
