package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooladmin"
)

func (t *tool) listCommand() *cobra.Command {
	var s scope
	cmd := &cobra.Command{
		Use: "list", Short: "Count the ports of each pool", Args: cobra.NoArgs,
		RunE: t.action(func(ctx context.Context, _ []string) error { return t.list(ctx, &s) }),
	}
	s.addFlags(cmd)
	return cmd
}

func (t *tool) list(ctx context.Context, s *scope) error {
	status, err := t.status(ctx, s)
	if err != nil {
		return err
	}
	return t.print(status.Pools, func(out *table) { out.pools(status.Pools) })
}

func (t *tool) showCommand() *cobra.Command {
	var s scope
	cmd := &cobra.Command{
		Use: "show", Short: "Show pools with their idle ports, leases and waiters", Args: cobra.NoArgs,
		RunE: t.action(func(ctx context.Context, _ []string) error {
			status, err := t.status(ctx, &s)
			if err != nil {
				return err
			}
			if len(status.Pools)+len(status.Leases)+len(status.Waiters) == 0 {
				return errors.New("no pool matches")
			}
			return t.print(status, func(out *table) {
				for _, p := range status.Pools {
					out.poolDetails(p)
				}
				out.leases(status.Leases)
				out.waiters(status.Waiters)
			})
		}),
	}
	s.addFlags(cmd)
	return cmd
}

func (t *tool) whyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "why [OWNER]",
		Short: "Say why owners wait for a port",
		Long: "Say why an owner waits, or which port it has. OWNER may be the leading parts of\n" +
			"a name, such as NAMESPACE/POD. Without it, all waiters are explained.",
		Args: cobra.MaximumNArgs(1),
		RunE: t.action(t.why),
	}
}

func (t *tool) why(ctx context.Context, args []string) error {
	status, err := t.status(ctx, &scope{})
	if err != nil {
		return err
	}
	found := struct {
		Leases  []pooladmin.Lease  `json:"leases"`
		Waiters []pooladmin.Waiter `json:"waiters"`
	}{[]pooladmin.Lease{}, status.Waiters}
	if len(args) == 1 {
		other := func(owner string) bool { return !strings.HasPrefix(owner+"/", strings.TrimSuffix(args[0], "/")+"/") }
		found.Leases = slices.DeleteFunc(status.Leases, func(l pooladmin.Lease) bool { return other(l.Owner) })
		found.Waiters = slices.DeleteFunc(status.Waiters, func(w pooladmin.Waiter) bool { return other(w.Owner) })
		if len(found.Leases)+len(found.Waiters) == 0 {
			return fmt.Errorf("%q neither waits nor holds a port: it has not asked yet, or its request failed", args[0])
		}
	}
	return t.print(found, func(out *table) {
		if len(found.Leases)+len(found.Waiters) == 0 {
			out.row("Nobody waits.")
		}
		out.leases(found.Leases)
		out.waiters(found.Waiters)
	})
}

// status also expands the scope's short ids, and warns of trouble that concerns all pools.
func (t *tool) status(ctx context.Context, s *scope) (pooladmin.Status, error) {
	status, err := t.client.Status(ctx, pooladmin.Selector{})
	switch {
	case err != nil:
	case status.RecoveryError != "":
		fmt.Fprintln(t.stderr, "Recovery is failing:", printable(status.RecoveryError))
	case status.Phase == pool.PhaseNew:
		fmt.Fprintln(t.stderr, "The pool has not started. If this is a standby replica, ask the leader.")
	case status.Phase != pool.PhaseRunning:
		fmt.Fprintf(t.stderr, "The pool is %s.\n", status.Phase)
	}
	if status.BrakeError != "" {
		fmt.Fprintln(t.stderr, "The brake on mass loss is on:", printable(status.BrakeError))
	}
	if status.Concurrency.BreakerOpen {
		fmt.Fprintf(t.stderr, "The breaker is %s.\n", breakerOpen)
	}
	if err == nil {
		err = s.expand(status)
	}
	return s.narrow(status), err
}
