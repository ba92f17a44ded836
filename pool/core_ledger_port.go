package pool

import (
	"fmt"
	"iter"
	"time"

	"github.com/portpool/portpool/pool/internal/portstate"
	"github.com/portpool/portpool/pool/internal/timers"
)

// portState is where a port is in its life:
//
//	new -> (settling, activating) -> idle -> leased -> cooling -> (rested) -> cleaning -> (regrouped) -> idle
//
// Any state but leased may lead to deleting. Only ledger.file changes it.
type portState uint8

const (
	gone       portState = iota // not in the ledger
	settling                    // new, and Neutron has not finished with it
	activating                  // a subport that is not attached or not ACTIVE yet
	idle
	leased
	cooling     // resting after a release, or waiting to be looked at again
	rested      // waits for the next inspection, which no waiter counts on
	regrouped   // clean, but its host may still apply groups that it has lost
	quarantined // not yet known to be free, or to exist still
	cleaning    // being inspected and reset
	deleting
	setAside // a pod may be using it, though it is no owner's lease
	portStates
)

// unleased are the states of ports that are, or will be, free to hand out.
var unleased = []portState{settling, activating, idle, cooling, rested, regrouped, quarantined, cleaning}

// origin says how a port came to the Manager, and so what it may do to it.
type origin uint8

const (
	made    origin = iota
	adopted        // keeps its tags
	lent           // is only bound and unbound
	foreign        // Held lists it, but nothing shows it to be ours: it is left as it is
)

func (o origin) isOurs() bool { return o == made || o == adopted }

// port is the ledger's entry for one Neutron port. What its slices and its spec
// point to is shared and never changed.
type port struct {
	Port
	driver string
	spec   *Spec
	// home is the pool that the port returns to, whatever its owner does to it.
	home       *keyedPool
	claim      *claim
	prev, next *port // in home's list for state
	// ownTags are those that an adopted port came with.
	ownTags *[]string
	// lastOwner was released from it. A record that still says otherwise is out of date.
	lastOwner string

	state    portState
	origin   origin
	life     portstate.Life
	trust    portstate.Trust
	presence portstate.Presence
	writes   portstate.Writes

	// pins counts the work under way that may write to it. Cleaning and deleting wait for that.
	pins int32
	// claimants counts the owners that dispute it.
	claimants int32
	// revision is the clock at its last change. A listing begun before that knows
	// less than the ledger.
	revision uint64
	// placed is when we made it or last bound it, in Unix seconds, or 0.
	placed int64
	// lostGroup is when we last took a group from it, in Unix nanoseconds.
	lostGroup int64

	// timer has its next step taken, unless its state changes first.
	timer timers.Timer[*port]
	// settleBy is when to stop waiting for it to get the status it should have.
	settleBy time.Time
}

func (p *port) handle() Handle { return Handle{Driver: p.driver, Spec: *p.spec, Port: p.Port} }

func handlesOf(ports []*port) []Handle {
	handles := make([]Handle, len(ports))
	for i, p := range ports {
		handles[i] = p.handle()
	}
	return handles
}

// isPlaceholder reports a port that the record names, and that Neutron has not shown yet.
func (p *port) isPlaceholder() bool { return p.driver == "" && p.state == setAside }

func (p *port) checkWritable() error {
	if p.origin == foreign {
		return fmt.Errorf("%w: the port has no mark of ours, and was neither adopted nor lent", ErrConflict)
	}
	return nil
}

// keepsOurGroups reports whether other groups in Neutron are a fault to repair.
// A lent port's are its lender's business, unless they may be our own late write.
func (p *port) keepsOurGroups() bool {
	return p.origin.isOurs() || p.writes.MayChange(portstate.Groups)
}

func (p *port) hasGroups(filter Filter) bool {
	return !p.writes.Differs(portstate.Groups) && p.spec.filter().equal(filter)
}

// changedSince reports whether a read begun at that tick may be out of date.
func (p *port) changedSince(tick uint64) bool { return p.pins > 0 || p.revision > tick }

func (p *port) isReusable() bool {
	return !p.writes.IsTainted() && !p.life.IsSpent() && p.home.keepsPorts()
}

// needsVerifying reports that the guard must pass the port before it is reset or deleted.
func (p *port) needsVerifying() bool {
	waits := p.state == quarantined || p.state == rested || p.state == cleaning || p.state == deleting || p.state == setAside
	return waits && p.trust.NeedsVerifying() && p.claim == nil && p.claimants == 0
}

func (p *port) setSpec(spec Spec) {
	switch {
	case spec.equal(*p.home.spec):
		p.spec = p.home.spec
	case p.spec == nil || !spec.equal(*p.spec):
		p.spec = new(spec)
	}
}

// portList is a queue that any port can leave in constant time.
type portList struct {
	first, last *port
	len         int
}

func (l *portList) push(p *port) {
	p.prev, p.next = l.last, nil
	if l.last == nil {
		l.first = p
	} else {
		l.last.next = p
	}
	l.last = p
	l.len++
}

// pushFront needs a list that is not empty.
func (l *portList) pushFront(p *port) {
	p.prev, p.next, l.first.prev, l.first = nil, l.first, p, p
	l.len++
}

func (l *portList) remove(p *port) {
	if p.prev == nil {
		l.first = p.next
	} else {
		p.prev.next = p.next
	}
	if p.next == nil {
		l.last = p.prev
	} else {
		p.next.prev = p.prev
	}
	p.prev, p.next = nil, nil
	l.len--
}

// all lets the loop's body remove the port that it was given.
func (l *portList) all() iter.Seq[*port] {
	return func(yield func(*port) bool) {
		for p := l.first; p != nil; {
			next := p.next
			if !yield(p) {
				return
			}
			p = next
		}
	}
}

func (p *port) kind() portKind { return kindOf(p.driver, p.spec) }
