package pods

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portpool/portpool/drivers/kuryrconf"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/nodes"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestAClusterWithoutPoliciesMakesNoCallForThem(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		h.app("web")
		h.restart()
		rig.Pass(time.Hour)
		for _, call := range h.Neutron.Calls() {
			assert.NotContains(t, call.Path, "security-group")
		}
	})
}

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

func TestAChangeCutsNothingThatStaysAllowedWhereverTheLeaderDies(t *testing.T) {
	for dies := time.Duration(0); dies < 3*time.Second; dies += 430 * time.Millisecond {
		policyScenario(t, func(t *testing.T, h *harness) {
			h.policy("db", admit("web"))
			db, other := h.app("db"), h.app("other")
			var clients []string
			for i := range 3 {
				clients = append(clients, h.await(h.pod(fmt.Sprint("web-", i), labelled("app", "web", "tier", "front"))))
			}
			old := h.app("web")
			stop := h.always(fmt.Sprint("the clients alone reach the server; the leader died after ", dies), func() bool {
				return h.Reaches(clients[0], db, 80) && h.Reaches(clients[1], db, 80) && h.Reaches(clients[2], db, 80) && !h.Reaches(other, db, 80)
			})
			h.policy("db", strings.Replace(admit("web"), "app: web", "tier: front", 1))
			rig.Pass(dies)
			h.restart()
			rig.Pass(8 * time.Second)
			stop()
			rig.Pass(settle)
			assert.False(t, h.Reaches(old, db, 80))
			assert.True(t, h.Reaches(clients[0], db, 80))
			assert.Len(t, h.made(""), 4, "the rules, their peers, the egress and the stand-in")
		})
	}
}

func TestANewPodWaitsForItsGroupsAndOthersDoNot(t *testing.T) {
	for reason, sabotage := range map[string]func(*harness){
		"SecurityGroupQuotaExhausted: .*raise the project's quotas": func(h *harness) { h.setQuota("security_group", 2) },
		"SecurityGroupQuotaExhausted: .*security_group_rule'":       func(h *harness) { h.setQuota("security_group_rule", 9) },
		"PolicyFailed: .*503": func(h *harness) {
			h.Neutron.Inject(neutronfake.OpCreateSecurityGroupRule, neutronfake.Always, neutronfake.Fault{Status: 503})
		},
		"PolicyFailed: .*502": func(h *harness) {
			h.Neutron.Inject(neutronfake.OpListSecurityGroups, neutronfake.Always, neutronfake.Fault{Status: 502})
		},
	} {
		policyScenario(t, func(t *testing.T, h *harness) {
			running, other := h.await(h.pod("db-0", labelled("app", "db"))), h.app("other")
			sabotage(h)
			h.policy("db", admit("web"))
			db, web := h.pod("db-1", labelled("app", "db")), h.pod("web", labelled("app", "web"))
			assert.NotNil(t, h.interfaces(web), reason)
			rig.Pass(2 * time.Minute)
			assert.Nil(t, h.interfaces(db), reason)
			assert.False(t, h.Reaches(other, running, 80), reason)
			assert.Regexp(t, "(?m)^"+reason+".*New pods that it selects wait", h.Events.String())
			assert.Regexp(t, "(?m)^"+strings.Replace(reason, ".*", "eth0: .*", 1), h.Events.String())

			h.Neutron.ClearFaults()
			h.setQuota("security_group", -1)
			h.setQuota("security_group_rule", -1)
			rig.Pass(time.Minute)
			assert.True(t, h.Reaches(h.port(web).ID, h.port(db).ID, 80), reason)
			assert.True(t, h.Reaches(h.port(web).ID, running, 80), reason)
			assert.False(t, h.Reaches(other, h.port(db).ID, 80), reason)
		})
	}
}

func TestAFullQuotaKeepsWhatIsStillAllowedAndNoMore(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		h.policy("db", admit("web"))
		db, web := h.app("db"), h.app("web")
		h.setQuota("security_group", len(h.Groups()))
		h.policy("db", strings.Replace(admit("web"), "{port: 80}", "{port: 80}, {port: 81}", 1))
		rig.Pass(time.Minute)
		assert.True(t, h.Reaches(web, db, 80))

		h.policy("db", strings.Replace(admit("web"), "80", "82", 1))
		rig.Pass(10 * time.Second)
		assert.False(t, h.Reaches(web, db, 80))
		rig.Pass(time.Minute)
		assert.True(t, h.Reaches(web, db, 82), "the old group makes room")
	})
}

func TestAPolicyPastTheLimitIsRefusedClosed(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		h.Admit(h.Group, nil)
		db, web := h.app("db"), h.app("web")
		var ports strings.Builder
		for port := 70; port < 90; port++ {
			fmt.Fprintf(&ports, "{port: %d},", port)
		}
		h.policy("db", `{podSelector: {matchLabels: {app: db}}, ingress: [{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [192.0.2.1/32]}}], ports: [`+ports.String()+`]}]}`)
		late := h.pod("db-1", labelled("app", "db"))
		rig.Pass(time.Second)
		assert.False(t, h.Reaches(web, db, 80))
		assert.True(t, h.Reaches(db, web, 80))
		assert.Nil(t, h.interfaces(late))
		assert.Regexp(t, "PolicyRefused: .*NetworkPolicy db .*more than 500", h.Events.String())
	})
}

