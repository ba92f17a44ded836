package pool

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/portstate"
)

// lateCreateGrace is how long a Drain gives an unconfirmed create to show its
// ports. Neutron shows none of a bulk's until it has stored them all.
const lateCreateGrace = 5 * time.Second

// drainer retires pools, and tells when their ports are gone.
type drainer struct {
	*ledger
	deleter *deleter
	lessor  *lessor
	filler  *filler
	drains  []*drain
}

// drain is one call to Drain.
type drain struct {
	future
	sel   Selector
	pools []*keyedPool
	// ports are those that must be gone, or rid of the group, before it returns.
	ports   []*port
	awaited map[*port]bool
	began   time.Time
}

func newDrainer(l *ledger, d *deleter, le *lessor, f *filler) *drainer {
	return &drainer{ledger: l, deleter: d, lessor: le, filler: f}
}

// blanks reports a Drain that frees a group. Its ports only lose their groups.
func (d *drain) blanks() bool { return d.sel.SecurityGroupID != "" }

// await dooms a port that must go, in case the record gives it back to an owner for a while.
func (d *drain) await(p *port) {
	if !d.blanks() {
		p.life.Doom()
	}
	if !d.awaited[p] {
		d.awaited[p], d.ports = true, append(d.ports, p)
	}
}

func (dr *drainer) drain(sel Selector) *future {
	d := &drain{sel: sel, awaited: map[*port]bool{}, began: dr.now}
	for _, p := range dr.homes {
		// The caller may know a VM by another of its addresses than the driver does.
		if slices.ContainsFunc(p.aliases, func(asked Key) bool { return asked.host != "" && canonicalHost(asked.host) == sel.Host }) {
			d.sel.Host = p.key.host
		}
	}
	for _, p := range slices.Clone(dr.homes) {
		if p != dr.outside && d.sel.matchesSource(*p.spec, p.subnets()) {
			dr.retirePool(d, p)
		} else {
			dr.awaitStrangers(d, p)
		}
	}
	for _, a := range dr.lessor.inOrder() {
		switch {
		case a.claim.granted || a.req.PortID != "":
		// The owner of a driver that has not recovered may turn out to have a lease.
		case a.pool == nil && (!d.sel.Matches(a.req.Spec) || dr.unrecovered[a.asked.driver] != nil):
			a.drains = append(a.drains, d.sel)
		case a.pool == nil || a.pool.retired:
			if p := a.claim.port; p != nil {
				d.await(p)
			}
			dr.lessor.refuse(a, ErrDrained)
		}
	}
	dr.filler.drainPrewarms(d.sel)
	if len(d.pools) > 0 && !d.blanks() {
		dr.filler.recycler.inspector.readNow() // an inherited port is verified before its delete
	}
	d.onLeave = func(err error) error {
		dr.finish(&d.future, err)
		return dr.causeOfDelay(d)
	}
	dr.drains = append(dr.drains, d)
	dr.soon(func() {}) // so that it is checked even if it has changed nothing
	return &d.future
}

func (dr *drainer) retirePool(d *drain, p *keyedPool) {
	d.pools = append(d.pools, p)
	dr.retire(p, d.blanks() && !p.size.NoPool && (!p.retired || p.blanks))
	for _, want := range p.prewarms {
		dr.finish(&want.future, ErrDrained)
	}
	if p.blanks {
		for _, state := range unleased {
			for port := range p.ports[state].all() {
				d.await(port) // also one whose groups are only being written
			}
		}
	}
	for port := range p.ports[deleting].all() {
		dr.deleter.retryNow(port)
		d.await(port)
	}
	for port := range p.ports[setAside].all() {
		if port.needsVerifying() {
			d.await(port)
		}
	}
	for port := range p.ports[leased].all() {
		if port.claim.releasing != nil {
			d.await(port)
		}
		if p.blanks && port.origin.isOurs() {
			dr.file(port, dr.blankPool(p), leased)
		}
	}
}

// awaitStrangers covers the ports that match although their pool does not,
// because an owner gave them other groups or another host.
func (dr *drainer) awaitStrangers(d *drain, p *keyedPool) {
	for state := range p.ports {
		for port := range p.ports[state].all() {
			if !port.origin.isOurs() || port.state == setAside || !d.isStranger(port) {
				continue
			}
			if !d.blanks() {
				if port.life.Doom(); port.state != leased {
					dr.discard(port)
				}
			}
			if dr.markPort(port); port.state == deleting {
				dr.deleter.retryNow(port)
			}
			if port.state != leased || port.claim.releasing != nil {
				d.await(port)
			}
		}
	}
}

