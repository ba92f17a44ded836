package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/portpool/portpool/pool"
)

// runPods is one pod after another. The last keeps its port past the storm.
func (w *world) runPods(d dice, slot int) {
	var spec pool.Spec
	var replacement bool
	for life := 1; ; life++ {
		if replacement {
			// At once and alike, so that it is likely to get the port that was just released.
			w.sleep(d.upTo(500 * time.Millisecond))
		} else {
			// On whole seconds, so that pods come in bursts.
			w.sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Duration(1+d.IntN(3)) * time.Second)))
			spec = w.cloud.randomSpec(d)
		}
		if replacement = false; !w.storm {
			return
		}
		req := pool.Request{Owner: fmt.Sprintf("pod%d.%d", slot, life), Spec: spec}
		if w.cloud.trunks[req.Host] == "" && d.chance(0.03) {
			req.Host = unknownHost
		}
		w.customize(d, &req)
		t := w.newTenant(d, req)
		if err := t.acquire(); err != nil {
			// After a plain error there is nothing to release.
			t.leave(errors.Is(err, errKilled) || d.chance(0.3), d.patience())
			continue
		}
		if t.stay(); !w.storm {
			return
		}
		replacement = t.inDoubt() || d.chance(0.2)
		release := d.chance(0.9)
		w.forsaken[t.Owner] = true
		if t.leave(release, d.patience()) && d.chance(0.3) {
			life-- // the name comes back
		}
	}
}

var chosenMAC = net.HardwareAddr{2, 0, 0, 0, 0, 1}

// customize has some pods choose an address, a MAC or attributes, or ask for a verified port.
func (w *world) customize(d dice, req *pool.Request) {
	req.Verify = d.chance(0.1)
	if d.chance(0.1) {
		req.Attributes = &pool.Attributes{DeviceID: "left-behind", Tags: []string{"left-behind"}}
	}
	switch subnet := w.cloud.flat.Subnets[0]; {
	case req.NetworkID != w.cloud.flat.ID:
	case d.chance(0.1):
		address := subnet.Gateway
		for range 1 + d.IntN(10) {
			address = address.Next()
		}
		req.Addresses = []netip.Addr{address}
	case d.chance(0.03):
		req.MAC = chosenMAC
	}
}

// runPairs is runPods for pods with two interfaces, which get both ports or none.
func (w *world) runPairs(d dice) {
	for life := 1; ; life++ {
		if w.sleep(d.upTo(8 * time.Second)); !w.storm {
			return
		}
		var pair [2]*tenant
		for i := range pair {
			pair[i] = w.newTenant(d, pool.Request{Owner: fmt.Sprintf("pair%d/%d", life, i), Spec: w.cloud.randomSpec(d)})
		}
		var leases []pool.Lease
		err := w.call(pair[0].Owner, "AcquireAll", d.patience(), func(ctx context.Context, m *pool.Manager) (err error) {
			leases, err = m.AcquireAll(ctx, pair[0].Request, pair[1].Request)
			return err
		})
		pair[0].checkAcquireError(err)
		if err == nil {
			w.count("pairs")
			for i, t := range pair {
				t.takeLease(leases[i])
			}
			w.sleep(d.upTo(2 * time.Second))
		}
		for _, t := range pair {
			t.leave(err == nil || errors.Is(err, errKilled), 0)
		}
	}
}

// stay often ends while a write may still land, which is when a release is most dangerous.
func (t *tenant) stay() {
	hasty := t.dice.chance(0.7)
	for range t.dice.IntN(4) {
		if hasty && t.inDoubt() {
			return
		}
		if t.sleep(t.dice.upTo(2 * time.Second)); t.storm && !t.isNameless() {
			t.use()
		}
	}
	if !hasty || !t.inDoubt() {
		t.sleep(pick(t.dice, 0, t.dice.upTo(3*time.Second)))
	}
}

// runLender is runPods for pods that bring their own port.
func (w *world) runLender(d dice, slot int, portID string) {
	for life := 1; ; life++ {
		if w.sleep(d.upTo(8 * time.Second)); !w.storm {
			return
		}
		spec := withFilter(pool.Spec{Host: pick(d, node1, node2, ""), NetworkID: w.cloud.lent[portID].NetworkID}, pick(d, w.cloud.filters[:2]...))
		if port, _ := w.cloud.Port(portID); spec.Security == pool.SecurityGroups && spec.SecurityGroupIDs == nil {
			spec = withFilter(spec, filterOf(port))
		}
		req := pool.Request{Owner: fmt.Sprintf("own%d.%d", slot, life), Spec: spec, PortID: portID}
		if d.chance(0.1) {
			req.PortID = w.cloud.rival // a mistake, which must be refused
		}
		t, manager := w.newTenant(d, req), w.process
		if t.acquire() == nil {
			if t.stay(); !w.storm {
				return
			}
		}
		released := t.leave(true, 0)
		port, _ := w.cloud.Port(portID)
		if released && manager == w.process && w.history(portID).doubted.Before(t.since) && port.Host != "" {
			w.violate(lentDamaged, "%s is still bound to %s after its release", portID, port.Host)
		}
		// What a crash or a late write leaves on a port is its lender's to undo.
		w.sleep(settleTime)
		w.cloud.put(w.ctx, portID, map[string]any{"port": map[string]any{"binding:host_id": ""}})
	}
}

