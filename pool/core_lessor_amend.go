package pool

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/portstate"
	"github.com/portpool/portpool/pool/internal/sched"
)

// repeat answers an owner that has its lease already.
func (l *lessor) repeat(c *claim, q *question) answer {
	if q.blocking && c.port != nil && c.port.isPlaceholder() && len(l.unrecovered) > 0 {
		// Its port may be that of a driver which has yet to recover.
		a := l.begin(c, q)
		l.outliveStep(a)
		a.delayed(c.fault, time.Time{})
		l.sleepUntil(&a.future, l.now.Add(secondLook/4))(func(err error) { l.askAgain(a, err) })
		return answer{pending: a}
	}
	if !c.hasPort() {
		return answer{err: c.fault}
	}
	p, req := c.port, q.req
	// A VM has several addresses, and only the driver knows which are one host.
	hostUnknown := p.driver != "" && p.isInVM() && req.Host != "" && canonicalHost(req.Host) != p.spec.Host
	if pool := l.aliases[q.asked]; pool != nil && hostUnknown {
		req.Host, hostUnknown = pool.key.host, false
	} else if hostUnknown {
		req.Host = ""
	}
	// A caller that names no host binds the port itself, and can mend a failed binding.
	if c.fault != nil && (q.req.Host != "" || !errors.Is(c.fault, ErrBinding)) {
		return answer{err: c.fault}
	}
	if why := req.contradictionOf(p.handle()); why != "" && req.Host != "" && canonicalHost(req.Host) != p.spec.Host && l.isUnsettled(c) {
		a := l.begin(c, q)
		l.outliveStep(a)
		l.writer.enqueue(p, l.readAgain(c, &a.future), func(err error) { l.askAgain(a, err) })
		return answer{pending: a}
	} else if why != "" {
		return answer{err: c.conflict(why)}
	}
	filter, known := l.filterFor(&q.req, q.asked, p)
	c.regrouped = c.regrouped || known && !req.filter().isDefault() && p.hasGroups(filter)
	mayBeWithdrawn := c.namedAt != 0 && l.namesInDoubt
	if known && !hostUnknown && !req.Verify && !mayBeWithdrawn && p.hasGroups(filter) && c.hasAttributes(req.Attributes) && c.contradictedUntil().IsZero() {
		return answer{lease: c.lease()}
	}

	a := l.begin(c, q)
	l.outliveStep(a)
	work := operation(nothing)
	if mayBeWithdrawn {
		work = l.sleepUntil(&a.future, time.Unix(0, c.namedAt).Add(time.Second)).then(l.persist(a, l.confirmName(a)))
	}
	if req.Verify {
		work = work.then(l.persist(a, l.verifyLease(a)))
	}
	if !known || hostUnknown {
		work = work.then(l.resolveRepeated(a, hostUnknown, func(spec Spec) {
			if !known {
				filter = spec.filter()
			}
		}))
	}
	wr := l.writeFor(c, &a.future)
	work = work.then(l.persist(a, func(done func(error)) { l.amendment(c, wr, Change{}, filter, a.req.Attributes)(done) }))
	l.writeForGood(c, &a.future, work, func(err error) { l.conclude(a, err) })
	return answer{pending: a}
}

// isUnsettled reports a lease that an earlier Manager may have moved unseen, and that was not read again for that.
func (l *lessor) isUnsettled(c *claim) bool { return l.mayBeOutdated(c) && !c.reread }

// readAgain waits until reads must show where an earlier Manager left a lease's port, and looks.
func (l *lessor) readAgain(c *claim, f *future) operation {
	var seen *Observation
	return l.sleepUntil(f, l.leasesSettle()).then(l.retry(f, f.delayed, l.find(c.port.handle(), f.values, &seen))).then(func(done func(error)) {
		// The listing that ends the doubt passes over a port that is pinned, as this one is.
		switch c.reread = true; {
		case seen == nil || !c.hasPort() || c.port.writes.Differs(portstate.Host) || c.port.writes.MayChange(portstate.Host):
		case seen.Defect == nil:
			l.catchUp(c, seen)
		case !errors.Is(seen.Defect, ErrNotReady) && (c.fault == nil || c.untold):
			// That Manager died amid a move. Only the owner may know all of how the port was before.
			l.catchUpOnGroups(c, seen)
			l.setFault(c, fmt.Errorf("port %s of %q: %w", c.port.ID, c.owner, seen.Defect))
			c.untold = false
			l.reportBroken(c, c.fault)
		}
		done(l.checkHeld(c))
	})
}

