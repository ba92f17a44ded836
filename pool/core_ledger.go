package pool

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/portstate"
	"github.com/portpool/portpool/pool/internal/timers"
)

// ledger is all that the core knows of ports, pools and owners. Its methods keep
// that consistent and note what has changed. They start no work.
type ledger struct {
	*env

	ports      map[string]*port
	total      [portStates]int
	portTimers timers.Heap[*port]
	// tombstones has the time at which each port went. Listings may show it a while longer.
	tombstones map[string]time.Time
	// vifDetails is the last one seen; most ports have the same.
	vifDetails json.RawMessage
	// bornActive has the kinds of port that are ACTIVE before they are plugged, as
	// on some Neutron backends. Their status does not tell whether they are in use.
	bornActive map[portKind]bool

	pools map[Key]*keyedPool
	// homes has the pools in a repeatable order, and outside as its first.
	homes  []*keyedPool
	byHost map[string][]*keyedPool
	// aliases finds a pool by a Spec as callers write it, with defaults left out.
	aliases map[Key]*keyedPool
	// stocks are by their blank pool's Key.
	stocks map[Key]*stock
	// outside is the home of ports that belong in no pool.
	outside *keyedPool

	claims map[string]*claim
	// lost has, by port id, the claims whose port is not in the ledger. It may come back.
	lost map[string]*claim
	// outdated has the holdings that the record listed, and that have been released since.
	outdated map[Holding]struct{}
	// releasedSince has the clock at each release, while the record is being read.
	releasedSince map[string]uint64

	// namesInDoubt says that the names are the record, and that the recovery may have
	// missed some that an earlier Manager wrote.
	namesInDoubt bool
	// leasesInDoubt has the drivers whose listings so far may have missed what an earlier Manager did to its leases' ports.
	leasesInDoubt []string
	// releasedUnseen has the unknown owners that were released while their names may yet turn up.
	releasedUnseen map[string]struct{}
	// refusal, if set, is the answer to every new owner.
	refusal error

	// shortages are the filler's. They also decide what becomes of a released port.
	shortages []*shortage

	// listingSince is when the oldest listing of all ports that is still in use began.
	listingSince time.Time

	// These are for core.flush to pass on.
	dirtyPorts  []*port
	dirtyClaims []*claim
	dirtyPools  []*keyedPool
	// nextReconcile starts the reconciler. Any part may bring it forward.
	nextReconcile timer
	// lateUntil is when all writes of unknown outcome will have landed.
	lateUntil time.Time
}

type portKind struct{ driver, network, vnicType string }

func kindOf(driver string, spec *Spec) portKind {
	return portKind{driver, spec.NetworkID, spec.VNICType}
}

func newLedger(e *env) *ledger {
	outside := &keyedPool{spec: &Spec{}, size: Size{NoPool: true}, stock: &stock{}}
	return &ledger{
		env: e, ports: map[string]*port{}, tombstones: map[string]time.Time{}, bornActive: map[portKind]bool{},
		pools: map[Key]*keyedPool{}, stocks: map[Key]*stock{}, byHost: map[string][]*keyedPool{}, aliases: map[Key]*keyedPool{},
		outside: outside, homes: []*keyedPool{outside}, claims: map[string]*claim{}, lost: map[string]*claim{},
		outdated: map[Holding]struct{}{}, releasedUnseen: map[string]struct{}{},
	}
}

func (l *ledger) markPort(p *port) { l.dirtyPorts = append(l.dirtyPorts, p) }

func (l *ledger) reconcileBy(t time.Time) { l.timers.SetBy(&l.nextReconcile, t) }

// expectLateWrite has Neutron compared once a write of unknown outcome has had the time to land.
func (l *ledger) expectLateWrite() {
	l.lateUntil = l.now.Add(l.cfg.CallTimeout)
	l.reconcileBy(l.lateUntil)
}

// maxLag is how long after a write the reads may still miss it, as on a database replica.
func (l *ledger) maxLag() time.Duration { return l.cfg.CallTimeout / 2 }

// nameLag is how far the names may lag at a start.
func (l *ledger) nameLag() time.Duration { return min(l.maxLag(), l.cfg.CoolDown) }

