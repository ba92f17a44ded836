package acceptance_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/pool"
)

// scenarios run on the fake and on a real Neutron alike. The slowest come first.
var scenarios = []struct {
	name string
	play func(*testing.T, *stage)
}{
	{"dirty ports come back clean or are deleted", dirtyPorts},
	{"dirty subports come back clean or are deleted", onVM(dirtyPorts)},
	{"what points at a port does not reach its next owner", pointedAt},
	{"a former VIP is not handed out", formerVIP},
	{"a chosen address and MAC are exact and do not pass on", chosenAddress},
	{"a subport takes a chosen address and MAC too", onVM(chosenAddress)},
	{"attributes last for one lease", leaseAttributes},
	{"a subport's attributes last for one lease", onVM(leaseAttributes)},
	{"several ports come all or none, and verified", allOrNone},
	{"several subports come all or none, and verified", onVM(allOrNone)},
	{"a subport moves to another VM", onVM(movedSubport)},
	{"scaling reuses ports", scaling},
	{"a lost create reply leaks nothing", lostReply(http.MethodPost, "/ports")},
	{"a lost attach reply leaks nothing", onVM(lostReply(http.MethodPut, "/add_subports"))},
	{"a plugged port turns ACTIVE and answers", plugged},
	{"a warm Acquire costs one request or none", warmAcquire},
	{"a new Manager has the same ports", restart},
	{"Drain frees the network and spares other ports", drain},
	{"a quota of 7 serves 7", quotaOfSeven},
	{"a subnet is used to its last address", lastAddress},
	{"a waiter takes over another host's idle ports", takeOver},
	{"an unknown host and a missing group are typed errors", typedErrors},
	{"an unplaced port is bound and moved", bindAndMove},
	{"a full segment stops only its own hosts", fullSegment},
	{"a borrowed port survives", borrowedPort},
}

// patience bounds one step on a real Neutron that other tests share.
const patience = 3 * time.Minute

// cloud is what scenarios need of a Neutron. [livetest.Cloud] documents the methods.
type cloud interface {
	Host(i int) string
	Network(cidrs ...string) livetest.Network
	RoutedNetwork(cidrs ...string) livetest.Network
	OpenGroup() string
	VM(host string) livetest.VM
	CreatePort(networkID string, fields livetest.Fields) livetest.Port
	FloatingIP(portID string) string
	Plug(portID string) string
	Add(collection, kind string, fields livetest.Fields) string
	Get(path string, reply any)
	Put(path string, body livetest.Fields)
	Delete(path string)

	// withQuota returns the cloud as seen by a project that may hold so many ports.
	withQuota(ports int) cloud
}

// stage is one scenario's cloud and Manager.
type stage struct {
	cloud
	*pool.Manager
	t      *testing.T
	client *gophercloud.ServiceClient
	cfg    pool.Config
	// vm is set if the scenario uses subports.
	vm   *livetest.VM
	stop func()
	// held is what Config.Held answers, after useStore.
	held []pool.Holding
}

// newStage starts from pools that make only the ports asked for, since a real
// Neutron makes just a few a second.
func newStage(t *testing.T, c cloud, client *gophercloud.ServiceClient, id string) *stage {
	cfg := pool.DefaultConfig(id)
	cfg.Min, cfg.CoolDown = 0, 0
	// A create that times out on a busy Neutron would upset the counts that scenarios expect.
	cfg.CallTimeout = patience
	cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	return &stage{cloud: c, t: t, client: client, cfg: cfg}
}

// onVM plays a scenario with the nested driver.
func onVM(play func(*testing.T, *stage)) func(*testing.T, *stage) {
	return func(t *testing.T, s *stage) {
		s.vm = new(s.VM(s.Host(0)))
		play(t, s)
	}
}

func (s *stage) useStore() {
	s.cfg.Held = func(context.Context) ([]pool.Holding, error) { return s.held, nil }
}

// newSpec makes a network, and returns a Spec for it on the first host.
func (s *stage) newSpec(cidr string) pool.Spec {
	spec := pool.Spec{Host: s.Host(0), NetworkID: s.Network(cidr).ID}
	if s.vm != nil {
		spec.Host = s.vm.IP
	}
	return spec
}

func (s *stage) ctx() context.Context {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	s.t.Cleanup(cancel)
	return ctx
}

// start runs a new Manager. Make resources first, so that it stops before their clean-up.
func (s *stage) start() {
	s.t.Helper()
	var manager *pool.Manager
	var err error
	if s.vm != nil {
		manager, err = nested.New(s.client, s.cfg, nested.WithNodeSubnets(s.vm.SubnetID))
	} else {
		manager, err = neutron.New(s.client, s.cfg)
	}
	require.NoError(s.t, err)
	s.run(manager)
}