func (l *lessor) askAgain(a *pendingAcquire, err error) {
	if err != nil {
		l.conclude(a, err)
	} else if !a.done {
		l.end(a, errAskAgain)
	}
}

// verifyLease fails unless Neutron shows an owner's port in working order, or only lacking what Attach wrote.
func (l *lessor) verifyLease(a *pendingAcquire) operation {
	var seen *Observation
	p := a.claim.port
	return l.find(p.handle(), a.values, &seen).then(func(done func(error)) {
		switch {
		case seen == nil:
			done(l.missLease(a.claim))
		case l.mayLag(p, l.now) && (seen.Detached || l.isBadNews(a.claim, seen)):
			done(fmt.Errorf("port %s is not shown as it was just placed", p.ID))
		case seen.Defect != nil:
			done(seen.Defect)
		case cutOff(a.claim.watchedFor(p.handle()), seen) != "":
			done(fmt.Errorf("%w: port %s of %q %s", ErrConflict, p.ID, a.claim.owner, cutOff(p.handle(), seen)))
		case seen.Detached:
			l.reconcileBy(l.now) // the VM's other ports may have lost theirs too
			l.writer.update(l.writeFor(a.claim, &a.future), Change{Reattach: true})(done)
		default:
			done(nil)
		}
	})
}

// missLease has the guard decide whether a leased port is gone. The next attempt has the verdict.
func (l *lessor) missLease(c *claim) error {
	l.markMissing(c.port)
	return cmp.Or(l.checkHeld(c), fmt.Errorf("port %s is not shown by Neutron", c.port.ID))
}

// confirmName ends a restored lease if its name came from an acquire that the Manager before did not finish.
func (l *lessor) confirmName(a *pendingAcquire) operation {
	var seen *Observation
	c := a.claim
	return l.find(c.port.handle(), a.values, &seen).then(func(done func(error)) {
		switch {
		case a.done:
			done(errAbandoned)
		case seen == nil && c.port.state != gone:
			done(l.missLease(c))
		case seen == nil || seen.Name != c.owner:
			c.ending = byRecord
			l.end(a, errAskAgain)
			l.dismiss(c, nil)
			done(errAbandoned)
		case (seen.Defect != nil || seen.Detached) && c.fault == nil && l.predecessorMayWrite():
			done(fmt.Errorf("an earlier Manager may have begun to delete port %s", c.port.ID))
		case isPermanent(seen.Defect) && c.fault == nil && a.req.Host != "":
			done(seen.Defect)
		default:
			c.namedAt = 0
			done(nil)
		}
	})
}

// filterFor returns the groups that a request means for a port, unless only Neutron knows them.
func (l *lessor) filterFor(req *Request, asked Key, p *port) (filter Filter, known bool) {
	switch {
	case !req.filter().isDefault():
		return Filter{Security: req.Security, SecurityGroupIDs: lowerSet(req.SecurityGroupIDs)}, true
	case !p.origin.isOurs() || req.PortID != "":
		return p.spec.filter(), true
	}
	if asked.fixed = ""; l.aliases[asked] != nil {
		return l.aliases[asked].spec.filter(), true
	}
	return Filter{}, false
}

func (l *lessor) resolveRepeated(a *pendingAcquire, checkHost bool, use func(Spec)) operation {
	host, asked := a.claim.port.spec.Host, a.asked
	asked.fixed = ""
	return func(done func(error)) {
		var target Target
		l.persist(a, l.resolveFor(&a.future, a.req.Spec, &target))(func(err error) {
			if err == nil {
				l.poolFor(asked, target)
				use(target.Spec)
			}
			if checkHost && err == nil && target.Spec.Host != host && l.isUnsettled(a.claim) {
				l.readAgain(a.claim, &a.future)(func(err error) {
					l.askAgain(a, err)
					done(errAbandoned)
				})
				return
			}
			if checkHost && (isPermanent(err) || err == nil && target.Spec.Host != host) {
				err = a.claim.conflict(fmt.Sprintf("host %q, not %q", host, a.req.Host))
			}
			done(err)
		})
	}
}

