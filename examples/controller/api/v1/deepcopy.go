package v1

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
)

// DeepCopy returns a copy that shares no memory with p.
func (p *PodPort) DeepCopy() *PodPort {
	out := *p
	p.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Interfaces = copyEach(p.Spec.Interfaces, (*Interface).deepCopy)
	out.Spec.Policies = slices.Clone(p.Spec.Policies)
	out.Spec.InDoubt = slices.Clone(p.Spec.InDoubt)
	return &out
}

func (i *Interface) deepCopy() *Interface {
	out := *i
	out.Addresses = copyEach(i.Addresses, (*Address).deepCopy)
	out.VIFDetails = i.VIFDetails.DeepCopy()
	out.SecurityGroupIDs = slices.Clone(i.SecurityGroupIDs)
	out.ConfiguredGroupIDs = slices.Clone(i.ConfiguredGroupIDs)
	out.AddressPairs = slices.Clone(i.AddressPairs)
	return &out
}

func (a *Address) deepCopy() *Address {
	out := *a
	out.Routes = slices.Clone(a.Routes)
	out.DNS = slices.Clone(a.DNS)
	return &out
}

// DeepCopy returns a copy that shares no memory with n.
func (n *NamespaceNetwork) DeepCopy() *NamespaceNetwork {
	out := *n
	n.DeepCopyInto(&out.ObjectMeta)
	return &out
}

// DeepCopy returns a copy that shares no memory with g.
func (g *NodeGateway) DeepCopy() *NodeGateway {
	out := *g
	g.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Destinations = slices.Clone(g.Spec.Destinations)
	out.Spec.Interfaces = copyEach(g.Spec.Interfaces, (*Interface).deepCopy)
	out.Spec.Inlets = copyEach(g.Spec.Inlets, (*Interface).deepCopy)
	out.Spec.Lost = slices.Clone(g.Spec.Lost)
	out.Spec.LinkedAt = g.Spec.LinkedAt.DeepCopy()
	out.Spec.Services = slices.Clone(g.Spec.Services)
	out.Spec.Beyond = slices.Clone(g.Spec.Beyond)
	out.Spec.Addresses = slices.Clone(g.Spec.Addresses)
	out.Spec.HostPorts = slices.Clone(g.Spec.HostPorts)
	return &out
}

// DeepCopyObject implements [runtime.Object].
func (g *NodeGateway) DeepCopyObject() runtime.Object { return g.DeepCopy() }

// DeepCopyObject implements [runtime.Object].
func (l *NodeGatewayList) DeepCopyObject() runtime.Object {
	return &NodeGatewayList{l.TypeMeta, *l.DeepCopy(), copyEach(l.Items, (*NodeGateway).DeepCopy)}
}

// DeepCopyObject implements [runtime.Object].
func (p *PodPort) DeepCopyObject() runtime.Object { return p.DeepCopy() }

// DeepCopyObject implements [runtime.Object].
func (n *NamespaceNetwork) DeepCopyObject() runtime.Object { return n.DeepCopy() }

// DeepCopyObject implements [runtime.Object].
func (l *PodPortList) DeepCopyObject() runtime.Object {
	return &PodPortList{l.TypeMeta, *l.DeepCopy(), copyEach(l.Items, (*PodPort).DeepCopy)}
}

// DeepCopyObject implements [runtime.Object].
func (l *NamespaceNetworkList) DeepCopyObject() runtime.Object {
	return &NamespaceNetworkList{l.TypeMeta, *l.DeepCopy(), copyEach(l.Items, (*NamespaceNetwork).DeepCopy)}
}

func copyEach[T any](items []T, deepCopy func(*T) *T) []T {
	out := slices.Clone(items)
	for i := range out {
		out[i] = *deepCopy(&items[i])
	}
	return out
}
