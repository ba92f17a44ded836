package pool

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"
)

// pod is one owner, from its first request until it has gone. It is also the
// oracle for its port: it knows when it is running, and what it has asked for.
type pod struct {
	*actor
	// Request is what it last asked for.
	Request
	since time.Time
	// port is set while it is running.
	port *simPort
	// groups, hosts and devices are all that it has asked for. Its port may show no other.
	groups, hosts, devices []string
	// disowned says that a deceived Manager has denied its lease, or given it a second one.
	disowned bool
}

var (
	simMAC    = net.HardwareAddr{2, 0, 0, 0, 0, 1}
	simGroups = []string{"default", "default", "web", "db"}
)

func (s *sim) randomHost() string {
	if s.nested {
		return pick(s.dice, "172.16.0.1", "172.16.0.1", "172.16.0.2")
	}
	return pick(s.dice, "node-1", "node-1", "node-2")
}

// randomSpec draws from few enough pools that ports are reused often.
func (s *sim) randomSpec() Spec {
	return Spec{Host: s.randomHost(), NetworkID: simNetwork, SecurityGroupIDs: pick(s.dice, nil, nil, []string{"web"}, []string{"db"})}
}

// runPods is one pod after another, with a port of their own if lent is not nil.
// The last pod runs on after the storm.
func (a *actor) runPods(lent *simPort) {
	slot := a.name
	for life := 1; ; life++ {
		if a.sleep(pick(a.dice, a.upTo(300*time.Millisecond), a.upTo(3*time.Second))); !a.storm {
			return
		}
		a.name = fmt.Sprintf("%s.%d", slot, life)
		p := a.newPod(lent)
		err := p.start()
		if err == nil {
			if p.stay(); !a.storm {
				return
			}
		}
		// After a plain error there is nothing to release.
		released := p.end(lent != nil || (err == nil || isInterruption(err)) && a.chance(0.9))
		if released && a.deception == noDeception && a.chance(0.3) {
			life-- // the name comes back
		}
		if lent != nil && !released {
			return
		}
	}
}

func (a *actor) newPod(lent *simPort) *pod {
	p := &pod{actor: a, Request: Request{Owner: a.name, Spec: a.randomSpec(), Verify: a.chance(0.1)}, since: a.now, devices: []string{""}}
	switch {
	case lent != nil:
		p.PortID, p.Host, p.SecurityGroupIDs = lent.id, "node-1", nil
	case a.chance(0.1):
		p.Addresses = []netip.Addr{simAddress(a.IntN(4))}
	case a.chance(0.03):
		p.MAC = simMAC
	}
	if lent == nil && a.chance(0.15) {
		p.wantDevice()
	}
	p.groups, p.hosts = []string{p.group()}, []string{p.Host}
	a.living = append(a.living, p)
	return p
}

func (p *pod) group() string { return p.cloud.resolve("", p.SecurityGroupIDs).Spec.SecurityGroupIDs[0] }

// wantDevice stands for all of a lease's attributes.
func (p *pod) wantDevice() {
	p.Attributes = &Attributes{DeviceID: fmt.Sprint(p.Owner, "#", len(p.devices))}
	p.devices = append(p.devices, p.Attributes.DeviceID)
}

func (p *pod) String() string {
	return fmt.Sprint(p.Host, " ", p.group(), " ", p.identity(), p.PortID, " ", p.devices[len(p.devices)-1])
}

// isSettled reports a pod that stays plugged until it ends.
func (p *pod) isSettled() bool { return p.port != nil && len(p.hosts) == 1 }

func (p *pod) acquire(patience time.Duration) (lease Lease, err error) {
	err = p.call("Acquire "+p.String(), patience, func(c simCall) error {
		lease, err = c.acquire(p.Request)
		return err
	})
	p.checkError(err)
	return lease, err
}

func (p *pod) poll() (lease Lease, err error) {
	for range 1 + p.IntN(6) {
		err = p.call("TryAcquire "+p.String(), 0, func(c simCall) error {
			lease, err = c.tryAcquire(p.Request)
			return err
		})
		if !errors.Is(err, ErrNotReady) {
			p.checkError(err)
			return lease, err
		}
		p.sleep(p.upTo(time.Second))
	}
	return lease, errImpatient
}

