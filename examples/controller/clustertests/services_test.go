//go:build live

package clustertests

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/portpool/portpool/internal/livetest"
)

const apiServer = "https://kubernetes.default.svc/readyz"

func TestLiveKubeletPodsReachServicesAndTheNodeReachesPods(t *testing.T) {
	n := deployed(t).namespace()
	n.web("node-1", 1)
	server := &n.pods("web")[0]
	far, near := n.start("far", "node-2", "serve"), n.start("near", "node-1", "serve")

	for _, from := range []*corev1.Pod{far, near, server} {
		assert.Equal(t, server.Name, n.awaitAnswer(from, "http://web"))
		assert.Equal(t, server.Name, n.awaitAnswer(from, "udp://web:80"))
		assert.Equal(t, "ok", n.awaitAnswer(from, apiServer))
	}
	service := &corev1.Service{ObjectMeta: n.meta("web")}
	require.True(t, n.exists(service))
	assert.Equal(t, server.Name, n.on("node-2", "curl -sS -m 30 http://"+service.Spec.ClusterIP))
	nodePort := fmt.Sprintf("http://%s:%d", far.Status.HostIP, service.Spec.Ports[0].NodePort)
	assert.Equal(t, server.Name, n.on("node-1", "curl -sS -m 30 "+nodePort), "through the node without a replica")
	assert.Equal(t, server.Name, n.must(n.run("curl", "-sS", "-m", "30", "--noproxy", "*", n.portForward("service/web"))))
}

// portForward returns a loopback URL that leads to port 80 of a target.
func (n namespace) portForward(target string) string {
	forward := exec.CommandContext(n.t.Context(), os.Getenv("LAB_SCRIPT"), "kubectl", n.flag, "port-forward", "--address=127.0.0.1", target, ":80")
	output, err := forward.StdoutPipe()
	require.NoError(n.t, err)
	require.NoError(n.t, forward.Start())
	n.t.Cleanup(func() { _ = forward.Wait() })
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(n.t, err)
	return "http://" + regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(line)
}

func TestLiveKubeletServicesSpanNamespacesWithTheirOwnSubnets(t *testing.T) {
	c := newCluster(t)
	c.lab("undeploy")
	subnets := c.Add("subnetpools", "subnetpool", livetest.Fields{"name": c.Name, "prefixes": []string{"10.80.0.0/16"}, "default_prefixlen": 26})
	router := c.Add("routers", "router", livetest.Fields{"name": c.Name})
	c.undeployAtEnd()
	c.deploy("SUBNETS=", "--project="+c.ProjectID, "--namespace-subnet-pool="+subnets, "--namespace-router="+router,
		"--namespace-selector=kubernetes.io/metadata.name notin (default, kube-public, kube-node-lease, portpool-system)")

	shop, office := c.namespace(), c.namespace()
	shop.web("node-1", 1)
	server, client := &shop.pods("web")[0], office.start("client", "node-2", "serve")
	assert.NotEqual(t, c.Port(c.portOf(server)).NetworkID, c.Port(c.portOf(client)).NetworkID)
	for _, target := range []string{"http://web." + shop.name, "udp://web." + shop.name + ":80", "http://" + server.Status.PodIP + ":8080"} {
		assert.Equal(t, server.Name, c.awaitAnswer(client, target))
	}
	assert.Equal(t, "ok", c.awaitAnswer(client, apiServer))

	assert.Equal(t, server.Name, c.on("node-2", "curl -sS -m 30 http://"+server.Status.PodIP+":8080"), "through the router")
	assert.NotEmpty(t, c.awaitAnswer(client, "http://"+ipv4.nodes[0]+":10256/healthz"))

	network := c.Port(c.portOf(server)).NetworkID
	shop.delete()
	c.await("the namespace's network is gone, with the nodes' ports", func() bool {
		var reply struct{ Networks []struct{} }
		c.Get("networks?id="+network, &reply)
		return len(reply.Networks) == 0
	})
	for node, others := range map[string]int{"node-1": 0, "node-2": 1} {
		if strings.Contains(c.kubectl("--namespace=kube-system", "get", "pods", "--output=wide"), node) {
			others++
		}
		assert.Len(t, c.gateways(node), others, "only where it has pods")
		assert.Equal(t, strconv.Itoa(others), c.on(node, "ls /sys/class/net | grep -c ^ppgw || true"))
	}

	office.delete()
	c.lab("undeploy")
	var left struct{ Subnets []struct{ CIDR string } }
	c.Get("subnets?subnetpool_id="+subnets, &left)
	assert.Empty(t, left.Subnets, "an uninstall removes kube-system's network")
}

