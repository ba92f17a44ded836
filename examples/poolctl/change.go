package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/portpool/portpool/pool/pooladmin"
)

const progressEvery = time.Second

func (t *tool) createCommand() *cobra.Command {
	var s scope
	var count int
	var noHost bool
	cmd := &cobra.Command{
		Use:   "create --host HOST... [-n COUNT]",
		Short: "Fill the pools of some hosts",
		Long: "Create ports until each host's pool has COUNT idle ones. The project, network and\n" +
			"groups are the controller's defaults unless flags name others.",
		Args: cobra.NoArgs,
		RunE: t.action(func(ctx context.Context, _ []string) error {
			if noHost == (len(s.hosts) > 0) {
				return errors.New("name the hosts with --host or --trunks, or else give --no-host")
			}
			if _, err := t.status(ctx, &s); err != nil { // for the whole ids
				return err
			}
			return t.change(ctx, &s, func() error {
				return t.client.Populate(ctx, pooladmin.Population{
					Hosts: s.hosts, Count: count,
					ProjectID: s.project, NetworkID: s.network, SubnetIDs: s.subnets, SecurityGroupIDs: s.groups,
				})
			})
		}),
	}
	s.addFlags(cmd)
	cmd.Flags().IntVarP(&count, "num-ports", "n", 1, "idle ports that each pool is to have")
	cmd.Flags().BoolVar(&noHost, "no-host", false, "fill the pool of ports that have no host")
	return cmd
}

func (t *tool) freeCommand() *cobra.Command {
	var s scope
	cmd := &cobra.Command{
		Use:   "free",
		Short: "Delete the unleased ports of some pools, or of all",
		Long: "Delete the unleased ports of the pools that match; with no flag, of all pools.\n" +
			"Their leased ports keep working, and are deleted when they are released.",
		Args: cobra.NoArgs,
		RunE: t.action(func(ctx context.Context, _ []string) error {
			if err := t.findPools(ctx, &s); err != nil {
				return err
			}
			selectors, err := s.selectors()
			if err != nil {
				return err
			}
			return t.change(ctx, &s, func() error {
				var group errgroup.Group
				for _, selector := range selectors {
					group.Go(func() error { return t.client.Free(ctx, selector) })
				}
				return group.Wait()
			})
		}),
	}
	s.addFlags(cmd)
	return cmd
}

// findPools expands a scope's short ids, and fails if it matches no pool. A whole id
// of a group need not match, since released ports keep groups that their pool lacks.
func (t *tool) findPools(ctx context.Context, s *scope) error {
	if groups := s.groups; len(groups) == 1 && uuid.Validate(groups[0]) == nil {
		s.groups = nil
		defer func() { s.groups = groups }()
	}
	if _, err := s.selectors(); err != nil {
		return err
	}
	status, err := t.status(ctx, s)
	if err != nil {
		return err
	}
	return s.checkMatches(status)
}

func (t *tool) reconcileCommand() *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use: "reconcile", Short: "Compare the pools with Neutron now, and repair them", Args: cobra.NoArgs,
		RunE: t.action(func(ctx context.Context, _ []string) error {
			reconcile := t.client.Reconcile
			if dryRun {
				reconcile = t.client.DryRunReconcile
			}
			var report pooladmin.Report
			err := t.withProgress(func() string { return "comparing with Neutron" }, func() (err error) {
				report, err = reconcile(ctx)
				return err
			})
			if err != nil {
				return err
			}
			return t.print(report, func(out *table) { out.report(report) })
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be done")
	return cmd
}

// change does work on the pools in a scope, and lists them afterwards.
func (t *tool) change(ctx context.Context, s *scope, work func() error) error {
	if err := t.withProgress(func() string { return t.progress(ctx, s) }, work); err != nil {
		return err
	}
	return t.list(ctx, s)
}

// withProgress reports on stderr while work lasts, so that stdout holds only the result.
func (t *tool) withProgress(describe func() string, work func() error) error {
	started := time.Now()
	done := make(chan error, 1)
	go func() { done <- work() }()
	for ticks := time.Tick(progressEvery); ; {
		select {
		case err := <-done:
			return err
		case <-ticks:
			fmt.Fprintf(t.stderr, "%5s  %s\n", time.Since(started).Round(time.Second), printable(describe()))
		}
	}
}

func (t *tool) progress(ctx context.Context, s *scope) string {
	status, err := t.client.Status(ctx, pooladmin.Selector{})
	if err != nil {
		return err.Error()
	}
	var idle, coming, deleting int
	trouble := ""
	for _, p := range s.narrow(status).Pools {
		idle += p.Ports.Idle
		coming += p.Ports.Creating + p.Ports.Activating
		deleting += p.Ports.Deleting
		if p.Error != "" {
			trouble = "; last error: " + p.Error
		}
	}
	return fmt.Sprintf("%d idle, %d on their way, %d being deleted%s", idle, coming, deleting, trouble)
}
