package neutronfake

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"
)

const maxText = 255

// A check validates a JSON value and converts it. It returns a neutronError
// where Neutron has a type for the mistake, and otherwise a plain reason.
type check func(value any) (any, error)

func blame(attribute string, err error) error {
	if _, typed := errors.AsType[*neutronError](err); typed {
		return err
	}
	return badRequest("Invalid input for %s. Reason: %v.", attribute, err)
}

func notA(what string, value any) error { return fmt.Errorf("'%v' is not a valid %s", value, what) }

func anything(value any) (any, error) { return value, nil }

func text(value any) (any, error) {
	s, ok := value.(string)
	if !ok {
		return nil, notA("string", value)
	}
	if utf8.RuneCountInString(s) > maxText {
		return nil, fmt.Errorf("'%s' exceeds maximum length of %d", s, maxText)
	}
	return s, nil
}

// storable reports whether the usual database, with 3 bytes a character, can hold s.
func storable(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r > 0xffff })
}

func (f fields) checkStorable() error {
	for _, value := range f {
		if s, ok := value.(string); ok && !storable(s) {
			return errInternal
		}
	}
	return nil
}

func nullable(c check) check {
	return func(value any) (any, error) {
		if value == nil {
			return nil, nil
		}
		return c(value)
	}
}

// asInvalidInput gives a check's refusals the type InvalidInput.
func asInvalidInput(c check) check {
	return func(value any) (any, error) {
		checked, err := c(value)
		if _, typed := errors.AsType[*neutronError](err); err != nil && !typed {
			return nil, invalidInput("%v", err)
		}
		return checked, err
	}
}

func identifier(value any) (any, error) {
	if s, ok := value.(string); ok && uuid.Validate(s) == nil {
		return s, nil
	}
	return nil, notA("UUID", value)
}

func boolean(value any) (any, error) {
	switch strings.ToLower(strings.TrimSpace(fmt.Sprint(value))) {
	case "true", "t", "1", "on", "y", "yes":
		return true, nil
	case "false", "f", "0", "off", "n", "no":
		return false, nil
	}
	return nil, invalidInput("'%v' cannot be converted to boolean", value)
}

func integer(value any) (any, error) {
	if n, err := strconv.Atoi(strings.TrimSpace(fmt.Sprint(value))); err == nil {
		return n, nil
	}
	if number, ok := value.(json.Number); ok {
		if f, err := number.Float64(); err == nil && f > -1e15 && f < 1e15 {
			return int(f), nil
		}
	}
	return nil, invalidInput("'%v' is not an integer", value)
}

func between(low, high int) check {
	return func(value any) (any, error) {
		n, err := parseAs[int](integer)(value)
		if err == nil && (n < low || n > high) {
			return nil, fmt.Errorf("'%d' is not between %d and %d", n, low, high)
		}
		return n, err
	}
}

var natural = between(0, math.MaxInt)

func oneOfNumbers(allowed ...int) check {
	return func(value any) (any, error) {
		n, err := parseAs[int](integer)(value)
		if err == nil && !slices.Contains(allowed, n) {
			return nil, fmt.Errorf("%v is not in valid_values", value)
		}
		return n, err
	}
}

func nonBlank(value any) (any, error) {
	if s, _ := value.(string); strings.TrimSpace(s) == "" {
		return nil, notA("non-blank string", value)
	}
	return text(value)
}

// unimplemented accepts only null, the default of a feature that the fake lacks.
func unimplemented(feature string) check {
	return nullable(func(any) (any, error) { return nil, notImplemented(feature) })
}

// parameter checks one key of a body that has no schema.
func parameter[V any](body object, key string, c check) (V, error) {
	value, err := parseAs[V](c)(body[key])
	if err != nil {
		return value, blame(key, err)
	}
	return value, nil
}

func oneOf(allowed ...string) check {
	return func(value any) (any, error) {
		if s, ok := value.(string); ok && slices.Contains(allowed, s) {
			return s, nil
		}
		return nil, fmt.Errorf("%v is not in valid_values", value)
	}
}

var ipVersion = oneOfNumbers(4, 6)

func dictionary(value any) (any, error) {
	if _, ok := value.(object); !ok {
		return nil, notA("dictionary", value)
	}
	return value, nil
}

func parseAddress(value any) (netip.Addr, error) {
	s, _ := value.(string)
	addr, err := netip.ParseAddr(s)
	if err != nil || addr.Zone() != "" {
		return netip.Addr{}, notA("IP address", value)
	}
	return addr, nil
}

func parsePrefix(value any) (netip.Prefix, error) {
	s, _ := value.(string)
	prefix, err := netip.ParsePrefix(s)
	if err != nil {
		return netip.Prefix{}, notA("IP subnet", value)
	}
	return prefix, nil
}

// parseRange reads a prefix, or an address as the prefix that holds only it.
func parseRange(value any) (netip.Prefix, error) {
	if addr, err := parseAddress(value); err == nil {
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	return parsePrefix(value)
}

func parseMAC(value any) (string, error) {
	s, _ := value.(string)
	mac, err := net.ParseMAC(s)
	if err != nil || len(mac) != 6 || mac.String() == "00:00:00:00:00:00" || mac.String() == "ff:ff:ff:ff:ff:ff" {
		return "", notA("MAC address", value)
	}
	return s, nil // Neutron keeps the spelling
}

func typed[V any](parse func(any) (V, error)) check {
	return func(value any) (any, error) { return parse(value) }
}

// parseAs is the reverse of typed.
func parseAs[V any](c check) func(any) (V, error) {
	return func(value any) (V, error) {
		checked, err := c(value)
		v, _ := checked.(V)
		return v, err
	}
}

// listOf checks a list and each of its items.
func listOf[V any](parse func(any) (V, error)) check {
	return func(value any) (any, error) {
		items, ok := value.([]any)
		if !ok {
			return nil, notA("list", value)
		}
		list := make([]V, len(items))
		for i, item := range items {
			var err error
			if list[i], err = parse(item); err != nil {
				return nil, err
			}
		}
		return list, nil
	}
}

// setOf is listOf, and refuses an item that comes twice.
func setOf[V comparable](parse func(any) (V, error)) check {
	return func(value any) (any, error) {
		list, err := parseAs[[]V](listOf(parse))(value)
		if err == nil && hasDuplicates(list) {
			return nil, errors.New("duplicate items in the list")
		}
		return list, err
	}
}

func hasDuplicates[V comparable](list []V) bool {
	seen := make(map[V]bool, len(list))
	for _, item := range list {
		seen[item] = true
	}
	return len(seen) < len(list)
}

// objectWith returns value as an object that has none but the given keys.
func objectWith(value any, keys ...string) (object, error) {
	o, ok := value.(object)
	if !ok {
		return nil, notA("dictionary", value)
	}
	for key := range o {
		if !slices.Contains(keys, key) {
			return nil, fmt.Errorf("only the keys %v are expected", keys)
		}
	}
	return o, nil
}
