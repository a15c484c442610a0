package main

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/semel-dev/semel/schemas"
)

type tool uint8

const (
	readTool tool = iota
	idempotentTool
	keyedTool
	probedTool
	unsafeTool
	toolCount
)

func (t tool) String() string {
	return [toolCount]string{"read", "idempotent", "keyed", "probed", "unsafe"}[t]
}

// fate is what the caller knows of a submission.
type fate uint8

const (
	unconfirmed fate = iota
	accepted
	rolledBack
)

// moment is the time since the run began; zero is never.
type moment = time.Duration

// story is one intent, as seen from outside Semel. Its number is its key.
type story struct {
	n     int
	tool  tool
	quirk quirk
	// lock is zero for none.
	lock int

	// What its caller saw. inSQL says that an order was written in the same transaction.
	id                            uuid.UUID
	fate                          fate
	inSQL, resolved               bool
	duplicates, conflicts, orders int32
	sent, confirmed               moment
	told                          outcome

	// What the provider saw. The intent was at work there from first to last.
	calls, effects       int32
	providerKey          uint64
	first, last, visible moment

	// What the consumer heard last, and when it first heard anything.
	heard   outcome
	heardAt moment
}

// outcome is a state of an intent. call is the number of the provider's call that its result names.
type outcome struct {
	state          schemas.State
	revision, call int32
}

func (s *story) key() string { return strconv.Itoa(s.n) }

// A person settles all that Semel cannot, but for half of the unsafe tool's: those must stay in doubt.
func (s *story) getsAPerson() bool { return s.tool == keyedTool || s.tool == unsafeTool && s.n%2 == 0 }

func (s *story) atRest(state schemas.State) bool {
	return state.Final() || state == schemas.Unknown && s.tool == unsafeTool && !s.getsAPerson()
}

// book holds every story, and every broken promise. Its mutex guards them all.
type book struct {
	seed  uint64
	began time.Time

	sync.Mutex
	stories        []*story
	accepted, open int
	breaches       map[breach]*evidence
}

func newBook(seed uint64) *book {
	return &book{seed: seed, began: time.Now(), breaches: map[breach]*evidence{}}
}

func (b *book) now() moment { return time.Since(b.began) }

// draw adds n stories. Each follows from the seed and its number.
func (b *book) draw(n int) []*story {
	b.Lock()
	defer b.Unlock()
	for range n {
		s := &story{n: len(b.stories), sent: b.now()}
		dice := rand.New(rand.NewPCG(b.seed, uint64(s.n)))
		s.tool, s.quirk = tool(dice.IntN(int(toolCount))), drawQuirk(dice)
		// Without a probe, an unanswered call keeps its lock for 30 s, which would set the pace of the run.
		if s.tool != unsafeTool && dice.IntN(4) == 0 {
			s.lock = 1 + s.n/400*10 + dice.IntN(10)
		}
		b.stories = append(b.stories, s)
	}
	return b.stories[len(b.stories)-n:]
}

// find returns nil, and notes the breach, for a key that nobody submitted.
func (b *book) find(key string) *story {
	n, err := strconv.Atoi(key)
	if err != nil || n < 0 || n >= len(b.stories) {
		b.note(phantom, &story{n: -1}, "nobody submitted the key %q", key)
		return nil
	}
	return b.stories[n]
}

// change keeps the totals in step with what edit does to s.
func (b *book) change(s *story, edit func()) {
	count := func(sign int) {
		if s.fate == accepted {
			b.accepted += sign
		}
		if (s.fate == accepted || s.heardAt != 0) && !s.atRest(s.heard.state) {
			b.open += sign
		}
	}
	count(-1)
	edit()
	count(1)
}

func (b *book) progress() (accepted, open int) {
	b.Lock()
	defer b.Unlock()
	return b.accepted, b.open
}

// identify checks that an intent has one id, wherever it is seen.
func (b *book) identify(s *story, id string) {
	parsed, err := uuid.Parse(id)
	if err != nil || s.id != uuid.Nil && s.id != parsed {
		b.note(changedAnswer, s, "its id was %s, and then %q", s.id, id)
	}
	s.id = parsed
}

// judge checks a state that Semel has given out against what the provider has done.
func (b *book) judge(s *story, in *schemas.Intent) outcome {
	b.identify(s, in.ID)
	o := outcome{state: in.State, revision: in.Revision}
	switch in.State {
	case schemas.Committed:
		result, ok := readReceipt(in.Result)
		if o.call = result.Call; s.effects == 0 {
			b.note(falseOutcome, s, "it is committed, and the provider has not acted")
		} else if (!ok || result.N != s.n) && !s.resolved {
			b.note(changedAnswer, s, "its result is %s", in.Result)
		}
	case schemas.Failed, schemas.Canceled:
		if s.effects > 0 && s.tool != readTool {
			b.note(falseOutcome, s, "it is %s, and the provider has acted", in.State)
		}
	}
	return o
}

func (b *book) note(kind breach, s *story, format string, args ...any) {
	if b.breaches[kind] == nil {
		b.breaches[kind] = &evidence{intents: map[int]struct{}{}}
	}
	e := b.breaches[kind]
	if _, known := e.intents[s.n]; !known && len(e.examples) < 3 {
		e.examples = append(e.examples, fmt.Sprintf("key %d (%s): ", s.n, s.tool)+fmt.Sprintf(format, args...))
	}
	e.intents[s.n] = struct{}{}
}
