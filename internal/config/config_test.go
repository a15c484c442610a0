package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/config"
	. "github.com/semel-dev/semel/internal/testenv"
)

func variables(pairs map[string]string) func(string) (string, bool) {
	return func(name string) (string, bool) {
		value, ok := pairs[name]
		return value, ok
	}
}

var env = variables(map[string]string{"PAY_TOKEN": "hunter2", "EMPTY": "", "LINE": "hunter2\n"})

func TestAnErrorNamesTheLineTheSettingAndTheFix(t *testing.T) {
	const start = "tools:\n  refund:\n"
	const http = start + "    http:\n      url: https://pay.example/refunds\n"
	for source, want := range map[string]string{
		"":                          ":1: tools: is missing or empty",
		"- a":                       ":1: the file must be an object",
		"tool: {}":                  ":1: tool: is not a setting; did you mean tools?",
		"lease: 15\n" + http:        ":1: lease: must be a duration with a unit",
		"lease: 1ms\n" + http:       ":1: lease: must be from 100ms",
		start + "    efect: keyed":  ":3: tools.refund.efect: is not a setting; did you mean effect?",
		start + "    effect: keyed": ":2: tools.refund.http: is missing",
		start + "\teffect: keyed":   ":3: not valid YAML",
		http + "    colour: red":    ":5: tools.refund.colour: is not a setting here; use one of description, effect",
		http + "    effect: safe":   `:5: tools.refund.effect: "safe" is not an effect; use read`,
		http + "    timeout: 0s":    ":5: tools.refund.timeout: must be more than zero",
		http + "    sensitive: ['cards[].number']":                        ":5: tools.refund.sensitive: \"cards[].number\" is not an argument's path",
		http + "    limits: {rate: 10}":                                   ":5: tools.refund.limits.rate: \"10\" is not a rate",
		http + "    approvals: 3":                                         ":5: tools.refund.approvals: must be 1 or 2",
		http + "    undo: {tool: reverse}":                                ":5: tools.refund.undo.tool: there is no tool named",
		http + "    keep: {payloads: 30d, key: 1d}":                       ":5: tools.refund.keep.payloads: cannot be longer than keep.key",
		http + "    preview: {max: 5, http: {url: 'https://a.example'}}":  ":5: tools.refund.preview.count: is missing",
		http + "policy:\n  - {when: caller.subjet == 'x', then: deny}":    ":6: policy.0.when: is not valid CEL",
		http + "policy:\n  - {then: allow}\n  - {when: undo, then: deny}": ":7: policy.1: can never decide",
		http + "    window: 1w":                                           ":5: tools.refund.window: must be a duration with a unit, such as 500ms, 30s, 5m, 12h or 30d",
		http + "    retry: {attempts: 0}":                                 ":5: tools.refund.retry.attempts: must be more than zero",
		http + "    retry:\n      attemps: 2":                             ":6: tools.refund.retry.attemps: is not a setting; did you mean attempts?",
		http + "    retry: {attempts: many}":                              ":5: tools.refund.retry.attempts: must be a whole number",
		http + "    ignore: reason":                                       ":5: tools.refund.ignore: must be a list",
		http + "    ignore: [args.reason]":                                ":5: tools.refund.ignore: fields are named without the prefix; write reason",
		http + "    unique: {within: 1h}":                                 ":5: tools.refund.unique.fields: is empty",
		http + "    lock: invoice:{invoice}":                              ":5: tools.refund.lock: {invoice} is not a placeholder; use {args.NAME}",
		http + "    lock: {args.invoice}":                                 `:5: tools.refund.lock: a placeholder here needs quotes: "{args.invoice}"`,
		http + "    schema: {type: integr}":                               ":5: tools.refund.schema: is not a valid JSON Schema",
		http + "    probe: {after: 1s}":                                   ":5: tools.refund.probe.http: is missing",
		http + "    probe:":                                               ":5: tools.refund.probe: has no value",
		http + "    effect:":                                              ":5: tools.refund.effect: has no value",
		http + "    http: {url: x}":                                       ":5: not valid YAML: mapping key \"http\" already defined",
		http + "---\ntools: {}":                                           ":6: a second document",
		http + "      method: SEND":                                       `:5: tools.refund.http.method: "SEND" is not a method`,
		http + "      headers: {A: '${UNSET}'}":                           ":5: tools.refund.http.headers.A: the variable UNSET is not set",
		http + "      headers: {A: '${EMPTY}'}":                           ":5: tools.refund.http.headers.A: the variable EMPTY is not set",
		http + "      headers: {A: '${LINE}'}":                            ":5: tools.refund.http.headers.A: holds a line break",
		http + "      headers: {Host: '{args.h}'}":                        ":5: tools.refund.http.headers.Host: a placeholder cannot be part of the host",

		http + "      headers: {idempotency-key: '{tenant}'}":                              ":5: tools.refund.http.headers.Idempotency-Key: would give several intents the same key",
		http + "      body:\n        a: 1\n        b: {args.b}":                            `:7: tools.refund.http.body.b: a placeholder here needs quotes: "{args.b}"`,
		http + "      body: '{\"a\": 1}'":                                                  ":5: tools.refund.http.body: is text; write it as a mapping",
		http + "    probe: {http: {url: 'https://pay.example/{key}'}}":                     ":5: tools.refund.probe.http.url: would give the same answer for several intents",
		http + "    probe: {http: {url: 'https://pay.example/all'}, present: body.id > 0}": ":5: tools.refund.probe.present: would give the same answer",
		start + "    http: {url: 'https://{args.shop}.example/'}":                          ":3: tools.refund.http.url: a placeholder cannot be part of the host",
		start + "    http: {url: 'https://pay.example{args.path}'}":                        ":3: tools.refund.http.url: a placeholder cannot be part of the host",
		start + "    http: {url: '{args.url}'}":                                            ":3: tools.refund.http.url: must start with https://",
		start + "    http: {url: 'https://pay.example/a b/{args.id}'}":                     ":3: tools.refund.http.url: is not a valid URL",
		start + "    http: {url: 'https://pay.example/{args.id'}":                          ":3: tools.refund.http.url: a \"{\" has no partner",
		"tools:\n  my tool: {http: {url: 'https://pay.example'}}":                          ":2: tools.my tool: a tool's name is",
		"# caf\xe9\n" + http: ":1: this is not UTF-8",
	} {
		for _, newline := range []string{"\n", "\r\n"} {
			_, err := config.Parse("semel.yaml", []byte(strings.ReplaceAll(source, "\n", newline)), env)
			if got := fmt.Sprint(err); !strings.HasPrefix(got, "semel.yaml"+want) || strings.Contains(got, "hunter2") {
				t.Errorf("%q\n got: %s\nwant: semel.yaml%s", source, got, want)
			}
		}
	}
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	clean := string(Must(os.ReadFile("../../examples/semel.yaml"))(t))
	load := func(content string) *config.File {
		path := filepath.Join(t.TempDir(), "semel.yaml")
		Equal(t, "write", os.WriteFile(path, []byte(content), 0o600), nil)
		return Must(config.Load(path, env))(t)
	}
	for name, saved := range map[string]string{
		"byte-order mark":  "\ufeff" + clean,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":           Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean))(t),
		"trailing spaces":  strings.ReplaceAll(clean, "\n", "  \n"),
		"blank lines":      strings.ReplaceAll(clean, "\n", "\n\n"),
		"document markers": "%YAML 1.2\n---\n" + clean + "...\n",
		"no last newline":  strings.TrimSpace(clean),
	} {
		if got, want := load(saved), load(clean); !reflect.DeepEqual(got.Tools, want.Tools) || got.Settings != want.Settings {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestValuesAreEscapedForThePlaceTheyGo(t *testing.T) {
	provider := NewProvider(t, Succeed)
	const refused = "refused"
	for _, c := range []struct{ http, args, want string }{
		{`url: "${P}/i/{args.id}/r"`, `{"id":"a/b?c#d e%2F:é"}`, `POST /i/a%2Fb%3Fc%23d%20e%252F%3A%C3%A9/r {"id":"a/b?c#d e%2F:é"}`},
		{`url: "${P}/{args.id}", method: delete`, `{"id":"@other.example"}`, `DELETE /%40other.example `},
		{`url: "${P}/{args.a.0}/{key}", method: GET`, `{"a":[9007199254740993]}`, `GET /9007199254740993/k ` + ""},
		{`url: "${P}/i/{args.id}"`, `{"id":".."}`, refused},
		{`url: "${P}/i/{args.id}"`, `{"id":"../../admin"}`, refused},
		{`url: "${P}/i/{args.id}"`, `{"id":""}`, refused},
		{`url: "${P}/i/{args.id}"`, `{"id":"./"}`, refused},
		{`url: "${P}/things", method: DELETE`, `{"id":7,"q":"a&b"}`, `DELETE /things?id=7&q=a%26b `},
		{`url: "${P}/i/{args.id}"`, `{"id":{"a":1}}`, refused},
		{`url: "${P}?q={args.q}&o={args.o?}", method: GET`, `{"q":"a&b=c+d"}`, `GET /?q=a%26b%3Dc%2Bd&o= `},
		{`url: "${P}", method: GET, headers: {X-Note: "re: {args.n}"}`, `{"n":"${P} {id}"}`, `GET / re: ${P} {id}`},
		{`url: "${P}", method: GET, headers: {X-Note: 2024-06-20}`, `{}`, `GET / 2024-06-20`},
		{`url: "${P}", method: GET, headers: {X-Note: 1.10}`, `{}`, `GET / 1.10`},
		{`url: "${P}", headers: {X-Note: "{args.n}"}`, `{"n":"a\r\nX-Admin: 1"}`, refused},
		{`url: "${P}", body: {a: "{args.a}", b: "$${args.b} {{x}} ${V}", c: ["{args.c?}", true], d: "{args.d?}"}`, `{"a":1.10,"b":"\",\"x\":\""}`,
			`POST / {"a":1.10,"b":"$\",\"x\":\" {x} {args.a}","c":[true]}`},
		{`url: "${P}", body: {rate: 1.10, zip: 01234, big: 123456789012345678901234567890, on: yes}`, `{}`,
			`POST / {"rate":1.10,"zip":"01234","big":123456789012345678901234567890,"on":"yes"}`},
		{`url: "${P}", body: {a: &a {x: 1, y: null}, b: {x: 2, <<: *a}, c: !!str 3}`, `{}`, `POST / {"a":{"x":1,"y":null},"b":{"x":2,"y":null},"c":"3"}`},
		{`url: "${P}", body: {a: "{args.missing}"}`, `{}`, refused},
		{`url: "${P}", format: form`, `{"a":"x&y=z","m":{"k":[1,true]},"n":null}`, `POST / a=x%26y%3Dz&m%5Bk%5D%5B0%5D=1&m%5Bk%5D%5B1%5D=true&n=`},
		{`url: "${P}", format: form, body: {m: "{args.m}"}`, `{"m":{"a][b":1}}`, refused},
	} {
		env := variables(map[string]string{"P": provider.URL, "V": "{args.a}"})
		file := Must(config.Parse("semel.yaml", []byte("tools: {t: {http: {"+c.http+"}}}"), env))(t)
		before := provider.Count()
		reply := Must(catalog.Compile(catalog.Definition{Name: "t", Spec: file.Tools["t"]}, catalog.Host{Env: env}))(t).Action.Call(t.Context(), tool.Call{Key: "k", Args: []byte(c.args)})
		got := refused
		if sent := provider.Requests()[before:]; len(sent) > 0 || reply.Outcome != tool.Invalid {
			got = sent[0].Method + " " + sent[0].URI + " " + sent[0].Header.Get("X-Note") + sent[0].Body
		}
		if got != c.want {
			t.Errorf("%s with %s\n got: %s\nwant: %s", c.http, c.args, got, c.want)
		}
	}
}

func TestAProbeGetsTheToolsHeadersOnlyOnTheSameHost(t *testing.T) {
	same, other := NewProvider(t, Succeed), NewProvider(t, Succeed)
	for provider, want := range map[*Provider]string{same: "Bearer hunter2", other: ""} {
		source := fmt.Sprintf(`tools: {t: {http: {url: %q, headers: {Authorization: "Bearer ${PAY_TOKEN}"}}, probe: {http: {url: "%s/{provider_key}"}}}}`, same.URL, provider.URL)
		file := Must(config.Parse("semel.yaml", []byte(source), env))(t)
		Must(catalog.Compile(catalog.Definition{Name: "t", Spec: file.Tools["t"]}, catalog.Host{Env: env}))(t).Probe.Call(t.Context(), tool.Call{ProviderKey: "p"})
		sent := provider.Requests()[0]
		Equal(t, "request", sent.Method+sent.URI+sent.Header.Get("Authorization"), "GET/p"+want)
	}
}
