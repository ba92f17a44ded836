package kuryrconf

import (
	"regexp"
	"slices"
	"strings"
)

// oslo.config has no comments after a value, but people write them. They are
// dropped wherever the value could not have worked in Kuryr with them.
var (
	secretOptions = []string{"password", "application_credential_secret"}
	nameOptions   = []string{
		"username", "user_name", "project_name", "tenant_name", "application_credential_name",
		"user_domain_name", "project_domain_name", "domain_name", "default_domain_name",
	}
	// These may be "Team #2", so only a mark that stands alone starts a comment.
	labelOptions = []string{"region_name", "resource_tags"}

	anyComment    = regexp.MustCompile(`(?m)(^|[ \t])[#;].*$`)
	spacedComment = regexp.MustCompile(`(?m)(^|[ \t])[#;]([ \t].*)?$`)
	reference     = regexp.MustCompile(`[$\\]\$|\$[A-Za-z_][\w.]*|\$\{[\w.]+\}`)
)

// maxReferences ends a cycle of references.
const maxReferences = 100

// text returns an option's value, without quotes or comment and with its references filled in.
func (s sections) text(section, name string) string {
	budget := maxReferences
	return s.expand(section, name, &budget)
}

// expand applies oslo.config's $name, ${section.name} and $$.
func (s sections) expand(section, name string, budget *int) string {
	return reference.ReplaceAllStringFunc(bare(name, s[section][name]), func(match string) string {
		if strings.HasSuffix(match, "$") {
			return "$"
		}
		target := strings.ToLower(strings.Trim(match, "${}"))
		places := []string{section, "default"}
		if other, option, ok := strings.Cut(target, "."); ok {
			places, target = []string{other}, option
		}
		for _, place := range places {
			if _, ok := s[place][target]; ok && *budget > 0 {
				*budget--
				return s.expand(place, target, budget)
			}
		}
		return match
	})
}

func bare(name, value string) string {
	if inner := unquote(value); inner != value || slices.Contains(secretOptions, name) || slices.Contains(nameOptions, name) {
		return inner
	}
	comment := anyComment
	if slices.Contains(labelOptions, name) {
		comment = spacedComment
	}
	return unquote(strings.TrimSpace(comment.ReplaceAllString(value, "")))
}

func unquote(value string) string {
	if n := len(value); n >= 2 && value[0] == value[n-1] && (value[0] == '"' || value[0] == '\'') {
		return value[1 : n-1]
	}
	return value
}
