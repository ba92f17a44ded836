package neutronfake

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

const region = "RegionOne"

type token struct {
	project         string
	user            string // if set, its roles are those that the directory holds now
	roles           []Role
	issued, expires time.Time
	revoked         bool
}

var stockAdmin = token{project: DefaultProjectID, roles: []Role{RoleAdmin, RoleMember}}

// CloudsYAML returns a clouds.yaml for a Server at baseURL. With [WithKeystone]
// it has the clouds "fake-admin" and "fake-member", and likewise for manager,
// reader and service: users of [DefaultProjectID] who are named after their
// role, all with the password "neutronfake". Without, it has only "fake-admin",
// which does not log in.
func (s *Server) CloudsYAML(baseURL string) []byte {
	st := s.lock()
	defer s.mu.Unlock()
	baseURL = strings.TrimSuffix(baseURL, "/")
	yaml := []byte("clouds:\n")
	if !st.keystone {
		return fmt.Appendf(yaml, "  fake-admin:\n    auth_type: none\n    auth:\n      endpoint: %q\n", baseURL)
	}
	for _, user := range []Role{RoleAdmin, RoleMember, RoleManager, RoleReader, RoleService} {
		yaml = fmt.Appendf(yaml, `  fake-%[1]s:
    region_name: %[2]s
    auth:
      auth_url: %[3]q
      username: %[1]s
      password: %[4]s
      project_name: %[5]s
      user_domain_name: Default
      project_domain_name: Default
`, user, region, baseURL+"/v3", stockPassword, stockProject)
	}
	return yaml
}

// RevokeTokens makes every token issued so far invalid. It matters only with [WithKeystone].
func (s *Server) RevokeTokens() {
	st := s.lock()
	defer s.mu.Unlock()
	for id, t := range st.tokens {
		t.revoked = true
		st.tokens[id] = t
	}
}

// An ApplicationCredential logs in to Keystone with the method of that name.
type ApplicationCredential struct{ ID, Secret string }

// AddApplicationCredential adds a credential with the given roles in a project.
func (s *Server) AddApplicationCredential(projectID string, roles ...Role) ApplicationCredential {
	st := s.lock()
	defer s.mu.Unlock()
	credential := ApplicationCredential{ID: newUUID(st.noise), Secret: newUUID(st.noise)}
	if st.credentials == nil {
		st.credentials = map[ApplicationCredential]token{}
	}
	st.credentials[credential] = token{project: projectID, roles: slices.Clone(roles)}
	return credential
}

func (st *state) issueToken(t token) string {
	id := newUUID(st.noise)
	t.issued, t.expires = st.now, st.now.Add(st.tokenLifetime)
	st.tokens[id] = t
	return id
}

func (st *state) validToken(id string) (token, bool) {
	t, ok := st.tokens[id]
	if t.user != "" {
		t.roles = st.directory().roles(t.project, t.user)
		ok = len(t.roles) > 0
	}
	return t, ok && !t.revoked && st.now.Before(t.expires)
}

func isKeystonePath(path string) bool { return path == "/v3" || strings.HasPrefix(path, "/v3/") }

var errUnauthorized = genericError(http.StatusUnauthorized)

// authenticate decides who a request acts as.
func (st *state) authenticate(r *request) error {
	t, valid := st.validToken(r.authToken)
	if _, known := st.tokens[r.authToken]; !known && !st.keystone {
		t = stockAdmin
	}
	r.caller = st.callerWith(t.project, t.roles)
	switch {
	case !st.keystone && isKeystonePath(r.path):
		return errNoSuchPath
	case !st.keystone:
	case !valid && r.route.op != OpCreateToken && (r.route.op != OpGetVersions || strings.HasPrefix(r.path, "/v2.0")):
		return errUnauthorized
	}
	return nil
}

func keystoneError(status int, message string) reply {
	return jsonReply(status, object{"error": object{"code": status, "title": http.StatusText(status), "message": message}})
}

func keystoneVersion(r *request) object {
	return object{"id": "v3.14", "status": "stable", "updated": "2020-04-07T00:00:00Z", "links": selfLink(r.root + "/v3/")}
}

func getKeystoneVersion(_ *state, r *request) (reply, error) {
	return jsonReply(http.StatusOK, object{"version": keystoneVersion(r)}), nil
}

