// Command bench times Semel beside River, on one Postgres, in turn.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"strings"
	"text/tabwriter"
)

var (
	runs    = flag.Int("runs", 3, "runs of each workload; the median is reported")
	scale   = flag.Float64("scale", 1, "multiplies the number of intents")
	only    = flag.String("only", "", "comma-separated workloads to run")
	without = flag.String("without", "", "a system to leave out")
	profile = flag.String("cpuprofile", "", "write a CPU profile of this process")
	queries = flag.Bool("queries", false, "print pg_stat_statements after each run")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	slog.SetLogLoggerLevel(slog.LevelWarn)
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	servers, err := startServers(ctx)
	if err != nil {
		return err
	}
	defer servers.stop()

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "workload\tmeasure\tSemel\tRiver\tSemel's lead")
	for _, w := range slices.Concat(workloads, controlWorkloads, consumerWorkloads) {
		if *only != "" && !slices.Contains(strings.Split(*only, ","), w.name) {
			continue
		}
		figures := map[string][][]figure{}
		systems := peers
		if w.only != nil {
			systems = []peer{*w.only}
		}
		for range *runs {
			for _, p := range systems {
				if p.name == *without {
					continue
				}
				measured, err := servers.measure(ctx, p, w)
				if err != nil {
					return fmt.Errorf("%s on %s: %w", w.name, p.name, err)
				}
				fmt.Fprintln(os.Stderr, w.name, p.name, measured)
				figures[p.name] = append(figures[p.name], measured)
			}
		}
		report(table, w.name, figures["semel"], figures["river"])
	}
	return nil
}

// figure is one measurement.
type figure struct {
	name  string
	value float64
	unit  string // "/s" is better when higher; any other when lower
}

func (f figure) String() string {
	if f.value >= 100 {
		return fmt.Sprintf("%.0f%s", f.value, f.unit)
	}
	return fmt.Sprintf("%.2f%s", f.value, f.unit)
}

func report(table *tabwriter.Writer, workload string, semel, river [][]figure) {
	if len(semel) == 0 {
		return
	}
	for i := range semel[0] {
		ours, theirs, lead := medianAt(semel, i), "", ""
		if len(river) > 0 {
			peer := medianAt(river, i)
			ratio := peer.value / ours.value
			if ours.unit == "/s" {
				ratio = 1 / ratio
			}
			theirs, lead = peer.String(), fmt.Sprintf("%.2f×", ratio)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", workload, ours.name, ours, theirs, lead)
	}
}

func medianAt(runs [][]figure, i int) figure {
	f := runs[0][i]
	var values []float64
	for _, run := range runs {
		values = append(values, run[i].value)
	}
	f.value = median(values)
	return f
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
