package pool_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/pool"
)

func TestPruneWithAnEmptyListPutsTheBrakeOn(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		pods := r.runPods("pod", 12)
		released, err := r.Prune(r.ctx(), listing())
		require.ErrorIs(t, err, pool.ErrNotReady)
		assert.Empty(t, released)
		require.ErrorContains(t, r.Stats().BrakeErr, "lacks 12 of 12 owners")
		r.assertUnharmed(pods)

		_, err = r.Prune(r.ctx(), listing(pods...))
		require.NoError(t, err)
		require.NoError(t, r.Stats().BrakeErr)
		r.assertHolds(pods...)
	})
}

func TestPruneAsksTwiceBeforeItReleases(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.start()
		pods := r.runPods("pod", 3)
		var calls atomic.Int32
		released, err := r.Prune(r.ctx(), func(ctx context.Context) ([]string, error) {
			if calls.Add(1) == 1 {
				return nil, nil
			}
			return listing(pods[:2]...)(ctx)
		})
		require.NoError(t, err)
		assert.Equal(t, []string{"pod-2"}, released)
	})
}

func TestPruneKeepsALeaseWhosePortIsPlugged(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		pods := r.runPods("pod", 2)
		r.endPods(pods[1])
		released, err := r.Prune(r.ctx(), listing())
		require.NoError(t, err)
		assert.Equal(t, []string{"pod-1"}, released)
		assert.Equal(t, []string{"pod-0"}, r.told(pool.EventPortSetAside))
		r.assertHolds(pods[0])
	})
}

func TestPruneReleasesAnyNumberOfUnpluggedPorts(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		r.endPods(r.runPods("pod", 30)...)
		r.settle()
		released, err := r.Prune(r.ctx(), listing())
		require.NoError(t, err)
		assert.Len(t, released, 30)
		r.assertNoLeak()
	})
}

// A subport is ACTIVE with or without a pod, so only an operator can tell.
func TestConfirmLossReleasesWhatPruneDoubted(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.start()
		pods := r.runPods("pod", 13)
		_, err := r.Prune(r.ctx(), listing())
		require.ErrorIs(t, err, pool.ErrNotReady)
		r.acquire("pod-0") // a sign of life

		settled, err := r.ConfirmLoss(r.ctx())
		require.NoError(t, err)
		assert.Equal(t, 12, settled)
		r.assertNoLeak()
		assert.Len(t, r.Snapshot().Leases, 1)
		r.assertHolds(pods[0])
	})
}

func TestPruneAsksAgainWhenItsListHangs(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		r.acquire("pod")
		var calls atomic.Int32
		released, err := r.Prune(r.within(time.Hour), func(ctx context.Context) ([]string, error) {
			if calls.Add(1) == 1 {
				<-ctx.Done()
			}
			return nil, ctx.Err()
		})
		require.NoError(t, err)
		assert.Equal(t, []string{"pod"}, released)
	})
}

func TestManagerPrunesByItselfWithLive(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		pods := r.runPods("pod", 3)
		var live atomic.Pointer[[]pool.Lease]
		r.cfg.Live = func(ctx context.Context) ([]string, error) {
			if leases := live.Load(); leases != nil {
				return listing(*leases...)(ctx)
			}
			return nil, errors.New("the list is down")
		}
		live.Store(new(pods[:2]))
		r.restart()
		require.NoError(t, r.fake.Unplug(pods[2].Port.ID))
		r.pass(time.Minute)
		assert.False(t, r.holds("pod-2"), "after recovery")

		r.endPods(pods[1:]...)
		live.Store(nil)
		r.pass(2 * r.cfg.ReconcileEvery)
		assert.True(t, r.holds("pod-1"), "on a failed list")

		live.Store(new(pods[:1]))
		r.pass(r.cfg.ReconcileEvery)
		assert.False(t, r.holds("pod-1"))
		r.assertHolds(pods[0])
		r.assertNoLeak()
	})
}
