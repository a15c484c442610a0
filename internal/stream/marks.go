package stream

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// A database loses only its tail, so the dispatchers that worked last speak for all.
const keptMarks = 32

func (b *Broker) marks() string { return "SEMEL_MARKS_" + b.installation[:8] }

func (b *Broker) markPrefix() string { return "semel.marks." + b.installation[:8] + "." }

// EnsureMarks creates the stream of marks if it is missing.
func (b *Broker) EnsureMarks(ctx context.Context) error {
	_, err := b.ensure(ctx, jetstream.StreamConfig{
		Name: b.marks(), Subjects: []string{b.markPrefix() + "*"}, MaxMsgsPerSubject: 1, MaxMsgs: keptMarks,
	})
	return err
}

// PutMark replaces one process's message in the stream of marks.
func (b *Broker) PutMark(ctx context.Context, process string, body []byte) error {
	_, err := b.Publish(ctx, b.markPrefix()+process, body)
	return err
}

// Marks returns each process's message. A missing stream has none.
func (b *Broker) Marks(ctx context.Context) (bodies [][]byte, err error) {
	s, err := b.Stream(ctx, b.marks())
	var info *jetstream.StreamInfo
	if err == nil {
		info, err = s.Info(ctx, jetstream.WithSubjectFilter(b.markPrefix()+"*"))
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("open the stream %s: %w", b.marks(), err)
	}
	for subject := range info.State.Subjects {
		if message, err := s.GetLastMsgForSubject(ctx, subject); err == nil {
			bodies = append(bodies, message.Data)
		} else if !errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil, fmt.Errorf("read the stream %s: %w", b.marks(), err)
		}
	}
	return bodies, nil
}
