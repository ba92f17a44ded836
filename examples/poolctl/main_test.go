package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooladmin"
)

const vm1, vm2 = "172.16.0.11", "172.16.0.12"

type fixture struct {
	t       *testing.T
	fake    *neutronfake.Server
	spec    pool.Spec
	manager *pool.Manager
}

// start runs a pool of subports for two VMs, and points poolctl at it.
func start(t *testing.T) fixture {
	f := fixture{t: t, fake: neutronfake.Start(t)}
	f.fake.AddVM(neutronfake.VMOpts{IP: vm1})
	f.fake.AddVM(neutronfake.VMOpts{IP: vm2})
	f.spec.NetworkID = f.fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}}).ID
	for range 2 {
		f.spec.SecurityGroupIDs = append(f.spec.SecurityGroupIDs, f.fake.AddSecurityGroup(neutronfake.SecurityGroupOpts{}).ID)
	}
	var err error
	f.manager, err = nested.New(f.fake.Client(), pool.Config{ID: "test", Batch: 1, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	stopped := make(chan error, 1)
	go func() { stopped <- f.manager.Start(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-stopped) })
	<-f.manager.Ready()

	dir, err := os.MkdirTemp("", "poolctl") //nolint:usetesting // t.TempDir can be too long for a socket
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	t.Setenv("PORTPOOL_SOCKET", filepath.Join(dir, "admin.sock"))
	listener, err := net.Listen("unix", os.Getenv("PORTPOOL_SOCKET"))
	require.NoError(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: pooladmin.NewHandler(f.manager, pooladmin.Options{Spec: f.spec})}}
	server.Start()
	t.Cleanup(server.Close)
	return f
}

func (f fixture) expect(status int, args ...string) (stdout, stderr string) {
	f.t.Helper()
	var out, errOut strings.Builder
	require.Equal(f.t, status, run(f.t.Context(), args, &out, &errOut), "%s: %s", args, &errOut)
	return out.String(), errOut.String()
}

func (f fixture) succeed(args ...string) string {
	f.t.Helper()
	stdout, _ := f.expect(0, args...)
	return stdout
}

func (f fixture) request(owner, host string) pool.Request {
	f.spec.Host = host
	return pool.Request{Owner: owner, Spec: f.spec}
}

func (f fixture) podPorts() []neutronfake.Port { return f.fake.NetworkPorts(f.spec.NetworkID) }

func TestKuryrsCommandLinesWork(t *testing.T) {
	f := start(t)
	f.succeed("create", "--trunks", vm1, vm2, "--num-ports", "3", "-t", "60")
	require.Len(t, f.podPorts(), 6)
	assert.Regexp(t, vm2+` +nested +\S+ +\S+ +\S+ +3 +0 `, f.succeed("list"))

	f.succeed("free", "--trunks", vm2)
	require.Len(t, f.podPorts(), 3)
	groups := f.spec.SecurityGroupIDs
	shown := f.succeed("show", "--trunk", vm1, "-p", neutronfake.DefaultProjectID, "--sg", groups[1], groups[0])
	for _, port := range f.podPorts() {
		assert.Contains(t, shown, port.ID)
	}

	f.succeed("free")
	assert.Empty(t, f.podPorts())
}

func TestJSONHasWholeIDsAndIsAListEvenWhenEmpty(t *testing.T) {
	f := start(t)
	assert.JSONEq(t, `[]`, f.succeed("list", "--json"))

	var pools []pooladmin.Pool
	require.NoError(t, json.Unmarshal([]byte(f.succeed("create", "--host", vm1, "--json")), &pools))
	require.Len(t, pools, 1)
	assert.Equal(t, []string{f.podPorts()[0].ID}, pools[0].IdlePortIDs)
}

func TestWhyShowsALeaseOrTheCauseOfAWait(t *testing.T) {
	f := start(t)
	assert.Equal(t, "Nobody waits.\n", f.succeed("why"))
	lease, err := f.manager.Acquire(t.Context(), f.request("shop/web-1/uid/eth0", vm1))
	require.NoError(t, err)
	f.fake.Inject(neutronfake.OpCreatePort, neutronfake.Always, neutronfake.Fault{Status: http.StatusServiceUnavailable, RetryAfter: time.Minute})
	_, err = f.manager.TryAcquire(t.Context(), f.request("shop/web-10/uid/eth0", vm2))
	require.ErrorIs(t, err, pool.ErrNotReady)
	require.Eventually(t, func() bool { return f.manager.Snapshot().Waiters[0].Err != nil }, 10*time.Second, time.Millisecond)

	served := f.succeed("why", "shop/web-1")
	assert.Contains(t, served, lease.Port.ID)
	assert.NotContains(t, served, "web-10")
	assert.Regexp(t, `shop/web-10/uid/eth0 .*last error: .*HTTP 503`, f.succeed("why", "shop/web-10"))
}

func TestReconcileSaysWhetherItChangedAnything(t *testing.T) {
	f := start(t)
	f.succeed("create", "--host", vm1)
	lost := f.podPorts()[0].ID
	require.NoError(t, f.fake.DeletePort(lost))

	assert.Regexp(t, `(?s)forget +`+lost+`.*dry run`, f.succeed("reconcile", "--dry-run"))
	assert.Contains(t, f.succeed("reconcile"), lost)
	assert.Contains(t, f.succeed("reconcile"), "Differences: 0.")
}

