package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/semel-dev/semel/consumers"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

// printedBy returns all that a command prints, after its exit status if that is not zero.
func printedBy(t *testing.T, args ...string) string {
	output, err := command(t, args...).CombinedOutput()
	if err != nil {
		return err.Error() + ": " + string(output)
	}
	return string(output)
}

func TestOperatorsReplayResultsAndRetryWebhooks(t *testing.T) {
	t.Parallel()
	dir, broker, endpoint := t.TempDir(), NATS(t), NewProvider(t, Script(Status(500), Succeed))
	cmd := serveCmd(t, NewProvider(t, Succeed), dir, "--database-url", Database(t), "--nats-url", broker.URL)
	cmd.Env = append(cmd.Env, "HOOK="+endpoint.URL, "SECRET=whsec_dGhpcyBzZWNyZXQgaXMgb25seSBmb3IgdGVzdHM=")
	Equal(t, "write", os.WriteFile(filepath.Join(dir, "semel.yaml"), []byte(`
tools: {refund: {http: {url: "${PROVIDER}"}}}
webhooks: {billing: {url: "${HOOK}", secret: "${SECRET}", retry: {attempts: 1}}}`), 0o600), nil)
	p := launch(t, cmd)
	p.Token = read(t, dir, "data", "admin-token")
	semel := func(args ...string) string {
		return printedBy(t, append(args, "--data-dir", filepath.Join(dir, "data"))...)
	}

	p.Run("refund", "k", `{}`, schemas.Committed)
	Eventually(t, "a parked delivery", func() bool { return strings.Contains(p.Get("/v1/webhooks").Raw, `"parked":1`) })
	Contains(t, semel("webhooks", "list"), "billing", "the endpoint answered 500")
	Contains(t, semel("webhooks", "retry", "billing"), "Queued 1")
	Eventually(t, "the retry", func() bool { return endpoint.Count() == 2 })

	Contains(t, semel("results", "replay"), "exit status 1", "--since must be")
	Contains(t, semel("results", "replay", "--since", "1h", "--state", "failed"), "Queued 0")
	Contains(t, semel("results", "replay", "--since", "1h", "--json"), `{"queued":1}`)
	results := Must(broker.JetStream().Stream(t.Context(), "SEMEL_RESULTS"))(t)
	Eventually(t, "the replay", func() bool { return Must(results.Info(t.Context()))(t).State.Msgs == 2 })
}

func TestOperatorsSeeAndReplayParkedEvents(t *testing.T) {
	t.Parallel()
	const event = "b168d6b8-62ad-8054-8021-d1f6d53f2648:3"
	databaseURL := Database(t)
	semel := func(args ...string) string { return printedBy(t, append(args, "--database-url", databaseURL)...) }
	Contains(t, semel("inbox", "parked", "booking"), "exit status 1", "check --database-url")

	pool := Pool(t, databaseURL)
	inbox := Must(consumers.NewInbox(t.Context(), pool, consumers.InboxConfig{Name: "booking", Attempts: 1, Logger: Log(t)}))(t)
	Must(inbox.Middleware(func(*message.Message) ([]*message.Message, error) { return nil, errors.New("no such invoice") })(message.NewMessage(event, []byte(`{}`))))(t)
	Contains(t, semel("inbox", "parked", "bookings"), "exit status 1", "no inbox named")
	Contains(t, semel("inbox", "parked", "booking"), event, "no such invoice")
	Contains(t, semel("inbox", "replay", "booking", event), "Queued 1")
	Equal(t, "asked for", Value[bool](t, pool, `select replay from semel_inbox_failures`), true)
}

func TestAGroupFindsAWrappedToolByItsBareName(t *testing.T) {
	t.Parallel()
	broker := NATS(t)
	cmd := command(t, "mcp", "--data-dir", t.TempDir(), "--database-url", Database(t), "--nats-url", broker.URL,
		"--", "env", "-u", "RUN_AS_SEMEL", MCPServerVariable+"="+NewProvider(t, Succeed).URL, Must(os.Executable())(t))
	host := NewHost(t, &mcp.CommandTransport{Command: cmd})
	Contains(t, host.Call("refund", `{"idempotency_key":"k"}`), "ok")
	subscriber := Must(consumers.NewSubscriber(broker.Connect(), consumers.Config{Group: "billing"}))(t)
	defer subscriber.Close()
	msg := Receive(t, Must(subscriber.Subscribe(t.Context(), "results?tool=refund"))(t))
	Contains(t, string(msg.Payload), `"tool":"refund@`, `"key":"k"`)
	msg.Ack()
}
