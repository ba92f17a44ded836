package neutronfake

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// Keystone has one domain, one project and two users.
const (
	adminUser   = "admin"
	memberUser  = "member"
	password    = "neutronfake"
	projectName = "fake"
	region      = "RegionOne"
)

type token struct {
	caller
	issued, expires time.Time
	revoked         bool
}

// CloudsYAML returns a clouds.yaml for a Server at baseURL. With [WithKeystone]
// it has the clouds "fake-admin" and "fake-member": the users admin and member
// of [DefaultProjectID], both with the password "neutronfake". Without, it has
// only "fake-admin", which does not log in.
func (s *Server) CloudsYAML(baseURL string) []byte {
	st := s.lock()
	defer s.mu.Unlock()
	baseURL = strings.TrimSuffix(baseURL, "/")
	yaml := []byte("clouds:\n")
	if !st.keystone {
		return fmt.Appendf(yaml, "  fake-admin:\n    auth_type: none\n    auth:\n      endpoint: %q\n", baseURL)
	}
	for _, user := range []string{adminUser, memberUser} {
		yaml = fmt.Appendf(yaml, `  fake-%[1]s:
    region_name: %[2]s
    auth:
      auth_url: %[3]q
      username: %[1]s
      password: %[4]s
      project_name: %[5]s
      user_domain_name: Default
      project_domain_name: Default
`, user, region, baseURL+"/v3", password, projectName)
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

func (st *state) issueToken(c caller) string {
	id := newUUID(st.noise)
	st.tokens[id] = token{caller: c, issued: st.now, expires: st.now.Add(st.tokenLifetime)}
	return id
}

func (st *state) validToken(id string) (token, bool) {
	t, ok := st.tokens[id]
	return t, ok && !t.revoked && st.now.Before(t.expires)
}

func isKeystonePath(path string) bool { return path == "/v3" || strings.HasPrefix(path, "/v3/") }

var errUnauthorized = genericError(http.StatusUnauthorized)

// authenticate decides who a request acts as.
func (st *state) authenticate(r *request) error {
	t, valid := st.validToken(r.authToken)
	r.caller = t.caller
	switch {
	case !st.keystone && isKeystonePath(r.path):
		return errNoSuchPath
	case !st.keystone:
		if _, known := st.tokens[r.authToken]; !known {
			r.caller = defaultAdmin
		}
	case !valid && r.route.op != OpCreateToken && (r.route.op != OpGetVersions || strings.HasPrefix(r.path, "/v2.0")):
		return errUnauthorized
	}
	return nil
}

func keystoneError(status int, message string) reply {
	return jsonReply(status, object{"error": object{"code": status, "title": http.StatusText(status), "message": message}})
}

func getKeystoneVersion(_ *state, r *request) (reply, error) {
	return jsonReply(http.StatusOK, object{"version": object{
		"id": "v3.14", "status": "stable", "updated": "2020-04-07T00:00:00Z", "links": selfLink(r.base + "/v3/"),
	}}), nil
}

type login struct {
	Auth struct {
		Identity struct {
			Methods  []string
			Password struct {
				User struct{ ID, Name, Password string }
			}
			Token struct{ ID string }
		}
		Scope struct {
			Project *struct{ ID, Name string }
		}
	}
}

func createToken(st *state, r *request) (reply, error) {
	var l login
	if json.Unmarshal(appendJSON(nil, r.body), &l) != nil || len(l.Auth.Identity.Methods) == 0 {
		return keystoneError(http.StatusBadRequest, "Expecting to find auth.identity.methods in the request body."), nil //nolint:nilerr // it is the reply
	}
	identity, project := l.Auth.Identity, l.Auth.Scope.Project
	user := identity.Password.User
	name := user.Name + user.ID // users' ids are their names
	earlier, valid := st.validToken(identity.Token.ID)

	as := caller{project: DefaultProjectID, admin: name == adminUser}
	switch method := identity.Methods[0]; {
	case project != nil && project.ID != DefaultProjectID && project.Name != projectName:
		return reply{}, errUnauthorized
	case method == "token" && valid:
		as = earlier.caller
	case method != "password" || user.Password != password || name != adminUser && name != memberUser:
		return reply{}, errUnauthorized
	}
	return st.showToken(http.StatusCreated, r, st.issueToken(as)), nil
}

func (st *state) showToken(status int, r *request, id string) reply {
	const layout = "2006-01-02T15:04:05.000000Z"
	t, user, roles := st.tokens[id], memberUser, []string{"member", "reader"}
	if t.admin {
		user, roles = adminUser, append(roles, "admin")
	}
	domain := object{"id": "default", "name": "Default"}
	service := func(kind, name, url string) object {
		return object{"id": name, "type": kind, "name": name, "endpoints": each([]string{"public", "internal"}, func(via string) object {
			return object{"id": name + "-" + via, "interface": via, "region": region, "region_id": region, "url": url}
		})}
	}
	answer := jsonReply(status, object{"token": object{
		"methods":    []string{"password"},
		"issued_at":  t.issued.UTC().Format(layout),
		"expires_at": t.expires.UTC().Format(layout),
		"user":       object{"id": user, "name": user, "domain": domain},
		"project":    object{"id": t.project, "name": projectName, "domain": domain},
		"roles":      each(roles, func(role string) object { return object{"id": role, "name": role} }),
		"catalog":    []object{service("network", "neutron", r.base), service("identity", "keystone", r.base+"/v3")},
	}})
	answer.setHeader("X-Subject-Token", id)
	return answer
}

func getToken(st *state, r *request) (reply, error) {
	if _, valid := st.validToken(r.subjectToken); !valid {
		return keystoneError(http.StatusNotFound, "Could not find token."), nil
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
