package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	// answered says that the create has returned.
	answered bool
	// roomFreed says that a port was deleted meanwhile, so a refusal may be out of date.
	roomFreed bool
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
		probe: class == gate.Waiter && m.filler.starved[p] != nil, owed: min(n, f.owed),
	}
	f.owed -= o.owed
	f.rushing = true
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

	var unattached []Observation
	m.locked(func() {
		if unattached, err = m.receive(o, created, err); len(unattached) == 0 {
			m.closeOrder(o, err)
		}
	})
	if len(unattached) > 0 {
		m.attach(ctx, o, unattached, err)
	}
}

// receive enters a create's ports. It returns those to attach, and what went wrong.
func (m *Manager) receive(o *order, created []Observation, err error) (unattached []Observation, _ error) {
	o.answered = true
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

	var defect error
	usable := 0
	for i := range created {
		seen := &created[i]
		if m.ports[seen.Port.ID] != nil {
			continue
		}
		p := m.enter(seen, o.pool, activating)
		p.fresh, p.patience = true, m.now.Add(bindPatience)
		p.bornActive = seen.Port.Active && !o.target.NeedsAttach
		if o.target.NeedsAttach && len(seen.Port.Addresses) > 0 {
			m.hold(p)
			unattached = append(unattached, *seen)
		} else {
			m.dispose(p, seen)
		}
		if p.state == deleting {
			defect = cmp.Or(seen.Defect, defect)
		} else {
			usable++
		}
	}
	if err == nil && usable == 0 {
		err = cmp.Or(defect, errors.New("the create returned no usable port"))
	}
	return unattached, err
}

func (m *Manager) attach(ctx context.Context, o *order, rest []Observation, createErr error) {
	// Past this, new ports stand a better chance than these.
	patience, giveUp := context.WithTimeout(ctx, m.cfg.SettleTimeout)
	defer giveUp()
	ports := map[string]*port{}
	m.locked(func() {
		for _, seen := range rest {
			ports[seen.Port.ID] = m.ports[seen.Port.ID]
		}
	})
	var last error
	_ = m.persist(patience, func(cause error, retry time.Time) { // last has the result
		m.delayWaiters(o.pool, WaitBackOff, cause, retry)
		if o.pool.retired {
			giveUp()
		}
	}, func() error {
		rest, last = m.attachOnce(ctx, o, rest, ports)
		return last
	})

	m.lock()
	defer m.unlock()
	for _, seen := range rest {
		m.discard(ports[seen.Port.ID])
		m.letGo(ports[seen.Port.ID])
	}
	m.closeOrder(o, cmp.Or(last, createErr))
}

// attachOnce returns the ports that are still not attached.
func (m *Manager) attachOnce(ctx context.Context, o *order, rest []Observation, ports map[string]*port) ([]Observation, error) {
	attacher, ok := m.neutron.backend.(Attacher)
	if !ok {
		return rest, fmt.Errorf("%w: the %s driver asks for an attach that it cannot do", ErrUnsupported, o.target.Driver)
	}
	var attached []Observation
	err := m.neutron.call(ctx, gate.Waiter, "attach", len(rest), func(ctx context.Context) (err error) {
		attached, err = attacher.Attach(ctx, *o.target, rest)
		return err
	})

	m.lock()
	defer m.unlock()
	var left []Observation
	for _, before := range rest {
		i := slices.IndexFunc(attached, func(seen Observation) bool { return seen.Port.ID == before.Port.ID })
		if i < 0 {
			left = append(left, before)
			continue
		}
		p := ports[before.Port.ID]
		m.observe(p, &attached[i]) // also if it is being deleted, which needs its trunk
		if m.letGo(p); p.state == activating {
			m.dispose(p, &attached[i])
		}
	}
	switch {
	case len(left) == 0:
		return nil, nil
	case err == nil:
		err = fmt.Errorf("%d of %d ports were not attached", len(left), len(rest))
	}
	return left, err
}

func (m *Manager) closeOrder(o *order, err error) {
	p, f := o.pool, &o.pool.filling
	f.calls--
	delete(m.filler.orders, o)
	m.touch(p)
	m.wakeStalled()
	m.deleter.progress.raise()
	m.resumeSweep()
	if m.life.closed() {
		return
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
	case isScarcity(err):
		p.filling.limit = 1
		if !o.roomFreed {
			m.backOff(p, err)
			m.starve(p, err)
		}
	case isPermanent(err) && !errors.Is(err, ErrPortGone):
		m.giveUpFilling(p, err)
	default:
		m.backOff(p, err)
		m.delayWaiters(p, WaitBackOff, err, p.filling.setback.urgentRetry)
	}
}

// giveUpFilling stops a pool from ordering until it is asked for again.
func (m *Manager) giveUpFilling(p *keyedPool, err error) {
	p.filling.err, p.inDemand = err, false
	m.backOff(p, err)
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
