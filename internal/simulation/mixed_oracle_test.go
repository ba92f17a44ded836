package simulation

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/portpool/portpool/drivers/macvlan"
	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

// The oracle compares Neutron's own state with what the pods know.

func (c *cluster) userOf(portID string) *pod {
	for _, p := range c.pods {
		if p.port.ID == portID {
			return p
		}
	}
	return nil
}

func (c *cluster) noteWrite(call neutronfake.Call) {
	port, exists := c.site.Port(call.ID)
	if exists && call.Method == http.MethodDelete {
		c.logf("request", "%s has the MAC %s", port.ID, port.MAC)
	}
	for _, group := range port.SecurityGroupIDs {
		if strings.Contains(call.Body, `"security_groups"`) && !strings.Contains(call.Body, group) {
			c.revoked[[2]string{port.ID, group}] = time.Now()
		}
	}
}

// mayStillHave returns a group that the pod did not ask for, and whose rules its port's host may still have.
func (p *pod) mayStillHave(portID string) string {
	for _, group := range p.site.groups {
		if time.Since(p.revoked[[2]string{portID, group}]) < pool.DefaultConfig(deployment).CoolDown && !slices.Contains(p.SecurityGroupIDs, group) {
			return group
		}
	}
	return ""
}

// checkHandOver judges a port at the moment that a pod gets it.
func (p *pod) checkHandOver(lease pool.Lease) {
	port, exists := p.site.Port(lease.Port.ID)
	hasAddress := func(ip neutronfake.FixedIP) bool { return ip.Address == p.Addresses[0] }
	switch other := p.userOf(port.ID); {
	case !exists:
		p.violate(lostLease, "%s got %s, which is deleted", p.Owner, lease.Port.ID)
	case other != nil:
		p.violate(secondOwner, "%s got %s, which %s uses", p.Owner, port.ID, other.Owner)
	case port.DeviceOwner == "compute:nova":
		p.violate(serverHarmed, "%s got %s, which a server has", p.Owner, port.ID)
	case p.PortID == "" && p.mayStillHave(port.ID) != "":
		p.violate(wrongGroups, "%s got %s only just after it lost %s", p.Owner, port.ID, p.mayStillHave(port.ID))
	case len(p.Addresses) > 0 && !slices.ContainsFunc(port.FixedIPs, hasAddress), p.MAC != nil && port.MAC != p.MAC.String():
		p.violate(wrongPort, "%s asked for %v %v, and got %+v", p.Owner, p.Addresses, p.MAC, port)
	case slices.ContainsFunc(port.Tags, func(tag string) bool { return strings.HasPrefix(tag, "pod") && tag != p.Owner }),
		port.DeviceID != "" && port.DeviceID != p.Owner:
		p.violate(dirtyPort, "%s got %+v", p.Owner, port)
	}
}

func (p *pod) checkServer(portID string) {
	if port, exists := p.site.Port(portID); !p.destroyed && (!exists || port.DeviceID != p.server || port.Host == "") {
		p.violate(serverHarmed, "%s of %s is now %+v", portID, p.Owner, port)
	}
}

// audit checks what must hold at every moment.
func (c *cluster) audit() {
	for _, p := range c.pods {
		if p.port.ID == "" || p.destroyed {
			continue
		}
		port, exists := c.site.Port(p.port.ID)
		if p.server != "" {
			p.checkServer(p.port.ID)
		}
		switch {
		case !exists:
			c.violate(lostLease, "%s was deleted under %s", p.port.ID, p.Owner)
		case !c.held && port.Name != p.Owner && c.pods[port.Name] != nil:
			c.violate(secondOwner, "%s uses %s, which Neutron records as %s's", p.Owner, port.ID, port.Name)
		case len(port.SecurityGroupIDs) != 1 || !slices.Contains(slices.Concat(p.formerGroups, p.SecurityGroupIDs), port.SecurityGroupIDs[0]):
			c.violate(wrongGroups, "%s of %s has %v, not %v", port.ID, p.Owner, port.SecurityGroupIDs, p.SecurityGroupIDs)
		case !p.moving && !p.doubted && !p.told && p.difference(port) != "":
			c.violate(changedUnderPod, "%s of %s %s, and no event said so", port.ID, p.Owner, p.difference(port))
		}
	}
}

