package wiring

// The functions in this file run inside a pod's network namespace.

import (
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/containernetworking/plugins/pkg/utils/sysctl"
	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// configure gives a new interface its addresses and routes.
func configure(p Port) error {
	link, err := netlinksafe.LinkByName(p.Name)
	if err != nil {
		return err
	}
	for _, a := range p.Addresses {
		if err := addAddress(link, a); err != nil {
			return fmt.Errorf("add address %s: %w", a.Prefix, err)
		}
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return fmt.Errorf("set the interface up: %w", err)
	}
	for _, r := range p.Routes {
		if err := netlink.RouteAppend(KernelRoute(link, p, r)); err != nil {
			return fmt.Errorf("add route to %s: %w", r.Destination, err)
		}
	}
	return nil
}

// claim must take the interface down to rename it, which drops its routes and IPv6 addresses.
func claim(p Port) error {
	link, err := netlinksafe.LinkByName(p.Name)
	if err != nil {
		return err
	}
	if err := errors.Join(netlink.LinkSetDown(link), netlink.LinkSetName(link, p.Claimed().Name)); err != nil {
		return err
	}
	return configure(p.Claimed())
}

func addAddress(link netlink.Link, a Address) error {
	addr := &netlink.Addr{IPNet: IPNet(a.Prefix)}
	if a.Prefix.Addr().Is6() {
		// Neutron has made the address unique, so the second spent on detecting duplicates is saved.
		addr.Flags = unix.IFA_F_NODAD
		if _, err := sysctl.Sysctl("net/ipv6/conf/"+link.Attrs().Name+"/disable_ipv6", "0"); err != nil {
			return err
		}
	}
	return netlink.AddrReplace(link, addr)
}

// KernelRoute is a route through a port's interface.
func KernelRoute(link netlink.Link, p Port, r Route) *netlink.Route {
	kernel := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: IPNet(r.Destination), Gw: r.NextHop.AsSlice(), Priority: r.Metric}
	switch {
	case !r.NextHop.IsValid():
		kernel.Scope = netlink.SCOPE_LINK
	case !slices.ContainsFunc(p.Addresses, func(a Address) bool { return a.Prefix.Contains(r.NextHop) }):
		kernel.SetFlag(netlink.FLAG_ONLINK) // Neutron allows a next hop outside the subnet
	}
	return kernel
}

// computeChecksums is for a switch in user space. That forwards frames as they
// are, so checksums left to the device would break TCP and UDP.
func computeChecksums(name string) error {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return err
	}
	defer tool.Close()
	if err := tool.Change(name, map[string]bool{"tx-checksum-ip-generic": false, "tx-checksum-sctp": false}); err != nil {
		return fmt.Errorf("turn checksum offload off: %w", err)
	}
	return nil
}

// verify finds the first difference between an interface and what ADD made of
// it. It allows for additions, and for an MTU that a later plugin has tuned.
func verify(p Port) error {
	link, err := netlinksafe.LinkByName(p.Name)
	if err != nil && p.Reserved() {
		return verify(p.Claimed())
	}
	if err != nil {
		return err
	}
	if attrs := link.Attrs(); attrs.HardwareAddr.String() != p.MAC {
		return fmt.Errorf("the MAC address is %s, not %s", attrs.HardwareAddr, p.MAC)
	} else if attrs.Flags&net.FlagUp == 0 || attrs.RawFlags&unix.IFF_LOWER_UP == 0 {
		return fmt.Errorf("the interface is %s", attrs.OperState)
	}
	if vlan, ok := link.(*netlink.Vlan); p.VLAN != 0 && (!ok || vlan.VlanId != p.VLAN) {
		return fmt.Errorf("the interface is not on VLAN %d", p.VLAN)
	}

	addresses, err := netlinksafe.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	for _, want := range p.Addresses {
		if !slices.ContainsFunc(addresses, func(a netlink.Addr) bool { return a.IPNet.String() == want.Prefix.String() }) {
			return fmt.Errorf("address %s is missing", want.Prefix)
		}
	}
	routes, err := netlinksafe.RouteList(link, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	for _, want := range p.Routes {
		if !slices.ContainsFunc(routes, func(r netlink.Route) bool {
			return r.Dst.String() == want.Destination.String() && r.Gw.Equal(want.NextHop.AsSlice())
		}) {
			return fmt.Errorf("the route to %s is missing", want.Destination)
		}
	}
	return nil
}
