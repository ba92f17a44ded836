package pool_test

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// useSmallSubnet moves the rig to a network with room for five ports.
func (r *rig) useSmallSubnet() {
	r.network = r.addNetwork("10.9.0.0/29")
	r.spec = r.specIn(r.network)
}

// underEachLimit runs a test with room for five ports, and gives it the error for a sixth.
func underEachLimit(t *testing.T, test func(t *testing.T, r *rig, full error)) {
	t.Parallel()
	t.Run("quota", func(t *testing.T) {
		onEachDriver(t, func(t *testing.T, r *rig) {
			r.addHost()
			r.allowPorts(5)
			test(t, r, pool.ErrQuota)
		})
	})
	t.Run("subnet", func(t *testing.T) {
		onEachDriver(t, func(t *testing.T, r *rig) {
			r.addHost()
			r.useSmallSubnet()
			test(t, r, pool.ErrNoAddresses)
		})
	})
	t.Run("trunk", func(t *testing.T) {
		onVM(t, func(t *testing.T, r *rig) {
			r.nestedOptions = []nested.Option{nested.WithVLANRange(11, 15)}
			test(t, r, pool.ErrNoVLANs)
		})
	})
}

// rival returns a Spec of another pool, not a sibling, that needs the same room.
func (r *rig) rival(full error) pool.Spec {
	switch {
	case errors.Is(full, pool.ErrNoVLANs):
		return r.specIn(r.addNetwork("10.1.0.0/24"))
	case len(r.vms) > 0:
		return r.specOn(r.vms[1].IP.String())
	}
	return r.specOn("node-2")
}

func TestQuotaJustBelowABatchIsUsedToItsLastPort(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.allowPorts(9)
		r.start()

		for _, owner := range numbered("pod", 9) {
			r.acquire(owner)
			r.settle()
		}

		assert.ErrorIs(t, r.ask("tenth", r.spec).result(), pool.ErrQuota)
	})
}

func TestUnusedPoolStopsAskingForRoomUntilItsNextOwner(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.allowPorts(1)
		r.start()
		r.acquire("a")
		r.pass(90 * time.Minute)
		r.fake.ResetCalls()

		r.pass(time.Hour)
		assert.Zero(t, r.fake.CallCount(neutronfake.OpCreatePort))

		r.allowPorts(20)
		r.acquire("b")
		r.pass(10 * time.Minute)
		assert.NotEmpty(t, r.idle())
	})
}

// Until Neutron answers a create, it counts those ports twice: as reserved and as used.
func TestQuotaRefusalBesideAnotherCreateIsNotFinal(t *testing.T) {
	for name, host := range map[string]string{"same pool": "node-1", "another pool": "node-2"} {
		t.Run(name, func(t *testing.T) {
			onBareMetal(t, func(_ *testing.T, r *rig) {
				r.addHost()
				r.onDemand()
				r.allowPorts(2)
				r.start()
				answered := time.Now().Add(5 * time.Second)
				r.fake.Inject(neutronfake.OpCreatePort, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: time.Until(answered)})
				r.fake.SetFaultFunc(func(c neutronfake.Call) *neutronfake.Fault {
					if c.Op == neutronfake.OpCreatePort && c.Start.Before(answered) {
						return &neutronfake.Fault{Status: http.StatusConflict, Type: "OverQuota", Delay: 700 * time.Millisecond}
					}
					return nil
				})

				first, second := r.ask("a", r.spec), r.ask("b", r.specOn(host))

				first.lease()
				second.lease()
			})
		})
	}
}

func TestBurstPastALimitServesTheFirstAndRefusesTheRestPromptly(t *testing.T) {
	underEachLimit(t, func(t *testing.T, r *rig, full error) {
		r.slow(neutronfake.OpCreatePort)
		r.start()

		calls := r.askAll(numbered("pod", 12)...)

		for _, call := range calls[:5] {
			call.lease()
		}
		for _, call := range calls[5:] {
			assert.ErrorIs(t, call.result(), full)
			assert.Less(t, call.took, 15*time.Second)
		}
		r.assertNoLeak()
	})
}

func TestWaiterAtALimitWaitsForACoolingPort(t *testing.T) {
	underEachLimit(t, func(t *testing.T, r *rig, full error) {
		r.start()
		leases := r.acquireAll(numbered("pod", 5)...)
		r.release(leases[0].Owner)

		calls := r.askAll("first", "second")

		assert.Equal(t, leases[0].Port.ID, calls[0].lease().Port.ID)
		assert.ErrorIs(t, calls[1].result(), full)
		assert.Less(t, calls[1].took, r.cfg.CoolDown)
	})
}

