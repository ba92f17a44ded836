//go:build live

package livetests

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/labtest"
	"github.com/portpool/portpool/internal/livetest"
)

func TestLiveNamespacesNetworkIsPrewarmedAndGoesWithIt(t *testing.T) {
	k := labtest.New(t)
	prefixes := k.Add("subnetpools", "subnetpool", livetest.Fields{"name": k.Name, "prefixes": []string{"10.80.0.0/16"}, "default_prefixlen": 26})
	router := k.Add("routers", "router", livetest.Fields{})
	hosts := []string{k.Node(k.Host(0)).Name, k.Node(k.Host(1)).Name}
	c := k.StartController(onDemand("--prewarm=1", "--project", k.ProjectID, "--namespace-subnet-pool", prefixes, "--namespace-router", router)...)

	namespace := k.Namespace()
	var record v1.NamespaceNetwork
	read := func() error { return k.Client.Get(t.Context(), client.ObjectKey{Name: string(namespace.UID)}, &record) }
	k.Await("the network is prewarmed", func() bool { return read() == nil && record.Spec.Prewarmed })
	assert.Equal(t, "10.80.0.0/26", record.Spec.CIDR)
	var users []string
	for _, port := range k.Ports(record.Spec.NetworkID) {
		if port.DeviceID == router {
			port.Host = "router"
		}
		users = append(users, port.Host)
	}
	assert.ElementsMatch(t, append(hosts, "router"), users)
	warm := awaitRest(t, k, c, 0)
	require.Contains(t, warm, portsOf(k, k.Pod(namespace, hosts[0]))[0])

	k.Pod(namespace, hosts[0]) // its port is still on the way
	k.DeleteNamespace(namespace)
	k.Await("the record is gone", func() bool { return apierrors.IsNotFound(read()) })
	assert.Empty(t, k.Ports(record.Spec.NetworkID))
	assert.False(t, networkExists(k, record.Spec.NetworkID))
}

// Such a router has a second port on each network, for SNAT, which is no interface.
func TestLiveNamespacesNetworkLeavesADistributedRouter(t *testing.T) {
	k := labtest.New(t)
	k.RequireBackend("ovs")
	outside := k.Network("192.0.2.0/24")
	k.Put("networks/"+outside.ID, livetest.Fields{"network": livetest.Fields{"router:external": true}})
	prefixes := k.Add("subnetpools", "subnetpool", livetest.Fields{"name": k.Name, "prefixes": []string{"10.88.0.0/16"}, "default_prefixlen": 26})
	router := k.Add("routers", "router", livetest.Fields{"distributed": true, "external_gateway_info": livetest.Fields{"network_id": outside.ID}})
	k.StartController(onDemand("--project", k.ProjectID, "--namespace-subnet-pool", prefixes, "--namespace-router", router)...)

	namespace := k.Namespace()
	var record v1.NamespaceNetwork
	read := func() error { return k.Client.Get(t.Context(), client.ObjectKey{Name: string(namespace.UID)}, &record) }
	k.Await("the network is made", func() bool { return read() == nil && record.Spec.SubnetID != "" })
	require.Contains(t, fmt.Sprint(k.Ports(record.Spec.NetworkID)), "network:router_centralized_snat")
	k.DeleteNamespace(namespace)
	k.Await("the record is gone", func() bool { return apierrors.IsNotFound(read()) })
	assert.False(t, networkExists(k, record.Spec.NetworkID))
}
