package wiring

import (
	"encoding/json"
	"testing"

	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portpool/portpool/examples/cni/internal/testrecord"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

var sandbox1 = AttachmentID{ContainerID: "sandbox-1", IfName: "eth0"}

func TestResultHasEveryAddressAndDefaultRoutesOnlyOnTheMainInterface(t *testing.T) {
	ports, err := PlanPorts(testrecord.OnVM(testrecord.TwoPorts()), AttachmentID{ContainerID: "c", IfName: "main0"})
	require.NoError(t, err)
	result := &current.Result{CNIVersion: "1.1.0"}
	for _, p := range ports {
		p.AddTo(result, "/run/netns/pod")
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
		ports, err := PlanPorts(testrecord.TwoPorts(), AttachmentID{ContainerID: container, IfName: "eth0"})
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
		record := testrecord.TwoPorts()
		spoil(&record.Spec.Interfaces[1])
		_, err := PlanPorts(record, sandbox1)
		assert.ErrorContains(t, err, cause)
		assert.ErrorContains(t, err, "eth1 (port port-1)")
	}
}
