package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"os"
	"reflect"
	"slices"

	"github.com/containernetworking/plugins/pkg/utils/sysctl"

	"github.com/portpool/portpool/examples/cni/internal/config"
	"github.com/portpool/portpool/examples/cni/internal/datapath"
	"github.com/portpool/portpool/examples/cni/internal/wiring"
	v1 "github.com/portpool/portpool/examples/controller/api/v1"
)

// nodeNetns is the node's own network namespace, which the main thread never leaves.
const nodeNetns = "/proc/self/ns/net"

// gateway keeps the node's own ports plugged, and its pods routed through them.
// Each port is plugged as a pod's is, but into the node's namespace.
type gateway struct {
	node      wiring.Node
	own, pods wiring.Sandboxes
}

func gatewayOf(c *config.Config) gateway {
	return gateway{node: c.Node(), own: c.Gateways(), pods: c.Pods()}
}

// apply returns the number of ports that are plugged, also with an error.
func (g gateway) apply(ctx context.Context, spec v1.NodeGatewaySpec) (plugged int, err error) {
	wanted, table, err := planGateway(spec)
	if err != nil {
		return 0, err
	}
	// While the switch is away every port looks broken, and none could be plugged again.
	if len(wanted) > 0 {
		if err := g.node.Ready(ctx); err != nil {
			return 0, err
		}
	}
	problems := []error{g.unplugAllBut(ctx, wanted), datapath.Masquerade(table.Destinations)}
	for _, a := range wanted {
		if err := g.ensure(ctx, a); err != nil {
			problems = append(problems, fmt.Errorf("plug %s (port %s): %w", a.ID.IfName, a.Ports[0].ID, err))
			continue
		}
		plugged++
		for _, address := range a.Ports[0].Addresses {
			table.Addresses = append(table.Addresses, address.Prefix)
		}
	}
	if plugged == 0 {
		// Pods keep their routes: if only the record was lost, the same port comes back.
		return 0, errors.Join(append(problems, removeFile(datapath.TablePath(g.own.Store)))...)
	}
	text, err := json.Marshal(table)
	problems = append(problems, err, replaceFile(datapath.TablePath(g.own.Store), text, 0o600))
	g.routePods(table)
	return plugged, errors.Join(problems...)
}

// planGateway gives each port only the route to its own subnet: the node's other routes are not ours.
func planGateway(spec v1.NodeGatewaySpec) (wanted []wiring.Attachment, table datapath.Table, err error) {
	for _, text := range spec.Destinations {
		destination, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, table, fmt.Errorf("the node's record: %w", err)
		}
		table.Destinations = append(table.Destinations, destination)
	}
	for _, iface := range spec.Interfaces {
		id := wiring.AttachmentID{ContainerID: "node", IfName: iface.Name}
		ports, err := wiring.PlanPorts(&v1.PodPort{Spec: v1.PodPortSpec{Interfaces: []v1.Interface{iface}}}, id)
		if err != nil {
			return nil, table, fmt.Errorf("the node's record: %w", err)
		}
		ports[0].Routes, ports[0].DNS = nil, nil
		wanted = append(wanted, wiring.Attachment{ID: id, Netns: nodeNetns, Ports: ports})
	}
	return wanted, table, nil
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
	log.Printf("plugging %s: %v", a.ID.IfName, broken)
	if err := errors.Join(g.own.Detach(ctx, a), g.pods.EvictRivals(ctx, a)); err != nil {
		return err
	}
	if err := g.own.Store.Create(a); err != nil {
		return err
	}
	if err := g.node.Plug(ctx, a.Netns, a.Ports[0]); err != nil {
		return errors.Join(err, g.own.Detach(ctx, a))
	}
	// The pods' router must not become the node's. Without IPv6 there is no such setting.
	_, err := sysctl.Sysctl("net/ipv6/conf/"+a.ID.IfName+"/accept_ra", "0")
	return wiring.IgnoreMissing(err)
}

// routePods serves the pods that started before the node had its present ports.
// One pod's trouble is only logged, since its sandbox may be coming or going.
func (g gateway) routePods(table datapath.Table) {
	pods, _ := g.pods.Store.List() // DEL deals with a damaged file
	for _, a := range pods {
		if routes, ok := table.RoutesFor(a.Ports[0]); ok && wiring.NamespaceExists(a.Netns) {
			if err := datapath.SetRoutes(a, routes); err != nil {
				log.Printf("cannot route the container %s through the node: %v", a.ID.ContainerID, err)
			}
		}
	}
}

func (g gateway) remove(ctx context.Context) error {
	if _, err := g.apply(ctx, v1.NodeGatewaySpec{}); err != nil {
		return err
	}
	return os.RemoveAll(g.own.Store.Dir)
}
