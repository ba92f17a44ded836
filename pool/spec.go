package pool

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/go-multierror"
)

// Spec says what kind of port is wanted. It must name a network or a subnet.
type Spec struct {
	// Host is the node's name or, for the nested driver, the address of its
	// trunk's parent port. Empty means not placed yet; see [Manager.Bind].
	Host string
	// ProjectID owns the port. Empty means the network's project.
	ProjectID string
	// NetworkID may be left empty when SubnetIDs is set.
	NetworkID string
	// SubnetIDs gives the port one address from each. Empty lets Neutron choose.
	SubnetIDs []string
	// SecurityGroupIDs is a set: order and repetition do not matter.
	SecurityGroupIDs []string
	// Security says what an empty SecurityGroupIDs means.
	Security Security
	// VNICType is Neutron's binding:vnic_type. Empty means "normal".
	VNICType string
}

// Security says how a port's traffic is filtered.
type Security uint8

const (
	// SecurityGroups applies the Spec's groups or, if it has none, what Neutron
	// gives a new port on that network: usually the project's default group.
	SecurityGroups Security = iota
	// DenyAll keeps port security on with no group, which drops all traffic.
	DenyAll
	// SecurityOff turns port security off: no groups and no anti-spoofing.
	SecurityOff
)

// String returns "groups", "deny-all" or "off".
func (s Security) String() string {
	switch s {
	case SecurityGroups:
		return "groups"
	case DenyAll:
		return "deny-all"
	case SecurityOff:
		return "off"
	}
	return fmt.Sprintf("Security(%d)", uint8(s))
}

// Request asks for one port for one owner.
type Request struct {
	// Owner names who holds the port, such as "default/web-1/<uid>/eth0". It may
	// become the port's name, so it is at most 255 bytes of printable text, with
	// no character outside the Basic Multilingual Plane, and is not [IdleName].
	Owner string
	Spec
	// PortID lends the Manager a port that the caller made. It is bound and
	// unbound like any other, but never pooled, readdressed or deleted, and it
	// keeps its groups unless the Spec says otherwise. It needs [Config.Held].
	PortID string
}

const (
	maxText = 255 // Neutron's limit on names, descriptions and tags
	maxIDs  = 256 // subnets or groups in one Spec
)

func (r Request) validate() error {
	if err := validateOwner(r.Owner); err != nil {
		return err
	}
	if r.PortID == "" {
		return r.Spec.validate()
	}
	return invalid("request", append(r.faults(), checkID("PortID", r.PortID)))
}

func (s Spec) validate() error {
	faults := s.faults()
	if s.NetworkID == "" && len(s.SubnetIDs) == 0 {
		faults = append(faults, errors.New("NetworkID or SubnetIDs must be set"))
	}
	return invalid("spec", faults)
}

func (s Spec) faults() []error {
	var faults []error
	note := func(err error) {
		if err != nil {
			faults = append(faults, err)
		}
	}
	note(checkOptionalID("Host", s.Host))
	note(checkOptionalID("ProjectID", s.ProjectID))
	note(checkOptionalID("NetworkID", s.NetworkID))
	note(checkOptionalID("VNICType", s.VNICType))
	note(checkIDs("SubnetIDs", s.SubnetIDs))
	note(checkIDs("SecurityGroupIDs", s.SecurityGroupIDs))
	switch {
	case s.Security > SecurityOff:
		note(fmt.Errorf("%v is not a known mode", s.Security))
	case s.Security != SecurityGroups && len(s.SecurityGroupIDs) > 0:
		note(fmt.Errorf("SecurityGroupIDs must be empty when Security is %v", s.Security))
	}
	return faults
}

func validateOwner(owner string) error {
	if owner == IdleName {
		return fmt.Errorf("%w owner: %q is the name of idle ports", ErrInvalid, owner)
	}
	if err := checkText("Owner", owner); err != nil {
		return fmt.Errorf("%w owner: %w", ErrInvalid, err)
	}
	return nil
}

