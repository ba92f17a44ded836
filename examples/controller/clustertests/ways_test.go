//go:build live

package clustertests

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/portpool/portpool/internal/livetest"
)

// family is one IP family of the lab.
type family struct {
	name corev1.IPFamily
	// nodes are the addresses of node-1 and node-2, and outside is that of a client on no node.
	nodes                           [2]string
	outside, external, loadBalancer string
}

var (
	ipv4 = family{corev1.IPv4Protocol, [2]string{"198.18.0.1", "198.18.0.2"}, "198.18.0.254", "192.0.2.10", "192.0.2.11"}
	ipv6 = family{corev1.IPv6Protocol, [2]string{"fd18::1", "fd18::2"}, "fd18::254", "2001:db8::10", "2001:db8::11"}
)

func (f family) addressOf(pod *corev1.Pod) string {
	for _, ip := range pod.Status.PodIPs {
		if netip.MustParseAddr(ip.IP).Is4() == (f == ipv4) {
			return ip.IP
		}
	}
	return ""
}

// from is the URL at which a server says who calls it.
func from(address string, port int32) string {
	return "http://" + net.JoinHostPort(address, fmt.Sprint(port)) + "/from"
}

const hostPort = 8090

// server returns a pod on node-1 that also has a hostPort.
func (n namespace) server(name string, edits ...func(*corev1.Pod)) *corev1.Pod {
	n.t.Helper()
	n.privilege(n.name)
	pod := &corev1.Pod{ObjectMeta: n.meta(name), Spec: podSpec("node-1", "serve")}
	pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 8080, HostPort: hostPort}}
	for _, edit := range edits {
		edit(pod)
	}
	return n.launch(pod)
}

// balancer puts a Service with every kind of address before a pod. Call it once for a family.
func (n namespace) balancer(server *corev1.Pod, f family) *corev1.Service {
	service := &corev1.Service{ObjectMeta: n.meta(strings.ToLower(string(f.name))), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, Selector: server.Labels, IPFamilies: []corev1.IPFamily{f.name}, ExternalIPs: []string{f.external},
		Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt(8080)}},
	}}
	n.create(service)
	service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: f.loadBalancer}}
	require.NoError(n.t, n.api.Status().Update(n.ctx, service))
	return service
}

// waysTo lists the URLs at which a pod may call a server.
func (f family) waysTo(server *corev1.Pod, service *corev1.Service) []string {
	nodePort := service.Spec.Ports[0].NodePort
	return []string{
		from(f.addressOf(server), 8080), from(service.Spec.ClusterIP, 80), from(f.external, 80), from(f.loadBalancer, 80),
		from(f.nodes[0], nodePort), from(f.nodes[1], nodePort), from(f.nodes[0], hostPort),
	}
}

// fromOutside calls from the control plane's namespace.
func (c *cluster) fromOutside(url string) (string, error) {
	return c.run("ip", "netns", "exec", os.Getenv("LAB_CONTROL_NETNS"), "curl", "--silent", "--fail", "--max-time", "3", "--noproxy", "*", url)
}

func (c *cluster) awaitFromOutside(url, want string) {
	c.t.Helper()
	c.await(url+" answers "+want, func() bool { answer, _ := c.fromOutside(url); return answer == want })
}

// useKubeProxyMode relies on kube-proxy, which starts again when its file changes.
func (c *cluster) useKubeProxyMode(mode string) {
	for _, node := range nodes {
		c.on(node, "file=/etc/kubernetes/kube-proxy.yaml; grep -qx 'mode: "+mode+"' $file || { sed 's/^mode: .*/mode: "+mode+"/' $file >/run/proxy; cat /run/proxy >$file; }")
		c.await("kube-proxy runs in "+mode+" mode", func() bool {
			answer, _ := c.tryLab("on", node, "curl", "--silent", "http://127.0.0.1:10249/proxyMode")
			return answer == mode
		})
	}
}

func TestLiveKubeletABackendSeesItsCallerByEveryWay(t *testing.T) {
	c := deployed(t)
	network, group := c.Network("10.70.0.0/24", "fd70::/64"), c.OpenGroup()
	c.undeployAtEnd()
	t.Cleanup(func() { c.useKubeProxyMode("iptables") })
	for _, row := range []struct {
		name, mode string
		subnets    []string
		families   []family
	}{
		{"both", "iptables", network.SubnetIDs, []family{ipv4, ipv6}},
		{"both", "nftables", network.SubnetIDs, []family{ipv4, ipv6}},
		{"IPv6", "iptables", network.SubnetIDs[1:], []family{ipv6}},
	} {
		t.Logf("%s, with %s", row.name, row.mode)
		c.useKubeProxyMode(row.mode)
		c.deploy("--project="+c.ProjectID, "SECURITY_GROUPS="+group, "SUBNETS="+strings.Join(row.subnets, ","))
		n := c.namespace()
		server, near, far := n.server("server"), n.start("near", "node-1", "serve"), n.start("far", "node-2", "serve")
		onHost := &corev1.Pod{ObjectMeta: n.meta("on-host"), Spec: podSpec("node-2", "serve")}
		onHost.Spec.HostNetwork = true
		n.launch(onHost)
		require.Len(t, server.Status.PodIPs, len(row.families))
		for _, f := range row.families {
			service := n.balancer(server, f)
			ways := append(f.waysTo(server, service), from(f.nodes[1], 8080))
			check := func() {
				for _, way := range ways {
					for _, client := range []*corev1.Pod{near, far} {
						assert.Equal(t, f.addressOf(client), c.awaitAnswer(client, way), "%s calls %s", client.Name, way)
					}
					assert.NotEmpty(t, c.awaitAnswer(server, way), "the server calls %s", way)
				}
			}
			check()
			assert.NotEmpty(t, c.awaitAnswer(onHost, ways[1]))
			c.awaitFromOutside(from(f.nodes[0], hostPort), f.outside)
			c.await("the other node passes an outside call on", func() bool {
				_, err := c.fromOutside(from(f.nodes[1], service.Spec.Ports[0].NodePort))
				return err == nil
			})

			n.kubectl(n.flag, "patch", "service", service.Name, "--patch", `{"spec": {"externalTrafficPolicy": "Local"}}`)
			c.awaitFromOutside(from(f.nodes[0], service.Spec.Ports[0].NodePort), f.outside)
			check()
		}
		n.delete()
	}
}

