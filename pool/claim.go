package pool

import (
	"container/list"
	"errors"
	"fmt"
	"slices"
	"time"
)

// claim is the ledger's entry for one owner, from its first request until its
// release has ended.
type claim struct {
	owner string
	// port is set from the moment one is chosen; granted, once it is ready.
	port    *port
	granted bool
	// turn is the request under way, if any.
	turn *turn
	// leaving is the release under way, if it takes a call to Neutron.
	leaving *effort
	// fault says why the lease cannot be used.
	fault error
	// disputed are the set-aside ports that the record gives this owner.
	disputed []*port
	// asked is the ledger's clock at the owner's last request.
	asked uint64
}

func (c *claim) lease() Lease { return Lease{Owner: c.owner, Spec: *c.port.spec, Port: c.port.Port} }

// isHeld reports a lease that was granted and not given back.
func (c *claim) isHeld() bool { return c.granted && c.leaving == nil }

// hasPort reports whether the port of a granted lease exists and is its own.
func (c *claim) hasPort() bool { return c.port != nil && c.port.state == leased }

func (c *claim) disputeIsOver() bool {
	return !slices.ContainsFunc(c.disputed, func(p *port) bool { return p.state != gone })
}

// heldBy returns the claim of an owner that has a port.
func (l *ledger) heldBy(owner string) (*claim, error) {
	c := l.claims[owner]
	switch {
	case c == nil || !c.isHeld():
		return nil, fmt.Errorf("%w %q", ErrUnknownOwner, owner)
	case !c.hasPort():
		return nil, c.fault
	}
	return c, nil
}

// turn is one request on its way to a lease. Callers that repeat it share it.
type turn struct {
	effort
	claim *claim
	req   Request
	asked Key // of req, as the caller wrote it
	since time.Time
	// lease is set for those who waited.
	lease *Lease

	// stage is WaitResolving, WaitCreating while in its pool's queue, or WaitWriting.
	stage WaitReason
	pool  *keyedPool
	place *list.Element
	hit   bool
	// drains are those that came while it was not known which pool it is for.
	drains []Selector
	told   WaitReason // in the last EventDelayed

	// callers counts the blocked calls to Acquire. A TryAcquire keeps the turn
	// until expires.
	callers int
	expires time.Time
	timer   *time.Timer
}

func (t *turn) isFor(req Request, asked Key) bool {
	return t.asked == asked && t.req.PortID == req.PortID
}

func (t *turn) isPolled() bool { return t.timer != nil }

func (m *Manager) beginTurn(c *claim, req Request, asked Key) *turn {
	if c.turn, m.spareTurn = m.spareTurn, nil; c.turn == nil {
		c.turn = new(turn)
	}
	*c.turn = turn{claim: c, req: req, asked: asked, since: m.now, stage: WaitWriting}
	return c.turn
}

// outliveCall readies a turn that did not end at once, as a warm one does.
func (m *Manager) outliveCall(t *turn) {
	if t.lease == nil {
		t.req.Spec, t.lease = t.req.canonical(), new(Lease)
		m.turns[t] = struct{}{}
	}
}

// enqueue puts a turn in line for a pool's ports.
func (m *Manager) enqueue(t *turn, p *keyedPool) {
	t.pool, t.stage, t.hit = p, WaitCreating, p.waiters.Len() < p.count(idle)
	t.cause, t.retry = nil, time.Time{}
	t.place = p.waiters.PushBack(t)
	p.turns++
	p.filling.streaming = p.filling.delivered
	p.inDemand, p.retired, p.lastUsed = true, false, m.now
	if m.cfg.FollowDemand {
		p.demand.Arrived(m.now)
	}
	m.touch(p)
	m.turnMoved.raise()
}

func (m *Manager) dequeue(t *turn) {
	if t.place != nil {
		t.pool.waiters.Remove(t.place)
		t.place = nil
	}
}

func (m *Manager) endTurn(t *turn, err error) {
	if t.pool != nil {
		m.dequeue(t)
		t.pool.turns--
		m.touch(t.pool)
	}
	delete(m.turns, t)
	t.claim.turn = nil
	t.finish(err)
	m.turnMoved.raise()
}

// grant ends a turn with its lease.
func (m *Manager) grant(t *turn) {
	c := t.claim
	news := !c.granted || t.isPolled()
	if c.granted = true; t.lease != nil {
		*t.lease = c.lease()
	}
	if t.isPolled() {
		t.timer.Stop()
	}
	m.endTurn(t, nil)
	if news {
		m.outbox.emit(Event{Kind: EventGranted, Owner: c.owner, PortID: c.port.ID, Waited: m.now.Sub(t.since)})
	}
}

// refuse ends a turn with an error, and keeps that for the next TryAcquire.
func (m *Manager) refuse(t *turn, err error) {
	if t.isPolled() {
		m.refusals[t.claim.owner] = t
	}
	if !t.claim.granted || t.isPolled() {
		m.outbox.emit(Event{Kind: EventFailed, Owner: t.claim.owner, Waited: m.now.Sub(t.since), Err: err})
	}
	m.abandon(t, err)
}

// abandon ends a turn without a lease. One that the owner had before stays.
func (m *Manager) abandon(t *turn, err error) {
	m.endTurn(t, err)
	if !t.claim.granted {
		m.release(t.claim)
	}
}

// delay records why a turn takes longer.
func (m *Manager) delay(t *turn, reason WaitReason, cause error, retry time.Time) {
	if t.over {
		return
	}
	t.delayed(cause, retry)
	m.turnMoved.raise()
	if t.told != reason {
		t.told = reason
		m.outbox.emit(Event{Kind: EventDelayed, Owner: t.claim.owner, Err: cause})
	}
}

// delayer is for persist.
func (m *Manager) delayer(t *turn) func(error, time.Time) {
	return func(cause error, retry time.Time) { m.delay(t, t.stage, cause, retry) }
}

var errTurnExpired = errors.New("the turn expired, since TryAcquire was not repeated")

// keep lets a turn, or its refusal, live for TurnTTL without a blocked caller.
func (m *Manager) keep(t *turn) {
	t.expires = m.now.Add(m.cfg.TurnTTL)
	if t.timer != nil {
		return
	}
	t.timer = m.after(m.cfg.TurnTTL, func() {
		switch {
		case m.now.Before(t.expires):
			t.timer.Reset(t.expires.Sub(m.now))
		case m.refusals[t.claim.owner] == t:
			delete(m.refusals, t.claim.owner)
		case t.over:
		case t.callers > 0:
			t.timer = nil
		default:
			err := withCause(fmt.Errorf("%w: %w", ErrNotReady, errTurnExpired), m.explain(t).Err)
			m.outbox.emit(Event{Kind: EventFailed, Owner: t.claim.owner, Waited: m.now.Sub(t.since), Err: err})
			m.abandon(t, err)
		}
	})
}
