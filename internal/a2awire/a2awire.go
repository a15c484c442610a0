// Package a2awire reads A2A's JSON into the SDK's types without rounding the
// numbers in data parts, which the SDK's own decoding does.
package a2awire

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
)

// Parts is a list of parts whose data is kept as it was written.
type Parts a2a.ContentParts

// UnmarshalJSON implements json.Unmarshaler.
func (p *Parts) UnmarshalJSON(data []byte) error {
	var raw []map[string]json.RawMessage
	if err := json.Unmarshal(data, &raw); err != nil {
		return err
	}
	*p = make(Parts, len(raw))
	for i, members := range raw {
		var value json.RawMessage
		for _, name := range slices.Sorted(maps.Keys(members)) {
			if strings.EqualFold(name, "data") { // as the SDK matches it
				value, members[name] = members[name], json.RawMessage("{}")
			}
		}
		part := new(a2a.Part)
		encoded, err := json.Marshal(members)
		if err == nil {
			err = json.Unmarshal(encoded, part)
		}
		if err != nil {
			return err
		}
		if (*p)[i] = part; value != nil {
			part.Content = a2a.Data{Value: value}
		}
	}
	return nil
}

// Message is the content of a message, and the arguments of an A2A tool.
type Message struct {
	Parts     Parts  `json:"parts"`
	ContextID string `json:"contextId,omitempty"`
}

// Answer is what an agent came back with: a task, or a bare message.
type Answer struct {
	Message
	Status struct {
		State   a2a.TaskState `json:"state"`
		Message *Message      `json:"message"`
	} `json:"status"`
	Artifacts []struct {
		ID          a2a.ArtifactID `json:"artifactId"`
		Name        string         `json:"name"`
		Description string         `json:"description"`
		Parts       Parts          `json:"parts"`
	} `json:"artifacts"`
}
