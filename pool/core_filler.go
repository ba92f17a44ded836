package pool

import (
	"time"

	"github.com/portpool/portpool/pool/internal/headroom"
	"github.com/portpool/portpool/pool/internal/plan"
	"github.com/portpool/portpool/pool/internal/sched"
)

// filler keeps each pool at its size. This file decides when a pool orders new
// ports, and how many.
type filler struct {
	*ledger
	deleter  *deleter
	recycler *recycler
	lessor   *lessor
	importer *importer
	guard    *guard

	// orders are the creates that Neutron has not answered, and ordered counts their ports.
	orders  []*order
	ordered int
	// unconfirmed are the creates that may have made ports without saying so.
	unconfirmed []*unconfirmedCreate
	// sightings are unknown ports that may come from one of orders.
	sightings []sighting
	headroom  headroom.Book
	// resolving has the Prewarms whose Spec is being looked up.
	resolving map[*prewarm]struct{}
	// stalled has the pools that hold back for the sake of others.
	stalled []*keyedPool
	// budgetSpent says that some of them do so for the idle budget, and evicting
	// that some wait for the delete of a port that has their address.
	budgetSpent, evicting bool
	budgetTimer           timer
	budgetShared          time.Time
}

func newFiller(l *ledger, d *deleter, r *recycler, le *lessor, im *importer, g *guard) *filler {
	f := &filler{ledger: l, deleter: d, recycler: r, lessor: le, importer: im, guard: g, resolving: map[*prewarm]struct{}{}}
	f.budgetTimer.Value = f.shareBudget
	return f
}

// filling is the filler's state for one pool.
type filling struct {
	// ticket is the pool's one request for a call slot. It decides how many ports to
	// create when it gets the slot, so that owners who arrived meanwhile share the call.
	ticket *ticket
	// calls counts the orders under way, and ordered their ports until they exist.
	calls, ordered int
	burst          burst
	// owed is what is left of a refill. Waiters' ports count towards it: a lone
	// first pod gets 1, and 9 follow.
	owed        int
	unconfirmed []*unconfirmedCreate
	search      search
	// err is why the last order failed, until one succeeds.
	err     error
	backOff *poolBackOff
	// rejections counts the orders since a new port was last of use.
	rejections int
	// afterRefresh is not empty while the pool's requests are being resolved again.
	afterRefresh []func()
	// loose are the new ports that wait for the next attach.
	loose     []loosePort
	attaching bool
	stalled   bool
	// evictions counts the attempts to free a fixed address, and recheck times the next look at it.
	evictions int
	recheck   *timer
}

// burst describes the time since a pool last had no waiter.
type burst struct {
	// ordered says that an order was placed, and delivered that one has ended.
	ordered, delivered bool
	// sustained says that an owner has arrived after a delivery, and since the last order.
	sustained bool
}

// poolBackOff delays a pool's orders after failures: briefly for waiters, and long for refills.
type poolBackOff struct {
	urgent, patient           backOff
	urgentRetry, patientRetry time.Time
	// afterCreate says that it is a later step that fails, so a successful create proves nothing.
	afterCreate bool
}

// balance trims a pool, answers its Prewarms, and starts an order if it needs one.
func (f *filler) balance(p *keyedPool) {
	fl := &p.filling
	f.takeNews(p)
	if p.key.isFixed() {
		f.clearWay(p)
	}
	f.trim(p)
	f.answerPrewarms(p)
	if f.budgetSpent && f.budgetLeft() > 0 {
		f.budgetSpent = false
		f.wakeStalled()
	}
	switch spare := max(0, p.supply().Spare()); {
	case !p.inDemand || !p.keepsPorts() || !p.isKeeper() && p.ownMin() == 0:
		fl.owed = 0
	case fl.owed > 0:
	case spare < p.ownMin():
		fl.owed = p.size.Batch
	default:
		fl.owed = min(p.size.Batch, plan.Refill(f.minimum(p), spare))
	}
	f.refillFromSiblings(p)
	switch n, class := f.need(p); {
	case n == 0:
	case fl.ticket != nil:
		f.calls.Promote(fl.ticket, class, f.now)
	default:
		fl.ticket = f.request(routeFor(class, opCreate, p.spec), func() *job { return f.planOrder(p) })
	}
}

func (f *filler) takeNews(p *keyedPool) {
	fl, news := &p.filling, p.news
	p.news = poolNews{}
	if p.waiters.Len() == 0 {
		fl.burst = burst{}
	} else if news.arrived {
		fl.burst.sustained = fl.burst.delivered
	}
	if news.stocked {
		fl.rejections = 0
	}
	if news.stocked && fl.backOff != nil && fl.backOff.afterCreate {
		fl.err, fl.backOff = nil, nil
	}
	if news.failure != nil {
		f.newPortFailed(p, news.failure)
	}
}

// minimum is the number of idle ports below which a pool is refilled.
func (f *filler) minimum(p *keyedPool) int {
	if f.cfg.FollowDemand && p.isKeeper() {
		return max(p.size.Min, p.stock.demand.Reserve(f.now))
	}
	return p.ownMin()
}

