// Package a2adoor puts an A2A endpoint and card in front of each A2A tool. A task
// is an intent, and the tool with a message's id is its key. It holds no SQL and no rules.
package a2adoor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/service"
	"github.com/semel-dev/semel/schemas"
)

// Less than the three minutes that the official client waits.
const patience = 2 * time.Minute

// Mount adds the endpoints under /a2a/. guard lets only requests with a session through.
func Mount(mux *http.ServeMux, guard func(http.Handler) http.Handler, log *slog.Logger) {
	trouble := loop.NewTrouble(log, "answer A2A calls")
	forAgent := func(serve func(*agent, http.ResponseWriter, *http.Request)) http.Handler {
		return guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			a := &agent{session: service.From(r.Context()), trouble: trouble}
			var err error
			switch a.tool, err = a.session.Tool(r.Context(), r.PathValue("tool")); {
			case err != nil && schemas.CodeOf(err) == "":
				http.Error(w, a.refusal(err).Error(), http.StatusServiceUnavailable)
			case a.tool.Protocol != schemas.ProtocolA2A:
				http.Error(w, "there is no A2A tool of that name", http.StatusNotFound)
			default:
				serve(a, w, r)
			}
		}))
	}
	mux.Handle("GET /a2a/{tool}/.well-known/agent-card.json", forAgent((*agent).serveCard))
	mux.Handle("GET /a2a/{tool}", forAgent((*agent).serveCard)) // the Go SDK takes a URL with a path for the card's own
	mux.Handle("POST /a2a/{tool}", forAgent((*agent).serveCall))
}

// agent answers one request for one tool.
type agent struct {
	session *service.Session
	tool    schemas.ToolInfo
	trouble *loop.Trouble
	body    []byte
}

func (a *agent) serveCard(w http.ResponseWriter, r *http.Request) {
	scheme := "http"
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		scheme = "https"
	}
	description := cmp.Or(a.tool.Description, a.tool.Name)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(&a2a.AgentCard{ // fails only if the client has gone
		Name: a.tool.Name, Description: description, Version: "1",
		SupportedInterfaces:  []*a2a.AgentInterface{a2a.NewAgentInterface(scheme+"://"+r.Host+"/a2a/"+a.tool.Name, a2a.TransportProtocolJSONRPC)},
		DefaultInputModes:    []string{"text/plain", "application/json"},
		DefaultOutputModes:   []string{"text/plain", "application/json"},
		Skills:               []a2a.AgentSkill{{ID: a.tool.Name, Name: a.tool.Name, Description: description, Tags: []string{string(a.tool.Effect)}}},
		SecuritySchemes:      a2a.NamedSecuritySchemes{"token": a2a.HTTPAuthSecurityScheme{Scheme: "Bearer"}},
		SecurityRequirements: a2a.SecurityRequirementsOptions{{"token": {}}},
	})
}

// serveCall keeps the body, since the SDK's decoding would round the numbers in a message.
func (a *agent) serveCall(w http.ResponseWriter, r *http.Request) {
	var err error
	if a.body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, schemas.MaxBodyBytes)); err != nil {
		http.Error(w, "the body did not arrive whole, or is larger than the limit of 8 MiB", http.StatusRequestEntityTooLarge)
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(a.body))
	a2asrv.NewJSONRPCHandler(a).ServeHTTP(w, r)
}

func (a *agent) SendMessage(ctx context.Context, request *a2a.SendMessageRequest) (a2a.SendMessageResult, error) {
	switch message := request.Message; {
	case message == nil || message.ID == "" || len(message.Parts) == 0:
		return nil, a2a.NewError(a2a.ErrInvalidParams, "a message needs a messageId and at least one part")
	case message.TaskID != "":
		return nil, a2a.NewError(a2a.ErrUnsupportedOperation, "a task takes one message; leave out taskId")
	}
	var call struct {
		Params struct {
			Message struct {
				Parts     json.RawMessage `json:"parts"`
				ContextID string          `json:"contextId,omitempty"`
			}
		}
	}
	if err := json.Unmarshal(a.body, &call); err != nil {
		return nil, a2a.NewError(a2a.ErrInvalidParams, err.Error())
	}
	var err error
	if call.Params.Message.ContextID, err = a.agentsContext(ctx, call.Params.Message.ContextID); err != nil {
		return nil, err
	}
	args, err := json.Marshal(call.Params.Message)
	if err != nil {
		return nil, a2a.NewError(a2a.ErrInvalidParams, err.Error())
	}
	// The client may leave; a message that has arrived is stored all the same.
	storing, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	in, err := a.session.Submit(storing, schemas.Request{Tool: a.tool.Name, Key: a.tool.Name + ":" + request.Message.ID, Args: args, Source: "a2a"})
	if err != nil {
		return nil, a.refusal(err)
	}
	if request.Config == nil || !request.Config.ReturnImmediately {
		in = a.session.Outcome(ctx, in, patience)
	}
	return taskOf(&in), nil
}

