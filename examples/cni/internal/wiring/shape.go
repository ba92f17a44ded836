package wiring

import (
	"errors"
	"fmt"
	"math"
	"net"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Bandwidth is the runtime's capability of that name: rates in bits a second, and bursts in bits. Zero is no limit.
type Bandwidth struct {
	IngressRate  uint64 `json:"ingressRate"`
	IngressBurst uint64 `json:"ingressBurst"`
	EgressRate   uint64 `json:"egressRate"`
	EgressBurst  uint64 `json:"egressBurst"`
}

// Shape limits an interface from inside its pod. It is for VMs, where the reference plugin finds no veth to work on.
func (b Bandwidth) Shape(netns, name string) error {
	if b.IngressRate == 0 && b.EgressRate == 0 {
		return nil
	}
	return ns.WithNetNSPath(netns, func(ns.NetNS) error {
		link, err := netlinksafe.LinkByName(name)
		if err == nil && b.EgressRate > 0 {
			err = limit(link, b.EgressRate, b.EgressBurst)
		}
		if err == nil && b.IngressRate > 0 {
			err = limitIngress(link, b.IngressRate, b.IngressBurst)
		}
		if err != nil {
			return fmt.Errorf("limit the bandwidth of %s: %w", name, err)
		}
		return nil
	})
}

// limit allows a burst of a second's worth at most. Runtimes ask for the largest number, for lack of a better one.
func limit(link netlink.Link, rateBits, burstBits uint64) error {
	const largestPacket = 1 << 17
	rate := max(rateBits/8, 1)
	burst := uint32(min(max(min(burstBits/8, rate), largestPacket), math.MaxInt32))
	return netlink.QdiscReplace(&netlink.Tbf{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT},
		Rate:       rate, Buffer: netlink.Xmittime(rate, burst), Limit: burst,
	})
}

// limitIngress turns what comes in into what another interface sends, since only that can be queued.
func limitIngress(link netlink.Link, rateBits, burstBits uint64) error {
	queue := &netlink.Ifb{LinkAttrs: netlink.LinkAttrs{Name: "ppqueue", Flags: net.FlagUp, MTU: link.Attrs().MTU, TxQLen: -1}}
	if err := netlink.LinkAdd(queue); err != nil {
		return fmt.Errorf("add an ifb interface: %w", err)
	}
	ingress := netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_INGRESS}
	return errors.Join(limit(queue, rateBits, burstBits), netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: ingress}), netlink.FilterAdd(&netlink.U32{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: ingress.LinkIndex, Parent: ingress.Handle, Priority: 1, Protocol: unix.ETH_P_ALL},
		Actions:     []netlink.Action{netlink.NewMirredAction(queue.Index)},
	}))
}
