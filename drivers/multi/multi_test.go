package multi_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/multi"
	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/internal/neutronapi/drivertest"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooltest"
)

// hybrid returns routes with both drivers, and bare metal for hosts without a label.
func hybrid(t *testing.T, client *gophercloud.ServiceClient, labels *sync.Map, opts ...nested.Option) multi.Routes {
	metal, err := neutron.NewBackend(client)
	require.NoError(t, err)
	subports, err := nested.NewBackend(client, opts...)
	require.NoError(t, err)
	return multi.Routes{
		Backends: map[string]pool.Backend{neutron.Name: metal, nested.Name: subports},
		Default:  neutron.Name,
		DriverFor: func(_ context.Context, host string) (string, error) {
			label, _ := labels.Load(host)
			if err, failed := label.(error); failed {
				return "", err
			}
			name, _ := label.(string)
			return name, nil
		},
	}
}

// site is a fake with a bare-metal host and a VM.
type site struct {
	*neutronfake.Server
	t           *testing.T
	pods        neutronfake.Network
	vm          neutronfake.VM
	labels      sync.Map
	metal, inVM pool.Spec
}

func newSite(t *testing.T) *site {
	s := &site{Server: neutronfake.Start(t), t: t}
	s.pods, s.vm = s.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}}), s.AddVM(neutronfake.VMOpts{})
	s.metal, s.inVM = pool.Spec{Host: "metal", NetworkID: s.pods.ID}, pool.Spec{Host: s.vm.IP.String(), NetworkID: s.pods.ID}
	s.AddHost(s.metal.Host)
	s.labels.Store(s.inVM.Host, nested.Name)
	return s
}

func (s *site) routes() multi.Routes { return hybrid(s.t, s.Client(), &s.labels) }

func newBackend(t *testing.T, routes multi.Routes) *multi.Backend {
	b, err := multi.NewBackend(routes)
	require.NoError(t, err)
	return b
}

func byID(ids ...string) (query pool.Query) {
	for _, id := range ids {
		query.Ports = append(query.Ports, pool.Handle{Port: pool.Port{ID: id}})
	}
	return query
}

func TestConformance(t *testing.T) {
	s := newSite(t)
	for name, spec := range map[string]pool.Spec{"bare metal": s.metal, "VM": s.inVM} {
		t.Run(name, func(t *testing.T) {
			pooltest.Run(t, drivertest.OnFake(s.Server, pooltest.Fixture{
				NewBackend: func() (pool.Backend, error) { return multi.NewBackend(s.routes()) },
				Spec:       spec,
			}))
		})
	}
}

