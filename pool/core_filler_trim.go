package pool

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/plan"
)

// trim deletes what a pool may not keep.
func (f *filler) trim(p *keyedPool) {
	if p.retired {
		for _, state := range unleased {
			for port := range p.ports[state].all() {
				f.discard(port)
			}
		}
	}
	for p.count(idle) > 0 && f.hasTooMany(p) {
		f.discard(p.ports[idle].last)
	}
	f.evictCooling(p)
}

func (f *filler) hasTooMany(p *keyedPool) bool {
	return p.size.NoPool || p.size.Max > 0 && p.count(idle) > p.size.Max ||
		f.cfg.IdleBudget > 0 && f.total[idle] > f.cfg.IdleBudget
}

func (f *filler) budgetLeft() int {
	if f.cfg.IdleBudget == 0 {
		return maxBatch
	}
	left := f.cfg.IdleBudget - f.ordered
	for _, state := range []portState{settling, activating, idle, quarantined, cleaning} {
		left -= f.total[state]
	}
	return left
}

func (f *filler) awaitBudget() {
	if f.budgetSpent = true; f.cfg.FollowDemand {
		f.timers.SetBy(&f.budgetTimer, f.now.Add(time.Second))
	}
}

// shiftBudget takes idle ports from the pools that owners come to least, for the
// stalled pools that they come to at least twice as often.
func (f *filler) shiftBudget() {
	history := func(p *keyedPool) float64 { return p.demand.History(f.now) }
	byHistory := func(a, b *keyedPool) int { return cmp.Compare(history(a), history(b)) }
	donors := slices.DeleteFunc(slices.Clone(f.homes), func(p *keyedPool) bool { return p.count(idle) == 0 || p.isAwaited() })
	slices.SortStableFunc(donors, byHistory)
	// The neediest pool comes first when the budget is free again.
	slices.SortStableFunc(f.stalled, func(a, b *keyedPool) int { return byHistory(b, a) })
	for _, p := range f.stalled {
		for n := p.filling.owed; n > 0 && len(donors) > 0 && 2*history(donors[0]) <= history(p); n-- {
			donor := donors[0]
			donor.inDemand = false
			if f.discard(donor.ports[idle].first); donor.count(idle) == 0 {
				donors = donors[1:]
			}
		}
	}
}

// tidyForever applies IdleTTL, to within an eighth of it or a minute.
func (f *filler) tidyForever() {
	period := time.Minute
	if f.cfg.IdleTTL > 0 {
		period = min(period, max(f.cfg.IdleTTL/8, 10*time.Millisecond))
	}
	f.after(period, func() {
		inSlices(f.env, slices.Clone(f.homes[1:]), f.expire, func() {
			f.headroom.ForgetUnused(f.now)
			f.forgetShortages()
			f.wakeStalled()
			f.guard.reviewUnpruned()
			maps.DeleteFunc(f.tombstones, func(_ string, went time.Time) bool {
				return f.now.Sub(went) > 2*f.cfg.CallTimeout && (f.listingSince.IsZero() || went.Add(f.maxLag()).Before(f.listingSince))
			})
			f.tidyForever()
		})
	})
}

func (f *filler) expire(p *keyedPool) {
	ttl, unused := f.cfg.IdleTTL, f.now.Sub(p.lastUsed)
	switch {
	case p.acquires > 0 || len(p.prewarms) > 0:
	case ttl > 0 && unused >= ttl && p.count(leased) == 0,
		// Or every mistyped host would stay in the ledger for good.
		p.isEmpty() && p.filling.owed == 0 && unused >= time.Minute:
		p.retired = true
		f.markPool(p)
	case ttl > 0:
		surplus := plan.Surplus(p.reached, f.now.Add(-ttl), f.minimum(p))
		// Each discard drops the newest entry of reached, but it is the oldest that have expired.
		copy(p.reached, p.reached[surplus:])
		for range surplus {
			f.discard(p.leastWanted())
		}
	}
}
