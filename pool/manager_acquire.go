package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// tryPatience is how long TryAcquire waits for the one write that stands
	// between an idle port and its owner.
	tryPatience = 2 * time.Second
	// maxGroup is more interfaces than a pod can have.
	maxGroup = 256
)

// Acquire leases a port to req.Owner, and blocks until it has one or ctx ends.
// Owners that wait on one pool are served in order. The values of ctx, such as a
// trace, reach the Backend's calls that are made for this owner.
//
// It may be repeated, also after a restart: the owner gets the same port, with
// the groups and attributes now asked for. A request that contradicts the lease's
// host, project, network, subnets, VNIC type, addresses or MAC is [ErrConflict].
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
	moveOn, err := m.awaitRecoveryInLine(ctx, &req)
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
	if !m.isReady() {
		m.step(func(c *core) {
			if err = notReady(WaitRecovery, c.reconciler.recoveryErr); c.phase == PhaseClosed {
				err = withCause(ErrClosed, c.reconciler.recoveryErr)
			}
		})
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

// AcquireAll leases a port for each request, or for none. It is for a pod with
// several interfaces, each with an Owner of its own. The leases are in the order
// of the requests, of which there may be up to 256.
//
// It blocks, may be repeated and fails as [Manager.Acquire] does. After an error,
// it releases the leases that no call has returned. It never holds ports while it
// waits for scarce ones, so two callers cannot block each other.
func (m *Manager) AcquireAll(ctx context.Context, reqs ...Request) ([]Lease, error) {
	if len(reqs) > maxGroup {
		return nil, fmt.Errorf("%w requests: there are %d; the limit is %d", ErrInvalid, len(reqs), maxGroup)
	}
	for i, req := range reqs {
		if err := req.normalize(&m.cfg); err != nil {
			return nil, fmt.Errorf("request %d: %w", i, err)
		}
		if slices.ContainsFunc(reqs[:i], func(other Request) bool { return other.Owner == req.Owner }) {
			return nil, fmt.Errorf("%w requests: two have the owner %q", ErrInvalid, req.Owner)
		}
	}
	leases, err := m.acquireOrUndo(ctx, reqs)
	if !isScarcity(err) || len(reqs) == 1 {
		return leases, err
	}
	// Two callers may each have had a part of what either needs. In turn, one gets all.
	select {
	case m.retryTurn <- struct{}{}:
		defer func() { <-m.retryTurn }()
	case <-time.After(m.cfg.CallTimeout): // the other's calls hang
	case <-ctx.Done():
		return nil, withCause(ctx.Err(), err)
	}
	return m.acquireOrUndo(ctx, reqs)
}

func (m *Manager) acquireOrUndo(ctx context.Context, reqs []Request) ([]Lease, error) {
	leases, group := make([]Lease, len(reqs)), &acquireGroup{}
	calls, callsCtx := errgroup.WithContext(ctx)
	for i, req := range reqs {
		calls.Go(func() (err error) {
			leases[i], err = m.acquire(callsCtx, req, group)
			return wrap(err, "the port of %q", req.Owner)
		})
	}
	err := calls.Wait()
	var releases []*future
	m.step(func(c *core) { releases = c.lessor.endGroup(group, err == nil) })
	if err == nil {
		return leases, nil
	}
	for _, release := range releases {
		_ = m.await(ctx, release) // if ctx has ended, it goes on in the background
	}
	return nil, err
}

// Lookup returns the owner's lease, from memory. It reports false while the
// owner waits, before recovery has ended, and once the port is gone.
func (m *Manager) Lookup(owner string) (lease Lease, found bool) {
	m.step(func(c *core) {
		if claim := c.claims[owner]; claim != nil && claim.isHeld() && claim.hasPort() && m.isReady() {
			lease, found = claim.lease(), true
		}
	})
	return lease.clone(), found
}

// earlyLine has the calls to Acquire that wait for recovery. Each waits for the
// one before it too, so that they reach their pools in order.
type earlyLine struct {
	waiters map[*Waiter]struct{}
	last    placeInLine
}

// placeInLine gets nil when its holder has moved on, or the place ahead of it
// if the holder gave up.
type placeInLine chan placeInLine

// awaitRecoveryInLine lets the next early caller pass when moveOn is called.
func (m *Manager) awaitRecoveryInLine(ctx context.Context, req *Request) (moveOn func(), err error) {
	if m.isReady() {
		return func() {}, nil
	}
	waiter := &Waiter{Owner: req.Owner, Spec: req.canonical(), Since: time.Now(), Reason: WaitRecovery}
	var ahead placeInLine
	mine := make(placeInLine, 1)
	m.step(func(*core) {
		m.early.waiters[waiter] = struct{}{}
		ahead, m.early.last = m.early.last, mine
	})
	// Once recovery has ended, those ahead move on without blocking.
	for err = m.awaitRecovery(ctx); err == nil && ahead != nil; {
		ahead = <-ahead
	}
	m.step(func(*core) { delete(m.early.waiters, waiter) })
	return sync.OnceFunc(func() { mine <- ahead }), err
}
