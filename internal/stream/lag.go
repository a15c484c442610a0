package stream

import (
	"cmp"
	"context"
	"errors"
	"slices"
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
	var consumers []*jetstream.ConsumerInfo
	list := results.ListConsumers(ctx)
	for c := range list.Info() {
		consumers = append(consumers, c)
	}
	for _, c := range consumers {
		behind := int64(c.NumPending) + int64(c.NumAckPending)
		if c.Config.Durable == "" || behind == 0 || superseded(c, consumers) {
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
	return depth, oldest, cmp.Or(err, list.Err())
}

// A member whose handlers are all busy has no pull waiting, so a delivery this recent counts as one.
const pullMemory = time.Minute

// superseded reports whether a group has left a consumer for one with another filter. It
// goes by last use, not by age, since a filter may be changed back.
func superseded(c *jetstream.ConsumerInfo, all []*jetstream.ConsumerInfo) bool {
	group, _ := GroupOf(c)
	if group == "" || c.NumWaiting > 0 || c.Delivered.Last != nil && c.TimeStamp.Sub(*c.Delivered.Last) < pullMemory {
		return false
	}
	return slices.ContainsFunc(all, func(other *jetstream.ConsumerInfo) bool {
		its, _ := GroupOf(other)
		return its == group && lastUse(other).After(lastUse(c))
	})
}

func lastUse(c *jetstream.ConsumerInfo) time.Time {
	return *cmp.Or(c.Delivered.Last, &c.Created)
}
