package neutron_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/internal/neutronapi/drivertest"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooltest"
)

const host = "node-1"

// site is a fake with one network, and a Backend on it.
type site struct {
	*neutronfake.Server
	t       testing.TB
	network neutronfake.Network
	spec    pool.Spec
	backend *neutron.Backend
}

func newSite(t testing.TB, network neutronfake.NetworkOpts, opts ...neutronfake.Option) *site {
	s := &site{Server: neutronfake.Start(t, opts...), t: t}
	if network.CIDRs == nil && network.Segments == nil {
		network.CIDRs = []string{"10.0.0.0/16"}
	}
	s.network = s.AddNetwork(network)
	s.spec = pool.Spec{Host: host, NetworkID: s.network.ID}
	s.backend = newBackend(t, s.Client())
	return s
}

func (s *site) ports(count int) []pool.Observation {
	return create(s.t, s.backend, resolve(s.t, s.backend, s.spec), count)
}

// send changes the cloud behind the Backend's back.
func (s *site) send(method, path, key string, fields map[string]any) {
	s.t.Helper()
	client := s.DirectClient()
	_, err := client.Request(s.t.Context(), method, client.ServiceURL(path), &gophercloud.RequestOpts{ //nolint:bodyclose // gophercloud closes it.
		JSONBody: map[string]any{key: fields}, OkCodes: []int{http.StatusOK, http.StatusCreated},
	})
	require.NoError(s.t, err)
}

func (s *site) edit(portID string, fields map[string]any) {
	s.t.Helper()
	s.send(http.MethodPut, "ports/"+portID, "port", fields)
}

// calls counts the requests that do makes.
func (s *site) calls(do func(), ops ...neutronfake.Op) int {
	s.ResetCalls()
	do()
	return s.CallCount(ops...)
}

func (s *site) list(query pool.Query) []pool.Observation {
	s.t.Helper()
	ports, err := s.backend.List(s.t.Context(), query)
	require.NoError(s.t, err)
	return ports
}

func handles(ports []pool.Observation) (all []pool.Handle) {
	for _, port := range ports {
		all = append(all, port.Handle)
	}
	return all
}

func TestConformance(t *testing.T) {
	for name, network := range map[string]neutronfake.NetworkOpts{
		"dual stack":       {CIDRs: []string{"10.0.0.0/24", "fd00::/64"}},
		"a choice":         {CIDRs: []string{"10.0.0.0/24", "10.0.1.0/24"}},
		"no port security": {NoPortSecurity: true},
		"routed": {Segments: []neutronfake.SegmentOpts{
			{CIDRs: []string{"10.0.0.0/24"}, Hosts: []string{host, "node-2"}}, {CIDRs: []string{"10.0.1.0/24"}, Hosts: []string{"node-3"}},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, network)
			pooltest.Run(t, drivertest.OnFake(s.Server, pooltest.Fixture{
				NewBackend: func() (pool.Backend, error) { return neutron.NewBackend(s.Client()) },
				Spec:       s.spec,
				OtherHost:  "node-2",
				Soil:       func(_ *testing.T, id string) { s.edit(id, map[string]any{"device_id": "someone"}) },
			}))
		})
	}
}

func TestBadArgumentsAreRefused(t *testing.T) {
	client, cfg := neutronfake.Start(t).Client(), pool.DefaultConfig("test")
	for _, owner := range []string{"", " ", "network:dhcp", strings.Repeat("x", 256)} {
		_, err := neutron.New(client, cfg, neutron.WithDeviceOwner(owner))
		assert.ErrorIs(t, err, pool.ErrInvalid, "%q", owner)
	}
	for _, client := range []*gophercloud.ServiceClient{nil, {}, {ProviderClient: &gophercloud.ProviderClient{}}} {
		_, err := neutron.New(client, cfg)
		assert.ErrorIs(t, err, pool.ErrInvalid)
	}
}

