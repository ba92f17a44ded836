package neutronfake

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// A resource joins a schema to the functions that change its rows. Each of
// them changes nothing when it fails, and create and update return the row as
// the reply shows it, which can lag behind what is stored.
type resource[T row] struct {
	schema *schema[T]
	table  func(*state) *table[T]
	create func(*state, caller, fields) (T, error)
	update func(*state, caller, T, fields) (T, error)
	remove func(*state, T) error

	// The rest are optional.
	createBulk func(*state, *request, []fields) ([]T, error)
	beforeList func(*state, *request)
	narrow     func(*state, url.Values) ([]T, bool) // finds a listing's candidates
	replica    func(*state, *request) *table[T]     // what reads see, if it can lag
	mayDelete  func(caller, T) error                // on top of policy
	parent     func(*state, caller, string) (*record, error)
}

// plain describes a resource that needs only two functions. set applies a
// request to a copy of defaults or of the stored row, and may spoil that copy
// when it fails. release refuses a delete, or lets go of what the row holds.
func plain[R any, T interface {
	*R
	row
}](s *schema[T], rows func(*state) *table[T], defaults R, set func(*state, caller, T, fields) error, release func(*state, T) error,
) resource[T] {
	share := func(st *state, r T, f fields) {
		st.setPublic(r.meta(), strings.Replace(s.one, "policy", "qos_policy", 1), accessShared, f["shared"])
	}
	return resource[T]{
		schema: s, table: rows,
		create: func(st *state, c caller, f fields) (T, error) {
			r := T(new(defaults))
			*r.meta() = st.newRecord(f)
			r.meta().revision = 0
			if err := set(st, c, r, f); err != nil {
				return nil, err
			}
			rows(st).insert(r)
			share(st, r, f)
			return r, nil
		},
		update: func(st *state, c caller, r T, f fields) (T, error) {
			next := T(new(*r))
			next.meta().setText(f)
			if err := set(st, c, next, f); err != nil {
				return nil, err
			}
			rows(st).change(r, func() { *r = *next })
			st.touch(r.meta())
			share(st, r, f)
			return r, nil
		},
		remove: func(st *state, r T) error {
			err := release(st, r)
			if err == nil {
				rows(st).remove(r)
			}
			return err
		},
	}
}

// under puts a resource's path below that of another, whose project it takes.
func (res resource[T]) under(parent func(*state, caller, string) (*record, error)) resource[T] {
	res.parent = parent
	return res
}

func (res resource[T]) path() string {
	return " /v2.0/" + cmp.Or(res.schema.path, strings.ReplaceAll(res.schema.many(), "_", "-"))
}

func (res resource[T]) addRoutes(t routeTable) {
	s, path := res.schema, res.path()
	add := func(pattern string, r route) {
		r.needs, r.parent = s.needs, res.parent
		t[pattern] = r
	}
	add("GET"+path, route{op: Op("List" + plural(s.title)), handle: res.list, lists: true})
	add("GET"+path+"/{}", route{op: Op("Get" + s.title), handle: res.get})
	add("PUT"+path, route{op: OpUnknown, handle: refusing(s.notFound("None"))})
	t["DELETE"+path] = t["PUT"+path]
	add("PUT"+path+"/{}", route{op: OpUnknown, handle: refusing(errInternal)})
	if res.create != nil {
		add("POST"+path, route{op: Op("Create" + s.title), handle: res.post, one: s.one, many: s.many()})
		add("DELETE"+path+"/{}", route{op: Op("Delete" + s.title), handle: res.delete, target: res.target})
	}
	if res.update != nil {
		add("PUT"+path+"/{}", route{op: Op("Update" + s.title), handle: res.put, one: s.one, target: res.target})
		if _, tagged := s.attribute(caller{}, "tags"); tagged {
			res.addTagRoutes(t)
		}
	}
}

// An action is a PUT below a row's path. It returns the reply's body, or nil for the row.
type action[T row] func(st *state, c caller, r T, body object) (any, error)

func (res resource[T]) addAction(t routeTable, name string, op Op, act action[T]) {
	t["PUT"+res.path()+"/{}/"+name] = route{op: op, many: "sub_ports", target: res.target, handle: func(st *state, r *request) (reply, error) {
		found, err := res.findToChange(st, r, "update")
		if err != nil {
			return reply{}, err
		}
		if err := r.checkRevision(found.meta()); err != nil {
			return reply{}, err
		}
		body, _ := r.body.(object)
		result, err := act(st, r.caller, found, body)
		if result == nil {
			return res.show(http.StatusOK, r, found), err
		}
		return reply{status: http.StatusOK, body: appendJSON(nil, result)}, err
	}}
}

func (res resource[T]) findRecord(st *state, c caller, id string) (*record, error) {
	return res.table(st).findRecord(c, id)
}

func (res resource[T]) target(st *state, r *request) (*record, error) {
	return res.findRecord(st, r.caller, r.id)
}

// findIn returns the row that a request's path names.
func findIn[T row](t *table[T], r *request) (found T, err error) {
	if found, err = t.find(r.caller, r.id); err == nil && found.meta().parent == r.parent {
		return found, nil
	}
	missing := asRefusal(t.notFound(r.id))
	missing.message = strings.Replace(missing.message, "{parent}", r.ids[0], 1)
	return found, missing
}