// The server's group admits the nodes, as it must for NodePorts, and one of two clients.
func TestLiveKubeletNoWayLeadsPastAGroup(t *testing.T) {
	c := newCluster(t)
	c.lab("undeploy")
	open, nodeGroup, guarded, friends, mute := c.OpenGroup(), c.OpenGroup(), c.ClosedGroup(), c.ClosedGroup(), c.ClosedGroup()
	for _, admitted := range []string{nodeGroup, friends} {
		c.Add("security-group-rules", "security_group_rule", livetest.Fields{"security_group_id": guarded, "direction": "ingress", "remote_group_id": admitted})
	}
	var egress struct {
		Rules []struct{ ID string } `json:"security_group_rules"`
	}
	c.Get("security-group-rules?security_group_id="+mute, &egress)
	for _, rule := range egress.Rules {
		c.Delete("security-group-rules/" + rule.ID)
	}
	c.undeployAtEnd()
	c.deploy("--project="+c.ProjectID, "SECURITY_GROUPS="+open, "--node-security-groups="+nodeGroup, "--security-group-annotations")
	n := c.namespace()
	n.kubectl("annotate", "namespace", n.name, "portpool.portpool.github.io/allowed-security-groups="+strings.Join([]string{guarded, friends, mute}, ","))
	in := func(group string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Annotations = map[string]string{"portpool.portpool.github.io/security-groups": group}
		}
	}
	client := func(name, node, group string) *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: n.meta(name), Spec: podSpec(node, "serve")}
		in(group)(pod)
		return n.launch(pod)
	}
	server := n.server("server", in(guarded))
	service := n.balancer(server, ipv4)
	ways, nodePort := ipv4.waysTo(server, service), service.Spec.Ports[0].NodePort
	friend, silenced := client("friend", "node-2", friends), client("silenced", "node-2", mute)
	for _, way := range ways {
		assert.Equal(t, friend.Status.PodIP, c.awaitAnswer(friend, way))
	}
	gateways := make([]string, len(nodes))
	for i, node := range nodes {
		gateways[i], _, _ = strings.Cut(c.gateways(node)[0].Addresses[0].CIDR, "/")
		ways = append(ways, from(gateways[i], nodePort), from(gateways[i], hostPort))
	}
	c.assertBarred(silenced, from(service.Spec.ClusterIP, 80), "https://10.96.0.1/readyz", "http://"+ipv4.nodes[0]+":10256/healthz")

	for i, node := range nodes {
		stranger := n.start("stranger-on-"+node, node, "serve")
		c.assertBarred(stranger, ways...)
		// As a pod with NET_ADMIN could, or one from before the links: straight to a node's port.
		c.inPod(stranger, "nft delete table inet portpool; ip rule del priority 40; ip rule del priority 50; "+
			"for to in 10.96.0.0/24 192.0.2.0/24 198.18.0.1 198.18.0.2; do ip route replace $to via "+gateways[i]+"; done")
		c.assertBarred(stranger, ways...)
		assert.NotEmpty(t, c.awaitAnswer(stranger, "http://"+ipv4.nodes[1-i]+":10256/healthz"), "its routes do work")
	}

	c.awaitFromOutside(from(ipv4.nodes[1], nodePort), gateways[1])
	n.kubectl(n.flag, "patch", "service", service.Name, "--patch", `{"spec": {"externalTrafficPolicy": "Local"}}`)
	local := from(ipv4.nodes[0], nodePort)
	c.await("the group judges the outside client", func() bool { _, err := c.fromOutside(local); return err != nil })
	c.Add("security-group-rules", "security_group_rule", livetest.Fields{"security_group_id": guarded, "direction": "ingress", "remote_ip_prefix": ipv4.outside + "/32"})
	c.awaitFromOutside(local, ipv4.outside)
}

// assertBarred calls all targets at once, since each takes its whole timeout.
func (c *cluster) assertBarred(client *corev1.Pod, targets ...string) {
	var calls sync.WaitGroup
	for _, target := range targets {
		calls.Go(func() {
			answer, err := c.get(client, target)
			if assert.Error(c.t, err, "%s reaches %s as %s", client.Name, target, answer) {
				assert.Regexp(c.t, "deadline exceeded|connection refused", err.Error())
			}
		})
	}
	calls.Wait()
}

// inPod runs a node's shell in a pod's network namespace.
func (c *cluster) inPod(pod *corev1.Pod, script string) string {
	c.t.Helper()
	netns := c.on(pod.Spec.NodeName, "jq -r .netns $(grep -l "+c.portOf(pod)+" /var/lib/cni/portpool/pods/*.json)")
	return c.lab("on", pod.Spec.NodeName, "nsenter", "--net="+netns, "sh", "-ec", script)
}
