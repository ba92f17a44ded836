package kuryrconf

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"

	"github.com/portpool/portpool/pool"
)

// Adoption describes the ports that Kuryr would load at its start: those on the
// network of c.Spec that have all of c.Pool.Tags. Assign it to c.Pool.Adopt.
//
// It blocks for one request, unless c.Spec names its network, and may be repeated.
// A Spec with no subnet is [pool.ErrInvalid], and a missing subnet [pool.ErrNotFound].
func (c *Config) Adoption(ctx context.Context, client *gophercloud.ServiceClient) (*pool.Adoption, error) {
	networkID := c.Spec.NetworkID
	if networkID == "" {
		var err error
		if networkID, err = c.podNetwork(ctx, client); err != nil {
			return nil, fmt.Errorf("[neutron_defaults] pod_subnet: %w", err)
		}
	}
	return &pool.Adoption{NetworkIDs: []string{networkID}, Tags: slices.Clone(c.Pool.Tags)}, nil
}

func (c *Config) podNetwork(ctx context.Context, client *gophercloud.ServiceClient) (string, error) {
	if len(c.Spec.SubnetIDs) == 0 {
		return "", invalid("it is not set, so there is no network to adopt ports from")
	}
	id := c.Spec.SubnetIDs[0]
	if uuid.Validate(id) != nil {
		return "", invalid("%q is not a subnet's id", id)
	}
	if client == nil {
		return "", invalid("there is no client to look it up with")
	}
	subnet, err := subnets.Get(ctx, client, id).Extract()
	if gophercloud.ResponseCodeIs(err, http.StatusNotFound) || err == nil && subnet == nil {
		return "", fmt.Errorf("subnet %s: %w", id, pool.ErrNotFound)
	}
	if err != nil {
		return "", err
	}
	return subnet.NetworkID, nil
}
