package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/semel-dev/semel/schemas"
)

// report is a run's figures.
type report struct {
	took       time.Duration
	faults     atomic.Int32
	recoveries []recovery
	takeovers  []time.Duration
	// stoppedBy is the fault after which work never flowed again, if any.
	stoppedBy *fault
	// rewinds counts the times that Semel held dispatch for lost commits.
	rewinds  int
	breaches map[breach]*evidence

	states                                             map[schemas.State]int
	calls, locked, duplicates, conflicts, orders       int
	rolledBack, timelines, lapses, probes, lateAnswers int
	acksLost                                           int64
}

func (r *report) count(s *story) {
	r.calls, r.orders = r.calls+int(s.calls), r.orders+int(s.orders)
	r.duplicates, r.conflicts = r.duplicates+int(s.duplicates), r.conflicts+int(s.conflicts)
	if s.fate == rolledBack {
		r.rolledBack++
	} else if s.lock != 0 {
		r.locked++
	}
}

func (r *report) broken(kind breach) int {
	if e := r.breaches[kind]; e != nil {
		return len(e.intents)
	}
	return 0
}

func (r *report) verdict() error {
	switch {
	case r.rewinds > 0:
		return errors.New("dispatch was held for lost commits, and no fault loses any")
	case len(r.breaches) > 0:
		return errors.New("a promise was broken")
	case r.stoppedBy != nil:
		return fmt.Errorf("no work flowed for %s after %s", longestWait, r.stoppedBy.name)
	}
	return nil
}

func (r *report) print(out io.Writer) {
	intents := 0
	for _, n := range r.states {
		intents += n
	}
	fmt.Fprintf(out, "\n%d intents and %d faults in %s: %d committed, %d failed, %d left unknown\n", intents, len(r.recoveries), r.took.Round(time.Second),
		r.states[schemas.Committed], r.states[schemas.Failed], r.states[schemas.Unknown])
	fmt.Fprintf(out, "%d under locks, %d duplicates, %d conflicts, %d more rolled back; %d timelines read\n", r.locked, r.duplicates, r.conflicts, r.rolledBack, r.timelines)
	fmt.Fprintf(out, "%d calls, %d lapsed attempts, %d late answers, %d probes, %d people's orders, %d commit acknowledgements lost\n\n",
		r.calls, r.lapses, r.lateAnswers, r.probes, r.orders, r.acksLost)

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "From the fault's end\tTimes\tTo calls: median\tworst\tover %[1]s\tTo results: median\tworst\tover %[1]s\n", flowGoal)
	for _, f := range faults {
		var calls, results []time.Duration
		for _, took := range r.recoveries {
			if took.fault == f {
				calls, results = append(calls, took.calls), append(results, took.results)
			}
		}
		if len(calls) > 0 {
			fmt.Fprintf(table, "%s\t%d\t%s\t%s\n", f.name, len(calls), spread(calls, flowGoal), spread(results, flowGoal))
		}
	}
	if len(r.takeovers) > 0 {
		fmt.Fprintf(table, "\nFrom a dispatcher's death\tTimes\tTo none running: median\tworst\tover %s\n", takeoverGoal)
		fmt.Fprintf(table, "with a lease of %s\t%d\t%s\n", lease, len(r.takeovers), spread(r.takeovers, takeoverGoal))
	}
	fmt.Fprint(table, "\nPromise\tBreach\tIntents\n")
	for _, kind := range breaches {
		fmt.Fprintf(table, "%d\t%s\t%d\n", kind.promise, kind.name, r.broken(kind))
	}
	_ = table.Flush() // the exit status carries the verdict
	for _, kind := range breaches {
		if e := r.breaches[kind]; e != nil {
			for _, example := range e.examples {
				fmt.Fprintf(out, "%s: %s\n", kind.name, example)
			}
		}
	}
}

func spread(times []time.Duration, goal time.Duration) string {
	slices.Sort(times)
	within, _ := slices.BinarySearch(times, goal+1)
	return fmt.Sprintf("%.1fs\t%.1fs\t%d", times[len(times)/2].Seconds(), times[len(times)-1].Seconds(), len(times)-within)
}
