package pool

import (
	"maps"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/plan"
)

// stock is the pools of one host and network that differ only in their groups. One
// of them, the keeper, has the idle ports for all. While nearly all owners ask for the same
// groups, that is their pool. Otherwise it is the blank pool, whose ports have no group.
//
// Groups only allow. So however late a host learns of a blank port's new groups,
// the pod can reach too little at first, but never too much.
type stock struct {
	// key is the blank pool's.
	key   Key
	pools []*keyedPool
	// keeper is nil until an owner has come.
	keeper *keyedPool
	// recent has the pools that the last owners came to, and streak counts those in a row that came to the keeper.
	recent []*keyedPool
	streak int
	// waiters counts those of all pools.
	waiters  int
	lastUsed time.Time
	demand   plan.Demand
}

// recentOwners is how many owners decide which pool is the keeper.
const recentOwners = 16

// count adds up the ports of all pools.
func (s *stock) count(states ...portState) (n int) {
	for _, p := range s.pools {
		n += p.count(states...)
	}
	return n
}

// isKeeper is true of all pools of a stock that has none.
func (p *keyedPool) isKeeper() bool { return p.stock.keeper == p || p.stock.keeper == nil }

// ownMin is the Min that a pool keeps itself. Beside a keeper it has none, unless SizeFor singles it out.
func (p *keyedPool) ownMin() int {
	if p.isKeeper() || p.size != p.stock.keeper.size && !p.isBlank() {
		return p.size.Min
	}
	return 0
}

func (l *ledger) joinStock(p *keyedPool) {
	key := p.key.blank()
	if l.stocks[key] == nil {
		l.stocks[key] = &stock{key: key, lastUsed: l.now, recent: make([]*keyedPool, 0, recentOwners)}
	}
	p.stock = l.stocks[key]
	p.stock.pools = append(p.stock.pools, p)
}

func (l *ledger) leaveStock(p *keyedPool) {
	s := p.stock
	s.pools = slices.DeleteFunc(s.pools, func(other *keyedPool) bool { return other == p })
	if s.resign(p); len(s.pools) == 0 && s.demand.IsForgotten(l.now) {
		delete(l.stocks, s.key)
	}
}

// resign takes a pool out of the running for keeper.
func (s *stock) resign(p *keyedPool) {
	if s.keeper == p {
		s.keeper, s.streak = nil, 0
	}
	s.recent = slices.DeleteFunc(s.recent, func(other *keyedPool) bool { return other == p })
}

// forgetStocks drops those that were kept only for their demand.
func (l *ledger) forgetStocks() {
	maps.DeleteFunc(l.stocks, func(_ Key, s *stock) bool { return len(s.pools) == 0 && s.demand.IsForgotten(l.now) })
}

// blankPool returns the blank pool beside p.
func (l *ledger) blankPool(p *keyedPool) *keyedPool {
	blank := l.poolAt(p.stock.key)
	if p.target != nil && len(blank.aliases) == 0 && p.resolved.After(blank.resolved) {
		blank.target, blank.resolved = new(*p.target), p.resolved
		blank.target.Spec = p.target.Spec.withFilter(blank.spec.filter())
	}
	return blank
}

// noteOwner has the stock follow an owner who has come to one of its pools.
func (l *ledger) noteOwner(p *keyedPool) {
	s := p.stock
	p.inDemand, p.retired, p.lastUsed, p.wasted, s.lastUsed = true, false, l.now, 0, l.now
	if p.size.NoPool {
		return
	}
	if l.cfg.FollowDemand {
		s.demand.Arrived(l.now)
	}
	if s.keeper == p && s.streak >= recentOwners {
		return
	}
	keeper := l.electKeeper(p)
	if s.streak++; keeper != p {
		s.streak = 0
	}
	if s.keeper = keeper; keeper != nil {
		keeper.inDemand, keeper.retired, keeper.lastUsed, keeper.wasted = true, false, l.now, 0
		l.markPool(keeper)
	}
}

// electKeeper tolerates one odd owner, such as a node's own port.
func (l *ledger) electKeeper(latest *keyedPool) *keyedPool {
	s := latest.stock
	if len(s.recent) == 0 {
		// After a restart, the leases show what was asked for.
		s.recent = slices.DeleteFunc(append(s.recent, s.pools...), func(p *keyedPool) bool { return p.count(leased) == 0 || p.size.NoPool })
	}
	s.recent = append(slices.Delete(s.recent, 0, max(0, len(s.recent)+1-recentOwners)), latest)
	for _, candidate := range []*keyedPool{latest, s.keeper} {
		others := 0
		for _, p := range s.recent {
			if p != candidate {
				others++
			}
		}
		if others <= 1 && 2*others < len(s.recent) && candidate != nil && (candidate == latest || !candidate.retired) {
			return candidate
		}
	}
	if blank := l.blankPool(latest); !blank.size.NoPool {
		return blank
	}
	return nil
}

// isBlank reports the pool of a stock's ports that any of its owners can have.
func (p *keyedPool) isBlank() bool { return p.key == p.stock.key }
