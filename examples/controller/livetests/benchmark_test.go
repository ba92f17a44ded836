//go:build live

package livetests

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/examples/controller/labtest"
	"github.com/portpool/portpool/pool/pooladmin"
)

const (
	burstSize = 50
	rounds    = 21
)

// BenchmarkWarmPods times a burst from the first pod's creation until a watcher
// has seen every record: with the controller, and with the controller stopped
// and the benchmark writing each pod's record itself. It reports the medians.
//
// It fails if Neutron gets any request during a burst, except the status checks
// that bare-metal ports start half a second after they are recorded. Those hold
// up no record, and are reported.
//
//	go test -tags live -run '^$' -bench WarmPods -benchtime 1x ./livetests
func BenchmarkWarmPods(b *testing.B) {
	b.Run("bare-metal", func(b *testing.B) {
		k := labtest.New(b)
		warmPods(b, k, k.Node(k.Host(0)).Name, k.Host(0))
	})
	b.Run("nested", func(b *testing.B) {
		k := labtest.New(b)
		vm := k.VM(k.Host(0))
		warmPods(b, k, k.VMNode("vm-1", vm.IP).Name, vm.IP)
	})
}

func warmPods(b *testing.B, k *labtest.Cluster, node, host string) {
	network, namespace, neutron := k.Network("10.79.0.0/24"), k.Namespace(), countRequests(b, k)
	conf := kuryrConf(b, "endpoint_override = "+neutron.url+"\n[vif_pool]\nvif_pool_mapping = nested-vlan:nested,neutron-vif:neutron\n")
	c := k.StartController("--config-file", conf, "--subnets", network.SubnetIDs[0], "--cool-down=0", "--prewarm=0")
	// The default minimum on top, so that no refill falls due.
	require.NoError(b, pooladmin.NewClient(c.Socket).Populate(b.Context(), pooladmin.Population{Hosts: []string{host}, Count: burstSize + 5}))
	setUp, _ := neutron.take()
	require.NotEmpty(b, setUp, "the controller does not use the counting proxy")

	var controlled, alone []time.Duration
	var sample *v1.PodPort
	var checks int
	for range rounds {
		awaitRest(b, k, c, 0)
		neutron.take()
		var took time.Duration
		took, sample = burst(b, k, namespace, node, func(*corev1.Pod) error { return nil })
		requests, statusChecks := neutron.take()
		require.Empty(b, requests, "Neutron got requests")
		checks += statusChecks
		controlled = append(controlled, took)
		clearPods(b, k, namespace)
	}
	awaitRest(b, k, c, 0)
	c.Stop()

	records := store.Store{ID: k.Name}
	for range rounds {
		took, _ := burst(b, k, namespace, node, func(pod *corev1.Pod) error {
			spec := sample.DeepCopy().Spec
			spec.Pod = v1.PodReference{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
			return k.Client.Create(b.Context(), records.NewPodPort(spec))
		})
		alone = append(alone, took)
		clearPods(b, k, namespace)
		require.NoError(b, k.Client.DeleteAllOf(b.Context(), &v1.PodPort{}, client.MatchingLabels{v1.LabelID: k.Name}))
	}

	b.Logf("controller %v, writes alone %v", controlled, alone)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(controlled), "controller-ms")
	b.ReportMetric(median(alone), "writes-alone-ms")
	b.ReportMetric(median(controlled)/median(alone), "ratio")
	b.ReportMetric(float64(checks)/rounds, "status-checks")
}

// burst creates all pods at once, and returns the time until the last record, and that record.
func burst(b *testing.B, k *labtest.Cluster, namespace *corev1.Namespace, node string, then func(*corev1.Pod) error) (time.Duration, *v1.PodPort) {
	var list v1.PodPortList
	ours := client.MatchingLabels{v1.LabelID: k.Name}
	require.NoError(b, k.Client.List(b.Context(), &list, ours))
	records, err := k.Client.Watch(b.Context(), &list, ours, &client.ListOptions{
		Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion, TimeoutSeconds: new(int64(60))},
	})
	require.NoError(b, err)
	defer records.Stop()

	start := time.Now()
	var writers errgroup.Group
	for range burstSize {
		writers.Go(func() error {
			pod := labtest.NewPod(namespace, node)
			if err := k.Client.Create(b.Context(), pod); err != nil {
				return err
			}
			return then(pod)
		})
	}
	var last *v1.PodPort
	for seen := 0; seen < burstSize; {
		event, open := <-records.ResultChan()
		require.True(b, open, "only %d records came", seen)
		if event.Type == watch.Added {
			last = event.Object.(*v1.PodPort)
			seen++
		}
	}
	took := time.Since(start)
	require.NoError(b, writers.Wait())
	return took, last
}

func clearPods(b *testing.B, k *labtest.Cluster, namespace *corev1.Namespace) {
	require.NoError(b, k.Client.DeleteAllOf(b.Context(), &corev1.Pod{}, client.InNamespace(namespace.Name), client.GracePeriodSeconds(0)))
}

func median(times []time.Duration) float64 {
	return slices.Sorted(slices.Values(times))[len(times)/2].Seconds() * 1000
}

// requestCounter is a proxy in front of Neutron.
type requestCounter struct {
	url string

	mu           sync.Mutex
	requests     []string
	statusChecks int
}

func (c *requestCounter) note(r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Equal(r.URL.Query()["fields"], []string{"id", "status"}) {
		c.statusChecks++
	} else {
		c.requests = append(c.requests, r.Method+" "+r.URL.String())
	}
}

// take returns what has arrived since the last call.
func (c *requestCounter) take() (requests []string, statusChecks int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	requests, statusChecks = c.requests, c.statusChecks
	c.requests, c.statusChecks = nil, 0
	return requests, statusChecks
}

func countRequests(b *testing.B, k *labtest.Cluster) *requestCounter {
	target, err := url.Parse(k.Admin.Endpoint)
	require.NoError(b, err)
	proxy, counter := httputil.NewSingleHostReverseProxy(target), &requestCounter{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		counter.note(r)
		proxy.ServeHTTP(w, r)
	}))
	b.Cleanup(server.Close)
	counter.url = server.URL
	return counter
}
