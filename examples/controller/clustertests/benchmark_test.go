//go:build live

package clustertests

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/pool/pooladmin"
)

const (
	benchNode = "node-1"
	// onlyOurs keeps the controller from making ports for the bridge's pods.
	onlyOurs = "--namespace-selector=!bridge"
	// The runtime takes the first file by name.
	bridgeConfig = "/etc/cni/net.d/00-bridge.conflist"
	mostPods     = 20
)

// BenchmarkPodToReady times pods from their creation until the last is Ready, on one node,
// with portpool and with the reference bridge plugin. The two take turns, and an iteration
// is one turn of each. It reports the median times, and the median of the iterations' ratios.
//
//	go test -tags live -run '^$' -bench PodToReady -benchtime 9x -timeout 2h ./clustertests
func BenchmarkPodToReady(b *testing.B) {
	for _, contender := range []struct {
		name  string
		idle  int
		flags []string
	}{
		// A minimum below what a burst leaves, so that no refill runs beside it.
		{"warm", mostPods + 1, []string{onlyOurs, "--pool-min=1", "--cool-down=0", "--prewarm=" + strconv.Itoa(mostPods+1)}},
		{"no-pool", 0, []string{onlyOurs, "--no-pool"}},
	} {
		for _, pods := range []int{1, mostPods} {
			b.Run(fmt.Sprintf("%s/%d", contender.name, pods), func(b *testing.B) {
				race(b, deployed(b, contender.flags...), pods, contender.idle)
			})
		}
	}
}

func race(b *testing.B, c *cluster, pods, idle int) {
	ours, theirs := c.namespace(), c.namespace()
	c.kubectl("label", "namespace", theirs.name, "bridge=yes")
	c.on(benchNode, "cp /usr/lib/cni/bridge /usr/lib/cni/host-local /opt/cni/bin/")
	b.Cleanup(func() {
		c.on(benchNode, "rm -rf "+bridgeConfig+" /opt/cni/bin/bridge /opt/cni/bin/host-local /var/lib/cni/networks; ip link del cni0")
	})

	var portpool, bridge, ratios []float64
	turns := []func(){
		func() {
			portpool = append(portpool, ours.timeUntilReady(pods, "10.10."))
			c.awaitRest(idle)
		},
		func() {
			c.on(benchNode, `echo '{"cniVersion": "1.0.0", "name": "bridge", "plugins": [{"type": "bridge", "isGateway": true,
				"ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]}' >/run/bridge; mv /run/bridge `+bridgeConfig)
			bridge = append(bridge, theirs.timeUntilReady(pods, "10.244."))
			c.on(benchNode, "rm "+bridgeConfig)
		},
	}
	c.awaitRest(idle)
	for b.Loop() {
		turns[0]()
		turns[1]()
		slices.Reverse(turns)
		ratios = append(ratios, portpool[len(ratios)]/bridge[len(ratios)])
	}
	b.Logf("portpool %.2f, bridge %.2f, ratios %.2f", portpool, bridge, ratios)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(portpool), "portpool-s")
	b.ReportMetric(median(bridge), "bridge-s")
	b.ReportMetric(median(ratios), "ratio")
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// timeUntilReady returns seconds, once it has deleted the pods again. Their addresses show which plugin served them.
func (n namespace) timeUntilReady(count int, addressPrefix string) float64 {
	events, err := n.api.Watch(n.ctx, &corev1.PodList{}, client.InNamespace(n.name),
		&client.ListOptions{Raw: &metav1.ListOptions{TimeoutSeconds: new(int64(patience.Seconds()))}})
	require.NoError(n.t, err)
	defer events.Stop()
	// The kubelet looks at its containers once a second, so the start must not keep step with it.
	time.Sleep(time.Second + rand.N(time.Second))

	start := time.Now()
	var creators errgroup.Group
	for i := range count {
		creators.Go(func() error {
			pod := &corev1.Pod{ObjectMeta: n.meta("timed"), Spec: podSpec(benchNode, "serve")}
			pod.Name += strconv.Itoa(i)
			return n.api.Create(n.ctx, pod)
		})
	}
	for seen := sets.New[string](); seen.Len() < count; {
		pod, ok := (<-events.ResultChan()).Object.(*corev1.Pod)
		require.True(n.t, ok, "only %d pods turned Ready", seen.Len())
		if ready(pod) {
			require.Contains(n.t, pod.Status.PodIP, addressPrefix)
			seen.Insert(pod.Name)
		}
	}
	took := time.Since(start)
	require.NoError(n.t, creators.Wait())

	require.NoError(n.t, n.api.DeleteAllOf(n.ctx, &corev1.Pod{}, client.InNamespace(n.name)))
	n.await("the pods are gone", func() bool { return len(n.pods("timed")) == 0 })
	return took.Seconds()
}

// awaitRest waits until the pools do nothing, and that of benchNode has so many idle ports.
func (c *cluster) awaitRest(idle int) {
	leader := c.awaitLeader()
	c.await("the pools are at rest", func() bool {
		var status pooladmin.Status
		require.NoError(c.t, json.Unmarshal([]byte(c.kubectl(system, "exec", leader, "--", "poolctl", "show", "--json")), &status))
		have := 0
		for _, p := range status.Pools {
			if p.Ports != (pooladmin.Counts{Idle: p.Ports.Idle, Leased: p.Ports.Leased}) {
				return false
			}
			if p.Host == benchNode {
				have += p.Ports.Idle
			}
		}
		return have >= idle && !slices.ContainsFunc(status.Leases, func(l pooladmin.Lease) bool { return strings.Contains(l.Owner, "/timed") })
	})
}
