package pool_test

import (
	"context"
	"encoding/json"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestLeaseHasAllThatAPluginNeeds(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		network := r.fake.AddNetwork(neutronfake.NetworkOpts{MTU: 1400})
		subnet := r.fake.AddSubnet(neutronfake.SubnetOpts{
			NetworkID: network.ID, CIDR: "10.7.0.0/24", DNS: []string{"10.7.0.53"},
			Routes: []neutronfake.Route{{Destination: "10.8.0.0/16", NextHop: "10.7.0.254"}},
		})
		r.start()

		lease := r.acquireWith("a", r.specIn(network))

		port := r.port(lease.Port.ID)
		assert.Equal(t, []pool.Address{{
			SubnetID: subnet.ID, Prefix: netip.PrefixFrom(port.FixedIPs[0].Address, 24), Gateway: subnet.Gateway,
			Routes: []pool.Route{{Destination: netip.MustParsePrefix("10.8.0.0/16"), NextHop: netip.MustParseAddr("10.7.0.254")}},
			DNS:    []netip.Addr{netip.MustParseAddr("10.7.0.53")},
		}}, lease.Port.Addresses)
		assert.Equal(t, 1400, lease.Port.MTU)
		assert.Equal(t, "ovs", lease.Port.VIFType)
		assert.True(t, json.Valid(lease.Port.VIFDetails))
		assert.Equal(t, pool.Spec{
			Host: r.spec.Host, ProjectID: network.ProjectID, NetworkID: network.ID, SubnetIDs: []string{subnet.ID},
			SecurityGroupIDs: []string{r.group}, VNICType: "normal",
		}, lease.Spec)
	})
}

func TestRepeatedAcquireGivesTheSamePortWithoutARequest(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		first := r.acquire("a")
		r.settle()
		r.fake.ResetCalls()

		assert.Equal(t, first, r.acquire("a"))
		assert.Zero(t, r.fake.CallCount())
	})
}

func TestConcurrentAcquiresOfOneOwnerShareOnePort(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.slow(neutronfake.OpCreatePort)
		r.start()
		calls := r.askAll("a", "a", "a")

		calls[0].cancel()

		assert.Equal(t, calls[1].lease(), calls[2].lease())
		assert.Len(t, r.ports(), 1)
	})
}

func TestRepeatedAcquireAppliesTheGroupsNowAskedFor(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		first, other := r.acquire("a"), r.addGroup()

		second := r.acquireWith("a", r.specWith(other))

		assert.Equal(t, first.Port.ID, second.Port.ID)
		assert.Equal(t, []string{other}, second.Spec.SecurityGroupIDs)
	})
}

func TestRequestThatContradictsTheLeaseIsAConflict(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		lease := r.acquire("a")
		second := r.fake.AddSubnet(neutronfake.SubnetOpts{NetworkID: r.network.ID, CIDR: "10.0.1.0/24"})
		for field, change := range map[string]func(*pool.Spec){
			"host":      func(s *pool.Spec) { s.Host = r.addHost() },
			"project":   func(s *pool.Spec) { s.ProjectID = "another" },
			"network":   func(s *pool.Spec) { s.NetworkID = r.addNetwork("10.1.0.0/24").ID },
			"subnet":    func(s *pool.Spec) { s.SubnetIDs = []string{second.ID} },
			"VNIC type": func(s *pool.Spec) { s.VNICType = "direct" },
		} {
			spec := r.spec
			change(&spec)
			assert.ErrorIs(t, r.ask("a", spec).result(), pool.ErrConflict, field)
			r.assertHolds(lease)
		}
	})
}

func TestSpecsThatMeanTheSameShareAPool(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.start()
		one, two, subnet := r.group, r.addGroup(), r.network.Subnets[0].ID
		specs := []pool.Spec{
			{NetworkID: r.network.ID, SecurityGroupIDs: []string{one, two}},
			{NetworkID: r.network.ID, SecurityGroupIDs: []string{two, one, two}},
			{SubnetIDs: []string{subnet}, SecurityGroupIDs: []string{one, two}},
			{SubnetIDs: []string{strings.ToUpper(subnet)}, SecurityGroupIDs: []string{one, two}},
			{NetworkID: r.network.ID, ProjectID: r.network.ProjectID, VNICType: "normal", SecurityGroupIDs: []string{one, two}},
		}
		for i, owner := range numbered("pod", len(specs)) {
			specs[i].Host = r.spec.Host
			r.acquireWith(owner, specs[i])
		}
		r.settle()

		assert.Len(t, r.Snapshot().Pools, 1)
		assert.Len(t, r.ports(), r.cfg.Batch)
	})
}

