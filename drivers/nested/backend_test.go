package nested_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/internal/neutronapi/drivertest"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooltest"
)

const deployment = "test"

// site is a fake with a VM and a pod network, and a Backend with a member's rights.
type site struct {
	*neutronfake.Server
	t           *testing.T
	pods, nodes neutronfake.Network
	vm          neutronfake.VM
	spec        pool.Spec
	backend     *nested.Backend
}

func newSite(t *testing.T, opts ...nested.Option) *site {
	s := &site{Server: neutronfake.Start(t), t: t}
	s.pods = s.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/16"}})
	s.nodes = s.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"192.168.0.0/16"}})
	s.vm = s.AddVM(neutronfake.VMOpts{NetworkID: s.nodes.ID})
	s.spec = pool.Spec{Host: s.vm.IP.String(), NetworkID: s.pods.ID}
	s.restart(opts...)
	return s
}

func (s *site) member() *gophercloud.ServiceClient {
	return s.MemberClient(neutronfake.DefaultProjectID)
}

func (s *site) restart(opts ...nested.Option) {
	var err error
	s.backend, err = nested.NewBackend(s.member(), opts...)
	require.NoError(s.t, err)
}

func (s *site) target() pool.Target {
	s.t.Helper()
	target, err := s.backend.Resolve(s.t.Context(), s.spec)
	require.NoError(s.t, err)
	return target
}

func (s *site) tryCreate(count int) ([]pool.Observation, error) {
	mark := pool.Mark{ID: deployment, Driver: nested.Name, Record: pool.RecordNames}
	return s.backend.Create(s.t.Context(), pool.Order{Target: s.target(), Count: count, Name: pool.IdleName, Description: mark.String()})
}

func (s *site) create(count int) []pool.Observation {
	s.t.Helper()
	made, err := s.tryCreate(count)
	require.NoError(s.t, err)
	return made
}

func (s *site) tryAttach(ports []pool.Observation) ([]pool.Observation, error) {
	return s.backend.Attach(s.t.Context(), s.target(), ports)
}

func (s *site) attach(ports []pool.Observation) []pool.Observation {
	s.t.Helper()
	attached, err := s.tryAttach(ports)
	require.NoError(s.t, err)
	require.Len(s.t, attached, len(ports))
	for _, port := range attached {
		stored, _ := s.Port(port.Port.ID)
		assert.Equal(s.t, stored.TrunkID, port.Port.TrunkID)
		assert.Equal(s.t, stored.VLAN, port.Port.VLAN)
	}
	return attached
}

func (s *site) delete(ports []pool.Observation) {
	s.t.Helper()
	gone, err := s.backend.Delete(s.t.Context(), handles(ports))
	require.NoError(s.t, err)
	assert.Len(s.t, gone, len(ports))
}

func (s *site) list(query pool.Query) []pool.Observation {
	s.t.Helper()
	ports, err := s.backend.List(s.t.Context(), query)
	require.NoError(s.t, err)
	return ports
}

// foreignSubport adds a subport that someone else made.
func (s *site) foreignSubport(vm neutronfake.VM, vlan int) string {
	return s.AddPort(neutronfake.PortOpts{NetworkID: s.pods.ID, TrunkID: vm.TrunkID, VLAN: vlan}).ID
}

// put changes the cloud behind the Backend's back.
func (s *site) put(path string, body map[string]any) {
	s.t.Helper()
	client := s.DirectClient()
	_, err := client.Put(s.t.Context(), client.ServiceURL(path), body, nil, &gophercloud.RequestOpts{OkCodes: []int{http.StatusOK}}) //nolint:bodyclose // gophercloud closes it.
	require.NoError(s.t, err)
}

func (s *site) detach(portID string) {
	s.put("trunks/"+s.vm.TrunkID+"/remove_subports", map[string]any{"sub_ports": []any{map[string]string{"port_id": portID}}})
}

// calls counts the requests that do makes.
func (s *site) calls(do func(), ops ...neutronfake.Op) int {
	s.ResetCalls()
	do()
	return s.CallCount(ops...)
}

func handles(ports []pool.Observation) (all []pool.Handle) {
	for _, port := range ports {
		all = append(all, port.Handle)
	}
	return all
}

func vlans(ports []pool.Observation) (all []int) {
	for _, port := range ports {
		all = append(all, port.Port.VLAN)
	}
	return all
}

func TestConformanceAsAMember(t *testing.T) {
	s := newSite(t)
	pooltest.Run(t, drivertest.OnFake(s.Server, pooltest.Fixture{
		NewBackend: func() (pool.Backend, error) { return nested.NewBackend(s.member()) },
		Spec:       s.spec,
		Soil: func(_ *testing.T, id string) {
			s.put("ports/"+id, map[string]any{"port": map[string]string{"device_id": "someone", "device_owner": "compute:other"}})
		},
	}))
}

func TestBadOptionsAreRefused(t *testing.T) {
	client := neutronfake.Start(t).Client()
	for _, opt := range []nested.Option{
		nested.WithVLANRange(0, 10), nested.WithVLANRange(1, 4095), nested.WithVLANRange(11, 10),
		nested.WithNodeSubnets("a", ""), nested.WithDeviceOwner("network:dhcp"),
	} {
		_, err := nested.New(client, pool.DefaultConfig(deployment), opt)
		assert.ErrorIs(t, err, pool.ErrInvalid)
	}
}