// inheritedRest is how long a port that was found stays in quarantine. An earlier
// Manager may go on for a cool-down. A store then shows its leases at once, but names may lag.
func (l *ledger) inheritedRest() time.Duration {
	switch {
	case !l.namesAreRecord():
		return l.cfg.CoolDown
	case l.cfg.QuietSince.IsZero():
		return l.cfg.CoolDown + l.nameLag()
	}
	return max(l.cfg.CoolDown, l.cfg.QuietSince.Add(l.nameLag()).Sub(l.now))
}

// leasesSettle is when reads begin to show the last change that an earlier Manager made to a lease.
func (l *ledger) leasesSettle() time.Time { return l.started.Add(l.cfg.CoolDown + l.nameLag()) }

// predecessorMayWrite reports that an earlier Manager's writes may still land, or not show yet.
func (l *ledger) predecessorMayWrite() bool {
	return len(l.leasesInDoubt) > 0 && l.now.Before(l.leasesSettle())
}

func (l *ledger) hasLeasesInDoubt(driver string) bool {
	return slices.Contains(l.leasesInDoubt, "") || slices.Contains(l.leasesInDoubt, driver)
}

// mayBeOutdated reports a restored lease whose port this Manager may not have seen as its owner knows it.
func (l *ledger) mayBeOutdated(c *claim) bool {
	if !c.restored || !c.hasPort() || c.unseen {
		return c.unseen
	}
	p := c.port
	return l.hasLeasesInDoubt(p.driver) && !p.writes.Differs(portstate.Host) && !p.writes.MayChange(portstate.Host)
}

// catchUp takes Neutron's word for such a lease, but for the groups that its owner has asked for since.
func (l *ledger) catchUp(c *claim, seen *Observation) {
	p := c.port
	active := p.Active
	l.catchUpOnGroups(c, seen)
	l.observeLeased(p, seen)
	p.Active = active || c.unseen && !c.regrouped && p.Active
	c.unseen = false
}

func (l *ledger) catchUpOnGroups(c *claim, seen *Observation) {
	if p := c.port; !c.regrouped {
		p.setSpec(p.spec.withFilter(seen.Spec.filter()))
		p.writes.Set(portstate.Groups, false)
	}
}

// isStarting reports that the ports which the recovery found are still in quarantine.
func (l *ledger) isStarting() bool { return l.now.Sub(l.started) < l.inheritedRest() }

// isAlone reports that all writes of earlier Managers were to be seen when this one started.
func (l *ledger) isAlone() bool {
	return !l.cfg.QuietSince.IsZero() && !l.started.Before(l.cfg.QuietSince.Add(l.nameLag()))
}

// mayLag reports whether a read begun at that time may show a port as it was before we made or bound it.
func (l *ledger) mayLag(p *port, readBegan time.Time) bool {
	return p.placed != 0 && readBegan.Before(time.Unix(p.placed+1, 0).Add(l.maxLag()))
}

// enter adds a port that the ledger does not have.
func (l *ledger) enter(seen *Observation, home *keyedPool, state portState) *port {
	p := &port{Port: Port{ID: seen.Port.ID}, driver: seen.Driver, home: home}
	p.timer.Value = p
	l.observe(p, seen)
	l.file(p, home, state)
	return p
}

// observe takes over what Neutron shows of a port.
func (l *ledger) observe(p *port, seen *Observation) {
	id := p.ID // the key of l.ports; a second copy would be kept for nothing
	p.Port = seen.Port
	p.ID = id
	p.writes.Set(portstate.Name, !l.isNeutral(seen.Name))
	p.writes.Set(portstate.Spare, l.isSpare(seen))
	if bytes.Equal(p.VIFDetails, l.vifDetails) {
		p.VIFDetails = l.vifDetails
	}
	l.vifDetails = p.VIFDetails
	p.setSpec(seen.Spec)
}

// observeLeased is observe for a port whose groups the ledger decides.
func (l *ledger) observeLeased(p *port, seen *Observation) {
	wanted := p.spec.filter()
	l.observe(p, seen)
	if p.keepsOurGroups() && !wanted.equal(seen.Spec.filter()) {
		p.setSpec(seen.Spec.withFilter(wanted))
		p.writes.Set(portstate.Groups, true)
	}
}

