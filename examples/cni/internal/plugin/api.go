package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/nodeapi"
)

var (
	errRecordGone = errors.New("the pod's ports were released")
	errWatchEnded = errors.New("the watch on the Kubernetes API ended")
)

// kubeAPI is the source that watches a pod's record in Kubernetes. It uses a
// bare REST client, since the plugin starts afresh for every pod and a full
// clientset takes long to load.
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

func (k kubeAPI) client() (*rest.RESTClient, error) {
	config, err := clientcmd.BuildConfigFromFlags("", k.kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	scheme := runtime.NewScheme()
	if err := v1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config.APIPath, config.GroupVersion = "/apis", &v1.GroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	return rest.RESTClientFor(config)
}

// await outlasts a restart of the API server, but not a refusal.
func (k kubeAPI) await(ctx context.Context, pod types.UID, done func(*v1.PodPort) bool) (*v1.PodPort, error) {
	client, err := k.client()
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

// awaitChange returns at a watch's first event or its end, or when it is time to look again anyway.
func awaitChange(ctx context.Context, start func(context.Context) (watch.Interface, error)) error {
	ctx, cancel := context.WithTimeout(ctx, repairEvery)
	defer cancel()
	watcher, err := start(ctx)
	if err != nil {
		return err
	}
	defer watcher.Stop()
	if event := <-watcher.ResultChan(); event.Type == watch.Error && ctx.Err() == nil {
		return apierrors.FromObject(event.Object)
	}
	return nil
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
