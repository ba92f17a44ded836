package simulation

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

const auditEvery = 200 * time.Millisecond

func (w *world) run() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.boot()
	for _, phase := range []func(){w.weatherStorm, w.comeToRest, w.fillUp, w.clearOut} {
		if !w.failed() {
			phase()
		}
	}
	w.checkForeignPorts()

	// Whatever still runs after this is a leak, which synctest reports.
	w.storm = false
	w.abort()
	w.sleep(patienceLimit)
	w.cloud.Close()
}

// watch lets d pass, or less if done, and audits meanwhile.
func (w *world) watch(d time.Duration, done func() bool) {
	for end := time.Now().Add(d); time.Now().Before(end) && !w.failed() && !done(); w.audit() {
		w.sleep(auditEvery)
	}
}

func (w *world) pass(d time.Duration) { w.watch(d, func() bool { return false }) }

// finish runs the steps side by side, and waits for them and all other actors.
func (w *world) finish(steps ...func()) {
	for _, step := range steps {
		w.spawn(func(dice) { step() })
	}
	if w.watch(patienceLimit, func() bool { return w.running == 0 }); w.running == 0 {
		return
	}
	var calls []string
	for call, since := range w.waiting {
		calls = append(calls, fmt.Sprintf("%s since %.3f", *call, since.Sub(epoch).Seconds()))
	}
	w.violate(stuckWaiter, "Neutron has been well for %v: %v\nThe Manager says: %+v", patienceLimit, calls, w.process.manager.Snapshot())
}

// eventually gives a state patienceLimit to come about. find says what is still wrong.
func (w *world) eventually(find func() (breach, string)) {
	w.watch(patienceLimit, func() bool { _, wrong := find(); return wrong == "" })
	if kind, wrong := find(); wrong != "" {
		w.violate(kind, "%s", wrong)
	}
}

// weatherStorm runs all actors under faults, and then lets their last calls end.
func (w *world) weatherStorm() {
	for slot := range w.pods {
		w.spawn(func(d dice) { w.runPods(d, slot+1) })
	}
	for slot, portID := range slices.Sorted(maps.Keys(w.cloud.lent)) {
		w.spawn(func(d dice) { w.runLender(d, slot+1, portID) })
	}
	w.spawn(w.runPairs)
	w.spawn(w.runOperator)
	if w.intruder {
		w.spawn(w.runIntruder)
	}
	w.pass(stormLength)
	w.storm = false
	w.logf("cloud", "IS WELL FROM NOW ON")
	w.pass(settleTime)
	w.finish()
}

// forEachTenant returns a step for each.
func (w *world) forEachTenant(act func(*tenant)) (steps []func()) {
	for _, owner := range slices.Sorted(maps.Keys(w.tenants)) {
		t := w.tenants[owner]
		steps = append(steps, func() { act(t) })
	}
	return steps
}

// comeToRest gives the Manager two reconcile periods to find what it has lost
// track of. After that no late write or intrusion excuses anything.
func (w *world) comeToRest() {
	rested := time.Now().Add(2 * reconcileEvery)
	w.finish(append(w.forEachTenant(func(t *tenant) {
		if w.history(t.portID).deleted {
			t.leave(true, 0)
		} else {
			// A successor cannot know the groups that an owner wants until it is told. Verify would refuse a damaged port first.
			t.Verify = false
			_ = t.repeat(0)
		}
	}), func() { w.prune(0, 0) })...)
	w.pass(time.Until(rested))
	w.eventually(w.findUnrepaired)
	for _, h := range w.ports {
		h.tampered = h.tampered && h.holder != nil
	}
}

func (w *world) findUnrepaired() (breach, string) {
	for _, t := range w.tenants {
		port, _ := w.cloud.Port(t.portID)
		lease, ok := w.process.manager.Lookup(t.Owner)
		switch {
		case !ok || lease.Port.ID != t.portID:
			return lostLease, fmt.Sprintf("%s holds %s, but Lookup gives %q", t.Owner, t.portID, lease.Port.ID)
		case groupsOn(port) != w.groupsFor(t.Spec):
			return wrongGroups, fmt.Sprintf("%s of %s is left with %s, not %s", t.portID, t.Owner, groupsOn(port), w.groupsFor(t.Spec))
		case disagreement(lease, port) != "":
			return wrongPort, fmt.Sprintf("%s of %s %s: %+v", t.portID, t.Owner, disagreement(lease, port), port)
		}
	}
	for _, port := range w.unleasedPorts() {
		if port.Name != pool.IdleName {
			return leakedPort, fmt.Sprintf("%s is still named %q, who does not hold it", port.ID, port.Name)
		}
		if residue := w.residue(port); residue != "" {
			return dirtyPort, fmt.Sprintf("nobody holds %s, but it is left with %s", port.ID, residue)
		}
	}
	return "", ""
}

