package expr

import (
	"encoding/json"
	"net/url"
	"path"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/semel-dev/semel/dispatcher/tool"
)

// scopeWith gives args.v a value. Only UTF-8 gets past the doors.
func scopeWith(t *testing.T, value string) *Scope {
	if !utf8.ValidString(value) {
		t.Skip()
	}
	args, _ := json.Marshal(map[string]string{"v": value})
	return NewScope(&tool.Call{ID: "id", Key: value, Tenant: "tenant", Tool: "tool", ProviderKey: "pk", Args: args})
}

func secret(string) (string, bool) { return "hunter2{args.v}", true }

func FuzzATemplateKeepsTextVariablesAndValuesApart(f *testing.F) {
	for _, source := range []string{"a{args.v}b", "{{x}}", "$${args.v}", "${A}{ key }", "{args.w?}", "{", "{tenant.A}", "$${{", "{args..v}"} {
		f.Add(source, "{id} ${A}\r\n")
	}
	f.Fuzz(func(t *testing.T, source, value string) {
		scope := scopeWith(t, value)
		literal, err := Parse("{args.v}"+strings.NewReplacer("{", "{{", "}", "}}", "$", "").Replace(source), nil)
		if err != nil {
			t.Fatal(err)
		} else if text, err := literal.Text(scope); err != nil || text != value+strings.ReplaceAll(source, "$", "") {
			t.Fatalf("with its braces doubled it gives %q, %v", text, err)
		}

		template, err := Parse(source, secret, RequestNames...)
		if err != nil {
			return
		}
		if header, err := template.Header(scope); err == nil && HeaderSafe(source) && !HeaderSafe(header) {
			t.Fatalf("a value broke the header: %q", header)
		}
		scope.Shown = true
		if shown, _ := template.Text(scope); strings.Contains(shown, "hunter2{") && !strings.Contains(source+value, "hunter") {
			t.Fatalf("a variable shows in %q", shown)
		}
	})
}

// Nothing here is fetched.
func FuzzAValueStaysInItsPlaceInAURL(f *testing.F) {
	for _, source := range []string{"/i/{args.v}/r", "/{args.v}{key}?q={args.v}&r=1", "?{args.v?}", "/a%20b/{args.v}.json", ":8080/{args.v}", "{args.v}"} {
		for _, value := range []string{"a/b?c#d e%2F&f=g", "..", "@other.example", ""} {
			f.Add("https://pay.example"+source, value)
		}
	}
	f.Fuzz(func(t *testing.T, source, value string) {
		template, err := ParseURL(source, nil)
		if err != nil {
			return
		}
		plain, plainErr := template.Render(scopeWith(t, "x"))
		rendered, err := template.Render(scopeWith(t, value))
		if err != nil || plainErr != nil {
			return
		}
		want, plainErr := url.Parse(plain)
		got, err := url.Parse(rendered)
		if err != nil || plainErr != nil {
			t.Fatalf("%q or %q is no URL", plain, rendered)
		}
		shape := func(u *url.URL) []int {
			return []int{strings.Count(u.EscapedPath(), "/"), strings.Count(path.Clean(u.EscapedPath()), "/"), strings.Count(u.RawQuery, "&"), strings.Count(u.RawQuery, "="), len(u.Fragment)}
		}
		if got.Scheme+"://"+strings.ToLower(got.Host) != template.Origin || !reflect.DeepEqual(shape(got), shape(want)) {
			t.Fatalf("%q has not the shape of %q", rendered, plain)
		}
	})
}

func decoded(t *testing.T, raw []byte) (value any) {
	if value = LazyJSON(raw)(); !json.Valid(raw) {
		t.Fatalf("%q is not JSON", raw)
	}
	return value
}

func FuzzABodyIsJSONAndAFormKeepsEveryValue(f *testing.F) {
	for _, source := range []string{`{"a":"{args.v}","b":[1.10,"x{args.v}",null,{}]}`, `{"a":"{args.w?}","b":"{args}"}`, `"{args.w?}"`, `{"a":{"b]":1}}`, `[`, `{"":{"":1}}`} {
		f.Add([]byte(source), `"},&a=[\`)
	}
	f.Fuzz(func(t *testing.T, source []byte, value string) {
		scope := scopeWith(t, value)
		fixed, _ := ParseBody([]byte(`{"a":{"b":["<{args.v}>"]},"c":"{args.v}"}`), nil, nil)
		rendered, _ := fixed.JSON(scope)
		form, _ := Form(rendered)
		if got, _ := url.ParseQuery(string(form)); !reflect.DeepEqual(got, url.Values{"a[b][0]": {"<" + value + ">"}, "c": {value}}) {
			t.Fatalf("the form reads as %q", got)
		}

		body, err := ParseBody(source, nil, RequestNames)
		if err != nil || !json.Valid(source) {
			return
		}
		if rendered, err = body.JSON(scope); err != nil || rendered == nil {
			return
		}
		got := decoded(t, rendered)
		if braces := strings.Contains(string(source), `"`) && strings.ContainsAny(strings.Trim(string(source), "{}"), `{}\`); !braces && !reflect.DeepEqual(got, decoded(t, source)) {
			t.Fatalf("a body without placeholders became %s", rendered)
		}
		if form, err := Form(rendered); err == nil {
			if _, err := url.ParseQuery(string(form)); err != nil {
				t.Fatal(err)
			}
		}
	})
}
