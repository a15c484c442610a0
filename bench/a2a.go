package main

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"net/http"
	"net/http/httptest"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
)

// overA2A calls an agent through Semel's endpoint, with the official client and server. Each call waits for its answer.
var overA2A = alone(func(ctx context.Context, t *trial) error {
	routes := http.NewServeMux()
	provider := httptest.NewServer(routes)
	t.atEnd(provider.Close)
	card := func(url string) *a2a.AgentCard {
		return &a2a.AgentCard{Name: "refund", SupportedInterfaces: []*a2a.AgentInterface{a2a.NewAgentInterface(url, a2a.TransportProtocolJSONRPC)}}
	}
	routes.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(card(provider.URL+"/refund")))
	for path, counted := range map[string]*trial{"/refund": t, "/uncounted": {}} {
		routes.Handle(path, a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(agent{counted}, a2asrv.WithLogger(slog.New(slog.DiscardHandler)))))
	}
	if err := startServer(ctx, t, `tools: {refund: {a2a: {url: "${PROVIDER}"}}}`, provider.URL); err != nil {
		return err
	}
	caller := func(url string) (func(context.Context, refund) error, error) {
		client, err := a2aclient.NewFromCard(ctx, card(url), a2aclient.WithJSONRPCTransport(&http.Client{Transport: t.client()}))
		return func(ctx context.Context, args refund) error {
			answer, err := client.SendMessage(ctx, &a2a.SendMessageRequest{Message: &a2a.Message{
				ID: args.Key, Role: a2a.MessageRoleUser, Parts: a2a.ContentParts{a2a.NewDataPart(args)},
			}})
			if task, ok := answer.(*a2a.Task); ok && task.Status.State != a2a.TaskStateCompleted {
				return fmt.Errorf("the task is %s", task.Status.State)
			}
			return err
		}, err
	}
	through, err := caller(t.server.URL + "/a2a/refund")
	if err != nil {
		return err
	}
	t.enqueue = func(ctx context.Context, batch []refund) error { return through(ctx, batch[0]) }
	t.bypass, err = caller(provider.URL + "/uncounted")
	return err
})

// agent answers at once, with a message.
type agent struct{ *trial }

func (a agent) Execute(_ context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		yield(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart(a.tool(refund{Invoice: task.Message.ID}).Refund)), nil)
	}
}

func (agent) Cancel(context.Context, *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) { yield(nil, a2a.ErrTaskNotCancelable) }
}
