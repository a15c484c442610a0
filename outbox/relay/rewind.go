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
	// maxSize is the stream's own limit on a message at that time, if it is positive.
	maxSize int32
}

// In a cluster, the stream's server can restart unseen, but not in less time than this.
const shortestRestart = time.Second

func (r *Relay) publishWatched(ctx context.Context, proof *continuity, rows []resultRow, into *receipt) error {
	conn := r.broker.Conn()
	reconnects := conn.Stats().Reconnects
	if reconnects != proof.reconnects || time.Since(proof.at) > shortestRestart {
		results, err := r.rewindConsumers(ctx)
		if err != nil {
			return fmt.Errorf("check the stream's consumers: %w", err)
		}
		proof.maxSize = results.CachedInfo().Config.MaxMsgSize
	}
	limit := int(conn.MaxPayload())
	if proof.maxSize > 0 {
		limit = min(limit, int(proof.maxSize))
	}
	left, err := r.publishRows(rows, limit-stream.HeaderRoom, into)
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
		proof.at, proof.reconnects = time.Now(), reconnects
	}
	return err
}

// consumers returns the results stream, with its state read after that of its consumers.
func (r *Relay) consumers(ctx context.Context) (results jetstream.Stream, consumers []*jetstream.ConsumerInfo, err error) {
	if results, err = r.broker.EnsureResults(ctx); err != nil || results.CachedInfo().State.Consumers == 0 {
		return results, nil, err
	}
	consumers, err = stream.Hedge(ctx, func(ctx context.Context) (found []*jetstream.ConsumerInfo, _ error) {
		list := results.ListConsumers(ctx)
		for consumer := range list.Info() {
			found = append(found, consumer)
		}
		return found, list.Err()
	})
	if err == nil {
		results, err = r.broker.EnsureResults(ctx)
	}
	return results, consumers, err
}

func (r *Relay) consumersAhead(ctx context.Context) (jetstream.Stream, []*jetstream.ConsumerInfo, error) {
	results, consumers, err := r.consumers(ctx)
	if err != nil {
		return nil, nil, err
	}
	return results, slices.DeleteFunc(consumers, func(c *jetstream.ConsumerInfo) bool {
		return c.Config.Durable == "" || c.Delivered.Stream <= results.CachedInfo().State.LastSeq
	}), nil
}

func (r *Relay) rewindConsumers(ctx context.Context) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	results, ahead, err := r.consumersAhead(ctx)
	if err != nil || len(ahead) == 0 {
		return results, err
	}
	return results, r.withGroupsLocked(ctx, func() error {
		results, ahead, err := r.consumersAhead(ctx) // another relay may have been first
		if err != nil {
			return err
		}
		// An older broker may not answer a reset, which must not use up the groups' time.
		resetting, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		for _, consumer := range ahead {
			// Until its first acknowledgement, a consumer's floor does not say where it began.
			seq := min(max(consumer.AckFloor.Stream+1, consumer.Config.OptStartSeq), results.CachedInfo().State.LastSeq+1)
			r.log.Info("moving back a consumer that is ahead of the results stream", "consumer", consumer.Name, "sequence", seq)
			if group, _ := stream.GroupOf(consumer); group != "" {
				err = errors.Join(err, replace(ctx, results, consumer, seq))
			} else if _, err := results.ResetConsumerToSequence(resetting, consumer.Name, seq); err != nil {
				// Its owner knows it by name, so it cannot be replaced.
				r.log.Warn("a consumer will skip results; delete it and create it again", "consumer", consumer.Name, "error", err)
			}
		}
		return err
	})
}

func replace(ctx context.Context, results jetstream.Stream, consumer *jetstream.ConsumerInfo, seq uint64) error {
	if _, err := results.CreateConsumer(ctx, stream.Successor(consumer.Config, seq)); err != nil {
		return err
	}
	return results.DeleteConsumer(ctx, consumer.Name)
}
