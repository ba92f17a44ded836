package pool

import (
	"cmp"
	"container/list"
	"fmt"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/portstate"
)

// claim is the ledger's entry for one owner, from its first request until its
// release has ended.
type claim struct {
	owner string
	// port is set from the moment one is chosen; granted, once it is ready.
	port    *port
	granted bool
	// restored says that the lease comes from the record, not from an Acquire, and
	// unseen that its port has not been read since another Manager handed it out.
	restored, unseen bool
	// untold says that no event has reported its fault yet.
	untold bool
	// reread says that the port of a restored lease was read once more, after the Manager before had to be gone.
	reread bool
	// nameWithdrawn says that its port had the owner's name for a moment, which a successor may take for a lease.
	nameWithdrawn bool
	// regrouped says that its owner has told this Manager which groups it wants.
	regrouped bool
	// listed says that Config.Held has listed it, and unused that no caller was given it.
	listed, unused bool
	ending         ending
	// watched has changes to it passed on to the watcher.
	watched bool
	// onServer says that the port was last seen attached to a server.
	onServer bool
	// grantedAt is in Unix seconds.
	grantedAt int64
	// namedAt is set, in Unix nanoseconds, if its name was found so new that another Manager may be about to withdraw it.
	namedAt int64
	// asked is the clock at the owner's last request.
	asked uint64
	// pending is the request under way, if any.
	pending *pendingAcquire
	// releasing is the release under way, if it takes a call to Neutron.
	releasing *future
	// attributes are those last written for the lease. They are not known after a restart.
	attributes *Attributes
	// unanswered are the writes that may overtake later ones.
	unanswered []lateWrite
	// fault says why the lease cannot be used.
	fault error
	// alteration is a change from outside that has cut the port off.
	alteration *alteration
	// disputed are ports that the record gives this owner, but that cannot be its lease.
	disputed []*port
}

// ending says who ends a lease. Only its owner knows that the port is unplugged.
type ending uint8

const (
	byOwner ending = iota
	byPrune
	byForfeit // Prune, with evidence that outweighs the port's status
	byRecord  // which now gives the owner another port, or the port another owner
)

// lateWrite is a write to a leased port that got no answer. It has the fields that are not nil.
type lateWrite struct {
	// until is when it has landed, or never will.
	until      time.Time
	filter     *Filter
	host       *string
	attributes *Attributes
}

// fields are those that a reconcile must watch.
func (w lateWrite) fields() (fields portstate.Field) {
	if w.filter != nil {
		fields |= portstate.Groups
	}
	if w.host != nil {
		fields |= portstate.Host
	}
	return fields
}

// repeats reports a retry of an earlier write.
func (w lateWrite) repeats(earlier lateWrite) bool {
	return w.fields() == earlier.fields() && w.attributes.equal(earlier.attributes) &&
		(w.filter == nil || w.filter.equal(*earlier.filter)) && (w.host == nil || *w.host == *earlier.host)
}

// contradictedUntil is the last time at which an unanswered write may make the port differ from the lease.
func (c *claim) contradictedUntil() (until time.Time) {
	for _, late := range c.unanswered {
		if late.filter != nil && !late.filter.equal(c.port.spec.filter()) || late.host != nil && *late.host != c.port.spec.Host ||
			late.attributes != nil && c.attributes != nil && !late.attributes.equal(c.attributes) {
			until = later(until, late.until)
		}
	}
	return until
}

// alteration is reported until the port is again as its owner plugged it.
type alteration struct {
	plugged Handle
	err     error
}

func (c *claim) lease() Lease { return Lease{Owner: c.owner, Spec: *c.port.spec, Port: c.port.Port} }

// isHeld reports a lease that was granted and not given back.
func (c *claim) isHeld() bool { return c.granted && c.releasing == nil }

// isUnconfirmed reports a lease that only the record speaks for, since its owner has not asked for it.
func (c *claim) isUnconfirmed() bool { return c.isHeld() && c.restored && c.asked == 0 }

// hasPort reports whether the claim's port exists and is its own.
func (c *claim) hasPort() bool { return c.port != nil && c.port.state == leased }

// portsInUse are those that the owner's pod may be running on.
func (c *claim) portsInUse() []*port {
	ports := slices.Clone(c.disputed)
	if c.granted && c.port != nil {
		ports = append(ports, c.port)
	}
	return slices.DeleteFunc(ports, func(p *port) bool { return p.state == gone })
}

// involves reports whether a port is the claim's, or one that it disputes.
func (c *claim) involves(portID string) bool {
	return c.port != nil && c.port.ID == portID || slices.ContainsFunc(c.disputed, func(p *port) bool { return p.ID == portID })
}

// plugged is the port as its owner knows it.
func (c *claim) plugged() Handle {
	if c.alteration != nil {
		return c.alteration.plugged
	}
	return c.watchedFor(c.port.handle())
}

