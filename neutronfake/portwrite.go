package neutronfake

import (
	"net"
	"slices"
	"strings"
)

func (st *state) createPort(c caller, f fields) (*port, error) {
	p, err := st.draftPort(c, f)
	if err != nil {
		return nil, err
	}
	if err := st.secure(c, p, f, true); err != nil {
		p.releaseHoldings()
		return nil, err
	}
	return st.storePort(p), nil
}

// createPorts first gives every port its addresses, and only then checks the
// rest. Neutron undoes the second step when it fails, but not the first.
func (st *state) createPorts(r *request, items []fields) ([]*port, error) {
	drafts := make([]*port, 0, len(items))
	fail := func(err error, strand bool) ([]*port, error) {
		for _, p := range drafts {
			if strand {
				p.addresses.strand()
				p.addresses = nil
			}
			p.releaseHoldings()
		}
		return nil, err
	}
	for _, f := range items {
		p, err := st.draftPort(r.caller, f)
		if err != nil {
			return fail(err, st.strandsAddresses())
		}
		drafts = append(drafts, p)
	}
	for i, p := range drafts {
		if p.allocation == deferred || st.offers(before26) && slices.ContainsFunc(p.addresses, func(a address) bool { return a.subnet.automatic() }) {
			return fail(errInternal, false)
		}
		if err := st.secure(r.caller, p, items[i], true); err != nil {
			return fail(err, false)
		}
		if p.allocation = immediate; st.offers(before26) {
			p.pairs, p.dhcpOptions = nil, nil
		}
	}
	return each(drafts, st.storePort), nil
}

// draftPort returns a port that holds its MAC and addresses, but is not stored.
func (st *state) draftPort(c caller, f fields) (*port, error) {
	n, err := st.networks.find(c, f.text("network_id"))
	if err != nil {
		return nil, err
	}
	if err := authorizePort(c, n, f, "create_port"); err != nil {
		return nil, err
	}
	p := &port{
		record: st.newRecord(f), network: n, mac: f.text("mac_address"), adminUp: true, portSecurity: n.portSecurity,
		binding: binding{vnic: vnicNormal, vifType: vifUnbound},
	}
	if err := st.setPort(c, p, f); err != nil {
		return nil, err
	}
	if st.offers(withTagsOnCreate) && f["tags"] != nil {
		if p.tags, err = parameter[[]string](f, "tags", tagList); err != nil {
			return nil, err
		}
		slices.Sort(p.tags)
	}
	if p.mac == "" {
		p.mac = st.newMAC(n)
	}
	if n.macs[fold(p.mac)] {
		return nil, macInUse(p)
	}
	if err := st.firstAddresses(p, f); err != nil {
		return nil, err
	}
	n.macs[fold(p.mac)] = true
	return p, nil
}

// storePort returns the port as the reply shows it: one revision behind, if it has a host.
func (st *state) storePort(p *port) *port {
	st.ports.insert(p)
	p.groups.use(1)
	st.noteVirtual(p)
	p.countPairs(1)
	st.bind(p)
	shown := *p
	if p.host != "" {
		shown.justWritten = true
		p.revision++
	}
	st.refreshStatus(p)
	return &shown
}

func (st *state) setPort(c caller, p *port, f fields) error {
	st.setDNS(&p.dnsRecord, f)
	assign(f, "trusted", &p.trustedVIF)
	p.setText(f)
	assign(f, "admin_state_up", &p.adminUp)
	assign(f, "device_id", &p.deviceID)
	assign(f, "device_owner", &p.deviceOwner)
	assign(f, attrPortSecurity, &p.portSecurity)
	assign(f, attrHost, &p.host)
	assign(f, attrVNIC, &p.vnic)
	assign(f, attrProfile, &p.profile)
	if changes, _ := f[attrDHCP].([]dhcpOption); len(changes) > 0 {
		p.dhcpOptions = mergeDHCPOptions(p.dhcpOptions, changes)
	}
	if r := st.routers.rows[p.deviceID]; r != nil && p.deviceOwner == interfaceOwner && !c.isAdmin() && r.project != p.project {
		return conflict("DeviceIDNotOwnedByTenant", "The following device_id %s is not owned by your tenant or matches another tenants router.", r.id)
	}
	return st.setQoS(c, &p.record, f)
}

