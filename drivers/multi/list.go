package multi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/portpool/portpool/pool"
)

// List implements [pool.Backend]. It asks the backends that the handles name,
// and otherwise all of them. A port that several report goes to the driver in
// its mark, else to one that finds it on a trunk, else to one that finds it usable.
func (b *Backend) List(ctx context.Context, query pool.Query) ([]pool.Observation, error) {
	if name := query.Driver; name != "" {
		if query.Driver = ""; b.routes.Backends[name] == nil {
			return nil, cannot(name, "list ports")
		}
		return b.routes.Backends[name].List(ctx, query)
	}
	if len(query.Ports) == 0 {
		return b.askAll(ctx, query)
	}
	byDriver, strangers := b.split(query.Ports)
	var all []pool.Observation
	if len(strangers) > 0 {
		var err error
		if all, err = b.askAll(ctx, pool.Query{Ports: strangers, Brief: query.Brief}); err != nil {
			return nil, err
		}
	}
	for name, handles := range b.inOrder(byDriver) {
		part, err := b.routes.Backends[name].List(ctx, pool.Query{Ports: handles, Brief: query.Brief})
		if err != nil {
			return nil, err
		}
		all = append(all, part...)
	}
	return all, nil
}

// ListPage implements [pool.Pager]. It lists one backend after the other, and one
// that is no Pager in one piece.
func (b *Backend) ListPage(ctx context.Context, query pool.PageQuery) (page pool.Page, err error) {
	name, cursor, _ := strings.Cut(query.Cursor, " ")
	only := query.Driver
	if query.Driver = ""; query.MadeFor != nil {
		only = query.MadeFor.Driver
	}
	name = cmp.Or(only, name, b.names[0])
	i := slices.Index(b.names, name)
	switch {
	case i < 0:
		return page, cannot(name, "list ports")
	case query.Adopt != nil && only == "" && slices.ContainsFunc(b.names, func(name string) bool { return b.can[name].Pager == nil }):
		// Only the backends of this module are known never to claim the same port.
		page.Ports, err = b.askAll(ctx, query.Query)
		return page, err
	}
	if query.Cursor = cursor; b.can[name].Pager != nil {
		page, err = b.can[name].Pager.ListPage(ctx, query)
	} else {
		page.Ports, err = b.routes.Backends[name].List(ctx, query.Query)
	}
	if page.Next != "" {
		page.Next = name + " " + page.Next
	} else if i+1 < len(b.names) && only == "" {
		page.Next = b.names[i+1]
	}
	return page, err
}

func (b *Backend) askAll(ctx context.Context, query pool.Query) ([]pool.Observation, error) {
	var (
		all     []pool.Observation
		refusal error
	)
	for _, name := range b.names {
		part, err := b.routes.Backends[name].List(ctx, query)
		if len(query.Ports) > 0 && errors.Is(err, pool.ErrForbidden) {
			refusal = err
		} else if err != nil {
			return nil, err
		}
		all = merge(all, part)
	}
	// With a member's credentials the neutron driver refuses to describe any
	// port. That does not matter if all of them are plainly another driver's.
	doubtful := func(port pool.Observation) bool { return claim(&port) < onTrunk }
	if refusal != nil && (len(all) == 0 || slices.ContainsFunc(all, doubtful)) {
		return nil, refusal
	}
	// A port that reads only began to show after its own backend's is not shown yet.
	return slices.DeleteFunc(all, func(port pool.Observation) bool {
		mark, _ := pool.ParseMark(port.Description)
		return mark.Driver != port.Driver && b.routes.Backends[mark.Driver] != nil
	}), nil
}

// merge keeps the stronger claim to each port, and of equal ones the earlier.
func merge(all, more []pool.Observation) []pool.Observation {
	if len(all) == 0 || len(more) == 0 {
		return append(all, more...)
	}
	position := make(map[string]int, len(all))
	for i := range all {
		position[all[i].Port.ID] = i
	}
	for _, port := range more {
		if i, seen := position[port.Port.ID]; !seen {
			all = append(all, port)
		} else if claim(&port) > claim(&all[i]) {
			all[i] = port
		}
	}
	return all
}

// How strongly a port belongs to the backend that reported it.
const (
	defective = iota
	usable
	onTrunk
	marked
)

func claim(port *pool.Observation) int {
	switch mark, ok := pool.ParseMark(port.Description); {
	case ok && mark.Driver == port.Driver:
		return marked
	case port.Port.TrunkID != "" || port.Port.ParentID != "":
		return onTrunk
	case port.Defect == nil:
		return usable
	default:
		return defective
	}
}

// split groups handles by driver. Strangers name none of ours.
func (b *Backend) split(ports []pool.Handle) (byDriver map[string][]pool.Handle, strangers []pool.Handle) {
	byDriver = map[string][]pool.Handle{}
	for _, port := range ports {
		if b.routes.Backends[port.Driver] == nil {
			strangers = append(strangers, port)
		} else {
			byDriver[port.Driver] = append(byDriver[port.Driver], port)
		}
	}
	return byDriver, strangers
}

// sort is split, but finds out whose the strangers are, and returns the ids of those that do not exist.
func (b *Backend) sort(ctx context.Context, ports []pool.Handle) (byDriver map[string][]pool.Handle, gone []string, err error) {
	byDriver, strangers := b.split(ports)
	if len(strangers) == 0 {
		return byDriver, nil, nil
	}
	found, err := b.askAll(ctx, pool.Query{Ports: strangers, Brief: true})
	if err != nil {
		return nil, nil, err
	}
	exists := map[string]bool{}
	for _, port := range found {
		if b.routes.Backends[port.Driver] == nil {
			return nil, nil, fmt.Errorf("%w routes: a backend calls itself %q, not one of %q", pool.ErrInvalid, port.Driver, b.names)
		}
		byDriver[port.Driver], exists[strings.ToLower(port.Port.ID)] = append(byDriver[port.Driver], port.Handle), true
	}
	for _, port := range strangers {
		if !exists[strings.ToLower(port.Port.ID)] {
			gone = append(gone, port.Port.ID)
		}
	}
	return byDriver, gone, nil
}

// identify returns a handle that names one of our backends.
func (b *Backend) identify(ctx context.Context, port pool.Handle) (pool.Handle, error) {
	if b.routes.Backends[port.Driver] != nil {
		return port, nil
	}
	byDriver, _, err := b.sort(ctx, []pool.Handle{port})
	if err != nil {
		return port, err
	}
	for _, handles := range byDriver {
		return handles[0], nil
	}
	return port, fmt.Errorf("%w: %s", pool.ErrPortGone, port.Port.ID)
}

// inOrder yields the drivers that have ports, always in the same order.
func (b *Backend) inOrder(byDriver map[string][]pool.Handle) iter.Seq2[string, []pool.Handle] {
	return func(yield func(string, []pool.Handle) bool) {
		for _, name := range b.names {
			if handles := byDriver[name]; len(handles) > 0 && !yield(name, handles) {
				return
			}
		}
	}
}
