package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/version"
)

const (
	maxPods    = 1000
	maxRepeats = 100
)

// The scenarios, which README.md describes.
const (
	scenarioPool   = "pool"
	scenarioNoPool = "nopool"
	scenarioKuryr  = "kuryr"
	scenarioLimit  = "limit"
	scenarioHosts  = "hosts"
	scenarioActive = "active"
	scenarioChurn  = "churn"
	scenarioIdle   = "idle"
	// scenarioBurst is what the first four are recorded as, since they are rivals.
	scenarioBurst = "burst"
)

var (
	allScenarios = []string{scenarioPool, scenarioNoPool, scenarioKuryr, scenarioLimit, scenarioHosts, scenarioActive, scenarioChurn, scenarioIdle}
	allDrivers   = []string{neutron.Name, nested.Name}
)

const usage = `Usage: bench [--cloud NAME --hosts HOSTS --vms ADDRESSES] [flags]

Compares the pool with plain Neutron calls, and prints each ratio beside its target.
Without --cloud it runs on the embedded fake, and the figures are simulated.

`

type options struct {
	setup
	hosts, vms  []string
	cidr, ovsdb string

	scenarios, drivers []string
	sizes              []int // ascending
	shapes             []shape
	repeats            int
	churnFor, idleFor  time.Duration

	jsonFile, svgFile string
	merge             []string
}

func (o options) has(scenario string) bool { return slices.Contains(o.scenarios, scenario) }

func (o options) largest() int { return o.sizes[len(o.sizes)-1] }

func parseFlags(args []string, out io.Writer) (options, error) {
	var o options
	var shapes []string
	flags := pflag.NewFlagSet("bench", pflag.ContinueOnError)
	flags.Usage = func() { fmt.Fprint(out, usage, flags.FlagUsages()) }
	flags.SortFlags = false
	flags.StringVar(&o.Cloud, "cloud", "", "a cloud in clouds.yaml (default: the embedded fake)")
	flags.StringSliceVar(&o.hosts, "hosts", nil, "its bare-metal hosts, for the neutron driver")
	flags.StringSliceVar(&o.vms, "vms", nil, "the addresses of its VMs that have a trunk, for the nested driver")
	flags.StringVar(&o.ovsdb, "ovsdb", "", "the first host's Open vSwitch, as for ovs-vsctl --db; the scenario active plugs ports there")
	flags.StringVar(&o.cidr, "cidr", "10.213.0.0/20", "the subnet to make")
	flags.IntVar(&o.FakeSpeed, "fake-speed", 10, "how many times faster the fake is than a small real Neutron")
	flags.StringSliceVar(&o.scenarios, "scenarios", []string{scenarioPool, scenarioNoPool, scenarioKuryr, scenarioLimit},
		"all, or some of "+strings.Join(allScenarios, ", "))
	flags.StringSliceVar(&o.drivers, "drivers", nil, "neutron, nested (default: those that have hosts)")
	flags.IntSliceVar(&o.sizes, "sizes", []int{1, 5, 10, 20, 30, 40, 50}, "pods in a burst; limit, hosts and active use the largest")
	flags.IntVar(&o.repeats, "repeats", 3, "rounds of each measurement; 0 only reports earlier results")
	flags.StringSliceVar(&shapes, "limit", []string{"5x4", "10x2", "25x2"}, "what the scenario limit tries, as PORTS-PER-CALLxCALLS-AT-ONCE")
	flags.DurationVar(&o.churnFor, "churn-for", 20*time.Second, "the length of a round of churn")
	flags.DurationVar(&o.idleFor, "idle-for", 6*time.Minute, "how long to watch an idle pool, which reconciles every 5 minutes")
	flags.IntVar(&o.MaxCalls, "max-calls", 0, "pool.Config.MaxCalls (default: the pool's)")
	flags.IntVar(&o.MaxCallsPerPool, "max-calls-per-pool", 0, "pool.Config.MaxCallsPerPool (default: the pool's)")
	flags.BoolVar(&o.NoKeepAlive, "no-keep-alive", false, "open a connection for each request, so that calls at once reach different API workers")
	flags.StringVar(&o.jsonFile, "json", "", "write the results here, adding to those that the file has")
	flags.StringArrayVar(&o.merge, "merge", nil, "also take in the results of this JSON file; may be repeated")
	flags.StringVar(&o.svgFile, "svg", "", "draw the bursts here")
	if err := version.ParseFlags(flags, args, os.Stdout); err != nil {
		return o, err
	}
	if flags.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q; see --help", flags.Arg(0))
	}
	for _, text := range shapes {
		s, err := parseShape(text)
		if err != nil {
			return o, err
		}
		o.shapes = append(o.shapes, s)
	}
	if err := o.pickHosts(); err != nil {
		return o, err
	}
	if o.has("all") {
		o.scenarios = allScenarios
	}
	o.sizes = slices.Compact(slices.Sorted(slices.Values(o.sizes)))
	return o, errors.Join(oneOf("--scenarios", o.scenarios, allScenarios), o.checkRanges(), o.checkNeeds())
}