func TestBadRoutesAreRefused(t *testing.T) {
	s := newSite(t)
	for want, spoil := range map[string]func(*multi.Routes){
		"Backends is empty": func(r *multi.Routes) { r.Backends = nil },
		"is nil":            func(r *multi.Routes) { r.Backends["other"] = nil },
		"lower-case":        func(r *multi.Routes) { r.Backends["Other"] = r.Backends[nested.Name] },
		"Default":           func(r *multi.Routes) { r.Default = "" },
		"NoPool":            func(r *multi.Routes) { r.NoPool = []string{"noop"} },
	} {
		routes := s.routes()
		spoil(&routes)
		_, err := multi.New(routes, pool.DefaultConfig("test"))
		assert.ErrorIs(t, err, pool.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}

	misnamed := newBackend(t, multi.Routes{Backends: map[string]pool.Backend{"metal": s.routes().Backends[neutron.Name]}})
	_, err := misnamed.Resolve(t.Context(), s.metal)
	assert.ErrorIs(t, err, pool.ErrInvalid, "no restart would find its ports")
}

func TestRouteFollowsTheCallback(t *testing.T) {
	s := newSite(t)
	unreadable := errors.New("node not in the cache")
	s.labels.Store("typo", "nsted")
	s.labels.Store("new", unreadable)
	routes := s.routes()
	routes.Default = nested.Name
	b := newBackend(t, routes)

	for host, want := range map[string]string{"unlabelled": nested.Name, "": neutron.Name} {
		driver, err := b.DriverFor(t.Context(), host)
		require.NoError(t, err)
		assert.Equal(t, want, driver, "host %q", host)
	}
	for host, want := range map[string]error{"typo": pool.ErrInvalid, "new": unreadable} {
		_, err := b.DriverFor(t.Context(), host)
		assert.ErrorIs(t, err, want)
	}
}

func TestAnUnknownPortGoesToTheBackendWithTheBestClaim(t *testing.T) {
	s := newSite(t)
	add := func(o neutronfake.PortOpts) string {
		o.NetworkID = s.pods.ID
		return s.AddPort(o).ID
	}
	mark := func(driver string) string {
		return pool.Mark{ID: "test", Driver: driver, Record: pool.RecordHeld}.String()
	}
	markedLoose, subport := add(neutronfake.PortOpts{Description: mark(nested.Name)}), add(neutronfake.PortOpts{TrunkID: s.vm.TrunkID, VLAN: 1})
	markedMetal, plain := add(neutronfake.PortOpts{Description: mark(neutron.Name), TrunkID: s.vm.TrunkID, VLAN: 2}), add(neutronfake.PortOpts{})
	query := byID(markedLoose, subport, markedMetal, plain)

	for _, first := range []string{neutron.Name, nested.Name} {
		routes := s.routes()
		routes.Default = first
		ports, err := newBackend(t, routes).List(t.Context(), query)
		require.NoError(t, err)
		require.Len(t, ports, 4)
		drivers := map[string]string{}
		for _, port := range ports {
			drivers[port.Port.ID] = port.Driver
		}
		assert.Equal(t, map[string]string{markedLoose: nested.Name, subport: nested.Name, markedMetal: neutron.Name, plain: neutron.Name}, drivers)
	}

	member := newBackend(t, hybrid(t, s.MemberClient(s.pods.ProjectID), &s.labels))
	ports, err := member.List(t.Context(), byID(subport))
	require.NoError(t, err, "a member needs no sight of bindings for a subport")
	assert.Len(t, ports, 1)
	_, err = member.List(t.Context(), byID(plain))
	assert.ErrorIs(t, err, pool.ErrForbidden)

	gone, err := newBackend(t, s.routes()).Delete(t.Context(), byID(subport, plain, "0b1e5b7c-0000-4000-8000-000000000000").Ports)
	require.NoError(t, err)
	assert.Len(t, gone, 3)
	assert.Len(t, s.NetworkPorts(s.pods.ID), 2)
}

func TestAPortThatShowsBetweenTwoReadsGoesToNoOtherBackend(t *testing.T) {
	s := newSite(t)
	mark := pool.Mark{ID: "test", Driver: neutron.Name, Record: pool.RecordHeld}
	port := s.AddPort(neutronfake.PortOpts{NetworkID: s.pods.ID, Description: mark.String()})
	routes := s.routes()
	routes.Backends[neutron.Name] = lagging{routes.Backends[neutron.Name]}

	ports, err := newBackend(t, routes).List(t.Context(), byID(port.ID))

	require.NoError(t, err)
	assert.Empty(t, ports)
}

type lagging struct{ pool.Backend }

func (lagging) List(context.Context, pool.Query) ([]pool.Observation, error) { return nil, nil }

func TestAListingFailsIfAnyBackendFails(t *testing.T) {
	s := newSite(t)
	subport := s.AddPort(neutronfake.PortOpts{NetworkID: s.pods.ID, TrunkID: s.vm.TrunkID, VLAN: 1})
	s.Inject(neutronfake.OpListTrunks, 1, neutronfake.Fault{})
	ports, err := newBackend(t, s.routes()).List(t.Context(), byID(subport.ID))
	assert.Error(t, err)
	assert.Empty(t, ports)
}

func TestSurveyAsksEachHostsBackend(t *testing.T) {
	s := newSite(t)
	s.labels.Store("192.0.2.1", nested.Name)
	s.labels.Store("new", errors.New("node not in the cache"))
	sites, err := newBackend(t, s.routes()).Survey(t.Context(), s.metal, []string{s.inVM.Host, "absent", "new", "192.0.2.1", s.metal.Host})
	require.NoError(t, err)
	var reaches []pool.Verdict
	for _, site := range sites {
		reaches = append(reaches, site.Reaches)
	}
	assert.Equal(t, []pool.Verdict{pool.VerdictYes, pool.VerdictNo, pool.VerdictUnknown, pool.VerdictNo, pool.VerdictYes}, reaches)
}

func TestAPortIsReleasedThroughTheBackendThatMadeIt(t *testing.T) {
	for name, restart := range map[string]bool{"label changed": false, "label changed and restarted": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t)
				cfg := drivertest.Config("test")
				cfg.Min = 0
				m, stop := drivertest.Start(t)(multi.New(s.routes(), cfg))
				subport := drivertest.Acquire(t, m, "in-vm", s.inVM).Port
				require.Equal(t, s.vm.TrunkID, subport.TrunkID)
				require.Empty(t, drivertest.Acquire(t, m, "on-metal", s.metal).Port.TrunkID)

				s.labels.Store(s.inVM.Host, neutron.Name)
				s.labels.Store(s.metal.Host, nested.Name)
				s.AddHost(s.inVM.Host)
				if restart {
					stop()
					m, _ = drivertest.Start(t)(multi.New(s.routes(), cfg))
				}
				assert.Equal(t, subport, drivertest.Acquire(t, m, "in-vm", s.inVM).Port, "a lease keeps its port")
				require.NoError(t, m.Release(t.Context(), "in-vm"))
				require.NoError(t, m.Release(t.Context(), "on-metal"))
				time.Sleep(time.Minute)
				assert.Empty(t, drivertest.Acquire(t, m, "later", s.inVM).Port.TrunkID, "a new owner follows the label")

				require.NoError(t, m.Release(t.Context(), "later"))
				require.NoError(t, m.Drain(t.Context(), pool.Selector{All: true}))
				assert.Empty(t, s.NetworkPorts(s.pods.ID))
				assert.Equal(t, 1, s.CallCount(neutronfake.OpRemoveSubports))
			})
		})
	}
}

