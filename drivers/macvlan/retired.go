package macvlan

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

// retired has the ports that were deleted, until their VM has been looked at once more. A write
// that was under way meanwhile, perhaps another Manager's, may have put their pairs back.
// It also has those whose pair was repaired, on a read that may not have shown their delete.
type retired struct {
	mu    sync.Mutex
	byMAC map[string]retiredPort
}

type retiredPort struct {
	pool.Handle
	since time.Time
}

func (r *retired) add(port pool.Handle) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byMAC == nil {
		r.byMAC = map[string]retiredPort{}
	}
	r.byMAC[port.Port.MAC.String()] = retiredPort{port, time.Now()}
}

// due returns those whose pairs no write can bring back any more.
func (r *retired) due() (ports []pool.Handle) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, mac := range slices.Sorted(maps.Keys(r.byMAC)) {
		if port := r.byMAC[mac]; time.Since(port.since) > repairTime {
			ports = append(ports, port.Handle)
		}
	}
	return ports
}

func (r *retired) forget(ports []pool.Handle) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, port := range ports {
		if mac := port.Port.MAC.String(); r.byMAC[mac].Port.ID == port.Port.ID {
			delete(r.byMAC, mac)
		}
	}
}

// finishDeletes takes off the pairs that have come back. What fails is left for the next time.
func (b *Backend) finishDeletes(ctx context.Context) {
	ports := b.retired.due()
	vms, err := b.api.CarriersOn(ctx, networksOf(ports))
	if err != nil {
		return
	}
	index := indexCarriers(vms)
	b.retired.forget(slices.DeleteFunc(ports, func(port pool.Handle) (failed bool) {
		if len(index.withMAC(port)) == 0 {
			return false
		}
		// It was only repaired, or an owner has chosen its MAC again.
		reused, err := b.api.HasPortWith(ctx, port.Spec.NetworkID, port.Port.MAC.String())
		return err != nil || !reused && b.dropPairs(ctx, index, []pool.Handle{port}) != nil
	}))
}

func networksOf(ports []pool.Handle) (ids []string) {
	for _, port := range ports {
		if port.Spec.NetworkID != "" {
			ids = append(ids, port.Spec.NetworkID)
		}
	}
	return ids
}

// dropPairs goes by MAC alone, since a port's address may have been changed.
func (b *Backend) dropPairs(ctx context.Context, vms carriers, ports []pool.Handle) error {
	byVM := map[string][]string{}
	for _, port := range ports {
		for _, vm := range vms.withMAC(port) {
			if !strings.EqualFold(vm.MAC, port.Port.MAC.String()) {
				byVM[vm.ID] = append(byVM[vm.ID], port.Port.MAC.String())
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(byVM)) {
		_, err := b.api.EditPairs(ctx, id, func(pairs []neutronapi.AddressPair) []neutronapi.AddressPair {
			return slices.DeleteFunc(pairs, func(pair neutronapi.AddressPair) bool { return slices.Contains(byVM[id], strings.ToLower(pair.MAC)) })
		})
		if err != nil && !errors.Is(err, pool.ErrPortGone) {
			return err
		}
	}
	return nil
}
