package pool

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/portpool/portpool/pool/internal/portstate"
)

// longestAwaitedRest is the longest cool-down that waiters sit out for recovered ports.
const longestAwaitedRest = 30 * time.Second

// minCrowd is the fewest recovered ports in a pool that make its waiters sit out their rest.
const minCrowd = 15

// importer brings into the ledger what the Manager finds rather than makes:
// leases from the record, and ports from Neutron's listings.
type importer struct {
	*ledger
	writer *writer
	lessor *lessor
	// marks saves parsing the same few descriptions for every port.
	marks map[string]Mark
	// recordReads counts the reads of the record that have yet to be applied.
	recordReads    int
	recordPatience int
	// onForeignLease hears of each lease that another Manager seems to have granted while this one ran.
	onForeignLease func()
	// recordHadLeases says that the last read of the record listed any.
	recordHadLeases bool
}

func newImporter(l *ledger, w *writer, le *lessor) *importer {
	return &importer{ledger: l, writer: w, lessor: le, marks: map[string]Mark{}}
}

// comparison collects the findings of comparing the ledger with Neutron or the record.
type comparison struct {
	// dry says that nothing is to be changed.
	dry    bool
	report Report
	// adoptable has the ids of the unmarked ports that Config.Adopt covers.
	adoptable map[string]bool
}

// found reports a finding, and returns whether to act on it.
func (c *comparison) found(action Action, port Handle, owner, detail string) bool {
	c.report.Findings = append(c.report.Findings, Finding{
		Action: action, PortID: port.Port.ID, Owner: owner, Host: port.Spec.Host, Detail: detail,
	})
	return !c.dry
}

// ourMark returns a port's mark if it has this deployment's ID.
func (im *importer) ourMark(seen *Observation) (Mark, bool) {
	mark, ok := im.marks[seen.Description]
	if !ok {
		mark, ok = ParseMark(seen.Description)
		if ok = ok && mark.ID == im.cfg.ID; ok {
			im.marks[seen.Description] = mark
		}
	}
	return mark, ok
}

func (im *importer) isOtherMode(mark Mark) bool {
	return (mark.Record == RecordNames) != im.namesAreRecord()
}

// originOf tells from its mark, or from Adopt, whether an unknown port is ours.
func (im *importer) originOf(seen *Observation, found *comparison) origin {
	mark, marked := im.ourMark(seen)
	switch {
	case found.adoptable[seen.Port.ID]:
		return adopted
	case !marked || im.isOtherMode(mark):
		return foreign
	case mark.Record == RecordAdopted:
		return adopted
	}
	return made
}

// enterFound files a port that the ledger does not know by how it looks.
func (im *importer) enterFound(seen *Observation, from origin, state portState) *port {
	home := im.outside
	if from.isOurs() && (seen.Defect == nil || errors.Is(seen.Defect, ErrNotReady) && len(seen.Port.Addresses) > 0) {
		home = im.homeFor(seen.Driver, seen.Spec)
	}
	p := im.enter(seen, home, state)
	mark, marked := im.ourMark(seen)
	p.writes.Set(portstate.Mark, from == adopted && !marked)
	if p.origin = from; mark.SingleUse {
		p.life.LimitToOneUse()
	}
	if from == adopted {
		p.ownTags = new(slices.Clone(seen.Tags))
	}
	delete(im.tombstones, p.ID)
	return p
}

// importPort deals with a listed port that the ledger does not have.
func (im *importer) importPort(seen *Observation, found *comparison) {
	from, id := im.originOf(seen, found), seen.Port.ID
	why := whyUnusable(seen)
	switch {
	case im.lost[id] != nil:
		im.bringBack(im.lost[id], seen, found)
	case from == foreign:
		found.found(ActionReport, seen.Handle, "", "it is marked with the other record mode")
	case found.adoptable[id] && why != "":
		found.found(ActionReport, seen.Handle, "", "not adopted: "+why)
	case found.adoptable[id] && seen.Port.Active && !seen.Port.isInVM():
		found.found(ActionReport, seen.Handle, "", "not adopted: it is plugged, though Held does not list it")
	case im.namesAreRecord() && namesAnOwner(seen):
		// The listing at recovery missed it, or its name was written late.
		im.takeName(seen, found)
	case why != "":
		if found.found(ActionDelete, seen.Handle, "", why) {
			p, rest := im.enterFound(seen, from, deleting), im.inheritedRest()
			// Another Manager may be about to finish it, unless that has stopped or must have given up.
			if im.isAlone() || seen.Age > im.cfg.SettleTimeout+im.cfg.CallTimeout {
				rest = min(rest, secondLook)
			}
			p.trust.Inherit()
			im.wait(p, deleting, rest)
		}
	case found.adoptable[id] && found.found(ActionAdopt, seen.Handle, "", ""),
		!found.adoptable[id] && found.found(ActionTakeIn, seen.Handle, "", ""):
		im.quarantineFound(im.enterFound(seen, from, quarantined), seen)
	}
}

