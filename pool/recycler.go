package pool

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/portpool/portpool/pool/internal/gate"
)

const (
	// Under steady churn, returned ports are inspected together once in
	// inspectEvery. After a quiet time, inspectBurst passes may come at once.
	inspectEvery = 2 * time.Second
	inspectBurst = 3
	// lookAgain is the wait for a port that has not settled.
	lookAgain = time.Second
	// listByMarkFrom is the number of ports from which it may be cheaper to list
	// all ours than to name them.
	listByMarkFrom = 200
)

// recycler turns returned ports into idle ones: it reads them in batches,
// writes only what differs, and deletes what cannot be reset.
type recycler struct {
	queue   []*port
	running bool
	// nextPass is the earliest time for a pass that no pool is in a hurry for.
	nextPass time.Time
	hurry    chan struct{}
	resets   crew
	backOff  *backoff.ExponentialBackOff
}

func newRecycler(cfg Config) recycler {
	return recycler{hurry: make(chan struct{}, 1), resets: newCrew(cfg), backOff: newBackOff(lookAgain/2, 30*time.Second)}
}

// rest starts a port's cool-down.
func (m *Manager) rest(p *port, state portState) {
	p.patience = m.now.Add(m.cfg.CoolDown + m.cfg.SettleTimeout)
	if m.cfg.CoolDown == 0 {
		m.clean(p)
		return
	}
	m.move(p, state)
	m.schedule(p, m.cfg.CoolDown)
}

// reinspect cleans a port that needs no rest.
func (m *Manager) reinspect(p *port) {
	p.patience = m.now.Add(m.cfg.SettleTimeout)
	m.clean(p)
}

func (m *Manager) clean(p *port) {
	m.move(p, cleaning)
	m.proceed(p)
}

// postpone keeps a port out of its pool's supply until it is looked at again.
func (m *Manager) postpone(p *port, d time.Duration) {
	if p.fresh {
		m.move(p, settling)
	} else {
		m.move(p, cooling)
	}
	m.schedule(p, d)
}

func (m *Manager) queueInspection(p *port) {
	r := &m.recycler
	r.queue = append(r.queue, p)
	if !r.running {
		r.running = true
		m.spawn(m.inspectQueue)
	}
}

// hurryInspection is for a pool that cannot wait for the next pass.
func (m *Manager) hurryInspection(p *keyedPool) {
	if p.needsItsCleaningPorts() {
		nudge(m.recycler.hurry)
	}
}

func (p *keyedPool) needsItsCleaningPorts() bool { return p.count(cleaning) > 0 && p.isAwaited() }

func (m *Manager) inspectQueue(ctx context.Context) {
	for {
		ports, wait, more := m.nextInspection()
		switch {
		case !more:
			return
		case len(ports) > 0:
			m.inspect(ctx, ports)
		case !sleep(ctx, wait, m.recycler.hurry):
			return
		}
	}
}

func (m *Manager) nextInspection() (ports []*port, wait time.Duration, more bool) {
	m.lock()
	defer m.unlock()
	r := &m.recycler
	r.queue = slices.DeleteFunc(r.queue, func(p *port) bool { return p.state != cleaning })
	if len(r.queue) == 0 || m.life.closed() {
		r.running, r.queue = false, nil
		return nil, 0, false
	}
	if wait = r.nextPass.Sub(m.now); wait > 0 && !slices.ContainsFunc(r.queue, func(p *port) bool { return p.home.isAwaited() }) {
		return nil, wait, true
	}
	owed := min(max(wait, -(inspectBurst-1)*inspectEvery), 0)
	r.nextPass = m.now.Add(owed + inspectEvery)
	ports, r.queue = r.queue, nil
	return ports, 0, true
}

func (m *Manager) inspect(ctx context.Context, ports []*port) {
	var handles []Handle
	var known int
	m.locked(func() {
		known = len(m.ports)
		yield := m.yielder()
		for _, p := range ports {
			handles = append(handles, p.handle())
			yield()
		}
	})
	found, err := m.read(ctx, handles, known)

	m.lock()
	defer m.unlock()
	var pause time.Duration
	if err != nil {
		if m.life.closed() {
			return
		}
		m.outbox.warn("could not inspect returned ports", "ports", len(ports), "error", err)
		pause = m.recycler.backOff.NextBackOff()
	}
	yield := m.yielder()
	for _, p := range ports {
		switch seen := found.byID[p.ID]; {
		case p.state != cleaning:
		case err != nil:
			m.postpone(p, pause)
		case seen == nil:
			m.bury(p)
		default:
			if defect := m.dispose(p, seen); defect != nil && p.fresh {
				m.newPortFailed(p.home, defect)
			}
		}
		yield()
	}
}

