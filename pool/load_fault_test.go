package pool_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// troubles are the ways in which a part of Neutron keeps its callers waiting.
var troubles = map[string]neutronfake.Fault{
	"hangs":   {Reply: neutronfake.Hang},
	"is slow": {Reply: neutronfake.SlowReply, Delay: 20 * time.Second},
	"fails":   {Status: http.StatusInternalServerError},
}

// afflict gives a fault to every call that mentions one of the ids.
func (r *rig) afflict(fault neutronfake.Fault, op neutronfake.Op, ids ...string) {
	r.fake.SetFaultFunc(func(call neutronfake.Call) *neutronfake.Fault {
		for _, id := range ids {
			if (op == neutronfake.AnyOp || op == call.Op) && strings.Contains(call.Path+call.Query+call.Body, id) {
				return &fault
			}
		}
		return nil
	})
}

func TestLoadSickNetworkDelaysNoOther(t *testing.T) {
	for trouble, fault := range troubles {
		for calls, op := range map[string]neutronfake.Op{"every call": neutronfake.AnyOp, "a create": neutronfake.OpCreatePort} {
			t.Run(calls+" "+trouble, func(t *testing.T) {
				underLoad(t, func(t *testing.T, r *rig) {
					specs, sick := r.addHosts(sized(20, 200)), r.addNetwork("10.1.0.0/16")
					r.cfg.Min, r.cfg.MaxCalls = sized(0, r.cfg.Min), sized(16, 0)
					r.likeTheLab(8)
					r.start()
					r.afflict(fault, op, sick.ID)
					stuck := r.crowd("stuck").burst(3*len(specs), onNetwork(sick, specs)...)

					median, longest := r.crowd("healthy").trickle(7*time.Second, specs[:sized(10, 60)]...).waits()
					assert.Less(t, median, sized(2*time.Second, 3*time.Second))
					assert.Less(t, longest, 5*time.Second)
					r.fake.ClearFaults()
					stuck.waits()
					r.assertAccountedFor()
				})
			})
		}
	}
}

// assertHealthyAreServed allows for finding out which hosts are sick. Each shows
// it only by an overdue call, so that takes longer when dozens fall sick at once.
func (r *rig) assertHealthyAreServed(healthy []pool.Spec, sick int) {
	median, longest := r.crowd("healthy").trickle(7*time.Second, healthy...).waits()
	assert.Less(r.t, median, 2*time.Second)
	assert.Less(r.t, longest, max(5*time.Second, time.Duration(sick)*time.Second/2))
}

func TestLoadSickTrunksDelayNoOther(t *testing.T) {
	for trouble, fault := range troubles {
		for _, trunks := range sized([]int{1, 3}, []int{1, 8, 50}) {
			t.Run(fmt.Sprint(trunks, " ", trouble), func(t *testing.T) {
				onVM(t, func(_ *testing.T, r *rig) {
					r.enlarge()
					r.cfg.Min, r.cfg.Max, r.cfg.MaxCalls = 0, 1, sized(16, 0)
					var sick []pool.Spec
					var ids []string
					for i, spec := range r.addHosts(trunks) {
						ids = append(ids, r.vms[i+1].TrunkID)
						// More pods than this would keep Neutron busy for minutes, sick trunks or none.
						for range min(sized(2, 10), 50/trunks) {
							spec.SecurityGroupIDs = []string{r.addGroup()}
							sick = append(sick, spec)
						}
					}
					healthy, leaving := r.addHosts(10), r.inherit(2*len(sick), sick)
					r.start()
					r.likeTheLab(8)
					r.afflict(fault, neutronfake.AnyOp, ids...)
					stuck := r.crowd("stuck").burst(4*len(sick), sick...)
					for _, owner := range leaving {
						stuck.pending.Go(func() { r.end(owner) })
					}

					r.assertHealthyAreServed(healthy, trunks)
					r.fake.ClearFaults()
					stuck.waits()
					r.assertAccountedFor()
				})
			})
		}
	}
}

func TestLoadSickHostsDelayNoOther(t *testing.T) {
	for trouble, fault := range troubles {
		t.Run(trouble, func(t *testing.T) {
			onBareMetal(t, func(_ *testing.T, r *rig) {
				r.enlarge()
				r.onDemand()
				sick, healthy := r.addHosts(sized(8, 12)), r.addHosts(10)
				var names []string
				for _, spec := range sick {
					names = append(names, `"`+spec.Host+`"`)
				}
				r.likeTheLab(8)
				r.start()
				r.afflict(fault, neutronfake.OpCreatePort, names...)
				stuck := r.crowd("stuck").burst(10*len(sick), sick...)
				defer stuck.giveUp()
				r.assertHealthyAreServed(healthy, len(sick))
			})
		})
	}
}

