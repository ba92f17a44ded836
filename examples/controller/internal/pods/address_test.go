package pods

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/neutronfake"
)

// lastAddress is the last of the first 200 of the pods' subnet.
func (h *harness) lastAddress() netip.Addr {
	address := h.Network.Subnets[0].CIDR.Addr().As4()
	address[3] += 200
	return netip.AddrFrom4(address)
}

func TestAPodGetsTheAddressThatItAsksForIfTheOperatorAllows(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		chosen := annotated(plan.AnnotationAddresses, " "+h.lastAddress().String()+"/24\n")
		early := h.pod("early", chosen)
		assert.Nil(t, h.interfaces(early))
		assert.Contains(t, h.Events.String(), "--address-annotations")
		h.delete(early)

		h.Planner.AddressAnnotations = true
		first := h.pod("first", chosen)
		assert.Equal(t, h.lastAddress(), h.port(first).FixedIPs[0].Address)
		second := h.pod("second", chosen)
		assert.Nil(t, h.interfaces(second))
		assert.Contains(t, h.Events.String(), "AddressInUse")

		h.delete(first)
		rig.Pass(time.Minute)
		assert.Equal(t, h.lastAddress(), h.port(second).FixedIPs[0].Address)
	})
}

func TestAVIPFollowsTheAnnotationWithinTheAllowedRanges(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.Planner.PairRanges = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/28")}
		vip := annotated(plan.AnnotationPairs, "192.0.2.9")
		a, b := h.pod("a", vip), h.pod("b")
		require.Len(t, h.port(a).AddressPairs, 1)
		assert.Empty(t, h.port(b).AddressPairs)

		h.stop()
		h.edit(a, annotated(plan.AnnotationPairs, ""))
		h.restart()
		h.edit(b, vip)
		assert.Empty(t, h.port(a).AddressPairs, "it was withdrawn while no controller ran")
		assert.Equal(t, []string{"192.0.2.9"}, h.interfaces(b)[0].AddressPairs)
		require.Len(t, h.port(b).AddressPairs, 1)

		h.edit(b, annotated(plan.AnnotationPairs, "192.0.2.200"))
		assert.Empty(t, h.port(b).AddressPairs)
		assert.Contains(t, h.Events.String(), "--address-pair-ranges")
	})
}

func (h *harness) statefulSet() *appsv1.StatefulSet {
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: h.Namespace.Name, Name: "db", UID: "the-set"}}
	set.Spec.Template.Annotations = map[string]string{store.AnnotationKeepAddress: "true"}
	h.Create(set)
	return set
}

func (h *harness) member(set *appsv1.StatefulSet, node string) *corev1.Pod {
	return h.pod("db-0", func(pod *corev1.Pod) {
		pod.Annotations, pod.Spec.NodeName = set.Spec.Template.Annotations, node
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("StatefulSet"))}
	})
}

func TestAStatefulSetsPodKeepsItsPortAcrossNodesAndRestarts(t *testing.T) {
	for kind, addNode := range map[string]func(*harness, string){
		"bare metal": func(h *harness, name string) { h.Create(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}) },
		"VMs":        func(h *harness, name string) { h.VMNode(name) },
	} {
		t.Run(kind, func(t *testing.T) {
			scenario(t, func(t *testing.T, h *harness) {
				addNode(h, "here")
				addNode(h, "there")
				set := h.statefulSet()
				first := h.member(set, "here")
				before, where := h.port(first), h.interfaces(first)[0]
				h.delete(first)
				h.restart()
				rig.Pass(time.Hour)
				h.reconciler.prune(t.Context())

				second := h.member(set, "there")
				after := h.port(second)
				assert.Equal(t, before.ID, after.ID)
				assert.Equal(t, before.FixedIPs, after.FixedIPs)
				assert.NotEqual(t, before.Host+where.TrunkID, after.Host+h.interfaces(second)[0].TrunkID)
				assert.Nil(t, h.interfaces(first), "the new record has replaced the old")
				assert.Equal(t, 1, h.leased())
			})
		})
	}
}

func TestKeptPortsGoWithTheirOrdinalOrTheirSet(t *testing.T) {
	for change, apply := range map[string]func(*harness, *appsv1.StatefulSet) error{
		"scaled down": func(h *harness, set *appsv1.StatefulSet) error {
			set.Spec.Replicas = new(int32(0))
			return h.API.Update(h.t.Context(), set)
		},
		"no longer keeping": func(h *harness, set *appsv1.StatefulSet) error {
			set.Spec.Template.Annotations = nil
			return h.API.Update(h.t.Context(), set)
		},
		"deleted": func(h *harness, set *appsv1.StatefulSet) error { return h.API.Delete(h.t.Context(), set) },
	} {
		t.Run(change, func(t *testing.T) {
			scenario(t, func(t *testing.T, h *harness) {
				set := h.statefulSet()
				first := h.member(set, h.NewPod("").Spec.NodeName)
				h.delete(first)
				// This one never gets a record, and must not take the port with it.
				h.delete(h.member(set, "no-such-node"))
				rig.Pass(time.Minute)
				require.Equal(t, 1, h.leased())

				require.NoError(t, apply(h, set))
				rig.Pass(recheckSetEvery + moment)
				assert.Zero(t, h.leased())
				assert.Nil(t, h.interfaces(first))
			})
		})
	}
}

func TestOnlyAStatefulSetsPodCanKeepItsAddress(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		assert.Nil(t, h.interfaces(h.pod("web", annotated(store.AnnotationKeepAddress, "true"))))
		assert.Contains(t, h.Events.String(), "only for a StatefulSet's pod")
	})
}

func TestAKeptPortThatNoLongerFitsIsGivenUp(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.Planner.AddressAnnotations = true
		set, node := h.statefulSet(), h.NewPod("").Spec.NodeName
		first := h.member(set, node)
		h.delete(first)
		set.Spec.Template.Annotations[plan.AnnotationAddresses] = h.lastAddress().String()

		second := h.member(set, node)
		assert.Equal(t, h.lastAddress(), h.port(second).FixedIPs[0].Address)
		assert.Nil(t, h.interfaces(first))
		assert.Equal(t, 1, h.leased())
	})
}

func TestAMoveThatLandsLateDoesNotCutTheNextPodOff(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		set, node := h.statefulSet(), h.NewPod("").Spec.NodeName
		h.Create(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "elsewhere"}})
		h.delete(h.member(set, node))
		h.Neutron.Inject(neutronfake.OpUpdatePort, 1, neutronfake.Fault{Effect: neutronfake.Applied, Reply: neutronfake.SlowReply, Delay: moveTimeout + 5*time.Second})
		slow := h.member(set, "elsewhere")
		h.delete(slow)
		last := h.member(set, node)
		rig.Pass(time.Minute)
		assert.Equal(t, node, h.port(last).Host)
	})
}
