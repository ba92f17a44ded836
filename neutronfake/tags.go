package neutronfake

import (
	"net/http"
	"slices"
	"strings"
)

func (res resource[T]) addTagRoutes(t routeTable) {
	path := res.path() + "/{}/tags"
	if res.schema.path != "" { // a QoS policy's tags are not below qos
		path = " /v2.0/" + res.schema.many() + "/{}/tags"
	}
	on := func(handle func(*state, *request, *record) (reply, error)) handler {
		return func(st *state, r *request) (reply, error) {
			tagged, err := res.findTagged(st, r)
			if err != nil {
				return reply{}, err
			}
			return handle(st, r, tagged)
		}
	}
	t.add("GET"+path, OpGetTags, on(getTags))
	write := func(keepOthers bool) handler {
		return func(st *state, r *request) (reply, error) {
			body, _ := r.body.(object)
			tags, err := parseAs[[]string](asInvalidInput(tagList))(body["tags"])
			if err != nil {
				return reply{}, err
			}
			return on(func(st *state, r *request, tagged *record) (reply, error) {
				if keepOthers {
					tags = append(slices.DeleteFunc(slices.Clone(tagged.tags), among(tags)), tags...)
				}
				return jsonReply(http.StatusOK, object{"tags": tags}), st.setTags(r, tagged, tags)
			})(st, r)
		}
	}
	t.add("PUT"+path, OpUpdateTags, write(false))
	t["POST"+path] = route{op: OpUpdateTags, handle: func(st *state, r *request) (reply, error) {
		if st.offers(before26) {
			return reply{}, genericError(http.StatusMethodNotAllowed)
		}
		return write(true)(st, r)
	}}
	t.add("DELETE"+path, OpUpdateTags, on(deleteTags))
	t.add("GET"+path+"/{}", OpGetTags, on(getTag))
	t.add("PUT"+path+"/{}", OpUpdateTags, on(addTag))
	t.add("DELETE"+path+"/{}", OpUpdateTags, on(deleteTag))
}

var tagList = setOf(parseAs[string](text))

// findTagged follows release 26 in judging tags by a policy of their own, which leaves services out.
func (res resource[T]) findTagged(st *state, r *request) (*record, error) {
	if st.offers(before26) {
		tagged, err := res.target(st, r)
		if err != nil {
			return nil, notFound("TagResourceNotFound", "Resource %s %s could not be found.", res.schema.many(), r.id)
		}
		return tagged, nil
	}
	tagged, err := res.table(st).find(st.operator(), r.id)
	if err != nil {
		return nil, errInternal
	}
	c := r.caller
	c.service = false
	if r.method == http.MethodGet && !res.schema.shows(c, tagged) ||
		r.method != http.MethodGet && res.schema.authorizeChange(c, tagged, "update") != nil {
		return nil, forbidden("update_" + res.schema.one + ":tags")
	}
	return tagged.meta(), nil
}

func getTags(_ *state, _ *request, tagged *record) (reply, error) {
	return jsonReply(http.StatusOK, object{"tags": append([]string{}, tagged.tags...)}), nil
}

func deleteTags(st *state, r *request, tagged *record) (reply, error) {
	return noContent, st.setTags(r, tagged, nil)
}

func getTag(_ *state, r *request, tagged *record) (reply, error) {
	if !slices.Contains(tagged.tags, r.ids[1]) {
		return reply{}, notFound("TagNotFound", "Tag %s could not be found.", r.ids[1])
	}
	return noContent, nil
}

func addTag(st *state, r *request, tagged *record) (reply, error) {
	if _, err := text(r.ids[1]); err != nil {
		return reply{}, invalidInput("%v", err)
	}
	return reply{status: http.StatusCreated}, st.setTags(r, tagged, append(without(tagged.tags, r.ids[1]), r.ids[1]))
}

func deleteTag(st *state, r *request, tagged *record) (reply, error) {
	if _, err := getTag(st, r, tagged); err != nil {
		return reply{}, err
	}
	return noContent, st.setTags(r, tagged, without(tagged.tags, r.ids[1]))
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
