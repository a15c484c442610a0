package schemas

import (
	"encoding/json"
	"time"
)

// PolicyRule decides the calls for which When, in CEL, holds. Without When it decides all.
type PolicyRule struct {
	Name      string `json:"name,omitempty"`
	When      string `json:"when,omitempty"`
	Then      Ruling `json:"then"`
	Approvals int32  `json:"approvals,omitzero"` // with Approve: 1, the default, or 2
	Reason    string `json:"reason,omitempty"`   // shown to the caller and to approvers
}

// Ruling is what a policy says of a call.
type Ruling string

// The rulings.
const (
	Allow   Ruling = "allow"
	Approve Ruling = "approve"
	Deny    Ruling = "deny"
)

// Decision is a ruling, and where it came from.
type Decision struct {
	Verdict     Ruling `json:"verdict,omitempty" enum:"allow,approve,deny" doc:"Absent if the worker stopped before it had recorded one."`
	Rule        string `json:"rule,omitempty"`
	Reason      string `json:"reason,omitempty"`
	Approvals   int32  `json:"approvals,omitzero" required:"false"`
	Version     int32  `json:"version,omitzero" required:"false" doc:"Of the policy for all tools."`
	ToolVersion int32  `json:"tool_version,omitzero" required:"false" doc:"Of the tool's definition, which holds its own rules."`
}

// Approval is an intent's request for approval, and how far it has got.
type Approval struct {
	Needed    int32      `json:"needed"`
	Reason    string     `json:"reason,omitempty"`
	Count     *int64     `json:"count,omitempty" doc:"What the tool's preview counted when approval was asked for."`
	ExpiresAt time.Time  `json:"expires_at" doc:"When the intent fails, if it is still waiting."`
	Approvers []Approver `json:"approvers,omitempty"`
}

// Approver is one person's approval.
type Approver struct {
	Subject   string    `json:"subject"`
	ExpiresAt time.Time `json:"expires_at"`
}

// Plan is what a dry run found.
type Plan struct {
	Request *PlannedRequest `json:"request,omitempty" doc:"What would be sent. Credentials and sensitive arguments are masked."`
	Policy  Decision        `json:"policy"`
	Preview *PreviewAnswer  `json:"preview,omitempty"`
	Blocked string          `json:"blocked,omitempty" doc:"Why the call would not be sent, if it would not."`
}

// PlannedRequest is an HTTP request, or else the arguments of another kind of call.
type PlannedRequest struct {
	Method  string            `json:"method,omitempty"`
	URL     string            `json:"url,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	Tool    string            `json:"tool,omitempty" doc:"The MCP server's name for the tool."`
	Body    json.RawMessage   `json:"body,omitzero" required:"false" doc:"A form is a string."`
}

// PreviewAnswer is what a tool's preview call said.
type PreviewAnswer struct {
	Count  *int64          `json:"count,omitempty"`
	Answer json.RawMessage `json:"answer,omitzero" required:"false"`
	Error  string          `json:"error,omitempty"`
}
