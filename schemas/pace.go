package schemas

import "time"

// Limits pace a tool across all processes: as a whole, and for each tenant.
type Limits struct {
	Limit
	PerTenant Limit `json:"per_tenant,omitzero"`
}

// Limit bounds calls. A zero field sets no bound.
type Limit struct {
	Concurrency int32  `json:"concurrency,omitzero"`
	Rate        string `json:"rate,omitempty"` // such as 10/s, 600/m or 100/10s
	Burst       int32  `json:"burst,omitzero"` // calls that may start together after a lull; 1 by default
}

// HoldCause is why a tool's intents wait.
type HoldCause string

// The causes of a Hold.
const (
	HoldPaused HoldCause = "paused"
	HoldOutage HoldCause = "outage" // the provider is failing, and gets one call at a time
)

// Hold keeps the intents of a tool waiting.
type Hold struct {
	Cause   HoldCause `json:"cause" enum:"paused,outage"`
	Tenant  string    `json:"tenant,omitempty" doc:"Absent if it holds every tenant."`
	Since   time.Time `json:"since"`
	Subject string    `json:"subject,omitempty" doc:"Who paused it."`
	Reason  string    `json:"reason,omitempty"`
}
