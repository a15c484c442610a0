package consumers

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/semel-dev/semel/schemas"
)

// Filter selects results by tenant, tool and state. The zero value selects all.
type Filter = schemas.ResultFilter

const topicName = "results"

// Topic writes a filter as a Watermill topic, such as "results?state=committed&tool=refund".
func Topic(filter Filter) string {
	query := url.Values{"tenant": filter.Tenants, "tool": filter.Tools}
	for _, state := range filter.States {
		query.Add("state", string(state))
	}
	return strings.TrimSuffix(topicName+"?"+query.Encode(), "?")
}

func parseTopic(topic string) (Filter, error) {
	name, encoded, _ := strings.Cut(topic, "?")
	query, err := url.ParseQuery(encoded)
	filter := Filter{Tenants: query["tenant"], Tools: query["tool"]}
	for _, state := range query["state"] {
		filter.States = append(filter.States, schemas.State(state))
	}
	for _, known := range []string{"tenant", "tool", "state"} {
		query.Del(known)
	}
	if name != topicName || err != nil || len(query) > 0 {
		return filter, fmt.Errorf("%.200q is not a topic of results; make one with consumers.Topic", topic)
	}
	return filter, filter.Check()
}
