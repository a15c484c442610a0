package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/semel-dev/semel/dispatcher/httptool"
	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/expr"
	"github.com/semel-dev/semel/schemas"
)

// request is a parsed http section.
type request struct {
	method    string
	url       *expr.URL
	headers   map[string]expr.Template
	body      *expr.Body
	format    schemas.BodyFormat
	keyHeader string
	// argsInQuery is for a request that has no other place for the arguments, and no
	// query of its own that they could override.
	argsInQuery bool
}

var headerName = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")

func parseAction(spec *schemas.HTTP, effect schemas.Effect, env expr.Env) (*request, error) {
	r, err := parseRequest(spec, http.MethodPost, env)
	if err != nil {
		return nil, err
	}
	if r.body == nil && r.method != http.MethodGet && r.method != http.MethodHead && r.method != http.MethodDelete {
		if r.body, err = parseBody(nil, nil, nil); err != nil {
			return nil, err
		}
	}
	r.argsInQuery = r.body == nil && !slices.ContainsFunc(r.placeholders(), isArgument) && !strings.Contains(spec.URL, "?")
	// A Go proxy on the way would take the header as leave to re-send a request without a body.
	if effect != schemas.Read && (effect != schemas.Unsafe || r.body != nil || spec.KeyHeader != "") {
		r.keyHeader = http.CanonicalHeaderKey(cmp.Or(spec.KeyHeader, "Idempotency-Key"))
		if !headerName.MatchString(r.keyHeader) {
			return nil, at(errors.New("is not a header's name; write one such as Idempotency-Key"), "key_header")
		}
	}
	if own, ok := r.headers[r.keyHeader]; ok && !namesOneIntent(own.Placeholders()) {
		return nil, at(errors.New("would give several intents the same key; remove it, or use {provider_key}"), "headers", r.keyHeader)
	}
	return r, nil
}

func isArgument(p expr.Part) bool { return p.Path != nil }

// namesOneIntent takes an argument on trust: only its sender knows if it is a marker.
func namesOneIntent(parts []expr.Part) bool {
	has := func(name string) bool {
		return slices.ContainsFunc(parts, func(p expr.Part) bool { return p.Name == name })
	}
	return has("provider_key") || has("id") || has("key") && has("tenant") || slices.ContainsFunc(parts, isArgument)
}

func parseLookup(spec *schemas.HTTP, action *request, env expr.Env) (*request, error) {
	r, err := parseRequest(spec, http.MethodGet, env)
	switch {
	case err != nil:
		return nil, err
	case spec.KeyHeader != "":
		return nil, at(errors.New("has no meaning here; put {provider_key} in its url or headers"), "key_header")
	}
	if action != nil && action.url.Origin == r.url.Origin {
		for name, value := range action.headers {
			if _, own := r.headers[name]; !own && name != action.keyHeader && name != "Content-Type" {
				r.headers[name] = value
			}
		}
	}
	return r, nil
}

func parseRequest(spec *schemas.HTTP, method string, env expr.Env) (r *request, err error) {
	r = &request{
		method: strings.ToUpper(cmp.Or(spec.Method, method)), format: cmp.Or(spec.Format, schemas.FormatJSON),
		headers: map[string]expr.Template{},
	}
	if !slices.Contains([]string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"}, r.method) {
		return nil, at(fmt.Errorf("%q is not a method; use GET, HEAD, POST, PUT, PATCH or DELETE", spec.Method), "method")
	}
	if r.format != schemas.FormatJSON && r.format != schemas.FormatForm {
		return nil, at(fmt.Errorf("%q is not a format; use json or form", spec.Format), "format")
	}
	if r.url, err = expr.ParseURL(spec.URL, env); err != nil {
		return nil, at(err, "url")
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Headers)) {
		if err := r.addHeader(name, spec.Headers[name], env); err != nil {
			return nil, at(err, "headers", name)
		}
	}
	if spec.Body == nil || string(spec.Body) == "null" {
		return r, nil
	}
	r.body, err = parseBody(spec.Body, env, expr.RequestNames)
	return r, at(err, "body")
}

var wholeArgument = regexp.MustCompile(`^"\{args[^{}?]*\}"$`)

// parseBody takes a missing template for all the arguments.
func parseBody(source []byte, env expr.Env, names []string) (*expr.Body, error) {
	if source == nil {
		source = []byte(`"{args}"`)
	} else if source[0] == '"' && !wholeArgument.Match(source) {
		return nil, errors.New(`is text; write it as a mapping, such as {amount: "{args.amount}"}`)
	}
	body, err := expr.ParseBody(source, env, names)
	if bad, ok := errors.AsType[*expr.BodyError](err); ok {
		return nil, at(bad.Err, slices.Collect(bad.At.Tokens())...)
	}
	return body, err
}

