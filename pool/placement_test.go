package pool_test

import (
	"context"
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// onRouted gives the rig an unplaced Spec on a routed network. Its first segment
// has five addresses, for rack1-a and rack1-b; the second has many, for rack2.
// The host node-1 reaches neither.
func onRouted(t *testing.T, test func(*testing.T, *rig)) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.network = r.fake.AddNetwork(neutronfake.NetworkOpts{Segments: []neutronfake.SegmentOpts{
			{CIDRs: []string{"10.1.0.0/29"}, Hosts: []string{"rack1-a", "rack1-b"}},
			{CIDRs: []string{"10.2.0.0/24"}, Hosts: []string{"rack2"}},
		}})
		r.spec.Host, r.spec.NetworkID = "", r.network.ID
		r.onDemand()
		test(t, r)
	})
}

func (r *rig) bind(owner, host string) pool.Lease {
	r.t.Helper()
	lease, err := r.Bind(r.ctx(), owner, pool.Placement{Host: host})
	require.NoError(r.t, err)
	assert.Equal(r.t, host, lease.Spec.Host)
	assert.Equal(r.t, host, r.port(lease.Port.ID).Host)
	r.assertDescribes(lease)
	return lease
}

func (r *rig) bindErr(owner, host string) error {
	_, err := r.Bind(r.ctx(), owner, pool.Placement{Host: host})
	return err
}

// assertSameLease overlooks VIFDetails, of which Neutron shows more once a binding is stored.
func assertSameLease(t *testing.T, want, got pool.Lease) {
	t.Helper()
	want.Port.VIFDetails, got.Port.VIFDetails = nil, nil
	assert.Equal(t, want, got)
}

func (r *rig) profile(portID string) fields {
	var reply struct {
		Port struct {
			Profile fields `json:"binding:profile"`
		}
	}
	client := r.fake.DirectClient()
	_, err := client.Get(r.t.Context(), client.ServiceURL("ports", portID), &reply, nil) //nolint:bodyclose // gophercloud closes it.
	require.NoError(r.t, err)
	return reply.Port.Profile
}

// fillFirstSegment uses up its addresses with other people's ports.
func (r *rig) fillFirstSegment() {
	subnet, _ := r.fake.Subnet(r.network.Subnets[0].ID)
	for range subnet.Free {
		r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID, SubnetIDs: []string{subnet.ID}})
	}
}

func TestUnplacedPortsOnARoutedNetworkAreCreatedOneByOne(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.start()

		r.prewarm(r.spec, 3)

		assert.Equal(t, []int{1, 1, 1}, r.creates())
		assert.Empty(t, r.acquire("a").Port.Addresses)
	})
}

func TestAcquireRepeatedAfterBindAndARestartGivesTheSamePort(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.start()
		unplaced := r.acquireAll("unplaced", "placed")[0]
		placed := r.bind("placed", "rack2")

		r.restart()

		assert.Equal(t, unplaced, r.acquire("unplaced"))
		assertSameLease(t, placed, r.acquire("placed"))
		assertSameLease(t, placed, r.acquireWith("placed", r.specOn("rack2")))
		assert.Empty(t, r.writes())
	})
}

func TestMoveWithinASegmentKeepsTheAddressAndUnplacingGivesItBack(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.start()
		r.acquire("a")
		first := r.bind("a", "rack1-a")

		assertSameLease(t, first, r.bind("a", "rack1-a"))
		assert.Equal(t, first.Port.Addresses, r.bind("a", "rack1-b").Port.Addresses)
		assert.Empty(t, r.bind("a", "").Port.Addresses)
		assert.Len(t, r.bind("a", "rack2").Port.Addresses, 1)
	})
}

func TestFailedMoveLeavesThePortWhereItWas(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.fillFirstSegment()
		r.start()
		r.acquire("a")
		placed := r.bind("a", "rack2")
		began := time.Now()

		assert.ErrorIs(t, r.bindErr("a", "rack1-a"), pool.ErrNoAddresses)
		assert.ErrorIs(t, r.bindErr("a", "node-1"), pool.ErrBinding)

		assert.Zero(t, time.Since(began))
		assert.Equal(t, placed, r.acquire("a"))
		assert.Equal(t, "rack2", r.port(placed.Port.ID).Host)
	})
}

