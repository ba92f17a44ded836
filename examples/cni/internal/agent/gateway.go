package agent

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/portpool/portpool/examples/cni/internal/config"
	"github.com/portpool/portpool/examples/cni/internal/datapath"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// nodeNetns is the node's own network namespace, which the main thread never leaves.
const nodeNetns = "/proc/self/ns/net"

// gateway keeps the node's own ports plugged. Each is plugged as a pod's is, but into the node's namespace.
type gateway struct {
	node      wiring.Node
	own, pods wiring.Sandboxes
}

func gatewayOf(c *config.Config) gateway {
	return gateway{node: c.Node(), own: c.Gateways(), pods: c.Pods()}
}

// apply returns the ports that are plugged, the home port first, also with an error.
func (g gateway) apply(ctx context.Context, spec v1.NodeGatewaySpec) (plugged []datapath.OwnPort, _ error) {
	var ports []datapath.OwnPort
	var wanted []wiring.Attachment
	for _, iface := range slices.Concat(spec.Interfaces, spec.Inlets) {
		port, a, err := planOwnPort(iface)
		if err != nil {
			return nil, fmt.Errorf("the node's record: %w", err)
		}
		ports, wanted = append(ports, port), append(wanted, a)
	}
	// While the switch is away every port looks broken, and none could be plugged again.
	if len(wanted) > 0 {
		if err := g.node.Ready(ctx); err != nil {
			return nil, err
		}
	}
	problems := []error{g.unplugAllBut(ctx, wanted)}
	for i, a := range wanted {
		switch err := g.ensure(ctx, a); {
		case err != nil:
			problems = append(problems, fmt.Errorf("plug %s (port %s): %w", a.ID.IfName, a.Ports[0].ID, err))
		case a.ID.IfName == spec.Home:
			plugged = slices.Insert(plugged, 0, ports[i])
		default:
			plugged = append(plugged, ports[i])
		}
	}
	return plugged, errors.Join(problems...)
}

func isInlet(name string) bool { return strings.HasPrefix(name, v1.InletInterfacePrefix) }

// planOwnPort gives a gateway port only the route to its own subnet, since the node's other routes are not ours, and an inlet none.
func planOwnPort(iface v1.Interface) (datapath.OwnPort, wiring.Attachment, error) {
	id := wiring.AttachmentID{ContainerID: "node", IfName: iface.Name}
	ports, err := wiring.PlanPorts(&v1.PodPort{Spec: v1.PodPortSpec{Interfaces: []v1.Interface{iface}}}, id)
	if err != nil {
		return datapath.OwnPort{}, wiring.Attachment{}, err
	}
	port := &ports[0]
	own := datapath.OwnPort{Name: port.Name, MAC: port.MAC, Addresses: slices.Clone(port.Addresses)}
	port.Routes, port.DNS = nil, nil
	for i, address := range port.Addresses {
		if isInlet(port.Name) {
			port.Addresses[i].Prefix = datapath.Alone(address.Prefix.Addr())
		}
	}
	return own, wiring.Attachment{ID: id, Netns: nodeNetns, Ports: ports}, nil
}

func (g gateway) unplugAllBut(ctx context.Context, wanted []wiring.Attachment) error {
	present, err := g.own.Store.List()
	if err != nil {
		log.Printf("skipping unreadable attachments: %v", err)
	}
	var problems []error
	for _, a := range present {
		if !slices.ContainsFunc(wanted, func(want wiring.Attachment) bool { return reflect.DeepEqual(want, a) }) {
			log.Printf("unplugging %s", a.ID.IfName)
			problems = append(problems, g.own.Detach(ctx, a))
		}
	}
	return errors.Join(problems...)
}

// ensure leaves a working port alone. After a reboot only its file and the switch's entry are left.
func (g gateway) ensure(ctx context.Context, a wiring.Attachment) error {
	broken := g.own.Check(ctx, a.ID, a.Netns)
	if broken == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	if _, err := g.own.Store.Get(a.ID); err == nil {
		log.Printf("%s is broken: %v", a.ID.IfName, broken)
	}
	log.Printf("plugging %s", a.ID.IfName)
	if err := errors.Join(g.own.Detach(ctx, a), g.pods.EvictRivals(ctx, a)); err != nil {
		return err
	}
	if err := g.own.Store.Create(a); err != nil {
		return err
	}
	if err := g.node.Plug(ctx, a.Netns, a.Ports[0]); err != nil {
		return errors.Join(err, g.own.Detach(ctx, a))
	}
	return nil
}

func (g gateway) remove(ctx context.Context) error {
	if _, err := g.apply(ctx, v1.NodeGatewaySpec{}); err != nil {
		return err
	}
	if err := datapath.Clear(ctx); err != nil {
		return err
	}
	return os.RemoveAll(g.own.Store.Dir)
}
