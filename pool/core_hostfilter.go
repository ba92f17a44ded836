package pool

import (
	"errors"
	"fmt"
	"slices"

	"github.com/portpool/portpool/pool/internal/sched"
)

// hostFilter is one call to FilterHosts.
type hostFilter struct {
	*ledger
	result[[]HostFit]
	req   Request
	hosts []string
	// held is the port to place, if there is one, and pinned says that it must keep its addresses.
	held   *Handle
	pinned bool
	spec   Spec
	sites  []Site
}

func filterHosts(l *ledger, req Request, hosts []string, values contextValues) *result[[]HostFit] {
	h := &hostFilter{ledger: l, req: req, hosts: hosts, spec: req.canonical(), sites: make([]Site, len(hosts))}
	h.values, h.spec.SubnetIDs = values, lowerSet(req.SubnetIDs)
	operation(h.findPort).then(h.survey)(func(err error) {
		if h.done || isAny(err, ErrInvalid, ErrNotFound, ErrPortGone, ErrConflict) {
			l.finish(&h.future, err)
			return
		}
		if err != nil {
			l.warn("could not survey hosts", "error", err)
		}
		h.answer()
	})
	return &h.result
}

func (h *hostFilter) findPort(done func(error)) {
	if c := h.claims[h.req.Owner]; c != nil && c.isHeld() {
		err := h.checkHeld(c)
		if err == nil {
			h.held, h.pinned = new(c.port.handle()), !c.port.origin.isOurs() || c.port.life.IsSingleUse()
		} else if errors.Is(err, ErrNotReady) {
			err = fmt.Errorf("%w: %w", ErrConflict, err)
		}
		done(err)
		return
	}
	if h.req.PortID == "" {
		done(nil)
		return
	}
	var seen *Observation
	h.find(handleOf(h.req.PortID), h.values, &seen)(func(err error) {
		if err == nil && seen == nil {
			err = fmt.Errorf("port %s: %w", h.req.PortID, ErrNotFound)
		} else if err == nil {
			h.held, h.pinned = &seen.Handle, true
		}
		done(err)
	})
}

// survey fills in sites, or leaves them unknown.
func (h *hostFilter) survey(done func(error)) {
	if h.held != nil {
		if h.spec.NetworkID = h.held.Spec.NetworkID; h.pinned {
			h.spec.SubnetIDs = h.held.Spec.SubnetIDs
		}
	}
	if err := h.spec.validate(); err != nil || !h.can.survey || len(h.hosts) == 0 || h.held != nil && h.held.Port.isInVM() {
		done(err)
		return
	}
	h.requestFor(&h.future, routeFor(sched.Interactive, opSurvey, &h.spec), done, func() *job {
		call := &surveyCall{spec: h.spec, hosts: h.hosts}
		return &job{call: call, apply: func(err error) {
			if err == nil {
				copy(h.sites, call.sites)
			}
			done(err)
		}}
	})
}

func (h *hostFilter) answer() {
	spare, fits := h.subnetsWithSparePorts(), make([]HostFit, 0, len(h.hosts))
	inSlices(h.env, h.hosts, func(host string) {
		var fit HostFit
		switch site := h.sites[len(fits)]; {
		case h.held != nil:
			fit = fitForPort(canonicalHost(host), site, *h.held, h.spec)
		case h.req.PortID == "":
			fit = h.fitForNewPort(canonicalHost(host), site, h.spec, spare)
		}
		fit.Host = host
		fits = append(fits, fit)
	}, func() {
		if !h.done {
			h.value = fits
			h.finish(&h.future, nil)
		}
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
	case held.Port.isInVM():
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

func (h *hostFilter) fitForNewPort(host string, site Site, spec Spec, spare map[string]bool) HostFit {
	var warm, onHost int
	for _, p := range h.byHost[host] {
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
func (h *hostFilter) subnetsWithSparePorts() map[string]bool {
	spare := map[string]bool{}
	for _, p := range h.pools {
		if p.count(unleased...)+p.count(deleting) > p.waiters.Len() {
			for _, id := range p.subnets() {
				spare[id] = true
			}
		}
	}
	return spare
}
