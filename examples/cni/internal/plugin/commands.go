// Package plugin is what the container runtime calls: the CNI operations on a pod's sandbox.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/portpool/portpool/examples/cni/internal/cnispec"
	"github.com/portpool/portpool/examples/cni/internal/config"
	"github.com/portpool/portpool/examples/cni/internal/datapath"
	"github.com/portpool/portpool/examples/cni/internal/kube"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
)

// errNotAvailable is the code with which STATUS says that ADD would fail.
const errNotAvailable = 50

// Funcs are the operations.
var Funcs = skel.CNIFuncs{
	Add: operation(add),
	Del: func(args *skel.CmdArgs) error {
		return run(config.ParseLeniently(args.StdinData), args, func(ctx context.Context, c *config.Config, args *skel.CmdArgs) error {
			return c.Pods().Del(ctx, idOf(args), args.Netns)
		})
	},
	Check: operation(func(ctx context.Context, c *config.Config, args *skel.CmdArgs) error {
		return c.Pods().Check(ctx, idOf(args), args.Netns)
	}),
	GC: operation(func(ctx context.Context, c *config.Config, args *skel.CmdArgs) error {
		valid, err := cnispec.ValidAttachments(args.StdinData)
		if err != nil {
			return err
		}
		return c.Pods().GC(ctx, valid)
	}),
	Status: operation(status),
}

type command func(context.Context, *config.Config, *skel.CmdArgs) error

func operation(do command) func(*skel.CmdArgs) error {
	return func(args *skel.CmdArgs) error {
		c, err := config.Parse(args.StdinData)
		if err != nil {
			return err
		}
		return run(c, args, do)
	}
}

func run(c *config.Config, args *skel.CmdArgs, do command) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, c.Timeout())
	defer cancel()
	return do(ctx, c, args)
}

func idOf(args *skel.CmdArgs) wiring.AttachmentID {
	return wiring.AttachmentID{ContainerID: args.ContainerID, IfName: args.IfName}
}

func add(ctx context.Context, c *config.Config, args *skel.CmdArgs) error {
	pod, err := podOf(args.Args)
	if err != nil {
		return types.NewError(types.ErrInvalidEnvironmentVariables, "CNI_ARGS must name the pod in K8S_POD_UID", err.Error())
	}
	if c.RawPrevResult != nil {
		return types.NewError(types.ErrInvalidNetworkConfig, "portpool must be the first plugin in its list", "")
	}
	wishes, err := cnispec.WishesOf(args.StdinData, args.Args)
	if err != nil {
		return err
	}
	ctx, cancel := whilePodExists(ctx, c, pod)
	defer cancel()
	p := plugin{
		Sandboxes: c.Pods(), source: sourceOf(c), wait: c.Wait, localStatus: c.LocalStatus,
		wishes: wishes, bandwidth: c.RuntimeConfig.Bandwidth,
	}
	if c.Gateway {
		p.route = func(ctx context.Context, a wiring.Attachment) error {
			return datapath.Join(ctx, p.Store, c.Gateways().Store, a)
		}
	}
	result, err := p.add(ctx, idOf(args), args.Netns, pod.UID)
	if err != nil && errors.Is(context.Cause(ctx), errPodGone) {
		return errPodGone
	} else if err != nil {
		return err
	}
	if !c.DNS.IsEmpty() {
		result.DNS = c.DNS
	}
	return types.PrintResult(result, c.CNIVersion)
}

// status looks only at the node. A controller or API server that is away must
// not turn every node NotReady.
func status(ctx context.Context, c *config.Config, _ *skel.CmdArgs) error {
	_, kubeErr := kube.Records(c.Kubeconfig)
	if err := errors.Join(kubeErr, c.Node().Ready(ctx)); err != nil {
		return types.NewError(errNotAvailable, "cannot add pods", fmt.Sprint(err))
	}
	return nil
}
