//go:build live

package livetests

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/labtest"
)

func TestLiveScalingReusesPortsOnBareMetalAndVMAndADeletedNodeLeavesNone(t *testing.T) {
	k := labtest.New(t)
	network, vm := k.Network("10.71.0.0/24"), k.VM(k.Host(1))
	nodes := []*corev1.Node{k.Node(k.Host(0)), k.VMNode("vm-1", vm.IP)}
	namespace := k.Namespace()
	c := k.StartController(onDemand("--subnets", network.SubnetIDs[0])...)

	var pods []*corev1.Pod
	seen := map[string]bool{}
	for _, replicas := range []int{1, 5, 3, 10} {
		for len(pods) < replicas {
			pods = append(pods, k.Pod(namespace, nodes[len(pods)%2].Name))
		}
		for _, pod := range pods[replicas:] {
			k.DeletePod(pod)
		}
		pods = pods[:replicas]
		for _, id := range portsOf(k, pods...) {
			seen[id] = true
		}
		awaitRest(t, k, c, replicas)
	}
	assert.Len(t, seen, 10, "12 pods have had ports, so two ports served twice")
	assert.ElementsMatch(t, portsOf(k, pods...), idsOf(k.Ports(network.ID)))

	metal, nested := k.Record(pods[0]).Spec.Interfaces[0], k.Record(pods[1]).Spec.Interfaces[0]
	port := k.Port(metal.PortID)
	assert.Equal(t, []string{k.Host(0), metal.MAC, metal.Addresses[0].CIDR}, []string{port.Host, port.MAC, port.FixedIPs[0].Address + "/24"})
	assert.Equal(t, k.Subports(vm.TrunkID)[nested.PortID], nested.VLAN)
	assert.True(t, nested.Active)
	assert.False(t, metal.Active)
	k.Plug(metal.PortID)
	k.Await("the plugged port is recorded as active", func() bool { return k.Record(pods[0]).Spec.Interfaces[0].Active })
	k.Unplug(metal.PortID)

	// Each node has idle and leased ports when it goes. Its pods follow, as the pod collector sees to.
	k.DeletePod(pods[8])
	k.DeletePod(pods[9])
	awaitRest(t, k, c, 8)
	for i, node := range nodes {
		require.NoError(t, k.Client.Delete(t.Context(), node))
		k.Await("the node's idle port is gone", func() bool { return len(k.Ports(network.ID)) == 9-5*i })
		for _, pod := range pods[:8] {
			if pod.Spec.NodeName == node.Name {
				k.DeletePod(pod)
			}
		}
		k.Await("all the node's ports are gone", func() bool { return len(k.Ports(network.ID)) == 5-5*i })
	}
	assert.Empty(t, k.Subports(vm.TrunkID))
}

func TestLiveTerminatingPodsPortIsNotReusedUntilThePodHasStopped(t *testing.T) {
	k := labtest.New(t)
	network, node, namespace := k.Network("10.72.0.0/24"), k.Node(k.Host(0)), k.Namespace()
	flags := onDemand("--subnets", network.SubnetIDs[0])
	c := k.StartController(flags...)
	old, job := k.Pod(namespace, node.Name), k.Pod(namespace, node.Name)
	ports := portsOf(k, old, job)

	// With no kubelet, the pod stays terminating. The job's port, returned later,
	// would be second in line if the pod's had been returned too.
	require.NoError(t, k.Client.Delete(t.Context(), old, client.GracePeriodSeconds(1)))
	job.Status.Phase = corev1.PodSucceeded
	require.NoError(t, k.Client.Status().Update(t.Context(), job))
	assert.Equal(t, ports[1:], awaitRest(t, k, c, 1))
	second, third := k.Pod(namespace, node.Name), k.Pod(namespace, node.Name)
	assert.NotContains(t, portsOf(k, second, third), ports[0])

	c.Stop()
	k.DeletePod(third)
	c = k.StartController(flags...)
	assert.NotContains(t, awaitRest(t, k, c, 2), ports[0], "a restart frees the force-deleted pod's port only")
	assert.Nil(t, k.Record(third))
	assert.NotContains(t, portsOf(k, k.Pod(namespace, node.Name)), ports[0])

	k.DeletePod(old)
	awaitRest(t, k, c, 2)
	assert.Equal(t, ports[:1], portsOf(k, k.Pod(namespace, node.Name)))
}

func TestLiveAnnotationsChooseNetworksAndAllowedGroups(t *testing.T) {
	k := labtest.New(t)
	network, storage := k.Network("10.73.0.0/24"), k.Network("10.74.0.0/24")
	closed, open := k.ClosedGroup(), k.OpenGroup()
	node, namespace := k.Node(k.Host(0)), k.Namespace()
	k.Attachment(namespace, "storage", storage.SubnetIDs[0])
	k.StartController(onDemand("--subnets", network.SubnetIDs[0], "--security-groups", closed, "--security-group-annotations")...)

	pod := k.Pod(namespace, node.Name, func(pod *corev1.Pod) {
		pod.Annotations = map[string]string{plan.AnnotationNetworks: "storage", plan.AnnotationGroups: open}
	})
	awaitEvent(t, k, pod, "AnnotationRefused")
	assert.Nil(t, k.Record(pod))

	allow := func(group string) {
		namespace.Annotations = map[string]string{plan.AnnotationAllowedGroups: group}
		require.NoError(t, k.Client.Update(t.Context(), namespace))
	}
	allow(open)
	interfaces := k.AwaitRecord(pod).Spec.Interfaces
	require.Len(t, interfaces, 2)
	assert.Equal(t, storage.ID, k.Port(interfaces[1].PortID).NetworkID)
	assert.Equal(t, []string{open}, k.Port(interfaces[0].PortID).SecurityGroups)

	allow("")
	for _, iface := range interfaces {
		k.Await("the withdrawn group is off "+iface.Name, func() bool { return slices.Equal(k.Port(iface.PortID).SecurityGroups, []string{closed}) })
	}

	require.NoError(t, k.Client.Delete(t.Context(), k.Record(pod)))
	assert.Equal(t, interfaces[0].PortID, portsOf(k, pod)[0], "a record deleted by hand comes back")
}
