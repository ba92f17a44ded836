package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/portpool/portpool/pool/internal/gate"
)

// Release ends an owner's lease, or gives up its turn. Call it only once the
// port is unplugged and, with [Config.Held], forgotten by the store. It may be
// repeated, and releasing an unknown owner succeeds.
//
// It waits for recovery. With Held it then makes no request, except to unbind a
// lent port; otherwise it blocks until Neutron no longer names the owner. If ctx
// ends first, the release still finishes in the background. Other errors are
// [ErrInvalid], [ErrClosed], and Neutron's refusal to unbind or delete the port,
// after which the lease has ended all the same.
func (m *Manager) Release(ctx context.Context, owner string) error {
	if err := validateOwner(owner); err != nil {
		return err
	}
	waitErr := m.awaitRecovery(ctx)
	var leaving *effort
	var err error
	m.locked(func() {
		switch {
		case m.life.closed():
			err = withCause(ErrClosed, m.life.recoveryErr)
		case !m.life.isReady():
			m.life.earlyReleases[owner], err = struct{}{}, waitErr
		default:
			leaving = m.releaseOwner(owner)
		}
	})
	if leaving == nil {
		return err
	}
	return m.awaitLeaving(ctx, leaving)
}

// releaseOwner returns the release under way, or nil if it has ended.
func (m *Manager) releaseOwner(owner string) *effort {
	delete(m.refusals, owner)
	c := m.claims[owner]
	if c == nil {
		return nil
	}
	m.release(c)
	return c.leaving
}

func (m *Manager) awaitLeaving(ctx context.Context, leaving *effort) error {
	return m.result(ctx, leaving, func() error { return leaving.cause })
}

// Prune releases the owners that live does not list, and returns them sorted.
// It spares those that asked for a port after Prune was called, so live may be
// slow; it must not answer from a stale cache. If live fails, nothing is released.
// It blocks as [Manager.Release] does, and its error joins those of the releases.
func (m *Manager) Prune(ctx context.Context, live func(context.Context) ([]string, error)) ([]string, error) {
	if live == nil {
		return nil, invalid("call", []error{errors.New("the list of live owners is nil")})
	}
	var began uint64
	if err := m.running(ctx, func() error { began = m.tick(); return nil }); err != nil {
		return nil, err
	}
	owners, err := live(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing the live owners: %w", err)
	}
	alive := make(map[string]bool, len(owners))
	for _, owner := range owners {
		alive[owner] = true
	}

	var released []string
	var leaving []*effort
	errs := []error{m.running(ctx, func() error {
		yield := m.yielder()
		for _, c := range m.claims {
			if !alive[c.owner] && c.asked < began && c.leaving == nil {
				released = append(released, c.owner)
				if m.release(c); c.leaving != nil {
					leaving = append(leaving, c.leaving)
				}
			}
			yield()
		}
		return nil
	})}
	for _, e := range leaving {
		if errs = append(errs, m.awaitLeaving(ctx, e)); ctx.Err() != nil {
			break
		}
	}
	slices.Sort(released)
	return released, joinErrors(errs)
}

// release ends a claim at once, or sets c.leaving if that takes a call.
func (m *Manager) release(c *claim) {
	if c.leaving != nil {
		return
	}
	if t := c.turn; t != nil {
		m.endTurn(t, fmt.Errorf("%w %q: it was released while it waited", ErrUnknownOwner, c.owner))
	}
	m.watcher.changed.raise()
	if m.namesAreRecord() && !c.disputeIsOver() {
		// Neutron names the owner until they are gone; the last to go dismisses it.
		c.leaving = &effort{}
		for _, p := range c.disputed {
			p.claim = c
			m.discard(p)
		}
		return
	}
	p := c.port
	if !c.hasPort() || !m.isRecordedInNeutron(p) {
		m.dismiss(c, nil)
		return
	}

	// The owner stays known until Neutron agrees, so that it cannot have two ports there.
	c.leaving = &effort{}
	if p.origin == lent {
		m.write(p, c.leaving, func(ctx context.Context) error { return m.unbindLent(ctx, c) }, func(err error) { m.dismiss(c, err) })
		return
	}
	m.write(p, c.leaving, func(ctx context.Context) error { return m.unname(ctx, c) }, func(err error) {
		if err == nil || p.state == gone {
			m.dismiss(c, nil)
		} else {
			m.discard(p) // which dismisses the claim in the end
		}
	})
}

// isRecordedInNeutron reports whether a port shows its owner there, or is about to.
func (m *Manager) isRecordedInNeutron(p *port) bool {
	unsure := p.busy > 0 || p.tainted
	if p.origin == lent {
		return unsure || p.spec.Host != ""
	}
	return m.namesAreRecord() && (unsure || p.named || p.claim.granted)
}

func (p *port) isReusable() bool { return !p.tainted && !p.doomed && p.home.keepsPorts() }

var errNotReusable = fmt.Errorf("%w: the port cannot be reused", ErrConflict)

func (m *Manager) unname(ctx context.Context, c *claim) error {
	return m.persist(ctx, c.leaving.delayed, func() error {
		var reusable bool
		m.locked(func() { reusable = c.port.isReusable() })
		if !reusable {
			return errNotReusable
		}
		return m.update(gate.Caller, c.port, Change{Name: new(IdleName)})
	})
}

// dismiss forgets an owner, and takes its port back.
func (m *Manager) dismiss(c *claim, err error) {
	if m.claims[c.owner] != c {
		return
	}
	delete(m.claims, c.owner)
	if c.leaving != nil {
		c.leaving.finish(err)
	}
	event := Event{Kind: EventReleased, Owner: c.owner}
	if p := c.port; p != nil {
		p.claim, event.PortID = nil, p.ID
		if p.state == leased {
			m.takeBack(p, c.granted)
		}
	}
	for _, p := range c.disputed {
		// Any of its claimants may have used it, so it is not worth trusting.
		if p.claimants--; p.claimants == 0 && p.state == setAside {
			m.takeBack(p, true)
		}
	}
	if c.granted {
		m.outbox.emit(event)
	}
}

func (m *Manager) takeBack(p *port, used bool) {
	p.home.lastUsed, p.Active = m.now, p.Active && p.isSubport()
	switch {
	case !p.origin.isOurs():
		m.handBack(p)
	case !p.isReusable():
		m.discard(p)
	case used:
		m.rest(p, cooling)
	default:
		m.reinspect(p)
	}
}
