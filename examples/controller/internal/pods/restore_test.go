package pods

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/neutronfake"
)

// run plays the kubelet, which reports the address that the pod was plugged with.
func (h *harness) run(pod *corev1.Pod) *corev1.Pod {
	h.setStatus(pod, corev1.PodStatus{Phase: corev1.PodRunning, PodIP: h.port(pod).FixedIPs[0].Address.String()})
	return pod
}

func (h *harness) loseRecords() {
	h.stop()
	require.NoError(h.t, h.API.DeleteAllOf(h.t.Context(), &v1.PodPort{}))
}

func (h *harness) portIDs(pod *corev1.Pod) (ids []string) {
	for _, iface := range h.interfaces(pod) {
		ids = append(ids, iface.PortID)
	}
	return ids
}

func on(node string) func(*corev1.Pod) { return func(pod *corev1.Pod) { pod.Spec.NodeName = node } }

func TestRunningPodsGetTheirLostRecordsBack(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.VMNode("vm")
		h.extraNetwork("storage", "10.1.0.0/24")
		terminating := h.run(h.pod("terminating", func(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/stopping"} }))
		h.delete(terminating)
		want := map[*corev1.Pod][]v1.Interface{}
		for _, pod := range []*corev1.Pod{
			terminating, h.run(h.pod("metal")), h.run(h.pod("nested", on("vm"))),
			h.run(h.pod("two-interfaces", on("vm"), annotated(plan.AnnotationNetworks, "storage"))),
		} {
			want[pod] = h.interfaces(pod)
		}
		h.loseRecords()
		h.restart()
		rig.Pass(10 * time.Minute)

		for pod, was := range want {
			now := h.interfaces(pod)
			require.Len(t, now, len(was), "%s; events:\n%s", pod.Name, h.Events)
			for i := range now {
				now[i].VIFDetails = was[i].VIFDetails
			}
			assert.Equal(t, was, now, pod.Name)
			h.delete(pod)
		}
		assert.Equal(t, 1, h.leased(), "only the terminating pod is left")
	})
}

func TestRecordOfAPodThatIsGoneYieldsToTheRunningPodWithThatPort(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		pod := h.run(h.pod("web"))
		was := h.interfaces(pod)
		h.loseRecords()
		require.NoError(t, h.API.Create(t.Context(), h.Store.NewPodPort(v1.PodPortSpec{Pod: v1.PodReference{Namespace: "shop", Name: "old", UID: "old"}, Interfaces: was})))
		h.restart()
		rig.Pass(time.Minute)
		assert.Equal(t, was[0].MAC, h.interfaces(pod)[0].MAC)
		assert.NotEqual(t, was[0].PortID, h.port(h.pod("new")).ID)
	})
}

func TestPortsThatCannotBeToldApartStayReservedUntilTheirPodsGo(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.VMNode("vm")
		h.extraNetwork("storage", "10.1.0.0/24")
		twoInterfaces := func(name string) *corev1.Pod {
			return h.pod(name, on("vm"), annotated(plan.AnnotationNetworks, "storage"))
		}
		a, b := h.run(twoInterfaces("a")), h.run(twoInterfaces("b"))
		inUse := append(h.portIDs(a), h.portIDs(b)...)
		h.loseRecords()
		h.restart()
		assert.Contains(t, h.Events.String(), "PortsInDoubt")
		h.restart()
		h.delete(a)
		rig.Pass(10 * time.Minute)
		assert.NotContains(t, inUse, h.portIDs(twoInterfaces("c"))[1])

		h.delete(b)
		rig.Pass(10 * time.Minute)
		ports := h.Pool.Stats().Ports
		assert.Equal(t, []int{2, 0}, []int{ports.Leased, ports.SetAside})
	})
}

func TestPodThatRunsWithAnotherPortThanItsRecordNamesKeepsBoth(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		pod := h.pod("web")
		plugged := h.port(pod)
		h.loseRecords()
		// As in a restored etcd, the pod has not reported its address, and so gets the other free port.
		spare := h.Neutron.AddPort(neutronfake.PortOpts{NetworkID: h.Network.ID, Host: "node-1", Description: plugged.Description})
		spec := v1.PodPortSpec{Pod: v1.PodReference{Namespace: "shop", Name: "web", UID: pod.UID}, NodeName: "node-1", Interfaces: []v1.Interface{{Name: "eth0", PortID: spare.ID}}}
		require.NoError(t, h.API.Create(t.Context(), h.Store.NewPodPort(spec)))
		h.setStatus(pod, corev1.PodStatus{PodIP: plugged.FixedIPs[0].Address.String()})
		h.restart()
		rig.Pass(time.Minute)

		assert.Contains(t, h.Events.String(), "PortsInDoubt")
		assert.NotContains(t, []string{plugged.ID, spare.ID}, h.port(h.pod("new")).ID)
		h.delete(pod)
		assert.Equal(t, 1, h.leased())
	})
}

func TestOnlyARunningPodOfAnotherNetworkGetsANewPort(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.stop()
		pods := map[string]*corev1.Pod{"192.168.0.5": h.NewPod("other-plugin"), "10.0.0.5": h.NewPod("port-not-shown")}
		for address, pod := range pods {
			h.Create(pod)
			h.setStatus(pod, corev1.PodStatus{PodIP: address})
		}
		h.restart()
		rig.Pass(time.Minute)
		assert.Len(t, h.interfaces(pods["192.168.0.5"]), 1)
		assert.Empty(t, h.interfaces(pods["10.0.0.5"]))
		assert.Contains(t, h.Events.String(), "RecordLost: 10.0.0.5")
	})
}

func TestPruneSparesAPodThatTheCacheLacks(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.run(h.pod("web"))
		h.loseRecords()
		h.cache = emptyCache(h)
		h.restart()
		h.reconciler.prune(t.Context())
		assert.Equal(t, 1, h.leased())
	})
}
