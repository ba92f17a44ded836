package pool

import (
	"context"
	"math"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	// A subnet with plenty of free addresses is counted once in countLife, and
	// any other before each bulk call.
	plenty    = 1024
	countLife = time.Minute
	// countTimeout bounds the wait for a count. Without one, ports are made singly.
	countTimeout = 5 * time.Second
)

// headroom tracks the free addresses of subnets, less those on order. A bulk
// create that overruns a subnet destroys its free addresses on Neutron before 24.
type headroom struct {
	networks map[string]*networkRoom
	counts   singleflight.Group
}

type networkRoom struct {
	subnets       map[string]*subnetRoom
	counted, used time.Time
}

type subnetRoom struct {
	// free errs on the low side. known says that the last count covered the subnet.
	free  int
	known bool
	// pending counts the ports of orders that may yet take an address, and
	// pendingBulks those orders with more than one.
	pending, pendingBulks int
	// uncounted are the ports that a count under way may miss.
	uncounted int
	// phantom addresses count as free in Neutron, but cannot be had.
	phantom int
}

func (h *headroom) network(id string, now time.Time) *networkRoom {
	n := h.networks[id]
	if n == nil {
		n = &networkRoom{subnets: map[string]*subnetRoom{}}
		h.networks[id] = n
	}
	n.used = now
	return n
}

func (n *networkRoom) subnet(id string) *subnetRoom {
	if n.subnets[id] == nil {
		n.subnets[id] = &subnetRoom{}
	}
	return n.subnets[id]
}

// rooms returns the accounts of the subnets that a target draws from, or nil
// if its network has none yet.
func (h *headroom) rooms(t *Target) []*subnetRoom {
	n := h.networks[t.Spec.NetworkID]
	if n == nil {
		return nil
	}
	rooms := make([]*subnetRoom, len(t.DrawsFrom))
	for i, id := range t.DrawsFrom {
		rooms[i] = n.subnet(id)
	}
	return rooms
}

// tightest returns the account that limits a target's orders, or nil if that is not known.
func (h *headroom) tightest(t *Target) (tightest *subnetRoom) {
	for _, room := range h.rooms(t) {
		switch {
		case !room.known:
			return nil
		case len(t.Spec.SubnetIDs) == 0 && room.free <= 0 && room.pending == 0:
			// Neutron chooses, and will pass this one over.
		case tightest == nil || room.free < tightest.free:
			tightest = room
		}
	}
	return tightest
}

func (h *headroom) free(t *Target) int {
	if room := h.tightest(t); room != nil {
		return room.free
	}
	return 0
}

func (h *headroom) needsCount(t *Target, now time.Time) bool {
	return len(t.DrawsFrom) > 0 && (h.free(t) < plenty || now.Sub(h.networks[t.Spec.NetworkID].counted) > countLife)
}

// isCrowded reports that even a single create could take an address that a bulk relies on.
func (h *headroom) isCrowded(t *Target) bool {
	for _, room := range h.rooms(t) {
		if room.pendingBulks > 0 && room.free <= 0 {
			return true
		}
	}
	return false
}

func (h *headroom) charge(o *order, now time.Time) {
	h.network(o.target.Spec.NetworkID, now)
	for _, room := range h.rooms(o.target) {
		room.free -= o.count
		room.uncounted += o.count
		room.pending += o.count
		room.pendingBulks += min(1, o.count-1)
	}
}

func (h *headroom) discharge(o *order) {
	for _, room := range h.rooms(o.target) {
		room.pending -= o.count
		room.pendingBulks -= min(1, o.count-1)
	}
}

// distrust notes that a bulk found a subnet full although the count said otherwise.
func (h *headroom) distrust(o *order) {
	if room := h.tightest(o.target); room != nil {
		room.phantom += max(0, room.free+o.count)
		room.free = 0
	}
}

// fullSubnets narrows a target's subnets to those counted as full, if any are.
func (h *headroom) fullSubnets(t *Target) []string {
	var full []string
	for i, room := range h.rooms(t) {
		if room.known && room.free <= 0 {
			full = append(full, t.DrawsFrom[i])
		}
	}
	if len(full) == 0 {
		return t.DrawsFrom
	}
	return full
}

// forgetUnused keeps the accounts from outliving their networks.
func (h *headroom) forgetUnused(now time.Time) {
	for id, n := range h.networks {
		pending := 0
		for _, room := range n.subnets {
			pending += room.pending
		}
		if pending == 0 && now.Sub(n.used) > time.Hour {
			delete(h.networks, id)
		}
	}
}

// countAddresses is called inside the gate. Pools on one network share a count.
func (m *Manager) countAddresses(ctx context.Context, networkID string) {
	counter, ok := m.neutron.backend.(AddressCounter)
	if !ok {
		return
	}
	_, _, _ = m.filler.headroom.counts.Do(networkID, func() (any, error) {
		var n *networkRoom
		m.locked(func() {
			n = m.filler.headroom.network(networkID, m.now)
			for _, room := range n.subnets {
				room.uncounted = room.pending
			}
		})
		ctx, cancel := context.WithTimeout(ctx, countTimeout)
		defer cancel()
		var free map[string]int
		err := m.neutron.callInside(ctx, "freeaddresses", 0, func(ctx context.Context) (err error) {
			free, err = counter.FreeAddresses(ctx, networkID)
			return err
		})
		if err != nil {
			free = nil
		}
		m.locked(func() { n.record(free, m.now) })
		return nil, nil
	})
}

func (n *networkRoom) record(free map[string]int, now time.Time) {
	n.counted = now
	for _, room := range n.subnets {
		room.known = false
	}
	for id, count := range free {
		room := n.subnet(id)
		room.known, room.free = true, min(count, math.MaxInt32)-room.phantom-room.uncounted
	}
}
