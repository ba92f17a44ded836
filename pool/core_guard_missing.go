package pool

import (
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
	order      []*suspicion
	looking    bool
	timer      timer
	backOff    backOff
	// awaited are called after each look, until they report that they are done.
	awaited []func() bool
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
		s = &suspicion{port: p, since: g.now, stalled: g.brakes[lossOfPorts] != nil}
		g.missing.suspicions[p], g.missing.order = s, append(g.missing.order, s)
		g.timers.SetBy(&g.missing.timer, g.now.Add(secondLook))
	}
	s.cutOff = !p.presence.IsMissing()
	if p.presence.IsMissing() && !p.life.IsFresh() && (p.state == idle || p.state == cleaning) {
		s.wasIdle = p.state == idle
		g.move(p, quarantined) // no waiter counts on it, but it is not replaced yet
	}
}

func (s *suspicion) isOpen() bool {
	return s.port.state != gone && (s.port.presence.IsMissing() || s.cutOff && s.port.state == leased)
}

func (g *guard) dropSettled() {
	m := &g.missing
	m.order = slices.DeleteFunc(m.order, func(s *suspicion) bool {
		if !s.isOpen() {
			delete(m.suspicions, s.port)
		}
		return !s.isOpen()
	})
}

func (g *guard) lookAgain() {
	m := &g.missing
	if m.looking {
		return
	}
	g.dropSettled()
	var due []*port
	for _, s := range m.order {
		if !g.now.Before(s.since.Add(secondLook)) {
			due = append(due, s.port)
		}
	}
	if len(due) == 0 {
		g.afterLook(secondLook / 4)
		return
	}
	if g.brakes[lossOfPorts] != nil && len(due) > inspectBatch {
		// A sample shows whether they are back. The next look takes other ports.
		due, m.order = due[:inspectBatch], slices.Concat(m.order[inspectBatch:], m.order[:inspectBatch])
	}
	m.looking = true
	others, began, beganAt := g.pickWitnesses(), g.tick(), g.now
	route := routeForAll(sched.Waiter, opList, "second look")
	g.readAll(route, handlesOf(slices.Concat(due, others)), nil, func(shown listing, err error) {
		if m.looking = false; err != nil {
			g.stall()
		} else {
			g.weigh(due, others, shown, began, beganAt)
		}
	})
}

// pickWitnesses prefers leased ports, since they decide about the brake.
func (g *guard) pickWitnesses() (ports []*port) {
	for _, state := range []portState{leased, idle} {
		for _, home := range g.homes {
			for p := range home.ports[state].all() {
				if len(ports) == witnesses {
					return ports
				}
				if g.missing.suspicions[p] == nil && p.pins == 0 && !g.mayLag(p, g.now) {
					ports = append(ports, p)
				}
			}
		}
	}
	return ports
}

func (g *guard) weigh(due, others []*port, shown listing, began uint64, beganAt time.Time) {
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
	braked := g.reviewMissing()
	for _, p := range stillMissing {
		// No pod has ever had a fresh port.
		if p.life.IsFresh() || !braked && !spreading && !returning {
			g.tombstone(p)
		}
	}
	switch {
	case braked && returning:
		g.afterLook(0)
	case braked:
		g.stall()
	default:
		g.missing.backOff.Reset()
		g.afterLook(secondLook)
	}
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

// reviewMissing puts the brake on or takes it off, and reports whether it is on.
func (g *guard) reviewMissing() bool {
	if ports, leases, mass := g.countMissing(); mass {
		g.brake(lossOfPorts, "Neutron does not show %d ports, %d of them leased", ports, leases)
		return true
	}
	g.lift(lossOfPorts)
	return false
}

func (g *guard) countMissing() (ports, leases int, mass bool) {
	for _, s := range g.missing.order {
		if p := s.port; p.presence.IsMissing() && !p.life.IsFresh() {
			if ports++; p.claim != nil {
				leases++
			}
		}
	}
	return ports, leases, ports >= massLoss && leases > 1 && leases*massShare > len(g.claims)-len(g.lessor.pending)
}

func (g *guard) stall() {
	for _, s := range g.missing.order {
		s.stalled = true
	}
	g.afterLook(g.pause(&g.missing.backOff))
}

func (g *guard) afterLook(pause time.Duration) {
	m := &g.missing
	if g.dropSettled(); len(m.order) > 0 {
		g.timers.Set(&m.timer, g.now.Add(pause))
	} else {
		g.lift(lossOfPorts)
	}
	for _, check := range take(&m.awaited) {
		if !check() {
			m.awaited = append(m.awaited, check)
		}
	}
}

// afterVerdicts calls then once all that is suspected now is settled or stalled.
func (g *guard) afterVerdicts(then func()) {
	open := slices.Clone(g.missing.order)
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
	if _, _, mass := g.countMissing(); mass {
		for p := range pool.ports[quarantined].all() {
			if s := g.missing.suspicions[p]; s != nil && s.wasIdle && p.presence.IsMissing() && pool.count(idle) < pool.waiters.Len() {
				g.move(p, idle)
				had = true
			}
		}
	}
	return had
}

func (g *guard) giveUpMissing() (n int) {
	if g.brakes[lossOfPorts] == nil {
		return 0
	}
	for _, s := range g.missing.order {
		if s.port.presence.IsMissing() {
			g.tombstone(s.port)
			n++
		}
	}
	return n
}
