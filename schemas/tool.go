package schemas

import (
	"cmp"
	"encoding/json"
	"time"
)

// Effect says what a repeated call does.
type Effect string

// The effect classes.
const (
	Read       Effect = "read"       // nothing
	Idempotent Effect = "idempotent" // no harm, by construction
	Keyed      Effect = "keyed"      // the provider absorbs it, within KeyTTL
	Unsafe     Effect = "unsafe"     // a second effect
)

// Risk says what a mistake costs.
type Risk string

// The risk levels.
const (
	Low          Risk = "low"
	Business     Risk = "business"
	Irreversible Risk = "irreversible"
)

// Tool defines a tool. Every zero field has a default; see WithDefaults.
// Fields that name arguments take dotted paths, such as "customer.id".
type Tool struct {
	Description string          `json:"description,omitempty"`
	Effect      Effect          `json:"effect,omitempty"`
	Risk        Risk            `json:"risk,omitempty"`
	Schema      json.RawMessage `json:"schema,omitempty"` // JSON Schema of the arguments

	Timeout time.Duration `json:"timeout,omitzero"` // of one call
	Window  time.Duration `json:"window,omitzero"`  // no send starts later than this
	KeyTTL  time.Duration `json:"key_ttl,omitzero"` // how long a keyed provider remembers a key
	Retry   Retry         `json:"retry,omitzero"`

	Lock       string   `json:"lock,omitempty"`       // template of the lock's name
	Ignore     []string `json:"ignore,omitempty"`     // arguments left out of equality
	Timestamps []string `json:"timestamps,omitempty"` // arguments compared as instants
	Unique     *Unique  `json:"unique,omitzero"`

	// A tool has one of these, unless it is a Go function.
	HTTP *HTTP `json:"http,omitzero"`
	MCP  *MCP  `json:"mcp,omitzero"`
	A2A  *A2A  `json:"a2a,omitzero"`

	Replies []ReplyRule `json:"replies,omitempty"` // the first that matches decides
	// ErrorsFinal says that an MCP error or a failed A2A task needs no further look.
	ErrorsFinal bool   `json:"errors_final,omitzero"`
	Probe       *Probe `json:"probe,omitzero"`

	// These guard every attempt, as the tool's newest version has them.
	Policy      []PolicyRule  `json:"policy,omitempty"`
	Approvals   int32         `json:"approvals,omitzero"` // people who must approve every call: 1 or 2
	ApprovalTTL time.Duration `json:"approval_ttl,omitzero"`
	Preview     *Preview      `json:"preview,omitzero"`
	Limits      Limits        `json:"limits,omitzero"`
	Undo        *Undo         `json:"undo,omitzero"`

	Sensitive []string `json:"sensitive,omitempty"` // arguments that only the call may see
	Keep      Keep     `json:"keep,omitzero"`
}

// Preview asks the provider what a call would do, without doing it.
type Preview struct {
	HTTP *HTTP `json:"http,omitzero"`
	MCP  *MCP  `json:"mcp,omitzero"`
	// Count is CEL over the reply: how many things the call would affect.
	Count string `json:"count,omitempty"`
	// Max caps that count, and Exact demands that the caller states it.
	Max   *int64 `json:"max,omitzero"`
	Exact bool   `json:"exact,omitzero"`
}

// Undo names the tool that compensates a committed call.
type Undo struct {
	Tool string `json:"tool"`
	// Args is a template, like an HTTP body, that may also use {result.NAME}. By default they are the call's own.
	Args json.RawMessage `json:"args,omitempty"`
}

// Keep says how long each part of an intent stays once it is final.
type Keep struct {
	Sensitive time.Duration `json:"sensitive,omitzero"`
	Payloads  time.Duration `json:"payloads,omitzero"` // arguments, result and timeline
	Key       time.Duration `json:"key,omitzero"`      // key, fingerprint and state
}

// ReplyRule says what a kind of reply means. When, Result and RetryAfter are CEL.
type ReplyRule struct {
	When       string `json:"when"`
	Outcome    string `json:"outcome"` // committed, failed, partial, throttled, in_doubt or unknown
	Result     string `json:"result,omitempty"`
	RetryAfter string `json:"retry_after,omitempty"` // in seconds
}

// MCP names a tool of an MCP server.
type MCP struct {
	Server string          `json:"server,omitempty"`
	Tool   string          `json:"tool"`
	Args   json.RawMessage `json:"args,omitempty"` // a template, like an HTTP body
	// KeyArgument is the argument in which the tool takes an idempotency key.
	KeyArgument string `json:"key_argument,omitempty"`
	// These are the server's own, and are passed on by the gateway.
	OutputSchema json.RawMessage `json:"output_schema,omitempty"`
	Title        string          `json:"title,omitempty"`
	Annotations  json.RawMessage `json:"annotations,omitempty"`
}

// MCPServer is an MCP server whose tools are all imported. It has a Command or a URL.
type MCPServer struct {
	Command []string          `json:"command,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	URL     string            `json:"url,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	// Trusted lets the server's annotations make a tool read or idempotent.
	Trusted bool            `json:"trusted,omitzero"`
	Prefix  string          `json:"prefix,omitempty"`
	Tools   map[string]Tool `json:"tools,omitempty"` // overrides, by the server's names
}

// A2A is an agent, whose card lies under URL.
type A2A struct {
	URL     string            `json:"url"`
	Headers map[string]string `json:"headers,omitempty"`
}

// Retry bounds the attempts of one intent.
type Retry struct {
	Attempts int32         `json:"attempts,omitzero"`
	Backoff  time.Duration `json:"backoff,omitzero"` // doubles after each attempt
}