func TestPortHasAllThatACNIPluginNeeds(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{CIDRs: []string{"fd00::/64"}, MTU: 1400})
	subnet := s.AddSubnet(neutronfake.SubnetOpts{
		NetworkID: s.network.ID, CIDR: "10.0.0.0/24", DNS: []string{"10.9.9.9"},
		Routes: []neutronfake.Route{{Destination: "10.8.0.0/16", NextHop: "10.0.0.254"}},
	})
	port := s.ports(1)[0].Port
	stored, _ := s.Port(port.ID)
	assert.Equal(t, "compute:kuryr", stored.DeviceOwner)
	assert.Equal(t, stored.MAC, port.MAC.String())
	assert.Equal(t, 1400, port.MTU)
	assert.Equal(t, "ovs", port.VIFType)
	assert.Contains(t, string(port.VIFDetails), "port_filter")
	require.Len(t, port.Addresses, 2)
	v4 := port.Addresses[0]
	assert.Contains(t, stored.FixedIPs, neutronfake.FixedIP{SubnetID: subnet.ID, Address: v4.Prefix.Addr()})
	assert.Equal(t, pool.Address{
		SubnetID: subnet.ID, Prefix: netip.PrefixFrom(v4.Prefix.Addr(), 24), Gateway: netip.MustParseAddr("10.0.0.1"),
		DNS:    []netip.Addr{netip.MustParseAddr("10.9.9.9")},
		Routes: []pool.Route{{Destination: netip.MustParsePrefix("10.8.0.0/16"), NextHop: netip.MustParseAddr("10.0.0.254")}},
	}, v4)
}

func TestSpecsThatMeanTheSameResolveAlike(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{})
	want := resolve(t, s.backend, s.spec)
	subnet, group := s.network.Subnets[0].ID, want.Spec.SecurityGroupIDs[0]
	for _, spec := range []pool.Spec{
		{Host: host, NetworkID: strings.ToUpper(s.network.ID), ProjectID: s.network.ProjectID, VNICType: "normal"},
		{Host: host, SubnetIDs: []string{subnet, strings.ToUpper(subnet)}},
		{Host: host, SubnetIDs: []string{subnet}, SecurityGroupIDs: []string{strings.ToUpper(group), group}},
	} {
		assert.Equal(t, want, resolve(t, newBackend(t, s.Client()), spec))
	}
}

func TestResolveTakesTwoRoundsAndThenNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, neutronfake.NetworkOpts{}, neutronfake.WithLatency(neutronfake.Latency{Default: neutronfake.Cost{PerCall: time.Second}}))
		for _, spec := range []pool.Spec{s.spec, {Host: host, SubnetIDs: []string{s.network.Subnets[0].ID}}} {
			b, start := newBackend(t, s.Client()), time.Now()
			assert.LessOrEqual(t, s.calls(func() {
				for i := range 20 {
					go func() {
						_, err := b.Resolve(t.Context(), pool.Spec{Host: fmt.Sprint("node-", i), NetworkID: spec.NetworkID, SubnetIDs: spec.SubnetIDs})
						assert.NoError(t, err)
					}()
				}
				resolve(t, b, spec)
				synctest.Wait()
			}), 5)
			assert.Equal(t, 2*time.Second, time.Since(start))
			assert.Zero(t, s.calls(func() { resolve(t, b, spec) }))
		}
	})
}

func TestResolveSaysWhatIsWrongWithASpec(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{})
	other, bare := s.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.1.0.0/24"}}), s.AddNetwork(neutronfake.NetworkOpts{})
	for want, spec := range map[error]pool.Spec{
		pool.ErrInvalid:     {NetworkID: s.network.ID, SubnetIDs: []string{other.Subnets[0].ID}},
		pool.ErrNotFound:    {NetworkID: s.network.ID, SubnetIDs: []string{"a-name"}},
		pool.ErrNoAddresses: {NetworkID: bare.ID},
	} {
		_, err := s.backend.Resolve(t.Context(), spec)
		assert.ErrorIs(t, err, want)
	}

	late := s.AddSubnet(neutronfake.SubnetOpts{NetworkID: bare.ID, CIDR: "10.2.0.0/24"})
	assert.Equal(t, []string{late.ID}, resolve(t, s.backend, pool.Spec{NetworkID: bare.ID}).Spec.SubnetIDs, "the cache hides no new subnet")
}

