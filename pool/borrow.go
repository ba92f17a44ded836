package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/portpool/portpool/pool/internal/gate"
)

// borrow serves a turn with the caller's own port.
func (m *Manager) borrow(t *turn) {
	id := t.req.PortID
	if known := m.ports[id]; known != nil {
		why := "belongs to a pool"
		if known.claim != nil {
			why = fmt.Sprintf("is held by %q", known.claim.owner)
		}
		m.refuse(t, fmt.Errorf("%w: port %s %s", ErrConflict, id, why))
		return
	}
	m.outliveCall(t)
	// Entered before it is read, so that nobody else can ask for it meanwhile.
	p := m.enter(&Observation{Handle: Handle{Port: Port{ID: id}}}, m.outside, leased)
	p.origin, p.claim, t.claim.port = lent, t.claim, p
	settled := m.unsettledLent[id]
	m.write(p, &t.effort, func(ctx context.Context) error {
		if time.Now().Before(settled) && !sleep(ctx, time.Until(settled), nil) {
			return ctx.Err()
		}
		return m.prepareLent(ctx, t, p)
	}, func(err error) { m.conclude(t, err) })
}

// handBack forgets a port that is not ours. It cannot be deleted if it is
// tainted, so its next lease waits instead, or a late unbind could hit that.
func (m *Manager) handBack(p *port) {
	m.move(p, gone)
	if !p.tainted {
		return
	}
	id, settled := p.ID, m.now.Add(m.cfg.CallTimeout)
	m.unsettledLent[id] = settled
	m.after(m.cfg.CallTimeout, func() {
		if m.unsettledLent[id].Equal(settled) {
			delete(m.unsettledLent, id)
		}
	})
}

func (m *Manager) prepareLent(ctx context.Context, t *turn, p *port) error {
	var seen *Observation
	err := m.persist(ctx, m.delayer(t), func() (err error) {
		seen, err = m.neutron.find(ctx, t.req.PortID)
		return err
	})
	if err != nil {
		return err
	}
	if why := whyNotLendable(seen, t.req.Spec); why != "" {
		return fmt.Errorf("%w: port %s %s", ErrConflict, t.req.PortID, why)
	}
	var filter Filter
	m.locked(func() {
		p.driver = seen.Driver
		m.observe(p, seen)
		filter, _ = m.filterFor(t.req, t.asked, p)
	})
	// The binding first: unlike a change of groups, a release undoes it.
	if t.req.Host != "" {
		if err := m.place(ctx, t.claim, Placement{Host: t.req.Host}, m.delayer(t)); err != nil {
			return err
		}
	}
	return m.persist(ctx, m.delayer(t), func() error { return m.regroup(p, filter) })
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

func (m *Manager) unbindLent(ctx context.Context, c *claim) error {
	var bound bool
	m.locked(func() { bound = c.port.spec.Host != "" || c.port.tainted })
	if !bound {
		return nil
	}
	err := m.persist(ctx, c.leaving.delayed, func() error {
		_, err := m.rebind(gate.Caller, c.port, Placement{})
		return err
	})
	if err != nil && !errors.Is(err, ErrPortGone) {
		return fmt.Errorf("the lease has ended, but its port is still bound: %w", err)
	}
	return nil
}
