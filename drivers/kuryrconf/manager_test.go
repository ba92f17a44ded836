package kuryrconf_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/kuryrconf"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

type labels map[string]string

func (l labels) podVIF(_ context.Context, host string) (string, error) { return l[host], nil }

func nothingHeld(context.Context) ([]pool.Holding, error) { return nil, nil }

// start runs a Manager until the test ends.
func start(t *testing.T, m *pool.Manager) {
	t.Helper()
	stopped := make(chan error, 1)
	go func() { stopped <- m.Start(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-stopped) })
}

// awaitIdle waits out the cool-down that ports get at a start.
func awaitIdle(t *testing.T, m *pool.Manager, c *kuryrconf.Config, host string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	spec := c.Spec
	spec.Host = host
	require.NoError(t, m.Prewarm(ctx, spec, 1))
}

func acquire(t *testing.T, m *pool.Manager, c *kuryrconf.Config, owner, host string) (pool.Lease, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	spec := c.Spec
	spec.Host = host
	return m.Acquire(ctx, pool.Request{Owner: owner, Spec: spec})
}

// cluster is a fake with a pod network and a VM, and a kuryr.conf that names them.
type cluster struct {
	fake    *neutronfake.Server
	network neutronfake.Network
	vm      neutronfake.VM
	conf    *kuryrconf.Config
}

func newCluster(t *testing.T, options string) cluster {
	t.Helper()
	fake := neutronfake.Start(t)
	pods := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
	nodes := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.1.0.0/24"}})
	text := fmt.Sprintf("[neutron_defaults]\npod_subnet=%s\n[pod_vif_nested]\nworker_nodes_subnets=%s\n%s",
		pods.Subnets[0].ID, nodes.Subnets[0].ID, options)
	return cluster{fake, pods, fake.AddVM(neutronfake.VMOpts{NetworkID: nodes.ID}), parse(t, text)}
}

func TestLabelsPickTheDriverAndTheMappingSaysWhichIsPooled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, "[vif_pool]\nvif_pool_mapping=nested-vlan:nested,neutron-vif:noop\nports_pool_min=2\nports_pool_batch=4")
		m, err := c.conf.NewManager(c.fake.Client(), labels{c.vm.IP.String(): "nested-vlan"}.podVIF)
		require.NoError(t, err)
		start(t, m)

		onMetal, err := acquire(t, m, c.conf, "a", "node-1")
		require.NoError(t, err)
		synctest.Wait()
		ports := c.fake.NetworkPorts(c.network.ID)
		require.Len(t, ports, 1, "noop keeps no idle port")
		assert.Equal(t, []string{onMetal.Port.ID, "node-1"}, []string{ports[0].ID, ports[0].Host})

		inVM, err := acquire(t, m, c.conf, "b", c.vm.IP.String())
		require.NoError(t, err)
		synctest.Wait()
		assert.Equal(t, c.vm.TrunkID, inVM.Port.TrunkID)
		trunk, _ := c.fake.Trunk(c.vm.TrunkID)
		assert.Len(t, trunk.Subports, 4)
	})
}

func TestVMsAreLookedForOnlyOnTheNodeSubnets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, "[kubernetes]\npod_vif_driver=nested-vlan\nvif_pool_driver=nested")
		stranger := c.fake.AddVM(neutronfake.VMOpts{})
		m, err := c.conf.NewManager(c.fake.Client(), nil)
		require.NoError(t, err)
		start(t, m)

		_, err = acquire(t, m, c.conf, "a", c.vm.IP.String())
		assert.NoError(t, err)
		_, err = acquire(t, m, c.conf, "b", stranger.IP.String())
		assert.ErrorIs(t, err, pool.ErrNotFound)
	})
}

func TestALabelThatCannotBeServedFailsTheRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, "[kubernetes]\nvif_pool_driver=neutron")
		errNoNode := errors.New("no such node")
		m, err := c.conf.NewManager(c.fake.Client(), func(_ context.Context, host string) (string, error) {
			if host == "unknown" {
				return "", errNoNode
			}
			return host, nil
		})
		require.NoError(t, err)
		start(t, m)

		for label, want := range map[string]string{"nested-vlan": "vif_pool_mapping", "sriov": `"sriov" is not supported`} {
			_, err = acquire(t, m, c.conf, label, label)
			assert.ErrorIs(t, err, pool.ErrInvalid)
			assert.ErrorContains(t, err, want)
		}
		_, err = acquire(t, m, c.conf, "a", "unknown")
		assert.ErrorIs(t, err, errNoNode)
		assert.Empty(t, c.fake.NetworkPorts(c.network.ID))
	})
}

func TestVIFForReadsLabelsAsPeopleTypeThem(t *testing.T) {
	c := &kuryrconf.Config{DefaultVIF: vm, Pooled: pooled{vm: true, bareMetal: false}}
	for label, want := range map[string]kuryrconf.VIF{"": vm, "Nested-VLAN": vm, "neutron-vif": bareMetal, "generic": bareMetal} {
		got, err := c.VIFFor(label)
		require.NoError(t, err)
		assert.Equal(t, want, got, label)
	}
}

func TestAConfigFilledInByHandIsChecked(t *testing.T) {
	client := neutronfake.Start(t).Client()
	good := kuryrconf.Config{Pool: pool.DefaultConfig("blue"), DefaultVIF: vm, Pooled: pooled{vm: true}}
	_, err := good.NewManager(client, nil)
	require.NoError(t, err)
	_, err = good.NewManager(nil, nil)
	assert.ErrorIs(t, err, pool.ErrInvalid)

	for _, bad := range []pooled{nil, {bareMetal: true}, {vm: true, "sriov": true}} {
		c := good
		c.Pooled = bad
		_, err := c.NewManager(client, nil)
		assert.ErrorIs(t, err, pool.ErrInvalid, bad)
	}
}

func TestAdoptionTakesOnlyKuryrsTaggedPorts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, "[kubernetes]\nvif_pool_driver=neutron\n[vif_pool]\nports_pool_min=0\n[neutron_defaults]\nresource_tags=k8s")
		left := neutronfake.PortOpts{NetworkID: c.network.ID, DeviceOwner: "compute:kuryr", Host: "node-1"}
		untagged := c.fake.AddPort(left)
		left.Tags = []string{"k8s"}
		tagged := c.fake.AddPort(left)

		var err error
		c.conf.Pool.Held = nothingHeld
		c.conf.Pool.Adopt, err = c.conf.Adoption(t.Context(), c.fake.Client())
		require.NoError(t, err)
		m, err := c.conf.NewManager(c.fake.Client(), nil)
		require.NoError(t, err)
		start(t, m)

		awaitIdle(t, m, c.conf, "node-1")
		lease, err := acquire(t, m, c.conf, "a", "node-1")
		require.NoError(t, err)
		assert.Equal(t, tagged.ID, lease.Port.ID)
		assert.Zero(t, c.fake.CallCount(neutronfake.OpCreatePort))
		after, _ := c.fake.Port(untagged.ID)
		assert.Equal(t, untagged, after)
	})
}

func TestAdoptionNeedsAPodSubnetThatExists(t *testing.T) {
	client := neutronfake.Start(t).Client()
	for subnet, want := range map[string]error{
		"": pool.ErrInvalid, "../ports": pool.ErrInvalid, "0a000000-0000-4000-8000-000000000001": pool.ErrNotFound,
	} {
		_, err := parse(t, "[neutron_defaults]\npod_subnet="+subnet).Adoption(t.Context(), client)
		assert.ErrorIs(t, err, want)
		assert.ErrorContains(t, err, "[neutron_defaults] pod_subnet")
	}
}
