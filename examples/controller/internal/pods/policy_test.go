package pods

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestAPolicyIsolatesRunningPodsAndLeavesNothingBehind(t *testing.T) {
	for name, prepare := range map[string]func(*harness){
		"a group that admits its members": func(*harness) {},
		"the project's default group":     func(h *harness) { h.Planner.Conf.Spec.SecurityGroupIDs = nil },
		"no port security": func(h *harness) {
			h.Planner.Conf.Spec.SecurityGroupIDs = nil
			h.Write("PUT", "networks/"+h.Network.ID, "network", fields{"port_security_enabled": false})
		},
		"subports": func(h *harness) {
			require.NoError(t, h.API.Delete(h.t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}}))
			h.VMNode("node-1")
		},
	} {
		t.Run(name, func(t *testing.T) {
			policyScenario(t, func(t *testing.T, h *harness) {
				prepare(h)
				dbPod := h.pod("db", labelled("app", "db"))
				db, web, other := h.await(dbPod), h.app("web"), h.app("other")
				before, groups := h.port(dbPod), h.Groups()

				stop := h.always("what both allow passes", func() bool { return h.Reaches(web, db, 80) && h.Reaches(db, other, 81) && h.Reaches(other, web, 81) })
				h.policy("db", admit("web"))
				rig.Pass(10 * time.Second)
				assert.False(t, h.Reaches(other, db, 80))
				assert.False(t, h.Reaches(web, db, 81))
				assert.Equal(t, []string{"db"}, h.record(dbPod).Policies)

				h.policy("db", "")
				rig.Pass(30 * time.Second)
				stop()
				rig.Pass(settle)
				assert.Equal(t, before.SecurityGroupIDs, h.port(dbPod).SecurityGroupIDs)
				assert.Equal(t, before.PortSecurity, h.port(dbPod).PortSecurity)
				assert.Empty(t, h.record(dbPod).Policies)
				assert.Subset(t, h.Groups(), groups)
				assert.Empty(t, h.made(""))
				assert.NotContains(t, h.Events.String(), "Failed")

				h.Neutron.ResetCalls()
				rig.Pass(time.Hour)
				assert.Zero(t, h.Neutron.CallCount(neutronfake.OpListSecurityGroups))
			})
		})
	}
}

func TestAPolicyOpensNothingThatTheConfiguredGroupsClose(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		stranger := h.Neutron.AddPort(neutronfake.PortOpts{NetworkID: h.Network.ID, SecurityGroupIDs: []string{h.NewGroup()}})
		member := h.Neutron.AddPort(neutronfake.PortOpts{NetworkID: h.Network.ID, SecurityGroupIDs: []string{h.Group}})
		h.policy("db", `{podSelector: {}, ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8}}]}]}`)
		db, web := h.app("db"), h.app("web")
		assert.False(t, h.Reaches(stranger.ID, db, 80))
		assert.True(t, h.Reaches(member.ID, db, 80))
		assert.True(t, h.Reaches(web, db, 80))

		rule := h.Admit(h.Group, fields{"protocol": "6", "port_range_min": 80, "port_range_max": 80})
		rig.Pass(time.Minute)
		assert.True(t, h.Reaches(stranger.ID, db, 80))
		h.Write("DELETE", "security-group-rules/"+rule, "", nil)
		rig.Pass(time.Minute)
		assert.False(t, h.Reaches(stranger.ID, db, 80))
	})
}

func TestAnIsolatedPodIsStillAdmittedByOtherGroupsThatNameItsOwn(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		databases := h.NewGroup()
		h.Admit(databases, fields{"remote_group_id": h.Group, "protocol": "tcp", "port_range_min": 5432, "port_range_max": 5432})
		vm := h.Neutron.AddPort(neutronfake.PortOpts{NetworkID: h.Network.ID, SecurityGroupIDs: []string{databases}})
		h.policy("deny", denyIngress)
		web := h.app("web")
		assert.True(t, h.Reaches(web, vm.ID, 5432))
		assert.False(t, h.Reaches(web, vm.ID, 22))
	})
}