// statusShowsUse reports whether a port is ACTIVE only while a pod has it plugged.
func (l *ledger) statusShowsUse(p *port) bool {
	return !p.isInVM() && p.spec.Host != "" && !l.bornActive[p.kind()]
}

func (l *ledger) isPlugged(p *port, seen *Observation) bool {
	return seen.Port.Active && !seen.Port.isInVM() && seen.Defect == nil && !l.bornActive[p.kind()]
}

func (l *ledger) move(p *port, to portState) { l.file(p, p.home, to) }

// file is the one place where a port changes its state or its pool.
func (l *ledger) file(p *port, home *keyedPool, to portState) {
	// A release gives the pool nothing to do, unless somebody needs the port or its room.
	uneventful := p.state == leased && to == cooling && home == p.home && !home.isAwaited() && len(l.shortages) == 0
	if p.state == gone {
		l.ports[p.ID] = p
	} else {
		p.home.unlink(p)
		l.total[p.state]--
		if !uneventful {
			l.markPool(p.home)
		}
	}
	if to != p.state {
		l.portTimers.Stop(&p.timer)
	}
	p.home, p.state, p.revision = home, to, l.tick()
	if to != idle && to != leased && to != cooling && to != regrouped {
		l.markPort(p)
	}
	if to == gone {
		delete(l.ports, p.ID)
		return
	}
	home.link(p, l.now)
	l.total[to]++
	if !uneventful {
		l.markPool(home)
	}
}

// wait moves a port, and has its next step taken after d.
func (l *ledger) wait(p *port, state portState, d time.Duration) {
	l.move(p, state)
	l.portTimers.Set(&p.timer, l.now.Add(d))
}

// pin keeps a port from being cleaned, deleted or reconciled until unpin.
func (l *ledger) pin(p *port) { p.pins++ }

func (l *ledger) unpin(p *port) {
	p.pins--
	p.revision = l.tick()
	if p.state != gone {
		l.markPort(p)
	}
}

// rest starts a port's cool-down.
func (l *ledger) rest(p *port) {
	p.settleBy = l.now.Add(l.cfg.CoolDown + l.cfg.SettleTimeout)
	if l.cfg.CoolDown == 0 {
		l.move(p, cleaning)
	} else {
		l.wait(p, cooling, l.cfg.CoolDown)
	}
}

// quarantine starts the cool-down of an inherited port. The guard looks at it after that.
func (l *ledger) quarantine(p *port) { l.wait(p, quarantined, l.cfg.CoolDown) }

// reinspect has a port cleaned that needs no rest.
func (l *ledger) reinspect(p *port) {
	p.settleBy = l.now.Add(l.cfg.SettleTimeout)
	l.move(p, cleaning)
}

// postpone puts off the cleaning of a port. Waiters go on counting on a new
// one, or each failure would have another made.
func (l *ledger) postpone(p *port, d time.Duration) {
	if p.life.IsFresh() {
		l.wait(p, settling, d)
	} else {
		l.wait(p, cooling, d)
	}
}

// stock makes a clean port idle, or first waits for a subport to be ACTIVE.
func (l *ledger) stock(p *port) {
	if p.isInVM() && !p.Active {
		l.wait(p, activating, l.cfg.SettleTimeout)
		return
	}
	if !p.spec.filter().equal(p.home.spec.filter()) {
		l.reinspect(p) // it has changed pools meanwhile
		return
	}
	if rest := time.Unix(0, p.lostGroup).Add(l.cfg.CoolDown).Sub(l.now); rest > 0 {
		l.wait(p, regrouped, rest)
		return
	}
	p.home.news.stocked = p.home.news.stocked || p.life.IsFresh()
	p.Active = p.isInVM()
	p.life.Season()
	p.trust.Stock()
	p.writes.Set(portstate.Groups, false)
	l.move(p, idle)
}

// discard has a port deleted. One in quarantine sits that out first, since another
// Manager may still be handing it out.
func (l *ledger) discard(p *port) {
	switch {
	case p.state == quarantined && p.timer.Pending() && !p.trust.HasRested():
		l.wait(p, deleting, p.timer.Due().Sub(l.now))
	case p.state != deleting && p.state != gone:
		l.move(p, deleting)
	}
}

