// Package kuryrconf turns a kuryr-kubernetes configuration file into a pool.
//
// [Load] reads the file into a [Config], which the program may adjust, and
// [Config.NewManager] builds the Manager. docs/kuryr-conf.md lists the options.
package kuryrconf

import (
	"maps"
	"slices"
	"time"

	"github.com/portpool/portpool/drivers/cloud"
	"github.com/portpool/portpool/pool"
)

// Config is what a kuryr.conf says, with Kuryr's defaults for the rest. A
// program may also fill one in itself; Pool, DefaultVIF and Pooled are needed.
type Config struct {
	// Pool has the sizes, cool-down, tags and port naming. Add Held, Logger and
	// the like before NewManager.
	Pool pool.Config
	// Spec has the project, subnet and groups of [neutron_defaults]. Add the Host.
	Spec pool.Spec
	// DefaultVIF is the driver of hosts that name none.
	DefaultVIF VIF
	// Pooled has a key for each driver in use, and says whether its ports are pooled.
	Pooled map[VIF]bool
	// NodeSubnetIDs are the subnets on which NestedVLAN looks for VMs.
	NodeSubnetIDs []string
	// NamespaceSubnetPoolID and NamespaceRouterID are for a program that gives each
	// namespace a network. They are set only if pod_subnets_driver is "namespace".
	NamespaceSubnetPoolID, NamespaceRouterID string
	// NamespaceMTU is network_device_mtu, for those networks. Zero leaves it to Neutron.
	NamespaceMTU int
	// SocketPath is the pool manager's sock_file, or empty if the file names none.
	SocketPath string
	// Credentials come from [neutron], and are nil if the file has none.
	Credentials *cloud.Credentials
	// Warnings name the options that were adjusted or have no effect. Log them.
	Warnings []string
}

func (s sections) config(id string) (*Config, error) {
	r := &reader{sections: s}
	r.refuseOtherFiles()
	c := &Config{Pool: r.poolConfig(id), Spec: r.spec(), Credentials: r.credentials()}
	c.DefaultVIF, c.Pooled = r.drivers()
	c.Pool.NoPool = !c.Pooled[NeutronVIF] && !c.Pooled[NestedVLAN] && !c.Pooled[NestedMacvlan]
	if _, ok := c.Pooled[NestedVLAN]; ok {
		c.NodeSubnetIDs = r.nodeSubnets()
	}
	c.NamespaceSubnetPoolID, c.NamespaceRouterID = r.namespaceSubnets()
	c.NamespaceMTU = r.count(r.option("neutron_defaults", "network_device_mtu"), 0)
	c.SocketPath = r.option("pool_manager", "sock_file").value
	r.warnOfIgnoredOptions()
	c.Warnings = r.warnings
	if err := r.faults.ErrorOrNil(); err != nil {
		return nil, err
	}
	return c, nil
}

// largestBatch is the most that pool.New accepts.
const largestBatch = 500

func (r *reader) poolConfig(id string) pool.Config {
	minimum, batch := r.option("vif_pool", "ports_pool_min"), r.option("vif_pool", "ports_pool_batch")
	c := pool.DefaultConfig(id)
	c.Min = r.count(minimum, 5)
	c.Max = r.count(r.option("vif_pool", "ports_pool_max"), 0)
	c.Batch = r.count(batch, 10)
	c.CoolDown = time.Duration(r.count(r.option("vif_pool", "ports_pool_update_frequency"), 20)) * time.Second
	c.IdleTTL = 0 // Kuryr keeps idle ports for good.
	c.NamePorts = r.boolean(r.option("kubernetes", "port_debug"))
	c.Tags = r.option("neutron_defaults", "resource_tags").list()

	// Kuryr accepts sizes that contradict each other.
	if c.Max > 0 && c.Min > c.Max {
		c.Min = c.Max
		r.warn(minimum, "above ports_pool_max; using %d", c.Min)
	}
	switch {
	case c.Batch == 0:
		c.Batch = min(max(c.Min, 1), largestBatch)
		r.warn(batch, "a refill needs at least one port; using %d", c.Batch)
	case c.Max > 0 && c.Batch > c.Max && c.Max <= largestBatch:
		c.Batch = c.Max
		r.warn(batch, "above ports_pool_max; using %d", c.Batch)
	case c.Batch > largestBatch:
		c.Batch = largestBatch
		r.warn(batch, "too many for one call; using %d", c.Batch)
	}
	return c
}

func (r *reader) spec() pool.Spec {
	spec := pool.Spec{
		ProjectID:        r.word(r.option("neutron_defaults", "project")),
		SecurityGroupIDs: r.ids(r.option("neutron_defaults", "pod_security_groups")),
	}
	if subnet := r.word(r.option("neutron_defaults", "pod_subnet")); subnet != "" {
		spec.SubnetIDs = []string{subnet}
	}
	return spec
}

func (r *reader) nodeSubnets() []string {
	o := r.orDeprecated(r.option("pod_vif_nested", "worker_nodes_subnets"),
		r.option("pod_vif_nested", "worker_nodes_subnet"), r.option("neutron_defaults", "worker_nodes_subnet"))
	if o.value == "" {
		r.warn(o, "VMs are looked for on every subnet")
	} else if driver := r.option("kubernetes", "nodes_subnets_driver"); driver.value == "openshift" {
		// Kuryr then adds the subnets of OpenShift's Machines to those listed.
		r.warn(driver, "worker_nodes_subnets may lack some of the nodes' subnets, so VMs are looked for on every subnet")
		return nil
	}
	return r.ids(o)
}

func (r *reader) namespaceSubnets() (subnetPoolID, routerID string) {
	driver, subnetPool := r.option("kubernetes", "pod_subnets_driver"), r.option("namespace_subnet", "pod_subnet_pool")
	switch {
	case driver.value == "" || driver.value == "default":
	case driver.value != "namespace":
		r.warn(driver, leftToProgram)
	case subnetPool.value == "":
		r.warn(driver, "ignored, because [namespace_subnet] pod_subnet_pool is not set")
	default:
		return r.word(subnetPool), r.word(r.option("namespace_subnet", "pod_router"))
	}
	return "", ""
}

const leftToProgram = "ignored; pods get the project, subnet and groups that the program asks for"

func (r *reader) warnOfIgnoredOptions() {
	// These choose a pod's Spec, which is the calling program's business.
	for _, driver := range []struct{ name, usual string }{
		{"pod_project_driver", "default"},
		{"pod_security_groups_driver", "default"},
		{"multi_vif_drivers", "noop"},
	} {
		if o := r.option("kubernetes", driver.name); o.value != "" && o.value != driver.usual {
			r.warn(o, leftToProgram)
		}
	}
	// All of [vif_pool] is ours, so anything else there is a slip.
	known := []string{
		"ports_pool_min", "ports_pool_max", "ports_pool_batch", "ports_pool_update_frequency",
		"vif_pool_mapping", "pools_vif_drivers",
	}
	for _, name := range slices.Sorted(maps.Keys(r.sections["vif_pool"])) {
		if !slices.Contains(known, name) {
			r.warn(r.option("vif_pool", name), "not an option of this section; ignored")
		}
	}
}
