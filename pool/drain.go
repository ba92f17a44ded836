package pool

import (
	"context"
	"fmt"
	"slices"
)

// Drain retires the pools that sel matches, until their next Acquire or Prewarm.
// It fails their waiters with [ErrDrained], awaits their creates, and blocks until
// their unleased ports are deleted, so that a network or group can then be deleted.
// Their leased ports are deleted on release. It may be repeated.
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
	if err := m.until(ctx, &m.deleter.progress, d.check); err != nil || !d.inDoubt {
		return err
	}
	// A create was left unanswered, and its ports are to go too.
	err := m.untilClosed(ctx, func(ctx context.Context) error {
		return m.persist(ctx, nil, func() error {
			_, err := m.sweep(ctx, false)
			return err
		})
	})
	if err != nil {
		return fmt.Errorf("looking for the ports of an unanswered create: %w", err)
	}
	return m.until(ctx, &m.deleter.progress, d.check)
}

// drain is one call to Drain. The Manager's lock guards it.
type drain struct {
	m     *Manager
	sel   Selector
	pools []*keyedPool
	// ports are those that must be gone before it returns.
	ports   map[*port]struct{}
	inDoubt bool
}

func (d *drain) retire() {
	m := d.m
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
			if port.spec == p.spec || !port.origin.isOurs() || port.state == setAside || !d.sel.Matches(*port.spec) {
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

func (d *drain) check() (done bool, err error) {
	done = true
	// A pool that was asked for again keeps the ports it orders from then on.
	d.pools = slices.DeleteFunc(d.pools, func(p *keyedPool) bool {
		for port := range p.ports[deleting].all() {
			d.ports[port] = struct{}{}
		}
		done = done && (!p.retired || p.filling.calls+p.count(unleased...) == 0)
		d.inDoubt = d.inDoubt || p.filling.doubts > 0
		return !p.retired
	})
	var refusals []error
	var cause error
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
