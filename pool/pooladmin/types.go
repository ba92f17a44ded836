// Package pooladmin lets an operator inspect and steer a running pool. It has an
// HTTP handler, a server for a unix socket, and the client that examples/poolctl uses.
//
// The handler authenticates nobody: whoever can open the socket can delete idle
// ports, and lift the brake on mass loss. It also answers the four requests of
// Kuryr's pool manager.
// docs/poolctl.md lists the routes.
package pooladmin

import (
	"net/netip"
	"time"

	"github.com/portpool/portpool/pool"
)

// Status is the state of a Manager, or of the part that a [Selector] picks.
type Status struct {
	Phase pool.Phase `json:"phase"`
	// RecoveryError is why the last attempt at recovery failed.
	RecoveryError string `json:"recovery_error,omitempty"`
	// BrakeError says why the brake on mass loss is on, and is empty while it is off.
	BrakeError string `json:"brake_error,omitempty"`
	// Concurrency is that of the whole Manager, whatever the Selector.
	Concurrency Concurrency `json:"concurrency"`
	Pools       []Pool      `json:"pools"`
	Leases      []Lease     `json:"leases"`
	Waiters     []Waiter    `json:"waiters"`
}

// Concurrency is [pool.Concurrency] as JSON.
type Concurrency struct {
	Limit       int  `json:"limit"`
	UnderWay    int  `json:"under_way"`
	Queued      int  `json:"queued"`
	BreakerOpen bool `json:"breaker_open"`
}

// Spec is [pool.Spec] as JSON.
type Spec struct {
	Host             string   `json:"host,omitempty"`
	ProjectID        string   `json:"project_id,omitempty"`
	NetworkID        string   `json:"network_id,omitempty"`
	SubnetIDs        []string `json:"subnet_ids,omitempty"`
	SecurityGroupIDs []string `json:"security_group_ids,omitempty"`
	// Security is "groups", "deny-all" or "off".
	Security string `json:"security,omitempty"`
	VNICType string `json:"vnic_type,omitempty"`
}

// Selector is [pool.Selector] as JSON.
type Selector struct {
	Host            string `json:"host,omitempty"`
	ProjectID       string `json:"project_id,omitempty"`
	NetworkID       string `json:"network_id,omitempty"`
	SubnetID        string `json:"subnet_id,omitempty"`
	SecurityGroupID string `json:"security_group_id,omitempty"`
	All             bool   `json:"all,omitempty"`
}

func (s *Selector) queryFields() map[string]*string {
	return map[string]*string{
		"host": &s.Host, "project_id": &s.ProjectID, "network_id": &s.NetworkID,
		"subnet_id": &s.SubnetID, "security_group_id": &s.SecurityGroupID,
	}
}

// Counts is [pool.Counts] as JSON.
type Counts struct {
	Creating   int `json:"creating"`
	Activating int `json:"activating"`
	Idle       int `json:"idle"`
	Leased     int `json:"leased"`
	Cooling    int `json:"cooling"`
	Cleaning   int `json:"cleaning"`
	Deleting   int `json:"deleting"`
	SetAside   int `json:"set_aside"`
}

// Pool is [pool.PoolStatus] as JSON.
type Pool struct {
	Driver string `json:"driver"`
	Spec
	Min         int      `json:"min"`
	Max         int      `json:"max"`
	Ports       Counts   `json:"ports"`
	IdlePortIDs []string `json:"idle_port_ids"`
	Waiters     int      `json:"waiters"`
	Retired     bool     `json:"retired"`
	Error       string   `json:"error,omitempty"`
}

// Lease is [pool.LeaseStatus] as JSON.
type Lease struct {
	Owner string `json:"owner"`
	Spec
	PortID    string         `json:"port_id"`
	Addresses []netip.Prefix `json:"addresses"`
	VLAN      int            `json:"vlan,omitempty"`
	Active    bool           `json:"active"`
	Borrowed  bool           `json:"borrowed"`
	Error     string         `json:"error,omitempty"`
}

// Waiter is [pool.Waiter] as JSON.
type Waiter struct {
	Owner string `json:"owner"`
	Spec
	Since     time.Time       `json:"since"`
	Position  int             `json:"position"`
	Reason    pool.WaitReason `json:"reason"`
	Error     string          `json:"error,omitempty"`
	NextRetry time.Time       `json:"next_retry,omitzero"`
	Behind    string          `json:"behind,omitempty"`
}

// Report is [pool.Report] as JSON.
type Report struct {
	DryRun   bool      `json:"dry_run"`
	Listed   int       `json:"listed"`
	Findings []Finding `json:"findings"`
}

// Finding is [pool.Finding] as JSON.
type Finding struct {
	Action pool.Action `json:"action"`
	PortID string      `json:"port_id"`
	Owner  string      `json:"owner,omitempty"`
	Host   string      `json:"host,omitempty"`
	Detail string      `json:"detail"`
}

// Population asks for idle ports on some hosts.
type Population struct {
	// Hosts are node names or, for subports, the addresses of trunks' parent ports.
	// Nil asks for ports without a host.
	Hosts []string `json:"hosts"`
	// Count is how many idle ports each host's pool is to have, from 1 to 10,000.
	Count int `json:"count"`
	// The other fields replace those of [Options.Spec] if they are set. A network
	// or subnets replace both.
	ProjectID        string   `json:"project_id,omitempty"`
	NetworkID        string   `json:"network_id,omitempty"`
	SubnetIDs        []string `json:"subnet_ids,omitempty"`
	SecurityGroupIDs []string `json:"security_group_ids,omitempty"`
}

type confirmLossReply struct {
	Settled int `json:"settled"`
}

type reconcileRequest struct {
	DryRun bool `json:"dry_run"`
}
