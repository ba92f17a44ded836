package neutronfake_test

import (
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/portpool/portpool/neutronfake" //nolint:revive // the tables read better without the prefix
)

func TestSeedAloneDecidesIDsAndAddresses(t *testing.T) {
	made := func(seed uint64, reads int) []Port {
		f := newFixture(t, "10.0.0.0/24", WithSeed(seed))
		for range reads {
			f.list(ports.ListOpts{})
		}
		require.NoError(t, f.createBulk(3, "node"))
		return f.Ports()
	}
	assert.Equal(t, made(7, 0), made(7, 2))
	assert.NotEqual(t, made(7, 0), made(8, 0))
}

func TestSubnetGivesOutEachAddressOnce(t *testing.T) {
	for cidr, size := range map[string]int{"10.0.0.0/26": 61, "fd00::/122": 62} {
		f := newFixture(t, cidr)
		require.NoError(t, f.createBulk(size, ""))
		assert.ErrorContains(t, f.create(t.Context()), "IpAddressGenerationFailure")
		s, seen := f.subnet(), map[netip.Addr]bool{}
		for _, p := range f.Ports() {
			a := p.FixedIPs[0].Address
			assert.True(t, s.CIDR.Contains(a) && a != s.CIDR.Addr() && a != s.Gateway, a)
			seen[a] = true
		}
		assert.Len(t, seen, size)

		require.NoError(t, f.DeletePort(f.Ports()[0].ID))
		assert.NoError(t, f.create(t.Context()))
	}
}

func TestOverrunStrandsAddressesUnlessTurnedOff(t *testing.T) {
	for strand, lost := range map[bool]int{true: 5, false: 0} {
		f := newFixture(t, "10.0.0.0/29", WithStrandedAddresses(strand))
		assert.ErrorContains(t, f.createBulk(6, ""), "IpAddressGenerationFailure")
		assert.Equal(t, lost, f.subnet().Stranded)
		assert.Equal(t, 5-lost, f.subnet().Free)
	}
}

func TestAnyHostBindsUntilOneIsDeclared(t *testing.T) {
	f := newFixture(t, "10.0.0.0/24")
	bind := func(host string) Port { return f.addPort(PortOpts{Host: host}) }
	assert.Equal(t, "ovs", bind("anywhere").VIFType)
	f.AddHost("node")
	assert.Equal(t, "binding_failed", bind("anywhere").VIFType)

	f.RemoveHost("node")
	p := bind("node")
	assert.ErrorContains(t, f.Plug(p.ID), "binding_failed")
	f.AddHost("node")
	require.NoError(t, f.update(p.ID, map[string]any{"name": "any update retries"}))
	assert.Equal(t, "ovs", f.port(p.ID).VIFType)
}

func TestStatusFollowsPluggingAfterItsDelay(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		id := f.addPort(PortOpts{Host: "node"}).ID
		after := func(d time.Duration) string {
			time.Sleep(d)
			return f.port(id).Status
		}
		assert.Equal(t, "DOWN", after(time.Hour))
		require.NoError(t, f.Plug(id))
		assert.Equal(t, "DOWN", after(time.Second))
		assert.Equal(t, "ACTIVE", after(time.Second))
		require.NoError(t, f.Unplug(id))
		assert.Equal(t, "ACTIVE", after(4*time.Second))
		assert.Equal(t, "DOWN", after(time.Second))

		require.NoError(t, f.Plug(id))
		require.NoError(t, f.Unplug(id))
		assert.Equal(t, "DOWN", after(3*time.Second), "the activation was called off")

		f.Configure(WithActivationDelay(Never))
		require.NoError(t, f.Plug(id))
		assert.Equal(t, "DOWN", after(time.Hour))
	}, WithActivationDelay(2*time.Second), WithDeactivationDelay(5*time.Second))
}

func TestAutoPlugActivatesOnlyBoundPorts(t *testing.T) {
	f := newFixture(t, "10.0.0.0/24", WithAutoPlug())
	assert.Equal(t, "ACTIVE", f.addPort(PortOpts{Host: "node"}).Status)
	assert.Equal(t, "DOWN", f.addPort(PortOpts{}).Status)
}

func TestSubportsFollowTheirVMAndOutliveIt(t *testing.T) {
	f := newFixture(t, "10.0.0.0/24")
	vm := f.AddVM(VMOpts{IP: "172.16.0.9", Unplugged: true})
	assert.Equal(t, []string{vm.PortID}, f.list(ports.ListOpts{FixedIPs: []ports.FixedIPOpts{{IPAddress: "172.16.0.9"}}}))
	sub := f.addPort(PortOpts{TrunkID: vm.TrunkID, VLAN: 7})
	assert.Equal(t, []Subport{{PortID: sub.ID, VLAN: 7}}, f.Trunks()[0].Subports)
	assert.Equal(t, "DOWN", sub.Status)
	require.NoError(t, f.Plug(vm.PortID))
	assert.Equal(t, "ACTIVE", f.port(sub.ID).Status)

	require.NoError(t, f.RemoveVM(vm))
	sub = f.port(sub.ID)
	assert.Equal(t, []string{"DOWN", "", ""}, []string{sub.Status, sub.TrunkID, sub.DeviceOwner})
	assert.Empty(t, f.Trunks())
	assert.ErrorContains(t, f.RemoveVM(vm), "PortNotFound")
}

