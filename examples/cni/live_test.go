//go:build live

package main

import (
	"context"
	"os"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/portpool/portpool/examples/cni/internal/testns"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
	"github.com/portpool/portpool/examples/controller/nodeapi"
	"github.com/portpool/portpool/examples/controller/nodeapi/testca"
	"github.com/portpool/portpool/pool/pooladmin"
)

func (l *lab) portOf(pod *corev1.Pod) string { return l.AwaitRecord(pod).Spec.Interfaces[0].PortID }

func TestLivePodsReachEachOtherAsTheirOwnGroupsAllow(t *testing.T) {
	l := newLab(t, settings{"host_routes": []settings{{"destination": "10.60.0.0/16", "nexthop": "10.50.0.254"}}})
	closed := l.ClosedGroup()
	l.namespace.Annotations = map[string]string{"portpool.portpool.github.io/allowed-security-groups": closed}
	require.NoError(t, l.Client.Update(t.Context(), l.namespace))
	one, two := l.host(1), l.host(2)
	admin := pooladmin.NewClient(l.startController("--security-group-annotations").Socket)
	require.NoError(t, admin.Populate(t.Context(), pooladmin.Population{Hosts: []string{one.name, two.name}, Count: 1}))
	pooled, err := admin.Status(t.Context(), pooladmin.Selector{})
	require.NoError(t, err)

	clientPod, serverPod := l.Pod(l.namespace, one.name), l.Pod(l.namespace, two.name)
	client, server := one.start(clientPod, rpcOnly), two.start(serverPod, apiOnly)
	port := l.Port(l.portOf(serverPod))
	assert.Contains(t, pooled.Pools[0].IdlePortIDs, l.portOf(clientPod))
	assert.Contains(t, pooled.Pools[1].IdlePortIDs, port.ID)
	assert.Equal(t, "ACTIVE", port.Status)
	assert.Equal(t, "ACTIVE", l.Port(l.portOf(clientPod)).Status)
	link, _ := server.run("ip", "address", "show", "eth0")
	assert.Regexp(t, "(?s)mtu 1442 .*"+port.MAC+".*"+port.FixedIPs[0].Address+"/24", link)
	routes, _ := server.run("ip", "route")
	assert.Regexp(t, "(?s)default via 10.50.0.1 .*10.60.0.0/16 via 10.50.0.254", routes)
	require.True(t, client.pings(server, 10))
	require.True(t, server.pings(client, 10))
	testns.AssertTCP(t, client.netns, server.netns, server.address())

	serverPod.Annotations = map[string]string{"portpool.portpool.github.io/security-groups": closed}
	require.NoError(t, l.Client.Update(t.Context(), serverPod))
	l.Await("the closed group blocks pings", func() bool { return !client.pings(server, 2) })
	assert.True(t, server.pings(client, 10), "the closed pod is still plugged")

	require.NoError(t, server.del())
	require.NoError(t, server.del())
	assert.Empty(t, two.leftovers())
	l.DeletePod(serverPod)
	awaitIdle(l, admin, 1)
	nextPod := l.Pod(l.namespace, two.name)
	next := two.start(nextPod, rpcOnly)
	require.Equal(t, port.ID, l.portOf(nextPod))
	assert.Equal(t, []string{l.open}, l.Port(port.ID).SecurityGroups)
	assert.True(t, client.pings(next, 10))
}

func awaitIdle(l *lab, admin *pooladmin.Client, want int) {
	l.t.Helper()
	l.Await("the returned ports are idle", func() bool {
		status, err := admin.Status(l.t.Context(), pooladmin.Selector{})
		require.NoError(l.t, err)
		idle, busy := 0, 0
		for _, p := range status.Pools {
			idle, busy = idle+p.Ports.Idle, busy+p.Ports.Cooling+p.Ports.Cleaning+p.Ports.Deleting
		}
		return idle >= want && busy == 0
	})
}

