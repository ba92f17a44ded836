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
	implicit      *rand.Rand // for ids that no request to Neutron asks for

	networks      table[*network]
	segments      table[*segment]
	subnets       table[*subnet]
	ports         table[*port]
	groups        table[*securityGroup]
	rules         table[*rule]
	trunks        table[*trunk]
	floatingIPs   table[*floatingIP]
	hosts         table[*host]
	routers       table[*router]
	forwardings   table[*forwarding]
	subnetPools   table[*subnetPool]
	scopes        table[*addressScope]
	addressGroups table[*addressGroup]
	grants        table[*grant]
	qosPolicies   table[*qosPolicy]
	qosRules      map[string]*table[*qosRule] // by kind

	hostsDeclared bool
	physnets      map[string]bool           // those whose hosts have been named
	defaultGroups map[string]*securityGroup // by project
	quotas        map[string]map[string]int // by project, then resource
	credentials   map[ApplicationCredential]token
	tokens        map[string]token
	statusChanges []statusChange // in order of time
	identities    *directory
	portHistory   map[*port][]portVersion // oldest first; kept only while reads lag
	vmNetwork     *network
	publicNetwork *network
	lastSerial    int
}

func newState(config settings) *state {
	st := &state{
		settings:      config,
		random:        rand.New(rand.NewPCG(config.seed, 1)),
		noise:         rand.New(rand.NewPCG(config.seed, 2)),
		implicit:      rand.New(rand.NewPCG(config.seed, 3)),
		networks:      table[*network]{schema: networkSchema},
		segments:      table[*segment]{schema: segmentSchema},
		subnets:       table[*subnet]{schema: subnetSchema},
		ports:         table[*port]{schema: portSchema},
		groups:        table[*securityGroup]{schema: groupSchema},
		rules:         table[*rule]{schema: ruleSchema},
		trunks:        table[*trunk]{schema: trunkSchema},
		floatingIPs:   table[*floatingIP]{schema: floatingIPSchema},
		hosts:         table[*host]{schema: agentSchema},
		routers:       table[*router]{schema: routerSchema},
		forwardings:   table[*forwarding]{schema: forwardingSchema},
		subnetPools:   table[*subnetPool]{schema: subnetPoolSchema},
		scopes:        table[*addressScope]{schema: scopeSchema},
		addressGroups: table[*addressGroup]{schema: addressGroupSchema},
		grants:        table[*grant]{schema: grantSchema},
		qosPolicies:   table[*qosPolicy]{schema: qosPolicySchema},
		qosRules:      map[string]*table[*qosRule]{},
		defaultGroups: map[string]*securityGroup{},
		quotas:        map[string]map[string]int{},
		tokens:        map[string]token{},
		physnets:      map[string]bool{},
	}
	for kind, s := range qosRuleSchemas {
		st.qosRules[kind] = &table[*qosRule]{schema: s}
	}
	return st
}

// A record holds what all resources have in common.
type record struct {
	id, project       string
	name, description string
	tags              []string // sorted
	revision          int
	created, updated  int64 // Unix time
	deleted           bool

	// These apply to some kinds only.
	parent *record // whose path it is under
	grants []*grant
	qosID  string
}

func (r *record) meta() *record { return r }

func (r *record) setText(f fields) {
	assign(f, "name", &r.name)
	assign(f, "description", &r.description)
}

func (st *state) newRecord(f fields) record {
	r := record{id: newUUID(st.random), revision: 1, created: st.now.Unix(), updated: st.now.Unix()}
	assign(f, "project_id", &r.project)
	assign(f, parentKey, &r.parent)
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
