// Package rules decides what becomes of an intent. It does no I/O and reads no clock.
package rules

import (
	"slices"
	"time"

	"github.com/semel-dev/semel/schemas"
)

// Progress is the part of an intent that changes. An attempt is known by its
// claim: the revision at which it began to run.
type Progress struct {
	State    schemas.State
	Revision int32
	Attempts int32
	Result   Result
	Error    *schemas.Failure
	Memory   Memory

	// Opened is when the intent could first run.
	Opened time.Time
	// Started, Deadline and Target describe the running attempt.
	Started, Deadline time.Time
	Target            int32
	// Seed spreads the retries of different intents.
	Seed int64
	// Submitter may not approve, and Expired says that retention has taken the payloads.
	Submitter string
	Expired   bool
}

// Result is a tool's answer, ready to store.
type Result struct {
	Value     []byte
	Encoding  schemas.Encoding
	Truncated bool
}

// Memory is what later decisions need to know of earlier ones. It is stored as
// JSON, so its names are part of the database format. A plain success leaves it zero.
type Memory struct {
	// Doubts are the claims of attempts that may have acted.
	Doubts []int32 `json:"doubts,omitempty"`
	// Target is the digest of where, and as whom, those attempts were sent.
	Target int32 `json:"target,omitzero"`
	// FirstSent is when the provider may first have seen the provider key.
	FirstSent time.Time `json:"first_sent,omitzero"`
	// AbsentAfter is when a probe that finds nothing begins to count.
	AbsentAfter time.Time `json:"absent_after,omitzero"`
	// LandsBy is when an unanswered call can no longer act; the lock is held till then.
	LandsBy time.Time `json:"lands_by,omitzero"`

	// Task is the provider's id for the latest attempt, if it works on after answering.
	Task string `json:"task,omitempty"`

	// Acted is the claim credited with the effect, if not the one just before the commit.
	Acted int32 `json:"acted,omitzero"`
	// KeySince is the revision at which the provider key last changed.
	KeySince int32 `json:"key_since,omitzero"`
	// Reopened and Spent restart the window and the attempts after a person's retry.
	Reopened time.Time `json:"reopened,omitzero"`
	Spent    int32     `json:"spent,omitzero"`
	// Rewound is when the last loss of commits that it has allowed for was detected.
	Rewound time.Time `json:"rewound,omitzero"`

	Approval *Approval `json:"approval,omitzero"`
	// Stranded says that its attempts ran out while the provider answered nobody, and
	// Resumed that it has had fresh ones for that.
	Stranded bool `json:"stranded,omitzero"`
	Resumed  bool `json:"resumed,omitzero"`

	Waits  int32 `json:"waits,omitzero"`  // deferrals in a row
	Probes int32 `json:"probes,omitzero"` // probes since the last attempt

	// Overridden says that a person, not evidence, cleared a doubt.
	Overridden   bool `json:"overridden,omitzero"`
	Stopped      bool `json:"stopped,omitzero"` // canceled while in doubt
	Errored      bool `json:"errored,omitzero"` // the tool reported an error, so a resend is pointless
	Escalated    bool `json:"escalated,omitzero"`
	DoubleEffect bool `json:"double_effect,omitzero"`
}

// InDoubt reports whether an earlier attempt may have acted. A read's doubts are kept
// too, in case its tool is later declared a write.
func InDoubt(tool *schemas.Tool, p *Progress) bool {
	return len(p.Memory.Doubts) > 0 && tool.Effect != schemas.Read
}

// Following reports whether the provider is at work on a task, with no worker waiting for it.
func (p *Progress) Following() bool { return p.State == schemas.Running && p.Memory.Task != "" }

// withoutDoubt copies, because a decision must leave its input as it was.
func withoutDoubt(doubts []int32, claim int32) []int32 {
	return slices.DeleteFunc(slices.Clone(doubts), func(c int32) bool { return c == claim })
}

// Transition is a decision: the intent's next Progress, and what to do about it.
type Transition struct {
	Progress
	Cause  schemas.EventType
	Detail schemas.Detail
	// Due is when a pending intent is sent, or another one probed; zero is never.
	Due time.Time
	// Ended is when the attempt that this transition ends began, if it ends one.
	Ended time.Time
	// Publish says that consumers are told.
	Publish bool
	// Args are the arguments that a person's retry came with.
	Args []byte
	// Witness, if set, is the target at which the tool's probe should find this intent.
	Witness *int32
}