type login struct {
	Auth struct {
		Identity struct {
			Methods  []string
			Password struct {
				User struct{ ID, Name, Password string }
			}
			Token      struct{ ID string }
			Credential struct{ ID, Secret string } `json:"application_credential"`
		}
		Scope struct {
			Project *struct{ ID, Name string }
		}
	}
}

func createToken(st *state, r *request) (reply, error) {
	var l login
	if json.Unmarshal(appendJSON(nil, r.body), &l) != nil || len(l.Auth.Identity.Methods) == 0 {
		return reply{}, badRequest("Expecting to find auth.identity.methods in the request body.")
	}
	d, identity := st.directory(), l.Auth.Identity
	t, valid := st.validToken(identity.Token.ID)
	switch method := identity.Methods[0]; method {
	case "token":
	case "password":
		user := identity.Password.User
		t = token{project: DefaultProjectID, user: d.lookUp("user", user.ID, user.Name)}
		valid = d.entries["user"][t.user]["password"] == user.Password
		if home, ok := d.entries["user"][t.user]["default_project_id"].(string); ok {
			t.project = home
		}
	case "application_credential":
		t, valid = st.credentials[ApplicationCredential(identity.Credential)]
		valid = valid && l.Auth.Scope.Project == nil // it has its own scope
	default:
		return reply{}, notImplemented("logging in with " + method)
	}
	if project := l.Auth.Scope.Project; project != nil {
		earlier := t.project
		t.project = d.lookUp("project", project.ID, project.Name)
		valid = valid && (t.user != "" || t.project == earlier)
	}
	if !valid || t.user != "" && len(d.roles(t.project, t.user)) == 0 {
		return reply{}, errUnauthorized
	}
	return st.showToken(http.StatusCreated, r, st.issueToken(t)), nil
}

// withImplied returns roles and those that they imply, sorted.
func withImplied(roles []Role) []Role {
	all := slices.Clone(roles)
	for implied, rank := range ranks {
		if slices.ContainsFunc(roles, func(role Role) bool { return ranks[role] > rank }) {
			all = append(all, implied)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (st *state) showToken(status int, r *request, id string) reply {
	const layout = "2006-01-02T15:04:05.000000Z"
	t, _ := st.validToken(id)
	d := st.directory()
	user := cmp.Or(t.user, string(first(t.roles)))
	domain := object{"id": "default", "name": "Default"}
	service := func(kind, name, url string) object {
		return object{"id": name, "type": kind, "name": name, "endpoints": each([]string{"public", "internal", "admin"}, func(via string) object {
			return object{"id": name + "-" + via, "interface": via, "region": region, "region_id": region, "url": url}
		})}
	}
	catalog := []object{service("network", "neutron", r.root+networkPath), service("identity", "keystone", r.root+"/v3")}
	for _, s := range st.services {
		catalog = append(catalog, service(s.kind, s.kind, r.root+"/"+s.kind+s.endpoint))
	}
	answer := jsonReply(status, object{"token": object{
		"methods":    []string{"password"},
		"issued_at":  t.issued.UTC().Format(layout),
		"expires_at": t.expires.UTC().Format(layout),
		"user":       object{"id": user, "name": d.entries["user"][user]["name"], "domain": domain},
		"project":    object{"id": t.project, "name": cmp.Or(d.entries["project"][t.project]["name"], any(t.project)), "domain": domain},
		"roles":      each(withImplied(t.roles), func(role Role) object { return object{"id": d.lookUp("role", "", string(role)), "name": role} }),
		"catalog":    catalog,
	}})
	answer.setHeader("X-Subject-Token", id)
	return answer
}

func getToken(st *state, r *request) (reply, error) {
	if _, valid := st.validToken(r.subjectToken); !valid {
		return reply{}, notFound("", "Could not find token.")
	}
	return st.showToken(http.StatusOK, r, r.subjectToken), nil
}

func deleteToken(st *state, r *request) (reply, error) {
	t, valid := st.validToken(r.subjectToken)
	if !valid {
		return getToken(st, r)
	}
	t.revoked = true
	st.tokens[r.subjectToken] = t
	return noContent, nil
}
