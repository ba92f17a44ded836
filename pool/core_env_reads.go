package pool

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/portpool/portpool/pool/internal/sched"
)

const (
	// A page has up to maxPage ports, which takes Neutron 3 to 10 seconds. One that
	// fails after slowFailure was probably too slow for a gateway, so the next are smaller.
	maxPage, minPage = 2500, 50
	slowFailure      = 250 * time.Millisecond
	// idsPerRead keeps a read by id to ten requests.
	idsPerRead = 1000
)

// listing is ports as Neutron showed them, in the order it did.
type listing struct {
	ports []*Observation
	byID  map[string]*Observation
}

// put adds a port, or replaces an earlier view of it.
func (l *listing) put(seen *Observation) {
	if l.byID == nil {
		l.byID = map[string]*Observation{}
	}
	if earlier := l.byID[seen.Port.ID]; earlier != nil {
		*earlier = *seen
		return
	}
	l.byID[seen.Port.ID] = seen
	l.ports = append(l.ports, seen)
}

func listingOf(ports []Observation) (l listing) {
	for i := range ports {
		l.put(&ports[i])
	}
	return l
}

func handleOf(id string) Handle { return Handle{Port: Port{ID: id}} }

// readJob reads ports by id.
func readJob(query Query, values contextValues, then func(listing, error)) *job {
	call := &listCall{query: query}
	return &job{call: call, weight: len(query.Ports) / 100, values: values, apply: func(err error) { then(listingOf(call.found), err) }}
}

// find makes one attempt at reading a port for a caller. *seen is nil if Neutron does not show it.
func (e *env) find(port Handle, values contextValues, seen **Observation) operation {
	return func(done func(error)) {
		e.request(routeFor(sched.Interactive, opList, &port.Spec), func() *job {
			return readJob(Query{Ports: []Handle{port}, Brief: e.readingIsDear}, values, func(found listing, err error) {
				*seen = found.byID[port.Port.ID]
				done(err)
			})
		})
	}
}

// readAll reads any number of ports by id. It stops once caller, which may be nil, has finished.
func (e *env) readAll(route sched.Route, ports []Handle, caller *future, then func(listing, error)) {
	var all listing
	work := operation(nothing)
	for chunk := range slices.Chunk(ports, idsPerRead) {
		work = work.then(func(done func(error)) {
			e.requestFor(caller, route, done, func() *job {
				return readJob(Query{Ports: chunk, Brief: true}, nil, func(found listing, err error) {
					for _, seen := range found.ports {
						all.put(seen)
					}
					done(err)
				})
			})
		})
	}
	work(func(err error) { then(all, err) })
}

// pagedList is a listing on its way. It can be resumed after a page has failed.
type pagedList struct {
	query PageQuery
	found listing
	// count is the number of pages so far, and advanced when the last came.
	count    int
	advanced time.Time
	done     bool
}

// pageSize is what the listings have learnt of Neutron's speed.
type pageSize struct {
	limit int
	// failedAfter is how long the last page took that was too slow.
	failedAfter time.Duration
	// total is the number of ports in the last listing that was not narrowed.
	total int
	// slowness lengthens the deadline of a Backend that lists in one piece.
	slowness int
}

// listPages goes on with a listing until it is done, a page fails, or caller has finished.
func (e *env) listPages(route sched.Route, list *pagedList, caller *future, done func(error)) {
	if list.done {
		done(nil)
		return
	}
	e.requestFor(caller, route, done, func() *job {
		size, began := &e.pageSize, e.now
		call := &pageCall{query: list.query, into: &list.found}
		call.query.Limit = size.limit
		j := &job{call: call, apply: func(err error) {
			switch took := e.now.Sub(began); {
			case err == nil:
				list.query.Cursor, list.done, list.count, list.advanced = call.page.Next, call.page.Next == "", list.count+1, e.now
				if list.query.Name == "" && list.query.Adopt == nil {
					size.total = len(list.found.ports)
				}
				if len(call.page.Ports) >= size.limit && 4*took < size.failedAfter {
					size.limit = min(2*size.limit, maxPage)
				}
			case errors.Is(err, ErrNotFound) && list.query.Cursor != "":
				list.query.Cursor = "" // the ports that the cursor names have been deleted
			case !size.adaptTo(err, took, e.can.page):
				done(err)
				return
			}
			e.listPages(route, list, caller, done)
		}}
		if !e.can.page {
			j.weight = size.total/100 + size.slowness
		}
		return j
	})
}

// adaptTo learns from a failed page, and reports whether to try a smaller one at once.
func (s *pageSize) adaptTo(err error, took time.Duration, paged bool) bool {
	switch {
	case !paged && isTimeout(err):
		s.slowness = min(2*s.slowness+10, 300)
	case paged && !isPermanent(err) && took >= slowFailure && s.limit > minPage:
		s.limit, s.failedAfter = max(minPage, s.limit/4), took
		return !isTimeout(err)
	}
	return false
}

// resolve makes one attempt at filling in a target.
func (e *env) resolve(spec Spec, values contextValues, target *Target, wanted func() bool, done func(error)) *ticket {
	return e.request(routeFor(sched.Interactive, opResolve, &spec), func() *job {
		if !wanted() {
			done(errAbandoned)
			return nil
		}
		call := &resolveCall{spec: spec}
		return &job{call: call, values: values, apply: func(err error) {
			*target = call.target
			if target.Spec = target.Spec.canonical(); err == nil && !driverPattern.MatchString(target.Driver) {
				err = fmt.Errorf(`%w backend: its Target.Driver %q must be lower-case letters, digits and ".-_"`, ErrInvalid, target.Driver)
			}
			done(cmp.Or(err, e.checkRecovered(target.Driver)))
		}}
	})
}

// checkRecovered fails, for now, while a driver's ports are not known. Its owners may have leases.
func (e *env) checkRecovered(driver string) error {
	if cause := e.unrecovered[driver]; cause != nil {
		return notReady(WaitRecovery, cause)
	}
	return nil
}

// resolveFor is resolve for one caller.
func (e *env) resolveFor(f *future, spec Spec, target *Target) operation {
	return func(done func(error)) { e.resolve(spec, f.values, target, func() bool { return !f.done }, done) }
}
