package pool

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/sched"
)

// sweep is one comparison of the ledger with Neutron and the record. It first
// gathers, without changing anything, and compares only if all of that worked.
type sweep struct {
	*reconciler
	comparison
	// drivers are those to compare, or nil for all. failed says why some could not be listed.
	drivers  []string
	listings []*progress
	failed   map[string]error
	listErr  error
	// began and beganAt are those of the oldest listing, and shown is what all of them showed.
	began   uint64
	beganAt time.Time
	shown   listing
	// caller is nil for a background sweep.
	caller                 *future
	background, recovering bool
	then                   func(error)

	record *record
	// recordErr is why the record could not be read. Only recovery cannot do without it.
	recordErr error
	// unlisted are the ports that should exist but were not listed, and absent
	// those of them that Neutron does not show by id either.
	unlisted map[string]Handle
	absent   []string
}

// progress is a listing of one driver's ports, which may take more than one sweep.
type progress struct {
	began   uint64
	beganAt time.Time
	pages   pagedList
}

func (s *sweep) run(done func(error)) {
	s.unlisted, s.failed = map[string]Handle{}, map[string]error{}
	gather := operation(s.listMarked).then(s.readRecord).then(s.listAdoptable).
		then(s.noteUnlistedHoldings).then(s.noteUnlistedPorts).then(s.readUnlisted).then(s.checkMode)
	gather.then(s.compare)(func(err error) {
		if s.record != nil {
			s.importer.dropRecord()
		}
		done(err)
	})
}

// covers reports whether a driver's ports were listed. An unknown driver's were only if none fails.
func (s *sweep) covers(driver string) bool {
	if driver == "" {
		return len(s.failed) == 0
	}
	return len(s.drivers)-len(s.failed) == len(s.can.drivers) || slices.Contains(s.drivers, driver) && s.failed[driver] == nil
}

// shortcoming is what a sweep that worked has left out. Recovery goes on without it.
func (s *sweep) shortcoming() error {
	if s.recovering {
		return nil
	}
	return cmp.Or(s.recordErr, s.listErr)
}

func (s *sweep) lists(portID string) bool { return s.shown.byID[portID] != nil }

func (s *sweep) route() sched.Route {
	if s.background && !s.recovering {
		return routeForAll(sched.Refill, opList, "reconcile")
	}
	return routeForAll(sched.Waiter, opList, "reconcile")
}

func (s *sweep) recovers(driver string) bool { return s.recovering || s.unrecovered[driver] != nil }

// listMarked lists the drivers side by side, and fails only if all do.
func (s *sweep) listMarked(done func(error)) {
	left := len(s.listings)
	for _, p := range s.listings {
		driver, route := p.pages.query.Driver, s.route()
		route.Host += driver
		s.listPages(route, &p.pages, s.caller, func(err error) {
			if err != nil {
				s.failed[driver] = wrap(err, "listing the ports of %q", s.cfg.ID)
				s.listErr = cmp.Or(s.listErr, s.failed[driver])
			}
			if left--; left == 0 {
				s.mergeListings(done)
			}
		})
	}
}

func (s *sweep) mergeListings(done func(error)) {
	whole := slices.DeleteFunc(slices.Clone(s.listings), func(p *progress) bool { return s.failed[p.pages.query.Driver] != nil })
	if len(whole) == 0 {
		done(s.listErr)
		return
	}
	if s.listErr != nil {
		s.warn("going on without the ports of one driver", "error", s.listErr)
	}
	var others []*Observation
	for _, p := range whole[1:] {
		others = append(others, p.pages.found.ports...)
	}
	s.shown = whole[0].pages.found
	inSlices(s.env, others, s.shown.put, func() { done(nil) })
}

// readRecord follows the listing, so that the record is the newer of the two.
func (s *sweep) readRecord(done func(error)) {
	if s.namesAreRecord() {
		done(nil)
		return
	}
	s.importer.readRecord(func(r *record, err error) {
		if s.record = r; !s.recovering {
			s.recordErr, err = err, nil
		}
		done(err)
	})
}

