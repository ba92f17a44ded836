package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/gophercloud/gophercloud/v2"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/internal/kuryr"
	"github.com/portpool/portpool/examples/controller/internal/plan"
	"github.com/portpool/portpool/examples/controller/internal/store"
	"github.com/portpool/portpool/pool"
)

// adoptFromKuryr has the pool adopt Kuryr's ports, and returns what is left to migrate.
func adoptFromKuryr(ctx context.Context, o *options, neutron *gophercloud.ServiceClient, records store.Store, planner *plan.Planner) (*kuryr.Work, error) {
	work, err := kuryr.Survey(ctx, records)
	if err != nil {
		return nil, err
	}
	adoption := &pool.Adoption{Tags: o.conf.Pool.Tags}
	if spec := o.conf.Spec; spec.NetworkID != "" || len(spec.SubnetIDs) > 0 {
		if adoption, err = o.conf.Adoption(ctx, neutron); err != nil {
			return nil, fmt.Errorf("find Kuryr's network: %w", err)
		}
	}
	adoption.NetworkIDs = append(adoption.NetworkIDs, work.NetworkIDs...)
	// Another cluster's Kuryr may use the same network and tags, but not our nodes.
	adoption.Hosts = planner.Hosts
	if len(adoption.NetworkIDs) > 0 {
		o.conf.Pool.Adopt = adoption
	}
	return work, nil
}

// dryRun prints what a start would change, and writes to neither Neutron nor Kubernetes.
func dryRun(ctx context.Context, o *options, api client.Reader, out io.Writer) error {
	neutron, err := connectNeutron(ctx, o)
	if err != nil {
		return err
	}
	records := store.Store{ID: o.id, API: beforeInstall{api}}
	planner, err := newPlanner(o, neutron, api, api)
	if err != nil {
		return err
	}
	o.conf.Pool.Held = records.Held
	work := &kuryr.Work{}
	if o.migrate {
		if work, err = adoptFromKuryr(ctx, o, neutron, records, planner); err != nil {
			return err
		}
		o.conf.Pool.Held = func(context.Context) ([]pool.Holding, error) { return work.Held(), nil }
	}
	if _, err := holdGateways(ctx, o, records); err != nil {
		return err
	}
	// Existing ports need no choice of driver.
	pools, err := o.conf.NewManager(neutron, nil)
	if err != nil {
		return err
	}
	report, err := pools.DryRunReconcile(ctx)
	if err != nil {
		return fmt.Errorf("compare with Neutron: %w", err)
	}
	return printDryRun(out, report, work)
}

func printDryRun(out io.Writer, report pool.Report, work *kuryr.Work) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ACTION\tOBJECT\tDETAIL")
	for _, finding := range report.Findings {
		detail := strings.Trim(cmp.Or(finding.Owner, finding.Host)+": "+finding.Detail, ": ")
		fmt.Fprintf(table, "%s\tport %s\t%s\n", finding.Action, finding.PortID, detail)
	}
	for _, record := range work.Pods {
		fmt.Fprintf(table, "record\tPod %s/%s\ton %s\n", record.Spec.Pod.Namespace, record.Spec.Pod.Name, record.Spec.NodeName)
	}
	for _, record := range work.Networks {
		fmt.Fprintf(table, "record\tNamespace %s\tnetwork %s\n", record.Spec.Namespace, record.Spec.NetworkID)
	}
	for _, f := range work.Finalizers {
		fmt.Fprintf(table, "unblock\t%s %s/%s\t%s\n", f.Object.Kind, f.Object.Namespace, f.Object.Name, f.Name)
	}
	fmt.Fprintf(table, "\nCompared %d ports. Nothing was changed.\n", report.Listed)
	return table.Flush()
}

// beforeInstall finds no PodPorts where their type is not installed yet.
type beforeInstall struct{ client.Reader }

func (r beforeInstall) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	err := r.Reader.List(ctx, list, opts...)
	switch list.(type) {
	case *v1.PodPortList, *v1.NodeGatewayList:
		if meta.IsNoMatchError(err) {
			return nil
		}
	}
	return err
}
