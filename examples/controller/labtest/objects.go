//go:build live

package labtest

import (
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
)

// labelTest marks the namespaces that a test's controller serves.
const labelTest = "portpool.portpool.github.io/test"

// Node makes a bare-metal node. To get ports, name it after a Host.
func (k *Cluster) Node(name string) *corev1.Node {
	k.t.Helper()
	return k.addNode(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})
}

// VMNode makes a node for the VM with this address.
func (k *Cluster) VMNode(name, address string) *corev1.Node {
	k.t.Helper()
	return k.addNode(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{plan.PodVIF: "nested-vlan"}},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}}},
	})
}

func (k *Cluster) addNode(node *corev1.Node) *corev1.Node {
	k.t.Helper()
	remove := func() { require.NoError(k.t, client.IgnoreNotFound(k.Client.Delete(k.ctx, node))) }
	remove() // a killed test may have left one
	require.NoError(k.t, k.Client.Create(k.ctx, node))
	k.t.Cleanup(remove)
	return node
}

// Namespace makes a namespace that the test's controller serves.
func (k *Cluster) Namespace() *corev1.Namespace {
	k.t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "livetest-", Labels: map[string]string{labelTest: k.Name}}}
	require.NoError(k.t, k.Client.Create(k.ctx, namespace))
	k.t.Cleanup(func() { k.DeleteNamespace(namespace) })
	return namespace
}

// DeleteNamespace deletes a namespace with its pods, as the namespace controller would.
func (k *Cluster) DeleteNamespace(namespace *corev1.Namespace) {
	k.t.Helper()
	err := k.Client.Delete(k.ctx, namespace)
	if err != nil {
		require.NoError(k.t, client.IgnoreNotFound(err))
		return
	}
	inside := client.InNamespace(namespace.Name)
	require.NoError(k.t, k.Client.DeleteAllOf(k.ctx, &corev1.Pod{}, inside, client.GracePeriodSeconds(0)))
	require.NoError(k.t, k.Client.DeleteAllOf(k.ctx, &corev1.Event{}, inside))
	require.NoError(k.t, k.Client.DeleteAllOf(k.ctx, &networkingv1.NetworkPolicy{}, inside))
	var current corev1.Namespace
	require.NoError(k.t, k.Client.Get(k.ctx, client.ObjectKeyFromObject(namespace), &current))
	current.Spec.Finalizers = nil
	require.NoError(k.t, k.Client.SubResource("finalize").Update(k.ctx, &current))
}

// NewPod returns a pod that is not created yet. An empty node leaves it unscheduled.
func NewPod(namespace *corev1.Namespace, node string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, GenerateName: "pod-"},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}
}

// Pod creates a pod, after applying the edits.
func (k *Cluster) Pod(namespace *corev1.Namespace, node string, edits ...func(*corev1.Pod)) *corev1.Pod {
	k.t.Helper()
	pod := NewPod(namespace, node)
	for _, edit := range edits {
		edit(pod)
	}
	require.NoError(k.t, k.Client.Create(k.ctx, pod))
	return pod
}

// DeletePod removes a pod at once, as the kubelet does when its containers have stopped.
func (k *Cluster) DeletePod(pod *corev1.Pod) {
	k.t.Helper()
	require.NoError(k.t, k.Client.Delete(k.ctx, pod, client.GracePeriodSeconds(0)))
}

// Record returns a pod's record, or nil.
func (k *Cluster) Record(pod *corev1.Pod) *v1.PodPort {
	k.t.Helper()
	var record v1.PodPort
	if err := k.Client.Get(k.ctx, client.ObjectKey{Name: string(pod.UID)}, &record); err != nil {
		require.NoError(k.t, client.IgnoreNotFound(err))
		return nil
	}
	return &record
}

// AwaitRecord waits for a pod's record.
func (k *Cluster) AwaitRecord(pod *corev1.Pod) (record *v1.PodPort) {
	k.t.Helper()
	k.Await(pod.Name+" has its record", func() bool {
		record = k.Record(pod)
		return record != nil
	})
	return record
}
