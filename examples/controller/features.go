package main

import (
	"context"

	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/portpool/portpool/examples/controller/internal/evidence"
	"github.com/portpool/portpool/examples/controller/internal/namespaces"
	"github.com/portpool/portpool/examples/controller/internal/nodes"
	"github.com/portpool/portpool/examples/controller/internal/pods"
	"github.com/portpool/portpool/examples/controller/internal/secgroups"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/poolmetrics"
)

func (c *controller) addPool(context.Context) (err error) {
	poolMetrics := poolmetrics.New()
	c.conf.Pool.PortName = "portpool" // a port keeps it while a pod has it
	c.conf.Pool.Held = c.holdings.all
	c.conf.Pool.OnEvent = func(e pool.Event) {
		poolMetrics.Observe(e)
		for _, handle := range c.handlers {
			handle(e)
		}
	}
	if c.pools, err = c.conf.NewManager(c.neutron, c.planner.VIF); err != nil {
		return err
	}
	return metrics.Registry.Register(poolMetrics.Collector(c.pools))
}

func (c *controller) addPods(ctx context.Context) error {
	witness := &evidence.Witness{Store: c.records, Planner: c.planner, Pool: c.pools, Kuryr: c.migrate}
	r := &pods.Reconciler{Cache: c.planner.Cache, Store: c.records, Pool: c.pools, Planner: c.planner, Witness: witness, Events: c.events, ExtraPortLimit: c.extraPortLimit}
	c.pods = r
	c.holdings = append(c.holdings, witness.Held)
	c.handlers = append(c.handlers, r.OnEvent)
	c.afterRecovery = append(c.afterRecovery, r.Recover)
	c.reconcilers = append(c.reconcilers, r)
	return c.addons.setUp(ctx, c.mgr, c.pools, r)
}

func (c *controller) addPolicies(ctx context.Context) error {
	e := c.newEnforcer()
	c.planner.Enforcer = e
	c.afterRecovery = append(c.afterRecovery, e.Recover)
	c.reconcilers = append(c.reconcilers, e)
	c.removal.afterPorts = append(c.removal.afterPorts, e.RemoveAll)
	if c.networkPolicies { // a standby fills this cache too
		if _, err := c.mgr.GetCache().GetInformer(ctx, &networkingv1.NetworkPolicy{}); err != nil {
			return err
		}
	}
	return metrics.Registry.Register(e)
}

func (c *controller) newEnforcer() *secgroups.Enforcer {
	return secgroups.New(secgroups.Config{
		Planner: c.planner, Store: c.records, Neutron: c.neutron, Pool: c.pools, Pods: c.pods, Events: c.events, Off: !c.networkPolicies,
	})
}

func (c *controller) addNodes(context.Context) error {
	c.reconcilers = append(c.reconcilers, &nodes.Reconciler{Pool: c.pools, Planner: c.planner, Prewarm: c.prewarm})
	return nil
}

func (c *controller) addNamespaces(context.Context) error {
	conf := c.conf
	r := &namespaces.Reconciler{
		Cache: c.planner.Cache, Store: c.records, Pool: c.pools, Planner: c.planner, Events: c.events,
		Networks: namespaces.Networks{Client: c.neutron, ProjectID: conf.Spec.ProjectID, SubnetPoolID: conf.NamespaceSubnetPoolID, MTU: conf.NamespaceMTU},
		RouterID: conf.NamespaceRouterID, Prewarm: c.prewarm,
	}
	c.reconcilers = append(c.reconcilers, r)
	c.removal.afterPorts = append(c.removal.afterPorts, r.RemoveAll)
	return nil
}

func (c *controller) addProbes(context.Context) error {
	if c.healthAddress == "" {
		return nil
	}
	return c.mgr.Add(healthServer(c.healthAddress, c.state))
}
