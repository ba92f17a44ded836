package pool

import (
	"slices"
	"time"
)

// firstFollowUp is the least time between two searches for a lost create's ports.
const firstFollowUp = time.Second

// raiseDoubt holds a pool's orders until Neutron has been searched for the
// ports that a create may have made.
func (m *Manager) raiseDoubt(o *order, missing int) {
	m.filler.doubts = append(m.filler.doubts, &doubt{order: o, missing: missing, since: m.now})
	o.pool.filling.doubts++
	o.pool.filling.unswept = m.tick()
	m.reconcileBy(m.now)
}

// explainStray counts a port that turned up towards the doubt that fits it
// best, and returns that doubt's pool.
func (m *Manager) explainStray(seen Spec) *keyedPool {
	fits := func(d *doubt) bool { return d.missing > 0 && d.couldHaveMade(seen) }
	i := slices.IndexFunc(m.filler.doubts, func(d *doubt) bool { return fits(d) && d.target.Spec.filter().equal(seen.filter()) })
	if i < 0 {
		return nil
	}
	m.filler.doubts[i].missing--
	return m.filler.doubts[i].pool
}

// reviewDoubts follows a search of Neutron. A doubt ends when its ports have
// turned up, or a listing begun a whole CallTimeout later has not shown them.
// Any that come later still are found by the periodic reconcile.
func (m *Manager) reviewDoubts(s *sweep, listed bool) {
	m.filler.doubts = slices.DeleteFunc(m.filler.doubts, func(d *doubt) bool {
		f := &d.pool.filling
		m.touch(d.pool)
		// Ports that the sweep could not tell from another order's are looked at when that ends.
		conclusive := listed && !s.deferredAnyOf(d.order)
		if conclusive && f.unswept < s.began {
			f.unswept = 0
		}
		deadline := d.since.Add(m.cfg.CallTimeout)
		if d.missing > 0 && (!conclusive || s.beganAt.Before(deadline)) {
			if pause := min(m.now.Sub(d.since), deadline.Sub(m.now)); f.unswept == 0 && listed {
				m.reconcileBy(m.now.Add(max(firstFollowUp, pause)))
			} else if f.unswept != 0 && !listed {
				m.reconcileBy(m.now.Add(firstFollowUp))
			}
			return false
		}
		if f.doubts--; f.doubts == 0 {
			f.unswept = 0
		}
		m.filler.headroom.discharge(d.order)
		return true
	})
	m.wakeStalled()
}

// sighting is an unknown port that may belong to a create under way.
type sighting struct {
	spec  Spec
	first uint64 // the tick at which it was first seen
}

func (f *filler) mayBeOnOrder(port sighting) bool {
	for o := range f.orders {
		if !o.answered && o.tick < port.first && o.couldHaveMade(port.spec) {
			return true
		}
	}
	return false
}

func (s *sweep) deferredAnyOf(o *order) bool {
	for _, port := range s.deferred {
		if o.couldHaveMade(port.spec) {
			return true
		}
	}
	return false
}

// resumeSweep follows a create's answer. A deferred port that no create under
// way can account for is a stray, and one that a doubt waited for is settled.
func (m *Manager) resumeSweep() {
	for id, port := range m.reconciler.deferred {
		if m.filler.mayBeOnOrder(port) {
			continue
		}
		if m.ports[id] == nil || slices.ContainsFunc(m.filler.doubts, func(d *doubt) bool { return d.couldHaveMade(port.spec) }) {
			m.reconcileBy(m.now)
		}
		if m.ports[id] != nil {
			delete(m.reconciler.deferred, id)
		}
	}
}

// expectLateWrite has Neutron compared once an update of unknown outcome has
// had the time to land.
func (m *Manager) expectLateWrite() {
	m.reconciler.lateUntil = m.now.Add(m.cfg.CallTimeout)
	m.reconcileBy(m.reconciler.lateUntil)
}
