package neutronfake

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

// A row is a pointer to a stored resource.
type row interface {
	comparable
	meta() *record
}

// A schema says how one kind of resource looks in the API.
type schema[T row] struct {
	one, many  string // JSON keys, such as "security_group"
	missing    string // NeutronError type
	missingMsg string // its message, with a verb for the id
	attributes []attribute[T]
	adminOnly  bool                 // to a member it does not exist
	visible    func(caller, T) bool // whether a member sees it; nil: if it is their project's
}

// An attribute is one key of a resource.
type attribute[T row] struct {
	name  string
	flags flags
	check check       // of a value in a request
	get   func(T) any // nil: never shown
}

type flags uint16

const (
	onCreate flags = 1 << iota
	onUpdate
	required
	filterable
	sortable
	indexed    // listings find it without a scan
	adminRead  // hidden from members
	adminWrite // refused to members

	writable   = onCreate | onUpdate
	searchable = filterable | sortable
	adminOnly  = adminRead | adminWrite
)

// absent is the value of an attribute that a resource leaves out.
type absent struct{}

// A briefer is a value that shows less of itself in a listing.
type briefer interface{ brief() any }

// withStandard adds the attributes that every project's resources have.
func withStandard[T row](own []attribute[T]) []attribute[T] { return withTags(withOwner(own)) }

func withTags[T row](own []attribute[T]) []attribute[T] {
	return append(slices.Clone(own), attribute[T]{"tags", 0, nil, func(r T) any { return r.meta().tags }})
}

func withOwner[T row](own []attribute[T]) []attribute[T] {
	project := func(r T) any { return r.meta().project }
	return slices.Concat(withHistory(own), []attribute[T]{
		{"project_id", onCreate | searchable, text, project},
		{"tenant_id", onCreate | searchable, text, project},
	})
}

func withHistory[T row](own []attribute[T]) []attribute[T] {
	return slices.Concat([]attribute[T]{{"id", searchable, nil, func(r T) any { return r.meta().id }}}, own, []attribute[T]{
		{"created_at", searchable, nil, func(r T) any { return timestamp(r.meta().created) }},
		{"updated_at", searchable, nil, func(r T) any { return timestamp(r.meta().updated) }},
		{"revision_number", filterable, nil, func(r T) any { return r.meta().revision }},
	})
}

func nameOf[T row](r T) any        { return r.meta().name }
func descriptionOf[T row](r T) any { return r.meta().description }

func constant[T row](value any) func(T) any { return func(T) any { return value } }

func timestamp(unix int64) string { return time.Unix(unix, 0).UTC().Format(time.RFC3339) }

// orNull shows a zero value as null.
func orNull[V comparable](value V) any {
	var zero V
	if value == zero {
		return nil
	}
	return value
}

func (s *schema[T]) attribute(name string) (attribute[T], bool) {
	for _, a := range s.attributes {
		if a.name == name {
			return a, true
		}
	}
	return attribute[T]{}, false
}

func (s *schema[T]) notFound(id string) error {
	return refuse(http.StatusNotFound, s.missing, s.missingMsg, id)
}

func (s *schema[T]) shows(c caller, r T) bool {
	switch {
	case c.admin || s.adminOnly:
		return c.admin
	case s.visible != nil:
		return s.visible(c, r)
	default:
		return c.owns(r.meta())
	}
}

// fields are the checked attributes of a request, converted to Go types.
type fields map[string]any

func (f fields) has(key string) bool {
	_, ok := f[key]
	return ok
}

func (f fields) text(key string) string {
	s, _ := f[key].(string)
	return s
}

// assign stores a field in dst, if it was sent, and reports whether it was.
// Null gives the zero value.
func assign[V any](f fields, key string, dst *V) bool {
	value, sent := f[key]
	if sent {
		*dst, _ = value.(V)
	}
	return sent
}

// parse checks the attributes of a create or an update; action is onCreate or onUpdate.
func (s *schema[T]) parse(c caller, body any, action flags) (fields, error) {
	sent, ok := body.(object)
	if !ok {
		return nil, badRequest("Unable to find '%s' in request body", s.one)
	}
	f := make(fields, len(sent)+1)
	if err := s.checkKeys(sent, action); err != nil {
		return nil, err
	}
	for _, a := range s.attributes {
		if value, ok := sent[a.name]; ok {
			checked, err := a.check(value)
			if err != nil {
				return nil, blame(a.name, err)
			}
			f[a.name] = checked
		}
	}
	if action == onCreate {
		return f, f.settleProject(c)
	}
	return f, nil
}

func (s *schema[T]) checkKeys(sent object, action flags) error {
	known := 0
	for _, a := range s.attributes {
		_, ok := sent[a.name]
		switch {
		case ok && a.flags&action != 0:
			known++
		case ok && action == onCreate:
			return badRequest("Attribute '%s' not allowed in POST", a.name)
		case ok:
			return badRequest("Cannot update read-only attribute %s", a.name)
		case action == onCreate && a.flags&required != 0:
			return badRequest("Failed to parse request. Required attribute '%s' not specified", a.name)
		}
	}
	if known == len(sent) {
		return nil
	}
	unknown := slices.DeleteFunc(slices.Sorted(maps.Keys(sent)), func(key string) bool {
		_, ok := s.attribute(key)
		return ok
	})
	return badRequest("Unrecognized attribute(s) '%s'", strings.Join(unknown, ", "))
}

// settleProject leaves the owner of a new resource in project_id.
func (f fields) settleProject(c caller) error {
	project := c.project
	assign(f, "tenant_id", &project)
	if assign(f, "project_id", &project) && f.has("tenant_id") && f.text("tenant_id") != project {
		return badRequest("'project_id' and 'tenant_id' do not match")
	}
	if !c.admin && project != c.project {
		return badRequest("Specifying a project other than the authenticated one requires admin privileges")
	}
	f["project_id"] = project
	return nil
}

// authorize refuses a member the attributes that only an admin may set.
func (s *schema[T]) authorize(c caller, f fields, verb string) error {
	if c.admin {
		return nil
	}
	for _, a := range s.attributes {
		// Policy lets anyone ask for the default, which for a flag is false.
		if value, sent := f[a.name]; sent && a.flags&adminWrite != 0 && (verb != "create" || value != any(false)) {
			return forbidden(verb + "_" + s.one + ":" + a.name)
		}
	}
	return nil
}

// shown returns the attributes that the reply to r holds.
func (s *schema[T]) shown(r *request) []attribute[T] {
	wanted := nonEmpty(r.query["fields"])
	if r.admin && len(wanted) == 0 {
		return s.attributes
	}
	return slices.DeleteFunc(slices.Clone(s.attributes), func(a attribute[T]) bool {
		return !r.admin && a.flags&adminRead != 0 || len(wanted) > 0 && !slices.Contains(wanted, a.name)
	})
}
