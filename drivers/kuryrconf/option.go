package kuryrconf

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-multierror"

	"github.com/portpool/portpool/pool"
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", pool.ErrInvalid, fmt.Sprintf(format, args...))
}

// reader turns options into typed values, and gathers all that is wrong with them.
type reader struct {
	sections sections
	faults   *multierror.Error
	warnings []string
}

// option is one setting. Its value is empty if the file does not set it.
type option struct{ section, name, value string }

func (o option) String() string {
	if o.value == "" {
		return fmt.Sprintf("[%s] %s (not set)", o.section, o.name)
	}
	return fmt.Sprintf("[%s] %s = %q", o.section, o.name, o.value)
}

func (r *reader) option(section, name string) option {
	return option{section, name, r.sections.text(section, name)}
}

// orDeprecated returns current if it is set, and else the first deprecated form that is.
func (r *reader) orDeprecated(current option, deprecated ...option) option {
	chosen := current
	for _, o := range deprecated {
		switch {
		case o.value == "":
		case chosen.value == "":
			r.warn(o, "deprecated; use [%s] %s", current.section, current.name)
			chosen = o
		default:
			r.warn(o, "ignored, because [%s] %s is set", chosen.section, chosen.name)
		}
	}
	return chosen
}

func (r *reader) fault(o option, format string, args ...any) {
	r.faults = multierror.Append(r.faults, invalid("%v: %s", o, fmt.Sprintf(format, args...)))
}

func (r *reader) warn(o option, format string, args ...any) {
	r.warnings = append(r.warnings, fmt.Sprintf("%v: %s", o, fmt.Sprintf(format, args...)))
}

func (r *reader) count(o option, unset int) int {
	if o.value == "" {
		return unset
	}
	n, err := strconv.ParseInt(o.value, 10, 32)
	if err != nil || n < 0 {
		r.fault(o, "want a whole number from 0 to 2147483647")
		return unset
	}
	return int(n)
}

func (r *reader) boolean(o option) bool {
	switch strings.ToLower(o.value) {
	case "true", "yes", "on", "1":
		return true
	case "false", "no", "off", "0", "":
	default:
		r.fault(o, "want true or false")
	}
	return false
}

// word reads a single name or id.
func (r *reader) word(o option) string {
	if strings.ContainsAny(o.value, ", \t\n") {
		r.fault(o, "want one value; a more deeply indented line continues the line above")
	}
	return o.value
}

// ids reads a list of ids.
func (r *reader) ids(o option) []string {
	ids := o.list()
	if slices.ContainsFunc(ids, func(id string) bool { return strings.ContainsAny(id, " \t=") }) {
		r.fault(o, "want ids separated by commas")
	}
	return ids
}

// list splits the value at commas and line ends.
func (o option) list() []string {
	var items []string
	for item := range strings.FieldsFuncSeq(o.value, func(c rune) bool { return c == ',' || c == '\n' }) {
		if item = strings.Trim(item, " \t\"'"); item != "" && !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}
