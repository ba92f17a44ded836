package pool

import (
	"fmt"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/sched"
)

// witnesses is the number of ports in good standing that are read along with
// missing ones. If they are missing too, the fault lies with the reads.
const witnesses = 10

// missingPorts is the guard's state for ports of which a read gave bad news.
type missingPorts struct {
	suspicions map[*port]*suspicion
	inquiries  []*inquiry
	// awaited are called after each look, until they report that they are done.
	awaited []func() bool
}

// inquiry has the suspicions of one driver. Each may have a login of its own, so
// what one shows is no evidence on another's ports.
type inquiry struct {
	driver  string
	order   []*suspicion
	looking bool
	timer   timer
	backOff backOff
	// doubt says why its brake is on.
	doubt error
}

func (g *guard) inquiryOf(driver string) *inquiry {
	if len(g.can.drivers) == 1 {
		driver = ""
	}
	i := slices.IndexFunc(g.missing.inquiries, func(q *inquiry) bool { return q.driver == driver })
	if i >= 0 {
		return g.missing.inquiries[i]
	}
	q := &inquiry{driver: driver, backOff: newBackOff(secondLook, 15*time.Second)}
	q.timer.Value, g.missing.inquiries = func() { g.lookAgain(q) }, append(g.missing.inquiries, q)
	return q
}

func (q *inquiry) covers(driver string) bool { return q.driver == "" || q.driver == driver }

func (g *guard) suspicions() (all []*suspicion) {
	for _, q := range g.missing.inquiries {
		all = append(all, q.order...)
	}
	return all
}

type suspicion struct {
	port  *port
	since time.Time
	// cutOff says that the port was shown, but not as its owner plugged it.
	cutOff  bool
	wasIdle bool
	// stalled says that no verdict is to be expected soon: reads fail, or the brake is on.
	stalled bool
}

// suspect has a port read again that is missing, or leased and cut off.
func (g *guard) suspect(p *port) {
	s := g.missing.suspicions[p]
	if s == nil {
		q := g.inquiryOf(p.driver)
		s = &suspicion{port: p, since: g.now, stalled: q.doubt != nil}
		g.missing.suspicions[p], q.order = s, append(q.order, s)
		g.timers.SetBy(&q.timer, g.now.Add(secondLook))
	}
	s.cutOff = !p.presence.IsMissing()
	if p.presence.IsMissing() && !p.life.IsFresh() && (p.state == idle || p.state == cleaning || p.state == rested) {
		s.wasIdle = p.state == idle
		g.move(p, quarantined) // no waiter counts on it, but it is not replaced yet
	}
}

func (s *suspicion) isOpen() bool {
	return s.port.state != gone && (s.port.presence.IsMissing() || s.cutOff && s.port.state == leased)
}

func (g *guard) dropSettled(m *inquiry) {
	m.order = slices.DeleteFunc(m.order, func(s *suspicion) bool {
		if !s.isOpen() {
			delete(g.missing.suspicions, s.port)
		}
		return !s.isOpen()
	})
}

func (g *guard) lookAgain(m *inquiry) {
	if m.looking {
		return
	}
	g.dropSettled(m)
	var due []*port
	for _, s := range m.order {
		if !g.now.Before(s.since.Add(secondLook)) {
			due = append(due, s.port)
		}
	}
	if len(due) == 0 {
		g.afterLook(m, secondLook/4)
		return
	}
	if m.doubt != nil && len(due) > inspectBatch {
		// A sample shows whether they are back. The next look takes other ports.
		due, m.order = due[:inspectBatch], slices.Concat(m.order[inspectBatch:], m.order[:inspectBatch])
	}
	m.looking = true
	others, began, beganAt := g.pickWitnesses(m), g.tick(), g.now
	route := routeForAll(sched.Waiter, opList, "second look "+m.driver)
	g.readAll(route, handlesOf(slices.Concat(due, others)), nil, func(shown listing, err error) {
		if m.looking = false; err != nil {
			g.stall(m)
		} else {
			g.weigh(m, due, others, shown, began, beganAt)
		}
	})
}

// pickWitnesses prefers leased ports, since they decide about the brake.
func (g *guard) pickWitnesses(m *inquiry) (ports []*port) {
	for _, state := range []portState{leased, idle} {
		for _, home := range g.homes {
			for p := range home.ports[state].all() {
				if len(ports) == witnesses {
					return ports
				}
				if !m.covers(p.driver) {
					break
				}
				if g.missing.suspicions[p] == nil && p.pins == 0 && !g.mayLag(p, g.now) {
					ports = append(ports, p)
				}
			}
		}
	}
	return ports
}

func (g *guard) weigh(m *inquiry, due, others []*port, shown listing, began uint64, beganAt time.Time) {
	spreading, returning := false, false
	for _, p := range others {
		if shown.byID[p.ID] == nil && p.state != gone && p.state != deleting {
			g.markMissing(p)
			g.suspect(p)
			spreading = true
		}
	}
	var stillMissing []*port
	for _, p := range due {
		switch seen := shown.byID[p.ID]; {
		case p.state == gone:
		case seen != nil:
			returning = returning || p.presence.IsMissing()
			g.reappeared(p, seen, began, beganAt)
		case !p.presence.IsMissing():
			g.markMissing(p)
			g.missing.suspicions[p].since = g.now
		case !g.mayLag(p, beganAt):
			stillMissing = append(stillMissing, p)
		}
	}
	braked := g.reviewMissing(m)
	for _, p := range stillMissing {
		// No pod has ever had a fresh port.
		if p.life.IsFresh() || !spreading && !returning && (!braked || g.staysMissing(p, others)) {
			g.tombstone(p)
		}
	}
	switch {
	case braked && returning:
		g.afterLook(m, 0)
	case braked:
		g.stall(m)
	default:
		m.backOff.Reset()
		g.afterLook(m, secondLook)
	}
}

