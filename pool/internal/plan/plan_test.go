package plan_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/portpool/portpool/pool/internal/plan"
)

func TestRestingPortsCountOnlyWhereWaitingIsCheap(t *testing.T) {
	s := plan.Supply{Waiters: 4, Coming: 1, Recovering: 5, Cooling: 2}
	assert.Equal(t, 3, s.Shortfall(), "waiters wait for neither kind")
	assert.Equal(t, 2, s.Spare(), "Min counts recovering ports")
	assert.Equal(t, 6, s.Missing(10), "Prewarm counts both")
	assert.Zero(t, plan.Supply{Waiters: 3}.Missing(0))
}

func TestSharesNeverOrderTooManyOrNone(t *testing.T) {
	for lanes := 1; lanes <= 4; lanes++ {
		for shortfall := range 60 {
			for ordered := range 30 {
				share := plan.Share(shortfall, ordered, lanes, 1+ordered)
				assert.True(t, share <= shortfall && share >= min(1, shortfall), "%d of %d", share, shortfall)
			}
		}
	}
	assert.Equal(t, 5, plan.Share(10, 0, 2, 10))
	assert.Equal(t, 10, plan.Share(10, 0, 1, 10))
	assert.Equal(t, 5, plan.Share(50, 0, 4, 10), "four lanes have two batches between them")
}

func TestSubportsLeaveALaneForTheAttach(t *testing.T) {
	assert.Equal(t, 5, plan.SubportShare(50, 2, 4, 10))
	assert.Equal(t, 4, plan.SubportShare(4, 1, 4, 10), "the last ports share one call")
	assert.Zero(t, plan.SubportShare(50, 3, 4, 10))
	assert.Equal(t, 10, plan.SubportShare(50, 1, 2, 10), "with two lanes, one create runs beside the attach")
}

func TestBulksLeaveHalfOfTheFreeAddresses(t *testing.T) {
	for free, want := range map[int]int{-3: 1, 0: 1, 3: 1, 9: 4, 20: 10, 500: 10} {
		assert.Equal(t, want, plan.Bulk(10, free), "%d free", free)
	}
}

func TestSurplusIsWhatWasNeverDippedInto(t *testing.T) {
	cutoff := time.Now()
	old, recent := cutoff.Add(-time.Second), cutoff.Add(time.Second)
	reached := []time.Time{old, old, cutoff, recent, recent}
	assert.Equal(t, 3, plan.Surplus(reached, cutoff, 0))
	assert.Equal(t, 1, plan.Surplus(reached, cutoff, 2))
	assert.Zero(t, plan.Surplus(reached, cutoff, 4))
	assert.Equal(t, 5, plan.Surplus(reached, recent, 0))
}

func TestReserveFollowsArrivalsUpAndDown(t *testing.T) {
	var d plan.Demand
	now := time.Now()
	assert.Zero(t, d.Reserve(now))

	d.Refilled(4 * time.Second)
	for range 400 {
		now = now.Add(250 * time.Millisecond)
		d.Arrived(now)
	}
	assert.Equal(t, 28, d.Reserve(now), "16 expected arrivals, and three times their root")
	assert.Equal(t, 2, d.Reserve(now.Add(5*time.Minute)), "owners have kept coming, if not lately")
	assert.Zero(t, d.Reserve(now.Add(24*time.Hour)))
}

func TestALonePodEarnsNoReserve(t *testing.T) {
	var d plan.Demand
	now := time.Now()
	d.Refilled(4 * time.Second)

	d.Arrived(now)
	assert.Zero(t, d.Reserve(now))

	d.Arrived(now.Add(10 * time.Minute))
	assert.Positive(t, d.Reserve(now.Add(10*time.Minute)))
}

func TestCeilingRemembersAnHourlyBurst(t *testing.T) {
	var d plan.Demand
	now := time.Now()
	for range 5 {
		for range 20 {
			d.Arrived(now)
		}
		now = now.Add(time.Hour)
		assert.Equal(t, 20, d.Ceiling(now))
	}
	assert.Equal(t, 5, d.Ceiling(now.Add(3*time.Hour)))
	assert.Zero(t, d.Ceiling(now.Add(24*time.Hour)))
}
