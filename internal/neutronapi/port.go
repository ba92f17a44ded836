package neutronapi

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/portpool/portpool/pool"
)

const subportOwner = "trunk:subport"

// Port is a port as Neutron sends it. A pointer is nil if policy hides the
// attribute, or its extension is off.
type Port struct {
	ID           string          `json:"id"`
	Name         string          `json:"name"`
	Description  string          `json:"description"`
	ProjectID    string          `json:"project_id"`
	NetworkID    string          `json:"network_id"`
	Status       string          `json:"status"`
	MAC          string          `json:"mac_address"`
	FixedIPs     []FixedIP       `json:"fixed_ips"`
	IPAllocation string          `json:"ip_allocation"`
	Groups       []string        `json:"security_groups"`
	PortSecurity *bool           `json:"port_security_enabled"`
	Tags         []string        `json:"tags"`
	DeviceID     string          `json:"device_id"`
	DeviceOwner  string          `json:"device_owner"`
	AdminStateUp *bool           `json:"admin_state_up"`
	AddressPairs []AddressPair   `json:"allowed_address_pairs"`
	DHCPOptions  []dhcpOption    `json:"extra_dhcp_opts"`
	DNSName      string          `json:"dns_name"`
	DNSDomain    string          `json:"dns_domain"`
	QoSPolicyID  string          `json:"qos_policy_id"`
	Host         string          `json:"binding:host_id"`
	VNICType     string          `json:"binding:vnic_type"`
	VIFType      string          `json:"binding:vif_type"` // empty if bindings are hidden
	VIFDetails   json.RawMessage `json:"binding:vif_details"`
	Profile      profile         `json:"binding:profile"`
	Trunk        *trunkDetails   `json:"trunk_details"`
	UpdatedAt    string          `json:"updated_at"`
	Revision     *int            `json:"revision_number"` // not in listings

	age    time.Duration     // set only by a listing in pages
	others map[string]string // set only by wholePort
}

var portFields = strings.Fields(`id name description project_id network_id status mac_address fixed_ips ip_allocation
	security_groups port_security_enabled tags device_id device_owner admin_state_up allowed_address_pairs
	extra_dhcp_opts dns_name dns_domain qos_policy_id binding:host_id binding:vnic_type binding:vif_type
	binding:vif_details binding:profile trunk_details updated_at`)

// FixedIP is an address of a port. In a request, a zero Address lets Neutron choose.
type FixedIP struct {
	SubnetID string     `json:"subnet_id"`
	Address  netip.Addr `json:"ip_address,omitzero"`
}

type dhcpOption struct {
	Name      string  `json:"opt_name"`
	Value     *string `json:"opt_value"`
	IPVersion int     `json:"ip_version,omitempty"`
}

type trunkDetails struct {
	ID       string    `json:"trunk_id"`
	Subports []Subport `json:"sub_ports"`
}

// profile keeps what matters of binding:profile, which every subport has.
type profile struct {
	set, namesParent bool
	// text is comparable, and empty for a subport, whose profile is its trunk's.
	text string
}

func (p *profile) UnmarshalJSON(data []byte) error {
	if string(data) == "{}" {
		return nil
	}
	var keys map[string]json.RawMessage
	err := json.Unmarshal(data, &keys)
	*p = profile{set: len(keys) > 0, namesParent: keys["parent_name"] != nil}
	if !p.namesParent {
		p.text = comparableForm(data)
	}
	return err
}

// HasProfile reports whether binding:profile holds anything.
func (p *Port) HasProfile() bool { return p.Profile.set }

// LooksLikeSubport goes by the signs that trunks leave on a port. Only the trunk's list is proof.
func (p *Port) LooksLikeSubport() bool { return p.DeviceOwner == subportOwner || p.Profile.namesParent }

func isNetworkOwner(deviceOwner string) bool { return strings.HasPrefix(deviceOwner, "network:") }

func (p *Port) disabled() bool { return p.AdminStateUp != nil && !*p.AdminStateUp }

// takenBy names the server, router or other service's device that has a port.
// Services write their own device_owner with the device's UUID. A device_id
// beside the owner that pods' ports have is a pod's, and is only residue.
func (c *Client) takenBy(p *Port) string {
	owner := p.DeviceOwner
	switch hasUUID := uuid.Validate(p.DeviceID) == nil; {
	case hasUUID && mayBeNovas(owner):
		return "server " + p.DeviceID
	case p.DeviceID == "" || c.isPodOwner(owner):
		return ""
	case isNetworkOwner(owner) && strings.Contains(owner, "router"):
		return "router " + p.DeviceID
	case owner == "compute:nova":
		return "server " + p.DeviceID
	case hasUUID:
		return fmt.Sprintf("device %s of %s", p.DeviceID, owner)
	default:
		return ""
	}
}

