package neutronapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/portpool/portpool/pool"
)

// Update implements [pool.Backend.Update].
func (c *Client) Update(ctx context.Context, handle pool.Handle, change pool.Change) error {
	var port Port
	var err error
	if change.Attributes != nil {
		port, err = c.customize(ctx, handle, change)
	} else {
		port, err = c.update(ctx, handle, change, map[string]any{})
	}
	if err != nil {
		return err
	}
	return c.checkOnTrunk(ctx, handle, change, &port)
}

// update adds a change to the attributes to write. It returns the port as
// Neutron's answer shows it, or a zero Port if only tags were written.
func (c *Client) update(ctx context.Context, handle pool.Handle, change pool.Change, attributes map[string]any) (Port, error) {
	id := handle.Port.ID
	if change.Filter != nil {
		extensions, _ := c.Extensions(ctx) // unknown ones count as present
		if err := extensions.checkSecurity(change.Filter.Security); err != nil {
			return Port{}, err
		}
		if !extensions.MayHave("security-group") {
			change.Filter = nil // every port is unfiltered as it is
		}
	}
	if change.IfFree && handle.Port.TrunkID == "" { // a trunk has a subport, so no server can
		port, err := c.Port(ctx, id)
		if err != nil && !errors.Is(err, pool.ErrPortGone) { // it may be too new for a read, so the write decides
			return Port{}, err
		}
		if device := c.takenBy(&port); device != "" {
			return Port{}, fmt.Errorf("%w: port %s is attached to %s", pool.ErrPortTaken, id, device)
		}
	}
	if change.Scrub {
		// DHCP options go only by name, and an attribute whose extension is off is refused.
		port, err := c.Port(ctx, id)
		if err != nil {
			return Port{}, err
		}
		if device := c.takenBy(&port); device != "" {
			// A passing fault makes the Manager look again, where a refusal would make it delete the port.
			return Port{}, fmt.Errorf("scrub port %s: %s has just taken it", id, device)
		}
		description := port.Description
		if change.Description != nil {
			description = *change.Description
		}
		for _, r := range c.residue(&port, description) {
			attributes[r.attribute] = r.clean
		}
	}
	if change.Name != nil {
		attributes["name"] = *change.Name
	}
	if change.Description != nil {
		attributes["description"] = *change.Description
	}
	if filter := change.Filter; filter != nil {
		attributes["security_groups"] = append([]string{}, CanonicalIDs(filter.SecurityGroupIDs)...)
	}

	// Tags go first: a failure must not leave the name, which records the owner, written.
	if change.Tags != nil {
		if err := c.putTags(ctx, id, withCarrier(*change.Tags, handle.Port.ParentID)); err != nil {
			return Port{}, err
		}
	}
	switch {
	case change.Filter != nil:
		return c.putFilter(ctx, handle, change.Filter.Security, attributes)
	case len(attributes) == 0:
		return Port{}, nil
	}
	return c.put(ctx, "update port", id, attributes)
}

func (c *Client) putTags(ctx context.Context, id string, tags []string) error {
	var reply struct{ Tags []string }
	err := c.do(ctx, call{
		op: "tag port", method: http.MethodPut, path: []string{"ports", id, "tags"}, port: id,
		body: map[string][]string{"tags": append([]string{}, tags...)},
		read: into(&reply, func() bool { return reply.Tags != nil }),
	})
	return c.confirmGone(ctx, id, err)
}

// putFilter adds port security to a write of groups. Where it may lack the right
// to, it goes without, unless the answer shows that someone has switched it.
func (c *Client) putFilter(ctx context.Context, handle pool.Handle, wanted pool.Security, attributes map[string]any) (Port, error) {
	on, landed := wanted != pool.SecurityOff, false
	network, _ := c.networks.Peek(handle.Spec.NetworkID, AnyAge)
	if portSecurity(wanted, handle.Spec.Security != pool.SecurityOff, network) == nil {
		port, err := c.put(ctx, "update port", handle.Port.ID, attributes)
		landed = err == nil
		if switched := landed && on == (port.security() == pool.SecurityOff); !switched && !Refused(err, "PortSecurityAndIPRequiredForSecurityGroups") {
			return port, err
		}
	}
	attributes["port_security_enabled"] = on
	port, err := c.put(ctx, "update port", handle.Port.ID, attributes)
	if err != nil && landed && !isRefusal(err) {
		err = Reclassify(err, pool.ErrOutcomeUnknown)
	}
	return port, err
}

