package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/portpool/portpool/pool/internal/gate"
)

// maxHosts is well above the 5,000 nodes that Kubernetes supports.
const maxHosts = 100_000

// FilterHosts says for each host, in order, whether it can serve req, whose Host
// is ignored. If req.Owner holds a lease or req.PortID is set, the question is
// whether [Manager.Bind] could put that port there; otherwise, whether
// [Manager.Acquire] could get one. Owner may be empty.
//
// It blocks for a few requests, however many hosts there are, and reserves
// nothing. Where Neutron fails or the credentials cannot see enough, the answer
// is [VerdictUnknown]. Errors are [ErrInvalid], [ErrNotFound], [ErrPortGone], [ErrClosed],
// and [ErrConflict] if the owner's port is set aside.
func (m *Manager) FilterHosts(ctx context.Context, req Request, hosts []string) (fits []HostFit, err error) {
	req.Host, req.PortID = "", strings.ToLower(req.PortID)
	faults := append(req.faults(), checkOptionalID("PortID", req.PortID))
	if len(hosts) > maxHosts {
		return nil, fmt.Errorf("%w hosts: there are %d; the limit is %d", ErrInvalid, len(hosts), maxHosts)
	}
	for _, host := range hosts {
		faults = append(faults, checkID("a host", host))
	}
	if err := invalid("request", faults); err != nil {
		return nil, err
	}
	err = m.untilClosed(ctx, func(ctx context.Context) error {
		fits, err = m.filterHosts(ctx, req, hosts)
		return err
	})
	return fits, err
}

func (m *Manager) filterHosts(ctx context.Context, req Request, hosts []string) ([]HostFit, error) {
	held, pinned, err := m.portToPlace(ctx, req)
	if errors.Is(err, ErrConflict) {
		return nil, err
	}
	spec := req.canonical()
	spec.SubnetIDs = lowerSet(spec.SubnetIDs)
	if held != nil {
		spec.NetworkID = held.Spec.NetworkID
		if pinned {
			spec.SubnetIDs = held.Spec.SubnetIDs
		}
	}
	sites := make([]Site, len(hosts))
	if err == nil && (held == nil || !held.Port.isSubport()) {
		err = m.survey(ctx, spec, hosts, sites)
	}
	if ctx.Err() != nil || isAny(err, ErrInvalid, ErrNotFound, ErrPortGone) {
		return nil, errors.Join(err, ctx.Err())
	}

	m.lock()
	defer m.unlock()
	if err != nil {
		m.outbox.warn("could not survey hosts", "error", err)
	}
	spare := m.subnetsWithSparePorts()
	fits := make([]HostFit, len(hosts))
	yield := m.yielder()
	for i, host := range hosts {
		switch {
		case held != nil:
			fits[i] = fitForPort(canonicalHost(host), sites[i], *held, spec)
		case req.PortID == "":
			fits[i] = m.fitForNewPort(canonicalHost(host), sites[i], spec, spare)
		}
		fits[i].Host = host
		yield()
	}
	return fits, nil
}

// portToPlace returns the port that the request is about, if there is one, and
// whether it must keep its addresses.
func (m *Manager) portToPlace(ctx context.Context, req Request) (held *Handle, pinned bool, err error) {
	m.locked(func() {
		if c := m.claims[req.Owner]; c != nil && c.isHeld() {
			if _, err = m.heldBy(req.Owner); err == nil {
				held, pinned = new(c.port.handle()), !c.port.origin.isOurs()
			}
		}
	})
	if held != nil || err != nil || req.PortID == "" {
		return held, pinned, err
	}
	seen, err := m.neutron.find(ctx, req.PortID)
	if err != nil {
		return nil, false, err
	}
	return &seen.Handle, true, nil
}

// survey fills in sites, or leaves them unknown.
func (m *Manager) survey(ctx context.Context, spec Spec, hosts []string, sites []Site) error {
	surveyor, ok := m.neutron.backend.(Surveyor)
	if err := spec.validate(); err != nil || !ok || len(hosts) == 0 {
		return err
	}
	return m.neutron.call(ctx, gate.Caller, "survey", 0, func(ctx context.Context) error {
		answer, err := surveyor.Survey(ctx, spec, hosts)
		if err == nil {
			copy(sites, answer)
		}
		return err
	})
}

func misfit(reason Misfit) HostFit { return HostFit{Fits: VerdictNo, Reason: reason} }

// fitForSite gives the answers that hold for any port.
func fitForSite(site Site, spec Spec) (fit HostFit, decided bool) {
	switch {
	case site.Reaches == VerdictNo:
		return misfit(MisfitNoSegment), true
	case site.Reaches == VerdictUnknown:
		return HostFit{}, true
	case !containsAll(site.SubnetIDs, spec.SubnetIDs):
		return misfit(MisfitOtherSegment), true
	}
	return HostFit{}, false
}

func fitForAddress(hasAddress Verdict) HostFit {
	if hasAddress == VerdictNo {
		return misfit(MisfitSegmentFull)
	}
	return HostFit{Fits: hasAddress}
}

func fitForPort(host string, site Site, held Handle, spec Spec) HostFit {
	switch {
	case held.Spec.Host == host:
		return HostFit{Fits: VerdictYes}
	case held.Port.isSubport():
		return misfit(MisfitOtherTrunk)
	}
	if fit, decided := fitForSite(site, spec); decided {
		return fit
	}
	if len(held.Spec.SubnetIDs) > 0 && containsAll(site.SubnetIDs, held.Spec.SubnetIDs) {
		return HostFit{Fits: VerdictYes}
	}
	// Bind waits for nothing, so other pools' idle ports are of no use to it.
	return fitForAddress(site.HasAddress)
}

func (m *Manager) fitForNewPort(host string, site Site, spec Spec, spare map[string]bool) HostFit {
	var warm, onHost int
	for _, p := range m.byHost[host] {
		onHost += p.count(unleased...) + p.count(deleting)
		if spec.contradiction(*p.spec) == "" && (spec.VNICType != "" || p.key.vnicType == "normal") {
			warm += p.count(idle)
		}
	}
	if warm > 0 {
		return HostFit{Fits: VerdictYes, Warm: warm}
	}
	if fit, decided := fitForSite(site, spec); decided {
		return fit
	}
	if site.TrunkFull && onHost == 0 {
		return misfit(MisfitTrunkFull)
	}
	if site.HasAddress == VerdictNo && slices.ContainsFunc(site.SubnetIDs, func(id string) bool { return spare[id] }) {
		return HostFit{Fits: VerdictYes} // a waiter takes over another pool's address
	}
	return fitForAddress(site.HasAddress)
}

// subnetsWithSparePorts returns the subnets in which a waiter could take over an address.
func (l *ledger) subnetsWithSparePorts() map[string]bool {
	spare := map[string]bool{}
	for _, p := range l.pools {
		if p.count(unleased...)+p.count(deleting) > p.waiters.Len() {
			for _, id := range p.subnets() {
				spare[id] = true
			}
		}
	}
	return spare
}
