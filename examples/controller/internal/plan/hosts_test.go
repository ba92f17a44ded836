package plan_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/neutronfake"
)

func TestVMIsKnownByItsTrunkWhateverAddressesItsNodeLists(t *testing.T) {
	for name, listed := range map[string][]string{
		"IPv6 first":              {"v6", "v4"},
		"IPv6 only":               {"v6"},
		"a NIC without one first": {"storage", "v6", "v4"},
		"the trunk's NIC first":   {"v4", "storage"},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t)
			dual := r.Neutron.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.80.0.0/24", "fd00:80::/64"}})
			parent, _ := r.Neutron.Port(r.Neutron.AddVM(neutronfake.VMOpts{NetworkID: dual.ID}).PortID)
			has := map[string]string{"storage": r.Neutron.AddPort(neutronfake.PortOpts{NetworkID: r.Network.ID}).FixedIPs[0].Address.String()}
			for _, ip := range parent.FixedIPs {
				has[map[bool]string{true: "v4", false: "v6"}[ip.Address.Is4()]] = ip.Address.String()
			}
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "vm", Labels: map[string]string{plan.PodVIF: "nested-vlan"}}}
			for _, which := range listed {
				node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: has[which]})
			}
			r.Create(node)

			found, err := r.Planner.Node(t.Context(), has["v4"])
			require.NoError(t, err)
			require.NotNil(t, found, "the pool's name for the VM leads to no node, so its pool would be drained")

			host, err := r.Planner.Locate(t.Context(), node)
			require.NoError(t, err)
			assert.Contains(t, []string{has["v4"], has["v6"]}, host)

			hosts, err := r.Planner.Hosts(t.Context())
			require.NoError(t, err)
			assert.Equal(t, []string{has["v4"], "node-1"}, hosts)

			asked := r.Neutron.CallCount(neutronfake.OpListPorts)
			slices.Reverse(node.Status.Addresses)
			host, err = r.Planner.Locate(t.Context(), node)
			require.NoError(t, err)
			assert.Equal(t, has["v4"], host)
			assert.Equal(t, asked, r.Neutron.CallCount(neutronfake.OpListPorts))

			require.NoError(t, r.API.Delete(t.Context(), node))
			found, err = r.Planner.Node(t.Context(), has["v4"])
			require.NoError(t, err)
			assert.Nil(t, found)
		})
	}
}

func TestAVMThatListsItsSubportsIsKnownWithoutNeutron(t *testing.T) {
	r := rig.New(t)
	node, vm := r.VMNode("vm")
	_, err := r.Planner.NodesByHost(t.Context())
	require.NoError(t, err)
	r.Neutron.Inject(neutronfake.AnyOp, neutronfake.Always, neutronfake.Fault{Status: 503})

	node.Status.Addresses = slices.Insert(node.Status.Addresses, 0, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: "10.0.0.7"})
	host, err := r.Planner.Locate(t.Context(), node)
	require.NoError(t, err)
	assert.Equal(t, vm.IP.String(), host)

	node.Status.Addresses = node.Status.Addresses[:1]
	assert.False(t, r.Planner.Located(node), "it has lost that port")
}
