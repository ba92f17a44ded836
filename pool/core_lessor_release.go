package pool

import (
	"fmt"
	"slices"

	"github.com/portpool/portpool/pool/internal/portstate"
	"github.com/portpool/portpool/pool/internal/sched"
)

// maxReleasedUnseen is more pods than a cluster has. Past it, Prune finds the leases that turn up.
const maxReleasedUnseen = 200_000

// releaseOwner returns the release under way, or nil if it has ended.
func (l *lessor) releaseOwner(owner string, values contextValues) *future {
	l.dropRefusal(owner)
	c := l.claims[owner]
	if l.namesAreRecord() && (l.namesInDoubt || len(l.unrecovered) > 0) && (c == nil || !c.granted) && len(l.releasedUnseen) < maxReleasedUnseen {
		l.releasedUnseen[owner] = struct{}{}
	}
	if c == nil {
		return nil
	}
	c.ending = byOwner
	if l.release(c); c.releasing != nil && c.releasing.values == nil {
		c.releasing.values = values
	}
	return c.releasing
}

// release ends a claim at once, or sets c.releasing if that takes a call. The
// owner then stays known until Neutron agrees, so that it cannot have two ports there.
func (l *lessor) release(c *claim) {
	if c.releasing != nil {
		return
	}
	if c.pending != nil {
		l.end(c.pending, errReleasedWhileWaiting(c))
	}
	l.markClaim(c)
	p := c.port
	switch {
	case l.namesAreRecord() && !c.disputeIsOver():
		// Neutron names the owner until they are gone; the last to go dismisses it.
		c.beginRelease()
		if c.hasPort() {
			c.disputed, p.claimants = append(c.disputed, p), p.claimants+1
		}
		for _, p := range c.disputed {
			p.claim = c
			l.discard(p)
			l.deleter.hurry(p)
		}
	case !c.hasPort() || !l.isRecordedInNeutron(p):
		l.dismiss(c, nil)
	case p.origin == lent:
		c.beginRelease()
		l.writer.enqueue(p, l.unbindLent(c), func(err error) { l.dismiss(c, err) })
	default:
		c.beginRelease()
		l.writer.enqueue(p, l.unname(c), func(err error) {
			if err == nil || p.state == gone {
				l.dismiss(c, nil)
			} else if l.discard(p); p.life.IsSingleUse() || l.quotaIsPressed(p.home) {
				l.deleter.hurry(p)
			}
		})
	}
}

// portChanged ends a release that waited for a port to be deleted.
func (l *lessor) portChanged(p *port) {
	c := p.claim
	isAwaited := func(other *port) bool { return other.claim == c && other.state != gone }
	end := func(err error) {
		if !slices.ContainsFunc(c.disputed, isAwaited) {
			l.dismiss(c, err)
		}
	}
	switch {
	case c == nil || c.releasing == nil:
	case p.state == gone:
		end(nil)
	case p.state == quarantined && p.pins == 0:
		// A server has it, so it stays, and only the owner's name goes.
		rename := l.writer.update(write{port: p, class: sched.Cleanup}, Change{Name: new(IdleName)})
		l.writer.enqueue(p, l.retry(c.releasing, c.releasing.delayed, rename), func(err error) {
			p.claim = nil
			end(err)
		})
	}
}

// isRecordedInNeutron reports whether a port shows its owner there, or is about to.
func (l *lessor) isRecordedInNeutron(p *port) bool {
	unsure := p.pins > 0 || p.writes.IsTainted()
	if p.origin == lent {
		return unsure || p.spec.Host != ""
	}
	return l.namesAreRecord() && (unsure || p.writes.Differs(portstate.Name) || p.claim.granted)
}

var errNotReusable = fmt.Errorf("%w: the port cannot be reused", ErrConflict)

func (l *lessor) unname(c *claim) operation {
	return l.retry(c.releasing, c.releasing.delayed, func(done func(error)) {
		wr := write{port: c.port, class: sched.Cleanup, values: c.releasing.values, check: func() error {
			// The filler would evict it at once, so renaming it would only hold up the next pod.
			evictable := l.quotaIsPressed(c.port.home) && l.total[cooling] > 0
			if c.port.writes.IsTainted() || c.granted && (evictable || !c.port.isReusable() || c.ending == byOwner && l.hasStockResting(c.port.home)) {
				return errNotReusable
			}
			return nil
		}}
		if !c.granted {
			wr.class = sched.Interactive // before a successor takes the name for a lease
		}
		if err := wr.check(); err != nil {
			done(err)
			return
		}
		l.writer.update(wr, Change{Name: new(IdleName)})(done)
	})
}

// hasStockResting reports that a pool's recovered ports are enough for it. Owners get new
// ones meanwhile, so a program that always ends before the quarantine would add one with every run.
func (l *lessor) hasStockResting(p *keyedPool) bool {
	return l.isStarting() && p.count(quarantined)+l.outside.count(deleting) >= max(p.size.Min, p.size.Batch)
}

// dismiss forgets an owner, and takes its port back.
func (l *lessor) dismiss(c *claim, err error) {
	if l.claims[c.owner] != c {
		return
	}
	l.forget(c)
	if c.releasing != nil {
		l.finish(c.releasing, err)
	}
	event := Event{Kind: EventReleased, Owner: c.owner}
	if p := c.port; p != nil {
		p.claim, event.PortID = nil, p.ID
		switch l.noteRelease(c, p); {
		case p.state == gone:
			l.deleter.tidyParent(p)
		case p.state != leased:
		case p.claimants > 0:
			l.move(p, setAside)
		default:
			// A successor may have seen the name, and taken it for a lease.
			// And an acquire that was given up amid the write of its attributes leaves as much behind as a pod does.
			l.takeBack(p, c.granted && !c.unused || c.nameWithdrawn || c.releasing != nil && l.namesAreRecord() || !c.granted && c.attributes == nil)
		}
	}
	for _, p := range c.disputed {
		l.noteRelease(c, p)
		if p.claimants--; p.claimants == 0 && p.state == setAside {
			l.takeBack(p, true)
		}
	}
	if c.granted {
		l.emit(event)
	}
}

// noteRelease remembers that a record which still gives a port to this owner is out of date.
func (l *lessor) noteRelease(c *claim, p *port) {
	switch {
	case c.granted && c.ending == byForfeit && p == c.port:
		p.trust.Forfeit()
	case c.granted && c.ending != byOwner:
		p.trust.Inherit()
	}
	if c.ending == byRecord && c.granted {
		return
	}
	if p.lastOwner = c.owner; c.listed {
		l.outdated[Holding{Owner: c.owner, PortID: p.ID}] = struct{}{}
	}
}

func (l *lessor) takeBack(p *port, used bool) {
	p.home.lastUsed, p.Active = l.now, p.Active && p.isInVM()
	switch {
	case !p.origin.isOurs():
		l.handBack(p)
	case p.trust.IsInherited() && used:
		l.quarantine(p)
	case !p.isReusable():
		if l.discard(p); p.life.IsSingleUse() {
			l.deleter.hurry(p) // its owner may want the address again
		}
	case used, p.writes.Differs(portstate.Attributes): // a reset goes by what a read shows, and that may lag
		if l.rest(p); p.spec != p.home.spec {
			l.markPort(p) // a Drain may wait for it to lose a group
		}
	default:
		l.reinspect(p)
	}
}
