package main

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
)

// onFake returns a bench whose fake is as slow as the lab, for use in a synctest bubble.
func onFake(t *testing.T, args string) (*bench, *neutronfake.Server) {
	t.Helper()
	opts, err := parseFlags(strings.Fields("--fake-speed 1 "+args), io.Discard)
	require.NoError(t, err)
	fake := neutronfake.Start(t)
	return &bench{site: fakeSite(fake, opts), opts: opts, current: newRun(opts), progress: io.Discard, save: func() error { return nil }}, fake
}

func (b *bench) results() *results { return &results{Runs: []*run{b.current}} }

func assertNothingLeft(t *testing.T, b *bench, fake *neutronfake.Server) {
	t.Helper()
	fake.Wait()
	assert.Len(t, fake.Ports(), fakeHosts, "only the VMs' ports stay")
	_, exists := fake.Network(b.networkID)
	assert.False(t, exists)
}

func TestEveryTargetIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, fake := onFake(t, "--scenarios all --sizes 1,50 --repeats 1 --limit 10x2 --churn-for 4s")
		require.NoError(t, b.run(t.Context()))

		targets := map[string][]string{}
		for _, r := range b.results().ratios() {
			if r.AtMost != nil || r.AtLeast != nil {
				targets[r.Driver] = append(targets[r.Driver], r.What)
			}
		}
		both := []string{
			"first pod, cold: time / one plain create's", "1 pod, cold: time / no pool's",
			"1 pod, cold but looked up before: time / no pool's", "50 pods, cold: time / no pool's",
			"50 pods, cold: time / that of Kuryr's policy", "50 pods, cold: time / the limit",
			"50 pods, cold: median pod's time / that of Kuryr's policy",
			"50 pods, warm: times faster than no pool", "50 pods, warm: requests",
			"20 pods at 5 a second: requests per pod", "idle: requests a minute",
		}
		assert.ElementsMatch(t, slices.Concat(both, []string{"50 pods, warm: requests to know them ACTIVE"}), targets["nested"])
		assert.ElementsMatch(t, slices.Concat(both, []string{
			"50 pods, plugged: requests other than lists", "50 pods, plugged: list calls at once",
			"50 pods, plugged: list calls in the busiest second", "50 pods, plugged: longest delay in seeing ACTIVE, seconds",
		}), targets["neutron"])
		assertNothingLeft(t, b, fake)
	})
}

func TestBaselinesSendWhatTheDriversSend(t *testing.T) {
	for _, driver := range allDrivers {
		synctest.Test(t, func(t *testing.T) {
			b, fake := onFake(t, "--scenarios pool,nopool --sizes 1 --repeats 1 --drivers "+driver)
			require.NoError(t, b.run(t.Context()))

			kinds := map[bool]map[string]any{}
			for _, call := range fake.Calls() {
				if call.Op != neutronfake.OpCreatePort {
					continue
				}
				var body struct {
					Port  map[string]any
					Ports []map[string]any
				}
				require.NoError(t, json.Unmarshal([]byte(call.Body), &body))
				fields := append(body.Ports, body.Port)[0]
				byBaseline := fields["description"] == b.current.ID
				maps.DeleteFunc(fields, func(name string, _ any) bool { return name == "description" })
				// A network's first create cannot know yet whether it may send port_security_enabled.
				if len(fields) > len(kinds[byBaseline]) {
					kinds[byBaseline] = fields
				}
			}
			require.Len(t, kinds, 2)
			assert.Equal(t, kinds[false], kinds[true], driver)
		})
	}
}

func TestOneTrialOfKuryrsPolicyGivesEverySize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, fake := onFake(t, "--scenarios kuryr --sizes 1,10,25 --repeats 1 --drivers nested")
		require.NoError(t, b.run(t.Context()))

		of := func(pods int) figures {
			return b.results().rounds()[0][series{scenarioBurst, "nested", policyKuryr, pods}]
		}
		assert.InDelta(t, of(1)[figureLast], of(10)[figureLast], 0)
		assert.InDelta(t, 3, of(25)[figureLast]/of(25)[figureFirst], 1)
		assert.Equal(t, []float64{2, 9, 6, 5},
			[]float64{of(1)[figureRequests], of(1)[figureIdlePorts], of(25)[figureRequests], of(25)[figureIdlePorts]})
		assert.Equal(t, 2+3, fake.CallCount(neutronfake.OpCreatePort), "two to warm up, and three batches")
	})
}

