package neutronfake

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A matcher is a value with its own idea of matching a filter.
type matcher interface{ matches(wanted []string) bool }

// A listing is a parsed request for a collection.
type listing[T row] struct {
	filters []func(T) bool
	order   func(a, b T) int // nil: by id
	limit   int              // 0: no pages
	marker  string
	reverse bool
}

func (res resource[T]) list(st *state, r *request) (reply, error) {
	if res.beforeList != nil {
		res.beforeList(st, r)
	}
	t := res.readTable(st, r)
	l, err := parseListing(t.schema, r, st.pageLimit)
	if err != nil {
		return reply{}, err
	}
	page, err := l.page(t, r.caller, res.candidates(st, t, r.query))
	if err != nil {
		return reply{}, err
	}
	body := appendRows([]byte("{"), t.schema, r, page, true)
	if l.limit > 0 {
		body = append(body, `,"`+t.many()+`_links":`...)
		body = appendJSON(body, l.links(r, page))
	}
	return reply{status: http.StatusOK, body: append(body, '}'), listed: len(page)}, nil
}

func appendRows[T row](b []byte, s *schema[T], r *request, rows []T, listing bool) []byte {
	shown := s.shown(r)
	b = append(b, `"`+s.many()+`":`...)
	return appendList(b, rows, func(b []byte, item T) []byte { return appendRow(b, item, shown, view{r.caller, listing}) })
}

// candidates returns, by id, rows that include all that the query matches.
func (res resource[T]) candidates(st *state, t *table[T], query url.Values) []T {
	if ids := nonEmpty(query["id"]); len(ids) > 0 {
		return t.where("id", ids...)
	}
	if res.narrow != nil && t == res.table(st) {
		if rows, ok := res.narrow(st, query); ok {
			return rows
		}
	}
	// An index is worth its sort only when it rules most rows out.
	best, fewest := "", len(t.rows)/4+1
	for _, a := range t.attributes {
		if a.flags&indexed == 0 {
			continue
		}
		values, n := nonEmpty(query[a.name]), 0
		for _, value := range values {
			n += t.count(a.name, value)
		}
		if len(values) > 0 && n < fewest && !slices.ContainsFunc(values, func(v string) bool { return fold(v) == "" }) {
			best, fewest = a.name, n
		}
	}
	if best == "" {
		return t.all()
	}
	return t.where(best, query[best]...)
}

func parseListing[T row](s *schema[T], r *request, pageLimit int) (l listing[T], err error) {
	query := r.query
	if r.parent != nil {
		l.filters = append(l.filters, func(item T) bool { return item.meta().parent == r.parent })
	}
	for _, key := range slices.Sorted(maps.Keys(query)) {
		switch key {
		case "fields", "sort_key", "sort_dir", "limit", "marker", "page_reverse":
			continue
		}
		values := query[key]
		if r.features.cover(before26) { // an empty value is no filter at all, and so matches everything
			values = nonEmpty(values)
		}
		filter, err := parseFilter(s, r.caller, key, values)
		if err != nil {
			return l, err
		}
		if len(values) > 0 {
			l.filters = append(l.filters, filter)
		}
	}
	if query.Has("limit") {
		if l.limit, err = strconv.Atoi(query.Get("limit")); err != nil || l.limit < 0 {
			return l, invalid("BadRequest", "Bad limit request: Limit must be an integer 0 or greater and not '%s'.", query.Get("limit"))
		}
	}
	if pageLimit > 0 && (l.limit == 0 || l.limit > pageLimit) {
		l.limit = pageLimit
	}
	if l.limit > 0 {
		l.marker, l.reverse = query.Get("marker"), strings.EqualFold(query.Get("page_reverse"), "true")
	}
	l.order, err = parseOrder(s, r.caller, nonEmpty(query["sort_key"]), nonEmpty(query["sort_dir"]))
	return l, err
}

