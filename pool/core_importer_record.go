package pool

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/portpool/portpool/pool/internal/portstate"
)

// record is one answer to who holds which port.
type record struct {
	holdings []Holding
	// owners counts the owners of each port, and ports the ports of each owner.
	owners, ports map[string]int
	listed        map[Holding]struct{}
	// began is the clock when the read began.
	began uint64
}

func newRecord(began uint64) *record {
	return &record{owners: map[string]int{}, ports: map[string]int{}, listed: map[Holding]struct{}{}, began: began}
}

func (r *record) add(h Holding) {
	if h.PortID = strings.ToLower(h.PortID); !r.lists(h.Owner, h.PortID) {
		r.holdings, r.listed[Holding{Owner: h.Owner, PortID: h.PortID}] = append(r.holdings, h), struct{}{}
		r.owners[h.PortID]++
		r.ports[h.Owner]++
	}
}

func (r *record) addAll(holdings []Holding) error {
	for _, h := range holdings {
		// Some port is this owner's, and would be taken for free.
		if fault := checkID("PortID", h.PortID); fault != nil {
			return fmt.Errorf("%w answer of Held for %q: %w", ErrInvalid, h.Owner, fault)
		}
		r.add(h)
	}
	return nil
}

func (r *record) lists(owner, portID string) bool {
	_, listed := r.listed[Holding{Owner: owner, PortID: portID}]
	return listed
}

func (r *record) contradictsItself(h Holding) bool {
	return r.owners[h.PortID] > 1 || r.ports[h.Owner] > 1 || validateOwner(h.Owner) != nil
}

// readRecord calls Config.Held. Pass the record to applyRecord or dropRecord.
func (im *importer) readRecord(then func(*record, error)) {
	call := &heldCall{record: newRecord(im.tick())}
	if im.recordReads++; im.releasedSince == nil {
		im.releasedSince = map[string]uint64{}
	}
	im.callUser(call, nil, &im.recordPatience, func(err error) {
		if err != nil {
			im.dropRecord()
			then(nil, fmt.Errorf("reading who holds which port: %w", err))
		} else {
			then(call.record, nil)
		}
	})
}

func (im *importer) dropRecord() {
	if im.recordReads--; im.recordReads == 0 {
		im.releasedSince = nil
	}
}

// applyRecord gives each listed owner its port, unless the ledger knows better.
// done learns how many holdings were news.
func (im *importer) applyRecord(r *record, ports listing, found *comparison, done func(news int)) {
	news := 0
	inSlices(im.env, r.holdings, func(h Holding) {
		if im.isNews(h, r) {
			news++
			im.give(h, ports.byID[h.PortID], r, found)
		}
	}, func() {
		if !found.dry {
			im.recordHadLeases = len(r.holdings) > 0
			maps.DeleteFunc(im.outdated, func(h Holding, _ struct{}) bool { return !r.lists(h.Owner, h.PortID) })
		}
		done(news)
	})
}

func (im *importer) isNews(h Holding, r *record) bool {
	c, p := im.claims[h.Owner], im.ports[h.PortID]
	if c != nil && c.involves(h.PortID) {
		c.listed = true
		return false
	}
	_, outdated := im.outdated[Holding{Owner: h.Owner, PortID: h.PortID}]
	went, deleted := im.tombstones[h.PortID]
	return !outdated && im.releasedSince[h.Owner] < r.began && (p == nil || p.lastOwner != h.Owner) &&
		(!deleted || went.Add(im.cfg.CallTimeout).Before(im.now))
}

// give makes a port an owner's lease, because the record or the port's name says
// so. seen is nil if no read has shown the port, and r if the name is the evidence.
func (im *importer) give(h Holding, seen *Observation, r *record, found *comparison) {
	holder, c := im.holderOf(h.PortID), im.claims[h.Owner]
	isOutdated := func(c *claim) bool {
		if !c.isHeld() || !c.restored || c.port == nil {
			return false
		}
		// A lagging listing may have shown the name on a port that was deleted by then.
		return r == nil && c.port.state == gone && c.port.ID != h.PortID || r != nil && !r.lists(c.owner, c.port.ID)
	}
	known := im.ports[h.PortID]
	switch {
	case r != nil && r.contradictsItself(h), known != nil && known.claimants > 0,
		holder != nil && !isOutdated(holder), c != nil && (c.granted || c.port != nil && c.port.origin == lent) && !isOutdated(c):
		im.dispute(h, seen, found)
		return
	case seen == nil && known == nil:
		if !found.found(ActionReport, handleOf(h.PortID), h.Owner, "the leased port is gone") {
			return
		}
	case seen == nil && !found.found(ActionRestore, known.handle(), h.Owner, ""),
		seen != nil && !found.found(ActionRestore, seen.Handle, h.Owner, ""):
		return
	}
	for _, old := range []*claim{holder, c} {
		if old != nil {
			im.supersede(old, h.PortID)
		}
	}
	im.restore(h, seen, found)
	if _, released := im.releasedUnseen[h.Owner]; released {
		im.lessor.releaseOwner(h.Owner, nil)
	}
}

