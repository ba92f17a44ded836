// Package v1 is what the controller stores in Kubernetes: a [PodPort] for each
// pod, a [NamespaceNetwork] for each namespace that has its own network, and a
// [NodeGateway] for each node.
//
// All are cluster-scoped and have no owner reference, and the first two are named
// after their subject's UID.
// So nobody who can edit a pod can touch them, a pod that reuses a
// name never inherits one, and neither namespace deletion nor the garbage
// collector removes one before the controller has cleaned up.
//
// This is a stored format. Later versions may add optional fields, and must
// still read the files in testdata.
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// LabelID is on every record, and holds the id of the deployment that wrote it.
const LabelID = "portpool.portpool.github.io/id"

// GroupVersion is the API group and version of the records.
var GroupVersion = schema.GroupVersion{Group: "portpool.portpool.github.io", Version: "v1"}

// AddToScheme registers the records with a scheme. It never fails.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &PodPort{}, &PodPortList{}, &NamespaceNetwork{}, &NamespaceNetworkList{},
		&NodeGateway{}, &NodeGatewayList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