// agentsContext translates the context that a task shows until the agent has named its own.
func (a *agent) agentsContext(ctx context.Context, id string) (string, error) {
	in, err := a.find(ctx, a2a.TaskID(id))
	switch {
	case errors.Is(err, a2a.ErrTaskNotFound):
		return id, nil
	case err != nil:
		return "", err
	case taskOf(&in).ContextID == id:
		return "", a2a.NewError(a2a.ErrInvalidParams, "that context's first task has no answer from the agent yet; wait for it, or leave out contextId")
	}
	return taskOf(&in).ContextID, nil
}

func (a *agent) find(ctx context.Context, id a2a.TaskID) (schemas.Intent, error) {
	in, err := a.session.Get(ctx, string(id))
	if err != nil {
		return in, a.refusal(err)
	} else if in.Tool != a.tool.Name {
		return in, a2a.ErrTaskNotFound
	}
	return in, nil
}

func (a *agent) GetTask(ctx context.Context, request *a2a.GetTaskRequest) (*a2a.Task, error) {
	in, err := a.find(ctx, request.ID)
	if err != nil {
		return nil, err
	}
	return taskOf(&in), nil
}

func (a *agent) CancelTask(ctx context.Context, request *a2a.CancelTaskRequest) (*a2a.Task, error) {
	in, err := a.find(ctx, request.ID)
	if err != nil {
		return nil, err
	}
	if in, err = a.session.Cancel(ctx, in.ID, "canceled over A2A"); err != nil {
		return nil, a.refusal(err)
	}
	in = a.session.Outcome(ctx, in, 5*time.Second)
	return taskOf(&in), nil
}

func (a *agent) refusal(err error) error {
	refusal, ok := errors.AsType[*schemas.Error](err)
	switch {
	case !ok || refusal.Code == schemas.CodeUnavailable:
		a.trouble.Report(err)
		return a2a.NewError(a2a.ErrInternalError, "this may or may not have been stored; send the same request again, with the same messageId")
	case refusal.Code == schemas.CodeNotFound:
		return a2a.ErrTaskNotFound
	case refusal.Code == schemas.CodeDenied || refusal.Code == schemas.CodeForbidden:
		return a2a.NewError(a2a.ErrUnauthorized, refusal.Error())
	case refusal.Code == schemas.CodeWrongState:
		return a2a.NewError(a2a.ErrTaskNotCancelable, refusal.Message)
	}
	return a2a.NewError(a2a.ErrInvalidParams, refusal.Error())
}

func unsupported(yield func(a2a.Event, error) bool) { yield(nil, a2a.ErrUnsupportedOperation) }

func (*agent) SubscribeToTask(context.Context, *a2a.SubscribeToTaskRequest) iter.Seq2[a2a.Event, error] {
	return unsupported
}

func (*agent) SendStreamingMessage(context.Context, *a2a.SendMessageRequest) iter.Seq2[a2a.Event, error] {
	return unsupported
}

func (*agent) ListTasks(context.Context, *a2a.ListTasksRequest) (*a2a.ListTasksResponse, error) {
	return nil, a2a.ErrUnsupportedOperation
}

func (*agent) GetTaskPushConfig(context.Context, *a2a.GetTaskPushConfigRequest) (*a2a.PushConfig, error) {
	return nil, a2a.ErrPushNotificationNotSupported
}

func (*agent) ListTaskPushConfigs(context.Context, *a2a.ListTaskPushConfigRequest) (*a2a.ListTaskPushConfigResponse, error) {
	return nil, a2a.ErrPushNotificationNotSupported
}

func (*agent) CreateTaskPushConfig(context.Context, *a2a.PushConfig) (*a2a.PushConfig, error) {
	return nil, a2a.ErrPushNotificationNotSupported
}

func (*agent) DeleteTaskPushConfig(context.Context, *a2a.DeleteTaskPushConfigRequest) error {
	return a2a.ErrPushNotificationNotSupported
}

func (*agent) GetExtendedAgentCard(context.Context, *a2a.GetExtendedAgentCardRequest) (*a2a.AgentCard, error) {
	return nil, a2a.ErrExtendedCardNotConfigured
}