// markMissing notes that a read did not show a port.
func (l *ledger) markMissing(p *port) {
	if p.state != gone && !p.presence.IsMissing() {
		p.presence.Miss()
		l.markPort(p)
	}
}

// markFound notes that a read has shown a port.
func (l *ledger) markFound(p *port) {
	if !p.presence.IsMissing() {
		return
	}
	if p.presence.AccountFor(); p.state == cooling && !p.timer.Pending() {
		l.reinspect(p)
	} else {
		l.markPort(p)
	}
}

// tombstone drops a port that no longer exists in Neutron.
func (l *ledger) tombstone(p *port) {
	if p.state == gone {
		return
	}
	p.presence.Vanish()
	l.move(p, gone)
	l.tombstones[p.ID] = l.now
	if c := p.claim; c != nil && c.isHeld() {
		l.lost[p.ID] = c
		l.reportGone(c)
	}
}

// wentDuring reports whether a port that a read shows may have gone since.
func (l *ledger) wentDuring(id string, readBegan time.Time) bool {
	went, ok := l.tombstones[id]
	return ok && !went.Add(l.maxLag()).Before(readBegan)
}

func (l *ledger) reportGone(c *claim) {
	l.setFault(c, fmt.Errorf("%w: %s, held by %q", ErrPortGone, c.port.ID, c.owner))
	l.warn("a leased port is gone", "owner", c.owner, "port", c.port.ID)
	l.emit(Event{Kind: EventPortGone, Owner: c.owner, PortID: c.port.ID, Err: c.fault})
	// If it was only hidden, its owner should not wait a whole period to get it back.
	l.reconcileBy(l.now.Add(l.cfg.CallTimeout))
}

func (l *ledger) reportBroken(c *claim, err error) {
	l.warn("a leased port is broken", "error", err)
	l.emit(Event{Kind: EventPortBroken, Owner: c.owner, PortID: c.port.ID, Err: err})
}

// reportAltered tells an owner why its port is no longer as it was plugged.
func (l *ledger) reportAltered(c *claim, plugged Handle, why string) {
	c.alteration = &alteration{plugged, fmt.Errorf("%w: port %s of %q %s", ErrConflict, c.port.ID, c.owner, why)}
	l.reportBroken(c, c.alteration.err)
}

// setFault records why a lease's port cannot be used, or that it can again.
func (l *ledger) setFault(c *claim, defect error) {
	if !errors.Is(defect, ErrNotReady) {
		c.fault = defect
		l.markClaim(c)
	}
}

// setActive takes in a port's status.
func (l *ledger) setActive(p *port, active bool) {
	switch {
	case p.Active == active:
	case p.state == leased && p.claim.granted:
		p.Active, p.revision = active, l.tick()
		if active {
			l.emit(Event{Kind: EventActive, Owner: p.claim.owner, PortID: p.ID})
			l.markClaim(p.claim)
		}
	case p.isInVM() && p.pins == 0 && (p.state == activating || p.state == idle):
		p.Active = active
		l.stock(p)
	}
}

// recheckHost has a VM's idle ports inspected, except those on uplink. It follows
// any sign that the VM has lost its trunk or port, or has a new one.
func (l *ledger) recheckHost(host, uplink string) {
	for _, pool := range l.byHost[host] {
		for p := range pool.ports[idle].all() {
			if p.isInVM() && p.uplink() != uplink {
				l.reinspect(p)
			}
		}
	}
}

// portsIn yields the ports of all homes that are in one of the states.
func (l *ledger) portsIn(states ...portState) []*port {
	var ports []*port
	for _, home := range l.homes {
		for _, state := range states {
			for p := range home.ports[state].all() {
				ports = append(ports, p)
			}
		}
	}
	return ports
}

// enterNew adds a port from one of our creates. A salvaged one was found by a search.
func (l *ledger) enterNew(seen *Observation, home *keyedPool, salvaged bool) *port {
	p := l.enter(seen, home, activating)
	p.placed, p.settleBy = l.now.Unix(), l.now.Add(bindPatience)
	if p.life.Deliver(); salvaged {
		p.life.Salvage()
		p.settleBy = l.now.Add(l.cfg.SettleTimeout) // Neutron may still be at work on its create
	}
	if home.key.isFixed() {
		p.life.LimitToOneUse()
	}
	return p
}