func (w *world) unleasedPorts() []neutronfake.Port {
	return slices.DeleteFunc(w.cloud.pooledPorts(), func(p neutronfake.Port) bool { return w.history(p.ID).holder != nil })
}

// fillUp asks for ports while nobody gives one back, so a refusal can be held
// against what is leased in the end.
func (w *world) fillUp() {
	bursts, size := 1, pick(w.dice, 0, 2)
	switch len(w.scarcities()) {
	case 0:
	case 1:
		size = pick(w.dice, 0, 4, 8)
	default:
		// A request that one limit refuses may take up room under another meanwhile.
		bursts, size = pick(w.dice, 0, 5), 1
	}
	for burst := range bursts {
		refusals := map[*tenant]error{}
		var steps []func()
		for i := range size {
			t := w.newTenant(w.dice.fork(), pool.Request{Owner: fmt.Sprint("late", burst+i+1), Spec: w.cloud.randomSpec(w.dice)})
			steps = append(steps, func() {
				t.sleep(time.Duration(i) * time.Millisecond)
				t.since = time.Now()
				if lease, err := t.ask(0); err == nil {
					t.moveIn(lease)
				} else {
					refusals[t] = err
					t.leave(false, 0)
				}
			})
		}
		w.finish(steps...)
		for t, err := range refusals {
			w.checkRefusal(t, err)
		}
	}
}

func (w *world) checkRefusal(t *tenant, err error) {
	w.count("refusals checked")
	if room := w.roomFor(t.Spec, err); room > 0 {
		w.violate(needlessRefusal, "%s was told %q, but %d more would fit", t.Owner, err, room)
	}
	for _, other := range w.tenants {
		if other.since.After(t.since) && describe(other.Request) == describe(t.Request) {
			w.violate(needlessRefusal, "%s was told %q, but %s, who asked for the same later, was served", t.Owner, err, other.Owner)
		}
	}
}

// roomFor counts the ports that would fit under the limit that err names, if
// the pools kept none for themselves.
func (w *world) roomFor(spec pool.Spec, err error) (room int) {
	var takesRoom func(neutronfake.Port) bool
	switch {
	case errors.Is(err, pool.ErrQuota):
		room, takesRoom = w.cloud.quota, func(p neutronfake.Port) bool { return p.ProjectID == neutronfake.DefaultProjectID }
	case errors.Is(err, pool.ErrNoVLANs):
		room, takesRoom = w.cloud.lastVLAN, func(p neutronfake.Port) bool { return p.TrunkID == w.cloud.trunks[spec.Host] }
	case errors.Is(err, pool.ErrNoAddresses):
		subnets := w.cloud.subnetsFor(spec)
		for _, id := range subnets {
			subnet, _ := w.cloud.Subnet(id)
			room += 1<<(32-subnet.CIDR.Bits()) - 3 // less the network's, the gateway's and the broadcast address
		}
		takesRoom = func(p neutronfake.Port) bool {
			return len(p.FixedIPs) > 0 && p.DeviceOwner != "network:router_interface" && slices.Contains(subnets, p.FixedIPs[0].SubnetID)
		}
	default:
		return 1
	}
	count := func(ports []neutronfake.Port) int {
		return len(slices.DeleteFunc(ports, func(p neutronfake.Port) bool { return !takesRoom(p) }))
	}
	return room - count(w.cloud.Ports()) + count(w.unleasedPorts())
}

// clearOut shows leaks: Drain deletes every unleased port that the Manager knows,
// so any that is left in Neutron was lost.
func (w *world) clearOut() {
	findLeak := func() (breach, string) {
		if left := w.unleasedPorts(); len(left) > 0 {
			return leakedPort, fmt.Sprintf("%s is left after Drain: %+v", left[0].ID, left[0])
		}
		return "", ""
	}
	w.finish(func() {
		w.drain(pool.Selector{All: true}, 0)
		if kind, wrong := findLeak(); wrong != "" {
			w.violate(kind, "%s", wrong)
		}
	})
	w.finish(w.forEachTenant(func(t *tenant) { t.leave(true, 0) })...)
	w.eventually(findLeak)
}
