// Package mcpdoor is the MCP gateway. It holds no SQL and no rules.
package mcpdoor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/mcpwire"
	"github.com/semel-dev/semel/internal/service"
	"github.com/semel-dev/semel/internal/tracing"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

// Hosts commonly give up after a minute. An answer before then can say what to do.
const patience = 50 * time.Second

const instructions = "Tools that change something take an idempotency_key. Give each action its own key, and send the same key " +
	"whenever you retry that action: it then happens once. If you are unsure whether a call went through, ask " + statusTool + "."

type door struct {
	session *service.Session
	trouble *loop.Trouble
}

// Handler serves streamable HTTP, for the session that service.From finds in a request.
func Handler(log *slog.Logger) http.Handler {
	trouble := loop.NewTrouble(log, "answer MCP calls")
	return mcp.NewStreamableHTTPHandler(func(r *http.Request) *mcp.Server {
		return (&door{service.From(r.Context()), trouble}).server()
	}, &mcp.StreamableHTTPOptions{
		Stateless: true, JSONResponse: true, MaxRequestBodyBytes: schemas.MaxBodyBytes,
		// The token does that job, and the check would refuse a reverse proxy on the same host.
		DisableLocalhostProtection: true,
	})
}

// ServeStdio serves one host until it closes the input, or ctx ends.
func ServeStdio(ctx context.Context, session *service.Session, log *slog.Logger) error {
	return (&door{session, loop.NewTrouble(log, "answer MCP calls")}).server().Run(ctx, &mcp.StdioTransport{})
}

// server answers for tools itself: they come from the database, and their JSON must pass untouched.
func (d *door) server() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "semel", Version: "1"}, &mcp.ServerOptions{
		Instructions: instructions, Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
	})
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			switch r := request.(type) {
			case *mcp.ListToolsRequest:
				return d.list(ctx)
			case *mcp.CallToolRequest:
				return d.call(ctx, r.Params)
			}
			return next(ctx, method, request)
		}
	})
	return server
}

func (d *door) list(ctx context.Context) (mcp.Result, error) {
	tools, err := d.session.Tools(ctx)
	if err != nil {
		d.trouble.Report(err)
		return nil, errors.New("the tools cannot be listed just now")
	}
	result := &mcp.ListToolsResult{Cacheable: mcp.Cacheable{CacheScope: "private"}}
	for _, info := range tools {
		result.Tools = append(result.Tools, listed(info))
	}
	result.Tools = append(result.Tools, statusListing)
	return result, nil
}

func (d *door) call(ctx context.Context, params *mcp.CallToolParamsRaw) (mcp.Result, error) {
	if params.Name == statusTool {
		return d.status(ctx, params.Arguments), nil
	}
	// The client may leave; a call that has arrived is stored all the same.
	storing, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	info, err := d.session.Tool(storing, params.Name)
	if refusal, ok := errors.AsType[*schemas.Error](err); ok {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: refusal.Message}
	} else if err != nil {
		return d.refused(err, names{}, ""), nil
	}
	n := namesFor(info)
	request, err := n.split(params.Arguments)
	if err != nil {
		return d.refused(err, n, ""), nil
	}
	// A host knows better than its model which calls are retries.
	if hostKey, _ := params.Meta[mcpwire.KeyMeta].(string); hostKey != "" {
		request.Key, request.Workflow = hostKey, modelsKey(request.Key)
	}
	request.Tool, request.Source = info.Name, "mcp"
	request.Traceparent, _ = params.Meta[tracing.Header].(string)
	request.InventedKey = info.Effect == schemas.Keyed || info.Effect == schemas.Unsafe
	if info.Effect == schemas.Read {
		request.Key = "" // a key would freeze the answer
	}
	in, err := d.session.Submit(storing, request)
	if err != nil {
		return d.refused(err, n, request.Key), nil
	}
	absorbed := in.Duplicate && in.Key != request.Key
	if in = d.session.Outcome(ctx, in, patience); in.Duplicate && !absorbed && d.session.Foreign(&in) {
		return foreign(&in, n), nil
	}
	return answer(in, info, n, absorbed), nil
}

// modelsKey is the label under which a model can find a call whose key its host replaced.
func modelsKey(key string) string {
	if key == "" {
		return ""
	}
	return fmt.Sprintf("mcp:%.250s", key)
}

const statusTool = "semel_status"

var statusListing = &mcp.Tool{
	Name:        statusTool,
	Description: "Find out whether an earlier call took effect, after a timeout, an error or a lost reply. It changes nothing.",
	InputSchema: json.RawMessage(`{"type":"object","required":["idempotency_key"],"properties":{` +
		`"idempotency_key":{"type":"string","description":"The key that the call was sent with."}}}`),
	Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true},
}

func (d *door) status(ctx context.Context, arguments []byte) *result {
	n := namesFor(schemas.ToolInfo{})
	request, err := n.split(arguments)
	if err != nil {
		return d.refused(err, n, "")
	} else if request.Key == "" {
		return failure("Give the idempotency_key that the call was sent with.")
	}
	found, _, err := d.session.List(ctx, outbox.Filter{Key: request.Key}, false)
	if err == nil && len(found) == 0 {
		found, _, err = d.session.List(ctx, outbox.Filter{Workflow: modelsKey(request.Key), Limit: 1}, false)
	}
	switch {
	case err == nil && len(found) == 0:
		return success("No call has been accepted under this key, so nothing has happened under it. You can send the call, with this same key.")
	case schemas.CodeOf(err) != "":
		return d.refused(err, n, "")
	case err != nil:
		d.trouble.Report(err)
		return failure("The status cannot be read just now. Ask again shortly.")
	}
	in := &found[0]
	return success(standing(in, n)).with(told(in)...).about(in)
}
