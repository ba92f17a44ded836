package pool_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func (r *rig) mark() string {
	mark := pool.Mark{ID: r.cfg.ID, Driver: r.driver, Record: pool.RecordNames}
	if r.cfg.Held != nil {
		mark.Record = pool.RecordHeld
	}
	return mark.String()
}

func TestRecoveredPortsServeTheSpecThatMadeThem(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		several := r.addNetwork("10.1.0.0/24", "10.2.0.0/24")
		specs := []pool.Spec{
			{Host: r.spec.Host, SubnetIDs: []string{r.network.Subnets[0].ID}},
			{Host: r.spec.Host, NetworkID: several.ID},
			{Host: r.addHost(), SubnetIDs: []string{several.Subnets[1].ID}, Security: pool.DenyAll},
		}
		r.onDemand()
		r.start()
		for _, spec := range specs {
			r.prewarm(spec, 1)
		}
		r.restart()
		r.quarantine()

		for i, owner := range numbered("pod", len(specs)) {
			r.acquireWith(owner, specs[i])
		}

		assert.Empty(t, r.creates())
	})
}

func TestRestartWithinACoolDownStillLetsTheAddressRest(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.onDemand()
		r.start()
		id := r.acquire("a").Port.ID
		r.release("a")
		r.restart()

		r.pass(r.cfg.CoolDown - time.Second)

		assert.NotEqual(t, id, r.acquire("b").Port.ID)
	})
}

func TestRestartDoesNotAnswerTheCoolDownWithASecondSetOfPorts(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.acquire("a")
		r.settle()
		r.restart()

		r.acquire("b")

		r.assertNoLeak()
		assert.LessOrEqual(t, len(r.ports()), r.cfg.Batch+1)
	})
}

func TestRecoveryCleansPortsThatWereDirtiedMeanwhile(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.prewarm(r.spec, 2)
		ids := r.idle()
		r.stop()
		r.editPort(ids[0], fields{"allowed_address_pairs": []fields{{"ip_address": "0.0.0.0/0"}}})
		_, err := r.fake.AttachFloatingIP(ids[1])
		require.NoError(t, err)

		r.start()
		r.quarantine()

		assert.Equal(t, ids[:1], portIDs(r.ports()))
		assert.Empty(t, r.port(ids[0]).AddressPairs)
	})
}

func TestLeaseThatWasNeverSavedIsRepeatableAndEndsWithTheProcess(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		unsaved, repeated := r.ask("a", r.spec), r.ask("a", r.spec)
		require.NoError(t, errors.Join(unsaved.result(), repeated.result()))
		assert.Equal(t, unsaved.got, repeated.got)

		r.restart()
		r.quarantine()

		assert.False(t, r.holds("a"))
		assert.Contains(t, r.idle(), unsaved.got.Port.ID)
	})
}

func TestUnreadableStoreNeverMeansFree(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		lease := r.acquire("a")
		r.settle()
		r.stop()
		var readable atomic.Bool
		read, unreadable := r.cfg.Held, errors.New("etcd is down")
		r.cfg.Held = func(ctx context.Context) ([]pool.Holding, error) {
			if !readable.Load() {
				return nil, unreadable
			}
			return read(ctx)
		}
		r.fake.ResetCalls()
		r.build()
		r.run()

		_, err := r.Acquire(r.within(time.Minute), r.request("b"))

		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, unreadable.Error())
		assert.ErrorIs(t, r.Stats().RecoveryErr, unreadable)
		assert.Empty(t, r.writes())
		readable.Store(true)
		r.awaitReady()
		assert.NoError(t, r.Stats().RecoveryErr)
		r.assertHolds(lease)
	})
}

func TestHoldingWithoutAPortFailsRecoveryUntilItIsMended(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.start()
		lease := r.acquire("a")
		r.stop()
		r.store["a"] = pool.Holding{Owner: "a"}
		r.build()
		r.run()
		r.settle()

		assert.ErrorIs(t, r.Stats().RecoveryErr, pool.ErrInvalid)

		r.save(pool.Holding{Owner: "a", PortID: lease.Port.ID})
		r.awaitReady()
		r.assertHolds(lease)
	})
}

// breakListings fails every listing after its first page.
func (r *rig) breakListings() {
	r.fake.Configure(neutronfake.WithPageLimit(3))
	r.fake.SetFaultFunc(func(c neutronfake.Call) *neutronfake.Fault {
		if c.Op == neutronfake.OpListPorts && strings.Contains(c.Query, "marker=") {
			return &neutronfake.Fault{Status: http.StatusInternalServerError}
		}
		return nil
	})
}

func TestRecoveryWaitsForACompleteListing(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		leases := r.acquireAll("a", "b", "c", "d")
		r.settle()
		r.stop()
		r.breakListings()
		r.fake.ResetCalls()
		r.build()
		r.run()

		r.pass(30 * time.Second)

		assert.Equal(t, pool.PhaseRecovering, r.Stats().Phase)
		assert.Empty(t, r.writes())
		r.fake.ClearFaults()
		r.awaitReady()
		r.assertHolds(leases...)
	})
}

func TestStartRefusesPortsOfTheOtherRecordMode(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.start()
		r.acquire("a")
		r.settle()
		r.stop()
		if r.cfg.Held == nil {
			r.useStore()
		} else {
			r.cfg.Held = nil
		}
		r.fake.ResetCalls()
		r.build()
		waiter := r.ask("b", r.spec)

		assert.ErrorIs(t, r.Start(r.ctx()), pool.ErrConflict)
		assert.ErrorIs(t, waiter.result(), pool.ErrClosed)
		assert.Empty(t, r.writes())
	})
}

func TestRestartWithThousandsOfPortsTakesAFewListCalls(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.network = r.addNetwork("10.8.0.0/16")
		r.cfg.CoolDown = 0
		const hosts, each = 40, 50
		for h := range hosts {
			opts := neutronfake.PortOpts{NetworkID: r.network.ID, Description: r.mark(), DeviceOwner: "compute:kuryr"}
			host := r.addHost()
			for i, name := range numbered(host, each) {
				if opts.Name = name; i == 0 {
					opts.Name = pool.IdleName
				}
				if len(r.vms) == 0 {
					opts.Host = host
				} else {
					opts.TrunkID, opts.VLAN = r.vms[h+1].TrunkID, i+1
				}
				r.fake.AddPort(opts)
			}
		}

		r.start()
		r.settle()

		assert.Equal(t, pool.Counts{Idle: hosts, Leased: hosts * (each - 1)}, r.Stats().Ports)
		assert.LessOrEqual(t, r.fake.CallCount(), 10)
	})
}

func TestHoldingWhosePortIsGoneIsReportedAndItsOwnerCanStartOver(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.useStore()
		r.store["a"] = pool.Holding{Owner: "a", PortID: missingID}

		r.start()

		assert.Equal(t, []string{"a"}, r.told(pool.EventPortGone))
		assert.ErrorIs(t, r.ask("a", r.spec).result(), pool.ErrPortGone)
		r.release("a")
		r.acquire("a")
	})
}
