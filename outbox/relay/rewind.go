package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/stream"
)

// A consumer whose state survives the loss of the stream's tail stands beyond the stream's
// end, and would skip whatever takes the lost numbers. That shows only until the stream has
// grown again, so a relay looks before it publishes, whenever the broker may have restarted.

// continuity is the last proof that the broker was running, with no consumer ahead.
type continuity struct {
	at         time.Time
	reconnects uint64
}

// In a cluster, the stream's server can restart unseen, but not in less time than this.
const shortestRestart = time.Second

func (r *Relay) publishWatched(ctx context.Context, proof *continuity, rows []resultRow, into *receipt) error {
	conn := r.broker.Conn()
	reconnects := conn.Stats().Reconnects
	if reconnects != proof.reconnects || time.Since(proof.at) > shortestRestart {
		if err := r.rewindConsumers(ctx); err != nil {
			return fmt.Errorf("check the stream's consumers: %w", err)
		}
	}
	left, err := r.publishRows(rows, into)
	switch {
	case !conn.IsConnected() || conn.Stats().Reconnects != reconnects:
		// The client buffers while it reconnects, so these may land before anyone has looked.
		for _, row := range left {
			into.add(row)
		}
		into.void()
		*proof = continuity{}
	case err != nil:
		*proof = continuity{}
	default:
		*proof = continuity{time.Now(), reconnects}
	}
	return err
}

// consumers returns the results stream, with its state read after that of its consumers.
func (r *Relay) consumers(ctx context.Context) (results jetstream.Stream, consumers []*jetstream.ConsumerInfo, err error) {
	if results, err = r.broker.EnsureResults(ctx); err != nil || results.CachedInfo().State.Consumers == 0 {
		return results, nil, err
	}
	list := results.ListConsumers(ctx)
	for consumer := range list.Info() {
		consumers = append(consumers, consumer)
	}
	if err = list.Err(); err == nil {
		_, err = results.Info(ctx)
	}
	return results, consumers, err
}

func (r *Relay) consumersAhead(ctx context.Context) (jetstream.Stream, []*jetstream.ConsumerInfo, error) {
	results, consumers, err := r.consumers(ctx)
	return results, slices.DeleteFunc(consumers, func(c *jetstream.ConsumerInfo) bool {
		return c.Config.Durable == "" || c.Delivered.Stream <= results.CachedInfo().State.LastSeq
	}), err
}

func (r *Relay) rewindConsumers(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, ahead, err := r.consumersAhead(ctx); err != nil || len(ahead) == 0 {
		return err
	}
	return r.withGroupsLocked(ctx, func() error {
		results, ahead, err := r.consumersAhead(ctx) // another relay may have been first
		if err != nil {
			return err
		}
		for _, consumer := range ahead {
			err = errors.Join(err, r.rewind(ctx, results, consumer))
		}
		return err
	})
}

func (r *Relay) rewind(ctx context.Context, results jetstream.Stream, consumer *jetstream.ConsumerInfo) error {
	// Until its first acknowledgement, a consumer's floor does not say where it began.
	floor := max(consumer.AckFloor.Stream+1, consumer.Config.OptStartSeq)
	seq := min(floor, results.CachedInfo().State.LastSeq+1)
	log := r.log.With("consumer", consumer.Name, "sequence", seq)
	log.Info("moving back a consumer that is ahead of the results stream")
	if group, _ := stream.GroupOf(consumer); group == "" {
		// Its owner knows it by name, so it cannot be replaced. Only newer brokers can reset one.
		if _, err := results.ResetConsumerToSequence(ctx, consumer.Name, seq); err != nil {
			log.Warn("this consumer will skip results; delete it and create it again", "error", err)
		}
		return nil
	}
	if _, err := results.CreateConsumer(ctx, stream.Successor(consumer.Config, seq)); err != nil {
		return err
	}
	return results.DeleteConsumer(ctx, consumer.Name)
}
