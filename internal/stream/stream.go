// Package stream names Semel's JetStream streams, subjects and messages.
package stream

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/schemas"
)

// Results is the stream of result events.
const Results = "SEMEL_RESULTS"

const resultPrefix = "semel.results."

// ResultsMaxAge is how long a new results stream keeps an event.
const ResultsMaxAge = 7 * 24 * time.Hour

// EmbeddedPrefix starts the server name of an embedded NATS.
const EmbeddedPrefix = "semel-embedded-"

// Broker is one installation's view of JetStream. Work is named per installation,
// so that two databases can share a NATS account without taking each other's messages.
type Broker struct {
	jetstream.JetStream
	// Name tells embedded brokers apart. It is empty for any other.
	Name string
	// Replicas, if set, is how many each stream has.
	Replicas     int
	installation string
}

// Open prepares a connection for use; it sends nothing.
func Open(conn *nats.Conn, installation string) (*Broker, error) {
	js, err := jetstream.New(conn, jetstream.WithPublishAsyncTimeout(5*time.Second),
		jetstream.WithPublishAsyncMaxPending(16384))
	if err != nil {
		return nil, fmt.Errorf("open JetStream: %w", err)
	}
	b := &Broker{JetStream: js, installation: installation}
	if name := conn.ConnectedServerName(); strings.HasPrefix(name, EmbeddedPrefix) {
		b.Name = name
	}
	return b, nil
}

// Source is the CloudEvents source of this installation's results.
func (b *Broker) Source() string { return Source(b.installation) }

// Source is the CloudEvents source of an installation's results.
func Source(installation string) string { return "urn:semel:" + installation }

// Work is the name of the stream of work messages.
func (b *Broker) Work() string { return "SEMEL_WORK_" + b.installation[:8] }

func (b *Broker) workPrefix() string { return "semel.work." + b.installation[:8] + "." }

// WorkSubject carries one tool's work.
func (b *Broker) WorkSubject(tool string) string { return b.workPrefix() + token(tool) }

// ResultSubject carries one intent's result. The tool's name is without its route, as filters have it.
func ResultSubject(tenant, tool string, state schemas.State) string {
	return resultPrefix + token(tenant) + "." + token(tool) + "." + string(state)
}

// token percent-encodes all but letters, digits, "-" and "_".
func token(text string) string {
	special := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
	}
	if !strings.ContainsFunc(text, special) {
		return text
	}
	var escaped strings.Builder
	for _, c := range []byte(text) {
		if special(rune(c)) {
			fmt.Fprintf(&escaped, "%%%02X", c)
		} else {
			escaped.WriteByte(c)
		}
	}
	return escaped.String()
}

// EnsureWork returns the work stream, and creates it if it is missing.
func (b *Broker) EnsureWork(ctx context.Context) (jetstream.Stream, error) {
	return b.ensure(ctx, jetstream.StreamConfig{
		Name: b.Work(), Subjects: []string{b.workPrefix() + ">"}, Retention: jetstream.WorkQueuePolicy,
	})
}

// EnsureResults returns the results stream, and creates it if it is missing.
func (b *Broker) EnsureResults(ctx context.Context) (jetstream.Stream, error) {
	return b.ensure(ctx, jetstream.StreamConfig{Name: Results, Subjects: []string{resultPrefix + ">"}, MaxAge: ResultsMaxAge})
}

func (b *Broker) ensure(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	s, err := Hedge(ctx, func(ctx context.Context) (jetstream.Stream, error) { return b.open(ctx, config) })
	if err != nil {
		return nil, fmt.Errorf("open the stream %s: %w", config.Name, err)
	}
	return s, nil
}

// open leaves an existing stream's limits as they are, since they are the operator's, and never lowers its replicas.
func (b *Broker) open(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	s, err := b.Stream(ctx, config.Name)
	if config.Replicas = b.Replicas; errors.Is(err, jetstream.ErrStreamNotFound) {
		s, err = b.CreateStream(ctx, config)
	} else if err == nil && s.CachedInfo().Config.Replicas < b.Replicas {
		config = s.CachedInfo().Config
		config.Replicas = b.Replicas
		s, err = b.UpdateStream(ctx, config)
	}
	return s, err
}

// Worker names the consumer that all dispatchers of a tool share. It is a digest
// because it becomes a directory, perhaps on a file system that ignores case.
func Worker(tool string) string {
	digest := sha256.Sum256([]byte(tool))
	return fmt.Sprintf("tool-%x", digest[:8])
}

// EnsureWorker returns a tool's consumer, and creates it if it is missing.
func (b *Broker) EnsureWorker(ctx context.Context, tool string) (jetstream.Consumer, error) {
	s, err := b.EnsureWork(ctx)
	if err != nil {
		return nil, err
	}
	config := jetstream.ConsumerConfig{
		Durable: Worker(tool), Description: tool, FilterSubject: b.WorkSubject(tool),
		AckPolicy: jetstream.AckExplicitPolicy,
		// A message is acknowledged once it is claimed, not once it has run. One that a
		// busy or dead dispatcher sits on soon goes to another; the claim fences both.
		AckWait: 3 * time.Second, MaxAckPending: -1,
	}
	consumer, err := Hedge(ctx, func(ctx context.Context) (jetstream.Consumer, error) { return s.CreateOrUpdateConsumer(ctx, config) })
	if err != nil {
		return nil, fmt.Errorf("open the consumer for %s: %w", tool, err)
	}
	return consumer, nil
}

// Ticket is a work message: references to intents of one tool version that were
// sent together. Locks holds their lock ids, if they have locks.
type Ticket struct {
	Version int32     `json:"version"`
	SentAt  time.Time `json:"sent_at"`
	Intents []int64   `json:"intents"`
	Locks   []int64   `json:"locks,omitempty"`
}
