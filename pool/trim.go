package pool

import (
	"context"
	"time"

	"github.com/portpool/portpool/pool/internal/plan"
)

// trim deletes what a pool may not keep.
func (m *Manager) trim(p *keyedPool) {
	if p.retired {
		for _, state := range unleased {
			for port := range p.ports[state].all() {
				m.discard(port)
			}
		}
	}
	for p.count(idle) > 0 && m.hasTooMany(p) {
		m.discard(p.ports[idle].last)
	}
	m.hurryInspection(p)
}

func (m *Manager) hasTooMany(p *keyedPool) bool {
	return p.size.NoPool || p.size.Max > 0 && p.count(idle) > p.size.Max ||
		m.cfg.IdleBudget > 0 && m.total[idle] > m.cfg.IdleBudget
}

// tidyForever applies IdleTTL, to within an eighth of it or a minute.
func (m *Manager) tidyForever(ctx context.Context) {
	period := time.Minute
	if m.cfg.IdleTTL > 0 {
		period = min(period, max(m.cfg.IdleTTL/8, 10*time.Millisecond))
	}
	for sleep(ctx, period, nil) {
		m.locked(func() {
			yield := m.yielder()
			for _, p := range m.pools {
				m.expire(p)
				yield()
			}
			m.filler.headroom.forgetUnused(m.now)
			m.wakeStalled()
		})
	}
}

func (m *Manager) expire(p *keyedPool) {
	ttl, unused := m.cfg.IdleTTL, m.now.Sub(p.lastUsed)
	switch {
	case p.turns > 0 || len(p.prewarms) > 0:
	case ttl > 0 && unused >= ttl && p.count(leased) == 0,
		// Or every mistyped host would stay in the ledger for good.
		p.isEmpty() && p.filling.owed == 0 && unused >= time.Minute:
		p.retired = true
		m.touch(p)
	case ttl > 0:
		surplus := plan.Surplus(p.reached, m.now.Add(-ttl), m.minimum(p))
		// The untouched levels are the lowest, while a discard takes the top one off.
		copy(p.reached, p.reached[surplus:])
		for range surplus {
			m.discard(p.ports[idle].first)
		}
	}
}
