// Package headroom tracks the free addresses of subnets, less those on order.
// A bulk create that overruns a subnet destroys its free addresses on Neutron
// before 24. It is not safe for concurrent use.
package headroom

import (
	"math"
	"slices"
	"time"
)

// A subnet with plenty of free addresses is counted once in countLife, and any
// other before each bulk create.
const (
	plenty    = 1024
	countLife = time.Minute
)

// Source is where a pool's new ports get their addresses.
type Source struct {
	Network string
	Subnets []string
	// AnyOne says that Neutron picks one of Subnets. Otherwise a port takes an address from each.
	AnyOne bool
}

// Book has the accounts of all subnets. Its zero value is ready for use.
type Book struct{ networks map[string]*network }

type network struct {
	subnets       map[string]*account
	counted, used time.Time
	// counting is the number of counts under way.
	counting int
}

type account struct {
	// free errs on the low side. known says that the last count covered the subnet.
	free  int
	known bool
	// pending counts the ports of creates that may yet take an address, and
	// pendingBulks those creates with more than one port.
	pending, pendingBulks int
	// uncounted are the ports that a count under way may miss.
	uncounted int
	// phantom addresses are free by Neutron's count, but cannot be had.
	phantom int
}

func (b *Book) open(id string, now time.Time) *network {
	if b.networks == nil {
		b.networks = map[string]*network{}
	}
	if b.networks[id] == nil {
		b.networks[id] = &network{subnets: map[string]*account{}}
	}
	b.networks[id].used = now
	return b.networks[id]
}

func (n *network) account(subnet string) *account {
	if n.subnets[subnet] == nil {
		n.subnets[subnet] = &account{}
	}
	return n.subnets[subnet]
}

// accounts is nil for a network that nothing was ordered from or counted.
func (b *Book) accounts(s Source) []*account {
	n := b.networks[s.Network]
	if n == nil {
		return nil
	}
	accounts := make([]*account, len(s.Subnets))
	for i, id := range s.Subnets {
		accounts[i] = n.account(id)
	}
	return accounts
}

// tightest returns the account that limits a source, or nil if that is not known.
func (b *Book) tightest(s Source) (tightest *account) {
	for _, a := range b.accounts(s) {
		switch {
		case !a.known:
			return nil
		case s.AnyOne && a.free <= 0 && a.pending == 0:
			// Neutron will pass this one over.
		case tightest == nil || a.free < tightest.free:
			tightest = a
		}
	}
	return tightest
}

// Free returns the number of ports that are sure to get an address.
func (b *Book) Free(s Source) int {
	if a := b.tightest(s); a != nil {
		return a.free
	}
	return 0
}

// NeedsCount reports whether a bulk create has to count the addresses first.
func (b *Book) NeedsCount(s Source, now time.Time) bool {
	return len(s.Subnets) > 0 && (b.Free(s) < plenty || now.Sub(b.networks[s.Network].counted) > countLife)
}

// IsCrowded reports that even a single create could take an address that a bulk relies on.
func (b *Book) IsCrowded(s Source) bool {
	return slices.ContainsFunc(b.accounts(s), func(a *account) bool { return a.pendingBulks > 0 && a.free <= 0 })
}

// Charge books a create of n ports. Call Discharge once its outcome is known.
func (b *Book) Charge(s Source, n int, now time.Time) {
	b.open(s.Network, now)
	for _, a := range b.accounts(s) {
		a.free -= n
		a.uncounted += n
		a.pending += n
		a.pendingBulks += min(1, n-1)
	}
}

// Discharge ends a Charge. The addresses stay taken until the next count.
func (b *Book) Discharge(s Source, n int) {
	for _, a := range b.accounts(s) {
		a.pending -= n
		a.pendingBulks -= min(1, n-1)
	}
}

// Overran notes that a bulk of n found a subnet full although the count said otherwise.
func (b *Book) Overran(s Source, n int) {
	if a := b.tightest(s); a != nil {
		a.phantom += max(0, a.free+n)
		a.free = 0
	}
}

// Full narrows a source's subnets to those counted as full, if any are.
func (b *Book) Full(s Source) []string {
	var full []string
	for i, a := range b.accounts(s) {
		if a.known && a.free <= 0 {
			full = append(full, s.Subnets[i])
		}
	}
	if len(full) == 0 {
		return s.Subnets
	}
	return full
}

// BeginCount precedes a count of a network's addresses, and EndCount follows it.
// Counts that overlap may share one answer, so each is taken to be as old as the first.
func (b *Book) BeginCount(networkID string, now time.Time) {
	n := b.open(networkID, now)
	if n.counting++; n.counting == 1 {
		for _, a := range n.subnets {
			a.uncounted = a.pending
		}
	}
}

// EndCount takes the free addresses by subnet, or nil if the count failed.
func (b *Book) EndCount(networkID string, free map[string]int, now time.Time) {
	n := b.open(networkID, now)
	n.counting--
	n.counted = now
	for _, a := range n.subnets {
		a.known = false
	}
	for id, count := range free {
		a := n.account(id)
		a.known, a.free = true, min(count, math.MaxInt32)-a.phantom-a.uncounted
	}
}

// ForgetUnused keeps the accounts from outliving their networks.
func (b *Book) ForgetUnused(now time.Time) {
	for id, n := range b.networks {
		busy := n.counting
		for _, a := range n.subnets {
			busy += a.pending
		}
		if busy == 0 && now.Sub(n.used) > time.Hour {
			delete(b.networks, id)
		}
	}
}