func TestASubnetAddedToAFullNetworkIsSeenAtOnce(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/30"}})
	s.ports(1)
	_, err := s.backend.Create(t.Context(), order(resolve(t, s.backend, s.spec), 1))
	require.ErrorIs(t, err, pool.ErrNoAddresses)
	added := s.AddSubnet(neutronfake.SubnetOpts{NetworkID: s.network.ID, CIDR: "10.0.1.0/24"})
	assert.Equal(t, []string{added.ID}, s.ports(1)[0].Spec.SubnetIDs)
}

func TestNetworkWithASLAACSubnetGetsNoBulkCall(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{})
	s.send(http.MethodPost, "subnets", "subnet", map[string]any{
		"network_id": s.network.ID, "cidr": "fd00::/64", "ip_version": 6, "ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac",
	})
	target := resolve(t, s.backend, pool.Spec{Host: host, SubnetIDs: []string{s.network.Subnets[0].ID}})
	assert.Len(t, target.Spec.SubnetIDs, 2)
	made := create(t, s.backend, target, 5)
	require.Len(t, made, 1)
	assert.Equal(t, target.Spec, made[0].Spec)
}

func TestSecurityIsAsOrderedWhateverTheNetworksDefault(t *testing.T) {
	for _, off := range []bool{false, true} {
		s := newSite(t, neutronfake.NetworkOpts{NoPortSecurity: off})
		group := s.AddSecurityGroup(neutronfake.SecurityGroupOpts{}).ID
		for _, filter := range []pool.Filter{{Security: pool.DenyAll}, {Security: pool.SecurityOff}, {SecurityGroupIDs: []string{group}}} {
			s.spec.Security, s.spec.SecurityGroupIDs = filter.Security, filter.SecurityGroupIDs
			stored, _ := s.Port(s.ports(1)[0].Port.ID)
			assert.Equal(t, filter.Security != pool.SecurityOff, stored.PortSecurity)
			assert.ElementsMatch(t, filter.SecurityGroupIDs, stored.SecurityGroupIDs)
		}
	}
}

func TestAFilterIsWrittenEvenIfSomeoneSwitchedPortSecurity(t *testing.T) {
	for _, shared := range []bool{false, true} {
		s := newSite(t, neutronfake.NetworkOpts{Shared: shared})
		port := s.ports(1)[0]
		for _, filter := range []pool.Filter{{SecurityGroupIDs: port.Spec.SecurityGroupIDs}, {Security: pool.DenyAll}} {
			s.edit(port.Port.ID, map[string]any{"port_security_enabled": false, "security_groups": []string{}})
			require.NoError(t, s.backend.Update(t.Context(), port.Handle, pool.Change{Filter: &filter}))
			stored, _ := s.Port(port.Port.ID)
			assert.True(t, stored.PortSecurity)
			assert.ElementsMatch(t, filter.SecurityGroupIDs, stored.SecurityGroupIDs)
		}
	}
}

func TestEachCallCostsFewRequests(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{})
	ctx, target := t.Context(), resolve(t, s.backend, s.spec)
	var ports []pool.Handle
	assert.Equal(t, 1, s.calls(func() { s.list(pool.Query{MarkID: deployment}) }), "an empty deployment")
	assert.Equal(t, 1, s.calls(func() { ports = handles(create(t, s.backend, target, 100)) }))
	assert.Equal(t, 1, s.calls(func() {
		assert.NoError(t, s.backend.Update(ctx, ports[0], pool.Change{Name: new("owner"), Filter: &pool.Filter{Security: pool.DenyAll}}))
	}))
	assert.Equal(t, 1, s.calls(func() { _, _ = s.backend.Active(ctx, ports) }))
	assert.Equal(t, 3, s.calls(func() { s.list(pool.Query{Ports: ports}) }), "recycling")
	create(t, s.backend, target, 300)
	assert.Equal(t, 4, s.calls(func() { assert.Len(t, s.list(pool.Query{MarkID: deployment}), 400) }), "a reconcile")
}

