package pool

import (
	"fmt"
	"iter"
	"time"
)

// portState is where a port is in its life:
//
//	new -> (settling, activating) -> idle -> leased -> cooling -> cleaning -> idle
//
// Any state but leased may lead to deleting. Only ledger.file changes it.
type portState uint8

const (
	gone       portState = iota // not in the ledger
	settling                    // new, and Neutron has not finished with it
	activating                  // a subport that is not attached or not ACTIVE yet
	idle
	leased
	cooling    // resting, or waiting to be looked at again
	recovering // cooling because a restart lost the time of its release
	cleaning   // being inspected and reset
	deleting
	setAside // claimed in contradicting ways
	portStates
)

// unleased are the states of ports that are, or will be, free to hand out.
var unleased = []portState{settling, activating, idle, cooling, recovering, cleaning}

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

	state  portState
	origin origin
	// unmarked says that an adopted port has not been given our mark yet.
	unmarked bool
	// named says that Neutron shows an owner's name.
	named bool
	// tainted says that a write to it may still land, so it must never pass to
	// another owner. doomed is any other reason to delete it on release.
	tainted, doomed bool
	// groupsUnsure says that Neutron may have other groups than spec.
	groupsUnsure bool
	// hostUnsure says that a binding of unknown outcome may yet move it, and
	// groupsLate that such an update may yet change its groups.
	hostUnsure, groupsLate bool
	// fresh says that it comes from a create's reply and has not been idle yet.
	fresh bool
	// bornActive says that it was ACTIVE before it was plugged, as on some
	// Neutron backends, so its status does not tell whether it is in use.
	bornActive bool

	// busy counts the work under way that may write to it. Cleaning and deleting wait for that.
	busy      int32
	lastWrite chan struct{}
	// claimants counts the owners that keep it set aside.
	claimants int32
	// revision is the ledger's clock at its last change. A listing begun before
	// that knows less than the ledger.
	revision uint64

	// due is its time on the agenda, and slot its place there, counted from 1.
	slot int32
	due  time.Time
	// patience is when to stop waiting for it to settle, and delete it.
	patience time.Time
}

func (p *port) handle() Handle { return Handle{Driver: p.driver, Spec: *p.spec, Port: p.Port} }

// checkWritable needs no lock, since a port's origin is set once.
func (p *port) checkWritable() error {
	if p.origin == foreign {
		return fmt.Errorf("%w: the port has no mark of ours, and was neither adopted nor lent", ErrConflict)
	}
	return nil
}

// keepsOurGroups reports whether other groups in Neutron are a fault to repair.
// A lent port's are its lender's business, unless they may be our own late write.
func (p *port) keepsOurGroups() bool { return p.origin.isOurs() || p.groupsLate }

// changedSince reports whether a listing begun at that tick may be out of date.
func (p *port) changedSince(tick uint64) bool { return p.busy > 0 || p.revision > tick }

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
