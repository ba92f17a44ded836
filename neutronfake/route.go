package neutronfake

import (
	"net/http"
	"strings"
)

type handler func(*state, *request) (reply, error)

// A route is one method on one shape of path.
type route struct {
	op        Op
	handle    handler
	one, many string // the body's key for one item, and for a list of them
	lists     bool
	target    func(*state, *request) (*record, error) // what If-Match is about
	parent    func(*state, caller, string) (*record, error)
	needs     flags
}

// A routeTable is keyed like "GET /v2.0/ports/{}/tags", where {} is any id.
type routeTable map[string]route

var (
	routes     = newRoutes()
	routeStems = routes.stems()
)

// unserved is what the labs' Neutron serves and the fake does not.
var unserved = strings.Fields(`agents/{}/{} auto-allocated-topology availability_zones default-security-group-rules flavors
	floatingip-pools floatingip_pools ports/{}/bindings service-providers service_profiles
	qos/alias-bandwidth-limit-rules qos/alias-dscp-marking-rules qos/alias-minimum-bandwidth-rules qos/alias-minimum-packet-rate-rules
	qos/alias_bandwidth_limit_rules qos/alias_dscp_marking_rules qos/alias_minimum_bandwidth_rules qos/alias_minimum_packet_rate_rules
	qos/policies/{}/minimum-packet-rate-rules qos/policies/{}/minimum_packet_rate_rules qos/policies/{}/packet_rate_limit_rules
	qos/rule-types/{} routers/{}/add_external_gateways routers/{}/remove_external_gateways routers/{}/update_external_gateways
	subnetpools/{}/add_prefixes subnetpools/{}/onboard_network_subnets subnetpools/{}/remove_prefixes`)

func newRoutes() routeTable {
	t := routeTable{}
	for _, res := range []interface{ addRoutes(routeTable) }{
		networks, segments, subnets, subnetPools, scopes, ports, trunks, groups, rules, addressGroups,
		routers, floatingIPs, forwardings, grants, qosPolicies, agents,
	} {
		res.addRoutes(t)
	}
	for kind := range qosKinds {
		qosRules(kind).addRoutes(t)
	}
	t["GET /v2.0/qos/rule-types"] = route{op: OpListQosRuleTypes, handle: listQoSRuleTypes, needs: withQoS}

	trunks.addAction(t, "add_subports", OpAddSubports, changeSubports((*state).addSubports))
	trunks.addAction(t, "remove_subports", OpRemoveSubports, changeSubports((*state).removeSubports))
	t.add("GET /v2.0/trunks/{}/get_subports", OpGetSubports, getSubports)
	routers.addAction(t, "add_router_interface", OpAddRouterInterface, (*state).addInterface)
	routers.addAction(t, "remove_router_interface", OpRemoveRouterInterface, (*state).removeInterface)
	routers.addAction(t, "add_extraroutes", OpUpdateRouter, changeExtraRoutes(true))
	routers.addAction(t, "remove_extraroutes", OpUpdateRouter, changeExtraRoutes(false))
	addressGroups.addAction(t, "add_addresses", OpUpdateAddressGroup, (*state).addAddresses)
	addressGroups.addAction(t, "remove_addresses", OpUpdateAddressGroup, (*state).removeAddresses)

	t.add("GET /v2.0/quotas", OpListQuotas, listQuotas)
	t.add("GET /v2.0/quotas/tenant", OpGetQuota, getQuotaProject("tenant"))
	t.add("GET /v2.0/quotas/project", OpGetQuota, getQuotaProject("project"))
	t.add("GET /v2.0/quotas/{}", OpGetQuota, getQuota)
	t.add("GET /v2.0/quotas/{}/default", OpGetQuota, getDefaultQuota)
	t.add("GET /v2.0/quotas/{}/details", OpGetQuotaDetails, getQuotaDetails)
	t.add("PUT /v2.0/quotas/{}", OpUpdateQuota, updateQuota)
	t.add("DELETE /v2.0/quotas/{}", OpDeleteQuota, deleteQuota)

	t.add("GET /v2.0/network-ip-availabilities", OpListIPAvailabilities, listAvailabilities)
	t.add("GET /v2.0/network-ip-availabilities/{}", OpGetIPAvailability, getAvailability)

	t.add("GET ", OpGetVersions, getVersions)
	t.add("GET /v2.0", OpGetVersions, getResources)
	t.add("GET /v2.0/extensions", OpListExtensions, listExtensions)
	t.add("GET /v2.0/extensions/{}", OpGetExtension, getExtension)

	t.add("GET /v3", OpGetVersions, getKeystoneVersion)
	t.add("POST /v3/auth/tokens", OpCreateToken, createToken)
	t.add("GET /v3/auth/tokens", OpGetToken, getToken)
	t.add("HEAD /v3/auth/tokens", OpGetToken, getToken)
	t.add("DELETE /v3/auth/tokens", OpDeleteToken, deleteToken)
	addIdentityRoutes(t)

	for _, method := range []string{"PUT", "DELETE"} {
		t.add(method+" /v2.0/agents/{}", OpUnknown, refusing(notImplemented("changes to agents")))
	}
	for _, path := range unserved {
		t.add("* /v2.0/"+path, OpUnknown, refusing(notImplemented(strings.ReplaceAll(path, "{}", "ID"))))
	}
	t.add("* /v3/{}", OpUnknown, func(_ *state, r *request) (reply, error) {
		return reply{}, notImplemented(r.method + " " + r.path)
	})
	return t
}

func (t routeTable) add(pattern string, op Op, handle handler) {
	t[pattern] = route{op: op, handle: handle}
}

// stems returns the paths of the routes, and all that they begin with.
func (t routeTable) stems() map[string]bool {
	stems := map[string]bool{}
	for pattern := range t {
		for _, path, _ := strings.Cut(pattern, " "); path != ""; path = path[:strings.LastIndex(path, "/")] {
			stems[path] = true
		}
	}
	return stems
}

// findRoute also returns the parts of the path that stand for {}.
func findRoute(method, path string) (route, []string) {
	var shape string
	var ids []string
	_, path, _ = strings.Cut(strings.TrimSuffix(strings.TrimSuffix(path, "/"), ".json"), "/")
	for part := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if next := shape + "/" + part; part != "{}" && routeStems[next] {
			shape = next
		} else {
			shape, ids = shape+"/{}", append(ids, part)
		}
		if !routeStems[shape] {
			break
		}
	}
	if found, ok := routes[method+" "+shape]; ok {
		return found, ids
	}
	refusal := errNoSuchPath
	if _, readable := routes["GET "+shape]; readable {
		refusal = genericError(http.StatusMethodNotAllowed)
	}
	if isKeystonePath(shape) {
		shape = "/v3/{}"
	}
	for ; shape != ""; shape = shape[:strings.LastIndex(shape, "/")] {
		if found, ok := routes["* "+shape]; ok {
			return found, nil
		}
	}
	return route{op: OpUnknown, handle: refusing(refusal)}, nil
}

// serve runs a route, if the server has it and its parent exists.
func (rt route) serve(st *state, r *request) (answer reply, err error) {
	if !st.offers(rt.needs) {
		return reply{}, errNoSuchPath
	}
	if rt.parent != nil {
		if r.parent, err = rt.parent(st, r.caller, r.ids[0]); err != nil {
			return reply{}, err
		}
	}
	return rt.handle(st, r)
}

func refusing(err error) handler {
	return func(*state, *request) (reply, error) { return reply{}, err }
}
