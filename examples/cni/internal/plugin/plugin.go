package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"slices"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	k8stypes "k8s.io/apimachinery/pkg/types"

	v1 "github.com/portpool/portpool/examples/controller/api/v1"
	"github.com/portpool/portpool/examples/controller/nodeapi"
)

// undoTimeout is the time that a failed ADD has to clean up, past its own deadline.
const undoTimeout = 10 * time.Second

// wiring changes the node's links and its switch.
type wiring interface {
	plug(ctx context.Context, netns string, p port) error
	// reportsFlows says whether the switch can tell when it serves a port, and awaitFlows returns once it does.
	reportsFlows(ctx context.Context, p port) bool
	awaitFlows(ctx context.Context, p port) error
	check(ctx context.Context, netns string, p port) error
	// unplug removes whatever is left of a port, which may be nothing.
	unplug(ctx context.Context, netns string, p port) error
}

// plugin holds the order of steps in each CNI operation.
type plugin struct {
	source source
	wiring wiring
	store  store
	wait   nodeapi.WaitPolicy
	// localStatus takes the switch's word that an OVN port works, rather than Neutron's.
	localStatus bool
	// route, if set, sends a plugged pod's traffic for Services through the node.
	route func(context.Context, attachment) error
}

func (p plugin) add(ctx context.Context, id attachmentID, netns string, pod k8stypes.UID) (*current.Result, error) {
	record, err := p.source.Ports(ctx, pod)
	if err != nil {
		return nil, explain("the pod got no ports; its events may say why", err)
	}
	ports, err := planPorts(record, id)
	if err != nil {
		return nil, err
	}
	a := attachment{ID: id, Netns: netns, Ports: ports}

	// The file comes first, so that DEL finds what a killed ADD has left.
	if err := p.store.create(a); errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("container %s already has %s; DEL it first", id.ContainerID, id.IfName)
	} else if err != nil {
		return nil, err
	}
	if err := p.attach(ctx, a, record); err != nil {
		undoCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
		defer cancel()
		if undoErr := p.detach(undoCtx, a); undoErr != nil {
			return nil, fmt.Errorf("%s; and DEL must finish cleaning up: %w", err.Error(), undoErr)
		}
		return nil, err
	}

	result := &current.Result{CNIVersion: current.ImplementedSpecVersion}
	for _, port := range ports {
		port.addTo(result, netns)
	}
	return result, nil
}

func (p plugin) attach(ctx context.Context, a attachment, record *v1.PodPort) error {
	if err := p.evictRivals(ctx, a); err != nil {
		return err
	}
	for _, port := range a.Ports {
		if err := p.wiring.plug(ctx, a.Netns, port); err != nil {
			return fmt.Errorf("plug %s (port %s): %w", port.Name, port.ID, err)
		}
	}
	if p.route != nil {
		if err := p.route(ctx, a); err != nil {
			return err
		}
	}
	return p.awaitPorts(ctx, a, record)
}

func (p plugin) awaitPorts(ctx context.Context, a attachment, record *v1.PodPort) error {
	awaited := p.wait.Awaited(record)
	var local []port
	for i, iface := range awaited {
		// If it was ACTIVE before it was plugged, that was for the pod's previous sandbox.
		if (p.localStatus || iface.Active) && p.wiring.reportsFlows(ctx, a.Ports[i]) {
			local = append(local, a.Ports[i])
		}
	}
	if !p.localStatus || len(local) < len(awaited) {
		if err := p.source.Plugged(ctx, record.Spec.Pod.UID, p.wait); err != nil {
			return explain("the pod's ports did not turn ACTIVE", err)
		}
	}
	for _, port := range local {
		if err := p.wiring.awaitFlows(ctx, port); err != nil {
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

// evictRivals unplugs sandboxes that still hold a's ports or VLAN ids, because
// their DEL never came or their pod was force-deleted.
func (p plugin) evictRivals(ctx context.Context, a attachment) error {
	others, err := p.store.list()
	if err != nil {
		log.Printf("skipping unreadable attachments: %v", err)
	}
	contested := func(theirs port) bool {
		return slices.ContainsFunc(a.Ports, func(ours port) bool {
			return ours.ID == theirs.ID || ours.VLAN != 0 && ours.VLAN == theirs.VLAN
		})
	}
	for _, other := range others {
		if other.ID != a.ID && slices.ContainsFunc(other.Ports, contested) {
			if err := p.detach(ctx, other); err != nil {
				return fmt.Errorf("take the port from container %s: %w", other.ID.ContainerID, err)
			}
		}
	}
	return nil
}

// detach keeps the file until every port is gone, so that it can be repeated.
func (p plugin) detach(ctx context.Context, a attachment) error {
	var problems []error
	for _, port := range a.Ports {
		if err := p.wiring.unplug(ctx, a.Netns, port); err != nil {
			problems = append(problems, fmt.Errorf("unplug %s (port %s): %w", port.Name, port.ID, err))
		}
	}
	if len(problems) > 0 {
		return errors.Join(problems...)
	}
	return p.store.remove(a.ID)
}

func (p plugin) del(ctx context.Context, id attachmentID) error {
	a, err := p.store.get(id)
	if err != nil {
		return ignoreMissing(err)
	}
	return p.detach(ctx, a)
}

func (p plugin) check(ctx context.Context, id attachmentID, netns string) error {
	a, err := p.store.get(id)
	if errors.Is(err, fs.ErrNotExist) {
		return types.NewError(types.ErrUnknownContainer, fmt.Sprintf("container %s has no %s", id.ContainerID, id.IfName), "")
	}
	problems := []error{err}
	for _, port := range a.Ports {
		if err := p.wiring.check(ctx, netns, port); err != nil {
			problems = append(problems, fmt.Errorf("%s (port %s): %w", port.Name, port.ID, err))
		}
	}
	return errors.Join(problems...)
}

func (p plugin) gc(ctx context.Context, valid []attachmentID) error {
	all, err := p.store.list()
	problems := []error{err}
	for _, a := range all {
		if !slices.Contains(valid, a.ID) {
			problems = append(problems, p.detach(ctx, a))
		}
	}
	return errors.Join(problems...)
}