func TestGroupsAreFoundAfterLostReplies(t *testing.T) {
	for _, op := range []neutronfake.Op{neutronfake.OpCreateSecurityGroup, neutronfake.OpCreateSecurityGroupRule, neutronfake.OpDeleteSecurityGroupRule} {
		for _, effect := range []neutronfake.Effect{neutronfake.Applied, neutronfake.AppliedLate} {
			policyScenario(t, func(t *testing.T, h *harness) {
				h.Neutron.Inject(op, 5, neutronfake.Fault{Effect: effect, Reply: neutronfake.DropConnection, Delay: 5 * time.Second})
				h.policy("db", admit("web"))
				db, web, other := h.app("db"), h.app("web"), h.app("other")
				rig.Pass(settle)
				assert.True(t, h.Reaches(web, db, 80), op)
				assert.False(t, h.Reaches(other, db, 80), op)
				assert.Len(t, h.made(""), 4, op)
			})
		}
	}
}

func TestOutsideEditsAreRepaired(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		h.policy("db", admit("web"))
		db, web, other := h.app("db"), h.app("web"), h.app("other")
		for _, g := range h.made("allow") {
			h.Write("DELETE", "security-group-rules/"+g.Rules[0].ID, "", nil)
			h.Write("PUT", "security-groups/"+g.ID, "security_group", fields{"description": "mine"})
		}
		peers := h.made("peers")[0]
		h.Admit(peers.ID, nil)
		h.Write("PUT", "security-groups/"+peers.ID, "security_group", fields{"name": "mine"})
		rig.Pass(time.Minute)
		assert.True(t, h.Reaches(web, db, 80))
		assert.True(t, h.Reaches(db, other, 80))
		assert.Equal(t, []rig.Group{peers}, h.made("peers"))
		for _, g := range h.made("") {
			assert.Equal(t, "portpool-policy/v1 id=test", g.Description)
		}

		h.policy("idle", `{podSelector: {matchLabels: {app: none}}, ingress: [{from: [{podSelector: {matchLabels: {app: nobody}}}]}]}`)
		rig.Pass(time.Second)
		for _, g := range h.made("peers") {
			if g.ID != peers.ID {
				h.Write("DELETE", "security-groups/"+g.ID, "", nil)
			}
		}
		rig.Pass(time.Minute)
		assert.True(t, h.Reaches(h.app("nobody"), h.app("none"), 80))
	})
}

func TestAnswersThatShowNothingChangeNothing(t *testing.T) {
	for _, restart := range []bool{false, true} {
		policyScenario(t, func(t *testing.T, h *harness) {
			h.policy("db", admit("web"))
			db, web := h.app("db"), h.app("web")
			rig.Pass(time.Second)
			h.Neutron.ResetCalls()
			blind := time.Now().Add(time.Hour)
			h.Neutron.SetFaultFunc(func(call neutronfake.Call) *neutronfake.Fault {
				if call.Op == neutronfake.OpListSecurityGroups && time.Until(blind) > time.Minute {
					blind = time.Now().Add(moment)
					h.Neutron.Configure(neutronfake.WithLostRoles(neutronfake.RoleAdmin, neutronfake.RoleManager, neutronfake.RoleMember, neutronfake.RoleReader))
					time.AfterFunc(moment, func() { h.Neutron.Configure(neutronfake.WithLostRoles()) })
				}
				return nil
			})
			if restart {
				h.restart()
			}
			rig.Pass(settle)
			assert.True(t, blind.Before(time.Now()))
			assert.Zero(t, h.groupWrites()+h.Neutron.CallCount(neutronfake.OpUpdatePort), "restart: %t", restart)
			assert.True(t, h.Reaches(web, db, 80))
		})
	}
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

func TestMetricsShowWhatIsNeededAndWhatIsLeft(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		h.setQuota("security_group", len(h.Groups())+3)
		h.policy("db", admit("web"))
		h.policy("same", admit("web"))
		rig.Pass(time.Minute)
		registry := prometheus.NewPedanticRegistry()
		require.NoError(t, registry.Register(h.enforcer))
		families, err := registry.Gather()
		require.NoError(t, err)
		got := map[string]float64{}
		for _, family := range families {
			got[family.GetName()] = family.GetMetric()[0].GetGauge().GetValue() // of groups, which sort before rules
		}
		assert.Equal(t, map[string]float64{
			"portpool_policy_quota_needed": 4, "portpool_policy_quota_missing": 1, "portpool_policy_quota_left": 0, "portpool_policies_failing": 2,
		}, got)
	})
}

