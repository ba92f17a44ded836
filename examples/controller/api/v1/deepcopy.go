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
	return &out
}

func (i *Interface) deepCopy() *Interface {
	out := *i
	out.Addresses = copyEach(i.Addresses, (*Address).deepCopy)
	out.VIFDetails = i.VIFDetails.DeepCopy()
	out.SecurityGroupIDs = slices.Clone(i.SecurityGroupIDs)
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
