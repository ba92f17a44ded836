package plugin

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/portpool/portpool/examples/cni/internal/config"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/nodeapi"
)

// source is a place where the node learns about a pod's ports. Both calls block.
type source interface {
	// Ports returns the pod's record as soon as there is one.
	Ports(ctx context.Context, pod types.UID) (*v1.PodPort, error)
	// Plugged returns once the ports that the policy awaits are ACTIVE.
	Plugged(ctx context.Context, pod types.UID, wait nodeapi.WaitPolicy) error
}

func sourceOf(c *config.Config) source {
	api := kubeAPI{kubeconfig: c.Kubeconfig}
	if c.Controller == nil {
		return api
	}
	rpc, err := c.Controller.Client()
	if err != nil {
		log.Printf("using the Kubernetes API: %v", err)
		return api
	}
	return fallback{rpc: rpc, api: api, patience: c.Controller.Timeout()}
}

// fallback asks the controller, and the Kubernetes API if that gives no answer.
type fallback struct {
	rpc, api source
	patience time.Duration
}

func (f fallback) Ports(ctx context.Context, pod types.UID) (record *v1.PodPort, err error) {
	err = f.try(ctx, func(ctx context.Context, s source) error {
		record, err = s.Ports(ctx, pod)
		return err
	})
	return record, err
}

func (f fallback) Plugged(ctx context.Context, pod types.UID, wait nodeapi.WaitPolicy) error {
	return f.try(ctx, func(ctx context.Context, s source) error { return s.Plugged(ctx, pod, wait) })
}

func (f fallback) try(ctx context.Context, ask func(context.Context, source) error) error {
	rpcCtx, cancel := context.WithTimeout(ctx, f.patience)
	defer cancel()
	rpcErr := ask(rpcCtx, f.rpc)
	if rpcErr == nil || errors.Is(rpcErr, nodeapi.ErrRefused) {
		return rpcErr
	}
	log.Printf("using the Kubernetes API: %v", rpcErr)
	if err := ask(ctx, f.api); err != nil {
		return fmt.Errorf("%w; before that, %w", err, rpcErr)
	}
	return nil
}

func allActive(interfaces []v1.Interface) bool {
	return !slices.ContainsFunc(interfaces, func(i v1.Interface) bool { return !i.Active })
}