// Unique catches one action that arrives under two keys.
type Unique struct {
	Fields []string      `json:"fields"`
	Within time.Duration `json:"within,omitzero"` // counted from when the first one settled
}

// HTTP describes a request as templates.
type HTTP struct {
	Method    string            `json:"method,omitempty"`
	URL       string            `json:"url"`
	Headers   map[string]string `json:"headers,omitempty"`
	Body      json.RawMessage   `json:"body,omitempty"`
	Format    BodyFormat        `json:"format,omitempty"`
	KeyHeader string            `json:"key_header,omitempty"`
}

// BodyFormat is how an HTTP body is written.
type BodyFormat string

// The formats of an HTTP body.
const (
	FormatJSON BodyFormat = "json"
	FormatForm BodyFormat = "form"
)

// Probe asks the provider whether an intent in doubt took effect.
type Probe struct {
	// After is how long past an attempt's deadline its call could still land.
	After time.Duration `json:"after,omitzero"`
	// RetryAbsent lets an irreversible tool retry without a person.
	RetryAbsent bool  `json:"retry_absent,omitzero"`
	HTTP        *HTTP `json:"http,omitzero"`
	MCP         *MCP  `json:"mcp,omitzero"`

	// Present, Absent and Result are CEL. Present gives a boolean, or the list of matches.
	Present string `json:"present,omitempty"`
	Absent  string `json:"absent,omitempty"`
	Result  string `json:"result,omitempty"`
}

const defaultProbeAfter = 30 * time.Second

// WithDefaults returns t with every unset field at its default.
func (t Tool) WithDefaults() Tool {
	const day = 24 * time.Hour
	t.Effect = cmp.Or(t.Effect, Unsafe)
	t.Risk = cmp.Or(t.Risk, Business)
	t.Timeout = cmp.Or(t.Timeout, 30*time.Second)
	t.Window = cmp.Or(t.Window, day)
	t.KeyTTL = cmp.Or(t.KeyTTL, day)
	t.Retry.Attempts = cmp.Or(t.Retry.Attempts, 3)
	t.Retry.Backoff = cmp.Or(t.Retry.Backoff, time.Second)
	t.ApprovalTTL = cmp.Or(t.ApprovalTTL, 8*time.Hour)
	if t.Risk == Irreversible && t.Probe == nil {
		t.Approvals = cmp.Or(t.Approvals, 1)
	}
	keyDefault := 400 * day
	if t.Unique != nil {
		t.Unique = &Unique{Fields: t.Unique.Fields, Within: cmp.Or(t.Unique.Within, day)}
		keyDefault = max(keyDefault, t.Unique.Within)
	}
	byRisk := map[Risk]time.Duration{Low: day, Business: 30 * day, Irreversible: 90 * day}[t.Risk]
	t.Keep.Key = cmp.Or(t.Keep.Key, max(keyDefault, t.Keep.Payloads))
	t.Keep.Payloads = cmp.Or(t.Keep.Payloads, min(byRisk, t.Keep.Key))
	t.Keep.Sensitive = cmp.Or(t.Keep.Sensitive, min(time.Hour, t.Keep.Payloads))
	if t.Probe != nil {
		probe := *t.Probe
		probe.After = t.LandingTime()
		t.Probe = &probe
	}
	return t
}

// LandingTime is how long past its deadline an unanswered call may still act.
func (t *Tool) LandingTime() time.Duration {
	if t.Probe == nil {
		return defaultProbeAfter
	}
	return cmp.Or(t.Probe.After, defaultProbeAfter)
}

// Protocol is how a tool is reached.
type Protocol string

// The protocols.
const (
	ProtocolHTTP Protocol = "http"
	ProtocolMCP  Protocol = "mcp"
	ProtocolA2A  Protocol = "a2a"
	ProtocolGo   Protocol = "go"
)

// Protocol says how the tool is reached.
func (t *Tool) Protocol() Protocol {
	switch {
	case t.HTTP != nil:
		return ProtocolHTTP
	case t.MCP != nil:
		return ProtocolMCP
	case t.A2A != nil:
		return ProtocolA2A
	default:
		return ProtocolGo
	}
}

// ToolInfo is what callers may know of a tool.
type ToolInfo struct {
	Name         string          `json:"name"`
	Description  string          `json:"description,omitempty"`
	Effect       Effect          `json:"effect" enum:"read,idempotent,keyed,unsafe"`
	Risk         Risk            `json:"risk" enum:"low,business,irreversible"`
	Schema       json.RawMessage `json:"schema" doc:"JSON Schema of the arguments."`
	Protocol     Protocol        `json:"protocol" enum:"http,mcp,a2a,go"`
	OutputSchema json.RawMessage `json:"output_schema,omitzero" required:"false" doc:"Of an MCP tool's structured content."`
	Title        string          `json:"title,omitempty"`
	Annotations  json.RawMessage `json:"annotations,omitzero" required:"false" doc:"An MCP server's own hints."`
	Approvals    int32           `json:"approvals,omitzero" required:"false" doc:"How many people must approve every call. The policy may ask for more."`
	Counts       bool            `json:"counts,omitzero" required:"false" doc:"Its preview counts, so a request may carry expect_count."`
	Exact        bool            `json:"exact,omitzero" required:"false" doc:"A request must carry expect_count."`
	Undo         string          `json:"undo,omitempty" doc:"The tool that compensates it."`
	Holds        []Hold          `json:"holds,omitempty" doc:"Pauses and outages that keep its intents waiting."`
}
