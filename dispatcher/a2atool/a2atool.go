// Package a2atool sends a message to an A2A agent, and follows the task that it starts.
package a2atool

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"

	"github.com/semel-dev/semel/dispatcher/httptool"
	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/a2awire"
	"github.com/semel-dev/semel/schemas"
)

// Agent is a tool.Caller. A reply's body is the agent's task, or its bare message.
type Agent struct {
	// URL is the agent's card if it ends in .json, and otherwise what the card lies under.
	URL *url.URL
	// Header gives what goes only to that scheme and host, whatever the card names.
	Header func(call *tool.Call) (http.Header, error)
	// Classify says what an HTTP status other than 2xx proves.
	Classify func(status int) tool.Outcome

	client atomic.Pointer[a2aclient.Client]
}

func (a *Agent) connect(ctx context.Context) (*a2aclient.Client, error) {
	if client := a.client.Load(); client != nil {
		return client, nil
	}
	web := httptool.NewClient(a.around)
	location := a.URL
	if !strings.HasSuffix(location.Path, ".json") {
		location = location.JoinPath(".well-known", "agent-card.json")
	}
	card, err := agentcard.NewResolver(web).Resolve(ctx, location.String())
	if err != nil {
		return nil, fmt.Errorf("read the agent's card: %s", httptool.Describe(err))
	}
	client, err := a2aclient.NewFromCard(ctx, card,
		a2aclient.WithDefaultsDisabled(), a2aclient.WithJSONRPCTransport(web), a2aclient.WithRESTTransport(web))
	if err == nil {
		a.client.Store(client)
	}
	return client, err
}

type (
	bodyKey struct{}
	callKey struct{}
)

// around adds the headers, and keeps the response's own bytes for whoever asked.
func (a *Agent) around(request *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	if request.URL.Scheme == a.URL.Scheme && strings.EqualFold(request.URL.Host, a.URL.Host) {
		header, err := a.Header(request.Context().Value(callKey{}).(*tool.Call))
		if err != nil {
			return nil, err
		}
		maps.Copy(request.Header, header)
	}
	response, err := send(request)
	kept, _ := request.Context().Value(bodyKey{}).(*[]byte)
	if err != nil || kept == nil {
		return response, err
	}
	defer response.Body.Close()
	if *kept, err = io.ReadAll(io.LimitReader(response.Body, 8*schemas.MaxResultBytes)); err != nil {
		return nil, err
	}
	copied := *response
	copied.Body = io.NopCloser(bytes.NewReader(*kept))
	return &copied, nil
}

// Message makes a message of a tool's arguments: their parts if they have any, the
// text if that is all they hold, and otherwise the arguments as data.
func Message(args []byte) (*a2a.Message, error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(args, &members); err != nil {
		return nil, err
	}
	message := &a2a.Message{Role: a2a.MessageRoleUser, Parts: a2a.ContentParts{a2a.NewDataPart(json.RawMessage(args))}}
	var (
		text  string
		given a2awire.Message
	)
	if members["parts"] != nil {
		if err := json.Unmarshal(args, &given); err != nil || len(given.Parts) == 0 {
			return nil, errors.New("parts must be a list of A2A parts, each with text, data, raw or url")
		}
		message.Parts, message.ContextID = a2a.ContentParts(given.Parts), given.ContextID
	} else if len(members) == 1 && json.Unmarshal(members["text"], &text) == nil {
		message.Parts = a2a.ContentParts{a2a.NewTextPart(text)}
	}
	return message, nil
}

// Call sends the message, with the provider key as its id. It asks for an answer
// at once, so that the task's id is known before the work is done.
func (a *Agent) Call(ctx context.Context, call tool.Call) tool.Reply {
	ctx = context.WithValue(ctx, callKey{}, &call)
	message, err := Message(call.Args)
	if err != nil {
		return tool.Reply{Outcome: tool.Invalid, Message: err.Error()}
	}
	message.ID, message.Metadata = call.ProviderKey, map[string]any{"dev.semel/intent_id": call.ID, "dev.semel/effect": string(call.Effect)}
	client, err := a.connect(ctx)
	if err != nil {
		return tool.Reply{Outcome: tool.Deferred, Message: "nothing was sent: " + err.Error()}
	}
	var body []byte
	ctx, exchange := httptool.Watch(context.WithValue(ctx, bodyKey{}, &body), call.Effect)
	defer exchange.Close()
	_, err = client.SendMessage(ctx, &a2a.SendMessageRequest{Message: message, Config: &a2a.SendMessageConfig{ReturnImmediately: true}})

	reply := exchange.Reply(err)
	var sent struct{ Task, Message json.RawMessage }
	result, refusal := unwrap(body)
	_ = json.Unmarshal(result, &sent)
	var bare struct{ Parts []json.RawMessage } // a gateway's error page can have a member named message too
	switch _ = json.Unmarshal(sent.Message, &bare); {
	case reply.Status >= http.StatusMultipleChoices:
		reply.Outcome, reply.Body = a.Classify(reply.Status), body
	case bytes.HasPrefix(sent.Task, []byte("{")):
		return readTask(sent.Task)
	case bare.Parts != nil:
		return tool.Reply{Outcome: tool.Done, Body: sent.Message}
	case refusal != "":
		reply.Outcome, reply.Message, reply.Body = tool.Errored, refusal, body
	case reply.Outcome == tool.Deferred:
		a.client.Store(nil) // the agent may have moved
	}
	return reply
}

