package datapath

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/portpool/portpool/examples/cni/internal/wiring"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// On a node, these bits of a connection's or a packet's mark say how it reaches a pod.
const (
	byLink uint32 = 1 << (20 + iota)
	byInlet
	byGateway

	// kubeProxyMasquerade is kube-proxy's default masqueradeBit.
	kubeProxyMasquerade = 1 << 14
)

// A node's routing tables. That of a pod's link is firstLinkTable plus the link's index.
const (
	linksTable = 11200 + iota
	inletsTable
	gatewaysTable
	firstLinkTable = 1_120_000
)

// Only what the node itself sends may take a pod's link, which no security group guards.
var nodeRules = []rule{
	{priority: wiring.LinkRulePriority + 1, value: byInlet, mask: byInlet, table: inletsTable},
	{priority: wiring.LinkRulePriority + 2, value: byGateway, mask: byGateway, table: gatewaysTable},
	{priority: wiring.LinkRulePriority + 3, in: "lo", table: linksTable},
}

// Node is how a node's own namespace is routed.
type Node struct {
	Table
	// Gateways are the node's plugged gateway ports. The first with a router leads to other subnets.
	Gateways []OwnPort
	// PodSubnets are those of all nodes' gateway ports.
	PodSubnets []netip.Prefix
	Shortcuts  []Shortcut
	// Guarded refuses to translate what pods send through their ports. Until they have links, that is their way to Services.
	Guarded bool
}

// ownedByPods leaves out the subnets that nodes live on too, as with macvlan.
func (n Node) ownedByPods() []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(n.PodSubnets), func(subnet netip.Prefix) bool {
		return slices.ContainsFunc(n.Nodes, func(node NodeAddress) bool { return subnet.Contains(node.Address) })
	})
}

func subnetsOf(ports ...OwnPort) (subnets []netip.Prefix) {
	for _, port := range ports {
		for _, address := range port.Addresses {
			subnets = append(subnets, address.Prefix.Masked())
		}
	}
	return subnets
}

// Route sets the node's routes and routing rules. It may be repeated.
func (n Node) Route() error {
	var routes []netlink.Route
	for table, ports := range map[int][]OwnPort{gatewaysTable: n.Gateways, inletsTable: n.Inlets} {
		for _, port := range ports {
			link, err := adopt(port)
			if err != nil {
				return fmt.Errorf("%s: %w", port.Name, err)
			}
			for _, subnet := range subnetsOf(port) {
				routes = append(routes, direct(table, subnet, link))
			}
		}
	}
	for _, f := range families {
		if len(f.prefixes(subnetsOf(n.Gateways...))) == 0 {
			continue
		}
		remote, err := n.routesToOtherSubnets(f)
		if err := errors.Join(err, enableForwarding(f), addRules(f, nodeRules...)); err != nil {
			return err
		}
		routes = append(routes, remote...)
	}
	return setRoutes(routes, unix.RT_TABLE_MAIN, gatewaysTable, inletsTable)
}

// adopt makes a port answer ARP only for its own address, and accept replies that the node would send another way.
func adopt(port OwnPort) (netlink.Link, error) {
	link, err := netlinksafe.LinkByName(port.Name)
	if err != nil {
		return nil, err
	}
	err = setSysctls("ipv4/conf/"+port.Name+"/arp_ignore=1", "ipv4/conf/"+port.Name+"/arp_announce=2", "ipv4/conf/"+port.Name+"/rp_filter=2")
	// The pods' router must not become the node's. Without IPv6 there is no such setting.
	return link, errors.Join(err, wiring.IgnoreMissing(setSysctls("ipv6/conf/"+port.Name+"/accept_ra=0")))
}

func (n Node) routesToOtherSubnets(f family) (routes []netlink.Route, _ error) {
	for _, port := range n.Gateways {
		i := slices.IndexFunc(port.Addresses, func(own wiring.Address) bool { return f.has(own.Gateway) })
		if i < 0 {
			continue
		}
		link, err := netlinksafe.LinkByName(port.Name)
		if err != nil {
			return nil, err
		}
		attached := subnetsOf(n.Gateways...)
		for _, subnet := range f.prefixes(n.ownedByPods()) {
			if !slices.Contains(attached, subnet) {
				route := via(unix.RT_TABLE_MAIN, subnet, link, port.Addresses[i].Gateway)
				route.Priority = 1024 + protocol // a route of the operator's wins
				routes = append(routes, route)
			}
		}
		break
	}
	return routes, nil
}

// Rules returns the node's nftables rules, for [Load].
func (n Node) Rules() (string, error) {
	type ofFamily struct {
		family
		Sets                 map[string][]string
		NodePorts, HostPorts []string
	}
	data := struct {
		PodPrefix, GatewayPrefix, InletPrefix  string
		ByLink, ByInlet, ByGateway, Masquerade uint32
		Guarded                                bool
		Families                               []ofFamily
	}{
		PodPrefix: wiring.LinkPrefix, GatewayPrefix: v1.GatewayInterfacePrefix, InletPrefix: v1.InletInterfacePrefix,
		ByLink: byLink, ByInlet: byInlet, ByGateway: byGateway, Masquerade: kubeProxyMasquerade, Guarded: n.Guarded,
	}
	var nodes []netip.Prefix
	for _, node := range n.Nodes {
		nodes = append(nodes, Alone(node.Address))
	}
	for _, f := range families {
		of := ofFamily{family: f, Sets: map[string][]string{}}
		for name, prefixes := range map[string][]netip.Prefix{
			"services": n.Services, "nodes": nodes, "routed": slices.Concat(nodes, n.Destinations),
			"pods": n.ownedByPods(), "attached": subnetsOf(n.Gateways...),
		} {
			of.Sets[name] = texts(f.prefixes(prefixes))
		}
		of.NodePorts, of.HostPorts = mapElements(f, n.Shortcuts)
		data.Families = append(data.Families, of)
	}
	return render("node.nft", data)
}

// Load replaces the node's nftables rules.
func Load(ctx context.Context, rules string) error { return nft(ctx, rules) }

// Clear removes all that [Node.Route] and [Load] have made.
func Clear(ctx context.Context) error {
	problems := []error{Node{}.Route(), nft(ctx, "table inet portpool\ndelete table inet portpool\n")}
	for _, f := range families {
		for _, r := range nodeRules {
			problems = append(problems, wiring.DeleteRules(r.kernel(f)))
		}
	}
	return errors.Join(problems...)
}
