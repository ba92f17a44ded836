package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portpool/portpool/examples/controller/manifests"
	"github.com/portpool/portpool/pool"
	"github.com/portpool/portpool/pool/pooladmin"
)

func (c *controller) addAdmin(context.Context) error {
	if c.adminSocket == "" {
		return nil
	}
	return c.mgr.Add(adminServer{c.adminSocket, pooladmin.NewHandler(c.pools, pooladmin.Options{Spec: c.conf.Spec, Refuse: c.referToLeader}), c.mgr.Elected()})
}

// referToLeader returns nil on the leader.
func (c *controller) referToLeader(ctx context.Context) error {
	if c.elected.Load() {
		return nil
	}
	var lease coordinationv1.Lease
	if err := c.records.API.Get(ctx, client.ObjectKey{Namespace: manifests.Namespace, Name: c.id}, &lease); err != nil {
		return fmt.Errorf("%w: this replica is a standby, and cannot tell which one leads: %w", pool.ErrNotReady, err)
	}
	if lease.Spec.HolderIdentity == nil || *lease.Spec.HolderIdentity == "" {
		return fmt.Errorf("%w: this replica is a standby, and none leads yet", pool.ErrNotReady)
	}
	host, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
	return fmt.Errorf("%w: this replica is a standby; ask the one on %s, which leads", pool.ErrNotReady, host)
}

// adminServer runs on every replica. It never fails, because pods need their ports with or without poolctl.
type adminServer struct {
	socket  string
	handler http.Handler
	elected <-chan struct{}
}

func (adminServer) NeedLeaderElection() bool { return false }

func (s adminServer) Start(ctx context.Context) error {
	if pooladmin.Serve(ctx, s.socket, s.handler) == nil {
		return nil
	}
	// Replicas on one machine may share the path, which is free once the leader has gone.
	select {
	case <-s.elected:
	case <-ctx.Done():
		return nil
	}
	if err := pooladmin.Serve(ctx, s.socket, s.handler); err != nil {
		slog.Warn("poolctl cannot reach this controller; see --admin-socket", "err", err)
	}
	return nil
}
