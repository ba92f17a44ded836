package main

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

// del goes by the sandbox's file, or by what it finds on the node if a crash has damaged or lost that.
func (c *config) del(ctx context.Context, id attachmentID, netns string) error {
	p := c.plugin(nil)
	p.store.removeStaleDrafts()
	_, err := p.store.get(id)
	if err == nil {
		return p.del(ctx, id)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		log.Printf("unplugging without the sandbox's file: %v", err)
	}
	// This must not fail DEL: most often the file is missing because all was done before.
	if err := c.node().salvage(ctx, id, netns); err != nil {
		log.Printf("cannot look for what is left of the sandbox: %v", err)
	}
	return p.store.remove(id)
}

// salvage unplugs what it can tell to be the sandbox's, and what can be nobody's.
func (n node) salvage(ctx context.Context, id attachmentID, netns string) error {
	ours := []string{hostName(id.ContainerID, id.IfName)}
	var problems []error
	if namespaceExists(netns) {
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
	if n.trunkInterface == "" {
		problems = append(problems, n.deleteDeadPorts(ctx))
	}
	return errors.Join(problems...)
}

// deleteDeadPorts removes the plugin's switch ports whose veth is gone. ADD makes the veth first.
func (n node) deleteDeadPorts(ctx context.Context) error {
	names, err := n.ovs.run(ctx, "--timeout=5", "--bare", "--columns=name", "list", "Port")
	if err != nil {
		return err
	}
	for name := range strings.FieldsSeq(names) {
		if !hostNamePattern.MatchString(name) {
			continue
		}
		if _, missing := netlinksafe.LinkByName(name); errors.As(missing, new(netlink.LinkNotFoundError)) {
			err = errors.Join(err, n.ovs.deletePort(ctx, port{HostName: name}))
		}
	}
	return err
}
