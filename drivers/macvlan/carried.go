package macvlan

import (
	"slices"
	"sync"
	"time"

	"github.com/portpool/portpool/pool"
)

// repairTime covers a late write, and the reconcile that repairs what it has dropped.
const repairTime = 2 * time.Minute

// carried has the ports that were put on a VM within repairTime, and not deleted since.
type carried struct {
	mu      sync.Mutex
	entries []carriedPort
}

type carriedPort struct {
	pool.Handle
	since time.Time
}

func (c *carried) on(vmPortID string) (ports []pool.Observation) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries = slices.DeleteFunc(c.entries, func(e carriedPort) bool { return time.Since(e.since) > repairTime })
	for _, e := range c.entries {
		if e.Port.ParentID == vmPortID {
			ports = append(ports, pool.Observation{Handle: e.Handle})
		}
	}
	return ports
}

func (c *carried) add(ports []pool.Observation) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, port := range ports {
		c.entries = append(c.entries, carriedPort{port.Handle, time.Now()})
	}
}

func (c *carried) remove(ports []pool.Handle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries = slices.DeleteFunc(c.entries, func(e carriedPort) bool {
		return slices.ContainsFunc(ports, func(port pool.Handle) bool { return port.Port.ID == e.Port.ID })
	})
}
