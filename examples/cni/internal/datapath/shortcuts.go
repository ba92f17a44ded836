package datapath

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Shortcut translates a pod's call on its own node, where the node that it is addressed to would hide the caller.
type Shortcut struct {
	// Protocol is a number such as [unix.IPPROTO_TCP].
	Protocol uint8
	// From has no address for a NodePort, which is open at every node's.
	From, To netip.AddrPort
}

// mapElements lets the first of several shortcuts from one place win, since nft would refuse them all.
func mapElements(f family, shortcuts []Shortcut) (nodePorts, hostPorts []string) {
	seen := map[Shortcut]bool{}
	for _, s := range shortcuts {
		from := Shortcut{Protocol: s.Protocol, From: s.From}
		if !f.has(s.To.Addr()) || seen[from] {
			continue
		}
		seen[from] = true
		element := fmt.Sprintf("%d . %d : %s . %d", s.Protocol, s.From.Port(), s.To.Addr(), s.To.Port())
		if address := s.From.Addr(); !address.IsValid() {
			nodePorts = append(nodePorts, element)
		} else if f.has(address) {
			hostPorts = append(hostPorts, address.String()+" . "+element)
		}
	}
	return nodePorts, hostPorts
}

// ForgetFlows ends the UDP flows whose shortcut has come, gone or changed. A busy one would keep its old way for good.
func ForgetFlows(before, after Node) error {
	stale := staleFlows{shortcuts: map[Shortcut]bool{}, nodes: after.Nodes}
	for _, s := range slices.Concat(before.Shortcuts, after.Shortcuts) {
		if stale.shortcuts[s] {
			delete(stale.shortcuts, s)
		} else if s.Protocol == unix.IPPROTO_UDP {
			stale.shortcuts[s] = true
		}
	}
	if len(stale.shortcuts) == 0 {
		return nil
	}
	var problems []error
	for _, f := range families {
		_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.InetFamily(f.number), stale)
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

type staleFlows struct {
	shortcuts map[Shortcut]bool
	nodes     []NodeAddress
}

func (s staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	to, _ := netip.AddrFromSlice(flow.Forward.DstIP)
	to = to.Unmap()
	for shortcut := range s.shortcuts {
		if flow.Mark&byLink == 0 || flow.Forward.Protocol != shortcut.Protocol || flow.Forward.DstPort != shortcut.From.Port() {
			continue
		}
		if from := shortcut.From.Addr(); from == to || !from.IsValid() && slices.ContainsFunc(s.nodes, func(n NodeAddress) bool { return n.Address == to }) {
			return true
		}
	}
	return false
}
