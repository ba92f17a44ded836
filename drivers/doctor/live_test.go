//go:build live

package doctor_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/cloud"
	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/pool"
)

func TestLiveDoctorIsRightForEachSetOfRoles(t *testing.T) {
	for _, r := range rows {
		t.Run(r.user, func(t *testing.T) {
			t.Parallel()
			c := livetest.New(t)
			c.RequireLab()
			network := c.Network("10.0.0.0/24")
			c.Put("networks/"+network.ID, livetest.Fields{"network": livetest.Fields{"shared": r.shared}})
			client, err := cloud.Connect(t.Context(), "lab-"+r.user)
			require.NoError(t, err)
			r.check(t, client, pool.Spec{Host: c.Host(0), NetworkID: network.ID}, os.Getenv("LAB_RELEASE") == "26")
			assert.Empty(t, c.Ports(network.ID))
		})
	}
}
