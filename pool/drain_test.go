package pool_test

import (
	"context"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func (r *rig) drain(sel pool.Selector) {
	r.t.Helper()
	require.NoError(r.t, r.Drain(r.ctx(), sel))
}

func TestDrainDuringARefillLetsTheNetworkBeDeleted(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		owners := numbered("pod", 6)
		r.acquireAll(owners[:5]...)
		r.slow(neutronfake.OpCreatePort)
		r.acquire(owners[5])
		r.release(owners...)
		require.Equal(t, pool.Counts{Creating: 10, Idle: 4, Cooling: 6}, r.Stats().Ports)

		r.drain(pool.Selector{NetworkID: r.network.ID})

		r.fake.Wait()
		assert.NoError(t, r.call(http.MethodDelete, "networks/"+r.network.ID, nil))
	})
}

func TestDrainFailsWaitersAndAwaitsTheirCreates(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.slow(neutronfake.OpCreatePort)
		r.start()
		calls := r.askAll("a", "b", "c")

		r.drain(pool.Selector{Host: r.spec.Host})

		for _, call := range calls {
			assert.ErrorIs(t, call.result(), pool.ErrDrained)
		}
		r.fake.Wait()
		assert.Empty(t, r.ports())
	})
}

func TestDrainFailsAWaiterWhoseSpecIsStillBeingResolved(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		r.fake.Inject(neutronfake.AnyOp, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: time.Second})
		call := r.ask("a", pool.Spec{Host: r.spec.Host, SubnetIDs: []string{r.network.Subnets[0].ID}})

		r.drain(pool.Selector{NetworkID: r.network.ID})

		assert.ErrorIs(t, call.result(), pool.ErrDrained)
		assert.Empty(t, r.creates())
	})
}

func TestDrainFindsThePortsOfAnUnansweredCreate(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.slow(neutronfake.OpCreatePort)
		r.loseReply(neutronfake.OpCreatePort)
		r.start()
		r.ask("a", r.spec)

		r.drain(pool.Selector{All: true})

		r.fake.Wait()
		assert.Empty(t, r.ports())
	})
}

func TestDrainKeepsLeasesAndDeletesTheirPortsOnRelease(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		lease := r.acquire("a")

		r.drain(pool.Selector{All: true})
		r.pass(10 * time.Minute)

		r.assertHolds(lease)
		assert.Len(t, r.ports(), 1, "a retired pool does not refill")
		assert.True(t, r.Snapshot().Pools[0].Retired)
		r.release("a")
		r.settle()
		assert.Empty(t, r.ports())
		assert.Empty(t, r.Snapshot().Pools)
	})
}

func TestDrainedPoolServesTheNextAcquire(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.acquire("a")
		r.drain(pool.Selector{All: true})

		r.acquire("b")
		r.settle()

		assert.GreaterOrEqual(t, len(r.idle()), r.cfg.Min)
		r.assertNoLeak()
	})
}

func TestDrainTakesOnlyThePoolsThatMatchEveryField(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		host, network, group := r.addHost(), r.addNetwork("10.1.0.0/24"), r.addGroup()
		specs := []pool.Spec{r.spec, r.specOn(host), r.specIn(network), r.specWith(r.group, group)}
		r.start()
		for _, c := range []struct {
			sel   pool.Selector
			stays []bool
		}{
			{pool.Selector{Host: host}, []bool{true, false, true, true}},
			{pool.Selector{NetworkID: network.ID}, []bool{true, true, false, true}},
			{pool.Selector{SubnetID: network.Subnets[0].ID}, []bool{true, true, false, true}},
			{pool.Selector{SecurityGroupID: group}, []bool{true, true, true, false}},
			{pool.Selector{Host: host, NetworkID: network.ID}, []bool{true, true, true, true}},
			{pool.Selector{All: true, Host: host}, []bool{true, false, true, true}},
			{pool.Selector{ProjectID: "another"}, []bool{true, true, true, true}},
			{pool.Selector{ProjectID: neutronfake.DefaultProjectID}, []bool{false, false, false, false}},
		} {
			ids := make([]string, len(specs))
			for i, spec := range specs {
				before := r.idle()
				r.prewarm(spec, 1)
				ids[i] = r.newlyIdle(before)
			}

			r.drain(c.sel)

			for i, id := range ids {
				stays := r.exists(id) && len(r.port(id).SecurityGroupIDs) > 0
				assert.Equal(t, c.stays[i], stays, "%+v, pool %d", c.sel, i)
			}
			r.drain(pool.Selector{All: true})
		}
	})
}

func (r *rig) newlyIdle(before []string) string {
	r.t.Helper()
	now := slices.DeleteFunc(r.idle(), func(id string) bool { return slices.Contains(before, id) })
	require.Len(r.t, now, 1)
	return now[0]
}

func TestDrainByGroupLetsTheGroupBeDeleted(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		doomed := r.addGroup()
		r.start()
		r.prewarm(r.specWith(doomed, r.group), 2)
		r.prewarm(r.spec, 1)
		// This port has the group although its pool does not.
		r.acquire("a")
		require.NoError(t, r.SetSecurityGroups(r.ctx(), "a", []string{doomed}))
		r.release("a")
		require.Error(t, r.call(http.MethodDelete, "security-groups/"+doomed, nil))

		r.drain(pool.Selector{SecurityGroupID: doomed})

		assert.NoError(t, r.call(http.MethodDelete, "security-groups/"+doomed, nil))
		r.assertNoLeak()
	})
}

func TestDrainRightAfterARestartDeletesTheRecoveredPorts(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.spec, 3)
		r.restart()

		r.drain(pool.Selector{Host: r.spec.Host})

		assert.Empty(t, r.ports())
	})
}

func TestDrainGoesOnDeletingAfterItsCallerGivesUp(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.spec, 3)
		r.refuse(neutronfake.OpDeletePort, neutronfake.Always)

		err := r.Drain(r.within(5*time.Second), pool.Selector{All: true})

		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "503")
		r.fake.ClearFaults()
		r.pass(time.Minute)
		assert.Empty(t, r.ports())
	})
}

func TestDrainNamesEachPortThatNeutronRefusesToDelete(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.spec, 4)
		protected := r.idle()[:2]
		r.fake.SetFaultFunc(func(c neutronfake.Call) *neutronfake.Fault {
			if c.Op == neutronfake.OpDeletePort && slices.Contains(protected, c.ID) {
				return &neutronfake.Fault{Status: http.StatusForbidden, Type: "PolicyNotAuthorized"}
			}
			return nil
		})

		err := r.Drain(r.ctx(), pool.Selector{All: true})

		assert.ErrorIs(t, err, pool.ErrForbidden)
		assert.ErrorContains(t, err, protected[0])
		assert.ErrorContains(t, err, protected[1])
		assert.ElementsMatch(t, protected, portIDs(r.ports()))

		r.fake.ClearFaults()
		r.drain(pool.Selector{All: true})
		assert.Empty(t, r.ports())
	})
}
