package pool

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/portstate"
	"github.com/portpool/portpool/pool/internal/sched"
)

// writer makes the updates and bindings of ports, and records what became of
// them. The work on one port runs in the order it was asked for.
type writer struct {
	*ledger
	// queues has each port's work. The first entry is under way.
	queues map[*port][]func()
	// tickets has the writes that wait for a slot.
	tickets map[*port]*ticket
	// lateTags has the time until which an unanswered write may replace a port's tags.
	lateTags map[*port]time.Time
}

func newWriter(l *ledger) *writer {
	return &writer{ledger: l, queues: map[*port][]func(){}, tickets: map[*port]*ticket{}, lateTags: map[*port]time.Time{}}
}

// enqueue runs work after the earlier work on the port, which it pins meanwhile.
func (w *writer) enqueue(p *port, work operation, then func(error)) {
	w.pin(p)
	start := func() {
		work(func(err error) {
			if w.queues[p] = w.queues[p][1:]; len(w.queues[p]) == 0 {
				delete(w.queues, p)
			} else {
				w.soon(w.queues[p][0])
			}
			w.unpin(p)
			then(err)
		})
	}
	if w.queues[p] = append(w.queues[p], start); len(w.queues[p]) == 1 {
		w.soon(start)
	}
	w.promote(p, sched.Waiter) // the new work may be a caller's
}

// write says who a write is for, and how urgent it is.
type write struct {
	port   *port
	class  sched.Class
	values contextValues
	// check, if set, runs just before the call. Its error takes the place of the call's.
	check func() error
}

func (w *writer) submit(wr write, op string, done func(error), plan func() *job) {
	w.tickets[wr.port] = w.request(routeFor(wr.class, op, wr.port.spec), func() *job {
		delete(w.tickets, wr.port)
		err := wr.port.checkWritable()
		if err == nil && wr.check != nil {
			err = wr.check()
		}
		if err != nil {
			done(err)
			return nil
		}
		j := plan()
		j.writes, j.values = 1, wr.values
		return j
	})
}

// promote moves a port's queued write up, if it has one.
func (w *writer) promote(p *port, class sched.Class) {
	if t := w.tickets[p]; t != nil {
		w.calls.Promote(t, class, w.now)
	}
}

// update makes one attempt at a change.
func (w *writer) update(wr write, change Change) operation {
	p := wr.port
	return func(done func(error)) {
		w.submit(wr, opUpdate, done, func() *job {
			wasUnsure := p.writes.Differs(portstate.Groups)
			p.writes.Set(portstate.Groups, wasUnsure || change.Filter != nil)
			return &job{call: &updateCall{p.handle(), change}, apply: func(err error) {
				switch {
				case err == nil:
					if change.Filter != nil && (wasUnsure || !p.spec.filter().isWithin(*change.Filter)) {
						p.lostGroup = w.now.UnixNano()
					}
					w.updated(p, change)
				case !mayStillLand(err):
					p.writes.Set(portstate.Groups, wasUnsure)
					err = w.failed(p, lateWrite{}, err)
				case change == Change{Tags: change.Tags}:
					// Should it land late, it writes the tags that every port has. Only a lease's own must wait for that.
					maps.DeleteFunc(w.lateTags, func(_ *port, until time.Time) bool { return until.Before(w.now) })
					w.lateTags[p] = w.now.Add(w.cfg.CallTimeout)
				default:
					err = w.failed(p, lateWrite{filter: change.Filter, attributes: change.Attributes}, err)
				}
				done(err)
			}}
		})
	}
}

func (w *writer) updated(p *port, change Change) {
	if change.Name != nil {
		p.writes.Set(portstate.Name, !w.isNeutral(*change.Name))
		p.writes.Set(portstate.Spare, *change.Name == spareName && !w.namesAreRecord())
	}
	if change.Description != nil {
		p.writes.Set(portstate.Mark, false)
	}
	if change.Scrub {
		p.Profile = nil
	}
	if change.Scrub || change.Attributes != nil {
		p.writes.Set(portstate.Attributes, !change.Attributes.isEmpty())
	}
	if change.Attributes != nil && (p.state == cooling || p.state == cleaning) {
		w.rest(p) // its owner left during the write, and a reset goes by what reads show
	}
	if change.Tags != nil {
		p.writes.Set(portstate.Tags, change.Attributes != nil)
	}
	if change.Filter != nil {
		p.setSpec(p.spec.withFilter(*change.Filter))
		p.writes.Set(portstate.Groups, false)
	}
}

