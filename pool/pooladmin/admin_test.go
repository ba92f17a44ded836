package pooladmin_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooladmin"
)

type fixture struct {
	fake    *neutronfake.Server
	spec    pool.Spec
	manager *pool.Manager
	handler http.Handler
	client  *pooladmin.Client
}

// socketPath is short, because a test's name could take t.TempDir past a socket's limit.
func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "admin") //nolint:usetesting // see above
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "admin.sock")
}

// background runs work until the test ends.
func background(t *testing.T, work func(context.Context) error) {
	done := make(chan error, 1)
	go func() { done <- work(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
}

func serve(t *testing.T, socket string, handler http.Handler) {
	background(t, func(ctx context.Context) error { return pooladmin.Serve(ctx, socket, handler) })
	require.Eventually(t, func() bool {
		conn, err := net.Dial("unix", socket)
		return err == nil && conn.Close() == nil
	}, 10*time.Second, time.Millisecond)
}

func newStandby(t *testing.T) *fixture {
	f := &fixture{fake: neutronfake.Start(t)}
	f.spec = pool.Spec{
		NetworkID:        f.fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}}).ID,
		SecurityGroupIDs: []string{f.fake.AddSecurityGroup(neutronfake.SecurityGroupOpts{}).ID},
	}
	var err error
	f.manager, err = neutron.New(f.fake.Client(), pool.Config{ID: "test", Batch: 10, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	f.handler = pooladmin.NewHandler(f.manager, pooladmin.Options{Spec: f.spec})
	socket := socketPath(t)
	serve(t, socket, f.handler)
	f.client = pooladmin.NewClient(socket)
	return f
}

func newLeader(t *testing.T) *fixture {
	f := newStandby(t)
	background(t, f.manager.Start)
	<-f.manager.Ready()
	return f
}

func (f *fixture) send(method, target, body string) (int, string) {
	reply := httptest.NewRecorder()
	f.handler.ServeHTTP(reply, httptest.NewRequest(method, target, strings.NewReader(body)))
	return reply.Code, reply.Body.String()
}

func (f *fixture) portsByHost() map[string]int {
	counts := map[string]int{}
	for _, port := range f.fake.Ports() {
		counts[port.Host]++
	}
	return counts
}

func TestPopulateEnsuresAndFreeSparesLeases(t *testing.T) {
	f, ctx := newLeader(t), t.Context()
	for range 2 {
		require.NoError(t, f.client.Populate(ctx, pooladmin.Population{Hosts: []string{"a&b", "c"}, Count: 3}))
	}
	require.Equal(t, map[string]int{"a&b": 3, "c": 3}, f.portsByHost())
	f.spec.Host = "a&b"
	lease, err := f.manager.Acquire(ctx, pool.Request{Owner: "web", Spec: f.spec})
	require.NoError(t, err)

	status, err := f.client.Status(ctx, pooladmin.Selector{Host: "a&b"})
	require.NoError(t, err)
	require.Len(t, status.Pools, 1)
	require.Len(t, status.Leases, 1)
	assert.Equal(t, pooladmin.Counts{Idle: 2, Leased: 1}, status.Pools[0].Ports)
	assert.Equal(t, lease.Port.ID, status.Leases[0].PortID)

	require.NoError(t, f.client.Free(ctx, pooladmin.Selector{Host: "a&b"}))
	assert.Equal(t, map[string]int{"a&b": 1, "c": 3}, f.portsByHost())
}

func TestAPopulationCanReplaceTheDefaults(t *testing.T) {
	f := newLeader(t)
	network := f.fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.1.0.0/24"}})
	groups := []string{f.fake.AddSecurityGroup(neutronfake.SecurityGroupOpts{}).ID}

	require.NoError(t, f.client.Populate(t.Context(), pooladmin.Population{
		Hosts: []string{"a"}, Count: 1, SubnetIDs: []string{network.Subnets[0].ID}, SecurityGroupIDs: groups,
	}))

	ports := f.fake.NetworkPorts(network.ID)
	require.Len(t, ports, 1)
	assert.Equal(t, groups, ports[0].SecurityGroupIDs)
}

func TestAFailingHostIsNamedAndDoesNotStopTheOthers(t *testing.T) {
	f := newLeader(t)
	f.fake.AddHost("good")
	err := f.client.Populate(t.Context(), pooladmin.Population{Hosts: []string{"typo", "good"}, Count: 2})
	assert.ErrorIs(t, err, pool.ErrBinding)
	assert.ErrorContains(t, err, "typo: ")
	assert.Equal(t, 2, f.portsByHost()["good"])
}

func TestADryRunReportsWhatAReconcileThenDoes(t *testing.T) {
	f, ctx := newLeader(t), t.Context()
	require.NoError(t, f.client.Populate(ctx, pooladmin.Population{Hosts: []string{"a"}, Count: 2}))
	lost := f.fake.Ports()[0].ID
	require.NoError(t, f.fake.DeletePort(lost))

	for i, reconcile := range []func(context.Context) (pooladmin.Report, error){f.client.DryRunReconcile, f.client.Reconcile} {
		report, err := reconcile(ctx)
		require.NoError(t, err)
		require.Len(t, report.Findings, 1)
		assert.Equal(t, pool.ActionForget, report.Findings[0].Action)
		assert.Equal(t, lost, report.Findings[0].PortID)
		assert.Equal(t, 2-i, f.manager.Stats().Ports.Idle)
	}
}

func TestAStandbyShowsItsStateAndRefusesChangesAtOnce(t *testing.T) {
	f := newStandby(t)
	assert.ErrorIs(t, f.client.Populate(t.Context(), pooladmin.Population{Hosts: []string{"a"}, Count: 1}), pool.ErrNotReady)
	assert.ErrorIs(t, f.client.Free(t.Context(), pooladmin.Selector{All: true}), pool.ErrNotReady)
	_, body := f.send(http.MethodGet, "/v1/status", "")
	assert.JSONEq(t, `{"phase": "new", "pools": [], "concurrency": {"limit": 8, "under_way": 0, "queued": 0, "breaker_open": false},
		"leases": [], "waiters": []}`, body)
}

func TestKuryrsRequestsAreAnswered(t *testing.T) {
	f := newLeader(t)
	succeed := func(method, route, body string) string {
		t.Helper()
		code, reply := f.send(method, "http://localhost/"+route, body) // Kuryr's tool sends a whole URL
		require.Equal(t, http.StatusOK, code, reply)
		return reply
	}
	succeed(http.MethodPost, "populatePool", `{"trunks": ["a"]}`)
	only := f.fake.Ports()[0].ID
	succeed(http.MethodPost, "populatePool", `{"trunks": ["b", "c"], "num_ports": 2}`)
	key := `["a","` + neutronfake.DefaultProjectID + `",["` + f.spec.SecurityGroupIDs[0] + `"]]`

	assert.Contains(t, succeed(http.MethodGet, "listPools", `{}`), key+" has 1 ports\n")
	assert.Equal(t, "Pool "+key+" ports are:\n"+only+"\n", succeed(http.MethodGet, "showPool", `{"pool_key": `+key+`}`))
	code, _ := f.send(http.MethodGet, "/showPool", `{"pool_key": ["a", "other", null]}`)
	assert.Equal(t, http.StatusNotFound, code)

	succeed(http.MethodPost, "freePool", `{"trunks": ["b"]}`)
	assert.Equal(t, map[string]int{"a": 1, "c": 2}, f.portsByHost())
	succeed(http.MethodPost, "freePool", `{"trunks": null}`)
	assert.Empty(t, f.portsByHost())
}

func TestBadRequestsNameTheCauseAndChangeNothing(t *testing.T) {
	f := newLeader(t)
	require.NoError(t, f.client.Populate(t.Context(), pooladmin.Population{Hosts: []string{"a"}, Count: 1}))
	for _, test := range []struct{ route, body, cause string }{
		{"POST /v1/free", `{}`, "set a field"},
		{"POST /v1/free", `{"all": true, "hots": "b"}`, "hots"},
		{"POST /v1/free", `{"all": true} {"host": "b"}`, "goes on"},
		{"POST /v1/populate", `{"hosts": ["a"], "count": 10001}`, "not 10001"},
		{"POST /v1/populate", `{"hosts": [""], "count": 1}`, "host is empty"},
		{"POST /v1/populate", `{"hosts": ["` + strings.Repeat("a", 1<<20), "too large"},
		{"POST /v1/reconcile", `{"dry_rnu": true}`, "dry_rnu"},
		{"POST /populatePool", `{"num_ports": 2}`, "hosts"},
		{"GET /v1/status?hots=a", ``, "hots"},
		{"POST /freePool", `{"trunks": []}`, "trunks is empty"},
		{"POST /freePool", ``, "JSON object"},
		{"POST /freePool", `{"trunks": [""]}`, "set a field"},
		{"POST /freePool", `{"trunks": "a"}`, "trunks"},
		{"GET /showPool", `{"pool_key": ["a"]}`, "pool_key must be"},
		{"GET /showPool", `{}`, "pool_key must be"},
	} {
		method, target, _ := strings.Cut(test.route, " ")
		code, reply := f.send(method, target, test.body)
		assert.Equal(t, http.StatusBadRequest, code, test.cause)
		assert.Contains(t, reply, test.cause)
	}
	assert.Equal(t, map[string]int{"a": 1}, f.portsByHost())
}

func TestAnUnknownRouteIsAnsweredInJSON(t *testing.T) {
	code, reply := newStandby(t).send(http.MethodGet, "/v1/free", "")
	assert.Equal(t, http.StatusNotFound, code)
	assert.JSONEq(t, `{"error": "route GET /v1/free: not found", "kind": "not-found"}`, reply)
}

func TestServeReplacesOnlyADeadSocket(t *testing.T) {
	socket := socketPath(t)
	require.NoError(t, os.WriteFile(socket, []byte("notes"), 0o600))
	require.Error(t, pooladmin.Serve(t.Context(), socket, nil))
	require.NoError(t, os.Remove(socket), "the file is still there")

	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	require.NoError(t, err)
	dead.SetUnlinkOnClose(false)
	require.NoError(t, dead.Close())
	serve(t, socket, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"phase": "running"}`) }))

	assert.ErrorContains(t, pooladmin.Serve(t.Context(), socket, nil), "in use")
	status, err := pooladmin.NewClient(socket).Status(t.Context(), pooladmin.Selector{})
	require.NoError(t, err)
	assert.Equal(t, pool.PhaseRunning, status.Phase)
	info, err := os.Stat(socket)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode().Perm())
}
