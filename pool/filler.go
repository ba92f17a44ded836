package pool

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/singleflight"

	"github.com/portpool/portpool/pool/internal/gate"
	"github.com/portpool/portpool/pool/internal/plan"
)

// filler decides when pools order new ports, and how many.
type filler struct {
	orders map[*order]struct{}
	// ordered counts the ports of all creates under way.
	ordered int
	// doubts are the creates that may have made ports without saying so.
	doubts   []*doubt
	headroom headroom
	// starved has the pools whose waiters have met a full quota, subnet or trunk.
	starved map[*keyedPool]error
	// stalled has the pools that hold back for other pools' sake.
	stalled map[*keyedPool]struct{}
	// budgetSpent says that some of them do so for the idle budget.
	budgetSpent bool
}

func newFiller() filler {
	return filler{
		orders: map[*order]struct{}{}, headroom: headroom{networks: map[string]*networkRoom{}},
		starved: map[*keyedPool]error{}, stalled: map[*keyedPool]struct{}{},
	}
}

// filling is the filler's state for one pool.
type filling struct {
	// flight merges all the reasons to order that come up while the pool stands
	// at the gate. The order is sized only once it is through.
	flight singleflight.Group
	// calls counts the orders under way, and ordered their ports until they exist.
	calls, ordered int
	// Since the line was last empty, rushing says that an order was placed, and
	// delivered that one has ended.
	rushing, delivered bool
	// streaming says that owners kept coming after that, since the last order.
	streaming bool
	// owed is what is left of the Batch that falling below Min called for.
	// Waiters' ports count towards it: a lone first pod gets 1, and 9 follow.
	owed int
	// limit caps an order after a larger one was refused. 0 means no cap.
	limit  int
	doubts int
	// unswept is the tick of a create of unknown outcome, until Neutron has been
	// searched for its ports. Nothing is ordered meanwhile.
	unswept uint64
	err     error
	setback *setback
	// loose are the ports that wait for the attach under way, if attaching.
	loose     []loosePort
	attaching bool
}

// setback is a pool's back-off after failed orders.
type setback struct {
	urgent, patient           *backoff.ExponentialBackOff
	urgentRetry, patientRetry time.Time
}

// fill starts an order if the pool needs one.
func (m *Manager) fill(p *keyedPool) {
	f := &p.filling
	if p.waiters.Len() == 0 {
		f.rushing, f.delivered, f.streaming = false, false, false
		if m.filler.starved[p] != nil {
			delete(m.filler.starved, p)
			m.wakeStalled()
		}
	}
	if m.filler.budgetSpent && m.budgetLeft() > 0 {
		m.filler.budgetSpent = false
		m.wakeStalled()
	}
	switch {
	case !p.inDemand || !p.keepsPorts():
		f.owed = 0
	case f.owed == 0 && max(0, p.supply().Spare()) < m.minimum(p):
		f.owed = p.size.Batch
	}
	if n, class := m.need(p); n > 0 {
		f.flight.DoChan(flightName(class), func() (any, error) {
			m.populate(p, class)
			return nil, nil
		})
	}
}

// flightName keeps waiters from joining a flight that stands in the slow line.
func flightName(class gate.Class) string {
	if class == gate.Background {
		return "refill"
	}
	return "waiters"
}

func (m *Manager) minimum(p *keyedPool) int {
	if m.cfg.FollowDemand {
		return max(p.size.Min, p.demand.Reserve(m.now))
	}
	return p.size.Min
}

// need is the size and priority of the order that the pool would place now.
func (m *Manager) need(p *keyedPool) (int, gate.Class) {
	f := &p.filling
	if p.retired || p.target == nil || f.unswept != 0 {
		return 0, gate.Background
	}
	n, class := m.waitersNeed(p), gate.Waiter
	if n == 0 {
		n, class = m.stockNeed(p), gate.Background
	}
	if n > 0 && (m.filler.headroom.isCrowded(p.target) || m.filler.quotaIsBeingTested(p)) {
		m.filler.stalled[p] = struct{}{}
		return 0, class
	}
	if f.limit > 0 {
		n = min(n, f.limit)
	}
	return min(n, p.size.Batch), class
}

func (m *Manager) waitersNeed(p *keyedPool) int {
	f, lanes := &p.filling, m.cfg.MaxCallsPerPool
	if f.setback != nil {
		if m.now.Before(f.setback.urgentRetry) {
			return 0
		}
		lanes = 1
	}
	if f.calls >= lanes {
		return 0
	}
	shortfall := p.supply().Shortfall()
	if shortfall > 0 && f.calls == 0 && !f.rushing {
		// The first of a burst waits for one port, not for a whole call's worth.
		return 1
	}
	// Subports come in full batches, since their attaches take turns whatever the lanes do.
	share := shortfall
	if !p.target.NeedsAttach {
		share = plan.Share(shortfall, f.ordered, lanes, p.size.Batch)
	}
	if share > 0 && share < f.owed && f.streaming {
		// A refill that waited for the line to empty would never come.
		return share + m.roomForStock(p, f.owed-share)
	}
	return share
}

