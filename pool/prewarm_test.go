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

func TestPrewarmEnsuresRatherThanAdds(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		for _, step := range []struct{ ask, total int }{{0, 0}, {3, 3}, {3, 3}, {1, 3}, {25, 25}} {
			r.prewarm(r.spec, step.ask)
			assert.Len(t, r.idle(), step.total)
			r.settle()
			assert.Len(t, r.ports(), step.total)
		}
	})
}

func TestConcurrentPrewarmsMakeTheLargestNumber(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.slow(neutronfake.OpCreatePort)
		r.start()
		smaller := r.background(func(ctx context.Context) error { return r.Prewarm(ctx, r.spec, 4) })

		r.prewarm(r.spec, 6)

		assert.NoError(t, <-smaller)
		r.settle()
		assert.Len(t, r.ports(), 6)
	})
}

func TestPrewarmRepeatedAfterARestartCreatesNothing(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.spec, 7)
		r.restart()

		r.prewarm(r.spec, 7)

		assert.Empty(t, r.creates())
		assert.Len(t, r.idle(), 7)
	})
}

func TestPrewarmCountsCoolingPorts(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		r.acquireAll("a", "b")
		r.release("a", "b")

		r.prewarm(r.spec, 3)

		assert.Len(t, r.ports(), 3)
	})
}

func TestPrewarmPastALimitFailsAndKeepsWhatItMade(t *testing.T) {
	for name, limit := range map[string]func(*rig){
		"quota":       func(r *rig) { r.allowPorts(4) },
		"idle budget": func(r *rig) { r.cfg.IdleBudget = 4 },
	} {
		t.Run(name, func(t *testing.T) {
			onEachDriver(t, func(t *testing.T, r *rig) {
				r.onDemand()
				limit(r)
				r.start()

				assert.ErrorIs(t, r.Prewarm(r.ctx(), r.spec, 9), pool.ErrQuota)

				r.assertNoLeak()
				assert.Len(t, r.ports(), 4)
			})
		})
	}
}

func TestPrewarmTakesNoPortsFromOtherPools(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		other := r.addHost()
		r.allowPorts(3)
		r.start()
		r.prewarm(r.spec, 3)

		assert.ErrorIs(t, r.Prewarm(r.ctx(), r.specOn(other), 1), pool.ErrQuota)
		assert.Len(t, r.portsOn(r.spec.Host), 3)
	})
}

func TestAbandonedPrewarmStopsCreating(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.slow(neutronfake.OpCreatePort)
		r.start()

		require.ErrorIs(t, r.Prewarm(r.within(1500*time.Millisecond), r.spec, 100), context.DeadlineExceeded)

		r.assertNoLeak()
		assert.Len(t, r.ports(), 2*r.cfg.Batch)
	})
}
