//go:build live

package livetests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/portpool/portpool/examples/controller/labtest"
	"github.com/portpool/portpool/pool/pooladmin"
)

// ping keeps pinging until stop is called, which returns the numbers of requests and replies.
func ping(t *testing.T, fromPortID, address string) (stop func() (sent, received int)) {
	var output strings.Builder
	cmd := exec.CommandContext(t.Context(), os.Getenv("LAB_SCRIPT"), "exec", fromPortID, "ping", "-i", "0.2", address)
	cmd.Stdout = &output
	require.NoError(t, cmd.Start())
	return func() (sent, received int) {
		require.NoError(t, cmd.Process.Signal(os.Interrupt))
		require.NoError(t, cmd.Wait())
		// The last request may be on its way still, so the last reply says how many there were.
		replies := regexp.MustCompile(`bytes from .*icmp_seq=(\d+)`).FindAllStringSubmatch(output.String(), -1)
		require.NotEmpty(t, replies, output.String())
		_, err := fmt.Sscanf(output.String()[strings.LastIndex(output.String(), "---\n")+4:], "%d packets transmitted", &sent)
		require.NoError(t, err)
		if replies[len(replies)-1][1] == fmt.Sprint(sent-1) {
			sent--
		}
		return sent, len(replies)
	}
}

func TestLivePodsLoseNoPingWhileARoleAndThenAllRecordsAreLost(t *testing.T) {
	k := labtest.New(t)
	// Without admin it is a member of a project that owns none of the ports, and so is shown none.
	user, pods := k.User("admin", "member"), k.Project(100)
	login := filepath.Join(t.TempDir(), "cloud.conf")
	require.NoError(t, os.WriteFile(login, fmt.Appendf(nil, "[Global]\nauth-url=%s\nuser-id=%s\npassword=%s\ntenant-id=%s\n",
		user.AuthURL, user.ID, user.Password, k.ProjectID), 0o600))
	flags := onDemand("--cloud-config", login, "--network", pods.Network("10.0.0.0/24").ID, "--security-groups", pods.OpenGroup())
	c, namespace := k.StartController(flags...), k.Namespace()
	nodes := []string{k.Node(k.Host(0)).Name, k.Node(k.Host(1)).Name}
	running := make([]*corev1.Pod, 12) // enough for the brake
	for i := range running {
		running[i] = k.Pod(namespace, nodes[i%2])
	}
	ports := portsOf(k, running...)
	for i, pod := range running {
		if i < 2 {
			k.Plug(ports[i])
		}
		pod.Status.Phase, pod.Status.PodIP = corev1.PodRunning, k.Port(ports[i]).FixedIPs[0].Address
		require.NoError(t, k.Client.Status().Update(t.Context(), pod))
	}
	k.Await("the pods reach each other", func() bool { return k.Ping(ports[0], running[1].Status.PodIP) })
	stop := ping(t, ports[0], running[1].Status.PodIP)

	// Neutron trusts a token that it has seen for minutes, and a new leader has a new one.
	user.Revoke()
	c.Stop()
	c = k.StartController(flags...)
	k.Await("the brake is on", func() bool { return status(t, c).BrakeError != "" })
	user.Grant()
	c.Stop()
	c = k.StartController(flags...)
	_, err := pooladmin.NewClient(c.Socket).Reconcile(t.Context())
	require.NoError(t, err)
	assert.Empty(t, status(t, c).BrakeError)
	assert.Equal(t, ports, portsOf(k, running...))

	c.Stop()
	for _, pod := range running {
		require.NoError(t, k.Client.Delete(t.Context(), k.Record(pod)))
	}
	c = k.StartController(flags...)
	assert.Equal(t, ports, portsOf(k, running...))
	assert.NotContains(t, ports, portsOf(k, k.Pod(namespace, nodes[0]))[0])
	awaitRest(t, k, c, len(running)+1)

	sent, received := stop()
	t.Logf("%d of %d pings were answered", received, sent)
	assert.Equal(t, sent, received)
}
