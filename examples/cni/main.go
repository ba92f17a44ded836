// Portpool is a CNI plugin that plugs the Neutron ports which the example
// controller has recorded for a pod. docs/cni.md is its manual.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	cniversion "github.com/containernetworking/cni/pkg/version"

	"github.com/portpool/portpool/version"
)

// errNotAvailable is the code with which STATUS says that ADD would fail.
const errNotAvailable = 50

// about is shown when the plugin is run by hand, as with --help.
const about = `portpool is a CNI plugin that plugs the Neutron ports of portpool's example controller.

A container runtime runs it; its only flag is --version. "portpool agent", which the DaemonSet runs,
installs it. By hand, copy it to /opt/cni/bin and save this as /etc/cni/net.d/10-portpool.conflist:

  {"cniVersion": "1.0.0", "name": "pods",
   "plugins": [{"type": "portpool", "kubeconfig": "/etc/kubernetes/kubelet.conf"}]}

On a VM add "trunkInterface", the NIC of the trunk's parent port. docs/cni.md has all fields.
`

// The main thread must never be lent to code that enters a pod's namespace.
func init() { runtime.LockOSThread() }

var cniVersions = cniversion.PluginSupports("0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0")

func main() {
	if len(os.Args) == 2 && os.Args[1] == "--version" {
		version.Print(os.Stdout, "portpool")
		return
	}
	log.SetPrefix("portpool: ")
	log.SetFlags(0)
	if len(os.Args) > 1 && os.Args[1] == "agent" {
		if err := runAgent(os.Args[2:]); err != nil {
			log.Fatal(err)
		}
		return
	}
	skel.PluginMainFuncs(skel.CNIFuncs{
		Add: operation(add),
		Del: operation(func(ctx context.Context, c *config, args *skel.CmdArgs) error {
			return c.del(ctx, idOf(args), args.Netns)
		}),
		Check: operation(func(ctx context.Context, c *config, args *skel.CmdArgs) error {
			return c.plugin(nil).check(ctx, idOf(args), args.Netns)
		}),
		GC: operation(func(ctx context.Context, c *config, _ *skel.CmdArgs) error {
			return c.plugin(nil).gc(ctx, c.ValidAttachments)
		}),
		Status: operation(status),
	}, cniVersions, about)
}

func operation(do func(context.Context, *config, *skel.CmdArgs) error) func(*skel.CmdArgs) error {
	return func(args *skel.CmdArgs) error {
		c, err := parseConfig(args.StdinData)
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		ctx, cancel := context.WithTimeout(ctx, c.timeout())
		defer cancel()
		return do(ctx, c, args)
	}
}

// plugin takes a source only for ADD: the other operations stay on the node.
func (c *config) plugin(s source) plugin {
	p := plugin{source: s, wiring: c.node(), store: c.store(), wait: c.Wait, localStatus: c.LocalStatus}
	if c.Gateway {
		p.route = c.routeThroughNode
	}
	return p
}

func idOf(args *skel.CmdArgs) attachmentID {
	return attachmentID{ContainerID: args.ContainerID, IfName: args.IfName}
}

func add(ctx context.Context, c *config, args *skel.CmdArgs) error {
	pod, err := podOf(args.Args)
	if err != nil {
		return types.NewError(types.ErrInvalidEnvironmentVariables, "CNI_ARGS must name the pod in K8S_POD_UID", err.Error())
	}
	if c.RawPrevResult != nil {
		return types.NewError(types.ErrInvalidNetworkConfig, "portpool must be the first plugin in its list", "")
	}
	ctx, cancel := c.whilePodExists(ctx, pod)
	defer cancel()
	result, err := c.plugin(c.source()).add(ctx, idOf(args), args.Netns, pod.UID)
	if err != nil && errors.Is(context.Cause(ctx), errPodGone) {
		return errPodGone
	} else if err != nil {
		return err
	}
	return types.PrintResult(result, c.CNIVersion)
}

// status looks only at the node. A controller or API server that is away must
// not turn every node NotReady.
func status(ctx context.Context, c *config, _ *skel.CmdArgs) error {
	_, kubeErr := kubeAPI{kubeconfig: c.Kubeconfig}.client()
	if err := errors.Join(kubeErr, c.node().ready(ctx)); err != nil {
		return types.NewError(errNotAvailable, "cannot add pods", fmt.Sprint(err))
	}
	return nil
}
