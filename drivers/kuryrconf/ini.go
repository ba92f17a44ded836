package kuryrconf

import (
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"gopkg.in/ini.v1"
)

// maxFileSize is far above Kuryr's fully commented sample, which has some 50 kB.
const maxFileSize = 4 << 20

var lineEnd = regexp.MustCompile(`\r\n?|\n`)

// sections holds raw values by section and option, both in lower case.
type sections map[string]map[string]string

func readINI(r io.Reader) (sections, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileSize {
		return nil, invalid("the file is larger than %d MiB", maxFileSize>>20)
	}
	lines := unindent(lineEnd.Split(string(data), -1))
	// As in oslo.config, a password may hold " #" or end in a backslash.
	file, err := ini.LoadSources(ini.LoadOptions{
		Insensitive:                true,
		IgnoreContinuation:         true,
		IgnoreInlineComment:        true,
		PreserveSurroundedQuote:    true,
		AllowPythonMultilineValues: true,
	}, []byte(strings.Join(lines, "\n")))
	if err != nil {
		return nil, syntaxError(err, lines)
	}

	all := sections{}
	for _, section := range file.Sections() {
		name := strings.ToLower(strings.TrimSpace(section.Name()))
		if all[name] == nil {
			all[name] = map[string]string{}
		}
		for _, key := range section.Keys() {
			all[name][strings.ReplaceAll(key.Name(), "-", "_")] = strings.TrimSpace(key.Value())
		}
	}
	return all, nil
}

// unindent leaves only continuation lines indented: those deeper than their
// option. The library takes any indented line for one, and would silently read
// a file pasted from a ConfigMap as a single value.
func unindent(lines []string) []string {
	const noOption = maxFileSize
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

var (
	trailingComment = regexp.MustCompile(`(?m)(^|[ \t])[#;].*$`)
	reference       = regexp.MustCompile(`[$\\]\$|\$\w+|\$\{[\w.]+\}`)
)

// secret returns a value as oslo.config does, for which # starts no comment.
func (s sections) secret(section, name string) string {
	return s.expand(section, unquote(s[section][name]))
}

// text returns a value without the comments that people put after it.
func (s sections) text(section, name string) string {
	return s.expand(section, uncomment(s[section][name]))
}

// expand applies oslo.config's $name, ${section.name} and $$.
func (s sections) expand(section, value string) string {
	return reference.ReplaceAllStringFunc(value, func(match string) string {
		if strings.HasSuffix(match, "$") {
			return "$"
		}
		name := strings.ToLower(strings.Trim(match, "${}"))
		places := []string{section, "default"}
		if other, option, ok := strings.Cut(name, "."); ok {
			places, name = []string{other}, option
		}
		for _, place := range places {
			if target, ok := s[place][name]; ok {
				return uncomment(target)
			}
		}
		return match
	})
}

func uncomment(value string) string {
	if inner := unquote(value); inner != value {
		return inner
	}
	return unquote(strings.TrimSpace(trailingComment.ReplaceAllString(value, "")))
}

func unquote(value string) string {
	if n := len(value); n >= 2 && value[0] == value[n-1] && (value[0] == '"' || value[0] == '\'') {
		return value[1 : n-1]
	}
	return value
}
