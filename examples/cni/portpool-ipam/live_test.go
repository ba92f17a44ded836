//go:build live

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/portpool/portpool/internal/livetest"
)

// node runs the plugin's binary as a container runtime does, with a member's credentials.
type node struct {
	*livetest.Cloud
	t       *testing.T
	network livetest.Network
	cni     *libcni.CNIConfig
	list    *libcni.NetworkConfigList
}

func newNode(t *testing.T) *node {
	c, dir := livetest.New(t), t.TempDir()
	c.Member()
	output, err := exec.CommandContext(t.Context(), "go", "build", "-o", filepath.Join(dir, "portpool-ipam")).CombinedOutput()
	require.NoError(t, err, "%s", output)
	// Left nil, this is filled in by the first call, which races with the others.
	runner := &invoke.DefaultExec{RawExec: &invoke.RawExec{Stderr: os.Stderr}}
	n := &node{Cloud: c, t: t, network: c.Network("10.52.0.0/24"), cni: libcni.NewCNIConfigWithCacheDir([]string{dir}, dir, runner)}
	text, err := json.Marshal(livetest.Fields{"cniVersion": "1.1.0", "name": "pods", "plugins": []livetest.Fields{{
		"type": "portpool-ipam",
		"ipam": livetest.Fields{"id": c.Name, "cloud": os.Getenv("LAB_MEMBER_CLOUD"), "subnets": n.network.SubnetIDs, "lockDir": dir},
	}}})
	require.NoError(t, err)
	n.list, err = libcni.ConfListFromBytes(text)
	require.NoError(t, err)
	return n
}

// container has no namespace, which an IPAM plugin never enters.
func container(i int) *libcni.RuntimeConf {
	return &libcni.RuntimeConf{ContainerID: fmt.Sprint("container-", i), NetNS: "/nonexistent", IfName: "eth0"}
}

func (n *node) add(i int) (address string, err error) {
	err = n.insist(func() error {
		reply, err := n.cni.AddNetworkList(n.t.Context(), n.list, container(i))
		if err == nil {
			address = reply.(*current.Result).IPs[0].Address.IP.String()
		}
		return err
	})
	return address, err
}

// insist repeats a call that ran out of time, as a runtime does.
func (n *node) insist(call func() error) (err error) {
	for range 5 {
		err = call()
		if failure, ok := errors.AsType[*types.Error](err); !ok || failure.Code != types.ErrTryAgainLater {
			break
		}
		n.t.Log(err)
	}
	return err
}

func TestLiveRunsAtOnceGetDifferentAddresses(t *testing.T) {
	n := newNode(t)
	addresses := make([]string, 4)
	var runs errgroup.Group
	for i := range addresses {
		runs.Go(func() (err error) {
			addresses[i], err = n.add(i)
			return err
		})
	}
	require.NoError(t, runs.Wait())

	byName := map[string]string{}
	for _, port := range n.Ports(n.network.ID) {
		byName[port.Name] = port.FixedIPs[0].Address
	}
	for i, address := range addresses {
		assert.Equal(t, byName["pods:"+container(i).ContainerID+"/eth0"], address)
	}
	assert.NoError(t, n.cni.CheckNetworkList(t.Context(), n.list, container(0)))
}

// It takes 40 minutes, nearly all asleep.
func TestLiveSoakFortyCyclesLeaveFewPorts(t *testing.T) {
	const cycles, pause = 40, 30 * time.Second
	if deadline, ok := t.Deadline(); ok && time.Until(deadline) < 3*cycles*pause {
		t.Skip("needs -timeout 70m")
	}
	n := newNode(t)
	for i := range cycles {
		began := time.Now()
		address, err := n.add(i)
		require.NoError(t, err)
		t.Logf("%s in %v, of %d ports", address, time.Since(began).Round(time.Millisecond), len(n.Ports(n.network.ID)))
		time.Sleep(pause)
		require.NoError(t, n.insist(func() error { return n.cni.DelNetworkList(t.Context(), n.list, container(i)) }))
		time.Sleep(pause)
	}
	assert.LessOrEqual(t, len(n.Ports(n.network.ID)), 15)
}
