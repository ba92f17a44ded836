package pods

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/neutronfake"
)

// between is a policy that lets the pods of one app reach port 80 of another.
func between(client, server string) string {
	return strings.Replace(admit(client), "app: db", "app: "+server, 1)
}

func TestTheDefaultQuotaServesSomePoliciesWholeAtAnUpgrade(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		h.policiesOff = true
		h.restart()
		var clients, servers []string
		for i := range 10 {
			client, server := fmt.Sprint("web-", i), fmt.Sprint("db-", i)
			clients, servers = append(clients, h.app(client)), append(servers, h.app(server))
			h.policy(server, between(client, server))
		}
		h.setQuota("security_group", 10)
		room := 10 - len(h.Groups()) - 2 // the egress and the stand-in are shared

		stop := h.always("the servers keep their egress", func() bool { return h.Reaches(servers[0], clients[1], 80) })
		h.policiesOff = false
		h.restart()
		rig.Pass(10 * time.Second)
		stop()
		served := 0
		for i, server := range servers {
			assert.False(t, h.Reaches(clients[(i+1)%10], server, 80))
			if h.Reaches(clients[i], server, 80) {
				served++
			}
		}
		assert.GreaterOrEqual(t, served, room/2-1, "the last few creates race each other")
	})
}

func TestPoliciesWithoutPodsGiveUpTheirGroupsBeforeARunningPodIsCut(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		db, web, other := h.app("db"), h.app("web"), h.app("other")
		h.policy("idle", between("other", "nobody"))
		rig.Pass(time.Minute)
		h.setQuota("security_group", len(h.Groups()))
		h.Neutron.Inject(neutronfake.OpDeleteSecurityGroup, neutronfake.Always, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: 5 * time.Second})

		stop := h.always("what both allow passes", func() bool { return h.Reaches(web, db, 80) })
		h.policy("db", admit("web"))
		rig.Pass(25 * time.Second)
		stop()
		assert.False(t, h.Reaches(other, db, 80))
	})
}

func TestChangesTakeTurnsWithTheLastRoom(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		web, servers := h.app("web"), map[string]string{}
		allow := func(from int) {
			for i, server := range []string{"a", "b", "c"} {
				h.policy(server, strings.Replace(between("web", server), "{port: 80}", fmt.Sprintf("{port: 80}, {port: %d}", from+i), 1))
			}
		}
		allow(100)
		for _, name := range []string{"a", "b", "c"} {
			servers[name] = h.app(name)
		}
		h.setQuota("security_group", len(h.Groups())+1)
		h.Neutron.Inject(neutronfake.OpDeleteSecurityGroup, neutronfake.Always, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: 5 * time.Second})

		stop := h.always("what both allow passes", func() bool {
			return h.Reaches(web, servers["a"], 80) && h.Reaches(web, servers["b"], 80) && h.Reaches(web, servers["c"], 80)
		})
		allow(200)
		rig.Pass(25 * time.Second)
		stop()
		assert.True(t, h.Reaches(web, servers["a"], 200) && h.Reaches(web, servers["b"], 201) && h.Reaches(web, servers["c"], 202))
	})
}

func TestARunningPodGetsThePartOfAPolicyThatCanBeMade(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		h.policy("db", admit("web"))
		db, web, other, stranger := h.app("db"), h.app("web"), h.app("other"), h.app("stranger")
		h.Neutron.SetFaultFunc(func(call neutronfake.Call) *neutronfake.Fault {
			if call.Op == neutronfake.OpCreateSecurityGroup && strings.Contains(call.Body, "-peers-") {
				return &neutronfake.Fault{Status: 403}
			}
			return nil
		})
		stop := h.always("the client alone reaches the server", func() bool { return h.Reaches(web, db, 80) && !h.Reaches(stranger, db, 80) })
		h.policy("db", `{podSelector: {matchLabels: {app: db}}, ingress: [{from: [{podSelector: {matchLabels: {app: web}}}, {podSelector: {matchLabels: {app: other}}}], ports: [{port: 80, endPort: 82}]}]}`)
		rig.Pass(5 * time.Second)
		assert.True(t, h.Reaches(web, db, 82))
		assert.Contains(t, h.Events.String(), "PolicyFailed: its NetworkPolicies cannot be applied")

		h.Neutron.SetFaultFunc(nil)
		rig.Pass(10 * time.Second)
		stop()
		assert.True(t, h.Reaches(other, db, 82))
	})
}

func TestAPodThatOnlyGainsRulesWaitsForNoPeer(t *testing.T) {
	policyScenario(t, func(t *testing.T, h *harness) {
		h.policy("deny", `{podSelector: {matchLabels: {app: db}}}`)
		db, web, slow := h.app("db"), h.app("web"), h.await(h.pod("slow", labelled("app", "web")))
		h.Neutron.SetFaultFunc(func(call neutronfake.Call) *neutronfake.Fault {
			if call.Op == neutronfake.OpUpdatePort && call.ID == slow {
				return &neutronfake.Fault{Effect: neutronfake.AppliedLate, Delay: 20 * time.Second, Status: 503}
			}
			return nil
		})
		h.policy("db", admit("web"))
		rig.Pass(10 * time.Second)
		assert.True(t, h.Reaches(web, db, 80))
	})
}
