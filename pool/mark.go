package pool

import (
	"fmt"
	"regexp"
)

// IdleName is the name of a port that nobody holds.
const IdleName = "available-port"

// Mark says which deployment a port belongs to. Its String is the port's
// description, and a stored format that every later version reads:
//
//	portpool/v1 id=<ID> driver=<Driver> record=<names|held|adopted>[ use=once]
//
// A script can pre-create a port by giving it this description and [IdleName].
type Mark struct {
	// ID is [Config.ID].
	ID string
	// Driver names the backend that made the port, such as "neutron" or "nested".
	Driver string
	Record RecordMode
	// SingleUse marks a port whose owner chose its addresses or MAC. It is deleted on release.
	SingleUse bool
}

// RecordMode says where to learn who holds a port.
type RecordMode string

const (
	// RecordNames marks a port whose name is its owner.
	RecordNames RecordMode = "names"
	// RecordHeld marks a port whose owner [Config.Held] knows.
	RecordHeld RecordMode = "held"
	// RecordAdopted is RecordHeld for a port that came through [Config.Adopt],
	// and therefore keeps its tags and device owner.
	RecordAdopted RecordMode = "adopted"
)

const markWord = `[a-z0-9][a-z0-9._-]{0,127}`

var (
	idPattern     = regexp.MustCompile(`(?i)^` + markWord + `$`)
	driverPattern = regexp.MustCompile(`^` + markWord + `$`)
	markPattern   = regexp.MustCompile(`^portpool/v1 id=((?i)` + markWord + `) driver=(` + markWord + `) record=(names|held|adopted)( use=once)?$`)
)

// String returns the description of a port with this mark.
func (m Mark) String() string {
	text := fmt.Sprintf("portpool/v1 id=%s driver=%s record=%s", m.ID, m.Driver, m.Record)
	if m.SingleUse {
		return text + " use=once"
	}
	return text
}

// markFor returns the description that a port of ours should have.
func (c Config) markFor(driver string, from origin, singleUse bool) string {
	record := RecordHeld
	switch {
	case c.Held == nil:
		record = RecordNames
	case from == adopted:
		record = RecordAdopted
	}
	return Mark{ID: c.ID, Driver: driver, Record: record, SingleUse: singleUse}.String()
}

// ParseMark reads a port's description, and reports whether it is a mark.
func ParseMark(description string) (Mark, bool) {
	match := markPattern.FindStringSubmatch(description)
	if match == nil {
		return Mark{}, false
	}
	return Mark{ID: match[1], Driver: match[2], Record: RecordMode(match[3]), SingleUse: match[4] != ""}, true
}
