package gateways

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// provision is one attempt to get a node its ports. It fills in next as it goes.
type provision struct {
	*Reconciler
	node           *corev1.Node
	recorded, next v1.NodeGatewaySpec
	pairs          []netip.Prefix
	// wanted has the interfaces that were asked for, also those whose port is still to come.
	wanted   sets.Set[string]
	troubles []error
}

// acquireAll asks for a port on the default subnets, through which a node without pods serves its
// NodePorts, and for one on the subnets of each pod. A pod that is exposed needs an inlet too.
func (p *provision) acquireAll(ctx context.Context, residents []resident) {
	home := p.Planner.Conf.Spec
	home.Host = p.next.Host
	if len(p.SecurityGroupIDs) > 0 {
		home.Security, home.SecurityGroupIDs = pool.SecurityGroups, p.SecurityGroupIDs
	}
	if home.NetworkID != "" || len(home.SubnetIDs) > 0 {
		p.next.Home = interfaceName(v1.GatewayInterfacePrefix, home)
		p.acquire(ctx, &p.next.Interfaces, p.next.Home, home)
	}
	// Until Neutron has chosen its subnet, there is no telling which pods it serves.
	homeUnknown := p.next.Home != "" && len(p.next.Interfaces) == 0
	atHome := sets.New(subnetsOf(p.next.Interfaces...)...)
	for _, pod := range residents {
		spec := home
		spec.NetworkID, spec.SubnetIDs = pod.main.NetworkID, sets.List(sets.New(subnetsOf(pod.main)...))
		if !atHome.HasAll(spec.SubnetIDs...) && (!homeUnknown || spec.NetworkID != home.NetworkID) {
			p.acquire(ctx, &p.next.Interfaces, interfaceName(v1.GatewayInterfacePrefix, spec), spec)
		}
		if pod.exposed {
			if p.isFiltered(spec) {
				spec.Security, spec.SecurityGroupIDs = pool.SecurityOff, nil
			}
			p.acquire(ctx, &p.next.Inlets, interfaceName(v1.InletInterfacePrefix, spec), spec)
		}
	}
	p.keepForOlderPods(ctx, residents, home)
	for _, interfaces := range [][]v1.Interface{p.next.Interfaces, p.next.Inlets} {
		slices.SortFunc(interfaces, func(a, b v1.Interface) int { return strings.Compare(a.Name, b.Name) })
	}
}

// keepForOlderPods serves [v1.NodeGatewaySpec.LinkedAt]. A network whose namespace is being deleted is let go all the same.
func (p *provision) keepForOlderPods(ctx context.Context, residents []resident, spec pool.Spec) {
	linkedAt := p.recorded.LinkedAt
	if len(p.recorded.Services) == 0 && len(p.recorded.Interfaces) > 0 {
		linkedAt = new(metav1.Now().Rfc3339Copy())
	}
	if linkedAt == nil || !slices.ContainsFunc(residents, func(pod resident) bool { return !pod.since.After(linkedAt.Time) }) {
		return
	}
	p.next.LinkedAt = linkedAt
	var networks v1.NamespaceNetworkList
	if err := p.Cache.List(ctx, &networks, client.UnsafeDisableDeepCopy); err != nil {
		p.troubles = append(p.troubles, fmt.Errorf("list NamespaceNetworks: %w", err))
	}
	for _, network := range networks.Items {
		spec.NetworkID, spec.SubnetIDs = network.Spec.NetworkID, []string{network.Spec.SubnetID}
		name := interfaceName(v1.GatewayInterfacePrefix, spec)
		if !slices.Contains(namesOf(p.recorded), name) {
			continue
		}
		if namespace, err := p.Planner.Namespace(ctx, network.Spec.Namespace); err == nil && namespace.DeletionTimestamp == nil {
			p.acquire(ctx, &p.next.Interfaces, name, spec)
		}
	}
}

// isFiltered reports whether Neutron checks what a port sends. A macvlan port only holds an address.
func (p *provision) isFiltered(spec pool.Spec) bool {
	return spec.Security != pool.SecurityOff && !p.Planner.UsesMacvlan(p.node)
}

// acquire adds an interface to a list once it has a port. After a failure the recorded one stays.
func (p *provision) acquire(ctx context.Context, list *[]v1.Interface, name string, spec pool.Spec) {
	if p.wanted.Has(name) {
		return
	}
	p.wanted.Insert(name)
	p.remember(p.node.Name, name)
	var recorded v1.Interface
	for _, iface := range portsOf(p.recorded) {
		if iface.Name == name {
			recorded = iface
		}
	}
	request := pool.Request{
		Owner: owner(p.node.Name, name), Spec: spec, Verify: p.isUnlisted(recorded.PortID),
		Attributes: &pool.Attributes{Name: fmt.Sprintf("portpool node %.200s %s", p.node.Name, name)},
	}
	if p.isFiltered(spec) {
		// The port answers in others' names, which Neutron would otherwise drop as spoofing.
		for _, prefix := range p.pairs {
			request.Attributes.AddressPairs = append(request.Attributes.AddressPairs, pool.AddressPair{Prefix: prefix})
		}
	}
	lost := slices.Contains(p.recorded.Lost, recorded.PortID)
	lease, err := p.Pool.TryAcquire(ctx, request)
	if errors.Is(err, pool.ErrPortGone) {
		lost = true
		p.Events.Eventf(p.node, nil, corev1.EventTypeWarning, "GatewayLost", "AcquirePort",
			"The node's port %s is gone from Neutron. Pods cannot reach all nodes and NodePorts until it is replaced.", recorded.PortID)
		// The record may go on naming the old port for now, because that port no longer exists.
		if err = p.Pool.Release(ctx, request.Owner); err == nil {
			lease, err = p.Pool.TryAcquire(ctx, request)
		}
	}
	if err != nil && !errors.Is(err, pool.ErrNotReady) {
		p.troubles = append(p.troubles, fmt.Errorf("the node's port %s on %s: %w", name, networkOf(spec), err))
	}
	switch {
	case err == nil:
		iface := store.Interface(name, lease)
		if recorded.PortID == iface.PortID {
			// These vary with how the port was last read, which is no reason to rewrite the record.
			iface.Active, iface.VIFDetails = recorded.Active, recorded.VIFDetails
		}
		*list = append(*list, iface)
	case recorded.PortID != "":
		if *list = append(*list, recorded); lost {
			p.next.Lost = append(p.next.Lost, recorded.PortID)
		}
	}
}

// interfaceName differs wherever two Specs cannot share a port. It is stored, so it must never change.
func interfaceName(prefix string, spec pool.Spec) string {
	return fmt.Sprintf("%s%.5x", prefix, sha256.Sum256([]byte(spec.Host+" "+spec.ProjectID+" "+networkOf(spec))))
}

func networkOf(spec pool.Spec) string {
	if len(spec.SubnetIDs) == 0 {
		return "network " + spec.NetworkID
	}
	return "subnet " + strings.Join(slices.Sorted(slices.Values(spec.SubnetIDs)), ",")
}

func subnetsOf(interfaces ...v1.Interface) (ids []string) {
	for _, iface := range interfaces {
		for _, address := range iface.Addresses {
			ids = append(ids, address.SubnetID)
		}
	}
	return ids
}

func portsOf(spec v1.NodeGatewaySpec) []v1.Interface {
	return slices.Concat(spec.Interfaces, spec.Inlets)
}
