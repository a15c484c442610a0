package main

import (
	"cmp"
	"encoding/json"
	"hash/maphash"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/semel-dev/semel/internal/loop"
)

// quirk is how the provider treats an intent's first call. Only refuses applies to later ones too.
type quirk int32

const (
	prompt quirk = iota
	slow
	refuses
	dropsRequest
	dropsReply
	failsAfterActing
	answersLate
	actsLate
	lagsInLookups
	// These two are only spells, and for every intent.
	dawdles
	unavailable
	// canary is prompt, whatever else the provider is going through.
	canary
)

func drawQuirk(dice *rand.Rand) quirk {
	n := dice.IntN(1000)
	for q, perThousand := range [...]int{slow: 100, refuses: 10, dropsRequest: 3, dropsReply: 5, failsAfterActing: 3, answersLate: 1, actsLate: 1, lagsInLookups: 2} {
		if n -= perThousand; n < 0 {
			return quirk(q)
		}
	}
	return prompt
}

// arguments are an intent's. Rival marks a request that conflicts with the first.
type arguments struct {
	N     int  `json:"n"`
	Rival bool `json:"rival,omitzero"`
}

// receipt is the provider's answer.
type receipt struct {
	N    int   `json:"n"`
	Call int32 `json:"call"`
}

func readReceipt(result []byte) (r receipt, ok bool) {
	err := json.Unmarshal(result, &r)
	return r, err == nil && r.Call > 0
}

// provider deduplicates nothing but the keyed tool's calls. It writes its log in the book.
type provider struct {
	*httptest.Server
	book *book
	keys maphash.Seed
	// spell is a quirk that one intent in eight gets for the time being.
	spell atomic.Int32
}

func startProvider(b *book) *provider {
	p, mux := &provider{book: b, keys: maphash.MakeSeed()}, http.NewServeMux()
	mux.HandleFunc("POST /calls", p.call)
	mux.HandleFunc("GET /effects/{key}", p.lookUp)
	p.Server = httptest.NewServer(mux)
	return p
}

func (p *provider) call(w http.ResponseWriter, r *http.Request) {
	var args arguments
	if json.NewDecoder(r.Body).Decode(&args) != nil {
		panic(http.ErrAbortHandler) // its sender died in the middle
	}
	q, delay, answer := p.act(args, r.Header.Get("Idempotency-Key"))
	if delay > 0 {
		loop.Sleep(r.Context(), delay)
	}
	switch q {
	case refuses:
		w.WriteHeader(http.StatusUnprocessableEntity)
	case dropsRequest, dropsReply, lagsInLookups:
		panic(http.ErrAbortHandler)
	case failsAfterActing, unavailable:
		w.WriteHeader(http.StatusInternalServerError)
	default:
		_ = json.NewEncoder(w).Encode(answer) // the caller may be dead
	}
}

// act logs a call's whole future as it arrives, so that a busy machine cannot make the provider later than it may be.
func (p *provider) act(args arguments, key string) (q quirk, delay time.Duration, answer receipt) {
	b := p.book
	b.Lock()
	defer b.Unlock()
	s, now := b.find(strconv.Itoa(args.N)), b.now()
	if s == nil {
		return refuses, 0, answer
	} else if args.Rival {
		b.note(conflictAccepted, s, "the conflicting request was sent")
	}
	s.calls++
	s.first, s.last = cmp.Or(s.first, now), cmp.Or(s.last, now)
	if s.calls == 1 || s.quirk == refuses {
		spell := quirk(p.spell.Load())
		if q = s.quirk; q == prompt && (s.n%8 == 0 || spell >= dawdles) {
			q = spell
		}
	}
	lands, lag := now, time.Duration(0)
	switch q {
	case refuses, dropsRequest, unavailable:
		return q, 0, answer
	case slow:
		delay = time.Duration(10+s.n%90) * time.Millisecond
		lands += delay
	case dawdles:
		delay = pause / 2
	case answersLate:
		delay = callTimeout + probeAfter/8
	case actsLate:
		delay = callTimeout + probeAfter/8
		lands += delay
	case lagsInLookups:
		lag = callTimeout + probeAfter/8
	}
	digest := maphash.String(p.keys, key)
	if s.tool == keyedTool && s.effects > 0 && key != "" && digest == s.providerKey {
		s.last = min(s.last, now) // the repeat hurries the first call along
		return q, delay, receipt{s.n, 1}
	}
	if s.effects++; s.tool != readTool { // an unanswered read keeps no lock
		s.last = max(s.last, lands)
	}
	s.providerKey, s.visible = digest, cmp.Or(s.visible, lands+lag)
	return q, delay, receipt{s.n, s.calls}
}

func (p *provider) lookUp(w http.ResponseWriter, r *http.Request) {
	p.book.Lock()
	s := p.book.find(r.PathValue("key"))
	var found receipt
	if s != nil && s.effects > 0 && s.visible <= p.book.now() {
		found = receipt{s.n, s.calls}
	}
	p.book.Unlock()
	if found.Call == 0 {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	_ = json.NewEncoder(w).Encode(found) // the caller may be dead
}
