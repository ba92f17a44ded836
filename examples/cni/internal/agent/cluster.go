package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/portpool/portpool/examples/cni/internal/kube"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// cluster follows every node's record and every Service, with the kubelet's credentials.
type cluster struct {
	core              *rest.RESTClient
	records, services cache.Store
	// changed holds a token from a change until that is taken.
	changed chan struct{}
}

// watchCluster blocks until it has read everything once.
func watchCluster(ctx context.Context, kubeconfig string) (*cluster, error) {
	records, err := kube.Records(kubeconfig)
	if err != nil {
		return nil, err
	}
	c := &cluster{changed: make(chan struct{}, 1)}
	if c.core, err = kube.Client(kubeconfig, corev1.SchemeGroupVersion, corev1.AddToScheme); err != nil {
		return nil, err
	}
	note := func() {
		select {
		case c.changed <- struct{}{}:
		default:
		}
	}
	var synced []cache.InformerSynced
	watch := func(client *rest.RESTClient, resource string, object runtime.Object) cache.Store {
		store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
			ListerWatcher: cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything()),
			ObjectType:    object,
			Handler: cache.ResourceEventHandlerFuncs{
				AddFunc: func(any) { note() }, UpdateFunc: func(_, _ any) { note() }, DeleteFunc: func(any) { note() },
			},
		})
		synced = append(synced, informer.HasSynced)
		go informer.RunWithContext(ctx)
		return store
	}
	c.records, c.services = watch(records, "nodegateways", &v1.NodeGateway{}), watch(c.core, "services", &corev1.Service{})
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return nil, errors.New("stopped before the Kubernetes API had answered")
	}
	return c, nil
}

// sorted lists a store by name, so that the same objects always give the same rules.
func sorted[T metav1.Object](store cache.Store) (all []T) {
	for _, object := range store.List() {
		all = append(all, object.(T))
	}
	slices.SortFunc(all, func(a, b T) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return all
}

// setAvailable writes the node's condition NetworkUnavailable, which keeps new pods away while it is true.
func (c *cluster) setAvailable(ctx context.Context, node string, available bool) error {
	condition := corev1.NodeCondition{
		Type: corev1.NodeNetworkUnavailable, Status: corev1.ConditionFalse, Reason: "PortpoolReady", Message: "The node has its Neutron ports.",
		LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
	}
	if !available {
		condition.Status, condition.Reason, condition.Message = corev1.ConditionTrue, "GatewayLost", errPortLost.Error()
	}
	patch, err := json.Marshal(map[string]map[string][]corev1.NodeCondition{"status": {"conditions": {condition}}})
	if err != nil {
		return err
	}
	return c.core.Patch(types.StrategicMergePatchType).Resource("nodes").Name(node).SubResource("status").Body(patch).Do(ctx).Error()
}
