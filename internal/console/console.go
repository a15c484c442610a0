// Package console is the door for people: pages and forms, drawn on the server. It
// holds no SQL and no rules.
package console

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"

	"github.com/semel-dev/semel/internal/loop"
	"github.com/semel-dev/semel/internal/service"
	"github.com/semel-dev/semel/schemas"
)

const root = "/console/"

var headers = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
	"Cache-Control":                "no-store",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "same-origin", // with no-referrer, browsers would hide the Origin of our own forms
	"X-Content-Type-Options":       "nosniff",
}

type door struct {
	service *service.Service
	trouble *loop.Trouble
}

// visit is one request. session is nil before sign-in.
type visit struct {
	*door
	w       http.ResponseWriter
	r       *http.Request
	ctx     context.Context
	session *service.Session
}

// Mount adds /console/ to mux, and sends / there.
func Mount(mux *http.ServeMux, s *service.Service, log *slog.Logger) {
	d := &door{service: s, trouble: loop.NewTrouble(log, "serve the console")}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /console/static/{name}", serveAsset)
	routes.Handle("GET /console/sign-in", d.open((*visit).signInPage))
	routes.Handle("POST /console/sign-in", d.open((*visit).signIn))
	routes.Handle("POST /console/sign-out", d.open((*visit).signOut))
	for pattern, serve := range map[string]func(*visit) error{
		"GET /console/{$}":           (*visit).overview,
		"GET /console/inbox":         (*visit).inbox,
		"POST /console/inbox":        (*visit).orderGroup,
		"GET /console/intents":       (*visit).search,
		"GET /console/intents/{id}":  (*visit).intent,
		"POST /console/intents/{id}": (*visit).order,
		"GET /console/tools":         (*visit).tools,
		"POST /console/tools":        (*visit).pace,
		root:                         func(*visit) error { return schemas.Errorf(schemas.CodeNotFound, "there is no such page") },
	} {
		routes.Handle(pattern, d.guarded(serve))
	}
	protection := http.NewCrossOriginProtection()
	protection.SetDenyHandler(d.open(func(*visit) error {
		return schemas.Errorf(schemas.CodeForbidden, "that form came from another site, so nothing was done")
	}))
	protected := http.MaxBytesHandler(protection.Handler(routes), schemas.MaxBodyBytes)
	mux.HandleFunc(root, func(w http.ResponseWriter, r *http.Request) {
		for name, value := range headers {
			w.Header().Set(name, value)
		}
		protected.ServeHTTP(w, r)
	})
	mux.Handle("GET /{$}", http.RedirectHandler(root, http.StatusFound))
}

// open serves anyone, and shows an error as a page.
func (d *door) open(serve func(*visit) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := &visit{door: d, w: w, r: r, ctx: r.Context()}
		if err := serve(v); err != nil {
			p := v.problem(err)
			if err := show(v, "problem", frame{Title: http.StatusText(p.Status), Problem: p}, struct{}{}); err != nil {
				http.Error(w, v.problem(err).Message, http.StatusInternalServerError)
			}
		}
	})
}

// guarded serves those who have signed in, and checks that before any body is read.
func (d *door) guarded(serve func(*visit) error) http.Handler {
	return d.open(func(v *visit) (err error) {
		if v.session, err = v.resume(); schemas.CodeOf(err) == schemas.CodeUnauthorized {
			return v.askToSignIn()
		} else if err != nil {
			return err
		}
		return serve(v)
	})
}

// problem is an error that a person may read.
type problem struct {
	Status  int
	Message string
}

var statuses = map[schemas.Code]int{
	schemas.CodeUnauthorized: http.StatusUnauthorized, schemas.CodeForbidden: http.StatusForbidden, schemas.CodeNotFound: http.StatusNotFound,
	schemas.CodeWrongState: http.StatusConflict, schemas.CodeUnavailable: http.StatusServiceUnavailable,
}

// problem shows a refusal as it is. Any other error goes to the log, since it may name hosts and roles.
func (v *visit) problem(err error) *problem {
	if err == nil {
		return nil
	} else if refusal, ok := errors.AsType[*schemas.Error](err); ok {
		return &problem{cmp.Or(statuses[refusal.Code], http.StatusBadRequest), sentence(refusal.Message)}
	} else if !errors.Is(err, context.Canceled) {
		v.trouble.Report(err)
	}
	if v.r.Method == http.MethodPost {
		return &problem{http.StatusServiceUnavailable, "Semel could not finish this, and it may or may not have been done. Look before you try again."}
	}
	return &problem{http.StatusServiceUnavailable, "Semel cannot read its database just now. The server's log says why."}
}

// form returns the fields of a POST.
func (v *visit) form() (url.Values, error) {
	if err := v.r.ParseForm(); err != nil {
		return nil, schemas.Errorf(schemas.CodeInvalidRequest, "the form is too large or malformed, so nothing was done")
	}
	return v.r.PostForm, nil
}

func (v *visit) query(name string) string { return v.r.URL.Query().Get(name) }

func (v *visit) redirect(to string) error {
	http.Redirect(v.w, v.r, cmp.Or(to, root), http.StatusSeeOther)
	return nil
}
