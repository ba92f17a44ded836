package pool

import (
	"cmp"
	"errors"
	"iter"
	"slices"
	"time"
)

// scope is a quota, subnet or trunk that has run out. It says whether ports
// with that Spec and those subnets take up its room.
type scope func(spec *Spec, subnets []string) bool

func (m *Manager) scopeOf(p *keyedPool, err error) scope {
	switch {
	case errors.Is(err, ErrQuota):
		return func(spec *Spec, _ []string) bool { return spec.ProjectID == p.key.project }
	case errors.Is(err, ErrNoVLANs):
		return func(spec *Spec, _ []string) bool { return spec.Host == p.key.host }
	}
	full := m.filler.headroom.fullSubnets(p.target)
	return func(_ *Spec, subnets []string) bool { return overlap(full, subnets) }
}

func (s scope) hasPool(p *keyedPool) bool { return s(p.spec, p.subnets()) }
func (s scope) hasPort(p *port) bool      { return s(p.spec, p.spec.SubnetIDs) }

// starve follows the refusal of a single port. It makes room for the pool's
// waiters where it can, lets them wait for room that is coming, and refuses the
// rest. Each retry that is refused comes here again.
func (m *Manager) starve(p *keyedPool, err error) {
	if p.supply().Missing(p.prewarmGoal()) > 0 {
		m.failPrewarms(p, err)
	}
	m.serve(p)
	short := p.supply().Shortfall()
	if short == 0 {
		return
	}
	m.filler.starved[p] = err
	in := m.scopeOf(p, err)
	freeing, coming := m.roomOnItsWay(p, in)
	short -= freeing
	short -= m.reclaim(p, in, short)
	m.refuseLast(p, max(0, short-coming), err)
	m.delayWaiters(p, WaitRoom, err, p.filling.setback.urgentRetry)
}

// createsOf yields the project's creates that Neutron has not answered.
func (f *filler) createsOf(project string) iter.Seq[*order] {
	return func(yield func(*order) bool) {
		for o := range f.orders {
			if !o.answered && o.pool.key.project == project && !yield(o) {
				return
			}
		}
	}
}

// mayHaveCountedTwice reports that a refusal for quota proves nothing. Until it
// has answered a create, Neutron counts its ports both as reserved and as used.
func (f *filler) mayHaveCountedTwice(refused *order) bool {
	for range f.createsOf(refused.pool.key.project) {
		return true
	}
	return refused.overlapped
}

// quotaIsBeingTested makes pools that were refused for quota retry one at a
// time, or each would keep the others' refusals from being final.
func (f *filler) quotaIsBeingTested(p *keyedPool) bool {
	if errors.Is(p.filling.err, ErrQuota) {
		for o := range f.createsOf(p.key.project) {
			if o.testsQuota {
				return true
			}
		}
	}
	return false
}

// roomOnItsWay counts the ports in scope that are being deleted, and those that
// will be idle later, beyond the pool's own supply.
func (m *Manager) roomOnItsWay(p *keyedPool, in scope) (freeing, coming int) {
	for other := range m.allHomes {
		for port := range other.ports[deleting].all() {
			if in.hasPort(port) && !m.deleter.isRefused(port) {
				freeing++
			}
		}
		states := []portState{cooling, recovering, settling, activating, cleaning}
		if other == p {
			states = states[:2]
		}
		if other.key.network != p.key.network && !in.hasPool(other) {
			continue
		}
		for _, state := range states {
			for port := range other.ports[state].all() {
				// One that is being attached shows no host yet.
				if in.hasPort(port) || state == activating && !port.isSubport() && in.hasPool(other) {
					coming++
				}
			}
		}
	}
	for o := range m.filler.orders {
		// Two starved pools must not each wait for the other's probe.
		if o.pool != p && !o.answered && !o.probe && in.hasPool(o.pool) {
			coming += o.count
		}
	}
	for _, d := range m.filler.doubts {
		if in.hasPool(d.pool) {
			coming += d.missing
		}
	}
	return freeing, coming
}

// reclaim deletes up to n idle ports of other pools, the fullest first. Those
// pools stop refilling until they are asked again, or they would take the room back.
func (m *Manager) reclaim(p *keyedPool, in scope, n int) (reclaimed int) {
	var victims []*keyedPool
	for _, other := range m.pools {
		if other != p && other.count(idle) > other.waiters.Len() && in.hasPool(other) {
			victims = append(victims, other)
		}
	}
	slices.SortFunc(victims, func(a, b *keyedPool) int {
		return cmp.Or(cmp.Compare(b.count(idle), a.count(idle)), a.lastUsed.Compare(b.lastUsed))
	})
	for _, victim := range victims {
		for port := range victim.ports[idle].all() {
			if reclaimed >= n {
				return reclaimed
			}
			if in.hasPort(port) {
				victim.inDemand = false
				m.discard(port)
				reclaimed++
			}
		}
	}
	return reclaimed
}

// othersStarve reports that a refill would take room that waiters need.
func (m *Manager) othersStarve(p *keyedPool) bool {
	for other, err := range m.filler.starved {
		if other.waiters.Len() > 0 && m.scopeOf(other, err).hasPool(p) {
			return true
		}
	}
	return false
}

// roomFreed tells those who may have lacked it that a port's room is free.
func (m *Manager) roomFreed(freed *port) {
	for o := range m.filler.orders {
		o.freed = append(o.freed, freed)
	}
	for p, err := range m.filler.starved {
		if s := p.filling.setback; s != nil && m.scopeOf(p, err).hasPort(freed) {
			s.urgentRetry = time.Time{}
			m.touch(p)
		}
	}
}
