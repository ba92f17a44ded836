//go:build live

package livetests

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/portpool/portpool/examples/controller/labtest"
	"github.com/portpool/portpool/pool/pooladmin"
)

func TestLiveStandbyTakesOverFromALeaderKilledInABurst(t *testing.T) {
	k := labtest.New(t)
	network, vm := k.Network("10.75.0.0/24"), k.VM(k.Host(1))
	nodes := []*corev1.Node{k.Node(k.Host(0)), k.VMNode("vm-1", vm.IP)}
	namespace := k.Namespace()
	flags := []string{"--subnets", network.SubnetIDs[0], "--pool-min=0", "--pool-batch=2", "--cool-down=0"}
	leader := k.StartController(flags...)
	standby := k.Launch(flags...)
	standby.AwaitState("standby")
	code, _ := standby.Probe("/leader")
	assert.Equal(t, http.StatusServiceUnavailable, code)

	pods := make([]*corev1.Pod, 14)
	for i := range pods {
		pods[i] = k.Pod(namespace, nodes[i%2].Name)
	}
	recorded := func() map[*corev1.Pod]string {
		ports := map[*corev1.Pod]string{}
		for _, pod := range pods {
			if record := k.Record(pod); record != nil {
				ports[pod] = record.Spec.Interfaces[0].PortID
			}
		}
		return ports
	}
	k.Await("the burst is under way", func() bool {
		return len(recorded()) > 0 && slices.ContainsFunc(status(t, leader).Pools, func(p pooladmin.Pool) bool { return p.Ports.Creating > 0 })
	})
	leader.Kill()
	before := recorded()
	require.Less(t, len(before), len(pods), "the burst was over before the kill")

	standby.AwaitState("leading")
	held := portsOf(k, pods...)
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(held))), len(pods), "a port has two pods")
	assert.Subset(t, recorded(), before, "a pod's port changed")

	// The dead leader's last creates may have landed after the takeover.
	_, err := pooladmin.NewClient(standby.Socket).Reconcile(t.Context())
	require.NoError(t, err)
	idle := awaitRest(t, k, standby, len(pods))
	assert.ElementsMatch(t, append(held, idle...), idsOf(k.Ports(network.ID)), "a port leaked")
}

func TestLiveAStandbyTellsPoolctlWhoLeads(t *testing.T) {
	k := labtest.New(t)
	flags := onDemand("--subnets", k.Network("10.87.0.0/24").SubnetIDs[0])
	leader, standby := k.StartController(flags...), k.Launch(flags...)
	host, err := os.Hostname()
	require.NoError(t, err)
	k.Await("the standby names the leader", func() bool {
		_, err := pooladmin.NewClient(standby.Socket).Status(t.Context(), pooladmin.Selector{})
		return err != nil && strings.Contains(err.Error(), "ask the one on "+host)
	})
	leader.Stop()
	standby.AwaitState("leading")
	assert.Empty(t, status(t, standby).Leases)
}
