package main

import (
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// prune releases the ports of pods whose deletion Reconcile never heard of, until ctx ends.
func (c *podController) prune(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if _, err := c.ports.Prune(ctx, c.store.live); err != nil && ctx.Err() == nil {
			slog.Error("prune failed", "err", err)
		}
	}, 5*time.Minute)
	return nil
}