func TestBindToADeadHostIsUndone(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		lease := r.acquire("a")

		assert.ErrorIs(t, r.bindErr("a", "unknown"), pool.ErrBinding)

		assertSameLease(t, lease, r.acquire("a"))
		assert.Equal(t, "ovs", r.port(lease.Port.ID).VIFType)
	})
}

func TestBindRetriesPassingFaultsAndWritesTheProfile(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.start()
		r.acquire("a")
		r.refuse(neutronfake.OpUpdatePort, 1)
		r.loseReply(neutronfake.OpUpdatePort)

		lease, err := r.Bind(r.ctx(), "a", pool.Placement{Host: "rack2", Profile: json.RawMessage(`{"slot":"x7"}`)})

		require.NoError(t, err)
		assert.Len(t, lease.Port.Addresses, 1)
		r.assertDescribes(lease)
		assert.Equal(t, fields{"slot": "x7"}, r.profile(lease.Port.ID))
	})
}

func TestBindThatLandsLateIsMovedBack(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.start()
		id := r.acquire("a").Port.ID
		r.landLate(neutronfake.OpUpdatePort, 10*time.Second)
		r.bind("a", "rack1-a")
		lease := r.bind("a", "rack1-b")

		r.pass(time.Minute)

		assert.Equal(t, "rack1-b", r.port(id).Host)
		r.assertHolds(lease)
	})
}

func TestProfileThatLandsDuringALaterBindIsClearedAgain(t *testing.T) {
	for name, to := range map[string]pool.Placement{
		"same host":    {Host: "rack1-a"},
		"other host":   {Host: "rack1-b"},
		"empty object": {Host: "rack1-b", Profile: json.RawMessage(`{}`)},
	} {
		t.Run(name, func(t *testing.T) {
			onRouted(t, func(t *testing.T, r *rig) {
				r.start()
				id := r.acquire("a").Port.ID
				r.bind("a", "rack1-a")
				r.landLate(neutronfake.OpUpdatePort, 5*time.Second)
				_, err := r.Bind(r.within(time.Millisecond), "a", pool.Placement{Host: "rack1-a", Profile: json.RawMessage(`{"slot":"x7"}`)})
				require.ErrorIs(t, err, context.DeadlineExceeded)
				r.fake.Configure(neutronfake.WithIfMatchRace(10 * time.Second))

				lease, err := r.Bind(r.ctx(), "a", to)
				require.NoError(t, err)
				r.pass(2 * time.Minute)

				assert.Empty(t, lease.Port.Profile)
				assert.Empty(t, r.profile(id))
				r.assertHolds(lease)
			})
		})
	}
}

func TestRefusedBindIsReportedOnlyOnceNoLateWriteCanMoveThePort(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		lease := r.acquire("a")
		r.landLate(neutronfake.OpUpdatePort, 10*time.Second)
		r.fake.Inject(neutronfake.OpUpdatePort, 1, neutronfake.Fault{Status: http.StatusBadRequest})

		require.ErrorIs(t, r.bindErr("a", r.addHost()), pool.ErrInvalid)
		r.stop()
		r.fake.Wait()

		assert.Equal(t, lease.Spec.Host, r.port(lease.Port.ID).Host)
	})
}

func TestMovedPortIsNotActiveUntilPluggedOnItsNewHost(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		require.NoError(t, r.fake.Plug(r.acquire("a").Port.ID))
		require.NoError(t, r.WaitActive(r.ctx(), "a"))

		assert.False(t, r.bind("a", r.addHost()).Port.Active)
		assert.ErrorIs(t, r.WaitActive(r.within(5*time.Second), "a"), context.DeadlineExceeded)
	})
}