func TestAPodThatGroupsCannotIsolateDoesNotStart(t *testing.T) {
	for cause, prepare := range map[string]func(*harness){
		"stateless": func(h *harness) {
			h.Write("PUT", "security-groups/"+h.Group, "security_group", fields{"stateful": false})
		},
		"macvlan": func(h *harness) {
			vm := h.Neutron.AddPort(neutronfake.PortOpts{NetworkID: h.Network.ID, DeviceOwner: "compute:nova", DeviceID: "vm"})
			require.NoError(t, h.API.Delete(h.t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}}))
			h.Create(&corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: "node-1", Labels: map[string]string{plan.PodVIF: "nested-macvlan"}},
				Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: vm.FixedIPs[0].Address.String()}}},
			})
			h.Planner.Conf.Pooled[kuryrconf.NestedMacvlan] = true
			h.restart()
		},
	} {
		policyScenario(t, func(t *testing.T, h *harness) {
			prepare(h)
			h.policy("db", admit("web"))
			db := h.pod("db", labelled("app", "db"))
			h.app("web")
			rig.Pass(time.Minute)
			assert.Nil(t, h.interfaces(db))
			assert.Regexp(t, "PolicyFailed: eth0: .*"+cause, h.Events.String())
			assert.Regexp(t, "PolicyFailed: .*"+cause+".*New pods that it selects wait", h.Events.String())
		})
	}
}

func TestIsolationWaitsForAPeerThroughAnOutageButNotForABrokenPort(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		db, web, other := h.app("db"), h.app("web"), h.app("other")
		var outage atomic.Bool
		h.Neutron.SetFaultFunc(func(call neutronfake.Call) *neutronfake.Fault {
			if call.Op == neutronfake.OpUpdatePort && call.ID == web || outage.Load() && call.Op == neutronfake.OpListSecurityGroups {
				return &neutronfake.Fault{Status: 503}
			}
			return nil
		})
		h.policy("db", admit("web"))
		rig.Pass(time.Second)
		outage.Store(true)
		rig.Pass(settle)
		assert.True(t, h.Reaches(web, db, 80))

		outage.Store(false)
		rig.Pass(2 * time.Minute)
		assert.False(t, h.Reaches(other, db, 80))
	})
}

// With the sizes that the controller is installed with.
func TestAReplacementPodCostsNoWriteWhereItsWorkloadHasRunLatelyAndOneElsewhere(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		sizes := pool.DefaultConfig("test")
		sizes.Min, sizes.FollowDemand, sizes.Logger = 0, true, h.Planner.Conf.Pool.Logger
		h.Planner.Conf.Pool = sizes
		h.policy("db", admit("web"))
		h.policy("deny", denyIngress)
		h.restart()
		for _, name := range []string{"here", "elsewhere"} {
			_, vm := h.VMNode(name)
			_, err := (&nodes.Reconciler{Pool: h.Pool, Planner: h.Planner, Prewarm: 5}).Reconcile(t.Context(), vm.IP.String())
			require.NoError(t, err)
		}
		rig.Pass(time.Minute)
		started := 0
		start := func(node string) (_ *corev1.Pod, writes []neutronfake.Op) {
			h.Neutron.ResetCalls()
			started++
			before := h.Neutron.Ports()
			pod := h.pod(fmt.Sprint("db-", started), labelled("app", "db"), func(pod *corev1.Pod) { pod.Spec.NodeName = node })
			port := h.port(pod).ID
			assert.True(t, slices.ContainsFunc(before, func(p neutronfake.Port) bool { return p.ID == port }), "pod %d waited for a create", started)
			for _, call := range h.Neutron.Calls() {
				if call.Method != http.MethodGet && (call.ID == port || strings.Contains(call.Path, "security-group")) {
					writes = append(writes, call.Op)
				}
			}
			return pod, writes
		}

		pod, writes := start("here")
		assert.Equal(t, []neutronfake.Op{neutronfake.OpUpdatePort}, writes)
		free := 0
		for range 20 { // a rollout starts a pod before it stops one
			rig.Pass(time.Minute)
			next, writes := start("here")
			h.delete(pod)
			if pod = next; len(writes) == 0 {
				free++
			}
			assert.LessOrEqual(t, len(writes), 1)
		}
		assert.GreaterOrEqual(t, free, 19, "all but the first find the port of an earlier pod")
		_, writes = start("elsewhere")
		assert.Equal(t, []neutronfake.Op{neutronfake.OpUpdatePort}, writes)
	})
}

func TestAChangeForManyPodsHoldsUpNoNewOne(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		h.Neutron.Configure(neutronfake.WithAutoPlug())
		for i := range 20 {
			h.pod(fmt.Sprint("db-", i), labelled("app", "db"))
		}
		rig.Pass(settle)
		spec := h.Planner.Conf.Spec
		spec.Host = "node-1"
		require.NoError(t, h.Pool.Prewarm(t.Context(), spec, 1))
		h.Neutron.Inject(neutronfake.OpUpdatePort, neutronfake.Always, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: 5 * time.Second})
		h.policy("db", admit("web"))
		rig.Pass(time.Second)
		other := h.pod("other")
		rig.Pass(5 * time.Second) // the one worker would need 40 for the change
		assert.NotNil(t, h.interfaces(other))
	})
}