// read returns those of the ports that exist, and perhaps others.
func (m *Manager) read(ctx context.Context, ports []Handle, known int) (listing, error) {
	if len(ports) < listByMarkFrom || len(ports) < known/10 {
		return m.neutron.list(ctx, gate.Waiter, Query{Ports: ports}, 0)
	}
	found, err := m.neutron.list(ctx, gate.Waiter, Query{MarkID: m.cfg.ID}, known/100)
	ports = slices.DeleteFunc(ports, func(h Handle) bool { return found.byID[h.Port.ID] != nil })
	if err != nil || len(ports) == 0 {
		return found, err
	}
	unmarked, err := m.neutron.list(ctx, gate.Waiter, Query{Ports: ports}, 0)
	for _, seen := range unmarked.ports {
		found.add(seen)
	}
	return found, err
}

// dispose takes an unleased port's next step, from what Neutron has just shown.
// If that is to delete it, it returns why.
func (m *Manager) dispose(p *port, seen *Observation) (defect error) {
	ruling := m.cfg.judge(p, seen)
	if ruling.verdict != unsettled {
		m.observe(p, seen)
	}
	switch ruling.verdict {
	case fit:
		m.putInStock(p)
	case needsReset, needsUnbind:
		m.move(p, cleaning)
		m.assign(&m.recycler.resets, func(context.Context) { m.reset(p, ruling) })
	case notOurs:
		m.outbox.warn("leaving a port alone", "port", p.ID, "reason", ruling.why)
		m.move(p, gone)
	case unsettled:
		if m.now.Before(p.patience) {
			m.postpone(p, lookAgain)
			return nil
		}
		defect = fmt.Errorf("%w: port %s: %s", ErrBinding, p.ID, ruling.why)
	case unfit:
		defect = cmp.Or(seen.Defect, fmt.Errorf("port %s cannot be used: %s", p.ID, ruling.why))
	}
	if defect != nil {
		m.outbox.warn("deleting a port that cannot be used", "port", p.ID, "reason", ruling.why)
		m.discard(p)
	}
	return defect
}

// putInStock makes a clean port idle, or first waits for a subport to be ACTIVE.
func (m *Manager) putInStock(p *port) {
	m.recycler.backOff.Reset()
	if p.isSubport() && !p.Active {
		m.awaitActivation(p)
		return
	}
	p.Active, p.fresh, p.groupsUnsure = p.isSubport(), false, false
	m.move(p, idle)
}

func (m *Manager) reset(p *port, ruling ruling) {
	var wanted bool
	m.locked(func() {
		if wanted = p.state == cleaning; wanted {
			m.hold(p)
		}
	})
	if !wanted {
		return
	}
	var err error
	if ruling.verdict == needsUnbind {
		_, err = m.rebind(gate.Waiter, p, Placement{})
	} else {
		err = m.update(gate.Waiter, p, ruling.change)
	}

	m.lock()
	defer m.unlock()
	// If it is still cleaning by then, as after an unbind, it is inspected again.
	defer m.letGo(p)
	switch {
	case p.state != cleaning || m.life.closed():
	// Without our mark, the driver could not tell what the port should look like.
	case err == nil && ruling.verdict == needsReset && (ruling.change.Description == nil || p.origin == adopted):
		// A subport that was switched off may have gone DOWN since it was read.
		p.Active = p.Active && !ruling.change.Scrub
		m.putInStock(p)
	case err == nil && m.now.Before(p.patience):
	case err != nil && !p.tainted && !isPermanent(err):
		m.postpone(p, m.recycler.backOff.NextBackOff())
	default:
		m.outbox.warn("deleting a port that could not be reset", "port", p.ID, "error", err)
		m.discard(p)
		if p.fresh && err != nil {
			m.newPortFailed(p.home, err)
		}
	}
}
