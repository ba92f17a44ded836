package neutronapi

import (
	"context"
	"errors"

	"github.com/google/uuid"

	"github.com/portpool/portpool/pool"
)

// MayCreate returns the refusal that policy gives a create for target, if any,
// and makes no port: it names a security group that does not exist, which
// Neutron notices only after the request has passed policy.
func (c *Client) MayCreate(ctx context.Context, target pool.Target) error {
	port := newPort{
		Name: pool.IdleName, ProjectID: target.Spec.ProjectID, NetworkID: target.Spec.NetworkID, DeviceOwner: c.driver.DeviceOwner,
		Groups: []string{uuid.NewString()},
	}
	if c.driver.binds() {
		port.Host = new("")
	}
	made, err := c.post(ctx, port, 1)
	switch {
	case err == nil: // a cloud that ignores groups
		_, err = c.Delete(ctx, []pool.Handle{{Port: pool.Port{ID: made[0].ID}}})
	case Blames(err, "project", "HTTPBadRequest"): // how Neutron refuses another project's id
		err = Reclassify(err, pool.ErrForbidden)
	case isRefusal(err) && !errors.Is(err, pool.ErrForbidden):
		err = nil
	}
	return err
}

// MayChooseAddresses writes a port's own addresses back to it, which takes the same right as choosing them.
func (c *Client) MayChooseAddresses(ctx context.Context, portID string, addresses []FixedIP) error {
	_, err := c.put(ctx, "choose an address", portID, map[string][]FixedIP{"fixed_ips": addresses})
	return err
}

// MayResetQoS takes a port's QoS policy away, whether it has one or not.
func (c *Client) MayResetQoS(ctx context.Context, portID string) error {
	_, err := c.put(ctx, "reset the QoS policy", portID, map[string]*string{"qos_policy_id": nil})
	return err
}
