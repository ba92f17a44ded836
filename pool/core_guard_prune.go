package pool

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/sched"
)

// pruning is one call to Prune.
type pruning struct {
	result[pruned]
	live     ownerLister
	patience int
	began    uint64
	beganAt  time.Time
	// unlisted are the claims that no answer of live has had so far.
	unlisted []*claim
	// credible says that the last answer had an owner that the Manager knows.
	credible bool
	// shown has the unlisted owners' ports, and deadHosts the hosts of those that Neutron has lost.
	shown     listing
	deadHosts map[string]bool
	// unread is why some owners were left alone.
	unread error
}

// pruned is the owners that Prune has released, and those releases that are still under way.
type pruned struct {
	owners   []string
	releases []*future
}

func (g *guard) prune(live ownerLister, values contextValues) *result[pruned] {
	p := g.newPruning(live, values)
	g.runPruning(p, func() {})
	return &p.result
}

func (g *guard) newPruning(live ownerLister, values contextValues) *pruning {
	p := &pruning{live: live, began: g.tick(), beganAt: g.now, deadHosts: map[string]bool{}}
	p.values = values
	for _, c := range g.claims {
		p.unlisted = append(p.unlisted, c)
	}
	return p
}

// runPruning calls then once p has finished.
func (g *guard) runPruning(p *pruning, then func()) {
	work := g.askWhoLives(p).then(func(done func(error)) {
		if len(p.unlisted) == 0 {
			done(nil)
			return
		}
		g.sleepUntil(&p.future, g.now.Add(secondLook)).then(g.askWhoLives(p))(done)
	})
	work.then(func(done func(error)) { g.gatherEvidence(p)(done) })(func(err error) {
		if err != nil || p.done {
			g.finish(&p.future, err)
			then()
		} else {
			g.pruneUnlisted(p, then)
		}
	})
}

// pruneForever prunes with Config.Live, if that is set.
func (g *guard) pruneForever() {
	if g.cfg.Live == nil {
		return
	}
	p := g.newPruning(g.cfg.Live, nil)
	g.runPruning(p, func() {
		if p.err != nil {
			g.warn("prune failed", "error", p.err)
		} else if len(p.value.owners) > 0 {
			g.info("released owners that no longer exist", "owners", len(p.value.owners))
		}
		g.after(g.cfg.ReconcileEvery, g.pruneForever)
	})
}

func (g *guard) askWhoLives(p *pruning) operation {
	return g.retry(&p.future, p.delayed, func(done func(error)) {
		call := &liveCall{live: p.live}
		g.callUser(call, p.values, &p.patience, func(err error) {
			if err != nil && !isTimeout(err) {
				g.finish(&p.future, fmt.Errorf("listing the live owners: %w", err))
			}
			if err == nil {
				alive := make(map[string]bool, len(call.owners))
				for _, owner := range call.owners {
					alive[owner] = true
				}
				p.credible = slices.ContainsFunc(call.owners, func(owner string) bool { return g.claims[owner] != nil })
				g.noteLiveOwners(alive)
				p.unlisted = slices.DeleteFunc(p.unlisted, func(c *claim) bool { return alive[c.owner] || !g.isPrunable(c, p.began) })
			}
			done(err)
		})
	})
}

// isPrunable spares an owner that has asked for its port since the clock showed began.
func (g *guard) isPrunable(c *claim, began uint64) bool {
	return g.claims[c.owner] == c && c.asked < began && c.releasing == nil
}

// gatherEvidence reads the unlisted owners' ports, and asks after the hosts of those that are plugged.
func (g *guard) gatherEvidence(p *pruning) operation {
	slices.SortFunc(p.unlisted, func(a, b *claim) int { return cmp.Compare(a.owner, b.owner) })
	byDriver := map[string][]*port{}
	for _, c := range p.unlisted {
		for _, port := range c.portsInUse() {
			byDriver[port.driver] = append(byDriver[port.driver], port)
		}
	}
	work := operation(nothing)
	for _, driver := range slices.Sorted(maps.Keys(byDriver)) {
		work = work.then(g.retry(&p.future, p.delayed, g.readUnlisted(p, byDriver[driver])))
	}
	return work.then(func(done func(error)) { g.surveyPlugged(p)(done) })
}

func (g *guard) readUnlisted(p *pruning, ports []*port) operation {
	return func(done func(error)) {
		g.readAll(routeForAll(sched.Refill, opList, "prune"), handlesOf(ports), &p.future, func(found listing, err error) {
			for _, seen := range found.ports {
				p.shown.put(seen)
			}
			if err != nil && len(g.can.drivers) > 1 {
				// The owners of a driver that fails are left for the next Prune.
				p.unlisted = slices.DeleteFunc(p.unlisted, func(c *claim) bool {
					return slices.ContainsFunc(c.portsInUse(), func(port *port) bool { return port.driver == ports[0].driver })
				})
				p.unread, err = fmt.Errorf("%w: the owners of the %s driver are kept: %w", ErrNotReady, ports[0].driver, err), nil
			}
			done(err)
		})
	}
}

