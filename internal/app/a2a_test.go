package app_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/a2aproject/a2a-go/v2/a2asrv/taskstore"

	"github.com/semel-dev/semel/internal/app"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

// agent runs on the official server, which does not deduplicate messages. Each task
// is one request at the provider, and fails unless that gets a 200.
type agent struct {
	provider string
	// dropReply makes it lose its answer to the next message.
	dropReply atomic.Bool
	lastSend  atomic.Pointer[string]
}

func (a *agent) Execute(ctx context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		if task.Message.Parts[0].Text() == "just answer" {
			yield(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart("answered")), nil)
			return
		}
		if !yield(a2a.NewSubmittedTask(task, task.Message), nil) || !yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateWorking, nil), nil) {
			return
		}
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, a.provider, strings.NewReader(task.Message.ID))
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateFailed, a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart("no funds"))), nil)
		} else if yield(a2a.NewArtifactEvent(task, a2a.NewDataPart(map[string]any{"id": int64(9007199254740993)})), nil) {
			yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateCompleted, nil), nil)
		}
	}
}

func (*agent) Cancel(_ context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateCanceled, nil), nil)
	}
}

func agentWorld(t *testing.T, handle Handler) (w *world, a *agent, stop func(context.Context)) {
	w = newWorld(t, `
workers: 1
tools:
  billing: {a2a: &agent {url: "${AGENT}", headers: {Authorization: Bearer secret}}}
  final: {errors_final: true, a2a: *agent}
  own: {a2a: {url: "${AGENT}", headers: {Authorization: "Bearer {tenant.AGENT}"}}}
  rest: {a2a: {url: "${AGENT}/rest"}}
  plain: {http: {url: "${PROVIDER}"}}`, handle)
	a = &agent{provider: w.provider.URL}
	store := taskstore.NewInMemory(&taskstore.InMemoryStoreConfig{Authenticator: func(context.Context) (string, error) { return "semel", nil }})
	handler := a2asrv.NewHandler(a, a2asrv.WithTaskStore(store), a2asrv.WithLogger(slog.New(slog.DiscardHandler)))
	official := a2asrv.NewJSONRPCHandler(handler)
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	mux.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
		Name: "billing", SupportedInterfaces: []*a2a.AgentInterface{a2a.NewAgentInterface(server.URL+"/rpc", a2a.TransportProtocolJSONRPC)},
	}))
	mux.Handle("/rest"+a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
		Name: "rest", SupportedInterfaces: []*a2a.AgentInterface{a2a.NewAgentInterface(server.URL+"/rest", a2a.TransportProtocolHTTPJSON)},
	}))
	mux.Handle("/rest/", http.StripPrefix("/rest", a2asrv.NewRESTHandler(handler)))
	mux.HandleFunc("/rpc", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(bytes.NewReader(body)); r.Header.Get("Authorization") != "Bearer secret" {
			t.Error("a request without the tool's headers")
		}
		if bytes.Contains(body, []byte(`"SendMessage"`)) {
			if bytes.Contains(body, []byte("gateway timeout")) {
				fmt.Fprint(w, `{"message":"Endpoint request timed out"}`)
				return
			}
			if a.lastSend.Store(new(string(body))); a.dropReply.Swap(false) {
				official.ServeHTTP(httptest.NewRecorder(), r)
				panic(http.ErrAbortHandler)
			}
		}
		official.ServeHTTP(w, r)
	})
	w.variables["AGENT"] = server.URL
	return w, a, w.start(app.Roles...)
}

func TestLongTasksAreFollowedAcrossARestartWithoutAWorker(t *testing.T) {
	gate := NewGate(t)
	w, agent, stop := agentWorld(t, gate.Then(Succeed))
	var intents []Answer
	for i := range 3 { // more than there are workers
		in := w.Submit("billing", fmt.Sprint(i), `{"amount":9007199254740993}`)
		Equal(t, "messageId", Receive(t, gate.Arrived).Body, in.ProviderKey)
		intents = append(intents, w.Until(in.ID, "followed", func(a Answer) bool { return a.TaskID != "" }))
	}
	Contains(t, *agent.lastSend.Load(), `"data":{"amount":9007199254740993}`)
	Equal(t, "state", intents[0].State, schemas.Running)
	stop(t.Context())
	w.exec(`update semel.outbox set probe_at = now()`)
	w.start(app.Roles...)
	gate.Open()
	for _, in := range intents {
		Contains(t, string(w.Await(in.ID, schemas.Committed).Result), in.TaskID, `{"id":9007199254740993}`)
		Equal(t, "story", w.Story(in.ID), "submitted attempt_started task_started probe committed")
	}
	w.wantCalls(3)
}

