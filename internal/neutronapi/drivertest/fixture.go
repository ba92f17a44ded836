package drivertest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool/pooltest"
)

// OnFake adds to a Fixture what a fake can do for any driver.
func OnFake(fake *neutronfake.Server, f pooltest.Fixture) pooltest.Fixture {
	fake.Configure(neutronfake.WithPageLimit(2))
	f.OtherGroupID = fake.AddSecurityGroup(neutronfake.SecurityGroupOpts{}).ID
	f.Spoil = func(t *testing.T, portID string) {
		_, err := fake.AttachFloatingIP(portID)
		require.NoError(t, err)
	}
	f.LoseCreateReply = func(*testing.T) {
		fake.Inject(neutronfake.OpCreatePort, 1, neutronfake.Fault{Effect: neutronfake.Applied, Reply: neutronfake.DropConnection})
	}
	return f
}
