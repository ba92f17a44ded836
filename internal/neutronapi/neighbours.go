package neutronapi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"

	"github.com/portpool/portpool/pool"
)

// neighbourPage keeps each request short enough for a gateway.
const neighbourPage = 1000

var (
	neighbourFields = []string{"id", "network_id", "device_id", "device_owner", "allowed_address_pairs"}
	routerOwners    = []string{"network:router_interface", "network:router_interface_distributed", "network:ha_router_replicated_interface"}
)

// readNeighbours notes the address pairs on networks, and returns their routers. Neutron cannot
// search for a pair, or for recent changes, so it reads every port. The Manager paces that.
func (c *Client) readNeighbours(ctx context.Context, networkIDs []string) (routerSet, error) {
	routers := routerSet{}
	for chunk := range slices.Chunk(networkIDs, maxIDs) {
		query := url.Values{"network_id": chunk, "fields": neighbourFields, "limit": {strconv.Itoa(neighbourPage)}}
		for cursor, restarts := "", 0; ; {
			ports, next, err := c.readPortsAfter(ctx, query, cursor)
			if cursor != "" && errors.Is(err, pool.ErrNotFound) && restarts < maxListings {
				cursor, restarts = "", restarts+1 // all ports that the cursor names were deleted
				continue
			}
			switch {
			case errors.Is(err, pool.ErrNotFound):
				return nil, Reclassify(err, nil)
			case cursor != "" && errors.Is(err, context.DeadlineExceeded):
				return nil, fmt.Errorf("%w: the networks have more ports than could be read in time: %w", pool.ErrNotReady, err)
			case err != nil:
				return nil, err
			}
			for i := range ports {
				c.notePairs(&ports[i])
				routers.note(&ports[i])
			}
			if cursor = next; cursor == "" {
				break
			}
		}
	}
	return routers, nil
}

// routerSet is the routers that have an interface on some networks.
type routerSet map[string][]string // their networks, by router

func (r routerSet) note(p *Port) {
	if p.DeviceID != "" && slices.Contains(routerOwners, p.DeviceOwner) {
		r[p.DeviceID] = append(r[p.DeviceID], p.NetworkID)
	}
}

func (r routerSet) ids() []string { return slices.Sorted(maps.Keys(r)) }

func (r routerSet) serve(networkID string) bool {
	for _, networkIDs := range r {
		if slices.Contains(networkIDs, networkID) {
			return true
		}
	}
	return false
}