func TestRivalsTakeTurnsAndOnlyTheFastestShapeIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := onFake(t, "--scenarios pool,nopool,limit --sizes 10 --repeats 2 --drivers neutron --limit 10x1,5x2")
		require.NoError(t, b.run(t.Context()))

		var order []string
		for _, s := range b.current.Samples {
			order = append(order, s.Policy)
		}
		assert.Equal(t, []string{
			policyNone, policyCold, policyWarm, "plain 10x1", "plain 5x2",
			policyCold, policyWarm, "plain 5x2", policyNone,
		}, order)
	})
}

func TestTheCapsOnCallsReachThePool(t *testing.T) {
	last := func(flags string) (seconds float64) {
		synctest.Test(t, func(t *testing.T) {
			b, _ := onFake(t, "--scenarios pool,nopool --sizes 20 --repeats 1 --drivers neutron "+flags)
			require.NoError(t, b.run(t.Context()))
			seconds = b.results().values(series{scenarioBurst, "neutron", policyCold, 20}, figureLast)[0]
		})
		return seconds
	}
	usual := last("")
	assert.Greater(t, last("--max-calls 1"), 1.3*usual)
	assert.Greater(t, last("--max-calls-per-pool 1"), 1.3*usual)
}

func TestAnInterruptAtAnyMomentLeavesNothing(t *testing.T) {
	for after := 10 * time.Millisecond; after < 30*time.Second; after += 1700 * time.Millisecond {
		synctest.Test(t, func(t *testing.T) {
			b, fake := onFake(t, "--scenarios pool,nopool,active --sizes 3")
			ctx, cancel := context.WithTimeout(t.Context(), after)
			defer cancel()
			assert.ErrorIs(t, b.run(ctx), context.DeadlineExceeded, "interrupted after %v", after)
			assertNothingLeft(t, b, fake)
		})
	}
}

func TestAFailedTrialIsReportedAndTheOthersGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, fake := onFake(t, "--scenarios kuryr --sizes 10 --repeats 2 --drivers neutron")
		fake.SetFaultFunc(func(call neutronfake.Call) *neutronfake.Fault {
			if call.Items == kuryrBatch && b.round == 1 {
				return &neutronfake.Fault{Effect: neutronfake.Applied}
			}
			return nil
		})
		assert.ErrorContains(t, b.run(t.Context()), "neutron, burst of 10, Kuryr's policy")
		require.Len(t, b.current.Samples, 1)
		assert.Equal(t, 2, b.current.Samples[0].Round)
		assertNothingLeft(t, b, fake)
	})
}

func TestOtherSubportsOfTheTrunkAreLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, fake := onFake(t, "--scenarios hosts --sizes 10 --repeats 1 --drivers nested")
		trunk := fake.Trunks()[0]
		network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
		other := fake.AddPort(neutronfake.PortOpts{NetworkID: network.ID, TrunkID: trunk.ID, VLAN: 1})

		require.NoError(t, b.run(t.Context()))
		trunk, _ = fake.Trunk(trunk.ID)
		assert.Equal(t, []neutronfake.Subport{{PortID: other.ID, VLAN: 1}}, trunk.Subports)
	})
}

func TestAnUnknownHostOrVMIsRefusedBeforeAnyTrial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, fake := onFake(t, "")
		fake.AddHost("another")
		assert.ErrorContains(t, b.run(t.Context()), `cannot be bound to the host "node-1"`)
		assertNothingLeft(t, b, fake)

		b, _ = onFake(t, "")
		b.opts.vms = []string{"192.0.2.1"}
		assert.ErrorContains(t, b.run(t.Context()), `0 trunks have a parent port with the address "192.0.2.1"`)
	})
}
