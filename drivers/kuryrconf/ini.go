package kuryrconf

import (
	"errors"
	"io"
	"math"
	"slices"
	"strings"

	"gopkg.in/ini.v1"

	"github.com/portpool/portpool/internal/textfile"
)

// sections holds raw values by section and option, both in lower case.
type sections map[string]map[string]string

func (s sections) set(section, name, value string) {
	if s[section] == nil {
		s[section] = map[string]string{}
	}
	s[section][name] = value
}

// read lays a file over what was read before.
func (s sections) read(r io.Reader) error {
	text, err := textfile.Read(r)
	if errors.Is(err, textfile.ErrTooLarge) {
		return invalid("%v", err)
	} else if err != nil {
		return err
	}
	lines := unindent(strings.Split(text, "\n"))
	// As in oslo.config, a password may hold " #" or end in a backslash.
	file, err := ini.LoadSources(ini.LoadOptions{
		Insensitive:                true,
		IgnoreContinuation:         true,
		IgnoreInlineComment:        true,
		PreserveSurroundedQuote:    true,
		AllowPythonMultilineValues: true,
	}, []byte(strings.Join(lines, "\n")))
	if err != nil {
		return syntaxError(err, lines)
	}
	for _, section := range file.Sections() {
		name := strings.ToLower(strings.TrimSpace(section.Name()))
		for _, key := range section.Keys() {
			s.set(name, strings.ReplaceAll(key.Name(), "-", "_"), strings.TrimSpace(key.Value()))
		}
	}
	return nil
}

// unindent leaves only continuation lines indented: those deeper than their
// option. The library takes any indented line for one, and would silently read
// a file pasted from a ConfigMap as a single value.
func unindent(lines []string) []string {
	const noOption = math.MaxInt
	depth := noOption
	for i, line := range lines {
		text := strings.TrimSpace(line)
		indent := strings.Index(line, text)
		switch {
		case text == "":
			lines[i], depth = "", noOption
		case text[0] == '#' || text[0] == ';':
			lines[i] = " " // A comment does not end a list.
		case indent > depth:
			lines[i] = " " + text
		case text[0] == '[':
			lines[i], depth = text, noOption
		default:
			lines[i], depth = text, indent
		}
	}
	return lines
}

// syntaxError gives the line's number, where the library quotes text that may be a password.
func syntaxError(err error, lines []string) error {
	faulty := func(line string) bool { return strings.HasPrefix(line, "[") && !strings.Contains(line, "]") }
	if e, ok := errors.AsType[ini.ErrDelimiterNotFound](err); ok {
		faulty = func(line string) bool { return line == strings.TrimSpace(e.Line) }
	} else if e, ok := errors.AsType[ini.ErrEmptyKeyName](err); ok {
		faulty = func(line string) bool { return line == strings.TrimSpace(e.Line) }
	}
	if i := slices.IndexFunc(lines, faulty); i >= 0 {
		return invalid("line %d is not a [section], an option = value or a comment", i+1)
	}
	return invalid("a section has no name, or a quote is not closed; put a value that starts with ` in double quotes")
}
