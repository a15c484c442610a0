// Package httpapi is the HTTP door. It holds no SQL and no rules.
package httpapi

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/go-json-experiment/json"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/service"
	"github.com/semel-dev/semel/internal/tracing"
	"github.com/semel-dev/semel/schemas"
)

type door struct {
	api     huma.API
	service *service.Service
	trouble *loop.Trouble
}

// Mount adds /v1 and /openapi.json to mux. It returns its check of tokens, for other doors.
func Mount(mux *http.ServeMux, s *service.Service, log *slog.Logger) (guard func(http.Handler) http.Handler) {
	config := huma.DefaultConfig("Semel", "1")
	config.Info.Description = "An agent states an intent once; Semel makes it take effect once, or says that it does not know yet."
	config.DocsPath, config.SchemasPath, config.CreateHooks = "", "", nil
	config.RejectUnknownQueryParameters = true // a misspelt filter would otherwise match everything
	format := huma.Format{Marshal: writeJSON, Unmarshal: func(data []byte, v any) error { return json.Unmarshal(data, v) }}
	config.Formats = map[string]huma.Format{"application/json": format, "json": format}
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}}
	config.Security = []map[string][]string{{"token": {}}}

	routes := http.NewServeMux()
	d := &door{api: humago.New(routes, config), service: s, trouble: loop.NewTrouble(log, "answer API requests")}
	d.routeIntents()
	d.routeOrders()
	d.routeOperations()
	d.routeTools()
	d.routeTokens()
	d.routeCredentials()
	d.routeResults()
	routes.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		d.refuse(w, schemas.Errorf(schemas.CodeNotFound, "there is no such operation; /openapi.json lists them"))
	})
	mux.Handle("/v1/", d.guard(routes))
	mux.Handle("GET /openapi.json", routes)
	return d.guard
}

func writeJSON(w io.Writer, v any) error {
	if err := json.MarshalWrite(w, v, payload.Lenient, json.Deterministic(true)); err != nil {
		return err
	}
	_, err := io.WriteString(w, "\n")
	return err
}

// guard runs before any body is read.
func (d *door) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		var session *service.Session
		err := schemas.Errorf(schemas.CodeUnauthorized, "send a token in the header Authorization: Bearer TOKEN")
		if scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
			session, err = d.service.Open(r.Context(), strings.TrimSpace(secret))
		}
		if err != nil {
			d.refuse(w, err)
			return
		}
		next.ServeHTTP(w, r.WithContext(session.Into(tracing.With(r.Context(), r.Header.Get(tracing.Header)))))
	})
}

func (d *door) refuse(w http.ResponseWriter, err error) {
	p := d.problem(err)
	if p.Status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.Header().Set("Content-Type", problemType)
	w.WriteHeader(p.Status)
	_ = writeJSON(w, p) // fails only if the client has gone
}

// reply is a response with a JSON body.
type reply[T any] struct {
	Status int
	Body   T
}

func ok[T any](body T, err error) (*reply[T], error) {
	return &reply[T]{Status: http.StatusOK, Body: body}, err
}

// route registers an operation, whose pattern is "METHOD /path".
func route[In, Out any](d *door, id, pattern, summary string,
	handle func(context.Context, *service.Session, *In) (*reply[Out], error),
) *huma.Operation {
	method, path, _ := strings.Cut(pattern, " ")
	huma.Register(d.api, huma.Operation{OperationID: id, Method: method, Path: path, Summary: summary},
		func(ctx context.Context, in *In) (*reply[Out], error) {
			out, err := handle(ctx, service.From(ctx), in)
			if err != nil {
				return nil, d.problem(err)
			}
			return out, nil
		})
	item := d.api.OpenAPI().Paths[path]
	return map[string]*huma.Operation{"GET": item.Get, "POST": item.Post, "PUT": item.Put, "DELETE": item.Delete}[method]
}

// routeWithBody is route, for an operation that decodes a small body and answers 200.
func routeWithBody[In any, P interface {
	*In
	content() *Content
}, Body, Out any](d *door, id, pattern, summary string, needsBody bool, handle func(context.Context, *service.Session, P, Body) (Out, error)) {
	takes[Body](d, needsBody, route(d, id, pattern, summary, func(ctx context.Context, s *service.Session, in *In) (*reply[Out], error) {
		var body Body
		if err := decode(P(in).content(), schemas.MaxBodyBytes, &body); err != nil {
			return nil, err
		}
		return ok(handle(ctx, s, in, body))
	}))
}

func schemaOf[T any](d *door) *huma.Schema {
	return d.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[T](), true, "")
}

// takes documents an operation's body, which the operation decodes itself.
func takes[T any](d *door, required bool, op *huma.Operation) *huma.Operation {
	op.RequestBody = &huma.RequestBody{Required: required, Content: map[string]*huma.MediaType{"application/json": {Schema: schemaOf[T](d)}}}
	return op
}
