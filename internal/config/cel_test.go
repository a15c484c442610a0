package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/semel-dev/semel/internal/config"
)

func TestABadExpressionNamesTheLineTheSettingAndTheFix(t *testing.T) {
	const tool = "tools:\n  t:\n    http: {url: 'https://pay.example'}\n"
	const rule = tool + "    replies:\n      - {when: status == 402, outcome: failed}\n      - outcome: throttled\n"
	const when = rule + "        when: status == 403\n"
	const probe = tool + "    probe:\n      http: {url: 'https://pay.example'}\n"
	const present = probe + "      present: body.found\n"
	const variables = "the variables are args, body"
	for _, c := range []struct{ source, start, fix string }{
		{rule, ":6: tools.t.replies.1.when: is missing", "such as status == 403"},
		{rule + "        when: status = 403", ":7: tools.t.replies.1.when: is not valid CEL: Syntax error", variables},
		{rule + "        when: code == 403", ":7: tools.t.replies.1.when: is not valid CEL: undeclared reference to 'code'", variables},
		{rule + "        when: status == '403'", ":7: tools.t.replies.1.when: is not valid CEL", "(int, string)"},
		{rule + "        when: status", ":7: tools.t.replies.1.when: must give true or false", "compare it"},
		{rule + "        when: text.matches('(')", ":7: tools.t.replies.1.when: is not valid CEL", "matches"},
		{when + "        result: body.", ":8: tools.t.replies.1.result: is not valid CEL", variables},
		{when + "        retry_after: headers['wait']", ":8: tools.t.replies.1.retry_after: must give a number of seconds", "int(headers["},
		{when + "        retry_afer: '1'", ":8: tools.t.replies.1.retry_afer: is not a setting", "did you mean retry_after?"},
		{tool + "    replies:\n      - when: status == 403\n        outcome: retry", `:6: tools.t.replies.0.outcome: "retry" is not an outcome`, "use committed, failed"},
		{"tools:\n  t:\n    a2a: {url: 'https://agent.example'}\n    replies: [{when: 'true', outcome: failed}]", ":4: tools.t.replies: is for http and mcp tools", "remove it"},
		{probe + "      present: size(body.data)", ":6: tools.t.probe.present: must give true or false, or a list of matches", "compare it"},
		{probe + "      present: body.data.filter(r, r.ref == marker)", ":6: tools.t.probe.present: is not valid CEL", "provider_key"},
		{present + "      absent: '[]'", ":7: tools.t.probe.absent: must give true or false", "compare it"},
		{present + "      result: reply.id", ":7: tools.t.probe.result: is not valid CEL", variables},
		{tool + "    probe:\n      http: {url: 'https://pay.example/{id}'}\n      absent: status == 404", ":4: tools.t.probe.present: is missing", "such as body.data.filter"},
	} {
		_, err := config.Parse("semel.yaml", []byte(c.source), env)
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "semel.yaml"+c.start) || !strings.Contains(got, c.fix) {
			t.Errorf("%q\n got: %s\nwant: semel.yaml%s ... %s", c.source, got, c.start, c.fix)
		}
	}
}
