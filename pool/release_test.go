package pool_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestReleaseOfAnUnknownOwnerSucceedsWithoutARequest(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.fake.ResetCalls()

		r.release("nobody")

		assert.Zero(t, r.fake.CallCount())
	})
}

func TestRepeatedReleaseLeavesThePortsNewOwnerAlone(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		old := r.acquire("old")
		r.release("old")
		r.coolDown()
		next := r.acquire("next")
		require.Equal(t, old.Port.ID, next.Port.ID)

		r.release("old")
		r.coolDown()

		r.assertHolds(next)
		assert.Empty(t, r.idle())
	})
}

func TestReleaseReturnsOnceNeutronNoLongerNamesTheOwner(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.start()
		lease := r.acquire("a")
		r.refuse(neutronfake.OpUpdatePort, 2)

		r.release("a")

		assert.Equal(t, pool.IdleName, r.port(lease.Port.ID).Name)
	})
}

func TestReleaseWithAStoreMakesNoRequest(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		r.acquire("a")
		r.settle()
		r.fake.ResetCalls()

		r.release("a")
		r.settle()

		assert.Zero(t, r.fake.CallCount())
	})
}

func TestReleaseFinishesAfterItsCallerGivesUp(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.start()
		lease := r.acquire("a")
		r.refuse(neutronfake.OpUpdatePort, neutronfake.Always)

		assert.ErrorIs(t, r.Release(r.within(time.Second), "a"), context.DeadlineExceeded)
		r.fake.ClearFaults()

		r.assertNoLeak()
		assert.Equal(t, pool.IdleName, r.port(lease.Port.ID).Name)
		assert.Contains(t, r.idle(), lease.Port.ID)
	})
}

func TestOwnerThatReturnsDuringItsReleaseNeverHasTwoPorts(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.start()
		old := r.acquire("a")
		r.settle()
		r.refuse(neutronfake.OpUpdatePort, 3)
		released := r.background(func(ctx context.Context) error { return r.Release(ctx, "a") })

		again := r.acquire("a")

		assert.Equal(t, pool.IdleName, r.port(old.Port.ID).Name)
		assert.NoError(t, <-released)
		r.assertHolds(again)
	})
}

func TestReleaseGivesUpAWaitersTurn(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.slow(neutronfake.OpCreatePort)
		r.start()
		call := r.ask("a", r.spec)

		r.release("a")

		assert.ErrorIs(t, call.result(), pool.ErrUnknownOwner)
		r.assertNoLeak()
		assert.False(t, r.holds("a"))
	})
}

func TestReleaseOfAPortThatIsGoneSucceeds(t *testing.T) {
	inEachMode(t, func(_ *testing.T, r *rig) {
		r.start()
		r.deletePort(r.acquire("a").Port.ID)

		r.release("a")

		r.assertNoLeak()
		r.acquire("a")
	})
}

func (r *rig) prune(live ...string) []string {
	r.t.Helper()
	released, err := r.Prune(r.ctx(), func(context.Context) ([]string, error) { return live, nil })
	require.NoError(r.t, err)
	return released
}

func TestPruneReleasesOwnersThatWentWhileTheManagerWasDown(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		leases := r.acquireAll("running", "force-deleted", "completed")
		r.restart()

		assert.Equal(t, []string{"completed", "force-deleted"}, r.prune("running"))

		r.coolDown()
		r.assertHolds(leases[0])
		assert.ElementsMatch(t, []string{leases[1].Port.ID, leases[2].Port.ID}, r.idle())
	})
}

func TestPodRecreatedUnderItsNameIsAnotherOwner(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		old := r.acquire("default/web-0/uid-1/eth0")
		recreated := r.acquire("default/web-0/uid-2/eth0")

		assert.NotEqual(t, old.Port.ID, recreated.Port.ID)
		assert.Equal(t, []string{old.Owner}, r.prune(recreated.Owner))
		r.assertHolds(recreated)
	})
}

func TestFailureOfALaterInterfaceDoesNotAbandonTheEarlierOne(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		first := r.acquire("pod/eth0")
		require.ErrorIs(t, r.ask("pod/eth1", r.specWith(missingID)).result(), pool.ErrNotFound)

		assert.Equal(t, first, r.acquire("pod/eth0"), "a retry of the pod")
		assert.Equal(t, []string{"pod/eth0"}, r.prune())
		r.assertNoLeak()
	})
}

func TestPruneSparesOwnersThatAskedWhileItListed(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		r.acquireAll("gone", "asked-again")

		released, err := r.Prune(r.ctx(), func(context.Context) ([]string, error) {
			r.acquireAll("new", "asked-again")
			return nil, nil
		})

		require.NoError(t, err)
		assert.Equal(t, []string{"gone"}, released)
	})
}

func TestPruneReleasesNothingIfItsListFails(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		lease, broken := r.acquire("a"), errors.New("the API server is down")

		released, err := r.Prune(r.ctx(), func(context.Context) ([]string, error) { return nil, broken })

		assert.ErrorIs(t, err, broken)
		assert.Empty(t, released)
		r.assertHolds(lease)
	})
}

// The caller repeats it elsewhere, and by the time this Manager leads, the name may have a newer lease.
func TestReleaseThatGivesUpDuringRecoveryLeavesNothingQueued(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		lease := r.acquire("web-0")
		r.stop()
		r.build()
		require.ErrorIs(t, r.Release(r.within(time.Second), lease.Owner), context.DeadlineExceeded)

		r.run()

		r.coolDown()
		r.assertHolds(lease)
	})
}
