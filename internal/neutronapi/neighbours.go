package neutronapi

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/portpool/portpool/pool"
)

// Neutron cannot find the ports that have an address among their allowed address
// pairs, so an inspection reads its ports' neighbours: all the ports of their
// networks. A network that outgrows one page is read in instalments, so that
// neither a pod's wait nor the load on Neutron grows with it.
const (
	neighbourPage = 500
	// A large network earns a page in each pageEvery, and saves up to maxPages.
	pageEvery = 5 * time.Second
	maxPages  = 4
)

var (
	neighbourFields = []string{"id", "network_id", "device_id", "device_owner", "allowed_address_pairs"}
	routerOwners    = []string{"network:router_interface", "network:router_interface_distributed", "network:ha_router_replicated_interface"}
)

// bookmark is where the reading of a large network goes on, and when it stopped.
type bookmark struct {
	marker string
	at     time.Time
}

// readNeighbours notes the address pairs on networks, and returns their routers. It
// reads all small networks together, and the next instalment of each large one.
func (c *Client) readNeighbours(ctx context.Context, networkIDs []string) (*routerSet, error) {
	routers := &routerSet{}
	var small []string
	for _, id := range networkIDs {
		mark, large := c.bookmarks.Peek(id, AnyAge)
		if !large {
			small = append(small, id)
			continue
		}
		routers.unread = append(routers.unread, id)
		if pages := min(int(time.Since(mark.at)/pageEvery), maxPages); pages > 0 {
			c.bookmarks.Put(id, bookmark{mark.marker, time.Now()}) // other inspections need not read the same
			if err := c.walk(ctx, []string{id}, mark.marker, pages*neighbourPage, routers); err != nil {
				return nil, err
			}
		}
	}
	for chunk := range slices.Chunk(small, maxIDs) {
		if err := c.walk(ctx, chunk, "", maxPages*neighbourPage, routers); err != nil {
			return nil, err
		}
	}
	return routers, nil
}

// walk reads networks from a marker on, and leaves each behind once it has shown its share of ports.
func (c *Client) walk(ctx context.Context, networkIDs []string, marker string, share int, routers *routerSet) error {
	networkIDs = slices.Clone(networkIDs)
	shown, whole := map[string]int{}, marker == ""
	for restarts := 0; len(networkIDs) > 0; {
		ports, next, err := c.readNeighbourPage(ctx, networkIDs, marker, routers)
		if marker != "" && errors.Is(err, pool.ErrNotFound) { // the marker's port was deleted
			if restarts++; restarts == maxListings {
				return Reclassify(err, nil)
			}
			marker, whole = "", true
			clear(shown)
			continue
		}
		if err != nil {
			return err
		}
		for i := range ports {
			shown[ports[i].NetworkID]++
		}
		marker = next
		networkIDs = slices.DeleteFunc(networkIDs, func(id string) bool {
			switch {
			case marker == "" && whole && shown[id] <= neighbourPage:
				c.bookmarks.Forget(id)
			case marker == "":
				c.bookmarks.Put(id, bookmark{"", time.Now()})
			case shown[id] >= share:
				c.bookmarks.Put(id, bookmark{marker, time.Now()})
				routers.unread = append(routers.unread, id)
			default:
				return false
			}
			return true
		})
	}
	return nil
}

// readNeighbourPage also returns the marker of the next page, if there is one.
func (c *Client) readNeighbourPage(ctx context.Context, networkIDs []string, marker string, routers *routerSet) (ports []Port, next string, err error) {
	query := url.Values{"network_id": networkIDs, "fields": neighbourFields, "limit": {strconv.Itoa(neighbourPage)}}
	if marker != "" {
		query.Set("marker", marker)
	}
	err = c.do(ctx, call{
		op: "list ports", method: http.MethodGet, path: []string{"ports"}, query: query,
		read: func(d *json.Decoder) error {
			link, err := readPage(d, "ports", &ports)
			if next = link.Get("marker"); err == nil && next != "" && (next == marker || len(ports) == 0) {
				return errLinkLeadsNowhere
			}
			return err
		},
	})
	if err != nil {
		return nil, "", err
	}
	for i := range ports {
		c.notePairs(&ports[i])
		routers.note(&ports[i])
	}
	return ports, next, nil
}

// routerSet is the routers that have an interface on some networks.
type routerSet struct {
	networks map[string][]string // by router
	// unread are the networks that may have more.
	unread []string
}

func (r *routerSet) note(p *Port) {
	if p.DeviceID == "" || !slices.Contains(routerOwners, p.DeviceOwner) {
		return
	}
	if r.networks == nil {
		r.networks = map[string][]string{}
	}
	r.networks[p.DeviceID] = append(r.networks[p.DeviceID], p.NetworkID)
}

func (r *routerSet) ids() []string { return slices.Sorted(maps.Keys(r.networks)) }

func (r *routerSet) serve(networkID string) bool {
	for _, networkIDs := range r.networks {
		if slices.Contains(networkIDs, networkID) {
			return true
		}
	}
	return false
}

func (c *Client) completeRouters(ctx context.Context, routers *routerSet) error {
	ports, err := c.listPorts(ctx, url.Values{"fields": neighbourFields, "device_owner": routerOwners}, "network_id", CanonicalIDs(routers.unread))
	for i := range ports {
		routers.note(&ports[i])
	}
	return err
}
