package rig

import (
	"maps"
	"net/netip"
	"net/url"
	"slices"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/examples/controller/internal/inventory"
	"github.com/portpool/portpool/neutronfake"
)

// Group is a security group as the fake holds it.
type Group struct {
	ID, Name, Description string
	Rules                 []struct {
		ID, Direction, Ethertype, Protocol string
		Min                                int          `json:"port_range_min"`
		Max                                int          `json:"port_range_max"`
		Prefix                             netip.Prefix `json:"remote_ip_prefix"`
		Remote                             string       `json:"remote_group_id"`
	} `json:"security_group_rules"`
}

// Groups returns all security groups, and is not counted as a call.
func (r *Rig) Groups() []Group {
	groups, err := inventory.List[Group](r.t.Context(), r.Neutron.DirectClient(), "security-groups", url.Values{})
	if r.t.Context().Err() == nil {
		assert.NoError(r.t, err)
	}
	return groups
}

// Write sends Neutron a request as an operator would, and returns the id of what it made.
func (r *Rig) Write(method, path, kind string, fields map[string]any) string {
	r.t.Helper()
	var reply map[string]struct{ ID string }
	options := &gophercloud.RequestOpts{OkCodes: []int{200, 201, 204}}
	if fields != nil {
		options.JSONBody, options.JSONResponse = map[string]any{kind: fields}, &reply
	}
	client := r.Neutron.DirectClient()
	_, err := client.Request(r.t.Context(), method, client.ServiceURL(path), options)
	require.NoError(r.t, err)
	return reply[kind].ID
}

// Admit adds an ingress rule with these further fields to a group.
func (r *Rig) Admit(groupID string, fields map[string]any) string {
	r.t.Helper()
	rule := map[string]any{"security_group_id": groupID, "direction": "ingress"}
	maps.Copy(rule, fields)
	return r.Write("POST", "security-group-rules", "security_group_rule", rule)
}

// Reaches reports whether the security groups let one port open a TCP connection over IPv4 to another.
func (r *Rig) Reaches(fromID, toID string, port int) bool {
	groups := r.Groups()
	from, _ := r.Neutron.Port(fromID)
	to, _ := r.Neutron.Port(toID)
	allows := func(direction string, own, other neutronfake.Port) bool {
		for _, g := range groups {
			for _, rule := range g.Rules {
				if slices.Contains(own.SecurityGroupIDs, g.ID) && rule.Direction == direction && rule.Ethertype == "IPv4" &&
					(rule.Protocol == "" || rule.Protocol == "tcp") && (rule.Min == 0 || rule.Min <= port && port <= rule.Max) &&
					(!rule.Prefix.IsValid() || rule.Prefix.Contains(other.FixedIPs[0].Address)) &&
					(rule.Remote == "" || slices.Contains(other.SecurityGroupIDs, rule.Remote)) {
					return true
				}
			}
		}
		return !own.PortSecurity
	}
	return allows("egress", from, to) && allows("ingress", to, from)
}
