package neutronfake

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// A directory is Keystone's store. Its entries have no behaviour, so they are kept as they were sent.
type directory struct {
	entries     map[string]map[string]object // by kind, then id
	assignments map[assignment]bool
}

type assignment struct{ project, user, role string } // ids

const (
	stockPassword = "neutronfake"
	stockProject  = "fake"
	defaultDomain = "default"
)

// stockUsers have their names as their ids, as the stock roles do.
var stockUsers = []assignment{
	{DefaultProjectID, "admin", "admin"}, {DefaultProjectID, "admin", "member"}, {"admin", "admin", "admin"},
	{DefaultProjectID, "member", "member"}, {DefaultProjectID, "manager", "manager"}, {DefaultProjectID, "reader", "reader"},
	{DefaultProjectID, "service", "service"}, {DefaultProjectID, "service", "member"}, {"other", "other", "member"},
}

// directory makes the store on first use, since most tests never log in.
func (st *state) directory() *directory {
	if st.identities != nil {
		return st.identities
	}
	d := &directory{assignments: map[assignment]bool{}, entries: map[string]map[string]object{
		"domain": {defaultDomain: {"id": defaultDomain, "name": "Default", "enabled": true}}, "project": {}, "user": {}, "role": {},
	}}
	for _, a := range stockUsers {
		d.assignments[a] = true
		d.add("project", a.project, object{"name": strings.Replace(a.project, DefaultProjectID, stockProject, 1)})
		d.add("user", a.user, object{"name": a.user, "password": stockPassword})
		d.add("role", a.role, object{"name": a.role})
	}
	st.identities = d
	return d
}

func (d *directory) add(kind, id string, sent object) object {
	entry := object{"description": "", "domain_id": nil}
	if kind != "role" {
		entry["domain_id"], entry["enabled"] = defaultDomain, true
	}
	maps.Copy(entry, sent)
	entry["id"], d.entries[kind][id] = id, entry
	return entry
}

// lookUp returns the id of the entry with an id or a name, or "".
func (d *directory) lookUp(kind, id, name string) string {
	for candidate, entry := range d.entries[kind] {
		if candidate == id || id == "" && entry["name"] == name {
			return candidate
		}
	}
	return ""
}

// roles returns the names of the roles that let a user work in a project now.
func (d *directory) roles(project, user string) []Role {
	var roles []Role
	if d.entries["project"][project]["enabled"] == true && d.entries["user"][user]["enabled"] == true {
		for id, role := range d.entries["role"] {
			if d.assignments[assignment{project, user, id}] {
				roles = append(roles, Role(strings.ToLower(fmt.Sprint(role["name"]))))
			}
		}
	}
	return roles
}

func (d *directory) find(kind, id string) (object, error) {
	if entry := d.entries[kind][id]; entry != nil {
		return entry, nil
	}
	return nil, notFound("", "Could not find %s: %s.", kind, id)
}

// An identityHandler serves one kind of entry, to admins only.
type identityHandler func(st *state, r *request, kind string) (reply, error)

func addIdentityRoutes(t routeTable) {
	add := func(pattern, kind string, handle identityHandler) {
		t.add(pattern, OpIdentity, func(st *state, r *request) (reply, error) {
			if !r.isAdmin() {
				return reply{}, denied("", "You are not authorized to perform the requested action.")
			}
			return handle(st, r, kind)
		})
	}
	for _, kind := range []string{"domain", "project", "user", "role"} {
		path := " /v3/" + kind + "s"
		add("GET"+path, kind, listEntries)
		add("GET"+path+"/{}", kind, getEntry)
		if kind != "domain" {
			add("POST"+path, kind, writeEntry)
			add("PATCH"+path+"/{}", kind, writeEntry)
			add("DELETE"+path+"/{}", kind, deleteEntry)
		}
	}
	for _, method := range []string{http.MethodPut, http.MethodDelete, http.MethodHead, http.MethodGet} {
		add(method+" /v3/projects/{}/users/{}/roles/{}", "role", changeAssignment)
	}
}

func showEntry(r *request, kind string, entry object) object {
	shown := maps.Clone(entry)
	delete(shown, "password")
	shown["links"] = object{"self": fmt.Sprint(r.base, "/v3/", kind, "s/", entry["id"])}
	return shown
}

func listEntries(st *state, r *request, kind string) (reply, error) {
	entries, found := st.directory().entries[kind], []object{}
	for _, id := range slices.Sorted(maps.Keys(entries)) {
		if !slices.ContainsFunc([]string{"name", "domain_id", "enabled"}, func(key string) bool {
			return r.query.Has(key) && !strings.EqualFold(r.query.Get(key), fmt.Sprint(entries[id][key]))
		}) {
			found = append(found, showEntry(r, kind, entries[id]))
		}
	}
	return jsonReply(http.StatusOK, object{kind + "s": found, "links": object{"self": r.base + r.path, "next": nil, "previous": nil}}), nil
}

func getEntry(st *state, r *request, kind string) (reply, error) {
	entry, err := st.directory().find(kind, r.id)
	if err != nil {
		return reply{}, err
	}
	return jsonReply(http.StatusOK, object{kind: showEntry(r, kind, entry)}), nil
}

// writeEntry creates an entry, or changes the one that the path names.
func writeEntry(st *state, r *request, kind string) (reply, error) {
	d, status, entry := st.directory(), http.StatusCreated, object{}
	if r.id != "" {
		old, err := d.find(kind, r.id)
		if err != nil {
			return reply{}, err
		}
		status, entry = http.StatusOK, maps.Clone(old)
	}
	body, _ := r.body.(object)
	sent, _ := body[kind].(object)
	maps.Copy(entry, sent)
	name, err := parameter[string](entry, "name", nonBlank)
	if err != nil {
		return reply{}, err
	}
	if domain := entry["domain_id"]; domain != nil && domain != defaultDomain {
		return reply{}, notImplemented("domains other than the default one")
	}
	if other := d.lookUp(kind, "", name); other != "" && other != r.id {
		return reply{}, conflict("", "Conflict occurred attempting to store %s - Duplicate entry found with name %s.", kind, name)
	}
	id := cmp.Or(r.id, strings.ReplaceAll(newUUID(st.implicit), "-", ""))
	return jsonReply(status, object{kind: showEntry(r, kind, d.add(kind, id, entry))}), nil
}

func deleteEntry(st *state, r *request, kind string) (reply, error) {
	_, err := st.directory().find(kind, r.id)
	delete(st.directory().entries[kind], r.id)
	return noContent, err
}

func changeAssignment(st *state, r *request, _ string) (reply, error) {
	d, a := st.directory(), assignment{r.ids[0], r.ids[1], r.ids[2]}
	for i, kind := range []string{"project", "user", "role"} {
		if _, err := d.find(kind, r.ids[i]); err != nil {
			return reply{}, err
		}
	}
	if r.method != http.MethodPut && !d.assignments[a] {
		return reply{}, notFound("", "Could not find role assignment with role: %s, user: %s, project: %s.", a.role, a.user, a.project)
	}
	d.assignments[a] = r.method != http.MethodDelete
	return noContent, nil
}
