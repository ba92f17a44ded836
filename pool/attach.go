package pool

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/gate"
)

// attach puts an order's new ports, which are held, on their trunk, and closes the order.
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
			o.tally(m.dispose(p, &attached[i]))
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