func (s *stage) run(manager *pool.Manager) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.t.Context())
	ended := make(chan error)
	go func() { ended <- manager.Start(ctx) }()
	s.Manager, s.stop = manager, sync.OnceFunc(func() {
		cancel()
		assert.NoError(s.t, <-ended)
	})
	s.t.Cleanup(s.stop)
	s.await("recovery", func() bool { return s.Stats().Phase == pool.PhaseRunning })
}

func (s *stage) await(what string, done func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			require.FailNow(s.t, "timed out waiting for "+what, "%+v", s.Snapshot())
		}
	}
}

// settle waits until every port is leased or idle, and stays so: there is an
// instant between a request and the refill that it causes.
func (s *stage) settle() {
	s.t.Helper()
	var calm int
	s.await("the pools to settle", func() bool {
		calm++
		if ports := s.Stats().Ports; ports != (pool.Counts{Idle: ports.Idle, Leased: ports.Leased}) {
			calm = 0
		}
		return calm == 10
	})
}

// acquire asks for all owners at once.
func (s *stage) acquire(spec pool.Spec, owners ...string) []pool.Lease {
	s.t.Helper()
	leases, ctx := make([]pool.Lease, len(owners)), s.ctx()
	var calls errgroup.Group
	for i, owner := range owners {
		calls.Go(func() (err error) {
			leases[i], err = s.Acquire(ctx, pool.Request{Owner: owner, Spec: spec})
			return err
		})
	}
	require.NoError(s.t, calls.Wait())
	return leases
}

// refusal returns the error of an Acquire.
func (s *stage) refusal(spec pool.Spec, owner string) error {
	_, err := s.Acquire(s.ctx(), pool.Request{Owner: owner, Spec: spec})
	return err
}

func (s *stage) release(owners ...string) {
	s.t.Helper()
	for _, owner := range owners {
		require.NoError(s.t, s.Release(s.ctx(), owner))
	}
}

func (s *stage) idle() []string {
	var ids []string
	for _, p := range s.Snapshot().Pools {
		ids = append(ids, p.IdlePortIDs...)
	}
	return ids
}

// ports lists a network's ports in Neutron, without the one it makes for metadata.
func (s *stage) ports(networkID string) []livetest.Port {
	s.t.Helper()
	var reply struct{ Ports []livetest.Port }
	s.Get("ports?network_id="+networkID, &reply)
	return slices.DeleteFunc(reply.Ports, func(p livetest.Port) bool {
		return p.DeviceOwner == "network:distributed" || p.DeviceOwner == "network:dhcp"
	})
}

func (s *stage) port(id string) livetest.Port {
	s.t.Helper()
	var reply struct{ Port livetest.Port }
	s.Get("ports/"+id, &reply)
	return reply.Port
}

// assertNoLeak checks that a network has the leased and the idle ports, and no others.
func (s *stage) assertNoLeak(networkID string) {
	s.t.Helper()
	s.settle()
	known := s.idle()
	for _, lease := range s.Snapshot().Leases {
		known = append(known, lease.Port.ID)
	}
	var stored []string
	for _, port := range s.ports(networkID) {
		stored = append(stored, port.ID)
	}
	assert.ElementsMatch(s.t, known, stored)
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// intercept shows each of the Manager's replies to see, and drops the connection
// if that returns false. Call it before start.
func (s *stage) intercept(see func(*http.Request, *http.Response) (deliver bool)) {
	next := s.client.HTTPClient.Transport
	s.client.HTTPClient.Transport = roundTripFunc(func(req *http.Request) (*http.Response, error) {
		reply, err := next.RoundTrip(req)
		if err != nil || see(req, reply) {
			return reply, err
		}
		reply.Body.Close()
		return nil, io.ErrUnexpectedEOF
	})
}

// count counts the Manager's answered requests with one of these methods, or with any.
func (s *stage) count(methods ...string) *atomic.Int64 {
	var n atomic.Int64
	s.intercept(func(req *http.Request, _ *http.Response) bool {
		if strings.Contains(req.URL.Path, "/v2.0/") && (len(methods) == 0 || slices.Contains(methods, req.Method)) {
			n.Add(1)
		}
		return true
	})
	return &n
}

func (s *stage) countWrites() *atomic.Int64 {
	return s.count(http.MethodPost, http.MethodPut, http.MethodDelete)
}

func pods(n int) []string {
	owners := make([]string, n)
	for i := range owners {
		owners[i] = fmt.Sprintf("default/web-%d/eth0", i)
	}
	return owners
}

func on(host string, spec pool.Spec) pool.Spec {
	spec.Host = host
	return spec
}