// addServicePort adds a port for one of Neutron's own devices.
func (st *state) addServicePort(n *network, project, owner, deviceID string, wishes []addressWish) (*port, error) {
	f := fields{"network_id": n.id, "project_id": project, "device_owner": owner, "device_id": deviceID, attrPortSecurity: false}
	if len(wishes) > 0 {
		f["fixed_ips"] = wishes
	}
	p, err := st.draftPort(st.operator(), f)
	if err == nil {
		st.storePort(p)
	}
	return p, err
}

// countPairs keeps the network's count of the ports that may use each address besides their own.
func (p *port) countPairs(change int) {
	for _, pair := range p.pairs {
		if prefix, _ := parseRange(pair.IP); prefix.IsSingleIP() {
			p.network.paired[prefix.Addr()] += change
		}
	}
}

// noteVirtual follows OVN, which at each write takes a port for a virtual IP if
// another port's address pair has its address, and never takes that back.
func (st *state) noteVirtual(p *port) {
	p.virtual = p.virtual || slices.ContainsFunc(p.addresses, func(a address) bool { return p.network.paired[a.addr] > 0 })
}

// trusted ports belong to Neutron's own devices, which get no security groups.
func (p *port) trusted() bool { return strings.HasPrefix(p.deviceOwner, "network:") }

// authorizePort keeps for a network's owner what could be used to pose as another port.
func authorizePort(c caller, n *network, f fields, rule string) error {
	if c.service || c.is(member, &n.record) {
		return nil
	}
	wishes, _ := f["fixed_ips"].([]addressWish)
	if !n.grantedTo(c.project, accessShared) && rule == "create_port" || f.has("mac_address") || f.has(attrPortSecurity) || f.has(attrPairs) ||
		strings.HasPrefix(f.text("device_owner"), "network:") ||
		slices.ContainsFunc(wishes, func(w addressWish) bool { return w.addr.IsValid() }) {
		return forbidden(rule)
	}
	return nil
}

func (st *state) newMAC(n *network) string {
	for {
		r := st.random.Uint32()
		if mac := (net.HardwareAddr{0xfa, 0x16, 0x3e, byte(r >> 16), byte(r >> 8), byte(r)}).String(); !n.macs[mac] {
			return mac
		}
	}
}

func macInUse(p *port) error {
	return conflict("MacAddressInUse",
		"Unable to complete operation for network %s. The mac address %s is in use.", p.network.id, p.mac)
}

// secure sets a port's groups and address pairs, which both need port security.
func (st *state) secure(c caller, p *port, f fields, creating bool) error {
	if creating && p.trusted() && !f.has(attrPortSecurity) {
		p.portSecurity = false
	}
	var ids []string
	groupsSent := assign(f, attrGroups, &ids)
	if assign(f, attrPairs, &p.pairs) {
		for i := range p.pairs {
			if p.pairs[i].MAC == "" {
				p.pairs[i].MAC = p.mac
			}
		}
	}
	switch {
	case hasDuplicates(p.pairs):
		return errDuplicatePair
	case p.portSecurity:
	case len(p.pairs) > 0:
		return conflict("AddressPairAndPortSecurityRequired",
			"Port Security must be enabled in order to have allowed address pairs on a port.")
	case len(ids) > 0:
		return invalid("PortSecurityAndIPRequiredForSecurityGroups",
			"Port security must be enabled and port must have an IP address in order to use security groups.")
	case !groupsSent && len(p.groups) > 0:
		return conflict("PortSecurityPortHasSecurityGroup",
			"Port has security group associated. Cannot disable port security or IP address until security group is removed.")
	}

	if creating {
		if fallback := st.defaultGroup(p.project); !groupsSent && p.portSecurity && !p.trusted() {
			p.groups = groupList{fallback}
		}
	}
	if groupsSent {
		p.groups = make(groupList, len(ids))
		for i, id := range ids {
			var err error
			if p.groups[i], err = st.groups.find(c, id); err != nil {
				return err
			}
			if g := p.groups[i]; !c.isAdmin() && g.project != p.project && !g.grantedTo(p.project, accessShared) {
				return st.groups.notFound(id)
			}
		}
		slices.SortFunc(p.groups, byID)
	}
	return nil
}

