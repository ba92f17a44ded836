package neutronfake

import "slices"

// A Role is a Keystone role that Neutron's default policy knows.
type Role string

// Admin implies manager, which implies member, which implies reader. Before
// [Release26], policy tells only admin from the rest, who all act as members.
const (
	RoleAdmin   Role = "admin"
	RoleManager Role = "manager"
	RoleMember  Role = "member"
	RoleReader  Role = "reader"
	RoleService Role = "service"
)

// WithLostRoles takes roles from every user, tokens already issued included,
// until it is given again without them. Neutron does not refuse a listing that
// policy forbids: it answers 200 with an empty list. [Server.DirectClient] is spared.
func WithLostRoles(roles ...Role) Option {
	roles = slices.Clone(roles)
	return func(s *settings) { s.lostRoles = roles }
}

// A rank is the highest of the roles that imply each other.
type rank int

const (
	unranked rank = iota
	reader
	member
	manager
	admin
)

var ranks = map[Role]rank{RoleReader: reader, RoleMember: member, RoleManager: manager, RoleAdmin: admin}

// A caller is who a request acts as, and on which kind of server.
type caller struct {
	project  string
	rank     rank
	service  bool
	features flags
}

// operator may do anything.
func (st *state) operator() caller {
	return caller{project: DefaultProjectID, rank: admin, service: true, features: st.features()}
}

// callerWith returns what the release's policy makes of a user's roles.
func (st *state) callerWith(project string, roles []Role) caller {
	c := caller{project: project, features: st.features()}
	for _, role := range roles {
		switch {
		case slices.Contains(st.lostRoles, role):
		case st.offers(since26):
			c.rank, c.service = max(c.rank, ranks[role]), c.service || role == RoleService
		case role == RoleAdmin:
			c.rank, c.service = admin, true
		default:
			c.rank = max(c.rank, member)
		}
	}
	return c
}

func (c caller) isAdmin() bool { return c.rank == admin }

// is reports whether c has a rank in the project that owns r.
func (c caller) is(needed rank, r *record) bool {
	return c.isAdmin() || c.rank >= needed && r.project == c.project
}

// mayRead and maySet judge an attribute by its flags.
func (c caller) mayRead(f flags) bool {
	return f&adminRead == 0 || c.isAdmin() || c.service && f&orService != 0
}

func (c caller) maySet(f flags) bool {
	if f&serviceWrite != 0 {
		return c.service
	}
	return f&adminWrite == 0 || c.isAdmin() || c.service && f&orService != 0 || c.rank == manager && f&orManager != 0
}

// shows reports whether policy lets c read r.
func (s *schema[T]) shows(c caller, r T) bool {
	switch {
	case c.isAdmin() || s.adminOnly:
		return c.isAdmin()
	case s.alsoReads != nil && s.alsoReads(c, r):
		return true
	default:
		return c.is(reader, r.meta()) || r.meta().grantedTo(c.project, accessShared)
	}
}

// inScope reports whether the database finds r for c. It heeds the project and
// not the rank, and is all that guards a row which a request only refers to.
func (s *schema[T]) inScope(c caller, r T) bool {
	c.rank = max(c.rank, reader)
	return c.service || s.adminOnly || s.shows(c, r)
}

// authorizeChange refuses an update, a delete or an action. A caller who may
// not read the row is not told that it exists.
func (s *schema[T]) authorizeChange(c caller, r T, verb string) error {
	switch {
	case c.is(max(s.writer, member), r.meta()) || s.alsoWrites != nil && s.alsoWrites(c, r, verb):
		return nil
	case s.shows(c, r):
		return forbidden(verb + "_" + s.one)
	default:
		return errNoSuchPath
	}
}

func (s *schema[T]) authorizeCreate(c caller, f fields) error {
	if !c.is(max(s.writer, member), &record{project: f.text("project_id")}) && (!s.serviceCreates || !c.service) {
		return forbidden("create_" + s.one)
	}
	return s.authorizeAttributes(c, f, "create")
}

func (s *schema[T]) authorizeAttributes(c caller, f fields, verb string) error {
	for _, a := range s.offered(c) {
		// Policy lets anyone ask for the default, which for a flag is false.
		if value, sent := f[a.name]; sent && !c.maySet(a.flags) && (verb != "create" || value != any(false)) {
			return forbidden(verb + "_" + s.one + ":" + a.name)
		}
	}
	return nil
}
