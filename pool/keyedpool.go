package pool

import (
	"container/list"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/plan"
)

// keyedPool is the ports and waiters of one Key.
type keyedPool struct {
	key     Key
	spec    *Spec
	size    Size
	aliases []Key
	// target is nil for a pool of recovered ports that nobody has asked for yet.
	target *Target

	ports [portStates]portList
	// reached[i] is when the pool last grew to i+1 idle ports.
	reached  []time.Time
	waiters  list.List // of *turn
	prewarms []*prewarm
	// turns counts the waiters, and those whose port is being written.
	turns   int
	filling filling
	demand  plan.Demand

	// inDemand says that the pool keeps its Min. An Acquire sets it; a refusal,
	// or losing ports to another pool's waiters, clears it.
	inDemand bool
	// adopting says that its recovering ports were made in advance so that no pod
	// would need a create. Waiters wait for them.
	adopting bool
	retired  bool
	lastUsed time.Time
	touched  bool
}

func (p *keyedPool) link(port *port, now time.Time) {
	p.ports[port.state].push(port)
	if port.state == idle {
		p.reached = append(p.reached, now)
	}
}

func (p *keyedPool) unlink(port *port) {
	p.ports[port.state].remove(port)
	if port.state == idle {
		p.reached = p.reached[:len(p.reached)-1]
	}
}

func (p *keyedPool) count(states ...portState) (n int) {
	for _, state := range states {
		n += p.ports[state].len
	}
	return n
}

func (p *keyedPool) supply() plan.Supply {
	s := plan.Supply{
		Waiters: p.waiters.Len(), Idle: p.count(idle),
		Coming:     p.filling.ordered + p.count(settling, activating, cleaning),
		Recovering: p.count(recovering), Cooling: p.count(cooling),
	}
	if p.adopting {
		s.Coming, s.Recovering = s.Coming+s.Recovering, 0
	}
	return s
}

func (p *keyedPool) isAwaited() bool { return p.waiters.Len() > 0 || len(p.prewarms) > 0 }

// isEmpty reports that nothing refers to the pool, or may yet turn up for it.
func (p *keyedPool) isEmpty() bool {
	return p.count(unleased...)+p.count(leased, deleting)+p.turns+len(p.prewarms)+p.filling.calls+p.filling.doubts == 0
}

// keepsPorts reports whether released ports are worth cleaning.
func (p *keyedPool) keepsPorts() bool { return !p.retired && !p.size.NoPool }

// subnets are those that the pool's ports may have addresses from.
func (p *keyedPool) subnets() []string {
	if len(p.spec.SubnetIDs) == 0 && p.target != nil {
		return p.target.DrawsFrom
	}
	return p.spec.SubnetIDs
}

// accepts reports whether a port with addresses from these subnets can serve the pool.
func (p *keyedPool) accepts(subnets []string) bool {
	if len(p.spec.SubnetIDs) > 0 {
		return slices.Equal(p.spec.SubnetIDs, subnets)
	}
	if len(p.subnets()) == 0 {
		// Unplaced on a routed network, or a Backend that does not say.
		return p.key.host != "" || len(subnets) == 0
	}
	return len(subnets) > 0 && containsAll(p.subnets(), subnets)
}

// poolFor returns the pool for a Spec that has just been resolved.
func (m *Manager) poolFor(asked Key, target Target) *keyedPool {
	p := m.poolAt(newKey(target.Driver, target.Spec))
	first := p.target == nil
	p.target = &target
	// A host's driver may have changed while the Spec was resolved.
	if m.aliases[asked] != p && (asked.driver == "" || asked.driver == target.Driver) {
		m.aliases[asked] = p
		p.aliases = append(p.aliases, asked)
	}
	if first && p.key.subnets == "" && len(target.DrawsFrom) > 0 {
		m.absorbRecovered(p)
	}
	return p
}

func (m *Manager) poolAt(key Key) *keyedPool {
	if p := m.pools[key]; p != nil {
		return p
	}
	size := m.cfg.size()
	size.NoPool = size.NoPool || !m.neutron.pooled(key.driver)
	if m.cfg.SizeFor != nil {
		own := m.cfg.SizeFor(key, size)
		if err := invalid("size", own.faults()); err != nil {
			m.outbox.warn("ignoring the answer of SizeFor", "pool", key.String(), "error", err)
		} else {
			size = own
		}
	}
	return m.addPool(key, size)
}

// absorbRecovered gives a pool that lets Neutron choose the subnet its ports
// from before a restart, which recovery could only file by the subnets they got.
func (m *Manager) absorbRecovered(p *keyedPool) {
	for _, other := range slices.Clone(m.byHost[p.key.host]) {
		if other.target != nil || other.retired || other.key.anySubnet() != p.key || !p.accepts(other.spec.SubnetIDs) {
			continue
		}
		for state := range other.ports {
			for port := range other.ports[state].all() {
				m.file(port, p, port.state)
			}
		}
		p.adopting = p.adopting || other.adopting
		m.removePool(other)
	}
}

// homeFor returns the pool of a port that is known only by how it looks.
func (m *Manager) homeFor(driver string, spec Spec) *keyedPool {
	key := newKey(driver, spec)
	if p := m.pools[key]; p != nil {
		return p
	}
	if p := m.pools[key.anySubnet()]; p != nil && p.accepts(spec.SubnetIDs) {
		return p
	}
	return m.poolAt(key)
}
