package simulation

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/portpool/portpool/drivers/macvlan"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/pool"
)

// pod is one owner, and all that it knows of its port.
type pod struct {
	*cluster
	dice dice
	// Request has the host that it runs on, and the groups that it last asked for.
	pool.Request
	// via is the controller that serves it. askedOnly is set while that is the only one that it has asked.
	via       *controller
	askedOnly *pool.Manager
	// port is as it was plugged, and zero until then.
	port    pool.Port
	profile string
	// since is when it got its port, and changed when it last had that changed.
	since, changed time.Time
	// quietUntil is when a successor must have heard of a lease that it got at the last moment.
	quietUntil time.Time

	// formerGroups are those that its port may still have, while a change is under way or in doubt.
	formerGroups []string
	// server is the id of the Nova server that has its port.
	server string
	// moving says that a Bind is under way. doubted says that a write to its port got no
	// answer, so that the port may differ for a while, and told that an event said that it does.
	moving, doubted, told bool
	// disputed says that the names gave it two ports, which are set aside until it is released or one loses the name.
	disputed bool
	// destroyed says that its port or host was deleted from outside.
	destroyed bool
}

func (c *cluster) newPod(d dice, owner string, spec pool.Spec) *pod {
	p := &pod{cluster: c, dice: d, Request: pool.Request{Owner: owner, Spec: spec}, via: pick(d, c.controllers...)}
	c.pods[owner], p.askedOnly = p, p.via.Manager
	return p
}

func (p *pod) driver() string { return p.site.driverOf[p.Host] }
func (p *pod) isPaired() bool { return p.driver() == macvlan.Name }

// loseController allows for a successor that has yet to see what the pod did at the last moment.
func (p *pod) loseController() {
	p.via, p.askedOnly = p.newest(), nil
	lastMoment := time.Now().Add(-p.overlap - p.readLag)
	if p.port.ID != "" && p.since.After(lastMoment) {
		p.quietUntil = time.Now().Add(time.Minute)
	}
	p.doubted = p.doubted || p.changed.After(lastMoment) || time.Since(p.lastUnanswered[p.port.ID]) < slowestWrite
}

func (p *pod) call(what string, patience time.Duration, f func(context.Context, *pool.Manager) error) error {
	err := p.cluster.call(p.via, p.Owner, what, patience, f)
	p.doubted = p.doubted || errors.Is(err, errKilled) && p.port.ID != ""
	return err
}

// insist repeats a call until it has an answer, as a controller's work queue does.
func (p *pod) insist(what string, f func(context.Context, *pool.Manager) error) error {
	for {
		p.sleep(time.Until(p.quietUntil))
		err := p.call(what, p.dice.patience(), f)
		unheardOf := !p.quietUntil.IsZero() && (errors.Is(err, pool.ErrUnknownOwner) || errors.Is(err, pool.ErrDrained))
		if !isInterruption(err) && !errors.Is(err, pool.ErrNotReady) && !unheardOf || p.ctx.Err() != nil {
			return err
		}
		p.sleep(p.dice.upTo(time.Second))
	}
}

// runPods is one pod after another. The last stays past the storm.
func (c *cluster) runPods(d dice, slot int) {
	for life := 1; ; life++ {
		if c.sleep(d.upTo(6 * time.Second)); !c.storm {
			return
		}
		p := c.newPod(d, fmt.Sprintf("pod%d.%d", slot, life), c.randomSpec(d))
		p.customize(slot, life)
		if !p.start() {
			p.leave(true)
			continue
		}
		for range d.IntN(5) {
			if c.sleep(d.upTo(10 * time.Second)); c.storm && !p.told {
				p.use()
			}
		}
		if c.sleep(d.upTo(10 * time.Second)); !c.storm {
			return
		}
		p.leave(d.chance(0.9))
	}
}

