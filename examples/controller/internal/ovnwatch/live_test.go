//go:build live

package ovnwatch

import (
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/internal/livetest"
)

func TestLivePluggingAndUnpluggingArePushed(t *testing.T) {
	cloud := livetest.New(t)
	cloud.RequireBackend("ovn")
	port := cloud.CreatePort(cloud.Network("10.75.0.0/24").ID, livetest.Fields{"binding:host_id": cloud.Host(0)})
	pushed := make(chan bool, 16)
	watcher, err := New(os.Getenv("LAB_OVN_NB"), nil, func(portID string, active bool) {
		if portID == port.ID {
			pushed <- active
		}
	}, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	established, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- watcher.watch(t.Context(), watcher.remotes[0], func() { close(established) }) }()
	select {
	case <-established:
	case err := <-ended:
		require.NoError(t, err)
	}
	await := func(want bool) {
		for giveUp := time.After(time.Minute); ; {
			select {
			case active := <-pushed:
				if active == want {
					return
				}
			case <-giveUp:
				require.FailNow(t, "nothing was pushed", "waiting for active=%t", want)
			}
		}
	}

	cloud.Plug(port.ID)
	await(true)
	cloud.Unplug(port.ID)
	await(false)
}
