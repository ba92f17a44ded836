//go:build live

// Package labtest runs the controller against a real Kubernetes API and a real
// Neutron, for the live tests of this module and of examples/cni.
//
// The API server has no kubelet and no controller manager, so the helpers play
// their parts. Like those of livetest, they fail the test on an error, and what
// they make is removed when the test ends.
package labtest

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/examples/controller/manifests"
	"github.com/portpool/portpool/internal/livetest"
)

// patience bounds every wait. It is long because the lab may be busy.
const patience = 90 * time.Second

// Cluster is one test's view of the lab. Its Name is the controller's id.
type Cluster struct {
	*livetest.Cloud
	// Client and Config are the cluster administrator's.
	Client client.WithWatch
	Config *rest.Config

	t      testing.TB
	ctx    context.Context // outlives t.Context, for clean-up
	binary string
}

// New installs the record types and the shipped RBAC. It waits for other tests
// to end, since they all need Nodes named after the lab's hosts.
func New(t testing.TB) *Cluster {
	t.Helper()
	if os.Getenv("LAB_SCRIPT") == "" || os.Getenv("KUBEBUILDER_ASSETS") == "" {
		t.Skip("needs the lab with its Kubernetes API; see docs/lab.md")
	}
	log.SetLogger(logr.Discard())
	dir := lockLab(t)
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	require.NoError(t, err)
	config.QPS = -1
	api, err := client.NewWithWatch(config, client.Options{Scheme: store.Scheme()})
	require.NoError(t, err)

	k := &Cluster{Cloud: livetest.New(t), Client: api, Config: config, t: t, ctx: context.WithoutCancel(t.Context())}
	k.binary = buildController(t, dir)
	require.NoError(t, manifests.EnsureCRDs(t.Context(), api))
	k.Apply("crds.yaml")
	k.Apply("rbac.yaml")
	t.Cleanup(func() {
		ours := client.MatchingLabels{v1.LabelID: k.Name}
		require.NoError(t, api.DeleteAllOf(k.ctx, &v1.PodPort{}, ours))
		require.NoError(t, api.DeleteAllOf(k.ctx, &v1.NamespaceNetwork{}, ours))
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: manifests.Namespace, Name: k.Name}}
		require.NoError(t, client.IgnoreNotFound(api.Delete(k.ctx, lease)))
	})
	return k
}

// lockLab returns a directory that is the test's alone until it ends.
func lockLab(t testing.TB) string {
	dir := filepath.Join(os.Getenv("LAB_DIR"), "controller-tests")
	require.NoError(t, os.MkdirAll(dir, 0o700))
	lock, err := os.Open(dir)
	require.NoError(t, err)
	t.Cleanup(func() { _ = lock.Close() })
	require.NoError(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	return dir
}

// Apply applies a file of the manifests directory. Its objects stay.
func (k *Cluster) Apply(file string) {
	k.t.Helper()
	objects, err := manifests.Objects(file)
	require.NoError(k.t, err)
	for _, object := range objects {
		require.NoError(k.t, k.Client.Apply(k.ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("labtest"), client.ForceOwnership))
	}
}

// Await polls until done, and fails the test if that takes too long.
func (k *Cluster) Await(what string, done func() bool) {
	k.t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 10 * time.Millisecond; !done(); pause = min(2*pause, 400*time.Millisecond) {
		require.True(k.t, time.Now().Before(deadline), "gave up waiting until %s", what)
		time.Sleep(pause)
	}
}