// customize makes every kind of request.
func (p *pod) customize(slot, life int) {
	d := p.dice
	p.Verify = d.chance(0.1)
	if p.NetworkID != p.site.flat.ID {
		return
	}
	address := netip.AddrFrom4([4]byte{10, 0, 0, byte(2 + d.IntN(28))})
	switch kind := d.IntN(20); {
	case kind == 0:
		p.Addresses = []netip.Addr{address}
	case kind == 1 && d.chance(0.3):
		p.Addresses = []netip.Addr{address, address.Next()}
	case kind == 2:
		p.MAC = net.HardwareAddr{2, 0, 0, 0, byte(slot), byte(life)}
	case kind < 6:
		p.Attributes = &pool.Attributes{Tags: []string{p.Owner}, DeviceID: pick(d, "", p.Owner)}
	case kind == 6:
		p.NetworkID, p.SubnetIDs = "", []string{p.site.flat.Subnets[0].ID}
	case kind < 10 && p.driver() == neutron.Name && p.site.lent != "" && slot == 1 && life == 1:
		p.PortID = p.site.lent
	case kind < 12 && p.driver() == neutron.Name:
		p.Host, p.server = "", fmt.Sprintf("5e12be12-0000-4000-8000-%06d%06d", slot, life)
		p.Attributes = pick(d, nil, &pool.Attributes{Tags: []string{p.Owner}})
	}
}

// start asks for a port, in one of the three ways, and reports whether it plugged one.
func (p *pod) start() bool {
	var lease pool.Lease
	req, way := p.Request, p.dice.IntN(6)
	err := p.insist("Acquire "+describe(req), func(ctx context.Context, m *pool.Manager) (err error) {
		switch way {
		case 0:
			for lease, err = m.TryAcquire(ctx, req); errors.Is(err, pool.ErrNotReady); lease, err = m.TryAcquire(ctx, req) {
				time.Sleep(500 * time.Millisecond)
			}
		case 1:
			var leases []pool.Lease
			if leases, err = m.AcquireAll(ctx, req); err == nil {
				lease = leases[0]
			}
		default:
			lease, err = m.Acquire(ctx, req)
		}
		return err
	})
	allowed := append(p.scarcities(p.Host), pool.ErrDrained)
	if len(p.Addresses) > 0 || p.MAC != nil {
		allowed = append(allowed, pool.ErrAddressInUse)
	}
	// An owner that asks two Managers may have two ports set aside, until its release. And a read that
	// lags shows the pair of a deleted macvlan port, which makes the next port with its address look like a VIP.
	if len(p.Addresses) > 1 || p.askedOnly == nil || p.readLag > 0 && err != nil && strings.Contains(err.Error(), "allowed address pair") {
		allowed = append(allowed, pool.ErrConflict)
	}
	if p.askedOnly == nil && !p.held {
		allowed = append(allowed, pool.ErrBinding) // the Manager before was deleting a port that has its name
	}
	if len(p.Addresses) > 1 {
		allowed = append(allowed, pool.ErrInvalid, pool.ErrUnsupported)
	}
	// A successor's lagging read may show a port that the Manager before named for the pod, and then deleted.
	if _, exists := p.site.Port(lease.Port.ID); p.askedOnly == nil && p.readLag > 0 && !p.held && (errors.Is(err, pool.ErrPortGone) || errors.Is(err, pool.ErrNotFound) || err == nil && !exists) {
		p.count("leases of a deleted port")
		return false
	}
	if !p.storm && p.change == subnetAdded && errors.Is(err, pool.ErrNoAddresses) && p.late() {
		p.violate(needlessRefusal, "%s: %v", p.Owner, err)
	}
	if p.checkError(p.Owner, err, allowed...); err != nil {
		return false
	}
	p.count("leases")
	p.checkHandOver(lease)
	p.since = time.Now()
	if p.plug(lease); p.isPaired() {
		p.count("macvlan leases")
	}
	if p.server != "" {
		p.count("servers")
		p.novaPlaces(node1)
	}
	return true
}

// late reports a pod that came after the rest, when the Manager has had time to see the cloud as it is.
func (p *pod) late() bool { return strings.HasPrefix(p.Owner, "late") }

func (p *pod) plug(lease pool.Lease) {
	p.logf(p.Owner, "plugs %s with %v, VLAN %d", lease.Port.ID, lease.Port.Addresses, lease.Port.VLAN)
	if p.port = lease.Port; p.driver() == neutron.Name {
		_ = p.site.Plug(p.port.ID) // checkPod finds a port that is not bound
	}
}

// novaPlaces writes what Nova does when a server gets a port, or is migrated.
func (p *pod) novaPlaces(host string) {
	p.logf("nova", "puts %s on %s", p.port.ID, host)
	p.must(p.site.send(http.MethodPut, "ports/"+p.port.ID, `{"port":{"device_id":%q,"device_owner":"compute:nova","binding:host_id":%q}}`, p.server, host))
	_ = p.site.Plug(p.port.ID)
}

