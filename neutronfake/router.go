package neutronfake

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"
)

const (
	gatewayOwner   = "network:router_gateway"
	interfaceOwner = "network:router_interface"
	attrGateway    = "external_gateway_info"
	maxExtraRoutes = 30
)

type router struct {
	record
	adminUp, snat bool
	gateway       *port
	interfaces    []*port
	routes        []hostRoute
}

var routerSchema = &schema[*router]{
	title: "Router", one: "router", missingMsg: "Router %s could not be found",
	attributes: withStandard([]attribute[*router]{
		{"name", writable | searchable, text, nameOf[*router]},
		{"description", writable | filterable, text, descriptionOf[*router]},
		{"admin_state_up", writable | searchable, boolean, func(r *router) any { return r.adminUp }},
		{"status", sortable, nil, constant[*router](statusActive)},
		{attrGateway, writable, nullable(typed(parseGateway)), (*router).gatewayInfo},
		{"routes", onUpdate, nullable(setOf(parseRoute)), func(r *router) any { return orEmpty(r.routes) }},
		{"availability_zones", 0, nil, constant[*router]([]string{})},
		{"availability_zone_hints", onCreate, setOf(parseAs[string](text)), constant[*router]([]string{})},
		{"flavor_id", onCreate | sortable | since26, unimplemented("router flavors"), constant[*router](nil)},
		{"ha", writable | adminOnly | since26, unimplemented("a choice of ha"), constant[*router](true)},
		{"enable_default_route_bfd", writable | since26, unimplemented("BFD"), constant[*router](false)},
		{"enable_default_route_ecmp", writable | since26, unimplemented("ECMP"), constant[*router](false)},
		{"external_gateways", since26, nil, (*router).gateways},
	}),
}

var routers = resource[*router]{
	schema: routerSchema, table: func(st *state) *table[*router] { return &st.routers },
	create: (*state).createRouter, update: (*state).updateRouter, remove: (*state).deleteRouter,
}

// A gatewayWish is external_gateway_info in a request. The zero one asks for no gateway.
type gatewayWish struct {
	networkID string
	snat      any // nil: not sent
	addresses []addressWish
}

func parseGateway(value any) (w gatewayWish, err error) {
	o, err := objectWith(value, "network_id", "enable_snat", "external_fixed_ips", attrQoS)
	if err != nil || len(o) == 0 {
		return w, err
	}
	if _, err := unimplemented("a gateway's " + attrQoS)(o[attrQoS]); err != nil {
		return w, err
	}
	var idErr, snatErr, addressErr error
	w.networkID, idErr = parseAs[string](identifier)(o["network_id"])
	w.snat, snatErr = nullable(boolean)(o["enable_snat"])
	w.addresses, addressErr = parseAs[[]addressWish](nullable(addressWishes))(o["external_fixed_ips"])
	return w, errors.Join(idErr, snatErr, addressErr)
}

func (r *router) gatewayInfo() any {
	if r.gateway == nil {
		return nil
	}
	return object{"network_id": r.gateway.network.id, "enable_snat": r.snat, "external_fixed_ips": r.gateway.addresses}
}

func (r *router) gateways() any {
	if r.gateway == nil {
		return []object{}
	}
	return []object{{"network_id": r.gateway.network.id, "external_fixed_ips": r.gateway.addresses}}
}

// addressesOf skips nil ports.
func addressesOf(ports ...*port) addressList {
	return slices.Concat(each(without(ports, nil), func(p *port) addressList { return p.addresses })...)
}

func (r *router) ports() []*port { return append(slices.Clip(r.interfaces), r.gateway) }

func (st *state) createRouter(c caller, f fields) (*router, error) {
	r := &router{record: st.newRecord(f), adminUp: true}
	if err := checkZoneHints(f); err != nil {
		return nil, err
	}
	if err := st.setRouter(c, r, f); err != nil {
		return nil, err
	}
	st.routers.insert(r)
	return r, nil
}

func (st *state) updateRouter(c caller, r *router, f fields) (*router, error) {
	if err := st.setRouter(c, r, f); err != nil {
		return nil, err
	}
	st.touch(&r.record)
	return r, nil
}

// setRouter changes nothing when it fails.
func (st *state) setRouter(c caller, r *router, f fields) error {
	routes := r.routes
	if assign(f, "routes", &routes) && !f.has(attrGateway) {
		if err := r.checkRoutes(routes, nil); err != nil {
			return err
		}
	}
	if wish, _ := f[attrGateway].(gatewayWish); f.has(attrGateway) {
		if err := st.setGateway(c, r, wish, routes); err != nil {
			return err
		}
	}
	r.routes = routes
	r.setText(f)
	assign(f, "admin_state_up", &r.adminUp)
	return nil
}

func (st *state) setGateway(c caller, r *router, w gatewayWish, routes []hostRoute) error {
	if (w.snat != nil || w.addresses != nil) && !c.isAdmin() {
		return forbidden("update_router:" + attrGateway)
	}
	n, err := st.gatewayNetwork(c, w)
	if err != nil {
		return err
	}
	if err := (&router{record: r.record, interfaces: r.interfaces}).checkRoutes(routes, n.subnets); err != nil {
		return err
	}
	switch old := r.gateway; {
	case old != nil && old.network == n && len(w.addresses) > 0:
		// Neutron compares the sets of addresses and of subnets, and so misses a second address in a subnet.
		if namesAll(old.addresses, w.addresses) {
			break
		}
		_, err = st.updatePort(st.operator(), old, fields{"fixed_ips": w.addresses})
	case old != nil && old.network != n || old == nil && w.networkID != "":
		err = st.replaceGateway(r, n, w)
	}
	if err == nil {
		r.snat = w.snat != false
	}
	return err
}

