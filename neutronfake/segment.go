package neutronfake

import (
	"slices"
	"strings"
)

const (
	geneve = "geneve"
	vlan   = "vlan"
	flat   = "flat"

	maxVLAN = 4094
	maxVNI  = 1<<24 - 1
)

type segment struct {
	record
	network       *network
	kind, physnet string
	implicit      bool // came with its network
	number        int  // VLAN id or VNI; 0 on a flat segment
}

var segmentSchema = &schema[*segment]{
	title: "Segment", one: "segment", missingMsg: "Segment %s could not be found.",
	adminOnly: true, writer: admin,
	attributes: withHistory([]attribute[*segment]{
		{"name", writable | searchable, nullable(text), func(s *segment) any { return orNull(s.name) }},
		{"description", writable | filterable, text, func(s *segment) any { return unless(s.implicit, s.description) }},
		{"network_id", onCreate | required | searchable | indexed | adminWrite, identifier,
			func(s *segment) any { return s.network.id }},
		{"network_type", onCreate | required | searchable, text, func(s *segment) any { return s.kind }},
		{"physical_network", onCreate | searchable, text, func(s *segment) any { return orNull(s.physnet) }},
		{"segmentation_id", onCreate | sortable, integer, func(s *segment) any { return orNull(s.number) }},
		{"project_id", onCreate, text, nil},
		{"tenant_id", onCreate, text, nil},
	}),
}

var segments = resource[*segment]{
	schema: segmentSchema, table: func(st *state) *table[*segment] { return &st.segments },
	create: (*state).createSegment, update: (*state).updateSegment, remove: (*state).deleteSegment,
}

func (s *segment) provider() object {
	return object{attrNetworkType: s.kind, attrPhysnet: orNull(s.physnet), attrSegmentation: orNull(s.number)}
}

func (s *segment) mtu() int {
	if s.kind == geneve {
		return geneveMTU
	}
	return physicalMTU
}

func (st *state) createSegment(c caller, f fields) (*segment, error) {
	n, err := st.networks.find(c, f.text("network_id"))
	if err != nil {
		return nil, err
	}
	s := &segment{record: st.newRecord(f), network: n, kind: f.text("network_type"), physnet: f.text("physical_network")}
	if s.physnet != "" && slices.ContainsFunc(n.segments, func(old *segment) bool { return old.kind == s.kind && old.physnet == s.physnet }) {
		return nil, conflict("NeutronDbObjectDuplicateEntry", "Failed to create a duplicate NetworkSegment on %s", s.physnet)
	}
	if err := st.reserveSegment(s, assign(f, "segmentation_id", &s.number)); err != nil {
		return nil, err
	}
	n.segments = append(n.segments, s)
	st.touch(&n.record)
	st.segments.insert(s)
	return s, nil
}

// reserveSegment checks a new segment, and numbers it unless the request did.
func (st *state) reserveSegment(s *segment, numbered bool) error {
	highest := map[string]int{geneve: maxVNI, vlan: maxVLAN}[s.kind]
	switch {
	case s.kind != flat && highest == 0:
		return invalidInput("network_type value '%s' not supported", s.kind)
	case s.kind == geneve && s.physnet != "":
		return invalidInput("provider:physical_network specified for geneve network")
	case s.physnet == "" && (s.kind == flat || s.kind == vlan && numbered):
		return invalidInput("physical_network required for %s provider network", s.kind)
	case numbered && (s.number < 1 || s.number > highest):
		return invalidInput("segmentation_id %d is out of range for a %s network", s.number, s.kind)
	}
	taken := map[int]bool{}
	for _, other := range slices.Concat(st.segments.all(), s.network.segments) {
		if other.kind == s.kind && other.physnet == s.physnet {
			taken[other.number] = true
		}
	}
	if !numbered && s.kind != flat {
		for s.number = 1; taken[s.number] && s.number < highest; {
			s.number++
		}
	}
	switch {
	case !taken[s.number]:
		return nil
	case s.kind == flat:
		return conflict("FlatNetworkInUse", "Unable to create the flat network. Physical network %s is in use.", s.physnet)
	case s.kind == vlan:
		return conflict("VlanIdInUse",
			"Unable to create the network. The VLAN %d on physical network %s is in use.", s.number, s.physnet)
	default:
		return conflict("TunnelIdInUse", "Unable to create the network. The tunnel ID %d is in use.", s.number)
	}
}

func (st *state) updateSegment(_ caller, s *segment, f fields) (*segment, error) {
	s.setText(f)
	s.implicit = s.implicit && !f.has("description")
	st.touch(&s.record)
	st.touch(&s.network.record)
	return s, nil
}

func (s *segment) subnets() []*subnet {
	return slices.DeleteFunc(slices.Clone(s.network.subnets), func(sub *subnet) bool { return sub.segment != s })
}

func (st *state) deleteSegment(s *segment) error {
	if users := s.subnets(); len(users) > 0 {
		return conflict("SegmentInUse", "Segment '%s' cannot be deleted: The segment is still associated with subnet(s) %s.",
			s.id, strings.Join(each(users, idOf), ", "))
	}
	s.network.segments = without(s.network.segments, s)
	st.touch(&s.network.record)
	st.segments.remove(s)
	return nil
}
