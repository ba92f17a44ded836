package pool

import (
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/sched"
)

// firstFollowUp is the least time between two searches for one create's ports.
const firstFollowUp = time.Second

// unconfirmedCreate is an order that got no clear answer, and may have made
// ports. It ends when they have turned up, or a search begun a whole CallTimeout
// later has not shown them. Any that come later still are found by a reconcile.
type unconfirmedCreate struct {
	*order
	missing int
	since   time.Time
	tick    uint64
	// searched is when the last search began that did not find all of its ports.
	searched time.Time
}

// isOverdue reports that a search has missed some of its ports, or that it was placed long ago.
func (u *unconfirmedCreate) isOverdue(now time.Time, patience time.Duration) bool {
	return !u.searched.IsZero() || now.Sub(u.placed) >= patience
}

// search looks for the ports of a pool's unconfirmed creates.
type search struct {
	busy    bool
	timer   timer
	backOff backOff
	err     error
}

// awaitsSearch reports that the pool orders nothing until it knows what its last create did.
func (fl *filling) awaitsSearch() bool {
	return slices.ContainsFunc(fl.unconfirmed, func(u *unconfirmedCreate) bool { return u.searched.IsZero() })
}

func (f *filler) awaitConfirmation(o *order, missing int) {
	u, p := &unconfirmedCreate{order: o, missing: missing, since: f.now, tick: f.tick()}, o.pool
	f.unconfirmed, p.filling.unconfirmed = append(f.unconfirmed, u), append(p.filling.unconfirmed, u)
	if s := &p.filling.search; s.timer.Value == nil {
		s.timer.Value, s.backOff = func() { f.search(p) }, urgentBackOff()
	}
	f.searchBy(p, f.now)
}

func (f *filler) searchBy(p *keyedPool, t time.Time) { f.timers.SetBy(&p.filling.search.timer, t) }

// search lists only the ports that the pool's creates could have made, so it
// takes no longer in a big deployment than in a small one.
func (f *filler) search(p *keyedPool) {
	s := &p.filling.search
	if s.busy || len(p.filling.unconfirmed) == 0 {
		return
	}
	s.busy = true
	class := sched.Refill
	if p.isAwaited() {
		class = sched.Waiter
	}
	began, beganAt := f.tick(), f.now
	pages := &pagedList{query: PageQuery{Query: Query{MarkID: f.cfg.ID}, Name: f.cfg.PortName, MadeFor: p.filling.unconfirmed[0].target}}
	f.listPages(routeFor(class, opList, p.spec), pages, nil, func(err error) {
		if s.busy, s.err = false, err; err != nil {
			f.searchBy(p, f.now.Add(f.pause(&s.backOff)))
			return
		}
		s.backOff.Reset()
		found := &comparison{}
		inSlices(f.env, pages.found.ports, func(seen *Observation) {
			if f.ports[seen.Port.ID] == nil && !f.wentDuring(seen.Port.ID, beganAt) {
				f.sight(seen, found)
			}
		}, func() { f.searched(p, began, beganAt) })
	})
}

func (f *filler) searched(p *keyedPool, began uint64, beganAt time.Time) {
	for _, u := range slices.Clone(p.filling.unconfirmed) {
		deadline := u.since.Add(f.cfg.CallTimeout)
		switch {
		case u.tick > began:
			f.searchBy(p, f.now)
		case !beganAt.Before(deadline):
			f.confirm(u)
		default:
			u.searched = beganAt
			f.searchBy(p, f.now.Add(max(firstFollowUp, min(f.now.Sub(u.since), deadline.Sub(f.now)))))
		}
	}
	f.markPool(p)
}

func (f *filler) confirm(u *unconfirmedCreate) {
	is := func(other *unconfirmedCreate) bool { return other == u }
	f.unconfirmed, u.pool.filling.unconfirmed = slices.DeleteFunc(f.unconfirmed, is), slices.DeleteFunc(u.pool.filling.unconfirmed, is)
	f.headroom.Discharge(sourceOf(u.target), u.count)
	f.markPool(u.pool)
	f.wakeStalled()
}

// sighting is an unknown port that may belong to a create under way.
type sighting struct {
	seen      *Observation
	adoptable bool
	tick      uint64
	at        time.Time
}

