package multi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/pool"
)

// Backend passes each call to one of several backends. It is safe for concurrent
// use, blocks as they do, and returns their errors. What the chosen backend
// cannot do is [pool.ErrUnsupported].
type Backend struct {
	routes Routes
	names  []string // the default first, then sorted
	can    map[string]pool.Abilities
}

var _ interface {
	pool.Backend
	pool.Dispatcher
	pool.Attacher
	pool.Binder
	pool.AddressCounter
	pool.Surveyor
	pool.Pager
	pool.Customizer
} = (*Backend)(nil)

// NewBackend returns the Backend that [New] uses. Bad routes are [pool.ErrInvalid].
func NewBackend(routes Routes) (*Backend, error) {
	routes.Backends, routes.NoPool = maps.Clone(routes.Backends), slices.Clone(routes.NoPool)
	names := slices.Sorted(maps.Keys(routes.Backends))
	if len(names) == 0 {
		return nil, fmt.Errorf("%w routes: Backends is empty", pool.ErrInvalid)
	}
	for _, name := range names {
		if _, ok := pool.ParseMark(pool.Mark{ID: "id", Driver: name, Record: pool.RecordNames}.String()); !ok {
			return nil, fmt.Errorf(`%w routes: the driver name %q must be lower-case letters, digits and ".-_"`, pool.ErrInvalid, name)
		}
		if routes.Backends[name] == nil {
			return nil, fmt.Errorf("%w routes: the backend %q is nil", pool.ErrInvalid, name)
		}
	}
	if len(names) == 1 {
		routes.Default = cmp.Or(routes.Default, names[0])
	}
	if routes.Backends[routes.Default] == nil {
		return nil, fmt.Errorf("%w routes: Default is %q, not one of %q", pool.ErrInvalid, routes.Default, names)
	}
	for _, name := range routes.NoPool {
		if routes.Backends[name] == nil {
			return nil, fmt.Errorf("%w routes: NoPool has %q, not one of %q", pool.ErrInvalid, name, names)
		}
	}
	can := map[string]pool.Abilities{}
	for name, backend := range routes.Backends {
		can[name] = pool.AbilitiesOf(backend)
	}
	others := slices.DeleteFunc(names, func(name string) bool { return name == routes.Default })
	return &Backend{routes: routes, names: append([]string{routes.Default}, others...), can: can}, nil
}

// DriverFor implements [pool.Dispatcher]. It returns the callback's error, and
// [pool.ErrInvalid] if that names no backend.
func (b *Backend) DriverFor(ctx context.Context, host string) (string, error) {
	if host == "" {
		for _, name := range b.names {
			if b.can[name].Binder != nil && name != nested.Name { // that one moves ports, but makes none without a host
				return name, nil
			}
		}
	}
	if host == "" || b.routes.DriverFor == nil {
		return b.routes.Default, nil
	}
	name, err := b.routes.DriverFor(ctx, host)
	if err != nil {
		return "", fmt.Errorf("choose the driver for host %q: %w", host, err)
	}
	if name = cmp.Or(name, b.routes.Default); b.routes.Backends[name] == nil {
		return "", fmt.Errorf("%w driver %q for host %q: it is not one of %q", pool.ErrInvalid, name, host, b.names)
	}
	return name, nil
}

// Drivers names the backends, so that the Manager recovers and compares each by itself.
func (b *Backend) Drivers() []string { return slices.Clone(b.names) }

// Pooled implements [pool.Dispatcher].
func (b *Backend) Pooled(driver string) bool { return !slices.Contains(b.routes.NoPool, driver) }

// Resolve implements [pool.Backend], with the backend that Route names.
func (b *Backend) Resolve(ctx context.Context, spec pool.Spec) (pool.Target, error) {
	name, err := b.DriverFor(ctx, spec.Host)
	if err != nil {
		return pool.Target{}, err
	}
	target, err := b.routes.Backends[name].Resolve(ctx, spec)
	if err == nil && target.Driver != name {
		return pool.Target{}, fmt.Errorf("%w routes: the backend under %q calls itself %q", pool.ErrInvalid, name, target.Driver)
	}
	return target, err
}

// Create implements [pool.Backend], with the backend that resolved the target.
func (b *Backend) Create(ctx context.Context, order pool.Order) ([]pool.Observation, error) {
	backend := b.routes.Backends[order.Target.Driver]
	if backend == nil {
		return nil, cannot(order.Target.Driver, "create ports")
	}
	if (len(order.Addresses) > 0 || len(order.MAC) > 0) && b.can[order.Target.Driver].Customizer == nil {
		return nil, cannot(order.Target.Driver, "choose addresses")
	}
	return backend.Create(ctx, order)
}

