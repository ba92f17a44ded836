package pool

import (
	"cmp"
	"math"
	"slices"
	"time"
)

func (f *filler) budgetLeft() int {
	if f.cfg.IdleBudget == 0 {
		return maxBatch
	}
	left := f.cfg.IdleBudget - f.ordered
	for _, state := range []portState{settling, activating, idle, regrouped, quarantined, cleaning} {
		left -= f.total[state]
	}
	return left
}

func (f *filler) awaitBudget() {
	f.budgetSpent = true
	f.timers.SetBy(&f.budgetTimer, f.now.Add(time.Second))
}

// shareBudgetSoon waits a moment if it has just been shared, since that looks at every pool.
func (f *filler) shareBudgetSoon() {
	f.timers.SetBy(&f.budgetTimer, later(f.now, f.budgetShared.Add(time.Second)))
}

// shareBudget deletes idle ports to get within the budget, and to make room for the pools that lack their minimum.
func (f *filler) shareBudget() {
	f.budgetShared = f.now
	history := func(p *keyedPool) float64 { return p.stock.demand.History(f.now) }
	// The neediest pool comes first when the budget is free again.
	slices.SortStableFunc(f.stalled, func(a, b *keyedPool) int { return cmp.Compare(history(b), history(a)) })
	offers := f.budgetOffers()
	take := func() {
		donor := offers[0].pool
		donor.inDemand = donor.inDemand && (offers[0].above > 0 || !f.cfg.FollowDemand)
		f.discard(donor.leastWanted())
		offers = offers[1:]
	}
	for f.cfg.IdleBudget > 0 && f.total[idle] > f.cfg.IdleBudget && len(offers) > 0 {
		take()
	}
	free := max(0, f.budgetLeft())
	for _, p := range f.stalled {
		for n := min(p.filling.owed, f.minimum(p)-p.supply().Spare()); n > 0; n-- {
			if free > 0 {
				free--
			} else if len(offers) > 0 && offers[0].pool != p && (offers[0].above > 0 || f.cfg.FollowDemand && 2*offers[0].history <= history(p)) {
				take()
			}
		}
	}
}

// offer is one idle port that a pool could give up.
type offer struct {
	pool *keyedPool
	// above is how far the pool is above its minimum, before it gives up this port.
	above   int
	history float64
}

// budgetOffers ranks the idle ports: first those above their pool's minimum, then those of the
// pools that owners come to least. Among equals, the fullest pool gives first.
func (f *filler) budgetOffers() (offers []offer) {
	for _, p := range f.homes[1:] {
		if p.count(idle) == 0 || p.waiters.Len() > 0 {
			continue
		}
		minimum, history := max(f.minimum(p), p.prewarmGoal()), p.stock.demand.History(f.now)
		for n := range p.count(idle) {
			offers = append(offers, offer{p, n + 1 - minimum, history})
		}
	}
	// Histories that differ by less than a factor of two count as equal.
	rank := func(o offer) int {
		if o.above > 0 {
			return math.MinInt
		}
		return math.Ilogb(1 + o.history)
	}
	slices.SortStableFunc(offers, func(a, b offer) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(b.above, a.above)) })
	return offers
}
