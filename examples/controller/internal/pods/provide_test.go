package pods

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/kuryr"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/neutronfake"
)

func TestRecordHasWhatANodeNeedsAndTurnsActiveOncePlugged(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		pod := h.pod("web")
		port, iface := h.port(pod), h.interfaces(pod)[0]
		assert.Equal(t, "node-1", port.Host)
		iface.VIFDetails = nil
		assert.Equal(t, v1.Interface{
			Name: "eth0", PortID: port.ID, MAC: port.MAC, NetworkID: h.Network.ID, MTU: h.Network.MTU, VIFType: "ovs",
			Addresses:        []v1.Address{{SubnetID: h.Network.Subnets[0].ID, CIDR: port.FixedIPs[0].Address.String() + "/24", Gateway: "10.0.0.1"}},
			SecurityGroupIDs: []string{h.Group},
		}, iface)

		rig.Pass(6 * time.Minute) // longer than the pool keeps a watch
		require.NoError(t, h.Neutron.Plug(port.ID))
		rig.Pass(15 * time.Second)
		assert.True(t, h.interfaces(pod)[0].Active)
	})
}

func TestPodOnAVMGetsAnActiveSubport(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		node, vm := h.VMNode("vm-1")
		pod := h.pod("web", func(pod *corev1.Pod) { pod.Spec.NodeName = node.Name })
		rig.Pass(5 * time.Second)
		port, iface := h.port(pod), h.interfaces(pod)[0]
		assert.Equal(t, vm.TrunkID, iface.TrunkID)
		assert.Equal(t, port.VLAN, iface.VLAN)
		assert.True(t, iface.Active)
	})
}

func TestWarmPodCostsOneWriteAndNoNeutronRequestOrEvent(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.Planner.Conf.Spec.SecurityGroupIDs = nil // the default group has to be looked up
		spec := h.Planner.Conf.Spec
		spec.Host = "node-1"
		require.NoError(t, h.Pool.Prewarm(t.Context(), spec, 1))
		rig.Pass(2 * time.Minute) // the driver's lookups are no longer fresh
		writes := 0
		h.reconciler.OnRecorded = func(*v1.PodPort) { writes++ }
		h.Neutron.ResetCalls()

		pod := h.pod("web")
		h.notice(pod)
		assert.Len(t, h.interfaces(pod), 1)
		assert.Equal(t, 1, writes)
		assert.Empty(t, h.Neutron.Calls())
		assert.Empty(t, h.Events.String())
	})
}

func TestPodsThatAreNotOursGetNoPort(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.pod("unscheduled", func(pod *corev1.Pod) { pod.Spec.NodeName = "" })
		h.pod("host", func(pod *corev1.Pod) { pod.Spec.HostNetwork = true })
		h.pod("done", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
		h.pod("kuryrs", func(pod *corev1.Pod) { pod.Finalizers = []string{kuryr.PodFinalizer} })
		h.Planner.Namespaces = labels.Nothing()
		h.pod("unselected")
		assert.Empty(t, h.Neutron.Ports())
		assert.Contains(t, h.Events.String(), "NotMigrated")
	})
}

func TestColdPoolBlocksNoWorker(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.delete(h.pod("first"))
		rig.Pass(5 * time.Second)
		node, _ := h.VMNode("vm-1")
		h.Neutron.Inject(neutronfake.OpCreatePort, neutronfake.Always, neutronfake.Fault{Reply: neutronfake.Hang})

		cold := h.pod("cold", func(pod *corev1.Pod) { pod.Spec.NodeName = node.Name })
		warm := h.pod("warm") // the harness has one worker
		assert.Empty(t, h.interfaces(cold))
		assert.Len(t, h.interfaces(warm), 1)
		assert.Contains(t, h.Events.String(), "WaitingForPort")
	})
}

