package pool

import (
	"context"
	"errors"
	"time"
)

// tryPatience is how long TryAcquire waits for the one write that stands
// between an idle port and its owner.
const tryPatience = 2 * time.Second

// Acquire leases a port to req.Owner, and blocks until it has one or ctx ends.
// Owners that wait on one pool are served in order. The values of ctx, such as a
// trace, reach the Backend's calls that are made for this owner.
//
// It may be repeated, also after a restart: the owner gets the same port, with
// the groups and attributes now asked for. A request that contradicts the lease's
// host, project, network, subnets, VNIC type, addresses or MAC is [ErrConflict].
// So is any new owner's while another Manager with the same ID is handing out ports.
//
// Transient errors are retried, and the error of an ended ctx carries the last
// one. Other errors come promptly: [ErrInvalid], [ErrQuota], [ErrNoAddresses],
// [ErrAddressInUse], [ErrNoVLANs], [ErrBinding], [ErrNotFound], [ErrForbidden],
// [ErrUnsupported], [ErrDrained], [ErrPortGone], [ErrClosed], [ErrNotReady] while
// Neutron does not show the port that the record gives the owner, and
// [ErrUnknownOwner] if the owner is released while it waits. After an error the
// owner holds no port that it did not before.
func (m *Manager) Acquire(ctx context.Context, req Request) (Lease, error) {
	return m.acquire(ctx, req, nil)
}

func (m *Manager) acquire(ctx context.Context, req Request, group *acquireGroup) (Lease, error) {
	if err := req.normalize(&m.cfg); err != nil {
		return Lease{}, err
	}
	moveOn, err := m.awaitTurn(ctx, &req)
	defer moveOn()
	for err == nil || errors.Is(err, errAskAgain) {
		a := m.ask(ctx, &question{req: req, blocking: true, group: group})
		moveOn()
		switch {
		case a.busy != nil:
			err = m.awaitOthers(ctx, a.busy)
		case a.pending == nil:
			return a.lease.clone(), a.err
		default:
			if err = m.await(ctx, &a.pending.future); err == nil {
				return a.pending.lease.clone(), nil
			}
		}
	}
	return Lease{}, err
}

// TryAcquire is Acquire for callers that must not wait for a port to be made.
// If none is idle it returns [ErrNotReady], and the owner keeps its turn for
// [Config.TurnTTL]. [EventGranted] or [EventFailed] then says when to call again
// for the lease or the error. A granted lease stays until it is released.
//
// Before recovery has ended it returns ErrNotReady and keeps no turn. Where an
// idle port needs a write, such as its name, it waits for that up to 2 seconds.
func (m *Manager) TryAcquire(ctx context.Context, req Request) (lease Lease, err error) {
	if err := req.normalize(&m.cfg); err != nil {
		return Lease{}, err
	}
	if !isClosed(m.ready) {
		m.step(func(c *core) {
			if err = notReady(WaitRecovery, c.reconciler.recoveryErr); c.phase == PhaseClosed {
				err = withCause(ErrClosed, c.reconciler.recoveryErr)
			}
		})
		return Lease{}, err
	}
	if _, err := m.awaitTurn(ctx, nil); err != nil { // only for the calls that waited for recovery to get in
		return Lease{}, err
	}
	a := m.ask(ctx, &question{req: req})
	switch {
	case a.busy != nil:
		return Lease{}, notReady(WaitWriting, nil)
	case a.pending == nil:
		return a.lease.clone(), a.err
	case a.soon != nil:
		patience, cancel := context.WithTimeout(ctx, tryPatience)
		defer cancel()
		_ = m.await(patience, a.soon) // whatever ends the wait, collect has the answer
	}
	if closed := m.running(ctx, func(c *core) { lease, err = c.collect(a.pending) }); closed != nil {
		return Lease{}, closed
	}
	if errors.Is(err, errAskAgain) {
		return m.TryAcquire(ctx, req)
	}
	return lease.clone(), err
}

func (m *Manager) ask(ctx context.Context, q *question) (a answer) {
	if a.err = ctx.Err(); a.err != nil {
		return a
	}
	driver, routeErr := m.runner.route(ctx, q.req.Host)
	q.asked, q.routeErr, q.values = q.req.key(driver), routeErr, ctx
	m.step(func(c *core) {
		if a.err = ErrClosed; c.phase != PhaseClosed {
			a = c.ask(q)
		}
	})
	return a
}

// awaitOthers waits for another caller's work, whatever its outcome.
func (m *Manager) awaitOthers(ctx context.Context, f *future) error {
	select {
	case <-m.whenFinished(f):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-m.done:
		return ErrClosed
	}
}

// Lookup returns the owner's lease, from memory. It reports false while the
// owner waits, before recovery has ended, and once the port is gone.
func (m *Manager) Lookup(owner string) (lease Lease, found bool) {
	m.step(func(c *core) {
		if claim := c.claims[owner]; claim != nil && claim.isHeld() && claim.hasPort() && isClosed(m.ready) {
			lease, found = claim.lease(), true
		}
	})
	return lease.clone(), found
}
