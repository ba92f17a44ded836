package main

import (
	"encoding/json"
	"testing"

	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

var sandbox1 = attachmentID{ContainerID: "sandbox-1", IfName: "eth0"}

// twoPorts is a bare-metal pod with a dual-stack main interface and a second one.
func twoPorts() *v1.PodPort {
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

// onVM turns a record's ports into subports.
func onVM(record *v1.PodPort) *v1.PodPort {
	for i := range record.Spec.Interfaces {
		record.Spec.Interfaces[i].VLAN, record.Spec.Interfaces[i].VIFType = 100+i, ""
	}
	return record
}

func TestResultHasEveryAddressAndDefaultRoutesOnlyOnTheMainInterface(t *testing.T) {
	ports, err := planPorts(onVM(twoPorts()), attachmentID{ContainerID: "c", IfName: "main0"})
	require.NoError(t, err)
	result := &current.Result{CNIVersion: "1.1.0"}
	for _, p := range ports {
		p.addTo(result, "/run/netns/pod")
	}

	encoded, err := json.Marshal(result)
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"cniVersion": "1.1.0",
		"interfaces": [
			{"name": "main0", "mac": "fa:16:3e:00:00:01", "mtu": 1442, "sandbox": "/run/netns/pod"},
			{"name": "eth1", "mac": "fa:16:3e:00:00:02", "mtu": 1400, "sandbox": "/run/netns/pod"}],
		"ips": [
			{"interface": 0, "address": "10.0.0.5/24", "gateway": "10.0.0.1"},
			{"interface": 0, "address": "fd00::5/64", "gateway": "fd00::1"},
			{"interface": 1, "address": "10.1.0.5/24", "gateway": "10.1.0.1"}],
		"routes": [
			{"dst": "10.9.0.0/16"},
			{"dst": "::/0", "gw": "fd00::9", "priority": 1024},
			{"dst": "0.0.0.0/0", "gw": "10.0.0.1"},
			{"dst": "10.9.0.0/16", "gw": "10.7.0.1", "priority": 1}],
		"dns": {"nameservers": ["10.0.0.2"]}
	}`, string(encoded))
}

func TestEachSandboxAndInterfaceHasAVethNameOfItsOwn(t *testing.T) {
	names := map[string]bool{}
	for _, container := range []string{"old", "new"} {
		ports, err := planPorts(twoPorts(), attachmentID{ContainerID: container, IfName: "eth0"})
		require.NoError(t, err)
		for _, p := range ports {
			assert.Regexp(t, `^pp[0-9a-f]{12}$`, p.HostName)
			names[p.HostName] = true
		}
		assert.Equal(t, "br-pods", ports[0].Bridge)
		assert.Equal(t, []bool{true, false}, []bool{ports[0].OVN, ports[1].OVN})
	}
	assert.Len(t, names, 4)
}

func TestAPortThatCannotBePluggedIsRefusedWithTheCause(t *testing.T) {
	for cause, spoil := range map[string]func(*v1.Interface){
		"MAC":            func(i *v1.Interface) { i.MAC = "" },
		"binding_failed": func(i *v1.Interface) { i.VIFType = "binding_failed" },
		"hybrid plug":    func(i *v1.Interface) { i.VIFDetails = &runtime.RawExtension{Raw: []byte(`{"ovs_hybrid_plug":true}`)} },
		"no IP address":  func(i *v1.Interface) { i.Addresses = nil },
		"bad address":    func(i *v1.Interface) { i.Addresses[0].CIDR = "" },
		"bad route":      func(i *v1.Interface) { i.Addresses[0].Routes[0].NextHop = "router" },
	} {
		record := twoPorts()
		spoil(&record.Spec.Interfaces[1])
		_, err := planPorts(record, sandbox1)
		assert.ErrorContains(t, err, cause)
		assert.ErrorContains(t, err, "eth1 (port port-1)")
	}
}
