package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portpool/portpool/drivers/kuryrconf"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooladmin"
	"github.com/portpool/portpool/version"
)

type options struct {
	pairRanges []string
	// conf is the file's content, or the defaults, with the flags on top.
	conf       *kuryrconf.Config
	policy     plan.Policy
	configFile string
	// id is empty until run has found the default.
	id                  string
	kubeconfig, osCloud string
	cloudConfig         string
	fake                bool
	podVIF, selector    string
	prewarm             int
	extraPortLimit      int
	migrate, dryRun     bool
	uninstall           bool
	networkPolicies     bool
	gateways            gatewayOptions
	addons              addons

	healthAddress, metricsAddress, adminSocket string
	leaseDuration                              time.Duration
	logLevel                                   slog.Level
}

// unnamed stands in for the deployment's id until the cluster can be asked.
const unnamed = "unnamed"

const usage = `Usage: controller --subnets ID [flags]
       controller --config-file kuryr.conf [flags]
       controller --fake [flags]

Gives Kubernetes pods Neutron ports from a pool, and records them for the CNI plugin.
It needs a kubeconfig and, unless --fake, OpenStack credentials. See docs/controller.md.

`

func parseOptions(args []string) (*options, error) {
	o := &options{conf: &kuryrconf.Config{
		Pool:       pool.DefaultConfig(unnamed),
		DefaultVIF: kuryrconf.NeutronVIF,
		Pooled:     map[kuryrconf.VIF]bool{kuryrconf.NeutronVIF: true, kuryrconf.NestedVLAN: true},
	}}
	flags := o.flags()
	if err := version.ParseFlags(flags, args, os.Stdout); err != nil {
		return nil, err
	}
	if o.configFile != "" {
		conf, err := kuryrconf.Load(o.configFile, unnamed)
		if err != nil {
			return nil, err
		}
		// Parse again, with the file's values as the defaults.
		o = &options{conf: conf}
		flags = o.flags()
		if err := flags.Parse(args); err != nil {
			return nil, err
		}
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; see --help", flags.Arg(0))
	}
	o.chooseSizes(flags)
	return o, o.complete()
}

// chooseSizes lets the pools follow demand, unless the operator has chosen a minimum.
func (o *options) chooseSizes(flags *pflag.FlagSet) {
	sizes := &o.conf.Pool
	minChosen := o.configFile != "" || flags.Changed("pool-min")
	if !flags.Changed("follow-demand") {
		sizes.FollowDemand = !minChosen
	}
	prewarm := sizes.Min
	if sizes.FollowDemand && !minChosen {
		sizes.Min, prewarm = 0, min(prewarm, cmp.Or(sizes.Max, prewarm))
		if o.conf.NamespaceSubnetPoolID != "" {
			prewarm = 0 // it would be multiplied by both nodes and namespaces
		}
	}
	if !flags.Changed("prewarm") {
		o.prewarm = prewarm
	}
}

