package pool

import "slices"

// acquireGroup is one attempt of AcquireAll.
type acquireGroup struct{ claims []*claim }

// joinGroup notes who has asked for a claim. A nil group is a plain Acquire, whose
// caller may be given the lease, so no group may undo it any more.
func (l *lessor) joinGroup(c *claim, group *acquireGroup) {
	switch _, provisional := l.provisional[c]; {
	case !provisional:
	case group == nil:
		delete(l.provisional, c)
	case !slices.Contains(group.claims, c):
		l.provisional[c]++
		group.claims = append(group.claims, c)
	}
}

// endGroup keeps a group's leases, or releases those that nobody else knows of.
// It returns the releases that are still under way.
func (l *lessor) endGroup(group *acquireGroup, keep bool) (releases []*future) {
	for _, c := range group.claims {
		groups, provisional := l.provisional[c]
		if !keep && groups > 1 {
			l.provisional[c]--
			continue
		}
		delete(l.provisional, c)
		if keep || !provisional || c.restored || l.claims[c.owner] != c {
			continue
		}
		c.unused = true // so its port needs no rest
		// Only this claim ends. A lease of its owner that has yet to turn up may be a running pod's.
		c.ending = byOwner
		if l.release(c); c.releasing != nil {
			releases = append(releases, c.releasing)
		}
	}
	return releases
}
