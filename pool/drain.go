package pool

import (
	"context"
	"slices"
	"time"
)

// lateCreateGrace is how long a Drain gives an unanswered create to show its
// ports. Neutron shows none of a bulk's until it has stored them all.
const lateCreateGrace = 5 * time.Second

// Drain retires the pools that sel matches, until their next Acquire or Prewarm.
// It fails their waiters with [ErrDrained], awaits their creates, and blocks until
// their unleased ports are deleted, so that a network or group can then be deleted.
// Their leased ports are deleted on release. It may be repeated.
//
// The ports of a create that got no answer are awaited for 5 seconds; any that
// come later are deleted in the background.
//
// If Neutron refuses deletes, the error names each. Passing faults are retried
// until ctx ends, and the deleting goes on after that.
func (m *Manager) Drain(ctx context.Context, sel Selector) error {
	if err := sel.validate(); err != nil {
		return err
	}
	d := &drain{m: m, sel: sel.canonical(), ports: map[*port]struct{}{}}
	if err := m.running(ctx, func() error { d.retire(); return nil }); err != nil {
		return err
	}
	return m.until(ctx, &m.deleter.progress, d.check)
}

// drain is one call to Drain. The Manager's lock guards it.
type drain struct {
	m     *Manager
	sel   Selector
	pools []*keyedPool
	// ports are those that must be gone before it returns.
	ports map[*port]struct{}
	began time.Time
}

func (d *drain) retire() {
	m := d.m
	d.began = m.now
	for asked, p := range m.aliases {
		// The caller may know a VM by another of its addresses than the driver does.
		if asked.host != p.key.host && canonicalHost(asked.host) == d.sel.Host {
			d.sel.Host = p.key.host
		}
	}
	for p := range m.allHomes {
		if p != m.outside && d.sel.matchesSource(*p.spec, p.subnets()) {
			d.retirePool(p)
		} else {
			d.doomStrangers(p)
		}
	}
	for t := range m.turns {
		switch {
		case t.claim.granted || t.req.PortID != "":
		case t.pool == nil && !d.sel.Matches(t.req.Spec):
			t.drains = append(t.drains, d.sel)
		case t.pool == nil || t.pool.retired:
			if p := t.claim.port; p != nil {
				p.doomed, d.ports[p] = true, struct{}{}
			}
			m.refuse(t, ErrDrained)
		}
	}
}

func (d *drain) retirePool(p *keyedPool) {
	d.pools = append(d.pools, p)
	p.retired, p.inDemand = true, false
	for _, want := range p.prewarms {
		want.finish(ErrDrained)
	}
	for port := range p.ports[deleting].all() {
		d.m.hastenDelete(port)
	}
	for port := range p.ports[leased].all() {
		if port.claim.leaving != nil {
			port.doomed, d.ports[port] = true, struct{}{}
		}
	}
	d.m.touch(p)
}

// doomStrangers covers the ports that match although their pool does not,
// because an owner gave them other groups or another host.
func (d *drain) doomStrangers(p *keyedPool) {
	for state := range p.ports {
		for port := range p.ports[state].all() {
			if !port.origin.isOurs() || port.state == setAside || !d.isStranger(port) {
				continue
			}
			port.doomed = true
			if port.state != leased {
				d.m.discard(port)
				d.m.hastenDelete(port)
			}
			if port.state != leased || port.claim.leaving != nil {
				d.ports[port] = struct{}{}
			}
		}
	}
}

func (d *drain) isStranger(p *port) bool {
	sel := d.sel
	if p.groupsUnsure && (p.state != leased || p.claim.leaving != nil) {
		// A write under way may give it the group.
		sel.SecurityGroupID, sel.All = "", true
	} else if p.spec == p.home.spec {
		return false
	}
	return sel.Matches(*p.spec)
}

// isQuiet reports that no more ports of a retired pool can turn up for deletion.
func (d *drain) isQuiet(p *keyedPool) bool {
	quiet := p.filling.calls+p.count(unleased...) == 0
	for port := range p.ports[leased].all() {
		// One that a sibling pool's waiter is taking over still has this pool's groups.
		quiet = quiet && port.claim.granted
	}
	for _, doubt := range d.m.filler.doubts {
		due := doubt.since.Add(lateCreateGrace)
		if due.Before(d.began) {
			due = d.began
		}
		if doubt.pool == p && d.m.reconciler.began.Before(due) {
			d.m.reconcileBy(due)
			quiet = false
		}
	}
	return quiet
}

func (d *drain) check() (done bool, err error) {
	done = true
	// A pool that was asked for again keeps the ports it orders from then on.
	d.pools = slices.DeleteFunc(d.pools, func(p *keyedPool) bool {
		for port := range p.ports[deleting].all() {
			d.ports[port] = struct{}{}
		}
		done = (!p.retired || d.isQuiet(p)) && done
		return !p.retired
	})
	var refusals []error
	cause := d.m.reconciler.lastErr
	for port := range d.ports {
		switch err := d.m.deleter.lastErr(port); {
		case port.state == gone:
			delete(d.ports, port)
		case isPermanent(err):
			refusals = append(refusals, err)
		default:
			done = false
			if err != nil {
				cause = err
			}
		}
	}
	if done {
		return true, joinErrors(refusals)
	}
	return false, cause
}