// use does one thing that an owner may do with its port.
func (p *pod) use() {
	switch d := p.dice; {
	case d.chance(0.3):
		p.repeat()
	case d.chance(0.5):
		p.regroup([]string{pick(d, p.site.groups...)})
	case p.server != "":
		p.novaPlaces(pick(d, node1, node2))
	case p.isPaired():
	case p.driver() == neutron.Name:
		p.bind(pick(d, node1, node2, deadNode), pick(d, "", "slot-1", "slot-2"))
	default:
		p.bind(pick(d, append(p.site.hostsOf(p.driver()), "172.16.9.9")...), "")
	}
}

func (p *pod) repeat() {
	var lease pool.Lease
	req := p.Request
	req.Verify = false
	err := p.insist("Acquire again", func(ctx context.Context, m *pool.Manager) (err error) {
		lease, err = m.Acquire(ctx, req)
		return err
	})
	if p.checkLeaseError(err); err == nil && lease.Port.ID != p.port.ID {
		p.violate(lostLease, "%s has %s, but a repeated Acquire gave it %s", p.Owner, p.port.ID, lease.Port.ID)
	}
}

func (p *pod) checkLeaseError(err error, allowed ...error) {
	if p.doubted || p.told || p.isPaired() {
		allowed = append(allowed, pool.ErrBinding, pool.ErrConflict)
	}
	p.checkError(p.Owner, err, allowed...)
}

func (p *pod) regroup(groups []string) {
	p.formerGroups, p.SecurityGroupIDs = append(p.formerGroups, p.SecurityGroupIDs...), groups
	err := p.insist(fmt.Sprint("SetSecurityGroups ", groups), func(ctx context.Context, m *pool.Manager) error {
		return m.SetSecurityGroups(ctx, p.Owner, groups)
	})
	if p.sleep(time.Millisecond); err != nil && p.disputed { // the event may come second
		p.SecurityGroupIDs = p.formerGroups[len(p.formerGroups)-1:]
		return
	}
	p.checkError(p.Owner, err)
	p.changed = time.Now()
	if p.count("regroupings"); len(p.controllers) == 1 && (p.readLag == 0 || p.restarts == 0) && !p.doubted {
		p.formerGroups = nil
	}
}

// bind leaves the pod as it is until the move has succeeded, as a live migration does.
func (p *pod) bind(host, profile string) {
	var lease pool.Lease
	to := pool.Placement{Host: host}
	if profile != "" {
		to.Profile = fmt.Appendf(nil, `{"slot":%q}`, profile)
	}
	p.moving = true
	killed := false
	err := p.insist(fmt.Sprintf("Bind %q %q", host, profile), func(ctx context.Context, m *pool.Manager) (err error) {
		lease, err = m.Bind(ctx, p.Owner, to)
		killed = killed || errors.Is(err, pool.ErrClosed)
		return err
	})
	p.moving, p.changed = false, time.Now()
	if err == nil {
		p.count("binds")
		p.Host, p.profile = host, profile
		p.plug(lease)
		return
	}
	p.count("binds refused")
	if p.sleep(time.Millisecond); p.disputed && errors.Is(err, pool.ErrConflict) { // the event may come second
		return
	}
	if slices.Contains(p.site.hosts, host) && len(p.Addresses) == 0 {
		p.checkLeaseError(err)
	}
	p.checkError(p.Owner, err, pool.ErrBinding)
	// What a Manager knew of the port before the move dies with it.
	if p.told = p.told || killed; p.driver() == neutron.Name {
		_ = p.site.Plug(p.port.ID)
	}
}

// leave unplugs and forgets the port, and releases it or leaves that to Prune.
func (p *pod) leave(release bool) {
	id := p.port.ID
	_ = p.site.Unplug(id) // it may have none
	p.port = pool.Port{}
	p.logf(p.Owner, "leaves")
	if release {
		p.checkError(p.Owner, p.call("Release", p.dice.patience(), func(ctx context.Context, m *pool.Manager) error { return m.Release(ctx, p.Owner) }))
	}
	delete(p.pods, p.Owner)
	if p.server == "" || id == "" {
		return
	}
	// The server outlives the lease for a while.
	p.sleep(p.dice.upTo(40 * time.Second))
	p.checkServer(id)
	p.logf("nova", "lets go of %s", id)
	_ = p.site.send(http.MethodPut, "ports/"+id, `{"port":{"device_id":"","device_owner":"","binding:host_id":""}}`)
}
