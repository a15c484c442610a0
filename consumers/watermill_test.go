package consumers_test

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/consumers"
	. "github.com/semel-dev/semel/internal/testenv"
)

const topicOfTool = "results?tool="

// publisher stands in for the relay, since Watermill's suite brings its own messages.
type publisher struct{ jetstream.JetStream }

func (publisher) Close() error { return nil }

func (p publisher) Publish(topic string, messages ...*message.Message) error {
	for _, msg := range messages {
		out := nats.NewMsg("semel.results.default." + strings.TrimPrefix(topic, topicOfTool) + ".committed")
		out.Data = msg.Payload
		for name, value := range msg.Metadata {
			out.Header.Set(name, value)
		}
		if _, err := p.PublishMsg(context.Background(), out, jetstream.WithMsgID(msg.UUID+"#"+topic)); err != nil {
			return err
		}
	}
	return nil
}

// WATERMILL_FULL=1 runs the suite with its larger counts.
func TestWatermillsOwnSuite(t *testing.T) {
	w := newWorld(t)
	conn, js := w.broker.Connect(), w.broker.JetStream()
	inGroup := func(t *testing.T, group string) (message.Publisher, message.Subscriber) {
		s := Must(consumers.NewSubscriber(conn, consumers.Config{Group: group, Logger: Log(w.t)}))(t)
		t.Cleanup(func() { _ = s.Close() })
		return publisher{js}, s
	}
	tests.TestPubSub(t, tests.Features{
		ConsumerGroups: true, Persistent: true, ForceShort: os.Getenv("WATERMILL_FULL") == "",
		GenerateTopicFunc: func(test tests.TestContext) string { return topicOfTool + string(test.TestID) },
	}, func(t *testing.T) (message.Publisher, message.Subscriber) { return inGroup(t, "suite") }, inGroup)
}
