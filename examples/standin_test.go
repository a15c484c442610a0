package examples

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/semel-dev/semel/internal/app"
	"github.com/semel-dev/semel/internal/config"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/schemas"
)

func TestMain(m *testing.M) { Main(m) }

type object = map[string]any

type reply struct {
	status  int
	body    any
	headers []string // pairs of names and values
}

func answer(status int, body any, headers ...string) *reply { return &reply{status, body, headers} }

// fault is what goes wrong with one write. The zero value is nothing.
type fault struct {
	turnedAway  *reply // before the key is looked at, so it is not saved
	ends        *reply // in place of success
	actsAnyway  bool   // with ends
	loseRequest bool
	loseReply   bool
	busy        bool // the next use of the key finds this one still running
	keyTaken    bool // by a request with another body
}

// api is what sets one provider apart.
type api struct {
	file, tool, args string
	path             string
	variables        func(url string) map[string]string
	// create returns what a request makes, and the answer to it.
	create func(r *http.Request, body []byte, n int) (object, *reply)
	list   func(r *http.Request, newestFirst []object) *reply
	// These are nil if the provider takes no key.
	keyInUse, keyMismatch *reply
	replayHeaders         []string
}

type saved struct {
	request string
	reply   reply
	busy    bool
}

// standIn plays a provider, and counts the effects.
type standIn struct {
	api
	mu      sync.Mutex
	faults  []fault
	writes  int
	effects []object
	keys    map[string]*saved
}

const token = "test-token"

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	var out *reply
	switch {
	case r.Header.Get("Authorization") != "Bearer "+token:
		out = answer(401, object{})
	case r.URL.Path != s.path:
		out = answer(404, object{"message": "Not Found"})
	case r.Method == http.MethodGet:
		newestFirst := slices.Clone(s.effects)
		slices.Reverse(newestFirst)
		out = s.list(r, newestFirst)
	default:
		var f fault
		if s.writes++; len(s.faults) > 0 {
			f, s.faults = s.faults[0], s.faults[1:]
		}
		if out = s.write(r, body, f); f.loseRequest || f.loseReply {
			panic(http.ErrAbortHandler)
		}
	}
	for pair := range slices.Chunk(out.headers, 2) {
		w.Header().Set(pair[0], pair[1])
	}
	w.WriteHeader(out.status)
	_ = json.NewEncoder(w).Encode(out.body)
}

func (s *standIn) write(r *http.Request, body []byte, f fault) *reply {
	key := r.Header.Get("Idempotency-Key")
	switch first := s.keys[key]; {
	case f.loseRequest || f.turnedAway != nil:
		return f.turnedAway
	case f.keyTaken || first != nil && first.request != string(body):
		return s.keyMismatch
	case first != nil && first.busy:
		first.busy = false
		return s.keyInUse
	case first != nil:
		return answer(first.reply.status, first.reply.body, slices.Concat(first.reply.headers, s.replayHeaders)...)
	}
	made, out := s.create(r, body, len(s.effects)+1)
	if made != nil && (f.ends == nil || f.actsAnyway) {
		s.effects = append(s.effects, made)
	}
	if f.ends != nil {
		out = f.ends
	}
	if s.keyInUse != nil && key != "" {
		s.keys[key] = &saved{string(body), *out, f.busy}
	}
	return out
}

// world is a server that runs one example file against its stand-in.
type world struct {
	Client
	*standIn
	databaseURL string
}

// serve shortens the example's waits. Absence counts only after the timeout, so tests of it pass a short one.
func serve(t *testing.T, provider api, timeout time.Duration) world {
	t.Helper()
	t.Parallel()
	s := &standIn{api: provider, keys: map[string]*saved{}}
	remote := httptest.NewServer(s)
	t.Cleanup(remote.Close)
	variables := provider.variables(remote.URL)
	env := func(name string) (string, bool) { return variables[name], variables[name] != "" }

	file := Must(config.Parse(provider.file, Must(os.ReadFile(provider.file))(t), env))(t)
	spec := file.Tools[provider.tool]
	if spec.Timeout, spec.Retry.Backoff = timeout, time.Millisecond; spec.Probe != nil {
		spec.Probe.After = time.Millisecond
	}
	file.Tools[provider.tool] = spec

	databaseURL := Migrated(t)
	server := Must(app.Start(t.Context(), app.Options{
		Config: file, Env: env, Roles: app.Roles, Listen: "127.0.0.1:0", AdminToken: "admin",
		DatabaseURL: databaseURL, NATSURL: NATS(t).URL, DataDir: t.TempDir(), Log: Log(t),
	}))(t)
	t.Cleanup(func() { server.Stop(t.Context()) })
	return world{Client{T: t, URL: server.URL, Token: server.AdminToken}, s, databaseURL}
}

// submit starts an intent whose writes meet these faults, in order.
func (w world) submit(key string, faults ...fault) string {
	w.T.Helper()
	w.mu.Lock()
	w.faults = faults
	w.mu.Unlock()
	in := w.Submit(w.tool, key, w.args)
	if in.ID == "" {
		w.T.Fatal(in.Raw)
	}
	return in.ID
}

// seed adds things that Semel did not make.
func (w world) seed(n int, thing object) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.effects = append(w.effects, slices.Repeat([]object{thing}, n)...)
}

func (w world) counts() (writes, effects int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writes, len(w.effects)
}

func (w world) want(writes, effects int) {
	w.T.Helper()
	Equal(w.T, "writes and effects", fmt.Sprint(w.counts()), fmt.Sprint(writes, effects))
}

// escalated waits until the intent needs a person, and returns its timeline.
func (w world) escalated(id string) string {
	w.T.Helper()
	w.Until(id, "escalated", func(a Answer) bool { return a.Escalated })
	return w.Get("/v1/intents/" + id + "/timeline").Raw
}

const undecided = "the reply shows neither presence nor absence"

// firstProbe waits for a probe, and returns what it said.
func (w world) firstProbe(id string) string {
	w.T.Helper()
	var probe schemas.Event
	Eventually(w.T, "a probe", func() bool {
		for _, probe = range w.Get("/v1/intents/" + id + "/timeline").Events {
			if probe.Type == schemas.EventProbe {
				return true
			}
		}
		return false
	})
	return probe.Message
}

type scenario struct {
	name            string
	faults          []fault
	state           schemas.State
	writes, effects int
	shows           string // in the intent
}

// play runs scenarios in turn on one server, which is far quicker than one each.
func (w world) play(t *testing.T, scenarios []scenario) {
	for _, c := range scenarios {
		t.Run(c.name, func(t *testing.T) {
			w.T = t
			writes, effects := w.counts()
			got := w.Await(w.submit(c.name, c.faults...), c.state)
			Contains(t, got.Raw, c.shows)
			Equal(t, "a retry of the key", w.Submit(w.tool, c.name, w.args).ID, got.ID)
			w.want(writes+c.writes, effects+c.effects)
		})
	}
}
