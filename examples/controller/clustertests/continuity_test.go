//go:build live

package clustertests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

func TestLiveKubeletAClientLosesNoRequest(t *testing.T) {
	n := deployed(t).namespace()
	n.web("node-1", 2)
	callers := []*caller{n.caller("tcp", "node-2", "http://web"), n.caller("udp", "node-2", "udp://web:80")}
	through := func(change string, do func()) {
		do()
		for _, c := range callers {
			c.lostNothing(change)
		}
	}

	through("a rolling update", func() {
		n.kubectl(n.flag, "rollout", "restart", "deployment/web")
		n.awaitRollout(n.flag, "deployment/web")
		n.await("the old replicas have stopped", func() bool { return len(n.pods("web")) == 2 })
	})
	through("a change of leader", func() {
		old := n.awaitLeader()
		n.kubectl(system, "delete", old)
		assert.NotEqual(t, old, n.awaitLeader())
		n.start("after-failover", "node-1", "serve")
	})
	through("an upgrade of the DaemonSet", func() {
		n.upgradeAgents()
		assert.NotEmpty(t, n.awaitAnswer(n.start("after-upgrade", "node-2", "serve"), "http://web"))
	})
	through("the loss of all podports", func() {
		before := n.portsByPod()
		n.kubectl(system, "scale", controllers, "--replicas=0")
		n.await("no controller runs", func() bool { return n.controllerOn("node-1")+n.controllerOn("node-2") == "" })
		n.kubectl("delete", "podports", "--all")
		n.kubectl(system, "scale", controllers, "--replicas=2")
		n.awaitLeader()
		n.await("the records are back", func() bool { return len(n.portsByPod()) == len(before) })
		assert.Equal(t, before, n.portsByPod())
		for _, node := range nodes {
			port := n.portOf(n.start("new-on-"+node, node, "serve"))
			for pod, taken := range before {
				assert.NotEqual(t, taken, port, "the port of %s", pod)
			}
		}
	})
}

// portsByPod has the main port of each pod of the namespace that has a record.
func (n namespace) portsByPod() map[string]string {
	ports := map[string]string{}
	for line := range strings.Lines(n.kubectl("get", "podports", "--field-selector=spec.pod.namespace="+n.name,
		`--output=jsonpath={range .items[*]}{.spec.pod.name} {.spec.interfaces[0].portID}{"\n"}{end}`)) {
		pod, port, _ := strings.Cut(strings.TrimSpace(line), " ")
		ports[pod] = port
	}
	return ports
}

// upgradeAgents rolls out a plugin that differs from the installed one by a byte at its end.
func (c *cluster) upgradeAgents() {
	dir := c.t.TempDir()
	sum := c.on("node-1", "cd "+dir+`; cp /opt/cni/bin/portpool .; cp /opt/cni/bin/portpool-portmap portmap
		cp /opt/cni/bin/portpool-bandwidth bandwidth; echo >>portpool; sha256sum <portpool`)
	c.lab("image", "localhost/portpool-next:lab", dir+"/portpool", dir+"/portmap", dir+"/bandwidth")
	c.kubectl(system, "set", "image", agents, "agent=localhost/portpool-next:lab")
	c.awaitRollout(system, agents)
	for _, node := range nodes {
		assert.Equal(c.t, sum, c.on(node, "sha256sum </opt/cni/bin/portpool"))
	}
}

func TestLiveKubeletANodeThatRestartsGetsItsPodsBack(t *testing.T) {
	n := deployed(t).namespace()
	n.web("node-2", 1)
	server, client := &n.pods("web")[0], n.start("client", "node-1", "serve")
	address, port, own := server.Status.PodIP, n.portOf(server), n.gateways("node-2")

	n.lab("reboot", "node-2")
	n.await("the pod is Ready again", func() bool {
		return n.exists(server) && server.Status.ContainerStatuses[0].RestartCount > 0 && ready(server)
	})
	assert.Equal(t, address, server.Status.PodIP)
	assert.Equal(t, port, n.portOf(server))
	assert.Equal(t, own, n.gateways("node-2"))
	assert.Equal(t, server.Name, n.awaitAnswer(client, "http://web"))
	assert.Equal(t, "ok", n.awaitAnswer(server, apiServer))
	assert.Len(t, strings.Fields(n.switchPortsOf("node-2", port)), 1, "the sandbox from before the restart is unplugged")
}

// switchPortsOf names the interfaces of a node's switch that claim a Neutron port.
func (c *cluster) switchPortsOf(node, portID string) string {
	return c.on(node, "ovs-vsctl --bare --columns=name find Interface external_ids:iface-id="+portID)
}

func TestLiveKubeletDELFreesAPortWhateverACrashLeft(t *testing.T) {
	n := deployed(t).namespace()
	for name, damage := range map[string]string{"empty": "truncate -s 0", "cut": "truncate -s 40", "missing": "rm"} {
		pod := n.start(name, "node-1", "serve")
		port := n.portOf(pod)
		file := n.on("node-1", "grep -l "+port+" /var/lib/cni/portpool/pods/*.json")
		n.on("node-1", damage+" "+file)

		require.NoError(t, n.api.Delete(n.ctx, pod))
		n.await(name+" is gone, with its record", func() bool { return !n.exists(pod) && n.portOf(pod) == "" })
		assert.Empty(t, n.switchPortsOf("node-1", port), name)
		n.on("node-1", "test ! -e "+file)
		n.awaitDown(port)
	}
}

func TestLiveKubeletANodesPortGoesWithIt(t *testing.T) {
	c := deployed(t)
	port := c.gateways("node-2")[0].PortID
	node := &corev1.Node{}
	node.Name = "node-2"
	require.NoError(t, c.api.Delete(c.ctx, node))
	c.await("the port is deleted", func() bool {
		var reply struct{ Ports []struct{} }
		c.Get("ports?id="+port, &reply)
		return len(reply.Ports) == 0
	})
	assert.Empty(t, c.gateways(node.Name))

	c.lab("reboot", node.Name) // a kubelet registers only when it starts
	c.await("the node has joined again", func() bool { return len(c.gateways(node.Name)) == 1 })
	assert.Equal(t, "ok", c.awaitAnswer(c.namespace().start("client", node.Name, "serve"), apiServer))
}
