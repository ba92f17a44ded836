package gateways

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// maxPairs is Neutron's default limit on a port's address pairs.
const maxPairs = 10

var errScattered = fmt.Errorf("the Services', nodes' and API server's addresses do not fit in %d address pairs, "+
	"so pods cannot reach some; name the ranges that hold them in --node-cidrs", maxPairs)

// ranges are the addresses that pods reach by way of nodes. Each list is sorted.
type ranges struct {
	services, beyond []netip.Prefix
	// pairs cover those and the nodes' addresses, unless they are scattered.
	pairs     []netip.Prefix
	scattered bool
}

// learnRanges visits every node if the ranges have changed.
func (r *Reconciler) learnRanges(ctx context.Context) error {
	services, err := r.serviceRanges(ctx)
	if err != nil {
		return err
	}
	var api discoveryv1.EndpointSlice
	if err := r.Store.API.Get(ctx, client.ObjectKey{Namespace: "default", Name: "kubernetes"}, &api); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("read the API server's addresses: %w", err)
	}
	var nodes corev1.NodeList
	if err := r.Cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("list nodes: %w", err)
	}
	var onNodes []netip.Prefix
	for i := range nodes.Items {
		onNodes = append(onNodes, r.addressesOnNICs(&nodes.Items[i])...)
	}
	next := &ranges{services: services, beyond: slices.Clone(r.Beyond)}
	for _, endpoint := range api.Endpoints {
		for _, text := range endpoint.Addresses {
			if address, err := netip.ParseAddr(text); err == nil && !address.IsLoopback() && !slices.Contains(onNodes, alone(address)) {
				next.beyond = append(next.beyond, alone(address))
			}
		}
	}
	next.beyond = outermost(next.beyond)
	next.pairs = cover(slices.Concat(next.services, next.beyond, onNodes))
	if next.scattered = len(next.pairs) > maxPairs; next.scattered {
		next.pairs = slices.Concat(next.services, next.beyond)
		next.pairs = cover(next.pairs[:min(len(next.pairs), maxPairs)])
	}
	if !reflect.DeepEqual(r.ranges.Swap(next), next) {
		r.visit(r.nodeNames(ctx)...)
	}
	return nil
}

// serviceRanges adds the cluster's ServiceCIDRs, which came with Kubernetes 1.33, to the operator's.
func (r *Reconciler) serviceRanges(ctx context.Context) ([]netip.Prefix, error) {
	var list networkingv1.ServiceCIDRList
	if err := r.Store.API.List(ctx, &list); ignoreUnavailable(err) != nil {
		return nil, fmt.Errorf("list ServiceCIDRs: %w", err)
	}
	services := slices.Clone(r.Services)
	for _, item := range list.Items {
		for _, text := range item.Spec.CIDRs {
			if prefix, err := netip.ParsePrefix(text); err == nil {
				services = append(services, prefix)
			}
		}
	}
	if len(services) == 0 {
		return nil, errors.New("the cluster shows no ServiceCIDR; before Kubernetes 1.33, give --service-cidrs")
	}
	return outermost(services), nil
}

// addressesOnNICs leaves out a VM's external addresses. Those are floating, so only a router leads to them.
func (r *Reconciler) addressesOnNICs(node *corev1.Node) (found []netip.Prefix) {
	kinds := []corev1.NodeAddressType{corev1.NodeInternalIP}
	if host, _ := r.Planner.Host(node); host == node.Name {
		kinds = append(kinds, corev1.NodeExternalIP)
	}
	for _, address := range r.addressesOf(node, kinds...) {
		found = append(found, alone(address))
	}
	return found
}

func (r *Reconciler) addressesOf(node *corev1.Node, kinds ...corev1.NodeAddressType) (found []netip.Addr) {
	for _, entry := range node.Status.Addresses {
		address, err := netip.ParseAddr(entry.Address)
		if err == nil && slices.Contains(kinds, entry.Type) && (entry.Type == corev1.NodeExternalIP || r.Planner.OwnsAddress(node, address.Unmap())) {
			found = append(found, address.Unmap())
		}
	}
	slices.SortFunc(found, netip.Addr.Compare)
	return slices.Compact(found)
}

func alone(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

// cover widens prefixes until they fit on a port. Its steps are large, so that a new node
// seldom changes every node's port. It stops at /16 and /48, because on ML2/OVS a rule
// that admits a port's group admits its pairs too. It never leaves a single address: OVN
// would take a VM's port with that address, on the same network, for a virtual one.
func cover(prefixes []netip.Prefix) []netip.Prefix {
	for _, most := range []struct{ v4, v6 int }{{31, 127}, {28, 120}, {24, 64}, {20, 56}, {16, 48}} {
		for i, prefix := range prefixes {
			bits := most.v6
			if prefix.Addr().Is4() {
				bits = most.v4
			}
			prefixes[i] = netip.PrefixFrom(prefix.Addr(), min(prefix.Bits(), bits)).Masked()
		}
		if prefixes = outermost(prefixes); len(prefixes) <= maxPairs {
			break
		}
	}
	return prefixes
}

// outermost sorts prefixes, and drops those that another holds.
func outermost(prefixes []netip.Prefix) (kept []netip.Prefix) {
	slices.SortFunc(prefixes, netip.Prefix.Compare)
	for _, prefix := range prefixes {
		if len(kept) == 0 || !kept[len(kept)-1].Overlaps(prefix) {
			kept = append(kept, prefix)
		}
	}
	return kept
}
