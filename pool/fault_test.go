package pool_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestBulkCreateWhoseReplyIsLostIsTakenInAndNotReplayed(t *testing.T) {
	for name, fault := range map[string]neutronfake.Fault{
		"dropped": {Effect: neutronfake.Applied, Reply: neutronfake.DropConnection},
		"504":     {Effect: neutronfake.Applied, Status: http.StatusGatewayTimeout},
		"hung":    {Effect: neutronfake.Applied, Reply: neutronfake.Hang},
		"partial": {Effect: neutronfake.PartlyApplied},
	} {
		t.Run(name, func(t *testing.T) {
			onBareMetal(t, func(t *testing.T, r *rig) {
				r.fake.Inject(neutronfake.OpCreatePort, 1, fault)
				r.start()

				r.prewarm(r.spec, 10)

				r.assertNoLeak()
				assert.Len(t, r.ports(), 10)
				assert.NotContains(t, r.creates()[1:], 10)
			})
		})
	}
}

func TestLostCreateOfSubportsLeaksNothing(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.loseReply(neutronfake.OpCreatePort)
		r.start()

		r.prewarm(r.spec, 10)

		r.assertNoLeak()
		assert.Len(t, r.ports(), 10)
	})
}

func TestCreateThatLandsLateIsFound(t *testing.T) {
	for _, delay := range []time.Duration{5 * time.Second, 3 * time.Minute} {
		t.Run(delay.String(), func(t *testing.T) {
			inEachMode(t, func(t *testing.T, r *rig) {
				r.landLate(neutronfake.OpCreatePort, delay)
				r.start()
				call := r.ask("a", r.spec)
				call.lease()
				assert.Less(t, call.took, 5*time.Second)

				r.fake.Wait()
				if delay > time.Minute {
					r.pass(5 * time.Minute)
				}

				r.assertNoLeak()
			})
		})
	}
}

func TestEachPassingFaultDelaysAnOwnerByUnderASecond(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		// Every kind of call fails at its first try.
		var failed sync.Map
		r.fake.SetFaultFunc(func(c neutronfake.Call) *neutronfake.Fault {
			if _, again := failed.LoadOrStore(c.Op, true); again {
				return nil
			}
			return &neutronfake.Fault{Status: http.StatusServiceUnavailable}
		})

		call := r.ask("a", r.spec)

		call.lease()
		failures := slices.DeleteFunc(r.fake.Calls(), func(c neutronfake.Call) bool { return c.Status != http.StatusServiceUnavailable })
		require.NotEmpty(t, failures)
		assert.Less(t, call.took, time.Duration(len(failures))*time.Second)
		r.assertNoLeak()
	})
}

func TestRetryAfterIsHonouredByAllPools(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		other := r.specOn(r.addHost())
		r.fake.Inject(neutronfake.OpCreatePort, 1, neutronfake.Fault{Status: http.StatusTooManyRequests, RetryAfter: 7 * time.Second})
		r.start()
		first := r.ask("a", r.spec)
		r.fake.ResetCalls()
		second := r.ask("b", other)

		r.pass(7*time.Second - time.Millisecond)

		assert.Zero(t, r.fake.CallCount())
		first.lease()
		second.lease()
		assert.Less(t, second.took, 8*time.Second)
	})
}

func TestOutageIsRetriedWithBackOffAndTheErrorCarriesItsCause(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.refuse(neutronfake.OpCreatePort, neutronfake.Always)
		r.start()

		_, err := r.Acquire(r.within(time.Minute), r.request("a"))

		assert.ErrorIs(t, err, context.DeadlineExceeded)
		failure, ok := errors.AsType[*pool.CallError](err)
		require.True(t, ok, "%v", err)
		assert.Equal(t, http.StatusServiceUnavailable, failure.Status)
		assert.InDelta(t, 35, len(r.creates()), 15, "about one try in two seconds")
	})
}

func TestRefusalKeepsNeutronsTypeAndRequestID(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.allowPorts(0)
		r.start()

		failure, ok := errors.AsType[*pool.CallError](r.ask("a", r.spec).result())

		require.True(t, ok)
		assert.Equal(t, "OverQuota", failure.Type)
		assert.Regexp(t, "^req-", failure.RequestID)
	})
}

func TestWarmPoolServesWhileNeutronHangs(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.spec, 1)
		hanging := neutronfake.AnyOp
		if r.cfg.Held == nil {
			hanging = neutronfake.OpCreatePort // the name must still be written
		}
		r.fake.Inject(hanging, neutronfake.Always, neutronfake.Fault{Reply: neutronfake.Hang})
		for _, owner := range numbered("cold", 12) {
			r.ask(owner, r.specOn(r.addHost()))
		}

		warm := r.ask("warm", r.spec)

		warm.lease()
		assert.Zero(t, warm.took)
	})
}

func TestHungCallEndsAtADeadlineScaledToItsSize(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.cfg.CallTimeout = 10 * time.Second
		r.start()
		r.fake.Inject(neutronfake.OpCreatePort, 1, neutronfake.Fault{Reply: neutronfake.Hang})
		call := r.ask("a", r.spec)
		call.lease()
		assert.InDelta(t, 12, call.took.Seconds(), 2)

		r.pass(time.Minute)
		r.fake.ResetCalls()
		r.fake.Inject(neutronfake.OpCreatePort, 1, neutronfake.Fault{Reply: neutronfake.SlowReply, Delay: 18 * time.Second})
		r.prewarm(r.spec, 10)
		assert.Equal(t, []int{10}, r.creates(), "ten ports get twice the time")
	})
}

