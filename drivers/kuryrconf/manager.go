package kuryrconf

import (
	"cmp"
	"context"
	"maps"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/drivers/macvlan"
	"github.com/portpool/portpool/drivers/multi"
	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/pool"
)

// NewManager returns a Manager with c.Pool and the drivers of [Config.Backend].
// It makes no request and starts nothing. A bad setting is [pool.ErrInvalid].
func (c *Config) NewManager(client *gophercloud.ServiceClient, podVIF func(ctx context.Context, host string) (string, error)) (*pool.Manager, error) {
	backend, err := c.Backend(client, podVIF)
	if err != nil {
		return nil, err
	}
	return pool.New(backend, c.Pool)
}

// Backend returns the drivers in c.Pooled as one Backend. It makes no request,
// and later changes to c do not affect it. A bad setting is [pool.ErrInvalid].
//
// podVIF returns the pod_vif label of the node with a given [pool.Spec.Host], or
// "" if it has none. It is called concurrently and for every request, so it must
// answer from memory. Nil gives all hosts c.DefaultVIF.
func (c *Config) Backend(client *gophercloud.ServiceClient, podVIF func(ctx context.Context, host string) (string, error)) (pool.Backend, error) {
	fallback, err := c.VIFFor("")
	if err != nil {
		return nil, err
	}
	routes := multi.Routes{Backends: map[string]pool.Backend{}, Default: fallback.driver()}
	for vif, pooled := range c.Pooled {
		if routes.Backends[vif.driver()], err = c.backendFor(vif, client); err != nil {
			return nil, err
		}
		if !pooled {
			routes.NoPool = append(routes.NoPool, vif.driver())
		}
	}
	if podVIF != nil {
		frozen := &Config{DefaultVIF: c.DefaultVIF, Pooled: maps.Clone(c.Pooled)}
		routes.DriverFor = func(ctx context.Context, host string) (string, error) {
			label, err := podVIF(ctx, host)
			if err != nil {
				return "", err
			}
			vif, err := frozen.VIFFor(label)
			return vif.driver(), err
		}
	}
	backend, err := multi.NewBackend(routes)
	if err != nil {
		return nil, err
	}
	return backend, nil
}

func (c *Config) backendFor(vif VIF, client *gophercloud.ServiceClient) (pool.Backend, error) {
	switch {
	case vif == NeutronVIF:
		return neutron.NewBackend(client)
	case vif == NestedMacvlan:
		return macvlan.NewBackend(client)
	case vif != NestedVLAN:
		return nil, invalid("Pooled has the unknown VIF driver %q", vif)
	case len(c.NodeSubnetIDs) > 0:
		return nested.NewBackend(client, nested.WithNodeSubnets(c.NodeSubnetIDs...))
	default:
		return nested.NewBackend(client)
	}
}

func (v VIF) driver() string {
	return cmp.Or(map[VIF]string{NestedVLAN: nested.Name, NestedMacvlan: macvlan.Name}[v], neutron.Name)
}

// VIFFor returns the driver for a node's pod_vif label, and c.DefaultVIF for an
// empty one. A driver that is not in c.Pooled is [pool.ErrInvalid].
func (c *Config) VIFFor(label string) (VIF, error) {
	if label = strings.TrimSpace(label); label == "" {
		label = string(c.DefaultVIF)
	}
	vif, err := parseVIF(label)
	if err != nil {
		return "", invalid("%v", err)
	}
	if _, ok := c.Pooled[vif]; !ok {
		return "", invalid("the VIF driver %s is not set up; add it to [vif_pool] vif_pool_mapping", vif)
	}
	return vif, nil
}
