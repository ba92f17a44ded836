package simulation

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/portpool/portpool/neutronfake"
	"github.com/portpool/portpool/pool"
)

const securityOff = "no port security"

// groupsFor spells the filtering that a Spec asks for, as groupsOn does.
func (w *world) groupsFor(spec pool.Spec) string {
	switch {
	case spec.Security == pool.SecurityOff:
		return securityOff
	case spec.Security == pool.SecurityGroups && len(spec.SecurityGroupIDs) == 0:
		return fmt.Sprint([]string{w.cloud.defaultGroup})
	}
	return fmt.Sprint(slices.Sorted(slices.Values(spec.SecurityGroupIDs)))
}

func groupsOn(port neutronfake.Port) string {
	if !port.PortSecurity {
		return securityOff
	}
	return fmt.Sprint(port.SecurityGroupIDs)
}

func filterOf(port neutronfake.Port) pool.Filter {
	switch {
	case !port.PortSecurity:
		return pool.Filter{Security: pool.SecurityOff}
	case len(port.SecurityGroupIDs) == 0:
		return pool.Filter{Security: pool.DenyAll}
	}
	return pool.Filter{SecurityGroupIDs: port.SecurityGroupIDs}
}

// checkWrite judges a request when it is sent, whether or not it then has an effect.
func (w *world) checkWrite(call neutronfake.Call) {
	for id := range w.cloud.foreign {
		if call.ID == id || strings.Contains(call.Body, id) {
			w.violate(foreignTouched, "%s of %s", call.Op, id)
		}
	}
	if _, lent := w.cloud.lent[call.ID]; lent && call.Method == http.MethodDelete {
		w.violate(lentDamaged, "%s of %s", call.Op, call.ID)
	}
}

// checkNewLease judges a port at the moment it is handed to a new owner.
func (t *tenant) checkNewLease(lease pool.Lease) {
	id, h := lease.Port.ID, t.history(lease.Port.ID)
	_, foreign := t.cloud.foreign[id]
	_, lent := t.cloud.lent[id]
	port, exists := t.cloud.Port(id)
	switch {
	case h.holder != nil:
		t.violate(secondOwner, "%s got %s, which %s holds", t.Owner, id, h.holder.Owner)
	case foreign:
		t.violate(foreignTouched, "%s got %s", t.Owner, id)
	case lent != t.isBorrower() || lent && id != t.PortID:
		t.violate(lentDamaged, "%s asked for %q and got %s", t.Owner, t.PortID, id)
	case !exists:
		return // auditLease asks who deleted it
	case lent:
		t.count("leases of a lent port")
	case port.NetworkID != cmp.Or(t.NetworkID, t.cloud.flat.ID):
		t.violate(wrongPort, "%s got %s, of another network", t.Owner, id)
	case time.Since(h.freed) < t.config.CoolDown:
		t.violate(dirtyPort, "%s got %s only %v after its last owner left", t.Owner, id, time.Since(h.freed))
	case len(t.Addresses) > 0 && port.FixedIPs[0].Address != t.Addresses[0], (port.MAC == chosenMAC.String()) != (t.MAC != nil):
		t.violate(wrongPort, "%s asked for %v %v, and got %+v", t.Owner, t.Addresses, t.MAC, port)
	case t.Attributes != nil:
		if !h.tampered && (port.DeviceID != t.Attributes.DeviceID || !slices.Contains(port.Tags, t.Attributes.Tags[0])) {
			t.violate(wrongPort, "%s got %s without its attributes: %+v", t.Owner, id, port)
		}
	case !h.tampered && t.residue(port) != "":
		t.violate(dirtyPort, "%s got %s with %s", t.Owner, id, t.residue(port))
	case !h.freed.IsZero():
		t.count("leases of a used port")
	}
	if !lent || h.doubted.Before(t.since) {
		t.checkPlacement(lease, t.Host)
	}
}

