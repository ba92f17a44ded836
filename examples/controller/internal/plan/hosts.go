package plan

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/drivers/kuryrconf"
)

// PodVIF is the label, or else annotation, that names a node's driver.
const PodVIF = "pod_vif"

// IndexHost names the index of nodes by [NodeHosts].
const IndexHost = "host"

// NodeHosts returns all that a node could be called in Spec.Host.
func NodeHosts(object client.Object) []string {
	if address := internalIP(object.(*corev1.Node)); address != "" {
		return []string{object.GetName(), address}
	}
	return []string{object.GetName()}
}

func internalIP(node *corev1.Node) string {
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			return address.Address
		}
	}
	return ""
}

func podVIF(node *corev1.Node) string {
	return cmp.Or(node.Labels[PodVIF], node.Annotations[PodVIF])
}

// Host returns a node's Spec.Host: its name on bare metal, and its address on a VM.
func (p *Planner) Host(node *corev1.Node) (string, error) {
	vif, err := p.Conf.VIFFor(podVIF(node))
	if err != nil {
		return "", fmt.Errorf("node %s: %w", node.Name, err)
	}
	if vif != kuryrconf.NestedVLAN {
		return node.Name, nil
	}
	address := internalIP(node)
	if address == "" {
		return "", fmt.Errorf("node %s has no InternalIP to find its trunk by", node.Name)
	}
	return address, nil
}

// Hosts returns the Spec.Host of every node that has one.
func (p *Planner) Hosts(ctx context.Context) ([]string, error) {
	var nodes corev1.NodeList
	if err := p.Cache.List(ctx, &nodes); err != nil {
		return nil, fmt.Errorf("list nodes: %w", err)
	}
	var hosts []string
	for i := range nodes.Items {
		if host, err := p.Host(&nodes.Items[i]); err == nil {
			hosts = append(hosts, host)
		}
	}
	return hosts, nil
}

// Node returns the node whose Spec.Host is host, or nil.
func (p *Planner) Node(ctx context.Context, host string) (*corev1.Node, error) {
	var nodes corev1.NodeList
	if err := p.Cache.List(ctx, &nodes, client.MatchingFields{IndexHost: host}); err != nil {
		return nil, fmt.Errorf("find the node of %s: %w", host, err)
	}
	for i := range nodes.Items {
		if own, err := p.Host(&nodes.Items[i]); err == nil && own == host {
			return &nodes.Items[i], nil
		}
	}
	return nil, nil
}

// VIF tells the pool which driver serves a host. It answers from the cache.
func (p *Planner) VIF(ctx context.Context, host string) (string, error) {
	node, err := p.Node(ctx, host)
	switch {
	case err != nil:
		return "", err
	case node != nil:
		return podVIF(node), nil
	}
	// The node is gone, but its pods may remain.
	if address, _ := netip.ParseAddr(host); address.IsValid() {
		return string(kuryrconf.NestedVLAN), nil
	}
	return string(kuryrconf.NeutronVIF), nil
}
