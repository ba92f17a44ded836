package macvlan

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/portpool/portpool/pool"
)

// repairTime covers a late write, and the reconcile that repairs what it has dropped.
const repairTime = 2 * time.Minute

// history has, by MAC, the ports that were lately put on a VM or taken off it. Neutron writes
// all pairs at once, so a write that lands late, perhaps another Manager's, can undo either.
type history struct {
	mu    sync.Mutex
	byMAC map[string]pairChange
}

type pairChange struct {
	pool.Handle
	kind changeKind
	at   time.Time
}

type changeKind uint8

const (
	attached changeKind = iota
	repaired            // on a read that may not have shown the port's delete
	deleted
)

func (h *history) note(port pool.Handle, kind changeKind) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byMAC[port.Port.MAC.String()] = pairChange{port, kind, time.Now()}
}

// carriedBy returns the ports that were put on a VM within repairTime.
func (h *history) carriedBy(vmPortID string) []pool.Handle {
	return h.ports(func(c pairChange) bool {
		return c.kind != deleted && c.Port.ParentID == vmPortID && time.Since(c.at) <= repairTime
	})
}

// due returns the ports that may be gone, and whose pairs no write can bring back any more.
func (h *history) due() []pool.Handle {
	return h.ports(func(c pairChange) bool { return time.Since(c.at) > repairTime })
}

func (h *history) ports(wanted func(pairChange) bool) (ports []pool.Handle) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for mac, c := range h.byMAC {
		if c.kind == attached && time.Since(c.at) > repairTime {
			delete(h.byMAC, mac)
		} else if wanted(c) {
			ports = append(ports, c.Handle)
		}
	}
	slices.SortFunc(ports, func(a, b pool.Handle) int { return strings.Compare(a.Port.ID, b.Port.ID) })
	return ports
}

// forget drops the entry of a port that was due, unless there is a newer one.
func (h *history) forget(port pool.Handle) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if mac := port.Port.MAC.String(); time.Since(h.byMAC[mac].at) > repairTime {
		delete(h.byMAC, mac)
	}
}

// finishDeletes takes off the pairs that have come back. What fails is left for the next time.
func (b *Backend) finishDeletes(ctx context.Context) {
	ports := b.history.due()
	vms, err := b.api.CarriersOn(ctx, networksOf(ports))
	if err != nil {
		return
	}
	index := indexCarriers(vms)
	for _, port := range ports {
		if len(index.withMAC(port)) > 0 {
			// It exists if it was only repaired, or if an owner has chosen its MAC again.
			exists, err := b.api.HasPortWith(ctx, port.Spec.NetworkID, port.Port.MAC.String())
			if err != nil || !exists && b.dropPairs(ctx, index, []pool.Handle{port}) != nil {
				continue
			}
		}
		b.history.forget(port)
	}
}

func networksOf(ports []pool.Handle) (ids []string) {
	for _, port := range ports {
		if port.Spec.NetworkID != "" {
			ids = append(ids, port.Spec.NetworkID)
		}
	}
	return ids
}
