package neutronfake

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
)

const subportOwner = "trunk:subport"

type trunk struct {
	record
	parent   *port
	adminUp  bool
	status   string
	subports map[int]*port // by VLAN id
}

// A subportEntry is an item of sub_ports.
type subportEntry struct {
	PortID string `json:"port_id"`
	Type   string `json:"segmentation_type"`
	VLAN   int    `json:"segmentation_id"`
	MAC    string `json:"mac_address,omitempty"`
}

var trunkSchema = &schema[*trunk]{
	title: "Trunk", one: "trunk", missingMsg: "Trunk %s could not be found.",
	attributes: withStandard([]attribute[*trunk]{
		{"name", writable | searchable, text, nameOf[*trunk]},
		{"description", writable | filterable, text, descriptionOf[*trunk]},
		{"port_id", onCreate | required | searchable | indexed, identifier, func(t *trunk) any { return t.parent.id }},
		{"admin_state_up", writable | searchable, boolean, func(t *trunk) any { return t.adminUp }},
		{"status", sortable, nil, func(t *trunk) any { return t.status }},
		{"sub_ports", onCreate, nullable(subportEntries), func(t *trunk) any { return t.entries(false) }},
	}),
}

var trunks = resource[*trunk]{
	schema: trunkSchema, table: func(st *state) *table[*trunk] { return &st.trunks },
	create: (*state).createTrunk, update: (*state).updateTrunk, remove: (*state).deleteTrunk,
}

func (t *trunk) sorted() []*port {
	return slices.SortedFunc(maps.Values(t.subports), func(a, b *port) int { return cmp.Compare(a.vlan, b.vlan) })
}

func (t *trunk) entries(withMACs bool) []subportEntry {
	return each(t.sorted(), func(p *port) subportEntry {
		e := subportEntry{PortID: p.id, Type: vlan, VLAN: p.vlan}
		if withMACs {
			e.MAC = p.mac
		}
		return e
	})
}

// trunkDetails is how a parent port shows its trunk. Listings leave the MACs out.
type trunkDetails struct{ trunk *trunk }

func (d trunkDetails) seenBy(v view) any {
	return object{"trunk_id": d.trunk.id, "sub_ports": d.trunk.entries(!v.listing)}
}

func subportEntries(value any) (any, error) {
	entries, err := parseAs[[]subportEntry](listOf(parseSubportEntry))(value)
	numbers := without(each(entries, func(e subportEntry) int { return e.VLAN }), 0)
	if hasDuplicates(numbers) || hasDuplicates(each(entries, func(e subportEntry) string { return e.PortID })) {
		return nil, notA("list of distinct ports and segmentation ids", value)
	}
	return entries, err
}

func parseSubportEntry(value any) (e subportEntry, err error) {
	o, err := parseAs[object](dictionary)(value)
	if err != nil {
		return e, err
	}
	e.Type, _ = o["segmentation_type"].(string)
	e.VLAN, _ = parseAs[int](integer)(o["segmentation_id"]) // 0 is refused where an id is needed
	e.PortID, err = parseAs[string](identifier)(o["port_id"])
	return e, err
}

func (st *state) createTrunk(c caller, f fields) (*trunk, error) {
	parent, err := st.trunkablePort(c, f.text("port_id"))
	if err != nil {
		return nil, err
	}
	t := &trunk{record: st.newRecord(f), parent: parent, adminUp: true, status: statusDown, subports: map[int]*port{}}
	t.revision = 0
	entries, _ := f["sub_ports"].([]subportEntry)
	if err := st.addSubports(c, t, entries); err != nil {
		return nil, err
	}
	assign(f, "admin_state_up", &t.adminUp)
	parent.parentOf = t
	st.trunks.insert(t)
	st.activate(t)
	return t, nil
}

// activate does what OVN's driver does after each change to a trunk.
func (st *state) activate(t *trunk) {
	t.status = statusActive
	st.touch(&t.record)
}

func (st *state) trunkablePort(c caller, id string) (*port, error) {
	p, err := st.ports.find(c, id)
	switch {
	case err != nil:
		return nil, err
	case p.subportOf != nil:
		return nil, conflict("TrunkPortInUse", "Port %s is in use by another trunk.", id)
	case p.parentOf != nil:
		return nil, parentInUse(id)
	}
	return p, nil
}

func parentInUse(id string) error {
	return conflict("ParentPortInUse", "Port %s is currently in use and is not eligible for use as a parent port.", id)
}

func (t *trunk) checkEnabled() error {
	if !t.adminUp {
		return conflict("TrunkDisabled", "Trunk %s is currently disabled.", t.id)
	}
	return nil
}