// staysMissing reports a port that has long been missing from reads which show others of its project.
func (g *guard) staysMissing(p *port, shown []*port) bool {
	return g.now.Sub(g.missing.suspicions[p].since) >= g.longHold() &&
		slices.ContainsFunc(shown, func(other *port) bool { return other.spec.ProjectID == p.spec.ProjectID })
}

func (g *guard) reappeared(p *port, seen *Observation, began uint64, beganAt time.Time) {
	s, c := g.missing.suspicions[p], p.claim
	switch g.markFound(p); {
	case p.isPlaceholder():
		g.importer.replacePlaceholder(p, seen, &comparison{})
	case p.state != leased || !c.isHeld():
		s.cutOff = false
	case p.changedSince(began):
	case g.isBadNews(c, seen) && (!s.cutOff || g.mayLag(p, beganAt)):
		s.cutOff = true
	default:
		s.cutOff = false
		g.importer.takeInLeased(c, seen, &comparison{})
	}
}

// reviewMissing puts a driver's brake on or takes it off, and reports whether it is on.
func (g *guard) reviewMissing(m *inquiry) bool {
	m.doubt = nil
	if ports, leases, mass := g.countMissing(m); mass {
		m.doubt = fmt.Errorf("Neutron does not show %d ports, %d of them leased", ports, leases) //nolint:staticcheck // It begins with a name.
	}
	if i := slices.IndexFunc(g.missing.inquiries, func(q *inquiry) bool { return q.doubt != nil }); i >= 0 {
		g.brake(lossOfPorts, "%w", g.missing.inquiries[i].doubt)
	} else {
		g.lift(lossOfPorts)
	}
	return m.doubt != nil
}

// reviewBrakes follows a comparison, which may have shown missing ports.
func (g *guard) reviewBrakes() {
	if g.brakes[lossOfRecords] != nil {
		g.reviewUnlisted() // the ports in doubt may all have gone
	}
	for _, m := range g.missing.inquiries {
		if m.doubt != nil {
			g.reviewMissing(m)
		}
	}
}

func (g *guard) countMissing(m *inquiry) (ports, leases int, mass bool) {
	for _, s := range m.order {
		if p := s.port; p.presence.IsMissing() && !p.life.IsFresh() {
			if ports++; p.claim != nil {
				leases++
			}
		}
	}
	owners := len(g.claims) - len(g.lessor.pending)
	for _, home := range g.homes[1:] {
		if m.driver != "" && leases > 1 && !m.covers(home.key.driver) {
			owners -= home.count(leased)
		}
	}
	return ports, leases, ports >= massLoss && leases > 1 && leases*massShare > owners
}

func (g *guard) stall(m *inquiry) {
	for _, s := range m.order {
		s.stalled = true
	}
	g.afterLook(m, g.pause(&m.backOff))
}

func (g *guard) afterLook(m *inquiry, pause time.Duration) {
	if g.dropSettled(m); len(m.order) > 0 {
		g.timers.Set(&m.timer, g.now.Add(pause))
	} else {
		g.reviewMissing(m)
	}
	for _, check := range take(&g.missing.awaited) {
		if !check() {
			g.missing.awaited = append(g.missing.awaited, check)
		}
	}
}

// afterVerdicts calls then once all that is suspected now is settled or stalled.
func (g *guard) afterVerdicts(then func()) {
	open := g.suspicions()
	check := func() bool {
		if open = slices.DeleteFunc(open, func(s *suspicion) bool { return s.stalled || !s.isOpen() }); len(open) == 0 {
			then()
		}
		return len(open) == 0
	}
	if !check() {
		g.missing.awaited = append(g.missing.awaited, check)
	}
}

// fallBackOnMissing lets a pool that cannot create ports hand out those that went
// missing with many others, since they are more likely hidden than gone. It
// reports whether there were any.
func (g *guard) fallBackOnMissing(pool *keyedPool) (had bool) {
	if _, _, mass := g.countMissing(g.inquiryOf(pool.key.driver)); mass {
		for p := range pool.ports[quarantined].all() {
			if s := g.missing.suspicions[p]; s != nil && s.wasIdle && p.presence.IsMissing() && p.hasGroups(pool.spec.filter()) &&
				pool.count(idle) < pool.waiters.Len() {
				g.move(p, idle)
				had = true
			}
		}
	}
	return had
}

func (g *guard) giveUpMissing() (n int) {
	for _, m := range g.missing.inquiries {
		for _, s := range m.order {
			if m.doubt != nil && s.port.presence.IsMissing() {
				g.tombstone(s.port)
				n++
			}
		}
		m.doubt = nil
	}
	return n
}
