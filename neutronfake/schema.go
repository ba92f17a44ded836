package neutronfake

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// A row is a pointer to a stored resource.
type row interface {
	comparable
	meta() *record
}

// A schema says how one kind of resource looks in the API, and who may use it.
type schema[T row] struct {
	title      string // as in the operation CreateSecurityGroup and the error SecurityGroupNotFound
	one        string // JSON key, such as "security_group"
	path       string // if it does not follow from the key
	missingMsg string // with a verb for the id
	needs      flags  // conditions for it to be served
	attributes []attribute[T]

	// By default, readers of its project and those it is shared with may read
	// it, and members of its project may write it.
	writer         rank
	adminOnly      bool // to others it does not exist
	serviceCreates bool
	alsoReads      func(caller, T) bool
	alsoWrites     func(c caller, r T, verb string) bool

	variants sync.Map // of attributes, by the server's features
}

func plural(word string) string {
	if stem, ok := strings.CutSuffix(word, "y"); ok {
		return stem + "ies"
	}
	return word + "s"
}

func (s *schema[T]) many() string { return plural(s.one) }

// An attribute is one key of a resource.
type attribute[T row] struct {
	name  string
	flags flags
	check check       // of a value in a request
	get   func(T) any // nil: never shown
}

type flags uint32

const (
	onCreate flags = 1 << iota
	onUpdate
	required
	filterable
	sortable
	hidden        // there only to filter by
	indexed       // listings find it without a scan
	keyedFilter   // a filter on it has the form KEY=VALUE
	ignoredFilter // a filter on it is accepted, and matches everything
	derived       // it has no column, so the database refuses a sort that the API allows

	adminRead    // hidden from all but admins
	adminWrite   // refused to all but admins
	orService    // services count as admins
	orManager    // managers may set it too
	serviceWrite // refused even to admins

	// Conditions on the server. Where one does not hold, the attribute is unknown.
	before26
	since26
	withQoS
	withDNS
	withoutDNS
	withForwarding
	withTagsOnCreate
	withTrusted

	writable   = onCreate | onUpdate
	searchable = filterable | sortable
	adminOnly  = adminRead | adminWrite
	conditions = ^(before26 - 1)
)

// cover reports whether a server with these features meets the conditions among needed.
func (f flags) cover(needed flags) bool { return needed&conditions&^f == 0 }

// absent is the value of an attribute that a resource leaves out.
type absent struct{}

// A view is who reads a resource, and how.
type view struct {
	caller
	listing bool
}

// A viewed value depends on its view.
type viewed interface{ seenBy(view) any }

func (a attribute[T]) value(r T, v view) any {
	value := a.get(r)
	if dependent, ok := value.(viewed); ok {
		return dependent.seenBy(v)
	}
	return value
}

// withStandard adds the attributes that every project's resources have.
func withStandard[T row](own []attribute[T]) []attribute[T] { return withTags(withOwner(own)) }

func withTags[T row](own []attribute[T]) []attribute[T] {
	return append(slices.Clone(own), attribute[T]{"tags", 0, nil, func(r T) any { return r.meta().tags }})
}

func withOwner[T row](own []attribute[T]) []attribute[T] { return withProject(withHistory(own)) }

func withID[T row](own []attribute[T]) []attribute[T] {
	return slices.Insert(slices.Clone(own), 0, attribute[T]{"id", searchable, nil, func(r T) any { return r.meta().id }})
}

func withProject[T row](own []attribute[T]) []attribute[T] {
	project := func(r T) any { return r.meta().project }
	return slices.Concat(own, []attribute[T]{
		{"project_id", onCreate | searchable, text, project},
		{"tenant_id", onCreate | searchable, text, project},
	})
}

func withHistory[T row](own []attribute[T]) []attribute[T] {
	return slices.Concat(withID(own), []attribute[T]{
		{"created_at", 0, nil, func(r T) any { return timestamp(r.meta().created) }},
		{"updated_at", 0, nil, func(r T) any { return timestamp(r.meta().updated) }},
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

// offered returns the attributes that c's server has. The caller must not change the list.
func (s *schema[T]) offered(c caller) []attribute[T] {
	list, known := s.variants.Load(c.features)
	if !known {
		list = slices.DeleteFunc(slices.Clone(s.attributes), func(a attribute[T]) bool { return !c.features.cover(a.flags) })
		s.variants.Store(c.features, list)
	}
	offered, _ := list.([]attribute[T])
	return offered
}

func (s *schema[T]) attribute(c caller, name string) (attribute[T], bool) {
	for _, a := range s.offered(c) {
		if a.name == name {
			return a, true
		}
	}
	return attribute[T]{}, false
}

func (s *schema[T]) notFound(id string) error {
	return notFound(s.title+"NotFound", s.missingMsg, id)
}

// fields are the checked attributes of a request, converted to Go types.
type fields map[string]any

// parentKey is the field that holds the record which a path names before the resource.
const parentKey = "(parent)"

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
	if err := s.checkKeys(c, sent, action); err != nil {
		return nil, err
	}
	for _, a := range s.offered(c) {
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

func (s *schema[T]) checkKeys(c caller, sent object, action flags) error {
	known := 0
	for _, a := range s.offered(c) {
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
		_, ok := s.attribute(c, key)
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
	if !c.isAdmin() && !c.service && project != c.project {
		return badRequest("Specifying a project other than the authenticated one requires admin privileges")
	}
	f["project_id"] = project
	return nil
}

// shown returns the attributes that the reply to r holds.
func (s *schema[T]) shown(r *request) []attribute[T] {
	wanted := nonEmpty(r.query["fields"])
	if r.isAdmin() && len(wanted) == 0 {
		return s.offered(r.caller)
	}
	return slices.DeleteFunc(slices.Clone(s.offered(r.caller)), func(a attribute[T]) bool {
		return !r.mayRead(a.flags) || len(wanted) > 0 && !slices.Contains(wanted, a.name)
	})
}