func TestTwoNetworksOnOneHostAreKeptApart(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		second := r.addNetwork("10.1.0.0/24")
		r.start()
		leases := []pool.Lease{r.acquire("a/eth0"), r.acquireWith("a/eth1", r.specIn(second))}
		r.settle()

		r.restart()
		r.quarantine()

		r.assertHolds(leases...)
		assert.Equal(t, second.ID, r.acquireWith("b/eth1", r.specIn(second)).Spec.NetworkID)
		assert.Equal(t, r.network.ID, r.acquire("b/eth0").Spec.NetworkID)
		assert.Empty(t, r.creates())
	})
}

func TestDualStackLeaseHasEveryAddressAlsoAfterARestart(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.spec = r.specIn(r.addNetwork("10.1.0.0/24", "fd00:1::/64"))
		r.start()
		before := r.acquire("a")
		require.Len(t, before.Port.Addresses, 2)
		r.settle()

		r.restart()
		r.quarantine()

		r.assertHolds(before)
		assert.Len(t, r.acquire("b").Port.Addresses, 2)
		assert.Empty(t, r.creates())
	})
}

func TestWaitersAreServedInOrder(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.slow(neutronfake.OpCreatePort)
		r.start()
		owners := numbered("pod", 25)

		r.acquireAll(owners...)

		assert.Equal(t, owners, r.told(pool.EventGranted))
	})
}

func TestCancelledWaiterCancelsNoSharedWorkAndLeaksNothing(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.cfg.MaxCallsPerPool = 1
		r.slow(neutronfake.OpCreatePort)
		r.start()
		calls := r.askAll("impatient", "patient")

		calls[0].cancel()

		assert.ErrorIs(t, calls[0].result(), context.Canceled)
		calls[1].lease()
		assert.Equal(t, []int{1}, r.creates(), "the port ordered for the first goes to the second")
		assert.False(t, r.holds("impatient"))
		r.assertNoLeak()
	})
}

func TestAcquireCancelledWhileItsNameIsWrittenLeavesNoLease(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		r.prewarm(r.spec, 1)
		r.slow(neutronfake.OpUpdatePort)
		call := r.ask("a", r.spec)

		call.cancel()

		assert.ErrorIs(t, call.result(), context.Canceled)
		r.assertNoLeak()
		r.restart()
		assert.False(t, r.holds("a"))
	})
}

func TestWaiterTakesARecycledPortIfThatComesFirst(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.cfg.CoolDown = 0
		r.start()
		first := r.acquire("a")
		r.slow(neutronfake.OpCreatePort)
		waiter := r.ask("b", r.spec)

		r.release("a")

		assert.Equal(t, first.Port.ID, waiter.lease().Port.ID)
		assert.Less(t, waiter.took, time.Second)
		r.assertNoLeak()
	})
}

func TestLeaseIsACopy(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		lease := r.acquire("a")
		looked, _ := r.Lookup("a")

		for _, copied := range []pool.Lease{lease, looked, r.Snapshot().Leases[0].Lease} {
			copied.Port.MAC[0]++
			copied.Port.Addresses[0].Prefix = netip.Prefix{}
			copied.Spec.SecurityGroupIDs[0] = "changed"
		}

		r.assertHolds(lease)
		assert.Equal(t, []string{r.group}, r.acquire("a").Spec.SecurityGroupIDs)
	})
}

func TestLookupKnowsAnOwnerOnlyWhileItHoldsAPort(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.slow(neutronfake.OpCreatePort)
		r.start()
		call := r.ask("a", r.spec)
		assert.False(t, r.holds("a"))

		r.assertHolds(call.lease())

		r.release("a")
		assert.False(t, r.holds("a"))
	})
}

func TestPortsBelongToTheProjectAskedFor(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		shared := r.fake.AddNetwork(neutronfake.NetworkOpts{ProjectID: "landlord", Shared: true, CIDRs: []string{"10.1.0.0/24"}})
		r.start()
		spec := pool.Spec{Host: r.spec.Host, NetworkID: shared.ID}
		byDefault := r.acquireWith("a", spec)
		spec.ProjectID = "tenant"
		asked := r.acquireWith("b", spec)

		assert.Equal(t, "landlord", r.port(byDefault.Port.ID).ProjectID)
		assert.Equal(t, "tenant", r.port(asked.Port.ID).ProjectID)
	})
}

func TestPermanentErrorsComePromptlyAndLeaveNothing(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		for missing, spec := range map[string]pool.Spec{
			"network": {Host: r.spec.Host, NetworkID: missingID},
			"subnet":  {Host: r.spec.Host, SubnetIDs: []string{missingID}},
			"group":   r.specWith(missingID),
		} {
			call := r.ask("a", spec)
			assert.ErrorIs(t, call.result(), pool.ErrNotFound, missing)
			assert.Less(t, call.took, time.Second, missing)
		}
		assert.Empty(t, r.ports())
		r.acquire("a")
	})
}
