package cloud_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/require"
)

// mockCloud is a Keystone that accepts any login and records it, and a Neutron
// that accepts only the newest token and says which endpoint was called.
type mockCloud struct {
	*httptest.Server
	connections atomic.Int32
	// Hooks that run before a reply. Set them while no call is in flight.
	onLogin, onCall func()

	mu     sync.Mutex
	logins []string // the "auth" object of each
	token  string
}

func newMockCloud(t *testing.T) *mockCloud {
	m := &mockCloud{onLogin: func() {}, onCall: func() {}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v3/auth/tokens", m.login)
	mux.HandleFunc("POST /{prefix}/v3/auth/tokens", m.login)
	mux.HandleFunc("GET /{endpoint}/v2.0/ports", m.listPorts)
	m.Server = httptest.NewUnstartedServer(mux)
	m.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			m.connections.Add(1)
		}
	}
	t.Cleanup(m.Close)
	return m
}

func startMockCloud(t *testing.T) *mockCloud {
	m := newMockCloud(t)
	m.Start()
	return m
}

func (m *mockCloud) login(w http.ResponseWriter, r *http.Request) {
	m.onLogin()
	var request struct{ Auth json.RawMessage }
	if json.NewDecoder(r.Body).Decode(&request) != nil || strings.Contains(string(request.Auth), "wrong") {
		http.Error(w, `{"error": {"code": 401, "title": "Unauthorized"}}`, http.StatusUnauthorized)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.logins = append(m.logins, string(request.Auth))
	m.token = fmt.Sprint("token-", len(m.logins))
	w.Header().Set("X-Subject-Token", m.token)
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, `{"token": {"catalog": [{"type": "network", "endpoints": [
		{"interface": "public", "region": "north", "url": "%[1]s/north-public"},
		{"interface": "internal", "region": "north", "url": "%[1]s/north-internal/v2.0"},
		{"interface": "public", "region": "south", "url": "%[1]s/south-public/"}]},
		{"type": "network", "name": "edge", "endpoints": [{"interface": "public", "url": "%[1]s/edge"}]},
		{"type": "sdn", "endpoints": [{"interface": "public", "url": "%[1]s/sdn"}]}]}}`, m.URL)
}

func (m *mockCloud) listPorts(w http.ResponseWriter, r *http.Request) {
	m.onCall()
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.Header.Get("X-Auth-Token") != m.token {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	fmt.Fprintf(w, `{"endpoint": %q}`, r.PathValue("endpoint"))
}

func (m *mockCloud) acceptOnly(token string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.token = token
}

func (m *mockCloud) seenLogins() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.logins
}

// install puts files where users keep them, with the mock's address for URL.
func (m *mockCloud) install(t *testing.T, files map[string]string) {
	dir := filepath.Join(os.Getenv("HOME"), ".config", "openstack")
	require.NoError(t, os.MkdirAll(dir, 0o700))
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(m.expand(text)), 0o600))
	}
}

func (m *mockCloud) expand(text string) string { return strings.ReplaceAll(text, "$URL", m.URL) }

func (m *mockCloud) setenv(t *testing.T, variables string) {
	for variable := range strings.SplitSeq(m.expand(variables), " ") {
		if name, value, ok := strings.Cut(variable, "="); ok {
			t.Setenv(name, value)
		}
	}
}

// isolate hides the developer's own clouds from a test.
func isolate(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("XDG_CONFIG_DIRS", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	t.Chdir(t.TempDir())
}

func callNeutron(t *testing.T, client *gophercloud.ServiceClient) (endpoint string, err error) {
	var reply struct{ Endpoint string }
	_, err = client.Get(t.Context(), client.ServiceURL("ports"), &reply, nil) //nolint:bodyclose // gophercloud closes it.
	return reply.Endpoint, err
}
