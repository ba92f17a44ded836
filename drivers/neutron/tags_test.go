package neutron_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/internal/neutronapi/drivertest"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestFailingTagCallsMakeNoChurnAndTheWaiterIsToldWhy(t *testing.T) {
	for _, driver := range []string{neutron.Name, nested.Name} {
		for _, status := range []int{http.StatusInternalServerError, http.StatusServiceUnavailable, http.StatusForbidden} {
			t.Run(fmt.Sprint(driver, status), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					fake := neutronfake.Start(t, neutronfake.WithLatency(neutronfake.LabLatency()))
					spec := pool.Spec{Host: "node-1", NetworkID: fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}}).ID}
					cfg := drivertest.Config("test")
					cfg.Tags = []string{"blue"}
					m, err := neutron.New(fake.Client(), cfg)
					if driver == nested.Name {
						spec.Host = fake.AddVM(neutronfake.VMOpts{}).IP.String()
						m, err = nested.New(fake.Client(), cfg)
					}
					drivertest.Start(t)(m, err)
					fake.Inject(neutronfake.OpUpdateTags, neutronfake.Always, neutronfake.Fault{Status: status})

					ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
					defer cancel()
					_, err = m.Acquire(ctx, pool.Request{Owner: "web", Spec: spec})
					require.ErrorContains(t, err, "tag port")
					time.Sleep(time.Hour)
					assert.LessOrEqual(t, fake.CallCount(neutronfake.OpDeletePort), cfg.Batch)
					assert.LessOrEqual(t, len(fake.NetworkPorts(spec.NetworkID)), cfg.Min+cfg.Batch)

					fake.ClearFaults()
					stored, _ := fake.Port(drivertest.Acquire(t, m, "web", spec).Port.ID)
					assert.Equal(t, cfg.Tags, stored.Tags)
				})
			})
		}
	}
}
