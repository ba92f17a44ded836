package pool_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func (r *rig) try(owner string) error {
	_, err := r.TryAcquire(r.ctx(), r.request(owner))
	return err
}

func TestTryAcquireTakesAnIdlePortAtOnce(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.spec, 1)

		lease, err := r.TryAcquire(r.ctx(), r.request("a"))

		require.NoError(t, err)
		r.assertAsAsked(r.request("a"), lease)
	})
}

func TestTryAcquireTakesARecoveredPortAtTheFirstTry(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.spec, 1)
		r.restart()
		r.quarantine()

		assert.NoError(t, r.try("a"))
	})
}

func TestTryAcquireDoesNotWaitForACreateAndAnEventSaysWhenToReturn(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.slow(neutronfake.OpCreatePort)
		r.start()
		began := time.Now()

		require.ErrorIs(t, r.try("a"), pool.ErrNotReady)
		assert.Zero(t, time.Since(began))
		r.settle()

		granted := r.eventsOf(pool.EventGranted)
		require.Len(t, granted, 1)
		lease, err := r.TryAcquire(r.ctx(), r.request("a"))
		require.NoError(t, err)
		assert.Equal(t, pool.Event{Kind: pool.EventGranted, Owner: "a", PortID: lease.Port.ID, Waited: time.Second}, granted[0])
	})
}

func TestTryAcquireKeepsItsTurnAheadOfLaterCallers(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.cfg.MaxCallsPerPool = 1
		r.slow(neutronfake.OpCreatePort)
		r.start()
		require.ErrorIs(t, r.try("early"), pool.ErrNotReady)
		late := r.ask("late", r.spec)
		require.ErrorIs(t, r.try("early"), pool.ErrNotReady)

		late.lease()

		assert.Equal(t, []string{"early", "late"}, r.told(pool.EventGranted))
	})
}

func TestTryAcquireReportsAFailureOnceAndThenStartsOver(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.allowPorts(0)
		r.slow(neutronfake.OpCreatePort)
		r.start()
		require.ErrorIs(t, r.try("a"), pool.ErrNotReady)
		r.settle()

		failed := r.eventsOf(pool.EventFailed)
		require.Len(t, failed, 1)
		assert.ErrorIs(t, failed[0].Err, pool.ErrQuota)
		assert.ErrorIs(t, r.try("a"), pool.ErrQuota)

		r.allowPorts(1)
		assert.ErrorIs(t, r.try("a"), pool.ErrNotReady)
		r.settle()
		assert.NoError(t, r.try("a"))
	})
}

func TestTryAcquireWaitsOnlyTwoSecondsForASlowName(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.spec, 1)
		r.fake.Inject(neutronfake.OpUpdatePort, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: 10 * time.Second})
		began := time.Now()

		assert.ErrorIs(t, r.try("a"), pool.ErrNotReady)
		assert.Equal(t, 2*time.Second, time.Since(began))

		r.pass(10 * time.Second)
		assert.NoError(t, r.try("a"))
	})
}

func TestTryAcquireBeforeRecoveryKeepsNoTurn(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.build()

		assert.ErrorIs(t, r.try("a"), pool.ErrNotReady)

		r.run()
		r.settle()
		assert.Empty(t, r.ports())
	})
}

func TestDemandThatCannotBeServedExpiresAndCreationStops(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.cfg.TurnTTL = 20 * time.Second
		r.refuse(neutronfake.OpCreatePort, neutronfake.Always)
		r.start()
		require.ErrorIs(t, r.try("a"), pool.ErrNotReady)

		r.pass(r.cfg.TurnTTL + time.Second)

		assert.Empty(t, r.Snapshot().Waiters)
		assert.Equal(t, []string{"a"}, r.told(pool.EventFailed))
		r.fake.ResetCalls()
		r.pass(10 * time.Minute)
		assert.Empty(t, r.creates())
	})
}

func TestRepeatingTryAcquireExtendsTheTurn(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.cfg.TurnTTL = 20 * time.Second
		r.refuse(neutronfake.OpCreatePort, neutronfake.Always)
		r.start()
		began := time.Now()

		for range 3 {
			require.ErrorIs(t, r.try("a"), pool.ErrNotReady)
			r.pass(15 * time.Second)
		}

		assert.Equal(t, began, r.waiter("a").Since)
	})
}

func TestLeaseGrantedToTryAcquireOutlivesTheTurn(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.slow(neutronfake.OpCreatePort)
		r.start()
		require.ErrorIs(t, r.try("a"), pool.ErrNotReady)

		r.pass(time.Hour)

		assert.True(t, r.holds("a"))
	})
}

func TestTryAcquireWithOtherGroupsReplacesTheWaitingRequest(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.slow(neutronfake.OpCreatePort)
		r.start()
		require.ErrorIs(t, r.try("a"), pool.ErrNotReady)
		r.spec = r.specWith(r.addGroup())
		require.ErrorIs(t, r.try("a"), pool.ErrNotReady)
		r.settle()

		lease, held := r.Lookup("a")
		require.True(t, held)
		r.assertAsAsked(r.request("a"), lease)
	})
}
