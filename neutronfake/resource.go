package neutronfake

import (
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
	mayDelete  func(caller, T) error                // replaces the rule that only its owner may
}

func (res resource[T]) addRoutes(t routeTable, create, list, get, update, remove Op) {
	s := res.schema
	path := " /v2.0/" + strings.ReplaceAll(s.many, "_", "-")
	t["POST"+path] = route{op: create, handle: res.post, one: s.one, many: s.many}
	t["GET"+path] = route{op: list, handle: res.list, lists: true}
	t["GET"+path+"/{id}"] = route{op: get, handle: res.get}
	t["PUT"+path+"/{id}"] = route{op: update, handle: res.put, one: s.one, target: res.target}
	t["DELETE"+path+"/{id}"] = route{op: remove, handle: res.delete, target: res.target}
	t["PUT"+path] = route{op: OpUnknown, handle: refusing(s.notFound("None"))}
	t["DELETE"+path] = t["PUT"+path]
	if res.update == nil {
		t["PUT"+path+"/{id}"] = route{op: OpUnknown, handle: refusing(errInternal)}
	}
	if res.create == nil {
		delete(t, "POST"+path)
		delete(t, "DELETE"+path+"/{id}")
	}
	if _, tagged := s.attribute("tags"); tagged && res.update != nil {
		addTagRoutes(t, path+"/{id}/tags", s.many, res.target)
	}
}

func (res resource[T]) target(st *state, r *request) (*record, error) {
	found, err := res.table(st).find(r.caller, r.id)
	if err != nil {
		return nil, err
	}
	return found.meta(), nil
}

func (res resource[T]) show(status int, r *request, item T) reply {
	body := append(make([]byte, 0, 1024), `{"`+res.schema.one+`":`...)
	return reply{status: status, body: append(appendRow(body, item, res.schema.shown(r), false), '}')}
}

func (res resource[T]) get(st *state, r *request) (reply, error) {
	found, err := res.table(st).find(r.caller, r.id)
	if err != nil {
		return reply{}, err
	}
	return res.show(http.StatusOK, r, found), nil
}

func (res resource[T]) post(st *state, r *request) (reply, error) {
	body, _ := r.body.(object)
	_, bulk := body[res.schema.many]
	items, err := res.admit(st, r.caller, r.items())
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
func (res resource[T]) admit(st *state, c caller, sent []any) ([]fields, error) {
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
		project := f.text("project_id")
		wanted[project]++
		if err := st.checkQuota(project, res.schema.one, wanted[project]); err != nil {
			return nil, err
		}
		if err := res.schema.authorize(c, f, "create"); err != nil {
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
	items, err := res.admit(st, defaultAdmin, []any{attributes})
	if err != nil {
		return created, err
	}
	if created, err = res.create(st, defaultAdmin, items[0]); err != nil {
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
	found, err := res.table(st).find(r.caller, r.id)
	if err != nil {
		return reply{}, err
	}
	if !r.owns(found.meta()) {
		return reply{}, forbidden("update_" + res.schema.one)
	}
	if err := res.schema.authorize(r.caller, f, "update"); err != nil {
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
	found, err := res.table(st).find(r.caller, r.id)
	if err != nil {
		return reply{}, err
	}
	if res.mayDelete != nil {
		err = res.mayDelete(r.caller, found)
	} else if !r.owns(found.meta()) {
		err = forbidden("delete_" + res.schema.one)
	}
	if err != nil {
		return reply{}, err
	}
	if err := r.checkRevision(found.meta()); err != nil {
		return reply{}, err
	}
	return noContent, res.remove(st, found)
}
