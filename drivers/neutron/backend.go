package neutron

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

// Backend makes ports that are bound to hosts. It is safe for concurrent use.
// Its methods block on Neutron, and return errors as [pool.Backend] describes.
type Backend struct {
	api      *neutronapi.Client
	unbound  bool
	hosts    neutronapi.Cache[map[string]neutronapi.Host] // one entry
	segments neutronapi.Cache[map[string]string]          // by network
}

var _ interface {
	pool.Backend
	pool.Binder
	pool.AddressCounter
	pool.Surveyor
	pool.Pager
	pool.Customizer
} = (*Backend)(nil)

// NewBackend returns the Backend that [New] uses, for package multi or a
// wrapper. It never changes the client, and does not use its retry functions.
// A nil client or a bad option is [pool.ErrInvalid].
func NewBackend(client *gophercloud.ServiceClient, opts ...Option) (*Backend, error) {
	o := options{deviceOwner: neutronapi.DefaultDeviceOwner}
	for _, opt := range opts {
		opt(&o)
	}
	api, err := neutronapi.New(client, neutronapi.Driver{Name: Name, DeviceOwner: o.deviceOwner, Unbound: o.unbound})
	if err != nil {
		return nil, err
	}
	return &Backend{api: api, unbound: o.unbound}, nil
}

// Resolve implements [pool.Backend]. On a routed network it fills in the
// subnets of the host's segment, if the credentials can see it.
func (b *Backend) Resolve(ctx context.Context, spec pool.Spec) (pool.Target, error) {
	if b.unbound && spec.Host != "" {
		return pool.Target{}, fmt.Errorf("%w spec: Host must be empty, since binding is %w with the option WithoutBinding", pool.ErrInvalid, pool.ErrUnsupported)
	}
	spec, network, err := b.api.Resolve(ctx, spec)
	if err != nil {
		return pool.Target{}, err
	}
	if b.unbound {
		return b.api.HostlessTarget(spec, network)
	}
	var reachable neutronapi.Subnets
	switch {
	case !network.Routed():
		reachable = network.Subnets
	case spec.Host != "" && len(spec.SubnetIDs) == 0:
		// If there are none, Neutron has the last word when the port is created.
		if reachable, err = b.reachable(ctx, network, spec.Host); err != nil {
			return pool.Target{}, err
		}
	}
	return b.api.Target(spec, network, reachable), nil
}

// Create implements [pool.Backend].
func (b *Backend) Create(ctx context.Context, order pool.Order) ([]pool.Observation, error) {
	made, err := b.api.Create(ctx, order)
	return made, b.explain(err)
}

// List implements [pool.Backend]. Adoption takes ports that have a host and are
// on no trunk. Credentials that cannot see bindings get [pool.ErrForbidden].
// With [WithoutBinding] they need not, and adoption takes ports that show no host.
func (b *Backend) List(ctx context.Context, query pool.Query) ([]pool.Observation, error) {
	ports, err := b.api.Select(ctx, query)
	if err != nil {
		return nil, err
	}
	return b.describe(ctx, query, ports)
}

// ListPage implements [pool.Pager]. It selects and fails as List does.
func (b *Backend) ListPage(ctx context.Context, query pool.PageQuery) (pool.Page, error) {
	ports, next, err := b.api.SelectPage(ctx, query)
	if err != nil {
		return pool.Page{}, err
	}
	seen, err := b.describe(ctx, neutronapi.QueryOf(query), ports)
	return pool.Page{Ports: seen, Next: next}, err
}

func (b *Backend) describe(ctx context.Context, query pool.Query, ports []neutronapi.Port) (_ []pool.Observation, err error) {
	if query.Adopt != nil {
		if ports, err = b.adoptable(ctx, ports, query.Adopt); err != nil {
			return nil, err
		}
	}
	if i := slices.IndexFunc(ports, bindingHidden); i >= 0 && !b.unbound {
		return nil, fmt.Errorf("%w: the neutron driver needs the admin or service role to read binding:host_id of port %s "+
			"(policy get_port:binding:host_id; %s)", pool.ErrForbidden, ports[i].ID, roleCaveat)
	}
	return b.api.InspectFor(ctx, query, ports)
}

const roleCaveat = "service does not suffice on Neutron 21, and needs member in the ports' project beside it"

func bindingHidden(p neutronapi.Port) bool { return p.VIFType == "" }

func (b *Backend) adoptable(ctx context.Context, ports []neutronapi.Port, adopt *pool.Adoption) ([]neutronapi.Port, error) {
	var ours map[string]bool
	if adopt.Hosts != nil {
		hosts, err := adopt.Hosts(ctx)
		if err != nil {
			return nil, fmt.Errorf("list the hosts to adopt from: %w", err)
		}
		ours = neutronapi.SetOf(hosts)
	}
	ports = slices.DeleteFunc(ports, func(p neutronapi.Port) bool {
		onOurHost := p.Host != "" && (ours == nil || ours[p.Host])
		if b.unbound {
			onOurHost = p.Host == ""
		}
		return p.LooksLikeSubport() || !onOurHost && !bindingHidden(p)
	})
	if len(ports) == 0 {
		return nil, nil
	}
	// Some Neutron backends give a subport its VM's host, and leave no other sign.
	trunks, err := b.api.Trunks(ctx)
	subports := map[string]bool{}
	for _, trunk := range trunks {
		for _, subport := range trunk.Subports {
			subports[subport.PortID] = true
		}
	}
	return slices.DeleteFunc(ports, func(p neutronapi.Port) bool { return subports[p.ID] }), err
}

// Customizes implements [pool.Customizer].
func (*Backend) Customizes() {}

// Active implements [pool.Backend].
func (b *Backend) Active(ctx context.Context, ports []pool.Handle) (map[string]bool, error) {
	return b.api.Active(ctx, ports)
}

// Update implements [pool.Backend].
func (b *Backend) Update(ctx context.Context, port pool.Handle, change pool.Change) error {
	return b.api.Update(ctx, port, change)
}

// Delete implements [pool.Backend]. A port that someone made the parent of a
// trunk is [pool.ErrConflict] until that trunk is deleted.
func (b *Backend) Delete(ctx context.Context, ports []pool.Handle) ([]string, error) {
	return b.api.Delete(ctx, ports)
}

// FreeAddresses implements [pool.AddressCounter].
func (b *Backend) FreeAddresses(ctx context.Context, networkID string) (map[string]int, error) {
	return b.api.FreeAddresses(ctx, networkID)
}

// explain names the right that a write of a binding lacked, and doubts the
// cached hosts when Neutron has contradicted them.
func (b *Backend) explain(err error) error {
	switch {
	case neutronapi.Blames(err, "binding:profile", "PolicyNotAuthorized"):
		return fmt.Errorf("the neutron driver needs the service role to set binding:profile, or admin on Neutron 21: %w", err)
	case errors.Is(err, pool.ErrForbidden) && !b.unbound:
		return fmt.Errorf("the neutron driver needs the admin or service role to set binding:host_id (%s); "+
			"a member can have ports without a host, with the option WithoutBinding: %w", roleCaveat, err)
	case errors.Is(err, pool.ErrBinding):
		b.hosts.Forget(allHosts)
	}
	return err
}