// watchedFor leaves out the placement of a server's port, which is Nova's to change.
func (c *claim) watchedFor(port Handle) Handle {
	if c.onServer {
		port.Spec.Host = ""
	}
	return port
}

// hasAttributes is true of nil, which asks for no change.
func (c *claim) hasAttributes(want *Attributes) bool { return want == nil || want.equal(c.attributes) }

// beginRelease marks a release that goes on if its caller leaves.
func (c *claim) beginRelease() {
	f := &future{}
	f.onLeave, c.releasing = func(error) error { return f.cause }, f
}

func (c *claim) disputeIsOver() bool {
	return !slices.ContainsFunc(c.disputed, func(p *port) bool { return p.state != gone })
}

func (c *claim) conflict(why string) error {
	return fmt.Errorf("%w: %q holds a port with %s", ErrConflict, c.owner, why)
}

func errReleasedWhileWaiting(c *claim) error {
	return fmt.Errorf("%w %q: it was released while it waited", ErrUnknownOwner, c.owner)
}

func (l *ledger) markClaim(c *claim) {
	if c.watched {
		l.dirtyClaims = append(l.dirtyClaims, c)
	}
}

// holderOf returns the claim that has a port as its lease, or nil.
func (l *ledger) holderOf(portID string) *claim {
	if p := l.ports[portID]; p != nil {
		return p.claim
	}
	return l.lost[portID]
}

// forget drops an owner.
func (l *ledger) forget(c *claim) {
	delete(l.claims, c.owner)
	if c.port != nil && c.port.state == gone && l.lost[c.port.ID] == c {
		delete(l.lost, c.port.ID)
	}
	if l.releasedSince != nil && c.granted && c.ending != byRecord {
		l.releasedSince[c.owner] = l.tick()
	}
}

// onceKnown calls then when all owners are known, or no name of theirs can turn up any more.
func (l *ledger) onceKnown(f *future, owners []string, then func()) {
	if !l.namesInDoubt || !slices.ContainsFunc(owners, func(owner string) bool { return l.claims[owner] == nil }) {
		then()
		return
	}
	l.reconcileBy(l.now.Add(secondLook))
	l.sleepUntil(f, l.now.Add(secondLook/4))(func(err error) {
		if err == nil {
			l.onceKnown(f, owners, then)
		}
	})
}

// heldBy returns the claim of an owner that has a port.
func (l *ledger) heldBy(owner string) (*claim, error) {
	c := l.claims[owner]
	if c == nil {
		for _, driver := range l.can.drivers {
			if err := l.checkRecovered(driver); err != nil {
				return nil, err // its port may be that driver's
			}
		}
		return nil, fmt.Errorf("%w %q", ErrUnknownOwner, owner)
	}
	return c, l.checkHeld(c)
}

// checkHeld fails once an owner has given its port back, or has lost it.
func (l *ledger) checkHeld(c *claim) error {
	switch {
	case l.claims[c.owner] != c || !c.isHeld():
		return fmt.Errorf("%w %q", ErrUnknownOwner, c.owner)
	case !c.hasPort():
		return c.fault
	}
	return nil
}

// pendingAcquire is one request on its way to a lease. Callers that repeat it share it.
type pendingAcquire struct {
	future
	claim *claim
	req   Request
	asked Key // of req, as the caller wrote it
	since time.Time
	began uint64
	// lease is made for a request that does not end in its first step.
	lease *Lease

	// stage is WaitResolving, WaitCreating while in its pool's line, or WaitWriting.
	stage WaitReason
	pool  *keyedPool
	place *list.Element
	// joined is the clock when it got in line, and hit says that its port was idle by then.
	joined uint64
	hit    bool
	// drains are those that came while it was not known which pool it is for.
	drains []Selector
	told   WaitReason // in the last EventDelayed

	// callers counts the blocked calls to Acquire.
	callers int
	// expiry is set by TryAcquire, whose caller comes back for the outcome.
	expiry *timer
}

func (a *pendingAcquire) isFor(q *question) bool {
	return a.asked == q.asked && a.req.PortID == q.req.PortID && a.req.Attributes.equal(q.req.Attributes)
}

// joinLine puts a waiter last in its pool's line, or back in first place.
func (a *pendingAcquire) joinLine(first bool) {
	if a.pool.stock.waiters++; first {
		a.place = a.pool.waiters.PushFront(a)
	} else {
		a.place = a.pool.waiters.PushBack(a)
	}
}

func (a *pendingAcquire) leaveLine() {
	if a.place != nil {
		a.pool.waiters.Remove(a.place)
		a.place = nil
		a.pool.stock.waiters--
	}
}

// lastCause is the last failure on the way to its port.
func (a *pendingAcquire) lastCause() error {
	if a.stage == WaitCreating {
		return cmp.Or(a.pool.filling.err, a.cause)
	}
	return a.cause
}

func (a *pendingAcquire) isPolled() bool { return a.expiry != nil }
