package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/drivers/kuryrconf"
)

// PodVIF is the label, or else annotation, that names a node's driver.
const PodVIF = "pod_vif"

// IndexHost names the index of nodes by [NodeHosts].
const IndexHost = "host"

// NodeHosts returns a node's name and addresses.
func NodeHosts(object client.Object) []string {
	hosts := []string{object.GetName()}
	for _, address := range addressesOf(object.(*corev1.Node)) {
		hosts = append(hosts, address.String())
	}
	return hosts
}

// addressesOf lists the internal addresses first. An external one can be a NIC's too.
func addressesOf(node *corev1.Node) []netip.Addr {
	var addresses []netip.Addr
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, entry := range node.Status.Addresses {
			if address, err := netip.ParseAddr(entry.Address); err == nil && entry.Type == kind {
				addresses = append(addresses, address.Unmap())
			}
		}
	}
	return addresses
}

func podVIF(node *corev1.Node) string {
	return cmp.Or(node.Labels[PodVIF], node.Annotations[PodVIF])
}

func (p *Planner) isVM(node *corev1.Node) bool {
	vif, _ := p.Conf.VIFFor(podVIF(node))
	return vif == kuryrconf.NestedVLAN || vif == kuryrconf.NestedMacvlan
}

// UsesMacvlan reports whether a node's pods share its VM's port.
func (p *Planner) UsesMacvlan(node *corev1.Node) bool {
	vif, _ := p.Conf.VIFFor(podVIF(node))
	return vif == kuryrconf.NestedMacvlan
}

// Host returns a node's Spec.Host from memory: its name on bare metal, and on a
// VM the address of its trunk's parent. Until [Planner.Locate] has found the
// trunk, that is a guess: the node's first address.
func (p *Planner) Host(node *corev1.Node) (string, error) {
	vif, err := p.Conf.VIFFor(podVIF(node))
	if err != nil {
		return "", fmt.Errorf("node %s: %w", node.Name, err)
	}
	if vif == kuryrconf.NeutronVIF {
		return node.Name, nil
	}
	addresses := addressesOf(node)
	if len(addresses) == 0 {
		return "", fmt.Errorf("node %s has no InternalIP to find its trunk by", node.Name)
	}
	return cmp.Or(p.trunks.hostOf(node), addresses[0].String()), nil
}

// Locate is Host without the guess. For a VM with several addresses it blocks
// on Neutron, until it has once found the trunk.
func (p *Planner) Locate(ctx context.Context, node *corev1.Node) (string, error) {
	if len(addressesOf(node)) > 1 {
		ctx, cancel := context.WithTimeout(ctx, locateTimeout)
		defer cancel()
		if err := p.findTrunks(ctx, *node); err != nil {
			return "", err
		}
	}
	return p.Host(node)
}

// NodesByHost returns the name of every node that has a Spec.Host, by that host
// as the pool spells it. It blocks on Neutron if there are VMs that are new to it.
func (p *Planner) NodesByHost(ctx context.Context) (map[string]string, error) {
	var nodes corev1.NodeList
	if err := p.Cache.List(ctx, &nodes); err != nil {
		return nil, fmt.Errorf("list nodes: %w", err)
	}
	if err := p.findTrunks(ctx, nodes.Items...); err != nil {
		return nil, err
	}
	names := map[string]string{}
	for i := range nodes.Items {
		if host, err := p.Host(&nodes.Items[i]); err == nil {
			names[host] = nodes.Items[i].Name
		}
	}
	return names, nil
}

// Hosts returns the hosts of [Planner.NodesByHost], sorted.
func (p *Planner) Hosts(ctx context.Context) ([]string, error) {
	names, err := p.NodesByHost(ctx)
	return slices.Sorted(maps.Keys(names)), err
}

// Node returns the node that a Spec.Host stands for, or nil. For an address that
// no node lists it blocks on Neutron: the pool calls a VM by the lowest address
// of its trunk's parent, and the node may list only another.
func (p *Planner) Node(ctx context.Context, host string) (*corev1.Node, error) {
	node, err := p.nodeCalled(ctx, host)
	address, _ := netip.ParseAddr(host)
	if node != nil || err != nil || !address.IsValid() {
		return node, err
	}
	parents, err := p.parentsAt(ctx, address)
	if err != nil {
		return nil, err
	}
	for _, other := range parents[address].addresses {
		if node, err := p.nodeCalled(ctx, other.String()); node != nil || err != nil {
			return node, err
		}
	}
	p.trunks.forget(host)
	return nil, nil
}

// nodeCalled finds a bare-metal node by its name, and a VM by any address that it lists.
func (p *Planner) nodeCalled(ctx context.Context, host string) (*corev1.Node, error) {
	var nodes corev1.NodeList
	if err := p.Cache.List(ctx, &nodes, client.MatchingFields{IndexHost: host}); err != nil {
		return nil, fmt.Errorf("find the node of %s: %w", host, err)
	}
	for i := range nodes.Items {
		node := &nodes.Items[i]
		if own, _ := p.Host(node); own == host || p.isVM(node) && slices.Contains(NodeHosts(node)[1:], host) {
			return node, nil
		}
	}
	return nil, nil
}

// VIF tells the pool which driver serves a host. It answers from the cache.
func (p *Planner) VIF(ctx context.Context, host string) (string, error) {
	node, err := p.nodeCalled(ctx, host)
	switch {
	case err != nil:
		return "", err
	case node != nil:
		return podVIF(node), nil
	}
	// The node does not list this address of its VM, or is gone while its pods remain.
	if address, _ := netip.ParseAddr(host); !address.IsValid() {
		return string(kuryrconf.NeutronVIF), nil
	}
	if p.Conf.DefaultVIF == kuryrconf.NestedMacvlan {
		return string(kuryrconf.NestedMacvlan), nil
	}
	return string(kuryrconf.NestedVLAN), nil
}
