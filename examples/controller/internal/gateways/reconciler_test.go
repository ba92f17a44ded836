package gateways_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/drivers/kuryrconf"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/gateways"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

const services = "10.96.0.0/12"

type harness struct {
	*rig.Rig
	t          *testing.T
	reconciler *gateways.Reconciler
}

func scenario(t *testing.T, play func(*testing.T, *harness)) {
	synctest.Test(t, func(t *testing.T) {
		h := &harness{Rig: rig.New(t), t: t}
		h.Planner.Conf.Pool.Held = func(ctx context.Context) ([]pool.Holding, error) { return gateways.Held(ctx, h.Store) }
		h.Create(&networkingv1.ServiceCIDR{ObjectMeta: metav1.ObjectMeta{Name: "kubernetes"}, Spec: networkingv1.ServiceCIDRSpec{CIDRs: []string{services}}})
		h.lead()
		play(t, h)
	})
}

// lead starts a new leader.
func (h *harness) lead(beyond ...string) {
	h.StartPool()
	h.reconciler = &gateways.Reconciler{
		Settings: gateways.Settings{On: true}, Cache: h.API, Store: h.Store, Pool: h.Pool, Planner: h.Planner, Events: h.Events,
	}
	for _, text := range beyond {
		h.reconciler.Beyond = append(h.reconciler.Beyond, netip.MustParsePrefix(text))
	}
}

// visit runs the surveys, and reconciles a node once.
func (h *harness) visit(node string) (v1.NodeGatewaySpec, error) {
	var problems []error
	for _, key := range []string{"/ranges", "/ports", node} {
		_, err := h.reconciler.Reconcile(h.t.Context(), key)
		problems = append(problems, err)
	}
	var record v1.NodeGateway
	require.NoError(h.t, client.IgnoreNotFound(h.API.Get(h.t.Context(), client.ObjectKey{Name: node}, &record)))
	return record.Spec, errors.Join(problems...)
}

// record visits a node until it is at rest.
func (h *harness) record(node string) (spec v1.NodeGatewaySpec) {
	h.t.Helper()
	for range 4 {
		var err error
		spec, err = h.visit(node)
		require.NoError(h.t, err)
		rig.Pass(5 * time.Second)
	}
	return spec
}

func (h *harness) interfaces(node string) []v1.Interface { return h.record(node).Interfaces }

// run gives node-1 a pod with a record.
func (h *harness) run(pod *corev1.Pod, network neutronfake.Network, subnet int, cidr string) *v1.PodPort {
	h.Create(pod)
	spec := store.NewSpec(pod)
	spec.Interfaces = []v1.Interface{{NetworkID: network.ID, Addresses: []v1.Address{{SubnetID: network.Subnets[subnet].ID, CIDR: cidr}}}}
	record := h.Store.NewPodPort(spec)
	h.Create(record)
	return record
}

func (h *harness) addNode(name, address string) {
	h.Create(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}}},
	})
}

func pairsOf(port neutronfake.Port) (pairs []string) {
	for _, pair := range port.AddressPairs {
		pairs = append(pairs, pair.IP)
	}
	return pairs
}

func (h *harness) onlyPort(node string) neutronfake.Port {
	h.t.Helper()
	interfaces := h.interfaces(node)
	require.Len(h.t, interfaces, 1)
	port, ok := h.Neutron.Port(interfaces[0].PortID)
	require.True(h.t, ok)
	return port
}

func TestANodesPortMayAnswerForServicesNodesAndTheAPIServer(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.addNode("node-2", "192.0.2.2")
		h.Create(&discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubernetes"},
			Endpoints:  []discoveryv1.Endpoint{{Addresses: []string{"192.0.2.2"}}, {Addresses: []string{"198.51.100.1"}}},
		})
		port := h.onlyPort("node-1")
		assert.Equal(t, "node-1", port.Host)
		assert.Contains(t, port.Name, "portpool node node-1 ppgw")
		assert.Equal(t, []string{h.Group}, port.SecurityGroupIDs)
		assert.Len(t, port.AddressPairs, 3)
		spec := h.record("node-1")
		assert.Equal(t, []string{services, "192.0.2.2/31", "198.51.100.0/31"}, spec.Destinations)
		assert.Equal(t, []string{"198.51.100.1/32"}, spec.Beyond)

		for i := 3; i < 40; i++ {
			h.addNode(fmt.Sprint("node-", i), fmt.Sprint("192.0.2.", i*5))
		}
		assert.ElementsMatch(t, []string{services, "192.0.2.0/24", "198.51.100.0/24"}, pairsOf(h.onlyPort("node-1")))
	})
}

func TestAClusterWithoutServiceCIDRsIsToldWhichFlagToGive(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		require.NoError(t, h.API.DeleteAllOf(t.Context(), &networkingv1.ServiceCIDR{}))
		_, err := h.visit("node-1")
		assert.ErrorContains(t, err, "--service-cidrs")
		h.reconciler.Services = []netip.Prefix{netip.MustParsePrefix(services)}
		assert.Equal(t, []string{services}, h.record("node-1").Services)
	})
}

