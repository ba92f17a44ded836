package pool

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"
)

const (
	// shortageLasts is how long orders stay careful after the last refusal.
	shortageLasts = pressureLasts
	// pressureLasts is how long after a waiter's refusal no room is spent on stock.
	pressureLasts = 2 * time.Minute
	// refillPatience is how long after its last use a pool still tries to refill during a shortage.
	refillPatience = time.Hour
)

// shortage is a quota, subnet or trunk that has run out. The pools that depend on
// it share one probe, so that all their waiters learn the outcome at once.
type shortage struct {
	kind error // ErrQuota, ErrNoAddresses or ErrNoVLANs
	name string
	// full are the subnets that have run out.
	full []string
	err  error
	// window is the most ports that may be on order. A refusal sets it to 1, and
	// every port that is made or deleted adds 1.
	window  int
	retryAt time.Time
	backOff backOff
	// refused is when an order was last refused, and pressed when one that a waiter needed was.
	refused, pressed time.Time
}

// presses reports that waiters have lately wanted the room that a pool's ports take up.
func (s *shortage) presses(p *keyedPool, now time.Time) bool {
	return now.Sub(s.pressed) < pressureLasts && s.coversPool(p)
}

// shortageError is the refusal of a waiter.
type shortageError struct {
	error
	cause *shortage
}

func (e shortageError) Unwrap() error { return e.error }

// shortageIn returns the shortage that an error reports, or nil.
func shortageIn(err error) *shortage {
	refusal, _ := errors.AsType[shortageError](err)
	return refusal.cause
}

// nameFor says which quota, subnets or trunk a pool's orders depend on.
func nameFor(kind error, p *keyedPool) string {
	switch {
	case errors.Is(kind, ErrQuota):
		return p.key.project
	case errors.Is(kind, ErrNoVLANs):
		return p.key.host
	}
	return joinSet(p.subnets())
}

func (s *shortage) blocks(p *keyedPool) bool { return p.target != nil && nameFor(s.kind, p) == s.name }

// covers reports whether ports with that Spec and those subnets take up its room.
func (s *shortage) covers(spec *Spec, subnets []string) bool {
	switch {
	case errors.Is(s.kind, ErrQuota):
		return spec.ProjectID == s.name
	case errors.Is(s.kind, ErrNoVLANs):
		return spec.Host == s.name
	}
	return overlap(s.full, subnets)
}

func (s *shortage) coversPool(p *keyedPool) bool { return s.covers(p.spec, p.subnets()) }

// coversPort allows for a port that is being attached, which shows no host yet.
func (s *shortage) coversPort(p *port) bool {
	return s.covers(p.spec, p.spec.SubnetIDs) || p.state == activating && !p.isInVM() && s.coversPool(p.home)
}

// shortageOf returns the shortage that has last held up a pool's waiters, or nil.
func (f *filler) shortageOf(p *keyedPool) *shortage {
	for _, s := range f.shortages {
		if errors.Is(p.filling.err, s.kind) && s.blocks(p) {
			return s
		}
	}
	return nil
}

// allowance is the most ports that shortages let a pool order now.
func (f *filler) allowance(p *keyedPool) int {
	n := math.MaxInt
	for _, s := range f.shortages {
		if !s.blocks(p) {
			continue
		}
		left := s.window
		for _, o := range f.orders {
			if s.blocks(o.pool) {
				left -= o.count
			}
		}
		if errors.Is(s.kind, ErrNoVLANs) {
			left -= p.filling.calls // it is the attach that is refused
		}
		if f.now.Before(s.retryAt) {
			left = 0
		}
		n = min(n, max(0, left))
	}
	return n
}

// wouldStarveOthers reports that stock would take room that waiters need.
func (f *filler) wouldStarveOthers(p *keyedPool) bool {
	return slices.ContainsFunc(f.shortages, func(s *shortage) bool {
		if !s.coversPool(p) || f.now.Sub(s.pressed) >= pressureLasts {
			return false
		}
		return len(p.prewarms) == 0 || slices.ContainsFunc(f.homes, func(q *keyedPool) bool { return q.waiters.Len() > 0 && s.blocks(q) })
	})
}

func (f *filler) shortageFor(p *keyedPool, err error) *shortage {
	kinds := []error{ErrQuota, ErrNoVLANs, ErrNoAddresses}
	kind := kinds[slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })]
	i := slices.IndexFunc(f.shortages, func(s *shortage) bool { return errors.Is(s.kind, kind) && s.blocks(p) })
	if i >= 0 {
		return f.shortages[i]
	}
	s := &shortage{kind: kind, name: nameFor(kind, p), backOff: newBackOff(100*time.Millisecond, time.Second)}
	f.shortages = append(f.shortages, s)
	return s
}

// ranShort follows a refusal for lack of room.
func (f *filler) ranShort(o *order, err error) {
	p, s := o.pool, f.shortageFor(o.pool, err)
	if errors.Is(err, ErrNoAddresses) && o.count > 1 && !o.target.SafeToOverrun {
		f.headroom.Overran(sourceOf(o.target), o.count)
	}
	s.err, s.window, s.refused, s.full = err, 1, f.now, f.headroom.Full(sourceOf(o.target))
	if p.supply().Shortfall() > 0 {
		s.pressed = f.now
		f.after(pressureLasts, f.wakeStalled)
	}
	// Until it has answered a create, Neutron counts its ports both as reserved and as used.
	countedTwice := errors.Is(err, ErrQuota) && (o.overlapped || slices.ContainsFunc(f.orders, func(other *order) bool { return s.blocks(other.pool) }))
	if o.count > 1 || countedTwice || slices.ContainsFunc(o.freed, s.coversPort) {
		return // there may be room all the same
	}
	p.filling.err = err
	if !p.isAwaited() {
		f.backOff(p, err)
		// No request leads to a blank pool, so it may not hear of a new subnet before the next owner comes.
		// Nor may one that nobody has used for long, which would be refused again and again.
		p.inDemand = p.inDemand && len(p.aliases) > 0 && f.now.Sub(p.lastUsed) < refillPatience
	}
	pause := f.pause(&s.backOff)
	s.retryAt = f.now.Add(pause)
	f.after(pause, f.wakeStalled)
	f.relieve(s)
}