func TestWaitersTakeOverTheRoomOfAnotherPoolsIdlePorts(t *testing.T) {
	underEachLimit(t, func(t *testing.T, r *rig, full error) {
		r.start()
		resident := r.acquireWith("resident", r.rival(full))
		r.pass(time.Minute)
		require.Len(t, r.idle(), 4)

		r.acquireAll("a", "b", "c", "d")

		assert.ErrorIs(t, r.ask("e", r.spec).result(), full)
		r.assertHolds(resident)
		r.assertNoLeak()
	})
}

func TestWaiterTakesOverTheRoomOfAnotherPoolsCoolingPort(t *testing.T) {
	underEachLimit(t, func(t *testing.T, r *rig, full error) {
		r.start()
		r.acquireAll(numbered("pod", 5)...)
		r.release("pod-0")

		call := r.ask("a", r.rival(full))

		call.lease()
		assert.GreaterOrEqual(t, call.took, r.cfg.CoolDown, "the address still rests")
	})
}

func TestLostCreateThatTookTheLastRoomRefusesNoWaiter(t *testing.T) {
	underEachLimit(t, func(_ *testing.T, r *rig, _ error) {
		r.onDemand()
		r.start()
		r.acquireAll(numbered("pod", 4)...)
		r.loseReply(neutronfake.OpCreatePort)

		r.acquire("last")

		r.assertNoLeak()
	})
}

func TestPoolsBelowTheirMinDoNotRobEachOther(t *testing.T) {
	underEachLimit(t, func(t *testing.T, r *rig, full error) {
		r.start()
		r.acquire("a")
		r.settle()
		r.acquireWith("b", r.rival(full))
		r.pass(time.Minute)
		r.fake.ResetCalls()

		r.pass(20 * time.Minute)

		assert.Zero(t, r.fake.CallCount(neutronfake.OpDeletePort))
		assert.Less(t, len(r.creates()), 25, "refills back off")
	})
}

func TestBulkCreateNeverOverrunsASubnet(t *testing.T) {
	for name, member := range map[string]bool{"admin": false, "member": true} {
		t.Run(name, func(t *testing.T) {
			onVM(t, func(t *testing.T, r *rig) {
				r.network = r.addNetwork("10.9.0.0/27")
				r.spec = r.specIn(r.network)
				if member {
					r.client = r.fake.MemberClient(neutronfake.DefaultProjectID)
				}
				r.slow(neutronfake.OpCreatePort)
				r.start()
				var calls []*pending
				for range 4 {
					spec := r.specOn(r.addHost())
					for _, owner := range numbered(spec.Host, 10) {
						calls = append(calls, r.ask(owner, spec))
					}
				}

				served := slices.DeleteFunc(calls, func(p *pending) bool { return p.result() != nil })

				subnet, _ := r.fake.Subnet(r.network.Subnets[0].ID)
				assert.Zero(t, subnet.Stranded)
				assert.Len(t, served, 29)
				assert.Greater(t, slices.Max(r.creates()), 1)
			})
		})
	}
}

func TestFullSubnetHoldsUpNoOtherPoolAndNoCleanUp(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		roomy := r.spec
		r.useSmallSubnet()
		r.start()
		owners := numbered("pod", 5)
		r.acquireAll(owners...)
		require.ErrorIs(t, r.ask("sixth", r.spec).result(), pool.ErrNoAddresses)

		other := r.ask("other", roomy)
		other.lease()
		r.release(owners...)
		r.drain(pool.Selector{NetworkID: r.network.ID})

		assert.Less(t, other.took, time.Second)
		assert.Empty(t, r.ports())
	})
}

func TestRoomThatComesFromOutsideIsUsedAtTheNextRequest(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useSmallSubnet()
		r.start()
		r.acquireAll(numbered("pod", 5)...)
		require.ErrorIs(t, r.ask("sixth", r.spec).result(), pool.ErrNoAddresses)

		r.fake.AddSubnet(neutronfake.SubnetOpts{NetworkID: r.network.ID, CIDR: "10.9.1.0/24"})
		r.pass(time.Minute)

		r.acquire("sixth")
	})
}
