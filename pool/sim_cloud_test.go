package pool

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"
)

const simNetwork, simSubnet = "net", "subnet"

// simCloud is Neutron as a driver presents it.
type simCloud struct {
	*sim
	// ports has every port that was ever made. Its index is in the port's id.
	ports []*simPort
}

// simPort is a port's state, and what only the oracle knows of it.
type simPort struct {
	id string
	portRow
	// history is for reads that lag.
	history []portRow

	plugged, lent bool
	// user is the pod that runs on it, and freed when the last one ended.
	user  *pod
	freed time.Time
	// lostGroup is when a Manager last took a group from it.
	lostGroup time.Time
	// unclear is when a write to it last went without a clear answer.
	unclear time.Time
	// tampered says that the intruder has changed it since its last lease ended.
	tampered, deletedByIntruder bool
}

// portRow is a port as Neutron has stored it at one time.
type portRow struct {
	written                   time.Time
	name, description, host   string
	address                   netip.Addr
	mac                       net.HardwareAddr
	vlan                      int
	group, device             string
	active, disabled, deleted bool
}

// blank stands for no group.
const blank = "none"

func groupOf(f Filter) string { return append(slices.Clip(f.SecurityGroupIDs), blank)[0] }

func simAddress(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(n + 1)}) }

func (c *simCloud) port(id string) *simPort {
	n, _ := strconv.Atoi(id[len("port"):])
	return c.ports[n]
}

func (c *simCloud) existing() []*simPort {
	return slices.DeleteFunc(slices.Clone(c.ports), func(p *simPort) bool { return p.deleted })
}

func (c *simCloud) has(match func(*simPort) bool) bool {
	return slices.ContainsFunc(c.ports, func(p *simPort) bool { return !p.deleted && match(p) })
}

// commit follows every change to a port.
func (c *simCloud) commit(p *simPort) {
	p.written = c.now
	p.history = append(p.history, p.portRow)
	if c.trace != nil {
		c.logf("neutron", "%s: %v", p.id, p.portRow)
	}
	if p.user != nil {
		p.user.checkUnharmed()
	}
	if p.lent && p.deleted {
		c.violate("lent port damaged: %s was deleted", p.id)
	}
	c.settleStatus(p)
}

func (r portRow) String() string {
	if r.deleted {
		return "deleted"
	}
	return fmt.Sprintf("%q %s on %q vlan=%d group=%s device=%q active=%t disabled=%t", r.name, r.address, r.host, r.vlan, r.group, r.device, r.active, r.disabled)
}

func (p *simPort) shouldBeActive() bool { return (p.plugged || p.vlan != 0) && !p.disabled }

func (c *simCloud) settleStatus(p *simPort) {
	if p.active == p.shouldBeActive() {
		return
	}
	c.after(c.upTo(300*time.Millisecond), func() {
		if !p.deleted && p.active != p.shouldBeActive() {
			p.active = !p.active
			c.commit(p)
		}
	})
}

func (c *simCloud) driver() string {
	if c.nested {
		return "nested"
	}
	return "neutron"
}

func (c *simCloud) resolve(host string, groups []string) Target {
	if len(groups) == 0 {
		groups = []string{"default"}
	}
	spec := Spec{Host: host, ProjectID: "project", NetworkID: simNetwork, SubnetIDs: []string{simSubnet}, SecurityGroupIDs: groups, VNICType: "normal"}
	if groups[0] == blank {
		spec = spec.withFilter(Filter{Security: DenyAll})
	}
	return Target{Driver: c.driver(), Spec: spec, DrawsFrom: spec.SubnetIDs, NeedsAttach: c.nested}
}

func (c *simCloud) observe(id string, row portRow) Observation {
	seen := Observation{Name: row.name, Description: row.description, Disabled: row.disabled, Age: c.now.Sub(row.written) - c.lag}
	seen.Handle = Handle{Driver: c.driver(), Spec: c.resolve(row.host, []string{row.group}).Spec, Port: Port{
		ID: id, VLAN: row.vlan, Active: row.active, MAC: row.mac, Addresses: []Address{{SubnetID: simSubnet, Prefix: netip.PrefixFrom(row.address, 24)}},
	}}
	if row.device != "" || row.disabled {
		seen.Residue = []string{"device_id or admin_state_up"}
	}
	if row.vlan != 0 {
		seen.Port.TrunkID = "trunk of " + row.host
	} else if c.nested {
		seen.Defect = fmt.Errorf("%w: it is on no trunk", ErrBinding)
	}
	return seen
}

// read appends a port as a read shows it, if it does.
func (c *simCloud) read(found []Observation, p *simPort) []Observation {
	for _, row := range slices.Backward(p.history) {
		if row.written.After(c.now.Add(-c.lag)) {
			continue
		}
		if !row.deleted && !c.weather.hidden {
			found = append(found, c.observe(p.id, row))
		}
		break
	}
	return found
}

func (c *simCloud) page(query PageQuery) (page Page) {
	from, _ := strconv.Atoi(query.Cursor)
	for i, p := range c.ports[from:] {
		if len(page.Ports) == c.pageLimit {
			return Page{Ports: page.Ports, Next: strconv.Itoa(from + i)}
		}
		if !p.lent {
			page.Ports = c.read(page.Ports, p)
		}
	}
	return page
}

