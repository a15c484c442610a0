// Package schemas holds what Semel's parts and its users agree on: requests,
// intents, events, tool definitions, error codes, limits and the database
// migrations. It does no I/O.
package schemas

import (
	"encoding/json"
	"time"
)

// DefaultTenant owns the intents that name no tenant.
const DefaultTenant = "default"

// State is where an intent stands.
type State string

// The states of an intent.
const (
	Pending   State = "pending"
	Running   State = "running"
	Committed State = "committed" // the provider accepted the call
	Failed    State = "failed"    // Intent.Error says whether anything happened
	Unknown   State = "unknown"   // a call may have acted; neither success nor failure
	Canceled  State = "canceled"
	// AwaitingApproval has not run, and holds no lock.
	AwaitingApproval State = "awaiting_approval"
)

// Final reports whether Semel has nothing more to do for an intent in this state.
func (s State) Final() bool { return s == Committed || s == Failed || s == Canceled }

// Request asks for one tool call to take effect once.
type Request struct {
	Tool        string          `json:"tool" doc:"The tool to call."`
	Args        json.RawMessage `json:"args,omitzero" required:"false" doc:"An object, or a string that holds one. Missing, null and \"\" mean {}."`
	Key         string          `json:"key,omitempty" doc:"Names the action. A retry sends the same key. Optional for read tools, or with workflow and step."`
	Workflow    string          `json:"workflow,omitempty" doc:"The run that this action belongs to."`
	Step        string          `json:"step,omitempty" doc:"With workflow, stands in for key."`
	Tenant      string          `json:"tenant,omitempty" doc:"Keys and locks are per tenant. Defaults to the token's."`
	Lock        string          `json:"lock,omitempty" doc:"Intents with the same lock run one at a time, in order. Replaces the tool's lock."`
	RunAt       time.Time       `json:"run_at,omitzero" required:"false" doc:"The earliest time to run."`
	RepeatOf    string          `json:"repeat_of,omitempty" doc:"The id or key of the intent that this one repeats on purpose, past the tool's unique rule."`
	DryRun      bool            `json:"dry_run,omitzero" required:"false" doc:"Answer as a submission would, with a plan, but store nothing and use up no key."`
	ExpectCount *int64          `json:"expect_count,omitzero" required:"false" minimum:"0" doc:"The call is sent only if the tool's preview counts exactly this many."`

	Metadata        json.RawMessage `json:"metadata,omitzero" required:"false" doc:"An object of the caller's own. Never compared, never sent to the tool."`
	Source          string          `json:"source,omitempty" doc:"Which layer or agent is submitting."`
	WorkflowVersion string          `json:"workflow_version,omitempty"`
	OnBehalfOf      string          `json:"on_behalf_of,omitempty"`
	Traceparent     string          `json:"traceparent,omitempty" doc:"The W3C trace context. By default, that of the call which submits it."`

	// Subject is who submits, and Token the id of the API token that proved it.
	// The HTTP API sets both; a Go program may name a Subject.
	Subject string `json:"-"`
	Token   string `json:"-"`
	// Role is that token's, and UndoOf the intent that this one compensates. Semel sets both.
	Role   Role   `json:"-"`
	UndoOf string `json:"-"`
	// InventedKey says that a model chose the key, and may choose another when it
	// retries. Equal arguments then count as one action, as under a unique rule,
	// until ten minutes after it settles.
	InventedKey bool `json:"-"`
}