func TestNamedPortsAndLabelsFollowThePods(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		serving := func(port int32) func(*corev1.Pod) {
			return func(pod *corev1.Pod) {
				pod.Spec.Containers = []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: port}}}}
			}
		}
		h.policy("web", `{podSelector: {matchLabels: {app: web}}, policyTypes: [Egress], egress: [{ports: [{port: http}]}]}`)
		h.policy("b", `{podSelector: {matchLabels: {app: b}}, ingress: [{ports: [{port: http}]}]}`)
		webPod := h.pod("web", labelled("app", "web"))
		web, a, b := h.await(webPod), h.app("a", serving(80)), h.app("b", serving(81))
		rig.Pass(time.Second)
		assert.Equal(t, []bool{true, false, false, true, true, false},
			[]bool{h.Reaches(web, a, 80), h.Reaches(web, a, 81), h.Reaches(web, b, 80), h.Reaches(web, b, 81), h.Reaches(a, b, 81), h.Reaches(a, b, 80)})

		h.edit(webPod, labelled())
		assert.True(t, h.Reaches(web, a, 81))
	})
}

func TestFurtherInterfacesAreIsolatedToo(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		h.extraNetwork("storage", "10.1.0.0/24")
		h.policy("db", admit("web"))
		second := func(app string) string {
			pod := h.pod(app, labelled("app", app), annotated(plan.AnnotationNetworks, "storage"))
			h.await(pod)
			return h.interfaces(pod)[1].PortID
		}
		db, web, other := second("db"), second("web"), second("other")
		assert.True(t, h.Reaches(web, db, 80))
		assert.False(t, h.Reaches(other, db, 80))
	})
}

func TestPoliciesApplyWhileTheNamespacesAnnotationIsRefused(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		db, web, other := h.app("db"), h.app("web"), h.app("other")
		h.annotateNamespace(plan.AnnotationGroups, "a typo")
		for _, allowed := range []string{"web", "other"} {
			h.policy("db", admit(allowed))
			rig.Pass(time.Second)
			assert.Equal(t, allowed == "web", h.Reaches(web, db, 80))
			assert.Equal(t, allowed == "other", h.Reaches(other, db, 80))
		}
		h.policy("db", "")
		rig.Pass(settle)
		assert.True(t, h.Reaches(web, db, 81))
		assert.Empty(t, h.made(""))
	})
}

func TestKuryrsPolicyGroupIsSwappedInOneWrite(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		dbPod := h.pod("db", labelled("app", "db"))
		db, web, other := h.await(dbPod), h.app("web"), h.app("other")
		h.stop()
		kuryrs := h.NewGroup()
		client, _ := h.Neutron.Port(web)
		h.Admit(kuryrs, fields{"remote_ip_prefix": client.FixedIPs[0].Address.String() + "/32"})
		h.Write("PUT", "ports/"+db, "port", fields{"security_groups": []string{kuryrs}})
		spec := h.record(dbPod)
		spec.KeepSecurityGroups, spec.Interfaces[0] = true, v1.Interface{Name: "eth0", PortID: db}
		_, err := h.Store.Save(t.Context(), h.Store.NewPodPort(spec))
		require.NoError(t, err)
		h.policy("db", admit("web"))
		h.Planner.KuryrGroups = sets.New(kuryrs)
		h.setQuota("security_group", 1)

		stop := h.always("the policy holds", func() bool { return h.Reaches(web, db, 80) && !h.Reaches(other, db, 80) })
		h.restart()
		rig.Pass(15 * time.Second)
		h.setQuota("security_group", -1)
		rig.Pass(25 * time.Second)
		stop()
		assert.NotContains(t, h.port(dbPod).SecurityGroupIDs, kuryrs)
		assert.True(t, h.Reaches(db, other, 80))
	})
}

func TestTurningPoliciesOffOrUninstallingDeletesTheGroups(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		h.policy("db", admit("web"))
		dbPod := h.pod("db", labelled("app", "db"))
		db, other := h.await(dbPod), h.app("other")
		h.policiesOff = true
		h.restart()
		rig.Pass(settle)
		assert.True(t, h.Reaches(other, db, 80))
		assert.Empty(t, h.made(""))

		h.policiesOff = false
		h.restart()
		rig.Pass(time.Second)
		h.delete(dbPod)
		assert.Len(t, h.made(""), 4)
		h.stop()
		require.NoError(t, h.Pool.Drain(t.Context(), pool.Selector{All: true}))
		require.NoError(t, h.enforcer.RemoveAll(t.Context()))
		assert.Empty(t, h.made(""))
	})
}
