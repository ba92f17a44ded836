package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"
)

// Config sets up a Manager. Start from [DefaultConfig], since a zero Min, CoolDown
// or IdleTTL turns that feature off rather than choosing a default.
type Config struct {
	// ID names this deployment and marks its ports: up to 128 letters, digits
	// and ".-_", the first a letter or digit. Run one Manager per ID. Two may
	// overlap for less than CoolDown; if both stay up, one stops handing out ports.
	ID string
	// Min refills a stock that has fewer idle ports. The pools of one host and
	// network share a stock, whatever their groups. 0 creates for waiters only.
	Min int
	// Max is the most idle ports in a pool. 0 means no cap.
	Max int
	// Batch is the ports per refill and the most in one create, from 1 to 500.
	Batch int
	// CoolDown is how long a returned port's address and VLAN rest before reuse.
	CoolDown time.Duration
	// IdleTTL deletes the ports above Min that a pool has not needed for this
	// long, and a whole pool that has had no lease for this long. 0 means never.
	IdleTTL time.Duration

	// Held makes the integrator's store the record of who holds which port, so
	// that a warm Acquire and Release need no request. Keep this order: Acquire,
	// save durably, plug; later unplug, forget, Release.
	//
	// It is called at recovery, every few seconds for a minute after that, at each
	// reconcile, and before a port is reused or deleted that the Manager did not
	// see released. It should read the store uncached, and fail if the store is
	// missing. Its deadline is CallTimeout at first, and it is tried again. It may
	// be called concurrently, and may call Lookup, Stats and Snapshot.
	//
	// If it is nil, the ports' names are the record.
	Held func(ctx context.Context) ([]Holding, error)
	// Live lists the owners that still exist. If it is set, the Manager calls
	// [Manager.Prune] with it after recovery, and then every ReconcileEvery. So an owner
	// whose Release never came loses its port. Failures are logged.
	Live func(ctx context.Context) ([]string, error)
	// NamePorts writes owners' names in the background when Held is set, for
	// people who read "openstack port list". It costs two writes a lease.
	NamePorts bool
	// PortName replaces [IdleName] when Held is set. Leased ports then keep the name
	// that they were made with, so choose one that does not say "free".
	PortName string
	// QuietSince is for a program that starts a Manager for each call, under a lock:
	// from that time on, no other Manager with this ID has run, or has had a write
	// under way. Without Held, ports that have rested are then reused at once.
	// If it is zero, an earlier Manager is taken to be still at work.
	QuietSince time.Time
	// Adopt takes in ports that Kuryr, Heat or a script made. It needs Held.
	// Leased ones are marked only once released, so keep it set until then.
	Adopt *Adoption
	// Tags are put on every port, at the cost of one request for each new port.
	Tags []string

	// NoPool creates a port for each Acquire and deletes it on Release.
	NoPool bool
	// SizeFor adjusts the sizes for one pool, when it is made or resized. It is given those
	// of this Config. It must return at once, and must not call the Manager.
	// Sizes that [New] would refuse are logged and ignored.
	SizeFor func(key Key, size Size) Size
	// IdleBudget is the most idle ports in all pools together. 0 means no cap.
	IdleBudget int
	// FollowDemand lets a stock earn idle ports beyond Min, whatever IdleTTL says:
	// none for a lone pod, and once owners keep coming, a few, or enough for the
	// bursts of the last three hours. The IdleBudget then goes to the stocks that are used most.
	FollowDemand bool

	// MaxCalls is a ceiling on the calls to Neutron at once. Below it, their number
	// follows Neutron's latency. 0 means 128.
	MaxCalls int
	// MaxCallsPerPool is the most creates at once for one pool's waiters. 0 means 4;
	// with fewer, they too often land on one of Neutron's API workers.
	MaxCallsPerPool int
	// CallTimeout is the deadline of a call, which gets a tenth more for each
	// port it writes. 0 means 30 seconds.
	CallTimeout time.Duration
	// SettleTimeout is how long a port may take to reach the status it should
	// have before it is replaced: ACTIVE for a subport, DOWN for a returned
	// bare-metal port. 0 means one minute.
	SettleTimeout time.Duration
	// ReconcileEvery is the time between comparisons with Neutron. 0 means 5 minutes.
	ReconcileEvery time.Duration
	// TurnTTL is how long a TryAcquire keeps its turn, and a Watch keeps
	// watching, without being repeated. 0 means 5 minutes.
	TurnTTL time.Duration

	// Logger gets failures and repairs. Nil means [slog.Default].
	Logger *slog.Logger
	// OnEvent is called for each event in order, on a goroutine of its own, and
	// may call the Manager. A slow callback never stalls the pool; once it is
	// 65,536 events behind, further ones are dropped and counted.
	OnEvent func(Event)
}

// Size is the part of a Config that can differ between pools.
type Size struct {
	Min, Max, Batch int
	NoPool          bool
}

// Adoption says which unmarked ports become the Manager's, to hand out and to
// delete. A port must meet every condition. Ports with another deployment's
// mark are never taken, nor are plugged bare-metal ports that Held does not list.
type Adoption struct {
	// NetworkIDs are the networks to look on. At least one is needed.
	NetworkIDs []string
	// DeviceOwners are the owners to take. Empty means "compute:kuryr" and "trunk:subport".
	DeviceOwners []string
	// Tags must all be on the port.
	Tags []string
	// Hosts lists this deployment's hosts, as in [Spec.Host]. Nil means any
	// bare-metal host, and the VMs on the nested driver's node subnets.
	Hosts func(ctx context.Context) ([]string, error)
}