func TestAnAgentThatDropsItsReplyGetsNoSecondMessage(t *testing.T) {
	w, agent, _ := agentWorld(t, Succeed)
	agent.dropReply.Store(true)
	in := w.Run("billing", "k", `{"text":"refund 4471"}`, schemas.Committed)
	Contains(t, w.Story(in.ID), "attempt_in_doubt unknown")
	Contains(t, *agent.lastSend.Load(), `"text":"refund 4471"`)
	w.wantCalls(1)
	Contains(t, string(w.Run("billing", "bare", `{"text":"just answer"}`, schemas.Committed).Result), "answered")
}

func TestAnAgentMaySpeakREST(t *testing.T) {
	w, _, _ := agentWorld(t, Succeed)
	Contains(t, string(w.Run("rest", "k", `{}`, schemas.Committed).Result), `{"id":9007199254740993}`)
	w.wantCalls(1)
}

func TestAFailedTaskIsDoubtUnlessErrorsAreFinal(t *testing.T) {
	w, _, _ := agentWorld(t, Status(402))
	doubted := w.Run("billing", "doubted", `{}`, schemas.Unknown)
	Contains(t, doubted.Error.Message, "no funds")
	Equal(t, "escalated", doubted.Escalated, true)
	Equal(t, "effect", w.Run("final", "final", `{}`, schemas.Failed).Error.Effect, schemas.EffectUnconfirmed)
	w.Run("billing", "no agent's answer", `{"text":"gateway timeout"}`, schemas.Unknown)
	Equal(t, "bad parts", w.Submit("billing", "bad", `{"parts":[{}]}`).Code, schemas.CodeInvalidArgs)
	w.wantCalls(2)
}

