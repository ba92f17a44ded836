package neutronfake

import (
	"strings"
)

const defaultGroupName = "default"

type securityGroup struct {
	record
	stateful bool
	rules    ruleList
	ports    int // that use it
}

var groupSchema = &schema[*securityGroup]{
	title: "SecurityGroup", one: "security_group", missingMsg: "Security group %s does not exist",
	attributes: withStandard([]attribute[*securityGroup]{
		{"name", writable | searchable, groupName, nameOf[*securityGroup]},
		{"description", writable | filterable, text, descriptionOf[*securityGroup]},
		{"stateful", writable, boolean, func(g *securityGroup) any { return g.stateful }},
		{"shared", filterable, boolean, sharedOf[*securityGroup]},
		{"security_group_rules", 0, nil, func(g *securityGroup) any { return g.rules }},
	}),
}

var groups = resource[*securityGroup]{
	schema: groupSchema, table: func(st *state) *table[*securityGroup] { return &st.groups },
	create: (*state).createGroup, update: (*state).updateGroup, remove: (*state).deleteGroup,
	beforeList: (*state).ensureListedDefault, mayDelete: mayDeleteGroup,
}

func groupName(value any) (any, error) {
	if name, _ := value.(string); strings.EqualFold(name, defaultGroupName) {
		return nil, conflict("SecurityGroupDefaultAlreadyExists", "Default security group already exists.")
	}
	return text(value)
}

func (l groupList) use(ports int) {
	for _, g := range l {
		g.ports += ports
	}
}

// defaultGroup returns a project's default group, which Neutron makes on first need.
func (st *state) defaultGroup(project string) *securityGroup {
	g := st.defaultGroups[project]
	if g == nil {
		g = st.newGroup(fields{"project_id": project, "name": defaultGroupName, "description": "Default security group"})
		st.addStockRules(g, "ingress", g)
		st.defaultGroups[project] = g
	}
	return g
}

func (st *state) ensureListedDefault(r *request) {
	project := r.project
	for _, key := range []string{"project_id", "tenant_id"} {
		if named := r.query.Get(key); named != "" && r.isAdmin() {
			project = named
		}
	}
	st.defaultGroup(project)
}

func (st *state) createGroup(_ caller, f fields) (*securityGroup, error) {
	st.defaultGroup(f.text("project_id"))
	const egressRules = 2
	if err := st.checkQuota(f.text("project_id"), "security_group_rule", egressRules); err != nil {
		return nil, err
	}
	return st.newGroup(f), nil
}

func (st *state) newGroup(f fields) *securityGroup {
	g := &securityGroup{record: st.newRecord(f), stateful: true}
	assign(f, "stateful", &g.stateful)
	st.groups.insert(g)
	st.addStockRules(g, "egress", nil)
	return g
}

func (st *state) addStockRules(g *securityGroup, direction string, remote *securityGroup) {
	for _, ethertype := range []string{ipv4, ipv6} {
		st.storeRule(&rule{
			record: st.newRecord(fields{"project_id": g.project}), group: g, stock: true,
			match: match{direction: direction, ethertype: ethertype, remote: remote, low: anyPort, high: anyPort},
		})
	}
}

func groupInUse(g *securityGroup) error {
	return conflict("SecurityGroupInUse", "Security Group %s in use.", g.id)
}

func (st *state) updateGroup(_ caller, g *securityGroup, f fields) (*securityGroup, error) {
	if st.defaultGroups[g.project] == g && f.has("name") {
		return nil, conflict("SecurityGroupCannotUpdateDefault", "Updating default security group not allowed.")
	}
	if f.has("stateful") && f["stateful"] != g.stateful && g.ports > 0 {
		return nil, groupInUse(g)
	}
	g.setText(f)
	assign(f, "stateful", &g.stateful)
	st.touch(&g.record)
	return g, nil
}

func (st *state) deleteGroup(g *securityGroup) error {
	if g.ports > 0 {
		return groupInUse(g)
	}
	for _, r := range append(st.rules.where("remote_group_id", g.id), g.rules...) {
		if !r.deleted {
			_ = st.deleteRule(r) // it cannot fail
		}
	}
	if st.defaultGroups[g.project] == g {
		delete(st.defaultGroups, g.project)
	}
	st.groups.remove(g)
	return nil
}

// mayDeleteGroup keeps a member from deleting the default group.
func mayDeleteGroup(c caller, g *securityGroup) error {
	if !c.isAdmin() && g.name == defaultGroupName && g.ports == 0 {
		return conflict("SecurityGroupCannotRemoveDefault", "Insufficient rights for removing default security group.")
	}
	return nil
}
