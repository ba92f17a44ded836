package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/examples/controller/internal/evidence"
	"github.com/portpool/portpool/examples/controller/internal/kuryr"
	"github.com/portpool/portpool/examples/controller/internal/pods"
	"github.com/portpool/portpool/examples/controller/internal/secgroups"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

func (c *controller) addMigration(ctx context.Context) error {
	if !c.migrate {
		return kuryr.CheckOver(ctx, c.records)
	}
	migration, _, err := c.adoptFromKuryr(ctx)
	c.beforeRecovery = append(c.beforeRecovery, migration.Run, func(context.Context) error {
		c.planner.KuryrGroups = migration.Planner.KuryrGroups
		return nil
	})
	c.reconcilers = append(c.reconcilers, task(func(ctx context.Context) {
		migration.RetirePolicyGroups(ctx, c.planner.KuryrGroups, func(ctx context.Context, id string) error {
			return secgroups.Delete(ctx, c.neutron, c.pools, id)
		})
	}))
	return err
}

// adoptFromKuryr has the pool adopt Kuryr's ports, and returns the migration with what is left of it.
func (c *controller) adoptFromKuryr(ctx context.Context) (m kuryr.Migration, work *kuryr.Work, err error) {
	m.Store, m.EnforcesPolicies = c.records, c.networkPolicies
	if m.Planner, err = newPlanner(c.options, c.neutron, c.records.API, c.records.API); err != nil {
		return m, nil, err
	}
	if spec := c.conf.Spec; spec.NetworkID != "" || len(spec.SubnetIDs) > 0 {
		adoption, err := c.conf.Adoption(ctx, c.neutron)
		if err != nil {
			return m, nil, fmt.Errorf("find Kuryr's network: %w", err)
		}
		m.PodNetworkIDs = adoption.NetworkIDs
	}
	if work, err = m.Survey(ctx); err == nil && len(work.NetworkIDs) > 0 {
		// Another cluster's Kuryr may use the same network and tags, but not our nodes.
		c.conf.Pool.Adopt = &pool.Adoption{NetworkIDs: work.NetworkIDs, Tags: c.conf.Pool.Tags, Hosts: c.planner.Hosts}
	}
	return m, work, err
}

// dryRun prints what a start would change, and writes to neither Neutron nor Kubernetes.
func dryRun(ctx context.Context, o *options, api client.Reader, out io.Writer) error {
	api = beforeInstall{api}
	c, err := newController(ctx, o, store.Store{ID: o.id, API: api}, api)
	if err != nil {
		return err
	}
	c.holdings = holdings{(&evidence.Witness{Store: c.records, Planner: c.planner}).Held}
	work := &kuryr.Work{}
	if o.migrate {
		if _, work, err = c.adoptFromKuryr(ctx); err != nil {
			return err
		}
		c.holdings = holdings{func(context.Context) ([]pool.Holding, error) { return work.Held, nil }}
	}
	if err := c.addGateways(ctx); err != nil {
		return err
	}
	o.conf.Pool.Held = c.holdings.all
	// Existing ports need no choice of driver.
	pools, err := o.conf.NewManager(c.neutron, nil)
	if err != nil {
		return err
	}
	report, err := pools.DryRunReconcile(ctx)
	if err != nil {
		return fmt.Errorf("compare with Neutron: %w", err)
	}
	c.pods = &pods.Reconciler{}
	usage, err := c.newEnforcer().Estimate(ctx)
	if err != nil {
		return fmt.Errorf("compile the NetworkPolicies: %w", err)
	}
	return errors.Join(printDryRun(out, report, work, usage), work.Err())
}

// usualReasons explain the findings that come without a Detail.
var usualReasons = map[pool.Action]string{
	pool.ActionRestore: "the pod keeps it",
	pool.ActionAdopt:   "Kuryr made it, and no pod holds it or has its address",
	pool.ActionTakeIn:  "it has this deployment's mark, and no pod holds it",
}

func printDryRun(out io.Writer, report pool.Report, work *kuryr.Work, usage *secgroups.Usage) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ACTION\tOBJECT\tDETAIL")
	for _, finding := range report.Findings {
		detail := strings.Trim(cmp.Or(finding.Owner, finding.Host)+": "+cmp.Or(finding.Detail, usualReasons[finding.Action]), ": ")
		fmt.Fprintf(table, "%s\tport %s\t%s\n", finding.Action, finding.PortID, detail)
	}
	slices.SortStableFunc(work.Steps, func(a, b kuryr.Step) int { return cmp.Compare(a.Action, b.Action) })
	for _, step := range work.Steps {
		fmt.Fprintf(table, "%s\t%s\t%s\n", step.Action, step.Object, step.Why)
	}
	if usage != nil {
		fmt.Fprintf(table, "\nNetworkPolicies take security groups: %s.\nThey take rules: %s.\n", usage.Groups, usage.Rules)
	}
	fmt.Fprintf(table, "\nCompared %d ports. Nothing was changed.\n", report.Listed)
	return table.Flush()
}

// beforeInstall finds no objects where their type is not installed yet.
type beforeInstall struct{ client.Reader }

func (r beforeInstall) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if err := r.Reader.List(ctx, list, opts...); !meta.IsNoMatchError(err) {
		return err
	}
	return nil
}

func (r beforeInstall) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	if err := r.Reader.Get(ctx, key, object, opts...); !meta.IsNoMatchError(err) {
		return err
	}
	return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
}
