package pool

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/gate"
)

// findPool puts a new turn in line, resolving its Spec first if that is new.
// Turns for one Spec share the resolving, and keep their order.
func (m *Manager) findPool(t *turn) {
	others, underWay := m.resolving[t.asked]
	if p := m.aliases[t.asked]; p != nil && !underWay {
		m.enqueue(t, p)
		return
	}
	t.stage = WaitResolving
	m.resolving[t.asked] = append(others, t)
	if !underWay {
		m.outliveCall(t)
		m.spawn(func(ctx context.Context) { m.resolveForTurns(ctx, t.asked, t.req.Spec) })
	}
}

// resolve asks the Backend until it answers or ctx ends. delayed is as for persist.
func (m *Manager) resolve(ctx context.Context, spec Spec, delayed func(error, time.Time)) (target Target, err error) {
	err = m.persist(ctx, delayed, func() (err error) {
		target, err = m.neutron.resolve(ctx, spec)
		return err
	})
	return target, err
}

func (m *Manager) resolveForTurns(ctx context.Context, asked Key, spec Spec) {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var abandoned bool
	target, err := m.resolve(ctx, spec, func(cause error, retry time.Time) {
		turns := slices.DeleteFunc(m.resolving[asked], func(t *turn) bool { return t.over })
		m.resolving[asked] = turns
		for _, t := range turns {
			m.delay(t, WaitResolving, cause, retry)
		}
		if abandoned = len(turns) == 0; abandoned {
			delete(m.resolving, asked)
			giveUp()
		}
	})
	if abandoned {
		return
	}

	m.lock()
	defer m.unlock()
	for _, t := range m.resolving[asked] {
		switch {
		case t.over:
		case err != nil:
			m.refuse(t, err)
		case slices.ContainsFunc(t.drains, func(s Selector) bool { return s.matchesSource(target.Spec, target.DrawsFrom) }):
			m.refuse(t, ErrDrained)
		default:
			m.enqueue(t, m.poolFor(asked, target))
		}
	}
	delete(m.resolving, asked)
}

// serve gives a pool's idle ports to its waiters, the oldest to the first.
func (m *Manager) serve(p *keyedPool) {
	for p.waiters.Len() > 0 {
		port := p.ports[idle].first
		if port == nil {
			port = m.siblingPort(p)
		}
		if port == nil {
			return
		}
		m.handOver(p.waiters.Front().Value.(*turn), port)
	}
}

// siblingPort finds an idle port that differs from the pool's only in its
// groups. Changing those is cheaper than a create.
func (m *Manager) siblingPort(p *keyedPool) *port {
	if p.size.NoPool {
		return nil
	}
	for _, sibling := range m.byHost[p.key.host] {
		if sibling.count(idle) <= sibling.waiters.Len() || len(sibling.prewarms) > 0 || sibling.key.family() != p.key.family() {
			continue
		}
		port := sibling.ports[idle].first
		if sibling.key.subnets == p.key.subnets || p.key.subnets != "" && p.accepts(port.spec.SubnetIDs) {
			return port
		}
	}
	return nil
}

// handOver makes a port the turn's, and grants it once it has the right name and groups.
func (m *Manager) handOver(t *turn, p *port) {
	c := t.claim
	m.dequeue(t)
	c.port, p.claim, t.stage = p, c, WaitWriting
	t.cause, t.retry = nil, time.Time{}
	m.move(p, leased)

	var change Change
	if m.namesAreRecord() {
		change.Name = &c.owner
	}
	if filter := t.pool.spec.filter(); !filter.equal(p.spec.filter()) {
		change.Filter = new(filter)
	}
	if change == (Change{}) {
		m.handedOver(t, nil)
		return
	}
	m.write(p, &t.effort, func(ctx context.Context) error {
		return m.persist(ctx, m.delayer(t), func() error { return m.update(gate.Caller, p, change) })
	}, func(err error) { m.handedOver(t, err) })
}

func (m *Manager) handedOver(t *turn, err error) {
	c := t.claim
	switch {
	case t.over:
	case c.port.state == gone:
		// Deleted behind our back. The owner has lost nothing, not even its place.
		c.port, t.stage, t.hit = nil, WaitCreating, false
		t.place = t.pool.waiters.PushFront(t)
		m.touch(t.pool)
		m.turnMoved.raise()
	case err != nil:
		m.refuse(t, fmt.Errorf("preparing port %s: %w", c.port.ID, err))
	default:
		if c.port.home != t.pool {
			m.file(c.port, t.pool, leased)
			c.port.setSpec(*c.port.spec)
			m.deleter.progress.raise() // the sibling may be draining
		}
		if t.hit {
			m.hits++
		} else {
			m.misses++
		}
		m.grant(t)
		if m.cfg.NamePorts && !m.namesAreRecord() {
			m.repair(c, Change{Name: &c.owner})
		}
	}
}
