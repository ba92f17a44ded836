//go:build live

package livetests

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/examples/controller/internal/kuryr"
	"github.com/portpool/portpool/examples/controller/labtest"
	"github.com/portpool/portpool/examples/controller/manifests"
	"github.com/portpool/portpool/internal/livetest"
)

const kuryrPort = `
apiVersion: openstack.org/v1
kind: KuryrPort
metadata: {namespace: %s, name: %s, finalizers: [kuryr.openstack.org/kuryrport-finalizer]}
spec: {podUid: %q, podNodeName: %s}
status:
  vifs:
    eth0:
      default: true
      vif:
        versioned_object.name: %s
        versioned_object.data:
          id: %q
          network: {versioned_object.name: Network, versioned_object.data: {id: %q}}
`

const kuryrNetwork = `
apiVersion: openstack.org/v1
kind: KuryrNetwork
metadata: {namespace: %[1]s, name: %[1]s, finalizers: [kuryrnetwork.finalizers.kuryr.openstack.org]}
status: {netId: %q, subnetId: %q}
`

const mixedCluster = `
[vif_pool]
vif_pool_mapping = nested-vlan:nested,neutron-vif:neutron
ports_pool_min = 0
ports_pool_batch = 1
ports_pool_update_frequency = 1
[neutron_defaults]
project = %s
pod_subnet = %s
pod_security_groups = %s
resource_tags = %s
`

func TestLiveMigrationFromKuryrChangesNoPodsPort(t *testing.T) {
	k := labtest.New(t)
	grantMigration(t, k)
	defaults, policy := k.ClosedGroup(), k.ClosedGroup()
	network, own, vm := k.Network("10.76.0.0/24"), k.Network("10.77.0.0/24"), k.VM(k.Host(1))
	metal, nested := k.Node(k.Host(0)), k.VMNode("vm-1", vm.IP)
	namespace, isolated := k.Namespace(), k.Namespace()
	k.CreateForeign(fmt.Sprintf(kuryrNetwork, isolated.Name, own.ID, own.SubnetIDs[0]))

	vlan := 100
	seedPort := func(networkID, host, group string) string {
		fields := livetest.Fields{"device_owner": "compute:kuryr", "security_groups": []string{group}}
		if host != nested.Name {
			fields["binding:host_id"], fields["device_id"] = host, "the-pod-that-caused-the-batch"
		}
		id := k.CreatePort(networkID, fields).ID
		k.Put("ports/"+id+"/tags", livetest.Fields{"tags": []string{k.Name}})
		if host == nested.Name {
			vlan++
			k.AddSubport(vm.TrunkID, id, vlan)
			k.AwaitStatus(id, "ACTIVE")
		}
		return id
	}
	var kuryrPorts []client.Object
	seedPod := func(namespace *corev1.Namespace, node, vif, networkID string) (*corev1.Pod, livetest.Port) {
		pod := k.Pod(namespace, node, func(pod *corev1.Pod) { pod.Finalizers = []string{kuryr.PodFinalizer} })
		k.RemoveAtEnd(pod)
		id := seedPort(networkID, node, policy)
		kuryrPorts = append(kuryrPorts, k.CreateForeign(fmt.Sprintf(kuryrPort, pod.Namespace, pod.Name, pod.UID, node, vif, id, networkID)))
		return pod, k.Port(id)
	}
	onMetal, metalPort := seedPod(namespace, metal.Name, "VIFOpenVSwitch", network.ID)
	onVM, vmPort := seedPod(namespace, nested.Name, "VIFVlanNested", network.ID)
	inOwn, ownPort := seedPod(isolated, metal.Name, "VIFOpenVSwitch", own.ID)
	stuck, stuckPort := seedPod(namespace, metal.Name, "VIFOpenVSwitch", network.ID)
	k.DeletePod(stuck)
	free := []string{seedPort(network.ID, metal.Name, defaults), seedPort(network.ID, nested.Name, defaults)}
	foreign := k.Port(seedPort(network.ID, k.Host(2), defaults)) // another cluster's
	before, subports := k.Ports(network.ID), k.Subports(vm.TrunkID)

	flags := []string{"--migrate-from-kuryr", "--config-file", kuryrConf(t, fmt.Sprintf(mixedCluster, k.ProjectID, network.SubnetIDs[0], defaults, k.Name))}
	output, err := k.Command(append(flags, "--dry-run")...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	t.Logf("the dry run:\n%s", output)
	assert.Regexp(t, "adopt +port "+free[0], string(output))
	assert.Regexp(t, "adopt +port "+free[1], string(output))
	assert.Regexp(t, "record +Pod .*/"+onVM.Name, string(output))
	assert.NotContains(t, string(output), foreign.ID)
	assert.ElementsMatch(t, before, k.Ports(network.ID), "the dry run changed a port")
	assert.Nil(t, k.Record(onMetal))

	c := k.StartController(flags...)
	assert.ElementsMatch(t, append(free, stuckPort.ID), awaitRest(t, k, c, 3))
	assert.True(t, apierrors.IsNotFound(k.Client.Get(t.Context(), client.ObjectKeyFromObject(stuck), &corev1.Pod{})))
	for _, object := range append(kuryrPorts, onMetal, onVM, inOwn) {
		current := object.DeepCopyObject().(client.Object)
		current.SetFinalizers(nil) // decoding leaves absent fields as they are
		require.NoError(t, k.Client.Get(t.Context(), client.ObjectKeyFromObject(object), current))
		assert.Empty(t, current.GetFinalizers(), object.GetName())
	}

	c.Stop()
	c = k.StartController(flags...)
	awaitRest(t, k, c, 3)
	assert.Subset(t, append(free, stuckPort.ID), portsOf(k, k.Pod(namespace, metal.Name), k.Pod(namespace, nested.Name)))
	for pod, was := range map[*corev1.Pod]livetest.Port{onMetal: metalPort, onVM: vmPort, inOwn: ownPort} {
		iface := k.Record(pod).Spec.Interfaces[0]
		assert.Equal(t, []string{was.ID, was.MAC}, []string{iface.PortID, iface.MAC})
		assert.Equal(t, was, k.Port(was.ID))
	}
	assert.Equal(t, subports, k.Subports(vm.TrunkID))
	assert.Equal(t, foreign, k.Port(foreign.ID))
	assert.ElementsMatch(t, idsOf(before), idsOf(k.Ports(network.ID)))

	k.DeleteNamespace(isolated)
	k.Await("Kuryr's network has gone with its namespace", func() bool { return !networkExists(k, own.ID) })
}

func grantMigration(t *testing.T, k *labtest.Cluster) {
	k.Apply("rbac-migration.yaml")
	objects, err := manifests.Objects("rbac-migration.yaml")
	require.NoError(t, err)
	for _, object := range objects {
		k.RemoveAtEnd(object)
	}
}