func TestRevokedTokenFailsNoOwner(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.fake.Configure(neutronfake.WithKeystone())
		r.client = r.fake.Client()
		r.start()
		r.acquire("first")
		r.fake.RevokeTokens()

		r.acquireAll(numbered("pod", 15)...)

		assert.True(t, slices.ContainsFunc(r.fake.Calls(), func(c neutronfake.Call) bool { return c.Status == http.StatusUnauthorized }))
		r.assertNoLeak()
	})
}

func TestDeadHostIsErrBindingAndLeavesNoPorts(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.fake.RemoveHost(r.spec.Host)
		r.start()

		for _, call := range r.askAll("a", "b", "c") {
			assert.ErrorIs(t, call.result(), pool.ErrBinding)
			assert.Less(t, call.took, 2*time.Second)
		}
		r.settle()
		r.fake.ResetCalls()
		r.assertNoLeak()

		assert.Empty(t, r.ports())
		assert.Empty(t, r.creates())
		r.fake.AddHost(r.spec.Host)
		r.acquire("a")
	})
}

func TestEachPortOfASuccessfulCreateIsChecked(t *testing.T) {
	for name, c := range map[string]struct {
		pattern, with string
		kept          bool
	}{
		"binding failed": {`"binding:vif_type": ?"ovs"`, `"binding:vif_type":"binding_failed"`, false},
		"no address":     {`"fixed_ips": ?\[[^\]]*\]`, `"fixed_ips":[]`, false},
		"not yet bound":  {`"binding:vif_type": ?"ovs"`, `"binding:vif_type":"unbound"`, true},
	} {
		t.Run(name, func(t *testing.T) {
			onBareMetal(t, func(t *testing.T, r *rig) {
				var first []string
				r.editReplies(func(req *http.Request, body []byte) []byte {
					if req.Method != http.MethodPost || first != nil {
						return body
					}
					first = portIDs(r.ports())
					found := regexp.MustCompile(c.pattern).Find(body)
					assert.NotEmpty(t, found)
					return bytes.Replace(body, found, []byte(c.with), 1)
				})
				r.start()

				r.prewarm(r.spec, 4)

				r.assertNoLeak()
				require.Len(t, first, 4)
				assert.Len(t, r.ports(), 4)
				assert.Equal(t, c.kept, !slices.ContainsFunc(first, func(id string) bool { return !r.exists(id) }))
				r.acquireAll(numbered("pod", 4)...)
			})
		})
	}
}

// Neutron stores a port before it binds it, and does not resume after a restart.
func TestPortThatNeutronLeftHalfMadeIsReplacedAndFailsNoOwner(t *testing.T) {
	for name, missing := range map[string]fields{
		"unbound":        {"binding:vif_type": "unbound"},
		"binding failed": {"binding:vif_type": "binding_failed"},
		"no address":     {"fixed_ips": []fields{}},
	} {
		t.Run(name, func(t *testing.T) {
			onBareMetal(t, func(t *testing.T, r *rig) {
				r.cfg.Min, r.cfg.Batch = 0, 1
				halfMade := sync.OnceValue(func() string { return r.ports()[0].ID })
				r.editReplies(func(_ *http.Request, body []byte) []byte {
					var reply struct {
						Ports []fields `json:"ports"`
					}
					if json.Unmarshal(body, &reply) != nil || len(reply.Ports) == 0 {
						return body
					}
					for _, port := range reply.Ports {
						if port["id"] == halfMade() {
							maps.Copy(port, missing)
						}
					}
					edited, err := json.Marshal(reply)
					assert.NoError(t, err)
					return edited
				})
				r.start()
				r.loseReply(neutronfake.OpCreatePort)

				lease := r.acquire("a")

				assert.NotEqual(t, halfMade(), lease.Port.ID)
				r.settle()
				assert.False(t, r.exists(halfMade()))
				r.assertNoLeak()
			})
		})
	}
}

func TestNetworkWithoutSubnetsIsATypedError(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		empty := r.addNetwork()
		r.start()

		assert.ErrorIs(t, r.ask("a", r.specIn(empty)).result(), pool.ErrNoAddresses)

		r.settle()
		assert.Empty(t, r.fake.NetworkPorts(empty.ID))
	})
}

func TestMemberIsToldWhichRightBareMetalNeeds(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.client = r.fake.MemberClient(neutronfake.DefaultProjectID)
		r.start()

		err := r.ask("a", r.spec).result()

		assert.ErrorIs(t, err, pool.ErrForbidden)
		assert.ErrorContains(t, err, "binding:host_id")
	})
}

func TestDenialJustAfterAnOutageIsTriedAgain(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.fake.Inject(neutronfake.OpCreatePort, 2, neutronfake.Fault{Status: http.StatusServiceUnavailable})
		r.fake.Inject(neutronfake.OpCreatePort, 2, neutronfake.Fault{Status: http.StatusForbidden})
		r.start()

		call := r.ask("a", r.spec)

		call.lease()
		assert.Less(t, call.took, 5*time.Second)
		r.assertNoLeak()
	})
}

func TestDenialThatOutlastsNeutronsWarmUpFailsTheCaller(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.fake.Inject(neutronfake.OpCreatePort, 2, neutronfake.Fault{Status: http.StatusServiceUnavailable})
		r.fake.Inject(neutronfake.OpCreatePort, neutronfake.Always, neutronfake.Fault{Status: http.StatusForbidden})
		r.start()

		call := r.ask("a", r.spec)

		require.ErrorIs(t, call.result(), pool.ErrForbidden)
		assert.Less(t, call.took, 20*time.Second)
	})
}
