package macvlan

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

const (
	// repairTime covers a late write, and the reconcile that repairs what it has dropped.
	repairTime = 2 * time.Minute
	// recheckLimit is how long a recheck waits for a network that Neutron does not show.
	recheckLimit = 24 * time.Hour
)

// history has, by MAC, the ports that were lately listed, put on a VM or taken off it. Neutron
// writes all pairs at once, so a write that lands late can drop a pair, or bring one back.
type history struct {
	mu    sync.Mutex
	byMAC map[string]entry
	// began is when the first port was listed.
	began time.Time
}

type entry struct {
	pool.Handle
	duties duties
	at     time.Time
}

// duties are what the driver still owes a port.
type duties uint8

const (
	// keepPairs has each write of the VM's pairs add the port's, for repairTime.
	keepPairs duties = 1 << iota
	// recheck has the port's pairs taken off if it is gone, at each listing until one after repairTime.
	recheck
	// deleted says that the Manager has asked for the port's delete.
	deleted
)

func (h *history) note(port pool.Handle, owed duties) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byMAC[port.Port.MAC.String()] = entry{port, owed, time.Now()}
}

// listed notes a port that a read shows on a VM. At first the Manager before may still be
// deleting it, while a racing write of this one brings its pairs back.
func (h *history) listed(port pool.Handle) {
	h.mu.Lock()
	defer h.mu.Unlock()
	e := entry{Handle: port, at: time.Now()}
	if h.began = cmp.Or(h.began, e.at); e.at.Sub(h.began) < repairTime {
		e.duties = recheck
	}
	if mac := port.Port.MAC.String(); h.byMAC[mac].duties == 0 {
		h.byMAC[mac] = e
	}
}

// doubt follows an unanswered write. It may bring back the pairs of a port that another Manager is deleting.
func (h *history) doubt(vmPortID string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for mac, e := range h.byMAC {
		if e.Port.ParentID == vmPortID {
			h.byMAC[mac] = entry{e.Handle, e.duties | recheck, time.Now()}
		}
	}
}

// carriedBy returns the ports whose pairs are to be kept on a VM.
func (h *history) carriedBy(vmPortID string) []pool.Handle {
	return h.ports(func(e entry) bool { return e.duties&keepPairs != 0 && e.Port.ParentID == vmPortID && !e.isOld() })
}

// due returns the ports to recheck.
func (h *history) due() []pool.Handle {
	return h.ports(func(e entry) bool { return e.duties&recheck != 0 })
}

func (h *history) wasDeleted(port pool.Handle) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byMAC[port.Port.MAC.String()].duties&deleted != 0
}

func (e entry) isOld() bool { return time.Since(e.at) > repairTime }

func (h *history) ports(wanted func(entry) bool) (ports []pool.Handle) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for mac, e := range h.byMAC {
		if e.duties&recheck == 0 && e.isOld() || time.Since(e.at) > recheckLimit {
			delete(h.byMAC, mac)
		} else if wanted(e) {
			ports = append(ports, e.Handle)
		}
	}
	slices.SortFunc(ports, func(a, b pool.Handle) int { return strings.Compare(a.Port.ID, b.Port.ID) })
	return ports
}

// forget drops a port's entry once no write can bring its pairs back.
func (h *history) forget(port pool.Handle) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if mac := port.Port.MAC.String(); h.byMAC[mac].isOld() {
		delete(h.byMAC, mac)
	}
}

// finishDeletes takes off the pairs that have come back. What fails is left for the next time.
func (b *Backend) finishDeletes(ctx context.Context) {
	due := b.history.due()
	all, err := b.api.CarriersOn(ctx, networksOf(due))
	if err != nil {
		return
	}
	shown, exists, vms := map[string]bool{}, map[[2]string]bool{}, indexCarriers(all)
	for i := range all {
		shown[all[i].NetworkID], exists[[2]string{all[i].NetworkID, strings.ToLower(all[i].MAC)}] = true, true
	}
	for _, port := range due {
		// It may never have been deleted, or an owner may have chosen its MAC again.
		stays := len(vms.withMAC(port)) == 0 || exists[[2]string{port.Spec.NetworkID, port.Port.MAC.String()}]
		switch {
		case !shown[port.Spec.NetworkID]:
		case stays:
			b.history.forget(port)
		case b.history.wasDeleted(port) || b.isGone(ctx, port, all):
			b.history.note(port, recheck|deleted) // no write is to keep its pairs any more
			_ = b.dropPairs(ctx, vms, []pool.Handle{port})
		}
	}
}

// isGone asks again for a port that a listing lacks, since a pod may be running on it. If the listing
// lacks all like it too, they may only be hidden from our credentials.
func (b *Backend) isGone(ctx context.Context, port pool.Handle, listed []neutronapi.Port) bool {
	if !slices.ContainsFunc(listed, func(other neutronapi.Port) bool {
		return other.ProjectID == port.Spec.ProjectID && other.DeviceOwner == neutronapi.DefaultDeviceOwner
	}) {
		return false
	}
	_, err := b.api.Port(ctx, port.Port.ID)
	return errors.Is(err, pool.ErrPortGone)
}

func networksOf(ports []pool.Handle) (ids []string) {
	for _, port := range ports {
		if port.Spec.NetworkID != "" {
			ids = append(ids, port.Spec.NetworkID)
		}
	}
	return ids
}
