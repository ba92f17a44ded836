package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

func printReport(out io.Writer, all *results) {
	fmt.Fprintf(out, "\nMeasured on %v. Each figure is the median of its rounds.\n\n", all.Runs[0].Setup)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	printTimes(w, all)
	printRatios(w, all.ratios())
	_ = w.Flush() // A closed output must not keep the files from being written.
}

func printTimes(w io.Writer, all *results) {
	keys := slices.DeleteFunc(all.series(), func(key series) bool { return len(all.values(key, figureLast)) == 0 })
	if len(keys) == 0 {
		return
	}
	fmt.Fprintln(w, "DRIVER\tSCENARIO\tPODS\tPOLICY\tFIRST\tMEDIAN\tP99\tLAST\tREQUESTS/POD\tIDLE PORTS\tROUNDS")
	for _, key := range keys {
		fmt.Fprintf(w, "%s\t%s\t%d\t%s\t", key.Driver, key.Scenario, key.Pods, key.Policy)
		for _, name := range []figure{figureFirst, figureMedian, figureP99, figureLast} {
			fmt.Fprintf(w, "%s\t", all.format(key, name, seconds))
		}
		fmt.Fprintf(w, "%s\t%s\t%d\n", all.format(key, figurePerPod, number), all.format(key, figureIdlePorts, number), len(all.values(key, figureLast)))
	}
	fmt.Fprintln(w)
}

func printRatios(w io.Writer, ratios []ratio) {
	if len(ratios) == 0 {
		return
	}
	fmt.Fprintln(w, "DRIVER\tWHAT\tMEDIAN\tRANGE\tROUNDS\tTARGET\tMET")
	for _, r := range ratios {
		target, met := "-", "-"
		if r.AtMost != nil {
			target = "at most " + number(*r.AtMost)
		} else if r.AtLeast != nil {
			target = "at least " + number(*r.AtLeast)
		}
		if !r.met() {
			met = "NO"
		} else if target != "-" {
			met = "yes"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s to %s\t%d\t%s\t%s\n", r.Driver, r.What,
			number(r.Median), number(slices.Min(r.Rounds)), number(slices.Max(r.Rounds)), len(r.Rounds), target, met)
	}
}

func (r *results) format(key series, name figure, text func(float64) string) string {
	values := r.values(key, name)
	if len(values) == 0 {
		return "-"
	}
	return text(median(values))
}

func number(x float64) string {
	if x >= 100 {
		return fmt.Sprintf("%.0f", x)
	}
	return fmt.Sprintf("%.3g", x)
}

func seconds(s float64) string {
	if s < 0.1 {
		return fmt.Sprintf("%.2f ms", s*1000)
	}
	return fmt.Sprintf("%.2f s", s)
}
