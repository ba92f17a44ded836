package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/portpool/portpool/examples/cni/internal/kube"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/nodeapi"
)

var (
	errRecordGone = errors.New("the pod's ports were released")
	errWatchEnded = errors.New("the watch on the Kubernetes API ended")
)

// kubeAPI is the source that watches a pod's record in Kubernetes.
type kubeAPI struct{ kubeconfig string }

func (k kubeAPI) Ports(ctx context.Context, pod types.UID) (*v1.PodPort, error) {
	return k.await(ctx, pod, func(*v1.PodPort) bool { return true })
}

func (k kubeAPI) Plugged(ctx context.Context, pod types.UID, wait nodeapi.WaitPolicy) error {
	if wait == nodeapi.WaitNone {
		return nil
	}
	_, err := k.await(ctx, pod, func(record *v1.PodPort) bool { return allActive(wait.Awaited(record)) })
	return err
}

// await outlasts a restart of the API server, but not a refusal.
func (k kubeAPI) await(ctx context.Context, pod types.UID, done func(*v1.PodPort) bool) (*v1.PodPort, error) {
	client, err := kube.Records(k.kubeconfig)
	if err != nil {
		return nil, err
	}
	var lastFailure error
	record, err := backoff.Retry(ctx, func() (*v1.PodPort, error) {
		record, err := watchRecord(ctx, client, pod, done)
		if apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || errors.Is(err, errRecordGone) {
			return nil, backoff.Permanent(fmt.Errorf("watch podports: %w", err))
		}
		return record, err
	}, backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(err error, _ time.Duration) { lastFailure = err }))
	if err != nil && lastFailure != nil {
		return nil, fmt.Errorf("%w; last failure: %w", err, lastFailure)
	}
	return record, err
}

// watchRecord needs no read first: a watch without a resource version starts with the present state.
func watchRecord(ctx context.Context, client *rest.RESTClient, pod types.UID, done func(*v1.PodPort) bool) (*v1.PodPort, error) {
	watcher, err := client.Get().Resource("podports").Param("watch", "true").
		Param("fieldSelector", fields.OneTermEqualSelector(metav1.ObjectNameField, string(pod)).String()).Watch(ctx)
	if err != nil {
		return nil, err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		record, ok := event.Object.(*v1.PodPort)
		switch {
		case !ok:
			return nil, apierrors.FromObject(event.Object)
		case event.Type == watch.Deleted:
			return nil, errRecordGone
		case done(record):
			return record, nil
		}
	}
	return nil, errWatchEnded
}