// supersede ends a claim that the record has overtaken, as when another Manager served its owner.
func (im *importer) supersede(c *claim, portID string) {
	if a := c.pending; a != nil {
		if a.isPolled() {
			im.emit(Event{Kind: EventGranted, Owner: c.owner, PortID: portID, Waited: im.now.Sub(a.since)})
		}
		im.lessor.end(a, errAskAgain)
	}
	if p := c.port; p != nil && p.ID == portID && p.state == leased {
		im.move(p, setAside) // so that it is not taken back
	}
	c.ending = byRecord
	im.lessor.dismiss(c, nil)
}

func (im *importer) restore(h Holding, seen *Observation, found *comparison) {
	c := &claim{owner: h.Owner, granted: true, restored: true, listed: !im.namesAreRecord()}
	// The write that named it may take one CallTimeout to fail, and the port's removal another.
	if im.namesAreRecord() && seen != nil && seen.Age < 2*im.cfg.CallTimeout {
		c.namedAt = im.now.Add(-max(0, seen.Age-time.Second)).UnixNano()
	}
	im.claims[c.owner] = c
	p := im.ports[h.PortID]
	switch {
	case p != nil && !p.isPlaceholder():
		p.trust.Witness()
		p.life.Season()
		p.writes.Set(portstate.Groups, true)
		im.move(p, leased)
		if c.unseen, p.lastOwner = true, ""; seen == nil {
			im.reconcileBy(im.now.Add(secondLook))
		}
	case seen != nil && p == nil:
		p = im.enterFound(seen, im.originOf(seen, found), leased)
	default:
		if p == nil {
			p = im.enterPlaceholder(h.PortID)
		}
		c.fault, seen = fmt.Errorf("%w: Neutron does not show port %s of %q", ErrNotReady, p.ID, c.owner), nil
	}
	if c.port, p.claim = p, c; h.Borrowed {
		p.origin = lent
		im.file(p, im.outside, p.state)
	}
	switch {
	case seen == nil:
	case seen.Defect != nil && !errors.Is(seen.Defect, ErrNotReady) && im.phase == PhaseRunning:
		// The listing is older than the lease, so it may show the port before another Manager had finished it.
		c.fault = fmt.Errorf("%w: port %s of %q is being read again", ErrNotReady, p.ID, c.owner)
		c.unseen, c.untold = true, true
		im.reconcileBy(im.now.Add(secondLook))
	default:
		im.takeInLeased(c, seen, found)
	}
}

// enterPlaceholder stands in for a recorded port until the guard has found it, or found it gone.
func (im *importer) enterPlaceholder(id string) *port {
	p := im.enter(&Observation{Handle: handleOf(id)}, im.outside, setAside)
	if p.origin = foreign; im.phase == PhaseRunning || len(im.leasesInDoubt) > 0 {
		p.placed = im.now.Unix() // another Manager may have only just made it
	}
	im.markMissing(p)
	return p
}

// dispute sets a port aside until all who may be using it are released. A lease
// that the Manager has granted already stays usable.
func (im *importer) dispute(h Holding, seen *Observation, found *comparison) {
	const why = "the record does not give the port exactly one owner, and that owner only this port"
	if !found.found(ActionSetAside, handleOf(h.PortID), h.Owner, why) {
		return
	}
	p := im.ports[h.PortID]
	switch {
	case p == nil && seen != nil:
		p = im.enterFound(seen, im.originOf(seen, found), setAside)
	case p == nil:
		p = im.enterPlaceholder(h.PortID)
	case p.state != leased:
		im.move(p, setAside)
	}
	if p.claimants++; h.Borrowed {
		p.origin = lent
	}
	fault := fmt.Errorf("%w: port %s of %q is set aside: %s", ErrConflict, h.PortID, h.Owner, why)
	im.warn("setting a port aside", "error", fault)
	if validateOwner(h.Owner) != nil {
		// It cannot be released, so the port stays aside until a restart finds the record mended.
		im.outdated[Holding{Owner: h.Owner, PortID: h.PortID}] = struct{}{}
		return
	}
	c := im.claims[h.Owner]
	if c == nil {
		c = &claim{owner: h.Owner, granted: true, fault: fault}
		im.claims[c.owner] = c
	}
	c.disputed, c.listed = append(slices.Clip(c.disputed), p), !im.namesAreRecord()
	im.emit(Event{Kind: EventPortBroken, Owner: c.owner, PortID: h.PortID, Err: fault})
}
