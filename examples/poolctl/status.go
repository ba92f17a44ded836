package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooladmin"
)

const breakerOpen = "open: calls are paced, because they keep failing or Neutron asked for a pause"

// summary is a Status with totals in place of its lists.
type summary struct {
	Phase         pool.Phase            `json:"phase"`
	RecoveryError string                `json:"recovery_error,omitempty"`
	BrakeError    string                `json:"brake_error,omitempty"`
	Concurrency   pooladmin.Concurrency `json:"concurrency"`
	Pools         int                   `json:"pools"`
	Idle          int                   `json:"idle"`
	Leases        int                   `json:"leases"`
	Waiters       int                   `json:"waiters"`
}

func summarize(status pooladmin.Status) summary {
	s := summary{
		Phase: status.Phase, RecoveryError: status.RecoveryError, BrakeError: status.BrakeError, Concurrency: status.Concurrency,
		Pools: len(status.Pools), Leases: len(status.Leases), Waiters: len(status.Waiters),
	}
	for _, p := range status.Pools {
		s.Idle += p.Ports.Idle
	}
	return s
}

func (s summary) draw(out *table) {
	calls, breaker, brake := s.Concurrency, "closed", "off"
	if calls.BreakerOpen {
		breaker = breakerOpen
	}
	if s.BrakeError != "" {
		brake = "on: " + s.BrakeError
	}
	if out.row("Phase:", s.Phase); s.RecoveryError != "" {
		out.row("Recovery:", "failing: "+s.RecoveryError)
	}
	out.row("Pools:", s.Pools)
	out.row("Ports:", fmt.Sprintf("%d idle, %d leased", s.Idle, s.Leases))
	out.row("Waiters:", s.Waiters)
	out.row("Calls:", fmt.Sprintf("%d under way, %d queued, up to %d at once", calls.UnderWay, calls.Queued, calls.Limit))
	out.row("Breaker:", breaker)
	out.row("Brake:", brake)
}

func (t *tool) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "Sum up all pools, the calls to Neutron, the breaker and the brake", Args: cobra.NoArgs,
		RunE: t.action(func(ctx context.Context, _ []string) error {
			status, err := t.client.Status(ctx, pooladmin.Selector{})
			if err != nil {
				return err
			}
			s := summarize(status)
			return t.print(s, s.draw)
		}),
	}
}

func (t *tool) confirmLossCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "confirm-loss --yes",
		Short: "Lift the brake on mass loss",
		Long: "Confirm that the ports, records or pods that seem to have vanished are really gone.\n" +
			"If they are not, this cuts running pods off. \"poolctl status\" says what is missing.",
		Args: cobra.NoArgs,
		RunE: t.action(func(ctx context.Context, _ []string) error {
			if _, err := t.status(ctx, &scope{}); err != nil {
				return err
			}
			if !yes {
				return errors.New("this can cut running pods off; check that what seems to have vanished is gone, and then add --yes")
			}
			settled, err := t.client.ConfirmLoss(ctx)
			if err != nil {
				return err
			}
			return t.print(map[string]int{"settled": settled}, func(out *table) {
				out.row(fmt.Sprintf("Ports and owners that were in doubt: %d.", settled))
			})
		}),
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "confirm that you have checked")
	return cmd
}
