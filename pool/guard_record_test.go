package pool_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/pool"
)

func forgetAll([]pool.Holding) []pool.Holding { return nil }

func forgetting(owner string) func([]pool.Holding) []pool.Holding {
	return func(all []pool.Holding) []pool.Holding {
		return slices.DeleteFunc(all, func(h pool.Holding) bool { return h.Owner == owner })
	}
}

func TestRecordThatIsWrongAtARestartHarmsNoPod(t *testing.T) {
	for name, distort := range map[string]func([]pool.Holding) []pool.Holding{"empty": forgetAll, "lacks one": forgetting("pod-3")} {
		t.Run(name, func(t *testing.T) {
			onEachDriver(t, func(_ *testing.T, r *rig) {
				r.useStore()
				r.start()
				pods := r.runPods("pod", 12)
				mend := r.distortRecord(distort)
				r.restart()
				mend()
				r.assertUnharmed(pods)
				r.assertHolds(pods...)
				r.assertNoLeak()
			})
		})
	}
}

func TestEmptyRecordPutsTheBrakeOnUntilItIsBack(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		pods := r.runPods("pod", 30)
		mend := r.distortRecord(forgetAll)
		r.restart()
		r.pass(time.Hour)
		require.ErrorContains(t, r.Stats().BrakeErr, "the record lacks")
		r.assertUnharmed(pods)

		mend()
		r.pass(time.Minute)
		require.NoError(t, r.Stats().BrakeErr)
		r.assertHolds(pods...)
		r.assertNoLeak()
	})
}

func TestPluggedPortThatTheRecordLacksIsSetAsideUntilItIsUnplugged(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		pods := r.runPods("pod", 3)
		r.distortRecord(forgetting("pod-0"))
		r.restart()
		r.pass(time.Hour)
		aside := r.eventsOf(pool.EventPortSetAside)
		require.Len(t, aside, 1)
		assert.Equal(t, pods[0].Port.ID, aside[0].PortID)
		assert.Equal(t, 1, r.Stats().Ports.SetAside)
		r.assertUnharmed(pods)

		r.endPods(pods[0])
		r.assertNoLeak()
	})
}

func TestConfirmLossFreesThePortsOfALostRecord(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		r.runPods("pod", 30)
		r.distortRecord(forgetAll)
		r.restart()
		r.pass(time.Minute)
		require.Error(t, r.Stats().BrakeErr)

		settled, err := r.ConfirmLoss(r.ctx())
		require.NoError(t, err)
		assert.GreaterOrEqual(t, settled, 30)
		r.assertNoLeak()
		require.NoError(t, r.Stats().BrakeErr)
	})
}

func TestLeadersThatOverlapHarmNoPod(t *testing.T) {
	inEachMode(t, func(_ *testing.T, r *rig) {
		r.start()
		pods := r.runPods("pod", 5)
		old, stopOld := r.Manager, r.stop
		r.start()
		successor := r.Manager

		// The old leader has not noticed, and goes on serving pods from the same ports.
		r.Manager = old
		for i := range 10 {
			pods = append(pods, r.runPods(fmt.Sprint("late", i), 1)...)
		}
		stopOld()
		r.Manager = successor
		r.assertUnharmed(pods)
		r.pass(2 * r.cfg.ReconcileEvery)
		r.assertHolds(pods...)
		r.assertNoLeak()
	})
}

func TestRecordThatHangsIsReadAgain(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		var reads atomic.Int32
		r.cfg.Held = func(context.Context) ([]pool.Holding, error) {
			if reads.Add(1) == 1 {
				<-t.Context().Done() // it even ignores its deadline
			}
			return nil, nil
		}
		r.start()
		assert.EqualValues(t, 2, reads.Load())
	})
}