func TestPoolingIsOnOrOffPerBackend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		routes := s.routes()
		routes.NoPool = []string{neutron.Name}
		m, _ := drivertest.Start(t)(multi.New(routes, drivertest.Config("test")))
		for _, spec := range []pool.Spec{s.metal, s.inVM} {
			drivertest.Acquire(t, m, "pod", spec)
			require.NoError(t, m.Release(t.Context(), "pod"))
		}
		time.Sleep(time.Minute)
		ports := s.NetworkPorts(s.pods.ID)
		assert.Len(t, ports, 10)
		for _, port := range ports {
			assert.Equal(t, s.vm.TrunkID, port.TrunkID)
		}
	})
}

func TestKuryrsPortsAreAdoptedIntoTheRightPools(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		bound := s.AddPort(neutronfake.PortOpts{NetworkID: s.pods.ID, DeviceOwner: "compute:kuryr", Host: s.metal.Host})
		subport := s.AddPort(neutronfake.PortOpts{NetworkID: s.pods.ID, TrunkID: s.vm.TrunkID, VLAN: 7})
		cfg := drivertest.Config("test")
		cfg.Min = 0
		cfg.Held = func(context.Context) ([]pool.Holding, error) { return nil, nil }
		cfg.Adopt = &pool.Adoption{
			NetworkIDs: []string{s.pods.ID},
			Hosts:      func(context.Context) ([]string, error) { return []string{s.metal.Host, s.inVM.Host}, nil },
		}
		m, _ := drivertest.Start(t)(multi.New(s.routes(), cfg))
		assert.Equal(t, bound.ID, drivertest.Acquire(t, m, "on-metal", s.metal).Port.ID)
		assert.Equal(t, subport.ID, drivertest.Acquire(t, m, "in-vm", s.inVM).Port.ID)
		assert.Zero(t, s.CallCount(neutronfake.OpCreatePort))
	})
}

