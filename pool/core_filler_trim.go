package pool

import (
	"maps"
	"math"
	"time"

	"github.com/portpool/portpool/pool/internal/plan"
)

const (
	// linger is how long an idle port keeps its groups for another such pod, beside a keeper with other groups.
	linger = 2 * time.Minute
	// surplusTTL is IdleTTL for the ports beyond those that a stock's demand is known to call for.
	surplusTTL = 3 * time.Minute
)

// trim deletes what a pool may not keep.
func (f *filler) trim(p *keyedPool) {
	if p.retired {
		for _, state := range unleased {
			for port := range p.ports[state].all() {
				if p.blanks {
					f.recycler.regroup(port, f.blankPool(p))
				} else {
					f.discard(port)
				}
			}
		}
	}
	for p.count(idle) > 0 && (p.size.NoPool || p.size.Max > 0 && p.count(idle) > p.size.Max) {
		f.discard(p.ports[idle].last)
	}
	if f.cfg.IdleBudget > 0 && f.total[idle] > f.cfg.IdleBudget {
		f.shareBudgetSoon()
	}
	f.evictCooling(p)
	f.evictRested(p)
}

// tidyForever applies IdleTTL, to within an eighth of it or half a minute.
func (f *filler) tidyForever() {
	period := 30 * time.Second
	if f.cfg.IdleTTL > 0 {
		period = min(period, max(f.cfg.IdleTTL/8, 10*time.Millisecond))
	}
	f.after(period, func() {
		eachPool(f.env, f.homes[1:], f.expire, func() {
			f.headroom.ForgetUnused(f.now)
			f.forgetShortages()
			f.forgetStocks()
			f.wakeStalled()
			f.guard.reviewUnpruned()
			maps.DeleteFunc(f.tombstones, func(_ string, went time.Time) bool {
				return f.now.Sub(went) > 2*f.cfg.CallTimeout && (f.listingSince.IsZero() || went.Add(f.maxLag()).Before(f.listingSince))
			})
			f.tidyForever()
		})
	})
}

// kept is the number of idle ports that a pool keeps however long they go unused.
func (f *filler) kept(p *keyedPool) int {
	var since time.Time
	if f.cfg.IdleTTL > 0 {
		since = f.now.Add(-f.cfg.IdleTTL)
	}
	return max(p.ownMin(), p.promised(since))
}

// earned is the number of idle ports that a stock's demand calls for, at most.
func (f *filler) earned(s *stock) int {
	if !f.cfg.FollowDemand {
		return 0
	}
	return s.demand.Ceiling(f.now)
}

// expire gives up the idle ports that a pool has not needed lately. They go to the keeper if that has room.
func (f *filler) expire(p *keyedPool) {
	if p.acquires > 0 || len(p.prewarms) > 0 || f.pools[p.key] != p {
		return
	}
	if f.isUnused(p) {
		f.retire(p, false)
		return
	}
	ttl, keep, earned, keeper := f.cfg.IdleTTL, f.kept(p), f.earned(p.stock), p.stock.keeper
	if earned > 0 {
		ttl = min(ttl, max(surplusTTL, f.recycler.inspector.longestPause()))
	}
	switch {
	case p.isKeeper():
		keep = max(keep, earned)
		if earned > 0 && p.size.Min > 0 {
			keep = max(keep, p.usualStock()) // or each refill would be undone
		}
	case p.isBlank():
		keep = max(keep, earned-keeper.count(idle)) // blank ports serve any pool
	case keeper.keepsPorts():
		room := max(earned, f.refillLeaves(keeper)) - keeper.supply().Spare()
		f.giveUp(p, linger, keep, room, func(port *port) { f.recycler.regroup(port, keeper) })
	}
	if ttl > 0 {
		f.giveUp(p, ttl, keep, math.MaxInt, f.discard)
	}
}

// refillLeaves is the most idle ports that a refill leaves in a pool, and at least a few.
func (f *filler) refillLeaves(p *keyedPool) int {
	if p.size.Min == 0 && f.cfg.FollowDemand {
		return 0
	}
	if p.size.Max > 0 {
		return min(p.size.Max, p.usualStock())
	}
	return p.usualStock()
}

// isUnused reports a pool that is to go. The keeper and the blank pool last as long as any of their stock is in use.
func (f *filler) isUnused(p *keyedPool) bool {
	ttl, unused, leases := f.cfg.IdleTTL, f.now.Sub(p.lastUsed), p.count(leased)
	// Or every mistyped host would stay in the ledger for good.
	if p.isEmpty() && p.filling.owed == 0 && unused >= time.Minute && (!p.inDemand || f.minimum(p) == 0) {
		return true
	}
	if s := p.stock; s.keeper == p || p.isBlank() {
		unused, leases = min(unused, f.now.Sub(s.lastUsed)), s.count(leased)+f.earned(s)
	}
	return ttl > 0 && unused >= ttl && leases == 0
}

// giveUp passes on the idle ports above keep that a pool has not needed for a time, but no more than limit.
func (f *filler) giveUp(p *keyedPool, unneededFor time.Duration, keep, limit int, to func(*port)) {
	surplus := max(0, min(limit, plan.Surplus(p.reached, f.now.Add(-unneededFor), keep)))
	// Each port that goes drops the newest entry of reached, but it is the oldest that have expired.
	copy(p.reached, p.reached[surplus:])
	for range surplus {
		to(p.leastWanted())
	}
}
