package catalog

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"

	"github.com/semel-dev/semel/dispatcher/a2atool"
	"github.com/semel-dev/semel/dispatcher/httptool"
	"github.com/semel-dev/semel/dispatcher/mcptool"
	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/expr"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/schemas"
)

// Host is what a process brings to a stored definition.
type Host struct {
	Env     expr.Env
	Servers map[string]*Server
}

// compileCallers sets the callers and Target. A Go function's are set already.
func (t *Tool) compileCallers(host Host) (err error) {
	spec := &t.Spec
	switch given := []bool{t.Action != nil, spec.HTTP != nil, spec.MCP != nil, spec.A2A != nil}; len(slices.DeleteFunc(given, func(b bool) bool { return !b })) {
	case 0:
		return at(errors.New("is missing; give the tool an http, mcp or a2a section"), "http")
	case 1:
	default:
		return errors.New("has more than one of http, mcp, a2a and a function; keep one")
	}

	var (
		target  []string
		request *request
	)
	env := host.Env
	host.Env = func(name string) (string, bool) {
		value, ok := env(name)
		target = append(target, name+"="+value)
		t.hides(name, expr.Template{{Text: value}})
		return value, ok
	}
	switch {
	case spec.HTTP != nil:
		if request, err = parseAction(spec.HTTP, spec.Effect, host.Env); err != nil {
			return at(err, "http")
		}
		t.Action, target = t.sends(request, rules.ActionOutcome), append(target, fmt.Sprintf("%q", *spec.HTTP))
		t.plan, t.Endpoint = request.plan, request.url.Origin
	case spec.MCP != nil:
		call, err := parseMCP(spec.MCP, "", host)
		if err != nil {
			return at(err, "mcp")
		}
		t.Action, target = withFinalErrors(t.calls(call), spec), append(target, call.server.target, spec.MCP.Tool, string(spec.MCP.Args))
		t.plan, t.Endpoint = call.plan, fmt.Sprintf("%q %q", call.server.Command, call.server.URL)
	case spec.A2A != nil:
		if err := t.compileAgent(host); err != nil {
			return at(err, "a2a")
		}
		target = append(target, fmt.Sprintf("%q", *spec.A2A))
	}
	// Four bytes notice a change, and say too little to recover a secret from.
	slices.Sort(target)
	digest := sha256.Sum256(fmt.Appendf(nil, "%q", target))
	t.Target, t.Signed = int32(binary.BigEndian.Uint32(digest[:])), len(t.Credentials)

	if t.Action, err = withReplyRules(t.Action, spec); err != nil {
		return at(err, "replies")
	}
	return cmp.Or(at(t.compileProbe(request, host), "probe"), at(t.compilePreview(request, host), "preview"))
}

func (t *Tool) sends(r *request, classify func(status int) tool.Outcome) tool.Caller {
	t.uses(r.placeholders())
	for name, value := range r.headers {
		t.hides(name, value)
	}
	return httptool.Caller{Render: func(call *tool.Call) (httptool.Request, error) { return r.render(call, expr.NewScope(call)) }, Classify: classify}
}

func (t *Tool) calls(c *mcpCall) tool.Caller {
	t.uses(c.args.Placeholders())
	t.hidesServer(c.server)
	return mcptool.Caller{Server: c.server.Server, Tool: c.spec.Tool, Classify: rules.ActionOutcome,
		Render: func(call *tool.Call) ([]byte, error) { return c.render(call, expr.NewScope(call)) }}
}

func (t *Tool) compileAgent(host Host) error {
	r, err := parseEndpoint(t.Spec.A2A.URL, t.Spec.A2A.Headers, host.Env, true)
	if err != nil {
		return err
	}
	t.sends(r, nil)
	agent := &a2atool.Agent{Header: r.fixedHeaders, Classify: rules.ActionOutcome}
	base, _ := r.url.Render(nil) // it has no placeholder, and has been parsed
	agent.URL, _ = url.Parse(base)
	t.Action, t.Probe, t.Endpoint = withFinalErrors(agent, &t.Spec), withFinalErrors(agent.Probe(), &t.Spec), base
	t.plan = func(call *tool.Call) (*schemas.PlannedRequest, error) {
		_, err := a2atool.Message(call.Args)
		return &schemas.PlannedRequest{Body: call.Args}, err
	}
	return nil
}

// compileLookup makes the caller of a probe or a preview.
func (t *Tool) compileLookup(web *schemas.HTTP, mcp *schemas.MCP, action *request, host Host, classify func(int) tool.Outcome) (tool.Caller, []expr.Part, error) {
	switch {
	case web != nil && mcp != nil:
		return nil, nil, errors.New("has both http and mcp; keep one")
	case web != nil:
		r, err := parseLookup(web, action, host.Env)
		if err != nil {
			return nil, nil, at(err, "http")
		}
		return t.sends(r, classify), r.placeholders(), nil
	case mcp != nil:
		call, err := parseMCP(mcp, cmp.Or(t.Spec.MCP, &schemas.MCP{}).Server, host)
		if err != nil {
			return nil, nil, at(err, "mcp")
		}
		return t.calls(call), call.args.Placeholders(), nil
	}
	return nil, nil, at(errors.New("is missing; add an http or mcp section"), "http")
}

var markerInCEL = regexp.MustCompile(`(^|[^.\w])(provider_key|id|args)\b`)

func (t *Tool) compileProbe(action *request, host Host) (err error) {
	spec := t.Spec.Probe
	var marker []expr.Part
	switch {
	case spec == nil:
		return nil
	case t.Probe != nil && (spec.HTTP != nil || spec.MCP != nil || cmp.Or(spec.Present, spec.Absent, spec.Result) != ""):
		return errors.New("takes only after here: a probe function, or an agent's task, is the lookup")
	case t.Probe != nil:
		return nil
	}
	if t.Probe, marker, err = t.compileLookup(spec.HTTP, spec.MCP, action, host, rules.ProbeOutcome); err != nil {
		return err
	}
	if t.Probe, err = withVerdicts(t.Probe, spec); err != nil || namesOneIntent(marker) || markerInCEL.MatchString(spec.Present) {
		return err
	}
	const problem = "would give the same answer for several intents; "
	if spec.Present != "" {
		return at(errors.New(problem+"compare something with provider_key"), "present")
	}
	return at(errors.New(problem+"add a marker such as {provider_key}"), "http", "url")
}
