package pool

import (
	"time"

	"github.com/portpool/portpool/pool/internal/timers"
)

// core makes all of the Manager's decisions. It has no lock, goroutine, context,
// Backend or clock: the shell sets the time, calls one of its methods, calls
// flush, and carries out what that left in out. The same inputs therefore always
// give the same outputs.
//
// A part calls only the parts listed before it. It reaches a later one by marking
// a port, claim or pool dirty in the ledger, and flush passes that on.
type core struct {
	*ledger
	writer     *writer
	inspector  *inspector
	deleter    *deleter
	watcher    *watcher
	recycler   *recycler
	lessor     *lessor
	importer   *importer
	guard      *guard
	filler     *filler
	reconciler *reconciler
	drainer    *drainer
}

// newCore takes a seed for the jitter of back-offs.
func newCore(cfg Config, can capabilities, seed uint64, now time.Time) *core {
	c := &core{ledger: newLedger(newEnv(cfg, can, seed, now))}
	c.writer = newWriter(c.ledger)
	c.inspector = newInspector(c.ledger)
	c.deleter = newDeleter(c.ledger)
	c.watcher = newWatcher(c.ledger)
	c.recycler = newRecycler(c.ledger, c.writer, c.inspector)
	c.lessor = newLessor(c.ledger, c.writer, c.deleter)
	c.importer = newImporter(c.ledger, c.writer, c.lessor)
	c.guard = newGuard(c.ledger, c.inspector, c.recycler, c.lessor, c.importer)
	c.filler = newFiller(c.ledger, c.deleter, c.recycler, c.lessor, c.importer, c.guard)
	c.reconciler = newReconciler(c.ledger, c.importer, c.guard, c.filler)
	c.drainer = newDrainer(c.ledger, c.deleter, c.lessor, c.filler)
	c.lessor.findEarlierLease, c.importer.onForeignLease = c.importer.findEarlierLease, c.guard.noteForeignLease
	return c
}

// start begins the recovery. Its future fails only on a wrong setup.
func (c *core) start() *future {
	c.phase, c.started = PhaseRecovering, c.now
	if c.cfg.CoolDown > 0 && !c.isAlone() {
		c.leasesInDoubt = c.can.drivers
	}
	c.filler.tidyForever()
	return c.reconciler.recoverAll()
}

// ask is Acquire or TryAcquire, up to the point where the caller would have to wait.
func (c *core) ask(q *question) answer {
	reply := c.lessor.admit(q)
	if reply.pending == nil {
		return reply
	}
	c.flush()
	a := reply.pending
	if reply = c.lessor.join(a, q.blocking); reply.pending != nil && a.onLeave == nil {
		a.onLeave = func(err error) error {
			cause := c.explain(a).Err
			c.lessor.leaveAcquire(a, err)
			return cause
		}
	}
	return reply
}

// collect is TryAcquire's answer for an acquire that did not end at once.
func (c *core) collect(a *pendingAcquire) (Lease, error) {
	if !a.done {
		waiter := c.explain(a)
		return Lease{}, notReady(waiter.Reason, waiter.Err)
	}
	if c.lessor.refusals[a.claim.owner] == a {
		c.lessor.dropRefusal(a.claim.owner)
	}
	return *a.lease, a.err
}

// flush draws the consequences of all that has changed, and starts the calls that have a slot.
func (c *core) flush() {
	changed := false
	for c.phase != PhaseClosed && (c.runDeferred() || c.flushPorts() || c.flushPools() || c.startNextCall()) {
		changed = true
	}
	if changed && len(c.drainer.drains) > 0 {
		c.drainer.checkAll()
	}
	if len(c.lessor.tryWaits) > 0 {
		c.lessor.endTryWaits()
	}
}

func (c *core) flushPorts() bool {
	if len(c.dirtyPorts)+len(c.dirtyClaims) == 0 {
		return false
	}
	for _, p := range take(&c.dirtyPorts) {
		c.advance(p)
	}
	for _, claim := range take(&c.dirtyClaims) {
		c.watcher.claimChanged(claim)
	}
	return true
}

// advance hands a port to the part that its state calls for. This is the only
// way to the recycler's reset and to the deleter, so no port gets past the guard.
func (c *core) advance(p *port) {
	c.drainer.portChanged(p)
	c.lessor.portChanged(p)
	switch {
	case p.state == gone:
		c.deleter.forget(p)
		c.deleter.tidyParent(p)
		c.filler.roomFreed(p)
	case p.presence.IsMissing() && (p.state != deleting || p.needsVerifying()):
		c.guard.suspect(p)
	case p.pins > 0:
	case p.state == activating:
		c.watcher.watchSubport(p)
	case p.timer.Pending():
	case p.needsVerifying():
		c.guard.verify(p)
	case p.state == quarantined && p.claim == nil && p.claimants == 0:
		c.reinspect(p) // it was only missing, and a read has shown it again
	case p.state == cleaning, p.state == rested:
		c.recycler.inspect(p)
	case p.state == deleting:
		c.deleter.enqueue(p)
	}
}

func (c *core) flushPools() bool {
	pools := take(&c.dirtyPools)
	// All waiters first: a port that one of them can take is no surplus.
	for _, p := range pools {
		c.lessor.serveStock(p)
		p.dirty = false // only now, or serving it would have it balanced twice
	}
	for _, p := range pools {
		c.guard.endRestFor(p)
		if !p.news.arrived { // an owner only takes idle ports away
			c.guard.noteIdle(p)
		}
		c.filler.balance(p)
		c.inspector.hurry(p)
		c.recycler.hurry(p)
		if p.retired && p.isEmpty() {
			c.removePool(p)
		}
	}
	if clear(pools); c.dirtyPools == nil {
		c.dirtyPools = pools[:0] // saves the next step an allocation
	}
	return len(pools) > 0
}

// fireTimers does one slice of what is due. If more is, wakeAt says so.
func (c *core) fireTimers() {
	for range sliceSize {
		p, due := c.portTimers.Fire(c.now)
		if !due {
			break
		}
		switch p.state {
		case activating:
			c.watcher.replaceStuck(p)
		case settling, cooling:
			c.move(p, cleaning)
		case regrouped:
			c.recycler.endRegrouping(p)
		default:
			c.markPort(p)
		}
	}
	for c.yielded = false; !c.yielded; c.flush() {
		fire, due := c.timers.Fire(c.now)
		if !due {
			return
		}
		fire()
	}
}

// wakeAt returns when fireTimers should be called next, or the zero time.
func (c *core) wakeAt() time.Time {
	return timers.Earlier(timers.Earlier(c.timers.Next(), c.portTimers.Next()), c.calls.WakeAt())
}
