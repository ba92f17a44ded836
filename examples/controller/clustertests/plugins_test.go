//go:build live

package clustertests

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

// The pod's own server stands in for the sidecar, so a call that it takes by mistake has the wrong answer.
func TestLiveKubeletAPodThatRedirectsItsOwnTrafficReachesServices(t *testing.T) {
	n := deployed(t).namespace()
	n.web("node-1", 1)
	server, meshed := &n.pods("web")[0], n.start("meshed", "node-2", "serve")
	n.inPod(meshed, `iptables -t nat -A PREROUTING -p tcp -j REDIRECT --to-ports 8080
		iptables -t nat -A OUTPUT -p tcp --dport 81 -j REDIRECT --to-ports 8080`)

	assert.Equal(t, server.Name, n.awaitAnswer(meshed, "http://web"))
	assert.Equal(t, "ok", n.awaitAnswer(meshed, apiServer))
	assert.Equal(t, meshed.Name, n.awaitAnswer(meshed, "http://web:81"), "its outbound redirect works")
	assert.Equal(t, meshed.Name, n.awaitAnswer(server, "http://"+meshed.Status.PodIP+":81"), "and its inbound one")
	assert.Equal(t, meshed.Name, n.on("node-2", "curl -sS -m 30 http://"+meshed.Status.PodIP+":81"), "also for a probe")
}

// measure runs one of the workload's measurements in a pod.
func (c *cluster) measure(client *corev1.Pod, what, target string) float64 {
	c.t.Helper()
	value, err := strconv.ParseFloat(c.kubectl("--namespace", client.Namespace, "exec", client.Name, "--", workloadProgram, what, target), 64)
	require.NoError(c.t, err)
	return value
}

func TestLiveKubeletABandwidthLimitHolds(t *testing.T) {
	const limit = 8e6 / 8
	n := deployed(t).namespace()
	n.web("node-1", 1)
	free := n.start("free", "node-1", "serve")
	limited := &corev1.Pod{ObjectMeta: n.meta("limited"), Spec: podSpec("node-1", "serve")}
	limited.Annotations = map[string]string{"kubernetes.io/ingress-bandwidth": "8M"}
	n.launch(limited)
	n.awaitAnswer(limited, "http://web")

	require.Greater(t, n.measure(free, "pull", "http://web/bulk"), 3*limit, "the lab is too slow to tell")
	// containerd allows a first burst of hundreds of megabytes.
	n.await("the limit holds", func() bool { return n.measure(limited, "pull", "http://web/bulk") < 1.2*limit })
	assert.Less(t, n.measure(limited, "pull", "http://web/bulk"), 1.2*limit)
}

func TestLiveKubeletTheAgentRefusesIPVS(t *testing.T) {
	c := deployed(t)
	c.on("node-2", "ip link add kube-ipvs0 type bridge")
	agent := []string{system, "--selector=app.kubernetes.io/name=portpool-node"}
	t.Cleanup(func() {
		c.on("node-2", "ip link del kube-ipvs0")
		c.kubectl(append(agent, "delete", "pods")...)
		c.awaitRollout(system, agents)
	})
	c.kubectl(append(agent, "delete", "pods", "--field-selector=spec.nodeName=node-2")...)
	c.await("the agent says why it does not start", func() bool {
		log, _ := c.tryLab(append([]string{"kubectl", "logs", "--ignore-errors"}, agent...)...)
		return strings.Contains(log, "IPVS mode is not supported")
	})
}
