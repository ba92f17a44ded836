package main

import (
	"context"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/pool"
)

type podController struct {
	kube      client.Client
	ports     pool.PoolDriver
	networkID string
}

func newController(kube client.Client, uncached client.Reader, cloud *gophercloud.ServiceClient, networkID string) (*podController, error) {
	records := store{uncached}
	config := pool.DefaultConfig("tutorial")
	config.Held, config.Live = records.held, records.live
	ports, err := neutron.New(cloud, config)
	return &podController{kube, ports, networkID}, err
}

func (c *podController) Reconcile(ctx context.Context, ref podRef) (ctrl.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	var pod corev1.Pod
	if err := c.kube.Get(ctx, ref.Key, &pod); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	if pod.UID != ref.UID || !needsPort(&pod) {
		return ctrl.Result{}, c.ports.Release(ctx, ref.owner())
	}
	if _, found := recordOf(&pod); found {
		return ctrl.Result{}, nil
	}
	spec := pool.Spec{Host: pod.Spec.NodeName, NetworkID: c.networkID}
	lease, err := c.ports.Acquire(ctx, pool.Request{Owner: ref.owner(), Spec: spec})
	if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, save(ctx, c.kube, &pod, lease)
}