func TestAMacvlanNodeGetsAPortWithoutPairs(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.Planner.Conf.DefaultVIF, h.Planner.Conf.Pooled = kuryrconf.NestedMacvlan, map[kuryrconf.VIF]bool{kuryrconf.NestedMacvlan: true}
		h.lead()
		h.addNode("vm-1", h.Neutron.AddVM(neutronfake.VMOpts{NetworkID: h.Network.ID}).IP.String())
		assert.Empty(t, h.onlyPort("vm-1").AddressPairs)
	})
}

func TestAVMsPortIsASubport(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		_, vm := h.VMNode("vm-1")
		port := h.onlyPort("vm-1")
		assert.Equal(t, vm.TrunkID, port.TrunkID)
		assert.Equal(t, port.VLAN, h.interfaces("vm-1")[0].VLAN)
		assert.Len(t, port.AddressPairs, 2, "for Services, and for the VM")
	})
}

func TestSubportsThatAVMListsAreNotItsAddresses(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		node, vm := h.VMNode("vm-1")
		before := h.record("vm-1")
		subport := h.onlyPort("vm-1").FixedIPs[0].Address.String()
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: subport})
		require.NoError(t, h.API.Status().Update(t.Context(), node))
		assert.Equal(t, []string{vm.IP.String()}, before.Addresses)
		assert.Equal(t, before, h.record("vm-1"))
	})
}

func TestANewLeaderKeepsThePortAndAppliesNewSettings(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		before := h.onlyPort("node-1")
		h.lead("192.0.2.0/24")
		h.reconciler.SecurityGroupIDs = []string{h.NewGroup()}
		after := h.onlyPort("node-1")
		assert.Equal(t, before.ID, after.ID)
		assert.Len(t, after.AddressPairs, 2)
		assert.Equal(t, h.reconciler.SecurityGroupIDs, after.SecurityGroupIDs)
	})
}

func TestThePortComesBackCleanWhenItIsNoLongerNeeded(t *testing.T) {
	for cause, change := range map[string]func(*harness){
		"the node is deleted": func(h *harness) {
			require.NoError(h.t, h.API.Delete(h.t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}}))
		},
		"the flag is dropped": func(h *harness) { h.lead(); h.reconciler.On = false },
	} {
		scenario(t, func(t *testing.T, h *harness) {
			h.onlyPort("node-1")
			change(h)
			assert.Empty(t, h.interfaces("node-1"), cause)
			assert.Empty(t, h.Pool.Snapshot().Leases, cause)
			for _, port := range h.Neutron.Ports() {
				assert.Empty(t, port.AddressPairs, cause)
			}
		})
	}
}

func TestADeletedRecordIsWrittenAgain(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		first := h.onlyPort("node-1")
		require.NoError(t, h.API.DeleteAllOf(t.Context(), &v1.NodeGateway{}))
		assert.Equal(t, first.ID, h.onlyPort("node-1").ID)
	})
}

func TestALostPortIsReportedAndSoonReplaced(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		first := h.onlyPort("node-1")
		require.NoError(t, h.Neutron.DeletePort(first.ID))
		var reported []string
		for began := time.Now(); ; rig.Pass(time.Second) {
			require.Less(t, time.Since(began), 15*time.Second, "a survey may come 10 seconds after the loss")
			spec, _ := h.visit("node-1")
			if reported = append(reported, spec.Lost...); spec.Interfaces[0].PortID != first.ID {
				assert.Empty(t, spec.Lost)
				break
			}
		}
		assert.Contains(t, reported, first.ID)
		assert.Contains(t, h.Events.String(), "GatewayLost")
		assert.Equal(t, []string{services}, pairsOf(h.onlyPort("node-1")))
	})
}

func TestScatteredNodesCostNobodyTheirServices(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.onlyPort("node-1")
		for i := range 11 {
			h.addNode(fmt.Sprint("far-", i), fmt.Sprintf("172.%d.0.1", 16+i))
		}
		spec, err := h.visit("node-1")
		assert.ErrorContains(t, err, "--node-cidrs")
		assert.Contains(t, h.Events.String(), "GatewayFailed")
		assert.Equal(t, []string{services}, spec.Destinations)

		h.lead("172.16.0.0/12")
		assert.ElementsMatch(t, []string{services, "172.16.0.0/12"}, pairsOf(h.onlyPort("node-1")))
	})
}

func TestANodeHasAPortOnANamespacesNetworkOnlyWhileItHasPodsThere(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.Planner.NetworkPerNamespace, h.Planner.Conf.Spec.SubnetIDs = true, nil
		network := h.Neutron.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.9.0.0/24"}})
		h.Create(&v1.NamespaceNetwork{
			ObjectMeta: h.Store.Meta(h.Namespace.UID),
			Spec:       v1.NamespaceNetworkSpec{Namespace: h.Namespace.Name, NetworkID: network.ID, SubnetID: network.Subnets[0].ID},
		})
		assert.Empty(t, h.interfaces("node-1"))

		first, second := h.run(h.NewPod("first"), network, 0, "10.9.0.5/24"), h.run(h.NewPod("second"), network, 0, "10.9.0.6/24")
		port := h.onlyPort("node-1")
		assert.Equal(t, network.ID, port.NetworkID)
		require.NoError(t, h.API.Delete(t.Context(), first))
		assert.Equal(t, port.ID, h.onlyPort("node-1").ID)

		require.NoError(t, h.API.Delete(t.Context(), second))
		assert.Empty(t, h.interfaces("node-1"))
		assert.Empty(t, h.Pool.Snapshot().Leases)
	})
}

