package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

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

// over is how many times better f is than other.
func (f figure) over(other figure) float64 {
	if f.unit == "/s" {
		return f.value / other.value
	}
	return other.value / f.value
}

type report struct{ *tabwriter.Writer }

func newTable(out io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0) }

func newReport(out io.Writer) report {
	r := report{newTable(out)}
	fmt.Fprint(r, "workload\tmeasure\t")
	for _, p := range peers {
		fmt.Fprint(r, p.name, "\t")
	}
	fmt.Fprintln(r, "lead over the best")
	return r
}

// add takes the figures of each system's runs.
func (r report) add(workload string, runs map[string][][]figure) {
	semel := runs[peers[0].name]
	if len(semel) == 0 {
		return
	}
	for i := range semel[0] {
		ours := medianAt(semel, i)
		fmt.Fprintf(r, "%s\t%s\t%s\t", workload, ours.name, ours)
		var leads []float64
		for _, p := range peers[1:] {
			if len(runs[p.name]) > 0 {
				theirs := medianAt(runs[p.name], i)
				leads = append(leads, ours.over(theirs))
				fmt.Fprint(r, theirs)
			}
			fmt.Fprint(r, "\t")
		}
		if leads != nil {
			fmt.Fprintf(r, "%.2f×", slices.Min(leads))
		}
		fmt.Fprintln(r)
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