func (st *state) updatePort(c caller, p *port, f fields) (*port, error) {
	if err := authorizePort(c, p.network, f, "update_port"); err != nil {
		return nil, err
	}
	if f.has("mac_address") && !c.service && !c.is(manager, &p.network.record) {
		return nil, forbidden("update_port:mac_address")
	}
	if f.has(attrQoS) && !c.is(member, &p.record) {
		return nil, forbidden("update_port:" + attrQoS)
	}
	next := *p
	if err := st.setPort(c, &next, f); err != nil {
		return nil, err
	}
	if next.vnic != p.vnic && p.vifType != vifUnbound && st.offers(since26) {
		return nil, portInUse(p)
	}
	if err := st.changeMAC(&next, f); err != nil {
		return nil, err
	}
	if err := st.secure(c, &next, f, false); err != nil {
		return nil, err
	}
	// This comes last, as the only step that takes anything.
	if err := st.changeAddresses(p, &next, f); err != nil {
		return nil, err
	}

	old := *p
	st.ports.change(p, func() { *p = next })
	old.countPairs(-1)
	st.noteVirtual(p)
	p.countPairs(1)
	st.dropForwardings(p)
	old.groups.use(-1)
	p.groups.use(1)
	delete(p.network.macs, fold(old.mac))
	p.network.macs[fold(p.mac)] = true

	rebound := st.rebind(p, old.binding, f.has(attrProfile))
	added, unseen := revisionsAdded(&old, p, f, rebound)
	p.revision, p.updated = p.revision+added, st.now.Unix()
	shown := *p
	shown.revision, shown.justWritten = p.revision-unseen, true
	st.refreshStatus(p)
	return &shown, nil
}

// revisionsAdded returns what an update adds to a port's revision, and how much
// of that comes too late for the reply.
func revisionsAdded(old, p *port, f fields, rebound bool) (added, unseen int) {
	ownColumn := slices.ContainsFunc([]string{"name", "admin_state_up", "device_id", "device_owner", "mac_address"}, f.has)
	related := f.has(attrPortSecurity) || !slices.Equal(old.groups, p.groups) || !slices.Equal(old.addresses, p.addresses) ||
		f.has(attrPairs) && len(old.pairs)+len(p.pairs) > 0 || !slices.Equal(old.dhcpOptions, p.dhcpOptions)
	added = 1
	if f.has("description") && !ownColumn {
		added++
	}
	if rebound {
		added++
	}
	if rebound || !ownColumn && !related {
		unseen = 1
	}
	return added, unseen
}

func (st *state) changeMAC(p *port, f fields) error {
	old := p.mac
	if assign(f, "mac_address", &p.mac) && p.mac == "" {
		p.mac = st.newMAC(p.network)
	}
	switch {
	case p.mac == old:
		return nil
	case p.vifType == vifOVS:
		return conflict("PortBound", "Unable to complete operation on port %s, port is already bound, "+
			"port type: %s, old_mac %s, new_mac %s.", p.id, p.vifType, old, p.mac)
	case p.network.macs[fold(p.mac)]:
		return macInUse(p)
	}
	return nil
}

func (p *port) checkOffTrunks() error {
	if p.parentOf != nil {
		return conflict("PortInUseAsTrunkParent", "Port %s is currently a parent port for trunk %s.", p.id, p.parentOf.id)
	}
	if p.subportOf != nil {
		return conflict("PortInUseAsSubPort", "Port %s is currently a subport for trunk %s.", p.id, p.subportOf.id)
	}
	return nil
}

func (st *state) deletePort(p *port) error {
	if err := p.checkOffTrunks(); err != nil {
		return err
	}
	ofRouter := (p.deviceOwner == interfaceOwner || p.deviceOwner == gatewayOwner) && st.routers.rows[p.deviceID] != nil
	if ofRouter && len(p.addresses) > 0 || p.deviceOwner == floatingIPOwner && st.floatingIPs.rows[p.deviceID] != nil {
		return conflict("ServicePortInUse",
			"Port %s cannot be deleted directly via the port API: has device owner %s.", p.id, p.deviceOwner)
	}
	st.dropPort(p)
	return nil
}

// dropPort removes a port, and all that points at it.
func (st *state) dropPort(p *port) {
	for _, ip := range st.floatingIPs.where("port_id", p.id) {
		st.pointFloatingIP(ip, association{})
	}
	for _, r := range st.routers.rows {
		if r.interfaces = without(r.interfaces, p); r.gateway == p {
			r.gateway = nil
		}
	}
	p.releaseHoldings()
	p.groups.use(-1)
	p.countPairs(-1)
	st.ports.remove(p)
	st.dropForwardings(p)
}

func (p *port) releaseHoldings() {
	p.addresses.release()
	delete(p.network.macs, fold(p.mac))
}
