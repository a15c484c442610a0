package schemas

import (
	"strconv"
	"time"
)

// EventType names an entry in an intent's timeline. Entering a final state or
// Unknown adds an entry whose type is that state.
type EventType string

// The entries of a timeline.
const (
	EventSubmitted         EventType = "submitted"
	EventDuplicate         EventType = "duplicate"
	EventConflict          EventType = "conflict"
	EventReplayDenied      EventType = "replay_denied"
	EventApprovalRequested EventType = "approval_requested"
	EventApproved          EventType = "approved"
	EventRejected          EventType = "rejected"
	EventApprovalExpired   EventType = "approval_expired"
	EventAttemptStarted    EventType = "attempt_started"
	EventAttemptSucceeded  EventType = "attempt_succeeded"
	EventAttemptRefused    EventType = "attempt_refused"
	EventAttemptDeferred   EventType = "attempt_deferred"
	EventAttemptInDoubt    EventType = "attempt_in_doubt"
	EventAttemptBlocked    EventType = "attempt_blocked"
	EventTaskStarted       EventType = "task_started"
	EventLeaseLapsed       EventType = "lease_lapsed"
	EventProbe             EventType = "probe"
	EventEscalated         EventType = "escalated"
	EventCancelRequested   EventType = "cancel_requested"
	EventResolved          EventType = "resolved"
	EventRetried           EventType = "retried"
	EventResumed           EventType = "resumed"
	EventRewound           EventType = "rewound"
	EventUndoRequested     EventType = "undo_requested"
	EventDoubleEffect      EventType = "double_effect"
)

// Verdict is what a probe found.
type Verdict string

// The verdicts of a probe.
const (
	Present   Verdict = "present"
	Absent    Verdict = "absent"
	Undecided Verdict = "undecided"
)

// Event is one entry in an intent's timeline.
type Event struct {
	Type    EventType `json:"type"`
	At      time.Time `json:"at"`
	State   State     `json:"state,omitempty" doc:"The intent's state after this event."`
	Attempt int32     `json:"attempt,omitzero" required:"false"`
	Detail
}

// Detail is what an Event adds to its type.
type Detail struct {
	Message string     `json:"message,omitempty"`
	Status  int        `json:"status,omitzero" required:"false" doc:"The provider's HTTP status."`
	Late    bool       `json:"late,omitzero" required:"false" doc:"The answer came after its attempt had been given up."`
	Verdict Verdict    `json:"verdict,omitempty"`
	Subject string     `json:"subject,omitempty" doc:"Who did it."`
	Reason  string     `json:"reason,omitempty"`
	Outcome Resolution `json:"outcome,omitempty"`
	Key     string     `json:"key,omitempty" doc:"The key of a submission."`
	Source  string     `json:"source,omitempty"`
	Fields  []string   `json:"fields,omitempty" doc:"What differed, in a conflict."`
	Policy  *Decision  `json:"policy,omitempty" doc:"What the policy decided, and which version."`
	Count   *int64     `json:"count,omitempty" doc:"What the tool's preview counted."`
	Intent  string     `json:"intent,omitempty" format:"uuid" doc:"The intent that undoes this one, or that this one undoes."`
}

// ResultEvent is a CloudEvent, in structured JSON, on the results stream.
type ResultEvent struct {
	SpecVersion     string    `json:"specversion"`
	ID              string    `json:"id"`
	Source          string    `json:"source"`
	Type            string    `json:"type"`
	Subject         string    `json:"subject"`
	Time            time.Time `json:"time"`
	DataContentType string    `json:"datacontenttype"`
	// Alert is set when the intent needs a person; see Intent.Alert.
	Alert State `json:"alert,omitempty"`
	// Traceparent is the submitter's trace context, as CloudEvents' tracing extension carries it.
	Traceparent string `json:"traceparent,omitempty"`
	// DataRef is the API path of the whole intent. It is set when the event was too
	// large for the broker, and Data therefore lacks args, metadata, result and error body.
	DataRef string `json:"dataref,omitempty"`
	Data    Intent `json:"data"`
}

// EventID is the id of the result event for this revision of the intent.
func (in *Intent) EventID() string { return in.ID + ":" + strconv.Itoa(int(in.Revision)) }