// difference says how a port is not what its pod has plugged.
func (p *pod) difference(port neutronfake.Port) string {
	for _, address := range p.port.Addresses {
		if !slices.ContainsFunc(port.FixedIPs, func(ip neutronfake.FixedIP) bool { return ip.Address == address.Prefix.Addr() }) {
			return fmt.Sprintf("has %v, not %s", port.FixedIPs, address.Prefix.Addr())
		}
	}
	switch {
	case port.MAC != p.port.MAC.String():
		return "has another MAC"
	case p.driver() == nested.Name && (port.TrunkID != p.site.vms[p.Host].TrunkID || port.VLAN != p.port.VLAN):
		return fmt.Sprintf("has VLAN %d of %q, not %d on %s", port.VLAN, port.TrunkID, p.port.VLAN, p.Host)
	case p.site.vms[p.Host].PortID == "" && p.server == "" && (port.Host != p.Host || port.VIFType != "ovs"):
		return fmt.Sprintf("is %s on %q, not bound to %s", port.VIFType, port.Host, p.Host)
	}
	return ""
}

// findWrong says what the Manager has yet to put right, once Neutron is well.
func (c *cluster) findWrong() (breach, string) {
	m := c.newest()
	if err := m.Stats().BrakeErr; err != nil {
		return needsOperator, err.Error()
	}
	for _, p := range c.sortedPods() {
		if kind, wrong := p.findWrong(); wrong != "" {
			return kind, fmt.Sprintf("%s of %s %s", p.port.ID, p.Owner, wrong)
		}
	}
	idle := map[string]bool{}
	for _, status := range m.Snapshot().Pools {
		for _, id := range status.IdlePortIDs {
			idle[id] = true
		}
	}
	macs := map[string]bool{}
	for _, port := range c.site.markedPorts() {
		if macs[port.MAC] = true; !idle[port.ID] && c.userOf(port.ID) == nil && c.namesakes(port.Name) < 2 {
			return leakedPort, fmt.Sprintf("%s is neither used nor idle: %+v\nThe Manager says: %+v", port.ID, port, m.Stats().Ports)
		}
	}
	for _, host := range c.site.hostsOf(macvlan.Name) {
		vm, _ := c.site.Port(c.site.vms[host].PortID)
		for _, pair := range vm.AddressPairs {
			if !macs[pair.MAC] && c.episode != portsDeleted {
				return unrepaired, fmt.Sprintf("%s keeps the pair %v of a port that is gone", vm.ID, pair)
			}
		}
	}
	return "", ""
}

// namesakes counts the ports that a disputed pod's name is on. A Manager's last write may put it on a second.
func (c *cluster) namesakes(owner string) int {
	if p := c.pods[owner]; p == nil || !p.disputed {
		return 0
	}
	return len(slices.DeleteFunc(c.site.Ports(), func(port neutronfake.Port) bool { return port.Name != owner }))
}

func (p *pod) findWrong() (breach, string) {
	port, _ := p.site.Port(p.port.ID)
	lease, _ := p.newest().Lookup(p.Owner)
	switch {
	case p.namesakes(p.Owner) > 1:
	case lease.Port.ID != p.port.ID:
		return lostLease, fmt.Sprintf("is not its lease, which has %q", lease.Port.ID)
	case !slices.Equal(port.SecurityGroupIDs, p.SecurityGroupIDs):
		return unrepaired, fmt.Sprintf("is left with the groups %v, not %v", port.SecurityGroupIDs, p.SecurityGroupIDs)
	case p.told && !p.isPaired():
	case p.difference(port) != "":
		return changedUnderPod, p.difference(port) + ", and no event said so"
	case p.driver() != nested.Name && p.site.profileOf(port.ID) != p.profile:
		return changedUnderPod, fmt.Sprintf("has lost its profile %q", p.profile)
	case p.isPaired():
		vm, _ := p.site.Port(p.site.vms[p.Host].PortID)
		for _, address := range p.port.Addresses {
			if pair := (neutronfake.AddressPair{IP: address.Prefix.Addr().String(), MAC: port.MAC}); !slices.Contains(vm.AddressPairs, pair) {
				return unrepaired, fmt.Sprintf("stays cut off: its VM lacks the pair %v", pair)
			}
		}
	}
	return "", ""
}
