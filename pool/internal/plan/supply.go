// Package plan sizes pools and orders. It is arithmetic only: no lock, clock or I/O.
package plan

import (
	"slices"
	"time"
)

// Supply is what one pool has and needs.
type Supply struct {
	Waiters, Idle int
	// Coming ports will be idle in a moment: they are ordered, activating or being cleaned.
	Coming int
	// Recovering ports rest after a restart or a change of groups, and Cooling ones after a release.
	Recovering, Cooling int
}

// Shortfall is the number of waiters that no port is on its way for. Resting
// ports do not count, since a create is quicker than a cool-down.
func (s Supply) Shortfall() int { return max(0, s.Waiters-s.Idle-s.Coming) }

// Spare is what will be idle once the waiters are served. It counts recovering
// ports, or every restart would make a second set.
func (s Supply) Spare() int { return s.Idle + s.Coming + s.Recovering - s.Waiters }

// Missing is the number of new ports it takes for goal ports to be idle in the end.
func (s Supply) Missing(goal int) int {
	if goal == 0 {
		return 0
	}
	return max(0, goal-s.Spare()-s.Cooling)
}

// Share is one call's part of a shortfall that several lanes work on. It aims
// for all lanes to end together, taking the ports on order as half made.
//
// The lanes have two batches between them. Calls that meet on one API worker
// all end late, and the smaller they are, the more the other workers take over.
func Share(shortfall, ordered, lanes, batch int) int {
	return min(shortfall, perLane(shortfall+ordered/2, lanes), perLane(2*batch, lanes))
}

// SubportShare is Share for ports that must be attached, with so many lanes busy.
//
// A trunk takes one attach at a time, so the lanes cannot end together, and small
// last calls would only add attaches. One of several lanes stays free: more creates
// would slow the attach, for which the ports that are made already wait.
func SubportShare(shortfall, busy, lanes, batch int) int {
	if lanes > 2 && busy >= lanes-1 {
		return 0
	}
	return min(shortfall, perLane(2*batch, lanes))
}

func perLane(ports, lanes int) int { return (ports + lanes - 1) / lanes }

// Bulk is how many of the wanted ports one call may ask for, given the free
// addresses. Half of them are left for whoever else uses the subnet meanwhile.
func Bulk(want, free int) int { return min(want, max(1, free/2)) }

// Surplus is the number of idle ports above keep that were not needed since
// cutoff. reached[i] is when the pool last grew to i+1 idle ports.
func Surplus(reached []time.Time, cutoff time.Time, keep int) int {
	untouched := slices.IndexFunc(reached, cutoff.Before)
	if untouched < 0 {
		untouched = len(reached)
	}
	return max(0, untouched-keep)
}
