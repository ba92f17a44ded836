package sched_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/pool/internal/sched"
)

type ticket = sched.Ticket[struct{}]

// bench is a Scheduler with a clock.
type bench struct {
	*sched.Scheduler[struct{}]
	now time.Time
}

func newBench(ceiling int) *bench { return &bench{sched.New[struct{}](ceiling), time.Unix(1000, 0)} }

func create(class sched.Class, network string) sched.Route {
	return sched.Route{Class: class, Op: "create", Tenant: network, Network: network}
}

// push queues n calls, each for a host of its own unless the route names one, and returns the last.
func (b *bench) push(n int, route sched.Route) (last *ticket) {
	for i := range n {
		if last = (&ticket{Route: route}); route.Host == "" {
			last.Host = fmt.Sprint("host-", i)
		}
		b.Push(last, b.now)
	}
	return last
}

func (b *bench) startAll() (started []*ticket) {
	for t := b.Next(b.now); t != nil; t = b.Next(b.now) {
		b.Start(t, 1, b.now)
		started = append(started, t)
	}
	return started
}

// runOne starts the next call as soon as it may, and ends it after d.
func (b *bench) runOne(d time.Duration, outcome sched.Outcome) *ticket {
	t := b.Next(b.now)
	for ; t == nil; t = b.Next(b.now) {
		b.now = b.WakeAt()
	}
	b.Start(t, 1, b.now)
	b.now = b.now.Add(d)
	b.Done(t, outcome, b.now)
	return t
}

func TestUrgentCallsGoFirstAndTenantsTakeTurns(t *testing.T) {
	b := newBench(1)
	b.push(1, create(sched.Cleanup, "cleanup"))
	b.push(1, create(sched.Refill, "refill"))
	b.push(3, create(sched.Waiter, "a"))
	b.push(1, create(sched.Waiter, "b"))
	b.Remove(b.push(1, create(sched.Waiter, "removed")))
	b.Promote(b.push(1, create(sched.Cleanup, "promoted")), sched.Interactive, b.now)
	for _, want := range []string{"promoted", "a", "b", "a", "a", "refill", "cleanup"} {
		assert.Equal(t, want, b.runOne(0, sched.Succeeded).Network)
	}
	assert.Zero(t, b.Status(b.now).Queued)
	assert.Zero(t, b.WakeAt())
}

func TestNoClassIsStarved(t *testing.T) {
	b := newBench(1)
	b.push(100, create(sched.Waiter, "a"))
	b.push(100, create(sched.Refill, "a"))
	b.push(100, create(sched.Cleanup, "a"))
	ran := map[sched.Class]int{}
	for range 100 {
		ran[b.runOne(200*time.Millisecond, sched.Succeeded).Class]++
	}
	assert.InDelta(t, 10, ran[sched.Cleanup], 1)
	assert.InDelta(t, 4, ran[sched.Refill], 1, "one in five seconds")
}

func TestLessUrgentCallsLeaveSlotsFree(t *testing.T) {
	b := newBench(128)
	b.push(50, create(sched.Cleanup, "a"))
	assert.Len(t, b.startAll(), 4)
	queued := b.push(50, create(sched.Waiter, "a"))
	assert.Len(t, b.startAll(), 2)
	assert.Contains(t, b.Obstacle(queued, b.now), "6 calls under way")
	for _, route := range []sched.Route{create(sched.Waiter, "b"), {Class: sched.Interactive, Op: "resolve"}} {
		b.push(1, route)
		assert.Len(t, b.startAll(), 1)
	}
}

func TestAHostAtItsCapHoldsUpNoOther(t *testing.T) {
	b := newBench(128)
	queued := b.push(2, sched.Route{Op: "attach", Host: "full", MaxPerHost: 1})
	b.push(1, sched.Route{Op: "attach", Host: "other", MaxPerHost: 1})
	started := b.startAll()
	require.Len(t, started, 2)
	assert.Contains(t, b.Obstacle(queued, b.now), `host "full"`)
	b.Done(started[0], sched.Succeeded, b.now)
	assert.Equal(t, []*ticket{queued}, b.startAll())
}

func TestANetworkThatHangsKeepsToItsShare(t *testing.T) {
	b := newBench(64)
	queued := b.push(200, create(sched.Waiter, "sick"))
	for range 30 {
		b.startAll()
		b.now = b.now.Add(time.Second)
		healthy := b.push(1, create(sched.Waiter, "healthy"))
		require.Contains(t, b.startAll(), healthy)
		b.Done(healthy, sched.Succeeded, b.now)
	}
	status := b.Status(b.now)
	assert.Equal(t, status.UnderWay, status.Hung)
	assert.LessOrEqual(t, status.Hung, 24)
	assert.Contains(t, b.Obstacle(queued, b.now), "hang on network sick")
}