// checkText accepts what Neutron stores and returns unchanged. Its usual
// database charset has three bytes a character, and answers 500 to more.
func checkText(field, text string) error {
	switch {
	case strings.TrimSpace(text) == "":
		return fmt.Errorf("%s is empty", field)
	case len(text) > maxText:
		return fmt.Errorf("%s has %d bytes; the limit is %d", field, len(text), maxText)
	case !utf8.ValidString(text):
		return fmt.Errorf("%s %q is not UTF-8", field, text)
	}
	for _, r := range text {
		if r > 0xFFFF || unicode.IsControl(r) {
			return fmt.Errorf("%s %q contains %U, which Neutron cannot store", field, text, r)
		}
	}
	return nil
}

func checkID(field, id string) error {
	if err := checkText(field, id); err != nil {
		return err
	}
	if strings.ContainsFunc(id, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		return fmt.Errorf("%s %q contains a comma or a space", field, id)
	}
	return nil
}

func checkOptionalID(field, id string) error {
	if id == "" {
		return nil
	}
	return checkID(field, id)
}

func checkIDs(field string, ids []string) error {
	if len(ids) > maxIDs {
		return fmt.Errorf("%s has %d entries; the limit is %d", field, len(ids), maxIDs)
	}
	for _, id := range ids {
		if err := checkID(field, id); err != nil {
			return fmt.Errorf("an entry of %w", err)
		}
	}
	return nil
}

// invalid makes one ErrInvalid of all the faults that are not nil.
func invalid(subject string, faults []error) error {
	if err := joinErrors(faults); err != nil {
		return fmt.Errorf("%w %s: %w", ErrInvalid, subject, err)
	}
	return nil
}

// joinErrors keeps to one line, so that the result fits a log or an event.
func joinErrors(errs []error) error {
	if len(errs) == 0 {
		return nil
	}
	all := multierror.Append(nil, errs...)
	all.ErrorFormat = func(errs []error) string {
		texts := make([]string, len(errs))
		for i, err := range errs {
			texts[i] = err.Error()
		}
		return strings.Join(texts, "; ")
	}
	return all.ErrorOrNil()
}

// canonical returns a copy whose sets are sorted and share no memory with s.
func (s Spec) canonical() Spec {
	s.SubnetIDs, s.SecurityGroupIDs = sortedSet(s.SubnetIDs), sortedSet(s.SecurityGroupIDs)
	return s
}

func sortedSet(ids []string) []string {
	if len(ids) == 0 {
		return nil
	}
	ids = slices.Clone(ids)
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (s Spec) filter() Filter {
	return Filter{Security: s.Security, SecurityGroupIDs: s.SecurityGroupIDs}
}

// contradiction names the first field that s sets and the resolved Spec of a
// port does not satisfy. Groups never contradict, since they can be changed.
func (s Spec) contradiction(port Spec) string {
	differs := func(want, have string) bool { return want != "" && want != have }
	switch {
	case differs(s.Host, port.Host):
		return fmt.Sprintf("host %q, not %q", port.Host, s.Host)
	case differs(s.ProjectID, port.ProjectID):
		return fmt.Sprintf("project %q, not %q", port.ProjectID, s.ProjectID)
	case differs(s.NetworkID, port.NetworkID):
		return fmt.Sprintf("network %q, not %q", port.NetworkID, s.NetworkID)
	case differs(s.VNICType, port.VNICType):
		return fmt.Sprintf("VNIC type %q, not %q", port.VNICType, s.VNICType)
	case !containsAll(port.SubnetIDs, s.SubnetIDs):
		return fmt.Sprintf("subnets %q, not %q", port.SubnetIDs, s.SubnetIDs)
	}
	return ""
}

func containsAll(set, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(id string) bool { return !slices.Contains(set, id) })
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(id string) bool { return slices.Contains(b, id) })
}
