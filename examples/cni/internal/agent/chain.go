package agent

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
)

// referencePlugins come with the image, and each serves one capability. They are installed
// under our name, so that a copy that the node has is neither replaced nor removed.
var referencePlugins = []struct{ name, capability string }{{"portmap", "portMappings"}, {"bandwidth", "bandwidth"}}

func installedName(plugin string) string { return programName + "-" + plugin }

// ownTypesKey lists, in the installed file, the plugins that the agent has put there.
const ownTypesKey = "portpoolInstalled"

// object is a configuration list or one of its entries, with fields that only other plugins know.
type object = map[string]any

// installConfig adds to the operator's list what differs from node to node, and the reference
// plugins. It keeps the entries that others, such as a service mesh, have added on the node.
func (i *installation) installConfig(trunkInterface string) error {
	var list object
	var operators struct {
		Plugins []object `json:"plugins"`
	}
	if err := errors.Join(json.Unmarshal(i.list.Bytes, &list), json.Unmarshal(i.list.Bytes, &operators)); err != nil {
		return err
	}
	entries := operators.Plugins
	maps.Copy(entries[0], object{"nodeName": i.nodeName, "gateway": true})
	if trunkInterface != "" {
		entries[0]["trunkInterface"] = trunkInterface
	}
	for _, plugin := range referencePlugins {
		switch _, shipped := i.programs[installedName(plugin.name)]; {
		case i.declares(plugin.capability):
		case plugin.capability == "bandwidth" && trunkInterface != "":
			entries[0]["capabilities"] = object{plugin.capability: true} // the reference plugin needs a veth
		case shipped:
			entries = append(entries, object{"type": installedName(plugin.name), "capabilities": object{plugin.capability: true}})
		}
	}

	path := filepath.Join(i.confDir, configName)
	old, _ := os.ReadFile(path) // a missing or damaged file has nothing to keep
	var installed struct {
		Plugins  []object `json:"plugins"`
		OwnTypes []any    `json:"portpoolInstalled"`
	}
	_ = json.Unmarshal(old, &installed)
	var own []any
	for _, entry := range entries {
		own = append(own, entry["type"])
	}
	for _, entry := range installed.Plugins {
		if kind, ok := entry["type"].(string); ok && !slices.Contains(slices.Concat(own, installed.OwnTypes), any(kind)) {
			entries = append(entries, entry)
		}
	}
	list["plugins"], list[ownTypesKey] = entries, own
	text, err := json.MarshalIndent(list, "", "  ")
	if err != nil || sameJSON(old, text) {
		return err
	}
	return replaceFile(path, append(text, '\n'), 0o600)
}

// declares reports whether the operator's own list serves a capability.
func (i *installation) declares(capability string) bool {
	for _, plugin := range i.list.Plugins {
		if plugin.Network.Capabilities[capability] {
			return true
		}
	}
	return false
}

// sameJSON keeps us from fighting with another installer over the file's layout.
func sameJSON(a, b []byte) bool {
	var first, second object
	return json.Unmarshal(a, &first) == nil && json.Unmarshal(b, &second) == nil && reflect.DeepEqual(first, second)
}
