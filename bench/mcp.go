package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// overMCP calls an MCP server through the gateway, all over streamable HTTP. Each call waits for its result.
var overMCP = alone(func(ctx context.Context, t *trial) error {
	tools := mcp.NewServer(&mcp.Implementation{Name: "payments", Version: "1"}, nil)
	for name, run := range map[string]func(refund) receipt{"refund": t.tool, "uncounted": func(refund) receipt { return receipt{} }} {
		mcp.AddTool(tools, &mcp.Tool{Name: name}, func(_ context.Context, _ *mcp.CallToolRequest, args refund) (*mcp.CallToolResult, receipt, error) {
			return nil, run(args), nil
		})
	}
	provider := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools },
		&mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true}))
	t.atEnd(provider.Close)
	if err := startServer(ctx, t, `mcp_servers: {payments: {url: "${PROVIDER}"}}`, provider.URL); err != nil {
		return err
	}
	caller := func(endpoint, tool string) (func(context.Context, refund) error, error) {
		session, err := mcp.NewClient(&mcp.Implementation{Name: "host", Version: "1"}, nil).
			Connect(ctx, &mcp.StreamableClientTransport{Endpoint: endpoint, HTTPClient: &http.Client{Transport: t.client()}}, nil)
		return func(ctx context.Context, args refund) error {
			result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: args, Meta: mcp.Meta{"dev.semel/idempotency_key": args.Key}})
			if err == nil && result.IsError {
				return fmt.Errorf("the call failed: %v", result.Content[0])
			}
			return err
		}, err
	}
	through, err := caller(t.server.URL+"/mcp", "refund")
	if err != nil {
		return err
	}
	t.enqueue = func(ctx context.Context, batch []refund) error { return through(ctx, batch[0]) }
	t.bypass, err = caller(provider.URL, "uncounted")
	return err
})
