package pool

import (
	"fmt"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/portstate"
	"github.com/portpool/portpool/pool/internal/sched"
)

// resolution is the lookup of a Spec that acquires share.
type resolution struct {
	future
	acquires []*pendingAcquire
	ticket   *ticket
}

// findPool puts a new acquire in line. If its Spec is new, that is resolved first.
func (l *lessor) findPool(a *pendingAcquire) {
	r := l.resolving[a.asked]
	if p := l.aliases[a.asked]; p != nil && r == nil {
		l.enqueue(a, p)
		return
	}
	l.outliveStep(a)
	if a.stage = WaitResolving; r != nil {
		r.acquires = append(r.acquires, a)
		return
	}
	r = &resolution{acquires: []*pendingAcquire{a}}
	r.values, l.resolving[a.asked] = a.values, r
	asked, spec := a.asked, a.req.Spec
	var target Target
	l.retry(&r.future, func(cause error, retryAt time.Time) {
		for _, a := range r.acquires {
			l.delay(a, WaitResolving, cause, retryAt)
		}
	}, func(done func(error)) {
		r.ticket = l.resolve(spec, r.values, &target, func() bool { return l.isAwaited(r) }, done)
	})(func(err error) {
		delete(l.resolving, asked)
		for _, a := range r.acquires {
			l.resolved(a, target, err)
		}
	})
}

func (l *lessor) isAwaited(r *resolution) bool {
	if r.acquires = slices.DeleteFunc(r.acquires, func(a *pendingAcquire) bool { return a.done }); len(r.acquires) == 0 {
		l.finish(&r.future, errAbandoned)
	}
	return !r.done
}

func (l *lessor) resolved(a *pendingAcquire, target Target, err error) {
	switch {
	case a.done:
	case err != nil:
		l.refuse(a, err)
	case target.isDrainedBy(a.drains):
		l.refuse(a, ErrDrained)
	default:
		l.enqueue(a, l.poolFor(a.asked, target))
	}
}

// enqueue gives an acquire one of a pool's ports, or puts it in line for one.
func (l *lessor) enqueue(a *pendingAcquire, p *keyedPool) {
	a.pool, a.stage, a.joined = p, WaitCreating, l.tick()
	a.delayed(nil, time.Time{})
	if p.acquires++; p.key.isFixed() {
		p.identity = new(a.req.identity())
	}
	p.news.arrived = true
	l.noteOwner(p)
	if l.markPool(p); p.waiters.Len() == 0 && p.count(idle) > 0 {
		l.handOver(a, p.ports[idle].first)
	} else {
		a.joinLine(false)
	}
}

// transfer moves a waiter to another pool's line.
func (l *lessor) transfer(a *pendingAcquire, to *keyedPool) {
	a.leaveLine()
	a.pool.acquires--
	l.markPool(a.pool)
	l.enqueue(a, to)
}

// serveStock serves a pool's waiters, and then those of its stock that can use its ports.
func (l *lessor) serveStock(p *keyedPool) {
	if l.serve(p); p.stock.waiters == 0 {
		return
	}
	for _, sibling := range p.stock.pools {
		if sibling.waiters.Len() > 0 && p.count(idle) > 0 {
			l.serve(sibling)
		}
	}
}

// serve gives a pool's idle ports to its waiters, the oldest to the first.
func (l *lessor) serve(p *keyedPool) {
	for p.waiters.Len() > 0 {
		port := p.ports[idle].first
		if port == nil {
			port = l.siblingPort(p)
		}
		if port == nil {
			return
		}
		l.handOver(p.firstWaiter(), port)
	}
}

// siblingPort finds an idle port that has no group but those of the pool, such as a blank one.
// A host may learn of new groups late, and a subport carries packets at once, so no other will do.
func (l *lessor) siblingPort(p *keyedPool) *port {
	if p.size.NoPool {
		return nil
	}
	for _, sibling := range l.byHost[p.key.host] {
		if sibling.count(idle) <= sibling.waiters.Len() || len(sibling.prewarms) > 0 || sibling.key.family() != p.key.family() ||
			!sibling.spec.filter().isWithin(p.spec.filter()) {
			continue
		}
		port := sibling.ports[idle].first
		if sibling.key.subnets == p.key.subnets || p.key.subnets != "" && p.accepts(port.spec.SubnetIDs) {
			return port
		}
	}
	return nil
}

