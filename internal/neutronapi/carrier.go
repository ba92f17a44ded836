package neutronapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/portpool/portpool/pool"
)

// A carrier is a VM's port that lets other ports' traffic through, by address pairs.

var carrierFields = []string{"id", "project_id", "network_id", "device_owner", "mac_address", "fixed_ips", "allowed_address_pairs", "port_security_enabled"}

// CarrierAt returns the port that has an address on a network.
func (c *Client) CarrierAt(ctx context.Context, networkID string, address netip.Addr) (Port, error) {
	ports, err := c.listPorts(ctx, url.Values{"fields": carrierFields, "network_id": {networkID}}, "fixed_ips", byAddress([]netip.Addr{address}))
	if err != nil {
		return Port{}, err
	}
	for _, p := range ports {
		if p.NetworkID == networkID && slices.ContainsFunc(p.FixedIPs, func(ip FixedIP) bool { return ip.Address == address }) {
			return p, nil
		}
	}
	return Port{}, fmt.Errorf("port of host %s: %w; no port of network %s has that address", address, pool.ErrNotFound, networkID)
}

// CarriersByID returns those of the ports that exist.
func (c *Client) CarriersByID(ctx context.Context, ids []string) ([]Port, error) {
	return c.portsByID(ctx, ids, carrierFields)
}

// CarriersOn returns all ports of the networks, since Neutron has no filter for address pairs.
func (c *Client) CarriersOn(ctx context.Context, networkIDs []string) ([]Port, error) {
	return c.listPorts(ctx, url.Values{"fields": carrierFields}, "network_id", CanonicalIDs(networkIDs))
}

// maxPairRounds bounds the attempts while somebody else keeps writing the same port.
const maxPairRounds = 6

var errPairsContested = errors.New("somebody else keeps changing its address pairs, or reads do not show them yet")

// EditPairs changes a port's address pairs until a read shows that edit has nothing
// more to change, and returns the port as it then is. If-Match keeps out most other
// writers. It lets two that race both win, which the read then shows.
func (c *Client) EditPairs(ctx context.Context, portID string, edit func([]AddressPair) []AddressPair) (_ Port, failure error) {
	unlock, err := c.pairWrites.lock(ctx, portID)
	if err != nil {
		return Port{}, &pool.CallError{Op: "write address pairs", Err: err}
	}
	defer unlock()
	var sent []AddressPair // by the last write that Neutron did not refuse
	defer func() {
		if failure != nil {
			c.doubtPairs(ctx, portID, sent)
		}
	}()
	for range maxPairRounds {
		port, err := c.Port(ctx, portID)
		if err != nil {
			return Port{}, err
		}
		pairs := append([]AddressPair{}, edit(slices.Clone(port.AddressPairs))...)
		if slices.Equal(pairs, port.AddressPairs) {
			if written, _ := c.pairRevisions.Peek(portID, Recent); port.Revision != nil && *port.Revision < written {
				continue // a replica that has yet to show our last write
			}
			return port, nil
		}
		write := call{
			op: "write address pairs", method: http.MethodPut, port: portID,
			body:       map[string]map[string][]AddressPair{"port": {"allowed_address_pairs": pairs}},
			conditions: port.unchanged(),
		}
		if port, err = c.onePort(ctx, write); err == nil && port.Revision != nil {
			c.pairRevisions.Put(portID, *port.Revision)
		}
		if err == nil || errors.Is(err, pool.ErrOutcomeUnknown) {
			sent = pairs
		}
		if err != nil && !Refused(err, "RevisionNumberConstraintFailed") {
			return Port{}, err
		}
	}
	return Port{}, fmt.Errorf("port %s: %w", portID, errPairsContested)
}

// latePair is in a write that no read has confirmed, and that may land until its deadline.
type latePair struct {
	AddressPair
	portID   string
	deadline time.Time
}

func (c *Client) doubtPairs(ctx context.Context, portID string, pairs []AddressPair) {
	// The call may have spent nearly all of its time in waiting for the lock.
	deadline, _ := ctx.Deadline()
	deadline = time.Now().Add(max(time.Until(deadline), pool.DefaultConfig("").CallTimeout))
	for _, pair := range pairs {
		c.latePairs.Put(portID+" "+pair.IP+" "+pair.MAC, latePair{pair, portID, deadline})
	}
}

// LatePairs returns the pairs that a write may yet put on a port, or with no id on any.
func (c *Client) LatePairs(portID string) (pairs []AddressPair) {
	c.latePairs.ForgetIf(func(_ string, late latePair) bool {
		isOver := !time.Now().Before(late.deadline)
		if !isOver && (late.portID == portID || portID == "") {
			pairs = append(pairs, late.AddressPair)
		}
		return isOver
	})
	return pairs
}

// A pair that is lost leaves no trace of whose it was. So a port that a carrier lets
// through names that carrier in a tag, which the Manager is never shown.
const carrierTag = "portpool-parent="

func isCarrierTag(tag string) bool { return strings.HasPrefix(tag, carrierTag) }

// CarrierID returns the carrier that a port was last put on, if it has the tag.
func (p *Port) CarrierID() string {
	if i := slices.IndexFunc(p.Tags, isCarrierTag); i >= 0 {
		return strings.TrimPrefix(p.Tags[i], carrierTag)
	}
	return ""
}

// NameCarrier tags a port with its carrier, beside the tags that it has.
func (c *Client) NameCarrier(ctx context.Context, portID string, tags []string, carrierID string) error {
	return c.putTags(ctx, portID, withCarrier(tags, carrierID))
}

func withCarrier(tags []string, carrierID string) []string {
	if carrierID == "" {
		return tags
	}
	return append(slices.DeleteFunc(slices.Clone(tags), isCarrierTag), carrierTag+carrierID)
}

var pairLimitPattern = regexp.MustCompile(`maximum (\d+)`)

// PairLimit returns the most pairs that a port may have, if err is the refusal of more.
// No other answer tells it.
func PairLimit(err error) (limit int, refused bool) {
	if !Refused(err, "AllowedAddressPairExhausted") {
		return 0, false
	}
	match := pairLimitPattern.FindStringSubmatch(err.Error())
	if match == nil {
		return 0, false
	}
	limit, err = strconv.Atoi(match[1])
	return limit, err == nil
}
