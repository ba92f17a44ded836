// Package nodeapi is the protocol between a node's CNI plugin and the
// controller: JSON over HTTPS with mutual TLS.
//
// A node proves who it is with a certificate of the kind a kubelet has, with
// the common name "system:node:NAME" and the organization "system:nodes". Both
// requests are long polls, and may be repeated. A failure is a status code and
// a line of text; only 403 is final, and after any other the node should try
// another replica or the Kubernetes API.
package nodeapi

import (
	"fmt"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// The routes, in which {uid} is a pod's UID.
const (
	// PortsPath answers GET with the pod's [v1.PodPort], as soon as there is one.
	PortsPath = "/v1/pods/{uid}/ports"
	// PluggedPath takes a POST of [Plugged], and answers 204 once the policy is met.
	PluggedPath = "/v1/pods/{uid}/plugged"
)

// Plugged says that a node has plugged all of a pod's ports.
type Plugged struct {
	Wait WaitPolicy `json:"wait"`
}

// WaitPolicy says which ports must be ACTIVE before a pod starts.
type WaitPolicy string

// The policies, from the safest to the fastest.
const (
	WaitAll  WaitPolicy = "all"
	WaitMain WaitPolicy = "main"
	WaitNone WaitPolicy = "none"
)

// Validate refuses anything but the three policies.
func (p WaitPolicy) Validate() error {
	if p != WaitAll && p != WaitMain && p != WaitNone {
		return fmt.Errorf("wait is %q, but must be %q, %q or %q", p, WaitAll, WaitMain, WaitNone)
	}
	return nil
}

// Awaited returns the interfaces of a record that the policy waits for.
func (p WaitPolicy) Awaited(record *v1.PodPort) []v1.Interface {
	interfaces := record.Spec.Interfaces
	switch p {
	case WaitNone:
		return nil
	case WaitMain:
		return interfaces[:min(1, len(interfaces))]
	default:
		return interfaces
	}
}
