package pool

import (
	"errors"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/sched"
)

// Without Held, the ports' names are the record. Unlike a store, they are read through
// Neutron's replicas and written by slow requests. So for a while after a start, they
// may not show what the Manager before has done.

// namesAnOwner reports whether a port's name records a lease.
func namesAnOwner(seen *Observation) bool {
	return seen.Name != IdleName && validateOwner(seen.Name) == nil
}

// namesAnother reports that an unleased port's name records a lease which the ledger lacks.
func (im *importer) namesAnother(p *port, seen *Observation) bool {
	if !im.namesAreRecord() || !namesAnOwner(seen) || seen.Name == p.lastOwner {
		return false
	}
	_, isOurs := im.ourMark(seen)
	return isOurs
}

// takeName makes a port the lease of the owner that its name records.
func (im *importer) takeName(seen *Observation, found *comparison) {
	// Neutron's times are cut off at the second, so Age may be two short.
	if !found.dry && seen.Age+2*time.Second < im.now.Sub(im.started) && im.unrecovered[seen.Driver] == nil {
		im.onForeignLease()
	}
	im.give(Holding{Owner: seen.Name, PortID: seen.Port.ID}, seen, nil, found)
}

// followName ends a lease whose port the Manager before has taken back, or passed on.
func (im *importer) followName(c *claim, seen *Observation) {
	if !namesAnOwner(seen) {
		im.supersede(c, "")
		return
	}
	im.supersede(c, seen.Port.ID)
	im.takeName(seen, &comparison{})
}

// settleDispute gives an owner the one port that still has its name. The listing that showed it on several,
// or on one that is gone, may have lagged.
func (im *importer) settleDispute(seen *Observation, shown listing) {
	c := im.claims[seen.Name]
	if c == nil || c.port != nil && (!c.restored || c.port.state != gone) || !c.isHeld() || !c.involves(seen.Port.ID) {
		return
	}
	if !slices.ContainsFunc(c.disputed, func(p *port) bool {
		other := shown.byID[p.ID]
		return p.ID != seen.Port.ID && p.state != gone && (other == nil || other.Name == c.owner)
	}) {
		im.supersede(c, "")
		im.give(Holding{Owner: seen.Name, PortID: seen.Port.ID}, seen, nil, &comparison{})
	}
}

var errReadsLag = errors.New("Neutron's reads do not show the port's name yet") //nolint:staticcheck // It begins with a name.

// findEarlierLease follows the naming of a new owner's port, and looks for another port
// with that name. A listing that shows the new name is new enough to show an older one.
func (im *importer) findEarlierLease(a *pendingAcquire) operation {
	return func(done func(error)) {
		owner, own, began := a.claim.owner, a.claim.port, im.now
		pages := &pagedList{query: PageQuery{Query: Query{MarkID: im.cfg.ID, Driver: a.asked.driver}, Name: owner}}
		// The listing is no caller's own, since the acquire may outlast the one that began it.
		im.listPages(routeFor(sched.Interactive, opList, own.spec), pages, nil, func(err error) {
			if err != nil || a.done {
				done(err)
				return
			}
			i := slices.IndexFunc(pages.found.ports, func(seen *Observation) bool { return im.isUnseenLease(owner, seen, began) })
			if shown := pages.found.byID[own.ID]; i < 0 && (shown == nil || shown.Name != owner) && began.Before(im.started.Add(im.maxLag())) {
				done(errReadsLag)
				return
			}
			if i < 0 {
				done(nil)
				return
			}
			// The new name goes first, or a successor could find the owner with two ports.
			a.claim.nameWithdrawn = true
			im.writer.update(write{port: own, class: sched.Interactive}, Change{Name: new(IdleName)})(func(error) {
				earlier := pages.found.ports[i]
				if im.isUnseenLease(owner, earlier, began) {
					if holder := im.holderOf(earlier.Port.ID); holder != nil {
						im.supersede(holder, earlier.Port.ID)
					}
					im.takeName(earlier, &comparison{})
				}
				done(errNotClean) // an acquire that has not ended by now takes another port
			})
		})
	}
}

// isUnseenLease reports a port with an owner's name that this Manager did not write, nor remove.
func (im *importer) isUnseenLease(owner string, seen *Observation, readBegan time.Time) bool {
	switch p := im.ports[seen.Port.ID]; {
	case seen.Name != owner:
		return false
	case p == nil:
		return !im.wentDuring(seen.Port.ID, readBegan)
	case p.claim != nil:
		return p.claim.isUnconfirmed()
	default:
		return p.trust.IsUnexplained() && im.namesAnother(p, seen)
	}
}