// stockNeed is what Min and Prewarm call for, within Max and the idle budget.
func (m *Manager) stockNeed(p *keyedPool) int {
	f, supply := &p.filling, p.supply()
	n := max(f.owed, supply.Missing(p.prewarmGoal()))
	if n == 0 || f.calls > 0 || supply.Shortfall() > 0 {
		return 0
	}
	if s := f.setback; s != nil && (m.now.Before(s.urgentRetry) || len(p.prewarms) == 0 && m.now.Before(s.patientRetry)) {
		return 0
	}
	if p.size.Max > 0 && supply.Spare() >= p.size.Max {
		f.owed = 0
		return 0
	}
	if n = m.roomForStock(p, n); n == 0 {
		m.filler.stalled[p] = struct{}{}
		m.filler.budgetSpent = m.filler.budgetSpent || m.budgetLeft() <= 0
	}
	return n
}

// roomForStock is how many of n ports that nobody waits for the pool may order.
func (m *Manager) roomForStock(p *keyedPool, n int) int {
	if m.othersStarve(p) {
		return 0
	}
	if p.size.Max > 0 {
		n = min(n, p.size.Max-max(0, p.supply().Spare()))
	}
	return max(0, min(n, m.budgetLeft()))
}

func (m *Manager) budgetLeft() int {
	if m.cfg.IdleBudget == 0 {
		return maxBatch
	}
	left := m.cfg.IdleBudget - m.filler.ordered
	for _, state := range []portState{settling, activating, idle, recovering, cleaning} {
		left -= m.total[state]
	}
	return left
}

func (m *Manager) wakeStalled() {
	for p := range m.filler.stalled {
		m.touch(p)
	}
	clear(m.filler.stalled)
}

// populate is one flight: through the gate, then one order.
func (m *Manager) populate(p *keyedPool, class gate.Class) {
	// The flight's goroutine is not one that Start waits for, unless it says so.
	var closed bool
	m.locked(func() {
		if closed = m.life.closed(); !closed {
			m.life.work.Add(1)
		}
	})
	if closed {
		return
	}
	defer m.life.work.Done()

	ctx := m.life.ctx
	if m.neutron.gate.Enter(ctx, class) != nil {
		return
	}
	leave := sync.OnceFunc(m.neutron.gate.Leave)
	defer leave()
	if o := m.placeOrder(ctx, p, class); o != nil {
		m.carryOut(ctx, o, leave)
	}
}

// placeOrder ends the flight, and returns nil if the need has passed.
func (m *Manager) placeOrder(ctx context.Context, p *keyedPool, class gate.Class) *order {
	var uncounted string
	m.locked(func() {
		if n, _ := m.need(p); n > 1 && m.filler.headroom.needsCount(p.target, m.now) {
			uncounted = p.key.network
		}
	})
	if uncounted != "" {
		m.countAddresses(ctx, uncounted)
	}

	m.lock()
	defer m.unlock()
	// Whoever joined this flight since is not left out: settling the pool works
	// out the need afresh, and starts the next.
	p.filling.flight.Forget(flightName(class))
	m.touch(p)
	n, needed := m.need(p)
	if n == 0 || needed != class {
		return nil
	}
	if n > 1 && uncounted == "" && m.filler.headroom.needsCount(p.target, m.now) {
		n = 1
	}
	return m.openOrder(p, plan.Bulk(n, m.filler.headroom.free(p.target)), class)
}

// backOff delays a pool's next order.
func (m *Manager) backOff(p *keyedPool, cause error) {
	f := &p.filling
	if f.setback == nil {
		f.setback = &setback{urgent: urgentBackOff(), patient: patientBackOff()}
	}
	s := f.setback
	// Lanes that fail together are one failure.
	if m.now.Before(s.urgentRetry) {
		return
	}
	pause := s.urgent.NextBackOff()
	if isPermanent(cause) {
		pause = min(pause, time.Second) // the next owner waits this long to be refused
	}
	s.urgentRetry = m.now.Add(pause)
	m.after(pause, func() { m.touch(p) })
	if !m.now.Before(s.patientRetry) {
		pause = s.patient.NextBackOff()
		s.patientRetry = m.now.Add(pause)
		m.after(pause, func() { m.touch(p) })
	}
}