func parseFilter[T row](s *schema[T], c caller, key string, values []string) (func(T) bool, error) {
	if _, tagged := s.attribute(c, "tags"); tagged {
		if filter := tagFilter(key, values); filter != nil {
			return func(r T) bool { return filter(r.meta().tags) }, nil
		}
	}
	a, _ := s.attribute(c, key)
	if a.flags&filterable == 0 {
		return nil, badRequest("['%s'] is invalid attribute for filtering", key)
	}
	if a.get == nil || a.flags&ignoredFilter != 0 {
		return func(T) bool { return true }, nil
	}
	wanted := make(map[string]bool, len(values))
	for _, value := range values {
		if a.flags&keyedFilter != 0 && !strings.Contains(value, "=") {
			return nil, invalidInput("'%s' is not of the form <key>=[value]", value)
		}
		if a.check != nil {
			// Neutron converts a filter's value but does not validate it. A failed conversion is a 400 with a type.
			converted, err := a.check(value)
			if e, ok := errors.AsType[*neutronError](err); ok && e.status == http.StatusBadRequest {
				return nil, err
			}
			if err == nil {
				value = fmt.Sprint(converted)
			}
		}
		wanted[fold(value)] = true
	}
	return func(r T) bool {
		switch value := a.value(r, view{caller: c}).(type) {
		case string:
			return wanted[fold(value)]
		case matcher:
			return value.matches(values)
		default:
			return value != nil && wanted[fmt.Sprint(value)]
		}
	}, nil
}

func parseOrder[T row](s *schema[T], c caller, keys, directions []string) (func(a, b T) int, error) {
	if len(keys) != len(directions) {
		return nil, badRequest("The number of sort_keys and sort_dirs must be same")
	}
	if len(keys) == 0 {
		return nil, nil
	}
	getters := make([]func(T) any, len(keys))
	for i, key := range keys {
		a, _ := s.attribute(c, key)
		if a.flags&sortable == 0 || a.get == nil {
			return nil, badRequest("['%s'] is invalid attribute for sort_keys", key)
		}
		if directions[i] != "asc" && directions[i] != "desc" {
			return nil, badRequest("['%s'] is invalid value for sort_dirs, valid value is 'asc' and 'desc'", directions[i])
		}
		if a.flags&derived != 0 {
			return nil, invalid("BadRequest", "Bad %s request: '%s' is an invalid attribute for sort key.", s.one, key)
		}
		getters[i] = func(r T) any { return a.value(r, view{caller: c}) }
	}
	return func(a, b T) int {
		for i, get := range getters {
			order := compareValues(get(a), get(b))
			if directions[i] == "desc" {
				order = -order
			}
			if order != 0 {
				return order
			}
		}
		return byID(a, b)
	}, nil
}

func compareValues(a, b any) int {
	asNumber := func(v any) int {
		n, _ := v.(int)
		q, _ := v.(quoted)
		return n + int(q)
	}
	asText := func(v any) string { return fold(fmt.Sprint(cmp.Or(v, any("")))) }
	return cmp.Or(cmp.Compare(asNumber(a), asNumber(b)), strings.Compare(asText(a), asText(b)))
}

// page picks the page from rows, which are sorted by id.
func (l listing[T]) page(t *table[T], c caller, rows []T) ([]T, error) {
	order := byID[T]
	if l.order != nil {
		order, rows = l.order, slices.SortedFunc(slices.Values(rows), l.order)
	}
	if l.marker != "" {
		marker, err := t.find(c, l.marker)
		if err != nil {
			return nil, err
		}
		switch at, found := slices.BinarySearchFunc(rows, marker, order); {
		case l.reverse:
			rows = rows[:at]
		case found:
			rows = rows[at+1:]
		default:
			rows = rows[at:]
		}
	}
	walk := slices.All(rows)
	if l.reverse {
		walk = slices.Backward(rows)
	}
	var page []T
	for _, r := range walk {
		if t.inScope(c, r) && l.matches(r) {
			if page = append(page, r); len(page) == l.limit {
				break
			}
		}
	}
	if l.reverse {
		slices.Reverse(page)
	}
	// Policy comes after the database has cut the page, so a page that loses a row looks like the last.
	return slices.DeleteFunc(page, func(r T) bool { return !t.shows(c, r) }), nil
}

func (l listing[T]) matches(r T) bool {
	return !slices.ContainsFunc(l.filters, func(accepts func(T) bool) bool { return !accepts(r) })
}

// links offers a further page whenever this one is full, so the last can be empty.
func (l listing[T]) links(r *request, page []T) []object {
	link := func(rel string, from int) object {
		query := maps.Clone(r.query)
		query.Del("marker")
		query.Del("page_reverse")
		if len(page) > 0 {
			query.Set("marker", idOf(page[from]))
		}
		if rel == "previous" {
			query.Set("page_reverse", "True")
		}
		return object{"rel": rel, "href": r.base + r.path + "?" + query.Encode()}
	}
	var links []object
	if len(page) == l.limit || l.reverse {
		links = append(links, link("next", len(page)-1))
	}
	if len(page) == l.limit || !l.reverse {
		links = append(links, link("previous", 0))
	}
	return links
}
