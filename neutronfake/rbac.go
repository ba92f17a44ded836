package neutronfake

import (
	"slices"
)

const (
	accessShared   = "access_as_shared"
	accessExternal = "access_as_external"
	everyProject   = "*"
)

// A grant is an RBAC policy: it opens one resource to a project, or to all.
// Neutron keeps the flags shared and router:external as grants too.
type grant struct {
	record
	object               *record
	kind, action, target string
}

var grantSchema = &schema[*grant]{
	title: "RbacPolicy", one: "rbac_policy", missingMsg: "RBAC policy of type unknown with ID %s not found",
	attributes: withProject(withID([]attribute[*grant]{
		{"object_type", onCreate | required | filterable, text, func(g *grant) any { return g.kind }},
		{"object_id", onCreate | required | filterable, identifier, func(g *grant) any { return g.object.id }},
		{"action", onCreate | required | filterable, text, func(g *grant) any { return g.action }},
		{"target_tenant", writable | required | filterable, text, func(g *grant) any { return g.target }},
	})),
}

var grants = resource[*grant]{
	schema: grantSchema, table: func(st *state) *table[*grant] { return &st.grants },
	create: (*state).createGrant, update: (*state).updateGrant, remove: (*state).deleteGrant,
}

func (r *record) findGrant(target, action string) *grant {
	for _, g := range r.grants {
		if g.target == target && g.action == action {
			return g
		}
	}
	return nil
}

func (r *record) grantedTo(project, action string) bool {
	return r.findGrant(everyProject, action) != nil || r.findGrant(project, action) != nil
}

// sharing is the attribute shared, which is true for those whom a grant names.
type sharing struct{ of *record }

func (s sharing) seenBy(v view) any { return s.of.grantedTo(v.project, accessShared) }

func sharedOf[T row](r T) any { return sharing{r.meta()} }

// shareable finds what a grant is about.
func (st *state) shareable(c caller, kind, id string) (*record, error) {
	find, known := map[string]func(caller, string) (*record, error){
		"network": st.networks.findRecord, "security_group": st.groups.findRecord, "qos_policy": st.qosPolicies.findRecord,
		"subnetpool": st.subnetPools.findRecord, "address_scope": st.scopes.findRecord, "address_group": st.addressGroups.findRecord,
	}[kind]
	if !known {
		return nil, invalidInput("'%s' is not a valid RBAC object type", kind)
	}
	object, err := find(c, id)
	if err != nil {
		return nil, invalidInput("%s %s could not be found", kind, id)
	}
	if !c.is(unranked, object) {
		return nil, invalidInput("Only admins can manipulate policies on objects they do not own")
	}
	return object, nil
}

// dependents returns the projects whose resources use what g opens.
func (st *state) dependents(g *grant) []string {
	id := g.object.id
	switch {
	case g.action == accessExternal:
		return projectsOf(st.routers.filter(func(r *router) bool { return r.gateway != nil && r.gateway.network.id == id }))
	case g.kind == "network":
		return projectsOf(st.ports.where("network_id", id))
	case g.kind == "security_group":
		return projectsOf(st.ports.filter(func(p *port) bool { return p.groups.matches([]string{id}) }))
	case g.kind == "qos_policy":
		return each(st.qosUsers(id), func(u qosUser) string { return u.project })
	case g.kind == "subnetpool":
		return projectsOf(st.subnets.where("subnetpool_id", id))
	case g.kind == "address_scope":
		return projectsOf(st.subnetPools.where("address_scope_id", id))
	default:
		return projectsOf(st.rules.where("remote_address_group_id", id))
	}
}

func projectsOf[T row](rows []T) []string {
	return each(rows, func(r T) string { return r.meta().project })
}

// needed reports whether a project would lose what it uses, if g named only instead.
func (st *state) needed(g *grant, instead string) bool {
	rest := record{grants: without(g.object.grants, g)}
	return instead != everyProject && slices.ContainsFunc(st.dependents(g), func(project string) bool {
		return (g.target == everyProject || g.target == project) &&
			project != "" && project != g.object.project && project != instead && !rest.grantedTo(project, g.action)
	})
}

func grantInUse(g *grant) error {
	return conflict("RbacPolicyInUse", "RBAC policy on object %s cannot be removed because other objects depend on it.", g.object.id)
}

var errDuplicateGrant = conflict("DuplicateRbacPolicy", "An RBAC policy already exists with those values.")

func (st *state) createGrant(c caller, f fields) (g *grant, err error) {
	g = &grant{record: st.newRecord(f), kind: f.text("object_type"), action: f.text("action"), target: f.text("target_tenant")}
	if g.target == everyProject && !c.isAdmin() {
		return nil, forbidden("create_rbac_policy:target_tenant")
	}
	if g.object, err = st.shareable(c, g.kind, f.text("object_id")); err != nil {
		return nil, err
	}
	if g.action != accessShared && (g.action != accessExternal || g.kind != "network") {
		return nil, invalid("InvalidActionForType", "Invalid action '%s' for object type '%s'.", g.action, g.kind)
	}
	if g.object.findGrant(g.target, g.action) != nil {
		return nil, errDuplicateGrant
	}
	st.storeGrant(g)
	return g, nil
}

func (st *state) storeGrant(g *grant) {
	g.object.grants = append(slices.Clip(g.object.grants), g)
	st.grants.insert(g)
}

func (st *state) updateGrant(c caller, g *grant, f fields) (*grant, error) {
	target := g.target
	assign(f, "target_tenant", &target)
	switch {
	case target == everyProject && !c.isAdmin():
		return nil, forbidden("update_rbac_policy:target_tenant")
	case target != g.target && g.object.findGrant(target, g.action) != nil:
		return nil, errDuplicateGrant
	case target != g.target && st.needed(g, target):
		return nil, grantInUse(g)
	}
	g.target = target
	return g, nil
}

func (st *state) deleteGrant(g *grant) error {
	if st.needed(g, "") {
		return grantInUse(g)
	}
	st.dropGrant(g)
	return nil
}

func (st *state) dropGrant(g *grant) {
	g.object.grants = without(g.object.grants, g)
	st.grants.remove(g)
}

// unshares reports whether f takes shared off a resource that another project still uses.
func (st *state) unshares(r *record, f fields) bool {
	g := r.findGrant(everyProject, accessShared)
	return g != nil && f["shared"] == false && st.needed(g, "")
}

// setPublic makes a stored resource's grant to everyone follow a flag, if the flag was sent.
func (st *state) setPublic(r *record, kind, action string, flag any) {
	switch g := r.findGrant(everyProject, action); {
	case flag == true && g == nil:
		st.storeGrant(&grant{record: record{id: newUUID(st.implicit), project: r.project}, object: r, kind: kind, action: action, target: everyProject})
	case flag == false && g != nil:
		st.dropGrant(g)
	}
}
