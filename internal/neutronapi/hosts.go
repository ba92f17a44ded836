package neutronapi

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/portpool/portpool/pool"
)

// Host is what a host's switching agents report.
type Host struct {
	Alive            bool
	PhysicalNetworks []string
}

// Hosts returns the hosts that have a switching agent, by name. It is empty
// without the admin role, and for Neutron backends that have no agents.
func (c *Client) Hosts(ctx context.Context) (map[string]Host, error) {
	type agent struct {
		Host           string
		Type           string `json:"agent_type"`
		Alive          bool
		Configurations map[string]json.RawMessage
	}
	agents, err := list[agent](ctx, c, "agents", url.Values{"fields": {"id", "host", "agent_type", "alive", "configurations"}})
	if err != nil && !hidden(err) {
		return nil, err
	}
	hosts := map[string]Host{}
	for _, a := range agents {
		// OVN's metadata agent repeats its chassis' mappings, but binds nothing.
		if physnets, switches := mappings(a.Configurations); switches && !strings.Contains(a.Type, "Metadata") {
			known := hosts[a.Host]
			hosts[a.Host] = Host{Alive: known.Alive || a.Alive, PhysicalNetworks: append(known.PhysicalNetworks, physnets...)}
		}
	}
	return hosts, nil
}

// mappings reads an agent's physical networks. OVN writes "physnet:bridge,...",
// and the Open vSwitch, Linux bridge and SR-IOV agents each have an object.
func mappings(configurations map[string]json.RawMessage) (physnets []string, found bool) {
	var pairs string
	if json.Unmarshal(configurations["bridge-mappings"], &pairs) == nil {
		found = true
		for pair := range strings.SplitSeq(pairs, ",") {
			if physnet, _, ok := strings.Cut(pair, ":"); ok {
				physnets = append(physnets, strings.TrimSpace(physnet))
			}
		}
	}
	for _, key := range []string{"bridge_mappings", "interface_mappings", "device_mappings"} {
		var devices map[string]json.RawMessage
		if json.Unmarshal(configurations[key], &devices) == nil {
			physnets, found = slices.AppendSeq(physnets, maps.Keys(devices)), true
		}
	}
	return physnets, found
}

// Segments returns the physical network of each of a network's segments, by
// segment id; a tunnel has "". It is empty without the admin role.
func (c *Client) Segments(ctx context.Context, networkID string) (map[string]string, error) {
	type segment struct {
		ID              string
		NetworkID       string `json:"network_id"`
		PhysicalNetwork string `json:"physical_network"`
	}
	segments, err := listAmong(ctx, c, "segments", []string{"id", "network_id", "physical_network"},
		"network_id", []string{networkID}, func(s *segment) string { return s.NetworkID })
	if err != nil && !hidden(err) {
		return nil, err
	}
	physnets := map[string]string{}
	for _, s := range segments {
		physnets[s.ID] = s.PhysicalNetwork
	}
	return physnets, nil
}

// hidden reports a path that is closed to us. Some clouds close the admin's paths at their gateway.
func hidden(err error) bool {
	failure, ok := errors.AsType[*pool.CallError](err)
	return notServed(err) || ok && failure.Status == http.StatusForbidden
}

// unlessRefused drops Neutron's own word that a path is closed to us. A gateway's may be a passing fault.
func unlessRefused(err error) error {
	if notServed(err) || errors.Is(err, pool.ErrForbidden) {
		return nil
	}
	return err
}
