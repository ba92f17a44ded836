package pods

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/portpool/portpool/drivers/kuryrconf"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/evidence"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/secgroups"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// BenchmarkPolicies runs the pods' reconciler, the enforcer and a pool on the fake, with 200 namespaces
// and 1,000 policies. An iteration starts one more pod. Its processor time is the whole process's, so it includes
// the fake's. The memory is what starting the three takes, without the caches.
//
//	go test -run '^$' -bench Policies -benchtime 500x ./internal/pods
func BenchmarkPolicies(b *testing.B) {
	var smallest float64
	for _, pods := range []int{500, 5000} {
		b.Run(fmt.Sprint("pods=", pods), func(b *testing.B) {
			c := newLargeCluster(b)
			func() {
				defer c.start(b)()
				c.addPods(b, pods)
			}()
			without := heap()
			defer c.start(b)()
			c.addPods(b, 1)
			time.Sleep(3 * time.Second) // for the first rounds
			used := heap() - without

			c.neutron.ResetCalls()
			began := processorTime(b)
			for b.Loop() {
				c.addPods(b, 1)
			}
			b.ReportMetric((processorTime(b)-began).Seconds()*1000/float64(b.N), "cpu-ms/pod")
			b.ReportMetric(float64(c.neutron.CallCount(neutronfake.OpCreateSecurityGroup, neutronfake.OpCreateSecurityGroupRule, neutronfake.OpDeleteSecurityGroupRule)), "rule-writes")
			b.ReportMetric(used/1e6, "MB")
			if smallest == 0 {
				smallest = used
			}
			b.ReportMetric(used/smallest, "x-memory")
		})
	}
}

func heap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

const largeNamespaces, largeNodes = 200, 50

type largeCluster struct {
	api      *memoryAPI
	neutron  *neutronfake.Server
	spec     pool.Spec
	pods     int
	visit    func(types.UID)
	recorded chan struct{}
}

// newLargeCluster gives each namespace a default deny, and a policy for each of four apps. No two of those are equal.
func newLargeCluster(b *testing.B) *largeCluster {
	c := &largeCluster{api: &memoryAPI{}, neutron: neutronfake.Start(b, neutronfake.WithCallLogLimit(1), neutronfake.WithAutoPlug()), recorded: make(chan struct{}, 10_000)}
	log.SetLogger(logr.Discard())
	network := c.neutron.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/16"}})
	c.spec = pool.Spec{SubnetIDs: []string{network.Subnets[0].ID}}
	for n := range largeNodes {
		c.api.put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", n)}})
	}
	for n := range largeNamespaces {
		name := fmt.Sprint("ns-", n)
		c.api.put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels.Set{"team": fmt.Sprint(n % 20)}}})
		for app := range 5 {
			policy := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: fmt.Sprint("app-", app)}}
			spec := fmt.Sprintf(`{podSelector: {matchLabels: {app: "%d"}}, ingress: [{from: [{podSelector: {matchLabels: {app: "%d"}}},
				{namespaceSelector: {matchLabels: {team: "%d"}}}], ports: [{port: 8080}]}]}`, app, (app+1)%4, n%20)
			if app == 4 {
				spec = denyIngress
			}
			require.NoError(b, yaml.Unmarshal([]byte(spec), &policy.Spec))
			c.api.put(policy)
		}
	}
	return c
}

