package pods

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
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
		h.Neutron.Inject(neutronfake.OpUpdatePort, 1, neutronfake.Fault{Effect: neutronfake.Applied, Reply: neutronfake.SlowReply, Delay: 20 * time.Second})
		slow := h.member(set, "elsewhere")
		h.delete(slow)
		last := h.member(set, node)
		rig.Pass(time.Minute)
		assert.Equal(t, node, h.port(last).Host)
	})
}

func TestAMoveMayTakeAsLongAsNeutronDoes(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		set := h.statefulSet()
		h.Create(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "elsewhere"}})
		h.delete(h.member(set, "node-1"))
		h.Neutron.Inject(neutronfake.OpUpdatePort, neutronfake.Always, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: 25 * time.Second})
		slow := h.member(set, "elsewhere")
		assert.NotNil(t, h.interfaces(h.pod("web")), "no other pod waits")
		rig.Pass(30 * time.Second)
		assert.Equal(t, "elsewhere", h.port(slow).Host)
	})
}

func TestOnlyTheInterfaceThatChangesLosesItsKeptPort(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.Planner.AddressAnnotations = true
		h.extraNetwork("old", "10.1.0.0/24")
		storage, set := h.extraNetwork("new", "10.2.0.0/24"), h.statefulSet()
		next := func(key, value string) []v1.Interface {
			set.Spec.Template.Annotations[key] = value
			pod := h.member(set, "node-1")
			defer h.delete(pod)
			h.await(pod)
			return h.interfaces(pod)
		}
		first, second := next(plan.AnnotationNetworks, "old"), next(plan.AnnotationNetworks, "new")
		assert.Equal(t, first[0].PortID, second[0].PortID)
		assert.Equal(t, storage.ID, second[1].NetworkID)

		third := next(plan.AnnotationAddresses, h.lastAddress().String())
		assert.NotEqual(t, second[0].PortID, third[0].PortID)
		assert.Equal(t, second[1].PortID, third[1].PortID)
		assert.Equal(t, 2, h.leased())
	})
}

func TestKeptPortsPassToASetThatAdoptsTheirPods(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		set := h.statefulSet()
		pod := h.member(set, "node-1")
		port := h.port(pod).ID
		require.NoError(t, h.API.Delete(t.Context(), set))
		h.edit(pod, func(pod *corev1.Pod) { pod.OwnerReferences = nil })
		set = h.statefulSet()
		for range 2 {
			h.delete(pod)
			h.restart()
			rig.Pass(time.Minute)
			pod = h.member(set, "node-1")
			assert.Equal(t, port, h.port(pod).ID)
		}
		assert.Equal(t, 1, h.leased())
	})
}

func TestFurtherInterfacesAndKeptPortsCountAgainstALimit(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.extraNetwork("storage", "10.1.0.0/24")
		set := h.statefulSet()
		h.delete(h.member(set, "node-1"))
		two := h.pod("two", annotated(plan.AnnotationNetworks, "storage,storage"))
		h.extraPortLimit = 3
		h.restart()

		late := h.pod("late", annotated(plan.AnnotationNetworks, "storage"))
		assert.Nil(t, h.interfaces(late))
		assert.Contains(t, h.Events.String(), "NamespaceOverLimit")
		assert.NotNil(t, h.interfaces(h.pod("plain")))
		h.await(h.member(set, "node-1")) // its port is counted already
		h.delete(two)
		rig.Pass(time.Minute)
		assert.Len(t, h.interfaces(late), 2)
	})
}

func TestNetworkStatusGainsOurInterfacesAndKeepsOthers(t *testing.T) {
	scenario(t, func(t *testing.T, h *harness) {
		h.extraNetwork("storage", "10.1.0.0/24")
		foreign := `{"name":"shop/sriov","interface":"net1","device-info":{"type":"pci"}}`
		pod := h.pod("web", annotated(plan.AnnotationNetworks, "storage"), annotated(annotationNetworkStatus, "["+foreign+"]"))
		var written []string
		h.reconciler.Store.Client = interceptor.NewClient(h.API, interceptor.Funcs{
			// The fake client, unlike the API server, drops annotations that are sent to a pod's status.
			SubResourcePatch: func(ctx context.Context, c client.Client, _ string, pod client.Object, patch client.Patch, _ ...client.SubResourcePatchOption) error {
				written = append(written, pod.GetAnnotations()[annotationNetworkStatus])
				return c.Patch(ctx, pod, patch)
			},
		})
		h.notice(pod)
		h.notice(pod)
		require.Len(t, written, 1)
		assert.Contains(t, written[0], foreign)
		assert.Regexp(t, `"interface":"eth0","ips":\["10.0.0.\d+"\][^}]*"default":true},{"name":"shop/storage","interface":"eth1","ips":\["10.1.0.\d+"\],"mac":"`+h.interfaces(pod)[1].MAC, written[0])
	})
}
