package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/examples/controller/manifests"
)

const startUpTimeout = 30 * time.Second

// cluster is the Kubernetes API, before there is a manager.
type cluster struct {
	config *rest.Config
	api    client.Client
}

func connectCluster(o *options) (cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return cluster{}, errors.New("no Kubernetes cluster: set KUBECONFIG or give --kubeconfig")
	}
	if err != nil {
		return cluster{}, fmt.Errorf("load the kubeconfig: %w", err)
	}
	config.QPS = -1 // the API server paces its clients itself
	api, err := client.New(config, client.Options{Scheme: store.Scheme()})
	return cluster{config, api}, err
}

// deploymentID has no constant default: two clusters with one id would take each other's ports.
func (c cluster) deploymentID(ctx context.Context, o *options) (string, error) {
	switch {
	case o.id != "":
		return o.id, nil
	case o.fake:
		return "fake", nil
	}
	ctx, cancel := context.WithTimeout(ctx, startUpTimeout)
	defer cancel()
	var namespace corev1.Namespace
	if err := c.api.Get(ctx, client.ObjectKey{Name: "kube-system"}, &namespace); err != nil {
		return "", fmt.Errorf("find the cluster's id: %w", err)
	}
	return string(namespace.UID), nil
}

func (c cluster) newManager(ctx context.Context, o *options) (manager.Manager, error) {
	ctx, cancel := context.WithTimeout(ctx, startUpTimeout)
	defer cancel()
	var optional []client.ObjectList
	if o.gateways.On {
		optional = append(optional, &v1.NodeGatewayList{})
	}
	if err := manifests.EnsureCRDs(ctx, c.api, optional...); err != nil {
		return nil, err
	}
	ours := cache.ByObject{Label: labels.SelectorFromSet(labels.Set{v1.LabelID: o.id})}
	mgr, err := manager.New(c.config, manager.Options{
		Scheme: c.api.Scheme(),
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject: map[client.Object]cache.ByObject{
				&corev1.Pod{}: {Transform: slimPod}, &v1.PodPort{}: ours, &v1.NamespaceNetwork{}: ours,
			},
		},
		Metrics: metricsserver.Options{BindAddress: cmp.Or(o.metricsAddress, "0")},

		// Election cannot be turned off, because two pools with one id would share ports.
		LeaderElection:                true,
		LeaderElectionNamespace:       manifests.Namespace,
		LeaderElectionID:              o.id,
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 &o.leaseDuration,
		RenewDeadline:                 new(o.leaseDuration * 2 / 3),
		RetryPeriod:                   new(o.leaseDuration * 2 / 15),
	})
	if err != nil {
		return nil, fmt.Errorf("set up the Kubernetes client: %w", err)
	}
	// Asking now fills the caches on a standby too, which shortens a takeover.
	err = errors.Join(
		mgr.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, store.IndexUID, store.UID),
		mgr.GetFieldIndexer().IndexField(ctx, &v1.PodPort{}, store.IndexNode, store.NodeOf),
		mgr.GetFieldIndexer().IndexField(ctx, &corev1.Node{}, plan.IndexHost, plan.NodeHosts),
	)
	for _, object := range []client.Object{&corev1.Namespace{}, &v1.PodPort{}, &v1.NamespaceNetwork{}} {
		if err == nil {
			_, err = mgr.GetCache().GetInformer(ctx, object)
		}
	}
	return mgr, err
}

func slimPod(object any) (any, error) {
	if pod, ok := object.(*corev1.Pod); ok {
		store.Slim(pod)
	}
	return object, nil
}
