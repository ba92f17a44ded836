package pool

import (
	"cmp"
	"slices"
)

func (c *core) stats() Stats {
	calls := c.calls.Status(c.now)
	stats := Stats{
		Phase: c.phase, RecoveryErr: c.reconciler.whyUnrecovered(), LastReconcile: c.reconciler.lastSuccess, BrakeErr: c.guard.brakeErr(),
		Ports:     countStates(c.filler.ordered, func(state portState) int { return c.total[state] }),
		PoolCount: len(c.pools), Hits: c.lessor.hits, Misses: c.lessor.misses, StuckPorts: c.watcher.stuck,
		Calls:       slices.Clone(c.callCounts),
		Concurrency: Concurrency{Limit: calls.Limit, UnderWay: calls.UnderWay, Queued: calls.Queued, BreakerOpen: calls.BreakerOpen},
	}
	for a := range c.lessor.pending {
		if !a.claim.granted && c.phase != PhaseClosed {
			stats.WaiterCount++
		}
	}
	return stats
}

func countStates(ordered int, count func(portState) int) Counts {
	return Counts{
		Creating: ordered, Activating: count(settling) + count(activating), Idle: count(idle), Leased: count(leased),
		Cooling: count(cooling) + count(rested) + count(regrouped) + count(quarantined), Cleaning: count(cleaning), Deleting: count(deleting), SetAside: count(setAside),
	}
}

// snapshot is neither sorted nor a deep copy: the shell does that outside the lock.
func (c *core) snapshot() Snapshot {
	return Snapshot{Stats: c.stats(), Pools: c.poolStatuses(), Leases: c.leaseStatuses(), Waiters: c.waiters()}
}

func (c *core) poolStatuses() []PoolStatus {
	statuses := make([]PoolStatus, 0, len(c.pools))
	for _, p := range c.homes[1:] {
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

func (c *core) leaseStatuses() []LeaseStatus {
	statuses := make([]LeaseStatus, 0, len(c.claims))
	for _, claim := range c.claims {
		if !claim.isHeld() {
			continue
		}
		status := LeaseStatus{Lease: Lease{Owner: claim.owner}, Err: claim.fault}
		if claim.port != nil {
			status.Lease, status.Borrowed = claim.lease(), claim.port.origin == lent
		}
		if claim.alteration != nil {
			status.Err = cmp.Or(status.Err, claim.alteration.err)
		}
		statuses = append(statuses, status)
	}
	return statuses
}

func (c *core) waiters() (waiters []Waiter) {
	if c.phase == PhaseClosed {
		return nil
	}
	for a := range c.lessor.pending {
		if !a.claim.granted && a.place == nil {
			waiters = append(waiters, c.explain(a))
		}
	}
	for _, p := range c.homes {
		for position, e := 0, p.waiters.Front(); e != nil; position, e = position+1, e.Next() {
			waiter := c.explain(e.Value.(*pendingAcquire))
			waiter.Position = position
			waiters = append(waiters, waiter)
		}
	}
	return waiters
}

// explain says why an acquire has not ended, all but its Position.
func (c *core) explain(a *pendingAcquire) Waiter {
	waiter := Waiter{Owner: a.claim.owner, Spec: a.req.Spec, Since: a.since, Reason: a.stage, Err: a.lastCause(), NextRetry: a.retryAt}
	var queued *ticket
	switch p := a.pool; a.stage {
	case WaitResolving:
		queued = c.lessor.resolving[a.asked].ticket
	case WaitCreating:
		queued = p.filling.ticket
		switch b := p.filling.backOff; {
		case c.filler.shortageOf(p) != nil:
			waiter.Reason = WaitRoom
		case b != nil:
			waiter.Reason, waiter.NextRetry = WaitBackOff, b.urgentRetry
		case a.retryAt.After(c.now):
			waiter.Reason = WaitBackOff
		case p.awaitsQuarantine && p.count(quarantined) >= p.waiters.Len():
			waiter.Reason = WaitRecovery
		case p.count(activating) > 0 && p.filling.calls == 0:
			waiter.Reason, waiter.Err = WaitActivating, cmp.Or(waiter.Err, ErrNotActive)
		}
	default:
		queued = c.writer.tickets[a.claim.port]
	}
	if queued != nil && queued.Queued() {
		waiter.Behind = c.calls.Obstacle(queued, c.now)
	}
	return waiter
}
