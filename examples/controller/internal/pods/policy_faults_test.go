package pods

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portpool/portpool/drivers/kuryrconf"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/neutronfake"
)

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

func TestClientsThatComeAndGoButCannotJoinKeepNoServerOpen(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		h.Planner.Conf.Spec.SecurityGroupIDs = nil
		h.Write("PUT", "networks/"+h.Network.ID, "network", fields{"port_security_enabled": false})
		db, stranger := h.app("db"), h.app("other")
		h.app("web")
		require.True(t, h.Reaches(stranger, db, 80))
		h.Neutron.SetFaultFunc(func(call neutronfake.Call) *neutronfake.Fault {
			if call.Op == neutronfake.OpCreateSecurityGroupRule {
				return &neutronfake.Fault{Status: http.StatusForbidden}
			}
			return nil
		})

		h.policy("db", admit("web"))
		for i := range 7 {
			client := h.pod(fmt.Sprint("web-", i), labelled("app", "web"))
			rig.Pass(2 * time.Second)
			h.run(client)
			rig.Pass(4 * time.Second)
			h.delete(client)
			rig.Pass(4 * time.Second)
		}

		assert.False(t, h.Reaches(stranger, db, 80))
	})
}
