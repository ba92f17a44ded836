//go:build live

// Package livetests runs the controller's binary on the lab, under the shipped RBAC.
package livetests

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/drivers/cloud"
	"github.com/portpool/portpool/examples/controller/labtest"
	"github.com/portpool/portpool/internal/livetest"
	"github.com/portpool/portpool/pool/pooladmin"
)

// onDemand makes a port for each waiter and no more, so that ports can be counted.
func onDemand(flags ...string) []string {
	return append([]string{"--pool-min=0", "--pool-batch=1", "--cool-down=0"}, flags...)
}

func status(t testing.TB, c *labtest.Controller) pooladmin.Status {
	t.Helper()
	status, err := pooladmin.NewClient(c.Socket).Status(t.Context(), pooladmin.Selector{All: true})
	require.NoError(t, err)
	return status
}

// awaitRest waits until so many ports are leased and all others are idle, and returns the idle ones.
func awaitRest(t testing.TB, k *labtest.Cluster, c *labtest.Controller, leased int) (idle []string) {
	t.Helper()
	k.Await(fmt.Sprintf("%d ports are leased and the others idle", leased), func() bool {
		now := status(t, c)
		idle = nil
		for _, p := range now.Pools {
			if p.Ports != (pooladmin.Counts{Idle: p.Ports.Idle, Leased: p.Ports.Leased}) {
				return false
			}
			idle = append(idle, p.IdlePortIDs...)
		}
		return len(now.Leases) == leased
	})
	return idle
}

// portsOf waits for pods' records, and returns their main ports.
func portsOf(k *labtest.Cluster, pods ...*corev1.Pod) []string {
	ids := make([]string, len(pods))
	for i, pod := range pods {
		ids[i] = k.AwaitRecord(pod).Spec.Interfaces[0].PortID
	}
	return ids
}

func idsOf(ports []livetest.Port) []string {
	ids := make([]string, len(ports))
	for i, port := range ports {
		ids[i] = port.ID
	}
	return ids
}

func networkExists(k *labtest.Cluster, id string) bool {
	var reply struct{ Networks []struct{} }
	k.Get("networks?id="+id, &reply)
	return len(reply.Networks) > 0
}

func awaitEvent(t *testing.T, k *labtest.Cluster, pod *corev1.Pod, reason string) {
	t.Helper()
	k.Await(pod.Name+" has the event "+reason, func() bool {
		var events corev1.EventList
		require.NoError(t, k.Client.List(t.Context(), &events, client.InNamespace(pod.Namespace)))
		return slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return e.InvolvedObject.UID == pod.UID && e.Reason == reason })
	})
}

// kuryrConf writes a kuryr.conf with the lab's credentials. The text continues its [neutron] section.
func kuryrConf(t testing.TB, text string) string {
	t.Helper()
	login, err := cloud.Load("")
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "kuryr.conf")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil,
		"[neutron]\nauth_type = password\nauth_url = %s\nusername = %s\npassword = %s\nproject_name = %s\n%s",
		login.AuthURL, login.Username, login.Password, login.ProjectName, text), 0o600))
	return path
}
