package stream

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/schemas"
)

// Head is the attributes of a result event that can be read without scanning its data.
type Head struct {
	ID      string        `json:"id"`
	Source  string        `json:"source"`
	Type    string        `json:"type"`
	Time    time.Time     `json:"time"`
	Alert   schemas.State `json:"alert"`
	DataRef string        `json:"dataref"`
}

// TypePrefix and a state make an event's type.
const TypePrefix = "dev.semel.intent."

// IDMark follows the event's id in the Nats-Msg-Id of an event that is published again.
const IDMark = "#"

// ReadHead reports false for a message that is not a result event.
func ReadHead(body []byte) (head Head, ok bool) {
	// The relay writes data last. An event that came another way is read whole.
	if end := bytes.Index(body, []byte(`,"data":`)); end < 0 || json.Unmarshal(append(body[:end:end], '}'), &head) != nil || head.Type == "" || head.ID == "" {
		if json.Unmarshal(body, &head) != nil {
			return Head{}, false
		}
	}
	return head, head.ID != "" && strings.HasPrefix(head.Type, TypePrefix)
}

// State is the intent's state at this event.
func (h *Head) State() schemas.State { return schemas.State(strings.TrimPrefix(h.Type, TypePrefix)) }

// CreatedAt reads when an event's intent was created. That tells apart two intents with one
// id, as when a key is used again after retention has removed it.
func CreatedAt(body []byte) (at time.Time, ok bool) {
	var event struct {
		Data struct {
			CreatedAt time.Time `json:"created_at"`
		} `json:"data"`
	}
	err := json.Unmarshal(body, &event, payload.Lenient)
	return event.Data.CreatedAt, err == nil
}

// SplitEventID undoes schemas.Intent.EventID.
func SplitEventID(id string) (intent string, revision int32, ok bool) {
	intent, number, _ := strings.Cut(id, ":")
	parsed, err := strconv.ParseInt(number, 10, 32)
	return intent, int32(parsed), err == nil
}
