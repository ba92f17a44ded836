package pool

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ruling is what must happen to an unleased port before it can be handed out.
type ruling struct {
	verdict verdict
	change  Change // for needsReset
	why     string
}

type verdict uint8

const (
	fit verdict = iota
	needsReset
	needsUnbind
	// unsettled ports are left alone for now: Neutron or the last user is not done.
	unsettled
	unfit
	// notOurs means that another deployment has put its mark on the port.
	notOurs
)

// judge compares an unleased port, as Neutron shows it, with what its pool hands out.
func (c Config) judge(p *port, seen *Observation) ruling {
	home := p.home.spec
	mark := c.markFor(p.driver, p.origin)
	if seen.Description != mark {
		if other, ok := ParseMark(seen.Description); ok && other.ID != c.ID {
			return ruling{verdict: notOurs, why: "it has the mark of " + other.ID}
		}
	}
	switch {
	case p.tainted:
		return ruling{verdict: unfit, why: "a write to it may still land"}
	case seen.Spoiled != "":
		return ruling{verdict: unfit, why: seen.Spoiled}
	case errors.Is(seen.Defect, ErrNotReady):
		return ruling{verdict: unsettled, why: seen.Defect.Error()}
	case seen.Port.Active && !seen.Port.isSubport() && !p.bornActive && seen.Defect == nil:
		return ruling{verdict: unsettled, why: "it is still plugged"}
	case home.Host == "" && seen.Spec.Host != "" && !seen.Port.isSubport():
		return ruling{verdict: needsUnbind, why: "it is bound"}
	case seen.Defect != nil:
		return ruling{verdict: unfit, why: seen.Defect.Error()}
	case seen.Spec.Host != home.Host || seen.Spec.VNICType != home.VNICType:
		return ruling{verdict: unfit, why: fmt.Sprintf("it has host %q and VNIC type %q, not %q and %q",
			seen.Spec.Host, seen.Spec.VNICType, home.Host, home.VNICType)}
	case !seen.Port.hasAddressesOf(p.Port) || !p.fresh && !p.home.accepts(seen.Spec.SubnetIDs):
		return ruling{verdict: unfit, why: "its addresses were changed"}
	}
	return c.differences(p, seen, mark)
}

func (c Config) differences(p *port, seen *Observation, mark string) ruling {
	var change Change
	differs := slices.Clone(seen.Residue)
	change.Scrub = len(differs) > 0
	if seen.Name != IdleName {
		change.Name, differs = new(IdleName), append(differs, "name")
	}
	if seen.Description != mark {
		change.Description, differs = new(mark), append(differs, "description")
	}
	if filter := p.home.spec.filter(); !filter.equal(seen.Spec.filter()) {
		change.Filter, differs = new(filter), append(differs, "security")
	}
	tags := c.Tags
	if p.ownTags != nil {
		tags = sortedSet(slices.Concat(tags, *p.ownTags))
	}
	if !slices.Equal(tags, sortedSet(seen.Tags)) {
		change.Tags, differs = new(append([]string{}, tags...)), append(differs, "tags")
	}
	if len(differs) == 0 {
		return ruling{verdict: fit}
	}
	return ruling{verdict: needsReset, change: change, why: "it differs in " + strings.Join(differs, ", ")}
}
