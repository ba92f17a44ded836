package pool

import (
	"bytes"
	"errors"
	"slices"
)

// isDeceived reports that the Manager may be wrong about who holds what. It must harm no pod all the same.
func (s *sim) isDeceived() bool {
	return s.deception == hiddenPorts || s.deception == wrongRecord || s.deception == twoLeaders
}

// checkUnharmed follows every change to a running pod's port.
func (p *pod) checkUnharmed() {
	switch port := p.port; {
	case port.deletedByIntruder:
	case port.deleted:
		p.violate("harmed pod: %s was deleted under %s", port.id, p.Owner)
	case !p.held && port.name != p.Owner:
		p.violate("harmed pod: %s runs on %s, which Neutron records as %q", p.Owner, port.id, port.name)
	case !slices.Contains(p.hosts, port.host):
		p.violate("harmed pod: %s of %s is on host %q", port.id, p.Owner, port.host)
	case port.tampered:
	case !slices.Contains(p.groups, port.group) && p.deception != twoLeaders:
		// A successor may have listed the port just before it got its groups.
		p.violate("wrong groups: %s of %s has %s", port.id, p.Owner, port.group)
	case !slices.Contains(p.devices, port.device):
		p.violate("dirty port: %s of %s has the device id %q", port.id, p.Owner, port.device)
	}
}

// checkNewLease judges a port at the moment it is handed to a new owner.
func (p *pod) checkNewLease(lease Lease) {
	port := p.cloud.port(lease.Port.ID)
	p.logf(p.Owner, "runs on %s", port.id)
	p.tally["leases"]++
	switch {
	case port.user != nil:
		p.violate("second owner: %s got %s, on which %s runs", p.Owner, port.id, port.user.Owner)
	case port.lent != (p.PortID != ""):
		p.violate("lent port damaged: %s asked for %q and got %s", p.Owner, p.PortID, port.id)
	case !p.identity().isOf(lease.Port) || p.MAC == nil && bytes.Equal(port.mac, simMAC):
		p.violate("wrong port: %s asked for %q and got %s, with %s and %s", p.Owner, p.identity(), port.id, port.address, port.mac)
	case port.lent || port.deleted:
	case p.now.Sub(port.freed) < p.config.CoolDown && !p.isDeceived():
		p.violate("dirty port: %s got %s only %v after its last pod ended", p.Owner, port.id, p.now.Sub(port.freed))
	case p.now.Sub(port.lostGroup) < p.config.CoolDown && !p.isDeceived() && !port.tampered:
		p.violate("wrong groups: %s got %s only %v after it had another group", p.Owner, port.id, p.now.Sub(port.lostGroup))
	case port.vlan != lease.Port.VLAN:
		p.violate("wrong port: %s has VLAN %d, and the lease of %s says %d", port.id, port.vlan, p.Owner, lease.Port.VLAN)
	case !port.tampered:
		p.checkAsAsked(port)
	}
	if !port.freed.IsZero() {
		p.tally["leases of a used port"]++
	}
	if len(p.Addresses) > 0 {
		p.tally["leases of a chosen address"]++
	}
}

func (p *pod) checkAsAsked(port *simPort) {
	if port.group != p.group() {
		p.violate("wrong groups: %s asked for %s, and %s has %s", p.Owner, p.group(), port.id, port.group)
	}
	if p.Attributes != nil && port.device != p.Attributes.DeviceID {
		p.violate("wrong port: %s asked for the device id %q, and %s has %q", p.Owner, p.Attributes.DeviceID, port.id, port.device)
	}
}

// checkError fails on an error that the scenario gives no cause for.
func (p *pod) checkError(err error) {
	allowed := p.refusals()
	if p.identity().String() != "" {
		allowed = append(allowed, ErrAddressInUse)
	}
	if p.PortID != "" || p.Verify && len(p.hosts) > 1 {
		allowed = append(allowed, ErrConflict) // an earlier status or binding may linger
	}
	if p.storm && !p.held && p.lag > 0 && p.kills > 0 && p.nested && p.Host == "" {
		allowed = append(allowed, ErrBinding) // until its name shows, it is a new owner that names no VM
	}
	if p.intruder {
		allowed = append(allowed, ErrPortGone, ErrBinding)
	}
	switch {
	case p.port != nil && p.port.deleted:
	case p.isDeceived():
		// An owner may have got a second port: its name was on a hidden one, or it asked both
		// leaders. Then the pod's port is set aside, and the error is about the other.
		servedTwice := !p.held && errors.Is(err, ErrConflict) || p.deception == twoLeaders && errors.Is(err, ErrPortGone)
		p.disowned = p.disowned || p.port != nil && (servedTwice || p.storm && isAny(err, ErrUnknownOwner, ErrConflict))
	case err != nil && !isAny(err, allowed...):
		p.violate("unexpected error: %s: %v", p.Owner, err)
	}
}

// checkReport fails on a finding about a lease when nothing has gone wrong.
func (s *sim) checkReport(report Report) {
	if s.intruder || s.deception != noDeception || s.faultRate > 0 || s.kills > 0 {
		return
	}
	for _, f := range report.Findings {
		if f.Owner != "" {
			s.violate("false alarm: %s of %s: %s", f.PortID, f.Owner, f.Detail)
		}
	}
}

// checkEvent fails if a mass loss is believed, since a controller evicts the pod of a port that is gone.
func (s *sim) checkEvent(event Event) {
	if event.Kind != EventPortGone || !s.weather.massLoss {
		return
	}
	if port := s.cloud.port(event.PortID); port.user != nil && !port.deleted {
		s.violate("false alarm: %s of %s is reported gone", port.id, port.user.Owner)
	}
}

func (s *sim) refusals() []error {
	allowed := []error{errKilled, errImpatient, ErrDrained}
	if s.quota < 100 {
		allowed = append(allowed, ErrQuota)
	}
	if s.addresses < 100 {
		allowed = append(allowed, ErrNoAddresses)
	}
	if s.vlans < 10 {
		allowed = append(allowed, ErrNoVLANs)
	}
	return allowed
}

// checkLedger holds the core to its own invariants.
func (p *process) checkLedger() {
	l, filed := p.core.ledger, 0
	for _, home := range l.homes {
		for state := range portStates {
			for port := range home.ports[state].all() {
				filed++
				if l.ports[port.ID] != port || port.state != state || port.home != home || port.pins < 0 || port.claimants < 0 {
					p.violate("broken ledger: %s is misfiled", port.ID)
				}
				if state == leased && (port.claim == nil || port.claim.port != port || l.claims[port.claim.owner] != port.claim) {
					p.violate("broken ledger: %s is leased to nobody", port.ID)
				}
			}
		}
	}
	if filed != len(l.ports) {
		p.violate("broken ledger: %d of its %d ports are in a pool", filed, len(l.ports))
	}
}
