package simulation

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

const (
	// These two reach a segment each of the routed network.
	node1, node2 = "node-1", "node-2"
	// offSegment reaches only the flat network, and Neutron has never heard of unknownHost.
	offSegment, unknownHost = "node-3", "no-such-node"
)

// cloud is the fake Neutron, and what was in it before the first Manager started.
type cloud struct {
	*neutronfake.Server
	flat, routed neutronfake.Network
	// hosts are those that pods run on, and trunks has the VMs among them.
	hosts  []string
	trunks map[string]string
	// lastVLAN ends the range that starts at 1. quota is 0 if there is none.
	lastVLAN, quota int

	defaultGroup, intruderGroup string
	filters                     []pool.Filter

	// foreign ports must stay exactly as they are here. lent ones are the pods' own.
	foreign, lent map[string]neutronfake.Port
	// rival is a port of another deployment.
	rival string
}

func newCloud(s scenario, d dice, tr *trace) *cloud {
	write := neutronfake.Cost{PerCall: 60 * time.Millisecond, PerItem: 40 * time.Millisecond}
	c := &cloud{
		Server: neutronfake.New(
			neutronfake.WithSeed(s.seed), neutronfake.WithPageLimit(s.pageLimit), neutronfake.WithCallLogLimit(1),
			neutronfake.WithActivationDelay(pick(d, 0, 0, 400*time.Millisecond)),
			neutronfake.WithDeactivationDelay(pick(d, 0, 0, 1500*time.Millisecond)),
			neutronfake.WithLatency(neutronfake.Latency{
				Default: neutronfake.Cost{PerCall: 40 * time.Millisecond, PerItem: time.Millisecond}, Jitter: 0.9,
				Ops: map[neutronfake.Op]neutronfake.Cost{
					neutronfake.OpCreatePort: write, neutronfake.OpUpdatePort: write, neutronfake.OpDeletePort: write,
					neutronfake.OpAddSubports: write, neutronfake.OpRemoveSubports: write,
				},
			})),
		trunks: map[string]string{}, lastVLAN: 50,
		foreign: map[string]neutronfake.Port{}, lent: map[string]neutronfake.Port{},
	}
	c.addNetworks(s, tr)
	c.addHosts(s, tr)
	c.addForeignPorts(s, tr)
	c.addGroups(d, tr)
	if s.held && s.driver != nested.Name {
		for i := range 2 {
			network := c.flat
			if s.routed && i == 0 {
				network = c.routed
			}
			port := c.AddPort(neutronfake.PortOpts{NetworkID: network.ID, Name: "mine", Description: "made by hand"})
			c.lent[port.ID] = port
			tr.name(port.ID, fmt.Sprint("lent", i+1))
		}
	}
	if s.tight.vlans {
		c.lastVLAN = 3 + d.IntN(3)
	}
	if s.tight.quota {
		c.quota = len(c.Ports()) + 2 + d.IntN(6)
		c.SetPortQuota(neutronfake.DefaultProjectID, c.quota)
	}
	tr.logf("cloud", "hosts %v, %d ports, quota %d, VLANs 1 to %d", c.hosts, len(c.Ports()), c.quota, c.lastVLAN)
	return c
}

func (c *cloud) addNetworks(s scenario, tr *trace) {
	cidrs, segmentBits := []string{"10.0.0.0/25", "10.0.1.0/25"}, "/25"
	if s.tight.addresses {
		cidrs, segmentBits = []string{"10.0.0.0/28", "10.0.1.0/29"}, "/29"
	}
	if !s.twoSubnets {
		cidrs = cidrs[:1]
	}
	c.flat = c.AddNetwork(neutronfake.NetworkOpts{CIDRs: cidrs, Shared: s.shared})
	tr.name(c.flat.ID, "flat")
	if s.routed {
		c.routed = c.AddNetwork(neutronfake.NetworkOpts{Segments: []neutronfake.SegmentOpts{
			{CIDRs: []string{"10.1.0.0" + segmentBits}, Hosts: []string{node1}},
			{CIDRs: []string{"10.2.0.0" + segmentBits}, Hosts: []string{node2}},
		}})
		tr.name(c.routed.ID, "routed")
	}
	for _, subnet := range slices.Concat(c.flat.Subnets, c.routed.Subnets) {
		tr.name(subnet.ID, subnet.CIDR.String())
	}
}

func (c *cloud) addHosts(s scenario, tr *trace) {
	for _, host := range []string{node1, node2, offSegment} {
		c.AddHost(host)
	}
	vms := 0
	switch s.driver {
	case neutron.Name:
		c.hosts = []string{node1, node2}
	case nested.Name:
		vms = 2
	default:
		c.hosts, vms = []string{node1}, 1
	}
	for i := range vms {
		vm := c.AddVM(neutronfake.VMOpts{IP: fmt.Sprint("172.16.0.1", i+1)})
		c.hosts, c.trunks[vm.IP.String()] = append(c.hosts, vm.IP.String()), vm.TrunkID
		tr.name(vm.TrunkID, fmt.Sprint("trunk", i+1))
		tr.name(vm.PortID, fmt.Sprint("vm", i+1))
	}
}