func TestLoadCreatesThatLandBehindA504MakeOneBatch(t *testing.T) {
	underLoad(t, func(t *testing.T, r *rig) {
		r.likeTheLab(2)
		r.start()
		r.fake.Inject(neutronfake.OpCreatePort, neutronfake.Always,
			neutronfake.Fault{Effect: neutronfake.Applied, Reply: neutronfake.GatewayPage, Status: http.StatusGatewayTimeout})
		assert.Less(t, r.crowd("lone").burst(1, r.spec).longestWait(), 5*time.Second)
		r.pass(20 * time.Minute)
		assert.Len(t, r.ports(), r.cfg.Batch)
		r.assertAccountedFor()
	})
}

func TestLoadCreatesThatOutlastTheGatewayMakeFewSparePorts(t *testing.T) {
	underLoad(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.spec, 0)
		r.fake.Configure(neutronfake.WithGatewayTimeout(5*time.Second), neutronfake.WithLatency(neutronfake.Latency{
			Ops: map[neutronfake.Op]neutronfake.Cost{neutronfake.OpCreatePort: {PerCall: 15 * time.Second}},
		}))
		assert.Less(t, r.crowd("lone").burst(1, r.spec).longestWait(), 30*time.Second)
		r.pass(20 * time.Minute)
		assert.LessOrEqual(t, len(r.ports()), r.cfg.Min+r.cfg.Batch)
		r.assertAccountedFor()
	})
}

func TestLoadOutageIsPacedAcrossPoolsAndEndsQuickly(t *testing.T) {
	outages := map[string]neutronfake.Fault{
		"hang": {Reply: neutronfake.Hang}, "dropped": {Reply: neutronfake.DropConnection}, "503": {Status: http.StatusServiceUnavailable},
	}
	for _, status := range sized([]int{200, 403}, []int{200, 400, 401, 403, 404, 409, 502}) {
		outages[fmt.Sprint("gateway page ", status)] = neutronfake.Fault{Reply: neutronfake.GatewayPage, Status: status}
	}
	for name, fault := range outages {
		t.Run(name, func(t *testing.T) {
			underLoad(t, func(t *testing.T, r *rig) {
				specs := r.addHosts(sized(20, 200))
				owners := r.inherit(len(specs), specs)
				r.onDemand()
				r.start()
				r.likeTheLab(sized(8, 64))
				r.fake.Inject(neutronfake.AnyOp, neutronfake.Always, fault)
				pods := r.crowd("new").burst(len(specs), specs...)
				for _, owner := range owners[:len(owners)/2] {
					pods.pending.Go(func() { r.end(owner) })
				}
				r.pass(sized(2*time.Minute, 20*time.Minute))
				r.fake.ResetCalls()
				r.pass(time.Minute)
				assert.Less(t, r.fake.CallCount(), 200, "requests in a minute")
				assert.True(t, r.Stats().Concurrency.BreakerOpen)

				r.fake.ClearFaults()
				back := time.Now()
				if r.pass(6 * time.Second); fault.Reply == neutronfake.Hang {
					r.pass(r.cfg.CallTimeout) // no answer comes to the calls that are under way
				}
				assert.False(t, r.Stats().Concurrency.BreakerOpen)
				pods.waits()
				t.Logf("simulated: all were served %v after the outage", time.Since(back))
				assert.Less(t, time.Since(back), 45*time.Second)
				r.assertAccountedFor()
			})
		})
	}
}

func TestLoadTagsThatKeepFailingChurnNoPortsAndAreNamedAsTheCause(t *testing.T) {
	for _, status := range []int{http.StatusInternalServerError, http.StatusServiceUnavailable, http.StatusForbidden} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			underLoad(t, func(t *testing.T, r *rig) {
				r.cfg.Tags = []string{"blue"}
				r.likeTheLab(2)
				r.start()
				r.fake.Inject(neutronfake.OpUpdateTags, neutronfake.Always, neutronfake.Fault{Status: status})
				err := r.ask("web", r.spec).result()
				require.ErrorContains(t, err, "tag")
				r.pass(sized(10*time.Minute, time.Hour))
				assert.LessOrEqual(t, r.fake.CallCount(neutronfake.OpDeletePort), r.cfg.Batch)
				assert.LessOrEqual(t, len(r.ports()), r.cfg.Batch)

				r.fake.ClearFaults()
				// The ports are by now tried again only every 30 seconds, give or take a quarter.
				assert.Less(t, r.crowd("later").burst(1, r.spec).longestWait(), 45*time.Second)
				r.assertAccountedFor()
			})
		})
	}
}
