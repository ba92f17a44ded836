package pool

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/gate"
)

// sweep is one comparison of the ledger with Neutron. It first gathers, without
// the lock and without changing anything, and compares only if all of that worked.
type sweep struct {
	m               *Manager
	dry, recovering bool
	began           uint64
	beganAt         time.Time
	known           int

	listing listing
	// marks has the descriptions in the listing that are marks.
	marks map[string]Mark
	// vanished are known ports that Neutron, asked by id, does not have.
	vanished  []string
	holdings  []Holding
	adoptable map[string]bool

	deferred map[string]sighting
	report   Report
}

func (s *sweep) list(ctx context.Context, query Query) (listing, error) {
	return s.m.neutron.list(ctx, gate.Waiter, query, s.known/100+s.m.reconciler.slowness)
}

func (s *sweep) gather(ctx context.Context) (err error) {
	cfg := s.m.cfg
	if s.listing, err = s.list(ctx, Query{MarkID: cfg.ID}); err != nil {
		return fmt.Errorf("listing the ports of %q: %w", cfg.ID, err)
	}
	if s.recovering && cfg.Held != nil {
		if s.holdings, err = cfg.Held(ctx); err != nil {
			return fmt.Errorf("reading who holds which port: %w", err)
		}
		for _, h := range s.holdings {
			// Some port is this owner's, and would be taken for free.
			if err := checkID("PortID", h.PortID); err != nil {
				return fmt.Errorf("%w answer of Held for %q: %w", ErrInvalid, h.Owner, err)
			}
		}
	}
	if s.recovering && cfg.Adopt != nil {
		if err := s.gatherAdoptable(ctx); err != nil {
			return fmt.Errorf("listing the ports to adopt: %w", err)
		}
	}
	if err := s.gatherUnlisted(ctx); err != nil {
		return fmt.Errorf("looking up ports by id: %w", err)
	}
	s.report.Listed = len(s.listing.ports)
	return s.readMarks()
}

func (s *sweep) gatherAdoptable(ctx context.Context) error {
	adopt := s.m.cfg.Adopt
	found, err := s.list(ctx, Query{Adopt: adopt})
	if isAny(err, ErrInvalid, ErrUnsupported) {
		return setupError{err}
	} else if err != nil {
		return err
	}
	hosts := map[string]bool{}
	if adopt.Hosts != nil {
		names, err := adopt.Hosts(ctx)
		if err != nil {
			return err
		}
		for _, name := range names {
			hosts[canonicalHost(name)] = true
		}
	}
	s.adoptable = map[string]bool{}
	for _, seen := range found.ports {
		if _, marked := ParseMark(seen.Description); !marked && (adopt.Hosts == nil || hosts[seen.Spec.Host]) {
			s.listing.add(seen)
			s.adoptable[seen.Port.ID] = true
		}
	}
	return nil
}

// gatherUnlisted asks by id for the ports that should exist but were not listed.
// They may have no mark, or the listing may have missed them.
func (s *sweep) gatherUnlisted(ctx context.Context) error {
	unlisted := map[string]Handle{}
	for _, holding := range s.holdings {
		if id := holding.portID(); s.listing.byID[id] == nil {
			unlisted[id] = Handle{Port: Port{ID: id}}
		}
	}
	s.m.locked(func() {
		yield := s.m.yielder()
		for id, p := range s.m.ports {
			if s.listing.byID[id] == nil && p.state != deleting && !p.changedSince(s.began) {
				unlisted[id] = p.handle()
			}
			yield()
		}
	})
	if len(unlisted) == 0 {
		return nil
	}
	found, err := s.list(ctx, Query{Ports: slices.Collect(maps.Values(unlisted))})
	for _, id := range slices.Sorted(maps.Keys(unlisted)) {
		if seen := found.byID[id]; seen == nil {
			s.vanished = append(s.vanished, id)
		} else {
			s.listing.add(seen)
		}
	}
	return err
}

func (s *sweep) readMarks() error {
	s.marks = map[string]Mark{}
	for _, seen := range s.listing.ports {
		id, description := seen.Port.ID, seen.Description
		if _, read := s.marks[description]; read {
			continue
		}
		mark, ok := ParseMark(description)
		if !ok {
			continue
		}
		s.marks[description] = mark
		if s.recovering && s.isOtherMode(mark) {
			return setupError{fmt.Errorf("%w: port %s is marked record=%s, so Config.Held must be as it was when the port "+
				"was made, or leased ports would be taken for free; drain %q first, or use another ID", ErrConflict, id, mark.Record, mark.ID)}
		}
	}
	return nil
}

func (s *sweep) isOtherMode(mark Mark) bool {
	return mark.ID == s.m.cfg.ID && (mark.Record == RecordNames) != s.m.namesAreRecord()
}

// originOf tells from its mark, or from Adopt, whether an unknown port is ours.
func (s *sweep) originOf(seen *Observation) origin {
	mark, marked := s.marks[seen.Description]
	switch {
	case s.adoptable[seen.Port.ID]:
		return adopted
	case !marked || mark.ID != s.m.cfg.ID || s.isOtherMode(mark):
		return foreign
	case mark.Record == RecordAdopted:
		return adopted
	}
	return made
}

// found reports a finding, and returns whether to act on it.
func (s *sweep) found(action Action, seen Handle, owner, detail string) bool {
	s.report.Findings = append(s.report.Findings, Finding{
		Action: action, PortID: seen.Port.ID, Owner: owner, Host: seen.Spec.Host, Detail: detail,
	})
	return !s.dry
}