// checkPlacement holds a lease to the host that was asked for, and to the port that Neutron has.
func (t *tenant) checkPlacement(lease pool.Lease, host string) {
	port, exists := t.cloud.Port(lease.Port.ID)
	if !exists {
		return
	}
	spec := t.Spec
	spec.Host = host
	subnets, trunk := t.cloud.subnetsFor(spec), t.cloud.trunks[host]
	var why string
	switch {
	case port.TrunkID != trunk || trunk == "" && port.Host != host:
		why = "is on another host"
	case trunk == "" && host != "" && port.VIFType != "ovs":
		why = "is not bound"
	case port.VLAN > t.cloud.lastVLAN:
		why = "has a VLAN id outside the range"
	case len(subnets) > 0 && (len(port.FixedIPs) != 1 || !slices.Contains(subnets, port.FixedIPs[0].SubnetID)):
		why = "has no address from the right subnet"
	case len(subnets) == 0 && len(port.FixedIPs) > 0 && !t.isBorrower():
		why = "is unplaced, but keeps an address"
	default:
		why = disagreement(lease, port)
	}
	if why != "" {
		t.violate(wrongPort, "%s of %s, wanted on %q, %s: %+v", port.ID, t.Owner, host, why, port)
	}
}

// disagreement says what a CNI plugin would get wrong by going by the lease.
func disagreement(lease pool.Lease, port neutronfake.Port) string {
	sameAddress := func(a pool.Address, b neutronfake.FixedIP) bool { return a.Prefix.Addr() == b.Address }
	switch {
	case lease.Port.TrunkID != port.TrunkID || lease.Port.VLAN != port.VLAN:
		return fmt.Sprintf("has VLAN %d of trunk %q in its lease", lease.Port.VLAN, lease.Port.TrunkID)
	case port.TrunkID == "" && lease.Spec.Host != port.Host:
		return fmt.Sprintf("has host %q in its lease", lease.Spec.Host)
	case lease.Port.MAC.String() != port.MAC || !slices.EqualFunc(lease.Port.Addresses, port.FixedIPs, sameAddress):
		return fmt.Sprintf("has %v %v in its lease", lease.Port.MAC, lease.Port.Addresses)
	}
	return ""
}

// residue names something on a port that a new one would not have.
func (w *world) residue(port neutronfake.Port) string {
	mark, _ := pool.ParseMark(port.Description)
	switch {
	case mark.ID != deployment:
		return "no mark"
	case !port.AdminStateUp:
		return "admin_state_up off"
	case port.DeviceID == "left-behind":
		return "a device_id"
	case len(port.AddressPairs) > 0:
		return "address pairs"
	case len(port.DHCPOptions) > 0:
		return "DHCP options"
	case !slices.Equal(port.Tags, w.config.Tags):
		return fmt.Sprint("the tags ", port.Tags)
	case slices.ContainsFunc(w.cloud.FloatingIPs(), func(ip neutronfake.FloatingIP) bool { return ip.PortID == port.ID }):
		return "a floating IP"
	}
	return ""
}

// audit checks what must hold at every moment.
func (w *world) audit() {
	for _, t := range w.tenants {
		if t.portID != "" {
			w.auditLease(t)
		}
	}
	for id, was := range w.cloud.lent {
		port, exists := w.cloud.Port(id)
		if !exists || port.Name != was.Name || port.Description != was.Description || port.DeviceOwner != was.DeviceOwner ||
			len(port.Tags) > 0 || len(was.FixedIPs) > 0 && !slices.Equal(port.FixedIPs, was.FixedIPs) {
			w.violate(lentDamaged, "%s was %+v and is %+v", id, was, port)
		}
		w.cloud.lent[id] = port // on a routed network its first binding gives it an address
	}
	for _, subnet := range slices.Concat(w.cloud.flat.Subnets, w.cloud.routed.Subnets) {
		if now, _ := w.cloud.Subnet(subnet.ID); now.Stranded > 0 {
			w.violate(strandedAddress, "a bulk create has cost subnet %s %d addresses", subnet.ID, now.Stranded)
		}
	}
}

func (w *world) auditLease(t *tenant) {
	h := w.history(t.portID)
	port, exists := w.cloud.Port(t.portID)
	trunk := w.cloud.trunks[t.hosts[0]]
	if trunk != "" && len(t.hosts) > 1 {
		trunk, port.Host = port.TrunkID, t.hosts[0] // it is on its way to another VM
	}
	switch {
	case h.deleted:
	case !exists:
		w.violate(lostLease, "%s was deleted under %s", t.portID, t.Owner)
	case !w.held && port.Name != t.Owner:
		w.violate(secondOwner, "%s holds %s, which Neutron records as %q", t.Owner, t.portID, port.Name)
	case port.TrunkID != trunk || trunk == "" && !slices.Contains(t.hosts, port.Host):
		w.violate(wrongPort, "%s of %s is on host %q, trunk %q, not on one of %q", t.portID, t.Owner, port.Host, port.TrunkID, t.hosts)
	case !h.tampered && !slices.Contains(t.groups, groupsOn(port)):
		w.violate(wrongGroups, "%s of %s has %s, not one of %v", t.portID, t.Owner, groupsOn(port), t.groups)
	}
}