// namesAll reports whether wishes name exactly the addresses that there are, and no other subnet.
func namesAll(addresses addressList, wishes []addressWish) bool {
	named := 0
	for _, w := range wishes {
		if !slices.ContainsFunc(addresses, func(a address) bool { return a.addr == w.addr || !w.addr.IsValid() && a.subnet.id == w.subnetID }) {
			return false
		}
		if w.addr.IsValid() {
			named++
		}
	}
	return named == len(addresses)
}

// gatewayNetwork returns an empty network for a wish to have no gateway.
func (st *state) gatewayNetwork(c caller, w gatewayWish) (*network, error) {
	if w.networkID == "" {
		return &network{}, nil
	}
	n, err := st.networks.find(c, w.networkID)
	if err != nil {
		return nil, err
	}
	if !n.external() {
		return nil, badResource("router", "Network %s is not an external network", n.id)
	}
	for _, s := range n.subnets {
		if s.gateway.IsValid() && slices.ContainsFunc(w.addresses, func(a addressWish) bool { return a.addr == s.gateway }) {
			return nil, badResource("router", "External IP %s is the same as the gateway IP", s.gateway)
		}
	}
	return n, nil
}

func (st *state) replaceGateway(r *router, n *network, w gatewayWish) (err error) {
	old := r.gateway
	if old != nil && len(st.routedBy(r)) > 0 {
		return conflict("RouterExternalGatewayInUseByFloatingIp", "Gateway cannot be updated for router %s, since a gateway "+
			"to external network %s is required by one or more floating IPs.", r.id, old.network.id)
	}
	var next *port
	if w.networkID != "" {
		if err := (&router{interfaces: r.interfaces}).checkNewSubnets(n.subnets); err != nil {
			return err
		}
		if next, err = st.addServicePort(n, "", gatewayOwner, r.id, w.addresses); err != nil {
			return err
		}
	}
	if old != nil {
		st.dropPort(old)
	}
	r.gateway = next
	st.plugGateway(r)
	r.revision += 2
	return nil
}

// checkNewSubnets refuses subnets that would make the router's own routes ambiguous.
func (r *router) checkNewSubnets(subnets []*subnet) error {
	known := each(addressesOf(r.interfaces...), func(a address) *subnet { return a.subnet })
	if r.gateway != nil {
		known = append(known, r.gateway.network.subnets...)
	}
	for _, s := range subnets {
		if i := slices.IndexFunc(known, func(k *subnet) bool { return k.cidr.Overlaps(s.cidr) }); i >= 0 {
			return badResource("router", "Cidr %s of subnet %s overlaps with cidr %s of subnet %s", s.cidr, s.id, known[i].cidr, known[i].id)
		}
	}
	return nil
}

// checkRoutes requires each next hop to be on a subnet of the router, or on one of further.
func (r *router) checkRoutes(routes []hostRoute, further []*subnet) error {
	if len(routes) > maxExtraRoutes {
		return invalid("RoutesExhausted", "Unable to complete operation for %s. The number of routes exceeds the maximum %d.", r.id, maxExtraRoutes)
	}
	own := append(addressesOf(r.ports()...), each(further, func(s *subnet) address { return address{subnet: s} })...)
	for _, route := range routes {
		if !slices.ContainsFunc(own, func(a address) bool { return a.subnet.cidr.Contains(route.NextHop) }) ||
			slices.ContainsFunc(own, func(a address) bool { return a.addr == route.NextHop }) {
			return invalid("InvalidRoutes", "Invalid format for routes: the nexthop %s is not connected with router, or is used by it", route.NextHop)
		}
	}
	return nil
}

// changeExtraRoutes serves add_extraroutes and remove_extraroutes. Both may be repeated.
func changeExtraRoutes(add bool) action[*router] {
	return func(st *state, _ caller, r *router, body object) (any, error) {
		wrapped, _ := body["router"].(object)
		named, err := parameter[[]hostRoute](wrapped, "routes", setOf(parseRoute))
		if err != nil {
			return nil, err
		}
		routes := slices.DeleteFunc(slices.Clone(r.routes), among(named))
		if add {
			routes = append(routes, named...)
		}
		slices.SortFunc(routes, func(a, b hostRoute) int {
			return cmp.Or(a.Destination.Compare(b.Destination), a.NextHop.Compare(b.NextHop))
		})
		if err := r.checkRoutes(routes, nil); err != nil {
			return nil, err
		}
		r.routes = routes
		st.touch(&r.record)
		return nil, nil
	}
}

func (st *state) deleteRouter(r *router) error {
	if len(r.interfaces) > 0 {
		return conflict("RouterInUse", "Router %s has ports still attached: %s", r.id, strings.Join(each(r.interfaces, idOf), ", "))
	}
	if err := st.replaceGateway(r, nil, gatewayWish{}); err != nil {
		return err
	}
	st.routers.remove(r)
	return nil
}

// routerBetween returns a router that joins a subnet to an external network, if
// there is one. It prefers the one that is the subnet's gateway.
func (st *state) routerBetween(s *subnet, external *network) (found *router) {
	for _, r := range st.routers.filter(func(r *router) bool { return r.gateway != nil && r.gateway.network == external }) {
		if at := r.addressOn(s); at.IsValid() && (found == nil || at == s.gateway) {
			found = r
		}
	}
	return found
}

func (r *router) addressOn(s *subnet) netip.Addr {
	return first(addressesOf(r.interfaces...).on(s)).addr
}
