package simulation

import (
	"fmt"
	"time"

	"github.com/portpool/portpool/drivers/macvlan"
	"github.com/portpool/portpool/drivers/nested"
	"github.com/portpool/portpool/drivers/neutron"
	"github.com/portpool/portpool/neutronfake"
)

// The mixed simulation runs the default Config, in a cloud with room, and mixes the
// features. The other one squeezes a tuned Config against limits and an intruder.

const (
	mixedStorm = 2 * time.Minute
	// slowestWrite is how late a write may land. It is well within the default CallTimeout.
	slowestWrite = 12 * time.Second
	// callLimit is how long a call may take once Neutron is well.
	callLimit = 10 * time.Minute
	// restLimit is how long the Manager may take to put everything right without help.
	restLimit  = 6 * time.Hour
	pruneEvery = 10 * time.Minute
)

// An episode is something large that follows the storm.
type episode string

const (
	noEpisode        episode = "none"
	scaleDown        episode = "scale-down"
	namespaceDeleted episode = "namespace deleted"
	hostLost         episode = "host lost"
	rolesLost        episode = "roles lost"
	// portsDeleted is the one real disaster, and the only run with an operator.
	portsDeleted episode = "ports deleted"
)

// A networkChange is what the operator of the cloud does to the pods' network during the storm.
type networkChange string

const (
	unchanged   networkChange = "none"
	subnetAdded networkChange = "subnet added"
	slaacAdded  networkChange = "SLAAC subnet added"
)

// mix is all that a seed decides before the clock starts.
type mix struct {
	seed    uint64
	drivers []string // more than one go behind multi
	held    bool
	release neutronfake.Release

	slots     int // pods at a time
	faultRate float64
	readLag   time.Duration
	restarts  int
	// overlap is the longest time for which a Manager goes on serving beside its successor.
	overlap time.Duration
	change  networkChange
	episode episode
}

func newMix(seed uint64) mix {
	d := newDice(seed, 2)
	m := mix{
		seed: seed, held: d.chance(0.5), release: pick(d, neutronfake.Release21, neutronfake.Release26),
		drivers: pick(d, []string{neutron.Name}, []string{nested.Name}, []string{macvlan.Name}, []string{neutron.Name, nested.Name, macvlan.Name}),
		slots:   pick(d, 2, 3, 4, 6), faultRate: pick(d, 0, 0.05, 0.15), readLag: pick(d, 0, 0, 0, 3*time.Second),
		restarts: pick(d, 0, 1, 1, 3), overlap: pick(d, 0, 5*time.Second),
		change: pick(d, unchanged, unchanged, unchanged, unchanged, subnetAdded, slaacAdded), episode: noEpisode,
	}
	if m.change != subnetAdded && d.chance(0.2) {
		m.episode = pick(d, scaleDown, namespaceDeleted, hostLost, rolesLost, portsDeleted)
	}
	return m
}

func (m mix) String() string {
	return fmt.Sprintf("drivers=%v held=%t release=%d pods=%d faultRate=%v readLag=%v restarts=%d overlap=%v change=%q episode=%q",
		m.drivers, m.held, m.release, m.slots, m.faultRate, m.readLag, m.restarts, m.overlap, m.change, m.episode)
}