func TestAShrinkingLimitLeavesAnotherNetworkItsFirstCall(t *testing.T) {
	b := newBench(128)
	b.push(100, create(sched.Waiter, "busy"))
	busy := b.startAll()
	update := sched.Route{Class: sched.Interactive, Op: "update", Network: "busy"}
	for took := 10 * time.Millisecond; b.Status(b.now).Limit >= len(busy); took += 60 * time.Millisecond {
		b.push(1, update)
		b.runOne(took, sched.Succeeded)
	}
	require.Equal(t, len(busy), b.Status(b.now).UnderWay)
	require.Zero(t, b.Status(b.now).Hung)

	first := b.push(1, create(sched.Waiter, "other"))
	assert.Equal(t, []*ticket{first}, b.startAll())
}

// serve works the queue off with that many API workers, and returns the most calls under way.
func (b *bench) serve(workers int, each time.Duration) (peak int) {
	free := make([]time.Time, workers)
	var running []*ticket
	var ends []time.Time
	for {
		for _, t := range b.startAll() {
			end := slices.MaxFunc([]time.Time{free[0], b.now}, time.Time.Compare).Add(each)
			free, running, ends = append(free[1:], end), append(running, t), append(ends, end)
		}
		if peak = max(peak, len(running)); len(running) == 0 {
			return peak
		}
		b.now = ends[0]
		b.Done(running[0], sched.Succeeded, b.now)
		running, ends = running[1:], ends[1:]
	}
}

func TestTheLimitFollowsTheWorkersUpToTheCeiling(t *testing.T) {
	const calls, each, ceiling = 3000, 400 * time.Millisecond, 128
	for _, workers := range []int{1, 2, 16, 64, 1000} {
		b := newBench(ceiling)
		began := b.now
		b.push(calls, create(sched.Waiter, "a"))
		assert.LessOrEqual(t, b.serve(workers, each), min(ceiling, 8+4*workers), "%d workers", workers)
		assert.Less(t, b.now.Sub(began), each*calls*3/2/time.Duration(min(workers, ceiling*3/4)), "%d workers", workers)

		b.now = b.now.Add(time.Minute)
		b.push(calls, create(sched.Waiter, "a"))
		assert.Len(t, b.startAll(), 6, "after a pause it starts low again")
	}
}

func TestTheBreakerPacesWhatFailsUntilAnyAnswer(t *testing.T) {
	b := newBench(128)
	queued := b.push(100, create(sched.Waiter, "sick"))
	began := b.now
	for range 8 {
		assert.False(t, b.Status(b.now).BreakerOpen)
		b.runOne(0, sched.Failed)
	}
	for range 20 {
		b.runOne(0, sched.Failed)
	}
	assert.InDelta(t, 36, b.now.Sub(began).Seconds(), 2, "the pause grows to two seconds")
	assert.Contains(t, b.Obstacle(queued, b.now), "breaker")

	healthy := b.push(1, create(sched.Waiter, "healthy"))
	require.Equal(t, []*ticket{healthy}, b.startAll())
	b.Done(healthy, sched.Refused, b.now)
	assert.False(t, b.Status(b.now).BreakerOpen)
	assert.Len(t, b.startAll(), 6)
}

func TestNothingShortensAPause(t *testing.T) {
	b := newBench(128)
	b.push(1, create(sched.Waiter, "a"))
	early, until := b.startAll()[0], b.now.Add(time.Minute)
	b.Pause(until)
	b.Pause(b.now)
	b.Done(early, sched.Succeeded, b.now)
	b.push(1, create(sched.Interactive, "b"))
	assert.True(t, b.Status(b.now).BreakerOpen)
	b.runOne(0, sched.Succeeded)
	assert.Equal(t, until, b.now)
}

func TestAnOpenBreakerStarvesNoClass(t *testing.T) {
	b, started := newBench(64), map[sched.Class]int{}
	for _, class := range []sched.Class{sched.Interactive, sched.Waiter, sched.Refill, sched.Cleanup} {
		b.push(200, create(class, "sick"))
	}
	for second := range 120 {
		for _, call := range b.startAll() {
			if b.Done(call, sched.Failed, b.now); second > 10 {
				started[call.Class]++
			}
		}
		b.now = b.now.Add(time.Second)
	}
	assert.Len(t, started, 4)
}
