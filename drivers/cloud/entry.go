package cloud

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// entry is one cloud of clouds.yaml, or a layer of one. The rules in this file
// are openstacksdk's. Values stay undecoded until they are asked for, so that
// the settings of other services may have any form.
type entry struct {
	Auth    values   `yaml:"auth"`
	Regions []region `yaml:"regions"`
	Others  values   `yaml:",inline"`
}

type values map[string]yaml.Node

type region struct {
	Name   string `yaml:"name"`
	Values entry  `yaml:"values"`
}

// UnmarshalYAML accepts a bare name too.
func (r *region) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		return node.Decode(&r.Name)
	}
	var fields struct {
		Name    string `yaml:"name"`
		Values  entry  `yaml:"values"`
		Unknown values `yaml:",inline"`
	}
	if err := node.Decode(&fields); err != nil || fields.Name == "" || len(fields.Unknown) > 0 {
		return fmt.Errorf("line %d: an item of regions is a name, or has a name and values", node.Line)
	}
	*r = region{fields.Name, fields.Values}
	return nil
}

// merge lays each entry over the earlier ones, and spells keys with underscores.
func merge(layers ...entry) entry {
	merged := entry{Auth: values{}, Others: values{}}
	for _, layer := range layers {
		merged.Auth.add(layer.Auth)
		merged.Others.add(layer.Others)
		if layer.Regions != nil {
			merged.Regions = layer.Regions
		}
	}
	return merged
}

func (v values) add(more values) {
	for _, key := range slices.Sorted(maps.Keys(more)) {
		v[strings.ReplaceAll(key, "-", "_")] = more[key]
	}
}

func (v values) set(key, value string) {
	v[key] = yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
}

// value returns a key's text, with the items of a list joined by commas. A key
// under auth wins over the same key beside it.
func (e entry) value(key string) (string, error) {
	for _, node := range []yaml.Node{e.Auth[key], e.Others[key]} {
		var text string
		var items []string
		switch {
		case takesList(key) && node.Decode(&items) == nil:
			text = strings.Join(items, ",")
		case !strings.HasPrefix(node.ShortTag(), "!!") || node.Decode(&text) != nil:
			return "", fmt.Errorf("%s in line %d is not a single value; put it in quotes if it is meant as one", key, node.Line)
		}
		if text != "" {
			return text, nil
		}
	}
	return "", nil
}

func takesList(key string) bool {
	return key == "region_name" || strings.HasSuffix(key, "interface") || strings.HasSuffix(key, "endpoint_type")
}

// knownRegions returns the regions that the entry names. The first is its default.
func (e entry) knownRegions() ([]region, error) {
	if len(e.Regions) > 0 {
		return e.Regions, nil
	}
	names, err := e.value("region_name")
	var regions []region
	for _, name := range splitList(names) {
		regions = append(regions, region{Name: name})
	}
	return regions, err
}

func splitList(list string) []string {
	var items []string
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// inRegion completes the entry with its profile and with the values of a region:
// the wanted one, or else its first.
func (e entry) inRegion(wanted string, profile entry) (entry, error) {
	regions, err := e.knownRegions()
	if err == nil && len(regions) == 0 {
		regions, err = profile.knownRegions()
	}
	if err != nil {
		return e, err
	}
	if len(regions) == 0 {
		regions = []region{{Name: wanted}}
	}
	var names []string
	for _, r := range regions {
		names = append(names, r.Name)
	}
	// The Python client ignores region_name here, which its author cannot have meant.
	if named, _ := e.value("region_name"); wanted == "" && len(e.Regions) > 0 && named != "" && named != names[0] {
		return e, fmt.Errorf("region_name is %q, but regions starts with %q; make them agree, or set OS_REGION_NAME", named, names[0])
	}
	i := slices.Index(names, cmp.Or(wanted, names[0]))
	if i < 0 {
		return e, fmt.Errorf("OS_REGION_NAME %q is not among the cloud's region_name or regions, %q", wanted, names)
	}
	e = merge(profile, e, regions[i].Values)
	delete(e.Auth, "region_name")
	e.Others.set("region_name", names[i])
	return e, nil
}

// templated has the keys whose value may refer to another, as in https://{region_name}.example.
var templated = []string{
	"auth_url", "network_endpoint_override", "network_endpoint", "network_region_name", "cacert", "cert", "key",
}

var placeholder = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}`)

func (e entry) expanded(key string) (string, error) {
	text, err := e.value(key)
	if err != nil || !slices.Contains(templated, key) {
		return text, err
	}
	text = placeholder.ReplaceAllStringFunc(text, func(match string) string {
		if match == "{{" || match == "}}" {
			return match[1:]
		}
		filled, _ := entry{Others: e.Others}.value(strings.Trim(match, "{}"))
		if filled == "" {
			err = fmt.Errorf("%s refers to %s, which is not set", key, match)
		}
		return filled
	})
	return text, err
}

func (e entry) credentials() (Credentials, error) {
	var malformed error
	options := lookup(func(key string) string {
		text, err := e.expanded(key)
		malformed = cmp.Or(malformed, err)
		return text
	})
	if options.first("auth_type", "auth_plugin") == "" && options("password") != "" && options.first("username", "user_name", "user_id") != "" {
		e.Others.set("auth_type", "password") // even beside an application credential
	}
	c, err := options.credentials()
	if err := cmp.Or(malformed, err); err != nil {
		return Credentials{}, err
	}
	if c.AuthURL != "" && options.first("network_endpoint_override", "network_endpoint", "endpoint_override") == "endpoint_override" {
		return Credentials{}, errors.New("endpoint_override names no service, so the Python client does not use it for Neutron; " +
			"remove it, or write network_endpoint_override")
	}
	return c, nil
}
