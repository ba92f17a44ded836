// Package rig is what the unit tests run on: a fake Kubernetes API, the fake
// Neutron, and a real pool. Make a Rig inside a testing/synctest bubble.
package rig

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/portpool/portpool/drivers/kuryrconf"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/evidence"
	"github.com/portpool/portpool/examples/controller/internal/inventory"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// Rig starts with a network, a default group, the node "node-1" and the namespace "shop".
type Rig struct {
	API       client.WithWatch
	Neutron   *neutronfake.Server
	Network   neutronfake.Network
	Group     string
	Namespace *corev1.Namespace
	Store     store.Store
	Planner   *plan.Planner
	Events    *Events
	// Pool is set by StartPool.
	Pool *pool.Manager

	t        *testing.T
	stopPool func()
}

// New returns a Rig whose pool creates ports one by one, for waiters only.
func New(t *testing.T) *Rig {
	scheme := store.Scheme()
	r := &Rig{t: t, Neutron: neutronfake.Start(t), Events: &Events{}, stopPool: func() {}}
	r.API = fake.NewClientBuilder().WithScheme(scheme).
		WithObjectTracker(clienttesting.NewObjectTracker(scheme, serializer.NewCodecFactory(scheme).UniversalDecoder())).
		WithIndex(&corev1.Pod{}, store.IndexUID, store.UID).
		WithIndex(&v1.PodPort{}, store.IndexNode, store.NodeOf).
		WithIndex(&corev1.Node{}, plan.IndexHost, plan.NodeHosts).
		Build()
	r.Network = r.Neutron.AddNetwork(neutronfake.NetworkOpts{CIDRs: []string{"10.0.0.0/24"}})
	r.Group = r.NewGroup()
	r.Store = store.Store{ID: "test", Client: r.API, API: r.API}
	witness := &evidence.Witness{Store: r.Store}
	r.Planner = &plan.Planner{
		Policy: plan.Policy{Namespaces: labels.Everything(), GroupAnnotations: true},
		Cache:  r.API, API: r.API,
		Conf: &kuryrconf.Config{
			Pool:       pool.Config{ID: "test", Batch: 1, CoolDown: time.Second, Held: witness.Held, Logger: slog.New(slog.DiscardHandler)},
			Spec:       pool.Spec{SubnetIDs: []string{r.Network.Subnets[0].ID}, SecurityGroupIDs: []string{r.Group}},
			DefaultVIF: kuryrconf.NeutronVIF,
			Pooled:     map[kuryrconf.VIF]bool{kuryrconf.NeutronVIF: true, kuryrconf.NestedVLAN: true},
		},
	}
	witness.Planner = r.Planner
	backend, err := r.Planner.Conf.Backend(r.Neutron.Client(), nil)
	require.NoError(t, err)
	r.Planner.Inventory = inventory.Inventory{Client: r.Neutron.Client(), Backend: backend}
	r.Namespace = &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}
	r.Create(r.Namespace)
	r.Create(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}})
	t.Cleanup(func() { r.stopPool() })
	return r
}

// StartPool stops the last pool, starts one from Planner.Conf, and waits for its recovery.
func (r *Rig) StartPool(beforeStart ...func(*pool.Manager)) {
	r.stopPool()
	manager, err := r.Planner.Conf.NewManager(r.Neutron.Client(), r.Planner.VIF)
	require.NoError(r.t, err)
	for _, prepare := range beforeStart {
		prepare(manager)
	}
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(r.t, manager.Start(ctx)) })
	r.Pool, r.stopPool = manager, func() { cancel(); running.Wait() }
	select {
	case <-manager.Ready():
	case <-time.After(time.Minute):
		require.FailNow(r.t, "the pool did not recover", "%v", manager.Stats().RecoveryErr)
	}
}

// NewGroup adds a security group.
func (r *Rig) NewGroup() string {
	return r.Neutron.AddSecurityGroup(neutronfake.SecurityGroupOpts{}).ID
}

// Create gives an object a UID, as the API server does, and stores it.
func (r *Rig) Create(object client.Object) {
	r.t.Helper()
	object.SetUID(types.UID(uuid.NewString()))
	require.NoError(r.t, r.API.Create(r.t.Context(), object))
}

// VMNode adds a VM and its node.
func (r *Rig) VMNode(name string) (*corev1.Node, neutronfake.VM) {
	vm := r.Neutron.AddVM(neutronfake.VMOpts{})
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{plan.PodVIF: "nested-vlan"}},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: vm.IP.String()}}},
	}
	r.Create(node)
	return node, vm
}

// NewPod returns a pod of Namespace on node-1 that is not stored yet.
func (r *Rig) NewPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace.Name, Name: name, Annotations: map[string]string{}},
		Spec:       corev1.PodSpec{NodeName: "node-1"},
	}
}

// Definition adds a network attachment definition. An empty config makes it another plugin's.
func (r *Rig) Definition(namespace, name, config string) {
	r.DefinitionWithCNI(namespace, name, config, "")
}

// DefinitionWithCNI makes one that also has a CNI configuration, as Multus needs.
func (r *Rig) DefinitionWithCNI(namespace, name, config, cni string) {
	definition := unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"config": cni}}}
	definition.SetGroupVersionKind(plan.DefinitionKind)
	definition.SetNamespace(namespace)
	definition.SetName(name)
	if config != "" {
		definition.SetAnnotations(map[string]string{plan.AnnotationSubnet: config})
	}
	r.Create(&definition)
}

// Pass lets simulated time go by.
func Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Events is an event recorder that remembers.
type Events struct {
	mu   sync.Mutex
	seen []string
}

// Eventf implements events.EventRecorder.
func (e *Events) Eventf(_, _ runtime.Object, _, reason, _, note string, args ...any) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.seen = append(e.seen, reason+": "+fmt.Sprintf(note, args...))
}

// String has a line for each event: its reason, a colon, and its text.
func (e *Events) String() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return strings.Join(e.seen, "\n")
}