// relieve follows a sure refusal. It makes room for waiters where it can, lets
// them wait for room that is coming, and refuses the rest, the newest first.
func (f *filler) relieve(s *shortage) {
	var blocked []*keyedPool
	var unprovided []*pendingAcquire
	short, freeing, spare := 0, 0, 0
	for _, p := range f.homes {
		if p != f.outside && s.blocks(p) {
			f.lessor.serve(p)
			blocked, short = append(blocked, p), short+p.supply().Shortfall()
		}
	}
	for _, p := range f.homes {
		if p != f.outside && !s.coversPool(p) && !s.blocks(p) {
			continue
		}
		for port := range p.ports[deleting].all() {
			if s.coversPort(port) && !isPermanent(f.deleter.lastErr(port)) {
				f.deleter.hurry(port)
				freeing++
			}
		}
		if balance := f.expectedPorts(p, s) - p.waiters.Len(); balance >= 0 {
			spare += balance
		} else if p != f.outside && s.blocks(p) {
			unprovided = append(unprovided, lastWaiters(p, -balance)...)
		}
	}
	if short > 0 {
		s.pressed = f.now
		f.recycler.inspector.readNow()
	}
	slices.SortFunc(unprovided, func(a, b *pendingAcquire) int { return cmp.Compare(b.began, a.began) })
	f.refuseAll(unprovided[:max(0, len(unprovided)-freeing-spare)], shortageError{s.err, s})
	f.reclaim(s, short-freeing)
	for _, p := range blocked {
		if f.failPrewarms(p, s.err); p.supply().Shortfall() > 0 {
			f.delayWaiters(p, WaitRoom, s.err, s.retryAt)
		}
	}
}

// expectedPorts counts the ports of a pool that are idle or will be, and take up a shortage's room.
func (f *filler) expectedPorts(p *keyedPool, s *shortage) int {
	n := p.filling.ordered
	for _, u := range p.filling.unconfirmed {
		n += u.missing
	}
	for _, state := range unleased {
		for port := range p.ports[state].all() {
			if s.coversPort(port) || s.blocks(p) && p.waiters.Len() > n {
				n++
			}
		}
	}
	return n
}

// reclaim deletes up to n idle ports, from the fullest pools first. Those pools
// stop refilling until they are asked again, or they would take the room back.
func (f *filler) reclaim(s *shortage, n int) {
	var victims []*keyedPool
	for _, p := range f.homes {
		if p.count(idle) > p.waiters.Len() && s.coversPool(p) {
			victims = append(victims, p)
		}
	}
	slices.SortStableFunc(victims, func(a, b *keyedPool) int {
		return cmp.Or(cmp.Compare(b.count(idle), a.count(idle)), a.lastUsed.Compare(b.lastUsed))
	})
	for _, victim := range victims {
		for port := range victim.ports[idle].all() {
			if n > 0 && s.coversPort(port) {
				victim.inDemand = false
				f.evict(port)
				n--
			}
		}
	}
	for _, p := range f.homes {
		f.evictCooling(p)
	}
}

func (f *filler) evict(p *port) {
	f.discard(p)
	f.deleter.hurry(p)
}

// evictCooling deletes a pool's released ports while waiters press against the
// quota. In a rolling update, they would otherwise hold the room of the next pods.
// An address or a VLAN id must rest, but the quota need not.
func (f *filler) evictCooling(p *keyedPool) {
	if !f.quotaIsPressed(p) {
		return
	}
	for port := range p.ports[cooling].all() {
		if f.total[cooling] > 1 && !port.presence.IsMissing() {
			f.evict(port)
		}
	}
}

// evictRested deletes the ports that wait for a slow inspection while waiters press for their room.
// A port in a VM takes longer to replace than to inspect.
func (f *filler) evictRested(p *keyedPool) {
	isPressed := func(s *shortage) bool { return s.presses(p, f.now) }
	if p.count(rested) > 0 && slices.ContainsFunc(f.shortages, isPressed) {
		for port := range p.ports[rested].all() {
			if !port.isInVM() {
				f.evict(port)
			}
		}
	}
}

// foundRoom follows an order that succeeded.
func (f *filler) foundRoom(o *order) {
	for _, s := range f.shortages {
		if s.blocks(o.pool) && !o.placed.Before(s.refused) {
			s.window += o.count
			s.backOff.Reset()
		}
	}
}

// roomFreed follows the deletion of a port.
func (f *filler) roomFreed(freed *port) {
	for _, o := range f.orders {
		o.freed = append(o.freed, freed)
	}
	if freed.home == f.outside {
		f.wakeStalled()
	}
	for _, s := range f.shortages {
		if s.coversPort(freed) {
			s.window, s.retryAt = s.window+1, time.Time{}
			f.wakeStalled()
		}
	}
	if f.evicting {
		f.evicting = false
		f.wakeStalled()
	}
}

func (f *filler) forgetShortages() {
	f.shortages = slices.DeleteFunc(f.shortages, func(s *shortage) bool { return f.now.Sub(s.refused) > shortageLasts })
}
