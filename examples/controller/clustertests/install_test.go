//go:build live

package clustertests

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

// firstRelease is the commit of the oldest release, from which every later one must upgrade.
const firstRelease = "4edb285"

func TestLiveKubeletUninstallRefusesAndThenLeavesNothing(t *testing.T) {
	n := deployed(t).namespace()
	pod, network := n.start("in-the-way", "node-1", "serve"), os.Getenv("LAB_NETWORK_ID")

	_, err := n.tryLab("undeploy")
	require.ErrorContains(t, err, n.name+"/in-the-way")
	assert.Equal(t, pod.Name, n.on("node-1", "curl -sS -m 30 http://"+pod.Status.PodIP+":8080"))
	n.start("after-the-refusal", "node-2", "serve")
	require.NotEmpty(t, n.Ports(network))

	n.delete()
	n.lab("undeploy")
	assert.Empty(t, n.Ports(network))
	assert.NotContains(t, n.kubectl("get", "namespaces,customresourcedefinitions,clusterroles,clusterrolebindings", "--output=name"), "portpool")
	for _, node := range nodes {
		assert.Empty(t, n.on(node, `find /opt/cni /etc/cni /var/lib/cni -name '*portpool*'`), node)
		assert.NotRegexp(t, `(?m)^pp|portpool`, n.on(node, "ls /sys/class/net; ovs-vsctl list-ports br-int; nft list tables"), node)
	}
	n.lab("undeploy") // it may be repeated
}

func TestLiveKubeletTheFirstReleaseIsUpgradedUnderRunningPods(t *testing.T) {
	c := newCluster(t)
	c.lab("undeploy")
	c.installFirstRelease()
	n := c.namespace()
	server := n.start("server", "node-1", "serve")
	direct := n.caller("direct", "node-2", "udp://"+server.Status.PodIP+":8080")
	before := n.portsByPod()
	require.Len(t, before, 2)

	c.deploy()
	c.awaitLeader()
	direct.lostNothing("the upgrade")
	assert.Equal(t, before, n.portsByPod())

	n.web("node-2", 1)
	for _, old := range []*corev1.Pod{server, direct.pod} {
		assert.NotEmpty(t, c.awaitAnswer(old, "http://web"), "a pod from before the upgrade gains Services")
		require.True(t, c.exists(old))
		assert.Zero(t, old.Status.ContainerStatuses[0].RestartCount)
	}
	direct.lostNothing("the start of new pods")

	require.NoError(t, c.api.Delete(c.ctx, server))
	c.await("the old pod is gone", func() bool { return !c.exists(server) })
	assert.Empty(t, c.switchPortsOf("node-1", before[server.Name]))
	c.awaitDown(before[server.Name])
}

// installFirstRelease follows that release's manual, but for a CNI version that containerd 1.6 speaks.
func (c *cluster) installFirstRelease() {
	const image = "localhost/portpool-controller:" + firstRelease
	source := c.t.TempDir()
	in := func(path string) string { return filepath.Join(source, path) }
	c.must(c.run("git", "-C", "../../..", "archive", "--output", in("release.tar"), firstRelease))
	c.must(c.run("tar", "-C", source, "-xf", in("release.tar")))
	c.must(c.run("go", "build", "-C", in("examples/controller"), "-o", in("controller")))
	c.must(c.run("go", "build", "-C", in("examples/cni"), "-o", in("portpool")))
	c.lab("image", image, in("controller"))

	manifests := in("examples/controller/manifests") + "/"
	deployment, err := os.ReadFile(manifests + "deployment.yaml")
	require.NoError(c.t, err)
	require.NoError(c.t, os.WriteFile(manifests+"deployment.yaml", []byte(strings.NewReplacer(
		"portpool-controller:latest", image,
		"--os-cloud=openstack", "--os-cloud="+os.Getenv("OS_CLOUD"),
		"POD_SUBNET_ID", os.Getenv("LAB_SUBNET_ID")+"\n            - --security-groups="+os.Getenv("LAB_SG_OPEN_ID"),
	).Replace(string(deployment))), 0o600))
	c.kubectl("apply", "-f", manifests+"crds.yaml", "-f", manifests+"rbac.yaml", "-f", manifests+"node-rbac.yaml")
	c.kubectl(system, "create", "secret", "generic", "portpool-openstack", "--from-file", os.Getenv("OS_CLIENT_CONFIG_FILE"))
	c.kubectl("apply", "-f", manifests+"deployment.yaml")
	for _, node := range nodes {
		c.on(node, "cp "+in("portpool")+` /opt/cni/bin/ && echo '{"cniVersion": "1.0.0", "name": "pods",
			"plugins": [{"type": "portpool", "kubeconfig": "/etc/kubernetes/kubelet.conf"}]}' >/etc/cni/net.d/10-portpool.conflist`)
	}
	c.awaitRollout(system, controllers)
}
