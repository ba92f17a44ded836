// Package kube reads the Kubernetes API with bare REST clients. The plugin starts
// afresh for every pod, and a full clientset takes long to load.
package kube

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// Patience is how long a watch is trusted without a word.
const Patience = 30 * time.Second

// Records returns a client for the controller's records.
func Records(kubeconfig string) (*rest.RESTClient, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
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

// AwaitChange returns at a watch's first event or its end, or when it is time to look again anyway.
func AwaitChange(ctx context.Context, start func(context.Context) (watch.Interface, error)) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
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
