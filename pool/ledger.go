package pool

import (
	"bytes"
	"container/heap"
	"encoding/json"
	"slices"
	"time"
)

// ledger is all that the Manager knows of ports, pools and owners. Its methods
// only keep it consistent: they take no lock, read no clock and start no work.
type ledger struct {
	// now is the time at which the lock was taken.
	now time.Time
	// clock orders changes, listings and requests.
	clock uint64

	ports map[string]*port
	total [portStates]int
	// buried has the ports that went while a listing was under way, or is nil.
	buried map[string]struct{}
	// unsettledLent has, for lent ports that were given back with a write still
	// in doubt, the time by which that has landed.
	unsettledLent map[string]time.Time
	agenda        agenda
	// vifDetails is the last one seen; most ports have the same.
	vifDetails json.RawMessage

	pools  map[Key]*keyedPool
	byHost map[string][]*keyedPool
	// aliases finds a pool by a Spec as callers write it, with defaults left out.
	aliases map[Key]*keyedPool
	// outside is the home of ports that belong in no pool.
	outside *keyedPool
	// changed has the pools to settle before the lock is given up.
	changed []*keyedPool

	claims map[string]*claim
	// turns has the requests under way, and refusals the failed ones that a
	// TryAcquire has yet to hear of.
	turns     map[*turn]struct{}
	refusals  map[string]*turn
	resolving map[Key][]*turn
	turnMoved signal
	// spareTurn ended at once, so nothing refers to it. Reusing it halves what a
	// warm Acquire allocates.
	spareTurn *turn

	hits, misses, stuck uint64
}

func newLedger() ledger {
	return ledger{
		ports: map[string]*port{}, unsettledLent: map[string]time.Time{},
		pools: map[Key]*keyedPool{}, byHost: map[string][]*keyedPool{}, aliases: map[Key]*keyedPool{},
		outside: &keyedPool{spec: &Spec{}, size: Size{NoPool: true}},
		claims:  map[string]*claim{}, turns: map[*turn]struct{}{}, refusals: map[string]*turn{},
		resolving: map[Key][]*turn{},
	}
}

func (l *ledger) tick() uint64 {
	l.clock++
	return l.clock
}

// touch has a pool settled before the lock is given up.
func (l *ledger) touch(p *keyedPool) {
	if !p.touched && p != l.outside {
		p.touched = true
		l.changed = append(l.changed, p)
	}
}

func (l *ledger) takeChanged() []*keyedPool {
	pools := l.changed
	l.changed = nil
	for _, p := range pools {
		p.touched = false
	}
	return pools
}

// enter adds a port that the ledger does not have.
func (l *ledger) enter(seen *Observation, home *keyedPool, state portState) *port {
	p := &port{Port: Port{ID: seen.Port.ID}, driver: seen.Driver, home: home}
	l.observe(p, seen)
	l.file(p, home, state)
	return p
}

// observe takes over what Neutron shows of a port.
func (l *ledger) observe(p *port, seen *Observation) {
	id := p.ID // the key of l.ports; a second copy would be kept for nothing
	p.Port, p.named = seen.Port, seen.Name != IdleName
	p.ID = id
	if bytes.Equal(p.VIFDetails, l.vifDetails) {
		p.VIFDetails = l.vifDetails
	}
	l.vifDetails = p.VIFDetails
	p.setSpec(seen.Spec)
}

func (p *port) setSpec(spec Spec) {
	switch {
	case spec.equal(*p.home.spec):
		p.spec = p.home.spec
	case p.spec == nil || !spec.equal(*p.spec):
		p.spec = new(spec)
	}
}

func (l *ledger) move(p *port, to portState) { l.file(p, p.home, to) }

// file is the one place where a port changes its state or its pool.
func (l *ledger) file(p *port, home *keyedPool, to portState) {
	if p.state == gone {
		l.ports[p.ID] = p
	} else {
		p.home.unlink(p)
		l.total[p.state]--
		l.touch(p.home)
	}
	if p.slot != 0 && to != p.state {
		heap.Remove(&l.agenda, int(p.slot-1))
	}
	p.home, p.state, p.revision = home, to, l.tick()
	if to == gone {
		delete(l.ports, p.ID)
		if l.buried != nil {
			l.buried[p.ID] = struct{}{}
		}
		return
	}
	home.link(p, l.now)
	l.total[to]++
	l.touch(home)
}

func (l *ledger) addPool(key Key, size Size) *keyedPool {
	p := &keyedPool{key: key, spec: new(key.Spec()), size: size, lastUsed: l.now}
	l.pools[key] = p
	l.byHost[key.host] = append(l.byHost[key.host], p)
	return p
}

func (l *ledger) removePool(p *keyedPool) {
	if l.pools[p.key] != p {
		return
	}
	l.dropAliases(p)
	delete(l.pools, p.key)
	others := slices.DeleteFunc(l.byHost[p.key.host], func(other *keyedPool) bool { return other == p })
	if l.byHost[p.key.host] = others; len(others) == 0 {
		delete(l.byHost, p.key.host)
	}
}

// dropAliases has the next request for the pool resolved afresh.
func (l *ledger) dropAliases(p *keyedPool) {
	for _, alias := range p.aliases {
		if l.aliases[alias] == p {
			delete(l.aliases, alias)
		}
	}
	p.aliases = nil
}

// allHomes includes the home of the ports that are in no pool.
func (l *ledger) allHomes(yield func(*keyedPool) bool) {
	for _, p := range l.pools {
		if !yield(p) {
			return
		}
	}
	yield(l.outside)
}
