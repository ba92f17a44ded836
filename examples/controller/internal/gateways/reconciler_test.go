package gateways_test

import (
	"context"
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/gateways"
	"github.com/portpool/portpool/examples/controller/internal/rig"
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
		h.lead(services)
		play(t, h)
	})
}

// lead starts a new leader.
func (h *harness) lead(destinations ...string) {
	h.StartPool()
	h.reconciler = &gateways.Reconciler{
		Cache: h.API, Store: h.Store, Pool: h.Pool, Planner: h.Planner, Events: h.Events,
	}
	for _, text := range destinations {
		h.reconciler.Destinations = append(h.reconciler.Destinations, netip.MustParsePrefix(text))
	}
}

// interfaces reconciles a node until it is at rest, and returns what its record then has.
func (h *harness) interfaces(node string) []v1.Interface {
	h.t.Helper()
	for range 3 {
		_, err := h.reconciler.Reconcile(h.t.Context(), node)
		require.NoError(h.t, err)
		rig.Pass(5 * time.Second)
	}
	var record v1.NodeGateway
	require.NoError(h.t, client.IgnoreNotFound(h.API.Get(h.t.Context(), client.ObjectKey{Name: node}, &record)))
	return record.Spec.Interfaces
}

func (h *harness) onlyPort(node string) neutronfake.Port {
	h.t.Helper()
	interfaces := h.interfaces(node)
	require.Len(h.t, interfaces, 1)
	port, ok := h.Neutron.Port(interfaces[0].PortID)
	require.True(h.t, ok)
	return port
}

func TestANodeGetsOnePortThatMayAnswerForServices(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "on-the-same-network"}})
		port := h.onlyPort("node-1")
		assert.Equal(t, "node-1", port.Host)
		assert.Equal(t, []string{h.Group}, port.SecurityGroupIDs)
		require.Len(t, port.AddressPairs, 1)
		assert.Equal(t, services, port.AddressPairs[0].IP)
	})
}

func TestAVMsPortIsASubport(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		_, vm := h.VMNode("vm-1")
		port := h.onlyPort("vm-1")
		assert.Equal(t, vm.TrunkID, port.TrunkID)
		assert.Equal(t, port.VLAN, h.interfaces("vm-1")[0].VLAN)
		assert.Len(t, port.AddressPairs, 1)
	})
}

func TestANewLeaderKeepsThePortAndAppliesNewSettings(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		before := h.onlyPort("node-1")
		h.lead(services, "192.0.2.0/24")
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
		"the flag is dropped": func(h *harness) { h.lead() },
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

func TestADeletedRecordIsWrittenAgainAndADeletedPortIsReplaced(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		first := h.onlyPort("node-1")
		require.NoError(t, h.API.DeleteAllOf(t.Context(), &v1.NodeGateway{}))
		assert.Equal(t, first.ID, h.onlyPort("node-1").ID)

		require.NoError(t, h.Neutron.DeletePort(first.ID))
		h.lead(services)
		assert.Len(t, h.onlyPort("node-1").AddressPairs, 1)
	})
}

func TestAPortThatCannotAnswerForServicesIsNotRecorded(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		var beyondNeutronsLimit []string
		for i := range 11 {
			beyondNeutronsLimit = append(beyondNeutronsLimit, fmt.Sprintf("10.96.%d.0/24", i))
		}
		h.lead(beyondNeutronsLimit...)
		var err error
		for i := 0; i < 5 && err == nil; i++ {
			_, err = h.reconciler.Reconcile(t.Context(), "node-1")
			rig.Pass(time.Second)
		}
		require.ErrorContains(t, err, "address pair")
		assert.Contains(t, h.Events.String(), "GatewayFailed")
		held, err := gateways.Held(t.Context(), h.Store)
		require.NoError(t, err)
		assert.Empty(t, held)
	})
}

func TestANamespacesNetworkKeepsItsPortUntilItsLastPodHasGone(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.Planner.NetworkPerNamespace = true
		assert.Empty(t, h.interfaces("node-1"))

		network := h.Neutron.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.9.0.0/24"}})
		h.Create(&v1.NamespaceNetwork{
			ObjectMeta: h.Store.Meta(h.Namespace.UID),
			Spec:       v1.NamespaceNetworkSpec{Namespace: h.Namespace.Name, NetworkID: network.ID, SubnetID: network.Subnets[0].ID},
		})
		assert.Equal(t, network.ID, h.onlyPort("node-1").NetworkID)

		pod := h.Store.NewPodPort(v1.PodPortSpec{
			Pod: v1.PodReference{UID: "stopping"}, NodeName: "node-1",
			Interfaces: []v1.Interface{{Addresses: []v1.Address{{SubnetID: network.Subnets[0].ID}}}},
		})
		h.Create(pod)
		require.NoError(t, h.API.Delete(t.Context(), h.Namespace))
		assert.Len(t, h.interfaces("node-1"), 1)

		require.NoError(t, h.API.Delete(t.Context(), pod))
		assert.Empty(t, h.interfaces("node-1"))
		assert.Empty(t, h.Pool.Snapshot().Leases)
	})
}
