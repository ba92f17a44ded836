package pool_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const peak = 2 // pods a second

type rampResult struct{ waited, idle float64 }

// ramp sends pods to one pool at a rate that climbs from none to peak
// over ten minutes of simulated time. Creates take as long as on the lab.
func ramp(t *testing.T, seed uint64, minimum int, followDemand bool) (result rampResult) {
	const length = 10 * time.Minute
	synctest.Test(t, func(t *testing.T) {
		c := newMemoryCluster(1, 0, 0)
		c.backend.createTime = func(n int) time.Duration { return time.Duration(150+250*n) * time.Millisecond }
		cfg := c.config()
		cfg.Min, cfg.FollowDemand = minimum, followDemand
		m, stop := runManager(t, c.backend, cfg)
		defer stop()

		var pods sync.WaitGroup
		pods.Go(func() {
			for range length / time.Second {
				time.Sleep(time.Second)
				result.idle += float64(m.Stats().Ports.Idle) / length.Seconds()
			}
		})
		// Poisson arrivals at the peak rate, thinned to the ramp.
		random, start := rand.New(rand.NewPCG(seed, 0)), time.Now()
		for n := 0; time.Since(start) < length; n++ {
			if random.Float64() < time.Since(start).Seconds()/length.Seconds() {
				pods.Go(func() {
					_, err := m.Acquire(t.Context(), memoryRequest(fmt.Sprint("pod-", n), c.specs[0]))
					assert.NoError(t, err)
				})
			}
			time.Sleep(time.Duration(random.ExpFloat64() / peak * float64(time.Second)))
		}
		pods.Wait()
		stats := m.Stats()
		result.waited = float64(stats.Misses) / float64(stats.Hits+stats.Misses)
	})
	return result
}

// It runs on a simulated clock, so the result does not depend on the machine.
func TestFollowDemandHalvesTheWaitsOnARampForNoMoreIdlePorts(t *testing.T) {
	mean := func(minimum int, followDemand bool) (mean rampResult) {
		const seeds = 20
		for seed := range uint64(seeds) {
			result := ramp(t, seed, minimum, followDemand)
			mean.waited, mean.idle = mean.waited+result.waited/seeds, mean.idle+result.idle/seeds
		}
		return mean
	}
	following := mean(1, true)
	// Min is a whole number, so interpolate between the two that bracket its idle ports.
	minimum := max(1, int(following.idle)-2)
	below, above := mean(minimum, false), mean(minimum+1, false)
	for above.idle < following.idle {
		minimum++
		below, above = above, mean(minimum+1, false)
	}
	require.LessOrEqual(t, below.idle, following.idle)
	fixed := below.waited + (above.waited-below.waited)*(following.idle-below.idle)/(above.idle-below.idle)
	t.Logf("simulated, up to %v pods/s, %.1f ports idle: %.2f%% of pods wait when following demand, %.2f%% with a Min of %d to %d",
		peak, following.idle, 100*following.waited, 100*fixed, minimum, minimum+1)
	assert.LessOrEqual(t, following.waited, fixed/2)
}
