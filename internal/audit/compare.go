package audit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
)

// Retention runs on the database's clock, which may be a little ahead of the verifier's.
const clockSkew = time.Minute

// fate is what the seals say of one intent.
type fate struct {
	id uuid.UUID
	// Retention may have purged its records up to the first of these revisions, and removed them up to the second.
	purged, forgotten int64
	// latest is its highest revision so far, and seal the one that holds it.
	latest, seal int64
}

// expectation is what the seals say of one range of intents.
type expectation struct {
	entries map[key]entry
	fates   map[int64]fate
}

// add leaves out a transition that was sealed after a later one, which so counts as inserted.
func (x *expectation) add(s *seal, e entry, now time.Time) {
	// A record that is queued again gets a second entry, which must not excuse a change.
	if _, seen := x.entries[e.key]; seen {
		return
	}
	f := x.fates[e.intent]
	if e.kind == transition && e.number > f.latest {
		f.latest, f.seal = e.number, s.N
	} else if e.kind == transition && s.N > f.seal {
		return
	}
	if x.entries[e.key] = e; e.kind == request {
		f.id = e.id
	}
	if age := now.Add(clockSkew).Sub(s.At); e.keepKey > 0 && age >= e.keepPayloads {
		if f.purged = max(f.purged, e.number); age >= e.keepKey {
			f.forgotten = max(f.forgotten, e.number)
		}
	}
	x.fates[e.intent] = f
}

func reaches(revision int64, k key) bool {
	return revision > 0 && (k.kind != transition || k.number <= revision)
}

// mayBeGone allows for a purge, which leaves an intent's request and its last transition.
func (x *expectation) mayBeGone(k key, pruned bool) bool {
	f := x.fates[k.intent]
	switch {
	case k.kind == journal:
		return false
	case reaches(f.forgotten, k), pruned && f.id == uuid.Nil:
		return true
	default:
		return reaches(f.purged, k) && (k.kind == resubmission || k.kind == transition && k.number < f.purged)
	}
}

func (x *expectation) describe(k key) string {
	intent := fmt.Sprint("number ", k.intent)
	if id := x.fates[k.intent].id; id != uuid.Nil {
		intent = id.String()
	}
	switch k.kind {
	case request:
		return "the request of intent " + intent
	case transition:
		return fmt.Sprintf("revision %d of intent %s", k.number, intent)
	case resubmission:
		return fmt.Sprintf("resubmission %d of intent %s", k.number, intent)
	default:
		return fmt.Sprint("journal entry ", k.number)
	}
}

func (v *verification) checkRange(ctx context.Context, index int64) error {
	x := expectation{entries: map[key]entry{}, fates: map[int64]fate{}}
	for seals := range slices.Chunk(v.ranges[index], 1000) {
		err := eachSeal(ctx, v.tx, func(s *seal, entries []entry) error {
			for _, e := range entries {
				if e.intent>>rangeBits == index {
					x.add(s, e, v.Now)
				}
			}
			return nil
		}, `n = any ($1::bigint[])`, seals)
		if err != nil {
			return err
		}
	}
	for _, k := range kinds {
		if err := read(ctx, v.tx, k, func(found *entry) { v.compare(&x, found) }, nil,
			tables[k].byRange(tables[k].sealed()), index<<rangeBits, index<<rangeBits|(1<<rangeBits-1)); err != nil {
			return err
		}
	}
	for _, k := range slices.SortedFunc(maps.Keys(x.entries), func(a, b key) int {
		return cmp.Or(cmp.Compare(a.intent, b.intent), cmp.Compare(a.kind, b.kind), cmp.Compare(a.number, b.number))
	}) {
		if !x.mayBeGone(k, v.pruned) {
			v.problem("removed: %s", x.describe(k))
		}
	}
	return nil
}

// compare takes the record's entry out of the expectation, which so ends with what is missing.
func (v *verification) compare(x *expectation, found *entry) {
	sealed, known := x.entries[found.key]
	delete(x.entries, found.key)
	if f := x.fates[found.intent]; found.kind == request && f.id == uuid.Nil {
		f.id = found.id
		x.fates[found.intent] = f
	}
	switch purged := found.payload == (digest{}) && reaches(x.fates[found.intent].purged, found.key); {
	case !known && v.unsealed[found.key]:
		v.Unsealed++
		return
	case !known:
		v.problem("inserted: %s", x.describe(found.key))
	case found.envelope != sealed.envelope, found.payload != sealed.payload && !purged:
		v.problem("changed: %s", x.describe(found.key))
	}
	v.Records++
}
