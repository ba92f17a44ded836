package pool_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// verdicts gives each host's answer as "yes", "yes, 2 warm", "unknown" or the reason against.
func (r *rig) verdicts(req pool.Request, hosts ...string) []string {
	r.t.Helper()
	fits, err := r.FilterHosts(r.ctx(), req, hosts)
	require.NoError(r.t, err)
	var verdicts []string
	for i, fit := range fits {
		assert.Equal(r.t, hosts[i], fit.Host)
		verdict := fit.Fits.String()
		if fit.Fits == pool.VerdictNo {
			verdict = string(fit.Reason)
		} else if fit.Warm > 0 {
			verdict += fmt.Sprintf(", %d warm", fit.Warm)
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts
}

func TestFilterSaysWhyAHostCannotServe(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.start()
		hosts := []string{"rack1-a", "rack2", "node-1"}
		assert.Equal(t, []string{"yes", "yes", "no-segment"}, r.verdicts(r.request(""), hosts...))

		r.fillFirstSegment()
		assert.Equal(t, []string{"segment-full", "yes", "no-segment"}, r.verdicts(r.request(""), hosts...))

		r.spec.SubnetIDs = []string{r.network.Subnets[1].ID}
		assert.Equal(t, []string{"other-segment", "yes", "no-segment"}, r.verdicts(r.request(""), hosts...))
		assert.Empty(t, r.writes())
	})
}

func TestFilterCountsIdlePortsAsRoomForANewPortButNotForABind(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.specOn("rack1-a"), 5)
		r.acquire("unplaced")

		assert.Equal(t, []string{"yes, 5 warm", "yes"}, r.verdicts(r.request("new"), "rack1-a", "rack1-b"))
		assert.Equal(t, []string{"segment-full", "segment-full"}, r.verdicts(r.request("unplaced"), "rack1-a", "rack1-b"))
	})
}

func TestFilterLetsAPlacedPortMoveWithinItsFullSegment(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.start()
		r.acquire("a")
		r.bind("a", "rack1-a")
		r.fillFirstSegment()

		assert.Equal(t, []string{"yes", "yes", "yes"}, r.verdicts(r.request("a"), "rack1-a", "rack1-b", "rack2"))
	})
}

func TestFilterTiesALentPortToTheSegmentOfItsAddress(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		own := r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID, SubnetIDs: []string{r.network.Subnets[0].ID}})

		assert.Equal(t, []string{"yes", "other-segment"}, r.verdicts(pool.Request{PortID: own.ID}, "rack1-a", "rack2"))
	})
}

func TestFilterCostsAFewCallsForHundredsOfHosts(t *testing.T) {
	onRouted(t, func(t *testing.T, r *rig) {
		hosts := numbered("rack2", 300)
		for _, host := range hosts {
			r.fake.AddHost(host, r.network.Segments[1].PhysicalNetwork)
		}
		r.start()
		r.fake.ResetCalls()

		assert.Equal(t, slices.Repeat([]string{"yes"}, 300), r.verdicts(r.request(""), hosts...))
		assert.LessOrEqual(t, r.fake.CallCount(), 6)
	})
}

func TestFilterAnswersUnknownRatherThanGuessing(t *testing.T) {
	for name, blind := range map[string]func(*rig){
		"outage": func(r *rig) { r.refuse(neutronfake.OpListAgents, neutronfake.Always) },
		"member": func(r *rig) { r.client = r.fake.MemberClient(neutronfake.DefaultProjectID) },
	} {
		t.Run(name, func(t *testing.T) {
			onRouted(t, func(t *testing.T, r *rig) {
				blind(r)
				r.start()

				assert.Equal(t, []string{"unknown", "unknown"}, r.verdicts(r.request(""), "rack2", "node-1"))
			})
		})
	}
}

func TestFilterReportsAMissingNetworkOrPort(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.start()
		for _, req := range []pool.Request{{Spec: pool.Spec{NetworkID: missingID}}, {PortID: missingID}} {
			_, err := r.FilterHosts(r.ctx(), req, []string{r.spec.Host})
			assert.ErrorIs(t, err, pool.ErrNotFound)
		}
	})
}

func TestFilterKnowsTrunks(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.nestedOptions = []nested.Option{nested.WithVLANRange(7, 7)}
		r.onDemand()
		r.start()
		r.acquire("a")
		hosts := []string{r.spec.Host, r.addHost(), "192.0.2.1"}

		assert.Equal(t, []string{"trunk-full", "yes", "no-segment"}, r.verdicts(r.request("new"), hosts...))
		assert.Equal(t, []string{"yes", "other-trunk", "other-trunk"}, r.verdicts(r.request("a"), hosts...))
	})
}
