//go:build live

package extender_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/examples/controller/labtest"
	"github.com/portpool/portpool/pool/pooladmin"
)

// startScheduler runs the real kube-scheduler with the manual's configuration.
// Its profile has a name of its own, so that it leaves other pods alone.
func startScheduler(t *testing.T, profile, extenderAddress string) {
	manual, err := os.ReadFile("../../../../docs/scheduler.md")
	require.NoError(t, err)
	_, config, _ := strings.Cut(string(manual), "```yaml\n")
	config, _, _ = strings.Cut(config, "```")
	config = strings.NewReplacer("127.0.0.1:9655", extenderAddress, "/etc/kubernetes/scheduler.conf", os.Getenv("KUBECONFIG")).Replace(config)
	file := filepath.Join(t.TempDir(), "scheduler.yaml")
	require.NoError(t, os.WriteFile(file, []byte(config+"profiles: [{schedulerName: "+profile+"}]\n"), 0o600))

	var log strings.Builder
	scheduler := exec.CommandContext(t.Context(), filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kube-scheduler"),
		"--config", file, "--leader-elect=false", "--secure-port=0")
	scheduler.Stderr = &log
	require.NoError(t, scheduler.Start())
	t.Cleanup(func() {
		_ = scheduler.Wait() // the end of the test has killed it
		if t.Failed() {
			t.Logf("the scheduler's log:\n%s", &log)
		}
	})
}

// readyNode does what a kubelet and the node controller would.
func readyNode(t *testing.T, k *labtest.Cluster, name string) string {
	node := k.Node(name)
	node.Labels, node.Spec.Taints = map[string]string{corev1.LabelHostname: name}, nil
	require.NoError(t, k.Client.Update(t.Context(), node))
	node.Status.Allocatable = corev1.ResourceList{corev1.ResourcePods: resource.MustParse("110")}
	require.NoError(t, k.Client.Status().Update(t.Context(), node))
	return name
}

func on(node string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
	}}
}

func TestLiveTheSchedulerFollowsWarmPortsAndFreeAddresses(t *testing.T) {
	k := labtest.New(t)
	network := k.RoutedNetwork("10.70.1.0/29", "10.70.2.0/28") // the first has 5 addresses
	one, two, three := readyNode(t, k, k.Host(0)), readyNode(t, k, k.Host(1)), readyNode(t, k, k.Host(2))
	namespace, address := k.Namespace(), k.FreeAddress()
	controller := k.StartController("--network", network.ID, "--pool-min", "0", "--pool-batch", "1", "--extender-address", address)
	startScheduler(t, k.Name, address)

	create := func(affinity corev1.NodeAffinity) *corev1.Pod {
		return k.Pod(namespace, "", func(pod *corev1.Pod) {
			pod.Spec.SchedulerName, pod.Spec.Affinity = k.Name, &corev1.Affinity{NodeAffinity: &affinity}
		})
	}
	place := func(pods int, preferences ...corev1.PreferredSchedulingTerm) (nodes []string) {
		for range pods {
			pod := create(corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: preferences})
			nodes = append(nodes, k.AwaitRecord(pod).Spec.NodeName)
		}
		return nodes
	}

	require.NoError(t, pooladmin.NewClient(controller.Socket).Populate(t.Context(), pooladmin.Population{Hosts: []string{two}, Count: 4}))
	assert.Equal(t, []string{two, two, two, two}, place(4), "pods with no preference go to the warm ports")

	assert.Equal(t, []string{one, one, one, one, one, two, two},
		place(7, corev1.PreferredSchedulingTerm{Weight: 100, Preference: on(three)}, corev1.PreferredSchedulingTerm{Weight: 50, Preference: on(one)}))

	stuck := create(corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{on(one), on(three)},
	}})
	k.Await("the scheduler has judged the pod", func() bool {
		require.NoError(t, k.Client.Get(t.Context(), client.ObjectKeyFromObject(stuck), stuck))
		return len(stuck.Status.Conditions) > 0
	})
	assert.Empty(t, stuck.Spec.NodeName)
	assert.Contains(t, stuck.Status.Conditions[0].Message, "1 the node's network segment has no free address")
	assert.Contains(t, stuck.Status.Conditions[0].Message, "1 the node reaches no segment of the pod's network")
}