// writeFor describes a write that a caller waits for, and that is off once the
// caller or the lease has gone.
func (l *lessor) writeFor(c *claim, f *future) write {
	return write{port: c.port, class: sched.Interactive, values: f.values, check: func() error {
		if err := f.checkWanted(); err != nil || !c.granted {
			return err
		}
		return l.checkHeld(c)
	}}
}

// amendment makes one attempt at a change, and adds the groups and attributes
// that the port may lack. Nil attributes are left as they are.
func (l *lessor) amendment(c *claim, wr write, change Change, filter Filter, attributes *Attributes) operation {
	return func(done func(error)) {
		p, change, before := wr.port, change, c.attributes
		if !c.hasAttributes(attributes) && !attributes.isEmpty() && l.now.Before(l.writer.lateTags[p]) {
			done(errEarlierWrite)
			return
		}
		if c.regrouped = true; !p.hasGroups(filter) {
			change.Filter = new(filter)
		}
		if !c.hasAttributes(attributes) {
			change.Attributes, change.Previous, c.attributes = attributes, before, nil
			if before == nil || !slices.Equal(before.Tags, attributes.Tags) {
				change.Tags = new(append([]string{}, sortedSet(slices.Concat(l.tagsOf(p), attributes.Tags))...))
			}
			if attributes.Name != "" || before != nil && before.Name != "" {
				change.Name = new(cmp.Or(attributes.Name, l.nameOf(c)))
			}
		}
		if change == (Change{}) {
			done(wr.check())
			return
		}
		l.writer.update(wr, change)(func(err error) {
			if err == nil && change.Attributes != nil {
				c.attributes = attributes
			} else if isPermanent(err) && !p.writes.IsTainted() {
				c.attributes = before
			}
			done(err)
		})
	}
}

// amend runs work on an owner's port, after the earlier writes to it.
func (l *lessor) amend(owner string, values contextValues, work func(*claim, *future) operation) *result[Lease] {
	r := &result[Lease]{future: future{values: values}}
	l.onceKnown(&r.future, []string{owner}, func() {
		c, err := l.heldBy(owner)
		if err != nil {
			l.finish(&r.future, err)
			return
		}
		c.namedAt = 0 // an owner that changes its lease was given it
		l.writeForGood(c, &r.future, work(c, &r.future), func(err error) {
			if !r.done {
				r.value = c.lease()
				l.finish(&r.future, err)
			}
		})
	})
	return r
}

func (l *lessor) setGroups(owner string, filter Filter, values contextValues) *result[Lease] {
	return l.amend(owner, values, func(c *claim, f *future) operation {
		if l.isUnsettled(c) {
			c.port.writes.Set(portstate.Groups, true) // a lagging read may have shown the very groups that are asked for
		}
		return l.retry(f, f.delayed, l.amendment(c, l.writeFor(c, f), Change{}, filter, nil))
	})
}

func (l *lessor) bind(owner string, to Placement, values contextValues) *result[Lease] {
	return l.amend(owner, values, func(c *claim, f *future) operation {
		place := l.place(c, to, f, func(try operation) operation { return l.retry(f, f.delayed, try) })
		if c.port.spec.Host != "" && l.isUnsettled(c) {
			return l.readAgain(c, f).then(place) // a refusal must put it back where it really was
		}
		return place
	})
}

// place binds an owner's port, and puts it back if Neutron accepts the host but cannot bind to it.
func (l *lessor) place(c *claim, to Placement, f *future, persist func(operation) operation) operation {
	return func(done func(error)) {
		wr, was := l.writeFor(c, f), c.port.handle()
		var defect error
		persist(l.writer.bind(wr, to, &defect))(func(err error) {
			if err != nil || defect == nil {
				done(err)
				return
			}
			if errors.Is(defect, ErrNotReady) {
				defect = fmt.Errorf("%w %q: Neutron left the port unbound", ErrBinding, to.Host)
			}
			undo := operation(nothing)
			if was.Spec.Host != to.Host || !bytes.Equal(was.Port.Profile, c.port.Profile) {
				// It goes on if the caller leaves, for as long as the lease lasts.
				wr.check = func() error {
					if !c.granted {
						return nil
					}
					return l.checkHeld(c)
				}
				undo = l.retry(&future{}, f.delayed, l.writer.restore(wr, was))
			}
			undo(func(err error) { done(withCause(defect, err)) })
		})
	}
}
