package nested

import (
	"maps"
	"math/big"
	"sync"
	"time"

	"github.com/portpool/portpool/internal/neutronapi"
)

const (
	minVLAN, maxVLAN = 1, 4094
	// claimLifetime outlasts any request. It frees the id of a port that was never heard of again.
	claimLifetime = 15 * time.Minute
)

// vlanBook picks VLAN ids. Neutron refuses one that is taken, so the book may
// be out of date: that costs a second attempt, never a clash.
type vlanBook struct {
	first, last int

	mu     sync.Mutex // no request is made under it
	trunks map[string]*trunkVLANs
	// claims are the ids of attaches that are under way or may still land, by port.
	claims map[string]claim
}

type trunkVLANs struct {
	used big.Int // a bit for each id
	seen time.Time
	// latest is the id last handed out. Going round keeps a freed id unused for
	// as long as possible, in case its interface lingers in the VM.
	latest int
}

type claim struct {
	trunkID string
	vlan    int
	expires time.Time
}

func newVLANBook(first, last int) *vlanBook {
	return &vlanBook{first: first, last: last, trunks: map[string]*trunkVLANs{}, claims: map[string]claim{}}
}

// observe takes in a trunk as Neutron showed it.
func (b *vlanBook) observe(trunk neutronapi.Trunk) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t, known := b.trunks[trunk.ID]
	if !known {
		t = &trunkVLANs{latest: b.first - 1}
		b.trunks[trunk.ID] = t
	}
	t.used.SetInt64(0)
	t.seen = time.Now()
	for _, subport := range trunk.Subports {
		delete(b.claims, subport.PortID)
		if b.covers(subport.VLAN) {
			t.used.SetBit(&t.used, subport.VLAN, 1)
			if !known {
				t.latest = max(t.latest, subport.VLAN)
			}
		}
	}
}

// retain forgets the trunks that a complete listing did not show, unless they may be newer than it.
func (b *vlanBook) retain(listed map[string]bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.trunks, func(id string, t *trunkVLANs) bool { return !listed[id] && time.Since(t.seen) > claimLifetime })
}

func (b *vlanBook) covers(vlan int) bool { return b.first <= vlan && vlan <= b.last }

// full reports whether a trunk, as Neutron showed it, has no id left.
func (b *vlanBook) full(trunk neutronapi.Trunk) bool {
	free := b.last - b.first + 1
	for _, subport := range trunk.Subports {
		if b.covers(subport.VLAN) {
			free--
		}
	}
	return free <= 0
}

// free counts the ids that claim could hand out: none for a trunk that was not observed.
func (b *vlanBook) free(trunkID string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.trunks[trunkID]
	if t == nil {
		return 0
	}
	taken, free := b.taken(trunkID, t), 0
	for vlan := b.first; vlan <= b.last; vlan++ {
		free += 1 - int(taken.Bit(vlan))
	}
	return free
}

// taken returns the ids in use or claimed. The caller holds mu.
func (b *vlanBook) taken(trunkID string, t *trunkVLANs) *big.Int {
	now := time.Now()
	maps.DeleteFunc(b.claims, func(_ string, c claim) bool { return now.After(c.expires) })
	taken := new(big.Int).Set(&t.used)
	for _, c := range b.claims {
		if c.trunkID == trunkID {
			taken.SetBit(taken, c.vlan, 1)
		}
	}
	return taken
}

// claim picks ids for as many of the ports as it can. A port keeps the id of an
// earlier claim, so that it does not matter which of the two requests lands.
func (b *vlanBook) claim(trunkID string, portIDs []string) []neutronapi.Subport {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.trunks[trunkID]
	if t == nil {
		return nil
	}
	taken := b.taken(trunkID, t)
	var subports []neutronapi.Subport
	for _, id := range portIDs {
		c := b.claims[id]
		if c.trunkID != trunkID || t.used.Bit(c.vlan) == 1 {
			if c.vlan = b.after(t.latest, taken); c.vlan == 0 {
				continue
			}
			t.latest = c.vlan
			taken.SetBit(taken, c.vlan, 1)
		}
		b.claims[id] = claim{trunkID, c.vlan, time.Now().Add(claimLifetime)}
		subports = append(subports, neutronapi.Subport{PortID: id, Type: "vlan", VLAN: c.vlan})
	}
	return subports
}

// after returns the next id that is not taken, going round, or 0.
func (b *vlanBook) after(vlan int, taken *big.Int) int {
	for range b.last - b.first + 1 {
		if vlan++; vlan > b.last {
			vlan = b.first
		}
		if taken.Bit(vlan) == 0 {
			return vlan
		}
	}
	return 0
}

// inDoubt reports whether an earlier attach of one of the ports may have landed, or may yet.
func (b *vlanBook) inDoubt(portIDs []string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, id := range portIDs {
		if _, claimed := b.claims[id]; claimed {
			return true
		}
	}
	return false
}

// release drops the claims of ports that no request can attach any more.
func (b *vlanBook) release(portIDs []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, id := range portIDs {
		delete(b.claims, id)
	}
}

// hold keeps the id of a port that leaves a trunk from other ports, so that it can come back.
func (b *vlanBook) hold(portID, trunkID string, vlan int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if trunkID != "" {
		b.claims[holdKey(portID)] = claim{trunkID, vlan, time.Now().Add(claimLifetime)}
	}
}

func (b *vlanBook) unhold(portID string) { b.release([]string{holdKey(portID)}) }

func holdKey(portID string) string { return portID + " before its move" }