func TestAHostNeedsExactlyOneTrunk(t *testing.T) {
	s := newSite(t)
	twin := s.AddVM(neutronfake.VMOpts{IP: s.spec.Host, NetworkID: s.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"192.168.0.0/16"}}).ID})
	trunkless := s.AddPort(neutronfake.PortOpts{NetworkID: s.nodes.ID}).FixedIPs[0].Address.String()
	for host, want := range map[string]error{"": pool.ErrUnsupported, "node-1": pool.ErrInvalid, trunkless: pool.ErrNotFound, s.spec.Host: pool.ErrConflict} {
		_, err := s.backend.Resolve(t.Context(), pool.Spec{Host: host, NetworkID: s.pods.ID})
		assert.ErrorIs(t, err, want, host)
		assert.ErrorContains(t, err, host)
	}

	s.restart(nested.WithNodeSubnets(strings.ToUpper(s.nodes.Subnets[0].ID)))
	port := s.attach(s.create(1))[0]
	assert.Equal(t, s.vm.TrunkID, port.Port.TrunkID, "not %s", twin.TrunkID)
}

func TestEveryAddressOfAVMNamesTheSameHost(t *testing.T) {
	s := newSite(t)
	vm := s.AddVM(neutronfake.VMOpts{NetworkID: s.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"fd00::/64", "172.20.0.0/24"}}).ID})
	parent, _ := s.Port(vm.PortID)
	require.Len(t, parent.FixedIPs, 2)
	for _, ip := range parent.FixedIPs {
		s.spec.Host = strings.ToUpper(ip.Address.StringExpanded())
		assert.True(t, strings.HasPrefix(s.target().Spec.Host, "172.20.0."), s.spec.Host)
	}
	s.attach(s.create(1))
	want := s.target().Spec
	s.restart()
	assert.Equal(t, want, s.list(pool.Query{MarkID: deployment})[0].Spec)
}

func TestASubportOnARoutedNetworkNeedsASubnet(t *testing.T) {
	s := newSite(t)
	routed := s.AddNetwork(neutronfake.NetworkOpts{MTU: 1400, Segments: []neutronfake.SegmentOpts{{CIDRs: []string{"10.1.0.0/24"}}, {CIDRs: []string{"10.2.0.0/24"}}}})
	_, err := s.backend.Resolve(t.Context(), pool.Spec{Host: s.spec.Host, NetworkID: routed.ID})
	assert.ErrorIs(t, err, pool.ErrInvalid)

	s.spec = pool.Spec{Host: s.spec.Host, SubnetIDs: routed.Segments[1].SubnetIDs}
	assert.Equal(t, s.spec.SubnetIDs, s.attach(s.create(2))[1].Spec.SubnetIDs)
}

func TestAMemberCanUseANetworkThatIsSharedWithIt(t *testing.T) {
	s := newSite(t)
	shared := s.AddNetwork(neutronfake.NetworkOpts{ProjectID: "provider", Shared: true, CIDRs: []string{"10.1.0.0/24"}})
	s.spec.NetworkID, s.spec.ProjectID = shared.ID, neutronfake.DefaultProjectID
	port := s.attach(s.create(1))[0]
	assert.NoError(t, s.backend.Update(t.Context(), port.Handle, pool.Change{Scrub: true, Filter: &pool.Filter{Security: pool.DenyAll}}))

	free, err := s.backend.FreeAddresses(t.Context(), shared.ID)
	require.NoError(t, err)
	assert.Empty(t, free, "it cannot see the ports of others there")
}

func TestAMemberCountsAddressesOnItsOwnNetwork(t *testing.T) {
	s := newSite(t)
	own := s.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.1.0.0/29", "fd00::/64"}})
	s.AddPort(neutronfake.PortOpts{NetworkID: own.ID, ProjectID: "guest"})
	free, err := s.backend.FreeAddresses(t.Context(), own.ID)
	require.NoError(t, err)
	assert.Equal(t, 4, free[own.Subnets[0].ID])
	assert.Greater(t, free[own.Subnets[1].ID], 1_000_000)
	assert.Equal(t, 1, s.calls(func() { _, _ = s.backend.FreeAddresses(t.Context(), own.ID) }), "it does not ask again for what it may not read")
}

func TestEachCallCostsFewRequests(t *testing.T) {
	s := newSite(t)
	s.target()
	var ports []pool.Observation
	assert.Equal(t, 1, s.calls(func() { s.list(pool.Query{MarkID: deployment}) }), "an empty deployment")
	assert.Equal(t, 1, s.calls(func() { ports = s.create(40) }))
	assert.Equal(t, 2, s.calls(func() { ports = s.attach(ports) }))
	assert.True(t, ports[0].Port.Active, "the status is read after attaching")
	assert.Equal(t, 4, s.calls(func() { s.list(pool.Query{Ports: handles(ports)}) }), "recycling")
	assert.Equal(t, 1, s.calls(func() { s.delete(ports) }, neutronfake.OpRemoveSubports))

	for range 210 {
		s.spec.Host = s.AddVM(neutronfake.VMOpts{NetworkID: s.nodes.ID}).IP.String()
		s.attach(s.create(1))
	}
	s.restart()
	assert.Equal(t, 8, s.calls(func() { ports = s.list(pool.Query{MarkID: deployment}) }), "a restart")
	hosts := map[string]bool{}
	for _, port := range ports {
		hosts[port.Spec.Host] = true
	}
	assert.Len(t, hosts, 210)
}

