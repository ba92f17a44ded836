package pool

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/portpool/portpool/pool/internal/portstate"
)

// classification is what must happen to an unleased port before it can be handed out.
type classification struct {
	condition condition
	change    Change // for needsReset
	why       string
}

type condition uint8

const (
	clean condition = iota
	needsReset
	needsUnbind
	// unsettled ports are left alone for now: Neutron or the last user is not done.
	unsettled
	unusable
	// taken means that somebody attached the port to a server or router.
	taken
	// notOurs means that another deployment has put its mark on the port.
	notOurs
)

// classify compares an unleased port, as Neutron shows it, with what its pool hands out.
func (l *ledger) classify(p *port, seen *Observation) classification {
	home, mark := p.home.spec, l.markOf(p)
	if seen.Description != mark {
		if other, ok := ParseMark(seen.Description); ok && other.ID != l.cfg.ID {
			return classification{condition: notOurs, why: "it has the mark of " + other.ID}
		}
	}
	switch {
	case seen.TakenBy != "":
		return classification{condition: taken, why: "it is attached to " + seen.TakenBy}
	case p.writes.IsTainted():
		return classification{condition: unusable, why: "a write to it may still land"}
	case seen.Spoiled != "":
		return classification{condition: unusable, why: seen.Spoiled}
	case errors.Is(seen.Defect, ErrNotReady):
		return classification{condition: unsettled, why: seen.Defect.Error()}
	case p.writes.Differs(portstate.Host) && l.mayLag(p, l.now) && (seen.Spec.Host != p.spec.Host || seen.Port.VLAN != p.VLAN):
		return classification{condition: unsettled, why: "it is not shown as it was just placed"}
	case seen.Detached && p.trust.IsInherited() && l.predecessorMayWrite():
		return classification{condition: unsettled, why: "an earlier Manager may have begun to delete it"}
	case l.isPlugged(p, seen):
		return classification{condition: unsettled, why: "it is still plugged"}
	case p.life.IsSpent():
		return classification{condition: unusable, why: "its address is wanted, or was chosen by its last owner"}
	case home.Host == "" && seen.Spec.Host != "" && !seen.Port.isInVM():
		return classification{condition: needsUnbind, why: "it is bound"}
	case seen.Defect != nil:
		return classification{condition: unusable, why: seen.Defect.Error()}
	case seen.Spec.Host != home.Host || seen.Spec.VNICType != home.VNICType:
		return classification{condition: unusable, why: fmt.Sprintf("it has host %q and VNIC type %q, not %q and %q",
			seen.Spec.Host, seen.Spec.VNICType, home.Host, home.VNICType)}
	case !seen.Port.hasAddressesOf(p.Port) || !p.life.IsFresh() && !p.home.accepts(seen.Spec.SubnetIDs):
		return classification{condition: unusable, why: "its addresses were changed"}
	case !slices.Equal(seen.Port.MAC, p.MAC):
		return classification{condition: unusable, why: "its MAC was changed"}
	}
	return l.differences(p, seen, mark)
}

// differences also undoes the Manager's own writes, which a lagging read may not show.
func (l *ledger) differences(p *port, seen *Observation, mark string) classification {
	var change Change
	differs := slices.Clone(seen.Residue)
	if p.writes.Differs(portstate.Attributes) && len(differs) == 0 {
		differs = append(differs, "attributes")
	}
	change.Scrub = len(differs) > 0
	if change.Reattach = seen.Detached; seen.Detached {
		differs = append(differs, "its VM's address pairs")
	}
	if !l.isNeutral(seen.Name) {
		change.Name, differs = new(l.cfg.PortName), append(differs, "name")
	}
	if seen.Description != mark {
		change.Description, differs = new(mark), append(differs, "description")
	}
	if filter := p.home.spec.filter(); !filter.equal(seen.Spec.filter()) || !p.hasGroups(filter) {
		change.Filter, differs = new(filter), append(differs, "security")
	}
	if tags := l.tagsOf(p); !slices.Equal(tags, sortedSet(seen.Tags)) || p.writes.Differs(portstate.Tags) {
		change.Tags, differs = new(append([]string{}, tags...)), append(differs, "tags")
	}
	if len(differs) == 0 {
		return classification{condition: clean}
	}
	return classification{condition: needsReset, change: change, why: "it differs in " + strings.Join(differs, ", ")}
}

// tagsOf returns the tags that a port has apart from any lease.
func (l *ledger) tagsOf(p *port) []string {
	if p.ownTags == nil {
		return l.cfg.Tags
	}
	return sortedSet(slices.Concat(l.cfg.Tags, *p.ownTags))
}

// markOf returns the description that a port of ours should have.
func (l *ledger) markOf(p *port) string {
	return l.cfg.markFor(p.driver, p.origin, p.life.IsSingleUse())
}

// cutOff says how a leased port differs from what its pod has plugged, if that
// stops its traffic. A port that is not placed yet is its owner's to bind.
func cutOff(plugged Handle, seen *Observation) string {
	was, is := plugged.Port, seen.Port
	switch {
	case seen.Disabled:
		return "is disabled"
	case plugged.Spec.Host == "":
		return ""
	case seen.Spec.Host == "":
		return "is no longer bound to host " + plugged.Spec.Host
	case is.TrunkID != was.TrunkID:
		return fmt.Sprintf("is on trunk %s, not %s", is.TrunkID, was.TrunkID)
	case seen.Spec.Host != plugged.Spec.Host:
		return fmt.Sprintf("is on host %s, not %s", seen.Spec.Host, plugged.Spec.Host)
	case is.VLAN != was.VLAN:
		return fmt.Sprintf("has VLAN id %d, not %d", is.VLAN, was.VLAN)
	case !slices.Equal(is.MAC, was.MAC):
		return fmt.Sprintf("has MAC %s, not %s", is.MAC, was.MAC)
	}
	for _, address := range was.Addresses {
		if !is.hasAddress(address.Prefix.Addr()) {
			return fmt.Sprintf("no longer has the address %s", address.Prefix.Addr())
		}
	}
	return ""
}

// isBadNews reports that a leased port is cut off in a way that is not known yet.
func (l *ledger) isBadNews(c *claim, seen *Observation) bool {
	if seen.Defect != nil {
		return c.fault == nil && !errors.Is(seen.Defect, ErrNotReady) && !c.port.writes.MayChange(portstate.Host)
	}
	return c.alteration == nil && !l.mayBeOutdated(c) && !c.port.writes.MayChange(portstate.Host) && cutOff(c.plugged(), seen) != ""
}

// spareName is for idle subports beyond a pool's usual stock; see guard.labelSpares.
const spareName = "portpool-spare"

func (l *ledger) isSpare(seen *Observation) bool {
	return seen.Name == spareName && !l.namesAreRecord()
}

// isNeutral reports a name that an idle port may have.
func (l *ledger) isNeutral(name string) bool {
	return name == l.cfg.PortName || name == spareName && !l.namesAreRecord()
}

// nameOf returns the name that a leased port should have.
func (l *ledger) nameOf(c *claim) string {
	switch {
	case c.attributes != nil && c.attributes.Name != "":
		return c.attributes.Name
	case l.namesAreRecord() || l.cfg.NamePorts:
		return c.owner
	}
	return l.cfg.PortName
}
