package pool_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestFirstOwnerWaitsForOnePortAndTheRestOfTheBatchFollows(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()

		r.acquire("a")
		r.settle()

		assert.Equal(t, []int{1, 9}, r.creates())
	})
}

func TestPoolRefillsByABatchOnlyBelowMin(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.cfg.Min, r.cfg.Batch = 2, 4
		r.start()
		var totals []int

		for _, owner := range numbered("pod", 7) {
			r.acquire(owner)
			r.settle()
			totals = append(totals, len(r.ports()))
		}

		assert.Equal(t, []int{4, 4, 8, 8, 8, 8, 12}, totals)
	})
}

func TestOwnersShareOneRefillOfAPoolAtATime(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.cfg.Min, r.cfg.Batch = 30, 4
		r.start()
		r.prewarm(r.spec, 30)
		r.slow(neutronfake.OpCreatePort)
		r.fake.ResetCalls()
		for _, owner := range numbered("pod", 20) {
			r.acquire(owner) // each finds a port, and leaves the pool further below Min
			r.background(func(ctx context.Context) error { return r.Prewarm(ctx, r.spec, 30) })
			r.pass(100 * time.Millisecond)
			require.LessOrEqual(t, r.Stats().Ports.Creating, r.cfg.Batch, "two refills overlap")
		}
		r.pass(time.Minute)
		assert.Equal(t, []int{4, 4, 4, 4, 4}, r.creates())
	})
}

func TestMinAboveBatchIsReachedInSeveralCalls(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.cfg.Min, r.cfg.Batch = 7, 2
		r.start()

		r.acquire("a")
		r.settle()

		assert.Len(t, r.idle(), 7)
		assert.Equal(t, 2, slices.Max(r.creates()))
	})
}

func TestMinZeroIsFilledOnDemand(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.cfg.Min = 0
		r.start()

		r.acquireAll("a", "b", "c")
		r.settle()

		assert.Len(t, r.ports(), 3)
	})
}

func TestBurstIsServedByBulkCallsOfAtMostABatch(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.slow(neutronfake.OpCreatePort)
		r.start()

		r.acquireAll(numbered("pod", 42)...)
		r.settle()

		assert.Len(t, r.ports(), 42)
		most := 11
		if r.driver == neutron.Name {
			most = 14
		}
		assert.Equal(t, r.cfg.Batch/2, slices.Max(r.creates()))
		assert.LessOrEqual(t, len(r.creates()), most)
	})
}

func TestLanesHaveTwoBatchesBetweenThem(t *testing.T) {
	for lanes, size := range map[int]int{1: 10, 2: 10, 4: 5} {
		t.Run(fmt.Sprint(lanes, " lanes"), func(t *testing.T) {
			onBareMetal(t, func(t *testing.T, r *rig) {
				r.onDemand()
				r.cfg.MaxCallsPerPool = lanes
				r.slow(neutronfake.OpCreatePort)
				r.start()

				r.acquireAll(numbered("pod", 42)...)

				assert.Equal(t, size, slices.Max(r.creates()))
			})
		})
	}
}

func TestMaxCallsPerPoolBoundsAPoolsCreates(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.cfg.MaxCallsPerPool = 3
		r.slow(neutronfake.OpCreatePort)
		r.start()

		r.askAll(numbered("pod", 20)...)

		assert.Len(t, r.creates(), 3)
	})
}

func TestMaxCapsRefillsAndReturnedPorts(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.cfg.Min, r.cfg.Max = 2, 3
		r.start()
		r.acquire("a")
		r.settle()
		assert.Len(t, r.ports(), 1+3)

		owners := numbered("pod", 6)
		r.acquireAll(owners...)
		r.release(owners...)
		r.coolDown()

		assert.Len(t, r.ports(), 1+3)
		assert.Len(t, r.idle(), 3)
	})
}

func TestIdleTTLDeletesOnlyTheSurplusThatWasNotNeeded(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.cfg.Min, r.cfg.IdleTTL = 2, 8*time.Minute
		r.start()
		r.prewarm(r.spec, 11)
		r.acquire("resident")
		r.pass(r.cfg.IdleTTL / 2)
		visitors := numbered("pod", 4)
		r.acquireAll(visitors...)
		r.release(visitors...)

		r.pass(r.cfg.IdleTTL / 4)
		assert.Len(t, r.ports(), 11)
		r.pass(r.cfg.IdleTTL / 2)
		assert.Len(t, r.ports(), 1+4+2, "the visitors' ports and Min stay")
		r.pass(r.cfg.IdleTTL)
		assert.Len(t, r.ports(), 1+2)
	})
}