func TestOnlyTheTrunksListMakesASubport(t *testing.T) {
	s := newSite(t)
	s.Configure(neutronfake.WithDeactivationDelay(neutronfake.Never))
	ports := s.attach(s.create(3))
	s.detach(ports[0].Port.ID)
	s.put("ports/"+ports[0].Port.ID, map[string]any{"port": map[string]string{"device_owner": "trunk:subport"}})

	loose := s.list(pool.Query{Ports: handles(ports[:1])})[0]
	assert.ErrorIs(t, loose.Defect, pool.ErrBinding)
	assert.Empty(t, loose.Spec.Host)
	assert.Empty(t, loose.Port.TrunkID)

	require.NoError(t, s.DeletePort(ports[1].Port.ID))
	s.delete(ports)
	assert.Empty(t, s.NetworkPorts(s.pods.ID), "a batch with strangers in it is deleted whole")
}

func TestAPortIsFoundAndDeletedOnAnotherTrunk(t *testing.T) {
	s := newSite(t, nested.WithVLANRange(5, 9))
	ports, other := s.attach(s.create(1)), s.AddVM(neutronfake.VMOpts{NetworkID: s.nodes.ID})
	s.detach(ports[0].Port.ID)
	s.put("trunks/"+other.TrunkID+"/add_subports", map[string]any{"sub_ports": []any{
		map[string]any{"port_id": ports[0].Port.ID, "segmentation_type": "vlan", "segmentation_id": 77},
	}})
	moved := s.list(pool.Query{Ports: handles(ports)})[0]
	assert.Equal(t, other.IP.String(), moved.Spec.Host)
	assert.Equal(t, 77, moved.Port.VLAN)

	_, err := s.tryAttach(ports)
	assert.ErrorIs(t, err, pool.ErrPortGone)
	s.delete(ports)
}

func TestAdoptionTakesOnlySubportsOfOurVMs(t *testing.T) {
	s := newSite(t)
	ours, sibling := s.foreignSubport(s.vm, 5), s.foreignSubport(s.AddVM(neutronfake.VMOpts{NetworkID: s.nodes.ID}), 5)
	s.foreignSubport(s.AddVM(neutronfake.VMOpts{}), 5) // another cluster's
	s.AddPort(neutronfake.PortOpts{NetworkID: s.pods.ID, DeviceOwner: "trunk:subport"})
	adopt := pool.Adoption{NetworkIDs: []string{s.pods.ID}}
	taken := func() (ids []string) {
		for _, port := range s.list(pool.Query{Adopt: &adopt}) {
			ids = append(ids, port.Port.ID)
		}
		return ids
	}

	_, err := s.backend.List(t.Context(), pool.Query{Adopt: &adopt})
	assert.ErrorIs(t, err, pool.ErrInvalid, "with neither node subnets nor hosts")
	s.restart(nested.WithNodeSubnets(s.nodes.Subnets[0].ID))
	assert.ElementsMatch(t, []string{ours, sibling}, taken())
	adopt.Hosts = func(context.Context) ([]string, error) { return []string{"metal-1", s.spec.Host}, nil }
	assert.Equal(t, []string{ours}, taken())
	s.restart()
	assert.Equal(t, []string{ours}, taken())
}

func TestSurveyTellsOfMissingAndFullTrunks(t *testing.T) {
	for _, extra := range []int{0, 400} {
		s := newSite(t, nested.WithVLANRange(5, 5))
		full := s.AddVM(neutronfake.VMOpts{NetworkID: s.nodes.ID})
		s.foreignSubport(full, 5)
		s.foreignSubport(s.vm, 6)
		hosts := []string{s.spec.Host, full.IP.String(), "192.0.2.1", "metal-1"}
		for range extra {
			hosts = append(hosts, s.AddVM(neutronfake.VMOpts{NetworkID: s.nodes.ID}).IP.String())
		}
		subnets := []string{s.pods.Subnets[0].ID}
		assert.LessOrEqual(t, s.calls(func() {
			sites, err := s.backend.Survey(t.Context(), s.spec, hosts)
			require.NoError(t, err)
			assert.Equal(t, []pool.Site{
				{Reaches: pool.VerdictYes, SubnetIDs: subnets, HasAddress: pool.VerdictYes},
				{Reaches: pool.VerdictYes, SubnetIDs: subnets, HasAddress: pool.VerdictYes, TrunkFull: true},
				{Reaches: pool.VerdictNo}, {Reaches: pool.VerdictNo},
			}, sites[:4])
		}), 7)
	}
}