func whyUnusable(seen *Observation) string {
	if seen.Spoiled == "" && seen.Defect != nil && !errors.Is(seen.Defect, ErrNotReady) {
		return seen.Defect.Error()
	}
	return seen.Spoiled
}

func (im *importer) quarantineFound(p *port, seen *Observation) {
	// A release writes the name, so a port that has not changed since has had its rest.
	if p.trust.Inherit(); im.namesAreRecord() && im.isAlone() && seen.Age >= im.cfg.CoolDown {
		p.trust.InheritRested()
	}
	rest := im.inheritedRest()
	if rest == 0 && im.namesAreRecord() && p.home != im.outside && im.classify(p, seen).condition == clean {
		im.stock(p)
		p.trust.InheritIdle()
		return
	}
	if im.wait(p, quarantined, rest); p.home == im.outside || p.life.IsSingleUse() {
		im.discard(p)
		return
	}
	// A create is quicker than a cool-down. But it would double an adopted pool, and with Held it
	// would add a port with every run of a program that ends before the cool-down does.
	crowded := !im.namesAreRecord() && p.home.count(quarantined) >= max(p.home.usualStock(), minCrowd)
	if rest == 0 || (p.writes.Differs(portstate.Mark) || crowded) && rest <= longestAwaitedRest {
		im.awaitQuarantine(p.home, rest+verifyPatience)
	}
}

// replacePlaceholder enters a recorded port that Neutron has shown at last.
func (im *importer) replacePlaceholder(p *port, seen *Observation, found *comparison) {
	switch {
	case p.claim != nil && p.claim.isHeld() && p.claimants == 0:
		im.bringBack(p.claim, seen, found)
	case found.dry:
	case p.claimants > 0:
		p.presence.AccountFor()
		if p.driver = seen.Driver; p.origin == foreign {
			p.origin = im.originOf(seen, found)
		}
		im.observe(p, seen)
	default:
		if im.move(p, gone); p.origin != lent && im.originOf(seen, found).isOurs() {
			im.importPort(seen, found)
		}
	}
}

// bringBack gives an owner the port that was missing or taken for gone.
func (im *importer) bringBack(c *claim, seen *Observation, found *comparison) {
	if !found.found(ActionRestore, seen.Handle, c.owner, "the port is back") {
		return
	}
	old := c.port
	wasGone := old.state == gone
	if old.claim = nil; !wasGone {
		im.move(old, gone)
	}
	delete(im.lost, old.ID)
	from := old.origin
	if from == foreign {
		from = im.originOf(seen, found)
	}
	p := im.enterFound(seen, from, leased)
	p.life.Resume(old.life)
	p.writes.Resume(old.writes)
	c.port, p.claim = p, c
	im.setFault(c, nil)
	if im.takeInLeased(c, seen, found); wasGone {
		im.info("a leased port is back", "owner", c.owner, "port", p.ID)
		im.emit(Event{Kind: EventPortBack, Owner: c.owner, PortID: p.ID})
	}
}

