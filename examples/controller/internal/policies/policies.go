// Package policies warns that NetworkPolicies are not enforced.
package policies

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/portpool/portpool/examples/controller/internal/plan"
)

// repeatEvery keeps the warning in view: Kubernetes drops an Event after an hour.
const repeatEvery = 30 * time.Minute

// Warner puts an Event on each NetworkPolicy of a served namespace, and counts them in a metric.
type Warner struct {
	Planner *plan.Planner
	Events  events.EventRecorder
}

// SetUp adds the Warner to a manager. It has an informer of its own, because the
// manager would stop if it could not list policies, and pods need their ports regardless.
func (w Warner) SetUp(mgr manager.Manager) error {
	api, err := metadata.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("set up the watch of NetworkPolicies: %w", err)
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error { return w.run(ctx, api, metrics.Registry) }))
}

// run blocks until ctx ends.
func (w Warner) run(ctx context.Context, api metadata.Interface, registry prometheus.Registerer) error {
	resource := networkingv1.SchemeGroupVersion.WithResource("networkpolicies")
	informer := metadatainformer.NewFilteredMetadataInformer(api, resource, metav1.NamespaceAll, repeatEvery, nil, nil).Informer()
	warn := func(object any) {
		if policy := object.(*metav1.PartialObjectMetadata); w.concerns(ctx, policy) {
			w.Events.Eventf(&networkingv1.NetworkPolicy{ObjectMeta: policy.ObjectMeta}, nil, corev1.EventTypeWarning, "NotEnforced", "EnforcePolicy",
				"portpool does not enforce NetworkPolicies: only their security groups filter these pods' traffic")
		}
	}
	if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: warn, UpdateFunc: func(_, object any) { warn(object) }}); err != nil {
		return err
	}
	err := registry.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "portpool_unenforced_network_policies",
		Help: "NetworkPolicies in the namespaces that the controller serves. It enforces none of them.",
	}, func() (count float64) {
		for _, object := range informer.GetStore().List() {
			if w.concerns(ctx, object.(client.Object)) {
				count++
			}
		}
		return count
	}))
	if err != nil {
		return fmt.Errorf("register the metric of NetworkPolicies: %w", err)
	}
	informer.RunWithContext(ctx)
	return nil
}

// concerns errs towards warning, since a new namespace may not be in the cache yet.
func (w Warner) concerns(ctx context.Context, policy client.Object) bool {
	namespace, err := w.Planner.Namespace(ctx, policy.GetNamespace())
	return err != nil || w.Planner.Serves(namespace)
}
