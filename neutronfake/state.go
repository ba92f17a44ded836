package neutronfake

import (
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"
)

// state is Neutron's database. It has no lock and never waits.
type state struct {
	settings
	now time.Time

	// Requests and the exchanges around them draw from separate sources, so
	// that latency or an extra read changes no id or address.
	random, noise *rand.Rand

	networks    table[*network]
	segments    table[*segment]
	subnets     table[*subnet]
	ports       table[*port]
	groups      table[*securityGroup]
	rules       table[*rule]
	trunks      table[*trunk]
	floatingIPs table[*floatingIP]
	hosts       table[*host]

	hostsDeclared bool
	physnets      map[string]bool           // those whose hosts have been named
	defaultGroups map[string]*securityGroup // by project
	quotas        map[string]map[string]int // by project, then resource
	tokens        map[string]token
	statusChanges []statusChange // in order of time
	vmNetwork     *network
	publicNetwork *network
	lastSerial    int
}

func newState(config settings) *state {
	return &state{
		settings:      config,
		random:        rand.New(rand.NewPCG(config.seed, 1)),
		noise:         rand.New(rand.NewPCG(config.seed, 2)),
		networks:      table[*network]{schema: networkSchema},
		segments:      table[*segment]{schema: segmentSchema},
		subnets:       table[*subnet]{schema: subnetSchema},
		ports:         table[*port]{schema: portSchema},
		groups:        table[*securityGroup]{schema: groupSchema},
		rules:         table[*rule]{schema: ruleSchema},
		trunks:        table[*trunk]{schema: trunkSchema},
		floatingIPs:   table[*floatingIP]{schema: floatingIPSchema},
		hosts:         table[*host]{schema: agentSchema},
		defaultGroups: map[string]*securityGroup{},
		quotas:        map[string]map[string]int{},
		tokens:        map[string]token{},
		physnets:      map[string]bool{},
	}
}

// A record holds what all resources have in common.
type record struct {
	id, project       string
	name, description string
	tags              []string // sorted
	revision          int
	created, updated  int64 // Unix time
	deleted           bool
}

func (r *record) meta() *record { return r }

func (r *record) setText(f fields) {
	assign(f, "name", &r.name)
	assign(f, "description", &r.description)
}

func (st *state) newRecord(f fields) record {
	r := record{id: newUUID(st.random), revision: 1, created: st.now.Unix(), updated: st.now.Unix()}
	assign(f, "project_id", &r.project)
	r.setText(f)
	return r
}

func (st *state) touch(r *record) {
	r.revision++
	r.updated = st.now.Unix()
}

// serial returns a number that it has not returned before.
func (st *state) serial() int {
	st.lastSerial++
	return st.lastSerial
}

func newUUID(random *rand.Rand) string {
	var id uuid.UUID
	binary.BigEndian.PutUint64(id[:], random.Uint64())
	binary.BigEndian.PutUint64(id[8:], random.Uint64())
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80 // version 4
	return id.String()
}

// A caller is who a request acts as.
type caller struct {
	project string
	admin   bool
}

var defaultAdmin = caller{project: DefaultProjectID, admin: true}

func (c caller) owns(r *record) bool { return c.admin || r.project == c.project }
