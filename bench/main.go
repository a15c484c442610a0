// Command bench times Semel beside River and DBOS, on one Postgres, in turn.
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
)

var (
	runs        = flag.Int("runs", 3, "runs of each workload; the median is reported")
	scale       = flag.Float64("scale", 1, "multiplies the number of intents")
	only        = flag.String("only", "", "comma-separated workloads to run")
	without     = flag.String("without", "", "comma-separated systems to leave out")
	long        = flag.Bool("long", false, "also run the workloads that take minutes, once")
	profile     = flag.String("cpuprofile", "", "write a CPU profile of this process")
	allocations = flag.String("memprofile", "", "write a profile of its allocations")
	queries     = flag.Bool("queries", false, "print pg_stat_statements after each run")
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
	if job := os.Getenv(workerVariable); job != "" {
		return work(ctx, job)
	}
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
	if *allocations != "" {
		file, err := os.Create(*allocations)
		if err != nil {
			return err
		}
		defer pprof.Lookup("allocs").WriteTo(file, 0)
	}
	servers, err := startServers(ctx)
	if err != nil {
		return err
	}
	defer servers.stop()

	table := newReport(os.Stdout)
	for _, w := range slices.Concat(comparedWorkloads, doorWorkloads, peopleWorkloads, consumerWorkloads, controlWorkloads, strainWorkloads) {
		if !chosen(w.name, w.long) {
			continue
		}
		figures := map[string][][]figure{}
		for run := 0; run < *runs && (run == 0 || !w.long); run++ {
			for _, p := range w.systems {
				if listed(*without, p.name) {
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
		table.add(w.name, figures)
	}
	if err := table.Flush(); err != nil || !chosen("crashes", true) {
		return err
	}
	return servers.compareCrashes(ctx, os.Stdout)
}

func chosen(workload string, isLong bool) bool {
	return listed(*only, workload) || *only == "" && (*long || !isLong)
}

func listed(list, name string) bool {
	return slices.Contains(strings.Split(strings.ToLower(list), ","), strings.ToLower(name))
}
