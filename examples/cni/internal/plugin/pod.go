package plugin

import (
	"context"
	"errors"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	k8stypes "k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/portpool/portpool/examples/cni/internal/config"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// podWatchDelay spares the API server a watch for the many ADDs that end sooner.
const podWatchDelay = 300 * time.Millisecond

var errPodGone = errors.New("the pod was deleted, or is a static pod, which must use the host network")

// podOf reads the runtime's CNI_ARGS. Only the UID is required.
func podOf(cniArgs string) (v1.PodReference, error) {
	args := struct {
		types.CommonArgs
		K8S_POD_UID, K8S_POD_NAMESPACE, K8S_POD_NAME types.UnmarshallableString //nolint:revive // LoadArgs goes by the field's name
	}{CommonArgs: types.CommonArgs{IgnoreUnknown: true}}
	if err := types.LoadArgs(cniArgs, &args); err != nil {
		return v1.PodReference{}, err
	}
	if args.K8S_POD_UID == "" {
		return v1.PodReference{}, errors.New("it is missing or empty")
	}
	return v1.PodReference{Namespace: string(args.K8S_POD_NAMESPACE), Name: string(args.K8S_POD_NAME), UID: k8stypes.UID(args.K8S_POD_UID)}, nil
}

// whilePodExists returns a context that ends with the cause errPodGone when the pod is
// deleted: it may never get a record, and the kubelet cannot clean up until ADD has ended.
func whilePodExists(ctx context.Context, c *config.Config, pod v1.PodReference) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if pod.Namespace != "" && pod.Name != "" {
		go func() {
			// An API server that fails or refuses proves nothing, so ADD goes on.
			if wait.PollUntilContextCancel(ctx, podWatchDelay, false, func(ctx context.Context) (bool, error) { return awaitPodGone(ctx, c, pod) }) == nil {
				cancel(errPodGone)
			}
		}()
	}
	return ctx, func() { cancel(nil) }
}

// awaitPodGone reports false when it is to be called again, and an error when that is pointless.
func awaitPodGone(ctx context.Context, c *config.Config, pod v1.PodReference) (bool, error) {
	kubeconfig, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig)
	if err != nil {
		return false, err
	}
	client, err := metadata.NewForConfig(kubeconfig)
	if err != nil {
		return false, err
	}
	pods := client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "pods"}).Namespace(pod.Namespace)
	// A kubelet may always list its node's pods, but may read a pod by name only while that exists.
	selector := fields.Set{metav1.ObjectNameField: pod.Name}
	if c.NodeName != "" {
		selector["spec.nodeName"] = c.NodeName
	}
	options := metav1.ListOptions{FieldSelector: selector.AsSelector().String()}
	found, err := pods.List(ctx, options)
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		return false, err
	} else if err != nil {
		return false, nil // the API server may come back
	}
	if len(found.Items) == 0 || found.Items[0].UID != pod.UID || found.Items[0].DeletionTimestamp != nil {
		return true, nil
	}
	options.ResourceVersion = found.ResourceVersion
	// The wait is bounded, in case the watch has died unnoticed.
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if watcher, err := pods.Watch(ctx, options); err == nil {
		<-watcher.ResultChan()
		watcher.Stop()
	}
	return false, nil
}
