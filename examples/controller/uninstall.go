package main

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/portpool/portpool/examples/controller/internal/gateways"
	"github.com/portpool/portpool/pool"
)

// removal has what the features delete at an uninstall, around the pool's own ports.
type removal struct{ beforePorts, afterPorts steps }

// run deletes all that the deployment has made, and reports false if it must
// not because pods hold ports. It may be repeated. No reconciler may be running.
// deploy/uninstall waits for one of its two messages.
func (r removal) run(ctx context.Context, pools *pool.Manager) (bool, error) {
	for _, lease := range pools.Snapshot().Leases {
		if !gateways.IsNode(lease.Owner) {
			slog.Error("uninstall refused", "cause", "a pod still holds a port", "owner", lease.Owner)
			return false, nil
		}
	}
	if err := r.beforePorts.run(ctx); err != nil {
		return false, err
	}
	if err := pools.Drain(ctx, pool.Selector{All: true}); err != nil {
		return false, fmt.Errorf("delete the ports: %w", err)
	}
	if err := r.afterPorts.run(ctx); err != nil {
		return false, err
	}
	slog.Info("uninstall finished")
	return true, nil
}
