package pool

import (
	"fmt"
	"time"
)

// A request for a fixed address or MAC has a pool of its own, which keeps no
// ports. Before it orders, any of our ports that has the address must go.

// maxEvictions bounds how often a refill may snatch an address that was just freed.
const maxEvictions = 3

// holdersOf returns our ports that have an address or the MAC that a pool asks for.
func (f *filler) holdersOf(p *keyedPool) (holders []*port) {
	for _, home := range f.homes {
		if home != f.outside && home.key.network != p.key.network {
			continue
		}
		for state := range home.ports {
			for port := range home.ports[state].all() {
				if port.spec.NetworkID == p.key.network && p.identity.clashesWith(port.Port) {
					holders = append(holders, port)
				}
			}
		}
	}
	return holders
}

func (f *filler) clearWay(p *keyedPool) {
	if p.waiters.Len() == 0 {
		p.retired = p.acquires == 0
		return
	}
	for _, port := range f.holdersOf(p) {
		switch c := port.claim; {
		case port.home == p && port.life.IsFresh() && port.state != deleting:
		case port.state == setAside, port.state == leased && c.releasing == nil && (c.granted || port.home == p):
			f.refuseHeld(p, port)
			return
		case port.state == leased, port.life.IsFresh() && port.state != deleting && (port.life.IsSingleUse() || port.home.waiters.Len() > 0):
			// It is between owners, or on its way to one. Look again once that is over.
			if c != nil && c.releasing != nil {
				port.life.Doom()
			}
			f.lookAgainAt(p)
		default:
			f.evicting = true
			f.stall(p)
			if f.evict(port); port.trust.IsInherited() || f.deleter.lastErr(port) != nil {
				f.lookAgainAt(p)
			}
		}
	}
}

func (f *filler) refuseHeld(p *keyedPool, port *port) {
	holder := "is set aside"
	if port.claim != nil {
		holder = fmt.Sprintf("is held by %q", port.claim.owner)
	}
	f.refuseAll(lastWaiters(p, p.waiters.Len()), fmt.Errorf("%w: port %s has it, and %s", ErrAddressInUse, port.ID, holder))
}

func (f *filler) lookAgainAt(p *keyedPool) {
	if p.filling.recheck == nil {
		p.filling.recheck = &timer{Value: func() { f.markPool(p) }}
	}
	f.timers.SetBy(p.filling.recheck, f.now.Add(100*time.Millisecond))
}

func (f *filler) fixedNeed(p *keyedPool) int {
	if p.filling.calls > 0 || len(f.holdersOf(p)) > 0 {
		return 0
	}
	if f.hasCrowdToDelete() {
		f.lookAgainAt(p)
		return 0
	}
	return 1
}

// hasCrowdToDelete reports many ports that earlier Managers did not live to delete. With Held a
// release does not wait for that, so a program that always ends soon would add one with every run.
func (f *filler) hasCrowdToDelete() bool {
	rest := f.inheritedRest()
	return !f.namesAreRecord() && f.total[deleting] >= minCrowd-1 && rest <= longestAwaitedRest && f.now.Sub(f.started) < rest+2*verifyPatience
}

// mayFreeAddress reports whether an address that Neutron refused may be with a port of ours.
func (f *filler) mayFreeAddress(p *keyedPool) bool {
	if len(p.filling.unconfirmed) > 0 {
		return true
	}
	suspect := len(f.holdersOf(p)) > 0
	for _, o := range f.orders {
		suspect = suspect || o.pool.key.network == p.key.network
	}
	for _, u := range f.unconfirmed {
		suspect = suspect || u.pool.key.network == p.key.network
	}
	p.filling.evictions++
	return suspect && p.filling.evictions <= maxEvictions
}