// a2aClient is the official client. Its transport loses one reply when asked to.
func (w *world) a2aClient(token string, loseReply *atomic.Bool) *a2aclient.Client {
	web := &http.Client{Transport: roundTripFunc(func(r *http.Request) (*http.Response, error) {
		response, err := bearer(token).RoundTrip(r)
		if err == nil && loseReply.Swap(false) {
			return nil, errors.Join(io.ErrUnexpectedEOF, response.Body.Close())
		}
		return response, err
	})}
	card := Must(agentcard.NewResolver(web).Resolve(w.t.Context(), w.URL+"/a2a/billing"))(w.t)
	return Must(a2aclient.NewFromCard(w.t.Context(), card, a2aclient.WithJSONRPCTransport(web)))(w.t)
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func message(id string, part *a2a.Part) *a2a.SendMessageRequest {
	return &a2a.SendMessageRequest{Message: &a2a.Message{ID: id, Role: a2a.MessageRoleUser, Parts: a2a.ContentParts{part}}}
}

func TestARetriedMessageGetsTheFirstTask(t *testing.T) {
	w, agent, _ := agentWorld(t, Succeed)
	var loseReply atomic.Bool
	client, request := w.a2aClient(w.Token, &loseReply), message("m1", a2a.NewDataPart(json.RawMessage(`{"amount":9007199254740993}`)))
	loseReply.Store(true)
	_, err := client.SendMessage(t.Context(), request)
	Equal(t, "the reply was lost", errors.Is(err, io.ErrUnexpectedEOF), true)

	task := Must(client.SendMessage(t.Context(), request))(t).(*a2a.Task)
	Equal(t, "task", fmt.Sprintln(task.Status.State, len(task.Artifacts), task.Metadata["dev.semel/duplicate"]), "TASK_STATE_COMPLETED 1 true\n")
	w.wantCalls(1)
	Contains(t, *agent.lastSend.Load(), `{"amount":9007199254740993}`)
	Contains(t, w.Post("/a2a/billing", `{"jsonrpc":"2.0","id":"1","method":"GetTask","params":{"id":"`+string(task.ID)+`"}}`).Raw, `{"id":9007199254740993}`)

	_, err = client.SendMessage(t.Context(), message("m1", a2a.NewTextPart("something else")))
	Contains(t, fmt.Sprint(err), "key_conflict")
	_, err = client.CancelTask(t.Context(), &a2a.CancelTaskRequest{ID: task.ID})
	Equal(t, "canceling a finished task", errors.Is(err, a2a.ErrTaskNotCancelable), true)
	stranger := w.a2aClient(w.Post("/v1/tokens", `{"subject":"bot","tenant":"acme"}`).Secret, &loseReply)
	_, err = stranger.GetTask(t.Context(), &a2a.GetTaskRequest{ID: task.ID})
	Equal(t, "another tenant's task", errors.Is(err, a2a.ErrTaskNotFound), true)
	Equal(t, "a tool that is no agent", w.Get("/a2a/plain/.well-known/agent-card.json").HTTP, http.StatusNotFound)
	Equal(t, "without a token", Client{T: t, URL: w.URL}.Post("/a2a/billing", `{}`).HTTP, http.StatusUnauthorized)
}

func TestAFollowUpGoesToTheAgentsOwnContext(t *testing.T) {
	gate := NewGate(t)
	w, agent, _ := agentWorld(t, gate.Then(Succeed))
	client, first, next := w.a2aClient(w.Token, new(atomic.Bool)), message("m1", a2a.NewTextPart("a")), message("m2", a2a.NewTextPart("b"))
	first.Config = &a2a.SendMessageConfig{ReturnImmediately: true}
	early := Must(client.SendMessage(t.Context(), first))(t).(*a2a.Task)
	next.Message.ContextID = early.ContextID
	_, err := client.SendMessage(t.Context(), next)
	Contains(t, fmt.Sprint(err), "no answer from the agent yet")

	gate.Open()
	w.Await(string(early.ID), schemas.Committed)
	Must(client.SendMessage(t.Context(), next))(t)
	own := Must(client.GetTask(t.Context(), &a2a.GetTaskRequest{ID: early.ID}))(t).ContextID
	Equal(t, "the agent's context is the one shown early", own == early.ContextID, false)
	Contains(t, *agent.lastSend.Load(), `"contextId":"`+own)
	w.wantCalls(2)
}

func TestACancelReachesTheAgent(t *testing.T) {
	gate := NewGate(t)
	w, _, _ := agentWorld(t, gate.Then(Succeed))
	client, request := w.a2aClient(w.Token, new(atomic.Bool)), message("m1", a2a.NewTextPart("refund"))
	request.Config = &a2a.SendMessageConfig{ReturnImmediately: true}
	id := Must(client.SendMessage(t.Context(), request))(t).(*a2a.Task).ID
	Receive(t, gate.Arrived)
	w.Until(string(id), "followed", func(a Answer) bool { return a.TaskID != "" })
	Equal(t, "state", Must(client.GetTask(t.Context(), &a2a.GetTaskRequest{ID: id}))(t).Status.State, a2a.TaskStateWorking)

	Must(client.CancelTask(t.Context(), &a2a.CancelTaskRequest{ID: id}))(t)
	Contains(t, w.Await(string(id), schemas.Unknown).Error.Message, "CANCELED") // the task had begun to act
	Equal(t, "state", Must(client.GetTask(t.Context(), &a2a.GetTaskRequest{ID: id}))(t).Status.State, a2a.TaskStateCanceled)
}

func TestAnAgentGetsTheTenantsOwnCredential(t *testing.T) {
	w, _, _ := agentWorld(t, Succeed) // which fails the test for any other
	w.do("PUT", "/v1/tenants/acme/credentials/AGENT", `{"value":"secret"}`)
	w.Run("own", "k", `{"text":"bill them"}`, schemas.Committed, `"tenant":"acme"`)
	w.wantCalls(1)
}
