// Command chaos runs Semel's processes under load while it breaks them, their servers and their
// provider, and then checks the promises against what the provider and a consumer saw.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

// scenario is all that varies between runs.
type scenario struct {
	seed    uint64
	intents int
	rate    int
	faults  []*fault
	// patience is how long the last intents may make no progress before they count as lost.
	patience time.Duration
}

func main() {
	if config := os.Getenv(brokerVariable); config != "" {
		exitOn(serveBroker(config))
		return
	}
	var (
		s       = scenario{patience: time.Minute}
		count   = flag.Int("faults", len(faults), "how many faults; each kind comes once before any is repeated")
		only    = flag.String("only", "", "the kinds of fault, separated by commas; all by default")
		long    = flag.Bool("long", false, "1,000,000 intents and 500 faults")
		mutated = flag.Bool("mutants", false, "show that the checker catches builds with a safeguard removed")
		keep    = flag.Bool("keep", false, "keep the logs and the data; a run that fails keeps them anyway")
	)
	flag.Uint64Var(&s.seed, "seed", uint64(rand.Uint32()), "decides the load, the provider's quirks and the faults")
	flag.IntVar(&s.intents, "intents", 10_000, "the least intents; the load also outlasts the faults")
	flag.IntVar(&s.rate, "rate", 250, "intents a second")
	flag.Parse()
	if *long {
		s.intents, s.rate, *count = 1_000_000, 1000, 500
	}
	if s.rate < 1 || *count < 0 || flag.NArg() > 0 {
		exitOn(errors.New("-rate must be positive and -faults not negative, and there are no arguments"))
	}
	var err error
	s.faults, err = schedule(s.seed, *count, strings.FieldsFunc(*only, func(r rune) bool { return r == ',' }))
	exitOn(err)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "semel-chaos-")
	exitOn(err)
	if fmt.Println("seed", s.seed); *mutated {
		err = catchMutants(ctx, dir, s.seed)
	} else {
		err = prove(ctx, dir, s)
	}
	if err != nil || *keep {
		fmt.Println("the logs and the data are in", dir)
		exitOn(err)
		return
	}
	exitOn(os.RemoveAll(dir))
}

func prove(ctx context.Context, dir string, s scenario) error {
	binary, err := build(ctx, dir, nil)
	if err != nil {
		return err
	}
	r, err := run(ctx, dir, binary, s)
	if err != nil {
		return err
	}
	r.print(os.Stdout)
	return r.verdict()
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}
