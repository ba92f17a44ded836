package wiring

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Package datapath makes a pod's link to its node. It is removed here, with the rest of the sandbox.
const (
	// LinkPrefix starts the name of the node's end.
	LinkPrefix = "ppl"
	// LinkRulePriority is that of the node's routing rule for the link.
	LinkRulePriority = 1120
)

// LinkName names the node's end of a sandbox's link.
func LinkName(id AttachmentID) string {
	return fmt.Sprintf("%s%.6x", LinkPrefix, sha256.Sum256([]byte(id.ContainerID+"/"+id.IfName)))
}

// Unlink implements [Wiring]. The link's routes go with it.
func (Node) Unlink(id AttachmentID) error {
	problems := []error{deleteLink(LinkName(id), func(netlink.Link) bool { return true })}
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		rule := netlink.NewRule()
		rule.Family, rule.Priority, rule.IifName = family, LinkRulePriority, LinkName(id)
		problems = append(problems, DeleteRules(rule))
	}
	return errors.Join(problems...)
}

// DeleteRules removes the routing rules that are like one, which may be none.
func DeleteRules(like *netlink.Rule) error {
	for {
		switch err := netlink.RuleDel(like); {
		case errors.Is(err, unix.ENOENT), errors.Is(err, unix.EAFNOSUPPORT), errors.Is(err, unix.EOPNOTSUPP):
			return nil
		case err != nil:
			return fmt.Errorf("delete a routing rule: %w", err)
		}
	}
}