func (c *simCloud) freeAddresses() int { return c.addresses - len(c.existing()) }

func (c *simCloud) create(order Order) (made []Observation, _ error) {
	switch {
	case c.weather.hidden:
		return nil, ErrForbidden
	case len(c.existing())+order.Count > c.quota:
		return nil, ErrQuota
	case c.has(func(p *simPort) bool {
		return slices.Contains(order.Addresses, p.address) || len(order.MAC) > 0 && bytes.Equal(order.MAC, p.mac)
	}):
		return nil, ErrAddressInUse
	case order.Count > c.freeAddresses():
		// Only a lone Manager's count, made since its predecessor's last write, is exact.
		if order.Count > 1 && c.freeAddresses() > 0 && c.deception == noDeception {
			c.violate("stranded address: a bulk of %d has overrun the subnet", order.Count)
		}
		return nil, ErrNoAddresses
	}
	for range order.Count {
		row := portRow{name: order.Name, description: order.Description, group: groupOf(order.Target.Spec.filter())}
		if !c.nested {
			row.host = order.Target.Spec.Host
		}
		if len(order.Addresses) > 0 {
			row.address = order.Addresses[0]
		}
		if len(order.MAC) > 0 {
			row.mac = order.MAC
		}
		p := c.add(row)
		made = append(made, c.observe(p.id, p.portRow))
	}
	return made, nil
}

// add gives a port the lowest free address, so that chosen ones are often with an idle port.
func (c *simCloud) add(row portRow) *simPort {
	for n := 0; !row.address.IsValid(); n++ {
		if !c.has(func(p *simPort) bool { return p.address == simAddress(n) }) {
			row.address = simAddress(n)
		}
	}
	if row.mac == nil {
		row.mac = net.HardwareAddr{0xfa, 0x16, 0x3e, 0, byte(len(c.ports) >> 8), byte(len(c.ports))}
	}
	p := &simPort{id: "port" + strconv.Itoa(len(c.ports)), portRow: row}
	c.ports = append(c.ports, p)
	c.commit(p)
	return p
}

// writable fails as Neutron does, which makes no difference between a hidden port and a deleted one.
func (c *simCloud) writable(port Handle) (*simPort, error) {
	if p := c.port(port.Port.ID); !p.deleted && !c.weather.hidden {
		return p, nil
	}
	return nil, fmt.Errorf("%w: %s", ErrPortGone, port.Port.ID)
}

func (c *simCloud) place(port Handle, host string) (Observation, error) {
	p, err := c.writable(port)
	if err != nil {
		return Observation{}, err
	}
	if c.nested && p.host != host {
		vlan := 1
		for c.has(func(other *simPort) bool { return other.host == host && other.vlan == vlan }) {
			vlan++
		}
		if vlan > c.vlans {
			return Observation{}, ErrNoVLANs
		}
		p.vlan = vlan
	}
	p.host = host
	c.commit(p)
	return c.observe(p.id, p.portRow), nil
}

func (c *simCloud) update(call *updateCall) error {
	p, err := c.writable(call.port)
	if err != nil {
		return err
	}
	if call.change.Name != nil {
		p.name = *call.change.Name
	}
	if call.change.Description != nil {
		p.description = *call.change.Description
	}
	if call.change.Filter != nil {
		if p.group != groupOf(*call.change.Filter) && p.group != blank {
			p.lostGroup = c.now
		}
		p.group = groupOf(*call.change.Filter)
	}
	if call.change.Scrub {
		p.device, p.disabled = "", false
	}
	if call.change.Attributes != nil {
		p.device = call.change.Attributes.DeviceID
	}
	c.commit(p)
	return nil
}

// serve carries a call out, and fills in its results.
func (c *simCloud) serve(call call) (err error) {
	switch call := call.(type) {
	case *resolveCall:
		call.target = c.resolve(call.spec.Host, call.spec.SecurityGroupIDs)
	case *countCall:
		call.free = map[string]int{simSubnet: c.freeAddresses()}
	case *createCall:
		call.made, err = c.create(call.order)
	case *attachCall:
		for _, port := range call.ports {
			if p := c.port(port.Port.ID); p.vlan != 0 && p.host != call.target.Spec.Host {
				return ErrConflict // Neutron puts no port on two trunks
			}
			seen, err := c.place(port.Handle, call.target.Spec.Host)
			if err != nil {
				return err
			}
			call.attached = append(call.attached, seen)
		}
	case *updateCall:
		err = c.update(call)
	case *bindCall:
		call.seen, err = c.place(call.port, call.move.Host)
	case *deleteCall:
		for _, port := range call.ports {
			if p, err := c.writable(port); err == nil {
				p.deleted = true
				c.commit(p)
			}
			call.deleted = append(call.deleted, port.Port.ID)
		}
	case *listCall:
		for _, port := range call.query.Ports {
			call.found = c.read(call.found, c.port(port.Port.ID))
		}
	case *pageCall:
		call.page = c.page(call.query)
	case *activeCall:
		call.active = map[string]bool{}
		for _, port := range call.ports {
			for _, seen := range c.read(nil, c.port(port.Port.ID)) {
				call.active[seen.Port.ID] = seen.Port.Active
			}
		}
	}
	return err
}
