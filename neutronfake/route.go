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
}

// A routeTable is keyed like "GET /v2.0/ports/{id}/tags".
type routeTable map[string]route

var routes = newRoutes()

func newRoutes() routeTable {
	t := routeTable{}
	networks.addRoutes(t, OpCreateNetwork, OpListNetworks, OpGetNetwork, OpUpdateNetwork, OpDeleteNetwork)
	segments.addRoutes(t, OpCreateSegment, OpListSegments, OpGetSegment, OpUpdateSegment, OpDeleteSegment)
	subnets.addRoutes(t, OpCreateSubnet, OpListSubnets, OpGetSubnet, OpUpdateSubnet, OpDeleteSubnet)
	ports.addRoutes(t, OpCreatePort, OpListPorts, OpGetPort, OpUpdatePort, OpDeletePort)
	trunks.addRoutes(t, OpCreateTrunk, OpListTrunks, OpGetTrunk, OpUpdateTrunk, OpDeleteTrunk)
	floatingIPs.addRoutes(t, OpCreateFloatingIP, OpListFloatingIPs, OpGetFloatingIP, OpUpdateFloatingIP, OpDeleteFloatingIP)
	groups.addRoutes(t, OpCreateSecurityGroup, OpListSecurityGroups, OpGetSecurityGroup,
		OpUpdateSecurityGroup, OpDeleteSecurityGroup)
	rules.addRoutes(t, OpCreateSecurityGroupRule, OpListSecurityGroupRules, OpGetSecurityGroupRule,
		OpUnknown, OpDeleteSecurityGroupRule)
	agents.addRoutes(t, OpUnknown, OpListAgents, OpGetAgent, OpUnknown, OpUnknown)

	t["PUT /v2.0/trunks/{id}/add_subports"] = route{
		op: OpAddSubports, handle: changeSubports((*state).addSubports), many: "sub_ports", target: trunks.target,
	}
	t["PUT /v2.0/trunks/{id}/remove_subports"] = route{
		op: OpRemoveSubports, handle: changeSubports((*state).removeSubports), many: "sub_ports", target: trunks.target,
	}
	t.add("GET /v2.0/trunks/{id}/get_subports", OpGetSubports, getSubports)

	t.add("GET /v2.0/quotas", OpListQuotas, listQuotas)
	t.add("GET /v2.0/quotas/{id}", OpGetQuota, getQuota)
	t.add("GET /v2.0/quotas/{id}/default", OpGetQuota, getDefaultQuota)
	t.add("GET /v2.0/quotas/{id}/details", OpGetQuotaDetails, getQuotaDetails)
	t.add("PUT /v2.0/quotas/{id}", OpUpdateQuota, updateQuota)
	t.add("DELETE /v2.0/quotas/{id}", OpDeleteQuota, deleteQuota)

	t.add("GET /v2.0/network-ip-availabilities", OpListIPAvailabilities, listAvailabilities)
	t.add("GET /v2.0/network-ip-availabilities/{id}", OpGetIPAvailability, getAvailability)

	t.add("GET ", OpGetVersions, getVersions)
	t.add("GET /v2.0", OpGetVersions, getResources)
	t.add("GET /v2.0/extensions", OpListExtensions, listExtensions)
	t.add("GET /v2.0/extensions/{id}", OpGetExtension, getExtension)

	t.add("GET /v3", OpGetVersions, getKeystoneVersion)
	t.add("POST /v3/auth/tokens", OpCreateToken, createToken)
	t.add("GET /v3/auth/tokens", OpGetToken, getToken)
	t.add("HEAD /v3/auth/tokens", OpGetToken, getToken)
	t.add("DELETE /v3/auth/tokens", OpDeleteToken, deleteToken)
	return t
}

func (t routeTable) add(pattern string, op Op, handle handler) {
	t[pattern] = route{op: op, handle: handle}
}

func findRoute(method, path string) (found route, id, tag string) {
	path = strings.TrimSuffix(strings.TrimSuffix(path, "/"), ".json")
	if parts := strings.Split(path, "/"); len(parts) > 3 && parts[1] == "v2.0" {
		id, parts[3] = parts[3], "{id}"
		if len(parts) > 5 {
			tag, parts[5] = parts[5], "{tag}"
		}
		path = strings.Join(parts, "/")
	}
	if found, ok := routes[method+" "+path]; ok {
		return found, id, tag
	}
	refusal := errNoSuchPath
	if _, readable := routes["GET "+path]; readable && method != http.MethodGet {
		refusal = genericError(http.StatusMethodNotAllowed)
	}
	return route{op: OpUnknown, handle: refusing(refusal)}, "", ""
}

func refusing(err error) handler {
	return func(*state, *request) (reply, error) { return reply{}, err }
}
