package pool

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/gate"
)

// loosePort is a new port that is held until it is on its trunk.
type loosePort struct {
	*port
	seen  Observation
	order *order
}

// queueAttach has new ports attached, and then their order closed. A trunk takes
// one write at a time, and a write costs as much as several ports do. So all that
// a pool's creates deliver during one attach go into the next.
func (m *Manager) queueAttach(p *keyedPool, ports []loosePort) {
	f := &p.filling
	f.loose = append(f.loose, ports...)
	if f.attaching {
		return
	}
	f.attaching = true
	m.spawn(func(ctx context.Context) {
		for {
			var next []loosePort
			m.locked(func() { next, f.loose, f.attaching = f.loose, nil, len(f.loose) > 0 })
			if len(next) == 0 {
				return
			}
			m.attach(ctx, p, next)
		}
	})
}

func (m *Manager) attach(ctx context.Context, p *keyedPool, ports []loosePort) {
	// Past this, new ports stand a better chance than these.
	patience, giveUp := context.WithTimeout(ctx, m.cfg.SettleTimeout)
	defer giveUp()
	rest := m.stillWanted(ports)
	var last error
	_ = m.persist(patience, func(cause error, retry time.Time) { // last has the result
		m.delayWaiters(p, WaitBackOff, cause, retry)
		if p.retired {
			giveUp()
		}
	}, func() error {
		rest, last = m.attachOnce(ctx, rest)
		return last
	})

	m.lock()
	defer m.unlock()
	for _, loose := range rest {
		m.discard(loose.port)
		m.letGo(loose.port)
		loose.order.err = cmp.Or(last, loose.order.err)
	}
	for _, first := range slices.CompactFunc(ports, func(a, b loosePort) bool { return a.order == b.order }) {
		m.closeOrder(first.order)
	}
}

// attachOnce returns the ports that are still not attached.
func (m *Manager) attachOnce(ctx context.Context, ports []loosePort) ([]loosePort, error) {
	if len(ports) == 0 {
		return nil, nil
	}
	target := *ports[0].order.target
	attacher, ok := m.neutron.backend.(Attacher)
	if !ok {
		return ports, fmt.Errorf("%w: the %s driver asks for an attach that it cannot do", ErrUnsupported, target.Driver)
	}
	var created, attached []Observation
	for _, loose := range ports {
		created = append(created, loose.seen)
	}
	err := m.neutron.call(ctx, gate.Waiter, "attach", len(ports), func(ctx context.Context) (err error) {
		attached, err = attacher.Attach(ctx, target, created)
		return err
	})

	m.lock()
	defer m.unlock()
	var left []loosePort
	for _, loose := range ports {
		i := slices.IndexFunc(attached, func(seen Observation) bool { return seen.Port.ID == loose.ID })
		if i < 0 {
			left = append(left, loose)
			continue
		}
		m.observe(loose.port, &attached[i]) // also if it is being deleted, which needs its trunk
		if m.letGo(loose.port); loose.state == activating {
			loose.order.tally(m.dispose(loose.port, &attached[i]))
		}
	}
	switch {
	case len(left) == 0:
		return nil, nil
	case err == nil:
		err = fmt.Errorf("%d of %d ports were not attached", len(left), len(ports))
	}
	return left, err
}

// stillWanted lets go of the ports that were discarded while they waited.
func (m *Manager) stillWanted(ports []loosePort) (wanted []loosePort) {
	m.lock()
	defer m.unlock()
	for _, loose := range ports {
		if loose.state == activating {
			wanted = append(wanted, loose)
		} else {
			m.letGo(loose.port)
		}
	}
	return wanted
}
