package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// NamespaceNetwork records the Neutron network of one namespace. Its name is
// the namespace's UID. It is written before the network is made and removed
// after the network is deleted, so a crash loses track of nothing.
type NamespaceNetwork struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec NamespaceNetworkSpec `json:"spec"`
}

// NamespaceNetworkSpec is the content of a [NamespaceNetwork].
type NamespaceNetworkSpec struct {
	Namespace string `json:"namespace"`
	// RouterID is the router that the subnet joins, if any.
	RouterID string `json:"routerID,omitempty"`
	// NetworkID, SubnetID and CIDR are empty until pods can use the network.
	NetworkID string `json:"networkID,omitempty"`
	SubnetID  string `json:"subnetID,omitempty"`
	CIDR      string `json:"cidr,omitempty"`
	// Prewarmed says that the network's pools have had their first ports.
	Prewarmed bool `json:"prewarmed,omitempty"`
}

// NamespaceNetworkList is a list of [NamespaceNetwork].
type NamespaceNetworkList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []NamespaceNetwork `json:"items"`
}