// surveyPlugged finds the hosts that have died, whose ports stay ACTIVE since nobody unplugs them.
func (g *guard) surveyPlugged(p *pruning) operation {
	hosts := map[string][]string{} // by network
	for _, c := range p.unlisted {
		if g.can.survey && p.credible && c.hasPort() && g.evidenceOn(c, p) == plugged && !slices.Contains(hosts[c.port.spec.NetworkID], c.port.spec.Host) {
			hosts[c.port.spec.NetworkID] = append(hosts[c.port.spec.NetworkID], c.port.spec.Host)
		}
	}
	work := operation(nothing)
	for _, network := range slices.Sorted(maps.Keys(hosts)) {
		call := &surveyCall{spec: Spec{NetworkID: network}, hosts: hosts[network]}
		work = work.then(func(done func(error)) {
			g.requestFor(&p.future, routeFor(sched.Refill, opSurvey, &call.spec), done, func() *job {
				return &job{call: call, apply: func(err error) {
					for i, site := range call.sites {
						p.deadHosts[call.hosts[i]] = err == nil && site.Reaches == VerdictNo
					}
					done(nil) // without an answer, the hosts count as alive
				}}
			})
		})
	}
	return work
}

// evidence is what Neutron says about the pod of an owner that Prune's list lacks.
type evidence uint8

const (
	podIsGone evidence = iota
	noEvidence
	pluggedOnDeadHost
	plugged
)

// evidenceOn takes the most cautious of what an owner's ports say.
func (g *guard) evidenceOn(c *claim, p *pruning) (cautious evidence) {
	for _, port := range c.portsInUse() {
		cautious = max(cautious, g.evidenceOf(port, p))
	}
	return cautious
}

func (g *guard) evidenceOf(port *port, p *pruning) evidence {
	switch seen := p.shown.byID[port.ID]; {
	case seen == nil:
		return noEvidence
	case g.isPlugged(port, seen) && p.deadHosts[seen.Spec.Host]:
		return pluggedOnDeadHost
	case g.isPlugged(port, seen):
		return plugged
	// A subport on no trunk carries nothing. But credentials that cannot see trunks show the same.
	case g.statusShowsUse(port), p.credible && errors.Is(seen.Defect, ErrBinding):
		return podIsGone
	}
	return noEvidence
}

// countUnproven also notes since when credible lists have lacked each owner.
func (g *guard) countUnproven(p *pruning) (n int) {
	since := map[*claim]time.Time{}
	for _, c := range p.unlisted {
		first, known := g.unlistedSince[c]
		if known && c.asked < g.unprunedSince {
			since[c] = first
		} else if first = g.now; p.credible {
			since[c] = first
		}
		hasHeld := p.credible && g.now.Sub(first) >= g.longHold()
		if evidence := g.evidenceOn(c, p); evidence == plugged || evidence != podIsGone && !hasHeld {
			n++
		}
	}
	g.unlistedSince, g.unprunedSince = since, p.began
	return n
}

func (g *guard) pruneUnlisted(p *pruning, then func()) {
	p.unlisted = slices.DeleteFunc(p.unlisted, func(c *claim) bool { return !g.isPrunable(c, p.began) })
	if unproven := g.countUnproven(p); isMassLoss(unproven, len(g.claims)) {
		g.unpruned = p.unlisted
		g.brake(lossOfOwners, "Prune's list lacks %d of %d owners, and nothing shows that their pods are gone", unproven, len(g.claims))
		g.finish(&p.future, fmt.Errorf("%w: nothing was released, since the brake on mass loss is on: %w", ErrNotReady, g.brakes[lossOfOwners]))
		then()
		return
	}
	g.lift(lossOfOwners)
	reported := take(&g.unpruned)
	inSlices(g.env, p.unlisted, func(c *claim) {
		switch evidence := g.evidenceOn(c, p); {
		case p.done || !g.isPrunable(c, p.began):
		case evidence == plugged:
			if g.unpruned = append(g.unpruned, c); !slices.Contains(reported, c) {
				ports := c.portsInUse()
				id := ports[slices.IndexFunc(ports, func(port *port) bool { return g.evidenceOf(port, p) == plugged })].ID
				err := fmt.Errorf("%w: Prune's list lacks %q, but its port %s is plugged", ErrConflict, c.owner, id)
				g.warn("keeping a lease", "error", err)
				g.emit(Event{Kind: EventPortSetAside, Owner: c.owner, PortID: id, Err: err})
			}
		case c.hasPort() && g.wasPassedOn(c, p.shown.byID[c.port.ID], p.beganAt):
			g.importer.followName(c, p.shown.byID[c.port.ID])
		default:
			if c.ending, p.value.owners = byPrune, append(p.value.owners, c.owner); evidence == pluggedOnDeadHost {
				c.ending = byForfeit
			}
			if g.lessor.release(c); c.releasing != nil {
				p.value.releases = append(p.value.releases, c.releasing)
			}
		}
	}, func() {
		g.finish(&p.future, p.unread)
		then()
	})
}

func (g *guard) pruneUnpruned() (n int) {
	for _, c := range take(&g.unpruned) {
		if g.isPrunable(c, g.unprunedSince) {
			c.ending = byForfeit
			g.lessor.release(c)
			n++
		}
	}
	return n
}

// reviewUnpruned lifts Prune's brake once its owners have been released or have asked again.
func (g *guard) reviewUnpruned() {
	g.unpruned = slices.DeleteFunc(g.unpruned, func(c *claim) bool { return !g.isPrunable(c, g.unprunedSince) })
	if !isMassLoss(len(g.unpruned), len(g.claims)) {
		g.lift(lossOfOwners)
	}
}