// failed records a write's error, and returns it as the writer's caller should take it.
func (w *writer) failed(p *port, late lateWrite, err error) error {
	switch {
	case errors.Is(err, ErrPortGone) && p.state == leased && p.claim.isHeld():
		// Credentials that have lost a role get the same answer, so the write is retried until the guard knows.
		w.markMissing(p)
		return fmt.Errorf("port %s was not found, and is being looked for", p.ID)
	case errors.Is(err, ErrPortGone):
		w.tombstone(p)
	case mayStillLand(err):
		p.writes.LoseAnswer(late.fields())
		if late.until = w.now.Add(w.cfg.CallTimeout); p.claim != nil {
			p.claim.unanswered = append(slices.DeleteFunc(p.claim.unanswered, late.repeats), late)
		}
		w.expectLateWrite()
	}
	return err
}

// bind makes one attempt at a placement. If Neutron accepts it but cannot bind,
// the attempt succeeds and sets *defect, unless that is nil.
func (w *writer) bind(wr write, to Placement, defect *error) operation {
	return w.relocate(wr, Move{Placement: to}, defect)
}

// restore makes one attempt at putting a leased port back as it was. If that
// cannot be done in full, the owner is told what differs.
func (w *writer) restore(wr write, was Handle) operation {
	p := wr.port
	return func(done func(error)) {
		var defect error
		w.relocate(wr, Move{Placement: Placement{Host: was.Spec.Host, Profile: was.Port.Profile}, Restore: &was.Port}, &defect)(func(err error) {
			c := p.claim
			if c == nil || !c.isHeld() || !c.hasPort() || err != nil && !isPermanent(err) {
				done(err)
				return
			}
			if why := cutOff(was, &Observation{Handle: p.handle()}); why != "" {
				w.reportAltered(c, was, why)
			} else if lasting := cmp.Or(err, defect); lasting != nil && !errors.Is(lasting, ErrNotReady) {
				w.reportBroken(c, lasting)
			}
			done(err)
		})
	}
}

func (w *writer) relocate(wr write, move Move, defect *error) operation {
	p := wr.port
	return func(done func(error)) {
		if !w.can.bind {
			done(fmt.Errorf("%w: the %s driver cannot bind port %s", ErrUnsupported, p.driver, p.ID))
			return
		}
		w.submit(wr, opBind, done, func() *job {
			move.KeepAddresses = !p.origin.isOurs() || p.life.IsSingleUse()
			call := &bindCall{port: p.handle(), move: move}
			return &job{call: call, apply: func(err error) {
				if err != nil {
					done(w.failed(p, lateWrite{host: &move.Host}, err))
					return
				}
				if p.writes.MayChange(portstate.Host) && !move.hasProfile() {
					call.seen.Port.Profile = nil // one in the answer is a late write's, which must be undone
				}
				if w.bound(p, &call.seen); defect != nil {
					*defect = call.seen.Defect
				}
				done(nil)
			}}
		})
	}
}

func (w *writer) bound(p *port, seen *Observation) {
	if !seen.Port.isInVM() {
		// ACTIVE on the old host says nothing of the new one.
		seen.Port.Active = p.Active && seen.Spec.Host == p.spec.Host
	}
	if c := p.claim; c != nil && w.mayBeOutdated(c) {
		w.catchUpOnGroups(c, seen) // from now on, no listing is taken as news of the Manager before
	}
	w.observeLeased(p, seen)
	p.placed = w.now.Unix()
	p.writes.Set(portstate.Host, true)
	c := p.claim
	if c == nil || p.state != leased {
		return
	}
	c.alteration = nil
	w.setFault(c, seen.Defect)
	// A port from an unplaced pool returns there. Any other stays on its new host.
	if seen.Defect == nil && p.origin.isOurs() && p.home.key.host != "" && seen.Spec.Host != "" && seen.Spec.Host != p.home.key.host {
		w.file(p, w.homeFor(p.driver, seen.Spec.withFilter(p.home.spec.filter())), leased)
	}
}

// inBackground makes one attempt at a write that nobody waits for. If it fails,
// the next reconcile sees the difference again.
func (w *writer) inBackground(c *claim, work func(write) operation) {
	p := c.port
	w.enqueue(p, func(done func(error)) {
		wr := write{port: p, class: sched.Cleanup, check: func() error { return w.checkHeld(c) }}
		if len(w.queues[p]) > 1 {
			wr.class = sched.Waiter
		}
		work(wr)(done)
	}, func(err error) {
		if err != nil && !errors.Is(err, ErrUnknownOwner) {
			w.warn("could not write to a leased port", "owner", c.owner, "port", p.ID, "error", err)
		}
	})
}

// repair writes a change in the background, and with it the lease's groups if
// Neutron may have others.
func (w *writer) repair(c *claim, change Change) {
	w.inBackground(c, func(wr write) operation {
		if wr.port.writes.Differs(portstate.Groups) {
			change.Filter = new(wr.port.spec.filter())
		}
		if change == (Change{}) {
			return nothing
		}
		return w.update(wr, change)
	})
}