// start asks until it has a port or gives up, and then saves and plugs it.
func (p *pod) start() error {
	for {
		ask := func() (Lease, error) { return p.acquire(p.patience()) }
		if p.chance(0.3) {
			ask = p.poll
		}
		lease, err := ask()
		if err == nil {
			p.checkNewLease(lease)
			p.port = p.cloud.port(lease.Port.ID)
			p.port.user = p
			p.checkUnharmed()
			p.plug(true)
			return nil
		}
		if !p.storm || p.chance(0.4) {
			return err
		}
		p.sleep(p.upTo(time.Second))
	}
}

func (p *pod) plug(in bool) {
	p.port.plugged = in && !p.nested
	p.cloud.settleStatus(p.port)
}

// stay often ends while a write may still land, which is when a release is most dangerous.
func (p *pod) stay() {
	lasting, hasty := p.pods > 10 && p.chance(0.9), p.chance(0.7)
	for n := p.IntN(4); p.storm && (lasting || n > 0 && (!hasty || !p.inDoubt())); n-- {
		if p.sleep(p.upTo(2 * time.Second)); p.storm && (!lasting || p.chance(0.1)) && !p.port.deleted && !p.port.lent {
			p.use()
		}
	}
}

// inDoubt reports that one of its own writes may land after a later one.
func (p *pod) inDoubt() bool { return !p.port.unclear.Before(p.since) }

// use does one thing that an owner may do with its port.
func (p *pod) use() {
	switch p.IntN(6) {
	case 0:
		// An unplugged port is not protected from an answer that is wrong again and again.
		if p.deception != wrongRecord && p.deception != wrongPrune && p.deception != twoLeaders {
			p.bind(p.randomHost())
		}
	case 1:
		p.SecurityGroupIDs = []string{pick(p.dice, simGroups...)}
		p.groups = append(p.groups, p.group())
		p.checkError(p.call("SetSecurityGroups "+p.group(), p.patience(), func(c simCall) error {
			return c.do(func(core *core) *future { return &core.lessor.setGroups(p.Owner, p.filter(), nil).future })
		}))
	case 2:
		p.checkError(p.call("WaitActive", time.Second, func(c simCall) error {
			return c.do(func(core *core) *future { return core.watcher.waitActive([]string{p.Owner}) })
		}))
	case 3:
		p.wantDevice()
		p.repeat(p.patience())
	default:
		p.repeat(p.patience())
	}
}

// repeat is the Acquire of a pod that has its port already.
func (p *pod) repeat(patience time.Duration) {
	switch lease, err := p.acquire(patience); {
	case p.port.deleted || err == nil && lease.Port.ID != p.port.id && p.isDeceived():
		p.disowned = true
	case err != nil:
		p.disowned = p.disowned || p.isDeceived() && p.storm && isInterruption(err)
	case lease.Port.ID != p.port.id:
		p.violate("lost lease: %s runs on %s, but a repeated Acquire gave it %s", p.Owner, p.port.id, lease.Port.ID)
	case !p.inDoubt() && !p.port.tampered && !p.isDeceived():
		p.checkAsAsked(p.port)
	}
}

func (p *pod) bind(host string) {
	p.plug(false)
	p.hosts = append(p.hosts, host)
	err := p.call("Bind "+host, p.patience(), func(c simCall) error {
		return c.do(func(core *core) *future { return &core.lessor.bind(p.Owner, Placement{Host: host}, nil).future })
	})
	p.checkError(err)
	// From now on it names no host in an Acquire, which could contradict the lease.
	p.Host = ""
	p.plug(true)
}

// end unplugs and forgets the port. It reports whether a Release then succeeded.
func (p *pod) end(release bool) bool {
	if p.port != nil {
		p.plug(false)
		p.logf(p.Owner, "ends")
		p.port.user, p.port.freed, p.port.tampered, p.port = nil, p.now, p.port.tampered && p.lag > 0, nil
	}
	defer func() { p.living = slices.DeleteFunc(p.living, func(other *pod) bool { return other == p }) }()
	if !release {
		return false
	}
	patience := p.patience()
	if !p.storm {
		patience = 0
	}
	err := p.call("Release", patience, func(c simCall) error {
		return c.do(func(core *core) *future { return core.lessor.releaseOwner(p.Owner, nil) })
	})
	p.checkError(err)
	return err == nil
}
