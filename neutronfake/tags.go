package neutronfake

import (
	"net/http"
	"slices"
	"strings"
)

func addTagRoutes(t routeTable, path, collection string, target func(*state, *request) (*record, error)) {
	on := func(handle func(*state, *request, *record) (reply, error)) handler {
		return func(st *state, r *request) (reply, error) {
			tagged, err := target(st, r)
			if err != nil {
				return reply{}, refuse(http.StatusNotFound, "TagResourceNotFound", "Resource %s %s could not be found.", collection, r.id)
			}
			return handle(st, r, tagged)
		}
	}
	t.add("GET"+path, OpGetTags, on(getTags))
	t.add("PUT"+path, OpUpdateTags, func(st *state, r *request) (reply, error) {
		body, _ := r.body.(object)
		tags, err := parseAs[[]string](asInvalidInput(setOf(parseAs[string](text))))(body["tags"])
		if err != nil {
			return reply{}, err
		}
		return on(func(st *state, r *request, tagged *record) (reply, error) {
			return jsonReply(http.StatusOK, object{"tags": tags}), st.setTags(r, tagged, tags)
		})(st, r)
	})
	t.add("DELETE"+path, OpUpdateTags, on(deleteTags))
	t.add("GET"+path+"/{tag}", OpGetTags, on(getTag))
	t.add("PUT"+path+"/{tag}", OpUpdateTags, on(addTag))
	t.add("DELETE"+path+"/{tag}", OpUpdateTags, on(deleteTag))
}

func getTags(_ *state, _ *request, tagged *record) (reply, error) {
	return jsonReply(http.StatusOK, object{"tags": append([]string{}, tagged.tags...)}), nil
}

func deleteTags(st *state, r *request, tagged *record) (reply, error) {
	return noContent, st.setTags(r, tagged, nil)
}

func getTag(_ *state, r *request, tagged *record) (reply, error) {
	if !slices.Contains(tagged.tags, r.tag) {
		return reply{}, refuse(http.StatusNotFound, "TagNotFound", "Tag %s could not be found.", r.tag)
	}
	return noContent, nil
}

func addTag(st *state, r *request, tagged *record) (reply, error) {
	if _, err := text(r.tag); err != nil {
		return reply{}, invalidInput("%v", err)
	}
	return reply{status: http.StatusCreated}, st.setTags(r, tagged, append(without(tagged.tags, r.tag), r.tag))
}

func deleteTag(st *state, r *request, tagged *record) (reply, error) {
	if _, err := getTag(st, r, tagged); err != nil {
		return reply{}, err
	}
	return noContent, st.setTags(r, tagged, without(tagged.tags, r.tag))
}

func (st *state) setTags(r *request, tagged *record, tags []string) error {
	tags = slices.Sorted(slices.Values(tags))
	if slices.Equal(tags, tagged.tags) {
		return nil
	}
	// Neutron does not turn a failed If-Match into a 412 here.
	if r.checkRevision(tagged) != nil || !storable(strings.Join(tags, "")) {
		return errInternal
	}
	tagged.tags = tags
	st.touch(tagged)
	return nil
}

// tagFilter returns the test that a query key stands for, or nil.
func tagFilter(key string, values []string) func(tags []string) bool {
	name, negated := strings.CutPrefix(key, "not-")
	if name != "tags" && name != "tags-any" {
		return nil
	}
	wanted := strings.Split(strings.Join(values, ","), ",")
	return func(tags []string) bool {
		found := 0
		for _, w := range wanted {
			if slices.ContainsFunc(tags, func(tag string) bool { return fold(tag) == fold(w) }) {
				found++
			}
		}
		return negated != (found == len(wanted) || found > 0 && name == "tags-any")
	}
}
