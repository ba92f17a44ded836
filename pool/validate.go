package pool

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/go-multierror"
)

const (
	maxText = 255 // Neutron's limit on names, descriptions and tags
	maxIDs  = 256 // subnets or groups in one Spec
)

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
	case isPlainWord(text):
		return nil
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

// isPlainWord passes nearly all ids and owners, at a fraction of the cost of
// the full checks, which would be a fifth of a warm Acquire.
func isPlainWord(text string) bool {
	for i := range len(text) {
		if c := text[i]; c <= ' ' || c > '~' || c == ',' {
			return false
		}
	}
	return text != "" && len(text) <= maxText
}

func checkID(field, id string) error {
	if isPlainWord(id) {
		return nil
	}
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

// maxProfile is the size of Neutron's column for binding:profile.
const maxProfile = 4095

func (p Placement) validate() error {
	faults := []error{checkOptionalID("Host", p.Host)}
	var object map[string]json.RawMessage
	switch {
	case len(p.Profile) == 0:
	case len(p.Profile) > maxProfile:
		faults = append(faults, fmt.Errorf("field Profile has %d bytes; the limit is %d", len(p.Profile), maxProfile))
	case json.Unmarshal(p.Profile, &object) != nil:
		faults = append(faults, errors.New("field Profile is not a JSON object"))
	}
	return invalid("placement", faults)
}
