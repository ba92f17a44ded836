package neutronapi

import (
	"context"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"sync"
)

// For the service role, Neutron's database finds every project's rows. Policy then
// drops most of them from a page that is already cut. The short page gets no link
// to the next, and looks like the last. A filter by project leaves nothing to drop.

// mayHideRows is false for what that role may read in all projects or in none.
func mayHideRows(collection string, query url.Values) bool {
	oneProject := len(query["project_id"])+len(query["tenant_id"]) == 1
	return !oneProject && !slices.Contains([]string{"ports", "networks", "extensions", "agents", "segments"}, collection)
}

// listPastHidden adds the rows of our ports' projects to a listing that came in pages.
// They alone would not do, since rows that are shared, and all that an admin sees, count too.
func listPastHidden[T any](ctx context.Context, c *Client, collection string, query url.Values) ([]T, error) {
	rows, paged, err := listWhole[identified[T]](ctx, c, collection, query)
	if projects := c.projects.all(); err == nil && paged && len(projects) > 0 {
		query = maps.Clone(query)
		query["project_id"] = projects
		var own []identified[T]
		if own, _, err = listWhole[identified[T]](ctx, c, collection, query); Refused(err, "HTTPBadRequest") {
			err = nil // not every collection has the filter
		}
		rows = append(own, rows...)
	}
	if err != nil {
		return nil, err
	}
	var items []T
	seen := map[string]bool{}
	for _, row := range rows {
		if !seen[row.id] || row.id == "" {
			seen[row.id], items = true, append(items, row.item)
		}
	}
	return items, nil
}

// identified is an item of a listing, with its id.
type identified[T any] struct {
	id   string
	item T
}

func (r *identified[T]) UnmarshalJSON(data []byte) error {
	var row struct{ ID string }
	if err := json.Unmarshal(data, &row); err != nil {
		return err
	}
	r.id = row.ID
	return json.Unmarshal(data, &r.item)
}

// projectSet has the projects that a Client makes or has found ports in.
type projectSet struct {
	mu  sync.Mutex
	ids map[string]bool
}

func (s *projectSet) add(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ids == nil {
		s.ids = map[string]bool{}
	}
	if id != "" && len(s.ids) <= maxIDs {
		s.ids[id] = true
	}
}

func (s *projectSet) addAll(ports []Port) {
	for _, id := range distinct(ports, func(p *Port) string { return p.ProjectID }) {
		s.add(id)
	}
}

// all returns none if they do not fit a URL. Only an admin works in so many, and sees every row.
func (s *projectSet) all() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.ids) > maxIDs {
		return nil
	}
	return slices.Sorted(maps.Keys(s.ids))
}
