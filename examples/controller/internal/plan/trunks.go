package plan

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/portpool/portpool/drivers/kuryrconf"
	"github.com/portpool/portpool/examples/controller/internal/inventory"
)

// locateTimeout bounds the one wait for Neutron on a pod's way to its port.
const locateTimeout = 10 * time.Second

// A parent is the port of a VM that has a trunk or, for macvlan, is on the pods' network.
type parent struct {
	// host is the pool's name for it: its lowest address on the node subnets.
	host      netip.Addr
	addresses []netip.Addr
}

// parentsAt returns the trunks' parents by address. It leaves out an address that
// several have, as VMs on different networks can.
func (p *Planner) parentsAt(ctx context.Context, addresses ...netip.Addr) (map[netip.Addr]parent, error) {
	ports, err := p.Inventory.At(ctx, addresses...)
	if err != nil {
		return nil, fmt.Errorf("look for the nodes' trunks: %w", err)
	}
	parents, holders := map[netip.Addr]parent{}, map[netip.Addr]int{}
	for _, port := range ports {
		var all, onNodeSubnets []netip.Addr
		for _, ip := range port.FixedIPs {
			all = append(all, ip.Address)
			if len(p.Conf.NodeSubnetIDs) == 0 || slices.Contains(p.Conf.NodeSubnetIDs, ip.SubnetID) {
				onNodeSubnets = append(onNodeSubnets, ip.Address)
			}
		}
		if port.Trunk == nil && !p.carriesMacvlans(port) || len(onNodeSubnets) == 0 {
			continue
		}
		for _, address := range all {
			parents[address] = parent{host: slices.MinFunc(onNodeSubnets, netip.Addr.Compare), addresses: all}
			holders[address]++
		}
	}
	maps.DeleteFunc(parents, func(address netip.Addr, _ parent) bool { return holders[address] > 1 })
	return parents, nil
}

func (p *Planner) carriesMacvlans(port inventory.Port) bool {
	if _, used := p.Conf.Pooled[kuryrconf.NestedMacvlan]; !used || port.Marked() || port.LooksLikeKuryrs() {
		return false
	}
	subnets := slices.Concat(p.Conf.Spec.SubnetIDs, p.Conf.NodeSubnetIDs)
	for _, ip := range port.FixedIPs {
		if slices.Contains(subnets, ip.SubnetID) {
			return true
		}
	}
	return port.NetworkID == p.Conf.Spec.NetworkID
}

// findTrunks looks up the VMs among nodes whose trunks are not known yet. Of
// several NICs with a trunk, the one that the node lists first counts.
func (p *Planner) findTrunks(ctx context.Context, nodes ...corev1.Node) error {
	var unknown []*corev1.Node
	var addresses []netip.Addr
	for i := range nodes {
		if node := &nodes[i]; p.isVM(node) && p.trunks.hostOf(node) == "" {
			unknown, addresses = append(unknown, node), append(addresses, addressesOf(node)...)
		}
	}
	parents, err := p.parentsAt(ctx, addresses...)
	for _, node := range unknown {
		for _, address := range addressesOf(node) {
			if found, ok := parents[address]; ok {
				p.trunks.remember(node, found)
				break
			}
		}
	}
	return err
}

// Located reports whether a node is bare metal, or a VM whose trunk was found.
func (p *Planner) Located(node *corev1.Node) bool {
	return !p.isVM(node) || p.trunks.hostOf(node) != ""
}

// OwnsAddress reports whether an internal address that a node lists is its own, from memory. A cloud provider
// lists a VM's subports too, so only the first address and those of the trunk's parent count there.
func (p *Planner) OwnsAddress(node *corev1.Node, address netip.Addr) bool {
	if !p.isVM(node) || slices.Index(addressesOf(node), address) == 0 {
		return true
	}
	p.trunks.mu.Lock()
	defer p.trunks.mu.Unlock()
	return slices.Contains(p.trunks.parents[trunkKey(node)].addresses, address)
}

// knownTrunks remembers a VM's parent port for as long as its node lists an address of it.
// The node's other addresses come and go: a cloud provider lists every subport among them.
type knownTrunks struct {
	mu      sync.Mutex
	parents map[string]parent
}

func trunkKey(node *corev1.Node) string { return node.Name + "/" + string(node.UID) }

func (k *knownTrunks) hostOf(node *corev1.Node) string {
	k.mu.Lock()
	known := k.parents[trunkKey(node)]
	k.mu.Unlock()
	if slices.ContainsFunc(addressesOf(node), func(address netip.Addr) bool { return slices.Contains(known.addresses, address) }) {
		return known.host.String()
	}
	return ""
}

func (k *knownTrunks) remember(node *corev1.Node, found parent) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.parents == nil {
		k.parents = map[string]parent{}
	}
	k.parents[trunkKey(node)] = found
}

func (k *knownTrunks) forget(host string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	maps.DeleteFunc(k.parents, func(_ string, known parent) bool { return known.host.String() == host })
}