// runOperator makes the calls that are not about one owner.
func (w *world) runOperator(d dice) {
	for w.sleep(d.upTo(6 * time.Second)); w.storm; w.sleep(d.upTo(10 * time.Second)) {
		spec := w.cloud.randomSpec(d)
		switch d.IntN(4) {
		case 0:
			n := 1 + d.IntN(2)
			if w.config.Max == 0 {
				n += d.IntN(4)
			}
			w.prewarm(spec, n, d.patience())
		case 1:
			w.drain(pick(d, pool.Selector{All: true}, pool.Selector{Host: pick(d, w.cloud.hosts...)}, pool.Selector{NetworkID: w.cloud.flat.ID},
				pool.Selector{SubnetID: w.cloud.flat.Subnets[0].ID}, pool.Selector{SecurityGroupID: w.cloud.defaultGroup}), d.patience())
		case 2:
			w.prune(d.upTo(2*time.Second), d.patience())
		default:
			// It fails whenever a listing does.
			_ = w.call("operator", "Reconcile", d.patience(), func(ctx context.Context, m *pool.Manager) error {
				_, err := m.Reconcile(ctx)
				return err
			})
		}
	}
}

func (w *world) prewarm(spec pool.Spec, n int, patience time.Duration) {
	what := fmt.Sprintf("Prewarm %d of %s", n, describe(pool.Request{Spec: spec}))
	err := w.call("operator", what, patience, func(ctx context.Context, m *pool.Manager) error { return m.Prewarm(ctx, spec, n) })
	allowed := append(w.scarcities(), pool.ErrDrained)
	if w.config.IdleBudget > 0 {
		allowed = append(allowed, pool.ErrQuota)
	}
	if w.config.NoPool {
		allowed = append(allowed, pool.ErrUnsupported)
	}
	w.checkError("Prewarm", err, allowed...)
}

func (w *world) drain(sel pool.Selector, patience time.Duration) {
	w.checkError("Drain", w.call("operator", fmt.Sprintf("Drain %+v", sel), patience, func(ctx context.Context, m *pool.Manager) error {
		return m.Drain(ctx, sel)
	}), w.partialFailures()...)
}

// partialFailures is the error of a call that went on without one of several drivers.
func (w *world) partialFailures() []error {
	if w.driver == bothKinds && w.faultRate > 0 {
		return []error{pool.ErrNotReady}
	}
	return nil
}

// prune lists the live owners, and takes slowness to hand the list over.
func (w *world) prune(slowness, patience time.Duration) {
	var released []string
	var forsaken map[string]bool
	err := w.call("operator", "Prune", patience, func(ctx context.Context, m *pool.Manager) (err error) {
		released, err = m.Prune(ctx, func(context.Context) ([]string, error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			live := slices.Collect(maps.Keys(w.tenants))
			forsaken = maps.Clone(w.forsaken)
			w.sleep(slowness)
			return live, nil
		})
		return err
	})
	w.checkError("Prune", err, w.partialFailures()...)
	for _, owner := range released {
		w.count("owners pruned")
		// A Manager killed before it has taken a name back leaves a lease to its successor.
		if !forsaken[owner] && (w.held || w.weather.killsLeft == w.kills) {
			w.violate(leakedPort, "Prune released %s, which should have had no lease or was alive", owner)
		}
	}
}

// runIntruder deletes and changes the pools' ports, leased or not.
func (w *world) runIntruder(d dice) {
	for w.sleep(d.upTo(6 * time.Second)); w.storm; w.sleep(d.upTo(6 * time.Second)) {
		ports := w.cloud.pooledPorts()
		if len(ports) == 0 {
			continue
		}
		id := pick(d, ports...).ID
		if d.chance(0.5) {
			w.tamper("intruder", id, pick(d, w.dirt()...))
		} else if w.cloud.DeletePort(id) == nil {
			w.logf("intruder", "deletes %s", id)
			w.count("ports deleted from outside")
			w.history(id).deleted = true
		}
	}
}

// dirt lists changes that anyone with access to Neutron can make to a port.
func (w *world) dirt() []map[string]any {
	return []map[string]any{
		{"security_groups": []string{w.cloud.intruderGroup}},
		{"security_groups": []string{}, "port_security_enabled": false},
		{"admin_state_up": false},
		{"device_id": "left-behind"},
		{"extra_dhcp_opts": []map[string]string{{"opt_name": "mtu", "opt_value": "1300"}}},
	}
}

func (w *world) tamper(who, portID string, change map[string]any) {
	if w.cloud.put(w.ctx, portID, map[string]any{"port": change}) {
		w.logf(who, "changes %s: %v", portID, change)
		w.count("ports soiled")
		w.history(portID).tampered = true
	}
}

// soil leaves something on its port that the next owner must not find.
func (t *tenant) soil() {
	switch t.dice.IntN(6) {
	case 0:
		if _, err := t.cloud.AttachFloatingIP(t.portID); err == nil {
			t.logf(t.Owner, "attaches a floating IP")
		}
	case 1:
		if t.cloud.put(t.ctx, t.portID+"/tags", map[string]any{"tags": []string{"left-behind"}}) {
			t.logf(t.Owner, "replaces the tags")
		}
	case 2:
		if !slices.Contains(t.groups, securityOff) {
			t.paired = true
			t.tamper(t.Owner, t.portID, map[string]any{"allowed_address_pairs": []map[string]string{{"ip_address": "192.0.2.1"}}})
		}
	case 3:
		// The mark is all that a successor has to go by.
		if t.kills == 0 {
			t.tamper(t.Owner, t.portID, map[string]any{"description": "left behind"})
		}
	default:
		t.tamper(t.Owner, t.portID, pick(t.dice, t.dirt()...))
	}
}
