package neutronapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/portpool/portpool/pool"
)

type newPort struct {
	Name         string    `json:"name"`
	Description  string    `json:"description"`
	ProjectID    string    `json:"project_id,omitempty"`
	NetworkID    string    `json:"network_id"`
	DeviceOwner  string    `json:"device_owner"`
	MAC          string    `json:"mac_address,omitempty"`
	FixedIPs     []FixedIP `json:"fixed_ips,omitempty"`
	Groups       []string  `json:"security_groups,omitzero"`
	PortSecurity *bool     `json:"port_security_enabled,omitempty"`
	VNICType     string    `json:"binding:vnic_type,omitempty"`
	Host         *string   `json:"binding:host_id,omitempty"`
	Tags         []string  `json:"tags,omitempty"`
}

// Create implements [pool.Backend.Create] in one request. Subports are left unattached.
func (c *Client) Create(ctx context.Context, order pool.Order) ([]pool.Observation, error) {
	spec, fixed := order.Target.Spec, identity{order.Addresses, order.MAC}
	if order.Count < 1 {
		return nil, nil
	}
	network, err := c.Network(ctx, spec.NetworkID, AnyAge)
	if err != nil {
		return nil, err
	}
	if c.breaksBulk(spec, network) || !fixed.isZero() {
		order.Count = 1
	}
	port := c.template(order, network)
	if err := fixed.applyTo(&port, spec, network); err != nil {
		return nil, err
	}
	if len(fixed.Addresses) > 0 {
		spec.SubnetIDs = nil
	}
	ports, err := c.postWithTags(ctx, port, order.Tags, order.Count)
	if err != nil {
		if order.Count > 1 && network.HasAutomaticSubnet() && Refused(err, "HTTPInternalServerError") {
			c.refusesSLAACBulk.Store(true)
		}
		return nil, c.createFailure(fixed.explain(err), spec, network)
	}
	return c.describeNew(ctx, ports, spec, fixed, network), nil
}

// describeNew gives a Defect to each port that is not as it was ordered.
func (c *Client) describeNew(ctx context.Context, ports []Port, spec pool.Spec, fixed identity, known *Network) []pool.Observation {
	networks, err := c.networksOf(ctx, ports, AnyAge)
	if err != nil {
		// Reported without addresses, a port would later seem to have been changed.
		networks = map[string]*Network{known.ID: known}
	}
	made := c.observe(ports, networks)
	c.spoilNewVIPs(ctx, ports, made)
	for i := range made {
		if len(fixed.MAC) == 0 {
			c.newPorts.learn(&ports[i])
		}
		if err != nil {
			// The ports exist, so they are reported. With %v, the read's failure is not taken for theirs.
			made[i].Defect = fmt.Errorf("%w: cannot read the subnets of port %s: %v", pool.ErrNotReady, ports[i].ID, err) //nolint:errorlint // See above.
		} else if made[i].Defect == nil {
			made[i].Defect = c.deviation(&made[i], spec)
		}
	}
	return made
}

// breaksBulk reports ports to which Neutron answers 500 in a bulk call: those
// whose address is deferred or, on older releases, derives from their MAC.
func (c *Client) breaksBulk(spec pool.Spec, network *Network) bool {
	deferred := network.Routed() && spec.Host == "" && len(spec.SubnetIDs) == 0
	return deferred || network.HasAutomaticSubnet() && (!c.knownExtensions().SoundBulk() || c.refusesSLAACBulk.Load())
}

func (c *Client) template(order pool.Order, network *Network) newPort {
	spec := order.Target.Spec
	port := newPort{
		Name: order.Name, Description: order.Description, ProjectID: spec.ProjectID, NetworkID: spec.NetworkID,
		DeviceOwner:  c.driver.DeviceOwner,
		Groups:       append([]string{}, spec.SecurityGroupIDs...), // left out, it would mean the default group
		PortSecurity: portSecurity(spec.Security, network.securesPorts(), network),
	}
	extensions := c.knownExtensions()
	if !extensions.MayHave("security-group") {
		port.Groups = nil
	}
	if !extensions.MayHave("port-security") {
		port.PortSecurity = nil
	}
	for _, id := range spec.SubnetIDs {
		port.FixedIPs = append(port.FixedIPs, FixedIP{SubnetID: id})
	}
	if spec.VNICType != "normal" {
		port.VNICType = spec.VNICType
	}
	if c.driver.binds() {
		// Also when it is empty: credentials that cannot bind are refused before a port exists.
		port.Host = &spec.Host
	}
	return port
}