func (res resource[T]) findToChange(st *state, r *request, verb string) (T, error) {
	found, err := findIn(res.table(st), r)
	if err != nil {
		return found, err
	}
	return found, res.schema.authorizeChange(r.caller, found, verb)
}

func (res resource[T]) readTable(st *state, r *request) *table[T] {
	if res.replica != nil {
		return res.replica(st, r)
	}
	return res.table(st)
}

func (res resource[T]) findToRead(st *state, r *request) (T, error) {
	found, err := findIn(res.readTable(st, r), r)
	if err == nil && !res.schema.shows(r.caller, found) {
		return found, errNoSuchPath
	}
	return found, err
}

func (res resource[T]) show(status int, r *request, item T) reply {
	body := append(make([]byte, 0, 1024), `{"`+res.schema.one+`":`...)
	return reply{status: status, body: append(appendRow(body, item, res.schema.shown(r), view{caller: r.caller}), '}')}
}

func (res resource[T]) get(st *state, r *request) (reply, error) {
	found, err := res.findToRead(st, r)
	if err != nil {
		return reply{}, err
	}
	return res.show(http.StatusOK, r, found), nil
}

func (res resource[T]) post(st *state, r *request) (reply, error) {
	body, _ := r.body.(object)
	_, bulk := body[res.schema.many()]
	items, err := res.admit(st, r.caller, r.parent, r.items())
	if err != nil {
		return reply{}, err
	}
	created, err := res.createAll(st, r, items, bulk)
	if err != nil {
		return reply{}, err
	}
	if r.loseLast && r.route.op == OpCreatePort {
		_ = res.remove(st, res.table(st).rows[idOf(created[len(created)-1])]) // nothing can be using it yet
	}
	if !bulk {
		return res.show(http.StatusCreated, r, created[0]), nil
	}
	return reply{status: http.StatusCreated, body: append(appendRows([]byte("{"), res.schema, r, created, false), '}')}, nil
}

// admit checks the syntax, policy and quota of a create.
func (res resource[T]) admit(st *state, c caller, parent *record, sent []any) ([]fields, error) {
	if len(sent) == 0 {
		return nil, badRequest("Resources required")
	}
	items := make([]fields, len(sent))
	for i, item := range sent {
		if wrapper, _ := item.(object); wrapper[res.schema.one] != nil {
			item = wrapper[res.schema.one]
		}
		var err error
		if items[i], err = res.schema.parse(c, item, onCreate); err != nil {
			return nil, err
		}
	}
	wanted := map[string]int{}
	for _, f := range items {
		if parent != nil {
			f[parentKey], f["project_id"] = parent, parent.project
		}
		project := f.text("project_id")
		wanted[project]++
		if err := st.checkQuota(project, res.schema.one, wanted[project]); err != nil {
			return nil, err
		}
		if err := res.schema.authorizeCreate(c, f); err != nil {
			return nil, err
		}
		if err := f.checkStorable(); err != nil {
			return nil, err
		}
	}
	return items, nil
}

func (res resource[T]) createAll(st *state, r *request, items []fields, bulk bool) ([]T, error) {
	if bulk && res.createBulk != nil {
		return res.createBulk(st, r, items)
	}
	var created []T
	for _, f := range items {
		item, err := res.create(st, r.caller, f)
		if err != nil {
			for _, undone := range slices.Backward(created) {
				_ = res.remove(st, res.table(st).rows[idOf(undone)]) // nothing can be using it yet
			}
			return nil, err
		}
		created = append(created, item)
	}
	return created, nil
}

// add creates one row as an admin would, and returns it as it is stored.
func (res resource[T]) add(st *state, attributes object) (created T, err error) {
	items, err := res.admit(st, st.operator(), nil, []any{attributes})
	if err != nil {
		return created, err
	}
	if created, err = res.create(st, st.operator(), items[0]); err != nil {
		return created, err
	}
	return res.table(st).rows[idOf(created)], nil
}

func (res resource[T]) put(st *state, r *request) (reply, error) {
	body, _ := r.body.(object)
	if r.body == nil {
		body = object{res.schema.one: object{}}
	}
	f, err := res.schema.parse(r.caller, body[res.schema.one], onUpdate)
	if err != nil {
		return reply{}, err
	}
	found, err := res.findToChange(st, r, "update")
	if err != nil {
		return reply{}, err
	}
	if err := res.schema.authorizeAttributes(r.caller, f, "update"); err != nil {
		return reply{}, err
	}
	if err := r.checkRevision(found.meta()); err != nil && len(f) > 0 {
		return reply{}, err
	}
	if err := f.checkStorable(); err != nil {
		return reply{}, err
	}
	updated, err := res.update(st, r.caller, found, f)
	if err != nil {
		return reply{}, err
	}
	return res.show(http.StatusOK, r, updated), nil
}

func (res resource[T]) delete(st *state, r *request) (reply, error) {
	found, err := res.findToChange(st, r, "delete")
	if err == nil && res.mayDelete != nil {
		err = res.mayDelete(r.caller, found)
	}
	if err != nil {
		return reply{}, err
	}
	if err := r.checkRevision(found.meta()); err != nil {
		return reply{}, err
	}
	if err := res.remove(st, found); err != nil {
		return reply{}, err
	}
	for _, g := range found.meta().grants {
		st.dropGrant(g)
	}
	return noContent, nil
}
