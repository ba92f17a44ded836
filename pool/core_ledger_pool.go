package pool

import (
	"container/list"
	"errors"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/plan"
	"github.com/portpool/portpool/pool/internal/portstate"
)

// keyedPool is the ports and waiters of one Key.
type keyedPool struct {
	key     Key
	spec    *Spec
	size    Size
	aliases []Key
	// target is nil for a pool of recovered ports that nobody has asked for yet.
	target *Target
	// resolved is when the target was last found to hold.
	resolved time.Time
	// identity is set if the pool is for one request's fixed addresses or MAC.
	identity *identity

	ports [portStates]portList
	// reached[i] is when the pool last grew to i+1 idle ports.
	reached  []time.Time
	waiters  list.List // of *pendingAcquire
	prewarms []*prewarm
	// prewarmed is the goal of the last Prewarm, at prewarmedAt.
	prewarmed   int
	prewarmedAt time.Time
	// acquires counts the waiters, and those whose port is being written.
	acquires int
	stock    *stock
	news     poolNews
	// filling is the filler's, and inspection the inspector's.
	filling    filling
	inspection *ticket

	// inDemand says that the pool keeps its Min. An Acquire sets it; a refusal,
	// or losing ports to another pool's waiters, clears it.
	inDemand bool
	// wasted counts the ports that were thrown away unused since the last Acquire.
	wasted int
	// awaitsQuarantine says that waiters wait for its quarantined ports rather than get new ones.
	awaitsQuarantine bool
	// retired says that it keeps no ports, and blanks that it gives them to the blank pool rather than deletes them.
	retired, blanks bool
	lastUsed        time.Time
	dirty           bool
	index           int // in ledger.homes
}

// poolNews is what other parts have to tell the filler.
type poolNews struct {
	// arrived says that an owner has joined the line, and stocked that a new port has turned idle.
	arrived, stocked bool
	// failure is why a new port cannot be used, or not yet.
	failure error
}

func (p *keyedPool) link(port *port, now time.Time) {
	// A port that is labelled as spare costs a write when it is handed out, so it goes last.
	if list := &p.ports[port.state]; port.state == idle && p.hasSpares() && !port.writes.Differs(portstate.Spare) {
		list.pushFront(port)
	} else {
		list.push(port)
	}
	if port.state == idle {
		p.reached = append(p.reached, now)
	}
}

func (p *keyedPool) hasSpares() bool {
	last := p.ports[idle].last
	return last != nil && last.writes.Differs(portstate.Spare)
}

// leastWanted is the idle port to give up first.
func (p *keyedPool) leastWanted() *port {
	if p.hasSpares() {
		return p.ports[idle].last
	}
	return p.ports[idle].first
}

func (p *keyedPool) unlink(port *port) {
	p.ports[port.state].remove(port)
	if port.state == idle {
		p.reached = p.reached[:len(p.reached)-1]
	}
}

func (p *keyedPool) count(states ...portState) (n int) {
	for _, state := range states {
		n += p.ports[state].len
	}
	return n
}

func (p *keyedPool) supply() plan.Supply {
	s := plan.Supply{
		Waiters: p.waiters.Len(), Idle: p.count(idle),
		Coming:     p.filling.ordered + p.count(settling, activating, cleaning),
		Recovering: p.count(quarantined, regrouped), Cooling: p.count(cooling, rested),
	}
	if p.awaitsQuarantine {
		s.Coming, s.Recovering = s.Coming+p.count(quarantined), p.count(regrouped)
	}
	return s
}

// firstWaiter is nil if nobody waits.
func (p *keyedPool) firstWaiter() *pendingAcquire {
	if p.waiters.Len() == 0 {
		return nil
	}
	return p.waiters.Front().Value.(*pendingAcquire)
}

// callerValues are for calls that the pool's waiters share, and come from the first of them.
func (p *keyedPool) callerValues() contextValues {
	if first := p.firstWaiter(); first != nil {
		return first.values
	}
	return nil
}

func (p *keyedPool) isAwaited() bool { return p.waiters.Len() > 0 || len(p.prewarms) > 0 }

