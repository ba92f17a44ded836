package neutronfake

import (
	"maps"
	"slices"
	"sort"
	"time"
)

const (
	statusActive = "ACTIVE"
	statusDown   = "DOWN"

	vifOVS     = "ovs"
	vifUnbound = "unbound"
	vifFailed  = "binding_failed"
	vnicNormal = "normal"
)

// A binding is a port's place on a host.
type binding struct {
	host, vnic, vifType string
	profile             object
	onHost              bool // bound to host, rather than through a trunk
	justWritten         bool // set only on the copy that a reply shows

	virtual bool // OVN took it for a virtual IP, and will never report it up
	plugged bool
	active  bool
	heading bool // what active is, or will be once its delay has passed
	turn    int  // tells the latest status change from those it replaced
}

func activeOrDown(active bool) string {
	if active {
		return statusActive
	}
	return statusDown
}

func (p *port) shownProfile() any {
	switch {
	case p.trustedVIF != nil:
		shown := object{}
		maps.Copy(shown, p.profile)
		shown["trusted"] = p.trustedVIF
		return shown
	case len(p.profile) == 0:
		return rawJSON("{}")
	}
	return p.profile
}

// vifDetails is the attribute binding:vif_details.
type vifDetails struct{ *binding }

func (d vifDetails) seenBy(v view) any { return d.details(v.features) }

func (b *binding) details(features flags) rawJSON {
	switch {
	case !b.onHost:
		return "{}"
	case features.cover(since26):
		return `{"port_filter":true,"connectivity":"l2","bound_drivers":{"0":"ovn"},"bridge_name":"br-int","datapath_type":"netdev"}`
	case b.justWritten:
		return `{"port_filter":true,"connectivity":"l2"}`
	default:
		return `{"port_filter":true,"connectivity":"l2","bound_drivers":{"0":"ovn"}}`
	}
}

// bind tries to bind a port to its host. Failing is not an error to Neutron.
func (st *state) bind(p *port) {
	p.onHost = p.host != "" && p.vnic == vnicNormal && st.canBind(p.host, p.network)
	p.plugged = p.onHost && st.autoPlug
	switch {
	case p.onHost:
		p.vifType = vifOVS
	case p.host != "":
		p.vifType = vifFailed
	default:
		p.vifType = vifUnbound
	}
}

// rebind follows an update, and reports whether it tried to bind the port. Any
// update retries a binding that failed.
func (st *state) rebind(p *port, old binding, profileSent bool) bool {
	moved := p.host != old.host || p.vnic != old.vnic
	if !moved && !profileSent && p.vifType != vifFailed {
		return false
	}
	st.bind(p)
	if !moved && p.onHost && old.plugged {
		p.plugged = true
	}
	return p.host != ""
}

// A statusChange is due at a time. The state applies it when next asked, and so needs no timer.
type statusChange struct {
	at   time.Time
	port *port
	turn int
}

// refreshStatus starts a port, and its subports, towards the status they should have.
func (st *state) refreshStatus(p *port) {
	if p.parentOf != nil {
		for _, sub := range p.parentOf.sorted() {
			st.refreshStatus(sub)
		}
	}
	want, delay := p.plugged, st.deactivationDelay
	if p.subportOf != nil {
		want = p.subportOf.parent.plugged
	}
	if want = want && p.adminUp && !p.virtual; want == p.heading {
		return
	}
	if want {
		if delay = st.activationDelay; p.deviceOwner == gatewayOwner {
			delay = max(delay, time.Second)
		}
	}
	p.heading = want
	p.turn++
	switch {
	case delay <= 0:
		st.reachStatus(p)
	case delay != Never:
		change := statusChange{st.now.Add(delay), p, p.turn}
		i := sort.Search(len(st.statusChanges), func(i int) bool { return st.statusChanges[i].at.After(change.at) })
		st.statusChanges = slices.Insert(st.statusChanges, i, change)
	}
}

func (st *state) reachStatus(p *port) {
	if p.active != p.heading {
		p.active = p.heading
		st.touch(&p.record)
	}
}

// advance moves the clock, and applies the status changes that are due.
func (st *state) advance(now time.Time) {
	st.recordPorts()
	for len(st.statusChanges) > 0 && !st.statusChanges[0].at.After(now) {
		change := st.statusChanges[0]
		if st.now = change.at; change.turn == change.port.turn {
			st.reachStatus(change.port)
			st.recordPorts()
		}
		st.statusChanges = st.statusChanges[1:]
	}
	st.now = now
}