func (st *state) updateTrunk(_ caller, t *trunk, f fields) (*trunk, error) {
	t.setText(f)
	assign(f, "admin_state_up", &t.adminUp)
	st.touch(&t.record)
	return t, nil
}

func (st *state) deleteTrunk(t *trunk) error {
	if err := t.checkEnabled(); err != nil {
		return err
	}
	for _, p := range t.sorted() {
		st.detach(p)
	}
	t.parent.parentOf = nil
	st.trunks.remove(t)
	return nil
}

func getSubports(st *state, r *request) (reply, error) {
	t, err := trunks.findToRead(st, r)
	if err != nil {
		return reply{}, err
	}
	return jsonReply(http.StatusOK, object{"sub_ports": t.entries(false)}), nil
}

// changeSubports serves add_subports and remove_subports, whose reply is a
// trunk without its wrapper.
func changeSubports(change func(*state, caller, *trunk, []subportEntry) error) action[*trunk] {
	return func(st *state, c caller, t *trunk, body object) (any, error) {
		entries, err := parseAs[[]subportEntry](asInvalidInput(subportEntries))(body["sub_ports"])
		if err != nil {
			return nil, err
		}
		if err := change(st, c, t, entries); err != nil {
			return nil, err
		}
		t.status = statusDown
		st.touch(&t.record)
		answer := rawJSON(appendRow(nil, t, trunkSchema.attributes, view{}))
		if len(entries) > 0 {
			st.activate(t)
		}
		return answer, nil
	}
}

func (st *state) addSubports(c caller, t *trunk, entries []subportEntry) error {
	added := make([]*port, len(entries))
	for i := range entries {
		var err error
		if added[i], err = st.checkSubport(c, t, &entries[i]); err != nil {
			return err
		}
	}
	if err := t.checkEnabled(); err != nil {
		return err
	}
	for _, e := range entries {
		if t.subports[e.VLAN] != nil {
			return conflict("DuplicateSubPort",
				"segmentation_type vlan and segmentation_id %d already in use on trunk %s.", e.VLAN, t.id)
		}
	}
	for i, e := range entries {
		st.attach(t, added[i], e.VLAN)
	}
	return nil
}

func (st *state) checkSubport(c caller, t *trunk, e *subportEntry) (*port, error) {
	if e.PortID == t.parent.id {
		return nil, parentInUse(e.PortID)
	}
	if p := st.ports.rows[e.PortID]; p != nil && p.network.mtu > t.parent.network.mtu {
		return nil, conflict("SubPortMtuGreaterThanTrunkPortMtu", "MTU %d of subport %s cannot be greater than MTU %d of trunk %s.",
			p.network.mtu, p.id, t.parent.network.mtu, t.parent.id)
	}
	if p := st.ports.rows[e.PortID]; e.Type == "inherit" && p != nil && len(p.network.segments) > 0 {
		e.Type, e.VLAN = p.network.segments[0].kind, p.network.segments[0].number
	}
	if e.Type != vlan {
		return nil, invalidInput("Unknown segmentation_type '%s'", e.Type)
	}
	if e.VLAN < 1 || e.VLAN > maxVLAN {
		return nil, invalidInput("Segmentation ID '%d' is not in range", e.VLAN)
	}
	p, err := st.trunkablePort(c, e.PortID)
	if err == nil && p.deviceID != "" {
		return nil, portInUse(p)
	}
	return p, err
}

func (st *state) removeSubports(_ caller, t *trunk, entries []subportEntry) error {
	if err := t.checkEnabled(); err != nil {
		return err
	}
	for _, e := range entries {
		if p := st.ports.rows[e.PortID]; p == nil || p.subportOf != t {
			return notFound("SubPortNotFound", "SubPort %s on trunk %s could not be found.", e.PortID, t.id)
		}
	}
	for _, e := range entries {
		st.detach(st.ports.rows[e.PortID])
	}
	return nil
}

func (st *state) attach(t *trunk, p *port, vlanID int) {
	t.subports[vlanID] = p
	p.subportOf, p.vlan = t, vlanID
	p.deviceOwner, p.vifType, p.profile = subportOwner, vifOVS, object{"parent_name": t.parent.id, "tag": vlanID}
	revision := p.revision
	st.refreshStatus(p)
	p.revision = revision // the status is copied in the same write
	st.touch(&p.record)
}

func (st *state) detach(p *port) {
	delete(p.subportOf.subports, p.vlan)
	p.subportOf, p.vlan = nil, 0
	p.deviceOwner, p.vifType, p.profile, p.plugged = "", vifUnbound, nil, false
	st.touch(&p.record)
	st.refreshStatus(p)
}