func (s *sweep) listAdoptable(done func(error)) {
	adopt := s.cfg.Adopt
	drivers := slices.DeleteFunc(slices.Clone(s.drivers), func(driver string) bool { return !s.covers(driver) || !s.recovers(driver) })
	if adopt == nil || len(drivers) == 0 {
		done(nil)
		return
	}
	if len(drivers) == len(s.can.drivers) {
		drivers = []string{""} // so that the Backend decides about a port which several claim
	}
	pages, hosts, work := &pagedList{}, &hostsCall{}, operation(nothing)
	for _, driver := range drivers {
		work = work.then(func(done func(error)) {
			pages.query, pages.done = PageQuery{Query: Query{Adopt: adopt, Driver: driver}}, false
			s.listPages(s.route(), pages, s.caller, func(err error) {
				if isAny(err, ErrInvalid, ErrUnsupported) {
					err = setupError{err}
				}
				done(err)
			})
		})
	}
	work.then(func(done func(error)) {
		if adopt.Hosts == nil {
			done(nil)
		} else {
			s.callUser(hosts, nil, &s.hostsPatience, done)
		}
	})(func(err error) {
		if err == nil {
			s.addAdoptable(pages.found.ports, hosts.hosts)
		}
		done(wrap(err, "listing the ports to adopt"))
	})
}

func (s *sweep) addAdoptable(ports []*Observation, hostNames []string) {
	hosts := map[string]bool{}
	for _, name := range hostNames {
		hosts[canonicalHost(name)] = true
	}
	s.adoptable = map[string]bool{}
	for _, seen := range ports {
		if _, marked := ParseMark(seen.Description); !marked && (s.cfg.Adopt.Hosts == nil || hosts[seen.Spec.Host]) {
			s.shown.put(seen)
			s.adoptable[seen.Port.ID] = true
		}
	}
}

// noteUnlistedHoldings and noteUnlistedPorts find the ports that should exist but
// were not listed. They may have no mark, or the listing may have missed them.
func (s *sweep) noteUnlistedHoldings(done func(error)) {
	if s.record == nil || !s.covers("") {
		done(nil)
		return
	}
	inSlices(s.env, s.record.holdings, func(h Holding) {
		if !s.lists(h.PortID) && s.ports[h.PortID] == nil && s.importer.isNews(h, s.record) {
			s.unlisted[h.PortID] = handleOf(h.PortID)
		}
	}, func() { done(nil) })
}

func (s *sweep) noteUnlistedPorts(done func(error)) {
	eachPool(s.env, s.homes, func(home *keyedPool) {
		for state := range home.ports {
			for p := range home.ports[state].all() {
				if !s.lists(p.ID) && p.state != deleting && !p.changedSince(s.began) && s.covers(p.driver) {
					s.unlisted[p.ID] = p.handle()
				}
			}
		}
	}, func() {
		for id, c := range s.lost {
			if !s.lists(id) && s.covers(c.port.driver) {
				s.unlisted[id] = c.port.handle()
			}
		}
		done(nil)
	})
}

// readUnlisted asks for those ports by id.
func (s *sweep) readUnlisted(done func(error)) {
	shown := &s.shown
	ports := slices.SortedFunc(maps.Values(s.unlisted), func(a, b Handle) int { return cmp.Compare(a.Port.ID, b.Port.ID) })
	s.readAll(s.route(), ports, s.caller, func(found listing, err error) {
		for _, port := range ports {
			if seen := found.byID[port.Port.ID]; seen != nil {
				shown.put(seen)
			} else {
				s.absent = append(s.absent, port.Port.ID)
			}
		}
		s.report.Listed = len(shown.ports)
		done(wrap(err, "looking up ports by id"))
	})
}

func (s *sweep) checkMode(done func(error)) {
	for _, seen := range s.shown.ports {
		if !s.recovering {
			break
		}
		if mark, ok := s.importer.ourMark(seen); ok && s.importer.isOtherMode(mark) {
			done(setupError{fmt.Errorf("%w: port %s is marked record=%s, so Config.Held must be as it was when the port was made, "+
				"or leased ports would be taken for free; drain %q first, or use another ID", ErrConflict, seen.Port.ID, mark.Record, mark.ID)})
			return
		}
	}
	done(s.caller.checkWanted())
}