func (r *request) addHeader(name, source string, env expr.Env) error {
	value, err := expr.Parse(source, env, expr.RequestNames...)
	name = http.CanonicalHeaderKey(name)
	_, repeated := r.headers[name]
	switch {
	case err != nil:
		return err
	case !headerName.MatchString(name):
		return errors.New("is not a header's name; remove spaces and special characters")
	case repeated:
		return errors.New("is given twice; remove one")
	case name == "Host" && len(value.Placeholders()) > 0:
		return errors.New("a placeholder cannot be part of the host; write it out")
	case slices.ContainsFunc(value, func(p expr.Part) bool { return !expr.HeaderSafe(p.Text) }):
		return errors.New("holds a line break or another control character; check the end of any variable in it")
	}
	r.headers[name] = value
	return nil
}

func (r *request) placeholders() []expr.Part {
	parts := r.url.Placeholders()
	for _, name := range slices.Sorted(maps.Keys(r.headers)) {
		parts = append(parts, r.headers[name].Placeholders()...)
	}
	if r.body != nil {
		parts = append(parts, r.body.Placeholders()...)
	}
	return parts
}

// parseEndpoint reads a URL and headers that do not depend on the intent.
func parseEndpoint(url string, headers map[string]string, env expr.Env, perTenant bool) (*request, error) {
	r, err := parseRequest(&schemas.HTTP{URL: url, Headers: headers}, http.MethodPost, env)
	if err != nil {
		return nil, err
	}
	refused := func(p expr.Part) bool { _, credential := p.Credential(); return !credential || !perTenant }
	if len(r.url.Placeholders()) == 0 && !slices.ContainsFunc(r.placeholders(), refused) {
		return r, nil
	} else if perTenant {
		return nil, at(errors.New("neither it nor a header can hold a placeholder here, only ${VARIABLES}, and {tenant.NAME} in a header"), "url")
	}
	return nil, at(errors.New("neither it nor a header can hold a placeholder here, only ${VARIABLES}"), "url")
}

func (r *request) fixedHeaders(call *tool.Call) (http.Header, error) {
	header := http.Header{}
	return header, r.renderHeaders(header, expr.NewScope(call))
}

// Secrets belong in variables, but one that was written into the file must not reach an agent either.
var secretInURL = regexp.MustCompile(`(?i)(://)[^/@]*(@)|([?&][\w.-]*(?:key|token|secret|password|sig|signature)=)[^&${][^&]*`)

func (r *request) plan(call *tool.Call) (*schemas.PlannedRequest, error) {
	scope := expr.NewScope(call)
	scope.Shown = true
	out, err := r.render(call, scope)
	if err != nil {
		return nil, err
	}
	planned := &schemas.PlannedRequest{Method: out.Method, URL: out.URL, Headers: map[string]string{}, Body: out.Body}
	if strings.ContainsAny(out.URL, "@?") {
		planned.URL = secretInURL.ReplaceAllString(out.URL, "${1}${3}***${2}")
	}
	for name := range out.Header {
		planned.Headers[name] = out.Header.Get(name)
		if own := r.headers[name]; len(own) == 1 && own[0].Name == "" && own[0].Shown == own[0].Text && name != "Content-Type" && name != "Accept" {
			planned.Headers[name] = "***"
		}
	}
	if r.format == schemas.FormatForm && out.Body != nil {
		planned.Body = strconv.AppendQuote(nil, string(out.Body)) // a form is ASCII
	}
	return planned, nil
}

func (r *request) render(call *tool.Call, scope *expr.Scope) (out httptool.Request, err error) {
	out.Method = r.method
	out.Header = http.Header{
		"User-Agent": {"semel"}, "Accept": {"application/json, */*;q=0.5"},
		"Semel-Intent-Id": {call.ID}, "Semel-Effect": {string(call.Effect)}, "Semel-Provider-Key": {call.ProviderKey},
	}
	if r.keyHeader != "" {
		out.Header[r.keyHeader] = []string{call.ProviderKey}
	}
	if out.URL, err = r.url.Render(scope); err != nil {
		return out, err
	}
	if r.argsInQuery {
		query, err := expr.Form([]byte(call.Args))
		if err != nil {
			return out, err
		}
		if len(query) > 0 {
			out.URL += "?" + string(query)
		}
	}
	if r.body != nil {
		out.Header["Content-Type"] = []string{"application/json"}
		if out.Body, err = r.body.JSON(scope); err == nil && r.format == schemas.FormatForm {
			out.Header["Content-Type"] = []string{"application/x-www-form-urlencoded"}
			out.Body, err = expr.Form(out.Body)
		}
		if err != nil {
			return out, err
		}
	}
	return out, r.renderHeaders(out.Header, scope)
}

func (r *request) renderHeaders(into http.Header, scope *expr.Scope) error {
	for name, template := range r.headers {
		value, err := template.Header(scope)
		if err != nil {
			return err
		}
		if value != "" {
			into[name] = []string{value}
		}
	}
	return nil
}
