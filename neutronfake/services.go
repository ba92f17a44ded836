package neutronfake

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
)

// A service is a test's own handler for another part of OpenStack.
type service struct {
	kind, endpoint string
	handler        http.Handler
}

// WithService serves handler under /KIND, and lists it in Keystone's catalog with that
// type, such as "compute", at /KIND followed by endpoint, such as "/v2.1". The handler
// gets paths without /KIND. With [WithKeystone], a request without a valid token gets a
// 401 first. Such requests meet no fault or latency, and are not counted.
func WithService(kind, endpoint string, handler http.Handler) Option {
	return func(s *settings) {
		s.services = append(slices.Clip(s.services), service{kind, endpoint, http.StripPrefix("/"+kind, handler)})
	}
}

func (s *Server) serveOther(r *http.Request) (_ reply, found bool) {
	st := s.lock()
	i := slices.IndexFunc(st.services, func(other service) bool { return strings.HasPrefix(r.URL.Path+"/", "/"+other.kind+"/") })
	if i < 0 {
		s.mu.Unlock()
		return reply{}, false
	}
	_, valid := st.validToken(r.Header.Get("X-Auth-Token"))
	handler, refused := st.services[i].handler, st.keystone && !valid
	s.mu.Unlock()
	if refused {
		return errorReply(asRefusal(errUnauthorized)), true
	}
	answer := httptest.NewRecorder()
	handler.ServeHTTP(answer, r)
	return reply{status: answer.Code, header: answer.Header(), body: answer.Body.Bytes()}, true
}

// AttachToServer writes what Nova does when a server on a host gets a port, and plugs
// it. With another host it plays a migration. It fails if the port is gone, belongs to
// another device, or cannot be bound.
func (s *Server) AttachToServer(portID, serverID, host string) error {
	err := s.withPort(portID, func(st *state, p *port) error {
		if p.deviceID != "" && p.deviceID != serverID {
			return fmt.Errorf("neutronfake: port %s is in use by %s", p.id, p.deviceID)
		}
		_, err := st.updatePort(st.operator(), p, fields{"device_id": serverID, "device_owner": "compute:nova", attrHost: host})
		return err
	})
	if err != nil {
		return err
	}
	return s.Plug(portID)
}

// DetachFromServer writes what Nova does when a server lets go of a port that Nova did not make. It fails if the port is gone.
func (s *Server) DetachFromServer(portID string) error {
	return s.withPort(portID, func(st *state, p *port) error {
		_, err := st.updatePort(st.operator(), p, fields{"device_id": "", "device_owner": "", attrHost: ""})
		return err
	})
}