func TestReleasedPortReturnsUnplacedToThePoolItCameFrom(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.start()
		id := r.acquire("a").Port.ID
		r.bind("a", "rack1-a")

		r.release("a")
		r.coolDown()

		assert.Empty(t, r.port(id).Host)
		assert.Empty(t, r.port(id).FixedIPs)
		assert.Equal(t, id, r.acquire("b").Port.ID)
		assert.Len(t, r.bind("b", "rack2").Port.Addresses, 1)
	})
}

func TestNextOwnerDoesNotInheritABindingProfile(t *testing.T) {
	for name, host := range map[string]string{"unplaced pool": "", "host's pool": "rack2"} {
		t.Run(name, func(t *testing.T) {
			onRouted(t, func(t *testing.T, r *rig) {
				r.spec.Host = host
				r.start()
				id := r.acquire("a").Port.ID
				_, err := r.Bind(r.ctx(), "a", pool.Placement{Host: "rack2", Profile: json.RawMessage(`{"slot":"x7"}`)})
				require.NoError(t, err)
				require.Equal(t, fields{"slot": "x7"}, r.profile(id))

				r.release("a")
				r.coolDown()

				assert.Empty(t, r.profile(r.acquire("b").Port.ID))
			})
		})
	}
}

func TestPortMovedFromAHostsPoolJoinsItsNewHostsPool(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.start()
		id := r.acquireWith("a", r.specOn("rack1-a")).Port.ID
		r.bind("a", "rack2")

		r.release("a")
		r.coolDown()

		assert.Equal(t, id, r.acquireWith("b", r.specOn("rack2")).Port.ID)
	})
}

func TestUnplacedPortThatSomeoneElseBindsIsLeftThere(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.start()
		id := r.acquire("server").Port.ID
		r.editPort(id, fields{"binding:host_id": "rack2", "device_owner": "compute:nova", "device_id": "server-1"})

		r.reconcile()

		lease, _ := r.Lookup("server")
		assert.Equal(t, "rack2", lease.Spec.Host)
		r.assertDescribes(lease)
		assert.Equal(t, "server-1", r.port(id).DeviceID)
	})
}

func TestWaiterTakesOverIdlePortsOfItsOwnSegmentOnly(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.specOn("rack1-a"), 5)
		r.prewarm(r.specOn("rack2"), 8)

		r.acquireWith("a", r.specOn("rack1-b"))

		assert.Len(t, r.portsOn("rack1-a"), 4)
		assert.Len(t, r.portsOn("rack2"), 8)
	})
}

func TestHostWithoutASegmentIsErrBindingAndStrandsNoAddress(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.start()

		assert.ErrorIs(t, r.Prewarm(r.ctx(), r.specOn("node-1"), 4), pool.ErrBinding)
		assert.ErrorIs(t, r.ask("a", r.specOn("node-1")).result(), pool.ErrBinding)

		r.prewarm(r.specOn("rack1-a"), 5)
	})
}

func TestBindNeedsALeaseAndCannotUnplaceASubport(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.start()
		lease := r.acquire("a")

		assert.ErrorIs(t, r.bindErr("a", ""), pool.ErrUnsupported)
		assert.ErrorIs(t, r.bindErr("nobody", r.spec.Host), pool.ErrUnknownOwner)
		assert.ErrorIs(t, r.ask("b", r.specOn("")).result(), pool.ErrUnsupported)
		r.assertHolds(lease)
	})
}

func TestRefusalAfterAnUnansweredWriteEndsTheCall(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.acquire("a")
		r.settle()
		r.fake.ResetCalls()
		r.landLate(neutronfake.OpUpdatePort, 10*time.Second)
		r.fake.Inject(neutronfake.OpUpdatePort, 2000, neutronfake.Fault{Status: http.StatusForbidden})

		require.ErrorIs(t, r.SetSecurityGroups(r.ctx(), "a", []string{r.addGroup()}), pool.ErrForbidden)
		assert.Less(t, r.fake.CallCount(neutronfake.OpUpdatePort), 20)
	})
}