// portSecurity returns the port_security_enabled to send, or nil. Only a
// network's owner may send it, even unchanged, so elsewhere it goes only if it must.
func portSecurity(wanted pool.Security, presumed bool, network *Network) *bool {
	on := wanted != pool.SecurityOff
	if on != presumed || network != nil && network.PortSecurity != nil && network.surelyOwn() {
		return &on
	}
	return nil
}

// postWithTags sends tags unless the cloud has refused them. No extension tells
// whether it stores or drops them, but the reply does, and the Manager reads that.
func (c *Client) postWithTags(ctx context.Context, port newPort, tags []string, count int) ([]Port, error) {
	if len(tags) == 0 || c.refusesTags.Load() {
		return c.post(ctx, port, count)
	}
	tagged := port
	tagged.Tags = tags
	ports, err := c.post(ctx, tagged, count)
	if Blames(err, "tags", "HTTPBadRequest", "PolicyNotAuthorized") { // a refusal makes no port
		if ports, err = c.post(ctx, port, count); err == nil {
			c.refusesTags.Store(true)
		}
	}
	return ports, err
}

func (c *Client) post(ctx context.Context, port newPort, count int) ([]Port, error) {
	var body struct {
		Port  *newPort  `json:"port,omitempty"`
		Ports []newPort `json:"ports,omitempty"`
	}
	if count == 1 {
		body.Port = &port // unlike a bulk of one, it strands no address when it fails
	} else {
		body.Ports = slices.Repeat([]newPort{port}, count)
	}
	var reply struct {
		Port  *wholePort
		Ports []wholePort
	}
	err := c.do(ctx, call{
		op: "create ports", method: http.MethodPost, path: []string{"ports"}, body: body,
		read: into(&reply, func() bool {
			if reply.Port != nil {
				reply.Ports = []wholePort{*reply.Port}
			}
			return len(reply.Ports) == count && !slices.ContainsFunc(reply.Ports, func(p wholePort) bool { return p.ID == "" })
		}),
	})
	return plainPorts(reply.Ports), err
}

func (c *Client) createFailure(err error, spec pool.Spec, network *Network) error {
	if errors.Is(err, pool.ErrNotFound) || errors.Is(err, pool.ErrInvalid) || Refused(err, "HTTPInternalServerError") {
		c.networks.Forget(spec.NetworkID)
		c.defaultGroups.Forget(spec.ProjectID)
	}
	if errors.Is(err, pool.ErrNoAddresses) {
		c.networks.Age(spec.NetworkID) // the cure is a new subnet, which the next Resolve must see
	}
	if Refused(err, "InvalidInput") && network.Routed() && c.driver.binds() && spec.Host != "" && len(spec.SubnetIDs) > 0 {
		// Resolve found the subnets on this network, so it is the host that cannot reach them.
		return Reclassify(err, pool.ErrBinding)
	}
	return err
}

// deviation says how a new port differs from what was ordered.
func (c *Client) deviation(made *pool.Observation, want pool.Spec) error {
	have := made.Spec
	for _, id := range want.SubnetIDs {
		if !slices.Contains(have.SubnetIDs, id) {
			return fmt.Errorf("%w: port %s got no address from subnet %s", pool.ErrNoAddresses, made.Port.ID, id)
		}
	}
	if have.Security != want.Security || !slices.Equal(have.SecurityGroupIDs, want.SecurityGroupIDs) {
		c.networks.Forget(want.NetworkID)
		return fmt.Errorf("%w: port %s was made with security %v %q, not %v %q", pool.ErrConflict,
			made.Port.ID, have.Security, have.SecurityGroupIDs, want.Security, want.SecurityGroupIDs)
	}
	return nil
}
