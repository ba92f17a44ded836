//go:build live

package livetests

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/examples/controller/labtest"
)

// A standby shows it soonest: Neutron has not seen its token, and so has not cached it as valid.
func TestLiveTheControllerTakesARotatedSecret(t *testing.T) {
	for flag, format := range map[string]string{
		"--cloud-config": "[Global]\nauth-url=%s\nuser-id=%s\npassword=%s\ntenant-id=%s\n",
		"--config-file":  "[neutron]\nauth_url=%s\nuser_id=%s\npassword=%s\nproject_id=%s\n",
	} {
		t.Run(flag, func(t *testing.T) {
			k := labtest.New(t)
			user, path := k.User("admin"), filepath.Join(t.TempDir(), "login.conf")
			save := func() {
				require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, format, user.AuthURL, user.ID, user.Password, k.ProjectID), 0o600))
			}
			save()
			flags := onDemand(flag, path, "--network", k.Network("10.0.0.0/24").ID)
			leader, standby := k.StartController(flags...), k.Launch(flags...)
			standby.AwaitState("standby")

			user.ChangePassword()
			save()
			leader.Stop()
			standby.AwaitState("leading")
			host := k.Node(k.Host(0)).Name
			assert.Equal(t, host, k.Port(portsOf(k, k.Pod(k.Namespace(), host))[0]).Host)
			assert.NotContains(t, standby.Log(), user.Password)
		})
	}
}
