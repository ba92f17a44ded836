package pool_test

import (
	"context"
	"encoding/json"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// These are on users' ports. Add to them; never change or remove one.
var storedMarks = map[string]pool.Mark{
	"portpool/v1 id=prod driver=neutron record=names":         {ID: "prod", Driver: "neutron", Record: pool.RecordNames},
	"portpool/v1 id=Cluster-1.eu_w driver=nested record=held": {ID: "Cluster-1.eu_w", Driver: "nested", Record: pool.RecordHeld},
	"portpool/v1 id=7 driver=my.driver-2 record=adopted":      {ID: "7", Driver: "my.driver-2", Record: pool.RecordAdopted},
	"portpool/v1 id=prod driver=macvlan record=held use=once": {ID: "prod", Driver: "macvlan", Record: pool.RecordHeld, SingleUse: true},
}

func TestStoredMarksReadAndWriteAsTheyAlwaysHave(t *testing.T) {
	for description, want := range storedMarks {
		mark, ok := pool.ParseMark(description)
		assert.True(t, ok, description)
		assert.Equal(t, want, mark)
		assert.Equal(t, description, want.String())
	}
}

func TestOtherDescriptionsAreNoMarks(t *testing.T) {
	for _, description := range []string{
		"", "portpool", "portpool/v2 id=prod driver=neutron record=names", "portpool/v1 id= driver=neutron record=names",
		"portpool/v1 id=prod driver=neutron record=names ", "see portpool/v1 id=prod driver=neutron record=names",
		"portpool/v1 id=prod driver=neutron record=names\n", "PORTPOOL/V1 id=prod driver=neutron record=names",
	} {
		_, ok := pool.ParseMark(description)
		assert.False(t, ok, "%q", description)
	}
}

func TestPortsStoredInFormatOneAreRecoveredUnchanged(t *testing.T) {
	const owner = "default/web-1/eth0"
	for description, leasedName := range map[string]string{
		"portpool/v1 id=prod driver=neutron record=names":   owner,
		"portpool/v1 id=prod driver=neutron record=held":    "available-port",
		"portpool/v1 id=prod driver=neutron record=adopted": "available-port",
	} {
		synctest.Test(t, func(t *testing.T) {
			fake := neutronfake.Start(t)
			network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
			store := func(name string) string {
				return fake.AddPort(neutronfake.PortOpts{
					NetworkID: network.ID, Host: "node-1", DeviceOwner: "compute:kuryr", Name: name, Description: description,
				}).ID
			}
			leasedID, idleID := store(leasedName), store("available-port")

			cfg := pool.DefaultConfig("prod")
			cfg.Min, cfg.CoolDown = 0, 0
			if leasedName != owner {
				cfg.Held = func(context.Context) ([]pool.Holding, error) {
					return []pool.Holding{{Owner: owner, PortID: leasedID}}, nil
				}
			}
			backend, err := neutron.NewBackend(fake.Client())
			require.NoError(t, err)
			m, stop := runManager(t, backend, cfg)
			defer stop()
			synctest.Wait()

			lease, _ := m.Lookup(owner)
			assert.Equal(t, leasedID, lease.Port.ID, description)
			pools := m.Snapshot().Pools
			require.Len(t, pools, 1)
			assert.Equal(t, []string{idleID}, pools[0].IdlePortIDs, description)
			assert.Zero(t, fake.CallCount(neutronfake.OpUpdatePort)+fake.CallCount(neutronfake.OpDeletePort), description)
		})
	}
}

func TestEnumerationsEncodeAsWords(t *testing.T) {
	type both struct {
		Security pool.Security
		Verdict  pool.Verdict
	}
	const text = `{"Security":"deny-all","Verdict":"no"}`
	encoded, err := json.Marshal(both{pool.DenyAll, pool.VerdictNo})
	require.NoError(t, err)
	assert.JSONEq(t, text, string(encoded))

	var decoded both
	require.NoError(t, json.Unmarshal([]byte(text), &decoded))
	assert.Equal(t, both{pool.DenyAll, pool.VerdictNo}, decoded)
	assert.ErrorIs(t, json.Unmarshal([]byte(`{"Security":"open"}`), &decoded), pool.ErrInvalid)
}
