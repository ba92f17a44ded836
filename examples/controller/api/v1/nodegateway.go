package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// These start the names of a [NodeGateway]'s Interfaces and Inlets.
const (
	GatewayInterfacePrefix = "ppgw"
	InletInterfacePrefix   = "ppin"
)

// NodeGateway records the ports that a node itself holds, and what every node must
// know of it to route pods' packets. Its name is the node's.
type NodeGateway struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec NodeGatewaySpec `json:"spec"`
}

// NodeGatewaySpec is the content of a [NodeGateway].
type NodeGatewaySpec struct {
	// Host is the node's name on bare metal, and the address of its trunk's parent port on a VM.
	Host string `json:"host"`
	// Destinations are the CIDRs that each of Interfaces may answer for: Services,
	// Beyond and the nodes' addresses, widened to fit Neutron's limit on address pairs.
	Destinations []string `json:"destinations"`
	// Interfaces are the node's ports on the default subnets and on those of its pods,
	// sorted by name. Their Active is not kept up to date.
	Interfaces []Interface `json:"interfaces"`
	// Home names the interface on the default subnets, if there are any.
	Home string `json:"home,omitempty"`
	// Inlets have no port security, so that an outside client's packets can keep their source.
	Inlets []Interface `json:"inlets,omitempty"`
	// Lost has the ids of those Interfaces whose ports are gone, until they are replaced.
	Lost []string `json:"lost,omitempty"`
	// LinkedAt is set while the node has pods from before that time, when pods had no links to their node.
	// Their connections to Services run through the node's ports on the backends' networks, so those stay.
	LinkedAt *metav1.Time `json:"linkedAt,omitempty"`

	// Services are the CIDRs of the cluster's Services.
	Services []string `json:"services,omitempty"`
	// Beyond are the other CIDRs that pods reach through their node, such as the API server's.
	Beyond []string `json:"beyond,omitempty"`
	// Addresses are those of the Node.
	Addresses []string `json:"addresses,omitempty"`
	// HostPorts are those of the node's pods.
	HostPorts []HostPort `json:"hostPorts,omitempty"`
}

// HostPort leads from a port at one of a node's addresses to one of its pods.
type HostPort struct {
	// Protocol is TCP, UDP or SCTP.
	Protocol string `json:"protocol"`
	// From and To are each an address and a port, such as 192.0.2.1:80.
	From string `json:"from"`
	To   string `json:"to"`
}

// NodeGatewayList is a list of [NodeGateway].
type NodeGatewayList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []NodeGateway `json:"items"`
}
