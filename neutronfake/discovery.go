package neutronfake

import (
	"net/http"
	"slices"
	"strings"
)

// extensions are the aliases of what the fake serves, by the conditions for serving it.
var extensions = map[flags]string{
	0: `address-group address-scope agent allowed-address-pairs binding default-subnetpools ext-gw-mode external-net
		extra_dhcp_opt extraroute filter-validation fip-port-details ip-substring-filtering ip_allocation l2_adjacency multi-provider
		net-mtu net-mtu-writable network-ip-availability pagination port-mac-address-regenerate port-security project-id
		provider quota-check-limit quota_details quotas rbac-address-scope rbac-policies rbac-security-groups revision-if-match
		router security-group security-groups-normalized-cidr security-groups-remote-address-group
		security-groups-shared-filtering segment segments-peer-subnet-host-routes sorting standard-attr-description
		standard-attr-revisions standard-attr-segment standard-attr-tag standard-attr-timestamp stateful-security-group
		subnet-segmentid-writable subnet-service-types subnet_allocation trunk trunk-details`,
	since26:               "empty-string-filtering subnet-external-network",
	withQoS:               "qos qos-bw-limit-direction qos-bw-minimum-ingress qos-default qos-fip qos-port-network-policy",
	withDNS:               "dns-domain-ports dns-integration",
	withForwarding:        "expose-port-forwarding-in-fip floating-ip-port-forwarding floating-ip-port-forwarding-description floating-ip-port-forwarding-port-ranges",
	withTagsOnCreate:      "tag-ports-during-bulk-creation",
	withTrusted | since26: "port-trusted-vif",
}

func (st *state) aliases() []string {
	var aliases []string
	for needs, list := range extensions {
		if st.offers(needs) {
			aliases = append(aliases, strings.Fields(list)...)
		}
	}
	slices.Sort(aliases)
	return aliases
}

func selfLink(href string) []object { return []object{{"rel": "self", "href": href}} }

// networkPath is where the catalog has Neutron, since Keystone answers at the root.
const networkPath = "/networking"

func getVersions(st *state, r *request) (reply, error) {
	if st.keystone && r.base == r.root {
		return jsonReply(http.StatusMultipleChoices, object{"versions": object{"values": []object{keystoneVersion(r)}}}), nil
	}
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

func listExtensions(st *state, _ *request) (reply, error) {
	return jsonReply(http.StatusOK, object{"extensions": each(st.aliases(), extension)}), nil
}

func getExtension(st *state, r *request) (reply, error) {
	if !slices.Contains(st.aliases(), r.id) {
		return reply{status: http.StatusNotFound, body: []byte("404")}, nil // no NeutronError here
	}
	return jsonReply(http.StatusOK, object{"extension": extension(r.id)}), nil
}
