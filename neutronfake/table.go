package neutronfake

import (
	"cmp"
	"slices"
	"strings"
)

// A table stores one kind of resource. Its zero value, given a schema, is
// empty and has allocated nothing.
type table[T row] struct {
	*schema[T]
	rows       map[string]T
	perProject map[string]int
	index      map[indexKey]map[T]struct{}

	// Order is restored only when a listing needs it, so that a write costs
	// the same however many rows there are. Both lists may hold deleted rows.
	sorted, unsorted []T
}

type indexKey struct{ attribute, value string }

// fold makes equal the strings that MySQL's usual collation takes for equal.
func fold(s string) string { return strings.ToLower(strings.TrimRight(s, " ")) }

// find returns the row with an id, or the error for one that is out of c's scope.
func (t *table[T]) find(c caller, id string) (T, error) {
	r, ok := t.rows[id]
	if !ok {
		r, ok = t.rows[fold(id)]
	}
	if !ok || !t.inScope(c, r) {
		var none T
		return none, t.notFound(id)
	}
	return r, nil
}

func (t *table[T]) findRecord(c caller, id string) (*record, error) {
	r, err := t.find(c, id)
	if err != nil {
		return nil, err
	}
	return r.meta(), nil
}

// stored returns the row that r is a copy of, or r if it is new.
func (t *table[T]) stored(r T) T { return cmp.Or(t.rows[idOf(r)], r) }

// filter scans for the rows that keep accepts, and returns them by id.
func (t *table[T]) filter(keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(t.all()), func(r T) bool { return !keep(r) })
}

func (t *table[T]) insert(r T) {
	if t.rows == nil {
		t.rows, t.perProject, t.index = map[string]T{}, map[string]int{}, map[indexKey]map[T]struct{}{}
	}
	t.rows[r.meta().id] = r
	t.perProject[r.meta().project]++
	t.unsorted = append(t.unsorted, r)
	t.eachKey(r, t.link)
}

func (t *table[T]) remove(r T) {
	t.eachKey(r, t.unlink)
	delete(t.rows, r.meta().id)
	t.perProject[r.meta().project]--
	r.meta().deleted = true
	if len(t.sorted)+len(t.unsorted) > 2*len(t.rows) {
		t.all()
	}
}

// change runs edit, which may alter the indexed attributes of r.
func (t *table[T]) change(r T, edit func()) {
	t.eachKey(r, t.unlink)
	edit()
	t.eachKey(r, t.link)
}

func (t *table[T]) eachKey(r T, visit func(indexKey, T)) {
	for i := range t.attributes {
		if a := &t.attributes[i]; a.flags&indexed != 0 {
			if value, _ := a.get(r).(string); value != "" {
				visit(indexKey{a.name, fold(value)}, r)
			}
		}
	}
}

func (t *table[T]) link(key indexKey, r T) {
	if t.index[key] == nil {
		t.index[key] = map[T]struct{}{}
	}
	t.index[key][r] = struct{}{}
}

func (t *table[T]) unlink(key indexKey, r T) {
	if delete(t.index[key], r); len(t.index[key]) == 0 {
		delete(t.index, key)
	}
}

// count returns how many rows have an indexed attribute equal to value.
func (t *table[T]) count(attribute, value string) int {
	return len(t.index[indexKey{attribute, fold(value)}])
}

// where returns the rows whose id or indexed attribute has one of the values, by id.
func (t *table[T]) where(attribute string, values ...string) []T {
	var found []T
	for _, value := range values {
		if r, ok := t.rows[fold(value)]; ok && attribute == "id" {
			found = append(found, r)
		}
		for r := range t.index[indexKey{attribute, fold(value)}] {
			found = append(found, r)
		}
	}
	slices.SortFunc(found, byID)
	return slices.Compact(found)
}

// all returns every row, by id. The caller must not change the list.
func (t *table[T]) all() []T {
	if len(t.unsorted) == 0 && len(t.sorted) == len(t.rows) {
		return t.sorted
	}
	slices.SortFunc(t.unsorted, byID)
	merged := make([]T, 0, len(t.sorted)+len(t.unsorted))
	rest := t.sorted
	for _, r := range t.unsorted {
		at, _ := slices.BinarySearchFunc(rest, r, byID)
		merged, rest = append(append(merged, rest[:at]...), r), rest[at:]
	}
	t.sorted = slices.DeleteFunc(append(merged, rest...), func(r T) bool { return r.meta().deleted })
	t.unsorted = nil
	return t.sorted
}

func byID[T row](a, b T) int { return strings.Compare(a.meta().id, b.meta().id) }

func idOf[T row](r T) string { return r.meta().id }
