package pool_test

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func (r *rig) waiter(owner string) pool.Waiter {
	r.t.Helper()
	waiters := r.Snapshot().Waiters
	i := slices.IndexFunc(waiters, func(w pool.Waiter) bool { return w.Owner == owner })
	require.GreaterOrEqual(r.t, i, 0, "%s does not wait", owner)
	return waiters[i]
}

func TestSnapshotSaysWhyAnOwnerWaits(t *testing.T) {
	hang := neutronfake.Fault{Reply: neutronfake.Hang}
	for reason, cause := range map[pool.WaitReason]func(*rig){
		pool.WaitRecovery: func(r *rig) {
			r.stop()
			r.build()
		},
		pool.WaitResolving:  func(r *rig) { r.fake.Inject(neutronfake.AnyOp, 1, hang) },
		pool.WaitCreating:   func(r *rig) { r.fake.Inject(neutronfake.OpCreatePort, 1, hang) },
		pool.WaitActivating: func(r *rig) { r.fake.Configure(neutronfake.WithActivationDelay(time.Minute)) },
		pool.WaitBackOff:    func(r *rig) { r.refuse(neutronfake.OpCreatePort, neutronfake.Always) },
		pool.WaitWriting:    func(r *rig) { r.fake.Inject(neutronfake.OpUpdatePort, 1, hang) },
		pool.WaitRoom: func(r *rig) {
			r.allowPorts(1)
			r.acquire("earlier")
			r.release("earlier")
		},
	} {
		t.Run(string(reason), func(t *testing.T) {
			onVM(t, func(t *testing.T, r *rig) {
				r.onDemand()
				r.start()
				cause(r)

				r.ask("a", r.spec)
				r.settle()

				assert.Equal(t, reason, r.waiter("a").Reason)
				assert.Equal(t, 1, r.Stats().WaiterCount)
			})
		})
	}
}

func TestSnapshotGivesAWaitersPlaceCauseAndNextRetry(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.refuse(neutronfake.OpCreatePort, neutronfake.Always)
		r.start()
		began := time.Now()
		r.askAll("z-first", "a-second")
		r.settle()

		second := r.waiter("a-second")

		assert.Equal(t, 0, r.waiter("z-first").Position)
		assert.Equal(t, 1, second.Position)
		assert.Equal(t, began, second.Since)
		assert.WithinRange(t, second.NextRetry, time.Now(), time.Now().Add(3*time.Second))
		failure, ok := errors.AsType[*pool.CallError](second.Err)
		require.True(t, ok, "%v", second.Err)
		assert.Equal(t, http.StatusServiceUnavailable, failure.Status)
		assert.Error(t, r.Snapshot().Pools[0].Err)

		r.fake.ClearFaults()
		r.settle()
		assert.NoError(t, r.Snapshot().Pools[0].Err)
		assert.Empty(t, r.Snapshot().Waiters)
	})
}

func TestSnapshotCountsPortsHitsAndCallsWithoutARequest(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.refuse(neutronfake.OpCreatePort, 1)
		r.start()
		r.acquire("c-missed")
		r.settle()
		r.acquireAll("b-hit", "a-hit")
		r.release("b-hit")
		r.settle()
		creates, calls := uint64(len(r.creates())), r.fake.CallCount()

		s := r.Snapshot()

		assert.Equal(t, calls, r.fake.CallCount())
		assert.Equal(t, r.Stats(), s.Stats)
		assert.Equal(t, pool.Counts{Idle: 7, Leased: 2, Cooling: 1}, s.Ports)
		assert.Equal(t, []uint64{2, 1}, []uint64{s.Hits, s.Misses})
		assert.Contains(t, s.Calls, pool.CallCount{Op: "create", Total: creates, Passing: 1})
		require.Len(t, s.Pools, 1)
		assert.Equal(t, s.Ports, s.Pools[0].Ports)
		assert.Equal(t, pool.Size{Min: 5, Batch: 10}, s.Pools[0].Size)
		assert.Equal(t, r.driver, s.Pools[0].Key.Driver())
		require.Len(t, s.Leases, 2)
		assert.Equal(t, []string{"a-hit", "c-missed"}, []string{s.Leases[0].Owner, s.Leases[1].Owner})
	})
}

func TestEventsTellAnOwnersStoryInOrder(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.refuse(neutronfake.OpCreatePort, 3)
		r.start()
		lease := r.acquire("a")
		r.Notify(lease.Port.ID, true)
		r.release("a")
		r.settle()
		r.stop()

		var kinds []pool.EventKind
		for _, e := range r.events {
			kinds = append(kinds, e.Kind)
			assert.Equal(t, "a", e.Owner)
		}
		assert.Equal(t, []pool.EventKind{pool.EventDelayed, pool.EventGranted, pool.EventActive, pool.EventReleased}, kinds)
	})
}

func TestSlowCallbackDoesNotStallThePool(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		record, unblock := r.cfg.OnEvent, make(chan struct{})
		r.cfg.OnEvent = func(e pool.Event) {
			<-unblock
			record(e)
		}
		r.start()
		owners := numbered("pod", 12)

		r.acquireAll(owners...)
		close(unblock)

		assert.Equal(t, owners, r.told(pool.EventGranted))
	})
}

func TestEventsThatAStuckCallbackCannotTakeAreDroppedAndCounted(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.cfg.OnEvent = func(pool.Event) { <-t.Context().Done() }
		r.start()
		id := r.acquire("a").Port.ID

		for range 1<<16 + 10 {
			r.Notify(id, true)
			r.Notify(id, false)
		}

		assert.InDelta(t, 10, r.Stats().DroppedEvents, 1)
	})
}

func TestCallbackMayCallTheManager(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		record := r.cfg.OnEvent
		r.cfg.OnEvent = func(e pool.Event) {
			if record(e); e.Kind == pool.EventGranted {
				assert.NoError(t, r.Release(t.Context(), e.Owner))
			}
		}
		r.start()

		require.NoError(t, r.ask("a", r.spec).result())

		assert.Equal(t, []string{"a"}, r.told(pool.EventReleased))
	})
}