// Intent is an accepted request and what has become of it.
type Intent struct {
	ID        string `json:"id" format:"uuid"`
	Key       string `json:"key"`
	Tenant    string `json:"tenant"`
	Tool      string `json:"tool"`
	State     State  `json:"state" enum:"pending,awaiting_approval,running,committed,failed,unknown,canceled"`
	Revision  int32  `json:"revision" doc:"Grows with every change."`
	Duplicate bool   `json:"duplicate" doc:"This submission repeated an earlier one, and started nothing."`
	Attempts  int32  `json:"attempts"`
	DryRun    bool   `json:"dry_run,omitzero" required:"false" doc:"Nothing was stored; this is what the submission would have returned."`
	Plan      *Plan  `json:"plan,omitempty" doc:"What a dry run found."`

	Args     json.RawMessage `json:"args,omitzero" required:"false"`
	Metadata json.RawMessage `json:"metadata,omitzero" required:"false"`

	Result          json.RawMessage `json:"result,omitzero" required:"false" doc:"The tool's answer."`
	ResultEncoding  Encoding        `json:"result_encoding,omitempty" enum:"text,base64" doc:"Set when the answer was not JSON; result is then a string."`
	ResultTruncated bool            `json:"result_truncated,omitzero" required:"false"`
	ResultExpired   bool            `json:"result_expired,omitzero" required:"false" doc:"Retention has removed the arguments and the result."`
	Approval        *Approval       `json:"approval,omitempty"`
	Error           *Failure        `json:"error,omitempty"`
	Escalated       bool            `json:"escalated,omitzero" required:"false" doc:"The outcome is unknown and needs a person."`
	DoubleEffect    bool            `json:"double_effect,omitzero" required:"false" doc:"The effect is known to have happened more than once."`

	ProviderKey     string    `json:"provider_key" doc:"The idempotency key that the provider gets."`
	TaskID          string    `json:"task_id,omitempty" doc:"The A2A task that the call started."`
	Lock            string    `json:"lock,omitempty"`
	Workflow        string    `json:"workflow,omitempty"`
	Step            string    `json:"step,omitempty"`
	WorkflowVersion string    `json:"workflow_version,omitempty"`
	Source          string    `json:"source,omitempty"`
	OnBehalfOf      string    `json:"on_behalf_of,omitempty"`
	Subject         string    `json:"subject,omitempty" doc:"The token's subject, or the database role, that submitted it."`
	RepeatOf        string    `json:"repeat_of,omitempty" format:"uuid"`
	Traceparent     string    `json:"traceparent,omitempty"`
	UndoOf          string    `json:"undo_of,omitempty" format:"uuid" doc:"The intent that this one compensates."`
	ExpectCount     *int64    `json:"expect_count,omitempty"`
	RunAt           time.Time `json:"run_at,omitzero" required:"false"`
	CreatedAt       time.Time `json:"created_at"`
	UpdatedAt       time.Time `json:"updated_at"`
}

// Encoding says how an answer that was not JSON is written as a JSON string.
type Encoding string

// The encodings of an answer.
const (
	EncodingText   Encoding = "text"
	EncodingBase64 Encoding = "base64"
)

// Failure says why an intent failed, is unknown, or is waiting to be retried.
type Failure struct {
	Code    FailureCode     `json:"code"`
	Message string          `json:"message"`
	Effect  FailureEffect   `json:"effect,omitempty" enum:"none,partial,unconfirmed" doc:"Set on failed intents."`
	Status  int             `json:"status,omitzero" required:"false" doc:"The provider's HTTP status."`
	Body    json.RawMessage `json:"body,omitzero" required:"false" doc:"The provider's answer."`

	BodyEncoding Encoding `json:"body_encoding,omitempty" enum:"text,base64"`
}

// FailureCode is the stable name of a Failure's cause.
type FailureCode string

// The causes of a Failure.
const (
	FailureRefused       FailureCode = "refused"         // the provider said no
	FailureDeferred      FailureCode = "deferred"        // unreachable, throttled or unauthorised
	FailureInDoubt       FailureCode = "in_doubt"        // no answer, or one that proves nothing
	FailureToolError     FailureCode = "tool_error"      // the tool reported an error, which proves nothing
	FailurePartial       FailureCode = "partial"         // the provider did only part of it
	FailureLeaseLapsed   FailureCode = "lease_lapsed"    // the worker stopped during the call
	FailureRewound       FailureCode = "rewound"         // the database lost commits, perhaps an attempt's
	FailureInvalidArgs   FailureCode = "invalid_args"    // no request could be made from the arguments
	FailureExpired       FailureCode = "expired"         // the tool's window closed
	FailureUnrepeatable  FailureCode = "unrepeatable"    // the provider would no longer absorb a retry
	FailureAbsent        FailureCode = "absent"          // a probe found nothing, and no attempt is left
	FailureResolved      FailureCode = "resolved"        // a person said that it failed
	FailureDenied        FailureCode = "denied"          // the policy said no, or the submitter's token has ended
	FailureRejected      FailureCode = "rejected"        // an approver said no
	FailureUnapproved    FailureCode = "unapproved"      // it lacks the approvals that it needs
	FailureBlastRadius   FailureCode = "blast_radius"    // the preview's count is too high, not as stated, or missing
	FailureCancelInDoubt FailureCode = "cancel_in_doubt" // canceled after a call that may have acted
)

// FailureEffect says what a failed intent did to the world.
type FailureEffect string

// What a failed intent did.
const (
	EffectNone        FailureEffect = "none"
	EffectPartial     FailureEffect = "partial" // the intent's result says what was done
	EffectUnconfirmed FailureEffect = "unconfirmed"
)

// Resolution is a person's verdict on an unknown intent.
type Resolution string

// The verdicts that a person can give.
const (
	ResolveCommitted Resolution = "committed"
	ResolveFailed    Resolution = "failed"
	ResolveRetry     Resolution = "retry"
)
