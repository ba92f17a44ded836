package pool

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// lessor answers owners: it begins, changes and ends their leases. This file
// follows a pending acquire from its arrival to its outcome.
type lessor struct {
	*ledger
	writer  *writer
	deleter *deleter

	// pending has the acquires that did not end in their first step.
	pending map[*pendingAcquire]struct{}
	// refusals has, by owner, the failures that a TryAcquire has yet to collect.
	refusals  map[string]*pendingAcquire
	resolving map[Key]*resolution
	tryWaits  []*tryWait
	// lentUntil has, by port id, the time until which a late write may hit a port that was handed back.
	lentUntil map[string]time.Time
	// provisional has the claims that only unfinished calls to AcquireAll know of, and how many those are.
	provisional map[*claim]int
	// findEarlierLease is the importer's.
	findEarlierLease func(*pendingAcquire) operation
	// spare saves a warm acquire an allocation.
	spare        *pendingAcquire
	hits, misses uint64
}

func newLessor(l *ledger, w *writer, d *deleter) *lessor {
	return &lessor{
		ledger: l, writer: w, deleter: d, pending: map[*pendingAcquire]struct{}{},
		refusals: map[string]*pendingAcquire{}, resolving: map[Key]*resolution{}, lentUntil: map[string]time.Time{},
		provisional: map[*claim]int{},
	}
}

// question is one call to Acquire or TryAcquire.
type question struct {
	req   Request
	asked Key
	// routeErr is why no driver was found for the host. It does not deny an existing lease.
	routeErr error
	values   contextValues
	blocking bool
	group    *acquireGroup
}

// answer is an error, a lease, an acquire to wait for, or other work on the
// owner to wait for before asking again.
type answer struct {
	err     error
	lease   Lease
	pending *pendingAcquire
	busy    *future
	// soon, if set, finishes once a TryAcquire need not wait for pending any more.
	soon *future
}

// errAskAgain ends a pending acquire whose owner turns out to have a lease.
var errAskAgain = errors.New("the owner's lease was restored")

// admit finds the lease or the pending acquire that answers a question, or begins one.
func (l *lessor) admit(q *question) answer {
	owner := q.req.Owner
	if refused := l.refusals[owner]; refused != nil {
		l.dropRefusal(owner)
		if !q.blocking && refused.isFor(q) {
			return answer{err: refused.err}
		}
	}
	c := l.claims[owner]
	switch {
	case q.req.isCustom() && !l.can.customize:
		return answer{err: fmt.Errorf("%w: the driver takes no Addresses, MAC or Attributes", ErrUnsupported)}
	case c == nil && q.routeErr != nil:
		return answer{err: q.routeErr}
	case c == nil && l.refusal != nil:
		return answer{err: l.refusal}
	case c == nil:
		return answer{pending: l.beginClaim(q)}
	}

	c.asked = l.tick()
	l.joinGroup(c, q.group)
	a := c.pending
	switch {
	case c.releasing != nil:
		return answer{busy: c.releasing}
	case a == nil:
		return l.repeat(c, q)
	case a.isFor(q):
		return answer{pending: a}
	}
	if why := q.req.disagreement(a.req); why != "" {
		return answer{err: fmt.Errorf("%w: %q is waiting for a port with %s", ErrConflict, owner, why)}
	}
	if a.callers == 0 && c.port == nil {
		// Only the groups or attributes differ, and the old ones are no longer wanted.
		l.abandon(a, ErrConflict)
		return l.admit(q)
	}
	return answer{busy: &a.future}
}

func (l *lessor) beginClaim(q *question) *pendingAcquire {
	c := &claim{owner: q.req.Owner, asked: l.tick()}
	if l.claims[c.owner] = c; q.group != nil {
		l.provisional[c] = 0
		l.joinGroup(c, q.group)
	}
	a := l.begin(c, q)
	if a.req.PortID != "" {
		l.borrow(a)
	} else {
		l.findPool(a)
	}
	return a
}

func (l *lessor) begin(c *claim, q *question) *pendingAcquire {
	if c.pending, l.spare = l.spare, nil; c.pending == nil {
		c.pending = new(pendingAcquire)
	}
	*c.pending = pendingAcquire{claim: c, req: q.req, asked: q.asked, since: l.now, began: c.asked, stage: WaitWriting}
	c.pending.values = q.values
	return c.pending
}

// join follows admit and a flush. It returns the outcome of an acquire that has
// ended already, or else registers the caller's interest in it.
func (l *lessor) join(a *pendingAcquire, blocking bool) answer {
	switch {
	case a.done && a.err != nil:
		return answer{err: a.err}
	case a.done:
		if a.lease == nil {
			l.spare = a
		}
		return answer{lease: a.claim.lease()}
	}
	l.outliveStep(a)
	if blocking {
		a.callers++
		return answer{pending: a}
	}
	reply := answer{pending: a}
	if !a.isPolled() && l.needsNoCreate(a) {
		wait := &tryWait{acquire: a}
		l.tryWaits, reply.soon = append(l.tryWaits, wait), &wait.future
	}
	l.keep(a)
	return reply
}

