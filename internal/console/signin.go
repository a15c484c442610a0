package console

import (
	"net/http"
	"strings"

	"github.com/semel-dev/semel/internal/service"
	"github.com/semel-dev/semel/schemas"
)

const cookieName = "semel_console"

func (v *visit) ticket() string {
	if cookie, err := v.r.Cookie(cookieName); err == nil {
		return cookie.Value
	}
	return ""
}

// keep sets the cookie, or with no ticket removes it. It is Lax so that a link in an alert opens its page.
func (v *visit) keep(ticket string) {
	// Behind a proxy that ends TLS, the browser's own Origin is the surest sign of it.
	secure := v.r.TLS != nil || strings.HasPrefix(v.r.Header.Get("Origin"), "https:") || v.r.Header.Get("X-Forwarded-Proto") == "https"
	cookie := &http.Cookie{Name: cookieName, Value: ticket, Path: root, HttpOnly: true, Secure: secure, SameSite: http.SameSiteLaxMode}
	if ticket == "" {
		cookie.MaxAge = -1
	}
	http.SetCookie(v.w, cookie)
}

func (v *visit) resume() (*service.Session, error) {
	if v.ticket() == "" {
		return nil, schemas.Errorf(schemas.CodeUnauthorized, "sign in first")
	}
	return v.service.OpenTicket(v.ctx, v.ticket())
}

func (v *visit) askToSignIn() error {
	why := ""
	if v.ticket() != "" {
		v.keep("")
		why = "ended"
	}
	if v.r.Method == http.MethodPost {
		why = "undone"
	}
	return v.redirect(link("sign-in", "next", v.r.URL.RequestURI(), "why", why))
}

var signInNotices = map[string]string{
	"ended":  "Your sign-in has ended, or its token has.",
	"undone": "You were no longer signed in, so nothing was done.",
	"left":   "You have signed out.",
}

func (v *visit) signInPage() error {
	return show(v, "signin", frame{Title: "Sign in", Notice: signInNotices[v.query("why")]}, v.query("next"))
}

func (v *visit) signIn() error {
	const enoughForAToken = 64 << 10
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, enoughForAToken)
	form, err := v.form()
	if err != nil {
		return err
	}
	ticket, err := v.service.SignIn(v.ctx, strings.TrimSpace(form.Get("token")))
	if err != nil {
		return show(v, "signin", frame{Title: "Sign in", Problem: v.problem(err)}, form.Get("next"))
	}
	v.keep(ticket)
	return v.redirect(local(form.Get("next")).String())
}

func (v *visit) signOut() error {
	if err := v.service.SignOut(v.ctx, v.ticket()); err != nil {
		return err
	}
	v.keep("")
	return v.redirect(link("sign-in", "why", "left"))
}
