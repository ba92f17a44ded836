package pool

import (
	"errors"
	"fmt"
	"strings"

	"github.com/portpool/portpool/pool/internal/gate"
)

// compare runs under the lock, which it gives up now and then. The listing is
// older than the ledger, so it leaves alone whatever has changed since that began.
func (s *sweep) compare() {
	m, yield := s.m, s.m.yielder()
	var recorded map[string]int
	if s.recovering {
		recorded = s.restoreLeases(yield)
	}
	for _, seen := range s.listing.ports {
		id := seen.Port.ID
		_, buried := m.buried[id]
		switch p := m.ports[id]; {
		case buried, p == nil && recorded[id] > 0:
		case p == nil:
			s.takeIn(seen)
		case !p.changedSince(s.began):
			s.check(p, seen)
		}
		yield()
	}
	for _, id := range s.vanished {
		p := m.ports[id]
		switch {
		case p == nil:
		case p.claim != nil && s.found(ActionReport, p.handle(), p.claim.owner, "the leased port is gone"),
			p.claim == nil && s.found(ActionForget, p.handle(), "", "the port is gone"):
			m.bury(p)
		}
		yield()
	}
}

func (s *sweep) check(p *port, seen *Observation) {
	switch p.state {
	case leased:
		if p.claim.isHeld() {
			s.checkLeased(p.claim, seen)
		}
	case idle:
		s.checkIdle(p, seen)
	case deleting:
		// An attach that landed late may have put it on a trunk.
		if !s.dry && seen.Port.isSubport() {
			s.m.observe(p, seen)
		}
	default: // it will be inspected anyway
	}
}

func (s *sweep) checkIdle(p *port, seen *Observation) {
	ruling := s.m.cfg.judge(p, seen)
	action := ActionRepair
	switch {
	case ruling.verdict == unfit:
		action = ActionDelete
	case ruling.verdict == notOurs:
		action = ActionForget
	case ruling.verdict == fit && seen.Port.isSubport() && !seen.Port.Active:
		ruling.why = "the subport is DOWN"
	case ruling.verdict == fit:
		if !s.dry {
			s.m.observe(p, seen)
			p.Active = p.isSubport()
		}
		return
	}
	if s.found(action, seen.Handle, "", ruling.why) {
		// Read once more: pages of one listing can be seconds apart.
		s.m.reinspect(p)
	}
}

func (s *sweep) checkLeased(c *claim, seen *Observation) {
	m, p := s.m, c.port
	switch {
	case errors.Is(seen.Defect, ErrNotReady):
		return
	case p.hostUnsure && seen.Spec.Host != p.spec.Host:
		if s.found(ActionRepair, seen.Handle, c.owner, "a binding landed late") {
			m.inBackground(c, func() error { return m.bindBack(c) })
		}
		return
	case seen.Defect != nil:
		if s.found(ActionReport, seen.Handle, c.owner, seen.Defect.Error()) && c.fault == nil {
			m.reportBroken(c, seen.Defect)
		}
	}

	change, differs := s.drift(c, seen)
	if len(differs) > 0 {
		s.found(ActionRepair, seen.Handle, c.owner, "it differs in "+strings.Join(differs, ", "))
	}
	if s.dry {
		return
	}
	if seen.Defect == nil {
		// Someone may bind an unplaced port, as Nova does, and that gives it an address.
		p.doomed = p.doomed || p.home.key.host != "" && !seen.Port.hasAddressesOf(p.Port)
		wasActive := p.Active
		m.observeLeased(p, seen)
		c.fault, p.Active = nil, wasActive
		m.setActive(p, seen.Port.Active)
	}
	if len(differs) > 0 {
		p.groupsUnsure = p.groupsUnsure || !seen.Spec.filter().equal(p.spec.filter())
		m.repair(c, change)
	}
}

// drift lists what differs on a leased port from what the Manager wrote to it.
// The rest is its owner's business until the release.
func (s *sweep) drift(c *claim, seen *Observation) (change Change, differs []string) {
	m, p := s.m, c.port
	if p.keepsOurGroups() && !seen.Spec.filter().equal(p.spec.filter()) {
		differs = append(differs, "security")
	}
	// An adopted port stays as Kuryr left it, so that Kuryr could return.
	if p.unmarked || !p.origin.isOurs() {
		return change, differs
	}
	if (m.namesAreRecord() || m.cfg.NamePorts) && seen.Name != c.owner {
		change.Name, differs = &c.owner, append(differs, "name")
	}
	if mark, ok := s.marks[seen.Description]; !ok || mark.ID != m.cfg.ID || s.isOtherMode(mark) {
		change.Description, differs = new(m.cfg.markFor(p.driver, p.origin)), append(differs, "description")
	}
	return change, differs
}

func (m *Manager) bindBack(c *claim) error {
	var to Placement
	m.locked(func() { to.Host = c.port.spec.Host })
	_, err := m.rebind(gate.Waiter, c.port, to)
	if isPermanent(err) && !errors.Is(err, ErrPortGone) {
		// Its old segment may have filled up. The lease then has to follow the port.
		m.locked(func() {
			c.port.hostUnsure = false
			m.reconcileBy(m.now)
			m.outbox.emit(Event{Kind: EventPortBroken, Owner: c.owner, PortID: c.port.ID, Err: err})
		})
	}
	return err
}

func (m *Manager) reportBroken(c *claim, defect error) {
	m.setFault(c, fmt.Errorf("port %s of %q: %w", c.port.ID, c.owner, defect))
	m.outbox.warn("a leased port is broken", "error", c.fault)
	m.outbox.emit(Event{Kind: EventPortBroken, Owner: c.owner, PortID: c.port.ID, Err: c.fault})
}