func TestAPortThatFailedToBindIsReturnedWithADefect(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{})
	s.AddHost("node-2")
	port := s.ports(1)[0]
	assert.ErrorIs(t, port.Defect, pool.ErrBinding)
	assert.ErrorIs(t, read(t, s.backend, port.Port.ID).Defect, pool.ErrBinding)

	moved, err := s.backend.Bind(t.Context(), port.Handle, to("node-2"))
	require.NoError(t, err)
	assert.NoError(t, moved.Defect)
	moved, err = s.backend.Bind(t.Context(), port.Handle, to("node-3"))
	require.NoError(t, err)
	assert.ErrorIs(t, moved.Defect, pool.ErrBinding)
}

func TestScrubResetsAllThatAUserCanLeave(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{})
	clean := read(t, s.backend, s.ports(1)[0].Port.ID)
	s.edit(clean.Port.ID, everyResidue())
	dirty := read(t, s.backend, clean.Port.ID)
	assert.Equal(t, []string{"admin_state_up", "allowed_address_pairs", "binding:profile", "device_id", "device_owner", "extra_dhcp_opts"}, dirty.Residue)
	assert.True(t, dirty.InUse)

	assert.Equal(t, 1, s.calls(func() {
		require.NoError(t, s.backend.Update(t.Context(), dirty.Handle, pool.Change{Scrub: true}))
	}, neutronfake.OpUpdatePort))
	assert.Equal(t, clean, read(t, s.backend, clean.Port.ID))
}

func TestOnlyOurOwnPortsLoseAForeignDeviceOwner(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{})
	s.backend = newBackend(t, s.Client(), neutron.WithDeviceOwner("compute:ours"))
	for _, tc := range []struct{ description, owner, want string }{
		{mark(pool.RecordHeld), "compute:theirs", "compute:ours"},
		{mark(pool.RecordAdopted), "compute:theirs", "compute:theirs"},
		{"", "compute:theirs", "compute:theirs"},
		{mark(pool.RecordAdopted), "network:dhcp", "compute:ours"},
	} {
		port := read(t, s.backend, s.AddPort(neutronfake.PortOpts{NetworkID: s.network.ID, Description: tc.description, DeviceOwner: tc.owner}).ID)
		assert.Equal(t, tc.want != tc.owner, len(port.Residue) > 0, "%+v", tc)
		require.NoError(t, s.backend.Update(t.Context(), port.Handle, pool.Change{Scrub: true}))
		stored, _ := s.Port(port.Port.ID)
		assert.Equal(t, tc.want, stored.DeviceOwner, "%+v", tc)
	}
}

func TestWhatCannotBeResetSpoilsAPort(t *testing.T) {
	for _, count := range []int{5, 150} { // floating IPs are asked for by id, and all at once
		s := newSite(t, neutronfake.NetworkOpts{})
		s.AddHost(host)
		ports, vm := s.ports(count), s.AddVM(neutronfake.VMOpts{})
		id := func(i int) string { return ports[i].Port.ID }
		_, err := s.AttachFloatingIP(id(0))
		require.NoError(t, err)
		subnet := map[string]string{"subnet_id": s.network.Subnets[0].ID}
		s.edit(id(1), map[string]any{"fixed_ips": []any{subnet, subnet}})
		s.send(http.MethodPost, "trunks", "trunk", map[string]any{"port_id": id(2)})
		client := s.DirectClient()
		_, err = client.Put(t.Context(), client.ServiceURL("trunks", vm.TrunkID, "add_subports"), map[string]any{ //nolint:bodyclose // gophercloud closes it.
			"sub_ports": []any{map[string]any{"port_id": id(3), "segmentation_type": "vlan", "segmentation_id": 9}},
		}, nil, &gophercloud.RequestOpts{OkCodes: []int{http.StatusOK}})
		require.NoError(t, err)

		spoiled := map[string]string{}
		for _, port := range s.list(pool.Query{MarkID: deployment}) {
			if port.Spoiled != "" {
				spoiled[port.Port.ID] = port.Spoiled
			}
		}
		assert.Equal(t, map[string]string{
			id(0): "has a floating IP", id(1): "has two addresses in one subnet",
			id(2): "is the parent of a trunk", id(3): "is a subport of a trunk",
		}, spoiled)

		gone, err := s.backend.Delete(t.Context(), handles(ports))
		assert.ErrorIs(t, err, pool.ErrConflict, "someone's trunk is not ours to delete")
		assert.Len(t, gone, count-1)
		assert.NotContains(t, gone, id(2))
	}
}

