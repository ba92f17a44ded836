package pool_test

import (
	"context"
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

func (r *rig) detach(id string) {
	r.t.Helper()
	path := "trunks/" + r.port(id).TrunkID + "/remove_subports"
	require.NoError(r.t, r.call(http.MethodPut, path, fields{"sub_ports": []fields{{"port_id": id}}}))
}

func TestAttachWhoseReplyIsLostKeepsItsPorts(t *testing.T) {
	for name, lose := range map[string]func(*rig){
		"lost": func(r *rig) { r.loseReply(neutronfake.OpAddSubports) },
		"late": func(r *rig) { r.landLate(neutronfake.OpAddSubports, 2*time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			onVM(t, func(t *testing.T, r *rig) {
				lose(r)
				r.start()

				r.prewarm(r.spec, 10)

				r.assertNoLeak()
				assert.Equal(t, []int{10}, r.creates())
				assert.Zero(t, r.fake.CallCount(neutronfake.OpDeletePort))
				r.acquireAll(numbered("pod", 10)...)
			})
		})
	}
}

func TestPortsMadeDuringAnAttachShareTheNext(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.slow(neutronfake.OpAddSubports)
		r.start()

		for _, pod := range r.askAll(numbered("pod", 3)...) {
			pod.lease()
		}

		assert.Equal(t, []int{1, 1, 1}, r.creates())
		assert.Equal(t, 2, r.fake.CallCount(neutronfake.OpAddSubports))
		r.assertNoLeak()
	})
}

func TestDrainDoesNotAttachPortsThatWaitedForTheirTurn(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.slow(neutronfake.OpAddSubports)
		r.start()
		r.askAll(numbered("pod", 4)...)

		r.drain(pool.Selector{All: true})

		assert.Len(t, r.creates(), 3, "the fourth lane is left to the attach")
		assert.Equal(t, 1, r.fake.CallCount(neutronfake.OpAddSubports))
		assert.Empty(t, r.ports())
	})
}

func TestLargeAttachesAreSplit(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.cfg.Batch = 60
		r.start()

		r.prewarm(r.spec, 60)

		assert.Equal(t, []int{60}, r.creates())
		assert.Equal(t, 2, r.fake.CallCount(neutronfake.OpAddSubports))
		r.assertNoLeak()
	})
}

func TestCrashBetweenCreateAndAttachIsUndoneAtTheNextStart(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.fake.Inject(neutronfake.OpAddSubports, 1, neutronfake.Fault{Reply: neutronfake.Hang})
		r.start()
		r.background(func(ctx context.Context) error { return r.Prewarm(ctx, r.spec, 3) })
		require.Len(t, r.portsOn(""), 3)

		r.restart()

		r.assertNoLeak()
		assert.Empty(t, r.portsOn(""))
	})
}

func TestCrashBetweenDetachAndDeleteIsFinishedAtTheNextStart(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.spec, 3)
		r.fake.Inject(neutronfake.OpDeletePort, neutronfake.Always, neutronfake.Fault{Reply: neutronfake.Hang})
		r.background(func(ctx context.Context) error { return r.Drain(ctx, pool.Selector{All: true}) })
		detached := portIDs(r.portsOn(""))
		require.NotEmpty(t, detached)
		r.stop()
		r.fake.ClearFaults()

		r.start()

		r.assertNoLeak()
		assert.Empty(t, r.portsOn(""))
	})
}

func TestVLANIDsComeBackAfterAFailedCreateOrAttach(t *testing.T) {
	for _, op := range []neutronfake.Op{neutronfake.OpCreatePort, neutronfake.OpAddSubports} {
		t.Run(string(op), func(t *testing.T) {
			onVM(t, func(t *testing.T, r *rig) {
				r.nestedOptions = []nested.Option{nested.WithVLANRange(11, 13)}
				r.fake.Inject(op, 1, neutronfake.Fault{Status: http.StatusForbidden, Type: "PolicyNotAuthorized"})
				r.fake.Inject(op, 1, neutronfake.Fault{Reply: neutronfake.DropConnection})
				r.start()
				require.ErrorIs(t, r.Prewarm(r.ctx(), r.spec, 3), pool.ErrForbidden)

				r.acquireAll("a", "b", "c")

				r.assertNoLeak()
			})
		})
	}
}

func TestVLANIDsArePerTrunk(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.nestedOptions = []nested.Option{nested.WithVLANRange(7, 7)}
		r.start()

		for _, owner := range numbered("pod", 3) {
			assert.Equal(t, 7, r.acquireWith(owner, r.specOn(r.addHost())).Port.VLAN)
		}
	})
}