// isEmpty reports that nothing refers to the pool, or may yet turn up for it.
func (p *keyedPool) isEmpty() bool {
	ports := p.count(unleased...) + p.count(leased, deleting, setAside)
	return ports+p.acquires+len(p.prewarms)+p.filling.calls+len(p.filling.unconfirmed) == 0
}

// keepsPorts reports whether released ports are worth cleaning.
func (p *keyedPool) keepsPorts() bool { return !p.retired && !p.size.NoPool }

// usualStock is more idle ports than a refill leaves.
func (p *keyedPool) usualStock() int { return p.size.Min + p.size.Batch }

// subnets are those that the pool's ports may have addresses from.
func (p *keyedPool) subnets() []string {
	if len(p.spec.SubnetIDs) == 0 && p.target != nil {
		return p.target.DrawsFrom
	}
	return p.spec.SubnetIDs
}

// accepts reports whether a port with addresses from these subnets can serve the pool.
func (p *keyedPool) accepts(subnets []string) bool {
	if len(p.spec.SubnetIDs) > 0 {
		// Neutron adds an address of each SLAAC subnet unasked, also of one that is newer than the pool.
		return containsAll(subnets, p.spec.SubnetIDs)
	}
	if len(p.subnets()) == 0 {
		// Unplaced on a routed network, or a Backend that does not say.
		return p.key.host != "" || len(subnets) == 0
	}
	return len(subnets) > 0 && containsAll(p.subnets(), subnets)
}

// markPool has a pool served, trimmed and filled before the step ends.
func (l *ledger) markPool(p *keyedPool) {
	if !p.dirty && p != l.outside {
		p.dirty = true
		l.dirtyPools = append(l.dirtyPools, p)
	}
}

// reportFailure tells the filler why one of a pool's new ports cannot be used.
func (l *ledger) reportFailure(p *keyedPool, err error) {
	p.news.failure = err
	l.markPool(p)
}

// awaitQuarantine has a pool's waiters wait for its quarantined ports, for at most d.
func (l *ledger) awaitQuarantine(p *keyedPool, d time.Duration) {
	if !p.awaitsQuarantine {
		p.awaitsQuarantine = true
		l.after(d, func() {
			p.awaitsQuarantine = false
			l.markPool(p)
		})
	}
}

// poolFor returns the pool for a request that has just been resolved.
func (l *ledger) poolFor(asked Key, target Target) *keyedPool {
	key := newKey(target.Driver, target.Spec)
	key.fixed = asked.fixed
	p := l.poolAt(key)
	first := p.target == nil
	p.target, p.resolved = &target, l.now
	// A host's driver may have changed while the Spec was resolved.
	if was := l.aliases[asked]; was != p && (asked.driver == "" || asked.driver == target.Driver) {
		if was != nil {
			l.dropAlias(was, asked)
		}
		l.aliases[asked] = p
		p.aliases = append(p.aliases, asked)
	}
	if first && p.key.subnets == "" && len(target.DrawsFrom) > 0 {
		l.absorbRecovered(p)
	}
	return p
}

func (l *ledger) poolAt(key Key) *keyedPool {
	if p := l.pools[key]; p != nil {
		return p
	}
	p := &keyedPool{key: key, spec: new(key.Spec()), size: l.sizeFor(key), lastUsed: l.now, index: len(l.homes)}
	l.pools[key], l.homes = p, append(l.homes, p)
	l.byHost[key.host] = append(l.byHost[key.host], p)
	l.joinStock(p)
	return p
}

func (l *ledger) sizeFor(key Key) Size {
	if key.isFixed() {
		return Size{Batch: 1, NoPool: true}
	}
	size := l.cfg.size()
	size.NoPool = size.NoPool || !l.can.pooled(key.driver)
	if l.cfg.SizeFor == nil {
		return size
	}
	own := l.cfg.SizeFor(key, size)
	if err := invalid("size", own.faults()); err != nil {
		l.warn("ignoring the answer of SizeFor", "pool", key.String(), "error", err)
		return size
	}
	return own
}

