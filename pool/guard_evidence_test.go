package pool_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/pool"
)

func owners(leases []pool.Lease) (all []string) {
	for _, lease := range leases {
		all = append(all, lease.Owner)
	}
	return all
}

func TestRestartAfterAScaleDownNeedsNoOperator(t *testing.T) {
	for _, staying := range []int{0, 3} {
		t.Run(fmt.Sprint(staying, " pods stay"), func(t *testing.T) {
			inEachMode(t, func(t *testing.T, r *rig) {
				r.start()
				pods, web := r.runPods("system", staying), r.runPods("web", 70)
				r.endPods(web...)
				r.release(owners(web)...)
				r.pass(2 * time.Minute)
				r.restart()
				r.quarantine()

				assert.Empty(t, r.eventsOf(pool.EventBrakeOn))
				pods = append(pods, r.runPods("again", 65)...)
				assert.Empty(t, r.creates())
				for _, pod := range pods {
					assert.NotEqual(t, "portpool-spare", r.port(pod.Port.ID).Name, "a port in use is labelled as spare")
				}
				r.assertUnharmed(pods)
			})
		})
	}
}

func TestShortRecordIsBelievedOnlyIfPrunesListAgrees(t *testing.T) {
	for _, reallyGone := range []bool{true, false} {
		t.Run(fmt.Sprint("gone=", reallyGone), func(t *testing.T) {
			onVM(t, func(t *testing.T, r *rig) {
				r.useStore()
				r.start()
				live, team := r.runPods("system", 5), r.runPods("team", 40)
				r.endPods(team...)
				if !reallyGone {
					live = append(live, team...)
				}
				r.restart()
				r.pass(3 * time.Hour)
				require.Error(t, r.Stats().BrakeErr, "time alone is no evidence")

				_, err := r.Prune(r.ctx(), listing(live...))
				require.NoError(t, err)
				r.pass(25 * time.Minute)
				assert.Equal(t, reallyGone, r.Stats().BrakeErr == nil)
				r.assertUnharmed(live)
			})
		})
	}
}

func TestOwnerThatPrunesListRepeatsCountsOnce(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		live := r.runPods("system", 5)
		r.endPods(r.runPods("team", 40)...)
		r.restart()
		live = append(live, r.runPods("new", 5)...)
		require.Error(t, r.Stats().BrakeErr)

		_, err := r.Prune(r.ctx(), listing(append(live, live...)...))
		require.NoError(t, err)
		r.pass(25 * time.Minute)

		assert.NoError(t, r.Stats().BrakeErr)
	})
}

func TestPruneBelievesOnlyAListWithOwnersThatHoldsForLong(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.start()
		system, team := r.runPods("system", 5), r.runPods("team", 12)
		prune := func(live ...pool.Lease) []string {
			released, _ := r.Prune(r.ctx(), listing(live...))
			r.pass(15 * time.Minute)
			return released
		}
		for range 10 {
			require.Empty(t, prune())
			require.Empty(t, prune(pool.Lease{Owner: "of another cluster"}))
		}
		require.Empty(t, prune(system...))
		require.Empty(t, prune(append(team, system...)...), "which starts the wait afresh")
		require.Empty(t, prune(system...))
		require.Empty(t, prune(system...))

		assert.ElementsMatch(t, owners(team), prune(system...))
		assert.NoError(t, r.Stats().BrakeErr)
		r.assertNoLeak()
	})
}

func TestPruneReleasesThePodsOfAHostThatIsGone(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		staying := r.runPods("stays", 30)
		r.spec = r.specOn(r.addHost())
		lost := r.runPods("lost", 12)
		if len(r.vms) == 0 {
			r.fake.RemoveHost(r.spec.Host) // nobody unplugs its ports
		} else {
			require.NoError(t, r.call(http.MethodDelete, "trunks/"+r.vms[1].TrunkID, nil))
		}
		for _, pod := range lost {
			delete(r.store, pod.Owner)
		}
		released, err := r.Prune(r.ctx(), listing(staying...))
		require.NoError(t, err)
		assert.ElementsMatch(t, owners(lost), released)
		r.pass(3 * time.Minute)
		for _, pod := range lost {
			assert.False(t, r.exists(pod.Port.ID))
		}
		r.assertHolds(staying...)
	})
}

func TestManyDeletedPortsAreBelievedGoneWhileOthersAreShown(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		pods := r.runPods("pod", 20)
		for _, pod := range pods[:12] {
			r.deletePort(pod.Port.ID)
		}
		r.reconcile()
		require.Error(t, r.Stats().BrakeErr)
		r.pass(25 * time.Minute)
		assert.NoError(t, r.Stats().BrakeErr)
		assert.ElementsMatch(t, owners(pods[:12]), r.told(pool.EventPortGone))
	})
}

func TestPruneKeepsAPluggedPortThatIsInDispute(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		pod := r.runPods("pod", 1)[0]
		other := r.idle()[0]
		r.stop()
		r.editPort(other, fields{"name": pod.Owner})
		r.start()
		r.pass(2 * time.Minute)
		assert.Empty(t, r.prune())
		r.pass(time.Minute)
		assert.True(t, r.exists(pod.Port.ID), "plugged port deleted")
	})
}

func TestBrakeOfARestartWithNoPodLiftsOnceNewPodsRun(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.cfg.Live = func(context.Context) ([]string, error) {
			r.mu.Lock()
			defer r.mu.Unlock()
			return slices.Collect(maps.Keys(r.store)), nil
		}
		r.start()
		r.prewarm(r.spec, 40)
		r.restart()
		r.pass(time.Hour)
		require.Error(t, r.Stats().BrakeErr, "two empty answers are no evidence")

		r.runPods("pod", 1)
		r.pass(30 * time.Minute)
		assert.NoError(t, r.Stats().BrakeErr)
		r.assertNoLeak()
	})
}
