package pool

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// tryPatience is how long TryAcquire waits for the one write that stands
// between an idle port and its owner.
const tryPatience = 2 * time.Second

// Acquire leases a port to req.Owner, and blocks until it has one or ctx ends.
// Owners that wait on one pool are served in order.
//
// It may be repeated, also after a restart: the owner gets the same port, with
// the groups now asked for. A request that contradicts the lease's host,
// project, network, subnets or VNIC type is [ErrConflict].
//
// Passing faults are retried, and the error of an ended ctx carries the last
// one. Other errors come promptly: [ErrInvalid], [ErrQuota], [ErrNoAddresses],
// [ErrNoVLANs], [ErrBinding], [ErrNotFound], [ErrForbidden], [ErrDrained],
// [ErrPortGone], [ErrClosed], and [ErrUnknownOwner] if the owner is released
// while it waits. After an error the owner holds no port that it did not before.
func (m *Manager) Acquire(ctx context.Context, req Request) (Lease, error) {
	if err := m.check(&req); err != nil {
		return Lease{}, err
	}
	moveOn, err := m.awaitRecoveryInLine(ctx, req)
	defer moveOn()
	for err == nil {
		var a answer
		a, err = m.ask(ctx, req, true)
		moveOn()
		switch {
		case err != nil:
		case a.busy != nil:
			err = m.await(ctx, a.busy)
		case a.turn != nil:
			return m.awaitTurn(ctx, a.turn)
		default:
			return a.lease.clone(), nil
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
func (m *Manager) TryAcquire(ctx context.Context, req Request) (Lease, error) {
	if err := m.check(&req); err != nil {
		return Lease{}, err
	}
	if !m.life.isReady() {
		m.lock()
		defer m.unlock()
		if m.life.closed() {
			return Lease{}, withCause(ErrClosed, m.life.recoveryErr)
		}
		return Lease{}, notReady(WaitRecovery, m.life.recoveryErr)
	}
	a, err := m.ask(ctx, req, false)
	switch {
	case err != nil:
		return Lease{}, err
	case a.busy != nil:
		return Lease{}, notReady(WaitWriting, nil)
	case a.turn != nil:
		return m.pollTurn(ctx, a)
	}
	return a.lease.clone(), nil
}

// notReady names the cause without wrapping it: a waiter's last failure must
// not read as the answer.
func notReady(reason WaitReason, cause error) error {
	if cause == nil {
		return fmt.Errorf("%w: %s", ErrNotReady, reason)
	}
	return fmt.Errorf("%w: %s; last cause: %s", ErrNotReady, reason, cause.Error())
}

// Lookup returns the owner's lease, from memory. It reports false while the
// owner waits, before recovery has ended, and once the port is gone.
func (m *Manager) Lookup(owner string) (Lease, bool) {
	m.lock()
	defer m.unlock()
	if c := m.claims[owner]; c != nil && c.isHeld() && c.hasPort() && m.life.isReady() {
		return c.lease().clone(), true
	}
	return Lease{}, false
}

func (m *Manager) check(req *Request) error {
	if req.PortID != "" && m.namesAreRecord() {
		return fmt.Errorf("%w request: PortID needs Config.Held, since a lent port's name is not ours to write", ErrInvalid)
	}
	req.PortID = strings.ToLower(req.PortID)
	return req.validate()
}

// answer is a lease, a turn to wait for, or other work on the owner to wait
// for before asking again.
type answer struct {
	lease Lease
	turn  *turn
	busy  <-chan struct{}
	// imminent says that the turn is new and needs no create.
	imminent bool
}

func (m *Manager) ask(ctx context.Context, req Request, blocking bool) (a answer, err error) {
	if err := ctx.Err(); err != nil {
		return a, err
	}
	// A host that cannot be routed any more is no reason to deny an existing lease.
	driver, routeErr := m.neutron.route(ctx, req.Host)
	asked := newKey(driver, req.Spec)

	m.lock()
	defer m.unlock()
	if m.life.closed() {
		return a, ErrClosed
	}
	if t := m.refusals[req.Owner]; t != nil {
		delete(m.refusals, req.Owner)
		t.timer.Stop()
		if !blocking && t.isFor(req, asked) {
			return a, t.err
		}
	}
	if m.claims[req.Owner] == nil && routeErr != nil {
		return a, routeErr
	}
	if a, err = m.admit(req, asked); a.turn == nil {
		return a, err
	}
	m.settle()
	t := a.turn
	switch {
	case t.over && t.err != nil:
		return answer{}, t.err
	case t.over:
		if t.lease == nil {
			m.spareTurn = t
		}
		return answer{lease: t.claim.lease()}, nil
	case blocking:
		m.outliveCall(t)
		t.callers++
	default:
		m.outliveCall(t)
		a.imminent = !t.isPolled() && m.needsNoCreate(t)
		m.keep(t)
	}
	return a, nil
}

// admit finds the lease or the turn that answers a request, or begins a turn.
func (m *Manager) admit(req Request, asked Key) (answer, error) {
	c := m.claims[req.Owner]
	if c == nil {
		c = &claim{owner: req.Owner, asked: m.tick()}
		m.claims[c.owner] = c
		t := m.beginTurn(c, req, asked)
		if req.PortID != "" {
			m.borrow(t)
		} else {
			m.findPool(t)
		}
		return answer{turn: t}, nil
	}

	c.asked = m.tick()
	t := c.turn
	switch {
	case c.leaving != nil:
		return answer{busy: c.leaving.finished()}, nil
	case t == nil:
		return m.repeat(c, req, asked)
	case t.isFor(req, asked):
		return answer{turn: t}, nil
	}
	if why := req.disagreement(t.req); why != "" {
		return answer{}, fmt.Errorf("%w: %q is waiting for a port with %s", ErrConflict, c.owner, why)
	}
	if t.callers == 0 && c.port == nil {
		// Only the groups differ, and the old ones are no longer wanted.
		m.abandon(t, ErrConflict)
		return m.admit(req, asked)
	}
	return answer{busy: t.finished()}, nil
}

func (m *Manager) needsNoCreate(t *turn) bool {
	return t.stage == WaitWriting || t.stage == WaitResolving &&
		slices.ContainsFunc(m.byHost[t.req.Host], func(p *keyedPool) bool { return p.target == nil && p.count(idle) > 0 })
}

func (m *Manager) awaitTurn(ctx context.Context, t *turn) (Lease, error) {
	err := m.result(ctx, &t.effort, func() error {
		cause := m.explain(t).Err
		if t.callers--; t.callers == 0 && !t.isPolled() {
			m.abandon(t, ctx.Err())
		}
		return cause
	})
	if err != nil {
		return Lease{}, err
	}
	return t.lease.clone(), nil
}

func (m *Manager) pollTurn(ctx context.Context, a answer) (Lease, error) {
	t := a.turn
	if a.imminent {
		ctx, cancel := context.WithTimeout(ctx, tryPatience)
		defer cancel()
		// Whatever ends the wait, the turn's state below is the answer.
		_ = m.until(ctx, &m.turnMoved, func() (bool, error) {
			return t.over || t.stage == WaitCreating || t.cause != nil, nil
		})
	}
	m.lock()
	defer m.unlock()
	switch {
	case m.life.closed():
		return Lease{}, ErrClosed
	case !t.over:
		waiter := m.explain(t)
		return Lease{}, notReady(waiter.Reason, waiter.Err)
	case m.refusals[t.claim.owner] == t:
		delete(m.refusals, t.claim.owner)
	}
	return t.lease.clone(), t.err
}
