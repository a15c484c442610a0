package main

import (
	"context"
	"os"
	"runtime/debug"
	"time"

	"github.com/prometheus/procfs"
)

// cpuSeconds returns the time spent by this process, and by its descendants, which are Postgres's.
// Without /proc both are zero.
func cpuSeconds() (ours, postgres float64) {
	all, _ := procfs.AllProcs()
	children := map[int][]procfs.ProcStat{}
	for _, p := range all {
		if stat, err := p.Stat(); err == nil {
			if children[stat.PPID] = append(children[stat.PPID], stat); stat.PID == os.Getpid() {
				ours = stat.CPUTime()
			}
		}
	}
	for queue := children[os.Getpid()]; len(queue) > 0; queue = queue[1:] {
		const ticksPerSecond = 100
		postgres += queue[0].CPUTime() + float64(queue[0].CUTime+queue[0].CSTime)/ticksPerSecond
		queue = append(queue, children[queue[0].PID]...)
	}
	return ours, postgres
}

func watchCPU() (spent func() (ours, postgres float64)) {
	oursBefore, postgresBefore := cpuSeconds()
	return func() (float64, float64) {
		ours, postgres := cpuSeconds()
		return ours - oursBefore, postgres - postgresBefore
	}
}

// withMemory adds to a measurement the most that this process had resident.
func withMemory(run measurement) measurement {
	return func(ctx context.Context, t *trial) ([]figure, error) {
		debug.FreeOSMemory()
		self, _ := procfs.Self()
		finished, peak := make(chan struct{}), make(chan int)
		go func() {
			for most := 0; ; {
				if stat, err := self.Stat(); err == nil {
					most = max(most, stat.ResidentMemory())
				}
				select {
				case <-finished:
					peak <- most
					return
				case <-time.After(20 * time.Millisecond):
				}
			}
		}()
		figures, err := run(ctx, t)
		close(finished)
		return append(figures, figure{"most resident", float64(<-peak) / 1e6, " MB"}), err
	}
}
