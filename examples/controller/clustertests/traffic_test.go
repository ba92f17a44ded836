//go:build live

package clustertests

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// BenchmarkTraffic compares throughput and new connections a second with those of the second release,
// which had no links. node-1 runs that release's agent and plugin, and node-2 ours. On each, a client calls
// a server on the same node, directly and through a Service. The nodes take turns, and an iteration
// is one turn of each. It reports the medians, and the median of the iterations' ratios.
//
//	go test -tags live -run '^$' -bench Traffic -benchtime 9x -timeout 1h ./clustertests
func BenchmarkTraffic(b *testing.B) {
	c := deployed(b)
	c.downgradeAgent("node-1")
	n := c.namespace()
	clients, targets := map[string]*corev1.Pod{}, map[string]map[string]string{"direct": {}, "service": {}}
	for _, node := range nodes {
		// A server for each way. Thousands of calls by both ways to one would reuse ports as it sees them, and the
		// lab's userspace switch hangs such a call; see the limits in docs/network.md.
		server, direct := n.start("server-"+node, node, "serve"), n.start("direct-"+node, node, "serve")
		service := &corev1.Service{ObjectMeta: n.meta(node), Spec: corev1.ServiceSpec{
			Selector: server.Labels, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt(8080)}},
		}}
		n.create(service)
		clients[node] = n.start("client-"+node, node, "serve")
		targets["direct"][node], targets["service"][node] = "http://"+direct.Status.PodIP+":8080", "http://"+service.Spec.ClusterIP
		seenAsItself := c.awaitAnswer(clients[node], targets["service"][node]+"/from") == clients[node].Status.PodIP
		require.Equal(b, node == "node-2", seenAsItself, "which release runs on "+node)
	}
	for _, way := range []string{"direct", "service"} {
		for _, load := range []struct{ name, verb, path string }{{"bytes", "pull", "/bulk"}, {"connections", "dial", "/from"}} {
			b.Run(way+"/"+load.name, func(b *testing.B) {
				rates, turns := map[string][]float64{}, slices.Clone(nodes)
				var ratios []float64
				for b.Loop() {
					for _, node := range turns {
						rates[node] = append(rates[node], c.measure(clients[node], load.verb, targets[way][node]+load.path))
					}
					slices.Reverse(turns)
					ratios = append(ratios, rates["node-2"][len(ratios)]/rates["node-1"][len(ratios)])
				}
				b.Logf("ratios %.2f", ratios)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(median(rates["node-1"]), "before/s")
				b.ReportMetric(median(rates["node-2"]), "now/s")
				b.ReportMetric(median(ratios), "ratio")
			})
		}
	}
}

// downgradeAgent lasts until the test ends. The restart clears what our agent has made.
func (c *cluster) downgradeAgent(node string) {
	image, _ := c.buildRelease(secondRelease)
	strategy := func(kind string) {
		c.kubectl(system, "patch", agents, "--patch", `{"spec": {"updateStrategy": {"type": "`+kind+`"}}}`)
	}
	strategy("OnDelete")
	c.t.Cleanup(func() {
		strategy("RollingUpdate")
		c.deploy()
	})
	c.kubectl(system, "set", "image", agents, "agent="+image)
	agent := []string{system, "--selector=app.kubernetes.io/name=portpool-node", "--field-selector=spec.nodeName=" + node}
	c.kubectl(append(agent, "delete", "pods")...)
	c.await("the old agent has installed itself", func() bool {
		return !strings.Contains(c.on(node, "cat /etc/cni/net.d/10-portpool.conflist"), "portmap")
	})
	c.lab("reboot", node)
}
