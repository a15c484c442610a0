package httpapi

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/semel-dev/semel/internal/results"
	"github.com/semel-dev/semel/internal/service"
	"github.com/semel-dev/semel/schemas"
)

// Proxies drop a silent connection, often after a minute.
const heartbeat = 10 * time.Second

type resultsInput struct {
	Tenants     []string `query:"tenant,explode" doc:"Defaults to all that the token may see."`
	Tools       []string `query:"tool,explode"`
	States      []string `query:"state,explode" doc:"A state, escalated or double_effect."`
	Since       string   `query:"since" doc:"An RFC 3339 time, or now. Without it or a cursor, the stream starts with the oldest result."`
	Cursor      string   `query:"cursor" doc:"The last id that was handled. It overrides since."`
	LastEventID string   `header:"Last-Event-ID" doc:"The same, as EventSource sends it. It overrides cursor."`
}

type queued struct {
	Queued int64 `json:"queued" doc:"How many events will be sent again."`
}

type webhookList struct {
	Webhooks []schemas.WebhookStatus `json:"webhooks" nullable:"false"`
}

type webhookInput struct {
	Name string `path:"name"`
}

func (d *door) routeResults() {
	op := route(d, "results", "GET /v1/results", "Follow the results, as server-sent events", d.results)
	op.Responses["200"].Content = map[string]*huma.MediaType{"text/event-stream": {Schema: schemaOf[schemas.ResultEvent](d)}}
	takes[results.Replay](d, true, route(d, "replay-results", "POST /v1/results/replay", "Publish results again",
		func(ctx context.Context, s *service.Session, in *struct{ Content }) (*reply[queued], error) {
			var replay results.Replay
			if err := decode(&in.Content, schemas.MaxBodyBytes, &replay); err != nil {
				return nil, err
			}
			n, err := s.Replay(ctx, replay)
			return ok(queued{n}, err)
		}))
	route(d, "list-webhooks", "GET /v1/webhooks", "List the webhooks, and what they have yet to accept",
		func(ctx context.Context, s *service.Session, _ *struct{}) (*reply[webhookList], error) {
			webhooks, err := s.Webhooks(ctx)
			return ok(webhookList{webhooks}, err)
		})
	route(d, "retry-webhook", "POST /v1/webhooks/{name}/retry", "Enable a webhook, and send its failed deliveries again",
		func(ctx context.Context, s *service.Session, in *webhookInput) (*reply[queued], error) {
			n, err := s.RetryWebhook(ctx, in.Name)
			return ok(queued{n}, err)
		})
}

func (d *door) results(ctx context.Context, s *service.Session, in *resultsInput) (*reply[func(huma.Context)], error) {
	filter := schemas.ResultFilter{Tenants: in.Tenants, Tools: in.Tools}
	for _, state := range in.States {
		filter.States = append(filter.States, schemas.State(state))
	}
	start := service.Start{Cursor: cmp.Or(in.LastEventID, in.Cursor), Now: in.Since == "now"}
	if in.Since != "" && !start.Now && start.Since.UnmarshalText([]byte(in.Since)) != nil {
		return nil, schemas.Errorf(schemas.CodeInvalidRequest, "since must be now, or an RFC 3339 time such as 2027-03-01T09:00:00Z; in a URL, write + as %%2B")
	}
	feed, err := s.Results(ctx, filter, start)
	return ok(func(hctx huma.Context) {
		_, w := humago.Unwrap(hctx)
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Accel-Buffering", "no") // for nginx
		out := bufio.NewWriterSize(eventWriter{w}, 64<<10)
		err := follow(ctx, feed, out)
		if ctx.Err() != nil || errors.Is(err, context.Canceled) || out.Flush() != nil {
			return
		}
		// A problem tells the client to stay away, so what may pass only closes the stream.
		if ended := d.problem(err); ended.Code != schemas.CodeUnavailable {
			fmt.Fprint(out, "event: problem\ndata: ")
			_ = writeJSON(out, ended)
			fmt.Fprintln(out)
			_ = out.Flush() // the stream ends either way
		}
	}, err)
}

// follow writes events until it cannot. An id without data moves a client's cursor past
// what its filter left out, and is the heartbeat too.
func follow(ctx context.Context, feed *service.Feed, out *bufio.Writer) error {
	var marked time.Time
	for {
		if time.Since(marked) > heartbeat {
			fmt.Fprintf(out, "id: %s\n\n", feed.Cursor)
			marked = time.Now()
		}
		if err := out.Flush(); err != nil {
			return err
		}
		items, err := feed.Next(ctx)
		if err != nil {
			return err
		}
		for _, item := range items {
			body, err := results.Encode(item.Event)
			if err = cmp.Or(err, feed.Check(ctx)); err != nil {
				return err
			}
			fmt.Fprintf(out, "id: %s\ndata: ", item.After)
			_, _ = out.Write(body) // Flush reports any error
			_, _ = out.WriteString("\n\n")
		}
	}
}

// eventWriter sends each write at once.
type eventWriter struct{ http.ResponseWriter }

func (w eventWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(w.ResponseWriter).Flush()
}