func parseShape(text string) (shape, error) {
	left, right, _ := strings.Cut(text, "x")
	perCall, err1 := strconv.Atoi(left)
	atOnce, err2 := strconv.Atoi(right)
	if err1 != nil || err2 != nil || min(perCall, atOnce) < 1 || max(perCall, atOnce) > maxPods {
		return shape{}, fmt.Errorf("--limit %q: want two numbers from 1 to %d, such as 10x2", text, maxPods)
	}
	return shape{perCall, atOnce}, nil
}

// pickHosts settles the drivers, and gives the fake its hosts.
func (o *options) pickHosts() error {
	if o.Cloud != "" {
		o.FakeSpeed = 0
	} else if len(o.hosts)+len(o.vms) > 0 || o.ovsdb != "" {
		return errors.New("--hosts, --vms and --ovsdb need --cloud")
	}
	for i := 0; o.Cloud == "" && i < fakeHosts; i++ {
		o.hosts = append(o.hosts, fmt.Sprintf("node-%d", i+1))
		o.vms = append(o.vms, fmt.Sprintf("172.16.0.%d", i+11))
	}
	if slices.Contains(o.hosts, "") || slices.Contains(o.vms, "") {
		return errors.New("--hosts or --vms has an empty item")
	}
	if err := oneOf("--drivers", o.drivers, allDrivers); err != nil {
		return err
	}
	asked := o.drivers
	o.drivers = nil
	for _, driver := range allDrivers {
		switch possible := len(o.hostsOf(driver)) > 0; {
		case slices.Contains(asked, driver) && !possible:
			return errors.New("the neutron driver needs --hosts, and the nested driver --vms")
		case slices.Contains(asked, driver), len(asked) == 0 && possible:
			o.drivers = append(o.drivers, driver)
		}
	}
	return nil
}

func (o options) hostsOf(driver string) []string {
	if driver == nested.Name {
		return o.vms
	}
	return o.hosts
}

func (o options) checkRanges() error {
	switch {
	case len(o.sizes) == 0 || o.sizes[0] < 1 || o.largest() > maxPods:
		return fmt.Errorf("--sizes must be from 1 to %d", maxPods)
	case o.repeats < 0 || o.repeats > maxRepeats:
		return fmt.Errorf("--repeats must be from 0 to %d", maxRepeats)
	case o.Cloud == "" && o.FakeSpeed < 1:
		return errors.New("--fake-speed must be 1 or more")
	case o.MaxCalls < 0 || o.MaxCallsPerPool < 0:
		return errors.New("--max-calls and --max-calls-per-pool cannot be negative")
	case min(o.churnFor, o.idleFor) < time.Second || max(o.churnFor, o.idleFor) > time.Hour:
		return errors.New("--churn-for and --idle-for must be from 1s to 1h")
	}
	return nil
}

func (o options) checkNeeds() error {
	switch {
	case o.repeats == 0:
		return nil
	case len(o.scenarios) == 0:
		return errors.New("--scenarios is empty")
	case len(o.drivers) == 0:
		return errors.New("--cloud needs --hosts or --vms")
	case o.has(scenarioLimit) && len(o.shapes) == 0:
		return errors.New("the scenario limit needs --limit")
	case o.has(scenarioActive) && o.largest() > maxObserved:
		return fmt.Errorf("the scenario active takes at most %d pods", maxObserved)
	case o.has(scenarioActive) && !slices.Contains(o.drivers, neutron.Name) && len(o.scenarios) == 1:
		return errors.New("the scenario active needs the neutron driver")
	case o.has(scenarioActive) && slices.Contains(o.drivers, neutron.Name) && o.Cloud != "" && o.ovsdb == "":
		return errors.New("the scenario active needs --ovsdb")
	}
	return nil
}

func oneOf(flag string, values, known []string) error {
	for _, value := range values {
		if !slices.Contains(known, value) {
			return fmt.Errorf("%s: %q is not one of %s", flag, value, strings.Join(known, ", "))
		}
	}
	return nil
}
