package neutronapi

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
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

// usersAttributes are those in Neutron's API that a user writes. Many ports with one value prove nothing about them.
var usersAttributes = strings.Fields(`trusted hints propagate_uplink_status pvlan_type pvlan_community numa_affinity_policy
	device_profile hardware_offload_type mac_learning_enabled data_plane_status`)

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

// unusual returns the attributes in which a port differs from the new ones that were seen.
// They are settled if creates have shown the attribute empty, or it is one that users write.
func (b *baseline) unusual(p *Port) (names []string, settled bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	differs := func(known []string, value string) bool {
		return len(known) < maxUsual && !slices.Contains(known, value)
	}
	if known := b.values[macPrefix]; known != nil && differs(known, p.macPrefix()) {
		return []string{macPrefix}, true
	}
	for _, name := range slices.Sorted(maps.Keys(p.others)) {
		known := b.values[name]
		settled = slices.Contains(known, "") || slices.Contains(usersAttributes, name)
		if known == nil {
			known = []string{"", usualValues[name]}
		}
		if !differs(known, p.others[name]) {
			continue
		}
		if settled {
			return []string{name}, true
		}
		names = append(names, name)
	}
	return names, false
}

// difference says what a port has that a new one would not, and that we cannot reset. A cloud may
// fill in attributes of its own, which a process that has made no port yet cannot know, or change
// them after the create. The other ports of the network tell those from what a user has left.
func (c *Client) difference(ctx context.Context, p *Port) (string, error) {
	names, settled := c.newPorts.unusual(p)
	if len(names) > 0 && !settled {
		peers, err := c.peers.Get(ctx, p.NetworkID, Recent, func(ctx context.Context) ([]Port, error) { return c.sample(ctx, p.NetworkID) })
		if err != nil {
			return "", err
		}
		names = slices.DeleteFunc(names, func(name string) bool { return isCloudsOwn(name, p, peers) })
	}
	switch {
	case len(names) == 0:
		return "", nil
	case names[0] == macPrefix:
		return chosenMAC, nil
	}
	return fmt.Sprintf("has another %.80q than a new port, which the driver cannot reset", names[0]), nil
}

// isCloudsOwn reports that most other ports have the same value, or that each has one of its own.
func isCloudsOwn(name string, p *Port, peers []Port) bool {
	counts, others := map[string]int{}, 0
	for i := range peers {
		if peers[i].ID != p.ID {
			counts[peers[i].others[name]]++
			others++
		}
	}
	return 2*counts[p.others[name]] > others || counts[""] == 0 && len(counts) >= maxUsual
}

// sample returns a few whole ports of a network. Neutron sorts by id, so they are as good as random.
func (c *Client) sample(ctx context.Context, networkID string) ([]Port, error) {
	var whole []wholePort
	err := c.do(ctx, call{
		op: "list ports", method: http.MethodGet, path: []string{"ports"}, query: url.Values{"network_id": {networkID}, "limit": {"20"}},
		read: func(d *json.Decoder) error {
			_, err := readPage(d, "ports", &whole)
			return err
		},
	})
	return plainPorts(whole), err
}