// handOver gives an acquire a port, and grants it once it has the right name,
// groups and attributes. A warm acquire that needs no write ends here.
func (l *lessor) handOver(a *pendingAcquire, p *port) {
	c := a.claim
	// A port that turned idle after the request came has only just been read.
	verify := p.trust.IsUninspected() || a.req.Verify && p.revision < a.began
	// With Held its rest was too short for reads to show all late writes of the Manager before.
	verify = verify || p.trust.IsInherited() && !l.namesAreRecord() && l.hasLeasesInDoubt(p.driver)
	p.trust.SendToInspection()
	a.hit = p.revision < a.joined
	a.leaveLine()
	a.delayed(nil, time.Time{})
	c.port, c.attributes, p.claim, a.stage = p, noAttributes, c, WaitWriting
	l.move(p, leased)

	filter := a.pool.spec.filter()
	if !verify && !l.namesAreRecord() && p.hasGroups(filter) && a.req.Attributes.isEmpty() {
		l.handedOver(a, nil)
		return
	}
	l.outliveStep(a)
	work := l.persist(a, l.prepare(a, filter))
	if verify {
		work = l.persist(a, l.verify(a, p)).then(work)
	}
	if l.namesInDoubt || l.namesAreRecord() && l.hasLeasesInDoubt(p.driver) {
		work = work.then(l.persist(a, l.findEarlierLease(a)))
	}
	l.writer.enqueue(p, work, func(err error) { l.handedOver(a, err) })
}

// prepare writes what a clean port lacks for an acquire.
func (l *lessor) prepare(a *pendingAcquire, filter Filter) operation {
	c, p := a.claim, a.claim.port
	change := Change{IfFree: !p.hasGroups(filter)}
	if l.namesAreRecord() {
		change.Name = &c.owner
	}
	return l.amendment(c, write{port: p, class: sched.Interactive, values: a.values, check: a.checkWanted}, change, filter, a.req.Attributes)
}

var errNotClean = fmt.Errorf("%w: the port is not as it was last seen", ErrConflict)

func (l *lessor) verify(a *pendingAcquire, p *port) operation {
	var seen *Observation
	return l.find(p.handle(), a.values, &seen).then(func(done func(error)) {
		if seen == nil || l.classify(p, seen).condition != clean || seen.Port.isInVM() && !seen.Port.Active {
			done(errNotClean)
		} else {
			done(nil)
		}
	})
}

func (l *lessor) handedOver(a *pendingAcquire, err error) {
	c := a.claim
	switch p := c.port; {
	case a.done:
	case p.state != leased || isAny(err, errNotClean, ErrPortTaken):
		// The owner tries the next port. It has lost nothing, not even its place.
		if p.claim = nil; p.state == leased {
			l.takeBack(p, c.nameWithdrawn)
		}
		c.port, c.nameWithdrawn, a.stage, a.joined = nil, false, WaitCreating, 0
		if a.joinLine(true); l.aliases[a.asked] != nil && l.aliases[a.asked] != a.pool {
			l.transfer(a, l.aliases[a.asked]) // the network has changed meanwhile
		}
		l.markPool(a.pool)
	case err != nil:
		l.refuse(a, fmt.Errorf("preparing port %s: %w", p.ID, err))
	default:
		l.settleIn(a, p)
		l.grant(a)
		if l.cfg.NamePorts && !l.namesAreRecord() || p.writes.Differs(portstate.Spare) {
			l.writer.repair(c, Change{Name: new(l.nameOf(c))})
		}
	}
}

// settleIn files a port under the pool that it will return to, and counts its lease.
func (l *lessor) settleIn(a *pendingAcquire, p *port) {
	home := a.pool
	if home.key.isFixed() {
		home = l.homeFor(p.driver, *p.spec)
	}
	if p.home != home {
		p.home.lastUsed = l.now
		l.file(p, home, leased)
		p.setSpec(*p.spec)
	}
	if p.trust.Witness(); a.hit {
		l.hits++
	} else {
		l.misses++
	}
}