func TestRoutedNetworkGivesAHostItsSegment(t *testing.T) {
	f := newFixture(t, "10.0.0.0/24")
	f.network = f.AddNetwork(NetworkOpts{Segments: []SegmentOpts{
		{CIDRs: []string{"10.1.0.0/24"}, Hosts: []string{"a"}}, {CIDRs: []string{"10.2.0.0/24"}, Hosts: []string{"b"}},
	}})
	assert.Equal(t, f.network.Segments[1].SubnetIDs[0], f.addPort(PortOpts{Host: "b"}).FixedIPs[0].SubnetID)
	assert.ErrorContains(t, f.createBulk(1, "c"), "HostNotConnectedToAnySegment")
}

func TestRoutedNetworkCanBeSeededThroughTheAPIAlone(t *testing.T) {
	f := fixture{Server: Start(t), t: t}
	p := &player{admin: f.Client(), values: map[string]any{}}
	for _, line := range []string{
		`net = POST networks {"network":{"provider:network_type":"flat","provider:physical_network":"one"}}`,
		`first = GET segments`,
		`second = POST segments {"segment":{"network_id":"$net","network_type":"flat","physical_network":"two","name":"b"}}`,
		`one = POST subnets {"subnet":{"network_id":"$net","segment_id":"${first.0}","cidr":"10.1.0.0/24","ip_version":4}}`,
		`two = POST subnets {"subnet":{"network_id":"$net","segment_id":"$second","cidr":"10.2.0.0/24","ip_version":4}}`,
	} {
		require.Less(t, p.play(t, parseStep(t, "", line)).status, http.StatusBadRequest, line)
	}
	for host, subnet := range map[string]string{"a": "$one", "b": "$two"} {
		bound := f.AddPort(PortOpts{NetworkID: p.expand("$net"), Host: host})
		assert.Equal(t, p.expand(subnet), bound.FixedIPs[0].SubnetID)
		assert.Equal(t, "ovs", bound.VIFType)
	}
}

func TestDeletingAPortDetachesItsFloatingIP(t *testing.T) {
	f := newFixture(t, "10.0.0.0/24")
	p := f.addPort(PortOpts{})
	ip, err := f.AttachFloatingIP(p.ID)
	require.NoError(t, err)
	assert.Equal(t, p.ID, ip.PortID)
	assert.Equal(t, p, f.port(p.ID), "the port shows nothing of it")

	require.NoError(t, f.DeletePort(p.ID))
	ip.PortID = ""
	assert.Equal(t, []FloatingIP{ip}, f.FloatingIPs())
}

func TestPortQuotaIsUnlimitedUntilSet(t *testing.T) {
	f := newFixture(t, "10.0.0.0/22")
	require.NoError(t, f.createBulk(501, ""))
	f.SetPortQuota(DefaultProjectID, 502)
	assert.ErrorContains(t, f.createBulk(2, ""), "OverQuota")
	assert.NoError(t, f.createBulk(1, ""))
}

func TestSeedingPanicsWithNeutronsRefusal(t *testing.T) {
	assert.PanicsWithError(t, "neutronfake: NetworkNotFound: Network n could not be found.", func() {
		Start(t).AddPort(PortOpts{NetworkID: "n"})
	})
}

func TestPagesAndIndexesKeepUpWithChanges(t *testing.T) {
	f := newFixture(t, "10.0.0.0/24", WithPageLimit(4))
	for round := range 4 {
		require.NoError(t, f.createBulk(15, ""))
		for i, p := range f.Ports() {
			if i%4 == round {
				require.NoError(t, f.DeletePort(p.ID))
			} else {
				require.NoError(t, f.update(p.ID, map[string]any{"description": map[bool]string{true: "Mine "}[i%9 == round+1]}))
			}
		}
		var all, mine []string
		for _, p := range f.NetworkPorts(f.network.ID) {
			if all = append(all, p.ID); p.Description != "" {
				mine = append(mine, p.ID)
			}
		}
		require.True(t, slices.IsSorted(all))
		require.NotEmpty(t, mine)
		f.ResetCalls()
		assert.Equal(t, all, f.list(ports.ListOpts{}))
		assert.Greater(t, f.CallCount(), len(all)/4)
		assert.Equal(t, mine, f.list(ports.ListOpts{Description: "mine"}))
	}
}

func TestGeneratedSequencesLoseNoAddress(t *testing.T) {
	for seed := range uint64(20) {
		p, fake := fakePlayer(t, stockSite(Release21))
		fake.Configure(WithStrandedAddresses(false))
		for _, s := range generate(t, seed, 100) {
			p.play(t, s)
		}
		held := map[netip.Addr]bool{}
		for _, port := range fake.Ports() {
			for _, ip := range port.FixedIPs {
				require.False(t, held[ip.Address], "seed %d: two ports hold %s", seed, ip.Address)
				held[ip.Address] = true
			}
		}
		require.NoError(t, fake.RemoveVM(VM{PortID: p.expand("$parent")}))
		for _, port := range fake.Ports() {
			require.NoError(t, fake.DeletePort(port.ID))
		}
		subnet, _ := fake.Subnet(p.expand("$sub"))
		assert.Equal(t, 8, subnet.Free, "seed %d", seed)
		assert.Equal(t, "204", p.play(t, parseStep(t, "", "DELETE security-groups/$sg")).outcome(), "seed %d", seed)
	}
}