func (d *drain) isStranger(p *port) bool {
	sel := d.sel
	if p.writes.Differs(portstate.Groups) && (p.state != leased || p.claim.releasing != nil) {
		// A write under way may give it the group.
		sel.SecurityGroupID, sel.All = "", true
	} else if p.spec == p.home.spec {
		return false
	}
	return sel.Matches(*p.spec)
}

// portChanged notes the deletions in retired pools. A pool that was asked for
// again keeps the ports that it orders from then on.
func (dr *drainer) portChanged(p *port) {
	for _, d := range dr.drains {
		// One that was just moved to the blank pool still has the group.
		isLeaving := p.state == deleting && p.home.retired && slices.Contains(d.pools, p.home)
		if isLeaving || d.blanks() && p.state != leased && p.state != gone && p.home.isBlank() && d.sel.Matches(*p.spec) {
			d.await(p)
		}
		if d.blanks() && d.awaited[p] && slices.Contains(unleased, p.state) && !p.home.retired {
			dr.filler.recycler.regroup(p, p.home)
		}
	}
}

func (dr *drainer) checkAll() {
	dr.drains = slices.DeleteFunc(dr.drains, func(d *drain) bool {
		if !d.done {
			dr.check(d)
		}
		return d.done
	})
}

func (dr *drainer) check(d *drain) {
	d.pools = slices.DeleteFunc(d.pools, func(p *keyedPool) bool { return !p.retired })
	quiet := true
	for _, p := range d.pools {
		quiet = dr.isQuiet(d, p) && quiet
	}
	if d.blanks() {
		d.dropStripped()
	}
	for len(d.ports) > 0 && d.ports[0].state == gone {
		// One that was half made when it was found is entered anew once it is whole.
		if again := dr.ports[d.ports[0].ID]; again != nil && !d.blanks() && slices.Contains(unleased, again.state) {
			d.await(again)
			dr.discard(again)
		}
		d.ports = d.ports[1:]
	}
	var refusals []error
	for _, port := range d.ports {
		switch err := dr.deleter.lastErr(port); {
		case !quiet:
			return
		case port.state == gone, port.state == leased && port.claim.isHeld():
		case port.state == setAside:
			refusals = append(refusals, fmt.Errorf("%w: port %s is set aside, since a pod may be using it", ErrConflict, port.ID))
		case isPermanent(err):
			refusals = append(refusals, err)
		default:
			return
		}
	}
	for _, driver := range dr.can.drivers {
		if err := dr.checkRecovered(driver); err != nil {
			refusals = append(refusals, wrap(err, "the ports of the %s driver are not known", driver))
		}
	}
	if quiet {
		dr.finish(&d.future, joinErrors(refusals))
	}
}

// dropStripped stops waiting for the ports that are rid of the group.
func (d *drain) dropStripped() {
	d.ports = slices.DeleteFunc(d.ports, func(p *port) bool {
		stripped := p.pins == 0 && !p.writes.IsTainted() && !p.writes.Differs(portstate.Groups) && !d.sel.Matches(*p.spec)
		// A pool that was asked for again has its group rightly.
		askedAgain := !p.home.retired && p.state != deleting && d.sel.Matches(*p.home.spec)
		if stripped || askedAgain {
			delete(d.awaited, p)
		}
		return stripped || askedAgain
	})
}

// isQuiet reports that no more ports of a retired pool can turn up for deletion.
func (dr *drainer) isQuiet(d *drain, p *keyedPool) bool {
	// A port that a sibling pool's waiter is taking over still has this pool's groups.
	quiet := p.filling.calls+p.count(unleased...) == 0 && !dr.lendsToSibling(p)
	for _, u := range p.filling.unconfirmed {
		if due := later(u.since.Add(lateCreateGrace), d.began); u.searched.Before(due) {
			if quiet = false; !p.filling.search.busy && p.filling.search.err == nil {
				dr.filler.searchBy(p, due)
			}
		}
	}
	return quiet && !slices.ContainsFunc(dr.filler.sightings, func(s sighting) bool {
		return len(p.filling.unconfirmed) > 0 && p.filling.unconfirmed[0].couldHaveMade(s.seen)
	})
}

func (dr *drainer) lendsToSibling(p *keyedPool) bool {
	for port := range p.ports[leased].all() {
		if !port.claim.granted {
			return true
		}
	}
	return false
}

func (dr *drainer) causeOfDelay(d *drain) (cause error) {
	for _, p := range d.pools {
		cause = cmp.Or(cause, p.filling.search.err)
	}
	for _, p := range d.ports {
		cause = cmp.Or(dr.deleter.lastErr(p), cause)
	}
	return cause
}
