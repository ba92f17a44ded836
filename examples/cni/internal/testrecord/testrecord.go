// Package testrecord has the pod's record that the tests start from.
package testrecord

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// TwoPorts is a bare-metal pod with a dual-stack main interface and a second one.
func TwoPorts() *v1.PodPort {
	return &v1.PodPort{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1.GroupVersion.String(), Kind: "PodPort"},
		ObjectMeta: metav1.ObjectMeta{Name: "uid"},
		Spec: v1.PodPortSpec{Pod: v1.PodReference{UID: "uid"}, Interfaces: []v1.Interface{{
			Name: "eth0", PortID: "port-0", MAC: "fa:16:3e:00:00:01", MTU: 1442, VIFType: "ovs",
			VIFDetails: &runtime.RawExtension{Raw: []byte(`{"bridge_name":"br-pods","bound_drivers":{"0":"ovn"}}`)},
			Addresses: []v1.Address{
				{CIDR: "10.0.0.5/24", Gateway: "10.0.0.1", DNS: []string{"10.0.0.2"}, Routes: []v1.Route{{Destination: "10.9.0.0/16", NextHop: "0.0.0.0"}}},
				{CIDR: "fd00::5/64", Gateway: "fd00::1", Routes: []v1.Route{{Destination: "::/0", NextHop: "fd00::9"}}},
			},
		}, {
			Name: "eth1", PortID: "port-1", MAC: "fa:16:3e:00:00:02", MTU: 1400, VIFType: "ovs",
			Addresses: []v1.Address{{CIDR: "10.1.0.5/24", Gateway: "10.1.0.1", DNS: []string{"10.0.0.2"}, Routes: []v1.Route{
				{Destination: "0.0.0.0/0", NextHop: "10.1.0.9"}, {Destination: "10.9.0.0/16", NextHop: "10.7.0.1"},
			}}},
		}}},
	}
}

// OnVM turns a record's ports into subports.
func OnVM(record *v1.PodPort) *v1.PodPort {
	for i := range record.Spec.Interfaces {
		record.Spec.Interfaces[i].VLAN, record.Spec.Interfaces[i].VIFType = 100+i, ""
	}
	return record
}
