package stream

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/schemas"
)

// Group is a durable consumer of results, as a subscriber asks for it. Only relays
// create one, since only the ledger remembers where it began.
type Group struct {
	Name   string               `json:"name"`
	Filter schemas.ResultFilter `json:"filter"`
	// A new group begins Now, or else at Since, or else at the beginning.
	Now   bool          `json:"now"`
	Since time.Time     `json:"since"`
	Lease time.Duration `json:"lease"`
}

const (
	groupKey, sinceKey = "semel.group", "semel.since"
	// Events are stamped by Postgres, and found by the broker's clock.
	clockSkew = time.Minute
	// By then the stream holds nothing that an unused consumer has seen.
	groupIdleLimit = 30 * 24 * time.Hour
)

var groupName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// Check refuses what the broker would, in words that name the setting.
func (g *Group) Check() error {
	switch {
	case !groupName.MatchString(g.Name):
		return schemas.Errorf(schemas.CodeInvalidRequest, "the group's name must be 1 to 64 letters, digits, - or _, not %.80q", g.Name)
	case g.Lease < 100*time.Millisecond || g.Lease > time.Hour:
		return schemas.Errorf(schemas.CodeInvalidRequest, "the lease must be from 100ms to 1h")
	}
	return g.Filter.Check()
}

// prefix starts the names of the group's consumers. Another filter is another consumer,
// so that neither can acknowledge what only the other wants.
func (g *Group) prefix() string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", g.Name, distinct(g.Filter.Tenants), distinct(g.Filter.Tools), distinct(g.Filter.States)))
	return fmt.Sprintf("%s-%x-", g.Name, digest[:8])
}

func distinct[T ~string](list []T) []T { return slices.Compact(slices.Sorted(slices.Values(list))) }

// Selects reports whether a filter matches a result, as semel.selects does in the log.
func Selects(f schemas.ResultFilter, tenant, tool string, state, alert schemas.State) bool {
	return allows(f.Tenants, tenant) && allows(f.Tools, tool) && (allows(f.States, state) || allows(f.States, alert))
}

func allows[T comparable](list []T, value T) bool {
	return len(list) == 0 || slices.Contains(list, value)
}

// subjects carry all that the filter selects, and for alerts somewhat more.
func (g *Group) subjects() (subjects []string) {
	var states []string
	for _, state := range g.Filter.States {
		if state == schemas.Escalated {
			state = schemas.Unknown
		}
		states = append(states, string(state))
	}
	if slices.Contains(g.Filter.States, schemas.DoubleEffect) {
		states = nil
	}
	for _, tenant := range tokens(g.Filter.Tenants) {
		for _, tool := range tokens(g.Filter.Tools) {
			for _, state := range tokens(states) {
				subjects = append(subjects, resultPrefix+tenant+"."+tool+"."+state)
			}
		}
	}
	return subjects
}

func tokens(names []string) []string {
	if len(names) == 0 {
		return []string{"*"}
	}
	names = distinct(names)
	for i, name := range names {
		names[i] = token(name)
	}
	return names
}

// Find returns the group's consumer, or jetstream.ErrConsumerNotFound.
func (g *Group) Find(ctx context.Context, js jetstream.JetStream) (jetstream.Consumer, error) {
	results, err := js.Stream(ctx, Results)
	if err != nil {
		return nil, err
	}
	names, prefix, newest := results.ConsumerNames(ctx), g.prefix(), ""
	for name := range names.Name() {
		if strings.HasPrefix(name, prefix) {
			newest = max(newest, name)
		}
	}
	if names.Err() != nil {
		return nil, names.Err()
	} else if newest == "" {
		return nil, jetstream.ErrConsumerNotFound
	}
	return results.Consumer(ctx, newest)
}

// Config is for a new consumer of a group that began at since; zero is the beginning.
func (g *Group) Config(since time.Time) jetstream.ConsumerConfig {
	config := jetstream.ConsumerConfig{
		Durable: g.prefix() + incarnation(), FilterSubjects: g.subjects(),
		Metadata:  map[string]string{groupKey: g.Name, sinceKey: since.UTC().Format(time.RFC3339Nano)},
		AckPolicy: jetstream.AckExplicitPolicy, AckWait: g.Lease, InactiveThreshold: groupIdleLimit,
		MaxAckPending: -1, // events that keep failing must not use up the room of others
	}
	if since.Unix() > 0 {
		config.DeliverPolicy, config.OptStartTime = jetstream.DeliverByStartTimePolicy, new(since.Add(-clockSkew))
	}
	return config
}

// incarnation ends a consumer's name. An acknowledgement names a consumer and a sequence
// number, and numbers are reused, so a late one must not reach the consumer's successor.
func incarnation() string { return strconv.FormatInt(time.Now().UnixNano(), 36) }

// Successor is for a consumer that takes over from one of a group's, at seq.
func Successor(old jetstream.ConsumerConfig, seq uint64) jetstream.ConsumerConfig {
	old.Name, old.Durable = "", old.Durable[:strings.LastIndex(old.Durable, "-")+1]+incarnation()
	old.DeliverPolicy, old.OptStartSeq, old.OptStartTime = jetstream.DeliverByStartSequencePolicy, seq, nil
	return old
}

// GroupOf returns the group that a consumer serves, if any, and when that began.
func GroupOf(consumer *jetstream.ConsumerInfo) (name string, since time.Time) {
	since, _ = time.Parse(time.RFC3339Nano, consumer.Config.Metadata[sinceKey]) // zero skips nothing
	return consumer.Config.Metadata[groupKey], since
}
