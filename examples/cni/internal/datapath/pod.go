package datapath

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/portpool/portpool/examples/cni/internal/wiring"
)

// In a pod, these bits of a connection's or a packet's mark say which way it leaves.
const (
	toNode uint32 = 1 << (20 + iota)
	toInlet
	// toPort skips the node, whatever the destination.
	toPort
	// begunOnLink is on the pod's own calls to the node and to Services.
	begunOnLink
)

// A pod's routing tables.
const (
	nodeTable = 11200 + iota
	inletTable
	servicesTable
	maybeServicesTable
)

var podRules = []rule{
	// Replies for the node to translate are addressed to the pod, so this comes before the local table.
	{priority: 10, value: toNode, mask: toNode, table: nodeTable},
	{priority: 20, table: unix.RT_TABLE_LOCAL},
	{priority: 30, value: toInlet, mask: toInlet, table: inletTable},
	{priority: 40, mask: toInlet | toPort, table: servicesTable},
	{priority: 50, mask: toInlet | toPort, in: "lo", table: maybeServicesTable},
}

// Apply routes a pod that has its [Link]. It may be repeated, and cuts no connection.
func (p Plan) Apply(ctx context.Context, a wiring.Attachment) error {
	main := a.Ports[0]
	return ns.WithNetNSPath(a.Netns, func(ns.NetNS) error {
		port, portErr := netlinksafe.LinkByName(main.Name)
		link, err := netlinksafe.LinkByName(linkInPod)
		if err := errors.Join(portErr, err); err != nil {
			return err
		}
		rules, err := p.rules(main, port.Attrs().Index)
		if err != nil {
			return err
		}
		// The rules come first, so that they see the connections that the routes must spare.
		if err := errors.Join(forward(main), raise(link), borrowAddresses(link, main), nft(ctx, rules)); err != nil {
			return err
		}
		routes := p.kernelRoutes(main, port, link)
		if err := setRoutes(routes, unix.RT_TABLE_MAIN, nodeTable, inletTable, servicesTable, maybeServicesTable); err != nil {
			return err
		}
		for _, f := range familiesOf(main) {
			if err := addPodRules(f); err != nil {
				return err
			}
		}
		return nil
	})
}

// forward lets a pod pass on packets that have its own address as their source or destination.
func forward(main wiring.Port) error {
	settings := []string{"ipv4/conf/all/rp_filter=0"}
	for _, name := range []string{main.Name, linkInPod} {
		settings = append(settings, "ipv4/conf/"+name+"/forwarding=1", "ipv4/conf/"+name+"/rp_filter=0")
	}
	settings = append(settings, "ipv4/conf/"+linkInPod+"/accept_local=1")
	if len(ipv6.addresses(main.Addresses)) > 0 {
		settings = append(settings, "ipv6/conf/"+linkInPod+"/disable_ipv6=0", "ipv6/conf/all/forwarding=1")
	}
	return setSysctls(settings...)
}

// borrowAddresses repeats the port's addresses on the link. A sidecar's redirect drops what comes in on an interface without one.
func borrowAddresses(link netlink.Link, main wiring.Port) error {
	for _, address := range main.Addresses {
		addr := &netlink.Addr{IPNet: wiring.IPNet(Alone(address.Prefix.Addr())), Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE}
		if err := netlink.AddrReplace(link, addr); err != nil {
			return fmt.Errorf("add address %s to %s: %w", addr.IP, linkInPod, err)
		}
	}
	return nil
}

func addPodRules(f family) error {
	if err := addRules(f, podRules...); err != nil {
		return err
	}
	// Priority 0 stands for any, so the kernel's own rule for the local table is told by its protocol.
	first := rule{table: unix.RT_TABLE_LOCAL}.kernel(f)
	first.Protocol = unix.RTPROT_KERNEL
	if err := netlink.RuleDel(first); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

func (p Plan) kernelRoutes(main wiring.Port, port, link netlink.Link) (routes []netlink.Route) {
	for _, r := range p.routes {
		route := wiring.KernelRoute(port, main, r)
		route.Table = unix.RT_TABLE_MAIN
		routes = append(routes, *route)
	}
	for _, f := range familiesOf(main) {
		for table, prefixes := range map[int][]netip.Prefix{
			nodeTable: {f.everywhere()}, servicesTable: p.services, maybeServicesTable: p.maybeServices,
		} {
			for _, prefix := range f.prefixes(prefixes) {
				route := via(table, prefix, link, f.FarEnd)
				route.Src = f.addresses(main.Addresses)[0].AsSlice()
				routes = append(routes, route)
			}
		}
		if inlet := f.addresses(p.inlet.Addresses); len(inlet) > 0 {
			routes = append(routes, via(inletTable, f.everywhere(), port, inlet[0]))
		}
	}
	return routes
}

func (p Plan) rules(main wiring.Port, index int) (string, error) {
	type ofFamily struct {
		family
		Addresses []string
	}
	data := struct {
		Link, InletMAC                       string
		Port, Zone                           int
		ToNode, ToInlet, ToPort, BegunOnLink uint32
		Families                             []ofFamily
	}{
		Port: index, Link: linkInPod, InletMAC: p.inlet.MAC, Zone: protocol,
		ToNode: toNode, ToInlet: toInlet, ToPort: toPort, BegunOnLink: begunOnLink,
	}
	for _, f := range familiesOf(main) {
		data.Families = append(data.Families, ofFamily{f, texts(f.addresses(main.Addresses))})
	}
	return render("pod.nft", data)
}
