package neutronfake

import (
	"net/http"
	"slices"
)

// extensions are the aliases of what the fake serves.
var extensions = []string{
	"agent", "allowed-address-pairs", "binding", "external-net", "extra_dhcp_opt", "filter-validation",
	"fip-port-details", "ip_allocation", "l2_adjacency", "net-mtu", "net-mtu-writable", "network-ip-availability",
	"pagination", "port-mac-address-regenerate", "port-security", "project-id", "provider", "quota_details", "quotas",
	"revision-if-match", "security-group", "security-groups-normalized-cidr", "segment",
	"segments-peer-subnet-host-routes", "sorting", "standard-attr-description", "standard-attr-revisions",
	"standard-attr-segment", "standard-attr-tag", "standard-attr-timestamp", "stateful-security-group",
	"subnet-segmentid-writable", "trunk", "trunk-details",
}

func selfLink(href string) []object { return []object{{"rel": "self", "href": href}} }

func getVersions(_ *state, r *request) (reply, error) {
	version := object{"id": "v2.0", "status": "CURRENT", "links": selfLink(r.base + "/v2.0/")}
	return jsonReply(http.StatusOK, object{"versions": []object{version}}), nil
}

func getResources(_ *state, r *request) (reply, error) {
	return jsonReply(http.StatusOK, object{"resources": each([]string{"network", "subnet", "port"}, func(name string) object {
		return object{"name": name, "collection": name + "s", "links": selfLink(r.base + "/v2.0/" + name + "s")}
	})}), nil
}

func extension(alias string) object {
	return object{"alias": alias, "name": alias, "description": "", "updated": "2022-10-05T00:00:00-00:00", "links": []object{}}
}

func listExtensions(*state, *request) (reply, error) {
	return jsonReply(http.StatusOK, object{"extensions": each(extensions, extension)}), nil
}

func getExtension(_ *state, r *request) (reply, error) {
	if !slices.Contains(extensions, r.id) {
		return reply{status: http.StatusNotFound, body: []byte("404")}, nil // no NeutronError here
	}
	return jsonReply(http.StatusOK, object{"extension": extension(r.id)}), nil
}
