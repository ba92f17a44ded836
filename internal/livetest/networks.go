package livetest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/require"
)

// Network is a network and its subnets, in the order of their CIDRs.
type Network struct {
	ID        string
	SubnetIDs []string
}

// Network makes a network with a subnet for each CIDR, IPv4 or IPv6.
func (c *Cloud) Network(cidrs ...string) Network {
	c.t.Helper()
	n := Network{ID: c.create("network", Fields{"name": c.Name})}
	c.cleanupNetwork(n.ID)
	for _, cidr := range cidrs {
		n.SubnetIDs = append(n.SubnetIDs, c.Subnet(n.ID, cidr, nil))
	}
	return n
}

// Subnet adds a subnet, with a gateway and without DHCP, to a network that the
// helpers made. fields may be nil.
func (c *Cloud) Subnet(networkID, cidr string, fields Fields) string {
	c.t.Helper()
	prefix, err := netip.ParsePrefix(cidr)
	require.NoError(c.t, err)
	all := Fields{"name": c.Name, "network_id": networkID, "cidr": cidr, "ip_version": 4, "enable_dhcp": false}
	if prefix.Addr().Is6() {
		all["ip_version"] = 6
	}
	maps.Copy(all, fields)
	return c.create("subnet", all)
}

// RoutedNetwork makes a network with a segment and a subnet for each CIDR.
// Of all hosts, only Host(i) reaches segment i.
func (c *Cloud) RoutedNetwork(cidrs ...string) Network {
	c.t.Helper()
	physnets := strings.Fields(os.Getenv("LAB_PHYSNETS"))
	if len(physnets) < len(cidrs) {
		c.t.Skipf("needs %d physical networks in LAB_PHYSNETS", len(cidrs))
	}
	n := Network{ID: c.createOnFreeVLAN("network", "provider:segmentation_id", Fields{
		"name": c.Name, "provider:network_type": "vlan", "provider:physical_network": physnets[0],
	})}
	c.cleanupNetwork(n.ID)

	var first struct{ Segments []struct{ ID string } }
	c.Get(query("segments", "network_id", n.ID), &first)
	require.Len(c.t, first.Segments, 1)
	segment := first.Segments[0].ID
	for i, cidr := range cidrs {
		if i > 0 {
			segment = c.createOnFreeVLAN("segment", "segmentation_id", Fields{
				"network_id": n.ID, "network_type": "vlan", "physical_network": physnets[i],
			})
		}
		n.SubnetIDs = append(n.SubnetIDs, c.Subnet(n.ID, cidr, Fields{"segment_id": segment}))
	}
	return n
}

// createOnFreeVLAN picks ids at random, since other tests may be picking too.
func (c *Cloud) createOnFreeVLAN(kind, vlanField string, fields Fields) string {
	c.t.Helper()
	for attempt := 1; ; attempt++ {
		fields[vlanField] = 1000 + rand.IntN(3000)
		id, err := c.post(kind+"s", kind, fields)
		if attempt == 5 || !gophercloud.ResponseCodeIs(err, http.StatusConflict) {
			require.NoError(c.t, err)
			return id
		}
	}
}

// ClosedGroup makes a security group that lets nothing in.
func (c *Cloud) ClosedGroup() string {
	c.t.Helper()
	id := c.create("security_group", Fields{"name": c.Name})
	c.cleanup("security group "+id, func() error {
		return c.removeWithPorts("security-groups/"+id, "security_groups", id)
	})
	return id
}

// OpenGroup makes a security group that lets all IPv4 and IPv6 in.
func (c *Cloud) OpenGroup() string {
	c.t.Helper()
	id := c.ClosedGroup()
	for _, ethertype := range []string{"IPv4", "IPv6"} {
		c.create("security_group_rule", Fields{"security_group_id": id, "direction": "ingress", "ethertype": ethertype})
	}
	return id
}

// FloatingIP gives a port a floating IP and returns the floating IP's id. It
// joins the port's first subnet to a new router, whose port then shows in Ports
// and blocks deleting the network. Call it once per subnet.
func (c *Cloud) FloatingIP(portID string) string {
	c.t.Helper()
	external := c.Add("networks", "network", Fields{"name": c.Name, "router:external": true})
	c.Subnet(external, "203.0.113.0/24", nil)

	router := c.Add("routers", "router", Fields{"name": c.Name, "external_gateway_info": Fields{"network_id": external}})
	subnet := Fields{"subnet_id": c.Port(portID).FixedIPs[0].SubnetID}
	c.Put("routers/"+router+"/add_router_interface", subnet)
	c.cleanup("interface of router "+router, func() error {
		return c.call(http.MethodPut, "routers/"+router+"/remove_router_interface", subnet, nil)
	})

	return c.Add("floatingips", "floatingip", Fields{"floating_network_id": external, "port_id": portID})
}

// randomCIDR keeps the VMs of tests that run at once apart: drivers find a VM by its address.
func randomCIDR() string {
	return fmt.Sprintf("10.%d.%d.0/24", 128+rand.IntN(100), rand.IntN(256))
}
