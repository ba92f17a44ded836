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
	"strings"

	"github.com/portpool/portpool/pool"
)

const (
	// maxIDs keeps a URL near 4 KiB. Neutron refuses 8, and proxies may allow less.
	maxIDs = 100
	// MaxAddresses is as many IPv6 addresses as fit the same length.
	MaxAddresses = 50
	// maxListings bounds how often a listing starts over because its page marker was deleted.
	maxListings = 5
)

var errLinkLeadsNowhere = errors.New("its link to the next page leads nowhere new")

// list returns all that a query selects, or an error. The caller must check the
// filters again: Neutron's ignore case, and some deployments ignore unknown ones.
func list[T any](ctx context.Context, c *Client, collection string, query url.Values) ([]T, error) {
	if mayHideRows(collection, query) {
		return listPastHidden[T](ctx, c, collection, query)
	}
	items, _, err := listWhole[T](ctx, c, collection, query)
	return items, err
}

// listWhole follows the links, and reports whether the reply came in pages.
func listWhole[T any](ctx context.Context, c *Client, collection string, query url.Values) (_ []T, paged bool, _ error) {
	for attempt := 1; ; attempt++ {
		items, markerLost, err := listPages[T](ctx, c, collection, query, &paged)
		if !markerLost {
			return items, paged, err
		}
		if attempt == maxListings {
			return nil, paged, Reclassify(err, nil)
		}
	}
}

func listPages[T any](ctx context.Context, c *Client, collection string, query url.Values, paged *bool) (items []T, markerLost bool, err error) {
	query = maps.Clone(query)
	path, markers := strings.Split(collection, "/"), map[string]bool{}
	for {
		var next url.Values
		err := c.do(ctx, call{
			op: "list " + collection, method: http.MethodGet, path: path, query: query,
			read: func(d *json.Decoder) error {
				linked, err := readPage(d, strings.ReplaceAll(path[len(path)-1], "-", "_"), &items)
				if *paged = *paged || len(linked) > 0; err == nil {
					next, err = linked.next()
				}
				if err == nil && next != nil && (next.Get("marker") == "" || markers[next.Get("marker")]) {
					return errLinkLeadsNowhere
				}
				return err
			},
		})
		if err != nil {
			return nil, len(markers) > 0 && errors.Is(err, pool.ErrNotFound), err
		}
		if next == nil {
			return items, false, nil
		}
		// Only the position is taken from the link. Behind a proxy its host is
		// often wrong, and the token must go nowhere else.
		markers[next.Get("marker")] = true
		query.Set("marker", next.Get("marker"))
		if limit := next.Get("limit"); limit != "" {
			query.Set("limit", limit)
		}
	}
}

// readPage appends a page's items, and returns its links. It decodes item by item,
// since an unpaged reply can have a hundred megabytes.
func readPage[T any](d *json.Decoder, key string, items *[]T) (pageLinks, error) {
	if err := expect(d, '{'); err != nil {
		return nil, err
	}
	var links pageLinks
	found := false
	for d.More() {
		name, err := d.Token()
		if err != nil {
			return nil, err
		}
		switch name {
		case key:
			found, err = true, readArray(d, items)
		case key + "_links":
			err = d.Decode(&links)
		default:
			err = d.Decode(new(json.RawMessage))
		}
		if err != nil {
			return nil, err
		}
	}
	if err := expect(d, '}'); err != nil {
		return nil, err
	}
	if !found {
		return nil, errIncomplete
	}
	return links, nil
}

type pageLinks []struct{ Rel, Href string }

// next returns the query of the next page, if any.
func (links pageLinks) next() (url.Values, error) {
	for _, link := range links {
		if link.Rel == "next" {
			_, query, _ := strings.Cut(link.Href, "?")
			return url.ParseQuery(query)
		}
	}
	return nil, nil
}

func readArray[T any](d *json.Decoder, items *[]T) error {
	if err := expect(d, '['); err != nil {
		return err
	}
	for d.More() {
		var zero T
		*items = append(*items, zero)
		if err := d.Decode(&(*items)[len(*items)-1]); err != nil {
			return err
		}
	}
	return expect(d, ']')
}

func expect(d *json.Decoder, want json.Delim) error {
	token, err := d.Token()
	if err == nil && token != want {
		return fmt.Errorf("found %v in place of %v", token, want)
	}
	return err
}

// listAmong lists the items whose attribute is one of values, in one listing:
// past what fits a URL, it asks for all and picks.
func listAmong[T any](ctx context.Context, c *Client, collection string, fields []string, attribute string, values []string, of func(*T) string) ([]T, error) {
	if len(values) == 0 {
		return nil, nil
	}
	query := url.Values{"fields": fields}
	if len(values) <= maxIDs {
		query[attribute] = values
	}
	items, err := list[T](ctx, c, collection, query)
	wanted := SetOf(values)
	return keep(items, func(item *T) bool { return wanted[of(item)] }), err
}

// keep filters in place.
func keep[T any](items []T, wanted func(*T) bool) []T {
	kept := items[:0]
	for i := range items {
		if wanted(&items[i]) {
			kept = append(kept, items[i])
		}
	}
	return kept
}

// SetOf returns values as a set.
func SetOf(values []string) map[string]bool {
	set := make(map[string]bool, len(values))
	for _, v := range values {
		set[v] = true
	}
	return set
}

// CanonicalIDs returns UUIDs as Neutron shows them, sorted and without repeats.
func CanonicalIDs(ids []string) []string {
	var lower []string
	for _, id := range ids {
		lower = append(lower, strings.ToLower(id))
	}
	slices.Sort(lower)
	return slices.Compact(lower)
}
