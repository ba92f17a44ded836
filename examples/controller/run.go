package main

import (
	"context"
	"errors"
	"log/slog"
	"os"

	"github.com/gophercloud/gophercloud/v2"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/pods"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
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

// controller is what the features share. Each adds its own parts to it.
type controller struct {
	*options
	leader
	neutron *gophercloud.ServiceClient
	records store.Store
	planner *plan.Planner
	events  events.EventRecorder
	pods    *pods.Reconciler

	holdings holdings
	// handlers get the pool's events.
	handlers []func(pool.Event)
}

// holdings has a list of held ports for each kind of owner.
type holdings []func(context.Context) ([]pool.Holding, error)

func (h *holdings) all(ctx context.Context) (held []pool.Holding, err error) {
	for _, list := range *h {
		part, partErr := list(ctx)
		held, err = append(held, part...), errors.Join(err, partErr)
	}
	return held, err
}

func newController(ctx context.Context, o *options, records store.Store, cache client.Reader) (c *controller, err error) {
	c = &controller{options: o, records: records}
	if c.neutron, err = connectNeutron(ctx, o); err == nil {
		c.planner, err = newPlanner(o, c.neutron, cache, records.API)
	}
	return c, err
}

// assemble adds every feature to the manager.
func assemble(ctx context.Context, o *options, mgr manager.Manager) error {
	c, err := newController(ctx, o, store.Store{ID: o.id, Client: mgr.GetClient(), API: mgr.GetAPIReader()}, mgr.GetClient())
	if err != nil {
		return err
	}
	c.mgr, c.events, c.uninstalling = mgr, mgr.GetEventRecorder("portpool"), o.uninstall
	go reportMissingRights(ctx, o.conf.Spec, o.conf.DefaultVIF, c.neutron)
	features := steps{
		c.addMigration, c.addPool, // the first says what the second adopts
		c.addPods, c.addPolicies, c.addNodes, c.addNamespaces, c.addGateways, c.addAdmin, c.addProbes,
	}
	if err := features.run(ctx); err != nil {
		return err
	}
	// The manager starts a plain runnable only on the elected replica.
	return mgr.Add(&c.leader)
}
