package pool

import "time"

// rivalSightings is how many looks must have shown another Manager's leases before this one yields.
const rivalSightings = 3

// rivalry is the guard's state for another Manager with the same ID. Neutron cannot
// choose between two, so each watches for leases that it did not grant. The first to
// be sure yields, and the other then has nothing more to see.
type rivalry struct {
	// first and last are the times of the sightings, which are counted once in secondLook.
	first, last time.Time
	sightings   int
	// restUntil is when ports that the other Manager knows may be verified again.
	restUntil time.Time
	// resume ends the yielding, unless another sighting comes first.
	resume timer
}

func (r *rivalry) hasYielded() bool { return r.resume.Pending() }

// isContested reports that another Manager has lately been seen at work.
func (g *guard) isContested() bool {
	return g.rival.hasYielded() || g.rival.sightings > 1 && g.isOnProbation()
}

func (g *guard) isOnProbation() bool { return g.now.Before(g.inherited.probation) }

// noteForeignLease keeps this Manager's hands off the ports that another one may be handing out.
func (g *guard) noteForeignLease() {
	r := &g.rival
	if g.phase != PhaseRunning || g.now.Sub(r.last) < secondLook {
		return
	}
	if g.now.Sub(r.last) > 3*g.cfg.ReconcileEvery {
		r.first, r.sightings = g.now, 0
	}
	r.last, r.restUntil = g.now, g.now.Add(g.cfg.CallTimeout)
	r.sightings++
	g.warn("the record has leases that this Manager did not grant, so another may be running", "id", g.cfg.ID)
	g.inherited.probation = g.now.Add(2 * g.cfg.CallTimeout)
	if g.namesAreRecord() {
		g.reconcileBy(g.now.Add(secondLook))
	} else {
		g.timers.SetBy(&g.inherited.timer, g.now.Add(secondLook))
	}
	// A predecessor knows only the inherited ports. One that stays comes to know all.
	stays := g.now.Sub(g.started) > 2*g.cfg.CallTimeout && r.sightings > 1
	g.soon(func() {
		for _, p := range g.portsIn(unleased...) {
			if p.trust.IsInherited() || stays && !p.life.IsFresh() && p.pins == 0 {
				p.trust.Inherit()
				g.wait(p, quarantined, g.cfg.CallTimeout)
			}
		}
	})
	if r.sightings >= rivalSightings && r.last.Sub(r.first) >= 2*g.cfg.CallTimeout {
		g.yield()
	}
}

// yield refuses new owners until the other Manager has been quiet for longer than it usually is.
func (g *guard) yield() {
	r := &g.rival
	usualGap := r.last.Sub(r.first) / time.Duration(r.sightings-1)
	quiet := max(2*g.cfg.CallTimeout, min(4*usualGap, 2*g.cfg.ReconcileEvery))
	// Should both have yielded, the jitter lets one go on.
	until := g.now.Add(quiet + time.Duration(g.jitter.Int64N(int64(quiet/2))))
	g.timers.Set(&r.resume, until)
	g.inherited.probation = until.Add(2 * g.cfg.CallTimeout)
	g.brake(rivalManager, "%w: another Manager with the ID %q is handing out ports, so this one has stopped", ErrConflict, g.cfg.ID)
	g.refusal = g.brakes[rivalManager]
	for _, a := range g.lessor.inOrder() {
		if !a.claim.granted {
			g.lessor.refuse(a, g.refusal)
		}
	}
	for _, p := range g.homes {
		p.inDemand = false
	}
}

func (g *guard) stopYielding() {
	g.timers.Stop(&g.rival.resume)
	g.refusal = nil
	g.lift(rivalManager)
}

// wasPassedOn reports that a leased port has lost its owner's name, and that this is
// no drift to repair but the work of another Manager. seen may be nil.
func (g *guard) wasPassedOn(c *claim, seen *Observation, readBegan time.Time) bool {
	if !g.namesAreRecord() || !c.isHeld() || seen == nil || seen.Name == c.owner || seen.Name != IdleName && !namesAnOwner(seen) {
		return false
	}
	if c.isUnconfirmed() {
		return g.namesInDoubt || g.isOnProbation()
	}
	return g.isContested() && readBegan.After(time.Unix(c.grantedAt+1, 0).Add(g.maxLag()))
}
