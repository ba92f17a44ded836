package datapath

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/portpool/portpool/examples/cni/internal/wiring"
)

// linkInPod is the pod's end of its link to the node.
const linkInPod = "ppnode"

// linkMAC is that of both ends. Without ARP, each sends to its own address, and so to the other.
var linkMAC = net.HardwareAddr{0x02, 0, 0, 0, 0, protocol}

// Join connects a new pod. It waits for the node's port on the pod's subnet, which is made
// when the subnet gets its first pod on this node.
func Join(ctx context.Context, pods, gateways wiring.Store, a wiring.Attachment) error {
	var failure error
	err := wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (found bool, _ error) {
		// Under the lock, so that the agent cannot apply a newer table before we apply this one.
		failure = pods.WhileLocked(a.ID, func() error {
			var p Plan
			if p, found = ReadTable(gateways).PlanFor(a); !found {
				return nil
			}
			if err := Link(a); err != nil {
				return err
			}
			return p.Apply(ctx, a)
		})
		return found, failure
	})
	if err != nil && failure == nil {
		return fmt.Errorf("the node has no port on the pod's subnet; see the node's events and the log of portpool-node: %w", err)
	}
	return err
}

// Link gives a pod its link if it has none, and routes the node's end. It may be repeated.
func Link(a wiring.Attachment) error {
	name, main := wiring.LinkName(a.ID), a.Ports[0]
	link, err := netlinksafe.LinkByName(name)
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		link, err = addLink(name, a)
	}
	if err != nil {
		return fmt.Errorf("add the link to the node: %w", err)
	}
	err = setSysctls("ipv4/conf/"+name+"/forwarding=1", "ipv4/conf/"+name+"/accept_redirects=0")
	// A pod must not become its node's router. Without IPv6 there are no such settings.
	err = errors.Join(err, wiring.IgnoreMissing(setSysctls("ipv6/conf/"+name+"/accept_ra=0", "ipv6/conf/"+name+"/accept_redirects=0")))
	if slices.Contains(familiesOf(main), ipv6) {
		err = errors.Join(err, setSysctls("ipv6/conf/"+name+"/disable_ipv6=0"))
	}
	if err := errors.Join(err, raise(link)); err != nil {
		return err
	}
	// Whatever comes in on the link and is not for the node itself can only go back.
	back := firstLinkTable + link.Attrs().Index
	for _, f := range familiesOf(main) {
		routes := []netlink.Route{via(back, f.everywhere(), link, f.FarEnd)}
		for _, address := range f.addresses(main.Addresses) {
			routes = append(routes, direct(linksTable, Alone(address), link))
		}
		if err := errors.Join(addRoutes(routes...), addRules(f, rule{priority: wiring.LinkRulePriority, in: name, table: back})); err != nil {
			return err
		}
	}
	return nil
}

func addLink(name string, a wiring.Attachment) (netlink.Link, error) {
	pod, err := ns.GetNS(a.Netns)
	if err != nil {
		return nil, err
	}
	defer pod.Close()
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.HardwareAddr = name, a.Ports[0].MTU, linkMAC
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = linkInPod, linkMAC, netlink.NsFd(pod.Fd())
	return veth, netlink.LinkAdd(veth)
}

func raise(link netlink.Link) error {
	if link.Attrs().Flags&net.FlagUp != 0 {
		return nil
	}
	return errors.Join(netlink.LinkSetARPOff(link), netlink.LinkSetUp(link))
}
