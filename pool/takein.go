package pool

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// adoptionPatience is the longest cool-down that waiters sit out for adopted ports.
const adoptionPatience = 30 * time.Second

func (h Holding) portID() string { return strings.ToLower(h.PortID) }

// restoreLeases reads the record at recovery, and returns how many owners it
// gives each port.
func (s *sweep) restoreLeases(yield func()) (owners map[string]int) {
	m, holdings := s.m, s.record(yield)
	if !s.dry {
		// Both are empty until now, and growing them step by step takes longer than filling them.
		m.ports, m.claims = make(map[string]*port, len(s.listing.ports)), make(map[string]*claim, len(holdings))
	}
	s.report.Findings = slices.Grow(s.report.Findings, len(s.listing.ports))
	owners, ports := tally(holdings, yield)
	undisputed := len(owners) == len(holdings) && len(ports) == len(holdings)
	if !undisputed {
		holdings = withoutRepetitions(holdings)
		owners, ports = tally(holdings, yield)
	}
	for _, h := range holdings {
		if (undisputed || owners[h.PortID] == 1 && ports[h.Owner] == 1) && validateOwner(h.Owner) == nil {
			s.restore(h)
		} else {
			s.setAside(h)
		}
		yield()
	}
	return owners
}

// tally counts the owners of each port, and the ports of each owner.
func tally(holdings []Holding, yield func()) (owners, ports map[string]int) {
	owners, ports = make(map[string]int, len(holdings)), make(map[string]int, len(holdings))
	for _, h := range holdings {
		owners[h.PortID]++
		ports[h.Owner]++
		yield()
	}
	return owners, ports
}

func withoutRepetitions(holdings []Holding) []Holding {
	listed := map[[2]string]bool{}
	return slices.DeleteFunc(holdings, func(h Holding) bool {
		pair := [2]string{h.Owner, h.PortID}
		repeated := listed[pair]
		listed[pair] = true
		return repeated
	})
}

// record returns who holds which port.
func (s *sweep) record(yield func()) []Holding {
	holdings := make([]Holding, 0, len(s.holdings))
	for _, h := range s.holdings {
		h.PortID = h.portID()
		holdings = append(holdings, h)
		yield()
	}
	if s.m.namesAreRecord() {
		for _, seen := range s.listing.ports {
			if namesAnOwner(seen) {
				holdings = append(holdings, Holding{Owner: seen.Name, PortID: seen.Port.ID})
			}
			yield()
		}
	}
	return holdings
}

// namesAnOwner reports whether a port's name records a lease. That of a subport
// which was detached to be deleted does not.
func namesAnOwner(seen *Observation) bool {
	detached := seen.Spec.Host == "" && !seen.Port.isSubport() && isPermanent(seen.Defect)
	return seen.Name != IdleName && !detached && validateOwner(seen.Name) == nil
}

func (s *sweep) restore(h Holding) {
	m, seen := s.m, s.listing.byID[h.PortID]
	c := &claim{owner: h.Owner, granted: true}
	if seen == nil {
		c.port = &port{Port: Port{ID: h.PortID}, spec: m.outside.spec, home: m.outside, claim: c}
		if s.found(ActionReport, c.port.handle(), h.Owner, "the leased port is gone") {
			m.claims[c.owner] = c
			m.reportGone(c)
		}
		return
	}
	if s.found(ActionRestore, seen.Handle, h.Owner, "") {
		c.port = s.enter(seen, h.Borrowed, leased)
		c.port.claim, m.claims[c.owner] = c, c
		s.checkLeased(c, seen)
	}
}

func (s *sweep) setAside(h Holding) {
	m, seen := s.m, s.listing.byID[h.PortID]
	const why = "the record does not give the port exactly one owner, and that owner only this port"
	if !s.found(ActionSetAside, Handle{Port: Port{ID: h.PortID}}, h.Owner, why) {
		return
	}
	p := m.ports[h.PortID]
	if p == nil && seen != nil {
		p = s.enter(seen, h.Borrowed, setAside)
	}
	fault := fmt.Errorf("%w: port %s of %q is set aside: %s", ErrConflict, h.PortID, h.Owner, why)
	m.outbox.warn("setting a port aside", "error", fault)
	if p != nil {
		p.claimants++
		if h.Borrowed {
			p.origin = lent
		}
	}
	// An owner that cannot be released keeps the port aside until the record is mended.
	if validateOwner(h.Owner) != nil {
		return
	}
	c := m.claims[h.Owner]
	if c == nil {
		c = &claim{owner: h.Owner, granted: true, fault: fault}
		m.claims[c.owner] = c
	}
	if p != nil {
		c.disputed = append(c.disputed, p)
	}
	m.outbox.emit(Event{Kind: EventPortBroken, Owner: c.owner, PortID: h.PortID, Err: fault})
}

