package neutronfake

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

func appendRow[T row](b []byte, r T, attributes []attribute[T], v view) []byte {
	b = append(b, '{')
	start := len(b)
	for _, a := range attributes {
		if a.get == nil || a.flags&hidden != 0 {
			continue
		}
		value := a.value(r, v)
		if value == (absent{}) {
			continue
		}
		if len(b) > start {
			b = append(b, ',')
		}
		b = append(append(append(b, '"'), a.name...), `":`...)
		b = appendJSON(b, value)
	}
	return append(b, '}')
}

// appendJSON spares the commonest values the cost of reflection, which would
// dominate a long listing.
func appendJSON(b []byte, value any) []byte {
	switch v := value.(type) {
	case bool:
		return strconv.AppendBool(b, v)
	case int:
		return strconv.AppendInt(b, int64(v), 10)
	case string:
		if !strings.ContainsFunc(v, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
			return append(append(append(b, '"'), v...), '"')
		}
	case []string:
		return appendList(b, v, func(b []byte, s string) []byte { return appendJSON(b, s) })
	case quoted:
		return appendJSON(b, strconv.Itoa(int(v)))
	case appender:
		return v.appendTo(b)
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err) // only values of this package, or decoded JSON, come here
	}
	return append(b, encoded...)
}

func appendList[V any](b []byte, list []V, appendItem func([]byte, V) []byte) []byte {
	b = append(b, '[')
	for i, item := range list {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendItem(b, item)
	}
	return append(b, ']')
}

// An appender writes its own JSON.
type appender interface{ appendTo([]byte) []byte }

// A quoted number is one that Neutron shows as a string.
type quoted int

// rawJSON is JSON that is already encoded.
type rawJSON string

func (r rawJSON) appendTo(b []byte) []byte { return append(b, r...) }

// each converts the items of a list. The result is never nil, so it shows as [].
func each[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}

// orEmpty shows a nil list as [].
func orEmpty[V any](list []V) any {
	if len(list) == 0 {
		return []string(nil)
	}
	return list
}

func without[V comparable](list []V, item V) []V {
	return slices.DeleteFunc(slices.Clone(list), func(v V) bool { return v == item })
}

func nonEmpty(values []string) []string { return without(values, "") }

// first returns the first item, or the zero value.
func first[V any](list []V) (item V) {
	if len(list) > 0 {
		return list[0]
	}
	return item
}

func among[V comparable](list []V) func(V) bool {
	return func(item V) bool { return slices.Contains(list, item) }
}
