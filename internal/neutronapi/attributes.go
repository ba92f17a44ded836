package neutronapi

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

const chosenMAC = "has a MAC address that someone chose"

// accountedFor are the attributes that Port has, and those that Neutron derives from them.
var accountedFor = SetOf(slices.Concat(portFields, strings.Fields(`tenant_id created_at revision_number
	standard_attr_id dns_assignment resource_request qos_network_policy_id`)))

// usualValues are the defaults in Neutron's API that are not empty.
var usualValues = map[string]string{"propagate_uplink_status": "true", "pvlan_type": `"promiscuous"`}

// wholePort decodes a Port, and keeps its other attributes too: trusted, hints,
// a vendor's, and those of releases to come.
type wholePort Port

func (p *wholePort) UnmarshalJSON(data []byte) error {
	var all map[string]json.RawMessage
	if err := json.Unmarshal(data, &all); err != nil {
		return err
	}
	for name, value := range all {
		if accountedFor[name] {
			continue
		}
		if p.others == nil {
			p.others = map[string]string{}
		}
		p.others[name] = comparableForm(value)
	}
	return json.Unmarshal(data, (*Port)(p))
}

// comparableForm returns JSON with sorted keys and no spaces, or "" for an empty value.
func comparableForm(raw json.RawMessage) string {
	var value any
	_ = json.Unmarshal(raw, &value) // it is part of a document that was decoded
	text, _ := json.Marshal(value)
	if slices.Contains([]string{"null", "false", "0", `""`, "[]", "{}"}, string(text)) {
		return ""
	}
	return string(text)
}

func plainPorts(whole []wholePort) []Port {
	ports := make([]Port, len(whole))
	for i := range whole {
		ports[i] = Port(whole[i])
	}
	return ports
}

// maxUsual is the number of values from which an attribute counts as one that
// the cloud fills in differently for each port.
const maxUsual = 4

// macPrefix stands for the first three bytes of the MAC address, which the operator sets for the whole cloud.
const macPrefix = "mac_address"

// baseline learns from creates what a new port of this cloud looks like.
type baseline struct {
	mu     sync.Mutex
	values map[string][]string // by attribute
}

func (p *Port) macPrefix() string { return strings.ToLower(p.MAC[:min(len(p.MAC), len("fa:16:3e"))]) }

func (b *baseline) learn(p *Port) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.values == nil {
		b.values = map[string][]string{}
	}
	note := func(name, value string) {
		if known := b.values[name]; len(known) < maxUsual && !slices.Contains(known, value) {
			b.values[name] = append(known, value)
		}
	}
	note(macPrefix, p.macPrefix())
	for name, value := range p.others {
		note(name, value)
	}
}

// difference says what a port has that a new one would not, and that we cannot reset.
func (b *baseline) difference(p *Port) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	unusual := func(known []string, value string) bool {
		return len(known) < maxUsual && !slices.Contains(known, value)
	}
	if known := b.values[macPrefix]; known != nil && unusual(known, p.macPrefix()) {
		return chosenMAC
	}
	for _, name := range slices.Sorted(maps.Keys(p.others)) {
		known := b.values[name]
		if known == nil {
			known = []string{"", usualValues[name]}
		}
		if unusual(known, p.others[name]) {
			return fmt.Sprintf("has another %.80q than a new port, which the driver cannot reset", name)
		}
	}
	return ""
}
