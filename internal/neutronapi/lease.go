package neutronapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/google/uuid"

	"github.com/portpool/portpool/pool"
)

// leaseAttribute is a port's attribute that [pool.Attributes] sets.
type leaseAttribute struct {
	extension, name string // no extension: every Neutron has it
	value           any
	isSet           bool
}

func leaseAttributes(lease *pool.Attributes) []leaseAttribute {
	pairs := []AddressPair{}
	for _, pair := range lease.AddressPairs {
		entry := AddressPair{IP: pair.Prefix.String(), MAC: pair.MAC.String()}
		if pair.Prefix.IsSingleIP() {
			entry.IP = pair.Prefix.Addr().String() // OVN takes only this form for a VIP
		}
		pairs = append(pairs, entry)
	}
	var policy *string
	if lease.QoSPolicyID != "" {
		policy = &lease.QoSPolicyID
	}
	return []leaseAttribute{
		{"", "device_id", lease.DeviceID, lease.DeviceID != ""},
		{"allowed-address-pairs", "allowed_address_pairs", pairs, len(pairs) > 0},
		{"dns-integration", "dns_name", lease.DNSName, lease.DNSName != ""},
		{"qos", "qos_policy_id", policy, policy != nil},
	}
}

// changedAttributes sorts what a change does to a lease's attributes into those that it sets, and those that it clears.
func changedAttributes(change pool.Change, extensions Extensions) (wanted, resets map[string]any, _ error) {
	wanted, resets = map[string]any{}, map[string]any{}
	for i, a := range leaseAttributes(change.Attributes) {
		// Neutron refuses an attribute whose extension is off, even an empty one.
		switch offered := a.extension == "" || extensions.MayHave(a.extension); {
		case change.Previous != nil && reflect.DeepEqual(a, leaseAttributes(change.Previous)[i]):
		case a.isSet && !offered:
			return nil, nil, fmt.Errorf("%w: the cloud lacks the extension %s, which %s needs", pool.ErrUnsupported, a.extension, a.name)
		case a.isSet:
			wanted[a.name] = a.value
		case offered:
			resets[a.name] = a.value
		}
	}
	return wanted, resets, nil
}

var errDropsDNSNames = fmt.Errorf("%w: the cloud lists the extension dns-integration, but does not store a port's dns_name", pool.ErrUnsupported)

// customize is Update for a change that has Attributes.
func (c *Client) customize(ctx context.Context, handle pool.Handle, change pool.Change) (Port, error) {
	extensions, err := c.Extensions(ctx)
	if err != nil {
		return Port{}, err
	}
	wanted, resets, err := changedAttributes(change, extensions)
	if err != nil {
		return Port{}, err
	}
	if _, drops := c.dropsDNSNames.Peek("", cacheLifetime); drops && change.Attributes.DNSName != "" {
		return Port{}, errDropsDNSNames
	}
	var was Port
	if wanted["device_id"] != nil || resets["device_id"] != nil || resets["dns_name"] != nil || change.Tags != nil {
		// A read may not show a new port yet. If it is really gone, the write finds that out.
		if was, err = c.Port(ctx, handle.Port.ID); err != nil && !errors.Is(err, pool.ErrPortGone) {
			return Port{}, err
		}
		if err := c.spareDevice(&was, wanted, resets); err != nil {
			return Port{}, err
		}
	}
	if change.Previous == nil && was.DeviceID == "" {
		delete(resets, "device_id") // should it land late, a server may have the port by then
	}
	port, err := c.updateWithResets(ctx, handle, change, wanted, resets)
	if IsFinal(err) && !errors.Is(err, pool.ErrPortGone) && change.Tags != nil && was.ID != "" {
		// They took a request of their own, which the refusal has not rolled back.
		if undo := c.putTags(ctx, was.ID, was.Tags); undo != nil && !IsFinal(undo) {
			return Port{}, Unfinished(undo)
		}
	}
	if err == nil && wanted["dns_name"] != nil && port.DNSName == "" {
		c.dropsDNSNames.Put("", struct{}{})
		return Port{}, fmt.Errorf("%w; the other attributes were written", errDropsDNSNames)
	}
	return port, err
}

// spareDevice keeps a write from erasing what Nova has put on a port, and from passing for Nova's.
func (c *Client) spareDevice(p *Port, wanted, resets map[string]any) error {
	id, set := wanted["device_id"].(string)
	taken := c.CheckNotTaken(p)
	switch {
	case taken != nil && set && id != p.DeviceID:
		return taken
	case taken != nil:
		delete(resets, "device_id")
		delete(resets, "dns_name")
	case mayBeNovas(cmp.Or(p.DeviceOwner, c.driver.DeviceOwner)) && uuid.Validate(id) == nil:
		wanted["device_owner"] = DefaultDeviceOwner
	}
	return nil
}

// updateWithResets sends the resets whatever a read has shown, since that may lag. An
// empty value takes the same right and extension as any other, so after a refusal it
// sends only those that the port needs.
func (c *Client) updateWithResets(ctx context.Context, handle pool.Handle, change pool.Change, wanted, resets map[string]any) (Port, error) {
	all := maps.Clone(wanted)
	maps.Copy(all, resets)
	port, err := c.update(ctx, handle, change, all)
	blamed := func(name string) bool { return Blames(err, name, "PolicyNotAuthorized", "HTTPBadRequest") }
	if !slices.ContainsFunc(slices.Collect(maps.Keys(resets)), blamed) {
		return port, err
	}
	if port, err = c.Port(ctx, handle.Port.ID); err != nil {
		return port, err
	}
	for _, r := range c.residue(&port, port.Description) {
		if value, ok := resets[r.attribute]; ok {
			wanted[r.attribute] = value
		}
	}
	change.Tags = nil // they were written first
	return c.update(ctx, handle, change, wanted)
}
