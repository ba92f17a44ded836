// Package plan decides which ports a pod should have. It only reads, and it is
// where all that a pod's author can write is checked against what the operator allows.
package plan

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/drivers/kuryrconf"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/inventory"
	"github.com/portpool/portpool/pool"
)

var (
	// ErrRefused means that an annotation is malformed, or asks for what is not allowed.
	ErrRefused = errors.New("annotation refused")
	// ErrNoNetwork means that the namespace's own network has not been made yet.
	ErrNoNetwork = errors.New("the namespace's network is not ready")
)

// Policy is what the operator has chosen.
type Policy struct {
	// Namespaces selects the namespaces whose new pods get ports.
	Namespaces labels.Selector
	// NetworkPerNamespace makes pods wait for their namespace's own network.
	NetworkPerNamespace bool
	// GroupAnnotations lets annotations choose security groups.
	GroupAnnotations bool
	// AddressAnnotations lets annotations choose a pod's addresses and MAC.
	AddressAnnotations bool
	// PairRanges hold the further addresses, such as VIPs, that a pod may ask to use.
	PairRanges []netip.Prefix
	// SharedNamespaces hold the network attachment definitions that any pod may use.
	SharedNamespaces []string
}

// Planner turns Kubernetes objects into Specs. It is safe for concurrent use.
type Planner struct {
	Policy
	// Conf has the default Spec and the drivers in use.
	Conf *kuryrconf.Config
	// Cache must have the index of [NodeHosts].
	Cache client.Reader
	// API reads network attachment definitions, whose type may not be installed.
	API client.Reader
	// Inventory finds the VMs' trunks.
	Inventory inventory.Inventory
	// Enforcer applies NetworkPolicies. Only [Planner.Choose] needs one.
	Enforcer Enforcer
	// KuryrGroups has the ids of the security groups that Kuryr made for policies, which ours replace.
	KuryrGroups sets.Set[string]

	trunks knownTrunks
}

// Interface is a port that a pod should have. Its Spec has no Host.
type Interface struct {
	Name string
	// Definition is the namespace/name of its network attachment definition, for all but the main one.
	Definition string
	Spec       pool.Spec
	// Addresses and MAC are empty unless the pod has chosen them.
	Addresses []netip.Addr
	MAC       net.HardwareAddr
	// Pairs are further addresses that the port may use. Nil leaves the port's as they are.
	Pairs []netip.Addr
}

// Request asks the pool for the interface's port.
func (i Interface) Request(owner string) pool.Request {
	request := pool.Request{Owner: owner, Spec: i.Spec, Addresses: i.Addresses, MAC: i.MAC}
	if i.Pairs != nil {
		request.Attributes = &pool.Attributes{}
	}
	for _, address := range i.Pairs {
		request.Attributes.AddressPairs = append(request.Attributes.AddressPairs, pool.AddressPair{Prefix: netip.PrefixFrom(address, address.BitLen())})
	}
	return request
}

// Namespace returns the named namespace from the cache.
func (p *Planner) Namespace(ctx context.Context, name string) (*corev1.Namespace, error) {
	var namespace corev1.Namespace
	if err := p.Cache.Get(ctx, client.ObjectKey{Name: name}, &namespace); err != nil {
		return nil, fmt.Errorf("read the namespace: %w", err)
	}
	return &namespace, nil
}

// Serves reports whether new pods in a namespace get ports.
func (p *Planner) Serves(namespace *corev1.Namespace) bool {
	return p.Namespaces.Matches(labels.Set(namespace.Labels))
}

// Interfaces lists the ports that a pod should have, the main one first, with its
// configured groups. The pod need not be scheduled.
// It calls the API server once for each extra network.
func (p *Planner) Interfaces(ctx context.Context, pod *corev1.Pod) ([]Interface, error) {
	namespace, err := p.Namespace(ctx, pod.Namespace)
	if err != nil {
		return nil, err
	}
	groups, err := p.Groups(namespace, pod)
	if err != nil {
		return nil, err
	}
	spec, err := p.Network(ctx, namespace)
	if err != nil {
		return nil, err
	}
	extra, err := p.ExtraInterfaces(ctx, pod)
	if err != nil {
		return nil, err
	}
	main := Interface{Name: v1.MainInterface, Spec: spec}
	if err := p.chooseAddresses(&main, pod); err != nil {
		return nil, err
	}
	interfaces := append([]Interface{main}, extra...)
	for i := range interfaces {
		interfaces[i].Spec = groups.Apply(interfaces[i].Spec)
	}
	return interfaces, nil
}

// Network returns the Spec of the main interface of a namespace's pods, with the default groups.
func (p *Planner) Network(ctx context.Context, namespace *corev1.Namespace) (pool.Spec, error) {
	var record v1.NamespaceNetwork
	err := p.Cache.Get(ctx, client.ObjectKey{Name: string(namespace.UID)}, &record)
	if client.IgnoreNotFound(err) != nil {
		return pool.Spec{}, fmt.Errorf("read the namespace's network: %w", err)
	}
	spec := p.Conf.Spec
	switch {
	case record.Spec.SubnetID != "":
		spec.NetworkID, spec.SubnetIDs = record.Spec.NetworkID, []string{record.Spec.SubnetID}
	case p.NetworkPerNamespace:
		return pool.Spec{}, ErrNoNetwork
	}
	return spec, nil
}
