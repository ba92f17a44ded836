package pods

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/portpool/portpool/examples/controller/internal/nodes"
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
