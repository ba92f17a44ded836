package inventory

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
)

// maxValues is the most addresses or ids in one request, whose URL must stay under 8 KiB.
const maxValues = 50

// List returns all of a collection, such as "security-groups", that a query selects, or an error.
//
// It is the controller's only way to list. gophercloud's pager follows a page's link to
// whatever host it names, which behind a proxy is one that we cannot reach, or trust with a token.
func List[T any](ctx context.Context, client *gophercloud.ServiceClient, collection string, query url.Values) ([]T, error) {
	query, key := maps.Clone(query), strings.ReplaceAll(collection, "-", "_")
	var all []T
	for seen := map[string]bool{}; ; {
		var reply map[string]json.RawMessage
		var page []T
		_, err := client.Get(ctx, client.ServiceURL(collection)+"?"+query.Encode(), &reply, nil)
		if err == nil {
			err = json.Unmarshal(reply[key], &page)
		}
		var next url.Values
		if links := reply[key+"_links"]; err == nil && links != nil {
			next, err = nextPage(links)
		}
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", collection, err)
		}
		if all = append(all, page...); next == nil {
			return all, nil
		}
		marker := next.Get("marker")
		if marker == "" || seen[marker] {
			return nil, fmt.Errorf("list %s: the link to the next page leads nowhere new", collection)
		}
		seen[marker], query["marker"], query["limit"] = true, next["marker"], next["limit"]
	}
}

func nextPage(text []byte) (url.Values, error) {
	var links []struct{ Rel, Href string }
	err := json.Unmarshal(text, &links)
	for _, link := range links {
		if link.Rel == "next" {
			_, query, _ := strings.Cut(link.Href, "?")
			return url.ParseQuery(query)
		}
	}
	return nil, err
}

// ListBy is List for the items whose field has one of any number of values. None may be empty.
func ListBy[T any](ctx context.Context, client *gophercloud.ServiceClient, collection, field string, values []string, fields ...string) ([]T, error) {
	var all []T
	for chunk := range slices.Chunk(values, maxValues) {
		part, err := List[T](ctx, client, collection, url.Values{field: chunk, "limit": {"500"}, "fields": fields})
		if err != nil {
			return nil, err
		}
		all = append(all, part...)
	}
	return all, nil
}