// takeInLeased brings a lease up to date with what Neutron shows, reports what
// has cut its port off, and repairs what the Manager itself wrote to it.
func (im *importer) takeInLeased(c *claim, seen *Observation, found *comparison) {
	p := c.port
	if im.mayBeOutdated(c) && !found.dry && (c.unseen || seen.Defect == nil) {
		im.catchUp(c, seen)
	}
	if seen.NeedsRoom && !found.dry && im.makeRoomOn(seen.Spec.Host, len(seen.Port.Addresses)) && !seen.Detached {
		im.writer.repair(c, Change{Reattach: true}) // it may fail for now, but no new port takes the room
	}
	switch {
	case errors.Is(seen.Defect, ErrNotReady):
		return
	case p.writes.MayChange(portstate.Host) && seen.TakenBy == "" && (seen.Spec.Host != p.spec.Host || !bytes.Equal(seen.Port.Profile, p.Profile) ||
		seen.Port.VLAN != p.VLAN || !seen.Port.hasAddressesOf(p.Port)):
		if found.found(ActionRepair, seen.Handle, c.owner, "a binding landed late") {
			im.bindBack(c)
		}
		return
	case seen.Defect != nil:
		if found.found(ActionReport, seen.Handle, c.owner, seen.Defect.Error()) && (c.fault == nil || c.untold) {
			im.setFault(c, fmt.Errorf("port %s of %q: %w", p.ID, c.owner, seen.Defect))
			// The read may show the middle of what the Manager before was doing.
			if c.untold = im.mayBeOutdated(c) && im.now.Before(im.leasesSettle()); !c.untold {
				im.reportBroken(c, c.fault)
			}
		}
	default:
		im.follow(c, seen, found)
	}
	if change, why := im.drift(c, seen); why != "" && found.found(ActionRepair, seen.Handle, c.owner, why) {
		p.writes.Set(portstate.Groups, !p.hasGroups(seen.Spec.filter()))
		im.writer.repair(c, change)
	}
}

// follow makes a lease describe its port as it is. Whoever changed the port may
// have meant to, so that is reported rather than undone.
func (im *importer) follow(c *claim, seen *Observation, found *comparison) {
	p, plugged := c.port, c.plugged()
	why := cutOff(plugged, seen)
	if why != "" {
		found.found(ActionReport, seen.Handle, c.owner, "it "+why)
	}
	if found.dry {
		return
	}
	if why == "" {
		c.alteration = nil
	} else if c.alteration == nil {
		im.reportAltered(c, plugged, why)
	}
	if !slices.Equal(seen.Port.MAC, p.MAC) || p.home.key.host != "" && !seen.Port.hasAddressesOf(p.Port) {
		p.life.Doom()
	}
	wasActive, profile := p.Active, p.Profile
	if im.observeLeased(p, seen); im.mayLag(p, im.now) {
		p.Profile = profile
	}
	c.fault, c.onServer, p.Active = nil, seen.TakenBy != "", wasActive
	im.setActive(p, seen.Port.Active)
}

// makeRoomOn gives up a VM's idle ports for a running pod that has lost its place there.
func (im *importer) makeRoomOn(host string, n int) (made bool) {
	for _, pool := range im.byHost[host] {
		for ; n > 0 && pool.count(idle) > 0; n-- {
			im.discard(pool.leastWanted())
			im.reconcileBy(im.now.Add(im.cfg.CallTimeout))
			made = true
		}
	}
	return made
}

func (im *importer) bindBack(c *claim) {
	im.writer.inBackground(c, func(wr write) operation {
		return func(done func(error)) {
			im.writer.restore(wr, wr.port.handle())(func(err error) {
				if isPermanent(err) && !isAny(err, ErrPortGone, ErrUnknownOwner) {
					// Its old segment may have filled up. The lease then has to follow the port.
					wr.port.writes.Concede(portstate.Host)
					im.reconcileBy(im.now)
				}
				done(err)
			})
		}
	})
}

// drift returns what differs on a leased port from what the Manager wrote to it.
// The rest is its owner's business until the release.
func (im *importer) drift(c *claim, seen *Observation) (change Change, why string) {
	p := c.port
	var differs []string
	if p.keepsOurGroups() && !seen.Spec.filter().equal(p.spec.filter()) {
		differs = append(differs, "security")
	}
	if change.Reattach = seen.Detached; seen.Detached {
		differs = append(differs, "its VM's address pairs")
	}
	// An adopted port stays as Kuryr left it, so that Kuryr could return.
	if !p.writes.Differs(portstate.Mark) && p.origin.isOurs() {
		// Otherwise any name will do that does not make the port look free.
		matters := im.namesAreRecord() || im.cfg.NamePorts || seen.Name == IdleName || seen.Name == spareName
		if name := im.nameOf(c); matters && seen.Name != name {
			change.Name, differs = &name, append(differs, "name")
		}
		if mark, ok := im.ourMark(seen); !ok || im.isOtherMode(mark) {
			change.Description, differs = new(im.markOf(p)), append(differs, "description")
		}
	}
	if len(differs) == 0 {
		return change, ""
	}
	return change, "it differs in " + strings.Join(differs, ", ")
}
