package pool

import (
	"context"
	"errors"
	"fmt"

	"github.com/portpool/portpool/pool/internal/gate"
)

// hold keeps a port from being cleaned, deleted or reconciled until letGo.
func (m *Manager) hold(p *port) { p.busy++ }

func (m *Manager) letGo(p *port) {
	p.busy--
	p.revision = m.tick()
	m.proceed(p)
}

// proceed starts the work that a port's state calls for, unless it is held.
func (m *Manager) proceed(p *port) {
	switch {
	case p.busy > 0:
	case p.state == cleaning:
		m.queueInspection(p)
	case p.state == deleting:
		m.queueDelete(p)
	}
}

// write runs work in the background, after the earlier writes to a leased port,
// and then gives its error to then under the lock. work's context ends with e.
// It stops retries only: cutting a call short would leave its outcome unknown.
func (m *Manager) write(p *port, e *effort, work func(context.Context) error, then func(error)) {
	earlier, mine := p.lastWrite, make(chan struct{})
	p.lastWrite = mine
	m.hold(p)
	wanted, stop := context.WithCancel(m.life.ctx)
	e.stop = stop
	m.spawn(func(context.Context) {
		defer close(mine)
		defer stop()
		if earlier != nil {
			<-earlier
		}
		err := work(wanted)
		m.locked(func() {
			if p.lastWrite == mine {
				p.lastWrite = nil
			}
			m.letGo(p)
			if !m.life.closed() {
				then(err)
			}
		})
	})
}

// update makes one attempt at a change, and records what became of it. The
// port must be held.
func (m *Manager) update(class gate.Class, p *port, change Change) error {
	var handle Handle
	var wasUnsure bool
	m.locked(func() {
		handle, wasUnsure = p.handle(), p.groupsUnsure
		p.groupsUnsure = wasUnsure || change.Filter != nil
	})
	err := m.neutron.call(m.life.ctx, class, "update", 1, func(ctx context.Context) error {
		return m.neutron.backend.Update(ctx, handle, change)
	})

	m.lock()
	defer m.unlock()
	if err != nil {
		if mayStillLand(err) {
			p.groupsLate = p.groupsLate || change.Filter != nil
		} else {
			p.groupsUnsure = wasUnsure
		}
		m.writeFailed(p, err)
		return err
	}
	if change.Name != nil {
		p.named = *change.Name != IdleName
	}
	if change.Description != nil {
		p.unmarked = false
	}
	if change.Filter != nil {
		p.setSpec(p.spec.withFilter(*change.Filter))
		p.groupsUnsure = false
	}
	return nil
}

func (m *Manager) writeFailed(p *port, err error) {
	switch {
	case errors.Is(err, ErrPortGone):
		m.bury(p)
	case mayStillLand(err):
		p.tainted = true
		m.expectLateWrite()
	}
}

// whileHeld refuses to try once the owner has given its port back.
func (m *Manager) whileHeld(c *claim, try func() error) func() error {
	return func() (err error) {
		m.locked(func() {
			switch {
			case m.claims[c.owner] != c || c.leaving != nil:
				err = fmt.Errorf("%w %q", ErrUnknownOwner, c.owner)
			case !c.hasPort():
				err = c.fault
			}
		})
		if err != nil {
			return err
		}
		return try()
	}
}

// amend runs work on an owner's port, in turn with other writes, and waits for it.
func (m *Manager) amend(ctx context.Context, owner string, work func(context.Context, *claim, *effort) error) (Lease, error) {
	if err := errors.Join(validateOwner(owner), ctx.Err()); err != nil {
		return Lease{}, err
	}
	var e effort
	var lease Lease
	err := m.running(ctx, func() error {
		c, err := m.heldBy(owner)
		if err != nil {
			return err
		}
		m.write(c.port, &e, func(ctx context.Context) error { return work(ctx, c, &e) }, func(err error) {
			lease = c.lease()
			e.finish(err)
		})
		return nil
	})
	if err == nil {
		err = m.result(ctx, &e, func() error {
			e.finish(ctx.Err())
			return e.cause
		})
	}
	if err != nil {
		return Lease{}, err
	}
	return lease.clone(), nil
}

// inBackground makes one attempt at a write that nobody waits for. If it fails,
// the next reconcile sees the difference again.
func (m *Manager) inBackground(c *claim, try func() error) {
	m.assign(&m.reconciler.repairs, func(ctx context.Context) {
		var e effort
		var done <-chan struct{}
		m.locked(func() {
			done = e.finished()
			if m.claims[c.owner] != c || !c.isHeld() || !c.hasPort() {
				e.finish(nil)
				return
			}
			m.write(c.port, &e, func(context.Context) error { return m.whileHeld(c, try)() }, func(err error) {
				if err != nil && !errors.Is(err, ErrUnknownOwner) {
					m.outbox.warn("could not write to a leased port", "owner", c.owner, "port", c.port.ID, "error", err)
				}
				e.finish(err)
			})
		})
		select {
		case <-done:
		case <-ctx.Done():
		}
	})
}

// repair writes a change in the background, and with it the lease's groups if
// Neutron may have others.
func (m *Manager) repair(c *claim, change Change) {
	m.inBackground(c, func() error {
		m.locked(func() {
			if c.port.groupsUnsure {
				change.Filter = new(c.port.spec.filter())
			}
		})
		if change == (Change{}) {
			return nil
		}
		return m.update(gate.Waiter, c.port, change)
	})
}
