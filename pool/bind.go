package pool

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/portpool/portpool/pool/internal/gate"
)

// maxProfile is the size of Neutron's column for binding:profile.
const maxProfile = 4095

// Bind places an owner's port on a host, moves it to another, or with an empty
// Host unplaces it. It blocks until Neutron has answered, and may be repeated.
// The port keeps its id. On a routed network it gets an address of the host's
// segment, and gives that back when unplaced; a lent port keeps those it has.
//
// A full segment is [ErrNoAddresses], and a host that cannot reach the network
// [ErrBinding]. Both come at once, and leave the port where it was. A subport is
// [ErrUnsupported]. Passing faults are retried until ctx ends.
func (m *Manager) Bind(ctx context.Context, owner string, to Placement) (Lease, error) {
	if err := to.validate(); err != nil {
		return Lease{}, err
	}
	to.Profile = bytes.Clone(to.Profile)
	return m.amend(ctx, owner, func(ctx context.Context, c *claim, e *effort) error {
		return m.place(ctx, c, to, e.delayed)
	})
}

func (p Placement) validate() error {
	faults := []error{checkOptionalID("Host", p.Host)}
	var object map[string]json.RawMessage
	switch {
	case len(p.Profile) == 0:
	case len(p.Profile) > maxProfile:
		faults = append(faults, fmt.Errorf("field Profile has %d bytes; the limit is %d", len(p.Profile), maxProfile))
	case json.Unmarshal(p.Profile, &object) != nil:
		faults = append(faults, errors.New("field Profile is not a JSON object"))
	}
	return invalid("placement", faults)
}

// place binds an owner's port, which must be held, and puts it back if Neutron
// accepts the host but cannot bind to it.
func (m *Manager) place(ctx context.Context, c *claim, to Placement, delayed func(error, time.Time)) error {
	p := c.port
	var from Placement
	m.locked(func() { from.Host = p.spec.Host })
	var defect error
	err := m.persist(ctx, delayed, m.whileHeld(c, func() (err error) {
		defect, err = m.rebind(gate.Caller, p, to)
		return err
	}))
	if err != nil || defect == nil {
		return err
	}
	if from.Host != to.Host {
		err = m.persist(ctx, delayed, func() error {
			_, err := m.rebind(gate.Caller, p, from)
			return err
		})
	}
	if errors.Is(defect, ErrNotReady) {
		defect = fmt.Errorf("%w %q: Neutron left the port unbound", ErrBinding, to.Host)
	}
	return withCause(defect, err)
}

// rebind makes one attempt at a placement, and records what became of it. The
// port must be held.
func (m *Manager) rebind(class gate.Class, p *port, to Placement) (defect, err error) {
	var handle Handle
	m.locked(func() { handle = p.handle() })
	binder, ok := m.neutron.backend.(Binder)
	if !ok || handle.Port.isSubport() {
		return nil, fmt.Errorf("%w: the %s driver cannot bind port %s", ErrUnsupported, handle.Driver, handle.Port.ID)
	}
	if err := p.checkWritable(); err != nil {
		return nil, err
	}
	var seen Observation
	err = m.neutron.call(m.life.ctx, class, "bind", 1, func(ctx context.Context) (err error) {
		seen, err = binder.Bind(ctx, handle, Move{Placement: to, KeepAddresses: !p.origin.isOurs()})
		return err
	})

	m.lock()
	defer m.unlock()
	if err != nil {
		p.hostUnsure = p.hostUnsure || mayStillLand(err)
		m.writeFailed(p, err)
		return nil, err
	}
	// ACTIVE on the old host says nothing of the new one.
	seen.Port.Active = handle.Port.Active && seen.Spec.Host == handle.Spec.Host
	m.observeLeased(p, &seen)
	if c := p.claim; c != nil && p.state == leased {
		m.setFault(c, seen.Defect)
		// A port from an unplaced pool returns there. Any other stays on its new host.
		if seen.Defect == nil && p.origin.isOurs() && p.home.key.host != "" && seen.Spec.Host != "" && seen.Spec.Host != p.home.key.host {
			m.file(p, m.homeFor(p.driver, seen.Spec.withFilter(p.home.spec.filter())), leased)
		}
	}
	return seen.Defect, nil
}

// observeLeased is observe for a port whose groups the ledger decides.
func (m *Manager) observeLeased(p *port, seen *Observation) {
	wanted := p.spec.filter()
	m.observe(p, seen)
	if p.keepsOurGroups() && !wanted.equal(seen.Spec.filter()) {
		p.setSpec(seen.Spec.withFilter(wanted))
		p.groupsUnsure = true
	}
}

// setFault records why a lease's port cannot be used, or that it can again.
func (m *Manager) setFault(c *claim, defect error) {
	if errors.Is(defect, ErrNotReady) {
		return
	}
	c.fault = defect
	m.watcher.changed.raise()
}
