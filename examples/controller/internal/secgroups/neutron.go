package secgroups

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/portpool/portpool/examples/controller/internal/policies"
)

const (
	callTimeout = time.Minute
	// Neutron makes a bulk's rules one by one, so a few small calls at once are quicker than a large one.
	rulesPerCall, callsPerGroup = 4, 3
)

// group is a security group as Neutron shows it. Once stored in a [cloud] it never changes.
type group struct {
	ID          string `json:"id,omitempty"`
	ProjectID   string `json:"project_id,omitempty"`
	Name        string `json:"name"`
	Description string `json:"description"`
	// Stateful is nil on a Neutron that has only stateful groups.
	Stateful *bool  `json:"stateful,omitempty"`
	Rules    []rule `json:"security_group_rules,omitempty"`
}

func (g *group) stateless() bool { return g.Stateful != nil && !*g.Stateful }

// rule is a security group rule as Neutron shows and takes it.
type rule struct {
	ID                 string             `json:"id,omitempty"`
	ProjectID          string             `json:"project_id,omitempty"`
	GroupID            string             `json:"security_group_id"`
	Description        string             `json:"description,omitempty"`
	Direction          policies.Direction `json:"direction"`
	EtherType          string             `json:"ethertype"`
	Protocol           string             `json:"protocol,omitempty"`
	Min                *int               `json:"port_range_min,omitempty"`
	Max                *int               `json:"port_range_max,omitempty"`
	RemotePrefix       string             `json:"remote_ip_prefix,omitempty"`
	RemoteGroup        string             `json:"remote_group_id,omitempty"`
	RemoteAddressGroup string             `json:"remote_address_group_id,omitempty"`
}

const icmp, icmpv6 policies.Protocol = 1, 58

// protocolNumbers has the names that Neutron takes.
var protocolNumbers = map[string]policies.Protocol{
	"": policies.AnyProtocol, "ah": 51, "dccp": 33, "egp": 8, "esp": 50, "gre": 47, "hopopt": 0, "icmp": icmp, "icmpv6": icmpv6,
	"igmp": 2, "ip": 0, "ipip": 4, "ipv6-encap": 41, "ipv6-frag": 44, "ipv6-icmp": icmpv6, "ipv6-nonxt": 59, "ipv6-opts": 60,
	"ipv6-route": 43, "ospf": 89, "pgm": 113, "rsvp": 46, "sctp": policies.SCTP, "tcp": policies.TCP, "udp": policies.UDP, "udplite": 136, "vrrp": 112,
}

// protocolNames has those that people expect to read. Others are sent as numbers.
var protocolNames = map[policies.Protocol]string{icmp: "icmp", icmpv6: "ipv6-icmp", policies.TCP: "tcp", policies.UDP: "udp", policies.SCTP: "sctp"}

// parse leaves out an address group. It reports false for a rule that it cannot read, which then allows nothing.
func (r rule) parse() (policies.Rule, bool) {
	protocol, ok := protocolNumbers[strings.ToLower(r.Protocol)]
	if number, err := strconv.Atoi(r.Protocol); err == nil {
		protocol, ok = policies.Protocol(number), true
	}
	parsed := policies.Rule{
		Direction: r.Direction, IPv6: r.EtherType == "IPv6", Group: r.RemoteGroup,
		Ports: policies.Ports{Protocol: protocol, Min: *cmp.Or(r.Min, new(policies.AnyPort)), Max: *cmp.Or(r.Max, new(policies.AnyPort))},
	}
	if parsed.IPv6 && protocol == icmp {
		parsed.Protocol = icmpv6
	}
	if r.RemotePrefix != "" {
		parsed.Prefix = parsePrefix(r.RemotePrefix)
		ok = ok && parsed.Prefix.IsValid()
	}
	return parsed.Canonical(), ok
}

// parsePrefix also takes a lone address.
func parsePrefix(text string) netip.Prefix {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen())
	}
	prefix, _ := netip.ParsePrefix(text)
	return prefix
}

// newRule takes a rule whose Group is an id.
func newRule(in *group, r policies.Rule, description string) rule {
	made := rule{ProjectID: in.ProjectID, GroupID: in.ID, Description: description, Direction: r.Direction, EtherType: "IPv4", RemoteGroup: r.Group}
	if r.IPv6 {
		made.EtherType = "IPv6"
	}
	if r.Protocol != policies.AnyProtocol {
		made.Protocol = cmp.Or(protocolNames[r.Protocol], strconv.Itoa(int(r.Protocol)))
	}
	if r.Min != policies.AnyPort {
		made.Min = &r.Min
	}
	if r.Max != policies.AnyPort {
		made.Max = &r.Max
	}
	if r.Prefix.IsValid() {
		made.RemotePrefix = r.Prefix.String()
	}
	return made
}

var (
	// ErrQuota means that the project may have no more security groups, or no more rules.
	ErrQuota = errors.New("raise the project's quotas security_group and security_group_rule, or delete NetworkPolicies")
	// errRefused marks the errors that asking again soon will not cure.
	errRefused = errors.New("see poolctl doctor")
	errGone    = errors.New("it does not exist")
)

// call makes one request, and never repeats it. Its error has Neutron's own words, and the remedy.
func call[Body, Reply any](ctx context.Context, client *gophercloud.ServiceClient, method, path string, body *Body, reply *Reply) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	options := &gophercloud.RequestOpts{OkCodes: []int{http.StatusOK, http.StatusCreated, http.StatusNoContent}}
	if body != nil {
		options.JSONBody = body
	}
	if reply != nil {
		options.JSONResponse = reply
	}
	_, err := client.Request(ctx, method, client.ServiceURL(path), options) //nolint:bodyclose // Request has read and closed it
	return explain(err)
}

func explain(err error) error {
	answer, answered := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err)
	if !answered {
		return err
	}
	var body struct {
		NeutronError struct{ Type, Message string }
	}
	_ = json.Unmarshal(answer.Body, &body) // a proxy's answer has only its status
	said := fmt.Sprintf("Neutron answered %d %s", answer.Actual, body.NeutronError.Message)
	switch kind := body.NeutronError.Type; {
	case kind == "OverQuota":
		return fmt.Errorf("%s: %w", said, ErrQuota)
	case kind == "SecurityGroupNotFound" || kind == "SecurityGroupRuleNotFound":
		return fmt.Errorf("%s: %w", said, errGone)
	case answer.Actual == http.StatusForbidden || answer.Actual == http.StatusBadRequest:
		return fmt.Errorf("%s: %w", said, errRefused)
	}
	return errors.New(said)
}

// remove succeeds if the thing is gone, whoever deleted it.
func remove(ctx context.Context, client *gophercloud.ServiceClient, path string) error {
	if err := call[struct{}, struct{}](ctx, client, http.MethodDelete, path, nil, nil); !errors.Is(err, errGone) {
		return err
	}
	return nil
}

type groupBody struct {
	Group group `json:"security_group"`
}

type rulesBody struct {
	Rules []rule `json:"security_group_rules"`
}