const (
	maxBatch = 500
	maxTags  = 50 // Neutron's limit
)

// DefaultConfig returns the recommended settings: Min 5, no Max, Batch 10,
// CoolDown 10 seconds and IdleTTL 30 minutes.
func DefaultConfig(id string) Config {
	return Config{ID: id, Min: 5, Batch: 10, CoolDown: 10 * time.Second, IdleTTL: 30 * time.Minute}.withDefaults()
}

func (c Config) withDefaults() Config {
	c.MaxCalls = cmp.Or(c.MaxCalls, 128)
	c.MaxCallsPerPool = cmp.Or(c.MaxCallsPerPool, 4)
	c.CallTimeout = cmp.Or(c.CallTimeout, 30*time.Second)
	c.SettleTimeout = cmp.Or(c.SettleTimeout, time.Minute)
	c.ReconcileEvery = cmp.Or(c.ReconcileEvery, 5*time.Minute)
	c.TurnTTL = cmp.Or(c.TurnTTL, 5*time.Minute)
	c.Tags, c.PortName = sortedSet(c.Tags), cmp.Or(c.PortName, IdleName)
	if c.Adopt != nil {
		adopt := *c.Adopt
		adopt.NetworkIDs, adopt.Tags = sortedSet(adopt.NetworkIDs), sortedSet(adopt.Tags)
		if adopt.DeviceOwners = sortedSet(adopt.DeviceOwners); adopt.DeviceOwners == nil {
			adopt.DeviceOwners = []string{"compute:kuryr", "trunk:subport"}
		}
		c.Adopt = &adopt
	}
	return c
}

func (c Config) size() Size { return Size{Min: c.Min, Max: c.Max, Batch: c.Batch, NoPool: c.NoPool} }

func (c Config) validate() error {
	faults := slices.Concat(c.size().faults(), tagFaults("Tags", c.Tags), []error{
		notNegative("CoolDown", c.CoolDown), notNegative("IdleTTL", c.IdleTTL),
		notNegative("IdleBudget", c.IdleBudget), notNegative("MaxCalls", c.MaxCalls),
		notNegative("MaxCallsPerPool", c.MaxCallsPerPool), notNegative("CallTimeout", c.CallTimeout),
		notNegative("SettleTimeout", c.SettleTimeout), notNegative("ReconcileEvery", c.ReconcileEvery),
		notNegative("TurnTTL", c.TurnTTL),
	})
	if !idPattern.MatchString(c.ID) {
		faults = append(faults, fmt.Errorf(`ID %q must be 1 to 128 letters, digits or ".-_", and start with a letter or digit`, c.ID))
	}
	if c.PortName != "" && c.PortName != IdleName {
		faults = append(faults, c.checkFreeName("PortName", c.PortName))
	}
	if c.Adopt != nil {
		faults = append(faults, c.Adopt.faults()...)
		if c.Held == nil {
			faults = append(faults, errors.New("field Adopt needs Held, to tell free ports from those in use"))
		}
	}
	return invalid("config", faults)
}

// checkFreeName checks a name for ports that is not an owner's.
func (c Config) checkFreeName(field, name string) error {
	if c.Held == nil {
		return fmt.Errorf("field %s needs Held, since the ports' names are the record otherwise", field)
	}
	return checkText("field "+field, name)
}

func (s Size) faults() []error {
	faults := []error{notNegative("Min", s.Min), notNegative("Max", s.Max)}
	if s.Max > 0 && s.Max < s.Min {
		faults = append(faults, fmt.Errorf("field Max (%d) is below Min (%d)", s.Max, s.Min))
	}
	if s.Batch < 1 || s.Batch > maxBatch {
		faults = append(faults, fmt.Errorf("field Batch (%d) must be from 1 to %d", s.Batch, maxBatch))
	}
	return faults
}

func (a Adoption) faults() []error {
	faults := tagFaults("Adopt.Tags", a.Tags)
	if len(a.NetworkIDs) == 0 {
		faults = append(faults, errors.New("field Adopt.NetworkIDs is empty, which would match every network"))
	}
	for _, id := range a.NetworkIDs {
		faults = append(faults, checkID("an entry of Adopt.NetworkIDs", id))
	}
	for _, owner := range a.DeviceOwners {
		faults = append(faults, checkText("an entry of Adopt.DeviceOwners", owner))
		if strings.HasPrefix(owner, "network:") {
			faults = append(faults, fmt.Errorf("field Adopt.DeviceOwners has %q, whose ports belong to Neutron itself", owner))
		}
	}
	return faults
}

func tagFaults(field string, tags []string) []error {
	var faults []error
	if len(tags) > maxTags {
		faults = append(faults, fmt.Errorf("field %s has %d entries; the limit is %d", field, len(tags), maxTags))
	}
	for _, tag := range tags {
		faults = append(faults, checkText("an entry of "+field, tag))
		if strings.Contains(tag, ",") {
			faults = append(faults, fmt.Errorf("an entry of %s, %q, has a comma, which separates tags in filters", field, tag))
		}
	}
	return faults
}

func notNegative[T int | time.Duration](field string, value T) error {
	if value < 0 {
		return fmt.Errorf("field %s (%v) is negative", field, value)
	}
	return nil
}
