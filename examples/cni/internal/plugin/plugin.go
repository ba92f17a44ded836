package plugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	k8stypes "k8s.io/apimachinery/pkg/types"

	"github.com/portpool/portpool/examples/cni/internal/cnispec"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/nodeapi"
)

// undoTimeout is the time that a failed ADD has to clean up, past its own deadline.
const undoTimeout = 10 * time.Second

// plugin holds the order of steps in ADD.
type plugin struct {
	wiring.Sandboxes
	source source
	wait   nodeapi.WaitPolicy
	// localStatus takes the switch's word that an OVN port works, rather than Neutron's.
	localStatus bool
	wishes      cnispec.Wishes
	bandwidth   wiring.Bandwidth
	// route, if set, sends a plugged pod's traffic for Services through the node.
	route func(context.Context, wiring.Attachment) error
}

func (p plugin) add(ctx context.Context, id wiring.AttachmentID, netns string, pod k8stypes.UID) (*current.Result, error) {
	// Multus calls once for each of a pod's networks, but the first call has plugged them all.
	if first, ok := p.Store.Sibling(id); ok {
		return p.addFurther(first, id.IfName, netns)
	}
	record, err := p.source.Ports(ctx, pod)
	if err != nil {
		return nil, explain("the pod got no ports; its events may say why", err)
	}
	ports, err := wiring.PlanPorts(record, id)
	if err != nil {
		return nil, err
	}
	if err := p.checkWishes(ports[0]); err != nil {
		return nil, err
	}
	a := wiring.Attachment{ID: id, Netns: netns, Ports: ports}

	// The file comes first, so that DEL finds what a killed ADD has left.
	if err := p.Store.Create(a); errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("container %s already has %s; DEL it first", id.ContainerID, id.IfName)
	} else if err != nil {
		return nil, err
	}
	if err := p.attach(ctx, a, record); err != nil {
		undoCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
		defer cancel()
		if undoErr := p.Detach(undoCtx, a); undoErr != nil {
			return nil, fmt.Errorf("%s; and DEL must finish cleaning up: %w", err.Error(), undoErr)
		}
		return nil, err
	}
	return resultOf(netns, slices.DeleteFunc(ports, wiring.Port.Reserved)...), nil
}

// addFurther hands over an interface that the sandbox's first ADD has plugged.
func (p plugin) addFurther(first wiring.Attachment, name, netns string) (*current.Result, error) {
	port, ok := first.PortFor(name)
	if !ok {
		return nil, fmt.Errorf("the pod has no port for %s; ask for one in its annotation k8s.v1.cni.cncf.io/networks", name)
	}
	if err := p.checkWishes(port.Claimed()); err != nil {
		return nil, err
	}
	if port.Reserved() {
		if err := p.Wiring.Claim(netns, port); err != nil {
			return nil, fmt.Errorf("name the interface %s (port %s): %w", name, port.ID, err)
		}
	}
	return resultOf(netns, port.Claimed()), nil
}

func resultOf(netns string, ports ...wiring.Port) *current.Result {
	result := &current.Result{CNIVersion: current.ImplementedSpecVersion}
	for _, port := range ports {
		port.AddTo(result, netns)
	}
	return result
}

// checkWishes cannot grant any: the controller has chosen the port, by the pod's annotations.
func (p plugin) checkWishes(port wiring.Port) error {
	for _, wish := range p.wishes.IPs {
		if !slices.ContainsFunc(port.Addresses, func(a wiring.Address) bool { return a.Prefix.Addr() == wish }) {
			return types.NewError(types.ErrUnsupportedField, fmt.Sprintf("ips has %s, which the port of %s lacks", wish, port.Name), "")
		}
	}
	if mac, _ := net.ParseMAC(p.wishes.MAC); p.wishes.MAC != "" && mac.String() != port.MAC {
		return types.NewError(types.ErrUnsupportedField, fmt.Sprintf("mac is %s, but the port of %s has %s", p.wishes.MAC, port.Name, port.MAC), "")
	}
	return nil
}

func (p plugin) attach(ctx context.Context, a wiring.Attachment, record *v1.PodPort) error {
	if err := p.EvictRivals(ctx, a); err != nil {
		return err
	}
	for _, port := range a.Ports {
		if err := p.Wiring.Plug(ctx, a.Netns, port); err != nil {
			return fmt.Errorf("plug %s (port %s): %w", port.Name, port.ID, err)
		}
	}
	if err := p.bandwidth.Shape(a.Netns, a.Ports[0].Name); err != nil {
		return err
	}
	if p.route != nil {
		if err := p.route(ctx, a); err != nil {
			return explain("cannot route the pod through its node", err)
		}
	}
	return p.awaitPorts(ctx, a, record)
}

func (p plugin) awaitPorts(ctx context.Context, a wiring.Attachment, record *v1.PodPort) error {
	awaited := p.wait.Awaited(record)
	var local []wiring.Port
	for i, iface := range awaited {
		// If it was ACTIVE before it was plugged, that was for the pod's previous sandbox.
		if (p.localStatus || iface.Active) && p.Wiring.ReportsFlows(ctx, a.Ports[i]) {
			local = append(local, a.Ports[i])
		}
	}
	if !p.localStatus || len(local) < len(awaited) {
		if err := p.source.Plugged(ctx, record.Spec.Pod.UID, p.wait); err != nil {
			return explain("the pod's ports did not turn ACTIVE", err)
		}
	}
	for _, port := range local {
		if err := p.Wiring.AwaitFlows(ctx, port); err != nil {
			return explain("the switch did not take up the pod's ports", err)
		}
	}
	return nil
}

// explain marks a timeout as worth another try.
func explain(what string, err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return types.NewError(types.ErrTryAgainLater, what, err.Error())
	}
	return fmt.Errorf("%s: %w", what, err)
}
