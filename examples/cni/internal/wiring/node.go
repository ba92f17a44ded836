package wiring

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Node is the real wiring: a veth into Open vSwitch on bare metal, and a VLAN or
// macvlan interface on the NIC of a VM.
type Node struct {
	OVS            OpenVSwitch
	TrunkInterface string
}

// Ready takes a node with a trunk interface for a VM, and any other for bare metal.
func (n Node) Ready(ctx context.Context) error {
	if n.TrunkInterface != "" {
		_, err := n.trunk()
		return err
	}
	return n.OVS.checkBridge(ctx)
}

func (n Node) trunk() (netlink.Link, error) {
	if n.TrunkInterface == "" {
		return nil, errors.New("the port is in a VM, so the configuration must name a trunkInterface")
	}
	link, err := netlinksafe.LinkByName(n.TrunkInterface)
	if err != nil {
		return nil, fmt.Errorf("trunkInterface %s: %w", n.TrunkInterface, err)
	}
	return link, nil
}

// Plug implements [Wiring].
func (n Node) Plug(ctx context.Context, netns string, p Port) error {
	pod, err := ns.GetNS(netns)
	if err != nil {
		return err
	}
	defer pod.Close()
	if err := n.addLink(pod, p); err != nil {
		return err
	}
	if p.inVM() {
		return pod.Do(func(ns.NetNS) error {
			if err := renameLink(p.provisionalName(), p.Name); err != nil {
				return fmt.Errorf("name the interface %s: %w", p.Name, err)
			}
			return configure(p)
		})
	}
	if err := pod.Do(func(ns.NetNS) error { return configure(p) }); err != nil {
		return err
	}
	userspace, err := n.OVS.addPort(ctx, p)
	if err != nil || !userspace {
		return err
	}
	return pod.Do(func(ns.NetNS) error { return computeChecksums(p.Name) })
}

// Claim implements [Wiring].
func (n Node) Claim(netns string, p Port) error {
	return ns.WithNetNSPath(netns, func(ns.NetNS) error { return claim(p) })
}

// provisionalName is what an interface in a VM is made with. Older kernels refuse
// a name that the node has, such as eth0, even for another namespace.
func (p Port) provisionalName() string { return "pp" + strings.ReplaceAll(p.MAC, ":", "") }

// addLink makes the pod's interface right in its namespace, so that it goes with that.
func (n Node) addLink(pod ns.NetNS, p Port) error {
	mac, err := net.ParseMAC(p.MAC)
	if err != nil {
		return err
	}
	attrs := netlink.NewLinkAttrs()
	attrs.MTU = p.MTU
	var link netlink.Link
	if !p.inVM() {
		attrs.Name, attrs.Flags = p.HostName, net.FlagUp
		veth := netlink.NewVeth(attrs)
		veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = p.Name, mac, netlink.NsFd(pod.Fd())
		link = veth
	} else {
		trunk, err := n.trunk()
		if err != nil {
			return err
		}
		if limit := trunk.Attrs().MTU; p.MTU > limit {
			return fmt.Errorf("the network's MTU, %d, is above the %d of %s", p.MTU, limit, n.TrunkInterface)
		}
		attrs.Name, attrs.HardwareAddr, attrs.Namespace = p.provisionalName(), mac, netlink.NsFd(pod.Fd())
		attrs.ParentIndex = trunk.Attrs().Index
		if link = (&netlink.Vlan{LinkAttrs: attrs, VlanId: p.VLAN}); p.Macvlan {
			link = &netlink.Macvlan{LinkAttrs: attrs, Mode: netlink.MACVLAN_MODE_BRIDGE}
		}
	}
	if err := netlink.LinkAdd(link); errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("the kernel has no %s interfaces: %w", link.Type(), err)
	} else if err != nil {
		return fmt.Errorf("add a %s interface: %w", link.Type(), err)
	}
	return nil
}

// ReportsFlows asks the switch too, because older Neutrons name no driver in the reply to a create.
func (n Node) ReportsFlows(ctx context.Context, p Port) bool {
	return p.HostName != "" && (p.OVN || n.OVS.runsOVN(ctx))
}

// AwaitFlows implements [Wiring].
func (n Node) AwaitFlows(ctx context.Context, p Port) error { return n.OVS.awaitOVN(ctx, p) }

// Check implements [Wiring].
func (n Node) Check(ctx context.Context, netns string, p Port) error {
	if err := ns.WithNetNSPath(netns, func(ns.NetNS) error { return verify(p) }); err != nil || p.inVM() {
		return err
	}
	return n.OVS.checkPort(ctx, p)
}

// Unplug implements [Wiring].
func (n Node) Unplug(ctx context.Context, netns string, p Port) error {
	if !p.inVM() {
		return errors.Join(n.OVS.deletePort(ctx, p), deleteLink(p.HostName, func(netlink.Link) bool { return true }))
	}
	err := ns.WithNetNSPath(netns, func(ns.NetNS) error {
		// An ADD that failed because the name was taken must leave that interface alone.
		ours := func(link netlink.Link) bool { return link.Attrs().HardwareAddr.String() == p.MAC }
		return errors.Join(deleteLink(p.Name, ours), deleteLink(p.Claimed().Name, ours), deleteLink(p.provisionalName(), ours))
	})
	if errors.As(err, new(ns.NSPathNotExistErr)) || errors.As(err, new(ns.NSPathNotNSErr)) {
		return nil // the interface went with its namespace
	}
	return err
}

// NamespaceExists reports whether a path still leads to a namespace.
func NamespaceExists(path string) bool { return ns.IsNSorErr(path) == nil }

// InterfaceWithAddress names the node's NIC that has an address.
func InterfaceWithAddress(address string) (string, error) {
	addresses, err := netlinksafe.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return "", err
	}
	for _, a := range addresses {
		if a.IP.Equal(net.ParseIP(address)) {
			link, err := net.InterfaceByIndex(a.LinkIndex)
			if err != nil {
				return "", err
			}
			return link.Name, nil
		}
	}
	return "", fmt.Errorf("no interface has the address %s", address)
}

func renameLink(from, to string) error {
	link, err := netlinksafe.LinkByName(from)
	if err != nil {
		return err
	}
	return netlink.LinkSetName(link, to)
}

func deleteLink(name string, ours func(netlink.Link) bool) error {
	link, err := netlinksafe.LinkByName(name)
	if err == nil && ours(link) {
		err = netlink.LinkDel(link)
	}
	if errors.As(err, new(netlink.LinkNotFoundError)) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}
