// Quickstart shows what a pool of Neutron ports is for. It starts some pods
// without a pool and with one, lists the ports, and shows them being reused.
//
//	go run ./examples/quickstart                             # on the embedded fake
//	go run ./examples/quickstart --cloud NAME --subnet NAME  # on a cloud in clouds.yaml
//
// tour.go has the calls that a controller would make.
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

	"github.com/portpool/portpool/version"
)

const maxPods = 100

const usage = `Usage: quickstart [--pods N] [--cloud NAME --subnet NAME [--host HOST]]

Starts pods without a pool and with one, lists their ports, and shows them being reused.
It deletes the ports that it made, also when interrupted.

`

type options struct {
	cloud, subnet, host string
	pods                int
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first interrupt starts the clean-up, and a second one ends the program.
	context.AfterFunc(ctx, stop)
	if err := run(ctx, os.Args[1:], os.Stdout); err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "quickstart:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	opts, err := parseFlags(args, out)
	if err != nil {
		return err
	}
	if opts.cloud == "" {
		site, closeFake := fakeSite(opts)
		defer closeFake()
		return newTour(site, opts.pods, out).run(ctx)
	}
	site, err := cloudSite(ctx, opts)
	if err != nil {
		return err
	}
	return newTour(site, opts.pods, out).run(ctx)
}

func parseFlags(args []string, out io.Writer) (options, error) {
	var o options
	flags := pflag.NewFlagSet("quickstart", pflag.ContinueOnError)
	flags.Usage = func() { fmt.Fprint(out, usage, flags.FlagUsages()) }
	flags.StringVar(&o.cloud, "cloud", "", "a cloud in clouds.yaml (default: the embedded fake)")
	flags.StringVar(&o.subnet, "subnet", "", "name or id of the subnet to use on that cloud")
	flags.StringVar(&o.host, "host", "", "bind the ports to this host, which takes the admin role (default: leave them unbound)")
	flags.IntVar(&o.pods, "pods", 6, "pods to start at once")
	switch err := version.ParseFlags(flags, args, out); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; see --help", flags.Arg(0))
	case (o.cloud == "") != (o.subnet == ""):
		return o, errors.New("--cloud and --subnet go together")
	case o.pods < 1 || o.pods > maxPods:
		return o, fmt.Errorf("--pods must be from 1 to %d", maxPods)
	}
	return o, nil
}