// Attach implements [pool.Attacher], with the backend that resolved the target.
func (b *Backend) Attach(ctx context.Context, target pool.Target, ports []pool.Observation) ([]pool.Observation, error) {
	attacher := b.can[target.Driver].Attacher
	if attacher == nil {
		return nil, cannot(target.Driver, "attach ports")
	}
	return attacher.Attach(ctx, target, ports)
}

// Update implements [pool.Backend], with the backend that made the port.
func (b *Backend) Update(ctx context.Context, port pool.Handle, change pool.Change) error {
	port, err := b.identify(ctx, port)
	if err != nil {
		return err
	}
	if change.Attributes != nil && b.can[port.Driver].Customizer == nil {
		return cannot(port.Driver, "write attributes")
	}
	return b.routes.Backends[port.Driver].Update(ctx, port, change)
}

// Bind implements [pool.Binder], with the backend that made the port.
func (b *Backend) Bind(ctx context.Context, port pool.Handle, move pool.Move) (pool.Observation, error) {
	port, err := b.identify(ctx, port)
	if err != nil {
		return pool.Observation{}, err
	}
	binder := b.can[port.Driver].Binder
	if binder == nil {
		return pool.Observation{}, cannot(port.Driver, "place ports")
	}
	return binder.Bind(ctx, port, move)
}

// Customizes implements [pool.Customizer].
func (*Backend) Customizes() {}

// Active implements [pool.Backend], with one call for each backend that has ports.
func (b *Backend) Active(ctx context.Context, ports []pool.Handle) (map[string]bool, error) {
	byDriver, _, err := b.sort(ctx, ports)
	if err != nil {
		return nil, err
	}
	active := make(map[string]bool, len(ports))
	for name, handles := range b.inOrder(byDriver) {
		part, err := b.routes.Backends[name].Active(ctx, handles)
		if err != nil {
			return nil, err
		}
		maps.Copy(active, part)
	}
	return active, nil
}

// Delete implements [pool.Backend], with the backends that made the ports.
func (b *Backend) Delete(ctx context.Context, ports []pool.Handle) ([]string, error) {
	byDriver, gone, err := b.sort(ctx, ports)
	for name, handles := range b.inOrder(byDriver) {
		part, partErr := b.routes.Backends[name].Delete(ctx, handles)
		gone, err = append(gone, part...), cmp.Or(err, partErr)
	}
	return gone, err
}

// FreeAddresses implements [pool.AddressCounter], with the first backend that can count the network.
func (b *Backend) FreeAddresses(ctx context.Context, networkID string) (map[string]int, error) {
	var firstErr error
	for _, name := range b.names {
		if counter := b.can[name].AddressCounter; counter != nil {
			free, err := counter.FreeAddresses(ctx, networkID)
			if err == nil && len(free) > 0 {
				return free, nil
			}
			firstErr = cmp.Or(firstErr, err)
		}
	}
	return nil, firstErr
}

// Survey implements [pool.Surveyor], with one call for each backend that has
// hosts. Nothing is known of a host that cannot be routed, or whose backend is no Surveyor.
func (b *Backend) Survey(ctx context.Context, spec pool.Spec, hosts []string) ([]pool.Site, error) {
	positions := map[string][]int{}
	for i, host := range hosts {
		if name, err := b.DriverFor(ctx, host); err == nil {
			positions[name] = append(positions[name], i)
		}
	}
	sites := make([]pool.Site, len(hosts))
	for _, name := range b.names {
		surveyor := b.can[name].Surveyor
		if surveyor == nil || len(positions[name]) == 0 {
			continue
		}
		var own []string
		for _, i := range positions[name] {
			own = append(own, hosts[i])
		}
		part, err := surveyor.Survey(ctx, spec, own)
		if err != nil {
			return nil, err
		}
		if len(part) != len(own) {
			return nil, fmt.Errorf("%w survey: the %s driver gave %d sites for %d hosts", pool.ErrInvalid, name, len(part), len(own))
		}
		for j, i := range positions[name] {
			sites[i] = part[j]
		}
	}
	return sites, nil
}

func cannot(driver, action string) error {
	return fmt.Errorf("%w: the %q driver cannot %s", pool.ErrUnsupported, driver, action)
}