func TestLiveOnlyAPodsOwnNodeIsAnswered(t *testing.T) {
	l := newLab(t, nil)
	one, two := l.host(1), l.host(2)
	l.startController()
	pod := l.Pod(l.namespace, one.name)
	ask := func(identity string) error {
		_, err := nodeapi.NewClient([]string{"https://" + l.rpcAddress}, l.ca.TLS(identity)).Ports(t.Context(), pod.UID)
		return err
	}

	require.NoError(t, ask(l.ca.Node(one.name)))
	assert.ErrorContains(t, ask(""), "certificate required")
	assert.ErrorContains(t, ask(testca.New(t).Node(one.name)), "unknown certificate authority")
	assert.ErrorIs(t, ask(l.ca.Client("alice")), nodeapi.ErrRefused)
	assert.ErrorContains(t, two.newSandbox().add(pod), "the pod is not on this node")
	assert.Empty(t, two.leftovers())
}

func TestLiveTheNodeKeepsItselfTidyAlsoWithoutTheController(t *testing.T) {
	l := newLab(t, nil)
	h := l.host(1)
	_, withSecond := l.secondInterface()
	controller := l.startController("--ovn-nb", os.Getenv("LAB_OVN_NB"))
	pod, neverActive := l.Pod(l.namespace, h.name, withSecond), l.Pod(l.namespace, h.name)
	first := h.start(pod, rpcOnly)
	assert.Equal(t, []string{"eth0", "eth1"}, testns.LinkNames(t, first.netns))
	if os.Getenv("LAB_OVN_NB") != "" {
		assert.Contains(t, controller.Log(), "watching OVN's northbound database")
	}
	l.Await("the record says ACTIVE", func() bool {
		interfaces := l.AwaitRecord(pod).Spec.Interfaces
		return interfaces[0].Active && interfaces[1].Active
	})
	l.AwaitRecord(neverActive)
	controller.Stop()

	second := h.start(pod)
	assert.Empty(t, testns.LinkNames(t, first.netns), "a new sandbox takes the ports over")
	require.NoError(t, first.del())
	require.NoError(t, second.check())
	before := h.leftovers()

	failed := h.newSandbox()
	assert.Equal(t, types.ErrTryAgainLater, codeOf(failed.add(neverActive, settings{"timeoutSeconds": 1})))
	// Later releases name the bridge in the binding, which overrides the setting.
	if os.Getenv("LAB_RELEASE") == "21" {
		assert.ErrorContains(t, failed.add(neverActive, settings{"bridge": "br-none"}), "br-none")
	}
	assert.Empty(t, testns.LinkNames(t, failed.netns))
	assert.Equal(t, before, h.leftovers(), "a failed ADD leaves nothing")

	require.NoError(t, failed.add(neverActive, settings{"wait": "none"}))
	_, err := failed.run("ip", "route", "del", "default")
	require.NoError(t, err)
	assert.ErrorContains(t, failed.check(), "route to 0.0.0.0/0 is missing")

	// A runtime that has lost its cache can clean up only through the plugin's own GC.
	h.cni = libcni.NewCNIConfigWithCacheDir([]string{l.path}, t.TempDir(), nil)
	require.NoError(t, h.invoke(nil, func(ctx context.Context, list *libcni.NetworkConfigList) error {
		return h.cni.GCNetworkList(ctx, list, &libcni.GCArgs{ValidAttachments: []wiring.AttachmentID{{ContainerID: second.runtime.ContainerID, IfName: "eth0"}}})
	}))
	assert.Equal(t, before, h.leftovers())

	require.NoError(t, testns.Destroy(second.netns))
	require.NoError(t, second.del())
	assert.Empty(t, h.leftovers())

	assert.NoError(t, h.invoke(nil, h.cni.GetStatusNetworkList))
	assert.EqualValues(t, 50, codeOf(h.invoke([]settings{{"bridge": "br-none"}}, h.cni.GetStatusNetworkList)))
	versions, err := h.cni.GetVersionInfo(t.Context(), "portpool")
	require.NoError(t, err)
	assert.Contains(t, versions.SupportedVersions(), "1.1.0")
}