// mayBeNovas reports a device_owner of the form that Nova writes, with a server's
// availability zone. An option or an adoption may name the same.
func mayBeNovas(owner string) bool {
	return strings.HasPrefix(owner, "compute:") && owner != DefaultDeviceOwner
}

// CheckNotTaken is [pool.ErrPortTaken] for the port of a server or router.
func (c *Client) CheckNotTaken(p *Port) error {
	if device := c.takenBy(p); device != "" {
		return fmt.Errorf("%w: %s is attached to %s", pool.ErrPortTaken, p.ID, device)
	}
	return nil
}

func (c *Client) isPodOwner(owner string) bool {
	_, adopted := c.adoptedOwners.Load(owner)
	return adopted || slices.Contains([]string{"", c.driver.DeviceOwner, DefaultDeviceOwner, subportOwner}, owner)
}

// Port reads one port. A missing one is [pool.ErrPortGone].
func (c *Client) Port(ctx context.Context, id string) (Port, error) {
	return c.onePort(ctx, call{op: "read port", method: http.MethodGet, port: id})
}

func (c *Client) onePort(ctx context.Context, r call) (Port, error) {
	var reply struct{ Port Port }
	r.path = []string{"ports", r.port}
	r.read = into(&reply, func() bool { return strings.EqualFold(reply.Port.ID, r.port) })
	err := c.do(ctx, r)
	c.projects.add(reply.Port.ProjectID)
	return reply.Port, err
}

// Select returns the ports that a query matches, whatever their kind.
func (c *Client) Select(ctx context.Context, query pool.Query) ([]Port, error) {
	if query.MarkID == "" && query.Adopt == nil && query.Ports != nil {
		return c.PortsByID(ctx, idsOf(query.Ports))
	}
	filters, matches, err := c.filtersFor(query)
	if err != nil {
		return nil, err
	}
	if query.MarkID != "" {
		defer c.Prefetch(ctx)()
	}
	ports, err := c.listChecked(ctx, filters)
	ports = keep(ports, matches)
	c.projects.addAll(ports)
	return ports, err
}

// PortsByID returns those of the ports that exist, with all their attributes.
func (c *Client) PortsByID(ctx context.Context, ids []string) ([]Port, error) {
	ports, err := c.portsByID(ctx, ids, nil)
	c.projects.addAll(ports)
	return ports, err
}

func (c *Client) portsByID(ctx context.Context, ids, fields []string) ([]Port, error) {
	ids = CanonicalIDs(ids)
	query := url.Values{}
	if fields != nil {
		query["fields"] = fields
	}
	ports, err := c.listPorts(ctx, query, "id", ids)
	wanted := SetOf(ids)
	return keep(ports, func(p *Port) bool { return wanted[p.ID] }), err
}

// Active implements [pool.Backend.Active].
func (c *Client) Active(ctx context.Context, handles []pool.Handle) (map[string]bool, error) {
	ports, err := c.portsByID(ctx, idsOf(handles), []string{"id", "status"})
	if err != nil {
		return nil, err
	}
	active := make(map[string]bool, len(ports))
	for i := range ports {
		active[ports[i].ID] = ports[i].Status == "ACTIVE"
	}
	return active, nil
}

// listPorts lists the ports for which a filter has one of values. No values match no port.
func (c *Client) listPorts(ctx context.Context, query url.Values, filter string, values []string) ([]Port, error) {
	var all []Port
	for chunk := range slices.Chunk(values, maxIDs) {
		query[filter] = chunk
		ports, err := c.listChecked(ctx, query)
		if err != nil {
			return nil, err
		}
		all = append(all, ports...)
	}
	return all, nil
}

// listChecked keeps unknown attributes if the query names no fields. They are too costly to decode in every listing.
func (c *Client) listChecked(ctx context.Context, query url.Values) (ports []Port, err error) {
	if query.Has("fields") {
		ports, err = list[Port](ctx, c, "ports", query)
	} else {
		var whole []wholePort
		whole, err = list[wholePort](ctx, c, "ports", query)
		ports = plainPorts(whole)
	}
	if slices.ContainsFunc(ports, func(p Port) bool { return p.ID == "" }) {
		return nil, &pool.CallError{Op: "list ports", Message: "unusable reply: a port has no id"}
	}
	return ports, err
}

// byAddress returns values for the fixed_ips filter.
func byAddress(addresses []netip.Addr) []string {
	values := make([]string, len(addresses))
	for i, address := range addresses {
		values[i] = "ip_address=" + address.String()
	}
	return values
}

func idsOf(handles []pool.Handle) []string {
	ids := make([]string, len(handles))
	for i := range handles {
		ids[i] = handles[i].Port.ID
	}
	return ids
}
