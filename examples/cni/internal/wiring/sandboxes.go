// Package wiring plugs Neutron ports into network namespaces, and keeps a file of
// what it has plugged. The plugin uses it for pods, and the agent for the node itself.
package wiring

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
)

// Wiring changes the node's links and its switch.
type Wiring interface {
	Plug(ctx context.Context, netns string, p Port) error
	// Claim gives a plugged, reserved interface its name.
	Claim(netns string, p Port) error
	// ReportsFlows says whether the switch can tell when it serves a port, and AwaitFlows returns once it does.
	ReportsFlows(ctx context.Context, p Port) bool
	AwaitFlows(ctx context.Context, p Port) error
	Check(ctx context.Context, netns string, p Port) error
	// Unplug removes whatever is left of a port, which may be nothing.
	Unplug(ctx context.Context, netns string, p Port) error
	// Unlink removes a sandbox's link to its node, if it has one.
	Unlink(id AttachmentID) error
	// Salvage is Unplug for a sandbox whose file is lost.
	Salvage(ctx context.Context, id AttachmentID, netns string) error
}

// Sandboxes are the attachments of one store.
type Sandboxes struct {
	Wiring Wiring
	Store  Store
}

// EvictRivals unplugs sandboxes that still hold a's ports or VLAN ids, because
// their DEL never came or their pod was force-deleted.
func (s Sandboxes) EvictRivals(ctx context.Context, a Attachment) error {
	others, err := s.Store.List()
	if err != nil {
		log.Printf("skipping unreadable attachments: %v", err)
	}
	contested := func(theirs Port) bool {
		return slices.ContainsFunc(a.Ports, func(ours Port) bool {
			return ours.ID == theirs.ID || ours.VLAN != 0 && ours.VLAN == theirs.VLAN
		})
	}
	for _, other := range others {
		if other.ID != a.ID && slices.ContainsFunc(other.Ports, contested) {
			if err := s.Detach(ctx, other); err != nil {
				return fmt.Errorf("take the port from container %s: %w", other.ID.ContainerID, err)
			}
		}
	}
	return nil
}

// Detach keeps the file until every port is gone, so that it can be repeated.
func (s Sandboxes) Detach(ctx context.Context, a Attachment) error {
	// Without a file there is no lock to take, but there may be something to unplug.
	if lock, err := s.Store.lock(a.ID); err == nil {
		defer lock.Close()
	}
	problems := []error{s.Wiring.Unlink(a.ID)}
	for _, port := range a.Ports {
		if err := s.Wiring.Unplug(ctx, a.Netns, port); err != nil {
			problems = append(problems, fmt.Errorf("unplug %s (port %s): %w", port.Name, port.ID, err))
		}
	}
	if err := errors.Join(problems...); err != nil {
		return err
	}
	return s.Store.remove(a.ID)
}

// Check finds what differs from what was plugged.
func (s Sandboxes) Check(ctx context.Context, id AttachmentID, netns string) error {
	a, err := s.Store.Get(id)
	if errors.Is(err, fs.ErrNotExist) {
		first, _ := s.Store.Sibling(id)
		if port, ok := first.PortFor(id.IfName); ok {
			return s.Wiring.Check(ctx, netns, port.Claimed())
		}
		return types.NewError(types.ErrUnknownContainer, fmt.Sprintf("container %s has no %s", id.ContainerID, id.IfName), "")
	}
	problems := []error{err}
	for _, port := range a.Ports {
		if err := s.Wiring.Check(ctx, netns, port); err != nil {
			problems = append(problems, fmt.Errorf("%s (port %s): %w", port.Name, port.ID, err))
		}
	}
	return errors.Join(problems...)
}

// GC detaches all but the valid attachments.
func (s Sandboxes) GC(ctx context.Context, valid []AttachmentID) error {
	all, err := s.Store.List()
	problems := []error{err}
	for _, a := range all {
		if !slices.Contains(valid, a.ID) {
			problems = append(problems, s.Detach(ctx, a))
		}
	}
	return errors.Join(problems...)
}