// unwrap takes a JSON-RPC response apart. A REST response is its own result.
func unwrap(body []byte) (result []byte, refusal string) {
	var envelope struct {
		JSONRPC string
		Result  json.RawMessage
		Error   *struct{ Message string }
	}
	switch err := json.Unmarshal(body, &envelope); {
	case err != nil || envelope.JSONRPC == "":
		return body, ""
	case envelope.Error != nil:
		return nil, "the agent answered: " + envelope.Error.Message
	}
	return envelope.Result, ""
}

func readTask(raw []byte) tool.Reply {
	var task struct {
		ID     string
		Status struct {
			State   a2a.TaskState
			Message struct{ Parts []struct{ Text string } }
		}
	}
	if json.Unmarshal(raw, &task) != nil || task.ID == "" {
		return tool.Reply{Message: "the answer is not an A2A task"}
	}
	reply := tool.Reply{Outcome: tool.Errored, Task: task.ID, Body: raw, Message: "the task is " + string(task.Status.State)}
	for _, part := range task.Status.Message.Parts {
		reply.Message += ": " + part.Text
	}
	switch task.Status.State {
	case a2a.TaskStateCompleted:
		reply.Outcome, reply.Message = tool.Done, ""
	case a2a.TaskStateSubmitted, a2a.TaskStateWorking:
		reply.Outcome = tool.Started
	}
	return reply
}

// Probe returns the Caller that looks after a sent message.
func (a *Agent) Probe() tool.Caller { return prober{a} }

type prober struct{ *Agent }

// Call reads the intent's task. It never answers absent: an agent may purge tasks,
// and leave messages out of their history.
func (p prober) Call(ctx context.Context, call tool.Call) tool.Reply {
	ctx = context.WithValue(ctx, callKey{}, &call)
	client, err := p.connect(ctx)
	id := a2a.TaskID(call.Task)
	if err == nil && id == "" {
		id, err = findTask(ctx, client, call.ProviderKey)
	}
	if err != nil {
		return tool.Reply{Message: httptool.Describe(err)}
	}
	if call.Stop {
		_, _ = client.CancelTask(ctx, &a2a.CancelTaskRequest{ID: id}) // the task's state says whether it worked
	}
	var body []byte
	_, err = client.GetTask(context.WithValue(ctx, bodyKey{}, &body), &a2a.GetTaskRequest{ID: id, HistoryLength: new(0)})
	result, refusal := unwrap(body)
	if reply := readTask(result); reply.Task != "" {
		return reply
	} else if errors.Is(err, a2a.ErrTaskNotFound) {
		return tool.Reply{Outcome: tool.Unclear, Message: "the agent no longer knows the task"}
	}
	return tool.Reply{Message: cmp.Or(refusal, httptool.Describe(err))}
}

// findTask looks through the latest tasks for the message, since A2A cannot search by it.
func findTask(ctx context.Context, client *a2aclient.Client, messageID string) (a2a.TaskID, error) {
	const pages = 10
	request := &a2a.ListTasksRequest{PageSize: 100, HistoryLength: new(100)}
	for range pages {
		page, err := client.ListTasks(ctx, request)
		if err != nil {
			return "", err
		}
		for _, task := range page.Tasks {
			if task != nil && slices.ContainsFunc(task.History, func(m *a2a.Message) bool { return m != nil && m.ID == messageID }) {
				return task.ID, nil
			}
		}
		if request.PageToken = page.NextPageToken; page.NextPageToken == "" {
			break
		}
	}
	return "", errors.New("none of the agent's latest tasks holds the message")
}