// couldHaveMade reports whether a port that nobody knows may come from this order.
func (o *order) couldHaveMade(seen *Observation) bool {
	spec := o.target.Spec
	return seen.Spec.NetworkID == spec.NetworkID && (seen.Spec.Host == "" || seen.Spec.Host == spec.Host)
}

func (f *filler) mayBeOnOrder(s sighting) bool {
	return slices.ContainsFunc(f.orders, func(o *order) bool { return o.tick < s.tick && o.couldHaveMade(s.seen) })
}

// sight deals with a listed port that the ledger does not have. It may come from
// a create under way or an unconfirmed one, and is imported otherwise.
func (f *filler) sight(seen *Observation, found *comparison) {
	s := sighting{seen: seen, adoptable: found.adoptable[seen.Port.ID], tick: f.tick(), at: f.now}
	switch {
	case f.lost[seen.Port.ID] != nil || !f.mayBeOnOrder(s):
		f.claimOrImport(seen, found)
	case !found.dry:
		f.sightings = append(f.sightings, s)
	}
}

// reviewSightings follows a create's answer.
func (f *filler) reviewSightings() {
	for _, s := range take(&f.sightings) {
		switch id := s.seen.Port.ID; {
		case f.ports[id] != nil || f.wentDuring(id, s.at):
		case f.mayBeOnOrder(s):
			f.sightings = append(f.sightings, s)
		default:
			f.claimOrImport(s.seen, &comparison{adoptable: map[string]bool{id: s.adoptable}})
		}
	}
}

func (f *filler) claimOrImport(seen *Observation, found *comparison) {
	i := slices.IndexFunc(f.unconfirmed, func(u *unconfirmedCreate) bool { return f.confirms(seen, u) })
	if i < 0 {
		f.importer.importPort(seen, found)
		return
	}
	u, fl := f.unconfirmed[i], &f.unconfirmed[i].pool.filling
	if wait := f.cfg.CoolDown - seen.Age; wait > 0 && !u.pool.key.isFixed() && u.isOverdue(f.now, f.cfg.CoolDown) {
		// So long after the order, a successor may have made it. But the two overlap for less than a cool-down.
		if !found.dry {
			f.searchBy(u.pool, f.now.Add(wait))
			f.expectLateWrite()
		}
		return
	}
	if !found.found(ActionTakeIn, seen.Handle, "", "an unconfirmed create made it") {
		return
	}
	if u.missing--; u.missing == 0 {
		f.confirm(u)
	}
	fl.owed = max(0, fl.owed-1)
	fl.calls++
	f.deliver(&order{pool: u.pool, target: u.target, count: 1, placed: u.placed}, []Observation{*seen})
}

// confirms reports whether a port looks just as an unconfirmed create would have left it.
func (f *filler) confirms(seen *Observation, u *unconfirmedCreate) bool {
	want := u.target.Spec
	if _, wasKnown := f.tombstones[seen.Port.ID]; wasKnown || f.lost[seen.Port.ID] != nil || seen.Age > f.now.Sub(u.placed) {
		return false
	}
	if f.hasLeasesInDoubt(seen.Driver) && u.placed.Before(f.started.Add(f.cfg.CoolDown)) && !u.pool.key.isFixed() {
		return false // the Manager before may have made it, and be about to hand it out
	}
	if !u.couldHaveMade(seen) || seen.Name != f.cfg.PortName ||
		seen.Description != f.cfg.markFor(u.target.Driver, made, u.pool.key.isFixed()) {
		return false
	}
	if u.target.NeedsAttach && seen.Spec.Host != "" || seen.Port.Active && !f.bornActive[kindOf(seen.Driver, &seen.Spec)] {
		return false
	}
	if u.pool.key.isFixed() {
		// A port with a chosen MAC may happen to get the address that another owner chose.
		return u.pool.identity.isOf(seen.Port) && !slices.ContainsFunc(f.unconfirmed, func(other *unconfirmedCreate) bool {
			return other.pool.key.isFixed() && other.pool.key.fixed != u.pool.key.fixed && other.pool.identity.isOf(seen.Port)
		})
	}
	return seen.Spec.ProjectID == want.ProjectID && want.filter().equal(seen.Spec.filter()) &&
		(seen.Defect != nil && len(seen.Port.Addresses) == 0 || seen.Spec.Host == want.Host || u.target.NeedsAttach) &&
		(len(seen.Port.Addresses) == 0 || u.pool.accepts(seen.Spec.SubnetIDs))
}
