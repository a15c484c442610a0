// Package tool is the one interface through which Semel calls the world.
// Actions, probes and previews are all calls.
package tool

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/semel-dev/semel/schemas"
)

// Caller sends one call. It must never send it a second time by itself, and must
// not start to send once ctx's deadline has passed.
type Caller interface {
	Call(ctx context.Context, call Call) Reply
}

// Call is one attempt at an intent, or one probe for it.
type Call struct {
	ID     string // the intent's
	Tenant string
	Tool   string
	Key    string
	Effect schemas.Effect
	// ProviderKey is the same on every attempt. Give it to the provider as its
	// idempotency key, or as a marker that a probe can look up.
	ProviderKey string
	Attempt     int32
	CreatedAt   time.Time
	Args        json.RawMessage
	// Credentials are the values of the {tenant.NAME} that the tool's templates use.
	Credentials map[string]string

	// Task is the provider's id for a call that it has Started, and Stop asks it to end that task.
	Task string
	Stop bool
}

// Outcome is what a reply proves.
type Outcome int

// What a reply can prove. The zero value proves nothing.
const (
	Unanswered Outcome = iota // it may have acted, and may still
	Unclear                   // it is over, and may have acted
	Done                      // it acted; for a probe, the effect is present
	Refused                   // it did not act and will not; for a probe, the effect is absent
	Deferred                  // it did not act, but may if asked later
	Invalid                   // no request could be made from the arguments
	Partial                   // it did part of the work, and Body says which
	Errored                   // it reported an error, may have acted, and must not be sent again
	Failed                    // it reported an error, may have acted, and needs no further look
	Started                   // it is at work on Task, for the probe to follow
)

func (o Outcome) String() string {
	if names := []string{"unanswered", "unclear", "done", "refused", "deferred", "invalid", "partial", "errored", "failed", "started"}; uint(o) < uint(len(names)) {
		return names[o]
	}
	return "unanswered"
}

// Reply is what came of a Call.
type Reply struct {
	Outcome Outcome
	Message string // why, unless Done
	Status  int    // the HTTP status, if there was one
	Header  http.Header
	Body    []byte
	Task    string
	// Double says that a probe found the effect more than once.
	Double bool
	// Incomplete says that Body is only the start of the answer.
	Incomplete bool
	// Replayed says that the provider repeated its answer to an earlier attempt.
	Replayed   bool
	RetryAfter time.Duration
}
