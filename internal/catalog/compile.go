package catalog

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/expr"
	"github.com/semel-dev/semel/internal/policy"
	"github.com/semel-dev/semel/schemas"
)

// Definition is a tool as a user wrote it. Run, Probe and Preview are set for Go functions.
type Definition struct {
	Name                string
	Spec                schemas.Tool
	Run, Probe, Preview tool.Caller
}

// Tool is a definition that is ready to be called.
type Tool struct {
	Spec                   schemas.Tool // with its defaults
	Action, Probe, Preview tool.Caller
	// Unavailable says why this process cannot make the tool's calls, if it cannot.
	Unavailable string
	// Target changes with the action's request, or a variable in it.
	Target int32

	// Endpoint is where calls go, without the credentials.
	Endpoint string
	// Credentials names the {tenant.NAME} in its requests. The first Signed are in the action's.
	Credentials []string
	Signed      int
	Pace        Pace
	// ProbeLag is set if the probe is a later version's, and needs longer than this one waited.
	ProbeLag time.Duration
	// Versions names the policy in force, if any guards this tool.
	Versions *schemas.Decision

	stored       string // its name in the database
	rules        [][]policy.Rule
	approvals    int32
	count        *expr.Program
	previewIsMCP bool
	undoArgs     *expr.Body
	secrets      []expr.Template
	plan         func(*tool.Call) (*schemas.PlannedRequest, error)
	schema       *jsonschema.Schema
	identity     identity
}

// SettingError says which setting of a tool is wrong.
type SettingError struct {
	Path []string
	Err  error
}

func (e *SettingError) Error() string { return strings.Join(e.Path, ".") + ": " + e.Err.Error() }
func (e *SettingError) Unwrap() error { return e.Err }

// at puts err under the setting that path names.
func at(err error, path ...string) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*SettingError](err); ok {
		return &SettingError{Path: slices.Concat(path, inner.Path), Err: inner.Err}
	}
	return &SettingError{Path: path, Err: err}
}

var toolName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,128}$`)

// Compile checks a definition. Its error is a *SettingError that starts at the tool's name.
func Compile(def Definition, host Host) (*Tool, error) {
	t, err := compileRules(def)
	if err == nil {
		err = t.compileCallers(host)
	}
	return t, at(err, def.Name)
}

// compileRules does the part that needs no variable, server or function.
func compileRules(def Definition) (*Tool, error) {
	if !toolName.MatchString(def.Name) {
		return nil, errors.New("a tool's name is 1 to 128 letters, digits, dots, dashes and underscores")
	}
	if def.Spec.A2A != nil {
		def.Spec = def.Spec.WithDefaults() // following a task cannot show absence, so it spares no approval
	}
	if (def.Probe != nil || def.Spec.A2A != nil) && def.Spec.Probe == nil {
		def.Spec.Probe = &schemas.Probe{}
	}
	if def.Preview != nil && def.Spec.Preview == nil {
		def.Spec.Preview = &schemas.Preview{}
	}
	t := &Tool{Spec: def.Spec.WithDefaults(), Action: def.Run, Probe: def.Probe, Preview: def.Preview, rules: make([][]policy.Rule, 2)}
	err := checkSettings(&t.Spec)
	if err != nil {
		return nil, err
	}
	// An MCP server checks its own arguments, and its schema may use what only it can read.
	if t.schema, err = compileSchema(t.Spec.Schema); err != nil && t.Spec.MCP == nil {
		return nil, at(err, "schema")
	}
	if t.identity, err = identityOf(&t.Spec); err != nil {
		return nil, err
	}
	if t.rules[0], err = CompilePolicy(t.Spec.Policy); err != nil {
		return nil, at(err, "policy")
	}
	if t.Pace, err = paceOf(&t.Spec); err != nil {
		return nil, at(err, "limits")
	}
	if t.undoArgs, err = parseUndo(t.Spec.Undo); err != nil {
		return nil, at(err, "undo")
	}
	return t, at(t.compileCount(), "preview")
}

func checkSettings(spec *schemas.Tool) error {
	switch {
	case !slices.Contains(repeatability, spec.Effect):
		return at(fmt.Errorf("%q is not an effect; use read, idempotent, keyed or unsafe", spec.Effect), "effect")
	case !slices.Contains([]schemas.Risk{schemas.Low, schemas.Business, schemas.Irreversible}, spec.Risk):
		return at(fmt.Errorf("%q is not a risk; use low, business or irreversible", spec.Risk), "risk")
	case spec.Approvals < 0 || spec.Approvals > 2:
		return at(errors.New("must be 1 or 2"), "approvals")
	case spec.Keep.Payloads > spec.Keep.Key:
		return at(errors.New("cannot be longer than keep.key"), "keep", "payloads")
	case spec.Keep.Sensitive > spec.Keep.Payloads:
		return at(errors.New("cannot be longer than keep.payloads"), "keep", "sensitive")
	case spec.Unique != nil && spec.Unique.Within > spec.Keep.Key:
		return at(errors.New("cannot be shorter than unique.within"), "keep", "key")
	case spec.Effect == schemas.Read && spec.Probe != nil && spec.A2A == nil:
		return at(errors.New("a read tool has no effect to look for; remove the probe"), "probe")
	case spec.Retry.Attempts < 1 || spec.Retry.Attempts > 1000:
		return at(errors.New("must be from 1 to 1000"), "retry", "attempts")
	}
	durations := map[string]time.Duration{
		"timeout": spec.Timeout, "window": spec.Window, "key_ttl": spec.KeyTTL,
		"retry.backoff": spec.Retry.Backoff, "probe.after": spec.LandingTime(), "approval_ttl": spec.ApprovalTTL,
		"keep.sensitive": spec.Keep.Sensitive, "keep.payloads": spec.Keep.Payloads, "keep.key": spec.Keep.Key,
	}
	if spec.Unique != nil {
		durations["unique.within"] = spec.Unique.Within
	}
	for name, d := range durations {
		if d < time.Millisecond || d > 10*365*24*time.Hour {
			return at(errors.New("must be from 1ms to ten years"), strings.Split(name, ".")...)
		}
	}
	return nil
}
