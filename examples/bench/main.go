// Bench measures the pool against plain Neutron calls, on the embedded fake or
// on a real cloud, and prints each ratio beside its target. README.md describes
// the scenarios and the method.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first interrupt starts the clean-up, and a second one ends the program.
	context.AfterFunc(ctx, stop)
	// A reader that goes away, such as head, must not end the program before its clean-up.
	signal.Ignore(syscall.SIGPIPE)
	if err := execute(ctx, os.Args[1:], os.Stdout, os.Stderr); err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func execute(ctx context.Context, args []string, out, progress io.Writer) error {
	opts, err := parseFlags(args, progress)
	if err != nil {
		return err
	}
	all, err := loadResults(opts.jsonFile, opts.merge)
	if err != nil {
		return err
	}
	if opts.repeats > 0 {
		err = measure(ctx, opts, all, progress)
	} else if len(all.Runs) == 0 {
		err = errors.New("--repeats 0 needs earlier results; name them with --json or --merge")
	}
	// What was measured before an error or an interrupt is still worth having.
	if len(all.series()) > 0 {
		printReport(out, all)
		err = errors.Join(err, all.save(opts.jsonFile), saveChart(opts.svgFile, all))
	}
	return err
}

// measure adds a run to all.
func measure(ctx context.Context, opts options, all *results, progress io.Writer) error {
	current := newRun(opts)
	// Saving now shows a bad path before any time is spent.
	if err := all.add(current); err != nil {
		return err
	}
	if err := all.save(opts.jsonFile); err != nil {
		return err
	}
	s, err := openSite(ctx, opts)
	if err != nil {
		return err
	}
	defer s.close()
	b := &bench{site: s, opts: opts, current: current, progress: progress, save: func() error { return all.save(opts.jsonFile) }}
	return b.run(ctx)
}
