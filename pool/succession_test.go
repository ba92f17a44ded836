package pool_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestCallsBeforeStartWaitForRecoveryInOrder(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		old := r.acquire("old")
		r.stop()
		r.events = nil
		r.build()
		owners := numbered("pod", 12)
		calls, again := r.askAll(owners...), r.ask("old", r.spec)
		assert.Equal(t, pool.PhaseNew, r.Stats().Phase)
		assert.False(t, r.holds("old"))

		r.run()

		assert.Equal(t, old.Port.ID, again.lease().Port.ID)
		calls[len(calls)-1].lease()
		assert.Equal(t, owners, r.told(pool.EventGranted))
		assert.Equal(t, pool.PhaseRunning, r.Stats().Phase)
	})
}

func TestDeposedManagerStopsHandingOutAndDeletingAtOnce(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		cold, drained := r.specOn(r.addHost()), r.specOn(r.addHost())
		r.start()
		lease := r.acquire("a")
		r.prewarm(drained, 10)
		r.slow(neutronfake.OpCreatePort, neutronfake.OpDeletePort)
		waiter := r.ask("waiter", cold)
		draining := r.background(func(ctx context.Context) error { return r.Drain(ctx, pool.Selector{Host: drained.Host}) })
		began := time.Now()

		r.stop()

		r.fake.ResetCalls()
		_, reconcileErr := r.Reconcile(r.ctx())
		for _, err := range []error{
			waiter.result(), <-draining, r.ask("warm", r.spec).result(), r.ask("a", r.spec).result(), r.try("warm"),
			r.Release(r.ctx(), "a"), r.SetSecurityGroups(r.ctx(), "a", nil), r.Prewarm(r.ctx(), r.spec, 1), reconcileErr,
		} {
			assert.ErrorIs(t, err, pool.ErrClosed)
		}
		assert.Zero(t, time.Since(began))
		assert.Equal(t, pool.PhaseClosed, r.Stats().Phase)
		r.pass(time.Hour)
		assert.Zero(t, r.fake.CallCount())

		r.start()
		r.assertHolds(lease)
		r.assertNoLeak()
	})
}

func TestSuccessorsCoolDownOutlastsAWriteItsPredecessorLeftInFlight(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.onDemand()
		r.start()
		r.prewarm(r.spec, 1)
		id := r.idle()[0]
		r.fake.Inject(neutronfake.OpUpdatePort, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: r.cfg.CoolDown / 2})
		r.ask("a", r.specWith(r.addGroup()))

		r.restart()
		r.coolDown()

		assert.Equal(t, id, r.acquire("b").Port.ID)
	})
}

func TestNameThatAPredecessorWritesLateIsNoticedWithinACallTimeout(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		lease := r.acquire("a")
		r.fake.Inject(neutronfake.OpUpdatePort, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: 20 * time.Second})
		r.background(func(ctx context.Context) error { return r.Release(ctx, "a") })
		r.restart()
		r.acquire("a")
		r.fake.Wait()
		require.Equal(t, pool.IdleName, r.port(lease.Port.ID).Name)

		r.pass(15 * time.Second)

		r.assertHolds(lease)
	})
}