func (o *options) flags() *pflag.FlagSet {
	f := pflag.NewFlagSet("controller", pflag.ContinueOnError)
	f.SortFlags = false
	f.Usage = func() { fmt.Print(usage, f.FlagUsages()) }
	conf, spec, sizes := o.conf, &o.conf.Spec, &o.conf.Pool

	f.StringVar(&o.configFile, "config-file", "", "`path` of a kuryr.conf, or of a directory of *.conf files; flags win over it")
	f.StringVar(&o.id, "id", "", "`name` that marks this deployment's ports and records (default: the UID of the namespace kube-system)")
	f.StringVar(&o.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: $KUBECONFIG, ~/.kube/config, or the pod's service account)")
	f.StringVar(&o.osCloud, "os-cloud", "", "`name` of a cloud in clouds.yaml (default: the config file's credentials, $OS_CLOUD, or openrc variables)")
	f.StringVar(&o.cloudConfig, "cloud-config", "", "log in with cloud-provider-openstack's cloud.conf `file`")
	f.BoolVar(&o.fake, "fake", false, "use an in-memory Neutron with one network")

	f.StringSliceVar(&spec.SubnetIDs, "subnets", spec.SubnetIDs, "`ids` of the subnets that each give a pod an address")
	f.StringVar(&spec.NetworkID, "network", spec.NetworkID, "`id` of the pods' network; without --subnets, Neutron picks the subnet")
	f.StringVar(&spec.ProjectID, "project", spec.ProjectID, "`id` of the project that owns the ports (default: the network's)")
	f.StringSliceVar(&spec.SecurityGroupIDs, "security-groups", spec.SecurityGroupIDs, "`ids` of the pods' groups (default: the project's default group)")
	f.BoolVar(&o.networkPolicies, "network-policies", true, "enforce NetworkPolicies with security groups; set it to false if something else enforces them")
	f.BoolVar(&o.policy.GroupAnnotations, "security-group-annotations", false, "let namespace and pod annotations choose groups")
	f.BoolVar(&o.policy.AddressAnnotations, "address-annotations", false, "let pod annotations choose addresses and MACs")
	f.StringSliceVar(&o.pairRanges, "address-pair-ranges", nil, "`ranges` of the further addresses, such as VIPs, that a pod's annotation may ask to use")
	f.StringVar(&o.podVIF, "pod-vif", string(conf.DefaultVIF), "`driver` of nodes without a pod_vif label: neutron-vif, nested-vlan or nested-macvlan")
	f.StringSliceVar(&conf.NodeSubnetIDs, "node-subnets", conf.NodeSubnetIDs, "`ids` of the subnets on which to look for VM nodes (default: any)")
	f.StringVar(&o.selector, "namespace-selector", "", "label `selector` of the namespaces to serve (default: all)")
	f.StringVar(&conf.NamespaceSubnetPoolID, "namespace-subnet-pool", conf.NamespaceSubnetPoolID, "give each namespace a network, with a subnet from the subnet pool with this `id`")
	f.StringVar(&conf.NamespaceRouterID, "namespace-router", conf.NamespaceRouterID, "`id` of the router that namespaces' subnets join")
	f.IntVar(&o.extraPortLimit, "namespace-extra-ports", 256, "most further interfaces and kept ports in one namespace; 0 is no limit")
	f.StringSliceVar(&o.policy.SharedNamespaces, "shared-network-namespaces", nil, "`namespaces` whose network attachment definitions any pod may use")

	f.BoolVar(&sizes.FollowDemand, "follow-demand", false, "keep idle ports where pods keep coming (default: on, unless --pool-min or --config-file is given)")
	f.IntVar(&sizes.Min, "pool-min", sizes.Min, "refill a pool that has fewer idle ports; with --follow-demand the default is 0")
	f.IntVar(&sizes.Max, "pool-max", sizes.Max, "most idle ports in a pool; 0 is no cap")
	f.IntVar(&sizes.Batch, "pool-batch", sizes.Batch, "ports per refill")
	f.IntVar(&sizes.IdleBudget, "idle-budget", 0, "most idle ports in all pools together; 0 is no cap")
	f.DurationVar(&sizes.IdleTTL, "idle-ttl", sizes.IdleTTL, "delete ports and pools that were not needed for this long; 0 is never")
	f.DurationVar(&sizes.CoolDown, "cool-down", sizes.CoolDown, "rest of a returned port before its reuse")
	f.IntVar(&o.prewarm, "prewarm", 0, "ports to make ready for a new node, or on each node for a new namespace network (default: --pool-min; if the pools follow demand, 5 for a node and 0 for a namespace)")
	f.BoolVar(&sizes.NoPool, "no-pool", sizes.NoPool, "create a port for each pod, and delete it afterwards")
	f.BoolVar(&sizes.NamePorts, "name-ports", sizes.NamePorts, "name ports after their pods, in the background")

	f.BoolVar(&o.migrate, "migrate-from-kuryr", false, "take over the pods, ports and networks of a stopped Kuryr")
	f.BoolVar(&o.dryRun, "dry-run", false, "print what a start would change, and exit")
	f.BoolVar(&o.uninstall, "uninstall", false, "delete all ports, networks, security groups and records, unless a pod holds a port; see docs/install.md")

	o.gateways.addFlags(f)
	o.addons.addFlags(f)

	f.StringVar(&o.healthAddress, "health-address", "127.0.0.1:8082", "`address` of /healthz, /readyz and /leader; empty is off")
	f.StringVar(&o.metricsAddress, "metrics-address", "127.0.0.1:9654", "`address` of /metrics; empty is off")
	f.StringVar(&o.adminSocket, "admin-socket", cmp.Or(conf.SocketPath, pooladmin.DefaultSocket), "`path` of the socket for poolctl; empty is off")
	f.DurationVar(&o.leaseDuration, "lease-duration", 15*time.Second, "how long a standby waits for a silent leader")
	f.TextVar(&o.logLevel, "log-level", slog.LevelInfo, "`level`: debug, info, warn or error")
	return f
}

// complete checks the settings, and derives those that follow from others.
func (o *options) complete() (err error) {
	conf := o.conf
	if o.policy.Namespaces, err = labels.Parse(o.selector); err != nil {
		return fmt.Errorf("--namespace-selector: %w", err)
	}
	if o.configFile == "" && o.podVIF == string(kuryrconf.NestedMacvlan) {
		conf.Pooled[kuryrconf.NestedMacvlan] = true // only on request, since each driver costs a listing
	}
	if conf.DefaultVIF, err = conf.VIFFor(o.podVIF); err != nil {
		return fmt.Errorf("--pod-vif: %w", err)
	}
	if o.policy.PairRanges, err = parseRanges("--address-pair-ranges", o.pairRanges); err != nil {
		return err
	}
	if err := o.gateways.complete(); err != nil {
		return err
	}
	o.policy.NetworkPerNamespace = conf.NamespaceSubnetPoolID != ""
	conf.Spec.SecurityGroupIDs = tidy(conf.Spec.SecurityGroupIDs)
	conf.Spec.SubnetIDs = tidy(conf.Spec.SubnetIDs)
	conf.NodeSubnetIDs = tidy(conf.NodeSubnetIDs)
	o.policy.SharedNamespaces = tidy(o.policy.SharedNamespaces)

	switch {
	case o.id != "" && len(validation.IsDNS1123Label(o.id)) > 0:
		return fmt.Errorf("--id %q must be up to 63 lower-case letters, digits and inner hyphens", o.id)
	case o.cloudConfig != "" && o.osCloud != "":
		return errors.New("give --cloud-config or --os-cloud, not both")
	case o.fake && (o.migrate || o.policy.NetworkPerNamespace):
		return errors.New("--fake works with neither --migrate-from-kuryr nor --namespace-subnet-pool")
	case !o.fake && !o.policy.NetworkPerNamespace && conf.Spec.NetworkID == "" && len(conf.Spec.SubnetIDs) == 0:
		return errors.New("pods need a network: give --subnets, --network, --namespace-subnet-pool or --config-file, or try --fake")
	case conf.NamespaceRouterID != "" && !o.policy.NetworkPerNamespace:
		return errors.New("--namespace-router needs --namespace-subnet-pool")
	case o.prewarm < 0 || conf.Pool.Max > 0 && o.prewarm > max(conf.Pool.Max, conf.Pool.Min):
		return fmt.Errorf("--prewarm %d must be between 0 and --pool-max", o.prewarm)
	case o.extraPortLimit < 0:
		return errors.New("--namespace-extra-ports must not be negative")
	case o.leaseDuration < time.Second:
		return errors.New("--lease-duration must be at least 1s")
	}
	return nil
}

// tidy forgives spaces, capitals and a trailing comma in a list of ids.
func tidy(list []string) []string {
	return strings.Fields(strings.ToLower(strings.Join(list, " ")))
}
