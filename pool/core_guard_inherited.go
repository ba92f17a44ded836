package pool

import (
	"errors"
	"fmt"
	"time"

	"github.com/portpool/portpool/pool/internal/portstate"
)

// recheckAside is the longest time between two looks at a port that is set aside.
const recheckAside = 30 * time.Second

// inheritedPorts is the guard's state for ports that the Manager did not see
// released. Before one is reset or deleted, a fresh read of the record must not
// list it, and a fresh read of the port must not show it in use.
type inheritedPorts struct {
	stages map[*port]verifyStage
	// unread are the ports that wait for the next read of the record.
	unread   []*port
	reading  bool
	nextRead time.Time
	timer    timer
	backOff  backOff
	// probation ends when an earlier Manager must have stopped. Until then the
	// record is read often, since that one may still be handing out ports.
	probation time.Time
	// seconded is when Prune's list first agreed with the record.
	seconded time.Time
	// noneLived says that both were once empty, so all owners since then are new.
	noneLived bool
	failing   bool
}

type verifyStage uint8

const (
	awaitingRecord verifyStage = iota + 1
	awaitingInspection
)

// verify starts the check of an inherited port, unless it is under way.
func (g *guard) verify(p *port) {
	in := &g.inherited
	switch {
	case in.stages[p] != 0:
	case g.namesAreRecord():
		g.inspect(p)
	default:
		in.stages[p], in.unread = awaitingRecord, append(in.unread, p)
		g.timers.SetBy(&in.timer, later(g.now, in.nextRead))
	}
}

// recovered follows the first read of the record.
func (g *guard) recovered() {
	in := &g.inherited
	in.nextRead, in.probation = g.now.Add(min(secondLook, g.cfg.CoolDown)), g.now.Add(2*g.cfg.CallTimeout)
	if !g.namesAreRecord() && len(g.ports) > 0 {
		g.timers.SetBy(&in.timer, g.now.Add(secondLook))
	}
}

func (g *guard) rereadRecord() {
	in := &g.inherited
	if in.reading {
		return
	}
	in.reading = true
	ports, began := take(&in.unread), g.now
	g.importer.readRecord(func(r *record, err error) {
		if err != nil {
			g.recordFailed(ports, err)
			return
		}
		g.takeRecord(r, listing{}, &comparison{}, func() {
			g.importer.dropRecord()
			in.backOff.Reset()
			took := g.now.Sub(began)
			in.reading, in.failing, in.nextRead = false, false, g.now.Add(min(secondLook, g.cfg.CoolDown))
			if len(in.unread) > 0 {
				g.timers.SetBy(&in.timer, in.nextRead)
			} else if g.now.Before(in.probation) {
				g.timers.SetBy(&in.timer, g.now.Add(max(secondLook, 4*took)))
			}
			g.reviewUnlisted()
			inSlices(g.env, ports, g.inspect, func() {})
		})
	})
}

func (g *guard) recordFailed(ports []*port, err error) {
	in := &g.inherited
	if !in.failing {
		g.warn("could not read the record, so recovered ports stay unused", "error", err)
	}
	in.reading, in.failing, in.nextRead = false, true, g.now.Add(g.pause(&in.backOff))
	in.unread = append(ports, in.unread...)
	for _, p := range in.unread {
		if p.state == cleaning {
			g.move(p, quarantined) // so that no waiter counts on it
		}
	}
	if len(in.unread) > 0 || g.now.Before(in.probation) {
		g.timers.Set(&in.timer, in.nextRead)
	}
}

// takeRecord applies a read of the record. News in it after recovery means that
// another Manager is at work, or that the first read was wrong.
func (g *guard) takeRecord(r *record, ports listing, found *comparison, done func()) {
	g.importer.applyRecord(r, ports, found, func(news int) {
		if news > 0 && !found.dry {
			g.noteForeignLease()
		}
		done()
	})
}

