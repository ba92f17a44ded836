package pool

import (
	"errors"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/plan"
	"github.com/portpool/portpool/pool/internal/portstate"
)

// A subport's status does not show whether a pod uses it. So with Held, many idle
// subports look to a successor just like a record that has lost its entries. This file
// tells the two apart.

// spareAfter is how long a surplus must last to be labelled.
const spareAfter = 30 * time.Second

// unlistedPorts counts the ports that a record does not give to anybody.
type unlistedPorts struct {
	plugged int
	// unknown counts those whose status shows nothing, and surplus those of them beyond
	// their pool's usual stock. stock is the largest such stock.
	unknown, surplus, stock int
}

func (u *unlistedPorts) addPool(home *keyedPool, unknown int) {
	u.unknown, u.surplus, u.stock = u.unknown+unknown, u.surplus+max(0, unknown-home.usualStock()), max(u.stock, home.usualStock())
}

// unexplained allows for each pool's usual stock, but an empty record gets the benefit of only one pool's.
func (u *unlistedPorts) unexplained(recordHasLeases bool) int {
	if recordHasLeases {
		return u.plugged + u.surplus
	}
	return u.plugged + max(u.surplus, u.unknown-u.stock)
}

// reviewUnlisted brakes if the record lacks more ports than pools usually keep.
func (g *guard) reviewUnlisted() {
	var unlisted unlistedPorts
	borneOut := g.isRecordBorneOut()
	for _, home := range g.homes[1:] { // a port that fits no pool is of no use to a pod
		unknown := 0
		for _, state := range []portState{quarantined, cleaning, deleting, setAside} {
			for p := range home.ports[state].all() {
				switch {
				case !p.needsVerifying() || !p.trust.IsUnexplained() || p.writes.Differs(portstate.Mark|portstate.Spare) || p.presence.IsMissing():
				case g.statusShowsUse(p):
					if p.Active {
						unlisted.plugged++
					}
				case !borneOut:
					unknown++
				}
			}
		}
		unlisted.addPool(home, unknown)
	}
	if n := unlisted.unexplained(g.importer.recordHadLeases); !isMassLoss(n, n+g.total[leased]) {
		g.lift(lossOfRecords)
	} else {
		g.brake(lossOfRecords, "the record lacks %d ports that are plugged, or more than pools keep idle", n)
	}
}

// noteLiveOwners takes Prune's list as a second opinion on the record. If that had lost its
// entries, the list would have many owners whose leases were not restored from it.
func (g *guard) noteLiveOwners(owners map[string]bool) {
	in, accounted := &g.inherited, 0
	in.noneLived = in.noneLived || len(owners)+len(g.claims) == 0
	for owner := range owners {
		if c := g.claims[owner]; c != nil && (c.restored || in.noneLived) {
			accounted++
		}
	}
	if accounted > 0 && len(owners)-accounted < massLoss && in.seconded.IsZero() {
		in.seconded = g.now
	}
}

// isRecordBorneOut reports a record with leases that Prune's list agreed with long ago, and that has had no news since.
func (g *guard) isRecordBorneOut() bool {
	seconded := g.inherited.seconded
	return g.importer.recordHadLeases && !seconded.IsZero() && g.now.Sub(later(seconded, g.rival.last)) >= g.longHold()
}

// isShownFree reports that the port itself says that no pod has it: it was labelled as idle, or its trunk is gone.
func (g *guard) isShownFree(seen *Observation) bool {
	return g.isSpare(seen) || g.importer.recordHadLeases && errors.Is(seen.Defect, ErrBinding)
}

// noteIdle has the idle ports counted soon, if a successor could take them for running pods'.
func (g *guard) noteIdle(pool *keyedPool) {
	if p := pool.ports[idle].first; p != nil && !g.namesAreRecord() && !g.spareTimer.Pending() && !g.statusShowsUse(p) {
		g.timers.Set(&g.spareTimer, g.now.Add(spareAfter))
	}
}

// labelSpares renames idle ports if there are so many that a successor would brake. They
// are handed out last, and get their usual name back then.
func (g *guard) labelSpares() {
	var unlisted unlistedPorts
	plain := map[*keyedPool][]*port{}
	homes := slices.Clone(g.homes[1:])
	eachPool(g.env, homes, func(home *keyedPool) {
		for p := range home.ports[idle].all() {
			if !p.writes.Differs(portstate.Spare) && !g.statusShowsUse(p) {
				plain[home] = append(plain[home], p)
			}
		}
		unlisted.addPool(home, len(plain[home]))
	}, func() {
		hasLeases := g.total[leased] > 0
		if n := unlisted.unexplained(hasLeases); !isMassLoss(n, n+g.total[leased]) {
			return
		}
		allowed := unlisted.stock
		eachPool(g.env, homes, func(home *keyedPool) {
			if hasLeases {
				allowed = home.usualStock()
			}
			ports := plain[home]
			keep := min(allowed, len(ports))
			allowed -= keep
			g.labelUnneeded(home, ports[keep:], home.count(idle)-len(ports)+keep)
		}, func() {})
	})
}

// labelUnneeded spares the ports that the pool has lately needed or been prewarmed with, beside the others that it has.
func (g *guard) labelUnneeded(home *keyedPool, ports []*port, others int) {
	others = max(others, home.promised(g.now.Add(-g.cfg.ReconcileEvery)))
	unneeded := min(len(ports), plan.Surplus(home.reached, g.now.Add(-spareAfter), others))
	for _, p := range ports[:unneeded] {
		if p.state == idle {
			g.recycler.reset(p, classification{condition: needsReset, change: Change{Name: new(spareName)}})
		}
	}
	if unneeded < len(ports) {
		g.noteIdle(home)
	}
}
