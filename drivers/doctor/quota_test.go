package doctor_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/drivers/doctor"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

func TestTheStockQuotaHasRoomForFewPolicies(t *testing.T) {
	fake := neutronfake.Start(t)
	network := fake.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
	finding := func() doctor.Finding {
		report, err := doctor.Examine(t.Context(), fake.MemberClient(network.ProjectID), doctor.Options{Spec: pool.Spec{NetworkID: network.ID}, WithoutPort: true, GroupQuota: true})
		require.NoError(t, err)
		return report.Findings[len(report.Findings)-1]
	}
	assert.Equal(t, doctor.OK, finding().Status)

	fake.Configure(neutronfake.WithStockQuotas())
	assert.Equal(t, doctor.Limited, finding().Status)
	assert.Regexp(t, "9 of 10 security groups and 96 of 100 rules left.*about 4 more policies", finding().Detail)
}
