package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/portpool/portpool/pool"
)

// tenant is one owner, from its first request until it has gone.
type tenant struct {
	*world
	dice dice
	// Request has the groups that it last asked for.
	pool.Request
	since time.Time
	// portID is set while the store, or the owner's memory, has the lease.
	portID string

	// groups and hosts are what the port may show: one of each after a call that
	// succeeded, and more while the fate of a write is open.
	groups, hosts []string
	askedBefore   bool
	// paired says that it added address pairs, which rule out SecurityOff.
	paired bool
	// moved says that it has asked for another VM.
	moved bool
}

func (w *world) newTenant(d dice, req pool.Request) *tenant {
	t := &tenant{world: w, dice: d, Request: req, since: time.Now(), hosts: []string{req.Host}}
	t.groups = []string{w.groupsFor(req.Spec)}
	w.tenants[req.Owner] = t
	return t
}

func (t *tenant) isBorrower() bool { return t.PortID != "" }

// inDoubt reports that one of its own writes may land after a later one.
func (t *tenant) inDoubt() bool { return !t.history(t.portID).doubted.Before(t.since) }

// acquire asks until it has a port or gives up, and returns the last error.
func (t *tenant) acquire() error {
	for {
		var lease pool.Lease
		var err error
		if t.dice.chance(0.3) {
			lease, err = t.poll()
		} else {
			lease, err = t.ask(t.dice.patience())
		}
		switch {
		case err == nil:
			t.moveIn(lease)
			return nil
		case errors.Is(err, errKilled) && t.dice.chance(0.8), t.storm && t.dice.chance(0.3):
			t.sleep(t.dice.upTo(time.Second))
		default:
			return err
		}
	}
}

func (t *tenant) ask(patience time.Duration) (lease pool.Lease, err error) {
	req := t.Request
	err = t.call(t.Owner, "Acquire "+describe(req), patience, func(ctx context.Context, m *pool.Manager) (err error) {
		lease, err = m.Acquire(ctx, req)
		return err
	})
	t.checkAcquireError(err)
	return lease, err
}

func (t *tenant) poll() (lease pool.Lease, err error) {
	req := t.Request
	t.forsaken[t.Owner] = true // its turn outlives the call
	for range 1 + t.dice.IntN(6) {
		err = t.call(t.Owner, "TryAcquire "+describe(req), 0, func(ctx context.Context, m *pool.Manager) (err error) {
			lease, err = m.TryAcquire(ctx, req)
			return err
		})
		if !errors.Is(err, pool.ErrNotReady) {
			t.checkAcquireError(err)
			break
		}
		t.askedBefore = true
		t.sleep(t.dice.upTo(time.Second))
	}
	return lease, err
}

func describe(req pool.Request) string {
	return fmt.Sprintf("{%q %s%v %v%v %s}", req.Host, req.NetworkID, req.SubnetIDs, req.Security, req.SecurityGroupIDs,
		fmt.Sprint(req.PortID, req.Addresses, req.MAC, req.Attributes))
}

// takeLease saves a lease.
func (t *tenant) takeLease(lease pool.Lease) {
	t.logf(t.Owner, "holds %s", lease.Port.ID)
	t.count("leases")
	t.checkNewLease(lease)
	delete(t.forsaken, t.Owner)
	t.portID, t.history(lease.Port.ID).holder = lease.Port.ID, t
	t.auditLease(t)
}

// moveIn saves the lease and plugs the port.
func (t *tenant) moveIn(lease pool.Lease) {
	t.takeLease(lease)
	if lease.Port.TrunkID != "" || t.Host != "" && t.cloud.Plug(t.portID) == nil && t.dice.chance(0.15) {
		t.waitActive()
	}
}

func (t *tenant) waitActive() {
	err := t.call(t.Owner, "WaitActive", time.Second, func(ctx context.Context, m *pool.Manager) error {
		return m.WaitActive(ctx, t.Owner)
	})
	t.checkLeaseError(err)
	if port, exists := t.cloud.Port(t.portID); err == nil && exists && port.Status != "ACTIVE" && !t.history(t.portID).tampered {
		t.violate(wrongPort, "WaitActive returned, but %s of %s is %s", t.portID, t.Owner, port.Status)
	}
}

// use does one thing that an owner may do with its port.
func (t *tenant) use() {
	switch bareMetal := t.cloud.trunks[t.hosts[0]] == ""; {
	case bareMetal && t.dice.chance(0.5) && (t.Host == "" || t.dice.chance(0.3)):
		t.Verify = false // an unplaced port on a routed network is not in working order
		t.bind(pick(t.dice, node1, node1, node2, node2, "", offSegment, unknownHost))
	case !bareMetal && len(t.cloud.trunks) > 1 && !t.moved && t.dice.chance(0.2):
		t.moveToOtherVM()
	case t.dice.chance(0.35):
		t.setGroups(t.otherFilter())
	case t.dice.chance(0.5):
		if t.dice.chance(0.5) {
			t.Spec = withFilter(t.Spec, t.otherFilter())
		}
		_ = t.repeat(t.dice.patience())
	case !t.isBorrower():
		t.soil()
	}
}

