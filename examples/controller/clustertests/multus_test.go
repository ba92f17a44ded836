//go:build live

package clustertests

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
)

const multusModule = "gopkg.in/k8snetworkplumbingwg/multus-cni.v4@v4.2.2"

// multusSite fits Multus' own manifest to the lab's image. Its entry point installs the plugin too.
const multusSite = `
resources: [multus-daemonset.yml]
patches:
  - target: {kind: DaemonSet}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/image, value: "localhost/multus:lab"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --multus-bin-file=/usr/local/bin/multus}
      - {op: remove, path: /spec/template/spec/containers/0/command}
      - {op: remove, path: /spec/template/spec/containers/0/resources}
      - {op: remove, path: /spec/template/spec/initContainers}
      # It puts brackets around this in a URL, which Go 1.26 takes only for IPv6.
      - {op: add, path: /spec/template/spec/containers/0/env, value: [{name: KUBERNETES_SERVICE_HOST, value: "::ffff:10.96.0.1"}]}
`

// The first is another plugin's, and the second ours, as docs/cni.md has it.
const definitions = `
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: local}
spec:
  config: '{"cniVersion": "1.0.0", "type": "ptp", "ipam": {"type": "host-local", "subnet": "10.72.0.0/24", "dataDir": "/run/multus-test"}}'
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: storage
  annotations: {openstack.org/kuryr-config: '{"subnetId": "%s"}'}
spec:
  config: '{"cniVersion": "1.0.0", "type": "portpool", "kubeconfig": "/etc/kubernetes/kubelet.conf"}'
`

func TestLiveKubeletMultusAddsNetworksBesideOurs(t *testing.T) {
	c := deployed(t)
	storage := c.Network("10.71.0.0/24")
	c.undeployAtEnd()
	c.installMultus()
	n := c.namespace()
	file := filepath.Join(t.TempDir(), "definitions.yaml")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, definitions, storage.SubnetIDs[0]), 0o600))
	n.kubectl(n.flag, "apply", "--filename", file)
	start := func(name, node, networks string) *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: n.meta(name), Spec: podSpec(node, "serve")}
		pod.Annotations = map[string]string{plan.AnnotationNetworks: networks}
		return n.launch(pod)
	}
	server, client := start("server", "node-1", "local, storage"), start("client", "node-2", "storage@san0")

	addresses := n.addressesByInterface(server)
	require.Len(t, addresses, 3)
	assert.Equal(t, server.Status.PodIP, addresses["eth0"])
	assert.Equal(t, "ok", n.awaitAnswer(server, apiServer), "the default network has Services")
	assert.Equal(t, client.Status.PodIP, n.awaitAnswer(client, from(addresses["eth0"], 8080)))
	assert.Equal(t, "10.72.0.1", n.on("node-1", "curl -sS -m 30 "+from(addresses["net1"], 8080)), "the other plugin's network")
	assert.Equal(t, n.addressesByInterface(client)["san0"], n.awaitAnswer(client, from(addresses["net2"], 8080)), "our second network")

	record := v1.PodPort{ObjectMeta: metav1.ObjectMeta{Name: string(server.UID)}}
	require.True(t, n.exists(&record))
	require.Len(t, record.Spec.Interfaces, 2)
	n.delete()
	for _, iface := range record.Spec.Interfaces {
		assert.Empty(t, n.switchPortsOf("node-1", iface.PortID), iface.Name)
	}
}

// addressesByInterface reads the status that Multus and the controller both write.
func (c *cluster) addressesByInterface(pod *corev1.Pod) map[string]string {
	var statuses []struct {
		Interface string
		IPs       []string
	}
	text := pod.Annotations["k8s.v1.cni.cncf.io/network-status"]
	require.NoError(c.t, json.Unmarshal([]byte(text), &statuses))
	addresses := map[string]string{}
	for _, status := range statuses {
		require.Len(c.t, status.IPs, 1, text)
		require.NotContains(c.t, addresses, status.Interface, text)
		addresses[status.Interface] = status.IPs[0]
	}
	return addresses
}

// installMultus builds it from its Go module. It takes the first configuration on a node, ours, for its default network.
func (c *cluster) installMultus() {
	var module struct{ Dir string }
	require.NoError(c.t, json.Unmarshal([]byte(c.must(c.run("go", "-C", os.TempDir(), "mod", "download", "-json", multusModule))), &module))
	dir := c.t.TempDir()
	// It has another version of client-go, which is compiled sooner if it is not optimised.
	c.must(c.run("env", "GOFLAGS=", "go", "build", "-C", module.Dir, "-mod=readonly", "-buildvcs=false",
		"-gcflags=k8s.io/...=-N -l -dwarf=false", "-ldflags=-w", "-o", dir+"/", "./cmd/multus", "./cmd/thin_entrypoint"))
	c.lab("image", "localhost/multus:lab", dir+"/thin_entrypoint", dir+"/multus")
	c.must(c.run("cp", module.Dir+"/deployments/multus-daemonset.yml", dir))
	require.NoError(c.t, os.WriteFile(dir+"/kustomization.yaml", []byte(multusSite), 0o600))

	c.t.Cleanup(func() {
		c.kubectl("delete", "--kustomize", dir, "--cascade=foreground")
		for _, node := range nodes {
			c.on(node, "rm -rf /etc/cni/net.d/*multus* /var/lib/cni/multus /run/multus-test")
		}
	})
	for _, node := range nodes {
		c.on(node, "cp /usr/lib/cni/ptp /usr/lib/cni/host-local /opt/cni/bin/")
	}
	c.kubectl("apply", "--kustomize", dir)
	for _, node := range nodes {
		c.await("Multus has configured "+node, func() bool { return c.on(node, "find /etc/cni/net.d -name '00-multus.conf*'") != "" })
	}
}
