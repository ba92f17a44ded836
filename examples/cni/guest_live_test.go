//go:build live

package main

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/portpool/portpool/internal/livetest"
)

func TestLiveGuestsPodsReachABareMetalPodThroughTheirSubports(t *testing.T) {
	livetest.New(t).RequireGuests()
	l := newLab(t, nil)
	vm := l.UnpluggedVM(l.Host(0), "")
	tests := filepath.Join(l.path, "tests")
	l.build("test", "-c", "-tags=live", "-o", tests, "./internal/plugin")
	g := l.boot(vm, tests)
	metal := l.host(2)
	l.startController()
	server := metal.start(l.Pod(l.namespace, metal.name))
	one, two := l.Pod(l.namespace, g.name), l.Pod(l.namespace, g.name)

	for _, pod := range []*corev1.Pod{one, two} {
		g.MustRun("ip netns add " + pod.Name)
		g.cni("ADD", pod)
		g.cni("CHECK", pod)
		port := l.Port(l.portOf(pod))
		assert.Regexp(t, fmt.Sprintf(`(?s)%s .*802\.1Q id %d `, port.MAC, l.Subports(vm.TrunkID)[port.ID]),
			g.MustRun("ip -d -n "+pod.Name+" link show eth0"))
		assert.NoError(t, g.ping(pod, server.address()))
	}
	addressOfTwo := l.Port(l.portOf(two)).FixedIPs[0].Address
	assert.NoError(t, g.ping(one, addressOfTwo))
	_, err := server.run("ping", "-c", "1", "-w", "30", "-M", "do", "-s", "1414", addressOfTwo)
	assert.NoError(t, err, "a packet of the full MTU fits beside the VLAN tag")

	g.cni("DEL", one)
	assert.NotContains(t, g.MustRun("ip -n "+one.Name+" link"), "eth0")
	assert.NoError(t, g.ping(two, server.address()), "the other pod keeps its subport")

	// The machine's own kernel may lack 802.1Q, and then skips this test.
	const vlanTest = "TestLiveSubportsAreVLANInterfacesOnTheTrunk"
	assert.Contains(t, g.MustRun("/tests -test.v -test.run "+vlanTest), "--- PASS: "+vlanTest)
}

// guest plays the container runtime of a node that is a real VM.
type guest struct {
	*livetest.Guest
	name string
}

// boot starts a VM that has the plugin, its configuration, and more programs.
func (l *lab) boot(vm livetest.VM, programs ...string) *guest {
	name, root := l.VMNode(l.Name, vm.IP).Name, l.t.TempDir()
	output, err := exec.Command("cp", append(programs, filepath.Join(l.path, "portpool"), root)...).CombinedOutput()
	require.NoError(l.t, err, "%s", output)
	entry := settings{"cniVersion": "1.0.0", "name": "pods", "type": "portpool", "kubeconfig": "/kubeconfig", "trunkInterface": "eth0"}
	for file, content := range map[string]settings{"cni.json": entry, "list.json": {"cniVersion": "1.0.0", "name": "pods", "plugins": []settings{entry}}} {
		text, err := json.Marshal(content)
		require.NoError(l.t, err)
		require.NoError(l.t, os.WriteFile(filepath.Join(root, file), text, 0o600))
	}
	kubeconfig := l.guestKubeconfig(name)
	require.NoError(l.t, clientcmd.WriteToFile(kubeconfig, filepath.Join(root, "kubeconfig")))
	for _, user := range kubeconfig.AuthInfos {
		user.Impersonate, user.ImpersonateGroups = "system:kube-proxy", nil
	}
	require.NoError(l.t, clientcmd.WriteToFile(kubeconfig, filepath.Join(root, "kube-proxy.conf")))

	g := &guest{Guest: l.Boot(vm.ParentPortID, root), name: name}
	l.AwaitStatus(vm.ParentPortID, "ACTIVE")
	return g
}

func (l *lab) guestKubeconfig(node string) clientcmdapi.Config {
	config := l.nodeKubeconfig(node)
	require.NoError(l.t, clientcmdapi.FlattenConfig(config))
	for _, cluster := range config.Clusters {
		server, err := url.Parse(cluster.Server)
		require.NoError(l.t, err)
		cluster.Server, cluster.TLSServerName = os.Getenv("LAB_VM_KUBE_URL"), server.Hostname()
	}
	return *config
}

// cni runs the plugin for a pod whose network namespace has the pod's name.
func (g *guest) cni(command string, pod *corev1.Pod) {
	g.MustRun(fmt.Sprintf("CNI_COMMAND=%s CNI_CONTAINERID=%s CNI_NETNS=/run/netns/%[2]s CNI_IFNAME=eth0 CNI_PATH=/ "+
		"CNI_ARGS='K8S_POD_NAMESPACE=%s;K8S_POD_NAME=%[2]s;K8S_POD_UID=%[4]s' /portpool </cni.json",
		command, pod.Name, pod.Namespace, pod.UID))
}

// ping tries for some time: a subport is ACTIVE before its host has the flows for it.
func (g *guest) ping(from *corev1.Pod, address string) error {
	_, err := g.Run(fmt.Sprintf("for try in $(seq 30); do ip netns exec %s ping -c 1 -W 1 %s && exit; done", from.Name, address))
	return err
}
