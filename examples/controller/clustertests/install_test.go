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

// These are the commits of the releases, from which every later one must upgrade.
const firstRelease, secondRelease = "4edb285", "9d44605"

func TestLiveKubeletTheInstallComesUpAtBaselineBeforeTheCloudProvider(t *testing.T) {
	const uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"
	n := deployed(t).namespace()
	onHost := &corev1.Pod{ObjectMeta: n.meta("on-host"), Spec: podSpec("node-1", "serve")}
	onHost.Spec.HostNetwork = true
	require.ErrorContains(t, n.api.Create(n.ctx, onHost), `violates PodSecurity "baseline`)

	n.lab("undeploy")
	n.kubectl("wait", "nodes", "--all", "--for=condition=Ready=false", "--timeout", patience.String())
	n.kubectl("taint", "nodes", "--all", uninitialized+"=true:NoSchedule")
	t.Cleanup(func() { n.kubectl("taint", "nodes", "--all", uninitialized+"-") })

	n.kubectl("apply", "--kustomize", filepath.Join(os.Getenv("LAB_DIR"), "site"))
	n.awaitRollout(system, controllers)
	n.awaitRollout(system, agents)

	// Like a provider that waits for the pod network, this is scheduled only once a node is Ready.
	provider := &corev1.Pod{ObjectMeta: n.meta("provider"), Spec: podSpec("", "serve")}
	provider.Spec.Tolerations = []corev1.Toleration{{Key: uninitialized, Operator: corev1.TolerationOpExists}}
	assert.Equal(t, "ok", n.awaitAnswer(n.launch(provider), "https://10.96.0.1/readyz"))
}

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
		assert.NotRegexp(t, `(?m)^pp|portpool|proto 112`, n.on(node, "ls /sys/class/net; ovs-vsctl list-ports br-int; nft list tables; ip rule"), node)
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

func TestLiveKubeletPodsKeepTheirConnectionsThroughAnUpgrade(t *testing.T) {
	c := newCluster(t)
	c.lab("undeploy")
	c.installSecondRelease()
	n := c.namespace()
	n.web("node-1", 1)
	server := &n.pods("web")[0]
	callers := []*caller{
		n.holder("near", "node-1", "http://web"), n.holder("far", "node-2", "http://web"), n.holder("api", "node-2", apiServer),
		n.holder("direct", "node-2", "http://"+server.Status.PodIP+":8080"),
		n.caller("tcp", "node-2", "http://web"), n.caller("udp", "node-2", "udp://web:80"),
	}
	old := callers[1].pod
	assert.NotEqual(t, old.Status.PodIP, c.awaitAnswer(old, "http://web/from"))

	c.deploy()
	c.await("an old pod is seen under its own address", func() bool { return c.awaitAnswer(old, "http://web/from") == old.Status.PodIP })
	for _, calls := range callers {
		calls.lostNothing("the upgrade")
	}
}

// buildRelease gives the nodes a release's image. in turns a path of its source into a full one.
func (c *cluster) buildRelease(commit string) (image string, in func(path string) string) {
	image, source := "localhost/portpool-controller:"+commit, c.t.TempDir()
	in = func(path string) string { return filepath.Join(source, path) }
	c.must(c.run("git", "-C", "../../..", "archive", "--output", in("release.tar"), commit))
	c.must(c.run("tar", "-C", source, "-xf", in("release.tar")))
	c.must(c.run("go", "build", "-C", in("examples/controller"), "-o", in("controller")))
	c.must(c.run("go", "build", "-C", in("examples/cni"), "-o", in("portpool")))
	c.lab("image", image, in("controller"), in("portpool"))
	return image, in
}

// installSecondRelease follows that release's manual.
func (c *cluster) installSecondRelease() {
	_, in := c.buildRelease(secondRelease)
	require.NoError(c.t, os.Mkdir(in("site"), 0o700))
	c.must(c.run("cp", os.Getenv("OS_CLIENT_CONFIG_FILE"), in("site/clouds.yaml")))
	require.NoError(c.t, os.WriteFile(in("site/kustomization.yaml"), []byte(os.ExpandEnv(`
resources: [../deploy/bare-metal]
namespace: portpool-system
images: [{name: portpool-controller, newName: localhost/portpool-controller, newTag: "`+secondRelease+`"}]
secretGenerator: [{name: portpool-openstack, files: [clouds.yaml]}]
configMapGenerator:
  - {name: portpool-settings, behavior: merge, literals: [CLOUD=$OS_CLOUD, SUBNETS=$LAB_SUBNET_ID, SECURITY_GROUPS=$LAB_SG_OPEN_ID]}
`)), 0o600))
	c.kubectl("apply", "--kustomize", in("site"))
	c.privilege(systemNamespace)
	c.awaitRollout(system, agents)
	c.kubectl("apply", "--filename", in("examples/lab/cluster/coredns.yaml"))
	c.awaitRollout("--namespace=kube-system", "deployment/coredns")
}

// installFirstRelease follows that release's manual, but for a CNI version that containerd 1.6 speaks.
func (c *cluster) installFirstRelease() {
	image, in := c.buildRelease(firstRelease)
	manifests := in("examples/controller/manifests") + "/"
	deployment, err := os.ReadFile(manifests + "deployment.yaml")
	require.NoError(c.t, err)
	require.NoError(c.t, os.WriteFile(manifests+"deployment.yaml", []byte(strings.NewReplacer(
		"portpool-controller:latest", image,
		"--os-cloud=openstack", "--os-cloud="+os.Getenv("OS_CLOUD"),
		"POD_SUBNET_ID", os.Getenv("LAB_SUBNET_ID")+"\n            - --security-groups="+os.Getenv("LAB_SG_OPEN_ID"),
	).Replace(string(deployment))), 0o600))
	c.kubectl("apply", "-f", manifests+"crds.yaml", "-f", manifests+"rbac.yaml", "-f", manifests+"node-rbac.yaml")
	c.privilege(systemNamespace)
	c.kubectl(system, "create", "secret", "generic", "portpool-openstack", "--from-file", os.Getenv("OS_CLIENT_CONFIG_FILE"))
	c.kubectl("apply", "-f", manifests+"deployment.yaml")
	for _, node := range nodes {
		c.on(node, "cp "+in("portpool")+` /opt/cni/bin/ && echo '{"cniVersion": "1.0.0", "name": "pods",
			"plugins": [{"type": "portpool", "kubeconfig": "/etc/kubernetes/kubelet.conf"}]}' >/etc/cni/net.d/10-portpool.conflist`)
	}
	c.awaitRollout(system, controllers)
}
