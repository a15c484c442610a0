package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/semel-dev/semel/internal/service"
	"github.com/semel-dev/semel/schemas"
)

//go:embed templates static
var files embed.FS

var functions = template.FuncMap{
	"asset": func(name string) string { return link("static/"+name, "v", assetsVersion()) },
	"link":  link, "count": count[int64], "plural": plural[int64], "text": visible, "label": label, "sentence": sentence,
	"since": since, "relative": relative, "stamp": stamp, "iso": iso, "seconds": seconds, "join": strings.Join,
	"excerpt": excerpt, "whole": whole, "oneLine": oneLine, "cause": cause, "verdict": verdict,
}

// pages are parsed at first use, which spares every other command the time.
var pages = sync.OnceValue(func() map[string]*template.Template {
	shared := template.Must(template.New("").Funcs(functions).ParseFS(files, "templates/*.html"))
	names, _ := fs.Glob(files, "templates/pages/*.html")
	pages := map[string]*template.Template{}
	for _, name := range names {
		pages[strings.TrimSuffix(path.Base(name), ".html")] = template.Must(template.Must(shared.Clone()).ParseFS(files, name))
	}
	return pages
})

// assetsVersion changes with any asset, so that browsers may keep them.
var assetsVersion = sync.OnceValue(func() string {
	sum := sha256.New()
	names, _ := fs.Glob(files, "static/*")
	for _, name := range names {
		content, _ := files.ReadFile(name)
		sum.Write(content)
	}
	return fmt.Sprintf("%.6x", sum.Sum(nil))
})

func serveAsset(w http.ResponseWriter, r *http.Request) {
	// During an upgrade, another version's page may ask this process.
	if r.URL.Query().Get("v") == assetsVersion() {
		w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
	}
	http.ServeFileFS(w, r, files, "static/"+r.PathValue("name"))
}

// frame is what every page has.
type frame struct {
	Title, Section string
	Notice         string
	// NoticeAbout is the id of the intent that Notice tells of.
	NoticeAbout string
	Problem     *problem
	// Live pages ask for themselves again every few seconds.
	Live bool

	// show fills in the rest. Who is nil before sign-in.
	Who     *schemas.Grant
	Can     service.Powers
	Waiting int64
	Now     time.Time
}

// show draws a page whole before it sends any of it.
func show[T any](v *visit, name string, f frame, data T) error {
	if f.Now = time.Now(); v.session != nil {
		who, can := v.session.Holder()
		if f.Who, f.Can = &who, can; f.Problem == nil || f.Problem.Status != http.StatusServiceUnavailable {
			f.Waiting, _ = v.session.InboxSize(v.ctx) // the page is of use without its badge
		}
	}
	f.Live = f.Live && v.r.Method == http.MethodGet
	var page bytes.Buffer
	if err := pages()[name].ExecuteTemplate(&page, "layout", struct {
		frame
		Page T
	}{f, data}); err != nil {
		return fmt.Errorf("draw the page %s: %w", name, err)
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if f.Problem != nil {
		v.w.WriteHeader(f.Problem.Status)
	}
	_, _ = page.WriteTo(v.w) // fails only if the browser has gone
	return nil
}
