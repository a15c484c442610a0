package schemas

import (
	_ "embed" // for the JSON Schema
	"slices"
	"strings"
	"unicode/utf8"
)

// ResultEventSchema is the JSON Schema of a ResultEvent.
//
//go:embed result-event.schema.json
var ResultEventSchema []byte

// Alerts that are not states of their own. A ResultFilter takes them among its States.
const (
	Escalated    State = "escalated"
	DoubleEffect State = "double_effect"
)

// Alert says why the intent needs a person: AwaitingApproval, Escalated or DoubleEffect.
// It is empty if it needs none.
func (in *Intent) Alert() State {
	switch {
	case in.Escalated:
		return Escalated
	case in.DoubleEffect:
		return DoubleEffect
	case in.State == AwaitingApproval:
		return AwaitingApproval
	}
	return ""
}

// ResultFilter selects the results that match one entry of each list. An empty list matches all.
type ResultFilter struct {
	Tenants []string `json:"tenants,omitempty"`
	Tools   []string `json:"tools,omitempty"`
	// States are matched against an intent's state and its Alert.
	States []State `json:"states,omitempty"`
}

// Each combination is a subject that the broker has to match.
const maxFilterCombinations = 1000

var publishedStates = []State{Committed, Failed, Canceled, Unknown, AwaitingApproval, Escalated, DoubleEffect}

// Check refuses a filter with an entry that nothing could match.
func (f ResultFilter) Check() error {
	for _, name := range slices.Concat(f.Tenants, f.Tools) {
		if strings.TrimSpace(name) == "" || !utf8.ValidString(name) || strings.Contains(name, "\x00") || utf8.RuneCountInString(name) > MaxNameLength {
			return Errorf(CodeInvalidRequest, "%.40q is not the name of a tenant or a tool", name)
		}
	}
	for _, state := range f.States {
		if !slices.Contains(publishedStates, state) {
			return Errorf(CodeInvalidRequest, "no result has the state %.40q; use any of %s", state, publishedStates)
		}
	}
	if max(1, len(f.Tenants))*max(1, len(f.Tools))*max(1, len(f.States)) > maxFilterCombinations {
		return Errorf(CodeInvalidRequest, "the filter is past the limit of %d combinations of tenant, tool and state", maxFilterCombinations)
	}
	return nil
}
