package v1

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// MainInterface is the name of the interface that carries a pod's default route.
const MainInterface = "eth0"

// InDoubt stands for an interface's name in the owner of [PodPortSpec.InDoubt].
const InDoubt = "(in doubt)"

// PodPort records the Neutron ports that one pod holds. Its name is the pod's
// UID. It appears once all of the pod's ports are ready to be plugged, and goes
// once the pod has stopped.
type PodPort struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec PodPortSpec `json:"spec"`
}

// PodPortSpec is the content of a [PodPort].
type PodPortSpec struct {
	Pod PodReference `json:"pod"`
	// NodeName can be used in a field selector, as spec.nodeName.
	NodeName string `json:"nodeName"`
	// Interfaces starts with [MainInterface].
	Interfaces []Interface `json:"interfaces"`
	// Policies has the names of the NetworkPolicies that gave the ports their security groups.
	Policies []string `json:"policies,omitempty"`
	// InDoubt has the ids of further ports that the pod may be using, as found after
	// its record was lost. No other pod gets them until this one has stopped.
	InDoubt []string `json:"inDoubt,omitempty"`
	// FromKuryr says that Kuryr made the ports.
	FromKuryr bool `json:"fromKuryr,omitempty"`
	// KeepSecurityGroups is set with FromKuryr, until an annotation chooses the groups, or one of them is found to be a policy's.
	KeepSecurityGroups bool `json:"keepSecurityGroups,omitempty"`
}

// PodReference identifies a pod.
type PodReference struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	// StatefulSetUID is set if the pod keeps its ports for the next pod of its name.
	// Its record then stays until that pod has one, or the set no longer has its ordinal.
	StatefulSetUID types.UID `json:"statefulSetUID,omitempty"`
}

// ReservedPrefix starts the name of an interface that Multus will ask for under the rest of that name.
// Multus refuses a name that the pod has already, so the plugin renames the interface only then.
const ReservedPrefix = "_"

// Interface is one port, with all that a CNI plugin needs to plug it.
type Interface struct {
	// Name is the interface's name in the pod.
	Name   string `json:"name"`
	PortID string `json:"portID"`
	// MAC is empty, like the fields below, only for a port that was taken over
	// from Kuryr and has not been found in Neutron yet.
	MAC       string    `json:"mac,omitempty"`
	NetworkID string    `json:"networkID,omitempty"`
	MTU       int       `json:"mtu,omitempty"`
	Addresses []Address `json:"addresses,omitempty"`
	// TrunkID and VLAN are set on a VM, and empty on bare metal.
	TrunkID string `json:"trunkID,omitempty"`
	VLAN    int    `json:"vlan,omitempty"`
	// VIFType and VIFDetails are Neutron's binding:vif_type and binding:vif_details.
	VIFType          string                `json:"vifType,omitempty"`
	VIFDetails       *runtime.RawExtension `json:"vifDetails,omitempty"`
	SecurityGroupIDs []string              `json:"securityGroupIDs,omitempty"`
	// ConfiguredGroupIDs are the groups that the port would have without NetworkPolicies, while it has
	// others. For a port that would have no port security, it is the one word "unfiltered".
	ConfiguredGroupIDs []string `json:"configuredGroupIDs,omitempty"`
	// AddressPairs are the further addresses that the pod was allowed to use, such as a VIP.
	AddressPairs []string `json:"addressPairs,omitempty"`
	// Active says that Neutron has reported the port ACTIVE for this pod.
	Active bool `json:"active"`
}

// Address is one of a port's addresses, with the settings of its subnet.
type Address struct {
	SubnetID string `json:"subnetID"`
	// CIDR is the address with the subnet's length, such as 10.0.0.5/24.
	CIDR    string   `json:"cidr"`
	Gateway string   `json:"gateway,omitempty"`
	Routes  []Route  `json:"routes,omitempty"`
	DNS     []string `json:"dns,omitempty"`
}

// Route is one of a subnet's host routes.
type Route struct {
	Destination string `json:"destination"`
	NextHop     string `json:"nextHop"`
}

// PodPortList is a list of [PodPort].
type PodPortList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []PodPort `json:"items"`
}

// Owner returns the pool's name for the holder of one of the pod's interfaces:
// namespace/name/uid/interface. A long pod name is cut, to fit a port's name.
// A pod that keeps its ports has its StatefulSet's UID there, as its successors do.
func (p PodReference) Owner(interfaceName string) string {
	const maxName = 128
	name := p.Name[:min(len(p.Name), maxName)]
	return strings.Join([]string{p.Namespace, name, string(cmp.Or(p.StatefulSetUID, p.UID)), interfaceName}, "/")
}

// Owner returns the pool's name for the holder of one of the record's interfaces.
func (s PodPortSpec) Owner(interfaceName string) string {
	return s.Pod.Owner(interfaceName)
}

// OwnerUID returns the UID of the pod, or of its StatefulSet, from a result of
// [PodReference.Owner], and false for any other text.
func OwnerUID(owner string) (types.UID, bool) {
	parts := strings.Split(owner, "/")
	if len(parts) != 4 {
		return "", false
	}
	return types.UID(parts[2]), true
}

// Owners returns the owner of each interface, in order.
func (p *PodPort) Owners() []string {
	owners := make([]string, len(p.Spec.Interfaces))
	for i, iface := range p.Spec.Interfaces {
		owners[i] = p.Spec.Owner(iface.Name)
	}
	return owners
}