// outliveStep readies an acquire that does not end at once, as a warm one does.
func (l *lessor) outliveStep(a *pendingAcquire) {
	if a.lease == nil {
		a.req.Spec, a.lease = a.req.canonical(), new(Lease)
		l.pending[a] = struct{}{}
	}
}

// leaveAcquire is for a blocked caller whose context has ended.
func (l *lessor) leaveAcquire(a *pendingAcquire, err error) {
	if a.callers--; a.callers == 0 && !a.isPolled() {
		l.abandon(a, err)
	}
}

// inOrder returns the pending acquires, the oldest first.
func (l *lessor) inOrder() []*pendingAcquire {
	return slices.SortedFunc(maps.Keys(l.pending), func(a, b *pendingAcquire) int { return cmp.Compare(a.began, b.began) })
}

// tryWait is a TryAcquire that waits for the one write between an idle port and its owner.
type tryWait struct {
	future
	acquire *pendingAcquire
}

func (l *lessor) needsNoCreate(a *pendingAcquire) bool {
	return a.stage == WaitWriting || a.stage == WaitResolving &&
		slices.ContainsFunc(l.byHost[a.req.Host], func(p *keyedPool) bool { return p.target == nil && p.count(idle) > 0 })
}

func (l *lessor) endTryWaits() {
	l.tryWaits = slices.DeleteFunc(l.tryWaits, func(w *tryWait) bool {
		if a := w.acquire; a.done || a.stage == WaitCreating || a.cause != nil {
			l.finish(&w.future, nil)
		}
		return w.done
	})
}

var errTurnExpired = errors.New("the turn expired, since TryAcquire was not repeated")

// keep lets an acquire, or its refusal, live for TurnTTL without a blocked caller.
func (l *lessor) keep(a *pendingAcquire) {
	if a.expiry == nil {
		a.expiry = &timer{Value: func() { l.expire(a) }}
	}
	l.timers.Set(a.expiry, l.now.Add(l.cfg.TurnTTL))
}

func (l *lessor) expire(a *pendingAcquire) {
	switch {
	case l.refusals[a.claim.owner] == a:
		delete(l.refusals, a.claim.owner)
	case a.done:
	case a.callers > 0:
		a.expiry = nil
	default:
		err := withCause(fmt.Errorf("%w: %w", ErrNotReady, errTurnExpired), a.lastCause())
		l.emit(Event{Kind: EventFailed, Owner: a.claim.owner, Waited: l.now.Sub(a.since), Err: err})
		l.abandon(a, err)
	}
}

func (l *lessor) dropRefusal(owner string) {
	if a := l.refusals[owner]; a != nil {
		delete(l.refusals, owner)
		l.timers.Stop(a.expiry)
	}
}

func (l *lessor) end(a *pendingAcquire, err error) {
	if a.pool != nil {
		a.leaveLine()
		a.pool.acquires--
		l.markPool(a.pool)
	}
	if a.isPolled() && l.refusals[a.claim.owner] != a {
		l.timers.Stop(a.expiry)
	}
	if a.lease != nil {
		delete(l.pending, a)
	}
	a.claim.pending, a.values = nil, nil
	l.finish(&a.future, err)
}

// conclude ends an acquire with the outcome of its writes, unless it has ended.
func (l *lessor) conclude(a *pendingAcquire, err error) {
	switch {
	case a.done:
	case err != nil:
		l.refuse(a, err)
	default:
		l.grant(a)
	}
}

func (l *lessor) grant(a *pendingAcquire) {
	c := a.claim
	isNews := !c.granted || a.isPolled()
	delete(l.releasedUnseen, c.owner)
	if c.granted, c.grantedAt = true, l.now.Unix(); a.lease != nil {
		*a.lease = c.lease()
	}
	l.end(a, nil)
	if isNews {
		l.emit(Event{Kind: EventGranted, Owner: c.owner, PortID: c.port.ID, Waited: l.now.Sub(a.since)})
	}
}

// refuse ends an acquire with an error, and keeps that for the next TryAcquire.
func (l *lessor) refuse(a *pendingAcquire, err error) {
	if a.isPolled() {
		l.refusals[a.claim.owner] = a
	}
	if !a.claim.granted || a.isPolled() {
		l.emit(Event{Kind: EventFailed, Owner: a.claim.owner, Waited: l.now.Sub(a.since), Err: err})
	}
	l.abandon(a, err)
}

// abandon ends an acquire without a lease. One that the owner had before stays.
func (l *lessor) abandon(a *pendingAcquire, err error) {
	l.end(a, err)
	if !a.claim.granted {
		l.release(a.claim)
	}
}

// delay records why an acquire takes longer.
func (l *lessor) delay(a *pendingAcquire, reason WaitReason, cause error, retryAt time.Time) {
	if a.done {
		return
	}
	if a.delayed(cause, retryAt); a.told != reason {
		a.told = reason
		l.emit(Event{Kind: EventDelayed, Owner: a.claim.owner, Err: cause})
	}
}

// persist repeats an operation for as long as an acquire lasts.
func (l *lessor) persist(a *pendingAcquire, try operation) operation {
	return l.retry(&a.future, func(cause error, retryAt time.Time) { l.delay(a, a.stage, cause, retryAt) }, try)
}
