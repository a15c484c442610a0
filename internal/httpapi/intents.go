package httpapi

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/semel-dev/semel/internal/service"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

const maxWait = 5 * time.Minute

// ByID names an intent in a path.
type ByID struct {
	ID string `path:"id"`
}

// Patience is how long a caller will wait for an intent to become final.
type Patience struct {
	Wait string `query:"wait" example:"10s" doc:"How long to wait for a final state, up to 5m. A bare number is seconds."`
}

func (p Patience) duration() (time.Duration, error) {
	text := p.Wait
	if _, err := strconv.ParseFloat(text, 64); err == nil || text == "" {
		text = "0" + text + "s"
	}
	wait, err := time.ParseDuration(text)
	if err != nil || wait < 0 || wait > maxWait {
		return 0, schemas.Errorf(schemas.CodeInvalidRequest, "wait must be a duration such as 10s, up to the limit of 5m")
	}
	return wait, nil
}

type submitInput struct {
	Patience
	Content
	IdempotencyKey string `header:"Idempotency-Key" doc:"The key, if the body has none."`
}

type getInput struct {
	ByID
	Patience
}

type listInput struct {
	Key        string    `query:"key"`
	State      string    `query:"state" enum:"pending,awaiting_approval,running,committed,failed,unknown,canceled"`
	Tool       string    `query:"tool"`
	Workflow   string    `query:"workflow"`
	Error      string    `query:"error" doc:"The code of its error."`
	Since      time.Time `query:"since" doc:"Submitted at or after this."`
	Until      time.Time `query:"until" doc:"Submitted before this."`
	Tenant     string    `query:"tenant" doc:"Defaults to the token's."`
	AllTenants bool      `query:"all_tenants" doc:"List every tenant that the token has."`
	Limit      int       `query:"limit" minimum:"1" maximum:"1000" default:"50"`
	Cursor     string    `query:"cursor" doc:"The next of the page before."`
}

type page struct {
	Intents []schemas.Intent `json:"intents" nullable:"false"`
	Next    string           `json:"next,omitempty" doc:"Pass it as cursor for the next page. Absent on the last."`
}

type timeline struct {
	Events []schemas.Event `json:"events" nullable:"false"`
}

func (d *door) routeIntents() {
	op := takes[schemas.Request](d, true, route(d, "submit", "POST /v1/intents", "Submit an intent, or get the first answer to its key", submit))
	op.Responses["200"].Description = "The intent is final, or this was a dry run."
	op.Responses["202"] = &huma.Response{Description: "The intent is stored, and not final yet.", Content: op.Responses["200"].Content}
	takes[batchRequest](d, true, route(d, "submit-batch", "POST /v1/intents/batch", "Submit up to 1,000 intents", d.submitBatch))
	route(d, "list", "GET /v1/intents", "List intents, newest first", list)
	route(d, "get", "GET /v1/intents/{id}", "Get an intent", get)
	route(d, "timeline", "GET /v1/intents/{id}/timeline", "Get an intent's timeline",
		func(ctx context.Context, s *service.Session, in *ByID) (*reply[timeline], error) {
			events, err := s.Timeline(ctx, in.ID)
			return ok(timeline{events}, err)
		})
}

func submit(ctx context.Context, s *service.Session, in *submitInput) (*reply[schemas.Intent], error) {
	wait, err := in.duration()
	if err != nil {
		return nil, err
	}
	var request schemas.Request
	if err := decode(&in.Content, schemas.MaxBodyBytes, &request); err != nil {
		return nil, err
	}
	if key := unquoteKey(in.IdempotencyKey); request.Key == "" {
		request.Key = key
	} else if key != "" && key != request.Key {
		return nil, schemas.Errorf(schemas.CodeInvalidRequest, "the Idempotency-Key header and the body's key differ; send one of them")
	}
	intent, err := s.Submit(ctx, request)
	if err != nil {
		return nil, err
	}
	out := &reply[schemas.Intent]{Status: http.StatusAccepted, Body: s.Await(ctx, intent, wait)}
	if out.Body.State.Final() || out.Body.DryRun {
		out.Status = http.StatusOK
	}
	return out, nil
}

// The IETF draft quotes the header's value and most clients do not; both mean one key.
func unquoteKey(header string) string {
	if key, err := strconv.Unquote(header); err == nil && strings.HasPrefix(header, `"`) {
		return key
	}
	return header
}

func get(ctx context.Context, s *service.Session, in *getInput) (*reply[schemas.Intent], error) {
	wait, err := in.duration()
	if err != nil {
		return nil, err
	}
	intent, err := s.Get(ctx, in.ID)
	if err != nil {
		return nil, err
	}
	return ok(s.Await(ctx, intent, wait), nil)
}

func list(ctx context.Context, s *service.Session, in *listInput) (*reply[page], error) {
	intents, next, err := s.List(ctx, outbox.Filter{
		Tenant: in.Tenant, Key: in.Key, State: schemas.State(in.State), Tool: in.Tool, Workflow: in.Workflow,
		Error: schemas.FailureCode(in.Error), Since: in.Since, Until: in.Until, Limit: in.Limit, Cursor: in.Cursor,
	}, in.AllTenants)
	return ok(page{intents, next}, err)
}
