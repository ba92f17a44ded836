package pool_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// adoptFromKuryr covers the ports that addKuryrPort makes.
func (r *rig) adoptFromKuryr() {
	r.useStore()
	r.onDemand()
	hosts := []string{r.spec.Host}
	r.cfg.Adopt = &pool.Adoption{
		NetworkIDs: []string{r.network.ID}, Tags: []string{"blue"},
		Hosts: func(context.Context) ([]string, error) { return hosts, nil },
	}
}

func (r *rig) addKuryrPort(name string) neutronfake.Port {
	return r.addPort(neutronfake.PortOpts{Name: name, DeviceOwner: "compute:kuryr", Tags: []string{"blue", "kuryr"}})
}

func TestAdoptedPortsServeAndKeepTheirTagsAndDeviceOwner(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.adoptFromKuryr()
		theirs := r.addKuryrPort(pool.IdleName)
		r.start()
		r.coolDown()

		assert.Equal(t, theirs.ID, r.acquire("a").Port.ID)
		r.release("a")
		r.coolDown()
		r.cfg.Adopt = nil
		r.restart()
		r.quarantine()

		assert.Equal(t, theirs.ID, r.acquire("b").Port.ID, "once marked, it needs Adopt no more")
		assert.Equal(t, theirs.Tags, r.port(theirs.ID).Tags)
		assert.Equal(t, theirs.DeviceOwner, r.port(theirs.ID).DeviceOwner)
	})
}

func TestAdoptedPortInUseIsNotWrittenToUntilItsRelease(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.adoptFromKuryr()
		theirs := r.addKuryrPort("default/web")
		r.store["web"] = pool.Holding{Owner: "web", PortID: theirs.ID}
		r.start()
		r.reconcile()

		assert.Equal(t, theirs.ID, r.acquire("web").Port.ID)
		assert.Empty(t, r.writes())

		r.release("web")
		r.assertNoLeak()
		assert.Equal(t, []string{theirs.ID}, r.idle())
	})
}

func TestAdoptTakesOnlyPortsThatMeetEveryCondition(t *testing.T) {
	onBareMetal(t, func(t *testing.T, r *rig) {
		r.adoptFromKuryr()
		elsewhere := r.addNetwork("10.1.0.0/24")
		for _, change := range []func(*neutronfake.PortOpts){
			func(o *neutronfake.PortOpts) { o.Tags = []string{"green"} },
			func(o *neutronfake.PortOpts) { o.DeviceOwner = "compute:nova" },
			func(o *neutronfake.PortOpts) { o.NetworkID = elsewhere.ID },
			func(o *neutronfake.PortOpts) { o.Host = r.addHost() },
			func(o *neutronfake.PortOpts) {
				o.Description = pool.Mark{ID: "other", Driver: r.driver, Record: pool.RecordHeld}.String()
			},
		} {
			opts := neutronfake.PortOpts{NetworkID: r.network.ID, Host: r.spec.Host, DeviceOwner: "compute:kuryr", Tags: []string{"blue"}}
			change(&opts)
			r.fake.AddPort(opts)
		}
		require.NoError(t, r.fake.Plug(r.addKuryrPort("plugged, though not in the store").ID))
		others := r.fake.Ports()
		r.addKuryrPort(pool.IdleName)
		r.start()

		r.drain(pool.Selector{All: true})

		assert.Equal(t, others, r.fake.Ports())
	})
}

func TestAdoptLeavesTheSubportsOfAnotherClustersVM(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.adoptFromKuryr()
		r.addHost()
		theirs := r.fake.AddPort(neutronfake.PortOpts{NetworkID: r.network.ID, Tags: []string{"blue"}, TrunkID: r.vms[1].TrunkID, VLAN: 7})
		r.addKuryrPort(pool.IdleName)
		r.start()

		r.drain(pool.Selector{All: true})

		assert.Equal(t, []neutronfake.Port{theirs}, r.ports())
	})
}

func TestAdoptionOfSubportsMustSayWhichVMsAreOurs(t *testing.T) {
	onVM(t, func(t *testing.T, r *rig) {
		r.adoptFromKuryr()
		r.cfg.Adopt.Hosts = nil
		r.build()

		assert.ErrorIs(t, r.Start(r.ctx()), pool.ErrInvalid)
	})
}

func TestDryRunBeforeStartShowsWhatWouldBeAdopted(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.adoptFromKuryr()
		idle, used := r.addKuryrPort(pool.IdleName), r.addKuryrPort("default/web")
		r.store["web"] = pool.Holding{Owner: "web", PortID: used.ID}
		r.build()

		report, err := r.DryRunReconcile(r.ctx())

		require.NoError(t, err)
		assert.Equal(t, map[string]pool.Action{idle.ID: pool.ActionAdopt, used.ID: pool.ActionRestore}, actions(report))
		assert.Empty(t, r.writes())
		assert.Equal(t, pool.Counts{}, r.Stats().Ports)
	})
}

func TestOwnerWaitsForAnAdoptedPortToRestInsteadOfCreatingOne(t *testing.T) {
	onEachDriver(t, func(t *testing.T, r *rig) {
		r.adoptFromKuryr()
		r.cfg.CoolDown = pool.DefaultConfig("").CoolDown
		theirs := r.addKuryrPort("")
		r.start()

		assert.Equal(t, theirs.ID, r.acquire("a").Port.ID)
		assert.Zero(t, r.fake.CallCount(neutronfake.OpCreatePort))
	})
}
