package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/semel-dev/semel/internal/loop"
)

// fault is a kind of trouble. strike returns when it is over.
type fault struct {
	name string
	// weight is its share of a long run. Those that take long have less.
	weight int
	strike func(*world, context.Context) error
}

var faults = []*fault{
	{"kill-api", 20, kill("api")},
	{"kill-relay", 22, kill("relay")},
	{"kill-dispatcher", 24, kill("dispatcher")},
	{"kill-reconciler", 20, kill("reconciler")},
	{"freeze-dispatcher", 8, freeze("dispatcher")},
	{"freeze-other", 6, freeze("api", "relay", "reconciler")},
	{"postgres-crash", 6, (*world).crashPostgres},
	{"postgres-read-only", 12, (*world).refuseWrites},
	{"postgres-cut", 16, cut(toPostgres)},
	{"postgres-black-hole", 6, blackHole(toPostgres)},
	{"lost-commit-acks", 22, (*world).loseAcks},
	{"broker-leader-loss", 3, (*world).killLeader},
	{"broker-cut", 14, cut(toNATS)},
	{"broker-black-hole", 4, blackHole(toNATS)},
	{"work-stream-deleted", 5, (*world).deleteWork},
	{"broker-disks-wiped", 1, (*world).wipeBrokers}, // every result so far is published again
	{"repeated-messages", 12, (*world).repeatTickets},
	{"provider-drops-replies", 12, spell(dropsReply)},
	{"provider-answers-late", 6, spell(answersLate)},
	{"provider-lookups-lag", 10, spell(lagsInLookups)},
	{"provider-outage", 1, spell(unavailable)},
}

// schedule deals each of the named kinds once, and then from shuffled decks.
func schedule(seed uint64, count int, names []string) (dealt []*fault, err error) {
	kinds := faults
	if len(names) > 0 {
		kinds = nil
	}
	for _, name := range names {
		i := slices.IndexFunc(faults, func(f *fault) bool { return f.name == name })
		if i < 0 {
			return nil, fmt.Errorf("%q is not a kind of fault; docs/chaos.md lists them", name)
		}
		kinds = append(kinds, faults[i])
	}
	dice := rand.New(rand.NewPCG(seed, 0))
	for deck := slices.Clone(kinds); len(dealt) < count; {
		dice.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		dealt, deck = append(dealt, deck...), nil
		for _, f := range kinds {
			deck = append(deck, slices.Repeat([]*fault{f}, f.weight)...)
		}
	}
	return dealt[:count], nil
}

// pause is the longest that most faults last.
const pause = time.Second

func (w *world) linger(ctx context.Context) {
	loop.Sleep(ctx, pause/5+time.Duration(w.dice.Int64N(int64(pause*4/5))))
}

func pick[T any](dice *rand.Rand, from []T) T { return from[dice.IntN(len(from))] }

// busy lets a dispatcher's calls pile up, so that a fault finds it in the middle of some.
func (w *world) busy(ctx context.Context, role string) {
	if role == "dispatcher" {
		w.provider.spell.Store(int32(dawdles))
		loop.Sleep(ctx, pause/4)
		w.provider.spell.Store(int32(prompt))
	}
}

func kill(role string) func(*world, context.Context) error {
	return func(w *world, ctx context.Context) error {
		victims := w.inRole(role)
		if w.dice.IntN(4) > 0 {
			victims = []*node{pick(w.dice, victims)}
		}
		w.busy(ctx, role)
		for _, n := range victims {
			n.kill()
		}
		var err error
		if role == "dispatcher" {
			err = w.timeTakeover(ctx)
		}
		for _, n := range victims {
			err = errors.Join(err, n.start(ctx))
		}
		return err
	}
}

func freeze(roles ...string) func(*world, context.Context) error {
	return func(w *world, ctx context.Context) error {
		role := pick(w.dice, roles)
		victim := pick(w.dice, w.inRole(role)).child
		w.busy(ctx, role)
		if err := victim.Signal(syscall.SIGSTOP); err != nil {
			return err
		}
		loop.Sleep(ctx, lease+pause/2)
		w.linger(ctx)
		return victim.Signal(syscall.SIGCONT)
	}
}

func toPostgres(n *node) *wire { return &n.toPostgres }
func toNATS(n *node) *wire     { return &n.toNATS }

// wires returns those of every process, or of one role's: a lone victim's twin would hide its recovery.
func (w *world) wires(of func(*node) *wire) (wires []*wire) {
	nodes := w.nodes
	if w.dice.IntN(2) == 0 {
		nodes = w.inRole(pick(w.dice, []string{"relay", "dispatcher"}))
	}
	for _, n := range nodes {
		wires = append(wires, of(n))
	}
	return wires
}

func cut(of func(*node) *wire) func(*world, context.Context) error {
	return func(w *world, ctx context.Context) (err error) {
		wires := w.wires(of)
		for _, wire := range wires {
			wire.cut()
		}
		w.linger(ctx)
		for _, wire := range wires {
			err = errors.Join(err, wire.mend())
		}
		return err
	}
}

func blackHole(of func(*node) *wire) func(*world, context.Context) error {
	return func(w *world, ctx context.Context) error {
		for _, wire := range w.wires(of) {
			defer wire.swallow()()
		}
		w.linger(ctx)
		return nil
	}
}

func (w *world) loseAcks(ctx context.Context) error {
	for _, wire := range append(w.wires(toPostgres), &w.callers) {
		wire.losingAcks.Store(true)
		defer func() {
			wire.losingAcks.Store(false)
			w.report.acksLost += wire.acksLost.Swap(0)
		}()
	}
	w.linger(ctx)
	return nil
}

func spell(q quirk) func(*world, context.Context) error {
	return func(w *world, ctx context.Context) error {
		w.provider.spell.Store(int32(q))
		defer w.provider.spell.Store(int32(prompt))
		w.linger(ctx)
		return nil
	}
}
