package stream

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// ConsumerLag returns the most results that one durable consumer has yet to acknowledge,
// and the age of the oldest that any has.
func (b *Broker) ConsumerLag(ctx context.Context) (depth int64, oldest time.Duration, err error) {
	results, err := b.Stream(ctx, Results)
	if err != nil {
		return 0, 0, err
	}
	consumers := results.ListConsumers(ctx)
	for c := range consumers.Info() {
		behind := int64(c.NumPending) + int64(c.NumAckPending)
		if c.Config.Durable == "" || behind == 0 {
			continue
		}
		// A consumer that began late has no floor until its first acknowledgement.
		from := c.AckFloor.Stream + 1
		if c.AckFloor.Stream == 0 && c.Delivered.Stream >= c.Delivered.Consumer {
			from = c.Delivered.Stream - c.Delivered.Consumer + 1
		}
		subjects := c.Config.FilterSubjects
		if subjects == nil {
			subjects = []string{cmp.Or(c.Config.FilterSubject, resultPrefix+">")}
		}
		for _, subject := range subjects {
			if first, missing := results.GetMsg(ctx, from, jetstream.WithGetMsgSubject(subject)); missing == nil {
				oldest = max(oldest, time.Since(first.Time))
			} else if !errors.Is(missing, jetstream.ErrMsgNotFound) {
				err = missing
			}
		}
		depth = max(depth, behind)
	}
	return depth, oldest, cmp.Or(err, consumers.Err())
}
