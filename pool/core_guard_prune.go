package pool

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/portpool/portpool/pool/internal/sched"
)

// pruning is one call to Prune.
type pruning struct {
	result[pruned]
	live     ownerLister
	patience int
	began    uint64
	// unlisted are the claims that no answer of live has had so far.
	unlisted []*claim
}

// pruned is the owners that Prune has released, and those releases that are still under way.
type pruned struct {
	owners   []string
	releases []*future
}

func (g *guard) prune(live ownerLister, values contextValues) *result[pruned] {
	p := &pruning{live: live, began: g.tick()}
	p.values = values
	for _, c := range g.claims {
		p.unlisted = append(p.unlisted, c)
	}
	work := g.askWhoLives(p).then(func(done func(error)) {
		if len(p.unlisted) == 0 {
			done(nil)
			return
		}
		g.sleepUntil(&p.future, g.now.Add(secondLook)).then(g.askWhoLives(p))(done)
	})
	work(func(err error) {
		if err != nil {
			g.finish(&p.future, err)
		} else {
			g.weighUnlisted(p)
		}
	})
	return &p.result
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

// weighUnlisted reads the ports whose status tells whether a pod uses them.
func (g *guard) weighUnlisted(p *pruning) {
	slices.SortFunc(p.unlisted, func(a, b *claim) int { return cmp.Compare(a.owner, b.owner) })
	var ports []Handle
	for _, c := range p.unlisted {
		if c.granted && c.hasPort() && g.statusShowsUse(c.port) {
			ports = append(ports, c.port.handle())
		}
	}
	var shown listing
	g.retry(&p.future, p.delayed, func(done func(error)) {
		g.readAll(routeForAll(sched.Refill, opList, "prune"), ports, &p.future, func(found listing, err error) {
			shown = found
			done(err)
		})
	})(func(err error) {
		if err != nil || p.done {
			g.finish(&p.future, err)
		} else {
			g.pruneUnlisted(p, shown)
		}
	})
}

func (g *guard) pruneUnlisted(p *pruning, shown listing) {
	p.unlisted = slices.DeleteFunc(p.unlisted, func(c *claim) bool { return !g.isPrunable(c, p.began) })
	var plugged, others []*claim
	unproven := 0
	for _, c := range p.unlisted {
		switch {
		case !c.granted || c.port == nil || c.port.state == gone:
			others = append(others, c)
		case shown.byID[c.port.ID] == nil:
			others, unproven = append(others, c), unproven+1
		case g.isPlugged(c.port, shown.byID[c.port.ID]):
			plugged, unproven = append(plugged, c), unproven+1
		default:
			others = append(others, c)
		}
	}
	if g.unprunedSince = p.began; isMassLoss(unproven, len(g.claims)) {
		g.unpruned = p.unlisted
		g.brake(lossOfOwners, "Prune's list lacks %d of %d owners, and nothing shows that their pods are gone", unproven, len(g.claims))
		g.finish(&p.future, fmt.Errorf("%w: nothing was released, since the brake on mass loss is on: %w", ErrNotReady, g.brakes[lossOfOwners]))
		return
	}
	g.lift(lossOfOwners)
	for _, c := range plugged {
		if !slices.Contains(g.unpruned, c) {
			err := fmt.Errorf("%w: Prune's list lacks %q, but its port %s is plugged", ErrConflict, c.owner, c.port.ID)
			g.warn("keeping a lease", "error", err)
			g.emit(Event{Kind: EventPortSetAside, Owner: c.owner, PortID: c.port.ID, Err: err})
		}
	}
	g.unpruned = plugged
	inSlices(g.env, others, func(c *claim) {
		if !p.done && g.isPrunable(c, p.began) {
			c.ending, p.value.owners = byPrune, append(p.value.owners, c.owner)
			if g.lessor.release(c); c.releasing != nil {
				p.value.releases = append(p.value.releases, c.releasing)
			}
		}
	}, func() { g.finish(&p.future, nil) })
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
