package neutronapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/portpool/portpool/pool"
)

// spareMarkers is the number of ports that a cursor names. Neutron can only go
// on after a port that still exists.
const spareMarkers = 8

// SelectPage is Select for one page. It returns the cursor of the next, if there is one.
func (c *Client) SelectPage(ctx context.Context, query pool.PageQuery) (ports []Port, next string, err error) {
	filters, matches, err := c.filtersFor(query.Query)
	if err != nil {
		return nil, "", err
	}
	if query.Name != "" {
		filters.Set("name", query.Name)
	}
	if query.MadeFor != nil {
		c.narrow(filters, query.MadeFor.Spec)
	} else if QueryOf(query).MarkID != "" {
		defer c.Prefetch(ctx)()
	}
	if query.Limit > 0 {
		filters.Set("limit", strconv.Itoa(query.Limit))
	}
	ports, next, err = c.readPortsAfter(ctx, filters, query.Cursor)
	ports = keep(ports, matches)
	c.projects.addAll(ports)
	return ports, next, err
}

// readPortsAfter reads the page that follows the last of a cursor's ports that still exists.
func (c *Client) readPortsAfter(ctx context.Context, filters url.Values, cursor string) (ports []Port, next string, err error) {
	filters = maps.Clone(filters)
	for marker := range strings.SplitSeq(cursor, ",") {
		if marker != "" {
			filters.Set("marker", marker)
		}
		if ports, next, err = c.readPorts(ctx, filters); !errors.Is(err, pool.ErrNotFound) {
			break
		}
	}
	if next != "" && strings.Split(next, ",")[0] == filters.Get("marker") {
		return nil, "", &pool.CallError{Op: "list ports", Err: errLinkLeadsNowhere}
	}
	return ports, next, err
}

// QueryOf returns the query by which to describe a page's ports. Only the first
// page of a whole listing renews the networks and hosts; see [MaxAge].
func QueryOf(page pool.PageQuery) pool.Query {
	if page.Cursor != "" || page.MadeFor != nil || page.Name != "" {
		page.MarkID = ""
	}
	return page.Query
}

// narrow selects the ports that look as a create for spec leaves them.
func (c *Client) narrow(filters url.Values, spec pool.Spec) {
	filters.Set("network_id", spec.NetworkID)
	if c.driver.binds() && spec.Host != "" {
		filters.Set("binding:host_id", spec.Host)
	} else {
		filters.Set("status", "DOWN")
	}
}

func (c *Client) readPorts(ctx context.Context, filters url.Values) (ports []Port, cursor string, err error) {
	var link url.Values
	var header http.Header
	err = c.do(ctx, call{
		op: "list ports", method: http.MethodGet, path: []string{"ports"}, query: filters, header: &header,
		read: func(d *json.Decoder) error {
			links, err := readPage(d, "ports", &ports)
			if err == nil {
				link, err = links.next()
			}
			switch {
			case err != nil:
			case slices.ContainsFunc(ports, func(p Port) bool { return p.ID == "" }):
				err = errors.New("a port has no id")
			case link != nil && !pathWord.MatchString(link.Get("marker")):
				err = errors.New("its link to the next page has no marker")
			}
			return err
		},
	})
	if err != nil {
		return nil, "", err
	}
	if now, err := http.ParseTime(header.Get("Date")); err == nil {
		for i := range ports {
			ports[i].age = ports[i].ageAt(now)
		}
	}
	if link == nil {
		return ports, "", nil
	}
	markers := []string{link.Get("marker")}
	for _, p := range slices.Backward(ports) {
		if len(markers) < spareMarkers && p.ID != markers[0] {
			markers = append(markers, p.ID)
		}
	}
	return ports, strings.Join(markers, ","), nil
}

// ageAt allows for both times being cut off at the second.
func (p *Port) ageAt(now time.Time) time.Duration {
	written, err := time.Parse(time.RFC3339, p.UpdatedAt)
	if err != nil {
		return 0
	}
	return max(0, now.Sub(written)-time.Second)
}

// filtersFor turns a query by mark or by adoption into Neutron's filters, and
// into a check of what comes back: its filters ignore case, and some deployments
// ignore unknown ones.
func (c *Client) filtersFor(query pool.Query) (url.Values, func(*Port) bool, error) {
	if len(query.Ports) > 0 || (query.MarkID == "") == (query.Adopt == nil) {
		return nil, nil, fmt.Errorf("%w query: exactly one of its fields must be set", pool.ErrInvalid)
	}
	filters := url.Values{"fields": portFields}
	if query.Adopt == nil {
		marks := query.Marks(c.driver.Name)
		filters["description"] = marks
		return filters, func(p *Port) bool { return slices.Contains(marks, p.Description) }, nil
	}
	adopt := query.Adopt
	networks, owners := CanonicalIDs(adopt.NetworkIDs), adopt.DeviceOwners
	if len(networks) == 0 {
		return nil, nil, fmt.Errorf("%w adoption: it names no network", pool.ErrInvalid)
	}
	if len(owners) == 0 {
		owners = []string{DefaultDeviceOwner, subportOwner}
	}
	for _, owner := range owners {
		c.adoptedOwners.Store(owner, true)
	}
	if filters["device_owner"] = owners; len(networks) <= maxIDs {
		filters["network_id"] = networks
	}
	if len(adopt.Tags) > 0 {
		filters.Set("tags", strings.Join(adopt.Tags, ","))
	}
	onNetwork := SetOf(networks)
	return filters, func(p *Port) bool {
		return onNetwork[p.NetworkID] && slices.Contains(owners, p.DeviceOwner) &&
			!slices.ContainsFunc(adopt.Tags, func(tag string) bool { return !slices.Contains(p.Tags, tag) })
	}, nil
}