func (c *largeCluster) start(b *testing.B) (stop func()) {
	records := store.Store{ID: "test", Client: c.api, API: c.api}
	planner := &plan.Planner{Policy: plan.Policy{Namespaces: labels.Everything()}, Cache: c.api, API: c.api, Conf: &kuryrconf.Config{
		Spec: c.spec, DefaultVIF: kuryrconf.NeutronVIF, Pooled: map[kuryrconf.VIF]bool{kuryrconf.NeutronVIF: true},
	}}
	r := &Reconciler{Cache: c.api, Store: records, Planner: planner, Events: discard{}, Witness: &evidence.Witness{Store: records, Planner: planner}}
	planner.Conf.Pool = pool.Config{ID: "test", Batch: 1, Held: r.Witness.Held, OnEvent: r.OnEvent, Logger: slog.New(slog.DiscardHandler)}
	var err error
	r.Pool, err = planner.Conf.NewManager(c.neutron.Client(), nil)
	require.NoError(b, err)
	e := secgroups.New(secgroups.Config{Planner: planner, Store: records, Neutron: c.neutron.Client(), Pool: r.Pool, Pods: r, Events: discard{}})
	planner.Enforcer, c.visit = e, r.Visit
	r.OnRecorded = func(record *v1.PodPort) {
		e.RecordChanged()
		if record.Generation == 1 {
			r.Visit(record.Spec.Pod.UID) // as the watch would
			c.recorded <- struct{}{}
		}
	}
	ctx, cancel := context.WithCancel(b.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = r.Pool.Start(ctx) })
	<-r.Pool.Ready()
	require.NoError(b, r.Recover(ctx))
	require.NoError(b, e.Recover(ctx))
	running.Go(func() { e.Run(ctx) })
	wait := work(ctx, r)
	return func() {
		cancel()
		wait()
		running.Wait()
		c.visit = nil
	}
}

func (c *largeCluster) addPods(b *testing.B, n int) {
	for range n {
		name := fmt.Sprint("pod-", c.pods)
		c.api.put(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: fmt.Sprint("ns-", c.pods%largeNamespaces), Name: name, UID: types.UID(name),
				Labels: labels.Set{"app": fmt.Sprint(c.pods / largeNamespaces % 4)},
			},
			Spec: corev1.PodSpec{NodeName: fmt.Sprint("node-", c.pods*7/3%largeNodes)},
		})
		c.visit(types.UID(name))
		c.pods++
	}
	for range n {
		select {
		case <-c.recorded:
		case <-time.After(5 * time.Minute):
			b.Fatal("a pod got no port")
		}
	}
}

type discard struct{}

func (discard) Eventf(_, _ kruntime.Object, _, _, _, _ string, _ ...any) {}

// memoryAPI costs what an informer's cache does. The fake client encodes every object for each list.
type memoryAPI struct {
	client.Client
	mu sync.RWMutex
	// objects is by type, then by namespace or UID, then by name. The empty index has all.
	objects map[reflect.Type]map[string]map[client.ObjectKey]client.Object
}

func (m *memoryAPI) put(object client.Object) {
	m.mu.Lock()
	defer m.mu.Unlock()
	object.SetGeneration(object.GetGeneration() + 1)
	object.SetResourceVersion(strconv.FormatInt(object.GetGeneration(), 10))
	kind, stored := reflect.TypeOf(object).Elem(), object.DeepCopyObject().(client.Object)
	if m.objects == nil {
		m.objects = map[reflect.Type]map[string]map[client.ObjectKey]client.Object{}
	}
	if m.objects[kind] == nil {
		m.objects[kind] = map[string]map[client.ObjectKey]client.Object{}
	}
	for _, index := range []string{"", object.GetNamespace(), string(object.GetUID())} {
		if m.objects[kind][index] == nil {
			m.objects[kind][index] = map[client.ObjectKey]client.Object{}
		}
		m.objects[kind][index][client.ObjectKeyFromObject(object)] = stored
	}
}

func (m *memoryAPI) Create(_ context.Context, object client.Object, _ ...client.CreateOption) error {
	m.put(object)
	return nil
}

func (m *memoryAPI) Update(ctx context.Context, object client.Object, _ ...client.UpdateOption) error {
	return m.Create(ctx, object)
}

func (m *memoryAPI) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	found := m.objects[reflect.TypeOf(into).Elem()][""][key]
	if found == nil {
		return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
	}
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(found.DeepCopyObject()).Elem())
	return nil
}

func (m *memoryAPI) List(_ context.Context, list client.ObjectList, opts ...client.ListOption) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	options := (&client.ListOptions{}).ApplyOptions(opts)
	index := options.Namespace
	if options.FieldSelector != nil {
		index, _ = options.FieldSelector.RequiresExactMatch(store.IndexUID)
	}
	var items []kruntime.Object
	for _, object := range m.objects[reflect.ValueOf(list).Elem().FieldByName("Items").Type().Elem()][index] {
		if items = append(items, object); options.UnsafeDisableDeepCopy == nil {
			items[len(items)-1] = object.DeepCopyObject()
		}
	}
	return meta.SetList(list, items)
}
