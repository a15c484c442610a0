package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/semel-dev/semel/internal/config"
)

func TestABadWebhookIsRefusedAtItsLineWithoutItsSecrets(t *testing.T) {
	variables := map[string]string{
		"URL": "https://hooks.example/hidden", "BAD_URL": "ftp://hooks.example/hidden",
		"SECRET": "whsec_dGhpcyBzZWNyZXQgaXMgb25seSBmb3IgdGVzdHM=\n", "SHORT": "whsec_hidden00", "TEXT": "hidden, and not in base64 at all, however long",
	}
	const good = "url: ${URL}\n    secret: ${SECRET}\n    "
	for settings, want := range map[string]string{
		good + "states: [committed, escalated]":     "<nil>",
		"url: ${URL}":                               "webhooks.pager.secret: is missing",
		"secret: ${SECRET}":                         "webhooks.pager.url: ",
		"url: ${BAD_URL}\n    secret: ${SECRET}":    ":4: webhooks.pager.url: must start with https://",
		"url: ${URL}/{tool}\n    secret: ${SECRET}": ":4: webhooks.pager.url: ",
		"url: ${URL}\n    secret: ${SHORT}":         ":5: webhooks.pager.secret: must be whsec_",
		"url: ${URL}\n    secret: ${UNSET}":         ":5: webhooks.pager.secret: the variable UNSET is not set",
		good + "previous_secret: ${TEXT}":           ":6: webhooks.pager.previous_secret: must be whsec_",
		good + "states: [done]":                     `:6: webhooks.pager.states: no result has the state "done"`,
		good + "tenants: []":                        ":6: webhooks.pager.tenants: is empty",
		good + "tenants: ['${TEXT}']":               ":6: webhooks.pager.tenants: cannot hold a variable",
		good + "tenant: [acme]":                     ":6: webhooks.pager.tenant: is not a setting; did you mean tenants?",
		good + "headers: {webhook-id: x}":           ":6: webhooks.pager.headers.Webhook-Id: is set by Semel",
		good + "timeout: 1h":                        ":6: webhooks.pager.timeout: is past the limit",
		good + "concurrency: 0":                     ":6: webhooks.pager.concurrency: must be more than zero",
	} {
		_, err := config.Parse("semel.yaml", []byte("tools: {t: {http: {url: 'https://pay.example'}}}\nwebhooks:\n  pager:\n    "+settings),
			func(name string) (string, bool) { return variables[name], true })
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hidden") {
			t.Errorf("%s\ngot  %s\nwant %s", settings, got, want)
		}
	}
}