func TestBackendsFailRecoverAndBrakeSeparately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.Configure(neutronfake.WithRelease(neutronfake.Release26))
		var down atomic.Bool
		var gone atomic.Int32
		start := func() (*pool.Manager, func()) {
			member := s.MemberClient(neutronfake.DefaultProjectID)
			member.HTTPClient.Transport = failingWhile{&down, member.HTTPClient.Transport}
			routes := s.routes()
			routes.Backends[nested.Name] = hybrid(t, member, &s.labels).Backends[nested.Name]
			cfg := pool.DefaultConfig("test")
			cfg.Logger = slog.New(slog.DiscardHandler)
			cfg.OnEvent = func(e pool.Event) {
				if e.Kind == pool.EventPortGone {
					gone.Add(1)
				}
			}
			m, err := multi.New(routes, cfg)
			require.NoError(t, err)
			ctx, cancel := context.WithCancel(t.Context())
			var running sync.WaitGroup
			running.Go(func() { assert.NoError(t, m.Start(ctx)) })
			return m, func() { cancel(); running.Wait() }
		}
		m, stop := start()
		acquire := func(owner string, spec pool.Spec) (pool.Lease, error) {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			return m.Acquire(ctx, pool.Request{Owner: owner, Spec: spec})
		}
		leases := map[string]pool.Lease{}
		for i := range 72 {
			lease, err := acquire(fmt.Sprint(i), map[bool]pool.Spec{true: s.inVM, false: s.metal}[i < 12])
			require.NoError(t, err)
			leases[lease.Owner] = lease
		}

		s.Configure(neutronfake.WithLostRoles(neutronfake.RoleMember, neutronfake.RoleReader))
		time.Sleep(time.Hour)
		assert.Zero(t, gone.Load(), "the other login's ports are no evidence")
		assert.Error(t, m.Stats().BrakeErr)
		s.Configure(neutronfake.WithLostRoles())

		stop()
		down.Store(true)
		m, stop = start()
		defer stop()
		_, err := acquire("new on metal", s.metal)
		require.NoError(t, err)
		assert.ErrorContains(t, m.Stats().RecoveryErr, "this login is down")
		_, err = acquire("0", s.inVM)
		assert.ErrorContains(t, err, "this login is down")
		require.NoError(t, errors.Join(m.Release(t.Context(), "1"), m.Release(t.Context(), "70")))
		time.Sleep(time.Minute)
		assert.Zero(t, m.Stats().Ports.Cooling+m.Stats().Ports.Cleaning, "bare metal's ports are not recycled")

		down.Store(false)
		time.Sleep(2 * time.Minute)
		assert.NoError(t, m.Stats().RecoveryErr)
		again, err := acquire("0", s.inVM)
		require.NoError(t, err)
		assert.Equal(t, leases["0"].Port.ID, again.Port.ID)
		_, held := m.Lookup("1")
		assert.False(t, held, "a release during the outage is forgotten")
	})
}

type failingWhile struct {
	down *atomic.Bool
	next http.RoundTripper
}

func (f failingWhile) RoundTrip(req *http.Request) (*http.Response, error) {
	if f.down.Load() {
		return nil, errors.New("this login is down")
	}
	return f.next.RoundTrip(req)
}

func TestAnOwnersAcquireWaitsForItsBackendToRecover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		var held []pool.Holding
		cfg := drivertest.Config("test")
		cfg.Held = func(context.Context) ([]pool.Holding, error) { return held, nil }
		m, stop := drivertest.Start(t)(multi.New(s.routes(), cfg))
		lease := drivertest.Acquire(t, m, "a", s.inVM)
		stop()
		held = []pool.Holding{{Owner: "a", PortID: lease.Port.ID}}

		s.Inject(neutronfake.OpListTrunks, 3, neutronfake.Fault{Status: http.StatusServiceUnavailable})
		m, _ = drivertest.Start(t)(multi.New(s.routes(), cfg))
		require.Error(t, m.Stats().RecoveryErr)
		assert.Equal(t, lease.Port.ID, drivertest.Acquire(t, m, "a", s.inVM).Port.ID)
	})
}
