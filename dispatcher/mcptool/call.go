package mcptool

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"regexp"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/semel-dev/semel/dispatcher/httptool"
	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/mcpwire"
	"github.com/semel-dev/semel/internal/tracing"
)

// Caller is a tool.Caller for one tool of a server. A reply's body is the whole MCP result.
type Caller struct {
	Server *Server
	Tool   string
	// Render makes the arguments. An error means that the intent's do not fit.
	Render func(call *tool.Call) ([]byte, error)
	// Classify says what an HTTP status other than 2xx proves.
	Classify func(status int) tool.Outcome
}

// Call sends one tools/call.
func (c Caller) Call(ctx context.Context, call tool.Call) tool.Reply {
	args, err := c.Render(&call)
	if err != nil {
		return tool.Reply{Outcome: tool.Invalid, Message: err.Error()}
	}
	current, err := c.Server.session(ctx)
	if err != nil {
		return tool.Reply{Outcome: tool.Deferred, Message: "nothing was sent: " + httptool.Describe(err)}
	}
	ctx, exchange := httptool.Watch(ctx, call.Effect)
	defer exchange.Close()
	ctx, request := current.tap.track(ctx, true)
	meta := mcp.Meta{mcpwire.KeyMeta: call.ProviderKey, "dev.semel/intent_id": call.ID, "dev.semel/effect": call.Effect}
	if traceparent := tracing.Of(ctx); traceparent != "" {
		meta[tracing.Header] = traceparent
	}
	_, err = current.CallTool(ctx, &mcp.CallToolParams{Name: c.Tool, Arguments: json.RawMessage(args), Meta: meta})

	sent, response := request.finish()
	if response != nil && response.Error == nil {
		return readResult(response.Result)
	}
	reply := tool.Reply{Message: "no answer: " + httptool.Describe(err)}
	if c.Server.URL != "" {
		reply = exchange.Reply(err)
	} else if !sent {
		reply = tool.Reply{Outcome: tool.Deferred, Message: "nothing was sent: " + httptool.Describe(err)}
	}
	if reply.Status >= http.StatusMultipleChoices {
		c.readRefusal(current, &reply, request.refusal)
	} else if response != nil {
		// A protocol error can follow the handler's run, as when its output fails validation.
		// The SDK wraps one of its own for a broken stream.
		if refusal, ok := response.Error.(*jsonrpc.Error); ok { //nolint:errorlint
			reply.Outcome, reply.Message = tool.Errored, refusal.Message
		}
	}
	return reply
}

var sessionLost = regexp.MustCompile(`(?i)session|not initialized`)

// readRefusal classifies an HTTP error. One that answers the call by its id came from
// past the transport, perhaps from the handler.
func (c Caller) readRefusal(current *session, reply *tool.Reply, body []byte) {
	var answer struct {
		ID    json.RawMessage
		Error struct {
			Code    int
			Message string
		}
	}
	_ = json.Unmarshal(body, &answer) // a proxy's page answers nothing
	const transportError, sessionError = -32000, -32001
	answered := answer.ID != nil && string(answer.ID) != "null" && answer.Error.Code != 0
	fromTransport := !answered || answer.Error.Code == transportError || answer.Error.Code == sessionError || answer.Error.Code == jsonrpc.CodeInvalidRequest
	switch reply.Outcome = c.Classify(reply.Status); {
	// The server has forgotten the session, and says so before it reads the call.
	case current.ID() != "" && fromTransport && (reply.Status == http.StatusNotFound || reply.Status == http.StatusBadRequest && sessionLost.Match(body)):
		c.Server.forget(current)
		reply.Outcome = tool.Deferred
	case answered && reply.Outcome == tool.Refused:
		reply.Outcome, reply.Message = tool.Errored, answer.Error.Message
	}
}

// raised stays true. encoding/json ignores the case of names, so a later member could otherwise hide an error.
type raised bool

func (r *raised) UnmarshalJSON(data []byte) error {
	var value bool
	err := json.Unmarshal(data, &value)
	*r = *r || raised(value)
	return err
}

func readResult(raw []byte) tool.Reply {
	reply := tool.Reply{Outcome: tool.Done, Body: raw}
	// Decoded apart from the content, whose shape must not hide an error.
	var verdict struct {
		IsError raised `json:"isError"`
		Type    string `json:"resultType"`
	}
	switch result, _ := mcpwire.Read(raw); {
	case json.Unmarshal(raw, &verdict) != nil:
		reply.Outcome, reply.Message = tool.Unclear, "the answer is not an MCP result"
	case bool(verdict.IsError):
		reply.Outcome, reply.Message = tool.Errored, cmp.Or(result.Text(), "the tool reported an error")
	case verdict.Type != "" && verdict.Type != "complete":
		reply.Outcome, reply.Message = tool.Errored, "the tool did not finish; it answered "+verdict.Type
	}
	return reply
}
