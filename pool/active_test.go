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

func (r *rig) awaitActive(owners ...string) <-chan error {
	return r.background(func(ctx context.Context) error { return r.WaitActive(ctx, owners...) })
}

func TestWaitActiveReturnsOnceEveryPortIsPlugged(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		leases := r.acquireAll("pod/eth0", "pod/eth1")
		active := r.awaitActive("pod/eth0", "pod/eth1")

		for _, lease := range leases {
			assert.False(t, lease.Port.Active)
			assert.Empty(t, active)
			require.NoError(t, r.fake.Plug(lease.Port.ID))
			r.settle()
		}

		require.Len(t, active, 1)
		assert.NoError(t, <-active)
		assert.Equal(t, []string{"pod/eth0", "pod/eth1"}, r.told(pool.EventActive))
		assert.True(t, r.acquire("pod/eth0").Port.Active)
	})
}

func TestWaitActiveOnASubportOrOnNobodyCostsNothing(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.start()
		r.acquire("a")
		r.settle()
		r.fake.ResetCalls()

		assert.NoError(t, r.WaitActive(r.ctx(), "a"))
		assert.NoError(t, r.WaitActive(r.ctx()))
		assert.Zero(t, r.fake.CallCount())
	})
}

func TestAllWhoWaitShareOnePollThatEndsWithThem(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		owners := numbered("pod", 20)
		r.acquireAll(owners...)
		r.settle()
		r.fake.ResetCalls()
		ctx := r.within(3 * time.Second)

		for _, owner := range owners {
			go func() { assert.ErrorIs(t, r.WaitActive(ctx, owner), context.DeadlineExceeded) }()
			r.pass(100 * time.Millisecond)
		}
		r.pass(time.Minute)

		assert.InDelta(t, 8, r.fake.CallCount(), 5, "at most four a second, for three seconds")
	})
}

func TestLastUsersActiveDoesNotCountForTheNext(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.cfg.CoolDown = 0
		r.allowPorts(1)
		r.fake.Configure(neutronfake.WithDeactivationDelay(5 * time.Second))
		r.start()
		id := r.acquire("a").Port.ID
		require.NoError(t, r.fake.Plug(id))
		require.NoError(t, r.WaitActive(r.ctx(), "a"))
		require.NoError(t, r.fake.Unplug(id))
		r.release("a")

		next := r.acquire("b")

		assert.Equal(t, id, next.Port.ID)
		assert.False(t, next.Port.Active)
		assert.ErrorIs(t, r.WaitActive(r.within(10*time.Second), "b"), context.DeadlineExceeded)
	})
}

func TestWaitActiveEndsWhenThePortCannotBecomeActive(t *testing.T) {
	for name, c := range map[string]struct {
		event func(*rig, string)
		want  error
	}{
		"released": {func(r *rig, _ string) { r.release("a") }, pool.ErrUnknownOwner},
		"deleted":  {func(r *rig, id string) { r.deletePort(id) }, pool.ErrPortGone},
		"closed":   {func(r *rig, _ string) { r.stop() }, pool.ErrClosed},
		"unbound": {func(r *rig, id string) {
			r.editPort(id, fields{"binding:host_id": "unknown"})
			r.reconcile()
		}, pool.ErrBinding},
	} {
		t.Run(name, func(t *testing.T) {
			onBareMetal(t, func(t *testing.T, r *rig) {
				r.start()
				assert.ErrorIs(t, r.WaitActive(r.ctx(), "a"), pool.ErrUnknownOwner)
				id := r.acquire("a").Port.ID
				active := r.awaitActive("a")

				c.event(r, id)

				assert.ErrorIs(t, <-active, c.want)
			})
		})
	}
}

func TestWaitActiveOutlastsFailingPolls(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		require.NoError(t, r.fake.Plug(r.acquire("a").Port.ID))
		r.settle()
		r.refuse(neutronfake.OpListPorts, 3)

		assert.NoError(t, r.WaitActive(r.within(15*time.Second), "a"))
	})
}

func TestNotifyEndsTheWaitWithoutAPoll(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		id := r.acquire("a").Port.ID
		active := r.awaitActive("a")
		began := time.Now()

		r.Notify(missingID, true)
		r.Notify(id, true)

		assert.NoError(t, <-active)
		assert.Zero(t, time.Since(began))
		r.Notify(id, false)
		assert.False(t, r.acquire("a").Port.Active)
	})
}

func TestNotifyAboutAnIdlePortDoesNotCountForItsNextOwner(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.spec, 1)

		r.Notify(r.idle()[0], true)

		assert.False(t, r.acquire("a").Port.Active)
	})
}

func TestWatchReportsActiveOnceAndThenStopsPolling(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		id := r.acquire("a").Port.ID
		r.Watch("a", "nobody")
		r.settle()
		assert.Empty(t, r.told(pool.EventActive))

		require.NoError(t, r.fake.Plug(id))
		r.settle()
		r.fake.ResetCalls()
		r.Watch("a")
		r.pass(time.Minute)

		assert.Equal(t, []string{"a"}, r.told(pool.EventActive))
		assert.Zero(t, r.fake.CallCount())
	})
}

func TestWatchEndsWithTheLeaseOrAfterTurnTTL(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.cfg.TurnTTL = 30 * time.Second
		r.start()
		r.acquireAll("released", "forgotten")
		r.Watch("released", "forgotten")
		r.release("released")

		r.pass(r.cfg.TurnTTL + 10*time.Second)
		r.fake.ResetCalls()
		r.pass(time.Minute)

		assert.Zero(t, r.fake.CallCount())
	})
}
