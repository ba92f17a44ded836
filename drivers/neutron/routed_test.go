package neutron_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// newRoutedSite gives node-1 and node-2 a segment each, and node-3 none.
func newRoutedSite(t *testing.T, first, second []string) *site {
	s := newSite(t, neutronfake.NetworkOpts{Segments: []neutronfake.SegmentOpts{
		{CIDRs: first, Hosts: []string{"node-1", "node-1b"}}, {CIDRs: second, Hosts: []string{"node-2"}},
	}})
	s.AddHost("node-3")
	return s
}

func TestRoutedPortFollowsItsHost(t *testing.T) {
	s := newRoutedSite(t, []string{"10.0.1.0/30"}, []string{"10.0.2.0/24"})
	checkRoutedMoves(t, s.backend, routedSite{
		networkID: s.network.ID, hosts: []string{"node-1", "node-2", "node-3"},
		subnetIDs: []string{s.network.Subnets[0].ID, s.network.Subnets[1].ID},
	})
}

func TestBindWritesAtMostOnce(t *testing.T) {
	s := newRoutedSite(t, []string{"10.0.1.0/24"}, []string{"10.0.2.0/30"})
	ports := s.ports(2)
	for _, step := range []struct {
		port int
		host string
		want error
	}{{0, "node-2", nil}, {1, "node-2", pool.ErrNoAddresses}, {1, "node-3", pool.ErrBinding}, {0, "", nil}, {1, "node-2", nil}} {
		assert.Equal(t, 1, s.calls(func() {
			_, err := s.backend.Bind(t.Context(), ports[step.port].Handle, to(step.host))
			assert.ErrorIs(t, err, step.want, "%+v", step)
		}, neutronfake.OpUpdatePort), "%+v", step)
	}
}

func TestMoveWithinASegmentKeepsTheAddress(t *testing.T) {
	s := newRoutedSite(t, []string{"10.0.1.0/24"}, []string{"10.0.2.0/24"})
	port := s.ports(1)[0]
	moved, err := s.backend.Bind(t.Context(), port.Handle, to("node-1b"))
	require.NoError(t, err)
	assert.Equal(t, port.Port.Addresses, moved.Port.Addresses)
}

func TestMoveTakesTheSubnetThatHasRoomInEachFamily(t *testing.T) {
	s := newRoutedSite(t, []string{"10.0.1.0/24", "fd00:1::/64"}, []string{"10.0.2.0/30", "10.0.3.0/30", "fd00:2::/64"})
	for _, port := range s.ports(2) {
		moved, err := s.backend.Bind(t.Context(), port.Handle, to("node-2"))
		require.NoError(t, err)
		assert.Len(t, moved.Spec.SubnetIDs, 2)
		assert.Subset(t, s.network.Segments[1].SubnetIDs, moved.Spec.SubnetIDs)
	}
}

func TestAHostThatHasJustJoinedASegmentIsFound(t *testing.T) {
	s := newRoutedSite(t, []string{"10.0.1.0/24"}, []string{"10.0.2.0/24"})
	port := s.ports(1)[0]
	s.AddHost("node-4", s.network.Segments[1].PhysicalNetwork)
	moved, err := s.backend.Bind(t.Context(), port.Handle, to("node-4"))
	require.NoError(t, err)
	assert.Equal(t, s.network.Segments[1].SubnetIDs, moved.Spec.SubnetIDs)
}

func TestBindRefusesAProfileThatIsNoObject(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{})
	_, err := s.backend.Bind(t.Context(), s.ports(1)[0].Handle, pool.Move{Placement: pool.Placement{Host: host, Profile: json.RawMessage(`[1]`)}})
	assert.ErrorIs(t, err, pool.ErrInvalid)
}

func TestSurveyCostsTheSameForAnyNumberOfHosts(t *testing.T) {
	s := newRoutedSite(t, []string{"10.0.1.0/24"}, []string{"10.0.2.0/24"})
	hosts := []string{"node-1", "node-2", "node-1b"}
	for i := range 500 {
		hosts = append(hosts, fmt.Sprint("host-", i))
	}
	s.RemoveHost("node-1b")
	first := s.network.Segments[0].SubnetIDs
	assert.LessOrEqual(t, s.calls(func() {
		sites, err := s.backend.Survey(t.Context(), pool.Spec{SubnetIDs: first}, hosts)
		require.NoError(t, err)
		assert.Equal(t, []pool.Site{
			{Reaches: pool.VerdictYes, SubnetIDs: first, HasAddress: pool.VerdictYes},
			{Reaches: pool.VerdictYes, HasAddress: pool.VerdictNo}, // on another segment
			{Reaches: pool.VerdictNo}, // dead
			{Reaches: pool.VerdictNo}, // unknown to Neutron
		}, sites[:4])
	}), 6)
}

func TestSurveyIsNotMisledByAGatewayPort(t *testing.T) {
	s := newSite(t, neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/30"}})
	s.send(http.MethodPost, "ports", "port", map[string]any{"network_id": s.network.ID, "fixed_ips": []any{map[string]string{"ip_address": "10.0.0.1"}}})
	for _, want := range []pool.Verdict{pool.VerdictYes, pool.VerdictNo} {
		sites, err := s.backend.Survey(t.Context(), s.spec, []string{host})
		require.NoError(t, err)
		assert.Equal(t, want, sites[0].HasAddress)
		_, _ = s.backend.Create(t.Context(), order(resolve(t, s.backend, s.spec), 1))
	}
}

func TestSurveyDoesNotGuessWhatItCannotSee(t *testing.T) {
	s := newRoutedSite(t, []string{"10.0.1.0/24"}, []string{"10.0.2.0/24"})
	sites, err := newBackend(t, s.MemberClient(s.network.ProjectID)).Survey(t.Context(), s.spec, []string{"node-1", "node-3"})
	require.NoError(t, err)
	assert.Equal(t, []pool.Site{{}, {}}, sites)
}
