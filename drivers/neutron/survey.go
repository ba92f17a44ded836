package neutron

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/portpool/portpool/internal/neutronapi"
	"github.com/portpool/portpool/pool"
)

const allHosts = "" // the key of Backend.hosts

// Survey implements [pool.Surveyor]. Whether a host reaches the network is read
// from Neutron's agents and segments, and is unknown without the admin role.
func (b *Backend) Survey(ctx context.Context, spec pool.Spec, hosts []string) ([]pool.Site, error) {
	spec, network, err := b.api.Locate(ctx, spec)
	if err != nil {
		return nil, err
	}
	layout, err := b.topology(ctx, network, neutronapi.Fresh)
	if err != nil {
		return nil, err
	}
	room, err := b.api.Room(ctx, network)
	if err != nil {
		return nil, err
	}
	sites := make([]pool.Site, len(hosts))
	for i, name := range hosts {
		reaches, reachable := layout.reach(name)
		if host, known := layout.hosts[name]; known && !host.Alive {
			reaches = pool.VerdictNo
		}
		sites[i].Reaches = reaches
		if reaches != pool.VerdictNo && len(reachable) > 0 {
			usable := b.api.Usable(spec, reachable)
			sites[i].SubnetIDs, sites[i].HasAddress = usable.IDs(), room.HasAddress(spec, usable)
		}
	}
	return sites, nil
}

// topology is how hosts connect to one network, as far as the credentials can see.
type topology struct {
	network  *neutronapi.Network
	hosts    map[string]neutronapi.Host
	physnets map[string]string // by segment, for a routed network
}

// topology takes hosts no older than maxAge. Segments do not change their
// physical network, so they are read again only when a subnet has a new one.
func (b *Backend) topology(ctx context.Context, network *neutronapi.Network, maxAge time.Duration) (topology, error) {
	t := topology{network: network}
	var both errgroup.Group
	both.Go(func() (err error) {
		t.hosts, err = b.hosts.Get(ctx, allHosts, maxAge, b.api.Hosts)
		return err
	})
	if segmentsVisible(network) {
		both.Go(func() (err error) {
			if t.physnets, _ = b.segments.Peek(network.ID, neutronapi.AnyAge); !t.knowsSegments() {
				t.physnets, err = b.segments.Get(ctx, network.ID, neutronapi.Fresh, func(ctx context.Context) (map[string]string, error) {
					return b.api.Segments(ctx, network.ID)
				})
			}
			return err
		})
	}
	err := both.Wait()
	return t, err
}

// reachable returns the subnets of a routed network that a host is known to reach.
func (b *Backend) reachable(ctx context.Context, network *neutronapi.Network, host string) (neutronapi.Subnets, error) {
	if !segmentsVisible(network) {
		return nil, nil
	}
	maxAge := neutronapi.Recent
	if hosts, ok := b.hosts.Peek(allHosts, maxAge); ok && len(hosts[host].PhysicalNetworks) == 0 {
		maxAge = neutronapi.Fresh // it may have just joined
	}
	t, err := b.topology(ctx, network, maxAge)
	if err != nil {
		return nil, err
	}
	_, subnets := t.reach(host)
	return subnets, nil
}

func segmentsVisible(network *neutronapi.Network) bool {
	return slices.ContainsFunc(network.Subnets, func(s *neutronapi.Subnet) bool { return s.SegmentID != "" })
}

func (t *topology) knowsSegments() bool {
	return !slices.ContainsFunc(t.network.Subnets, func(s *neutronapi.Subnet) bool {
		_, known := t.physnets[s.SegmentID]
		return !known
	})
}

// reach says whether a host is wired to the network, and which subnets a port
// on it could have. Those of a routed network are known only with a Yes.
func (t *topology) reach(name string) (pool.Verdict, neutronapi.Subnets) {
	network := t.network
	host, known := t.hosts[name]
	wired := func(physnet string) bool { return physnet == "" || slices.Contains(host.PhysicalNetworks, physnet) }
	switch {
	case len(t.hosts) > 0 && !known:
		return pool.VerdictNo, nil
	case !network.Routed() && (!known || network.Type == ""):
		return pool.VerdictUnknown, network.Subnets
	case !network.Routed() && wired(network.PhysicalNetwork):
		return pool.VerdictYes, network.Subnets
	case !network.Routed():
		return pool.VerdictNo, nil
	case !known || !t.knowsSegments():
		return pool.VerdictUnknown, nil
	}
	subnets := network.Subnets.Where(func(s *neutronapi.Subnet) bool { return wired(t.physnets[s.SegmentID]) })
	if len(subnets) == 0 {
		return pool.VerdictNo, nil
	}
	return pool.VerdictYes, subnets
}