func TestDeleteStopsWhenNeutronIsInTrouble(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{})
	ports := s.ports(5)
	s.SetFaultFunc(func(call neutronfake.Call) *neutronfake.Fault {
		if call.ID == ports[1].Port.ID {
			return &neutronfake.Fault{Status: http.StatusServiceUnavailable}
		}
		return nil
	})
	gone, err := s.backend.Delete(t.Context(), handles(ports))
	assert.Error(t, err)
	assert.Equal(t, []string{ports[0].Port.ID}, gone)
	assert.Equal(t, 2, s.CallCount(neutronfake.OpDeletePort))
}

func TestDeleteReadsAgainIfThePortHasJustChanged(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{})
	ports := s.ports(2)
	change := sync.OnceFunc(func() { s.send(http.MethodPut, "ports/"+ports[1].Port.ID, "port", map[string]any{"name": "changed"}) })
	s.SetFaultFunc(func(call neutronfake.Call) *neutronfake.Fault {
		if call.Op == neutronfake.OpDeletePort {
			change()
		}
		return nil
	})
	gone, err := s.backend.Delete(t.Context(), handles(ports))
	require.NoError(t, err)
	assert.Len(t, gone, 2)
	assert.Equal(t, 3, s.CallCount(neutronfake.OpDeletePort))
}

func TestAReconcileNoticesChangedSubnets(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{})
	s.ports(2)
	s.send(http.MethodPut, "subnets/"+s.network.Subnets[0].ID, "subnet", map[string]any{"dns_nameservers": []string{"10.9.9.9"}})
	ports := s.list(pool.Query{MarkID: deployment})
	first, second := ports[0].Port.Addresses[0].DNS, ports[1].Port.Addresses[0].DNS
	require.Equal(t, []netip.Addr{netip.MustParseAddr("10.9.9.9")}, first)
	assert.Same(t, &first[0], &second[0], "ports share their subnet's settings")
}

func TestAdoptionTakesOnlyBoundPortsOfOurHosts(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{})
	vm := s.AddVM(neutronfake.VMOpts{Host: host})
	add := func(o neutronfake.PortOpts) string {
		o.NetworkID, o.DeviceOwner = s.network.ID, "compute:kuryr"
		return s.AddPort(o).ID
	}
	ours := add(neutronfake.PortOpts{Host: host})
	add(neutronfake.PortOpts{Host: "node-2"})
	add(neutronfake.PortOpts{})
	add(neutronfake.PortOpts{Host: host, TrunkID: vm.TrunkID, VLAN: 5})

	adopt := pool.Adoption{NetworkIDs: []string{s.network.ID}}
	assert.Len(t, s.list(pool.Query{Adopt: &adopt}), 2)
	adopt.Hosts = func(context.Context) ([]string, error) { return []string{host}, nil }
	ports := s.list(pool.Query{Adopt: &adopt})
	require.Len(t, ports, 1)
	assert.Equal(t, ours, ports[0].Port.ID)
	adopt.Hosts = func(context.Context) ([]string, error) { return nil, nil }
	assert.Empty(t, s.list(pool.Query{Adopt: &adopt}), "no hosts is not all hosts")
}

func TestMemberIsToldWhichRightItLacks(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{})
	checkMemberIsRefused(t, s.Client(), s.MemberClient(s.network.ProjectID), s.spec)
}