func (g *guard) inspect(p *port) {
	in := &g.inherited
	in.stages[p] = awaitingInspection
	wanted := func() bool { return p.needsVerifying() && !p.presence.IsMissing() && p.pins == 0 && !p.timer.Pending() }
	if p.state == quarantined {
		g.markPool(p.home)
	}
	g.inspector.read(p, wanted, func(seen *Observation, err error) {
		switch delete(in.stages, p); {
		case !wanted():
		case errors.Is(err, errAbandoned):
			g.markPort(p)
		case err != nil:
			g.waitAsIs(p, secondLook)
		case seen == nil:
			g.markMissing(p)
		default:
			g.decide(p, seen)
		}
	})
}

// waitAsIs puts off the check of a port. No waiter counts on it meanwhile.
func (g *guard) waitAsIs(p *port, d time.Duration) {
	if p.state == cleaning || p.state == rested {
		g.wait(p, quarantined, d)
	} else {
		g.wait(p, p.state, d)
	}
}

func (g *guard) decide(p *port, seen *Observation) {
	if g.importer.namesAnother(p, seen) {
		g.importer.takeName(seen, &comparison{})
		return
	}
	_, isOurs := g.importer.ourMark(seen)
	if !p.isInVM() {
		p.Active = seen.Port.Active
	}
	switch {
	case seen.TakenBy != "":
		g.setAside(p, "it is attached to "+seen.TakenBy)
	case p.home == g.outside && isOurs && seen.Defect == nil && seen.Spoiled == "" && !p.trust.IsForfeit():
		// It was half made when it was found.
		g.move(p, gone)
		g.importer.importPort(seen, &comparison{})
	case g.rival.hasYielded() || g.now.Before(g.rival.restUntil):
		g.waitAsIs(p, max(g.rival.restUntil.Sub(g.now), secondLook))
	case p.trust.IsForfeit():
		g.pass(p, seen)
	case g.isPlugged(p, seen):
		g.setAside(p, "it is plugged, though no owner is known")
	case g.brakes[lossOfRecords] != nil && !p.writes.Differs(portstate.Mark) && !g.isShownFree(seen):
		g.setAside(p, "the brake on mass loss is on")
	default:
		g.pass(p, seen)
	}
}

func (g *guard) setAside(p *port, why string) {
	if p.state != setAside {
		err := fmt.Errorf("%w: port %s is set aside: %s", ErrConflict, p.ID, why)
		if g.brakes[lossOfRecords] == nil {
			g.warn("setting a port aside", "error", err)
		}
		g.emit(Event{Kind: EventPortSetAside, PortID: p.ID, Err: err})
	}
	g.wait(p, setAside, min(recheckAside, g.cfg.ReconcileEvery))
}

func (g *guard) pass(p *port, seen *Observation) {
	staysPlugged := p.trust.IsForfeit() && g.isPlugged(p, seen)
	switch p.trust.Verify(); {
	case p.state == deleting, staysPlugged, p.home == g.outside:
		if seen.Port.isInVM() {
			g.observe(p, seen) // its delete needs its trunk
		}
		g.move(p, deleting)
	case p.state == setAside:
		// It may have been in use until a moment ago.
		g.rest(p)
	default:
		p.settleBy = g.now.Add(g.cfg.SettleTimeout)
		g.recycler.resume(p, seen)
	}
}

// endRestFor has as many of a pool's quarantined ports inspected at once as it
// has waiters, if nothing but that inspection keeps them there.
func (g *guard) endRestFor(pool *keyedPool) {
	if !pool.isAwaited() || g.brakes[lossOfRecords] != nil || g.readingIsDear {
		return
	}
	wanted := pool.waiters.Len() + pool.prewarmGoal() - pool.count(idle, cleaning, activating)
	for p := range pool.ports[quarantined].all() {
		if wanted > 0 && !p.presence.IsMissing() && (p.trust.HasRested() || g.inherited.stages[p] == awaitingInspection && !p.timer.Pending()) {
			p.trust.SendToInspection()
			g.move(p, cleaning)
			wanted--
		}
	}
}

func (g *guard) forfeitInherited() (n int) {
	states := []portState{setAside}
	if g.brakes[lossOfRecords] != nil {
		states = append(states, quarantined, cleaning, deleting)
	}
	for _, p := range g.portsIn(states...) {
		if p.needsVerifying() {
			p.trust.Forfeit()
			g.waitAsIs(p, 0)
			n++
		}
	}
	return n
}