func TestVLANIDThatSomeoneElseTookIsReplaced(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.nestedOptions = []nested.Option{nested.WithVLANRange(1, 6)}
		r.start()
		free := slices.DeleteFunc([]int{1, 2, 3, 4, 5, 6}, func(vlan int) bool { return vlan == r.acquire("a").Port.VLAN })
		for _, vlan := range free[:4] {
			r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID, TrunkID: r.vms[0].TrunkID, VLAN: vlan})
		}

		assert.Equal(t, free[4], r.acquire("b").Port.VLAN)
		r.assertNoLeak()
	})
}

func TestDrainDetachesTheRestWhenOneSubportIsDetachedAlready(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.spec, 5)
		r.detach(r.idle()[2])
		r.deletePort(r.idle()[3])

		r.drain(pool.Selector{All: true})

		assert.Empty(t, r.ports())
	})
}

func TestDetachedSubportThatStillLooksAttachedIsNotHandedOut(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.fake.Configure(neutronfake.WithDeactivationDelay(neutronfake.Never))
		r.start()
		returned := r.acquire("a").Port.ID
		r.prewarm(r.spec, 1)
		for _, id := range []string{returned, r.idle()[0]} {
			r.detach(id)
			r.editPort(id, fields{"device_owner": "trunk:subport"})
			require.Equal(t, "ACTIVE", r.port(id).Status)
		}

		r.release("a")
		r.reconcile()
		r.coolDown()

		assert.Empty(t, r.ports())
	})
}

func TestSubportIsHandedOutOnlyOnceActive(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.fake.Configure(neutronfake.WithActivationDelay(4 * time.Second))
		r.start()

		lease := r.acquire("a")

		assert.True(t, lease.Port.Active)
		assert.Equal(t, "ACTIVE", r.port(lease.Port.ID).Status)
	})
}

func TestSubportThatStaysDownIsReplacedAndCounted(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.cfg.SettleTimeout = 10 * time.Second
		r.fake.Configure(neutronfake.WithActivationDelay(neutronfake.Never))
		r.start()
		call := r.ask("a", r.spec)
		stuck := r.ports()[0].ID
		_, err := r.Acquire(r.within(time.Second), r.request("a"))
		assert.ErrorIs(t, err, pool.ErrNotActive)

		r.fake.Configure(neutronfake.WithActivationDelay(0))

		assert.NotEqual(t, stuck, call.lease().Port.ID)
		assert.Equal(t, uint64(1), r.Stats().StuckPorts)
		events := r.eventsOf(pool.EventPortStuck)
		require.Len(t, events, 1)
		assert.Equal(t, stuck, events[0].PortID)
		r.assertNoLeak()
	})
}

func TestDeletedVMLosesItsPortsAndItsLeasesAreReported(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.start()
		lease := r.acquire("a")
		r.settle()
		require.NoError(t, r.fake.RemoveVM(r.vms[0]))

		r.pass(6 * time.Minute)

		assert.Equal(t, []string{lease.Port.ID}, portIDs(r.ports()))
		assert.Equal(t, []string{"a"}, r.told(pool.EventPortBroken))
		assert.ErrorIs(t, r.ask("b", r.spec).result(), pool.ErrNotFound)
		r.release("a")
		r.coolDown()
		assert.Empty(t, r.ports())
	})
}

func TestRebuiltVMGetsPortsOnItsNewTrunk(t *testing.T) {
	for name, idle := range map[string]int{"cold": 0, "warm": 3} {
		t.Run(name, func(t *testing.T) {
			onVM(t, func(t *testing.T, r *rig) {
				r.onDemand()
				r.start()
				r.acquire("a")
				r.prewarm(r.spec, idle)
				require.NoError(t, r.fake.RemoveVM(r.vms[0]))
				r.vms[0] = r.fake.AddVM(neutronfake.VMOpts{IP: r.spec.Host})
				if idle > 0 {
					r.reconcile()
				}

				assert.Equal(t, r.vms[0].TrunkID, r.acquire("b").Port.TrunkID)

				r.release("a")
				r.assertNoLeak()
				assert.Len(t, r.ports(), 1)
			})
		})
	}
}

func TestMemberCanRunSubportsInFull(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.client = r.fake.MemberClient(neutronfake.DefaultProjectID)
		r.start()
		leases := r.acquireAll("a", "b")
		require.NoError(t, r.SetSecurityGroups(r.ctx(), "b", nil))
		r.release("b")
		r.restart()
		r.assertNoLeak()

		r.assertHolds(leases[0])
		assert.Contains(t, r.idle(), leases[1].Port.ID)
		r.release("a")
		r.drain(pool.Selector{All: true})
		assert.Empty(t, r.ports())
	})
}