func TestEventsSayWhyAPodWaits(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.Neutron.Inject(neutronfake.OpCreatePort, 2, neutronfake.Fault{Status: http.StatusServiceUnavailable})
		pod := h.pod("delayed")
		rig.Pass(time.Minute)
		assert.Regexp(t, "PortDelayed: .*503", h.Events.String())
		assert.Len(t, h.interfaces(pod), 1)

		h.pod("lost", func(pod *corev1.Pod) { pod.Spec.NodeName = "node-9" })
		assert.Regexp(t, `PortFailed: read the node: .*"node-9" not found`, h.Events.String())
	})
}

func TestRefusedPodBacksOffAndIsServedOnceThereIsRoom(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.extraNetwork("storage", "10.1.0.0/24")
		h.Neutron.SetPortQuota(neutronfake.DefaultProjectID, 0)
		pod := h.pod("web", annotated(plan.AnnotationNetworks, "storage"))
		rig.Pass(5 * time.Minute)
		assert.Contains(t, h.Events.String(), "PortQuotaExhausted")
		assert.Less(t, h.Neutron.CallCount(neutronfake.OpCreatePort), 50)

		h.Neutron.SetPortQuota(neutronfake.DefaultProjectID, -1)
		rig.Pass(2 * time.Minute)
		assert.Len(t, h.interfaces(pod), 2)
	})
}

func TestEarlierInterfacesAreReleasedWhenALaterOneNeverCame(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.Definition("shop", "lost", `{"subnetId": "00000000-0000-4000-8000-000000000000"}`)
		pod := h.pod("web", annotated(plan.AnnotationNetworks, "lost"))
		assert.Empty(t, h.interfaces(pod))
		assert.Contains(t, h.Events.String(), "NotFoundInNeutron")
		assert.Equal(t, 1, h.leased())
		h.delete(pod)
		assert.Zero(t, h.leased())
	})
}

func TestNetworksFollowTheAnnotationOnlyUntilTheyAreRecorded(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.extraNetwork("storage", "10.1.0.0/24")
		backup := h.extraNetwork("backup", "10.2.0.0/24")
		h.Definition("shop", "lost", `{"subnetId": "00000000-0000-4000-8000-000000000000"}`)
		pod := h.pod("web", annotated(plan.AnnotationNetworks, "storage,lost"))

		h.edit(pod, annotated(plan.AnnotationNetworks, "backup"))
		recorded := h.interfaces(pod)
		require.Len(t, recorded, 2)
		assert.Equal(t, backup.ID, recorded[1].NetworkID)

		h.edit(pod, annotated(plan.AnnotationNetworks, "storage,backup"))
		assert.Equal(t, recorded, h.interfaces(pod))
		assert.Equal(t, 2, h.leased())
	})
}

func TestFailedSaveIsRepeatedWithTheSamePort(t *testing.T) {
	for _, landed := range []bool{false, true} {
		t.Run(fmt.Sprint("landed=", landed), func(t *testing.T) {
			scenario(t, func(t *testing.T, h *harness) {
				var first string
				h.reconciler.Store.Client = interceptor.NewClient(h.API, interceptor.Funcs{
					Create: func(ctx context.Context, api client.WithWatch, object client.Object, _ ...client.CreateOption) error {
						if first != "" {
							return api.Create(ctx, object)
						}
						first = object.(*v1.PodPort).Spec.Interfaces[0].PortID
						if landed {
							assert.NoError(t, api.Create(ctx, object))
						}
						return errors.New("connection reset")
					},
				})
				pod := h.pod("web")
				rig.Pass(5 * time.Second)
				assert.Equal(t, first, h.port(pod).ID)
				assert.Len(t, h.Neutron.Ports(), 1)
			})
		})
	}
}

func TestAnotherDeploymentsRecordIsNotOverwritten(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		pod := h.NewPod("web")
		h.Create(pod)
		other := h.Store
		other.ID = "other"
		h.Create(other.NewPodPort(v1.PodPortSpec{Pod: v1.PodReference{UID: pod.UID}, Interfaces: []v1.Interface{{PortID: "theirs"}}}))
		h.notice(pod)
		assert.Equal(t, "theirs", h.interfaces(pod)[0].PortID)
		assert.Contains(t, h.Events.String(), `belongs to the deployment "other"`)
	})
}