func TestPodsFromBeforeTheLinksKeepTheirNodesPortsOnOtherNetworks(t *testing.T) {
	for cause, end := range map[string]func(*harness, *v1.PodPort) error{
		"the old pod goes":   func(h *harness, old *v1.PodPort) error { return h.API.Delete(h.t.Context(), old) },
		"the namespace goes": func(h *harness, _ *v1.PodPort) error { return h.API.Delete(h.t.Context(), h.Namespace) },
	} {
		scenario(t, func(t *testing.T, h *harness) {
			network := h.Neutron.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.9.0.0/24"}})
			h.Create(&v1.NamespaceNetwork{
				ObjectMeta: h.Store.Meta(h.Namespace.UID),
				Spec:       v1.NamespaceNetworkSpec{Namespace: h.Namespace.Name, NetworkID: network.ID, SubnetID: network.Subnets[0].ID},
			})
			old, passing := h.run(h.NewPod("old"), h.Network, 0, "10.0.0.5/24"), h.run(h.NewPod("passing"), network, 0, "10.9.0.5/24")
			before := h.record("node-1")
			require.Len(t, before.Interfaces, 2)
			require.NoError(t, h.API.Delete(t.Context(), passing))
			var record v1.NodeGateway
			require.NoError(t, h.API.Get(t.Context(), client.ObjectKey{Name: "node-1"}, &record))
			record.Spec = v1.NodeGatewaySpec{Host: before.Host, Destinations: before.Destinations, Interfaces: before.Interfaces}
			require.NoError(t, h.API.Update(t.Context(), &record))

			h.lead()
			assert.Equal(t, before.Interfaces, h.interfaces("node-1"), cause)
			require.NoError(t, end(h, old))
			assert.Len(t, h.interfaces("node-1"), 1, cause)
		})
	}
}

func TestANodeFollowsItsPodsOntoAnotherSubnetOfTheNetwork(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.Planner.Conf.Spec.NetworkID, h.Planner.Conf.Spec.SubnetIDs = h.Network.ID, nil
		h.run(h.NewPod("early"), h.Network, 0, "10.0.0.5/24")
		h.onlyPort("node-1")

		h.Network.Subnets = append(h.Network.Subnets, h.Neutron.AddSubnet(neutronfake.SubnetOpts{NetworkID: h.Network.ID, CIDR: "10.1.0.0/24"}))
		h.run(h.NewPod("late"), h.Network, 1, "10.1.0.5/24")
		var subnets []string
		for _, iface := range h.interfaces("node-1") {
			subnets = append(subnets, iface.Addresses[0].SubnetID)
		}
		assert.ElementsMatch(t, []string{h.Network.Subnets[0].ID, h.Network.Subnets[1].ID}, subnets)
	})
}

func TestANodeHasAnInletOnlyWhileAPodIsCalledUnderItsClientsAddresses(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		pod := h.NewPod("web")
		pod.Labels = map[string]string{"app": "web"}
		h.run(pod, h.Network, 0, "10.0.0.5/24")
		service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: "web"}, Spec: corev1.ServiceSpec{Selector: pod.Labels}}
		h.Create(service)
		assert.Empty(t, h.record("node-1").Inlets)

		service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
		require.NoError(t, h.API.Update(t.Context(), service))
		inlets := h.record("node-1").Inlets
		require.Len(t, inlets, 1)
		h.lead()
		assert.Equal(t, inlets, h.record("node-1").Inlets)
		port, _ := h.Neutron.Port(inlets[0].PortID)
		assert.False(t, port.PortSecurity)
		assert.Empty(t, port.SecurityGroupIDs, "no rule that names a group may admit what it sends")

		require.NoError(t, h.API.Delete(t.Context(), service))
		assert.Empty(t, h.record("node-1").Inlets)
		assert.Len(t, h.Pool.Snapshot().Leases, 1)
	})
}

func TestEveryNodeLearnsOfAHostPort(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.addNode("node-2", "192.0.2.2")
		pod := h.NewPod("web")
		pod.Spec.NodeName, pod.Spec.Containers = "node-2", []corev1.Container{{Ports: []corev1.ContainerPort{
			{ContainerPort: 53, HostPort: 5353, Protocol: corev1.ProtocolUDP}, {ContainerPort: 80}, {ContainerPort: 81, HostPort: 81, HostIP: "127.0.0.1"},
		}}}
		h.run(pod, h.Network, 0, "10.0.0.5/24")
		spec := h.record("node-2")
		assert.Equal(t, []v1.HostPort{{Protocol: "UDP", From: "192.0.2.2:5353", To: "10.0.0.5:53"}}, spec.HostPorts)
		assert.Len(t, spec.Inlets, 1)
	})
}