func TestIdleTTLRemovesAPoolWithoutLeases(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.acquire("a")
		r.release("a")

		r.pass(r.cfg.IdleTTL + 2*time.Minute)

		assert.Empty(t, r.ports())
		assert.Empty(t, r.Snapshot().Pools)
		r.acquire("b")
	})
}

func TestIdleTTLZeroKeepsPortsForGood(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.cfg.IdleTTL = 0
		r.start()
		r.prewarm(r.spec, 8)

		r.pass(3 * time.Hour)

		assert.Len(t, r.ports(), 8)
	})
}

func TestPortIsNeverBothTrimmedAndHandedOut(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.cfg.IdleTTL = 8 * time.Second
		r.slow(neutronfake.OpDeletePort, neutronfake.OpUpdatePort)
		r.start()

		// Owners arrive before, at and after the moment of the trim.
		for halves := range 4 {
			r.pass(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
			r.prewarm(r.spec, 1)
			time.Sleep(r.cfg.IdleTTL + time.Duration(halves-1)*time.Second/2)
			lease := r.acquire("a")
			r.settle()
			r.assertHolds(lease)
			r.release("a")
			r.pass(time.Minute)
			require.Empty(t, r.ports())
		}
	})
}

func TestIdleBudgetBoundsAllPoolsTogetherButNoLease(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.cfg.IdleBudget = 12
		r.start()
		owners := numbered("pod", 5)

		for _, owner := range owners {
			r.acquireWith(owner, r.specOn(r.addHost()))
		}
		r.settle()
		assert.Len(t, r.ports(), 5+12)

		r.release(owners...)
		r.coolDown()
		assert.Len(t, r.ports(), 12)
	})
}

func TestSizeForSizesEachPool(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		small, unpooled, mistaken := r.addHost(), r.addHost(), r.addHost()
		r.cfg.SizeFor = func(key pool.Key, size pool.Size) pool.Size {
			switch key.Spec().Host {
			case small:
				size.Min, size.Batch = 1, 3
			case unpooled:
				size.NoPool = true
			case mistaken:
				size.Batch = 0
			}
			return size
		}
		r.start()

		for host, want := range map[string]int{r.spec.Host: 10, small: 3, unpooled: 1, mistaken: 10} {
			r.acquireWith("pod-on-"+host, r.specOn(host))
			r.settle()
			assert.Len(t, r.portsOn(host), want, host)
		}
	})
}

func TestNoPoolCreatesOnAcquireAndDeletesOnRelease(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.cfg.NoPool = true
		r.start()
		leases := r.acquireAll("a", "b")
		r.settle()
		assert.Len(t, r.ports(), 2)

		r.release("a")
		r.settle()

		assert.Equal(t, []string{leases[1].Port.ID}, portIDs(r.ports()))
		assert.ErrorIs(t, r.Prewarm(r.ctx(), r.spec, 1), pool.ErrUnsupported)
	})
}

func TestSteadyStreamOfOwnersDoesNotKeepAPoolCold(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.slow(neutronfake.OpCreatePort)
		r.start()

		// Each owner arrives before the create for the one before it has ended.
		for _, owner := range numbered("pod", 40) {
			r.ask(owner, r.spec)
			r.pass(700 * time.Millisecond)
		}
		r.settle()

		assert.LessOrEqual(t, r.Stats().Misses, uint64(10))
	})
}

func TestHundredsOfPoolsShareBoundedCallsAndWaitersGoFirst(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.cfg.Min, r.cfg.Batch, r.cfg.MaxCalls = 1, 2, 8
		r.network = r.addNetwork("10.8.0.0/20")
		r.spec = r.specIn(r.network)
		r.slow(neutronfake.OpCreatePort)
		r.start()
		var calls []*pending
		for _, owner := range numbered("pod", 200) {
			calls = append(calls, r.ask(owner, r.specOn(r.addHost())))
		}

		for _, call := range calls {
			require.NoError(t, call.result())
			// 200 creates in the waiters' 6 slots take 34 seconds; with the refills among them, twice that.
			require.LessOrEqual(t, call.took, 36*time.Second)
		}
		r.pass(time.Minute)

		assert.LessOrEqual(t, r.fake.PeakInFlight(), r.cfg.MaxCalls)
		assert.Len(t, r.ports(), 400, "every pool has its refill")
	})
}

func TestResizeAppliesToRunningPools(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		r.acquire("pod")
		require.NoError(t, r.Resize(pool.Size{Min: 4, Batch: 4}, 0))
		r.settle()
		assert.Len(t, r.idle(), 4)

		require.ErrorIs(t, r.Resize(pool.Size{Min: 4, Max: 2, Batch: 4}, 0), pool.ErrInvalid)
		require.NoError(t, r.Resize(pool.Size{Max: 2, Batch: 4}, 0))
		r.settle()
		assert.Len(t, r.ports(), 3)
	})
}
