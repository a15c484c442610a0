package schemas

import (
	"encoding/json"
	"time"
)

// MaxBulk is the most intents that one Bulk touches.
const MaxBulk = 100_000

// Verb is an order that can be given to many intents at once.
type Verb string

// The verbs of a Bulk.
const (
	VerbProbe   Verb = "probe"
	VerbResolve Verb = "resolve"
	VerbRetry   Verb = "retry"
	VerbCancel  Verb = "cancel"
)

// Bulk is one order for the intents that Where picks, or a list of Outcomes.
type Bulk struct {
	Order   Verb       `json:"order" enum:"probe,resolve,retry,cancel"`
	Where   Selection  `json:"where,omitzero" required:"false"`
	Outcome Resolution `json:"outcome,omitempty" enum:"committed,failed" doc:"For resolve."`
	Reason  string     `json:"reason,omitempty"`
	// Outcomes take the place of Outcome, and of all in Where but its tenant.
	Outcomes []Settlement `json:"outcomes,omitzero" required:"false" doc:"For resolve: what was found for each intent."`

	DryRun      bool   `json:"dry_run,omitzero" required:"false"`
	ExpectCount *int64 `json:"expect_count,omitzero" required:"false" doc:"Nothing is done unless exactly this many match. Needed with where, but to probe."`
}

// Selection picks intents. An empty field matches all.
type Selection struct {
	Tenant     string      `json:"tenant,omitempty" doc:"Defaults to the token's."`
	AllTenants bool        `json:"all_tenants,omitzero" required:"false"`
	Tool       string      `json:"tool,omitempty"`
	Workflow   string      `json:"workflow,omitempty"`
	State      State       `json:"state,omitempty" doc:"By default unknown; failed for retry, and pending for cancel."`
	Error      FailureCode `json:"error,omitempty"`
	Since      time.Time   `json:"since,omitzero" required:"false" doc:"Submitted at or after this."`
	Until      time.Time   `json:"until,omitzero" required:"false" doc:"Submitted before this."`
}

// Settlement is what a person found for one unknown intent, which ID, ProviderKey or Key names.
type Settlement struct {
	ID          string          `json:"id,omitempty"`
	ProviderKey string          `json:"provider_key,omitempty"`
	Key         string          `json:"key,omitempty"`
	Tenant      string          `json:"tenant,omitempty"`
	Revision    int32           `json:"revision,omitzero" required:"false" doc:"The revision that was looked at. The outcome is refused if there has been an attempt since."`
	Outcome     Resolution      `json:"outcome" enum:"committed,failed,retry"`
	Reason      string          `json:"reason,omitempty" doc:"Defaults to the request's."`
	Result      json.RawMessage `json:"result,omitzero" required:"false"`
}

// BulkReport is what a Bulk did, or in a dry run would do.
type BulkReport struct {
	DryRun    bool `json:"dry_run,omitzero" required:"false"`
	Matched   int  `json:"matched"`
	Done      int  `json:"done"`
	Unchanged int  `json:"unchanged" doc:"They were already as ordered."`
	Refused   int  `json:"refused"`
	// Refusals lists the first thousand, and Sample the first ten that matched.
	Refusals []BulkItem `json:"refusals,omitempty"`
	Sample   []BulkItem `json:"sample,omitempty"`
}

// BulkItem is one intent in a BulkReport.
type BulkItem struct {
	N      int    `json:"n" doc:"Its place among the outcomes or the matches, from 1."`
	ID     string `json:"id,omitempty"`
	Key    string `json:"key,omitempty"`
	Tool   string `json:"tool,omitempty"`
	Detail string `json:"detail,omitempty" doc:"Why it was refused."`
}
