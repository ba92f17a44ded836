package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// GatewayInterfacePrefix starts the name of each interface of a [NodeGateway].
const GatewayInterfacePrefix = "ppgw"

// NodeGateway records the ports that a node itself holds, one on each network
// of its pods. Through them the node reaches its pods, and they reach Services.
// Its name is the node's.
type NodeGateway struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec NodeGatewaySpec `json:"spec"`
}

// NodeGatewaySpec is the content of a [NodeGateway].
type NodeGatewaySpec struct {
	// Host is the node's name on bare metal, and the address of its trunk's parent port on a VM.
	Host string `json:"host"`
	// Destinations are the CIDRs that pods reach through the node. Each port may send from them.
	Destinations []string `json:"destinations"`
	// Interfaces are sorted by name. Their Active is not kept up to date.
	Interfaces []Interface `json:"interfaces"`
}

// NodeGatewayList is a list of [NodeGateway].
type NodeGatewayList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []NodeGateway `json:"items"`
}