// otherFilter leaves out the default, which SetSecurityGroups cannot spell.
func (t *tenant) otherFilter() pool.Filter {
	for {
		f := pick(t.dice, t.cloud.filters...)
		if len(f.SecurityGroupIDs) > 0 || f.Security == pool.DenyAll || f.Security == pool.SecurityOff && !t.paired {
			return f
		}
	}
}

// regroup runs a call that asks for the groups in t.Spec.
func (t *tenant) regroup(call func() error) error {
	wanted := t.groupsFor(t.Spec)
	t.groups = append(t.groups, wanted)
	err := call()
	if err == nil && !t.inDoubt() {
		t.groups = []string{wanted}
	}
	t.auditLease(t)
	return err
}

func (t *tenant) setGroups(f pool.Filter) {
	if f.Security == pool.SecurityOff {
		f.Security = pool.DenyAll
	}
	t.Spec = withFilter(t.Spec, f)
	t.checkLeaseError(t.regroup(func() error {
		return t.call(t.Owner, fmt.Sprint("SetSecurityGroups ", f.SecurityGroupIDs), t.dice.patience(), func(ctx context.Context, m *pool.Manager) error {
			return m.SetSecurityGroups(ctx, t.Owner, f.SecurityGroupIDs)
		})
	}))
}

// repeat is the Acquire of an owner that has its port already.
func (t *tenant) repeat(patience time.Duration) error {
	return t.regroup(func() error {
		lease, err := t.ask(patience)
		if err == nil && lease.Port.ID != t.portID && !t.isNameless() {
			t.violate(lostLease, "%s holds %s, but a repeated Acquire gave it %s", t.Owner, t.portID, lease.Port.ID)
		}
		return err
	})
}

// isNameless reports that the only record of its lease was deleted with its port.
func (t *tenant) isNameless() bool { return !t.held && t.history(t.portID).deleted }

func (t *tenant) bind(host string) {
	before := slices.Clone(t.hosts)
	_ = t.cloud.Unplug(t.portID)
	// From now on it names no host in an Acquire, which could contradict the lease.
	t.hosts, t.Host = append(t.hosts, host), ""
	var lease pool.Lease
	err := t.call(t.Owner, fmt.Sprintf("Bind %q", host), t.dice.patience(), func(ctx context.Context, m *pool.Manager) (err error) {
		lease, err = m.Bind(ctx, t.Owner, pool.Placement{Host: host})
		return err
	})
	refused := t.checkBindError(host, err)
	switch {
	case t.inDoubt():
	case err == nil:
		t.count("binds")
		t.hosts = []string{host}
		t.checkPlacement(lease, host)
	case refused:
		t.count("binds refused")
		t.hosts = before
	}
	t.auditLease(t)
}

// moveToOtherVM repeats its Bind until it has an answer, since a move that was
// cut short may leave the subport on no trunk.
func (t *tenant) moveToOtherVM() {
	from := t.Host
	to := t.cloud.hosts[1-slices.Index(t.cloud.hosts, from)]
	t.hosts, t.moved = []string{from, to}, true
	var lease pool.Lease
	err := errImpatient
	for isInterruption(err) && t.ctx.Err() == nil {
		err = t.call(t.Owner, fmt.Sprintf("Bind %q", to), t.dice.patience(), func(ctx context.Context, m *pool.Manager) (err error) {
			lease, err = m.Bind(ctx, t.Owner, pool.Placement{Host: to})
			return err
		})
	}
	if t.checkLeaseError(err, t.scarcities()...); err == nil {
		t.count("subports moved")
		t.hosts, t.Host = []string{to}, to
		t.checkPlacement(lease, to)
	}
}

// leave unplugs and forgets the port. It reports whether a Release then succeeded.
func (t *tenant) leave(release bool, patience time.Duration) bool {
	if t.portID != "" {
		_ = t.cloud.Unplug(t.portID) // it may have been deleted
		h := t.history(t.portID)
		h.holder, h.freed, h.tampered, t.portID = nil, time.Now(), false, ""
		t.logf(t.Owner, "forgets its port")
	}
	defer delete(t.tenants, t.Owner)
	if !release {
		return false
	}
	err := t.call(t.Owner, "Release", patience, func(ctx context.Context, m *pool.Manager) error { return m.Release(ctx, t.Owner) })
	t.checkError(t.Owner, err)
	t.forsaken[t.Owner] = err != nil
	return err == nil
}
