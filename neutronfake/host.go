package neutronfake

import (
	"slices"
	"strings"
	"time"
)

// A host shows in the API as its OVN controller agent. Its record's name is the host's.
type host struct {
	record
	physnets []string
	dead     bool
}

var agentSchema = &schema[*host]{
	title: "Agent", one: "agent", missingMsg: "Agent %s could not be found.",
	adminOnly: true,
	attributes: []attribute[*host]{
		{"id", filterable, nil, func(h *host) any { return h.id }},
		{"host", filterable, nil, nameOf[*host]},
		{"agent_type", filterable, nil, constant[*host]("OVN Controller agent")},
		{"binary", filterable, nil, constant[*host]("ovn-controller")},
		{"topic", filterable, nil, constant[*host]("n/a")},
		{"description", filterable, nil, descriptionOf[*host]},
		{"availability_zone", filterable, nil, constant[*host]("")},
		{"admin_state_up", filterable, boolean, constant[*host](true)},
		{"alive", filterable, boolean, func(h *host) any { return !h.dead }},
		{"heartbeat_timestamp", 0, nil, func(*host) any { return time.Now().UTC().Format("2006-01-02 15:04:05.000000-07:00") }},
		{"configurations", 0, nil, func(h *host) any {
			mappings := each(h.physnets, func(physnet string) string { return physnet + ":br-provider" })
			return object{"chassis_name": h.name, "bridge-mappings": strings.Join(mappings, ",")}
		}},
	},
}

var agents = resource[*host]{schema: agentSchema, table: func(st *state) *table[*host] { return &st.hosts }}

// host returns the host with a name, and makes it known if it was not.
func (st *state) host(name string, physnets ...string) *host {
	h := st.hosts.rows[name]
	if h == nil {
		h = &host{record: record{id: name, name: name}}
		st.hosts.insert(h)
	}
	for _, physnet := range physnets {
		h.physnets = append(without(h.physnets, physnet), physnet)
		st.physnets[physnet] = true
	}
	return h
}

func (st *state) canBind(name string, n *network) bool {
	if h := st.hosts.rows[name]; h != nil && h.dead || h == nil && st.hostsDeclared {
		return false
	}
	return slices.ContainsFunc(n.segments, func(s *segment) bool { return s.kind == geneve || st.reaches(name, s) })
}

// reaches reports whether a host is wired to a segment. Where nothing has been
// said about the network's hosts, so that it can be seeded through the API
// alone, a host reaches the segment that is named after it, or else the first.
func (st *state) reaches(name string, s *segment) bool {
	if h := st.hosts.rows[name]; h != nil && slices.Contains(h.physnets, s.physnet) {
		return true
	}
	if st.hostsDeclared || st.wired(s.network) {
		return false
	}
	all := s.network.segments
	if i := slices.IndexFunc(all, func(s *segment) bool { return s.name == name }); i >= 0 {
		return s == all[i]
	}
	if s.network.routed() {
		return s == s.network.subnets[0].segment
	}
	return s == all[0]
}

func (st *state) wired(n *network) bool {
	return slices.ContainsFunc(n.segments, func(s *segment) bool { return st.physnets[s.physnet] })
}