// resize gives the Config, and so every pool, new sizes.
func (l *ledger) resize(size Size, idleBudget int) {
	l.cfg.Min, l.cfg.Max, l.cfg.Batch, l.cfg.NoPool, l.cfg.IdleBudget = size.Min, size.Max, size.Batch, size.NoPool, idleBudget
	for _, p := range l.homes[1:] {
		p.size = l.sizeFor(p.key)
		l.markPool(p)
	}
}

// absorbRecovered gives a stock that lets Neutron choose the subnet its ports
// from before a restart, which recovery could only file by the subnets they got.
func (l *ledger) absorbRecovered(p *keyedPool) {
	for _, other := range slices.Clone(l.byHost[p.key.host]) {
		if other.target != nil || other.retired || other.key.anySubnet().blank() != p.key.blank() || other.key.subnets == "" || !p.accepts(other.spec.SubnetIDs) {
			continue
		}
		heir := l.poolAt(other.key.anySubnet())
		if heir.target == nil && heir != p {
			heir.target = new(*p.target)
			heir.target.Spec = p.target.Spec.withFilter(heir.spec.filter())
		}
		for state := range other.ports {
			for port := range other.ports[state].all() {
				l.file(port, heir, port.state)
			}
		}
		if other.awaitsQuarantine {
			l.awaitQuarantine(heir, l.cfg.CoolDown+verifyPatience)
		}
		l.removePool(other)
	}
}

// homeFor returns the pool of a port that is known only by how it looks.
func (l *ledger) homeFor(driver string, spec Spec) *keyedPool {
	key := newKey(driver, spec)
	if p := l.pools[key]; p != nil {
		return p
	}
	if p := l.pools[key.anySubnet()]; p != nil && p.accepts(spec.SubnetIDs) {
		return p
	}
	return l.poolAt(key)
}

// retire has a pool give up its ports, until an owner comes to it again.
func (l *ledger) retire(p *keyedPool, blanks bool) {
	p.retired, p.blanks, p.inDemand = true, blanks, false
	p.stock.resign(p)
	l.markPool(p)
}

// bequeath gives the ports of a pool that no request leads to any more to the one that
// has taken its place, as far as they fit that.
func (l *ledger) bequeath(p, heir *keyedPool) {
	l.retire(p, false)
	for state := range p.ports {
		for port := range p.ports[state].all() {
			if p.key.family() == heir.key.family() && heir.accepts(port.spec.SubnetIDs) && port.hasGroups(heir.spec.filter()) {
				l.file(port, heir, port.state)
			}
		}
	}
}

func (l *ledger) removePool(p *keyedPool) {
	if l.pools[p.key] != p {
		return
	}
	for _, alias := range p.aliases {
		l.dropAlias(p, alias)
	}
	delete(l.pools, p.key)
	l.leaveStock(p)
	last := l.homes[len(l.homes)-1]
	l.homes[p.index], last.index = last, p.index
	l.homes = slices.Delete(l.homes, len(l.homes)-1, len(l.homes))
	others := slices.DeleteFunc(l.byHost[p.key.host], func(other *keyedPool) bool { return other == p })
	if l.byHost[p.key.host] = others; len(others) == 0 {
		delete(l.byHost, p.key.host)
	}
}

// dropAlias has the next such request resolved afresh.
func (l *ledger) dropAlias(p *keyedPool, alias Key) {
	p.aliases = slices.DeleteFunc(slices.Clone(p.aliases), func(other Key) bool { return other == alias })
	if l.aliases[alias] == p {
		delete(l.aliases, alias)
	}
}

// promised is the number of idle ports that a Prewarm has asked for since a time.
func (p *keyedPool) promised(since time.Time) int {
	if p.prewarmedAt.Before(since) {
		return p.prewarmGoal()
	}
	return max(p.prewarmed, p.prewarmGoal())
}

func (p *keyedPool) prewarmGoal() (goal int) {
	for _, want := range p.prewarms {
		goal = max(goal, want.goal)
	}
	return goal
}

// quotaIsPressed reports that waiters have lately run into the quota that a pool's ports count against.
func (l *ledger) quotaIsPressed(p *keyedPool) bool {
	return slices.ContainsFunc(l.shortages, func(s *shortage) bool {
		return errors.Is(s.kind, ErrQuota) && s.presses(p, l.now)
	})
}
