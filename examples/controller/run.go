package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/portpool/portpool/examples/controller/internal/evidence"
	"github.com/portpool/portpool/examples/controller/internal/gateways"
	"github.com/portpool/portpool/examples/controller/internal/kuryr"
	"github.com/portpool/portpool/examples/controller/internal/namespaces"
	"github.com/portpool/portpool/examples/controller/internal/nodes"
	"github.com/portpool/portpool/examples/controller/internal/pods"
	"github.com/portpool/portpool/examples/controller/internal/policies"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooladmin"
	"github.com/portpool/portpool/pool/poolmetrics"
)

// run blocks until ctx ends or the leadership is lost. Ports stay for the next leader.
func run(ctx context.Context, o *options) error {
	for _, warning := range o.conf.Warnings {
		slog.Warn("check the config file", "warning", warning)
	}
	cluster, err := connectCluster(o)
	if err != nil {
		return err
	}
	if o.id, err = cluster.deploymentID(ctx, o); err != nil {
		return err
	}
	o.conf.Pool.ID = o.id
	if o.dryRun {
		return dryRun(ctx, o, cluster.api, os.Stdout)
	}
	mgr, err := cluster.newManager(ctx, o)
	if err != nil {
		return err
	}
	if err := assemble(ctx, o, mgr); err != nil {
		return err
	}
	slog.Info("starting", "id", o.id)
	return mgr.Start(ctx)
}

// assemble adds every part to the manager.
func assemble(ctx context.Context, o *options, mgr manager.Manager) error {
	neutron, err := connectNeutron(ctx, o)
	if err != nil {
		return err
	}
	go reportMissingRights(ctx, o.conf.Spec, o.conf.DefaultVIF, neutron)
	cache, events := mgr.GetClient(), mgr.GetEventRecorder("portpool")
	records := store.Store{ID: o.id, Client: mgr.GetClient(), API: mgr.GetAPIReader()}
	planner, err := newPlanner(o, neutron, cache, records.API)
	if err != nil {
		return err
	}
	gatewayReconciler := &gateways.Reconciler{
		Cache: cache, Store: records, Planner: planner, Events: events,
		Destinations: o.gateways.destinations, SecurityGroupIDs: o.gateways.groups,
	}
	witness := &evidence.Witness{Store: records, Planner: planner, Kuryr: o.migrate}
	podReconciler := &pods.Reconciler{Cache: cache, Store: records, Planner: planner, Witness: witness, Events: events}

	poolMetrics := poolmetrics.New()
	o.conf.Pool.Held = witness.Held
	o.conf.Pool.OnEvent = func(e pool.Event) {
		poolMetrics.Observe(e)
		podReconciler.OnEvent(e)
		gatewayReconciler.OnEvent(e)
	}
	var migration kuryr.Migration
	if o.migrate {
		migration, _, err = adoptFromKuryr(ctx, o, neutron, records, planner)
	} else {
		err = kuryr.CheckOver(ctx, records)
	}
	if err != nil {
		return err
	}
	withGateways, err := holdGateways(ctx, o, records)
	if err != nil {
		return err
	}
	pools, err := o.conf.NewManager(neutron, planner.VIF)
	if err != nil {
		return err
	}
	podReconciler.Pool, gatewayReconciler.Pool, witness.Pool = pools, pools, pools
	if err := metrics.Registry.Register(poolMetrics.Collector(pools)); err != nil {
		return fmt.Errorf("register the metrics: %w", err)
	}

	if err := o.addons.setUp(ctx, mgr, pools, podReconciler); err != nil {
		return err
	}

	namespaceReconciler := &namespaces.Reconciler{
		Cache: cache, Store: records, Pool: pools, Planner: planner, Events: events,
		Networks: namespaces.Networks{Client: neutron, ProjectID: o.conf.Spec.ProjectID, SubnetPoolID: o.conf.NamespaceSubnetPoolID, MTU: o.conf.NamespaceMTU},
		RouterID: o.conf.NamespaceRouterID, Prewarm: o.prewarm,
	}
	leader := &leader{
		mgr: mgr, pools: pools,
		beforeRecovery: func(ctx context.Context) error {
			if !o.migrate {
				return nil
			}
			return migration.Run(ctx)
		},
		afterRecovery: podReconciler.Recover,
		reconcilers: []reconciler{
			podReconciler,
			policies.Warner{Planner: planner, Events: events},
			&nodes.Reconciler{Pool: pools, Planner: planner, Prewarm: o.prewarm},
			namespaceReconciler,
		},
	}
	if withGateways {
		leader.reconcilers = append(leader.reconcilers, gatewayReconciler)
	}
	if o.uninstall {
		leader.uninstall = func(ctx context.Context) (bool, error) {
			return uninstall(ctx, pools, gatewayReconciler, namespaceReconciler)
		}
	}
	// The manager starts a plain runnable only on the elected replica.
	runnables := []manager.Runnable{leader}
	if o.adminSocket != "" {
		runnables = append(runnables, adminServer(o, pools))
	}
	if o.healthAddress != "" {
		runnables = append(runnables, healthServer(o.healthAddress, leader.state))
	}
	for _, runnable := range runnables {
		if err := mgr.Add(runnable); err != nil {
			return err
		}
	}
	return nil
}

// adminServer never fails, because pods need their ports with or without poolctl.
func adminServer(o *options, pools *pool.Manager) manager.RunnableFunc {
	handler := pooladmin.NewHandler(pools, pooladmin.Options{Spec: o.conf.Spec})
	return func(ctx context.Context) error {
		if err := pooladmin.Serve(ctx, o.adminSocket, handler); err != nil {
			slog.Warn("poolctl cannot reach this controller; see --admin-socket", "err", err)
		}
		return nil
	}
}