// enter files a port that the ledger does not know by how it looks.
func (s *sweep) enter(seen *Observation, borrowed bool, state portState) *port {
	m, from := s.m, s.originOf(seen)
	if borrowed {
		from = lent
	}
	home := m.outside
	if from.isOurs() && state != setAside && (seen.Defect == nil || errors.Is(seen.Defect, ErrNotReady) && len(seen.Port.Addresses) > 0) {
		home = m.homeFor(seen.Driver, seen.Spec)
	}
	p := m.enter(seen, home, state)
	p.origin, p.unmarked = from, s.adoptable[seen.Port.ID]
	if from == adopted {
		p.ownTags = new(slices.Clone(seen.Tags))
	}
	return p
}

// takeIn deals with a listed port that neither the ledger nor the record has.
func (s *sweep) takeIn(seen *Observation) {
	m, from := s.m, s.originOf(seen)
	unusable := seen.Spoiled != "" || seen.Defect != nil && !errors.Is(seen.Defect, ErrNotReady)
	switch {
	case from == foreign:
		s.found(ActionReport, seen.Handle, "", "it is marked with the other record mode")
	case s.mayBeOnOrder(seen):
	case s.adoptable[seen.Port.ID] && (unusable || seen.Port.Active && !seen.Port.isSubport()):
		s.found(ActionReport, seen.Handle, "", "not adopted: "+whyUnusable(seen))
	case m.namesAreRecord() && namesAnOwner(seen) && m.claims[seen.Name] == nil:
		// The listing at recovery missed it, or its name was written late.
		s.restore(Holding{Owner: seen.Name, PortID: seen.Port.ID})
	case unusable:
		if s.found(ActionDelete, seen.Handle, "", whyUnusable(seen)) {
			p := s.enter(seen, false, cleaning)
			if home := m.explainStray(seen.Spec); home != nil {
				m.file(p, home, cleaning) // so that draining that pool awaits it
			}
			m.discard(p)
		}
	case s.adoptable[seen.Port.ID] && s.found(ActionAdopt, seen.Handle, "", ""),
		!s.adoptable[seen.Port.ID] && s.found(ActionTakeIn, seen.Handle, "", ""):
		s.pool(seen)
	}
}

func whyUnusable(seen *Observation) string {
	switch {
	case seen.Spoiled != "":
		return seen.Spoiled
	case seen.Defect != nil:
		return seen.Defect.Error()
	}
	return "it is plugged, though Held does not list it"
}

// mayBeOnOrder defers a port whose create may not have answered yet.
func (s *sweep) mayBeOnOrder(seen *Observation) bool {
	port := sighting{spec: seen.Spec, first: cmp.Or(s.m.reconciler.deferred[seen.Port.ID].first, s.m.tick())}
	if !s.m.filler.mayBeOnOrder(port) {
		return false
	}
	s.deferred[seen.Port.ID] = port
	return true
}

func (s *sweep) pool(seen *Observation) {
	m := s.m
	p := s.enter(seen, false, cleaning)
	ordered := m.explainStray(seen.Spec)
	if ordered != nil && seen.Defect != nil {
		// Until Neutron has finished with it, it does not look like its pool's ports.
		m.file(p, ordered, cleaning)
	}
	p.patience = m.now.Add(m.cfg.SettleTimeout)
	switch {
	case p.home == m.outside:
		m.discard(p)
	case s.recovering && m.cfg.CoolDown > 0:
		m.rest(p, recovering)
		p.home.adopting = p.home.adopting || p.unmarked && m.cfg.CoolDown <= adoptionPatience
	default:
		_ = m.dispose(p, seen) // no order waits for this port
	}
}
