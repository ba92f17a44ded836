package pool

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

const (
	// maxPrewarm is above any subnet that pods use, so a larger number is a mistake.
	maxPrewarm = 1 << 16
	// maxHosts is well above the 5,000 nodes that Kubernetes supports.
	maxHosts = 100_000
)

// Prewarm blocks until the Spec's pool has n idle ports, or ctx ends. It ensures
// rather than adds: ports that are idle or cooling count, so it may be repeated,
// also after a restart. It takes no ports from other pools, and
// [Config.IdleTTL] applies to its ports as to any.
//
// Errors are those of [Manager.Acquire]. An n above the pool's Max or 65,536 is
// [ErrInvalid], one beyond the idle budget [ErrQuota], and a pool that keeps no
// ports [ErrUnsupported]. The ports made before an error stay.
func (m *Manager) Prewarm(ctx context.Context, spec Spec, n int) error {
	if err := spec.validate(); err != nil {
		return err
	}
	if n < 0 || n > maxPrewarm {
		return fmt.Errorf("%w count %d: it must be from 0 to %d", ErrInvalid, n, maxPrewarm)
	}
	moveOn, err := m.awaitTurn(ctx, nil)
	defer moveOn()
	if err != nil {
		return err
	}
	driver, err := m.runner.route(ctx, spec.Host)
	if err != nil {
		return err
	}
	spec = spec.canonical()
	var warm *future
	m.step(func(c *core) {
		if c.phase != PhaseClosed {
			warm = c.filler.prewarm(newKey(driver, spec), spec, n, ctx)
		}
	})
	if moveOn(); warm == nil {
		return ErrClosed
	}
	return m.await(ctx, warm)
}

// Resize replaces the Config's Min, Max, Batch, NoPool and IdleBudget, for the
// pools that exist and those to come. [Config.SizeFor] is asked again for each.
// It does not block: pools grow and shrink in the background. Sizes that [New]
// would refuse are [ErrInvalid], and change nothing.
func (m *Manager) Resize(size Size, idleBudget int) error {
	err := invalid("size", append(size.faults(), notNegative("IdleBudget", idleBudget)))
	if err == nil {
		m.step(func(c *core) { c.resize(size, idleBudget) })
	}
	return err
}

// Drain retires the pools that sel matches, until their next Acquire or Prewarm.
// It fails their waiters with [ErrDrained], awaits their creates, and blocks until
// their unleased ports are deleted, so that a network or group can then be deleted.
// Their leased ports are deleted on release. It may be repeated.
//
// If sel has a SecurityGroupID, no port is deleted, now or on release. The ports
// lose their groups instead, and stay in stock. Leased ones keep theirs until then.
//
// The ports of a create that got no answer are awaited for 5 seconds; any that
// come later are deleted in the background.
//
// If Neutron refuses deletes, the error names each. A port that turns out to be
// in use is set aside, and is an [ErrConflict]. Transient errors are retried until
// ctx ends, and the deleting goes on after that. If one of several drivers has not
// recovered, it drains the others, and returns [ErrNotReady].
func (m *Manager) Drain(ctx context.Context, sel Selector) error {
	if err := sel.validate(); err != nil {
		return err
	}
	return m.do(ctx, func(c *core) *future { return c.drainer.drain(sel.canonical()) })
}

// Reconcile compares the Manager's view with Neutron's and the record now, as it
// does every [Config.ReconcileEvery], and starts the repairs that the Report lists.
// It is safe beside any other call. If a listing fails, it returns that error and
// changes nothing.
//
// It blocks for a listing of all ports. If one is missing or cut off, it also
// waits for the second look that confirms this, for 2 to 15 seconds.
func (m *Manager) Reconcile(ctx context.Context) (Report, error) {
	return fetch(ctx, m, func(c *core) *result[Report] { return c.reconciler.reconcile(false, ctx) })
}

// DryRunReconcile reports what Reconcile would do, and changes nothing. Before recovery,
// even before Start, it reports what recovery and [Config.Adopt] would do. It
// fails as Reconcile does, but does not wait for recovery.
func (m *Manager) DryRunReconcile(ctx context.Context) (Report, error) {
	var r *result[Report]
	m.step(func(c *core) { r = c.reconciler.reconcile(true, ctx) })
	if err := m.await(ctx, &r.future); err != nil {
		return Report{}, err
	}
	return r.value, nil
}

// FilterHosts says for each host, in order, whether it can serve req, whose Host
// is ignored. If req.Owner holds a lease or req.PortID is set, the question is
// whether [Manager.Bind] could put that port there; otherwise, whether
// [Manager.Acquire] could get one. Owner may be empty. A subport fits only the VM
// that it is on.
//
// It blocks for a few requests, however many hosts there are, and reserves
// nothing. Where Neutron fails or the credentials cannot see enough, the answer
// is [VerdictUnknown]. Errors are [ErrInvalid], [ErrNotFound], [ErrPortGone], [ErrClosed],
// and [ErrConflict] if the owner's port is set aside.
func (m *Manager) FilterHosts(ctx context.Context, req Request, hosts []string) ([]HostFit, error) {
	req.Host, req.PortID = "", strings.ToLower(req.PortID)
	faults := append(req.faults(), checkOptionalID("PortID", req.PortID))
	if len(hosts) > maxHosts {
		return nil, fmt.Errorf("%w hosts: there are %d; the limit is %d", ErrInvalid, len(hosts), maxHosts)
	}
	for _, host := range hosts {
		faults = append(faults, checkID("a host", host))
	}
	if err := invalid("request", faults); err != nil {
		return nil, err
	}
	hosts = slices.Clone(hosts)
	return fetch(ctx, m, func(c *core) *result[[]HostFit] { return filterHosts(c.ledger, req, hosts, ctx) })
}

// Stats returns the totals. Unlike Snapshot, it takes the same short time
// whatever the size of the cluster. Neither calls Neutron, or waits for recovery.
func (m *Manager) Stats() (s Stats) {
	m.step(func(c *core) {
		s = c.stats()
		s.WaiterCount += len(m.early.waiters)
	})
	s.DroppedEvents = m.events.droppedCount()
	return s
}

// Snapshot returns every pool, lease and waiter, and says why each waiter waits.
func (m *Manager) Snapshot() (s Snapshot) {
	m.step(func(c *core) {
		s = c.snapshot()
		for early := range m.early.waiters {
			waiter := *early
			waiter.Err = s.RecoveryErr
			s.Waiters, s.WaiterCount = append(s.Waiters, waiter), s.WaiterCount+1
		}
	})
	s.DroppedEvents = m.events.droppedCount()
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
