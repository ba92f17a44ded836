//go:build live

package acceptance_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	connect "github.com/portpool/portpool/drivers/cloud"
	"github.com/portpool/portpool/drivers/multi"
	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/pool"
)

// burstVariable makes the test binary play a controller, and holds its burst.
const burstVariable = "PORTPOOL_TEST_BURST"

type burst struct {
	ID, NodeSubnetID string
	Requests         []pool.Request
}

func TestMain(m *testing.M) {
	if plan := os.Getenv(burstVariable); plan != "" {
		log.Fatal(playController(plan))
	}
	m.Run()
}

// playController prints each lease that it gets, and runs until it is killed.
func playController(plan string) error {
	var b burst
	if err := json.Unmarshal([]byte(plan), &b); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	client, err := connect.Connect(ctx, "")
	if err != nil {
		return err
	}
	manager, err := b.newManager(client)
	if err != nil {
		return err
	}
	for _, req := range b.Requests {
		go func() {
			lease, err := manager.Acquire(ctx, req)
			if err != nil {
				log.Fatal(err)
			}
			fmt.Println(lease.Owner, lease.Port.ID)
		}()
	}
	return errors.Join(manager.Start(ctx), ctx.Err())
}

// newManager serves a VM and a bare-metal host, so that one burst is killed amid both kinds of work.
func (b burst) newManager(client *gophercloud.ServiceClient) (*pool.Manager, error) {
	metal, metalErr := neutron.NewBackend(client)
	vms, vmErr := nested.NewBackend(client, nested.WithNodeSubnets(b.NodeSubnetID))
	if err := errors.Join(metalErr, vmErr); err != nil {
		return nil, err
	}
	cfg := pool.DefaultConfig(b.ID)
	cfg.Min = 0
	return multi.New(multi.Routes{
		Backends: map[string]pool.Backend{neutron.Name: metal, nested.Name: vms},
		Default:  neutron.Name,
		DriverFor: func(_ context.Context, host string) (string, error) {
			if _, err := netip.ParseAddr(host); err == nil {
				return nested.Name, nil
			}
			return "", nil
		},
	}, cfg)
}

// killDuring runs a controller, sends it SIGKILL a while after its first lease,
// and returns the port of each lease that it reported.
func killDuring(t *testing.T, b burst, after time.Duration) map[string]string {
	plan, err := json.Marshal(b)
	require.NoError(t, err)
	controller := exec.CommandContext(t.Context(), os.Args[0])
	controller.Env = append(os.Environ(), burstVariable+"="+string(plan))
	controller.Stderr = t.Output()
	output, err := controller.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, controller.Start())

	leases := map[string]string{}
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if len(leases) == 0 {
			time.AfterFunc(after, func() { _ = controller.Process.Kill() })
		}
		owner, portID, _ := strings.Cut(lines.Text(), " ")
		leases[owner] = portID
	}
	require.EqualError(t, controller.Wait(), "signal: killed")
	return leases
}

func TestLiveTenKillsDuringBurstsLeakNothingAndKeepEveryLease(t *testing.T) {
	t.Parallel()
	s, c := newLiveStage(t)
	spec, vm := s.newSpec("10.10.0.0/24"), c.VM(c.Host(0))
	b := burst{ID: c.Name, NodeSubnetID: vm.SubnetID}
	granted, interrupted := map[string]string{}, 0

	for round := range 10 {
		b.Requests = nil
		for i, host := range []string{spec.Host, vm.IP, spec.Host, vm.IP} {
			b.Requests = append(b.Requests, pool.Request{Owner: fmt.Sprintf("pod-%d-%d", round, i), Spec: on(host, spec)})
		}
		leases := killDuring(t, b, time.Duration(round)*30*time.Millisecond)
		if maps.Copy(granted, leases); len(leases) < len(b.Requests) {
			interrupted++
		}
	}
	t.Logf("%d leases were granted; %d of the kills left owners waiting", len(granted), interrupted)
	require.Positive(t, interrupted)

	manager, err := b.newManager(s.client)
	require.NoError(t, err)
	s.run(manager)
	s.settle()
	// The last controller's calls may have landed after the recovery.
	_, err = s.Reconcile(s.ctx())
	require.NoError(t, err)
	s.assertNoLeak(spec.NetworkID)
	for owner, portID := range granted {
		lease, _ := s.Lookup(owner)
		assert.Equal(t, portID, lease.Port.ID, owner)
	}
	subports := c.Subports(vm.TrunkID)
	for _, port := range s.ports(spec.NetworkID) {
		assert.True(t, port.Host == spec.Host || subports[port.ID] != 0, "port %s is half made", port.ID)
	}
	assert.Len(t, slices.Compact(slices.Sorted(maps.Values(granted))), len(granted), "a port went to two owners")
}