// addForeignPorts adds ports that look as much like ours as a stranger's can.
// Neutron's filters ignore case, so it lists the last one among ours.
func (c *cloud) addForeignPorts(s scenario, tr *trace) {
	record := pool.RecordNames
	if s.held {
		record = pool.RecordHeld
	}
	for i, id := range []string{"", deployment + "-2", strings.ToUpper(deployment)} {
		host, driver := c.hosts[i%len(c.hosts)], neutron.Name
		opts := neutronfake.PortOpts{
			NetworkID: c.flat.ID, SubnetIDs: []string{c.flat.Subnets[0].ID}, Name: pool.IdleName, DeviceOwner: "compute:kuryr", Host: host,
		}
		if trunk := c.trunks[host]; trunk != "" {
			driver, opts.Host, opts.TrunkID, opts.VLAN = nested.Name, "", trunk, i+1
		}
		if id != "" {
			opts.Description = pool.Mark{ID: id, Driver: driver, Record: record}.String()
		}
		port := c.AddPort(opts)
		c.rival, c.defaultGroup = port.ID, port.SecurityGroupIDs[0]
		tr.name(port.ID, fmt.Sprint("foreign", i+1))
	}
	time.Sleep(time.Second) // until the subports are ACTIVE, which changes their revision
	for _, port := range c.Ports() {
		c.foreign[port.ID] = port
	}
}

func (c *cloud) addGroups(d dice, tr *trace) {
	add := func(name string) string {
		id := c.AddSecurityGroup(neutronfake.SecurityGroupOpts{Name: name}).ID
		tr.name(id, name)
		return id
	}
	tr.name(c.defaultGroup, "default")
	web, db := add("web"), add("db")
	c.intruderGroup = add("intruder")
	c.filters = []pool.Filter{
		{}, {SecurityGroupIDs: []string{web}}, {SecurityGroupIDs: []string{db}}, {SecurityGroupIDs: []string{web, db}},
		{Security: pool.DenyAll}, {Security: pool.SecurityOff},
	}
	d.Shuffle(len(c.filters), func(i, j int) { c.filters[i], c.filters[j] = c.filters[j], c.filters[i] })
}

// randomSpec draws from few enough pools that ports are reused often.
func (c *cloud) randomSpec(d dice) pool.Spec {
	spec := withFilter(pool.Spec{Host: pick(d, c.hosts...), NetworkID: c.flat.ID}, c.filters[pick(d, 0, 0, 0, 1)])
	bareMetal := c.trunks[spec.Host] == ""
	switch {
	case bareMetal && c.routed.ID != "" && d.chance(0.7):
		spec.NetworkID, spec.Host = c.routed.ID, pick(d, spec.Host, "")
	case bareMetal && d.chance(0.1):
		spec.Host = ""
	case d.chance(0.3):
		spec.NetworkID, spec.SubnetIDs = "", []string{pick(d, c.flat.Subnets...).ID}
	}
	return spec
}

func withFilter(spec pool.Spec, f pool.Filter) pool.Spec {
	spec.Security, spec.SecurityGroupIDs = f.Security, f.SecurityGroupIDs
	return spec
}

// subnetsFor returns the subnets from which a port for spec may get its address.
func (c *cloud) subnetsFor(spec pool.Spec) (ids []string) {
	switch {
	case len(spec.SubnetIDs) > 0:
		return spec.SubnetIDs
	case spec.NetworkID == c.flat.ID:
		for _, subnet := range c.flat.Subnets {
			ids = append(ids, subnet.ID)
		}
		return ids
	case spec.Host == node1:
		return c.routed.Segments[0].SubnetIDs
	case spec.Host == node2:
		return c.routed.Segments[1].SubnetIDs
	}
	return nil
}

// pooledPorts are the ports that the Managers made, whatever has become of their mark.
func (c *cloud) pooledPorts() []neutronfake.Port {
	return slices.DeleteFunc(c.Ports(), func(p neutronfake.Port) bool {
		_, foreign := c.foreign[p.ID]
		_, lent := c.lent[p.ID]
		return foreign || lent || strings.HasPrefix(p.DeviceOwner, "network:") || p.NetworkID != c.flat.ID && p.NetworkID != c.routed.ID
	})
}

// put changes a port behind the Manager's back, and reports whether Neutron agreed.
func (c *cloud) put(ctx context.Context, path string, body map[string]any) bool {
	client := c.DirectClient()
	reply, err := client.Put(ctx, client.ServiceURL("ports", path), body, nil, &gophercloud.RequestOpts{OkCodes: []int{http.StatusOK}})
	if err == nil {
		_ = reply.Body.Close()
	}
	return err == nil
}
