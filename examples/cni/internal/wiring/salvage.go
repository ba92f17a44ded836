package wiring

import (
	"context"
	"errors"
	"io/fs"
	"log"
	"regexp"
	"strings"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
)

var hostNamePattern = regexp.MustCompile(`^pp[0-9a-f]{12}$`)

// Del goes by the sandbox's file, or by what it finds on the node if a crash has damaged or lost that.
func (s Sandboxes) Del(ctx context.Context, id AttachmentID, netns string) error {
	s.Store.removeStaleDrafts()
	a, err := s.Store.Get(id)
	if err == nil {
		return s.Detach(ctx, a)
	}
	if _, ok := s.Store.Sibling(id); ok {
		return s.Store.remove(id) // the interface goes with the attachment that made it
	}
	if !errors.Is(err, fs.ErrNotExist) {
		log.Printf("unplugging without the sandbox's file: %v", err)
	}
	// This must not fail DEL: most often the file is missing because all was done before.
	if err := s.Wiring.Salvage(ctx, id, netns); err != nil {
		log.Printf("cannot look for what is left of the sandbox: %v", err)
	}
	return s.Store.remove(id)
}

// Salvage unplugs what it can tell to be the sandbox's, and what can be nobody's.
func (n Node) Salvage(ctx context.Context, id AttachmentID, netns string) error {
	ours := []string{hostName(id.ContainerID, id.IfName)}
	problems := []error{n.Unlink(id)}
	if NamespaceExists(netns) {
		trunk, _ := n.trunk()
		problems = append(problems, ns.WithNetNSPath(netns, func(ns.NetNS) error {
			links, err := netlinksafe.LinkList()
			for _, link := range links {
				ours = append(ours, hostName(id.ContainerID, link.Attrs().Name))
				if trunk != nil && (link.Type() == "vlan" || link.Type() == "macvlan") && link.Attrs().ParentIndex == trunk.Attrs().Index {
					err = errors.Join(err, netlink.LinkDel(link))
				}
			}
			return err
		}))
	}
	for _, name := range ours {
		problems = append(problems, deleteLink(name, func(netlink.Link) bool { return true }))
	}
	if n.TrunkInterface == "" {
		problems = append(problems, n.deleteDeadPorts(ctx))
	}
	return errors.Join(problems...)
}

// deleteDeadPorts removes the plugin's switch ports whose veth is gone. ADD makes the veth first.
func (n Node) deleteDeadPorts(ctx context.Context) error {
	names, err := n.OVS.run(ctx, "--timeout=5", "--bare", "--columns=name", "list", "Port")
	if err != nil {
		return err
	}
	for name := range strings.FieldsSeq(names) {
		if !hostNamePattern.MatchString(name) {
			continue
		}
		if _, missing := netlinksafe.LinkByName(name); errors.As(missing, new(netlink.LinkNotFoundError)) {
			err = errors.Join(err, n.OVS.deletePort(ctx, Port{HostName: name}))
		}
	}
	return err
}