// compare takes several steps. The listing is older than the ledger, so it leaves
// alone whatever has changed since that began.
func (s *sweep) compare(done func(error)) {
	s.applyRecord(func(r *record) {
		restored := s.tick()
		inSlices(s.env, s.shown.ports, func(seen *Observation) {
			switch p, id := s.ports[seen.Port.ID], seen.Port.ID; {
			case p == nil && (s.wentDuring(id, s.beganAt) && s.lost[id] == nil || s.dry && r != nil && r.owners[id] > 0 && s.lost[id] == nil):
			case p == nil && s.lost[id] != nil && s.tombstones[id].After(s.beganAt):
			case p == nil:
				s.filler.sight(seen, &s.comparison)
			case p.isPlaceholder() && p.revision < restored:
				s.importer.replacePlaceholder(p, seen, &s.comparison)
			case !p.changedSince(s.began):
				s.check(p, seen)
			case !s.dry && p.state == leased && s.mayBeOutdated(p.claim) && !s.beganAt.Before(s.leasesSettle()):
				s.reconcileBy(s.now.Add(secondLook)) // this listing was to show what a predecessor's late write has undone
			}
		}, func() {
			inSlices(s.env, s.absent, s.miss, func() { done(nil) })
		})
	})
}

func (s *sweep) applyRecord(then func(*record)) {
	r := s.record
	if s.recovering && s.namesAreRecord() {
		r = newRecord(s.tick())
		for _, seen := range s.shown.ports {
			if namesAnOwner(seen) {
				r.add(Holding{Owner: seen.Name, PortID: seen.Port.ID})
			}
		}
	}
	if r == nil {
		then(nil)
		return
	}
	s.guard.takeRecord(r, s.shown, &s.comparison, func() { then(r) })
}

func (s *sweep) miss(id string) {
	switch p := s.ports[id]; {
	case p == nil || p.changedSince(s.began) && p.isPlaceholder():
	case p.claim != nil && s.found(ActionReport, p.handle(), p.claim.owner, "the leased port is gone"),
		p.claim == nil && s.found(ActionForget, p.handle(), "", "the port is gone"):
		s.markMissing(p)
	}
}

func (s *sweep) check(p *port, seen *Observation) {
	wasMissing := p.presence.IsMissing()
	if !s.dry {
		s.markFound(p)
	}
	switch {
	case p.state == leased && s.guard.wasPassedOn(p.claim, seen, s.beganAt):
		if !s.dry {
			s.importer.followName(p.claim, seen)
		}
	case p.state == quarantined && p.trust.IsUnexplained() && p.lastOwner == "" && s.importer.namesAnother(p, seen):
		s.importer.takeName(seen, &s.comparison)
	case p.state == idle && s.importer.namesAnother(p, seen):
		// Unless the listing lags, another Manager has handed it out. The guard will see which.
		if s.found(ActionSetAside, seen.Handle, "", "it has an owner's name") {
			p.trust.Inherit()
			s.wait(p, quarantined, s.maxLag())
			s.guard.noteForeignLease()
		}
	case p.state == leased && p.claim.isHeld():
		s.checkLeased(p.claim, seen)
	case p.state == idle && !wasMissing:
		s.checkIdle(p, seen)
	case p.state == deleting && !s.dry && seen.Port.isInVM():
		s.observe(p, seen) // an attach that landed late may have put it on a trunk
	case p.state == setAside && p.claimants == 1 && !s.dry && s.namesAreRecord():
		s.importer.settleDispute(seen, s.shown)
	case p.state == setAside && p.needsVerifying():
		s.found(ActionSetAside, seen.Handle, "", "a pod may be using it, though no owner is known")
	}
}

// checkLeased reports bad news at once, but leaves it to the guard to believe it.
func (s *sweep) checkLeased(c *claim, seen *Observation) {
	if s.dry || !s.isBadNews(c, seen) {
		s.importer.takeInLeased(c, seen, &s.comparison)
		return
	}
	s.dry = true
	s.importer.takeInLeased(c, seen, &s.comparison)
	s.dry = false
	s.guard.suspect(c.port)
	if seen.Defect != nil && c.port.isInVM() {
		s.recheckHost(c.port.spec.Host, "")
	}
}

func (s *sweep) checkIdle(p *port, seen *Observation) {
	finding, action := s.classify(p, seen), ActionRepair
	switch {
	case finding.condition == unusable:
		action = ActionDelete
	case finding.condition == notOurs:
		action = ActionForget
	case finding.condition == taken:
		action = ActionSetAside
	case finding.condition == clean && seen.Port.isInVM() && !seen.Port.Active:
		finding.why = "the subport is DOWN"
	case finding.condition == clean:
		if !s.dry {
			s.observe(p, seen)
			p.Active = p.isInVM()
		}
		return
	}
	if s.found(action, seen.Handle, "", finding.why) {
		if s.isPlugged(p, seen) {
			p.trust.Inherit()
		}
		s.reinspect(p) // it is read once more, since the listing may be minutes old
	}
}
