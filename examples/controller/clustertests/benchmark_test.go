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
// with portpool and with the reference bridge plugin, each with the same chained plugins.
// The two take turns, and an iteration
// is one turn of each. It reports the median times, and the median of the iterations' ratios.
//
// The lab's Neutron takes processor time from the nodes, which a real cloud's does not.
// So that time is reported too, and one contender has Neutron frozen while its pods start.
//
//	go test -tags live -run '^$' -bench PodToReady -benchtime 9x -timeout 2h ./clustertests
func BenchmarkPodToReady(b *testing.B) {
	// A minimum below what a burst leaves, so that no refill runs beside it.
	warm := []string{onlyOurs, "--pool-min=1", "--cool-down=0", "--prewarm=" + strconv.Itoa(mostPods+1)}
	for _, contender := range []contender{
		{name: "warm", idle: mostPods + 1, flags: warm},
		{name: "neutron-frozen", idle: mostPods + 1, flags: warm, freezes: true},
		{name: "no-pool", flags: []string{onlyOurs, "--no-pool"}},
	} {
		for _, pods := range []int{1, mostPods} {
			b.Run(fmt.Sprintf("%s/%d", contender.name, pods), func(b *testing.B) {
				contender.race(b, deployed(b, contender.flags...), pods)
			})
		}
	}
}

type contender struct {
	name    string
	flags   []string
	idle    int
	freezes bool
}

func (con contender) race(b *testing.B, c *cluster, pods int) {
	ours, theirs := c.namespace(), c.namespace()
	c.kubectl("label", "namespace", theirs.name, "bridge=yes")
	c.on(benchNode, "cp /usr/lib/cni/bridge /usr/lib/cni/host-local /opt/cni/bin/")
	b.Cleanup(func() {
		c.on(benchNode, "rm -rf "+bridgeConfig+" /opt/cni/bin/bridge /opt/cni/bin/host-local /var/lib/cni/networks; ip link del cni0")
	})

	var portpool, bridge []cost
	var ratios []float64
	turns := []func(){
		func() {
			func() {
				if con.freezes {
					c.lab("pause", "neutron")
					defer c.lab("resume", "neutron")
				}
				portpool = append(portpool, ours.timeUntilReady(pods, "10.10."))
			}()
			ours.deleteTimed()
			c.awaitRest(con.idle)
		},
		func() {
			c.on(benchNode, `echo '{"cniVersion": "1.0.0", "name": "bridge", "plugins": [{"type": "bridge", "isGateway": true,
				"ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}},
				{"type": "portpool-portmap", "capabilities": {"portMappings": true}},
				{"type": "portpool-bandwidth", "capabilities": {"bandwidth": true}}]}' >/run/bridge; mv /run/bridge `+bridgeConfig)
			bridge = append(bridge, theirs.timeUntilReady(pods, "10.244."))
			theirs.deleteTimed()
			c.on(benchNode, "rm "+bridgeConfig)
		},
	}
	c.awaitRest(con.idle)
	for b.Loop() {
		turns[0]()
		turns[1]()
		slices.Reverse(turns)
		ratios = append(ratios, portpool[len(ratios)].wall/bridge[len(ratios)].wall)
	}
	b.Logf("ratios %.2f", ratios)
	b.ReportMetric(0, "ns/op")
	reportCosts(b, "portpool", portpool)
	reportCosts(b, "bridge", bridge)
	b.ReportMetric(median(ratios), "ratio")
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// timeUntilReady checks by the pods' addresses which plugin served them.
func (n namespace) timeUntilReady(count int, addressPrefix string) cost {
	events, err := n.api.Watch(n.ctx, &corev1.PodList{}, client.InNamespace(n.name),
		&client.ListOptions{Raw: &metav1.ListOptions{TimeoutSeconds: new(int64(patience.Seconds()))}})
	require.NoError(n.t, err)
	defer events.Stop()
	// The kubelet looks at its containers once a second, so the start must not keep step with it.
	time.Sleep(time.Second + rand.N(time.Second))

	stop := measureCost(n.t)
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
	took := stop()
	require.NoError(n.t, creators.Wait())
	return took
}

func (n namespace) deleteTimed() {
	require.NoError(n.t, n.api.DeleteAllOf(n.ctx, &corev1.Pod{}, client.InNamespace(n.name)))
	n.await("the pods are gone", func() bool { return len(n.pods("timed")) == 0 })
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
