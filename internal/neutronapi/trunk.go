package neutronapi

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"

	"github.com/portpool/portpool/pool"
)

// MaxSubportsPerWrite keeps an attach or a detach well within a proxy's timeout:
// Neutron takes a quarter second a subport.
const MaxSubportsPerWrite = 50

// Trunk is a trunk as Neutron sends it.
type Trunk struct {
	ID       string    `json:"id"`
	ParentID string    `json:"port_id"`
	Subports []Subport `json:"sub_ports"`
}

var trunkFields = []string{"id", "port_id", "sub_ports"}

// Subport is a port's place on a trunk.
type Subport struct {
	PortID string `json:"port_id"`
	Type   string `json:"segmentation_type,omitempty"`
	VLAN   int    `json:"segmentation_id,omitempty"`
}

// VLANs returns the subports' VLAN ids, by port.
func (t *Trunk) VLANs() map[string]int {
	vlans := make(map[string]int, len(t.Subports))
	for _, subport := range t.Subports {
		vlans[subport.PortID] = subport.VLAN
	}
	return vlans
}

// Trunk reads one trunk. A missing one is refused with TrunkNotFound.
func (c *Client) Trunk(ctx context.Context, id string) (Trunk, error) {
	var reply struct{ Trunk Trunk }
	err := c.do(ctx, call{
		op: "read trunk", method: http.MethodGet, path: []string{"trunks", id},
		read: into(&reply, func() bool { return reply.Trunk.ID == id && reply.Trunk.Subports != nil }),
	})
	return reply.Trunk, err
}

// TrunksByID returns those of the trunks that exist.
func (c *Client) TrunksByID(ctx context.Context, ids []string) ([]Trunk, error) {
	return listAmong(ctx, c, "trunks", trunkFields, "id", ids, func(t *Trunk) string { return t.ID })
}

// Trunks returns every trunk that can be seen.
func (c *Client) Trunks(ctx context.Context) ([]Trunk, error) {
	trunks, err := list[Trunk](ctx, c, "trunks", url.Values{"fields": trunkFields})
	if notServed(err) && !c.driver.Subports {
		return nil, nil // a bare-metal cloud need not have trunks
	}
	return trunks, err
}

// AddSubports attaches all of the ports or none, and returns the whole trunk.
func (c *Client) AddSubports(ctx context.Context, trunkID string, subports []Subport) (Trunk, error) {
	return c.changeSubports(ctx, "attach subports", trunkID, "add_subports", subports)
}

func (c *Client) changeSubports(ctx context.Context, op, trunkID, action string, subports []Subport) (Trunk, error) {
	unlock, err := c.trunkWrites.lock(ctx, trunkID)
	if err != nil {
		return Trunk{}, &pool.CallError{Op: op, Err: err}
	}
	defer unlock()
	var trunk Trunk // the reply has no wrapper
	err = c.do(ctx, call{
		op: op, method: http.MethodPut, path: []string{"trunks", trunkID, action},
		body: map[string][]Subport{"sub_ports": subports},
		read: into(&trunk, func() bool { return trunk.ID == trunkID && trunk.Subports != nil }),
	})
	return trunk, err
}

// checkOnTrunk keeps a subport whose VM is gone from its next owner. Leaving a
// trunk erases the device owner, which the answer to the owner's name shows for free.
func (c *Client) checkOnTrunk(ctx context.Context, handle pool.Handle, change pool.Change, written *Port) error {
	if handle.Port.TrunkID == "" || change.Name == nil || *change.Name == pool.IdleName || written.DeviceOwner != "" {
		return nil
	}
	trunk, err := c.Trunk(ctx, handle.Port.TrunkID)
	if _, listed := trunk.VLANs()[written.ID]; Refused(err, "TrunkNotFound") || err == nil && !listed {
		return fmt.Errorf("%w %q: port %s is no longer on trunk %s", pool.ErrBinding, handle.Spec.Host, written.ID, handle.Port.TrunkID)
	}
	return Reclassify(err, pool.ErrOutcomeUnknown) // the name was written
}

// Parent is a trunk with the addresses of its parent port.
type Parent struct {
	Trunk
	FixedIPs []FixedIP
	// VIFDetails are the parent's, if they were asked for and policy shows them.
	VIFDetails json.RawMessage
}

// SkipsSubports reports a binding on the iptables_hybrid firewall, which filters no subport.
func SkipsSubports(vifDetails json.RawMessage) bool {
	var details struct {
		Hybrid bool `json:"ovs_hybrid_plug"`
	}
	return len(vifDetails) > 0 && json.Unmarshal(vifDetails, &details) == nil && details.Hybrid
}

// ParentsAt returns the trunks whose parent has one of the addresses.
func (c *Client) ParentsAt(ctx context.Context, addresses []netip.Addr) ([]Parent, error) {
	ports, err := c.listPorts(ctx, url.Values{"fields": {"id", "fixed_ips", "trunk_details", "binding:vif_details"}}, "fixed_ips", byAddress(addresses))
	var parents []Parent
	for i := range ports {
		p := &ports[i]
		if p.Trunk != nil && slices.ContainsFunc(p.FixedIPs, func(ip FixedIP) bool { return slices.Contains(addresses, ip.Address) }) {
			parents = append(parents, Parent{Trunk{ID: p.Trunk.ID, ParentID: p.ID, Subports: p.Trunk.Subports}, p.FixedIPs, p.VIFDetails})
		}
	}
	return parents, err
}

// AddressesOf returns the addresses of those of the ports that exist. It suits
// many ports on few subnets, as VMs are: what does not fit the first request is
// looked for on the subnets that it showed, and only the rest by id.
func (c *Client) AddressesOf(ctx context.Context, ids []string) (map[string][]FixedIP, error) {
	fields := []string{"id", "fixed_ips"}
	addresses, missing, subnets := map[string][]FixedIP{}, SetOf(ids), map[string]bool{}
	note := func(ports []Port, err error) error {
		for i := range ports {
			if p := &ports[i]; missing[p.ID] {
				delete(missing, p.ID)
				addresses[p.ID] = p.FixedIPs
				for _, ip := range p.FixedIPs {
					subnets["subnet_id="+ip.SubnetID] = true
				}
			}
		}
		return err
	}
	if len(ids) > 2*maxIDs {
		if err := note(c.portsByID(ctx, ids[:maxIDs], fields)); err != nil {
			return nil, err
		}
		if err := note(c.listPorts(ctx, url.Values{"fields": fields}, "fixed_ips", slices.Sorted(maps.Keys(subnets)))); err != nil {
			return nil, err
		}
	}
	err := note(c.portsByID(ctx, slices.Collect(maps.Keys(missing)), fields))
	return addresses, err
}
