package pool

import (
	"cmp"
	"slices"
	"strings"
)

// Stats returns the totals. Unlike Snapshot, it takes the same short time
// whatever the size of the cluster. Neither calls Neutron, or waits for recovery.
func (m *Manager) Stats() Stats {
	m.lock()
	defer m.unlock()
	return m.stats()
}

func (m *Manager) stats() Stats {
	waiters := len(m.life.early)
	for t := range m.turns {
		if !t.claim.granted && !m.life.closed() {
			waiters++
		}
	}
	return Stats{
		Phase: m.life.phase(), RecoveryErr: m.life.recoveryErr, LastReconcile: m.reconciler.last,
		Ports:     countStates(m.filler.ordered, func(state portState) int { return m.total[state] }),
		PoolCount: len(m.pools), WaiterCount: waiters,
		Hits: m.hits, Misses: m.misses, StuckPorts: m.stuck,
		DroppedEvents: m.outbox.droppedEvents(), Calls: m.neutron.callCounts(),
	}
}

func countStates(ordered int, count func(portState) int) Counts {
	return Counts{
		Creating: ordered, Activating: count(settling) + count(activating), Idle: count(idle), Leased: count(leased),
		Cooling: count(cooling) + count(recovering), Cleaning: count(cleaning), Deleting: count(deleting), SetAside: count(setAside),
	}
}

// Snapshot returns every pool, lease and waiter, and says why each waiter waits.
func (m *Manager) Snapshot() Snapshot {
	var s Snapshot
	m.locked(func() {
		s = Snapshot{Stats: m.stats(), Pools: m.poolStatuses(), Leases: m.leaseStatuses(), Waiters: m.waiters()}
	})
	// Outside the lock, since what the ledger points to never changes.
	for i := range s.Leases {
		s.Leases[i].Lease = s.Leases[i].clone()
	}
	for i := range s.Waiters {
		s.Waiters[i].Spec = s.Waiters[i].Spec.canonical()
	}
	slices.SortFunc(s.Pools, func(a, b PoolStatus) int { return a.Key.compare(b.Key) })
	slices.SortFunc(s.Leases, func(a, b LeaseStatus) int { return strings.Compare(a.Owner, b.Owner) })
	slices.SortFunc(s.Waiters, func(a, b Waiter) int { return strings.Compare(a.Owner, b.Owner) })
	return s
}

func (k Key) compare(other Key) int {
	return cmp.Or(
		cmp.Compare(k.host, other.host), cmp.Compare(k.network, other.network), cmp.Compare(k.subnets, other.subnets),
		cmp.Compare(k.project, other.project), cmp.Compare(k.security, other.security), cmp.Compare(k.groups, other.groups),
		cmp.Compare(k.vnicType, other.vnicType), cmp.Compare(k.driver, other.driver))
}

func (m *Manager) poolStatuses() []PoolStatus {
	statuses := make([]PoolStatus, 0, len(m.pools))
	for _, p := range m.pools {
		status := PoolStatus{
			Key: p.key, Size: p.size, Waiters: p.waiters.Len(), Retired: p.retired, Err: p.filling.err,
			Ports: countStates(p.filling.ordered, func(state portState) int { return p.count(state) }),
		}
		for port := range p.ports[idle].all() {
			status.IdlePortIDs = append(status.IdlePortIDs, port.ID)
		}
		statuses = append(statuses, status)
	}
	return statuses
}

func (m *Manager) leaseStatuses() []LeaseStatus {
	statuses := make([]LeaseStatus, 0, len(m.claims))
	for _, c := range m.claims {
		switch {
		case !c.isHeld():
		case c.port == nil:
			statuses = append(statuses, LeaseStatus{Lease: Lease{Owner: c.owner}, Err: c.fault})
		default:
			statuses = append(statuses, LeaseStatus{Lease: c.lease(), Borrowed: c.port.origin == lent, Err: c.fault})
		}
	}
	return statuses
}

func (m *Manager) waiters() []Waiter {
	var waiters []Waiter
	for early := range m.life.early {
		waiter := *early
		waiter.Err = m.life.recoveryErr
		waiters = append(waiters, waiter)
	}
	if m.life.closed() {
		return waiters
	}
	for t := range m.turns {
		if !t.claim.granted && t.place == nil {
			waiters = append(waiters, m.explain(t))
		}
	}
	for _, p := range m.pools {
		for position, e := 0, p.waiters.Front(); e != nil; position, e = position+1, e.Next() {
			waiter := m.explain(e.Value.(*turn))
			waiter.Position = position
			waiters = append(waiters, waiter)
		}
	}
	return waiters
}

// explain says why a turn has not ended, all but its Position.
func (m *Manager) explain(t *turn) Waiter {
	waiter := Waiter{Owner: t.claim.owner, Spec: t.req.Spec, Since: t.since, Reason: t.stage, Err: t.cause, NextRetry: t.retry}
	if t.stage == WaitCreating {
		p := t.pool
		waiter.Err = cmp.Or(p.filling.err, t.cause)
		switch {
		case m.filler.starved[p] != nil:
			waiter.Reason = WaitRoom
		case p.filling.setback != nil || t.retry.After(m.now):
			waiter.Reason = WaitBackOff
		case p.adopting && p.count(recovering) >= p.waiters.Len():
			waiter.Reason = WaitRecovery
		case p.count(activating) > 0 && p.filling.calls == 0:
			waiter.Reason, waiter.Err = WaitActivating, cmp.Or(waiter.Err, ErrNotActive)
		}
		if s := p.filling.setback; s != nil {
			waiter.NextRetry = s.urgentRetry
		}
	}
	return waiter
}
