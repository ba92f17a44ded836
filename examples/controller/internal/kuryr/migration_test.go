package kuryr_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/yaml"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/kuryr"
	"github.com/portpool/portpool/examples/controller/internal/rig"
	"github.com/portpool/portpool/pool"
)

const kuryrPort = `
apiVersion: openstack.org/v1
kind: KuryrPort
metadata: {namespace: shop, name: %[1]s, finalizers: [%[2]s]}
spec: {podUid: %[3]q, podNodeName: node-1}
status:
  vifs:
    data0:
      vif: {versioned_object.name: %[4]s, versioned_object.data: {id: %[1]s-extra, network: {versioned_object.data: {id: storage}}}}
    eth0:
      default: true
      vif: {versioned_object.name: %[4]s, versioned_object.data: {id: %[1]s-main, network: {versioned_object.data: {id: pods}}}}
`

// seed adds a pod as Kuryr leaves it or, without finalizers, as a migration does.
func seed(t *testing.T, r *rig.Rig, name, vif string, finalizers bool) *corev1.Pod {
	pod, finalizer := r.NewPod(name), ""
	if finalizers {
		pod.Finalizers, finalizer = []string{"example.com/other", kuryr.PodFinalizer}, kuryr.PortFinalizer
	}
	r.Create(pod)
	var port unstructured.Unstructured
	require.NoError(t, yaml.Unmarshal(fmt.Appendf(nil, kuryrPort, name, finalizer, pod.UID, vif), &port))
	r.Create(&port)
	return pod
}

func holdings(pod *corev1.Pod) []pool.Holding {
	ref := v1.PodReference{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	return []pool.Holding{{Owner: ref.Owner("eth0"), PortID: pod.Name + "-main"}, {Owner: ref.Owner("data0"), PortID: pod.Name + "-extra"}}
}

func finalizers(t *testing.T, r *rig.Rig, pod *corev1.Pod) []string {
	var current corev1.Pod
	require.NoError(t, r.API.Get(t.Context(), client.ObjectKeyFromObject(pod), &current))
	return current.Finalizers
}

func TestFinalizersGoOnlyAfterTheRecordsAreWritten(t *testing.T) {
	r := rig.New(t)
	pod := seed(t, r, "web", "VIFOpenVSwitch", true)
	failing := r.Store
	failing.Client = interceptor.NewClient(r.API, interceptor.Funcs{
		Create: func(context.Context, client.WithWatch, client.Object, ...client.CreateOption) error {
			return errors.New("etcd is down")
		},
	})
	require.Error(t, kuryr.Migrate(t.Context(), failing))
	assert.Contains(t, finalizers(t, r, pod), kuryr.PodFinalizer)

	require.NoError(t, kuryr.CheckOver(t.Context(), r.Store))
	require.NoError(t, kuryr.Migrate(t.Context(), r.Store))
	assert.ErrorContains(t, kuryr.CheckOver(t.Context(), r.Store), "such as shop/web")
	assert.Equal(t, []string{"example.com/other"}, finalizers(t, r, pod))
	held, err := r.Store.Held(t.Context())
	require.NoError(t, err)
	assert.Equal(t, holdings(pod), held)

	left, err := kuryr.Survey(t.Context(), r.Store)
	require.NoError(t, err)
	assert.Empty(t, left.Pods)
	assert.Empty(t, left.Finalizers)
	assert.Equal(t, []string{"pods", "storage"}, left.NetworkIDs)
}

func TestKuryrPortWithoutItsFinalizerCountsOnlyWhileItsPodRuns(t *testing.T) {
	r := rig.New(t)
	running := seed(t, r, "running", "VIFVlanNested", false)
	require.NoError(t, r.API.Delete(t.Context(), seed(t, r, "recreated", "VIFVlanNested", false)))
	r.Create(r.NewPod("recreated"))

	work, err := kuryr.Survey(t.Context(), r.Store)
	require.NoError(t, err)
	assert.Equal(t, holdings(running), work.Held())
}

func TestUnsupportedInterfaceStopsTheMigrationBeforeAnyChange(t *testing.T) {
	r := rig.New(t)
	pod := seed(t, r, "a", "VIFOpenVSwitch", true)
	seed(t, r, "b", "VIFMacvlanNested", true)
	assert.ErrorContains(t, kuryr.Migrate(t.Context(), r.Store), "KuryrPort shop/b: data0 is a VIFMacvlanNested")
	assert.Contains(t, finalizers(t, r, pod), kuryr.PodFinalizer)
}

func TestClusterWithoutKuryrPortsIsRefused(t *testing.T) {
	r := rig.New(t)
	r.Store.API = interceptor.NewClient(r.API, interceptor.Funcs{
		List: func(ctx context.Context, api client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
			if _, foreign := list.(*unstructured.UnstructuredList); foreign {
				return &meta.NoKindMatchError{}
			}
			return api.List(ctx, list, opts...)
		},
	})
	_, err := kuryr.Survey(t.Context(), r.Store)
	assert.ErrorContains(t, err, "Kuryr 3.0 or later")
}