// The rules are those of docs/install.md.
func TestLiveKubeletTheDocumentedGroupRulesAreEnoughAndNeeded(t *testing.T) {
	c := newCluster(t)
	c.lab("undeploy")
	podGroup, nodeGroup := c.ClosedGroup(), c.ClosedGroup()
	allow := func(to, from string) string {
		return c.Add("security-group-rules", "security_group_rule", livetest.Fields{"security_group_id": to, "direction": "ingress", "remote_group_id": from})
	}
	rules := []string{allow(podGroup, nodeGroup), allow(nodeGroup, podGroup), allow(podGroup, podGroup)}
	c.undeployAtEnd()
	c.deploy("--project="+c.ProjectID, "SECURITY_GROUPS="+podGroup, "--node-security-groups="+nodeGroup)

	n := c.namespace()
	n.web("node-1", 1)
	server, client := &n.pods("web")[0], n.start("client", "node-2", "serve")
	direct := "http://" + server.Status.PodIP + ":8080"
	assert.Equal(t, server.Name, c.awaitAnswer(client, "http://web"))
	assert.Equal(t, "ok", c.awaitAnswer(client, apiServer))
	c.awaitFromOutside(direct, server.Name)

	c.Delete("security-group-rules/" + rules[1])
	c.await("pods lose the API server", func() bool { _, err := c.get(client, apiServer); return err != nil })
	c.Delete("security-group-rules/" + rules[0])
	c.await("the API server loses pods", func() bool { _, err := c.fromOutside(direct); return err != nil })
	c.Delete("security-group-rules/" + rules[2])
	c.await("pods lose each other", func() bool { _, err := c.get(client, direct); return err != nil })
	assert.Equal(t, server.Name, c.on("node-1", "curl -sS -m 30 "+direct), "probes need no rule")
}

// An idle port would take the lost one's place before the node had anything to report.
func TestLiveKubeletANodesLostPortIsReplaced(t *testing.T) {
	n := deployed(t, "--no-pool").namespace()
	n.web("node-1", 1)
	client, calls := n.start("client", "node-2", "serve"), n.caller("calls", "node-2", "udp://web:80")
	lost := n.gateways("node-2")[0].PortID
	assert.Contains(t, n.Port(lost).Name, "portpool node node-2")
	assert.Equal(t, "portpool", n.Port(n.portOf(client)).Name)
	changes, err := n.api.Watch(n.ctx, &corev1.NodeList{})
	require.NoError(t, err)
	defer changes.Stop()

	n.Delete("ports/" + lost)
	began, deadline := time.Now(), time.After(patience)
	for said := false; !said; {
		select {
		case change := <-changes.ResultChan():
			said = slices.ContainsFunc(change.Object.(*corev1.Node).Status.Conditions, func(c corev1.NodeCondition) bool { return c.Reason == "GatewayLost" })
		case <-deadline:
			require.FailNow(t, "the node's condition never says so")
		}
	}
	n.kubectl("wait", "node/node-2", "--for=condition=NetworkUnavailable=false", "--timeout", patience.String())
	t.Logf("replaced after %.1f s", time.Since(began).Seconds())
	assert.NotEqual(t, lost, n.gateways("node-2")[0].PortID)
	assert.Equal(t, "ok", n.awaitAnswer(client, apiServer))
	assert.Contains(t, n.kubectl("get", "events", "--field-selector=reason=GatewayLost"), lost)
	calls.lostNothing("the loss of its node's port")
}
