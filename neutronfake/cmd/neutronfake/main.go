// Command neutronfake serves a fake Neutron and Keystone on loopback until it
// is interrupted, and prints a clouds.yaml for them.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "neutronfake:", err)
		os.Exit(1)
	}
}

const usage = `Usage: neutronfake [flags] > clouds.yaml

Serves an in-memory Neutron and Keystone until interrupted, and prints a
clouds.yaml with clouds such as fake-admin and fake-member. It starts with the network "pods".

`

type options struct {
	address                                   netip.Addr
	port                                      uint16
	seed                                      uint64
	cidrs, hosts, vms                         []string
	release                                   int
	extensions                                []string
	noAuth, labLatency, autoPlug, stockQuotas bool
}

func parseFlags(args []string, out io.Writer) (options, error) {
	var o options
	flags := pflag.NewFlagSet("neutronfake", pflag.ContinueOnError)
	flags.Usage = func() { fmt.Fprint(out, usage, flags.FlagUsages()) }
	flags.TextVar(&o.address, "address", netip.MustParseAddr("127.0.0.1"), "`IP` to listen on; whoever reaches it can be its admin")
	flags.Uint16Var(&o.port, "port", 0, "port to serve on; 0 takes a free one")
	flags.Uint64Var(&o.seed, "seed", 1, "seed of ids, addresses and jitter")
	flags.StringSliceVar(&o.cidrs, "cidr", []string{"10.10.0.0/16"}, `subnets of the network "pods"`)
	flags.StringSliceVar(&o.hosts, "host", nil, "the only hosts that can bind ports (default: any host)")
	flags.StringSliceVar(&o.vms, "vm", nil, "addresses in 172.16.0.0/16 of VMs to add, each with a trunk")
	flags.BoolVar(&o.noAuth, "no-auth", false, "serve no Keystone, and ask for no token")
	flags.BoolVar(&o.labLatency, "lab-latency", false, "take as long as a small real Neutron")
	flags.BoolVar(&o.autoPlug, "auto-plug", false, "turn ports ACTIVE as soon as they are bound")
	flags.IntVar(&o.release, "release", int(neutronfake.Release21), "release of Neutron to play: 21 or 26")
	flags.StringSliceVar(&o.extensions, "extension", nil, "optional extensions to turn on, such as qos")
	flags.BoolVar(&o.stockQuotas, "stock-quotas", false, "give projects the quotas of a new Neutron")
	if err := version.ParseFlags(flags, args, out); err != nil {
		return o, err
	}
	if flags.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	return o, nil
}

func run(ctx context.Context, args []string, stdout io.Writer) error {
	o, err := parseFlags(args, stdout)
	if err != nil {
		return err
	}
	opts, err := o.behaviour()
	if err != nil {
		return err
	}
	fake := neutronfake.New(opts...)
	defer fake.Close()
	summary, err := o.populate(fake)
	if err != nil {
		return err
	}

	address := netip.AddrPortFrom(o.address, o.port)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address.String())
	if err != nil {
		return err
	}
	defer listener.Close()
	if _, err := fmt.Fprintf(stdout, "%s%s", summary, fake.CloudsYAML("http://"+listener.Addr().String())); err != nil {
		return err
	}
	server := &http.Server{Handler: fake, ReadHeaderTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (o options) behaviour() (opts []neutronfake.Option, err error) {
	defer blame("--release or --extension", &err)
	// Nothing can read the call log from outside the process.
	opts = []neutronfake.Option{neutronfake.WithSeed(o.seed), neutronfake.WithCallLogLimit(0)}
	if !o.noAuth {
		opts = append(opts, neutronfake.WithKeystone())
	}
	if o.labLatency {
		opts = append(opts, neutronfake.WithLatency(neutronfake.LabLatency()))
	}
	if o.autoPlug {
		opts = append(opts, neutronfake.WithAutoPlug())
	}
	if o.stockQuotas {
		opts = append(opts, neutronfake.WithStockQuotas())
	}
	opts = append(opts, neutronfake.WithRelease(neutronfake.Release(o.release)))
	var extensions []neutronfake.Extension
	for _, alias := range o.extensions {
		extensions = append(extensions, neutronfake.Extension(alias))
	}
	return append(opts, neutronfake.WithExtensions(extensions...)), nil
}

// blame, when deferred, turns the panic with which the fake refuses its set-up into the user's mistake.
func blame(flags string, err *error) {
	if refusal := recover(); refusal != nil {
		*err = fmt.Errorf("bad %s: %v", flags, refusal)
	}
}

// populate seeds the fake, and returns the ids as YAML comments.
func (o options) populate(fake *neutronfake.Server) (summary []byte, err error) {
	defer blame("--cidr or --vm", &err)
	for _, host := range o.hosts {
		fake.AddHost(host)
	}
	pods := fake.AddNetwork(neutronfake.NetworkOpts{Name: "pods", CIDRs: o.cidrs})
	summary = fmt.Appendf(nil, "# project %s\n# network %s pods\n", pods.ProjectID, pods.ID)
	for _, subnet := range pods.Subnets {
		summary = fmt.Appendf(summary, "# subnet  %s %s\n", subnet.ID, subnet.CIDR)
	}
	for _, ip := range o.vms {
		vm := fake.AddVM(neutronfake.VMOpts{IP: ip})
		summary = fmt.Appendf(summary, "# trunk   %s %s\n", vm.TrunkID, vm.IP)
	}
	return summary, nil
}