// confirmGone finds out whether a tag call failed for want of the port. Neutron
// then answers with a 404 that could mean anything, or on newer releases with a 500.
func (c *Client) confirmGone(ctx context.Context, id string, err error) error {
	notFound := Refused(err, "TagResourceNotFound", "HTTPNotFound")
	if notFound || Refused(err, "HTTPInternalServerError") {
		_, readErr := c.Port(ctx, id)
		if errors.Is(readErr, pool.ErrPortGone) {
			_, readErr = c.touch(ctx, id)
		}
		if errors.Is(readErr, pool.ErrPortGone) || notFound && readErr != nil {
			return readErr
		}
	}
	return err
}

// touch is for a port that is gone, or too new for a read to show it. The answer to an empty write does not lag.
func (c *Client) touch(ctx context.Context, id string) (Port, error) {
	return c.put(ctx, "update port", id, struct{}{})
}

// Binding is a write of a port's placement. Nil fields stay as they are.
type Binding struct {
	Host     string          `json:"binding:host_id"`
	Profile  json.RawMessage `json:"binding:profile,omitzero"`
	FixedIPs []FixedIP       `json:"fixed_ips,omitzero"`
}

// Bind writes a placement in one request, and returns the port as it then is. The binding was
// worked out from a read of the port, so if that is out of date, the error is a passing one.
func (c *Client) Bind(ctx context.Context, read *Port, binding Binding) (Port, error) {
	port, err := c.onePort(ctx, call{
		op: "bind port", method: http.MethodPut, port: read.ID, body: map[string]Binding{"port": binding}, conditions: read.unchanged(),
	})
	if Refused(err, "RevisionNumberConstraintFailed") {
		err = Reclassify(err, nil)
	}
	return port, err
}

// unchanged is the condition that a port is still as it was read.
func (p *Port) unchanged() map[string]string {
	if p.Revision == nil {
		return nil
	}
	return map[string]string{"If-Match": "revision_number=" + strconv.Itoa(*p.Revision)}
}

func (c *Client) put(ctx context.Context, op, id string, attributes any) (Port, error) {
	return c.onePort(ctx, call{op: op, method: http.MethodPut, port: id, body: map[string]any{"port": attributes}})
}

// remnant is an attribute that a port's user has changed, and the value that resets it.
type remnant struct {
	attribute string
	clean     any
}

// residue lists what is to be reset on a port that has, or is getting, this description.
func (c *Client) residue(p *Port, description string) []remnant {
	var found []remnant
	note := func(dirty bool, attribute string, clean any) {
		if dirty {
			found = append(found, remnant{attribute, clean})
		}
	}
	note(p.disabled(), "admin_state_up", true)
	note(len(p.AddressPairs) > 0, "allowed_address_pairs", [0]string{})
	note(p.HasProfile() && !c.driver.Subports, "binding:profile", struct{}{})
	note(p.DeviceID != "", "device_id", "")
	if owner := c.properOwner(p.DeviceOwner, description); owner != p.DeviceOwner {
		note(true, "device_owner", owner)
	}
	note(p.DNSDomain != "", "dns_domain", "")
	note(p.DNSName != "", "dns_name", "")
	if len(p.DHCPOptions) > 0 {
		removals := make([]dhcpOption, len(p.DHCPOptions))
		for i, option := range p.DHCPOptions {
			removals[i] = dhcpOption{Name: option.Name, IPVersion: option.IPVersion}
		}
		note(true, "extra_dhcp_opts", removals)
	}
	note(p.QoSPolicyID != "", "qos_policy_id", nil)
	return found
}

// properOwner returns the device_owner that a port should have. One that we did
// not make keeps its own, unless that would exempt it from its security groups.
func (c *Client) properOwner(owner, description string) string {
	usual := c.driver.DeviceOwner
	if c.driver.Subports {
		usual = subportOwner
	}
	if owner == usual || owner == c.driver.DeviceOwner {
		return owner
	}
	if mark, marked := pool.ParseMark(description); isNetworkOwner(owner) || marked && mark.Record != pool.RecordAdopted {
		return usual
	}
	return owner
}