// refillFromSiblings gives the keeper the idle ports that the other pools of its
// stock can spare. An update is cheaper than a create.
func (f *filler) refillFromSiblings(p *keyedPool) {
	fl := &p.filling
	if fl.owed == 0 || p.stock.keeper != p {
		return
	}
	for _, sibling := range p.stock.pools {
		for sibling != p && fl.owed > 0 && !sibling.isAwaited() && sibling.count(idle) > f.kept(sibling) {
			f.recycler.regroup(sibling.leastWanted(), p)
			fl.owed--
		}
	}
}

// need is the size and priority of the order that the pool would place now.
func (f *filler) need(p *keyedPool) (int, sched.Class) {
	if p.retired || p.target == nil || p.filling.awaitsSearch() || p.filling.awaitsRefusals() {
		return 0, sched.Refill
	}
	n, class := f.waitersNeed(p), sched.Waiter
	if n == 0 {
		n, class = f.stockNeed(p), sched.Refill
	}
	if n == 0 {
		return 0, class
	}
	if n = min(n, p.size.Batch, f.allowance(p)); n == 0 || !p.target.SafeToOverrun && f.headroom.IsCrowded(sourceOf(p.target)) {
		f.stall(p)
		return 0, class
	}
	return n, class
}

func (f *filler) waitersNeed(p *keyedPool) int {
	if p.waiters.Len() == 0 {
		return 0
	}
	fl, lanes, shortfall := &p.filling, f.cfg.MaxCallsPerPool, p.supply().Shortfall()
	if fl.backOff != nil {
		if f.now.Before(fl.backOff.urgentRetry) {
			return 0
		}
		lanes = 1
	}
	switch {
	case shortfall == 0 || fl.calls >= lanes:
		return 0
	case p.key.isFixed():
		return f.fixedNeed(p)
	case fl.calls == 0 && !fl.burst.ordered:
		return 1 // the first of a burst waits for one port, not for a whole call's worth
	}
	share := plan.Share(shortfall, fl.ordered, lanes, p.size.Batch)
	if p.target.NeedsAttach {
		share = plan.SubportShare(shortfall, fl.calls, lanes, p.size.Batch)
	}
	if share == 0 {
		return 0
	}
	if share < fl.owed && fl.burst.sustained {
		// A refill that waited for the line to empty would never come.
		return share + f.roomForStock(p, fl.owed-share)
	}
	return share
}

// stockNeed is what Min and Prewarm call for, within Max and the idle budget.
func (f *filler) stockNeed(p *keyedPool) int {
	fl := &p.filling
	if fl.owed == 0 && len(p.prewarms) == 0 || fl.calls > 0 {
		return 0
	}
	supply := p.supply()
	n := max(fl.owed, supply.Missing(p.prewarmGoal()))
	if n == 0 || supply.Shortfall() > 0 || len(fl.unconfirmed) > 0 && len(p.prewarms) == 0 {
		return 0
	}
	if b := fl.backOff; b != nil && (f.now.Before(b.urgentRetry) || len(p.prewarms) == 0 && f.now.Before(b.patientRetry)) {
		return 0
	}
	if p.size.Max > 0 && supply.Spare() >= p.size.Max {
		fl.owed = 0
		return 0
	}
	if n = f.roomForStock(p, n); n == 0 {
		if f.stall(p); f.budgetLeft() <= 0 {
			f.awaitBudget()
		}
	}
	return n
}

// roomForStock is how many of n ports that nobody waits for the pool may order.
func (f *filler) roomForStock(p *keyedPool, n int) int {
	// A Manager that left half-made ports did not live long enough for a refill, and this one may not either.
	if f.wouldStarveOthers(p) || f.isStarting() && f.outside.count(deleting) > 0 {
		return 0
	}
	if p.size.Max > 0 {
		n = min(n, p.size.Max-max(0, p.supply().Spare()))
	}
	if left := f.budgetLeft(); len(f.stalled) > 0 && left < n && len(p.prewarms) == 0 {
		// Others wait for the budget too, so a pool takes no more than it lacks.
		n = min(n, max(1, f.minimum(p)-p.supply().Spare()))
	}
	return max(0, min(n, f.budgetLeft()))
}

func (f *filler) stall(p *keyedPool) {
	if !p.filling.stalled {
		p.filling.stalled, f.stalled = true, append(f.stalled, p)
	}
}

func (f *filler) wakeStalled() {
	for _, p := range take(&f.stalled) {
		p.filling.stalled = false
		f.markPool(p)
	}
}

// backOff delays a pool's next order.
func (f *filler) backOff(p *keyedPool, cause error) *poolBackOff {
	if p.filling.backOff == nil {
		p.filling.backOff = &poolBackOff{urgent: urgentBackOff(), patient: patientBackOff()}
	}
	b, wake := p.filling.backOff, func() { f.markPool(p) }
	// Lanes that fail together are one failure.
	if f.now.Before(b.urgentRetry) {
		return b
	}
	pause := f.pause(&b.urgent)
	if isPermanent(cause) {
		pause = min(pause, time.Second) // the next owner waits this long to be refused
	}
	b.urgentRetry = f.now.Add(pause)
	f.after(pause, wake)
	if !f.now.Before(b.patientRetry) {
		pause = f.pause(&b.patient)
		b.patientRetry = f.now.Add(pause)
		f.after(pause, wake)
	}
	return b
}