func (w *world) checkForeignPorts() {
	for id, was := range w.cloud.foreign {
		if port, _ := w.cloud.Port(id); port.Revision != was.Revision || port.TrunkID != was.TrunkID {
			w.violate(foreignTouched, "%s was %+v and is %+v", id, was, port)
		}
	}
}

// checkError allows any caller to have been killed or to have lost patience.
func (w *world) checkError(who string, err error, allowed ...error) {
	if err != nil && !isInterruption(err) && !slices.ContainsFunc(allowed, func(kind error) bool { return errors.Is(err, kind) }) {
		w.violate(wrongError, "%s: %v", who, err)
	}
}

// isInterruption is not fooled by a request's timeout that is passed off as the caller's.
func isInterruption(err error) bool {
	return errors.Is(err, errKilled) || errors.Is(err, errImpatient)
}

func (w *world) scarcities() (errs []error) {
	if w.tight.quota {
		errs = append(errs, pool.ErrQuota)
	}
	if w.tight.addresses {
		errs = append(errs, pool.ErrNoAddresses)
	}
	if w.tight.vlans {
		errs = append(errs, pool.ErrNoVLANs)
	}
	return errs
}

// goneErrors tell of a deleted port. If it goes between two listings, it is only seen to be off
// its trunk. And a successor does not believe at once that it is gone.
var goneErrors = []error{pool.ErrPortGone, pool.ErrBinding, pool.ErrNotReady}

func (t *tenant) checkAcquireError(err error) {
	defer func() { t.askedBefore = true }()
	if t.portID != "" {
		t.checkLeaseError(err)
		return
	}
	allowed := append(t.scarcities(), pool.ErrDrained)
	for id, h := range t.ports {
		// A turn that was kept, or a name that a successor found, is a lease it has not heard of yet.
		if h.deleted && t.askedBefore && err != nil && strings.Contains(err.Error(), id) {
			t.forsaken[t.Owner] = true
			allowed = append(allowed, goneErrors...)
		}
	}
	if t.Host == unknownHost || t.isBorrower() && t.NetworkID == t.cloud.routed.ID {
		allowed = append(allowed, pool.ErrBinding)
	}
	if len(t.Addresses) > 0 || t.MAC != nil {
		allowed = append(allowed, pool.ErrAddressInUse)
	}
	if t.PortID == t.cloud.rival || t.Verify && t.intruder && t.askedBefore {
		allowed = append(allowed, pool.ErrConflict)
	}
	t.checkError(t.Owner, err, allowed...)
}

// checkLeaseError judges the answer to a call about a port that the owner holds.
func (t *tenant) checkLeaseError(err error, allowed ...error) {
	switch {
	case t.isNameless():
		// After a restart it is a stranger, and may even be given a new port.
		t.forsaken[t.Owner] = true
		return
	case t.history(t.portID).deleted:
		allowed = append(allowed, goneErrors...)
	case t.Verify && (t.history(t.portID).tampered || t.inDoubt()):
		allowed = append(allowed, pool.ErrConflict, pool.ErrBinding)
	case errors.Is(err, pool.ErrUnknownOwner):
		t.violate(lostLease, "%s holds %s: %v", t.Owner, t.portID, err)
	}
	t.checkError(t.Owner, err, append(allowed, t.partialFailures()...)...)
}

// checkBindError reports whether err is a refusal, which leaves the port where it was.
func (t *tenant) checkBindError(host string, err error) (refused bool) {
	var allowed []error
	routed := t.routed && t.NetworkID == t.cloud.routed.ID
	// A lent port keeps its address, which ties it to one segment.
	if host == unknownHost || routed && (host == offSegment || t.isBorrower()) {
		allowed = append(allowed, pool.ErrBinding)
	}
	if routed && t.tight.addresses {
		allowed = append(allowed, pool.ErrNoAddresses)
	}
	t.checkLeaseError(err, allowed...)
	return err != nil && !isInterruption(err)
}
