package pool

import (
	"fmt"

	"github.com/portpool/portpool/pool/internal/portstate"
	"github.com/portpool/portpool/pool/internal/sched"
)

// borrow serves an acquire with the caller's own port.
func (l *lessor) borrow(a *pendingAcquire) {
	id, c := a.req.PortID, a.claim
	if known := l.ports[id]; known != nil || l.lost[id] != nil {
		why := "belongs to a pool"
		if holder := l.holderOf(id); holder != nil {
			why = fmt.Sprintf("is held by %q", holder.owner)
		}
		l.refuse(a, fmt.Errorf("%w: port %s %s", ErrConflict, id, why))
		return
	}
	l.outliveStep(a)
	// Entered before it is read, so that nobody else can ask for it meanwhile.
	p := l.enter(&Observation{Handle: handleOf(id)}, l.outside, leased)
	p.origin, p.claim, c.port = lent, c, p

	var seen *Observation
	work := l.sleepUntil(&a.future, l.lentUntil[id]).
		then(l.persist(a, l.find(handleOf(id), a.values, &seen))).
		then(func(done func(error)) { l.prepareLent(a, seen)(done) })
	l.writer.enqueue(p, work, func(err error) { l.conclude(a, err) })
}

func (l *lessor) prepareLent(a *pendingAcquire, seen *Observation) operation {
	c, p := a.claim, a.claim.port
	if seen == nil {
		return failure(fmt.Errorf("port %s: %w", p.ID, ErrNotFound))
	}
	if why := whyNotLendable(seen, a.req.Spec); why != "" {
		return failure(fmt.Errorf("%w: port %s %s", ErrConflict, p.ID, why))
	}
	p.driver = seen.Driver
	l.observe(p, seen)
	filter, _ := l.filterFor(&a.req, a.asked, p)
	regroup := l.persist(a, l.amendment(c, l.writeFor(c, &a.future), Change{}, filter, nil))
	if a.req.Host == "" {
		return regroup
	}
	if l.predecessorMayWrite() {
		// Nothing shows whether the Manager before has unbound it with a write that is still to land.
		p.writes.Expect(portstate.Host)
		l.expectLateWrite()
		l.after(l.cfg.CallTimeout+l.cfg.ReconcileEvery, func() {
			if !p.writes.IsTainted() {
				p.writes.Concede(portstate.Host)
			}
		})
	}
	// The binding first: unlike a change of groups, a release undoes it.
	return l.place(c, Placement{Host: a.req.Host}, &a.future, func(try operation) operation { return l.persist(a, try) }).then(regroup)
}

func whyNotLendable(seen *Observation, want Spec) string {
	if mark, ok := ParseMark(seen.Description); ok {
		return fmt.Sprintf("belongs to the pools of %q", mark.ID)
	}
	switch {
	case seen.InUse || seen.Port.Active:
		return "is in use"
	// On the same host it may be from an Acquire whose lease was never saved.
	case seen.Spec.Host != "" && seen.Spec.Host != want.Host:
		return fmt.Sprintf("is bound to host %q", seen.Spec.Host)
	}
	want.Host = ""
	if why := want.contradiction(seen.Spec); why != "" {
		return "has " + why
	}
	return ""
}

func (l *lessor) unbindLent(c *claim) operation {
	return func(done func(error)) {
		if c.port.spec.Host == "" && !c.port.writes.IsTainted() {
			done(nil)
			return
		}
		wr := write{port: c.port, class: sched.Waiter, values: c.releasing.values}
		l.retry(c.releasing, c.releasing.delayed, l.writer.bind(wr, Placement{}, nil))(func(err error) {
			if err == nil || isAny(err, ErrPortGone, ErrPortTaken) {
				done(nil)
			} else {
				done(fmt.Errorf("the lease has ended, but its port is still bound: %w", err))
			}
		})
	}
}

// handBack forgets a port that is not ours. If a write to it may still land, it
// cannot be deleted as one of ours would be, so its next lease waits instead.
func (l *lessor) handBack(p *port) {
	if l.move(p, gone); !p.writes.IsTainted() {
		return
	}
	id, until := p.ID, l.now.Add(l.cfg.CallTimeout)
	l.lentUntil[id] = until
	l.after(l.cfg.CallTimeout, func() {
		if l.lentUntil[id].Equal(until) {
			delete(l.lentUntil, id)
		}
	})
}