func TestStatusAndWhyShowAnOpenBreaker(t *testing.T) {
	f := start(t)
	f.succeed("create", "--host", vm1, "-n", "2")
	assert.Regexp(t, `(?s)2 idle.*0 under way, 0 queued, up to 8 at once.*Breaker: +closed.*Brake: +off`, f.succeed("status"))

	f.fake.Inject(neutronfake.OpCreatePort, neutronfake.Always, neutronfake.Fault{Status: http.StatusServiceUnavailable, RetryAfter: time.Minute})
	_, err := f.manager.TryAcquire(t.Context(), f.request("web", vm2))
	require.ErrorIs(t, err, pool.ErrNotReady)
	require.Eventually(t, func() bool { return f.manager.Snapshot().Waiters[0].Behind != "" }, 10*time.Second, time.Millisecond)

	assert.Regexp(t, `Breaker: +open`, f.succeed("status"))
	var got summary
	require.NoError(t, json.Unmarshal([]byte(f.succeed("status", "--json")), &got))
	assert.Equal(t, pooladmin.Concurrency{Limit: 8, Queued: 1, BreakerOpen: true}, got.Concurrency)
	stdout, stderr := f.expect(0, "why")
	assert.Contains(t, stdout, "queued behind the breaker")
	assert.Contains(t, stderr, "The breaker is open")
}

func TestConfirmLossLiftsTheBrakeOnlyWithYes(t *testing.T) {
	f := start(t)
	const pods = 20
	for i := range pods {
		_, err := f.manager.Acquire(t.Context(), f.request(fmt.Sprint("web-", i), vm1))
		require.NoError(t, err)
	}
	_, _ = f.manager.Prune(t.Context(), func(context.Context) ([]string, error) { return nil, nil })
	require.Regexp(t, `Brake: +on: `, f.succeed("status"))

	_, stderr := f.expect(1, "confirm-loss")
	assert.Regexp(t, `(?s)The brake on mass loss is on.*--yes`, stderr)
	assert.Equal(t, pods, f.manager.Stats().Ports.Leased)

	assert.JSONEq(t, `{"settled": 20}`, f.succeed("confirm-loss", "--yes", "--json"))
	assert.Regexp(t, `Brake: +off`, f.succeed("status"))
	assert.Eventually(t, func() bool { return f.manager.Stats().Ports.Leased == 0 }, 10*time.Second, time.Millisecond)
}

func TestMistakesFailWithTheCauseAndFreeNothing(t *testing.T) {
	f := start(t)
	f.succeed("create", "--host", vm1)
	f.fake.Inject(neutronfake.OpCreatePort, neutronfake.Always, neutronfake.Fault{Reply: neutronfake.Hang})
	for cause, args := range map[string][]string{
		"--host has an empty value":    {"free", "--trunks", ""},
		"--network has an empty value": {"free", "--network="},
		"unknown command":              {"free", vm2},
		"one --sg":                     {"free", "--sg", "a", "b"},
		"name the hosts":               {"create", "-n", "3"},
		"not 0":                        {"create", "--host", vm1, "-n", "0"},
		"172.16.0.99":                  {"create", "--host", "172.16.0.99"},
		"not done after 50ms":          {"create", "--host", vm2, "-t", "50ms"},
		"positive number":              {"list", "-t", "soon"},
		"no pool matches":              {"show", "--host", "nowhere"},
		"neither waits nor holds":      {"why", "shop/typo"},
		"is the controller running":    {"list", "--socket", filepath.Join(t.TempDir(), "none")},
	} {
		stdout, stderr := f.expect(1, args...)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, cause)
	}
	assert.Len(t, f.podPorts(), 1)
}

func TestOnlyLongWorkReportsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for duration, want := range map[time.Duration]string{
			900 * time.Millisecond:  "",
			2500 * time.Millisecond: "   1s  busy [0m\n   2s  busy [0m\n",
		} {
			var stderr strings.Builder
			err := (&tool{stderr: &stderr}).withProgress(func() string { return "busy\x1b[0m" }, func() error {
				time.Sleep(duration)
				return assert.AnError
			})
			assert.ErrorIs(t, err, assert.AnError)
			assert.Equal(t, want, stderr.String())
		}
	})
}

func TestFreeTakesTheIDsThatListPrintsAndFailsIfNothingMatches(t *testing.T) {
	f := start(t)
	f.succeed("create", "--host", vm1)
	for _, flags := range [][]string{{"--network", "0badc0de"}, {"--host", vm1, vm2}} {
		_, stderr := f.expect(1, append([]string{"free"}, flags...)...)
		assert.Contains(t, stderr, "no pool")
	}
	require.Len(t, f.podPorts(), 1)
	network, group := f.spec.NetworkID[:shortID], f.spec.SecurityGroupIDs[0][:shortID]
	require.Contains(t, f.succeed("list"), network)
	f.succeed("free", "--network", network, "--sg", group)
	assert.Empty(t, f.podPorts()[0].SecurityGroupIDs)
	f.succeed("free", "--sg", f.spec.SecurityGroupIDs[0])
	f.succeed("free", "--network", network)
	assert.Empty(t, f.podPorts())
}

func TestNoHostAsksTheDriverForPortsWithoutOne(t *testing.T) {
	_, stderr := start(t).expect(1, "create", "--no-host")
	assert.Contains(t, stderr, "a port in a VM needs a Host")
}
