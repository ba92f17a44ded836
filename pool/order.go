package pool

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/gate"
)

// bindPatience is how long a new port may stay unbound. Neutron binds before it
// answers a create, so a longer wait would only hold up the waiters.
const bindPatience = 5 * time.Second

// order is one create, and the attach that may follow.
type order struct {
	pool   *keyedPool
	target *Target
	count  int
	placed time.Time
	tick   uint64
	// probe says that it tests whether a starved pool has room again.
	probe bool
	// testsQuota says that the order before it was refused for quota.
	testsQuota bool
	// overlapped says that another create of its project made ports meanwhile.
	overlapped bool
	// answered says that the create has returned.
	answered bool
	// err is why the create or the attach failed.
	err error
	// freed are the ports deleted meanwhile, which may put a refusal out of date.
	freed []*port
	// usable counts its ports that were taken in, and defect says why another was not.
	usable int
	defect error
	// owed is its share of filling.owed, to give back if it fails.
	owed int
}

// doubt is an order that may have made ports without saying so.
type doubt struct {
	*order
	missing int
	since   time.Time
}

// couldHaveMade reports whether a port that nobody knows may come from this order.
func (o *order) couldHaveMade(seen Spec) bool {
	return seen.NetworkID == o.target.Spec.NetworkID && (seen.Host == "" || seen.Host == o.target.Spec.Host)
}

func (m *Manager) openOrder(p *keyedPool, n int, class gate.Class) *order {
	f := &p.filling
	o := &order{
		pool: p, target: p.target, count: n, placed: m.now, tick: m.tick(),
		probe: class == gate.Waiter && m.filler.starved[p] != nil, testsQuota: errors.Is(f.err, ErrQuota), owed: min(n, f.owed),
	}
	f.owed -= o.owed
	f.rushing, f.streaming = true, false
	f.calls++
	f.ordered += n
	m.filler.ordered += n
	m.filler.orders[o] = struct{}{}
	m.filler.headroom.charge(o, m.now)
	return o
}

// carryOut is called inside the gate, and leaves it after the create.
func (m *Manager) carryOut(ctx context.Context, o *order, leaveGate func()) {
	var created []Observation
	err := m.neutron.callInside(ctx, "create", o.count, func(ctx context.Context) (err error) {
		created, err = m.neutron.backend.Create(ctx, Order{
			Target: *o.target, Count: o.count, Name: IdleName, Description: m.cfg.markFor(o.target.Driver, made),
		})
		return err
	})
	leaveGate()

	m.lock()
	defer m.unlock()
	loose := m.receive(o, created, err)
	if len(loose) == 0 {
		m.closeOrder(o)
		return
	}
	m.queueAttach(o.pool, loose)
	// What waited for this create need not wait for the attach.
	m.wakeStalled()
	m.resumeSweep()
}

// receive enters a create's ports. It returns those to attach.
func (m *Manager) receive(o *order, created []Observation, err error) (loose []loosePort) {
	o.answered, o.err = true, err
	if !isPermanent(err) {
		for other := range m.filler.createsOf(o.pool.key.project) {
			other.overlapped = true
		}
	}
	if err == nil {
		// A driver may make fewer ports than it was asked for.
		o.pool.filling.owed += max(0, o.owed-len(created))
	}
	o.pool.filling.ordered -= o.count
	m.filler.ordered -= o.count
	if missing := o.count - len(created); mayStillLand(err) && missing > 0 {
		m.raiseDoubt(o, missing)
	} else {
		m.filler.headroom.discharge(o)
	}

	for i := range created {
		seen := &created[i]
		if m.ports[seen.Port.ID] != nil {
			continue
		}
		p := m.enter(seen, o.pool, activating)
		p.fresh, p.patience = true, m.now.Add(bindPatience)
		p.bornActive = seen.Port.Active && !o.target.NeedsAttach
		if o.target.NeedsAttach && (len(seen.Port.Addresses) > 0 || errors.Is(seen.Defect, ErrNotReady)) {
			m.hold(p)
			loose = append(loose, loosePort{p, *seen, o})
		} else {
			o.tally(m.dispose(p, seen))
		}
	}
	return loose
}

func (o *order) tally(defect error) {
	if defect == nil {
		o.usable++
	}
	o.defect = cmp.Or(o.defect, defect)
}

func (m *Manager) closeOrder(o *order) {
	p, f, err := o.pool, &o.pool.filling, o.err
	f.calls--
	f.delivered = true
	delete(m.filler.orders, o)
	m.touch(p)
	m.wakeStalled()
	m.deleter.progress.raise()
	m.resumeSweep()
	if m.life.closed() {
		return
	}
	if err == nil && o.usable == 0 && !p.retired {
		err = cmp.Or(o.defect, errors.New("the create returned no usable port"))
	}
	if err != nil {
		f.owed = min(p.size.Batch, f.owed+o.owed)
		m.orderFailed(o, err)
		return
	}
	f.err, f.setback = nil, nil
	if f.limit *= 2; f.limit >= p.size.Batch {
		f.limit = 0
	}
	p.demand.Refilled(m.now.Sub(o.placed))
}

func (m *Manager) orderFailed(o *order, err error) {
	p := o.pool
	if isScarcity(err) && o.count > 1 {
		// There may be room for fewer.
		p.filling.limit = o.count / 2
		if errors.Is(err, ErrNoAddresses) {
			p.filling.limit = 1
			m.filler.headroom.distrust(o)
		}
		return
	}
	if p.filling.err == nil || !isPermanent(err) {
		m.outbox.warn("could not create ports", "pool", p.key.String(), "error", err)
	}
	p.filling.err = err
	switch {
	case errors.Is(err, ErrQuota) && m.filler.mayHaveCountedTwice(o):
		p.filling.limit = 1
		m.backOff(p, err)
		m.delayWaiters(p, WaitRoom, err, p.filling.setback.urgentRetry)
		if p.waiters.Len() > 0 {
			m.filler.starved[p] = err
		}
	case isScarcity(err):
		p.filling.limit = 1
		if !slices.ContainsFunc(o.freed, m.scopeOf(p, err).hasPort) {
			m.backOff(p, err)
			m.starve(p, err)
		}
	default:
		m.newPortFailed(p, err)
	}
}

// newPortFailed slows a pool down, or after a refusal stops it until it is asked
// for again. Otherwise it would replace bad ports with bad ports for ever.
func (m *Manager) newPortFailed(p *keyedPool, err error) {
	m.backOff(p, err)
	if !isPermanent(err) || errors.Is(err, ErrPortGone) {
		m.delayWaiters(p, WaitBackOff, err, p.filling.setback.urgentRetry)
		return
	}
	p.filling.err, p.inDemand = err, false
	m.refuseLast(p, p.supply().Shortfall(), err)
	m.failPrewarms(p, err)
}

// refuseLast refuses the n waiters at the end of the line.
func (m *Manager) refuseLast(p *keyedPool, n int, err error) {
	for range n {
		m.refuse(p.waiters.Back().Value.(*turn), err)
	}
	if n > 0 {
		// The cause may be a stale answer of Resolve, such as a network's only subnet.
		m.dropAliases(p)
	}
}

func (m *Manager) delayWaiters(p *keyedPool, reason WaitReason, cause error, retry time.Time) {
	p.filling.err = cause
	for e := p.waiters.Front(); e != nil; e = e.Next() {
		m.delay(e.Value.(*turn), reason, cause, retry)
	}
}
